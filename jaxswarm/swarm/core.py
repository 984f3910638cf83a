"""Particle swarm minimisation as pure functions: `init`, then `ask` and `tell` alternately."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxswarm.runtime.errors import InputError
from jaxswarm.swarm import prng
from jaxswarm.swarm.params import DEFAULT_RULE, Rule, SwarmConfig, Topology

# Of the distance to a bound. Particles converge to an optimum on it, but cannot stick to it.
_MAX_STEP_FRACTION = 0.75
_RESTART_CONTRACTION = 0.25  # of each particle's distance from the best, in a partial restart
# A swarm has converged if its personal bests agree to this many ulps and have stopped improving.
_CONVERGENCE_ULPS, _CONVERGENCE_GENERATIONS = 64, 3
_INFORMANT_COUNT = 8  # in the random topology


class SwarmState(NamedTuple):
    """The pytree of arrays that `init` and `tell` return. Read it with `ask` and `best`.

    Examples
    --------
    >>> init(0, [(-5, 5)] * 2, 3).generation.item()
    0
    """

    key: Array
    low: Array  # (1, dimensions)
    high: Array
    positions: Array  # (particles, dimensions)
    velocities: Array
    personal_best_positions: Array
    personal_best_values: Array  # (particles,); initially NaN
    run_best_value: Array  # since the last full restart
    best_position: Array  # over all restarts
    best_value: Array
    generation: Array  # the number of calls of `tell`
    generations_since_best: Array
    generations_since_run_best: Array  # or since any restart


@partial(jax.jit, static_argnames="n_particles")
def init(
    seed: ArrayLike, bounds: ArrayLike, n_particles: int, start: ArrayLike | None = None
) -> SwarmState:
    """Create a swarm.

    Parameters
    ----------
    seed : int or jax.random key
    bounds : array-like of shape (dimensions, 2)
    n_particles : int
    start : array-like of shape (at most n_particles, dimensions), optional
        The first particles' positions. The others are a Latin hypercube sample.

    Returns
    -------
    SwarmState

    Raises
    ------
    ValueError
        If ``bounds`` or ``start`` has another shape.

    Examples
    --------
    >>> state = init(0, [(-5, 5)] * 2, n_particles=3)
    """
    key, box = prng.make_key(jnp.asarray(seed)), jnp.asarray(bounds, float)
    if box.ndim != 2 or box.shape[1] != 2:
        raise InputError(f"bounds must have shape (dimensions, 2); got {box.shape}.", "bounds")
    low, high, dtype = box[None, :, 0], box[None, :, 1], box.dtype
    positions = jnp.zeros((0, len(box)), dtype) if start is None else jnp.asarray(start, dtype)
    if positions.shape[1:] != (len(box),) or len(positions) > n_particles:
        expected = f"(at most {n_particles}, {len(box)})"
        raise InputError(f"start must have shape {expected}; got {positions.shape}.", "start")
    if sample_count := n_particles - len(positions):
        sample = prng.sample_latin_hypercube(prng.fold_in(key, -1), sample_count, len(box), dtype)
        positions = jnp.concatenate([positions, low + (high - low) * sample])
    positions = jnp.clip(positions, low, high)
    velocities = (jnp.roll(positions, 1, axis=0) - positions) / 2  # scales with the swarm's spread
    nans, zero = jnp.full(n_particles, jnp.nan, dtype), jnp.int32(0)
    bests = positions, nans, nans[0], positions[0], nans[0]
    return SwarmState(key, low, high, positions, velocities, *bests, zero, zero, zero)


def ask(state: SwarmState) -> Array:
    """Return the positions to evaluate next.

    Parameters
    ----------
    state : SwarmState

    Returns
    -------
    Array of shape (particles, dimensions)

    Examples
    --------
    >>> ask(init(0, [(-5, 5)] * 2, 3)).shape
    (3, 2)
    """
    return state.positions


def tell(state: SwarmState, values: ArrayLike, rule: Rule = DEFAULT_RULE) -> SwarmState:
    """Record the objective values at the positions from `ask`, and move the particles.

    Parameters
    ----------
    state : SwarmState
    values : array-like of shape (particles,)
        Lower is better, and NaN is worst.
    rule : Rule

    Returns
    -------
    SwarmState

    Raises
    ------
    ValueError
        If ``values`` has another shape.

    Examples
    --------
    >>> state = init(0, [(-5, 5)] * 2, 3)
    >>> state = tell(state, [x @ x for x in ask(state)])
    """
    if callable(rule.inertia):
        rule = rule._replace(inertia=rule.inertia(state.generation))
    return _tell(state, values, rule._replace(topology=Topology(rule.topology)))


def best(state: SwarmState) -> tuple[Array, Array]:
    """Return the best result so far, over all restarts.

    Parameters
    ----------
    state : SwarmState

    Returns
    -------
    position, value : Array

    Examples
    --------
    >>> best(tell(init(0, [(-5, 5)] * 2, 3), [4.0, 1.0, 9.0]))[1].item()
    1.0
    """
    return state.best_position, state.best_value


def run(
    fun: Callable[[Array], Array], state: SwarmState, n_generations: int, rule: Rule = DEFAULT_RULE
) -> tuple[SwarmState, Array]:
    """Run the `ask` and `tell` loop as one scan, which can be jitted and vmapped.

    Parameters
    ----------
    fun : callable
        A JAX function from one position to a scalar.
    state : SwarmState
    n_generations : int
    rule : Rule

    Returns
    -------
    state : SwarmState
    history : Array of shape (n_generations,)
        The best value after each generation.

    Examples
    --------
    >>> state, history = run(lambda x: x @ x, init(0, [(-5, 5)] * 2, 3), 10)
    """

    def run_generation(state: SwarmState, _: None) -> tuple[SwarmState, Array]:
        state = tell(state, jax.vmap(fun)(ask(state)), rule)
        return state, state.best_value

    return lax.scan(run_generation, state, length=n_generations)


def check_stop_criteria(state: SwarmState, config: SwarmConfig) -> dict[str, Any]:
    """Whether each limit of ``config`` is reached, by its name. It can be traced."""
    return {
        "target": config.target is not None and state.best_value <= config.target,
        "max_iter": state.generation >= config.max_iter,
        "patience": config.patience is not None and state.generations_since_best >= config.patience,
    }


def get_stop_reason(state: SwarmState, config: SwarmConfig) -> str | None:
    # As Python scalars, since each comparison of JAX arrays would compile and run a program.
    names = "generation", "generations_since_best", "best_value"
    state = state._replace(**{name: getattr(state, name).item() for name in names})
    return next(
        (name for name, is_met in check_stop_criteria(state, config).items() if is_met), None
    )


def is_better(value: Array, other: Array) -> Array:
    """``value < other``, with NaN above infinity."""
    return (value < other) | (jnp.isnan(other) & ~jnp.isnan(value))


def _to_sort_keys(values: Array) -> Array:
    """Values without NaN, in the order of `is_better`."""
    return jnp.where(jnp.isnan(values), jnp.inf, jnp.minimum(values, jnp.finfo(values.dtype).max))


def find_best_index(values: Array) -> Array:
    return jnp.argmin(_to_sort_keys(values))


def _update_bests(state: SwarmState, values: Array) -> tuple[SwarmState, Array]:
    """Also return the index of the best personal best."""
    is_improved = is_better(values, state.personal_best_values)
    positions = jnp.where(is_improved[:, None], state.positions, state.personal_best_positions)
    values = jnp.where(is_improved, values, state.personal_best_values)
    best_index = find_best_index(values)
    is_new_best = is_better(values[best_index], state.best_value)
    is_run_best = is_better(values[best_index], state.run_best_value)
    return state._replace(
        personal_best_positions=positions,
        personal_best_values=values,
        run_best_value=values[best_index],
        best_position=jnp.where(is_new_best, positions[best_index], state.best_position),
        best_value=jnp.where(is_new_best, values[best_index], state.best_value),
        generations_since_best=jnp.where(is_new_best, 0, state.generations_since_best + 1),
        generations_since_run_best=jnp.where(is_run_best, 0, state.generations_since_run_best + 1),
    ), best_index


def _clip(values: Array, low: Array, high: Array) -> Array:
    """Faster on a CPU than ``jnp.clip``, which must propagate a NaN in either bound."""
    values = jnp.where(values < low, low, values)
    return jnp.where(values > high, high, values)


def _find_neighborhood_bests(state: SwarmState, topology: str, key: Array) -> Array:
    """The index of each particle's best neighbour in a ring or random topology."""
    values, count = _to_sort_keys(state.personal_best_values), len(state.positions)
    if topology == Topology.RING:
        neighbors = [jnp.roll(jnp.arange(count), shift) for shift in (0, 1, -1)]
    else:
        neighbors = list(prng.to_indices(prng.random_bits(key, (_INFORMANT_COUNT, count)), count))
    best_indices, best_values = neighbors[0], values[neighbors[0]]
    for indices in neighbors[1:]:
        best_indices = jnp.where(values[indices] < best_values, indices, best_indices)
        best_values = jnp.minimum(values[indices], best_values)
    return best_indices


