"""The user's objective as a function of all particles: traced by JAX, or called on the host."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxswarm.runtime.errors import InputError
from jaxswarm.swarm.space import Bounds, Space, has_numeric_options, make_point

# Of each range. Functions are often zero or undefined on a bound or at the centre.
_PROBE_FRACTION = 0.618


class Objective(NamedTuple):
    """Its methods take decoded positions, and multiply the values by ``sign``."""

    fun: Callable[..., Any]
    space: Space
    sign: int  # -1 to maximise
    vectorized: bool
    caller_x64: bool  # the caller's jax.enable_x64, under which its code runs on the host
    swarm_x64: bool = True
    traced: Any = None  # from `trace`; None to run on the host

    def _evaluate(self, decoded: Any) -> Any:
        xp = jnp if isinstance(decoded, jax.Array) else np
        if (result := self.fun(make_point(self.space, decoded))) is None:
            raise InputError("fun must return a number; got None.", "fun")
        if (value := xp.asarray(result, float)).shape != (shape := decoded.shape[:-1]):
            expected = f"one number{' per particle' if shape else ''}, shape {shape}"
            raise InputError(f"fun must return {expected}; got shape {value.shape}.", "fun")
        return self.sign * value

    def evaluate_on_host(self, decoded: jax.Array) -> np.ndarray:
        rows = np.array(decoded)  # a copy, which fun may modify
        with jax.enable_x64(self.caller_x64):
            if self.vectorized:
                return self._evaluate(rows)
            return np.array([self._evaluate(row) for row in rows])

    def trace(self, particle_count: int, is_required: bool) -> Any:
        """`trace_function` for a batch. Unless ``is_required``, None if JAX cannot trace fun."""
        if not all(map(has_numeric_options, self.space.variables.values())):
            raise InputError("To compile fun, the options of a Categorical must be numbers.", "fun")
        example = np.broadcast_to(self.space.bounds[:, 0], (particle_count, len(self.space.bounds)))
        evaluate_batch = self._evaluate if self.vectorized else jax.vmap(self._evaluate)
        try:
            traced = trace_function(evaluate_batch, example)
        except Exception as error:
            if is_required or isinstance(error, InputError):
                raise
            return None  # an error in fun itself is raised again on the host
        # A function that catches its own exceptions may return a constant for a tracer.
        return traced if is_required or _depends_on_argument(traced.func.jaxpr) else None

    def probe_function(self, particle_count: int) -> tuple[bool, bool]:
        """Whether fun uses JAX, and whether it is deterministic, from calls on NumPy arrays."""
        (low, high), transform = self.space.decoded_bounds.T, self.space.transform
        probe, values = low + _PROBE_FRACTION * (high - low), []
        if transform is not None:
            probe = np.where(transform.is_integer, probe.round(), probe)
        decoded = np.tile(probe, (particle_count, 1)) if self.vectorized else probe

        def call_function() -> None:
            values.append(self.fun(make_point(self.space, decoded.copy())))

        try:
            with np.errstate(all="ignore"):
                jax.eval_shape(call_function)  # so JAX operations are neither compiled nor run
                if isinstance(values[0], jax.Array):
                    return True, True
                call_function()
            return False, np.array_equal(values[0], values[1], equal_nan=True)
        except ArithmeticError:
            return False, True  # Python's floats raise where JAX's give inf
        except Exception:
            return True, True  # it needs JAX arrays, as `x.at[0]` does


def compile_objective(
    objective: Objective, bounds: Bounds, particle_count: int, is_required: bool
) -> Objective:
    """Trace fun in JAX's float type if it uses JAX, and otherwise in float64, if possible."""

    def trace_objective(x64: bool) -> Objective:
        with jax.enable_x64(x64), np.errstate(over="ignore"):
            result = objective._replace(space=Space(bounds), swarm_x64=x64)
            traced = result.trace(particle_count, is_required)
        return objective if traced is None else result._replace(traced=traced)

    try:
        result = trace_objective(objective.caller_x64)
    except InputError:
        # The bounds may be too wide or too narrow only for float32.
        if objective.probe_function(particle_count)[0]:
            raise
        return trace_objective(True)
    if result.traced is None:
        return objective
    uses_jax, is_deterministic = objective.probe_function(particle_count)
    if not (is_deterministic or is_required):
        return objective  # tracing would turn its random numbers into constants
    return result if uses_jax or result.swarm_x64 else trace_objective(True)


def trace_function(function: Callable[[Any], Any], example: Any) -> Any:
    """Trace a function of one array, as an argument for a jitted one. Captured arrays become data.

    JAX's cache is keyed on a function's identity, so it recompiles for each new closure, and misses
    a change to a captured variable. The result here is keyed on the operations of a new trace.
    """
    closed = jax.make_jaxpr(lambda argument: function(argument))(example)
    hashable = _HashableJaxpr(_make_jaxpr_key(closed.jaxpr), closed.jaxpr)
    return Partial(hashable, jax.device_put(list(closed.consts)))


@dataclass(frozen=True)
class _HashableJaxpr:
    key: Hashable
    jaxpr: Any = field(compare=False)

    def __call__(self, constants: list[Any], argument: Any) -> Any:
        return jax.core.eval_jaxpr(self.jaxpr, constants, argument)[0]


def _depends_on_argument(jaxpr: Any) -> bool:
    dependent_ids = set(map(id, jaxpr.invars))
    for equation in jaxpr.eqns:
        if not dependent_ids.isdisjoint(map(id, equation.invars)):
            dependent_ids.update(map(id, equation.outvars))
    return id(jaxpr.outvars[0]) in dependent_ids


def _make_cache_key(value: Any) -> Hashable:
    """Keys are equal only for values that compute the same."""
    if hasattr(value, "eqns"):
        jaxpr, constants = getattr(value, "jaxpr", value), getattr(value, "consts", ())
        return _make_jaxpr_key(jaxpr), _make_cache_key(constants)
    if isinstance(value, tuple | list):
        return tuple(map(_make_cache_key, value))
    if isinstance(value, float | complex) or hasattr(value, "__array__"):
        if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return value if isinstance(value, Hashable) else object()


def _make_jaxpr_key(jaxpr: Any) -> Hashable:
    ids: dict[Any, int] = {}

    def encode_operands(operands: Any) -> Hashable:
        return tuple(
            (v.aval, _make_cache_key(v.val) if hasattr(v, "val") else ids.setdefault(v, len(ids)))
            for v in operands
        )

    def encode_equation(equation: Any) -> Hashable:
        params = list(equation.params.items())
        if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            # The derivative rules are new objects in every trace.
            params = [(name, value) for name, value in params if hasattr(value, "eqns")]
        operands = encode_operands(equation.invars), encode_operands(equation.outvars)
        return equation.primitive, operands, _make_cache_key(params)

    inputs = encode_operands([*jaxpr.constvars, *jaxpr.invars])
    return inputs, tuple(map(encode_equation, jaxpr.eqns)), encode_operands(jaxpr.outvars)
