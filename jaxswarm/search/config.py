"""`SearchConfig`, and the search that it describes for one kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.evaluator import EvaluatorConfig
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.subsample import list_level_sizes
from jaxswarm.runtime.devices import find_device, get_plan_platform
from jaxswarm.search.default_ranges import build_space, compute_unit, evaluate_grid
from jaxswarm.search.promotion import list_probes
from jaxswarm.search.restart import list_restart_candidates
from jaxswarm.search.space import Grid, HyperparameterSpace, Range
from jaxswarm.search.strategies import ListStrategy, Strategy, SwarmStrategy, get_default_swarm
from jaxswarm.svm.kernel import KernelSpec
from jaxswarm.swarm.params import resolve_swarm_config

STRATEGY_NAMES = ("swarm", "grid", "random")


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """A tuner's validated parameters."""

    kernels: tuple[KernelSpec, ...]  # from simple to complex
    ranges: Mapping[str, Range | None]  # by field of `Candidate`
    grids: Mapping[KernelSpec, Grid]  # the caller's values, for some of those fields
    has_kernel_grid: bool  # the caller lists the kernels, so the best score wins
    strategy: str  # one of STRATEGY_NAMES
    preset: str
    swarm_options: Mapping[str, Any]  # overrides of the preset
    use_one_standard_error_rule: bool
    scale: bool | Literal["auto"]
    keep_decisions: bool  # return the out-of-fold decision values, for calibration
    seed: int
    evaluator: EvaluatorConfig
    start: Candidate | None = None  # the best on similar features; only its neighbors are searched

    @property
    def has_absolute_gamma(self) -> bool:
        """Whether the caller gives numbers for gamma, which have a meaning on one scale only."""
        return any(
            not isinstance(value, str)
            for kernel, grid in self.grids.items()
            if "gamma" in kernel.parameters
            for value in grid.get("gamma", self.ranges["gamma"] or ())
        )


class KernelSearch(NamedTuple):
    """What a `SearchConfig` means for one kernel and dataset."""

    cv: CrossValidation
    space: HyperparameterSpace
    strategy: Strategy
    evaluator: EvaluatorConfig
    is_multi_fidelity: bool  # the strategy may run on a subsample
    explores: bool  # later levels may propose candidates of their own


def get_strategy_name(search: Any) -> Any:
    """A tuner's ``search`` parameter, with a dict of values or a list of those as a grid."""
    return "grid" if isinstance(search, Mapping | list | tuple) else search


def plan_kernel_search(config: SearchConfig, cv: CrossValidation, is_scaled: bool) -> KernelSearch:
    cv = cv.replace_preprocessing(is_scaled=is_scaled)
    dataset, preprocessing = cv.get_reference_dataset(), cv.preprocessing
    grid = evaluate_grid(config.grids[dataset.kernel], dataset)
    ranges = {**config.ranges, **{name: (values[0], values[-1]) for name, values in grid.items()}}
    space = build_space(
        dataset, ranges, is_scaled, preprocessing.option_counts if preprocessing else None
    )
    if preprocessing:
        # The caller's own range is the same for all settings.
        names = [name for name in ("C", "gamma") if name in space.names and not ranges[name]]
        names += ["gamma"] * ("gamma" in grid and not config.has_absolute_gamma)
        cv = cv.replace_preprocessing(units={name: compute_unit(name, dataset) for name in names})
    platform = get_plan_platform(find_device(config.evaluator.device))
    parameter_count = len(space.dimensions) + len(space.fixed)
    default = get_default_swarm(parameter_count, cv.dataset.sample_count, platform)
    swarm = resolve_swarm_config(default, config.preset, **config.swarm_options)
    is_exact = config.strategy == "grid" or not space.dimensions
    is_data_driven = not is_exact and config.preset != "classic"
    # The caller's max_iter is a budget, which further candidates would exceed.
    has_budget = config.strategy == "random" or config.swarm_options["max_iter"] is not None
    explores = is_data_driven and not has_budget
    strategy: Strategy
    if is_exact:
        space = space.with_grid(grid)
        strategy = ListStrategy(space.grid, is_exact=True)
    elif config.start and config.preset != "classic":
        strategy = ListStrategy(list_restart_candidates(space, config.start), is_exact=False)
    elif config.strategy == "random":
        (low, high), count = space.box.T, swarm.n_particles * swarm.max_iter
        points = np.random.default_rng(config.seed).uniform(low, high, (count, len(low)))
        strategy = ListStrategy(list(dict.fromkeys(space.decode(points))), is_exact=False)
    else:
        probes = (
            list_probes(space, cv) if explores and len(list_level_sizes(cv.dataset)) > 1 else []
        )
        strategy = SwarmStrategy(space, swarm, config.seed, is_data_driven, explores, probes)
    evaluator = replace(config.evaluator, batch_size=swarm.n_particles, is_racing=not is_exact)
    return KernelSearch(cv, space, strategy, evaluator, is_data_driven, explores)
