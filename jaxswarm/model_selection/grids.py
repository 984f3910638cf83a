"""A tuner's ``search`` as GridSearchCV's ``param_grid``: the kernels, and the values for each."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxswarm.model_selection.parameters import (
    require_gamma_rule,
    require_hyperparameter,
    resolve_kernel,
)
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.search.space import Grid
from jaxswarm.svm.kernel import KERNELS, KernelSpec

MAX_GRID_POINTS = 100_000
_AUTO_KERNELS = (KERNELS["linear"], KERNELS["poly"], KERNELS["rbf"])


def list_grid_dicts(search: Any) -> list[Mapping[str, Any]]:
    """One empty dict if ``search`` is the name of a strategy."""
    if not isinstance(search, list | tuple):
        return [search if isinstance(search, Mapping) else {}]
    if not search or not all(isinstance(item, Mapping) for item in search):
        raise InputError(
            f"As a list, search must hold one or more dicts; got {search!r}.", "search"
        )
    return list(search)


def _require_grid(options: Mapping[str, Any], names: Sequence[str]) -> Grid:
    if (count := math.prod(np.size(values) for values in options.values())) > MAX_GRID_POINTS:
        message = f"A grid may have at most {MAX_GRID_POINTS:,} points; got {count:,}."
        raise InputError(message, code=ErrorCode.LIMIT_EXCEEDED)
    grid = {}
    for name, values in options.items():
        if name not in names:
            raise InputError(f"A key of search must be one of {names}; got {name!r}.", "search")
        # As objects, or a list that has "scale" would turn its numbers into strings.
        if not (flat := np.asarray(values, object).ravel().tolist()):
            raise InputError(f"search has no value for {name}.", "search")
        grid[name] = [_require_grid_value(name, value) for value in flat]
    return grid


def _require_grid_value(name: str, value: Any) -> Any:
    if name == "kernel":
        if (spec := resolve_kernel(value)).is_matrix:
            message = f"search cannot list a {spec.name} kernel. Pass it as the parameter kernel."
            raise InputError(message, "search")
        return spec
    if name == "gamma" and isinstance(value, str):
        return require_gamma_rule(value)
    return require_hyperparameter(name, value)


def resolve_grids(
    search: Any, kernel: Any, gamma: Any, names: Sequence[str]
) -> dict[KernelSpec, Grid]:
    """Each kernel, from simple to complex, with the listed values of the parameters ``names``.

    A ``gamma`` that is "scale" or "auto" counts as one listed value.
    """
    is_auto = isinstance(kernel, str) and kernel == "auto"
    kernels = _AUTO_KERNELS if is_auto else (resolve_kernel(kernel, ["auto"]),)
    defaults: Grid = {"gamma": [require_gamma_rule(gamma)]} if isinstance(gamma, str) else {}
    grids: dict[KernelSpec, Grid] = {}
    for options in list_grid_dicts(search):
        grid: Grid = defaults | _require_grid(options, [*names, "kernel"])
        if "kernel" in grid and kernels[0].is_precomputed:
            raise InputError("With kernel='precomputed', search cannot list kernels.", "search")
        for spec in dict.fromkeys(grid.pop("kernel", kernels)):
            if grids.setdefault(spec, grid) is not grid:
                raise InputError(
                    f"search takes one dict for each kernel, but has two for {spec.name!r}. Merge "
                    "them, or pass the candidates to score_candidates.",
                    "search",
                )
    return dict(sorted(grids.items(), key=lambda item: list(KERNELS).index(item[0].name)))
