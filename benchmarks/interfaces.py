"""Time a warm single fit and prediction against scikit-learn and intelex.

python benchmarks/interfaces.py --data DIRECTORY
"""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sets import Split, load_splits, print_header, print_row
from sklearn import svm

from jaxswarm import SVC

# Each set's log2 C and log2 gamma, at or near its best cross-validation score.
TUNED_EXPONENTS = {"satimage": (3, -3), "magic04": (5, -3.5), "letter": (3, -2.5), "a9a": (4, -6)}
PREDICTION_ROW_COUNT = 100_000


def get_classifier_factories(device: str | None) -> dict[str, Any]:
    factories = {"scikit-learn": svm.SVC, "intelex": None, "jaxswarm": partial(SVC, device=device)}
    if find_spec("sklearnex"):
        from sklearnex.svm import SVC as IntelSVC

        factories["intelex"] = IntelSVC
    return factories


def measure_median_seconds(call: Callable[[], object], warm_up: bool) -> float:
    """The median over the calls that complete in about one second."""
    if warm_up:
        call()
    times = [timeit.timeit(call, number=1)]
    while sum(times) < 1:
        times.append(timeit.timeit(call, number=1))
    return float(np.median(times))


def print_times(labels: list[str], calls: dict[str, Callable[[], object] | None]) -> None:
    """Print milliseconds, and each peer's ratio to jaxswarm, which alone gets a warm-up."""
    *peer_times, jaxswarm_time = (
        call and measure_median_seconds(call, library == "jaxswarm")
        for library, call in calls.items()
    )
    assert jaxswarm_time
    cells = [
        f"{1000 * seconds:,.{2 if seconds < 0.01 else 0}f}" if seconds else "absent"
        for seconds in [*peer_times, jaxswarm_time]
    ]
    ratios = (f"{seconds / jaxswarm_time:.1f}" if seconds else "" for seconds in peer_times)
    print_row(*labels, *cells, *ratios)


def time_set(name: str, split: Split, device: str | None) -> None:
    log_C, log_gamma = TUNED_EXPONENTS[name]
    for label, options in {"default": {}, "tuned": {"C": 2**log_C, "gamma": 2**log_gamma}}.items():
        models = {
            library: factory and factory(**options)
            for library, factory in get_classifier_factories(device).items()
        }
        data = split.X_train, split.y_train
        fits = {library: model and partial(model.fit, *data) for library, model in models.items()}
        print_times([name, f"fit, {label}"], fits)
    for label, count in {
        f"{PREDICTION_ROW_COUNT:,} rows": PREDICTION_ROW_COUNT,
        "one row": 1,
    }.items():
        rows = np.resize(split.X_test, (count, split.X_test.shape[1]))
        calls = {
            library: model and partial(model.predict, rows) for library, model in models.items()
        }
        print_times([name, f"predict, {label}"], calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", required=True)
    parser.add_argument("--sets", nargs="+", choices=TUNED_EXPONENTS, default=list(TUNED_EXPONENTS))
    parser.add_argument("--device")
    arguments = parser.parse_args()
    libraries = list(get_classifier_factories(arguments.device))
    print_header(
        "set", "call", *(f"{t}, ms" for t in libraries), *(f"× {t}" for t in libraries[:-1])
    )
    for name in arguments.sets:
        time_set(name, next(load_splits(name, arguments.data)), arguments.device)


if __name__ == "__main__":
    main()
