"""Search spaces: a box, or named variables that are mapped to one.

A *position* lies in the swarm's box. Decoding undoes logarithms and rounds integers and option
indices. A *point* is what the objective receives: the decoded array, or a dict of the variables.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxswarm.runtime.errors import InputError

type Bounds = ArrayLike | Mapping[str, Sequence[float] | Log | Integer | Categorical]
type Point = np.ndarray | dict[str, Any]


@dataclass(frozen=True)
class Log:
    """A real variable in [low, high] that is searched on a logarithmic scale.

    Parameters
    ----------
    low, high : positive float

    Examples
    --------
    >>> bounds = {"learning_rate": Log(1e-5, 1)}
    """

    low: float
    high: float


@dataclass(frozen=True)
class Integer:
    """An integer variable in [low, high].

    Parameters
    ----------
    low, high : int

    Examples
    --------
    >>> bounds = {"layer_count": Integer(1, 4)}
    """

    low: int
    high: int


@dataclass(frozen=True)
class Categorical:
    """A categorical variable. It is searched by index, so put similar options next to each other.

    Parameters
    ----------
    options : sequence

    Examples
    --------
    >>> bounds = {"activation": Categorical(["relu", "gelu", "tanh"])}
    """

    options: Sequence[object]


class SpaceTransform(NamedTuple):
    low: np.ndarray  # (dimensions,), decoded
    high: np.ndarray
    is_log: np.ndarray
    is_integer: np.ndarray


def decode_positions(positions: Array, transform: SpaceTransform | None) -> Array:
    if transform is None:
        return positions
    low, high, is_log, is_integer = (jnp.broadcast_to(a, positions.shape) for a in transform)
    decoded = jnp.where(is_log, jnp.exp(jnp.where(is_log, positions, 0)), positions)
    return jnp.clip(jnp.where(is_integer, jnp.round(decoded), decoded), low, high)


def _encode_positions(decoded: np.ndarray, is_log: np.ndarray) -> np.ndarray:
    return np.where(is_log, np.log(np.where(is_log, decoded, 1)), decoded)


def _make_bounds_error(key: str | int, problem: str) -> InputError:
    return InputError(f"bounds[{key!r}] {problem}.", "bounds")


def _require_box(box: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return ``box`` in JAX's current float type, rounded inwards."""
    if box.ndim != 2 or box.shape[1] != 2 or not len(box):
        raise InputError(f"bounds must have shape (dimensions, 2); got {box.shape}.", "bounds")
    keys, dtype = names or range(len(box)), jnp.result_type(float)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded: Any = box.astype(dtype)  # mypy takes minutes over the overloads of its exact type
        widths, is_reversed = rounded[:, 1] - rounded[:, 0], box[:, 0] > box[:, 1]
        is_invalid = ~np.isfinite(widths) | is_reversed
    if is_invalid[index := int(is_invalid.argmax())]:
        problem = f"must be finite in {dtype}, with low ≤ high; got {tuple(box[index].tolist())}"
        raise _make_bounds_error(keys[index], problem)
    is_outside = (rounded - box) * [-1, 1] > 0
    neighbors = np.nextafter(rounded, np.fliplr(rounded))
    inward = np.where(is_outside, neighbors, rounded)
    is_fixed = box[:, 0] == box[:, 1]
    if (is_empty := ~is_fixed & (inward[:, 1] - inward[:, 0] < np.finfo(dtype).tiny)).any():
        problem = f"is too narrow for {dtype}. Rescale it, enable JAX's float64, or use jit=False"
        raise _make_bounds_error(keys[int(is_empty.argmax())], problem)
    return np.where(is_fixed[:, None], rounded, inward)


def _require_limits(name: str, variable: Any) -> Any:
    """Return the decoded (low, high) of one variable."""
    if isinstance(variable, Categorical):
        if isinstance(variable.options, str) or not len(variable.options):
            raise _make_bounds_error(name, f"must have a list of options; got {variable!r}")
        return 0, len(variable.options) - 1
    limits = (variable.low, variable.high) if isinstance(variable, Log | Integer) else variable
    if np.shape(limits) != (2,) or not all(isinstance(x, Real) for x in np.array(limits).tolist()):
        problem = f"must be (low, high), Log, Integer or Categorical; got {variable!r}"
        raise _make_bounds_error(name, problem)
    float_info = jnp.finfo(jnp.result_type(float))
    if isinstance(variable, Log) and not limits[0] >= float_info.tiny:
        raise _make_bounds_error(name, f"is logarithmic, so low must be above 0; got {limits[0]}")
    largest = 0.25 / float_info.eps
    if isinstance(variable, Integer) and not all(x % 1 == 0 and abs(x) <= largest for x in limits):
        raise _make_bounds_error(name, f"must be integers within ±{largest:,.0f}; got {limits}")
    return limits


