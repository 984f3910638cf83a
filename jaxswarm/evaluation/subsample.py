"""Stratified subsamples of a cross-validation, for the levels of a multi-fidelity search or fit.

A subsample only removes rows from the existing splits, so it keeps their groups and time order.
"""

from itertools import count, takewhile

import numpy as np

from jaxswarm.evaluation.dataset import Dataset, Subsample
from jaxswarm.evaluation.folds import CrossValidation, select_validation_samples
from jaxswarm.evaluation.plan import CAPACITIES

# Subsample sizes are among the CPU's capacities, and double beyond them, so that datasets of any
# size share their programs.
_SMALL_SIZES = (768, 1536, 2560)
_MIN_ROWS_PER_CLASS = 64  # in the mean, at the first level
_MIN_GROWTH, MAX_GROWTH = 2.2, 4  # from one level to the next
# Scoring is cheaper than training, and validation noise limits what a level can decide.
_VALIDATION_RATIO, _MIN_VALIDATION_ROWS, _MIN_ROWS_PER_FOLD = 2, 4000, 32


def list_subsample_sizes(row_count: float, class_count: int) -> list[int]:
    """All sizes below ``row_count`` that a subsample may have, ascending."""
    first = max(_SMALL_SIZES[0], _MIN_ROWS_PER_CLASS * class_count)
    large = takewhile(lambda size: size < row_count, (CAPACITIES[-1] << i for i in count()))
    larger = [size for size in (*_SMALL_SIZES, *large) if size >= 1.5 * first]
    return [size for size in (first, *larger) if size < row_count]


def list_level_sizes(dataset: Dataset) -> list[int]:
    """The row counts of the levels that lead up to the training rows, which are the last."""
    row_count = dataset.training_count
    sizes = list_subsample_sizes(row_count / _MIN_GROWTH, dataset.class_count)
    levels = sizes[-1:]
    for size in reversed(sizes[1:]):
        if MAX_GROWTH * size <= 1.2 * levels[0]:
            levels.insert(0, size)
    return sorted({*sizes[:1], *levels, row_count})


def _compute_priorities(labels: np.ndarray) -> np.ndarray:
    """For shuffled rows. About m rows have a priority below m, and each class's first has zero.

    Those rows follow the class proportions, but a rare class keeps at least half an equal share.
    """
    counts, ranks = np.bincount(labels), np.empty(len(labels))
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    ranks[np.argsort(labels, kind="stable")] = np.arange(len(labels)) - starts
    return ranks * np.minimum(len(labels) / counts[labels], 2 * len(counts))


def _compute_class_factors(labels: np.ndarray, kept_labels: np.ndarray) -> np.ndarray:
    """Weights of mean 1, which give ``kept_labels`` the class proportions of ``labels``."""
    counts = np.bincount(labels)
    kept_counts = np.bincount(kept_labels, minlength=len(counts)).clip(1)
    factors = counts / kept_counts * (len(kept_labels) / len(labels))
    # If only rounding changed the proportions, the levels keep equal bounds for their warm starts.
    return np.where(np.abs(factors - 1) * kept_counts <= 2, 1.0, factors)


def subsample_validation(cv: CrossValidation, row_count: int, seed: int) -> CrossValidation:
    """``cv`` with about ``row_count`` validation samples in all."""
    if (fraction := row_count / np.count_nonzero(cv.folds.weights)) >= 1:
        return cv
    ranks = np.random.default_rng(seed).permutation(cv.dataset.sample_count)
    labels, factors, splits = cv.dataset.labels, np.zeros(cv.folds.weights.shape), []
    for fold, (train, test) in enumerate(cv.splits):
        order, test_labels = np.argsort(ranks[test]), labels.take(test)
        priorities = _compute_priorities(test_labels.take(order))
        is_kept = priorities < max(fraction * len(test), _MIN_ROWS_PER_FOLD)
        kept = np.sort(order.compress(is_kept))
        kept_labels = test_labels.take(kept)
        factors[fold, kept] = _compute_class_factors(test_labels, kept_labels).take(kept_labels)
        splits.append((train, test[kept]))
    return cv._replace(splits=splits, folds=select_validation_samples(cv.folds, factors, cv.metric))


def subsample_rows(cv: CrossValidation, row_count: int, seed: int = 0) -> CrossValidation:
    """``cv`` on ``row_count`` of its rows. With one ``seed``, smaller subsamples are nested."""
    dataset, rows, labels = cv.dataset, cv.dataset.training_rows, cv.dataset.labels
    if row_count >= len(rows):
        return cv
    ranks = np.random.default_rng(seed).permutation(dataset.sample_count)
    rows = rows.take(ranks.take(rows).argsort())
    order = _compute_priorities(labels[rows]).argsort(kind="stable")
    kept = np.sort(rows.take(order[:row_count]))
    factors = _compute_class_factors(labels[rows], labels[kept])
    factors *= dataset.subsample.class_factors if dataset.subsample else 1
    cv = cv.replace_dataset(subsample=Subsample(kept, factors))
    is_kept = np.zeros(dataset.sample_count, bool)
    is_kept[kept] = True
    return cv._replace(splits=[(train[is_kept[train]], test) for train, test in cv.splits])


def build_level(cv: CrossValidation, row_count: int, seed: int = 0) -> CrossValidation:
    """`subsample_rows`, with validation samples in proportion."""
    cv = subsample_rows(cv, row_count, seed)
    # A preprocessor runs on whole folds, and `PreprocessingEvaluator` subsamples its training rows.
    if cv.preprocessing or not cv.dataset.subsample:
        return cv
    return subsample_validation(cv, max(_VALIDATION_RATIO * row_count, _MIN_VALIDATION_ROWS), seed)
