"""The metrics that the batched program computes. All run on NumPy arrays too.

``y_true`` and ``outputs`` are (scores, t), or (1, t) to be broadcast. Each row of ``weights`` gives
one score, and a higher score is better.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxswarm.runtime.batching import AnyArray


class Metric(NamedTuple):
    """A metric by scikit-learn's name. On a GPU, each has its own compiled programs."""

    name: str
    class_count: int  # 1 in regression
    positive_class: int = 1  # for F1 and average precision

    @property
    def is_ranking(self) -> bool:
        """Whether it scores the order of the decision values, not the predictions."""
        return self.name in _RANKING_METRICS

    @property
    def is_regression(self) -> bool:
        return self.name in _ERROR_METRICS


def _divide_safely(numerator: AnyArray, denominator: AnyArray) -> AnyArray:
    """Zero where both are zero."""
    # XLA would multiply by the inverse of a divisor that particles share, and lose the last digit.
    return numerator / (denominator + (denominator == 0) + 0 * numerator)


def _average(values: AnyArray, weights: AnyArray, axis: int = 0) -> AnyArray:
    return _divide_safely((values * weights).sum(axis=axis), weights.sum(axis=axis))


class _ConfusionCounts(NamedTuple):
    """Sums of sample weights, (classes, scores)."""

    true_positives: AnyArray
    support: AnyArray
    predicted: AnyArray

    @property
    def recall(self) -> AnyArray:
        return _divide_safely(self.true_positives, self.support)

    @property
    def f1(self) -> AnyArray:
        return _divide_safely(2 * self.true_positives, self.support + self.predicted)


def _compute_matthews_corrcoef(counts: _ConfusionCounts) -> AnyArray:
    true_positives, support, predicted = counts
    total = support.sum(axis=0)
    covariance = true_positives.sum(axis=0) * total - (support * predicted).sum(axis=0)
    # Summed class by class, so that the variance of one predicted class is exactly zero.
    variances = [(n * (n.sum(axis=0)[None] - n)).sum(axis=0) for n in (support, predicted)]
    product = variances[0] * variances[1]
    return _divide_safely(covariance * (product > 0), product**0.5)


_CONFUSION_METRICS: dict[str, Callable[[_ConfusionCounts, Metric], AnyArray]] = {
    "balanced_accuracy": lambda counts, _: _average(counts.recall, counts.support > 0),
    "f1": lambda counts, metric: counts.f1[metric.positive_class],
    "f1_macro": lambda counts, _: _average(counts.f1, counts.support + counts.predicted > 0),
    "f1_weighted": lambda counts, _: _average(counts.f1, counts.support),
    "matthews_corrcoef": lambda counts, _: _compute_matthews_corrcoef(counts),
}


class _RocCurve(NamedTuple):
    """For samples by descending decision value, (scores, t). Tied samples share one threshold."""

    positive_weights: AnyArray  # the sample's own weight, if it is positive
    tp: AnyArray  # the weight of the positives at or above its decision value
    fp: AnyArray  # likewise, of the negatives
    fp_above: AnyArray  # of the negatives strictly above


def _compute_roc_curve(is_positive: AnyArray, decisions: AnyArray, weights: AnyArray) -> _RocCurve:
    xp = decisions.__array_namespace__()
    order = xp.argsort(-decisions, axis=1)
    ranked, is_positive, weights = (
        xp.take_along_axis(values, order, axis=1) for values in (decisions, is_positive, weights)
    )
    # Runs of ties are numbered across all rows, so that one search finds the ends of every run.
    columns = xp.arange(ranked.shape[1])[None]
    ties = xp.cumsum((ranked != xp.roll(ranked, 1, axis=1)) | (columns == 0))
    first = xp.searchsorted(ties, ties, side="left").reshape(ranked.shape) % columns.size
    last = (xp.searchsorted(ties, ties, side="right") - 1).reshape(ranked.shape) % columns.size
    positives, negatives = weights * is_positive, weights * ~is_positive
    tp, fp = xp.cumsum(positives, axis=1), xp.cumsum(negatives, axis=1)
    lookups = (tp, last), (fp, last), (fp - negatives, first)
    return _RocCurve(positives, *(xp.take_along_axis(*lookup, axis=1) for lookup in lookups))


# Each positive sample's term of the average.
_RANKING_METRICS: dict[str, Callable[[_RocCurve], AnyArray]] = {
    "roc_auc": lambda roc: 1 - _divide_safely(roc.fp + roc.fp_above, 2 * roc.fp[:, -1:]),
    "average_precision": lambda roc: _divide_safely(roc.tp, roc.tp + roc.fp),
}


def _compute_r2(y_true: AnyArray, errors: AnyArray, weights: AnyArray) -> AnyArray:
    variance = _average((y_true - _average(y_true, weights, 1)[:, None]) ** 2, weights, 1)
    return 1 - _divide_safely(_average(errors**2, weights, 1), variance)


_ERROR_METRICS: dict[str, Callable[[AnyArray, AnyArray, AnyArray], AnyArray]] = {
    "r2": _compute_r2,
    "neg_mean_absolute_error": lambda _, errors, w: -_average(abs(errors), w, 1),
    "neg_mean_squared_error": lambda _, errors, w: -_average(errors**2, w, 1),
    "neg_root_mean_squared_error": lambda _, errors, w: -(_average(errors**2, w, 1) ** 0.5),
}

# The first of each is the default.
CLASSIFICATION_METRICS = ("accuracy", *_CONFUSION_METRICS, *_RANKING_METRICS)
REGRESSION_METRICS = tuple(_ERROR_METRICS)


def compute_scores(
    metric: Metric, y_true: AnyArray, outputs: AnyArray, weights: AnyArray
) -> AnyArray:
    """``outputs`` are predictions or, for a ranking metric, the second class's decision values."""
    if metric.name == "accuracy":
        return _average(y_true == outputs, weights, 1)
    if metric.is_regression:
        return _ERROR_METRICS[metric.name](y_true, outputs - y_true, weights)
    if metric.is_ranking:
        positive = metric.positive_class
        roc = _compute_roc_curve(y_true == positive, outputs if positive else -outputs, weights)
        return _average(_RANKING_METRICS[metric.name](roc), roc.positive_weights, 1)
    classes = weights.__array_namespace__().arange(metric.class_count)[:, None, None]
    actual, predicted = y_true[None] == classes, outputs[None] == classes
    sums = ((mask * weights[None]).sum(axis=2) for mask in (actual & predicted, actual, predicted))
    return _CONFUSION_METRICS[metric.name](_ConfusionCounts(*sums), metric)
