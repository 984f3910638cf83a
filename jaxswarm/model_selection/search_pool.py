"""Many whole searches on a pool of workers: their shared context, progress and memory."""

import math
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import clone, config_context, get_config
from sklearn.pipeline import Pipeline

from jaxswarm.evaluation.concurrent_searches import estimate_process_bytes, plan_concurrent_searches
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.evaluation.plan import ProblemShape
from jaxswarm.model_selection import parameters
from jaxswarm.model_selection.problems import Problem, count_samples, name_problem_in_errors
from jaxswarm.model_selection.scorers import ignore_undefined_metrics
from jaxswarm.runtime.batching import round_to_bucket
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.diagnostics import Diagnostic, collect_diagnostics
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.parallel import (
    Job,
    WorkerConfig,
    dry_run_job,
    is_dask,
    open_worker_pool,
    resolve_workers,
)
from jaxswarm.runtime.process_pool import can_start_processes, open_process_pool
from jaxswarm.runtime.progress import LongJobNotice, enclosing_notice
from jaxswarm.search.preprocessed import get_memory_share
from jaxswarm.search.strategies import get_default_swarm

# Jobs are queued this many at a time. Fewer would leave workers idle for longer between queues,
# and more would hold more data.
_QUEUED_JOBS_PER_WORKER = 64
_PROGRESS_INTERVAL = 2.0  # seconds


def find_tuner(estimator: Any) -> tuple[Any, str]:
    """The `SwarmSVC` or `SwarmSVR` in ``estimator``, and the prefix of its fit parameters."""
    if isinstance(estimator, Pipeline):
        name, last_step = estimator.steps[-1]
        tuner, prefix = find_tuner(last_step)
        return tuner, f"{name}__{prefix}"
    if not hasattr(estimator, "scoring_options"):
        message = "estimator must be a SwarmSVC, a SwarmSVR or a Pipeline that ends in one"
        raise InputError(f"{message}; got {type(estimator).__name__}.", "estimator")
    return estimator, ""


def fit_problem(estimator: Any, problem: Problem) -> None:
    _, prefix = find_tuner(estimator)
    params = {"groups": problem.groups, "sample_weight": problem.sample_weight}
    fit_params = {prefix + name: value for name, value in params.items() if value is not None}
    estimator.fit(problem.X, problem.y, **fit_params)


class SharedContext(NamedTuple):
    """The argument of every job. Each worker receives it once."""

    estimator: Any
    X: Any  # None unless all problems share it; otherwise each job carries its own table
    sklearn_config: dict[str, Any]  # workers do not inherit it
    notice: LongJobNotice

    def detach_table(self, problem: Problem) -> Problem:
        """``problem`` as a job carries it."""
        return problem if self.X is None else problem._replace(X=None)

    @contextmanager
    def open_problem(
        self, problem: Problem, is_diagnosed: bool = True
    ) -> Iterator[tuple[Any, Problem, list[Diagnostic]]]:
        """Yield a new estimator, ``problem`` with its table, and the diagnostics of the block."""
        with (
            name_problem_in_errors(problem.problem_index),
            config_context(**self.sklearn_config),
            collect_diagnostics(allow_solves=is_diagnosed) as diagnostics,
        ):
            problem = problem if self.X is None else problem._replace(X=self.X)
            token = enclosing_notice.set(self.notice)
            try:
                yield clone(self.estimator), problem, diagnostics
            finally:
                enclosing_notice.reset(token)


