"""From a caller's X, y and weights to a validated `Dataset`."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_X_y,
    column_or_1d,
    validate_data,
)

from jaxswarm.evaluation.dataset import Dataset, TaskType
from jaxswarm.preprocessing.arrays import (
    CHECK_ARRAY_OPTIONS,
    MAX_MAGNITUDE,
    require_finite_features,
)
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import require_number
from jaxswarm.svm.kernel import KernelSpec
from jaxswarm.svm.kernel_matrix import require_kernel_matrix


def _encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if y.dtype.kind == "f" and np.any(is_fractional := y != np.round(y)):
        raise InputError(
            f"Unknown label type: continuous. Labels such as {y[is_fractional][0]} look like "
            "measurements, but a classifier needs classes: use integers or strings, or SwarmSVR.",
            "SwarmSVR",
        )
    try:
        classes, labels = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise InputError(f"Labels must be of one type, with none missing: {error}.") from error
    if len(classes) == 1:
        raise InputError(
            f"Every row has the label {classes.tolist()[0]!r}: that is one class, and a "
            "classifier needs at least two."
        )
    return classes, labels


def _standardize_targets(y: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The standardised targets, their offset and their scale."""
    try:
        values = y.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"A regression needs numbers as its target: {error}.") from error
    if not np.all(np.abs(values) <= MAX_MAGNITUDE):
        raise InputError(f"Targets must be finite numbers below {MAX_MAGNITUDE:g}.")
    median = float(np.median(values))
    deviations = np.abs(values - median)
    # Not the standard deviation, which a few outliers would dominate.
    scale = 1.25 * float(deviations.mean())
    if deviations.any():
        scale = min(scale, 10 * float(np.median(deviations[deviations > 0])))
    return (values - median) / (scale or 1.0), median, scale or 1.0


def _validate_sample_weight(sample_weight: Any, sample_count: int) -> np.ndarray:
    name = "sample_weight"
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(sample_count, 1 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, dtype=np.float64, ensure_2d=False, input_name=name)
    if weights.shape != (sample_count,):
        raise InputError(f"{name} must have shape {(sample_count,)}; got {weights.shape}.", name)
    if weights.min() < 0:
        raise InputError(f"{name}[{weights.argmin()}] is negative: {weights.min()}.", name)
    if not weights.any():
        raise InputError("Every sample weight is zero.")
    return weights


def _validate_class_weight(class_weight: Any, classes: np.ndarray, y: np.ndarray) -> Any:
    name = "class_weight"
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return class_weight
    if not isinstance(class_weight, Mapping):
        raise InputError(f"{name} must be None, 'balanced' or a dict; got {class_weight!r}.", name)
    labels, present = classes.tolist(), set(y.tolist())
    unknown = [label for label in class_weight if label not in present]
    # As in scikit-learn, a dict that covers every class may be meant for a larger set of them.
    if unknown and not set(labels) <= set(class_weight):
        raise InputError(f"{name} names {unknown[0]!r}, but the classes are {labels}.", name)
    return np.array([require_number(f"{name}[{k!r}]", class_weight.get(k, 1)) for k in labels])


def convert_targets(y: Any) -> Any:
    """Convert pandas extension types, and numbers stored as objects, to their NumPy dtype."""
    if not hasattr(y, "dtype") or (y := np.asarray(y)).dtype != object:
        return y
    if all(isinstance(value, Real) for value in y.flat):
        return np.array(y.tolist())
    if invalid := [value for value in y.flat if not isinstance(value, str | bytes)]:
        raise InputError(f"Labels must be of one type, with none missing; got {invalid[0]!r}.")
    return y


def validate_targets(
    y: np.ndarray, task_type: TaskType, sample_weight: Any = None, class_weight: Any = None
) -> Dataset:
    """A dataset with no features."""
    weights = _validate_sample_weight(sample_weight, len(y))
    indices = np.flatnonzero(weights)
    features = np.zeros((len(indices), 0))
    dataset = Dataset(task_type, features, y[indices], weights[indices], y, indices)
    dataset = dataset._replace(is_weighted=sample_weight is not None)
    if dataset.is_regression:
        targets, offset, scale = _standardize_targets(dataset.targets)
        return dataset._replace(targets=targets, target_offset=offset, target_scale=scale)
    classes, labels = _encode_labels(dataset.targets)
    class_weights = _validate_class_weight(class_weight, classes, y)
    return dataset._replace(targets=labels, classes=classes, class_weights=class_weights)


def validate_raw_dataset(
    X: Any, y: Any, task_type: TaskType, sample_weight: Any, class_weight: Any
) -> Dataset:
    """A dataset with no features, for an ``X`` of any type that a transformer takes."""
    y = check_array(column_or_1d(convert_targets(y)), dtype=None, ensure_2d=False, input_name="y")
    check_consistent_length(X, y)
    return validate_targets(np.asarray(y), task_type, sample_weight, class_weight)


def validate_dataset(
    X: Any,
    y: Any,
    kernel: KernelSpec,
    task_type: TaskType,
    sample_weight: Any = None,
    class_weight: Any = None,
    estimator: BaseEstimator | None = None,
) -> Dataset:
    """Also sets ``n_features_in_`` and ``feature_names_in_`` on ``estimator``."""
    options, y = CHECK_ARRAY_OPTIONS | {"ensure_min_samples": 2}, convert_targets(y)
    validate = check_X_y if estimator is None else partial(validate_data, estimator)
    features, y = validate(X, y, **options)
    features = require_finite_features(features, keep_sparse=not kernel.is_precomputed)
    if kernel.is_precomputed:
        require_kernel_matrix(features)
    dataset = validate_targets(y, task_type, sample_weight, class_weight)
    if len(indices := dataset.sample_indices) < len(y):
        features = features[np.ix_(indices, indices) if kernel.is_precomputed else indices]
    return dataset._replace(features=features, kernel=kernel)
