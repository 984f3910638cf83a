"""The batched program: train and score candidates in one jitted call, vmapped over particles.

A CPU runs its two expensive parts, `train_pair` and the kernel products, in chunks of a fixed
shape instead; see `chunked_executor`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.device_dataset import DeviceDataset, PairData
from jaxswarm.evaluation.metrics import Metric
from jaxswarm.evaluation.plan import BatchPlan
from jaxswarm.evaluation.validation import ValidationResult, compute_fold_tolerance, score_decisions
from jaxswarm.runtime.batching import AnyArray, VmapAxes, map_in_chunks, vmap_in_chunks
from jaxswarm.runtime.compilation import CachedProgram
from jaxswarm.svm.config import SolverConfig
from jaxswarm.svm.dual import Box, is_free
from jaxswarm.svm.kernel import Kernel, KernelSpec
from jaxswarm.svm.kernel_products import pack_queries
from jaxswarm.svm.pairs import compute_pair_decisions, group_by_class
from jaxswarm.svm.sample_store import SampleStore
from jaxswarm.svm.solver import DualProblem, SolverOptions, SolverState, solve_dual

# The options that select a branch or end the outer loop are the same for all problems of a call.
PROBLEM_AXES = SolverOptions(*[None] * len(SolverOptions._fields))._replace(
    tolerance=0, max_steps=0
)


class TrainingConfig(NamedTuple):
    """Each distinct value compiles its own program."""

    kernel: KernelSpec
    has_l1_term: bool  # a regression needs it; with an epsilon of zero it changes nothing
    solver: SolverConfig


class CandidateBatch(NamedTuple):
    """Arrays have a leading axis of particles."""

    candidates: AnyArray  # each row holds the fields of a `Candidate`
    state: SolverState  # with an axis of class pairs; all are inactive in a padding lane


class SolutionStats(NamedTuple):
    max_bound_ratio: AnyArray  # (pairs, folds) the largest coefficient, relative to its bound
    max_free_count: AnyArray  # (pairs,) the most free samples in one fold
    union_free_count: AnyArray  # (pairs,) the samples that are free in any fold of one solve


class BatchOutput(NamedTuple):
    """``validation`` is valid only in the call in which the candidate's last pair stops."""

    state: SolverState
    stats: SolutionStats
    validation: ValidationResult


def train_pair(
    store: SampleStore,
    values: Array,
    pair: PairData,
    state: SolverState,
    options: SolverOptions,
    config: TrainingConfig,
    axes: VmapAxes,
) -> tuple[SolverState, SolutionStats]:
    """Solve one class pair or regression, for the `Candidate` with these ``values``."""
    candidate, (samples, targets, sample_count, costs, is_validation) = Candidate(*values), pair
    is_regression = options.is_regression if config.has_l1_term else False
    factors = jnp.where((targets < 0) & ~jnp.asarray(is_regression), -candidate.weight, 1)
    bounds = costs * (candidate.C * factors)[None]
    lower = jnp.where(is_regression, -bounds, jnp.minimum(bounds, 0))
    epsilon = jnp.asarray(candidate.epsilon) if config.has_l1_term else None
    box, kernel = (
        Box(lower, jnp.maximum(bounds, 0), epsilon),
        Kernel(config.kernel, *candidate.kernel_params),
    )
    tolerance_fn = partial(
        compute_fold_tolerance, is_regression, targets, costs > 0, is_validation, options
    )
    problem = DualProblem(store, samples, targets, sample_count, box, kernel, tolerance_fn)
    state = solve_dual(problem, state, options, config.solver, axes)
    free = is_free(state.coefficients, box)
    ratio = jnp.max(jnp.where(bounds != 0, jnp.abs(state.coefficients / bounds), 0), axis=1)
    return state, SolutionStats(ratio, free.sum(axis=1).max(), free.any(axis=0).sum())


def get_single_pair_decisions(data: DeviceDataset, state: SolverState) -> AnyArray:
    """The only pair holds every sample, so the solver has the decision values already."""
    folds = np.arange(len(data.pair_positions))[:, None]
    return state.kernel_products[:, folds, data.pair_positions] + state.intercept[..., None]