def _update_velocities(state: SwarmState, best_index: Array, rule: Rule, key: Array) -> Array:
    """The velocity update of PSO, plus a differential evolution term. See docs/swarm.md.

        v ← inertia·v + c1·r1·(p − x) + c2·r2·(l − x) + c3·r3·(p′ − p″)

    p is a particle's personal best, l its neighbourhood best, and p′ and p″ random personal bests.

    References
    ----------
    Kennedy and Eberhart (1995), "Particle swarm optimization". Clerc and Kennedy (2002), "The
    particle swarm: explosion, stability, and convergence in a multidimensional complex space".
    """
    x, p, low, high = state.positions, state.personal_best_positions, state.low, state.high
    inertia, c1, c2, c3, straight, max_speed = (jnp.asarray(value, x.dtype) for value in rule[:6])
    shared_bits, move_bits, *pair_bits = prng.random_bits(prng.fold_in(key, 0), (4, len(x)))
    straight_draw, r3 = prng.to_uniform_pair(move_bits[:, None], x.dtype)
    coordinate_bits = prng.random_bits(prng.fold_in(key, 1), x.shape)
    bits = jnp.where(straight_draw < straight, shared_bits[:, None], coordinate_bits)
    r1, r2 = prng.to_uniform_pair(bits, x.dtype)
    neighborhood_best = p[best_index][None]
    if rule.topology != Topology.GLOBAL:
        indices = _find_neighborhood_bests(state, rule.topology, prng.fold_in(key, 2))
        neighborhood_best = p.at[indices].get(mode="promise_in_bounds")
    p1, p2 = (p.at[prng.to_indices(b, len(x))].get(mode="promise_in_bounds") for b in pair_bits)

    v = inertia * state.velocities + c1 * r1 * (p - x) + c2 * r2 * (neighborhood_best - x)
    limit = jnp.where(high > low, max_speed * (high - low), 0)
    v = _clip(v + c3 * (r3 + 0.5) * (p1 - p2), -limit, limit)
    return _clip(v, _MAX_STEP_FRACTION * (low - x), _MAX_STEP_FRACTION * (high - x))


