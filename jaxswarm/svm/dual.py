"""The dual problem's feasible set, the projection onto it, and the KKT conditions.

The duals of the soft-margin classifier (β = y·α, ε = 0) and of regression (β = α − α*) are

    minimise ½βᵀKβ − yᵀβ + ε·Σ|β|   subject to   Σβ = 0,  lower ≤ β ≤ upper.

Projecting α and α* onto their boxes is, in β, soft thresholding by ε followed by a clip. The
*residual* is y − Kβ. Arrays have shape (folds, samples), and a scalar for each fold has shape
(folds, 1). Folds differ only in their bounds: lower = upper = 0 excludes a sample.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxswarm.runtime.batching import VmapAxes

# Bisection alone would exhaust float64 in this many steps; Newton usually needs one or two.
_MAX_PROJECTION_STEPS = 64


class Box(NamedTuple):
    """Bounds on each coefficient and, in regression, the L1 term."""

    lower: Array
    upper: Array
    epsilon: Array | None = None
    l1_center: Array | float = 0.0  # the value of the variable at which β is zero


class RootFinderState(NamedTuple):
    """The search for a projection's shift τ, in each fold."""

    shift: Array
    low: Array
    high: Array
    is_active: Array

    @classmethod
    def from_guess(cls, guess: Array) -> RootFinderState:
        infinity = jnp.full_like(guess, jnp.inf)
        return cls(guess, -infinity, infinity, jnp.ones(guess.shape, bool))


def sum_over_samples(values: Array) -> Array:
    return jnp.sum(values, axis=-1, keepdims=True)


def is_free(point: Array, box: Box) -> Array:
    is_inside = (point > box.lower) & (point < box.upper)
    return is_inside if box.epsilon is None else is_inside & (point != box.l1_center)


def compute_slack(point: Array, box: Box) -> Array:
    """Each coefficient's distance from its nearest bound or, in regression, from zero."""
    slack = jnp.minimum(point - box.lower, box.upper - point)
    return slack if box.epsilon is None else jnp.minimum(slack, jnp.abs(point - box.l1_center))


def compute_negative_gradient(point: Array, residual: Array, box: Box) -> Array:
    """Defined for the free coefficients."""
    if box.epsilon is None:
        return residual
    return residual - box.epsilon * jnp.sign(point - box.l1_center)


def compute_one_sided_gradients(point: Array, residual: Array, box: Box) -> tuple[Array, Array]:
    """The negative gradient as each coefficient rises, and as it falls; ∓inf where it cannot."""
    rising = falling = residual
    if box.epsilon is not None:
        rising = residual - jnp.where(point >= box.l1_center, box.epsilon, -box.epsilon)
        falling = residual - jnp.where(point > box.l1_center, box.epsilon, -box.epsilon)
    return (
        jnp.where(point < box.upper, rising, -jnp.inf),
        jnp.where(point > box.lower, falling, jnp.inf),
    )