def _compute_validation_decisions(
    data: DeviceDataset,
    state: SolverState,
    kernel: Kernel,
    is_required: Array,
    use_float64: Array | bool,
    plan: BatchPlan,
    axes: VmapAxes,
) -> Array:
    """Decision values (pairs, folds, t). They cost no time unless ``is_required``."""
    if data.pair_positions.size:
        return get_single_pair_decisions(data, state)

    def compute_fold(fold: tuple[Array, ...], axes: VmapAxes) -> Array:
        coefficients, intercepts, samples, is_valid = fold
        class_samples = jnp.asarray(data.layout.class_indices)
        model = group_by_class(coefficients, data.layout), class_samples, intercepts
        count = is_required * jnp.sum(is_valid)
        queries = pack_queries(data.store, samples, count, kernel, plan.solver)
        return compute_pair_decisions(
            *model, queries, use_float64, plan.pair_chunk, plan.solver, axes
        )

    coefficients, is_valid = state.coefficients.swapaxes(0, 1), data.folds.weights > 0
    by_fold = coefficients, state.intercept.T, data.validation_indices, is_valid
    return map_in_chunks(compute_fold, by_fold, plan.solver.fold_chunk, axes, "fold").swapaxes(0, 1)


@CachedProgram
def train_and_score(
    data: DeviceDataset,
    batch: CandidateBatch,
    options: SolverOptions,
    *,
    kernel: KernelSpec,
    metric: Metric,
    plan: BatchPlan,
    mesh: Mesh | None = None,
) -> BatchOutput:
    """Train all folds and class pairs of every candidate, and score its validation samples.

    Each device of a mesh takes an equal slice of the particles. They do not communicate, so each
    leaves its loops when its own particles have stopped.

    To serve several problems, all arrays have a further leading axis, except those ``options``
    that `PROBLEM_AXES` marks as shared.
    """
    config = TrainingConfig(kernel, metric.is_regression, plan.solver)

    def run_problem(
        data: DeviceDataset, batch: CandidateBatch, options: SolverOptions, axes: VmapAxes
    ) -> BatchOutput:
        def run_particle(particle: CandidateBatch, axes: VmapAxes) -> BatchOutput:
            def run_pair(pair: tuple[PairData, SolverState], axes: VmapAxes) -> tuple[Any, Any]:
                return train_pair(data.store, particle.candidates, *pair, options, config, axes)

            pairs = data.pairs, particle.state
            state, stats = map_in_chunks(run_pair, pairs, plan.pair_chunk, axes, "pair")
            has_stopped = jnp.any(particle.state.is_active) & ~jnp.any(state.is_active)
            use_float64 = True if plan.solver.use_newton else options.is_exact
            values = Kernel(kernel, *Candidate(*particle.candidates).kernel_params)
            decisions = _compute_validation_decisions(
                data, state, values, has_stopped, use_float64, plan, axes
            )
            validation = score_decisions(decisions, state.kkt_violation, data.folds, metric)
            return BatchOutput(state, stats, validation)

        return vmap_in_chunks(run_particle, batch, plan.particle_chunk, axes, "particle")

    problem_axes = ("problem",) * options.tolerance.ndim
    run: Callable[..., BatchOutput] = partial(run_problem, axes=VmapAxes(problem_axes))
    if problem_axes:
        run = jax.vmap(run, (0, 0, PROBLEM_AXES), axis_name="problem")
    if mesh is None:
        return run(data, batch, options)
    replicated, sharded = (
        PartitionSpec(),
        PartitionSpec(*[None] * len(problem_axes), *mesh.axis_names),
    )
    in_specs = replicated, sharded, replicated
    # check_vma would reject every loop that starts from a constant.
    sharded_run = jax.shard_map(
        run, mesh=mesh, in_specs=in_specs, out_specs=sharded, check_vma=False
    )
    return sharded_run(data, batch, options)
