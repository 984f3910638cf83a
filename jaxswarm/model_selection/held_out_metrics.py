"""Several metrics of one nested cross-validation. See "Several metrics" in docs/scores.md.

Forman and Scholz (2010), "Apples-to-apples in cross-validation studies", is the reason that counts
are pooled over the folds, and areas under curves are averaged over them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from sklearn.metrics import get_scorer_names

from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.metrics import (
    CLASSIFICATION_METRICS,
    REGRESSION_METRICS,
    Metric,
    compute_scores,
)
from jaxswarm.model_selection import scorers
from jaxswarm.model_selection.intervals import MetricEstimate, assign_blocks, estimate_metric
from jaxswarm.model_selection.scoring import CachedResponseEstimator, Responses
from jaxswarm.runtime.errors import InputError

_ALIASES = scorers.ALIASES | {"recall": "sensitivity", "ppv": "precision"}
_POSITIVE_ERRORS = ("mae", "rmse")  # unlike the scores of these names, they are not negated
RANKING_METRICS = ("roc_auc", "average_precision")
_MAX_CHUNK_CELLS = 2**22  # replicates × predictions × classes

# For one class against the rest: the masks of the numerator and the denominator, from the masks of
# the rows that are of the class and that are predicted as it.
_RATIOS: dict[str, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "sensitivity": lambda actual, predicted: (actual & predicted, actual),
    "specificity": lambda actual, predicted: (~actual & ~predicted, ~actual),
    "precision": lambda actual, predicted: (actual & predicted, predicted),
    "npv": lambda actual, predicted: (~actual & ~predicted, ~predicted),
    "f1": lambda actual, predicted: (2 * (actual & predicted), 1 * actual + predicted),
}
_CLASS_METRICS = (*_RATIOS, *RANKING_METRICS)


class HeldOutPredictions(NamedTuple):
    """An entry for each time that an outer fold held a row out.

    Attributes
    ----------
    rows, folds : ndarray of int
        The index into X, and the outer fold.
    targets, predictions : ndarray
        Indices into the sorted classes or, in regression, values in the target's units.
    weights : ndarray
    rank_scores : ndarray of shape (n_entries, n_classes), or None in regression
        Higher means more likely of that class. Comparable only among entries of one ``rank_sets``.
    rank_sets : ndarray of int
        The fold or, if some fold lacks a class, 0 for all entries.
    """

    rows: np.ndarray
    folds: np.ndarray
    targets: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray
    rank_scores: np.ndarray | None
    rank_sets: np.ndarray

    def iterate_rank_sets(self) -> Iterator[np.ndarray]:
        """Yield the indices of the entries of each set."""
        return (np.flatnonzero(self.rank_sets == key) for key in np.unique(self.rank_sets))

    def compute_confusion_matrix(self, class_count: int) -> np.ndarray:
        """Sums of weights, divided by the mean number of times that a row is held out."""
        counts = np.zeros((class_count, class_count))
        np.add.at(counts, (self.targets, self.predictions), self.weights)
        counts /= len(self.rows) / len(np.unique(self.rows))
        return counts if (counts % 1).any() else counts.astype(int)


def _resolve_name(name: str) -> str:
    return _ALIASES.get(name, name)


def is_built_in(name: str) -> bool:
    return _resolve_name(name) in (*_CLASS_METRICS, *CLASSIFICATION_METRICS, *REGRESSION_METRICS)


def needs_positive_class(names: Sequence[str]) -> bool:
    dependent_names = {*_RATIOS, *scorers.POSITIVE_CLASS_METRICS}
    return any(_resolve_name(name) in dependent_names for name in names)


def validate_metric_names(metrics: Any, dataset: Dataset) -> list[str]:
    names = [metrics] if isinstance(metrics, str) or not np.iterable(metrics) else list(metrics)
    allowed = REGRESSION_METRICS
    if not dataset.is_regression:
        allowed = tuple(dict.fromkeys([*CLASSIFICATION_METRICS, *_CLASS_METRICS]))
    for name in names:
        if not isinstance(name, str) or not (
            _resolve_name(name) in allowed if is_built_in(name) else name in get_scorer_names()
        ):
            raise InputError(
                f"For {dataset.task_type}, metrics must be among {', '.join(allowed)}, or the "
                f"names of scikit-learn's other scorers; got {name!r}.",
                "metrics",
            )
    return names


def _average_defined(values: Sequence[np.ndarray]) -> np.ndarray:
    """The mean over the first axis, without the NaNs."""
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)


class MetricEstimator:
    """Estimates metrics of ``held_out``. ``units`` has the independent unit of each entry."""

    def __init__(
        self,
        held_out: HeldOutPredictions,
        units: np.ndarray,
        dataset: Dataset,
        pos_label: Any,
        responses: Responses,
    ) -> None:
        self._held_out, self._units = held_out, units
        self._blocks = assign_blocks(units, dataset.class_count)
        self._dataset, self._pos_label, self._responses = dataset, pos_label, responses

    def estimate_all(
        self, names: Sequence[str]
    ) -> tuple[dict[str, MetricEstimate], dict[Any, dict[str, MetricEstimate]]]:
        """The estimates by name, and those of each class against the rest, by label and name."""
        labels = self._dataset.classes.tolist()
        metrics, class_metrics = {}, {label: dict[str, MetricEstimate]() for label in labels}
        for name in names:
            if (resolved := _resolve_name(name)) not in _CLASS_METRICS:
                metrics[name] = self._estimate_overall(name)
                continue
            results = {label: self._replicate_class(resolved, i) for i, label in enumerate(labels)}
            for label, (replicates, unit_count) in results.items():
                class_metrics[label][name] = estimate_metric(replicates, (0, 1), unit_count)
            if len(labels) == 2:  # only the AUC, which is symmetric, may have no positive class
                label = labels[1] if self._pos_label is None else self._pos_label
                metrics[name] = class_metrics[label][name]
            else:
                mean = _average_defined([replicates for replicates, _ in results.values()])
                metrics[name] = estimate_metric(mean, (0, 1), self._count_balanced_units())
        return metrics, class_metrics if names else {}

    def _count_units(self, mask: Any = slice(None)) -> int:
        return len(np.unique(self._units[mask]))

    def _count_balanced_units(self) -> int:
        """The effective number of units in a mean over the classes, which the rarest dominates."""
        targets = self._held_out.targets
        counts = np.array([self._count_units(targets == index) for index in np.unique(targets)])
        return min(round(np.sum(1 / counts) ** 2 / np.sum(1 / counts**3)), self._count_units())

    def _replicate(self, compute: Callable[[np.ndarray], Any], class_count: int = 1) -> np.ndarray:
        """Apply ``compute`` to weights (replicates, entries): all entries, then the jackknife's."""
        blocks, omitted = self._blocks, np.arange(-1, self._blocks.max() + 1)
        size = max(_MAX_CHUNK_CELLS // (len(blocks) * class_count), 1)
        chunks = np.split(omitted[:, None], range(size, len(omitted), size))
        with np.errstate(invalid="ignore"):
            return np.concatenate([compute(self._held_out.weights * (blocks != c)) for c in chunks])

    def _replicate_class(self, name: str, class_index: int) -> tuple[np.ndarray, int]:
        """The replicates of one class's metric, and the number of units that inform it."""
        held_out, actual = self._held_out, self._held_out.targets == class_index
        if name in _RATIOS:
            numerator, denominator = _RATIOS[name](actual, held_out.predictions == class_index)
            replicates = self._replicate(lambda w: (w @ numerator) / (w @ denominator))
            return replicates, self._count_units(denominator > 0)

        def score_set(weights: np.ndarray, indices: np.ndarray) -> np.ndarray:
            assert held_out.rank_scores is not None
            y_true, weights = actual[indices], weights[:, indices]
            outputs = held_out.rank_scores[None, indices, class_index]
            scores = compute_scores(Metric(name, 2), y_true[None], outputs, weights)
            return np.where((weights @ y_true > 0) & (weights @ ~y_true > 0), scores, np.nan)

        sets = list(held_out.iterate_rank_sets())
        replicates = self._replicate(lambda w: _average_defined([score_set(w, s) for s in sets]))
        return replicates, min(self._count_units(actual), self._count_units(~actual))

    def _estimate_overall(self, name: str) -> MetricEstimate:
        held_out, resolved = self._held_out, _resolve_name(name)
        if not is_built_in(name):
            with scorers.ignore_undefined_metrics(name):
                replicates = self._replicate(partial(self._call_scorer, name))
            high = 0 if name.startswith("neg_") else 1
            return estimate_metric(replicates, (-math.inf, high), self._count_units())
        metric = Metric(resolved, self._dataset.class_count)
        arrays = held_out.targets[None], held_out.predictions[None]
        replicates = self._replicate(partial(compute_scores, metric, *arrays), metric.class_count)
        if name in _POSITIVE_ERRORS:
            return estimate_metric(-replicates, (0, math.inf), self._count_units())
        if metric.is_regression:
            return estimate_metric(replicates, (-math.inf, resolved == "r2"), self._count_units())
        unit_count = self._count_units() if name == "accuracy" else self._count_balanced_units()
        low = -1 if resolved == "matthews_corrcoef" else 0
        return estimate_metric(replicates, (low, 1), unit_count)

    def _call_scorer(self, name: str, replicate_weights: np.ndarray) -> np.ndarray:
        dataset, has_positive = self._dataset, name in scorers.POSITIVE_CLASS_METRICS
        scorer = scorers.make_named_scorer(name, self._pos_label if has_positive else None)
        scores = np.full(len(replicate_weights), np.nan)
        for index, weights in enumerate(replicate_weights):
            entries = np.flatnonzero(weights)
            model = CachedResponseEstimator(self._responses, entries, None, dataset.classes)
            y, weights = dataset.y[self._held_out.rows[entries]], weights[entries]
            with suppress(ValueError):  # a replicate may lack a class
                scores[index] = scorers.call_scorer(
                    scorer, model, None, y, weights if dataset.is_weighted else None
                )
        return scores
