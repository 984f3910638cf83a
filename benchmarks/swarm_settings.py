"""Tune the tuners' default swarms with an outer swarm, and evaluate them on other data sets.

python benchmarks/swarm_settings.py choose --data DIRECTORY --store DIRECTORY
python benchmarks/swarm_settings.py choose-wide --data DIRECTORY --store DIRECTORY
python benchmarks/swarm_settings.py judge --data DIRECTORY --store DIRECTORY

Searches are replayed on stored landscapes. A search's score is the best exact one among its
candidates, and its cost is the time that the solver took to screen them.
"""

import argparse
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from joblib import Parallel, delayed
from landscapes import (
    EVALUATION_SETS,
    NODES,
    SUBSETS_PER_SET,
    TUNING_SETS,
    Landscape,
    load_landscapes,
)
from scipy import ndimage
from sets import print_header, print_row

from jaxswarm import Categorical, Integer, minimize, swarm
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.runtime.devices import Platform
from jaxswarm.search.default_ranges import RBF_INITIAL_RANGES
from jaxswarm.search.sobol import sample_sobol
from jaxswarm.search.space import Range
from jaxswarm.search.strategies import LOSS_WEIGHT, get_default_swarm
from jaxswarm.swarm.params import SwarmConfig, Topology

MAX_CANDIDATES = 56
GPU_PARTICLE_COUNTS, GPU_GENERATION_COUNTS = (16, 24, 32), (3, 4)
RULE_VARIABLES = {
    **{"inertia": (0, 0.9), "c1": (0, 2), "c2": (0.3, 2.2), "c3": (0, 0.8)},
    "topology": Categorical(["global", "ring"]),
}
# By the number of parameters, as a fraction of the time for screening the grid. Each doubling of
# the time beyond it is penalised by one percentage point of score.
TIME_BUDGETS = {2: 0.33, 3: 0.09}
PARAMETER_NAMES = "C", "gamma", "epsilon"
BOX, LATTICE_STEPS = np.array([[-5.0, 20], [-20, 3], [-10, 1]]), np.array([1, 0.5, 1])
GRID = range(-5, 16, 2), range(-15, 4, 2), range(-7, 0, 2)
COLUMNS = "search", "candidates", "solver time", "score − grid's", "SD over seeds"


class ReplayResult(NamedTuple):
    """Arrays of shape (landscapes, seeds)."""

    score: Any  # in percent
    candidate_count: Any
    seconds: Any


def interpolate(values: Any, points: Any, interpolator: Any = map_coordinates) -> Any:
    """From ``values`` at the nodes to values at ``points``."""
    indices = [
        (points[:, axis] - nodes[0]) / (nodes[1] - nodes[0])
        for axis, nodes in enumerate(NODES[values.ndim])
    ]
    return interpolator(values, indices, order=1, mode="nearest")


def round_to_lattice(points: Any) -> Any:
    steps = LATTICE_STEPS[: points.shape[-1]]
    return (points / steps).round() * steps


def score_points(landscape: Landscape, points: Any, is_evaluated: Any) -> ReplayResult:
    is_repeat = jnp.tril((points[:, None] == points[None]).all(axis=2), -1).any(axis=1)
    is_new = is_evaluated & ~is_repeat
    score = jnp.max(interpolate(landscape.exact_scores, points), where=is_new, initial=-jnp.inf)
    seconds = jnp.sum(interpolate(landscape.screening_seconds, points), where=is_new)
    return ReplayResult(100 * score, is_new.sum(), seconds)


@partial(jax.jit, static_argnames="max_iter")
def _replay_swarms(
    landscapes: Any, sobol_points: Any, initial_box: Any, rule: Any, patience: Any, max_iter: int
) -> ReplayResult:
    """``sobol_points`` (seeds, particles, parameters) lie in the unit cube."""
    seed_count, particle_count, parameter_count = sobol_points.shape
    is_gamma = (jnp.arange(parameter_count) == PARAMETER_NAMES.index("gamma"))[:, None]

    def replay_seed(landscape: Landscape, seed: Any, unit_points: Any) -> ReplayResult:
        low, high = (initial_box + landscape.log2_gamma_scale * is_gamma).T
        initial_points = low + unit_points * (high - low)
        state = swarm.init(seed, BOX[:parameter_count], particle_count, initial_points)

        def run_generation(carry: Any, _: None) -> Any:
            state, is_running = carry
            points = round_to_lattice(swarm.ask(state))
            losses = jnp.minimum(interpolate(landscape.losses, points), 1e3)
            values = LOSS_WEIGHT * losses - interpolate(landscape.screened_scores, points)
            state = swarm.tell(state, values, rule)
            carry = state, is_running & (state.generations_since_best < patience)
            return carry, (points, jnp.full(particle_count, is_running))

        points, is_evaluated = jax.lax.scan(run_generation, (state, True), length=max_iter)[1]
        return score_points(landscape, points.reshape(-1, parameter_count), is_evaluated.ravel())

    def replay_landscape(landscape: Landscape) -> ReplayResult:
        return jax.vmap(partial(replay_seed, landscape))(jnp.arange(seed_count), sobol_points)

    return jax.vmap(replay_landscape)(landscapes)