def _has_converged(state: SwarmState) -> Array:
    values = _to_sort_keys(state.personal_best_values)
    tolerance = _CONVERGENCE_ULPS * jnp.finfo(values.dtype).eps * jnp.abs(state.run_best_value)
    is_stalled = state.generations_since_run_best >= _CONVERGENCE_GENERATIONS
    return ~(values.max() - state.run_best_value > tolerance) & is_stalled


def _compute_restart_steps(state: SwarmState, best_index: Array, full: Array, key: Array) -> Array:
    """Steps to random positions in a ``full`` restart, and otherwise towards the best."""
    bests, low, high = state.personal_best_positions, state.low, state.high
    draws, _ = prng.to_uniform_pair(prng.random_bits(prng.fold_in(key, 1), bests.shape), low.dtype)
    contracted = bests[best_index][None] + _RESTART_CONTRACTION * (bests - bests[best_index][None])
    return jnp.where(full, low + (high - low) * draws, contracted) - state.positions


@jax.jit
def _tell(state: SwarmState, values: Array, rule: Rule) -> SwarmState:
    if (values := jnp.asarray(values)).shape != (shape := state.personal_best_values.shape):
        message = f"values must have shape {shape}, one per particle; got {values.shape}."
        raise InputError(message, "values")
    state, best_index = _update_bests(state, values.astype(state.positions.dtype))
    key = prng.fold_in(state.key, state.generation)
    is_full_restart = _has_converged(state) & jnp.isfinite(rule.restart)
    is_restart = is_full_restart | (state.generations_since_run_best >= rule.restart)
    # The branch also keeps XLA from computing the velocities twice, once for each use below.
    steps = lax.cond(
        is_restart,
        lambda: _compute_restart_steps(state, best_index, is_full_restart, key),
        lambda: _update_velocities(state, best_index, rule, key),
    )
    is_reset = is_full_restart | (is_restart & (jnp.arange(len(values)) != best_index))
    return state._replace(
        positions=state.positions + steps,
        velocities=jnp.where(is_restart, 0, steps),
        personal_best_values=jnp.where(is_reset, jnp.nan, state.personal_best_values),
        run_best_value=jnp.where(is_full_restart, jnp.nan, state.run_best_value),
        generations_since_run_best=jnp.where(is_restart, 0, state.generations_since_run_best),
        generation=state.generation + 1,
    )
