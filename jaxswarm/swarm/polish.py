"""Local refinement of the swarm's best position with optax's L-BFGS."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxswarm.runtime.compilation import jit
from jaxswarm.runtime.errors import InputError
from jaxswarm.swarm.core import is_better
from jaxswarm.swarm.objective import Objective
from jaxswarm.swarm.space import SpaceTransform, decode_positions

_MAX_STEPS, _MAX_STALLED_STEPS = 200, 3


def require_differentiable(objective: Objective) -> Callable[[Array], Array]:
    """Return the objective, traced for a batch of one position."""
    if objective.traced is None:
        message = "polish needs gradients, so JAX must be able to trace fun, and jit not be False."
        raise InputError(message, "polish", "fun", "jit")
    traced, example = objective.trace(1, is_required=True), objective.space.bounds[None, :, 0]
    try:
        jax.eval_shape(jax.grad(lambda decoded: traced(decoded)[0]), example)
    except (ValueError, TypeError, NotImplementedError) as error:
        message = f"polish needs gradients, and JAX cannot differentiate fun: {error}"
        raise InputError(message, "polish", "fun") from error
    return traced


@jit
def polish_position(
    objective: Callable[[Array], Array], transform: SpaceTransform | None, box: Array, start: Array
) -> tuple[Array, Array, Array]:
    """Return the best decoded position, its value, and the number of evaluations.

    Integer variables have a zero gradient, and so keep their values.
    """
    low, high = box.T
    radius = (high - low) / 2
    # position = centre + radius·sin(angle) is unconstrained in the angle, and smooth at the bounds.
    start_angle = jnp.arcsin(jnp.clip((start - low) / jnp.where(radius > 0, radius, 1) - 1, -1, 1))
    optimizer = optax.lbfgs()

    def compute_loss(delta: Array) -> tuple[Array, Array]:
        # The difference of two sines as a product, which avoids cancellation in a small step.
        step = 2 * radius * jnp.cos(start_angle + delta / 2) * jnp.sin(delta / 2)
        position = jnp.clip(start + step, low, high)
        decoded = lax.optimization_barrier(decode_positions(position, transform))
        return objective(decoded[None])[0], decoded

    def run_step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        delta, state, stalled_count, best_decoded, best_value, count = carry
        (value, decoded), grad = jax.value_and_grad(compute_loss, has_aux=True)(delta)
        update, state = optimizer.update(
            grad, state, delta, value=value, grad=grad, value_fn=lambda d: compute_loss(d)[0]
        )
        is_improved = is_better(value, best_value)
        count += 1 + optax.tree.get(state, "num_linesearch_steps").astype(jnp.int32)
        best = jnp.where(is_improved, decoded, best_decoded), jnp.fmin(value, best_value), count
        stalled_count = jnp.where(is_improved, 0, stalled_count + 1)
        return jnp.nan_to_num(delta + update), state, stalled_count, *best

    def should_continue(carry: tuple[Any, ...]) -> Array:
        _, state, stalled_count, *_ = carry
        return (optax.tree.get(state, "count") < _MAX_STEPS) & (stalled_count < _MAX_STALLED_STEPS)

    delta, zero, nan = jnp.zeros_like(start), jnp.int32(0), jnp.array(jnp.nan, start.dtype)
    carry = delta, optimizer.init(delta), zero, start, nan, zero
    return lax.while_loop(should_continue, run_step, carry)[3:]
