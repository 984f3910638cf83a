"""Validation of feature matrices."""

from typing import Any, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data
lazy import pandas as pd
lazy from narwhals.typing import IntoDataFrame

from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.svm.pairwise import MAX_DENSE_CELLS, FeatureMatrix

type MatrixLike = ArrayLike | pd.DataFrame | IntoDataFrame | sparse.sparray | sparse.spmatrix

# Squares of larger values, summed over samples and features, could overflow float64.
MAX_MAGNITUDE = 1e140
# Up to this width, the solver reads dense features, so a sparse matrix would save nothing.
MAX_NARROW_WIDTH = 126
_MAX_SPARSE_WIDTH = 2**26  # the statistics of the columns are dense
CHECK_ARRAY_OPTIONS: dict[str, Any] = {
    "dtype": np.float64,
    "order": "C",
    "ensure_all_finite": False,
    "accept_sparse": "csr",
}


def is_dataframe(X: Any) -> TypeGuard[Any]:
    """Of pandas, Polars or another library that narwhals supports. It imports none of them."""
    if nw.dependencies.is_polars_lazyframe(X):
        raise InputError("X is a LazyFrame. Pass X.collect().")
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def densify(X: Any) -> Any:
    """Convert a sparse matrix to an array, and return anything else unchanged."""
    if not sparse.issparse(X):
        return X
    if (cell_count := X.shape[0] * X.shape[1]) > MAX_DENSE_CELLS:
        raise InputError(
            f"This sparse input must be made dense, and {X.shape[0]:,} rows × {X.shape[1]:,} "
            f"features are {cell_count:,} cells; the limit is {MAX_DENSE_CELLS:,}. Pass fewer rows "
            "at a time, select features, or reduce them with TruncatedSVD.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return X.toarray()


def _convert_to_csr(X: Any) -> sparse.csr_array:
    if X.shape[1] > _MAX_SPARSE_WIDTH:
        raise InputError(
            f"X has {X.shape[0]:,} rows × {X.shape[1]:,} features; the limit is "
            f"{_MAX_SPARSE_WIDTH:,} features. Remove the empty columns, or hash into fewer.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    features = sparse.csr_array(X, copy=True)
    features.sum_duplicates()
    features.eliminate_zeros()
    return features


def require_finite_features(X: Any, keep_sparse: bool = False) -> FeatureMatrix:
    """With ``keep_sparse``, a sparse matrix is made dense only if it is narrow."""
    is_sparse = keep_sparse and sparse.issparse(X) and X.shape[1] > MAX_NARROW_WIDTH
    features = _convert_to_csr(X) if is_sparse else np.ascontiguousarray(densify(X))
    if 0 in features.shape:
        raise InputError(f"X has shape {features.shape}, and so holds no data.")
    values: Any = features.data if is_sparse else features.ravel()
    if not -MAX_MAGNITUDE <= values.min(initial=0) <= values.max(initial=0) <= MAX_MAGNITUDE:
        is_invalid = ~(np.abs(values) <= MAX_MAGNITUDE)
        row, column = divmod(index := int(is_invalid.argmax()), features.shape[1])
        if is_sparse:
            row, column = (axis[index] for axis in sparse.coo_array(features).coords)
        raise InputError(
            f"X[{row}, {column}] is {values[index]}. Features must be finite numbers "
            f"below {MAX_MAGNITUDE:g}, with no NaN or inf; {is_invalid.sum():,} of them are not."
        )
    return features


def validate_new_features(estimator: BaseEstimator, X: Any) -> FeatureMatrix:
    """``X`` as a matrix with the columns that the fitted ``estimator`` was trained on."""
    # scikit-learn's checks take longer than predicting one sample, and would find nothing here.
    is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.size > 0
    is_valid = is_plain and X.shape[1:] == (estimator.n_features_in_,)
    if not is_valid or hasattr(estimator, "feature_names_in_"):
        X = validate_data(estimator, X, reset=False, **CHECK_ARRAY_OPTIONS)
    return require_finite_features(X, keep_sparse=True)
