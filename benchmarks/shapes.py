"""Time SwarmSVC on generated data of extreme shapes, and of increasing size. Linux only.

python benchmarks/shapes.py
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
from sets import print_header, print_row
from sklearn.datasets import make_classification
from sklearn.model_selection import LeaveOneOut
from tune_once import read_peak_megabytes

from jaxswarm import SwarmSVC

DEFAULT_OPTIONS = {
    "n_samples": 3000,
    "n_features": 20,
    "n_informative": 8,
    "flip_y": 0.02,
    "random_state": 0,
}
SHAPES: dict[str, dict[str, Any]] = {
    "3,000 rows × 20 features": {},
    "100 rows × 20,000 features": {"n_samples": 100, "n_features": 20_000, "n_informative": 50},
    "26 classes": {"n_classes": 26},
    "classes 99:1": {"weights": [0.99], "flip_y": 0},
    "300 rows, each 50 times": {"n_samples": 300, "copies": 50},
    "pure label noise": {"flip_y": 1.0},
    "300 rows, 10 folds": {"n_samples": 300, "cv": 10},
    "150 rows, leave-one-out": {"n_samples": 150, "cv": LeaveOneOut()},
}
SIZES = {f"{rows:,} rows": {"n_samples": rows} for rows in (5_000, 20_000, 50_000, 200_000)}


def time_search(device: str | None, cv: Any = 5, copies: int = 1, **overrides: Any) -> list[str]:
    X, y = (
        np.repeat(array, copies, axis=0)
        for array in make_classification(**DEFAULT_OPTIONS | overrides)
    )
    times: list[float] = []
    # Compilation is a small part of a long fit, so a long fit is not repeated.
    while len(times) < 2 and sum(times) < 40:
        start_time = time.perf_counter()
        model = SwarmSVC(cv=cv, device=device).fit(X, y)
        times.append(time.perf_counter() - start_time)
    warm = f"{times[1]:.2f}" if len(times) > 1 else ""
    return [f"{times[0]:.1f}", warm, str(model.n_evaluations_), f"{read_peak_megabytes():,.0f}"]


def main() -> None:
    tables = {"shapes": SHAPES, "sizes": SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--device")
    arguments = parser.parse_args()
    print_header("data", "first fit, s", "warm, s", "candidates", "peak MB")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for table in arguments.tables:
            for name, overrides in tables[table].items():
                print_row(name, *pool.submit(time_search, arguments.device, **overrides).result())


if __name__ == "__main__":
    main()
