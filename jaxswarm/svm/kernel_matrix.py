"""What a kernel's entry function takes, computed on the host: L1 distances, or a callable."""

from itertools import pairwise

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.spatial.distance import cdist

from jaxswarm.runtime.errors import InputError
from jaxswarm.svm.kernel import KernelSpec
from jaxswarm.svm.pairwise import (
    ColumnSplit,
    FeatureMatrix,
    SplitSamples,
    choose_column_split,
    compute_inner_products,
    compute_squared_distances,
    find_dense_columns,
    split_rows,
)

# Counts up to this take one float32 matrix product for each value, which is faster than `cdist`.
_MAX_UNARY_COUNT = 8
_MAX_BLOCK_MATCHES = 2**19  # pairs of stored values in the same column, in temporary arrays
_PROBE_SIZE = 8


def choose_kernel_split(features: FeatureMatrix, spec: KernelSpec) -> ColumnSplit:
    """L1 distances need no centring, and treat an array of mostly zeros as a sparse matrix."""
    if spec.convert_l1_distances is None:
        return choose_column_split(features, spec.is_radial)
    is_dense = find_dense_columns(features)
    if isinstance(features, np.ndarray) and is_dense.mean() > 0.5:
        return ColumnSplit(None, np.zeros(features.shape[1]))
    return ColumnSplit(is_dense, np.zeros(is_dense.sum()))


def _compute_dense_l1_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For small counts, min(a, b) is the number of integers k ≥ 1 with a ≥ k and b ≥ k."""
    # For a few samples, testing the values would take longer than `cdist`.
    if min(len(left), len(right)) < 64 or not all(
        np.array_equal(part, part.clip(0, _MAX_UNARY_COUNT).round()) for part in (left, right)
    ):
        return cdist(left, right, "cityblock")
    distances = np.add.outer(left.sum(axis=1), right.sum(axis=1))
    for count in range(1, 1 + int(min(left.max(initial=0), right.max(initial=0)))):
        distances -= np.float32(2) * (left >= count) @ (right >= count).T.astype(np.float32)
    return distances


def _subtract_overlaps(distances: np.ndarray, left: csr_array, by_column: csr_array) -> None:
    """Where both samples store a value, replace |a| + |b| by |a − b|."""
    match_ends = np.r_[0, np.diff(by_column.indptr)[left.indices].cumsum()][left.indptr[1:]]
    starts = np.unique(match_ends // _MAX_BLOCK_MATCHES, return_index=True)[1]
    for start, end in pairwise([*starts, len(distances)]):
        block = left[start:end]
        matches = by_column[block.indices]
        own, other = np.repeat(block.data, np.diff(matches.indptr)), matches.data
        overlaps = np.abs(own) + np.abs(other) - np.abs(own - other)
        # Converting to an array sums the entries that have the same position.
        parts = overlaps, matches.indices, matches.indptr[block.indptr]
        distances[start:end] -= csr_array(parts, (end - start, distances.shape[1])).toarray()


def _fill_l1_table(
    spec: KernelSpec, left: SplitSamples, right: SplitSamples, table: np.ndarray
) -> None:
    assert spec.convert_l1_distances is not None
    left_norms, right_norms = (np.abs(samples.dense).sum(axis=1) for samples in (left, right))
    if left.sparse is not None and right.sparse is not None:
        by_column = right.sparse.T.tocsr()
        left_sums, right_sums = abs(left.sparse).sum(axis=1), abs(right.sparse).sum(axis=1)
        left_norms, right_norms = left_norms + left_sums, right_norms + right_sums
    for rows in split_rows(table):
        distances = _compute_dense_l1_distances(left.dense[rows], right.dense)
        if left.sparse is not None:
            distances += left_sums[rows, None]
            distances += right_sums
            _subtract_overlaps(distances, left.sparse[rows], by_column)
            np.maximum(distances, 0, out=distances)
        table[rows] = spec.convert_l1_distances(distances, left_norms[rows], right_norms)


def compute_pairwise_values(
    spec: KernelSpec,
    left: SplitSamples,
    right: SplitSamples,
    min_norm: float = 0,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The argument of ``spec.compute_entries``. See `compute_squared_distances` for the others."""
    if not spec.is_radial:
        return compute_inner_products(left, right, out)
    if spec.convert_l1_distances is None:
        return compute_squared_distances(left, right, min_norm, out)
    table = np.empty((len(left.dense), len(right.dense))) if out is None else out
    _fill_l1_table(spec, left, right, table)
    return table


def call_kernel(
    spec: KernelSpec, left: FeatureMatrix, right: FeatureMatrix, out: np.ndarray | None = None
) -> np.ndarray:
    """The matrix of a callable kernel, which is called on blocks of the rows ``left``."""
    assert spec.function is not None
    matrix = np.empty((left.shape[0], right.shape[0])) if out is None else out
    for rows in split_rows(matrix) if matrix.size else ():
        values = spec.function(left[rows], right)
        values = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
        if values.shape != matrix[rows].shape or values.dtype.kind not in "biuf":
            raise InputError(
                f"kernel(X, Y) must return real numbers of shape (len(X), len(Y)), here "
                f"{matrix[rows].shape}; got {values.dtype} of shape {values.shape}.",
                "kernel",
            )
        if not np.isfinite(values).all():
            raise InputError("kernel(X, Y) must return finite numbers; got NaN or inf.", "kernel")
        matrix[rows] = values
    return matrix


def probe_kernel(spec: KernelSpec, features: FeatureMatrix) -> np.ndarray:
    """A callable kernel's matrix on a few of ``features``, which distinguishes two functions."""
    samples = features[:: max(features.shape[0] // _PROBE_SIZE, 1)]
    return call_kernel(spec, samples, samples)


def require_kernel_domain(spec: KernelSpec, features: FeatureMatrix) -> None:
    if spec.needs_non_negative and (minimum := features.min()) < 0:
        column = int(features.argmin()) % features.shape[1]
        raise InputError(
            f"Negative values in data: the feature at index {column} has the value {minimum:g}, "
            f"but the {spec.name} kernel needs bits or counts. Do not standardise them."
        )


def require_kernel_matrix(matrix: np.ndarray, subject: str = "A precomputed kernel") -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{subject} must be a square matrix; got shape {matrix.shape}.")
    tolerance = 1e-5 * max(matrix.max(), -matrix.min())
    for start in range(0, len(matrix), 256):
        block = slice(start, start + 256)
        rows, columns = matrix[block], matrix[:, block]
        if np.abs(rows - columns.T).max() > tolerance:
            raise InputError(f"{subject} must be symmetric, and this matrix is not.")
    if matrix.diagonal().mean() < matrix.mean() - tolerance:
        raise InputError(
            f"{subject} must hold similarities, but this matrix is smallest on its diagonal. If "
            "it holds distances, pass exp(−gamma·distance²)."
        )
