"""Accelerated projected gradient (FISTA) with adaptive restart, on one working set, in float32.

The variable is the *change* from the current coefficients, so rounding errors shrink with the
correction, and repeated rounds reach accuracies that float32 could not represent.

References
----------
Beck and Teboulle (2009), "A fast iterative shrinkage-thresholding algorithm for linear inverse
problems". O'Donoghue and Candès (2015), "Adaptive restart for accelerated gradient schemes".
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxswarm.runtime.batching import VmapAxes, tree_where
from jaxswarm.svm.config import SolverConfig
from jaxswarm.svm.dual import Box, RootFinderState, compute_kkt_violation, project, sum_over_samples
from jaxswarm.svm.kernel_products import KernelBlock, compute_kernel_block
from jaxswarm.svm.working_set import Subproblem

_STEPS_PER_CHECK = 5
_CURVATURE_DECAY = 0.95
_MAX_STEP_SIZE = (
    1024  # in box widths, for a residual of 1; beyond it float32 cannot resolve the box
)
# The momentum counter after a restart. Starting above zero saves about a tenth of the steps.
_RESTART_COUNTER = 3.0


class _FistaState(NamedTuple):
    change: Array
    residual: Array
    previous_change: Array
    previous_residual: Array
    steps_since_restart: Array
    curvature: Array  # the local Lipschitz estimate; the step size is its inverse
    multiplier: Array  # of the zero-sum constraint; the projection's next guess
    pending_root: RootFinderState | None  # where an unrolled projection continues


def _compute_diagonal_preconditioner(kernel: KernelBlock, box: Box) -> Array:
    """The inverse diagonal of the centred kernel: samples in a dense cluster take longer steps."""
    if kernel.diagonal is not None:
        return 1 / kernel.diagonal  # not centred, since a few outliers would dominate the mean
    is_valid = jnp.any(box.upper > box.lower, axis=0, keepdims=True).astype(jnp.float32)
    weights = is_valid / jnp.maximum(jnp.sum(is_valid), 1)  # padding would bias the means
    row_means = kernel.multiply(weights)
    mean = jnp.sum(weights * row_means)
    return 1 / jnp.maximum(mean - 2 * row_means, jnp.maximum(-mean / 100, 1e-20))


def run_projected_gradient(
    problem: Subproblem, max_steps: Array, config: SolverConfig, axes: VmapAxes
) -> tuple[Array, Array]:
    """Solve ``problem`` to its tolerance or for ``max_steps``. Returns coefficients and steps."""
    kernel = compute_kernel_block(
        problem.store, problem.samples, problem.kernel, jnp.float32, config
    )
    preconditioner = _compute_diagonal_preconditioner(kernel, problem.box)
    box = problem.get_step_bounds(jnp.float32)
    initial_residual = problem.residual.astype(jnp.float32)
    width = jnp.max(box.upper - box.lower)
    min_curvature = jnp.max(preconditioner) / (_MAX_STEP_SIZE * jnp.where(width > 0, width, 1))
    unrolled_steps = config.unrolled_projection_steps

    def take_projected_gradient_step(_: int, state: _FistaState) -> _FistaState:
        momentum = state.steps_since_restart / (state.steps_since_restart + 3)
        extrapolated = state.change + momentum * (state.change - state.previous_change)
        # The residual is the negative gradient. It is affine, so it extrapolates without K.
        direction = state.residual + momentum * (state.residual - state.previous_residual)
        root = RootFinderState.from_guess(state.multiplier / state.curvature)
        if state.pending_root is not None:
            root = tree_where(state.pending_root.is_active, state.pending_root, root)
        unprojected = extrapolated + direction * preconditioner / state.curvature
        change, root = project(
            unprojected, box, root, preconditioner, 1 / state.curvature, axes, unrolled_steps
        )
        residual = initial_residual - kernel.multiply(change)

        # Backtracking: reject the step if the curvature along it exceeds the estimate.
        step = change - extrapolated
        observed_curvature = sum_over_samples(step * (direction - residual)) / (
            sum_over_samples(step * step / preconditioner) + 1e-30
        )
        restarts = sum_over_samples(step * (change - state.change) / preconditioner) < 0
        accepted = state._replace(
            change=change,
            residual=residual,
            previous_change=state.change,
            previous_residual=state.residual,
            steps_since_restart=jnp.where(
                restarts, _RESTART_COUNTER, state.steps_since_restart + 1
            ),
            curvature=jnp.maximum(state.curvature * _CURVATURE_DECAY, min_curvature),
            multiplier=root.shift * state.curvature,
        )
        rejected = state._replace(curvature=jnp.maximum(2 * state.curvature, observed_curvature))
        updated = tree_where(observed_curvature <= state.curvature, accepted, rejected)
        if state.pending_root is None:
            return updated
        return tree_where(root.is_active, state, updated)._replace(pending_root=root)

    def run_until_check(
        carry: tuple[_FistaState, Array, Array],
    ) -> tuple[_FistaState, Array, Array]:
        state, steps, is_active = carry
        updated = lax.fori_loop(0, _STEPS_PER_CHECK, take_projected_gradient_step, state)
        state = tree_where(is_active, updated, state)
        steps = steps + _STEPS_PER_CHECK * jnp.any(is_active).astype(jnp.int32)
        violation = compute_kkt_violation(state.change, state.residual, box)
        return state, steps, (violation > problem.tolerance) & (steps < max_steps)

    zeros = jnp.zeros_like(initial_residual)
    ones = jnp.ones_like(zeros[:, :1])
    initial_state = _FistaState(
        *(zeros, initial_residual) * 2,
        steps_since_restart=_RESTART_COUNTER * ones,
        curvature=jnp.maximum(ones, min_curvature),
        multiplier=0 * ones,
        pending_root=RootFinderState.from_guess(0 * ones) if unrolled_steps else None,
    )
    state, steps, _ = lax.while_loop(
        lambda carry: axes.any(carry[2]),
        run_until_check,
        (initial_state, jnp.int32(0), jnp.isfinite(problem.tolerance)),
    )
    return problem.apply_change(state.change), steps
