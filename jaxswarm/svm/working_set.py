"""Working-set selection. All folds share one working set, and so one kernel block."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxswarm.runtime.batching import take
from jaxswarm.svm.config import WORKING_SET_SIZES
from jaxswarm.svm.dual import Box, compute_one_sided_gradients, is_free
from jaxswarm.svm.kernel import Kernel
from jaxswarm.svm.sample_store import SampleStore

_MAX_SAMPLING_WEIGHT = 0.5  # all larger violations are drawn alike
_MAX_SHARED_NEWTON_SIZE = 2048


class Subproblem(NamedTuple):
    """The dual problem on a working set, with all other coefficients fixed."""

    store: SampleStore
    samples: Array  # indices into the store
    kernel: Kernel
    coefficients: Array  # (folds, samples)
    residual: Array  # (folds, samples), less the intercept, so near zero for free samples
    box: Box
    tolerance: Array  # (folds, 1); infinite for an inactive fold

    def select_samples(self, indices: Array) -> Subproblem:
        return self._replace(
            samples=take(self.samples, indices),
            coefficients=take(self.coefficients, ..., indices),
            residual=take(self.residual, ..., indices),
            box=self.box._replace(
                lower=take(self.box.lower, ..., indices), upper=take(self.box.upper, ..., indices)
            ),
        )

    def get_step_bounds(self, dtype: DTypeLike) -> Box:
        """Bounds on the change of each coefficient."""
        lower, upper, epsilon, l1_center = self.box
        lower, upper, l1_center = (
            (bound - self.coefficients).astype(dtype) for bound in (lower, upper, l1_center)
        )
        return Box(lower, upper, None if epsilon is None else epsilon.astype(dtype), l1_center)

    def apply_change(self, change: Array) -> Array:
        """Add ``change``. Where it reached a rounded step bound, return the exact bound."""
        bounds = self.get_step_bounds(change.dtype)
        updated = jnp.clip(self.coefficients + change, self.box.lower, self.box.upper)
        if bounds.epsilon is not None:
            updated = jnp.where(change == bounds.l1_center, 0, updated)
        updated = jnp.where((change < 0) & (change <= bounds.lower), self.box.lower, updated)
        return jnp.where((change > 0) & (change >= bounds.upper), self.box.upper, updated)


class SampleRanking(NamedTuple):
    """Each sample's priority for the working set, over the active folds."""

    violation: Array  # (samples,) the residual's distance from the intercept, if feasible
    is_free: Array  # (samples,) strictly between its bounds in some fold
    is_max_violator: Array  # (samples,) in some fold's maximal violating pair
    target_size: Array  # the preferred size of the working set
    is_ill_conditioned: Array  # many coefficients are at C


def list_working_set_sizes(max_size: int, smaller_sizes: tuple[int, ...]) -> list[int]:
    return [size for size in smaller_sizes if size <= 0.75 * max_size] + [max_size]


def choose_newton_working_set(max_free_count: int, union_free_count: int, sizes: list[int]) -> int:
    """The one of ``sizes`` for a Newton call, given the free samples in one fold and in any.

    It is chosen on the host, so unused sizes are never compiled. The folds share a block only if
    that is no larger than `_MAX_SHARED_NEWTON_SIZE`. The smallest size is also used for as long as
    it can solve the folds one at a time, since each size takes seconds to compile.
    """
    single, shared = (
        next((size for size in sizes if size >= 1.1 * count + 64), sizes[-1])
        for count in (max_free_count, union_free_count)
    )
    return single if single == sizes[0] else max(single, min(shared, _MAX_SHARED_NEWTON_SIZE))


def can_hold_free_set(free_mask: Array, size: int) -> Array:
    """Whether a working set of ``size`` holds all free samples, and some violators too."""
    return jnp.sum(free_mask) <= size - size // 8


def restrict_to_first_active_fold(problem: Subproblem, size: int, count: Array) -> Subproblem:
    """Deactivate all later folds, unless a working set of ``size`` holds their free samples.

    ``count`` is the number of samples that are not padding.
    """
    is_active = jnp.isfinite(problem.tolerance)
    free_mask = jnp.any(is_active & is_free(problem.coefficients, problem.box), axis=0)
    is_first = (jnp.arange(len(is_active)) == jnp.argmax(is_active))[:, None]
    is_kept = is_first | can_hold_free_set(free_mask, size) | (count <= size)
    return problem._replace(tolerance=jnp.where(is_kept, problem.tolerance, jnp.inf))


def rank_samples(problem: Subproblem) -> SampleRanking:
    *_, coefficients, residual, box, tolerance = problem
    is_active = jnp.isfinite(tolerance)
    rising, falling = compute_one_sided_gradients(coefficients, residual, box)
    rising, falling = (jnp.where(is_active, side, -jnp.inf) for side in (rising, -falling))
    violation = jnp.max(jnp.maximum(rising, falling), axis=0).astype(jnp.float32)
    free_mask = jnp.any(is_active & is_free(coefficients, box), axis=0)
    max_violators = jnp.concatenate([jnp.argmax(rising, axis=1), jnp.argmax(falling, axis=1)])
    is_max_violator = jnp.zeros_like(free_mask).at[max_violators].set(True)
    free_count = jnp.sum(free_mask, dtype=jnp.float32)
    violator_count = jnp.sum(~free_mask & (violation > 0), dtype=jnp.float32)
    # Updating the worst violators resolves most others, so only some are included. They never
    # push the working set past the third size, above which a step's cost rises steeply.
    max_added = jnp.clip(WORKING_SET_SIZES[2] - 1.1 * free_count, free_count / 20, free_count + 144)
    target_size = 1.1 * free_count + jnp.minimum(violator_count / 2 + 16, max_added) - 1
    support_count = jnp.sum(jnp.any(coefficients != 0, axis=0), dtype=jnp.float32)
    is_ill_conditioned = support_count > 1.25 * free_count
    return SampleRanking(violation, free_mask, is_max_violator, target_size, is_ill_conditioned)


def _draw_uniform(count: int, seed: Array) -> Array:
    """Numbers in (0, 1], from an integer hash, which compiles faster than `jax.random`."""
    bits = jnp.arange(count, dtype=jnp.uint32) + seed.astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * jnp.uint32(factor)
    return ((bits >> 8) + 1).astype(jnp.float32) / 2**24


def select_working_set(ranking: SampleRanking, size: int, seed: Array) -> Array:
    """The indices of ``size`` samples.

    Free samples come first, since they are strongly coupled. If they would displace the violators
    and stall the solve, they compete like all others.

    Violators are drawn by priority sampling (Duffield, Lund and Thorup, 2007), in proportion to
    their violation. The worst alone are no fair sample of the data: a round would overfit them, and
    the next would have to undo that.
    """
    violation = ranking.violation
    sampled = jnp.minimum(violation, _MAX_SAMPLING_WEIGHT) / _draw_uniform(len(violation), seed)
    priority = jnp.where(violation > 0, sampled, violation)
    is_preferred = ranking.is_free & can_hold_free_set(ranking.is_free, size)
    priority = jnp.where(is_preferred, jnp.finfo(jnp.float32).max, priority)
    indices = lax.top_k(jnp.where(ranking.is_max_violator, jnp.inf, priority), size)[1]
    return jnp.sort(indices)  # in this order, a block is read from a table twice as fast