def project(
    point: Array,
    box: Box,
    root: RootFinderState,
    preconditioner: Array,
    step_size: Array | float,
    axes: VmapAxes,
    unrolled_steps: int = 0,
) -> tuple[Array, RootFinderState]:
    """Project ``point`` onto the box and the zero-sum plane: a continuous quadratic knapsack.

    The projection is clip(point − τ·preconditioner) for the τ that makes it sum to zero. That sum
    is piecewise linear and decreasing in τ, so Newton's method finds τ from the guess in ``root``,
    with bisection whenever it leaves the bracket. ``step_size`` scales the soft threshold.

    A GPU synchronises with the host at each iteration of a data-dependent loop. ``unrolled_steps``
    avoids the loop; a fold whose root is still active then needs another call.
    """
    relative_tolerance = 4 * jnp.finfo(point.dtype).eps
    threshold = 0.0 if box.epsilon is None else box.epsilon * step_size

    def apply_shift(shift: Array) -> Array:
        shifted = point - shift * preconditioner
        if box.epsilon is None:
            return shifted
        offset, shrinkage = shifted - box.l1_center, threshold * preconditioner
        is_zeroed = jnp.abs(offset) <= shrinkage
        return jnp.where(is_zeroed, box.l1_center, shifted - jnp.sign(offset) * shrinkage)

    def take_newton_bisection_step(state: RootFinderState) -> RootFinderState:
        shift = state.shift
        shifted = apply_shift(shift)
        clipped = jnp.clip(shifted, box.lower, box.upper)
        excess = sum_over_samples(clipped)
        slope = sum_over_samples(jnp.where(is_free(shifted, box), preconditioner, 0))
        magnitude = sum_over_samples(jnp.abs(clipped)) + (jnp.abs(shift) + threshold) * slope
        is_root = jnp.abs(excess) <= relative_tolerance * magnitude
        low = jnp.where(excess > 0, shift, state.low)
        high = jnp.where(excess > 0, state.high, shift)
        newton = shift + excess / slope
        proposal = jnp.where((newton > low) & (newton < high), newton, (low + high) / 2)
        is_active = ~is_root & (proposal != shift)
        return RootFinderState(jnp.where(is_active, proposal, shift), low, high, is_active)

    low = jnp.min((point - box.upper) / preconditioner, axis=-1, keepdims=True) - threshold
    high = jnp.max((point - box.lower) / preconditioner, axis=-1, keepdims=True) + threshold
    low, high = jnp.maximum(low, root.low), jnp.minimum(high, root.high)
    root = RootFinderState(jnp.clip(root.shift, low, high), low, high, root.is_active)
    for _ in range(unrolled_steps):
        root = take_newton_bisection_step(root)
    if not unrolled_steps:
        root, _ = lax.while_loop(
            lambda carry: axes.any(carry[0].is_active) & (carry[1] < _MAX_PROJECTION_STEPS),
            lambda carry: (take_newton_bisection_step(carry[0]), carry[1] + 1),
            (root, jnp.int32(0)),
        )
    return jnp.clip(apply_shift(root.shift), box.lower, box.upper), root


def restore_zero_sum(point: Array, box: Box, is_changed: Array | bool = True) -> Array:
    """Remove the rounding error from Σβ, changing as few coefficients as possible.

    Free coefficients that have just changed absorb it if they have enough slack, or else all free
    ones. As a last resort the heavier class shrinks, which is always feasible.
    """
    excess = sum_over_samples(point)
    tolerance = 1e-13 * sum_over_samples(jnp.abs(point))
    slack = compute_slack(point, box)
    capacity = jnp.maximum(point * jnp.sign(excess), 0)
    for preferred in (slack, jnp.where(is_changed, slack, 0)):
        is_sufficient = sum_over_samples(preferred) + tolerance >= jnp.abs(excess)
        capacity = jnp.where(is_sufficient, preferred, capacity)
    fraction = jnp.clip(excess / jnp.maximum(sum_over_samples(capacity), 1e-300), -1, 1)
    point = point - capacity * fraction
    # A coefficient that is free only by rounding would set an all-bounded solution's intercept.
    if box.epsilon is not None:
        point = jnp.where(jnp.abs(point) <= tolerance / 10, 0, point)
    point = jnp.where(point - box.lower <= tolerance / 10, box.lower, point)
    return jnp.where(box.upper - point <= tolerance / 10, box.upper, point)


def _find_max_violating_pair(point: Array, residual: Array, box: Box) -> tuple[Array, Array]:
    """The extreme negative gradients among coefficients that can rise, and those that can fall."""
    rising, falling = compute_one_sided_gradients(point, residual, box)
    return jnp.max(rising, axis=-1, keepdims=True), jnp.min(falling, axis=-1, keepdims=True)


def compute_kkt_violation(point: Array, residual: Array, box: Box) -> Array:
    """LIBSVM's stopping criterion, which is zero exactly at the optimum."""
    rising, falling = _find_max_violating_pair(point, residual, box)
    return jnp.maximum(rising - falling, 0)


def compute_intercept(point: Array, residual: Array, box: Box) -> Array:
    """The mean negative gradient of the free coefficients, or the optimal interval's midpoint."""
    free_mask = is_free(point, box)
    free_count = sum_over_samples(free_mask.astype(residual.dtype))
    rising, falling = _find_max_violating_pair(point, residual, box)
    midpoint = jnp.nan_to_num((rising + falling) / 2, posinf=0.0, neginf=0.0)
    gradients = jnp.where(free_mask, compute_negative_gradient(point, residual, box), 0)
    return jnp.where(free_count > 0, sum_over_samples(gradients) / free_count, midpoint)
