"""Dense or sparse samples on the host: their variances, inner products and distances."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, vstack

# A float64 array (n, d), or a `csr_array` with sorted indices and no stored zero.
type FeatureMatrix = Any

MAX_DENSE_CELLS = 2**28  # the largest array into which sparse or categorical input is expanded
# In a column with more non-zeros than this, BLAS is faster than a sparse product.
_MIN_DENSE_FRACTION = 1 / 16
# A squared distance below this fraction of a squared norm has lost three digits to cancellation.
_CANCELLATION_RATIO = 1e-3
_MAX_BLOCK_CELLS = 2**20  # of a temporary array


def to_dense(features: FeatureMatrix) -> np.ndarray:
    return features if isinstance(features, np.ndarray) else features.toarray()


def stack_rows(parts: Sequence[FeatureMatrix]) -> FeatureMatrix:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return vstack(list(map(csr_array, parts)), "csr")


def serialize_rows(features: FeatureMatrix) -> Iterator[bytes]:
    """Equal bytes for equal rows."""
    if isinstance(features, np.ndarray):
        return map(np.ndarray.tobytes, features)
    columns, values = features.indices.astype(np.int64), features.data
    return (columns[i:j].tobytes() + values[i:j].tobytes() for i, j in pairwise(features.indptr))


def compute_column_variances(features: FeatureMatrix) -> np.ndarray:
    if isinstance(features, np.ndarray):
        return features.var(axis=0)
    (count, width), columns, means = features.shape, features.indices, features.mean(axis=0)
    stored = np.bincount(columns, np.square(features.data - means[columns]), width)
    return (stored + (count - np.bincount(columns, minlength=width)) * means**2) / count


class SplitSamples(NamedTuple):
    """Samples as `ColumnSplit.apply` returns them."""

    dense: np.ndarray  # (n, dense columns), less the center
    sparse: FeatureMatrix | None  # (n, d) the other columns; None if all are dense
    squared_norms: np.ndarray  # (n,)

    def select(self, rows: slice | np.ndarray) -> SplitSamples:
        sparse = None if self.sparse is None else self.sparse[rows]
        return SplitSamples(self.dense[rows], sparse, self.squared_norms[rows])


def _compute_squared_norms(dense: np.ndarray, sparse: csr_array | None) -> np.ndarray:
    norms = np.vecdot(dense, dense)
    return norms if sparse is None else norms + (sparse * sparse).sum(axis=1)


class ColumnSplit(NamedTuple):
    """The columns that are held in a dense array, and their center.

    The median of any other column is zero, so centring keeps a sparse matrix sparse.
    """

    is_dense: np.ndarray | None  # (d,); None if all are
    center: np.ndarray  # (dense columns,)

    def apply(self, features: FeatureMatrix) -> SplitSamples:
        if self.is_dense is None:
            dense, sparse = to_dense(features) - self.center, None
        else:
            sparse = csr_array(features, copy=True)
            dense = sparse[:, np.flatnonzero(self.is_dense)].toarray() - self.center
            sparse.data[self.is_dense[sparse.indices]] = 0
            sparse.eliminate_zeros()
        return SplitSamples(dense, sparse, _compute_squared_norms(dense, sparse))


def find_dense_columns(features: FeatureMatrix) -> np.ndarray:
    return (features != 0).sum(axis=0) > _MIN_DENSE_FRACTION * features.shape[0]


def choose_column_split(features: FeatureMatrix, is_centered: bool) -> ColumnSplit:
    sample_count = features.shape[0]
    is_dense, subset = None, features[:: max(sample_count // 64, 1)]
    if not isinstance(features, np.ndarray):
        is_dense = find_dense_columns(features)
        subset = subset[:, np.flatnonzero(is_dense)].toarray()
    if not (is_centered and sample_count):
        return ColumnSplit(is_dense, np.zeros(subset.shape[1]))
    # The median, so that a few outliers do not cost all other samples their precision.
    return ColumnSplit(is_dense, np.median(subset, axis=0))


def split_rows(matrix: np.ndarray) -> list[slice]:
    size = _MAX_BLOCK_CELLS // matrix.shape[1] + 1
    return [slice(start, start + size) for start in range(0, len(matrix), size)]


def compute_inner_products(
    left: SplitSamples, right: SplitSamples, out: np.ndarray | None = None
) -> np.ndarray:
    products = np.matmul(left.dense, right.dense.T, out=out)
    if left.sparse is not None and right.sparse is not None:
        by_column = right.sparse.T.tocsr()
        for rows in split_rows(products):
            products[rows] += (left.sparse[rows] @ by_column).toarray()
    return products


def compute_squared_distances(
    left: SplitSamples, right: SplitSamples, min_norm: float = 0, out: np.ndarray | None = None
) -> np.ndarray:
    """‖x‖² + ‖x′‖² − 2x·x′, and the direct sum of squares where that cancels digits.

    The result has about 12 digits. In the column of a sample x′ with ‖x′‖² ≤ ``min_norm``, only
    its absolute error is bounded, by a few eps·``min_norm``.
    """
    distances, norms = compute_inner_products(left, right, out), right.squared_norms
    distances *= -2
    distances += norms
    distances += left.squared_norms[:, None]
    if norms.max() <= min_norm:
        return distances
    limits = np.where(norms > min_norm, _CANCELLATION_RATIO * norms, -np.inf)
    step = _MAX_BLOCK_CELLS // max(left.dense.shape[1], 256) + 1
    for block in split_rows(distances):
        positions = block.start * len(norms) + np.flatnonzero(distances[block] < limits)
        for start in range(0, len(positions), step):
            rows, columns = np.divmod(positions[start : start + step], len(norms))
            first, second = left.select(rows), right.select(columns)
            sparse = None if first.sparse is None else first.sparse - second.sparse
            distances[rows, columns] = _compute_squared_norms(first.dense - second.dense, sparse)
    return distances