class Replayer:
    """Replays searches on each of ``landscapes``, with ``seed_count`` seeds."""

    def __init__(self, landscapes: list[Landscape], seed_count: int) -> None:
        self.landscapes, self.seed_count = landscapes, seed_count
        self.parameter_count = landscapes[0].exact_scores.ndim
        self.parameter_names = PARAMETER_NAMES[: self.parameter_count]
        self._stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *landscapes)
        self._sobol_points: dict[int, np.ndarray] = {}

    def replay_swarm(
        self, config: SwarmConfig, initial_ranges: dict[str, Range] | None = None
    ) -> ReplayResult:
        """``initial_ranges`` default to the library's."""
        if (count := config.n_particles) not in self._sobol_points:
            self._sobol_points[count] = np.array(
                [sample_sobol(count, self.parameter_count, seed) for seed in range(self.seed_count)]
            )
        task_type = TaskType.REGRESSION if self.parameter_count == 3 else TaskType.CLASSIFICATION
        initial_ranges = initial_ranges or RBF_INITIAL_RANGES[task_type]
        initial_box = np.array([initial_ranges[name] for name in self.parameter_names], float)
        rule = config.rule._replace(topology=Topology(config.rule.topology))
        arguments = self._stacked, self._sobol_points[count], initial_box, rule, config.patience
        return jax.device_get(_replay_swarms(*arguments, config.max_iter))

    def replay_default_swarm(self, platform: Platform = "cpu") -> ReplayResult:
        return self.replay_swarm(get_default_swarm(self.parameter_count, platform=platform))

    def replay_points(self, points: np.ndarray) -> ReplayResult:
        """``points`` are (landscapes or 1, seeds, candidates, parameters)."""
        shape = len(self.landscapes), *points.shape[1:]
        points = np.broadcast_to(round_to_lattice(points), shape)
        score_seeds = jax.vmap(score_points, (None, 0, None))
        return jax.device_get(jax.vmap(score_seeds, (0, 0, None))(self._stacked, points, True))

    def replay_grid(self) -> ReplayResult:
        return self.replay_points(np.array([[list(product(*GRID[: self.parameter_count]))]], float))

    def replay_random(self, candidate_count: int) -> ReplayResult:
        shape = len(self.landscapes), self.seed_count, candidate_count, self.parameter_count
        low, high = BOX[: self.parameter_count].T
        return self.replay_points(np.random.default_rng(0).uniform(low, high, shape))


def run_tpe(landscape: Landscape, seed: int) -> list[list[float]]:
    """The points that Optuna's default sampler proposes within the grid's ranges."""
    import optuna

    def score_trial(trial: Any) -> float:
        axes = zip(PARAMETER_NAMES[: landscape.exact_scores.ndim], GRID, strict=False)
        point = [trial.suggest_float(name, values[0], values[-1]) for name, values in axes]
        points = round_to_lattice(np.array([point]))
        return interpolate(landscape.screened_scores, points, ndimage.map_coordinates).item()

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(score_trial, MAX_CANDIDATES)
    return [list(trial.params.values()) for trial in study.trials]


def compute_log2_time_ratio(result: ReplayResult, grid: ReplayResult) -> float:
    return np.log2(result.seconds.mean(axis=1) / grid.seconds[:, 0]).mean()


def round_floats(values: dict[str, Any]) -> dict[str, Any]:
    return {k: round(v, 2) if isinstance(v, float) else v for k, v in values.items()}


def print_result(name: str, result: ReplayResult, grid: ReplayResult, *extra_cells: str) -> None:
    differences = result.score - grid.score
    standard_error = differences.mean(axis=0).std() / np.sqrt(differences.shape[1])
    print_row(
        name,
        f"{result.candidate_count.mean():.0f}",
        f"{2 ** compute_log2_time_ratio(result, grid):.2f}",
        f"{differences.mean():+.2f} ± {standard_error:.2f}",
        f"{differences.std(axis=1).mean():.2f}",
        *extra_cells,
    )


