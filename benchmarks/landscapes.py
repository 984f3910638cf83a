"""Cross-validation scores over the whole search space, stored so that searches can be replayed."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import batched, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from capture import capture_search
from sets import load_arrays
from sklearn import datasets

from jaxswarm import SwarmSVC, SwarmSVR
from jaxswarm.readers.training import ColumnRoles, read_training_table
from jaxswarm.runtime.deadline import Deadline

# These tables are keyed by the number of parameters: 2 in classification and 3 in regression.
# Nodes are in the swarm's positions: log2 of C, gamma and epsilon, relative to their scales.
# For two parameters they are its lattice. For three they are coarser, and r² is interpolated.
NODES = {
    2: (np.arange(-5, 21.0), np.arange(-20, 3.1, 0.5)),
    3: (np.arange(-5, 21.0), np.arange(-20, 4.0), np.arange(-11, 2.0, 2)),
}
SAMPLE_COUNTS = {2: 500, 3: 300}
SUBSETS_PER_SET = {2: 3, 3: 1}  # each has its own samples and folds
# A candidate whose screened score is further than this below the best is not solved exactly.
_MAX_SCORE_GAP = {2: 0.03, 3: 0.01}

type Loader = Callable[[Path], tuple[Any, np.ndarray]]  # from the data directory to X and y


def from_file(name: str, target: str | None = None, task: str | None = None) -> Loader:
    def load_file(directory: Path) -> tuple[Any, np.ndarray]:
        table = read_training_table(directory / name, ColumnRoles(target, task=task))
        return table.features, table.target.values

    return load_file


def from_function(function: Callable[..., Any], **options: Any) -> Loader:
    return lambda _: function(**options)


def load_six_letters(directory: Path) -> tuple[Any, np.ndarray]:
    X, y = load_arrays(directory / "letter.csv.gz")
    mask = np.isin(y, list("BDHKOR"))
    return X[mask], y[mask]


from_regression_file = partial(from_file, task="regression")
from_generator = partial(from_function, n_samples=2000, random_state=0)
# The defaults are tuned on these sets, and evaluated on the next.
TUNING_SETS: dict[int, dict[str, Loader]] = {
    2: {
        "heart": from_file("heart.libsvm"),
        "german": from_file("german.numer.gz"),
        "spambase": from_file("spambase.csv.gz"),
        "magic04": from_file("magic04.csv.gz"),
        "satimage": from_file("satimage.csv.gz"),
        "breast_cancer": from_function(datasets.load_breast_cancer, return_X_y=True),
        "moons": from_generator(datasets.make_moons, noise=0.3),
    },
    3: {
        "diabetes": from_function(datasets.load_diabetes, return_X_y=True),
        "friedman1": from_generator(datasets.make_friedman1, noise=1),
        "magic04, fSize": from_regression_file("magic04.csv.gz", "fSize"),
        "german, amount": from_regression_file("german_credit.csv", "credit_amount"),
        "satimage, x.17": from_regression_file("satimage.csv.gz", "x.17"),
    },
}
EVALUATION_SETS: dict[int, dict[str, Loader]] = {
    2: {
        "dna": from_file("dna.libsvm.gz"),
        "svmguide1": from_file("svmguide1.libsvm"),
        "a9a": from_file("a9a.libsvm.gz"),
        "letter": load_six_letters,
        "ionosphere": from_file("ionosphere.arff"),
        "penguins, sex": from_file("penguins.csv", "sex"),
        "generated": from_generator(datasets.make_classification, n_informative=6, flip_y=0.1),
    },
    3: {
        "friedman3": from_generator(datasets.make_friedman3, noise=0.1),
        "penguins, mass": from_regression_file("penguins.csv", "body_mass_g"),
        "letter, onpix": from_regression_file("letter.csv.gz", "onpix"),
        "ionosphere, a05": from_regression_file("ionosphere.arff", "a05"),
    },
}


class Landscape(NamedTuple):
    """The first four fields have a value at each node. Files store the fields by position."""

    screened_scores: np.ndarray  # with the loss, the swarm's objective
    losses: np.ndarray
    exact_scores: np.ndarray
    screening_seconds: np.ndarray
    log2_gamma_scale: np.ndarray  # log2 of 1 / the total variance


def measure_landscape(X: Any, y: np.ndarray, parameter_count: int, seed: int) -> Landscape:
    indices = np.random.default_rng(seed).permutation(len(y))[: SAMPLE_COUNTS[parameter_count]]
    X, y = X.iloc[indices] if hasattr(X, "iloc") else X[indices], y[indices]
    tuner = {2: SwarmSVC, 3: SwarmSVR}[parameter_count](random_state=seed, tol=0.01)
    with warnings.catch_warnings(action="ignore"):
        strategy, evaluator = capture_search(tuner, X, y)
    nodes, batch_size, deadline = NODES[parameter_count], evaluator.config.batch_size, Deadline()
    candidates = strategy.space.decode(np.array(list(product(*nodes))))
    evaluator.compile_screening(deadline)
    # In random order, so that a warm start does not always come from the adjacent node.
    order = np.random.default_rng(0).permutation(len(candidates))
    screened = {
        trial.candidate: trial
        for batch in np.array_split(order, len(order) // batch_size + 1)
        for trial in evaluator.screen([candidates[index] for index in batch], deadline)
    }
    threshold = max(trial.score for trial in screened.values()) - _MAX_SCORE_GAP[parameter_count]
    survivors = sorted(trial.candidate for trial in screened.values() if trial.score >= threshold)
    exact = dict(screened)
    for batch in batched(survivors, batch_size, strict=False):
        exact |= {trial.candidate: trial for trial in evaluator.evaluate(batch, deadline)}
    rows = [
        (screened[c].score, screened[c].loss, exact[c].score, screened[c].seconds)
        for c in candidates
    ]
    log2_gamma_scale = -np.log2(evaluator.cv.dataset.features.var(axis=0).sum())
    return Landscape(*np.transpose(rows).reshape(4, *map(len, nodes)), log2_gamma_scale)


def load_landscapes(
    loaders: dict[str, Loader], parameter_count: int, data_directory: Path, cache_directory: Path
) -> list[Landscape]:
    """Those that are not in ``cache_directory`` are measured, and saved there."""
    cache_directory.mkdir(exist_ok=True)
    landscapes = []
    for (name, load), seed in product(loaders.items(), range(SUBSETS_PER_SET[parameter_count])):
        if not (path := cache_directory / f"{parameter_count}-{name}-{seed}.npz").exists():
            np.savez(path, *measure_landscape(*load(data_directory), parameter_count, seed))
        with np.load(path) as arrays:
            landscapes.append(Landscape(*arrays.values()))
    return landscapes
