"""The CPU's programs. Their shapes are fixed, and the host cuts and pads any job to fit them."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxswarm.evaluation.batch import SolutionStats, TrainingConfig, train_pair
from jaxswarm.evaluation.device_dataset import DeviceDataset, PairData
from jaxswarm.evaluation.plan import FOLDS_PER_CHUNK
from jaxswarm.runtime.batching import VmapAxes
from jaxswarm.runtime.compilation import CachedProgram
from jaxswarm.svm.config import SolverConfig
from jaxswarm.svm.kernel import Kernel
from jaxswarm.svm.kernel_products import compute_kernel_product, pack_queries
from jaxswarm.svm.pairs import group_by_class, index_opponents
from jaxswarm.svm.sample_store import SampleStore
from jaxswarm.svm.solver import SolverOptions, SolverState

# The opponents of a class, its samples and a fold's validation samples, in one call.
OPPONENT_CAPACITIES, _SUPPORT_CAPACITY, _QUERY_CAPACITY = (8, 32), 1024, 512


@CachedProgram
def train_chunk(
    store: SampleStore,
    problems: tuple[Array, PairData],
    states: SolverState,
    options: SolverOptions,
    *,
    config: TrainingConfig,
) -> tuple[SolverState, SolutionStats]:
    """`train_pair` for each of the ``problems``: a candidate's values, and a class pair."""

    def train_problem(index: Array | int, outputs: Any) -> Any:
        (values, pair), state = jax.tree.map(lambda a: a[index], (problems, outputs[0]))
        output = train_pair(store, values, pair, state, options, config, VmapAxes())
        return jax.tree.map(lambda array, row: array.at[index].set(row), outputs, output)

    counts = problems[1].sample_counts  # zero in the padding, which comes last
    outputs = states, SolutionStats(states.intercept, counts, counts)
    if len(counts) == 1:
        return train_problem(0, outputs)
    return lax.fori_loop(0, (counts > 0).sum(), train_problem, outputs)


@CachedProgram
def multiply_chunk(
    store: SampleStore,
    kernel: Kernel,
    support: Array,
    by_fold: tuple[Array, Array, Array],
    use_float64: Array,
    *,
    config: SolverConfig,
) -> Array:
    """`compute_kernel_product` for each fold's coefficients, query samples and query count."""

    def multiply_fold(fold: tuple[Array, Array, Array]) -> Array:
        queries = pack_queries(store, fold[1], fold[2], kernel, config)
        return compute_kernel_product(fold[0], support, queries, use_float64, config, VmapAxes())

    return lax.map(multiply_fold, by_fold)


def split_range(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def pad_to(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """``array`` with zeros appended, up to the leading sizes of ``shape``."""
    padded = np.zeros(shape[: array.ndim], array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def compute_validation_decisions(
    data: DeviceDataset, kernel: Kernel, state: SolverState, use_float64: bool, config: SolverConfig
) -> np.ndarray:
    """Decision values (pairs, folds, t) on the validation samples, from calls of fixed shapes."""
    coefficients = np.stack(
        [group_by_class(c, data.layout) for c in state.coefficients.swapaxes(0, 1)]
    )
    fold_count, class_count, opponent_count, _ = coefficients.shape
    capacity = OPPONENT_CAPACITIES[opponent_count > OPPONENT_CAPACITIES[0]]
    decisions = np.repeat(state.intercept[..., None], data.folds.weights.shape[1], axis=2)
    pairs = index_opponents(class_count)[0] if class_count > 1 else np.zeros((1, 1), int)
    multiply = partial(multiply_chunk, data.store, kernel, config=config)
    for folds, queries in product(
        split_range(fold_count, FOLDS_PER_CHUNK), split_range(decisions.shape[2], _QUERY_CAPACITY)
    ):
        samples = pad_to(
            data.validation_indices[folds, queries], (FOLDS_PER_CHUNK, _QUERY_CAPACITY)
        )
        counts = pad_to((data.folds.weights[folds, queries] > 0).sum(axis=1), samples.shape)
        for label in range(class_count * counts.any()):
            is_support = np.flatnonzero(coefficients[folds, label].any(axis=(0, 1)))
            for opponents, part in product(
                split_range(opponent_count, capacity),
                split_range(len(is_support), _SUPPORT_CAPACITY),
            ):
                weights = coefficients[folds, label, opponents][..., is_support[part]]
                weights = pad_to(weights, (FOLDS_PER_CHUNK, capacity, _SUPPORT_CAPACITY))
                support = data.layout.class_indices[label, is_support[part]]
                support = pad_to(support, [_SUPPORT_CAPACITY])
                sums = multiply(support, (weights, samples, counts), np.bool_(use_float64))
                target = pairs[label, opponents], folds, queries
                used = (slice(part.stop - part.start) for part in (opponents, folds, queries))
                decisions[target] += np.asarray(sums).swapaxes(0, 1)[*used]
    return decisions
