"""`minimize`: particle swarm optimisation of any function."""

import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxswarm.runtime import compilation
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.fork import require_unforked_process
from jaxswarm.runtime.validation import require_integer, require_number, require_seed
from jaxswarm.swarm import core
from jaxswarm.swarm.objective import Objective, compile_objective, trace_function
from jaxswarm.swarm.params import DEFAULT_RULE, MAX_COUNT, Rule, SwarmConfig, resolve_swarm_config
from jaxswarm.swarm.space import Bounds, Point, Space, decode_positions, encode_points, make_point
lazy from jaxswarm.swarm.polish import polish_position, require_differentiable  # imports optax

_MAX_COORDINATES = 2**28
# The clock is read between blocks. Longer ones have less overhead, but overrun time_limit further.
_BLOCK_SECONDS, _MAX_BLOCK_SIZE = 0.05, 4096


class MinimizeResult(NamedTuple):
    """The result of `minimize`, with SciPy's attribute names.

    Attributes
    ----------
    x, fun, success : ndarray or dict, float, bool
        The best point, its value, and whether that is finite.
    nit, nfev, n_non_finite : int
        The numbers of generations, of evaluations, and of values that were NaN or infinite.
    stop_reason, message : str
        The name of the parameter that stopped the run, and a sentence with its value.
    history, compiled : ndarray of shape (nit,), bool
        The best value after each generation, and whether the objective was compiled.

    Examples
    --------
    >>> minimize(lambda x: jnp.sum((x - 1) ** 2), [(-5, 5)] * 2, max_iter=20).message
    'Reached max_iter=20.'
    """

    x: Point
    fun: float
    nit: int
    nfev: int
    success: bool
    stop_reason: str
    message: str
    history: np.ndarray
    n_non_finite: int
    compiled: bool


class Generation(NamedTuple):
    """The argument of `minimize`'s callback. The first four fields are as in `MinimizeResult`."""

    x: Point
    fun: float
    nit: int
    nfev: int
    positions: np.ndarray  # (particles, dimensions), as evaluated in this generation; not decoded


