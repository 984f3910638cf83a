"""Types and validation of the estimators' parameters. All checks run before any compilation."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import require_integer, require_number, require_seed
from jaxswarm.search.space import Range
from jaxswarm.svm.kernel import KERNELS, MAX_DEGREE, KernelFunction, KernelSpec
lazy from jaxswarm.swarm.space import Categorical, Integer, Log

DEFAULT_FOLD_COUNT = 5


class Splitter(Protocol):
    """One of scikit-learn's cross-validators."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


class Transformer(Protocol):
    def fit(self, X: Any, y: Any, /) -> Any: ...
    def transform(self, X: Any, /) -> Any: ...


class Sampler(Protocol):
    def fit_resample(self, X: Any, y: Any, /) -> tuple[Any, Any]: ...


type PreprocessorSpec = Transformer | Sampler | None
type OptionsSpec = Sequence[object] | np.ndarray | Integer | Log | Categorical
type KernelName = Literal["rbf", "linear", "poly", "laplacian", "tanimoto", "precomputed"]
type KernelLike = KernelName | KernelFunction
type Label = str | bytes | int | float | bool
type CVSpec = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None
type ScoringSpec = str | Callable[..., float] | None
type ClassWeightSpec = Mapping[Any, float] | Literal["balanced"] | None
type RangeSpec = float | Sequence[float] | None  # a fixed value, (low, high), or the default
type GammaRule = Literal["scale", "auto"]
type GridSpec = Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]]
type RandomStateSpec = int | np.random.RandomState | None


def resolve_kernel(kernel: Any, other_names: Sequence[str] = ()) -> KernelSpec:
    """The row of `KERNELS` for a name or a callable. The error also lists ``other_names``."""
    if callable(kernel):
        return replace(KERNELS["callable"], function=kernel)
    names = [name for name, spec in KERNELS.items() if not spec.is_callable]
    if not isinstance(kernel, str) or kernel not in names:
        choices = " or ".join(map(repr, [*names, *other_names]))
        raise InputError(f"kernel must be {choices}, or a callable; got {kernel!r}.", "kernel")
    return KERNELS[kernel]


def require_hyperparameter(name: str, value: Any) -> float:
    """One value of C, gamma, degree, coef0, epsilon or class_weight."""
    if name == "degree":
        if require_integer(name, value, minimum=0) > MAX_DEGREE:
            raise InputError(f"degree must be at most {MAX_DEGREE}; got {value}.", name)
    elif name != "coef0":
        require_number(name, value, allow_zero=name == "epsilon")
    elif not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"coef0 must be a finite number; got {value!r}.", name)
    return float(value)


def require_range(name: str, value: Any) -> Range | None:
    """A (low, high) pair. A number is a range of one point, and None stays None."""
    if value is None:
        return None
    value = value.tolist() if isinstance(value, np.ndarray) else value
    bounds = (value, value) if isinstance(value, Real) else value
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise InputError(f"{name} must be a number or a range (low, high); got {value!r}.", name)
    low, high = (require_hyperparameter(name, bound) for bound in bounds)
    if low > high:
        raise InputError(f"The range of {name} must have low <= high; got {low:g}, {high:g}.", name)
    if name == "epsilon" and low == 0 < high:
        raise InputError("epsilon is searched on a log scale, so its range must exclude 0.", name)
    return low, high


def require_gamma_rule(rule: str) -> str:
    if rule not in ("scale", "auto"):
        raise InputError(f"gamma must be 'scale', 'auto' or a number; got {rule!r}.", "gamma")
    return rule


def resolve_scale(scale: Any, kernels: Sequence[KernelSpec]) -> bool | Literal["auto"]:
    """False if any of ``kernels`` takes only unscaled features."""
    if isinstance(scale, str) and scale != "auto":
        raise InputError(f"scale must be True, False or 'auto'; got {scale!r}.", "scale")
    is_auto, names = isinstance(scale, str), [k.name for k in kernels if not k.allows_scaling]
    if names and scale and not is_auto:
        message = f"A {names[0]} kernel takes the features as given, so scale cannot be set."
        raise InputError(message, "scale")
    return "auto" if is_auto and not names else bool(scale and not names)


def require_memory_limit(value: Any) -> int | None:
    return None if value is None else math.ceil(require_number("memory_limit", value))


def resolve_seed(random_state: RandomStateSpec) -> int:
    """The integer that seeds the folds and the swarm."""
    if not isinstance(random_state, Integral):
        return int(check_random_state(random_state).randint(2**31 - 1))
    return require_seed("random_state", random_state)
