"""The decomposition method for one regression or class pair, on all folds at once.

A round updates every sample's residual, selects a working set, and takes projected-gradient or
proximal Newton steps on its kernel block. Memory is that block plus a few vectors. A solve can
pause after any round, and resume from its `SolverState`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxswarm.runtime.batching import AnyArray, VmapAxes
from jaxswarm.svm import working_set
from jaxswarm.svm.config import SolverConfig, estimate_entry_work
from jaxswarm.svm.dual import Box, compute_intercept, compute_kkt_violation, restore_zero_sum
from jaxswarm.svm.kernel import Kernel
from jaxswarm.svm.kernel_products import compute_kernel_product, pack_queries
from jaxswarm.svm.projected_gradient import run_projected_gradient
from jaxswarm.svm.proximal_newton import run_proximal_newton
from jaxswarm.svm.sample_store import SampleStore
from jaxswarm.svm.working_set import Subproblem


class _Method(NamedTuple):
    run: Callable[[Subproblem, Array, SolverConfig, VmapAxes], tuple[Array, Array]]
    # Samples outside a working set shift its optimum, so a round reduces the violation only so far.
    violation_reduction: float
    work_per_entry: float  # of one step, in the units of `estimate_entry_work`


_GRADIENT = _Method(run_projected_gradient, violation_reduction=0.2, work_per_entry=0.25)
_NEWTON = _Method(run_proximal_newton, violation_reduction=0.01, work_per_entry=25.0)
# Where free samples remain outside a working set, its optimum is not worth many steps.
_PARTIAL_ROUND_STEPS = 60


class DualProblem(NamedTuple):
    store: SampleStore
    samples: Array  # indices into the store
    targets: Array  # (samples,) y: +1 or −1, or the regression target
    sample_count: Array  # the remaining samples are padding
    box: Box  # (folds, samples)
    kernel: Kernel
    tolerance_fn: Callable[[Array], Array]  # from all decision values to each fold's tolerance


class SolverOptions(NamedTuple):
    """Traced options: changing them compiles nothing."""

    tolerance: AnyArray
    is_exact: AnyArray  # float64 residuals, and a tighter tolerance while a score could change
    is_regression: AnyArray
    is_ranking: AnyArray  # the score depends on the order of the decision values, not their signs
    max_steps: AnyArray
    max_work: AnyArray  # pause after the round that exceeds this


class SolverState(NamedTuple):
    """A solve between two rounds. The intercept and violation are valid once it is inactive."""

    coefficients: AnyArray  # (folds, samples), feasible
    cached_coefficients: AnyArray  # (folds, samples)
    kernel_products: AnyArray  # (folds, samples) K times ``cached_coefficients``
    intercept: AnyArray  # (folds,)
    kkt_violation: AnyArray  # (folds,), infinite after an overflow
    steps: AnyArray
    is_active: AnyArray


def _get_max_working_set(steps: Array) -> Array:
    """Well-conditioned problems converge fastest on small blocks, so large ones come later."""
    return jnp.where(steps < 30, 512, jnp.where(steps < 300, 1024, jnp.inf))


def _optimize_working_set(
    problem: Subproblem,
    sample_count: Array,
    violation: Array,
    steps: Array,
    options: SolverOptions,
    config: SolverConfig,
    axes: VmapAxes,
) -> tuple[Array, Array, Array]:
    """Select and optimise one working set. Returns all coefficients, the steps and their work."""
    capacity = len(problem.samples)
    max_size = min(capacity, config.max_working_set)
    method = _NEWTON if config.use_newton else _GRADIENT
    smaller_sizes = () if config.use_newton else config.gradient_working_sets
    sizes = working_set.list_working_set_sizes(max_size, smaller_sizes)
    if config.use_newton and max_size < capacity:
        problem = working_set.restrict_to_first_active_fold(problem, max_size, sample_count)
    ranking = working_set.rank_samples(problem)

    def optimize_at_size(size: int) -> tuple[Array, Array, Array]:
        step_work = method.work_per_entry * size**2
        # No round should last much longer than a whole call.
        round_steps = max(40, min(int(config.work_per_call / step_work), 2**20))
        max_steps = jnp.minimum(options.max_steps - steps, round_steps)
        if size == capacity:
            updated, step_count = method.run(problem, max_steps, config, axes)
        else:
            indices = working_set.select_working_set(ranking, size, steps)
            has_free_set = working_set.can_hold_free_set(ranking.is_free, size)
            max_steps = jnp.minimum(
                max_steps, jnp.where(has_free_set, max_steps, _PARTIAL_ROUND_STEPS)
            )
            reduction = jnp.where(size < sample_count, method.violation_reduction, 0)
            tolerance = jnp.maximum(problem.tolerance, jnp.nan_to_num(reduction * violation))
            subproblem = problem.select_samples(indices)._replace(tolerance=tolerance)
            updated, step_count = method.run(subproblem, max_steps, config, axes)
            updated = problem.coefficients.at[:, indices].set(updated, unique_indices=True)
        return updated, step_count, step_work * step_count.astype(float)

    max_target = jnp.where(ranking.is_ill_conditioned, jnp.inf, _get_max_working_set(steps))
    target_size = jnp.minimum(ranking.target_size, jnp.minimum(max_target, sample_count))
    size_index = axes.max(jnp.sum(target_size > jnp.array(sizes[:-1]), dtype=jnp.int32))
    return lax.switch(size_index, [partial(optimize_at_size, size) for size in sizes])


def solve_dual(
    problem: DualProblem,
    initial_state: SolverState,
    options: SolverOptions,
    config: SolverConfig,
    axes: VmapAxes,
) -> SolverState:
    """Run rounds until the tolerance or the step limit is reached, or pause at the work limit."""
    store, samples, targets, sample_count, box, kernel, tolerance_fn = problem
    queries = pack_queries(store, samples, sample_count, kernel, config)
    entry_work = jnp.array([estimate_entry_work(layout) for layout in config.store_layouts])
    row_work = entry_work[store.layout_index] * sample_count
    use_float64 = True if config.use_newton else options.is_exact

    def select_updates(change: Array, cached: Array, work: Array) -> tuple[Array, Array, Array]:
        """The changes that the work limit allows into the products, their work, and if all fit."""
        # A warm start that was rescaled to a new C differs from its bounds only by rounding.
        is_changed = jnp.any(jnp.abs(change) > 1e-15 * jnp.abs(cached), axis=0)
        counts = jnp.cumsum(is_changed, dtype=jnp.int32)
        max_count = jnp.maximum((options.max_work - work) / row_work, config.max_working_set)
        mask = (is_changed & (counts <= max_count))[None]
        return mask, row_work * jnp.minimum(counts[-1], max_count), counts[-1] <= max_count

    def run_round(carry: tuple[SolverState, Array]) -> tuple[SolverState, Array]:
        state, work = carry
        cached = state.cached_coefficients
        coefficients = restore_zero_sum(state.coefficients, box, state.coefficients != cached)
        mask, product_work, is_current = select_updates(coefficients - cached, cached, work)
        change = jnp.where(mask, coefficients - cached, 0)
        products = state.kernel_products + compute_kernel_product(
            change, samples, queries, use_float64, config, axes
        )

        residual = targets[None] - products
        intercept = compute_intercept(coefficients, residual, box)
        is_finite = jnp.all(jnp.isfinite(residual + coefficients), axis=1, keepdims=True)
        violation = compute_kkt_violation(coefficients, residual, box)
        violation = jnp.where(is_finite, violation, jnp.inf)
        tolerance = tolerance_fn(products + intercept)
        may_step = state.is_active & is_current & (state.steps < options.max_steps)
        active_folds = (violation > tolerance) & is_finite & may_step
        # Solve a little past the tolerance, so that rounding does not force another round.
        tolerance = jnp.where(active_folds, 0.85 * tolerance, jnp.inf)
        full = Subproblem(
            store, samples, kernel, coefficients, residual - intercept, box, tolerance
        )
        updated, steps, step_work = lax.cond(
            axes.any(active_folds),
            lambda: _optimize_working_set(
                full, sample_count, violation, state.steps, options, config, axes
            ),
            lambda: (coefficients, jnp.int32(0), jnp.float64(0)),
        )
        state = SolverState(
            coefficients=updated,
            cached_coefficients=jnp.where(mask, coefficients, cached),
            kernel_products=products,
            intercept=intercept[:, 0],
            kkt_violation=violation[:, 0],
            steps=state.steps + steps,
            is_active=jnp.any(active_folds) | (state.is_active & ~is_current),
        )
        return state, work + product_work + step_work

    def should_continue(carry: tuple[SolverState, Array]) -> Array:
        return axes.any(carry[0].is_active) & (axes.max(carry[1]) < options.max_work)

    return lax.while_loop(should_continue, run_round, (initial_state, jnp.float64(0)))[0]
