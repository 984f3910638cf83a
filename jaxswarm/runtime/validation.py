"""Validation of scalar parameters. ``name`` is the parameter's name in the public API."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from jaxswarm.runtime.errors import InputError


def require_number(name: str, value: Any, *, allow_zero: bool = False) -> float:
    """Return ``value`` as a finite, positive float."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and (value > 0 or (allow_zero and value == 0))):
        sign = "non-negative" if allow_zero else "positive"
        raise InputError(f"{name} must be a {sign}, finite number; got {value!r}.", name)
    return float(value)


def require_integer(name: str, value: Any, minimum: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise InputError(f"{name} must be an integer >= {minimum}; got {value!r}.", name)
    return int(value)


def require_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False; got {value!r}.", name)
    return bool(value)


def require_seed(name: str, value: Any) -> int:
    """Return ``value`` as a seed that JAX, NumPy and scikit-learn all accept."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not 0 <= int(value) < 2**32:
        raise InputError(f"{name} must be an integer in [0, 2**32); got {value!r}.", name)
    return int(value)


def require_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}; got {value!r}.", name)
    return value
