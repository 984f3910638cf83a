"""Check `time_limit` on large data, and `memory_limit` with many classes. Linux only.

python benchmarks/limits.py
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from sets import generate_classes, print_header, print_row
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from tune_once import read_peak_megabytes

from jaxswarm import SwarmSVC

TIME_LIMIT, MEMORY_LIMIT = 30, 1.5e9
TEST_ROWS, PEER_ROWS = 10_000, 3000


def measure_time_limit(row_count: int) -> list[str]:
    warnings.simplefilter("ignore")
    X, y = generate_classes(row_count)
    X, X_test, y, y_test = X[:row_count], X[-TEST_ROWS:], y[:row_count], y[-TEST_ROWS:]
    start_time = time.perf_counter()
    model = SwarmSVC(time_limit=TIME_LIMIT).fit(X, y)
    seconds = time.perf_counter() - start_time
    peer = make_pipeline(StandardScaler(), SVC()).fit(X[:PEER_ROWS], y[:PEER_ROWS])
    row_counts = model.cv_results_["n_resources"].max(), model.n_samples_fit_
    accuracies = (f"{100 * fitted.score(X_test, y_test):.2f}" for fitted in (model, peer))
    return [f"{seconds:.1f}", *(f"{count:,}" for count in row_counts), *accuracies]


def measure_memory_limit(class_count: int) -> list[str]:
    warnings.simplefilter("ignore")
    X, y = generate_classes(13 * class_count, n_classes=class_count, n_informative=10)
    SwarmSVC(max_iter=1).fit(X[y < 10], y[y < 10])  # loads the programs
    baseline = read_peak_megabytes()
    SwarmSVC(memory_limit=MEMORY_LIMIT, max_iter=2).fit(X, y)
    return [f"{len(y):,}", f"{baseline:,.0f}", f"{read_peak_megabytes():,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[50_000, 300_000, 2_000_000])
    parser.add_argument("--classes", type=int, nargs="*", default=[120])
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        print_header("rows", "seconds", "rows searched", "rows fitted", "test %", "untuned SVC's")
        for row_count in arguments.rows:
            print_row(f"{row_count:,}", *pool.submit(measure_time_limit, row_count).result())
        print()
        print_header("classes", "rows", "MB before the fit", "peak MB")
        for class_count in arguments.classes:
            print_row(class_count, *pool.submit(measure_memory_limit, class_count).result())


if __name__ == "__main__":
    main()