def _estimate_shape(tuner: Any, problems: Sequence[Problem]) -> ProblemShape:
    """About the largest shape of a search, from the sizes of the caller's data."""
    sizes, cv = [], tuner.cv or parameters.DEFAULT_FOLD_COUNT
    for X, y, groups, *_ in problems:
        counts = np.array([sample_count := count_samples(X)])
        if tuner.task_type is TaskType.CLASSIFICATION:
            counts = np.sort(np.unique_counts(np.asarray(y).astype(str)).counts)
        fold_count = cv if isinstance(cv, Integral) else parameters.DEFAULT_FOLD_COUNT
        if hasattr(cv, "get_n_splits"):
            fold_count = cv.get_n_splits(X, y, groups)
        elif isinstance(cv, list):
            fold_count = len(cv)
        row_shape = X.shape[1:] if hasattr(X, "shape") else np.shape(X[0])
        # A sparse table takes memory for its stored entries only.
        width = -(-X.nnz // sample_count) if hasattr(X, "nnz") else math.prod(row_shape)
        sizes.append((math.comb(len(counts), 2), fold_count, counts[-2:].sum(), width, len(y)))
    pairs, folds, pair_size, width, size = (max(int(n), 1) for n in np.max(sizes, axis=0))
    # A CPU's swarm is smaller, but its size hardly matters to a CPU's memory.
    particles = get_default_swarm(2, platform="gpu").n_particles
    if isinstance(tuner.n_particles, Integral):
        particles = max(int(tuner.n_particles), 1)
    pair_size, size, held_out = map(round_to_bucket, (pair_size, size, size // folds))
    return ProblemShape(particles, pairs, folds, pair_size, width, size, held_out)


class SearchPool:
    """Runs jobs that each fit a clone of ``estimator`` to a part of one of ``problems``."""

    def __init__(self, estimator: Any, problems: Sequence[Problem], n_jobs: int | None) -> None:
        is_shared = all(problem.X is problems[0].X for problem in problems)
        config = get_config() | {"enable_metadata_routing": False}
        X = problems[0].X if is_shared else None
        self.context = SharedContext(clone(estimator), X, config, LongJobNotice())
        self._problems, self._workers = problems, resolve_workers(n_jobs)
        self._tuner, _ = find_tuner(self.context.estimator)

    def validate_jobs(self, jobs: Iterable[Job]) -> None:
        """Raise the errors that ``jobs`` would raise before their first solve."""
        for job in jobs:
            dry_run_job(job, self.context)

    def _plan_workers(self, job_count: int) -> WorkerConfig:
        """Also divides the tuner's ``memory_limit`` among the searches on this machine."""
        tuner, workers = self._tuner, self._workers
        if is_dask(workers.backend):
            return workers
        limit = parameters.require_memory_limit(tuner.memory_limit)
        shape = _estimate_shape(tuner, self._problems)
        # With several kernels, a search holds two evaluators.
        grids = tuner.search if isinstance(tuner.search, list | tuple) else [tuner.search]
        has_kernel_grid = any(isinstance(grid, Mapping) and "kernel" in grid for grid in grids)
        evaluator_count = 2 if tuner.kernel == "auto" or has_kernel_grid else 1
        usable_bytes = limit and max(limit // evaluator_count, 1)
        if (
            has_preprocessor := tuner.preprocessor is not None
            or tuner is not self.context.estimator
        ):
            usable_bytes = usable_bytes and get_memory_share(usable_bytes)
        workers = plan_concurrent_searches(
            workers, job_count, shape, tuner.device, usable_bytes, has_preprocessor
        )
        # The tuner's callback must run in the caller's process.
        if tuner.callback is not None or not can_start_processes():
            workers = workers._replace(process_count=0)
        if limit:
            limit -= workers.process_count * estimate_process_bytes(shape)
            tuner.set_params(memory_limit=limit // (workers.n_jobs or 1))
        return workers

    def run_jobs(
        self, jobs: Iterable[Job], count: int, callback: Callable[[], None] | None, verbose: int
    ) -> Generator[Any]:
        """Yield the results of the ``count`` ``jobs`` in order. No job runs during a yield."""
        workers, start_time = self._plan_workers(count), time.perf_counter()
        finish_times, report_time = list[float](), -math.inf
        notice, worker_count = self.context.notice, workers.n_jobs or 1
        notice.search_count = math.ceil(count / worker_count)

        def report_progress() -> None:
            nonlocal report_time
            finish_times.append(seconds := time.perf_counter() - start_time)
            finished_count = len(finish_times)
            notice.search_count = math.ceil((count - finished_count) / worker_count)
            if finished_count >= 4 * worker_count:  # the first half may include compilation
                half = finished_count // 2
                seconds_per_job = (seconds - finish_times[-1 - half]) / half
                notice.report_remaining(seconds_per_job * (count - finished_count))
            is_due = seconds > report_time + _PROGRESS_INTERVAL or finished_count == count
            if is_due and (verbose or self._tuner.verbose):
                report_time = seconds
                print(f"{finished_count:,} of {count:,} searches, {seconds:.0f} s", file=sys.stderr)
            if callback is not None:
                callback()

        queue_size = _QUEUED_JOBS_PER_WORKER * worker_count
        with (
            open_process_pool(workers, count) as wrap_job,
            open_worker_pool(workers, self.context) as map_jobs,
        ):
            for queue in batched(map(wrap_job, jobs), queue_size, strict=False):
                results = [None] * len(queue)
                # Warning filters are global, so they are set here, and not in each thread.
                with (
                    ignore_undefined_metrics(self._tuner.scoring),
                    closing(map_jobs(queue, Deadline())) as outcomes,
                ):
                    for index, result in outcomes:
                        results[index] = result
                        report_progress()
                yield from results
