"""`FittedModel`: all that prediction needs, as one object to plot and export."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import validate_data

from jaxswarm.model_selection.calibration import Calibration, compute_log_probs, predict_classes
from jaxswarm.preprocessing.arrays import (
    MatrixLike,
    is_dataframe,
    require_finite_features,
    validate_new_features,
)
from jaxswarm.preprocessing.feature_range import FeatureRange, check_feature_range
from jaxswarm.preprocessing.frames import convert_to_pandas
from jaxswarm.preprocessing.scaling import FeatureScaler
from jaxswarm.preprocessing.table import TableEncoder, mask_markers
from jaxswarm.runtime.devices import DeviceSpec
from jaxswarm.runtime.diagnostics import emit_warnings
from jaxswarm.svm.kernel_matrix import require_kernel_domain
from jaxswarm.svm.model import Postprocessor, TrainedSVM
from jaxswarm.svm.pairs import compute_ovr_scores, predict_by_vote
from jaxswarm.svm.pairwise import FeatureMatrix
lazy from jaxswarm.preprocessing.steps import apply_steps


class FittedModel(NamedTuple):
    """Its methods take encoded and scaled features, as `transform_features` returns them."""

    svm: TrainedSVM
    classes: np.ndarray | None  # None in regression
    device: DeviceSpec
    feature_range: FeatureRange | None  # None for a precomputed kernel, or model format 1
    encoder: TableEncoder | None = None
    scaler: FeatureScaler | None = None
    calibration: Calibration | None = None
    preprocessors: Sequence[Any] = ()  # fitted transformers, which replace ``encoder``
    breaks_ties: bool = False  # among more than two classes, by the margins

    def _apply(self, features: FeatureMatrix, postprocess: Postprocessor) -> np.ndarray:
        return self.svm.compute_decision_values(features, self.device, postprocess)

    def predict(self, features: FeatureMatrix) -> np.ndarray:
        if self.classes is None:
            return self._apply(features, lambda decisions: decisions[0])
        if self.calibration is not None:
            return self.classes[predict_classes(self.predict_log_proba(features), self.calibration)]
        if self.breaks_ties:
            return self.classes[self.compute_decision_values(features).argmax(axis=1)]
        vote = partial(predict_by_vote, class_count=len(self.classes))
        indices = self.svm.compute_decision_values(features, self.device, vote, signs_only=True)
        return self.classes[indices]

    def compute_decision_values(self, features: FeatureMatrix, shape: str = "ovr") -> np.ndarray:
        class_count = len(self.svm.support_counts)
        if self.calibration is not None:  # shifted, to agree with `predict`
            scores = self.predict_log_proba(features) + self.calibration.decision_offsets
            return scores[:, 1] - scores[:, 0] if class_count == 2 else scores
        if shape == "ovo" and class_count > 2:
            return self._apply(features, np.transpose)
        return self._apply(features, partial(compute_ovr_scores, class_count=class_count))

    def predict_log_proba(self, features: FeatureMatrix) -> np.ndarray:
        assert self.calibration is not None
        return self._apply(features, partial(compute_log_probs, calibration=self.calibration))

    def scale_features(self, features: FeatureMatrix) -> FeatureMatrix:
        return features if self.scaler is None else self.scaler.transform_unchecked(features)


def encode_features(estimator: Any, model: FittedModel, X: MatrixLike) -> FeatureMatrix:
    """Validate and encode ``X``, but do not scale it. ``model`` is ``estimator.model_``."""
    if model.preprocessors:
        if hasattr(X, "shape"):  # the items of a list may be texts, or differ in length
            validate_data(estimator, X, reset=False, skip_check_array=True)
        return apply_steps(model.preprocessors, X, model.svm.support_vectors.shape[1])
    if model.encoder is None:
        return validate_new_features(estimator, X)
    if estimator.source_ and is_dataframe(X):
        names, X = estimator.feature_names_in_, convert_to_pandas(X)
        X = X[names] if set(X) >= set(names) else X  # the training file's other columns are ignored
        if markers := estimator.source_.get("missing"):
            X = mask_markers(X, markers, estimator.source_["verbatim"])
    validate_data(estimator, X, reset=False, skip_check_array=True)
    return require_finite_features(model.encoder.transform_unchecked(X))


def transform_features(estimator: Any, model: FittedModel, X: MatrixLike) -> FeatureMatrix:
    """`encode_features`, then warn of columns outside the training range, and scale."""
    features = encode_features(estimator, model, X)
    require_kernel_domain(model.svm.kernel.spec, features)

    def get_names() -> Sequence[str]:
        if model.preprocessors:
            return [f"preprocessor output {index}" for index in range(features.shape[1])]
        if model.encoder is not None:
            return list(model.encoder.get_feature_names_out())
        default_names = [f"x{index}" for index in range(estimator.n_features_in_)]
        return list(getattr(estimator, "feature_names_in_", default_names))

    emit_warnings(check_feature_range(features, model.feature_range, get_names))
    return model.scale_features(features)
