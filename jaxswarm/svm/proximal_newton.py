"""The proximal point method, solved by semismooth Newton, on one working set, in float64.

A proximal step is an implicit projected-gradient step, z = project(center + s·residual(z)). It is
stable for any step size s, so it crosses the flat directions where FISTA would need tens of
thousands of steps. Newton's method minimises the convex merit function whose gradient is K·(w − z),
where z = project(center + s·residual(w)). The variables are changes from the current coefficients.

References
----------
Rockafellar (1976), "Monotone operators and the proximal point algorithm". Qi and Sun (1993),
"A nonsmooth version of Newton's method".
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxswarm.runtime.batching import VmapAxes, tree_where
from jaxswarm.svm import dual
from jaxswarm.svm.config import SolverConfig
from jaxswarm.svm.dual import Box, sum_over_samples
from jaxswarm.svm.kernel_products import compute_kernel_block
from jaxswarm.svm.newton_system import solve_newton_system
from jaxswarm.svm.working_set import Subproblem

# Beyond this step size, for entries near 1, 1/s is below the rounding error of K, and the
# Cholesky factor may not exist.
_MAX_STEP_SIZE = 1e10
_MAX_LINE_SEARCH_STEPS = 12


class _ProximalStep(NamedTuple):
    center: Array
    relative_size: Array  # (folds, 1), relative to each coefficient's slack
    sizes: Array  # s, for each coefficient


class _Iterate(NamedTuple):
    point: Array  # w, Newton's iterate; it need not be feasible
    residual: Array
    projected: Array  # z, always feasible
    projected_residual: Array
    multiplier: Array  # of the zero-sum constraint; the projection's next guess


class _LineSearchState(NamedTuple):
    iterate: _Iterate
    fraction: Array
    lower: Array  # the bracket's ends, each as (fraction, slope)
    upper: Array
    is_active: Array
    steps: Array


class _NewtonState(NamedTuple):
    step: _ProximalStep
    iterate: _Iterate
    inner_iterations: Array  # spent on this proximal step
    is_active: Array
    solution: Array  # of the last solved proximal step, which never raises the objective
    iterations: Array


def _make_proximal_step(
    center: Array, relative_size: Array, box: Box, max_size: Array | float
) -> _ProximalStep:
    """A step in which each coefficient's step size is proportional to its slack.

    At large C, coefficients span six orders of magnitude. With one step size for all, the small
    ones reach their bounds one per Newton iteration, and a step takes hundreds of iterations.
    """
    slack = dual.compute_slack(center, box)
    free_count = sum_over_samples((slack > 0).astype(slack.dtype))
    log_sum = sum_over_samples(jnp.log(jnp.where(slack > 0, slack, 1)))
    geometric_mean = jnp.exp(log_sum / jnp.maximum(free_count, 1))
    sizes = jnp.minimum(relative_size * (slack + geometric_mean / 5), max_size)
    return _ProximalStep(center, relative_size, sizes)


def _run_line_search(
    step: _ProximalStep,
    start: _Iterate,
    direction: Array,
    hessian_product: Array,
    is_damped: Array,
    box: Box,
    axes: VmapAxes,
) -> _Iterate:
    """Move by ``direction`` or, where ``is_damped``, to the merit function's minimum along it.

    ``hessian_product`` is K·direction. Only the merit's slope is used, because its values lose
    all precision at large step sizes.
    """
    initial_slope = sum_over_samples(hessian_product * (start.point - start.projected))

    def take_secant_step(state: _LineSearchState) -> _LineSearchState:
        point = start.point + state.fraction * direction
        residual = start.residual - state.fraction * hessian_product
        unprojected = step.center + step.sizes * residual
        guess = dual.RootFinderState.from_guess(state.iterate.multiplier)
        projected, root = dual.project(unprojected, box, guess, step.sizes, 1.0, axes)
        iterate = _Iterate(point, residual, projected, start.projected_residual, root.shift)

        slope = sum_over_samples(hessian_product * (point - projected))
        endpoint = jnp.stack([state.fraction, slope])
        lower = jnp.where((slope <= 0)[None], endpoint, state.lower)
        upper = jnp.where((slope > 0)[None], endpoint, state.upper)
        secant = jnp.clip(lower[1] / (lower[1] - upper[1]), 0.2, 0.8)
        is_full_step = (state.steps == 0) & (slope <= 0)
        is_flat = jnp.abs(slope) <= -0.1 * initial_slope
        is_active = state.is_active & is_damped & (initial_slope < 0) & ~is_flat & ~is_full_step
        fraction = jnp.where(is_active, lower[0] + secant * (upper[0] - lower[0]), state.fraction)
        return _LineSearchState(iterate, fraction, lower, upper, is_active, state.steps + 1)

    ones = jnp.ones_like(initial_slope)
    origin = jnp.stack([0 * ones, initial_slope])
    return lax.while_loop(
        lambda state: axes.any(state.is_active) & (state.steps < _MAX_LINE_SEARCH_STEPS),
        take_secant_step,
        _LineSearchState(start, ones, origin, origin, ones > 0, jnp.int32(0)),
    ).iterate


def run_proximal_newton(
    problem: Subproblem, max_steps: Array, config: SolverConfig, axes: VmapAxes
) -> tuple[Array, Array]:
    """Solve ``problem`` to its tolerance or for ``max_steps``. Returns coefficients and steps."""
    kernel = compute_kernel_block(
        problem.store, problem.samples, problem.kernel, jnp.float64, config
    )
    box = problem.get_step_bounds(jnp.float64)
    max_size = _MAX_STEP_SIZE / kernel.row_magnitudes

    def take_newton_step(state: _NewtonState) -> _Iterate:
        """The first iteration of a proximal step assumes that the free set stays the same."""
        step, current, is_active = state.step, state.iterate, state.is_active
        is_first = state.inner_iterations == 0
        merit_gradient = current.projected_residual - current.residual  # K·(w − z)
        free_mask = dual.is_free(current.projected, box) & is_active
        descent = dual.compute_negative_gradient(current.projected, current.projected_residual, box)
        rhs = jnp.where(is_first, descent - current.multiplier, merit_gradient)
        correction = solve_newton_system(kernel, free_mask, rhs, step.sizes, config, axes)
        direction = jnp.where(is_active, current.projected + correction - current.point, 0)
        product = jnp.where(is_active, kernel.multiply(correction) - merit_gradient, 0)
        current = _run_line_search(
            step, current, direction, product, is_active & ~is_first, box, axes
        )
        merit_gradient = kernel.multiply(current.point - current.projected)
        return current._replace(projected_residual=current.residual + merit_gradient)

    def update_state(state: _NewtonState) -> _NewtonState:
        step, current = state.step, take_newton_step(state)
        error = sum_over_samples(
            (current.point - current.projected) * (current.projected_residual - current.residual)
        )
        # An error below the proximal term guarantees that the objective decreases.
        proximal_term = sum_over_samples((current.projected - step.center) ** 2 / step.sizes)
        is_solved = state.is_active & (error <= proximal_term)
        violation = dual.compute_kkt_violation(current.projected, current.projected_residual, box)
        is_optimal = violation <= problem.tolerance
        growth = jnp.where(state.inner_iterations <= 3, 4.0, 2.0)
        relative_size = jnp.minimum(growth * step.relative_size, _MAX_STEP_SIZE)
        iterations = state.iterations + jnp.any(state.is_active).astype(jnp.int32)
        next_step = _make_proximal_step(current.projected, relative_size, box, max_size)
        is_accepted = is_solved | (state.is_active & is_optimal)
        return _NewtonState(
            step=tree_where(is_solved, next_step, step),
            iterate=current,
            inner_iterations=jnp.where(is_solved, 0, state.inner_iterations + 1),
            is_active=state.is_active & ~is_optimal & (iterations < max_steps),
            solution=jnp.where(is_accepted, current.projected, state.solution),
            iterations=iterations,
        )

    zeros = jnp.zeros_like(problem.residual)
    # The first step moves no coefficient by more than about a third of its slack.
    initial_size = 0.3 / jnp.maximum(dual.compute_kkt_violation(zeros, problem.residual, box), 0.02)
    initial_state = _NewtonState(
        step=_make_proximal_step(zeros, initial_size, box, max_size),
        iterate=_Iterate(zeros, problem.residual, zeros, problem.residual, 0 * initial_size),
        inner_iterations=jnp.zeros(initial_size.shape, jnp.int32),
        is_active=jnp.isfinite(problem.tolerance),
        solution=zeros,
        iterations=jnp.int32(0),
    )
    state = lax.while_loop(lambda state: axes.any(state.is_active), update_state, initial_state)
    return problem.apply_change(state.solution), state.iterations