class Space:
    """A search space for `init`, `ask` and `tell`.

    Parameters
    ----------
    bounds : array-like of shape (dimensions, 2), or dict
        As for `jaxswarm.minimize`. The attribute ``bounds`` is the box of positions, for `init`.

    Raises
    ------
    ValueError
        If a bound is not finite, or low exceeds high.

    Examples
    --------
    >>> Space({"layer_count": Integer(1, 4)}).bounds.tolist()
    [[0.5, 4.5]]
    """

    def __init__(self, bounds: Bounds) -> None:
        self.variables = dict(bounds) if isinstance(bounds, Mapping) else {}
        limits = [_require_limits(*item) for item in self.variables.items()]
        try:
            box = np.asarray(limits or bounds, float)
        except (TypeError, ValueError) as error:
            message = f"bounds must be (low, high) pairs of numbers, or a dict: {error}"
            raise InputError(message, "bounds") from error
        self.bounds = self.decoded_bounds = box = _require_box(box, list(self.variables))
        self.transform = None
        if variables := self.variables.values():
            is_log = np.array([isinstance(v, Log) for v in variables])
            is_integer = np.array([isinstance(v, Integer | Categorical) for v in variables])
            self.transform = SpaceTransform(box[:, 0], box[:, 1], is_log, is_integer)
            padding = is_integer[:, None] * [-0.5, 0.5]  # gives each integer an equal interval
            self.bounds = (_encode_positions(box.T, is_log).T + padding).astype(box.dtype)

    def point(self, position: ArrayLike) -> Point:
        """Decode one position from `ask` or `best`.

        Parameters
        ----------
        position : array-like of shape (dimensions,)

        Returns
        -------
        dict of Python values, or ndarray if the variables have no names

        Examples
        --------
        >>> Space({"activation": Categorical(["relu", "tanh"])}).point([0.8])
        {'activation': 'tanh'}
        """
        if self.transform is not None:
            position = decode_positions(jnp.asarray(position), self.transform)
        return make_point(self, np.array(position))


def has_numeric_options(variable: object) -> bool:
    """Whether a JAX array can hold the variable's values."""
    options = variable.options if isinstance(variable, Categorical) else ()
    return all(isinstance(option, Real) for option in options)


def make_point(space: Space, decoded: Any) -> Any:
    """The objective's argument for one decoded position or a batch, in NumPy or JAX."""
    if not space.variables:
        return decoded
    xp, point = jnp if isinstance(decoded, Array) else np, {}
    for index, (name, variable) in enumerate(space.variables.items()):
        value = decoded[..., index]
        value = value.astype(int) if isinstance(variable, Integer | Categorical) else value
        if xp is np and not value.ndim:
            value = value.item()
            value = variable.options[value] if isinstance(variable, Categorical) else value
        elif isinstance(variable, Categorical):
            options, is_numeric = variable.options, has_numeric_options(variable)
            value = (xp.asarray(options) if is_numeric else np.fromiter(options, object))[value]
        point[name] = value
    return point


def encode_points(space: Space, x0: Any, n_particles: int) -> np.ndarray:
    """Validate one point or several, and return positions of shape (points, dimensions)."""

    def encode_value(name: str, value: Any) -> Any:
        if isinstance(variable := space.variables[name], Integer) and value % 1:
            raise ValueError(f"{name} must be an integer; got {value!r}")
        return list(variable.options).index(value) if isinstance(variable, Categorical) else value

    try:
        if space.variables:
            points = [x0] if isinstance(x0, Mapping) else x0
            x0 = [[encode_value(name, point[name]) for name in space.variables] for point in points]
        decoded = np.atleast_2d(np.asarray(x0, float))
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"x0 must be points of the space: {error!r}.", "x0") from error
    low, high = space.decoded_bounds.T
    if decoded.shape[1:] != low.shape:
        raise InputError(f"x0 must have shape (n, {len(low)}); got {decoded.shape}.", "x0")
    if len(decoded) > n_particles:
        message = f"x0 has {len(decoded)} points, but n_particles is {n_particles}."
        raise InputError(message, "x0", "n_particles")
    slack = 2 * np.finfo(low.dtype).eps * np.maximum(np.abs(low), np.abs(high))
    if (is_outside := ~((low - slack <= decoded) & (decoded <= high + slack)).all(axis=1)).any():
        raise InputError(f"Point {is_outside.argmax()} of x0 is outside bounds.", "x0", "bounds")
    return _encode_positions(decoded, space.transform.is_log) if space.transform else decoded
