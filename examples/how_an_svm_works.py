"""Margins, scaling and kernels in three plots, which docs/tutorial.md explains.

python examples/how_an_svm_works.py    writes margins.png, scaling.png and kernels.png
"""

import warnings

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs, make_moons

from jaxswarm import SVC, DiagnosisWarning, SwarmSVC, plot_boundary


def create_subplots(count):
    return plt.subplots(1, count, figsize=(4 * count, 3.6), layout="constrained")


def plot_model(model, X, y, ax, title):
    plot_boundary(model, X, y, ax).set_title(title)
    print(title)


# C is the penalty for a margin violation.
X, y = make_blobs(200, centers=[(-1.5, -1), (1.5, 1)], random_state=3)
figure, axes = create_subplots(2)
for C, ax in zip([0.01, 100], axes, strict=True):
    model = SVC(C=C, kernel="linear").fit(X, y)
    plot_model(model, X, y, ax, f"C = {C}: {len(model.support_)} support vectors")
figure.savefig("margins.png", dpi=80)

# One feature has 100,000 times the scale of the other.
X, y = make_moons(200, noise=0.2, random_state=0)
X_unscaled = X * [100_000, 1]
figure, axes = create_subplots(2)
for scale, ax in zip([False, True], axes, strict=True):
    with warnings.catch_warnings(action="ignore", category=DiagnosisWarning):  # for scale=False
        model = SwarmSVC(scale=scale).fit(X_unscaled, y)
    plot_model(model, X_unscaled, y, ax, f"scale={scale}: {model.best_score_:.1%}")
figure.savefig("scaling.png", dpi=80)

figure, axes = create_subplots(3)
for kernel, ax in zip(["linear", "poly", "rbf"], axes, strict=True):
    model = SwarmSVC(kernel=kernel).fit(X, y)
    plot_model(model, X, y, ax, f"{kernel}: {model.best_score_:.1%}")
figure.savefig("kernels.png", dpi=80)