def minimize(
    fun: Callable[..., ArrayLike],
    bounds: Bounds,
    n_particles: int | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    *,
    maximize: bool = False,
    vectorized: bool = False,
    jit: bool | None = None,
    x0: ArrayLike | Mapping[str, object] | Sequence[Mapping[str, object]] | None = None,
    polish: bool = False,
    target: float | None = None,
    patience: int | None = None,
    max_evaluations: int | None = None,
    time_limit: float | None = None,
    callback: Callable[[Generation], object] | None = None,
    preset: Literal["default", "constriction", "classic"] = "default",
    inertia: float | Callable[..., ArrayLike] | None = None,
    c1: float | None = None,
    c2: float | None = None,
    c3: float | None = None,
    straight: float | None = None,
    max_speed: float | None = None,
    restart: float | None = None,
    topology: Literal["global", "ring", "random"] | None = None,
) -> MinimizeResult:
    """Minimise ``fun`` within ``bounds`` by particle swarm optimisation. See docs/swarm.md.

    Parameters
    ----------
    fun : callable
        Maps one point to a number. NaN is the worst value.
    bounds : array-like of shape (dimensions, 2), or dict
        A finite (low, high) for each dimension, and a point is an array. Or a dict of such pairs,
        `Log`, `Integer` and `Categorical`, and a point is a dict.
    n_particles, max_iter, seed : int, optional
        The swarm's size (40), the generation limit (1000), and the random seed.
    maximize : bool
        Maximise instead. ``target`` and the results keep the sign of ``fun``.
    vectorized : bool
        ``fun`` takes all particles, along the first axis, and returns a number for each.
    jit : bool, optional
        Whether to compile ``fun``. Side effects need False. By default it is compiled if possible.
    x0 : point or list of points, optional
        The first particles' initial points.
    polish : bool
        Refine the best point by L-BFGS. Its evaluations and time are outside the limits below.
    target, patience, max_evaluations, time_limit : optional
        Stop at this value, after this many generations without improvement, before exceeding this
        many evaluations, or after about this many seconds, including compilation.
    callback : callable, optional
        Receives a `Generation` after each one, and returns True to stop.
    preset : {"default", "constriction", "classic"}
        Supplies every option that is None.
    inertia, c1, c2, c3, straight, max_speed, restart, topology : optional
        See `jaxswarm.swarm.Rule`. Setting any of the first three selects the constriction rule.

    Returns
    -------
    MinimizeResult

    Raises
    ------
    ValueError
        If a parameter is invalid, or ``fun`` does not return one number per point.

    Examples
    --------
    >>> result = minimize(lambda x: jnp.sum((x - 1) ** 2), [(-5, 5)] * 2, max_iter=200)
    >>> result.x.round(3).tolist(), result.nfev
    ([1.0, 1.0], 8000)
    """
    require_unforked_process()
    time_limit = None if time_limit is None else require_number("time_limit", time_limit)
    deadline, sign = Deadline.from_timeout(time_limit), -1 if maximize else 1
    with jax.enable_x64(True):
        space = Space(bounds)
    if np.array_equal(*space.decoded_bounds.T):
        raise InputError(
            "bounds fix every variable, since each low equals its high. Pass a (low, high) pair "
            "for each dimension; for the arrays (lower, upper), pass np.transpose([lower, upper]).",
            "bounds",
        )
    rule_values = inertia, c1, c2, c3, straight, max_speed, restart, topology
    options = dict(zip(Rule._fields, rule_values, strict=True))
    options |= {"n_particles": n_particles, "max_iter": max_iter, "patience": patience}
    config = _resolve_config(preset, options, len(space.bounds))
    size, limits = config.n_particles, config._asdict() | {"target": target}
    limits |= {"max_evaluations": max_evaluations, "time_limit": time_limit}
    if max_evaluations is not None:
        count = require_integer("max_evaluations", max_evaluations, size) // size
        config = config._replace(max_iter=min(count, config.max_iter if max_iter else MAX_COUNT))
    if (count := size * len(space.bounds)) > _MAX_COORDINATES:
        message = f"n_particles × dimensions must be at most {_MAX_COORDINATES:,}; got {count:,}."
        raise InputError(message, "n_particles")

    objective = Objective(fun, space, sign, vectorized, caller_x64=jax.enable_x64.value)
    # JAX's integers differ from Python's: in int32, 10**-3 is 0 and 2000**3 is negative.
    has_integers = space.transform is not None and space.transform.is_integer.any()
    if jit or (jit is None and (polish or not has_integers)):
        objective = compile_objective(objective, bounds, size, is_required=bool(jit))
        space = objective.space
    if target is not None:
        if np.shape(target) or np.asarray(target).dtype.kind not in "iuf" or math.isnan(target):
            raise InputError(f"target must be a number; got {target!r}.", "target")
        with np.errstate(over="ignore"):  # rounded as the compiled loop compares it
            config = config._replace(target=space.bounds.dtype.type(sign * float(target)).item())

    with jax.enable_x64(objective.swarm_x64):
        differentiable = require_differentiable(objective) if polish else None
        start = None if x0 is None else encode_points(space, x0, size)
        swarm = core.init(np.uint32(require_seed("seed", seed)), space.bounds, size, start)
        if callable(schedule := config.rule.inertia):
            traced = trace_function(lambda i: jnp.asarray(schedule(i), float), swarm.generation)
            config = config._replace(rule=config.rule._replace(inertia=traced))
        state = _LoopState(swarm, None if space.transform is None else swarm.best_position)
        state, history, n_finite, reason = _run_loop(state, objective, config, deadline, callback)
        decoded, value, nfev = state.get_best_decoded(), history[-1], len(history) * size
        if polish and np.isfinite(value) and reason in ("max_iter", "patience"):
            polished, polished_value, evaluation_count = polish_position(
                differentiable, space.transform, space.bounds, state.swarm.best_position
            )
            nfev += int(evaluation_count)
            if polished_value.item() < value:
                decoded, value = np.array(polished), polished_value.item()

    if reason == "max_iter" and max_evaluations and config.max_iter != max_iter:
        reason = "max_evaluations"
    message = f"Reached {reason}={limits[reason]}." if reason in limits else "Stopped by callback."
    return MinimizeResult(
        x=make_point(space, decoded),
        fun=sign * float(value),
        nit=len(history),
        nfev=nfev,
        success=bool(np.isfinite(value)),
        stop_reason=reason,
        message=message if n_finite else f"{message} No evaluation was finite.",
        history=sign * history,
        n_non_finite=len(history) * size - n_finite,
        compiled=objective.traced is not None,
    )


def _resolve_config(preset: str, options: dict[str, Any], dimension_count: int) -> SwarmConfig:
    count = 40 if options["n_particles"] is None else options["n_particles"]
    count, rule = require_integer("n_particles", count), DEFAULT_RULE
    if any(options[name] is not None for name in ("inertia", "c1", "c2")):
        rule = Rule(restart=rule.restart)  # the default coefficients only work together
    # The default rule's moves stay almost within the span of the particles, so a swarm that is
    # small for its dimensions converges prematurely. The next two move more along the axes.
    elif count < 8:
        rule = Rule(0.6, 1.8, 1.8, c3=0.4, restart=rule.restart)
    elif count < 2 * dimension_count:
        rule = Rule(0.4, 1.2, 1.6, c3=0.55, straight=0.3, restart=rule.restart)
    default = SwarmConfig(n_particles=count, max_iter=1000, patience=None, rule=rule)
    return resolve_swarm_config(default, preset, **options)


