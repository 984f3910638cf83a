"""Time `fit_batch` and a permutation test against another version's loop, on generated data.

python benchmarks/batches.py --baseline DIRECTORY    # the source tree of that version

Each version runs in a new process with its default cache: run `jaxswarm precompile` first. A job
is timed as its process's first, and again once every program is loaded.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
lazy from sets import print_header, print_row  # it imports modules that a baseline may lack

import jaxswarm

TEST_ROWS = 200

type Problem = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def generate_problem(seed: int, row_count: int | None = None) -> Problem:
    """Training features and labels of 100 to 300 rows, and test features and labels."""
    rng = np.random.default_rng(seed)
    count, feature_count = row_count or int(rng.integers(100, 301)), 20
    X, y = make_classification(
        count + TEST_ROWS,
        feature_count,
        n_informative=int(rng.integers(2, 10)),
        flip_y=rng.uniform(0, 0.2),
        random_state=seed,
    )
    return X[:count], y[:count], X[count:], y[count:]


def time_fits(problem_count: int) -> tuple[float, str]:
    problems = [generate_problem(seed) for seed in range(problem_count)]
    tables, targets, *_ = zip(*problems, strict=True)
    start_time = time.perf_counter()
    if hasattr(jaxswarm, "fit_batch"):
        models = jaxswarm.fit_batch(jaxswarm.SwarmSVC(), tables, targets)
    else:
        models = [jaxswarm.SwarmSVC().fit(X, y) for X, y, *_ in problems]
    seconds = time.perf_counter() - start_time
    scores = [model.score(*problem[2:]) for model, problem in zip(models, problems, strict=True)]
    return seconds, f"test {np.mean(scores):.4f}"


def time_permutation_test(permutation_count: int) -> tuple[float, str]:
    X, y, *_ = generate_problem(0, row_count=150)
    start_time = time.perf_counter()
    result = jaxswarm.nested_score(jaxswarm.SwarmSVC(), X, y, n_permutations=permutation_count)
    scores = (
        f"{result.mean:.3f}, null {result.permutation_scores.mean():.3f}, p {result.p_value:.2g}"
    )
    return time.perf_counter() - start_time, scores


JOBS = {"problems": time_fits, "permutations": time_permutation_test}


def run_version(source: Path, job: str, size: int, run_count: int) -> list[tuple[float, str]]:
    command = [sys.executable, __file__, "--worker", job, f"--{job}={size}", f"--runs={run_count}"]
    environment = os.environ | {"PYTHONPATH": str(source)}
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(process.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="DIRECTORY")
    parser.add_argument("--problems", type=int, default=200, help="0 skips this job")
    parser.add_argument("--permutations", type=int, default=99, help="0 skips this job")
    parser.add_argument("--runs", type=int, default=2, help="1 skips the warm run")
    parser.add_argument("--worker", choices=JOBS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sizes = {job: size for job in JOBS if (size := getattr(arguments, job))}
    if job := arguments.worker:
        warnings.simplefilter("ignore")
        print(json.dumps([JOBS[job](sizes[job]) for _ in range(arguments.runs)]))
        return
    if arguments.baseline is None:
        parser.error("--baseline is required")
    print_header("job", "run", "baseline, s", "this, s", "ratio", "baseline's score", "this score")
    for job, size in sizes.items():
        sources = arguments.baseline, Path(__file__).parents[1]
        runs = zip(*(run_version(s, job, size, arguments.runs) for s in sources), strict=True)
        for index, ((before, old_score), (after, new_score)) in enumerate(runs):
            times = (f"{value:.2f}" for value in (before, after, before / after))
            print_row(f"{size} {job}", "warm" if index else "first", *times, old_score, new_score)


if __name__ == "__main__":
    main()
