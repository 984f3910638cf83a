"""`preprocessor_params`: the options of each parameter, and the preprocessor for one setting."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn import clone

from jaxswarm.evaluation.candidate import SETTING_PREFIX, Setting
from jaxswarm.model_selection.parameters import PreprocessorSpec
from jaxswarm.preprocessing.steps import list_steps
from jaxswarm.runtime.errors import InputError
from jaxswarm.search.config import SearchConfig
from jaxswarm.swarm.space import Categorical, Integer, Log

# A range becomes this many options, so that candidates share their fitted steps.
_RANGE_OPTION_COUNT, _GRID_OPTION_COUNT = 16, 5


def _discretize_range(name: str, spec: Any, is_real: bool, count: int) -> list[Any]:
    """Integer bounds give integers, unless the parameter ``is_real``."""
    low, high = bounds = (spec.low, spec.high) if isinstance(spec, Integer | Log) else spec
    has_integer_bounds = all(isinstance(bound, Integral) for bound in bounds)
    problem = ""
    if not all(isinstance(bound, Real) and math.isfinite(bound) for bound in bounds) or low > high:
        problem = "finite bounds with low <= high"
    elif isinstance(spec, Log) and low <= 0:
        problem = "positive bounds"
    elif isinstance(spec, Integer) and (low % 1 or high % 1):
        problem = "integer bounds"
    if problem:
        message = f"preprocessor_params[{name!r}] must have {problem}; got {spec!r}."
        raise InputError(message, "preprocessor_params")
    is_integer = isinstance(spec, Integer) or (has_integer_bounds and not is_real)
    if is_integer and high - low < count:
        return list(range(int(low), int(high) + 1))
    # A positive integer is usually a count of features or neighbors, which acts by its ratio.
    is_logarithmic = isinstance(spec, Log) or (is_integer and low > 0)
    values = np.geomspace(low, high, count) if is_logarithmic else np.linspace(low, high, count)
    return np.unique(values.round().astype(int) if is_integer else values).tolist()


def _list_options(name: str, spec: Any, default: Any, count: int) -> list[Any]:
    is_pair = isinstance(spec, tuple) and len(spec) == 2 and all(isinstance(x, Real) for x in spec)
    if isinstance(spec, Integer | Log) or (is_pair and not isinstance(spec[0], bool)):
        return _discretize_range(name, spec, isinstance(default, float), count)
    options = spec.options if isinstance(spec, Categorical) else spec
    options = options.tolist() if isinstance(options, np.ndarray) else options
    if not isinstance(options, Sequence) or isinstance(options, str) or not options:
        raise InputError(
            f"preprocessor_params[{name!r}] must be a non-empty list, (low, high), Integer, Log or "
            f"Categorical; got {spec!r}.",
            "preprocessor_params",
        )
    return list(options)


class SettingSpace(NamedTuple):
    """An unfitted preprocessor, and the options of its tuned parameters."""

    preprocessor: Any
    options: dict[str, list[Any]]
    seed: int

    def get_params(self, setting: Setting) -> dict[str, Any]:
        """By their names in the tuner's ``set_params``."""
        items = zip(self.options.items(), setting, strict=True)
        return {SETTING_PREFIX + name: options[index] for (name, options), index in items}

    def configure(self, setting: Setting) -> Any:
        """A new preprocessor, in which each ``random_state`` that is None has the tuner's seed."""
        preprocessor = clone(self.preprocessor, safe=False)
        if params := self.get_params(setting):
            params = {k.removeprefix(SETTING_PREFIX): v for k, v in params.items()}
            preprocessor.set_params(**clone(params, safe=False))
        for _, step in list_steps(preprocessor):
            params = step.get_params() if hasattr(step, "get_params") else {}
            names = [k for k in params if k.split("__")[-1] == "random_state" and params[k] is None]
            if names:
                step.set_params(**dict.fromkeys(names, self.seed))
        return preprocessor

    def mask_setting(self, setting: Setting, later_prefixes: Sequence[str]) -> Setting:
        """``setting``, with -1 for the parameters of the steps that have ``later_prefixes``."""
        is_later = (f"{name}__".startswith(tuple(later_prefixes)) for name in self.options)
        return tuple(-1 if later else index for index, later in zip(setting, is_later, strict=True))


def make_setting_space(
    preprocessor: PreprocessorSpec, params: Any, config: SearchConfig
) -> SettingSpace | None:
    """Validate a tuner's ``preprocessor`` and ``preprocessor_params``."""
    name, params = "preprocessor_params", {} if params is None else params
    if not isinstance(params, Mapping):
        raise InputError(f"{name} must be a dict; got {params!r}.", name)
    if preprocessor is None:
        if params:
            raise InputError(f"{name} needs a preprocessor; got None.", name, "preprocessor")
        return None
    if config.kernels[-1].is_precomputed:
        message = "preprocessor needs features, so kernel cannot be 'precomputed'."
        raise InputError(message, "preprocessor", "kernel")
    if not list(list_steps(preprocessor)):  # which raises for an invalid step
        raise InputError("preprocessor is a Pipeline with no steps.", "preprocessor")
    defaults = preprocessor.get_params() if hasattr(preprocessor, "get_params") else {}
    for key in params:
        # A parameter of a step that is itself tuned is checked when it is set.
        if key not in defaults and not any(str(key).startswith(f"{k}__") for k in params):
            message = f"A key of {name} must be a parameter of the preprocessor, one of "
            raise InputError(f"{message}{sorted(defaults)}; got {key!r}.", name)
    count = _GRID_OPTION_COUNT if config.strategy == "grid" else _RANGE_OPTION_COUNT
    options = {key: _list_options(key, params[key], defaults.get(key), count) for key in params}
    return SettingSpace(clone(preprocessor, safe=False), options, config.seed)
