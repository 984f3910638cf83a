"""Time first fits on generated tables with a filled cache, and the memory of many shapes.

python benchmarks/first_fit.py        # after `jaxswarm precompile`; Linux only
"""

import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import jax
import numpy as np
from sets import print_header, print_row
from sklearn.datasets import make_classification, make_friedman1
from tune_once import read_peak_megabytes

from jaxswarm import SVC, SwarmSVC, SwarmSVR

# The estimator, rows, features, classes (0 in regression) and parameters.
JOBS: list[tuple[type, int, int, int, dict[str, Any]]] = [
    (SVC, 300, 20, 2, {}),
    (SwarmSVC, 90, 2000, 2, {"scoring": "roc_auc"}),
    (SwarmSVC, 600, 12, 4, {"scoring": "f1_macro", "cv": 10}),
    (SwarmSVC, 1500, 45, 2, {"scoring": "matthews_corrcoef", "cv": 3}),
    (SwarmSVC, 5000, 9, 2, {}),
    (SwarmSVR, 400, 10, 0, {"scoring": "neg_mean_absolute_error"}),
]


def generate_table(rows: int, features: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    if not classes:
        return make_friedman1(rows, features, noise=1, random_state=rows)
    return make_classification(
        rows, features, n_informative=5, n_classes=classes, random_state=rows
    )


def time_job(
    estimator_class: type, rows: int, features: int, classes: int, params: Any
) -> list[str]:
    warnings.simplefilter("ignore")
    events, seconds = [], []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    X, y = generate_table(rows, features, classes)
    for _ in range(2):
        start_time = time.perf_counter()
        estimator_class(**params).fit(X, y).predict(X)
        seconds.append(time.perf_counter() - start_time)
    compile_count = sum(name.endswith("backend_compile_duration") for name in events)
    return [str(compile_count), *(f"{s:.2f}" for s in (*seconds, seconds[0] - seconds[1]))]


def measure_memory_growth(fit_count: int) -> float:
    """Peak megabytes after ``fit_count`` fits of different shapes, less those after the first."""
    warnings.simplefilter("ignore")
    rng, peaks = np.random.default_rng(0), []
    for index, rows in enumerate(np.geomspace(50, 2000, fit_count).astype(int).tolist()):
        X, y = generate_table(rows, int(rng.integers(8, 200)), int(rng.integers(2, 6)))
        (SwarmSVC if index % 10 == 0 else SVC)().fit(X, y).predict(X)
        peaks.append(read_peak_megabytes())
    return peaks[-1] - peaks[0]


def main() -> None:
    columns = "compilations", "first, s", "warm, s", "difference, s"
    print_header("estimator", "rows × features", "classes", "parameters", *columns)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in JOBS:
            estimator_class, rows, features, classes, params = job
            labels = estimator_class.__name__, f"{rows:,} × {features:,}", classes or ""
            text = ", ".join(f"{name}={value}" for name, value in params.items())
            print_row(*labels, text, *pool.submit(time_job, *job).result())
        growth = pool.submit(measure_memory_growth, 200).result()
    print(f"\n200 fits of different shapes raise the peak memory by {growth:,.0f} MB.")


if __name__ == "__main__":
    main()
