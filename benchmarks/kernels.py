"""Tuning Tanimoto, Laplacian and callable kernels, against GridSearchCV on their matrices.

python benchmarks/kernels.py [--rows 2000 4000] [--kernels tanimoto-bits laplacian]

Both tools get the same folds and all cores, and their times include computing the kernel matrices.
The grid is LIBSVM's: 11 values of C and, for the Laplacian kernel, 10 of gamma.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sets import print_header, print_row
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from jaxswarm import SwarmSVC

TEST_ROWS = 2000
C_GRID, GAMMA_GRID = np.exp2(range(-5, 16, 2)), np.exp2(range(-15, 4, 2))
SPLITTER = StratifiedKFold(5, shuffle=True, random_state=0)

# The kernel matrices between the training rows, each with a function that gives the test rows'.
type Matrices = Iterator[tuple[np.ndarray, Callable[[], np.ndarray]]]


def make_fingerprints(count: int, is_binary: bool) -> tuple[np.ndarray, np.ndarray]:
    """About 50 of 2,048 fragments in each molecule, half of them from one of 100 scaffolds."""
    rng = np.random.default_rng(0)
    rates = rng.permutation(1 / (np.arange(2048) + 5))
    rates *= 28 / rates.sum()
    scaffolds = rng.poisson(rates, (100, len(rates)))
    counts = scaffolds[rng.integers(100, size=count)] + rng.poisson(rates, (count, len(rates)))
    activity = (counts > 0) @ (rng.normal(size=len(rates)) * (rng.random(len(rates)) < 0.3))
    activity += 0.3 * activity.std() * rng.normal(size=count)
    return 1.0 * (counts > 0 if is_binary else counts), activity > np.median(activity)


def make_table(count: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = make_classification(count, 20, n_informative=10, flip_y=0.05, random_state=0)
    return StandardScaler().fit_transform(X), y


def compute_tanimoto(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Σ min / Σ max, with one matrix product for each count."""
    minima = np.zeros((len(X), len(Y)))
    for count in range(1, int(X.max()) + 1):
        columns = X.max(axis=0) >= count
        left, right = ((part[:, columns] >= count).astype(np.float32) for part in (X, Y))
        minima += left @ right.T
    return minima / (np.add.outer(X.sum(axis=1), Y.sum(axis=1)) - minima)


def compute_mixture(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return (rbf_kernel(X, Y, 0.02) + rbf_kernel(X, Y, 0.2)) / 2


def list_matrices(kernel: Any, X: np.ndarray, X_test: np.ndarray) -> Matrices:
    if kernel != "laplacian":
        function = compute_tanimoto if kernel == "tanimoto" else kernel
        yield function(X, X), partial(function, X_test, X)
        return
    distances = cdist(X, X, "cityblock")
    for gamma in GAMMA_GRID:
        yield np.exp(-gamma * distances), lambda g=gamma: np.exp(-g * cdist(X_test, X, "cityblock"))


def run_grid(matrices: Matrices, y: np.ndarray, y_test: np.ndarray) -> tuple[float, float]:
    """The seconds of tuning, and the test accuracy."""
    start_time, results = time.perf_counter(), []
    for matrix, compute_test_matrix in matrices:
        search = GridSearchCV(SVC(kernel="precomputed"), {"C": C_GRID}, cv=SPLITTER, n_jobs=-1)
        results.append((search.fit(matrix, y), compute_test_matrix))
    seconds = time.perf_counter() - start_time
    search, compute_test_matrix = max(results, key=lambda result: result[0].best_score_)
    return seconds, search.score(compute_test_matrix(), y_test)


CASES: dict[str, tuple[Any, Callable[[int], tuple[np.ndarray, np.ndarray]]]] = {
    "tanimoto-bits": ("tanimoto", partial(make_fingerprints, is_binary=True)),
    "tanimoto-counts": ("tanimoto", partial(make_fingerprints, is_binary=False)),
    "laplacian": ("laplacian", make_table),
    "callable": (compute_mixture, make_table),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000], help="for training")
    parser.add_argument("--kernels", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    X, y = make_table(200)
    run_grid(list_matrices(compute_mixture, X, X), y, y)  # starts joblib's workers
    print_header(
        *("kernel", "rows", "first call, s", "warm, s", "grid, s", "speed-up"),
        *("test accuracy", "grid's"),
    )
    for count in arguments.rows:
        for name in arguments.kernels:
            kernel, make_data = CASES[name]
            (X, X_test), (y, y_test) = (np.split(a, [count]) for a in make_data(count + TEST_ROWS))
            times = []
            for _ in range(2):
                start_time = time.perf_counter()
                model = SwarmSVC(kernel=kernel, cv=SPLITTER).fit(X, y)
                times.append(time.perf_counter() - start_time)
            seconds, accuracy = run_grid(list_matrices(kernel, X, X_test), y, y_test)
            print_row(
                *(name, f"{count:,}", *(f"{value:.2f}" for value in (*times, seconds))),
                f"{seconds / times[1]:.1f}",
                *(f"{value:.2%}" for value in (model.score(X_test, y_test), accuracy)),
            )


if __name__ == "__main__":
    main()
