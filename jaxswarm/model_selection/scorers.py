"""From the ``scoring`` parameter to a batched metric, or to one of scikit-learn's scorers."""

import inspect
import math
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils.validation import check_consistent_length
lazy from sklearn import metrics

from jaxswarm.evaluation.dataset import Dataset, TaskType
from jaxswarm.evaluation.metrics import (
    CLASSIFICATION_METRICS,
    REGRESSION_METRICS,
    Metric,
    compute_scores,
)
from jaxswarm.model_selection.parameters import ScoringSpec
from jaxswarm.runtime.errors import InputError

WEIGHTED_ACCURACY = "weighted_accuracy"
ALIASES = {
    "mcc": "matthews_corrcoef",
    "auc": "roc_auc",
    "mae": "neg_mean_absolute_error",
    "rmse": "neg_root_mean_squared_error",
}
POSITIVE_CLASS_METRICS = ("f1", "average_precision", "precision", "recall", "jaccard")
_MULTICLASS_ALTERNATIVES = {
    "f1": "'f1_macro' or 'f1_weighted'",
    "roc_auc": "'roc_auc_ovr' and calibrate=True",
}
# With a smaller gap between two classes, as a fraction of all samples, resampling could swap them.
_MIN_MINORITY_GAP = 0.2


class ScoringOptions(NamedTuple):
    """The estimator parameters that determine a score."""

    scoring: ScoringSpec = None
    class_weight: Any = None
    is_calibrated: bool = False
    pos_label: Any = None

    @property
    def tunes_class_weight(self) -> bool:
        weight = self.class_weight
        return isinstance(weight, tuple | list) or (isinstance(weight, str) and weight == "tune")

    @property
    def fixed_class_weight(self) -> Any:
        return None if self.tunes_class_weight else self.class_weight

    def get_metric_name(self, task_type: TaskType) -> Any:
        """scikit-learn's name; None for a callable. See "Weights" in docs/scores.md."""
        if (scoring := self.scoring) is not None:
            return ALIASES.get(scoring, scoring) if isinstance(scoring, str) else None
        if self.class_weight is None:
            return "r2" if task_type is TaskType.REGRESSION else "accuracy"
        # Tuned weights differ between candidates, and are searched up to a balance of the classes.
        return WEIGHTED_ACCURACY if isinstance(self.class_weight, Mapping) else "balanced_accuracy"


def find_positive_class(labels: list[Any], counts: np.ndarray, pos_label: Any) -> int:
    """By default the label 1, as in scikit-learn, or without such a label a clear minority."""
    if (label := 1 if pos_label is None else pos_label) in labels:
        return labels.index(label)
    if pos_label is not None:
        raise InputError(f"pos_label is {pos_label!r}, but the classes are {labels}.", "pos_label")
    if np.ptp(counts) < max(_MIN_MINORITY_GAP * counts.sum(), math.sqrt(counts.sum())):
        raise InputError(
            f"The metric needs a positive class, and neither {labels[0]!r} ({counts[0]:,} rows) "
            f"nor {labels[1]!r} ({counts[1]:,} rows) is clearly the rarer. Set pos_label to one "
            "of them.",
            "pos_label",
        )
    return int(counts.argmin())


def compute_weighted_accuracy(
    y_true: Any, y_pred: Any, *, class_weight: Mapping[Any, float], sample_weight: Any = None
) -> float:
    """Accuracy in which each sample also counts by the weight of its true class."""
    weights = np.array([class_weight.get(label, 1.0) for label in np.ravel(y_true).tolist()])
    if sample_weight is not None:
        weights = weights * np.asarray(sample_weight)
    return float(metrics.accuracy_score(y_true, y_pred, sample_weight=weights))


def make_named_scorer(name: str, pos_label: Any, class_weight: Any = None) -> Any:
    if name == WEIGHTED_ACCURACY:
        return metrics.make_scorer(compute_weighted_accuracy, class_weight=class_weight)
    if pos_label is None:
        return metrics.get_scorer(name)
    function = getattr(metrics, f"{name}_score")
    method = "decision_function" if name == "average_precision" else "predict"
    return metrics.make_scorer(function, response_method=method, pos_label=pos_label)


