"""The benchmark data sets and their splits."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import (
    load_breast_cancer,
    load_digits,
    make_classification,
    make_friedman1,
    make_moons,
)
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from jaxswarm.readers.training import read_training_table

type Arrays = tuple[np.ndarray, np.ndarray]


class DataSource(NamedTuple):
    file: str
    train_size: int | None = None  # the standard split trains on this many leading rows
    test_file: str | None = None
    random_split_count: int = 1
    standardize: bool = True


SIX_SETS = {
    "heart": DataSource("heart.libsvm", random_split_count=10),
    "german": DataSource("german.numer.gz", random_split_count=10),
    "dna": DataSource("dna.libsvm.gz", train_size=2000, standardize=False),
    "svmguide1": DataSource("svmguide1.libsvm", test_file="svmguide1.t.libsvm.gz"),
    "spambase": DataSource("spambase.csv.gz"),
    "satimage": DataSource("satimage.csv.gz", train_size=4435),
}
LARGE_SETS = {
    "magic04": DataSource("magic04.csv.gz"),
    "letter": DataSource("letter.csv.gz"),
    "a9a": DataSource("a9a.libsvm.gz", test_file="a9a.t.libsvm.gz", standardize=False),
}
SETS = SIX_SETS | LARGE_SETS


def generate_classes(row_count: int, feature_count: int = 20, **options: Any) -> Arrays:
    """``row_count`` training rows, and a third as many more for the test."""
    options = {"n_informative": 8, "flip_y": 0.02, "random_state": 0} | options
    return make_classification(row_count * 4 // 3, feature_count, **options)


def generate_friedman(row_count: int, noise: float) -> Arrays:
    return make_friedman1(row_count * 4 // 3, noise=noise, random_state=0)


# These have no file. No rule of the search was chosen on the first six.
OTHER_SETS: dict[str, Callable[[], Arrays]] = {
    "cancer": partial(load_breast_cancer, return_X_y=True),
    "digits": partial(load_digits, return_X_y=True),
    "four-classes": partial(generate_classes, 600, n_classes=4),
    "wide": partial(generate_classes, 1000, 300, n_informative=30),
    "imbalanced": partial(generate_classes, 2400, 30, weights=[0.9]),
    "moons": partial(make_moons, 4000, noise=0.3, random_state=0),
    "noisy": partial(generate_classes, 3800, 5, n_informative=3, flip_y=0.3),
    "twelve-classes": partial(generate_classes, 5000, n_classes=12),
    "friedman": partial(generate_friedman, 2500, noise=1),
    "rows-10000": partial(generate_classes, 10_000),
    "rows-50000": partial(generate_classes, 50_000),
}
# Training rows, features and classes.
SHAPES = {
    "german": (750, 24, 2),
    "spambase": (3450, 57, 2),
    "satimage": (4435, 36, 6),
    "magic04": (14265, 10, 2),
    "a9a": (32561, 123, 2),
}


class Split(NamedTuple):
    X_train: np.ndarray
    X_test: np.ndarray
    y_train: np.ndarray
    y_test: np.ndarray


def load_arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = read_training_table(path)
    return np.ascontiguousarray(table.features), table.target.values


def _load_unscaled_splits(source: DataSource, directory: Path) -> Iterator[Split]:
    X, y = load_arrays(directory / source.file)
    classes, y = np.unique(y, return_inverse=True)
    if source.test_file:
        X_test, y_test = load_arrays(directory / source.test_file)
        y_test = np.searchsorted(classes, y_test)
        # LIBSVM text omits a last column that is all zeros.
        yield Split(X, np.pad(X_test, [(0, 0), (0, X.shape[1] - X_test.shape[1])]), y, y_test)
    elif source.train_size:
        yield Split(*np.split(X, [source.train_size]), *np.split(y, [source.train_size]))
    else:
        for seed in range(source.random_split_count):
            yield Split(*train_test_split(X, y, test_size=0.25, stratify=y, random_state=seed))


def load_splits(name: str, directory: Path) -> Iterator[Split]:
    """Train and test splits, standardised on the training rows. Classes are indices."""
    if name in OTHER_SETS:
        X, y = OTHER_SETS[name]()
        strata = None if y.dtype.kind == "f" else y
        splits = [Split(*train_test_split(X, y, test_size=0.25, stratify=strata, random_state=0))]
    else:
        splits = list(_load_unscaled_splits(SETS[name], directory))
    standardize = name in OTHER_SETS or SETS[name].standardize
    for split in splits:
        scaler = StandardScaler(with_mean=standardize, with_std=standardize)
        X_train = scaler.fit_transform(split.X_train)
        yield split._replace(X_train=X_train, X_test=scaler.transform(split.X_test))


def generate_split(name: str) -> Split:
    """Generated rows in the shape of the set ``name``."""
    row_count, feature_count, class_count = SHAPES[name]
    X, y = make_classification(
        row_count + 2000, feature_count, n_informative=6, n_classes=class_count, random_state=0
    )
    return Split(*train_test_split(X, y, train_size=row_count, stratify=y, random_state=0))


def print_row(*cells: object) -> None:
    """One row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))
