"""The parameters of a swarm: its update rule, size and stopping criteria, and their presets."""

import math
from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple

import jax
from jax.typing import ArrayLike

from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import require_choice, require_integer, require_number

MAX_COUNT = 2**30  # generations are counted in int32


@jax.tree_util.register_static
class Topology(StrEnum):
    GLOBAL = "global"
    RING = "ring"
    RANDOM = "random"


class Rule(NamedTuple):
    """The coefficients of the velocity update, as in docs/swarm.md. Every number may be traced.

    Parameters
    ----------
    inertia : float or optax schedule
    c1, c2, c3 : float
        The cognitive, social and differential coefficients. The defaults are `constriction`'s.
    straight, max_speed, restart : float
        The fraction of rotation-invariant moves; the velocity limit, as a fraction of each range;
        and the number of generations without improvement before a restart.
    topology : {"global", "ring", "random"}

    Examples
    --------
    >>> Rule(inertia=0.5, topology="ring").c1
    1.49618
    """

    inertia: ArrayLike | Callable[[ArrayLike], ArrayLike] = 0.7298
    c1: ArrayLike = 1.49618
    c2: ArrayLike = 1.49618
    c3: ArrayLike = 0.0
    straight: ArrayLike = 0.0
    max_speed: ArrayLike = math.inf
    restart: ArrayLike = math.inf
    topology: str = Topology.GLOBAL


DEFAULT_RULE = Rule(0.2, 1.0, 1.25, c3=0.55, straight=0.8, restart=28.0)


class SwarmConfig(NamedTuple):
    n_particles: int
    max_iter: int  # generations, including the first
    patience: int | None  # generations without improvement
    rule: Rule
    target: float | None = None  # stop at or below this value


def constriction(phi1: float = 2.05, phi2: float = 2.05) -> Rule:
    """Compute a convergent rule by the constriction factor of Clerc and Kennedy (2002).

    Parameters
    ----------
    phi1, phi2 : float
        The cognitive and social coefficients before constriction.

    Returns
    -------
    Rule

    Raises
    ------
    ValueError
        Unless ``phi1 + phi2 > 4``.

    Examples
    --------
    >>> round(constriction().inertia, 4)
    0.7298
    """
    if (phi := phi1 + phi2) <= 4:
        raise InputError(f"phi1 + phi2 must be above 4; got {phi:g}.", "phi1", "phi2")
    factor = 2 / (phi - 2 + math.sqrt(phi * (phi - 4)))
    return Rule(factor, factor * phi1, factor * phi2)


def _require_rule_option(name: str, value: Any) -> Any:
    if name == "topology":
        return Topology(require_choice(name, value, list(map(str, Topology))))
    if name == "inertia" and callable(value):
        return value
    if name in ("restart", "max_speed"):
        return math.inf if value is False or value == math.inf else require_number(name, value)
    if (number := require_number(name, value, allow_zero=True)) > 1 and name == "straight":
        raise InputError(f"straight must be a fraction in [0, 1]; got {value!r}.", name)
    return number


def resolve_swarm_config(default: SwarmConfig, preset: str, **options: Any) -> SwarmConfig:
    """Start from ``preset``, and validate and set each of the ``options`` that is not None."""
    presets = {
        "default": default,
        "constriction": default._replace(rule=Rule()),
        "classic": SwarmConfig(n_particles=8, max_iter=10, patience=4, rule=Rule(0.75, 1.8, 2.0)),
    }
    config = presets[require_choice("preset", preset, presets)]
    for name, value in options.items():
        if value is None:
            continue
        if name in Rule._fields:
            name, value = "rule", config.rule._replace(**{name: _require_rule_option(name, value)})
        else:
            value = min(require_integer(name, value), MAX_COUNT)
        config = config._replace(**{name: value})
    return config
