"""Time other kernels, metrics, regression and nested scores against scikit-learn, warm.

python benchmarks/jobs.py --data DIRECTORY
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from sets import Split, load_splits, print_header, print_row
from sklearn import datasets, svm
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tuners import DEVICE, GRID, make_cv

from jaxswarm import DiagnosisWarning, SwarmSVC, SwarmSVR, nested_score

CLASSIFICATION_SETS = ("heart", "german", "dna", "svmguide1")
type RunFunction = Callable[[Split], float]


class Job(NamedTuple):
    """One task in jaxswarm and in scikit-learn. Each function returns a held-out score."""

    sets: dict[str, Split]
    run_jaxswarm: RunFunction
    run_sklearn: RunFunction


def list_powers_of_two(first: int, last: int) -> np.ndarray:
    return 2.0 ** np.arange(first, last + 1, 2)


def fit_and_score(model: Any, split: Split) -> float:
    return model.fit(split.X_train, split.y_train).score(split.X_test, split.y_test)


def make_search_job(
    sets: dict[str, Split],
    make_grid: Callable[[int], dict],
    scoring: str = "accuracy",
    **options: Any,
) -> Job:
    """``make_grid`` takes the number of features."""

    def run_sklearn(split: Split) -> float:
        grid = make_grid(split.X_train.shape[1])
        model = GridSearchCV(svm.SVC(**options), grid, cv=make_cv(), scoring=scoring, n_jobs=-1)
        return fit_and_score(model, split)

    tuner = SwarmSVC(cv=make_cv(), scoring=scoring, device=DEVICE, **options)
    return Job(sets, partial(fit_and_score, tuner), run_sklearn)


def make_nested_job(sets: dict[str, Split]) -> Job:
    def run_jaxswarm(split: Split) -> float:
        model = SwarmSVC(cv=make_cv(), device=DEVICE)
        return nested_score(model, split.X_train, split.y_train, cv=make_cv()).mean

    def run_sklearn(split: Split) -> float:
        # dna's columns are indicators, which jaxswarm does not scale either.
        is_numeric = len(np.unique(split.X_train)) > 2
        scaler = StandardScaler(with_mean=is_numeric, with_std=is_numeric)
        model = make_pipeline(scaler, GridSearchCV(svm.SVC(), GRID, cv=make_cv(), n_jobs=-1))
        return cross_val_score(model, split.X_train, split.y_train, cv=make_cv()).mean()

    return Job(sets, run_jaxswarm, run_sklearn)


def load_regression_sets(directory: Path) -> Iterator[tuple[str, Split]]:
    """Features and target are standardised, so that one grid suits all sets."""
    bands = next(load_splits("satimage", directory)).X_train[::2]
    raw = {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "friedman1": datasets.make_friedman1(1000, noise=1.0, random_state=0),
        "satimage band": (np.delete(bands, 16, axis=1), bands[:, 16]),
    }
    for name, (X, y) in raw.items():
        train, test = train_test_split(np.column_stack([X, y]), random_state=0)
        train, test = map(StandardScaler().fit(train).transform, (train, test))
        yield name, Split(train[:, :-1], test[:, :-1], train[:, -1], test[:, -1])


def make_regression_job(directory: Path) -> Job:
    cv = KFold(5, shuffle=True, random_state=0)
    grid = {
        "C": list_powers_of_two(-3, 9),
        "gamma": list_powers_of_two(-11, -1),
        "epsilon": list_powers_of_two(-7, -1),
    }
    models = SwarmSVR(cv=cv, device=DEVICE), GridSearchCV(svm.SVR(), grid, cv=cv, n_jobs=-1)
    return Job(
        dict(load_regression_sets(directory)), *(partial(fit_and_score, model) for model in models)
    )


def make_jobs(directory: Path) -> dict[str, Job]:
    sets = {name: next(load_splits(name, directory)) for name in CLASSIFICATION_SETS}
    binary = {name: split for name, split in sets.items() if split.y_train.max() == 1}

    def make_polynomial_grid(feature_count: int) -> dict:
        return {
            "C": list_powers_of_two(-5, 7),
            "gamma": list_powers_of_two(-4, 0) / feature_count,
            "degree": [2, 3, 4],
        }

    return {
        "nested": make_nested_job(sets),
        "regression": make_regression_job(directory),
        "linear": make_search_job(
            sets, lambda _: {"C": list_powers_of_two(-9, 7)}, kernel="linear"
        ),
        "polynomial": make_search_job(sets, make_polynomial_grid, kernel="poly", coef0=1),
        "weighted": make_search_job(
            sets, lambda _: GRID, "balanced_accuracy", class_weight="balanced"
        ),
        "AUC": make_search_job(binary, lambda _: GRID, "roc_auc"),
    }


def time_run(run: RunFunction, split: Split) -> tuple[float, float]:
    start_time = time.perf_counter()
    score = run(split)
    return time.perf_counter() - start_time, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", required=True)
    parser.add_argument("--jobs", nargs="+", help="by the names in the table; all if unset")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DiagnosisWarning)
    jobs = make_jobs(arguments.data)
    columns = "first call, s", "warm, s", "scikit-learn, s", "ratio", "score", "scikit-learn's"
    print_header("job", "set", *columns)
    for name in arguments.jobs or jobs:
        job, ratios = jobs[name], []
        for set_name, split in job.sets.items():
            first, _ = time_run(job.run_jaxswarm, split)
            warm, score = time_run(job.run_jaxswarm, split)
            # Start scikit-learn's workers first, since jaxswarm's compilation is excluded too.
            GridSearchCV(svm.SVC(), {"C": [1, 2]}, n_jobs=-1).fit(
                *datasets.load_iris(return_X_y=True)
            )
            seconds, sklearn_score = time_run(job.run_sklearn, split)
            ratios.append(seconds / warm)
            times = (f"{value:#.3g}".rstrip(".") for value in (first, warm, seconds, ratios[-1]))
            print_row(name, set_name, *times, f"{score:.4f}", f"{sklearn_score:.4f}")
        print_row(name, "geometric mean", "", "", "", f"**{geometric_mean(ratios):.1f}**", "", "")


if __name__ == "__main__":
    main()
