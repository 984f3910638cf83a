"""Samples, targets and folds as the padded arrays that the batched program takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.dataset import Dataset, UniqueSamples
from jaxswarm.evaluation.folds import CrossValidation, Split, ValidationFolds
from jaxswarm.evaluation.plan import ProblemShape, StorePlan
from jaxswarm.runtime.batching import AnyArray, round_to_bucket
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.svm.config import TABLE
from jaxswarm.svm.kernel import KERNELS
from jaxswarm.svm.kernel_matrix import (
    call_kernel,
    choose_kernel_split,
    compute_pairwise_values,
    require_kernel_domain,
    require_kernel_matrix,
)
from jaxswarm.svm.pairs import PairLayout, build_pair_layout
from jaxswarm.svm.pairwise import MAX_DENSE_CELLS, choose_column_split, to_dense
from jaxswarm.svm.sample_store import NORM_COLUMNS, SampleStore, prepend_norms

# One candidate's coefficients, and its pairs' decision values on the validation samples.
MAX_VALUES_PER_CANDIDATE = 2**26
MAX_SPARSE_TABLE_ROWS = 20_480  # 3.4 GB
_ALIGNMENT = 64  # bytes


class PairData(NamedTuple):
    """The dual problem of each class pair. A repeated sample has a proportionally larger cost."""

    samples: AnyArray  # (pairs, m) indices into the store
    targets: AnyArray  # (pairs, m) ±1, or the regression target
    sample_counts: AnyArray  # (pairs,) the remaining samples are padding
    costs: AnyArray  # (pairs, folds, m) each sample's factor of C
    is_validation: AnyArray  # (pairs, folds, m)


class DeviceDataset(NamedTuple):
    """The unique samples."""

    store: SampleStore
    pairs: PairData
    layout: PairLayout
    validation_indices: np.ndarray  # (folds, t) into the store
    # (folds, t) into the samples of the only class pair; empty unless that holds all samples.
    pair_positions: np.ndarray
    folds: ValidationFolds


class FeatureStats(NamedTuple):
    max_squared_norm: float  # zero where distances are exact for any norm
    mean_squared_norm: float
    # Centring a linear kernel changes no decision value, but raises the intercept by Σ β·offset.
    intercept_offsets: np.ndarray  # (unique,)


class PreparedDataset(NamedTuple):
    """A `DeviceDataset`, and what the host needs to interpret its solutions."""

    arrays: DeviceDataset
    unique: UniqueSamples
    shape: ProblemShape
    stats: FeatureStats


def _needs_table(dataset: Dataset, sample_count: int) -> bool:
    """Whether a table must replace dense features. Raises `InputError` if neither fits."""
    if dataset.kernel.is_callable:
        if sample_count > MAX_SPARSE_TABLE_ROWS:
            raise InputError(
                f"A callable kernel needs its whole matrix, so the limit is "
                f"{MAX_SPARSE_TABLE_ROWS:,} distinct rows; got {sample_count:,}. Use fewer rows, "
                "or a built-in kernel.",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        return True
    if not dataset.is_sparse:
        return False
    feature_count = dataset.features.shape[1]
    # A search holds several copies of dense features, but only one table.
    if sample_count <= min(4 * feature_count, MAX_SPARSE_TABLE_ROWS):
        return True
    if sample_count * feature_count > MAX_DENSE_CELLS:
        raise InputError(
            f"{sample_count:,} sparse rows × {feature_count:,} features fit neither a "
            f"table of distances ({MAX_SPARSE_TABLE_ROWS:,} rows) nor a dense array "
            f"({MAX_DENSE_CELLS:,} cells). Use fewer rows, select features, or reduce "
            "them with TruncatedSVD.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return False


def compute_problem_shape(
    cv: CrossValidation, unique: UniqueSamples, particle_count: int
) -> ProblemShape:
    """The padded sizes, before any large array exists. Raises `InputError` above the limit."""
    dataset, counts = cv.dataset, np.sort(unique.class_counts)
    require_kernel_domain(dataset.kernel, dataset.features)
    needs_table = _needs_table(dataset, len(unique.indices))
    shape = ProblemShape(
        particles=particle_count,
        pairs=max(len(counts) * (len(counts) - 1) // 2, 1),
        folds=len(cv.splits),
        pair_samples=round_to_bucket(int(counts[-2:].sum())),
        features=1 if needs_table or dataset.kernel.is_precomputed else dataset.features.shape[1],
        samples=round_to_bucket(len(unique.indices)),
        validation_samples=cv.folds.indices.shape[1],
        kernel=dataset.kernel,
        needs_table=needs_table,
    )
    value_count = shape.pairs * shape.folds * (shape.pair_samples + shape.validation_samples)
    if value_count > MAX_VALUES_PER_CANDIDATE:
        classes = "" if dataset.is_regression else f"{len(counts):,} classes, "
        raise InputError(
            f"{classes}{shape.folds:,} folds and {dataset.sample_count:,} rows need "
            f"{value_count:,} values per candidate; the limit is {MAX_VALUES_PER_CANDIDATE:,}. "
            "Use fewer of them.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return shape


def _allocate_aligned(size: int) -> np.ndarray:
    """Zeros that a CPU device uses without a copy. Pages take no memory until they are written."""
    buffer = np.zeros(size + _ALIGNMENT // 8)
    return buffer[-buffer.ctypes.data % _ALIGNMENT // 8 :][:size]


def _fill_kernel_matrix(matrix: np.ndarray, dataset: Dataset, indices: np.ndarray) -> FeatureStats:
    """A precomputed or callable kernel, centred so that float32 resolves its differences."""
    if dataset.kernel.is_callable:
        features = dataset.features[indices]
        call_kernel(dataset.kernel, features, features, out=matrix)
        require_kernel_matrix(matrix, "The result of kernel(X, X)")
    else:
        for position, index in enumerate(indices):
            matrix[position] = dataset.features[index, indices]
    offsets = matrix.mean(axis=1)
    offsets -= offsets.mean()
    matrix -= matrix.mean(axis=0)
    matrix -= offsets[:, None]
    return FeatureStats(0.0, float(np.abs(matrix.diagonal()).mean()), offsets)


def _fill_features(
    rows: np.ndarray, dataset: Dataset, indices: np.ndarray, is_table: bool
) -> FeatureStats:
    kernel, features = dataset.kernel, dataset.features[indices]
    features = features if is_table else to_dense(features)
    if is_table and kernel.is_radial:
        split = choose_kernel_split(features, kernel)
    else:
        is_centered = kernel.is_euclidean and (kernel.is_radial or kernel.is_linear)
        split = choose_column_split(features, is_centered)
    samples = split.apply(features)
    del features
    dense, norms = samples.dense, samples.squared_norms
    offsets = dense @ split.center if kernel.is_linear else np.zeros(len(dense))
    if not is_table:
        rows[:, : NORM_COLUMNS + dense.shape[1]] = prepend_norms(dense, kernel.is_radial)
    else:
        compute_pairwise_values(kernel, samples, samples, out=rows)
    may_cancel = kernel.is_radial and kernel.is_euclidean and not is_table
    max_norm = float(norms.max()) if may_cancel else 0.0
    return FeatureStats(max_norm, float(norms.mean()), offsets)


def _build_store(
    dataset: Dataset, indices: np.ndarray, plan: StorePlan
) -> tuple[SampleStore, FeatureStats]:
    is_table, values = plan.layout == TABLE, _allocate_aligned(plan.size)
    stride = len(indices) if is_table else plan.layout
    rows = values[: len(indices) * stride].reshape(-1, stride)
    if dataset.kernel.is_matrix:
        stats = _fill_kernel_matrix(rows, dataset, indices)
    else:
        stats = _fill_features(rows, dataset, indices, is_table)
    return SampleStore(values, np.int64(stride), np.int32(plan.layouts.index(plan.layout))), stats


def _build_pair_data(
    dataset: Dataset, unique: UniqueSamples, layout: PairLayout, splits: Sequence[Split], folds: int
) -> PairData:
    """Folds beyond ``splits`` train on no sample."""
    costs = np.zeros((folds, len(unique.indices)))
    is_validation, is_valid = np.zeros(costs.shape, bool), layout.signs != 0
    for fold, (train, test) in enumerate(splits):
        np.add.at(costs[fold], unique.inverse[train], dataset.compute_costs(train))
        is_validation[fold, unique.inverse[test]] = True
    targets = layout.signs
    if dataset.is_regression:
        targets = is_valid * dataset.targets[unique.indices][layout.indices]
    by_fold = (
        a[:, layout.indices].swapaxes(0, 1) * is_valid[:, None] for a in (costs, is_validation)
    )
    return PairData(layout.indices, targets, is_valid.sum(axis=1), *by_fold)


def prepare_dataset(
    cv: CrossValidation, unique: UniqueSamples, shape: ProblemShape, plan: StorePlan
) -> PreparedDataset:
    store, stats = _build_store(cv.dataset, unique.indices, plan)
    layout = build_pair_layout(unique.class_counts)
    held_out = unique.inverse[cv.folds.indices].clip(0)  # padding may name an unused sample
    positions = np.zeros((0, 0), np.int32)
    if len(layout.indices) == 1 and unique.class_counts.sum() == len(unique.indices):
        positions = np.argsort(layout.indices[0, : len(unique.indices)]).astype(np.int32)[held_out]
    pairs = _build_pair_data(cv.dataset, unique, layout, cv.splits, shape.folds)
    arrays = DeviceDataset(store, pairs, layout, held_out, positions, cv.folds)
    if plan.layout == TABLE and shape.kernel.table_kernel:
        shape = shape._replace(kernel=KERNELS[shape.kernel.table_kernel])
    return PreparedDataset(arrays, unique, shape, stats)


def prepare_refit(dataset: Dataset, prepared: PreparedDataset) -> PreparedDataset:
    """``prepared`` with its first fold training on all training rows, and the others on none.

    The shapes stay the same, so a refit reuses the programs that the search has compiled.
    """
    arrays, unique, shape, _ = prepared
    splits = [(dataset.training_rows, np.arange(0))]
    pairs = _build_pair_data(dataset, unique, arrays.layout, splits, shape.folds)
    folds = arrays.folds._replace(weights=np.zeros(arrays.folds.weights.shape))
    return prepared._replace(arrays=arrays._replace(pairs=pairs, folds=folds))