class _LoopState(NamedTuple):
    swarm: core.SwarmState
    # As evaluated, since decoding again could round differently. None if nothing is decoded.
    best_decoded: Array | None

    def get_best_decoded(self) -> np.ndarray:
        decoded = self.best_decoded
        return np.array(self.swarm.best_position if decoded is None else decoded)


def _update_state(state: _LoopState, decoded: Array, values: Array, rule: Rule) -> _LoopState:
    swarm, best_decoded = core.tell(state.swarm, values, rule), state.best_decoded
    if best_decoded is not None:
        is_best = (swarm.generations_since_best == 0) | (swarm.generation == 1)
        best_decoded = jnp.where(is_best, decoded[core.find_best_index(values)], best_decoded)
    return _LoopState(swarm, best_decoded)


_decode_jitted, _update_jitted = compilation.jit(decode_positions), compilation.jit(_update_state)
# The new state, the best value after each generation, and each particle's count of finite values.
type _Block = tuple[_LoopState, Any, Any]


@compilation.jit
def run_compiled_block(
    state: _LoopState, traced: Any, transform: Any, config: SwarmConfig, size: int
) -> _Block:
    """Run up to ``size`` generations. The history is padded to a fixed length."""
    first_generation = state.swarm.generation

    def should_continue(block: _Block) -> Array:
        swarm = block[0].swarm
        is_full = swarm.generation - first_generation >= size
        return ~reduce(operator.or_, core.check_stop_criteria(swarm, config).values(), is_full)

    def run_generation(block: _Block) -> _Block:
        state, history, finite_counts = block
        decoded = decode_positions(state.swarm.positions, transform)
        values, index = traced(decoded), state.swarm.generation - first_generation
        state = _update_state(state, decoded, values, config.rule)
        history = lax.dynamic_update_index_in_dim(history, state.swarm.best_value, index, 0)
        return state, history, finite_counts + jnp.isfinite(values).astype(jnp.int32)

    history = jnp.zeros(_MAX_BLOCK_SIZE, state.swarm.best_value.dtype)
    finite_counts = jnp.zeros(len(state.swarm.positions), jnp.int32)
    return lax.while_loop(should_continue, run_generation, (state, history, finite_counts))


def _run_loop(
    state: _LoopState, objective: Objective, config: SwarmConfig, deadline: Deadline, callback: Any
) -> tuple[_LoopState, np.ndarray, int, str]:
    """Return the final state, the history, the number of finite values, and the stop reason."""
    transform = objective.space.transform
    size, nit, finite_count, history, reason = 1, 0, 0, [], None
    while reason is None:
        positions, start_time = state.swarm.positions, time.perf_counter()
        if objective.traced is None:
            decoded = positions if transform is None else _decode_jitted(positions, transform)
            values = objective.evaluate_on_host(decoded)
            state = _update_jitted(state, decoded, values, config.rule)
            best_values, finite_counts = [state.swarm.best_value.item()], np.isfinite(values)
        else:
            block = run_compiled_block(state, objective.traced, transform, config, size)
            state, best_values, finite_counts = block
        count, seconds = state.swarm.generation.item() - nit, time.perf_counter() - start_time
        history.append(np.asarray(best_values)[:count].astype(float))
        nit, finite_count = nit + count, finite_count + int(np.asarray(finite_counts).sum())
        reason = core.get_stop_reason(state.swarm, config)
        reason = reason or ("time_limit" if deadline.is_expired else None)
        if callback is None:
            max_size = min(_MAX_BLOCK_SIZE, 64 * size)
            size = int(np.clip(count * _BLOCK_SECONDS / (seconds + 1e-9), 1, max_size))
            continue
        point = make_point(objective.space, state.get_best_decoded())
        value, nfev = objective.sign * history[-1].item(), nit * len(positions)
        with jax.enable_x64(objective.caller_x64):
            stop = callback(Generation(point, value, nit, nfev, np.array(positions)))
        # Other truthy results, such as a matplotlib artist, do not stop the run.
        if isinstance(stop, bool | np.bool_ | Array) and np.array_equal(stop, True):
            reason = reason or "callback"
    return state, np.concatenate(history), finite_count, reason