def tune_cpu_swarm(replayer: Replayer, generation_count: int) -> None:
    names, grid = replayer.parameter_names, replayer.replay_grid()
    variables = {
        # Sizes that divide evenly between two cores.
        **{"n_particles": Categorical([6, 8, 10, 14]), "patience": Integer(1, 8)},
        **RULE_VARIABLES,
        # The initial region excludes large C and gamma, which are slow on thousands of samples.
        **{"C low": (-5, 0), "gamma low": (-10, -3), "epsilon low": (-8, -3)},
        **{"C high": (3, 9), "gamma high": (-2, 2), "epsilon high": (-2, 0)},
    }
    variables = {k: v for k, v in variables.items() if "epsilon" in names or "epsilon" not in k}

    def replay_settings(x: dict[str, Any]) -> ReplayResult:
        rule = swarm.Rule(**{name: x[name] for name in RULE_VARIABLES})
        max_iter = MAX_CANDIDATES // x["n_particles"]
        config = SwarmConfig(x["n_particles"], max_iter, x["patience"], rule)
        initial_ranges = {name: (x[f"{name} low"], x[f"{name} high"]) for name in names}
        return replayer.replay_swarm(config, initial_ranges)

    def compute_penalized_score(x: dict[str, Any]) -> float:
        result = replay_settings(x)
        excess = compute_log2_time_ratio(result, grid) - np.log2(TIME_BUDGETS[len(names)])
        return (result.score - grid.score).mean() - max(excess, 0)

    best = minimize(
        compute_penalized_score, variables, 24, generation_count, maximize=True, jit=False
    ).x
    print(round_floats(best))
    print_header(*COLUMNS)
    print_result("tuned", replay_settings(best), grid)
    print_result("default", replayer.replay_default_swarm(), grid)


def tune_gpu_swarm(replayer: Replayer, generation_count: int) -> None:
    """Print the best rule for each size of a GPU's swarm, after the CPU's swarm."""
    grid = replayer.replay_grid()
    print_header(*COLUMNS, "rule")
    print_result("CPU's swarm", replayer.replay_default_swarm(), grid)

    def replay_rule(size: tuple[int, int], rule: dict[str, Any]) -> ReplayResult:
        return replayer.replay_swarm(SwarmConfig(*size, patience=size[1], rule=swarm.Rule(**rule)))

    def compute_mean_score(size: tuple[int, int], rule: dict[str, Any]) -> float:
        return replay_rule(size, rule).score.mean()

    for size in product(GPU_PARTICLE_COUNTS, GPU_GENERATION_COUNTS):
        objective = partial(compute_mean_score, size)
        result = minimize(objective, RULE_VARIABLES, 12, generation_count, maximize=True, jit=False)
        rule = round_floats(result.x)
        print_result("{} × {}".format(*size), replay_rule(size, rule), grid, str(rule))


def evaluate_defaults(replayer: Replayer, set_names: list[str], tpe_seed_count: int) -> None:
    grid, default = replayer.replay_grid(), replayer.replay_default_swarm()
    budgets = round(default.candidate_count.mean()), MAX_CANDIDATES
    results = {"grid": grid, "swarm": default, "GPU's swarm": replayer.replay_default_swarm("gpu")}
    results |= {f"random, {budget}": replayer.replay_random(budget) for budget in budgets}
    if find_spec("optuna"):
        runs = product(replayer.landscapes, range(tpe_seed_count))
        shape = len(replayer.landscapes), tpe_seed_count, MAX_CANDIDATES, -1
        points = np.reshape(Parallel(-1)(delayed(run_tpe)(*run) for run in runs), shape)
        results |= {f"TPE, {n}": replayer.replay_points(points[:, :, :n]) for n in budgets}
    print_header(*COLUMNS, "beats the swarm on")

    def average_by_set(result: ReplayResult) -> np.ndarray:
        subset_count = SUBSETS_PER_SET[replayer.parameter_count]
        return result.score.mean(axis=1).reshape(-1, subset_count).mean(axis=1)

    for name, result in results.items():
        leads = zip(set_names, average_by_set(result) - average_by_set(default), strict=True)
        cells = (f"{set_name} {lead:+.2f}" for set_name, lead in leads if lead >= 0.005)
        print_result(name, result, grid, "; ".join(cells))
    if not find_spec("optuna"):
        print("TPE: absent")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["choose", "choose-wide", "judge"])
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", required=True)
    parser.add_argument(
        "--store", type=Path, metavar="DIRECTORY", required=True, help="caches the landscapes"
    )
    parser.add_argument("--parameters", nargs="+", type=int, choices=[2, 3], default=[2, 3])
    parser.add_argument("--seeds", type=int, default=60)
    parser.add_argument("--tpe-seeds", type=int, default=20)
    parser.add_argument("--generations", type=int, default=45, help="of the outer swarm")
    arguments = parser.parse_args()
    for parameter_count in arguments.parameters:
        print(f"\n{parameter_count} parameters\n")
        loaders = (EVALUATION_SETS if arguments.command == "judge" else TUNING_SETS)[
            parameter_count
        ]
        landscapes = load_landscapes(loaders, parameter_count, arguments.data, arguments.store)
        with jax.enable_x64(True):
            replayer = Replayer(landscapes, arguments.seeds)
            if arguments.command == "choose":
                tune_cpu_swarm(replayer, arguments.generations)
            elif arguments.command == "choose-wide":
                tune_gpu_swarm(replayer, arguments.generations)
            else:
                evaluate_defaults(replayer, list(loaders), arguments.tpe_seeds)


if __name__ == "__main__":
    main()
