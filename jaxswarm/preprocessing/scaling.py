"""Feature scaling."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from jaxswarm.preprocessing.arrays import (
    CHECK_ARRAY_OPTIONS,
    MatrixLike,
    densify,
    require_finite_features,
    validate_new_features,
)
from jaxswarm.svm.kernel import KernelSpec
from jaxswarm.svm.pairwise import FeatureMatrix, compute_column_variances

# Up to this size, a sparse matrix is made dense for a kernel that centring changes.
_MAX_CENTERED_CELLS = 2**25


# Not a `StandardScaler`, whose import takes longer than a small search.
class FeatureScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Standardises every column but those of zeros and ones.

    Standardising would give a rare indicator a very large weight in the distances. A wide sparse
    matrix is not centred, so it stays sparse; that changes no radial or linear model.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (n_features,)
        A sample x becomes (x − mean_) / scale_.
    var_, n_samples_seen_
        As in scikit-learn's StandardScaler. ``var_`` is None if the scaler only applies weights.
    weights_ : ndarray of shape (n_features,) or None
        A tuner's feature weights, by which ``scale_`` has been divided.
    """

    var_: np.ndarray | None
    weights_: np.ndarray | None = None

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        X = validate_data(self, X, **CHECK_ARRAY_OPTIONS)
        features = require_finite_features(X, keep_sparse=True)
        self.n_samples_seen_ = count = features.shape[0]
        self.weights_ = None
        means, self.var_ = features.mean(axis=0), compute_column_variances(features)
        is_indicator = (features != 0).sum(axis=0) == (features == 1).sum(axis=0)
        # The rounding error of the mean gives a constant column this much variance.
        is_constant = self.var_ <= (count * np.finfo(float).eps * means) ** 2
        self.mean_ = np.where(is_indicator | (not isinstance(features, np.ndarray)), 0, means)
        self.scale_ = np.where(is_indicator | is_constant, 1, np.sqrt(self.var_))
        return self

    def transform(self, X: MatrixLike) -> FeatureMatrix:
        check_is_fitted(self)
        return self.transform_unchecked(validate_new_features(self, X))

    def inverse_transform(self, X: MatrixLike) -> np.ndarray:
        check_is_fitted(self)
        return check_array(densify(X)) * self.scale_ + self.mean_

    def transform_unchecked(self, features: FeatureMatrix) -> FeatureMatrix:
        if isinstance(features, np.ndarray) or self.mean_.any():
            return (densify(features) - self.mean_) / self.scale_
        scaled = features.copy()
        scaled.data /= self.scale_[scaled.indices]
        return scaled


def fit_scaler(
    features: FeatureMatrix, kernels: Sequence[KernelSpec] = ()
) -> tuple[FeatureScaler, FeatureMatrix]:
    """A fitted scaler, and the scaled ``features``, for a model with one of ``kernels``."""
    needs_centering = not all(kernel.is_radial or kernel.is_linear for kernel in kernels)
    if needs_centering and features.shape[0] * features.shape[1] <= _MAX_CENTERED_CELLS:
        features = densify(features)
    scaler = FeatureScaler().set_output(transform="default").fit(features)
    return scaler, scaler.transform_unchecked(features)
