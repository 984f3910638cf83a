"""Compare `minimize` with other optimisers: errors on the BBOB functions, and speed.

python benchmarks/optimisers.py bbob     needs ioh; pyswarms, evosax and cma are optional
python benchmarks/optimisers.py speed
"""

import argparse
import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import differential_evolution
from sets import print_header, print_row

from jaxswarm import minimize

PARTICLE_COUNT, EVALUATIONS_PER_DIMENSION = 40, 2000
# The default rule was chosen on instances 1 to 5.
FIRST_INSTANCE = 11
MAX_RUNS = {"CMA-ES": 3}  # a reference point that takes ten times as long
# pyswarms has no defaults. These are its README's coefficients, and Clerc and Kennedy's.
PYSWARMS_DOCS = {"w": 0.9, "c1": 0.5, "c2": 0.3}
CONSTRICTION = {"w": 0.7298, "c1": 1.49618, "c2": 1.49618}

BatchObjective = Callable[[np.ndarray], np.ndarray]


def run_jaxswarm(
    objective: BatchObjective, dimension_count: int, max_evaluations: int, seed: int, **options: Any
) -> None:
    bounds = [(-5, 5)] * dimension_count
    minimize(
        objective,
        bounds,
        seed=seed,
        vectorized=True,
        jit=False,
        max_evaluations=max_evaluations,
        **options,
    )


def run_pyswarms_generations(
    objective: BatchObjective, shape: tuple[int, int], generations: int, options: dict
) -> None:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):  # it writes a log
        from pyswarms.single import GlobalBestPSO

        bounds = np.full(shape[1], -5.0), np.full(shape[1], 5.0)
        GlobalBestPSO(*shape, options, bounds).optimize(objective, generations, verbose=False)


def run_pyswarms(
    objective: BatchObjective, dimension_count: int, max_evaluations: int, seed: int, options: dict
) -> None:
    np.random.seed(seed)  # noqa: NPY002 (it has no other seed)
    run_pyswarms_generations(
        objective, (PARTICLE_COUNT, dimension_count), max_evaluations // PARTICLE_COUNT, options
    )


@cache
def make_evosax_swarm(particle_count: int, dimension_count: int) -> tuple[Any, Any]:
    from evosax.algorithms import PSO

    swarm = PSO(particle_count, jnp.zeros(dimension_count))
    return swarm, swarm.default_params


