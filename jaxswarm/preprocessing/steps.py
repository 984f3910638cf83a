"""Fitting and applying the steps of a preprocessor: transformers, samplers and their Pipelines."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_array, has_fit_parameter
lazy from sklearn.metrics import pairwise_distances_argmin
lazy from sklearn.pipeline import Pipeline

from jaxswarm.preprocessing.arrays import CHECK_ARRAY_OPTIONS, is_dataframe, require_finite_features
from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.runtime.errors import InputError
from jaxswarm.svm.pairwise import FeatureMatrix


class StepData(NamedTuple):
    """The input or the output of a step, in one fold."""

    X: Any  # the training rows
    y: np.ndarray
    metadata: dict[str, np.ndarray]  # their "groups" and "sample_weight", if the caller has them
    X_validation: Any  # None in the refit

    def copy_features(self) -> StepData:
        """For a step that may overwrite its input, as with ``copy=False``."""
        X, X_validation = (a.copy() if hasattr(a, "copy") else a for a in self[::3])
        return self._replace(X=X, X_validation=X_validation)

    def estimate_bytes(self) -> int:
        def measure(X: Any) -> int:
            if is_dataframe(X):
                return 8 * X.shape[0] * X.shape[1]
            return 2 * X.data.nbytes if sparse.issparse(X) else getattr(X, "nbytes", 0)

        return sum(map(measure, (self.X, self.y, self.X_validation, *self.metadata.values())))


def is_passthrough(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def list_steps(preprocessor: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The steps of all nested Pipelines, each with the prefix of its parameters' names."""
    if isinstance(preprocessor, Pipeline):
        for name, step in preprocessor.steps:
            yield from list_steps(step, f"{prefix}{name}__")
        return
    is_transformer = hasattr(preprocessor, "fit") and hasattr(preprocessor, "transform")
    is_valid = is_transformer or hasattr(preprocessor, "fit_resample")
    if isinstance(preprocessor, type) or not (is_valid or is_passthrough(preprocessor)):
        raise InputError(
            "preprocessor must be an instance of a transformer (with fit and transform), of a "
            f"sampler (with fit_resample), or a Pipeline of those; got {preprocessor!r}.",
            "preprocessor",
        )
    yield prefix, preprocessor


def replace_steps(preprocessor: Any, steps: Iterator[Any]) -> Any:
    """``preprocessor`` with ``steps`` in the order of `list_steps`."""
    if isinstance(preprocessor, Pipeline):
        return Pipeline([(name, replace_steps(step, steps)) for name, step in preprocessor.steps])
    return next(steps)


def _find_source_rows(sampler: Any, data: StepData, X: Any, y: np.ndarray) -> np.ndarray:
    """For each resampled row, the row of ``data`` that it copies, or the nearest of its class."""
    if len(indices := getattr(sampler, "sample_indices_", ())) == len(y):
        return np.asarray(indices)
    inputs, sources = data.X, np.zeros(len(y), int)
    if is_dataframe(inputs):
        inputs, X = map(TableEncoder().fit(inputs).transform_unchecked, (inputs, X))
    inputs, X = (check_array(rows, accept_sparse="csr") for rows in (inputs, X))
    is_known = np.isin(y, data.y)  # a synthetic row of a regression has a new target
    masks = [(y == label, data.y == label) for label in np.unique(y[is_known])]
    for is_output, is_input in masks + [(~is_known, data.y == data.y)] * (not is_known.all()):
        candidates = np.flatnonzero(is_input)
        sources[is_output] = candidates[pairwise_distances_argmin(X[is_output], inputs[candidates])]
    return sources


def _fit_transformer(step: Any, data: StepData) -> Any:
    """The transformed training rows. ``fit_transform`` is preferred, since it may cross-fit."""
    metadata = {k: v for k, v in data.metadata.items() if has_fit_parameter(step, k)}
    routed = set[str]()
    if names := data.metadata.keys() - metadata.keys():
        routing = get_routing_for_object(step)
        routed = routing.consumes("fit", names) | routing.consumes("fit_transform", names)
    metadata |= {name: data.metadata[name] for name in routed}
    with config_context(enable_metadata_routing=True) if routed else nullcontext():
        if hasattr(step, "fit_transform"):
            return step.fit_transform(data.X, data.y, **metadata)
        step.fit(data.X, data.y, **metadata)
    return step.transform(data.X)


def fit_step(step: Any, data: StepData) -> tuple[Any, StepData]:
    """Fit ``step`` on the training rows. Returns what prediction applies, and the output."""
    if is_passthrough(step):
        return "passthrough", data
    if hasattr(step, "fit_resample"):
        parameters = inspect.signature(step.fit_resample).parameters
        metadata = {k: v for k, v in data.metadata.items() if k in parameters}
        X, y = step.fit_resample(data.X, data.y, **metadata)
        y = np.asarray(y)
        sources = _find_source_rows(step, data, X, y) if data.metadata else np.arange(0)
        metadata = {name: values[sources] for name, values in data.metadata.items()}
        return "passthrough", StepData(X, y, metadata, data.X_validation)
    X = _fit_transformer(step, data)
    X_validation = None if data.X_validation is None else step.transform(data.X_validation)
    return step, data._replace(X=X, X_validation=X_validation)


def require_features(X: Any) -> FeatureMatrix:
    """A preprocessor's output, as the features of an SVM."""
    try:
        return require_finite_features(check_array(X, **CHECK_ARRAY_OPTIONS), keep_sparse=True)
    except (ValueError, TypeError) as error:
        message = f"The output of preprocessor is invalid: {error}"
        raise InputError(message, "preprocessor") from error


def apply_steps(steps: Sequence[Any], X: Any, feature_count: int) -> FeatureMatrix:
    """The features of new rows, from fitted transformers and Pipelines."""
    for preprocessor in steps:
        for _, step in list_steps(preprocessor):
            X = X if is_passthrough(step) else step.transform(X)
    if (width := (features := require_features(X)).shape[1]) != feature_count:
        message = f"preprocessor returned {width} features, but {feature_count} in training."
        raise InputError(message, "preprocessor")
    return features