def resolve_metric(options: ScoringOptions, dataset: Dataset) -> tuple[Metric, Any]:
    """The batched metric, and the custom scorer that replaces it, if there is one."""
    scoring, class_count = options.scoring, dataset.class_count
    batched = REGRESSION_METRICS if dataset.is_regression else CLASSIFICATION_METRICS
    if callable(scoring):
        return Metric(batched[0], class_count), scoring
    if (name := options.get_metric_name(dataset.task_type)) == WEIGHTED_ACCURACY:
        if not isinstance(dataset.class_weights, np.ndarray):
            message = f"scoring={name!r} needs a class_weight for each label."
            raise InputError(message, "scoring", "class_weight")
        return Metric("accuracy", class_count), None
    if name not in batched and name not in metrics.get_scorer_names():
        raise InputError(
            f"scoring must be one of {', '.join(batched)}, or any of scikit-learn's other scorers "
            f"(see sklearn.metrics.get_scorer_names); got {scoring!r}.",
            "scoring",
        )
    if name not in batched and name in CLASSIFICATION_METRICS + REGRESSION_METRICS:
        message = f"scoring={scoring!r} is not for {dataset.task_type}."
        raise InputError(f"{message} Use one of {', '.join(batched)}.", "scoring")
    if class_count > 2 and name in _MULTICLASS_ALTERNATIVES:
        message = f"scoring={scoring!r} is for two classes, and there are {class_count}."
        raise InputError(f"{message} Use {_MULTICLASS_ALTERNATIVES[name]}.", "scoring", "calibrate")
    has_positive = class_count == 2 and name in POSITIVE_CLASS_METRICS
    classes = dataset.classes.tolist(), np.bincount(dataset.labels)
    positive = find_positive_class(*classes, options.pos_label) if has_positive else 1
    if name not in batched or (class_count > 2 and name == "average_precision"):
        pos_label = dataset.get_label(positive) if has_positive else None
        return Metric(batched[0], class_count, positive), make_named_scorer(name, pos_label)
    return Metric(name, class_count, positive), None


def ignore_undefined_metrics(scoring: ScoringSpec) -> AbstractContextManager[object]:
    """Every search has candidates that predict one class, and scikit-learn warns about each.

    Warning filters are global, so they are left alone for the batched metrics.
    """
    is_batched = scoring in (None, *ALIASES, *REGRESSION_METRICS, *CLASSIFICATION_METRICS)
    if is_batched and scoring != "average_precision":  # it is batched only for two classes
        return nullcontext()
    return warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning)


def is_plain_target(metric_name: str | None, y: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether the metric is a default, and ``y`` needs none of scikit-learn's special cases."""
    if y.ndim != 1 or metric_name not in ("accuracy", "r2"):
        return False
    if classes is not None:
        return set(y.tolist()) <= set(classes.tolist())
    return y.dtype.kind in "iuf" and bool(np.isfinite(y).all()) and len(np.unique(y)) > 1


def compute_plain_score(metric_name: str, y_true: np.ndarray, y_pred: np.ndarray) -> float:
    """For an `is_plain_target`. Importing `sklearn.metrics` takes longer than a small search."""
    check_consistent_length(y_true, y_pred)
    weights = np.ones((1, len(y_true)))
    return compute_scores(Metric(metric_name, 1), y_true[None], y_pred[None], weights).item()


def accepts_sample_weight(scorer: Any) -> bool:
    """A scorer from ``make_scorer`` takes any keyword, so its metric's signature decides."""
    params = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    return "sample_weight" in params or any(p.kind is p.VAR_KEYWORD for p in params.values())


def call_scorer(scorer: Any, estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    is_weighted = sample_weight is not None and accepts_sample_weight(scorer)
    weights = {"sample_weight": sample_weight} if is_weighted else {}
    return float(scorer(estimator, X, y, **weights))