def run_evosax(
    objective: BatchObjective, dimension_count: int, max_evaluations: int, seed: int
) -> None:
    """Runs in float64, like the others. evosax does not support bounds."""
    with jax.enable_x64(True):
        swarm, params = make_evosax_swarm(PARTICLE_COUNT, dimension_count)
        init_key, *keys = jax.random.split(jax.random.key(seed), max_evaluations // PARTICLE_COUNT)
        points = jax.random.uniform(
            init_key, (PARTICLE_COUNT, dimension_count), minval=-5, maxval=5
        )
        state = swarm.init(init_key, points, objective(np.asarray(points)), params)
        for key in keys:
            points, state = swarm.ask(key, state, params)
            state, _ = swarm.tell(key, points, objective(np.asarray(points)), state, params)


def run_cma(
    objective: BatchObjective, dimension_count: int, max_evaluations: int, seed: int
) -> None:
    """One run, with no restart."""
    import cma

    options = {"bounds": [-5, 5], "maxfevals": max_evaluations, "seed": seed, "verbose": -9}
    strategy = cma.CMAEvolutionStrategy(
        np.random.default_rng(seed).uniform(-4, 4, dimension_count), 2, options
    )
    while not strategy.stop():
        strategy.tell(points := strategy.ask(), objective(np.array(points)).tolist())


def run_scipy(
    objective: BatchObjective, dimension_count: int, max_evaluations: int, seed: int
) -> None:
    options = {
        "maxiter": max_evaluations // (15 * dimension_count) - 1,
        "tol": 0,
        "polish": False,
        "rng": seed,
    }
    differential_evolution(
        lambda columns: objective(columns.T),
        [(-5, 5)] * dimension_count,
        vectorized=True,
        updating="deferred",
        **options,
    )


# name: (required module, function)
OPTIMIZERS: dict[str, tuple[str, Callable[..., None]]] = {
    "jaxswarm": ("jaxswarm", run_jaxswarm),
    "constriction": ("jaxswarm", partial(run_jaxswarm, preset="constriction")),
    "pyswarms": ("pyswarms", partial(run_pyswarms, options=PYSWARMS_DOCS)),
    "pyswarms, constricted": ("pyswarms", partial(run_pyswarms, options=CONSTRICTION)),
    "evosax": ("evosax", run_evosax),
    "CMA-ES": ("cma", run_cma),
    "SciPy DE": ("scipy", run_scipy),
}


def compute_error(
    optimize: Callable[..., None], function: int, dimension_count: int, instance: int
) -> float:
    import ioh

    problem = ioh.get_problem(function, instance, dimension_count)
    optimize(
        lambda points: np.array(problem(points.tolist())),
        dimension_count,
        dimension_count * EVALUATIONS_PER_DIMENSION,
        instance,
    )
    return problem.state.current_best.y - problem.optimum.y


def compute_median_errors(
    optimize: Callable[..., None], dimension_count: int, instances: range
) -> np.ndarray:
    jobs = [
        (optimize, function, dimension_count, i) for function in range(1, 25) for i in instances
    ]
    with multiprocessing.get_context("spawn").Pool() as pool:
        return np.median(np.reshape(pool.starmap(compute_error, jobs), (24, -1)), axis=1)


def benchmark_bbob(names: list[str], dimension_counts: list[int], run_count: int) -> None:
    for dimension_count in dimension_counts:
        print(f"\n{dimension_count} dimensions\n")
        print_header(
            "optimiser",
            "jaxswarm lower",
            "equal",
            "higher",
            "higher on",
            "below 1e-8",
            "geometric mean",
        )
        errors_by_name: dict[str, np.ndarray] = {}
        for name in dict.fromkeys(["jaxswarm", *names]):
            module, optimize = OPTIMIZERS[name]
            if not find_spec(module):
                print_row(name, "not installed", *[""] * 5)
                continue
            instances = range(
                FIRST_INSTANCE, FIRST_INSTANCE + min(run_count, MAX_RUNS.get(name, run_count))
            )
            errors = errors_by_name[name] = compute_median_errors(
                optimize, dimension_count, instances
            )
            signs = np.sign(errors_by_name["jaxswarm"] - errors)
            comparison = [np.sum(signs == sign) for sign in (-1, 0, 1)]
            comparison += [" ".join(map(str, np.flatnonzero(signs > 0) + 1))]
            mean_error = np.exp(np.log(errors.clip(1e-8)).mean())
            print_row(
                name,
                *(comparison if name != "jaxswarm" else [""] * 4),
                np.sum(errors < 1e-8),
                f"{mean_error:.1e}",
            )


def compute_rosenbrock(x: Any) -> Any:
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(axis=-1)


def make_evosax_scan(shape: tuple[int, int], generations: int) -> Callable[[], object]:
    """The whole run as one compiled scan, which is evosax's fastest mode."""
    swarm, params = make_evosax_swarm(*shape)

    def run_generation(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        points, state = swarm.ask(key, state, params)
        state, _ = swarm.tell(key, points, compute_rosenbrock(points), state, params)
        return state, state.best_fitness

    @jax.jit
    def run_scan(key: jax.Array) -> jax.Array:
        points = jax.random.uniform(key, shape, minval=-5, maxval=5)
        state = swarm.init(key, points, compute_rosenbrock(points), params)
        return jax.lax.scan(run_generation, state, jax.random.split(key, generations - 1))[1]

    return lambda: np.asarray(run_scan(jax.random.key(0)))


def time_optimizer(name: str, shape: tuple[int, int], generations: int) -> None:
    """Print the first call's seconds, and the median of later ones."""
    if name == "evosax":
        call = make_evosax_scan(shape, generations)
    elif name == "pyswarms":
        run_pyswarms_generations(compute_rosenbrock, (2, 2), 1, CONSTRICTION)  # imports it
        call = partial(
            run_pyswarms_generations, compute_rosenbrock, shape, generations, CONSTRICTION
        )
    else:
        # As a JAX function it runs in float32, as evosax does.
        call = partial(
            minimize,
            lambda x: compute_rosenbrock(jnp.asarray(x)),
            [(-5, 5)] * shape[1],
            shape[0],
            generations,
        )
    start_time = time.perf_counter()
    call()
    first_seconds = time.perf_counter() - start_time
    repeat_count = int(np.clip(9 / first_seconds, 2, 15))
    print(first_seconds, np.median(timeit.repeat(call, number=1, repeat=repeat_count)))


def benchmark_speed() -> None:
    print_header(
        "particles × dimensions", "optimiser", "first call, ms", "warm, ms", "× jaxswarm's"
    )
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    for shape in ("40", "10"), ("1024", "100"):
        times: dict[str, list[float]] = {}
        for name in "jaxswarm", "evosax", "pyswarms":
            if not find_spec(name):
                print_row(" × ".join(shape), name, "not installed", "", "")
                continue
            command = [sys.executable, __file__, "speed", "--worker", name, *shape]
            times[name] = list(
                map(float, subprocess.check_output(command, env=environment).split())
            )
            cells = (f"{1000 * t:,.{1 if t < 0.1 else 0}f}" for t in times[name])
            print_row(
                " × ".join(shape), name, *cells, f"{times[name][1] / times['jaxswarm'][1]:.2f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["bbob", "speed"])
    parser.add_argument("--optimisers", nargs="*", choices=OPTIMIZERS, default=list(OPTIMIZERS))
    parser.add_argument("--dimensions", nargs="+", type=int, default=[5, 20])
    parser.add_argument("--runs", type=int, default=11)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        name, particles, dimensions = arguments.worker
        time_optimizer(name, (int(particles), int(dimensions)), 1000)
    elif arguments.benchmark == "speed":
        benchmark_speed()
    else:
        benchmark_bbob(arguments.optimisers, arguments.dimensions, arguments.runs)


if __name__ == "__main__":
    main()
