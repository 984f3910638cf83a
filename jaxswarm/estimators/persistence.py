"""Fitted estimators to and from the content of a model file. See `formats.stored_keys`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
lazy from importlib.metadata import version

import numpy as np
from sklearn.base import BaseEstimator

from jaxswarm.formats import stored_keys
from jaxswarm.formats.archive import write_archive
from jaxswarm.formats.atomic import FilePath
from jaxswarm.formats.stored_keys import FITTED_ATTRIBUTES, decode_record, encode_record
from jaxswarm.model_selection.calibration import Calibration
from jaxswarm.preprocessing.feature_range import FeatureRange, find_far_columns
from jaxswarm.runtime.errors import InputError
from jaxswarm.svm.kernel import KernelFunction
from jaxswarm.svm.kernel_matrix import probe_kernel

# By stored key. An estimator's attribute has the same name after an underscore.
_OPTIONAL_RECORDS = {"calibration": Calibration, "feature_range": FeatureRange}
# They belong to one machine or one run, not to the model.
_TRANSIENT_PARAMS = ("device", "n_jobs", "callback")
_PROBE_TOLERANCE = 1e-5  # relative; a callable kernel may compute in float32


@dataclass(frozen=True)
class Unsaved:
    """Replaces a parameter that is code, such as a splitter. A checkpoint stores its repr."""

    description: str


def _is_serializable(value: Any) -> bool:
    if isinstance(value, Mapping):
        return _is_serializable(list(value.items()))
    if isinstance(value, tuple | list):
        return all(map(_is_serializable, value))
    return isinstance(value, str | int | float | np.generic | np.ndarray | Unsaved | None)


def get_serializable_params(estimator: BaseEstimator) -> dict[str, Any]:
    params = estimator.get_params(deep=False)
    params = {name: value for name, value in params.items() if name not in _TRANSIENT_PARAMS}
    for name, value in params.items():
        if name == "cv" and isinstance(value, tuple | list):
            params[name] = Unsaved(f"{len(value)} splits")
        elif not _is_serializable(value):
            params[name] = Unsaved(re.sub(r" at 0x\w+", "", repr(value))[:200])
    return params


def _serialize_estimator(estimator: Any, classes: dict[str, type]) -> dict[str, Any] | str:
    """Also adds the class of each estimator that it stores to ``classes``."""
    if isinstance(estimator, str):
        return estimator  # "passthrough"
    # A subclass is saved as its base class, which does not take its additional parameters.
    bases = (cls for cls in type(estimator).__mro__[::-1] if cls.__module__.startswith("jaxswarm."))
    base: Any = next(cls for cls in bases if cls.__name__ in FITTED_ATTRIBUTES)
    classes[base.__name__], names = base, base._get_param_names()
    params = {k: v for k, v in get_serializable_params(estimator).items() if k in names}
    unsaved = {k: v.description for k, v in params.items() if isinstance(v, Unsaved)}
    state = {
        "kind": base.__name__,
        "options": {name: value for name, value in params.items() if name not in unsaved},
        "unsaved": unsaved,
        "columns": getattr(estimator, "feature_names_in_", None),
        "fitted": {name: getattr(estimator, name) for name in FITTED_ATTRIBUTES[base.__name__]},
    }
    if steps := getattr(estimator, "_steps", None):
        state["steps"] = {name: _serialize_estimator(step, classes) for name, step in steps}
        state["importances"] = estimator._importances.values  # None until they are requested
    for key in _OPTIONAL_RECORDS:
        if (record := getattr(estimator, f"_{key}", None)) is not None:
            state[key] = encode_record(record)
    return state


def _deserialize_estimator(state: Any, classes: Mapping[str, type], kernel: Any) -> Any:
    if isinstance(state, str):
        return state
    unsaved = {k: kernel if k == "kernel" else Unsaved(v) for k, v in state["unsaved"].items()}
    options = {} if state["kind"] in stored_keys.KINDS_WITHOUT_OPTIONS else state["options"]
    estimator = classes[state["kind"]](**options, **unsaved)
    for name in FITTED_ATTRIBUTES[state["kind"]]:
        setattr(estimator, name, (stored_keys.VERSION_1_DEFAULTS | state["fitted"])[name])
    if state["columns"] is not None:
        estimator.feature_names_in_ = state["columns"]
    for key, record_type in _OPTIONAL_RECORDS.items():
        if key in state or hasattr(estimator, "best_params_"):
            setattr(estimator, f"_{key}", state.get(key) and decode_record(record_type, state[key]))
    if hasattr(estimator, "support_"):
        estimator._build_svm()
    elif hasattr(estimator, "best_params_"):
        steps = state["steps"].items()
        estimator._steps = [(k, _deserialize_estimator(v, classes, kernel)) for k, v in steps]
        estimator._importances = type(estimator._importances)(state.get("importances"))
    return estimator


def _probe_model_kernel(estimator: Any) -> np.ndarray:
    svm = estimator.model_.svm
    return probe_kernel(svm.kernel.spec, svm.support_vectors)


def _restore_with_kernel(content: dict[str, Any], classes: Mapping[str, type], kernel: Any) -> Any:
    """Predict no sample of zeros, on which a callable may be undefined."""
    if "kernel_probe" not in content:
        raise InputError("This model has a built-in kernel, so load takes no kernel.")
    if not callable(kernel):
        raise InputError(
            f"This model's kernel is the callable {content['model']['unsaved']['kernel']}, and a "
            "model file holds no code. In Python, pass it: jaxswarm.load(path, kernel=function)."
        )
    estimator, stored = (
        _deserialize_estimator(content["model"], classes, kernel),
        content["kernel_probe"],
    )
    tolerance = _PROBE_TOLERANCE * np.abs(stored).max(initial=0)
    if not np.allclose(_probe_model_kernel(estimator), stored, rtol=0, atol=tolerance):
        raise InputError(
            "kernel is not the function that this model was trained with: it returns other values "
            "on the support vectors.",
            "kernel",
        )
    return estimator


def restore_estimator(
    content: dict[str, Any], classes: Mapping[str, type], kernel: KernelFunction | None = None
) -> Any:
    """Predicts one sample too, so that inconsistent arrays fail here and not in later use."""
    if kernel is not None or "kernel_probe" in content:
        return _restore_with_kernel(content, classes, kernel)
    estimator = _deserialize_estimator(content["model"], classes, None)
    model, svm_estimator = estimator.model_, estimator._get_svm_estimator()
    width = estimator.n_features_in_ if model.encoder is None else int(model.encoder.widths.sum())
    features = np.zeros((1, width))
    if model.feature_range is not None:
        find_far_columns(features, model.feature_range)
    predictions = model.predict(model.scale_features(features))
    if svm_estimator.n_features_in_ != width or predictions.shape != (1,):
        raise ValueError("the shapes of its arrays are inconsistent")
    return estimator


def save_estimator(estimator: Any, path: FilePath) -> None:
    if estimator.model_.preprocessors:
        raise InputError(
            "A model file holds no code, so save cannot store a model with a preprocessor. "
            "Use pickle or joblib.dump.",
            "preprocessor",
        )
    classes: dict[str, type] = {}
    content: dict[str, Any] = {"written_by": version("jaxswarm")}
    content["model"] = _serialize_estimator(estimator, classes)
    if (kernel := estimator.model_.svm.kernel.spec.function) is not None:
        content["kernel_probe"] = _probe_model_kernel(estimator)
    validate = partial(restore_estimator, classes=classes, kernel=kernel)
    write_archive(path, stored_keys.MODEL_FORMAT, content, validate)
