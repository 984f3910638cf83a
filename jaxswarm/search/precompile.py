"""Filling the executable cache with every program that an RBF model on a CPU can need."""

import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from multiprocessing import get_context

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.chunks import OPPONENT_CAPACITIES
from jaxswarm.evaluation.dataset import Dataset, TaskType
from jaxswarm.evaluation.evaluator import CandidateEvaluator, EvaluatorConfig
from jaxswarm.evaluation.folds import CrossValidation, build_validation_folds
from jaxswarm.evaluation.metrics import Metric
from jaxswarm.evaluation.plan import CAPACITIES, NEWTON_CAPACITIES
from jaxswarm.evaluation.schedule import NEWTON, SCREEN, Stage
from jaxswarm.runtime.concurrency import get_core_count
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.search.strategies import get_default_swarm
from jaxswarm.search.swarm_programs import create_swarm, update_swarm
from jaxswarm.svm.config import SolverConfig
from jaxswarm.svm.working_set import list_working_set_sizes

_MAX_PROCESSES = 8  # each needs about a gigabyte


def _run_stage(sample_count: int, class_count: int, stage: Stage, free_count: int = 0) -> None:
    """Start ``stage`` on generated samples, and take no step. One class means a regression."""
    indices, weights = np.arange(sample_count), np.ones(sample_count)
    task_type = TaskType.CLASSIFICATION if class_count > 1 else TaskType.REGRESSION
    targets = indices % class_count if class_count > 1 else np.sin(indices)
    dataset = Dataset(
        task_type, indices[:, None] / sample_count, targets, weights, targets, indices
    )
    metric = Metric("r2" if dataset.is_regression else "accuracy", class_count)
    splits = [(indices[1:], indices[:1])]
    cv = CrossValidation(
        dataset, splits, build_validation_folds(targets, weights, splits, metric), metric
    )
    evaluator = CandidateEvaluator.create(cv, EvaluatorConfig(tol=1e-3, device="cpu:0"))
    start = evaluator.warm_starts.make_cold_start(Candidate(1.0))
    evaluator.start_stage(stage, start._replace(free_counts=(free_count, free_count)), Deadline())
    if class_count > 2:  # only support vectors need the program that multiplies them
        list(evaluator.screen([start.candidate], Deadline()))


def _run_swarm(parameter_count: int, sample_count: int) -> None:
    config, box = get_default_swarm(parameter_count, sample_count), np.ones((parameter_count, 2))
    points = np.ones((config.n_particles, parameter_count))
    update_swarm(create_swarm(0, box, len(points), points), [0.0] * len(points), config.rule)


def _list_jobs() -> Iterator[Callable[[], None]]:
    """The slowest first, so that the processes end together."""
    solver = SolverConfig()
    for capacity in reversed(CAPACITIES):
        sizes = list_working_set_sizes(capacity, solver.newton_working_sets)
        for class_count in (2, 1):
            yield partial(_run_stage, capacity, class_count, SCREEN)
        for size in sizes if capacity in NEWTON_CAPACITIES else ():
            yield partial(_run_stage, capacity, 2, NEWTON, size * 2 // 3)
    for opponent_count in OPPONENT_CAPACITIES:
        yield partial(_run_stage, 2 * (opponent_count + 1), opponent_count + 1, SCREEN)
    for parameter_count, sample_count in (2, 0), (2, CAPACITIES[-1]), (3, 0):
        yield partial(_run_swarm, parameter_count, sample_count)


def precompile_programs(on_progress: Callable[[int, int], None]) -> None:
    """``on_progress`` takes the counts of finished jobs and of all jobs."""
    # Processes, since tracing holds the GIL. Ctrl-C reaches them too, and must not print there.
    ignore_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    process_count = min(get_core_count(), _MAX_PROCESSES)
    pool = ProcessPoolExecutor(process_count, get_context("spawn"), ignore_interrupts)
    try:
        futures = [pool.submit(job) for job in _list_jobs()]
        for count, future in enumerate(as_completed(futures), 1):
            future.result()
            on_progress(count, len(futures))
    finally:
        pool.terminate_workers()
