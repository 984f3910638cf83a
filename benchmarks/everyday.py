"""Time every public function and command against its usual alternative.

python benchmarks/everyday.py

No other benchmark uses these data.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import differential_evolution
from sets import print_header, print_row
from sklearn import datasets, metrics, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, cross_val_score
from sklearn.preprocessing import scale
from tuners import make_halving_search

import jaxswarm as js

# For a standardised target.
REGRESSION_GRID = {"C": 4.0 ** np.arange(-1, 5), "gamma": 4.0 ** np.arange(-5, 1)}
REGRESSION_GRID["epsilon"] = 4.0 ** np.arange(-3, 0)
SCRIPT_HEADER = f"""
import sys, joblib, pandas as pd
sys.path.append({str(Path(__file__).parent.resolve())!r})
from sklearn.model_selection import cross_val_score
from tuners import make_halving_search
X = pd.read_csv("rows.csv"); y = X.pop("label")
"""
TUNE_SCRIPT = SCRIPT_HEADER + "joblib.dump(make_halving_search().fit(X, y).best_estimator_, 'm')"
EVALUATE_SCRIPT = SCRIPT_HEADER + "cross_val_score(make_halving_search(), X, y, cv=3)"
PREDICT_SCRIPT = """
import joblib, pandas as pd
X = pd.read_csv("rows.csv").drop(columns="label")
print(pd.Series(joblib.load("m").predict(X)).to_csv())
"""

type Call = Callable[[], object]


class Datasets(NamedTuple):
    X: np.ndarray
    labels: np.ndarray
    X_regression: np.ndarray
    y_regression: np.ndarray


class Comparison(NamedTuple):
    name: str
    peer: str
    jaxswarm_call: Call
    peer_call: Call | None


def generate_datasets(row_count: int) -> Datasets:
    """Three concentric classes with noise, and a noisy regression."""
    X, y = datasets.make_gaussian_quantiles(n_samples=row_count, n_features=8, random_state=0)
    X += np.random.default_rng(0).normal(0, 0.2, X.shape)
    return Datasets(
        scale(X), y, *map(scale, datasets.make_friedman2(row_count, noise=100, random_state=0))
    )


def compare_fits(data: Datasets) -> Iterator[Comparison]:
    X, y, *regression = data
    for name, model, peer, arrays in [
        ("`SVC.fit`", js.SVC(C=10), svm.SVC(C=10), (X, y)),
        ("`SVC.fit`, linear", js.SVC(kernel="linear"), svm.SVC(kernel="linear"), (X, y)),
        ("`SVR.fit`", js.SVR(C=10), svm.SVR(C=10), regression),
    ]:
        yield Comparison(name, "scikit-learn", *(partial(m.fit, *arrays) for m in (model, peer)))
        for method in ("predict", "decision_function") * (name == "`SVC.fit`"):
            calls = (partial(getattr(m, method), X) for m in (model, peer))
            yield Comparison(f"`SVC.{method}`", "scikit-learn", *calls)
    calls = (partial(m.predict, regression[0]) for m in (model, peer))
    yield Comparison("`SVR.predict`", "scikit-learn", *calls)
    points = {"C": [1, 10, 100], "gamma": [0.02, 0.2]}
    C, gamma = (axis.ravel() for axis in np.meshgrid(*points.values()))
    grid = GridSearchCV(svm.SVC(), points, refit=False, n_jobs=-1)
    scoring = partial(js.score_candidates, X, y, C, gamma)
    yield Comparison("`score_candidates`, 6", "`GridSearchCV`", scoring, partial(grid.fit, X, y))


def render_plot(plot: Callable[..., object], *arguments: Any, **options: Any) -> None:
    figure = Figure()
    plot(*arguments, ax=figure.subplots(), **options)
    figure.savefig("plot.png")


def compare_searches(data: Datasets) -> Iterator[Comparison]:
    X, y, *regression = data
    tuner, regressor = js.SwarmSVC(calibrate=True), js.SwarmSVR()
    peer = HalvingGridSearchCV(svm.SVR(), REGRESSION_GRID, n_jobs=-1, random_state=0)
    calls = (partial(model.fit, X, y) for model in (tuner, make_halving_search()))
    yield Comparison("`SwarmSVC.fit`", "halving", *calls)
    calls = (partial(model.fit, *regression) for model in (regressor, peer))
    yield Comparison("`SwarmSVR.fit`", "halving", *calls)
    nested = (
        partial(js.nested_score, js.SwarmSVC(), X, y, cv=3),
        partial(cross_val_score, make_halving_search(), X, y, cv=3),
    )
    yield Comparison("`nested_score`", "halving", *nested)

    peer_classifier = CalibratedClassifierCV(svm.SVC(**tuner.best_params_), ensemble=False)
    peer_classifier.fit(X, y)
    calls = (partial(m.predict_proba, X) for m in (tuner, peer_classifier))
    yield Comparison("`predict_proba`", "scikit-learn", *calls)
    calls = partial(tuner.save, "m.npz"), partial(joblib.dump, peer_classifier, "m")
    yield Comparison("`save`", "joblib", *calls)
    yield Comparison("`load`", "joblib", partial(js.load, "m.npz"), partial(joblib.load, "m"))

    peer_regressor, X_2d = svm.SVR(**regressor.best_params_).fit(*regression), X[:, :2]
    models_2d = js.SVC().fit(X_2d, y), svm.SVC().fit(X_2d, y)
    for plot, display, models, arrays in [
        (js.plot_confusion, metrics.ConfusionMatrixDisplay, (tuner, peer_classifier), (X, y)),
        (
            js.plot_residuals,
            metrics.PredictionErrorDisplay,
            (regressor, peer_regressor),
            regression,
        ),
        (js.plot_boundary, DecisionBoundaryDisplay, models_2d, (X_2d, y)),
    ]:
        peer_arrays = arrays[:1] if plot is js.plot_boundary else arrays
        jaxswarm_call = partial(render_plot, plot, models[0], *arrays)
        peer_call = partial(render_plot, display.from_estimator, models[1], *peer_arrays)
        yield Comparison(f"`{plot.__name__}`", "scikit-learn", jaxswarm_call, peer_call)
    for plot in (js.plot_search, js.plot_progress):
        calls = partial(render_plot, plot, tuner), partial(render_plot, lambda ax: None)
        yield Comparison(f"`{plot.__name__}`", "empty axes", *calls)


def compare_optimizers(data: Datasets) -> Iterator[Comparison]:
    """A least-absolute-deviations linear fit, with 4,000 evaluations for each optimiser."""
    X, y = data.X_regression, data.y_regression

    def compute_loss(coefficients: Any) -> Any:
        return abs(X @ coefficients - y).mean()

    bounds = [(-2, 2)] * X.shape[1]
    options = {"n_particles": 10 * len(bounds), "max_iter": 400 // len(bounds)}
    peer_call = partial(
        differential_evolution, compute_loss, bounds, popsize=10, tol=0, polish=False, rng=0
    )
    peer_call = partial(peer_call, maxiter=options["max_iter"] - 1)
    jaxswarm_call = partial(js.minimize, compute_loss, bounds, **options)
    yield Comparison("`minimize`", "SciPy's evolution", jaxswarm_call, peer_call)
    uncompiled_call = partial(jaxswarm_call, jit=False)
    yield Comparison("`minimize`, not compiled", "SciPy's evolution", uncompiled_call, peer_call)


def compare_commands(data: Datasets) -> Iterator[Comparison]:
    pd.DataFrame(data.X).add_prefix("x").assign(label=data.labels).to_csv("rows.csv", index=False)
    environment = os.environ | {"XDG_CACHE_HOME": os.getcwd()}

    def make_python_call(*arguments: str) -> Call:
        command = [sys.executable, *arguments]
        return partial(subprocess.run, command, env=environment, check=True, capture_output=True)

    task = "rows.csv --task classification"
    peer_scripts = {
        f"tune {task} -o m.npz": TUNE_SCRIPT,
        f"evaluate {task} --outer-folds 3": EVALUATE_SCRIPT,
        "predict m.npz rows.csv": PREDICT_SCRIPT,
        "export m.npz": None,
    }
    for command_line, script in peer_scripts.items():
        arguments = command_line.split()
        peer_call = make_python_call("-c", script) if script else None
        calls = make_python_call("-m", "jaxswarm", *arguments), peer_call
        yield Comparison(f"`jaxswarm {arguments[0]}`", "a script" if script else "", *calls)


def measure_median_seconds(call: Call) -> float:
    """The median over the calls that complete in about 0.3 s."""
    times = [timeit.timeit(call, number=1)]
    while sum(times) < 0.3:
        times.append(timeit.timeit(call, number=1))
    return float(np.median(times))


GROUPS = {
    "fits": compare_fits,
    "searches": compare_searches,
    "optimisers": compare_optimizers,
    "commands": compare_commands,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 3000])
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    sets = [generate_datasets(row_count) for row_count in arguments.rows]
    make_halving_search().fit(*datasets.load_iris(return_X_y=True))  # starts the peers' workers
    columns = [f"{len(data.X):,} rows: first, ms|again|peer|ratio".split("|") for data in sets]
    print_header("call", "peer", *(name for names in columns for name in names))
    for group in arguments.groups:
        cells_by_label: dict[tuple[str, str], list[str]] = {}
        for data in sets:
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                for name, peer, jaxswarm_call, peer_call in GROUPS[group](data):
                    times = [
                        timeit.timeit(jaxswarm_call, number=1),
                        measure_median_seconds(jaxswarm_call),
                        peer_call and measure_median_seconds(peer_call),
                    ]
                    cells = [f"{1000 * t:,.{1 if t < 0.01 else 0}f}" if t else "" for t in times]
                    ratio = f"{times[2] / times[1]:.2f}" if peer_call else ""
                    cells_by_label.setdefault((name, peer), []).extend([*cells, ratio])
                    print(len(data.X), name, *cells, file=sys.stderr)
        for labels, cells in cells_by_label.items():
            print_row(*labels, *cells)


if __name__ == "__main__":
    main()
