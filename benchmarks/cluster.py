"""What a Dask cluster costs: the same jobs on threads, and on a worker for each core.

python benchmarks/cluster.py --data DIRECTORY
"""

import argparse
import gc
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
from distributed import Client, LocalCluster
from joblib import cpu_count, parallel_config
from sets import load_splits, print_header, print_row
from tuners import GRID

from jaxswarm import DiagnosisWarning, SwarmSVC, nested_score, score_candidates


def build_jobs(data_directory: Path) -> dict[str, Callable[[], object]]:
    german, satimage = (
        next(load_splits(name, data_directory))[::2] for name in ("german", "satimage")
    )
    points = (axis.ravel() for axis in np.meshgrid(*GRID.values()))
    return {
        "`nested_score`, 19 permutations; german": partial(
            nested_score, SwarmSVC(), *german, n_permutations=19
        ),
        "`score_candidates`, 110; satimage": partial(score_candidates, *satimage, *points),
        "`SwarmSVC.fit`; satimage": partial(SwarmSVC().fit, *satimage),
        "`SwarmSVC.fit`; german": partial(SwarmSVC().fit, *german),
    }


def run_on_cluster(time_job: Callable[[], list[float]]) -> list[float]:
    """The cluster exists only for this call, since even an idle one would slow the threads."""
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    options = {"n_workers": cpu_count(), "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(**options, **loopback) as cluster,
        Client(cluster),
        parallel_config(backend="dask"),
    ):
        return time_job()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--jobs", nargs="+", type=int, help="by index in the table, from 0")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DiagnosisWarning)
    jobs = list(build_jobs(arguments.data).items())
    print_header("job", "threads: first, s", "warm", "cluster: first, s", "warm", "overhead")
    for name, job in [jobs[i] for i in arguments.jobs] if arguments.jobs else jobs:
        jax.clear_caches()
        time_twice = partial(timeit.repeat, job, gc.enable, repeat=2, number=1)
        local, remote = time_twice(), run_on_cluster(time_twice)
        times = (f"{seconds:#.3g}".rstrip(".") for seconds in local + remote)
        print_row(name, *times, f"{remote[1] / local[1] - 1:+.0%}")


if __name__ == "__main__":
    main()
