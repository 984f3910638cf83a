"""Running a strategy in other processes. A job is a whole search, or a list of candidates.

A list is split among the workers, and each part returns its trials and best solution. A swarm is
sequential, so one worker runs it. That worker pauses at intervals and returns its checkpoint state,
which drives progress, checkpoints and Ctrl-C, and from which a killed worker's job restarts.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import NamedTuple

from jaxswarm.evaluation.evaluator import CandidateEvaluator, EvaluatorConfig
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.trial import Trial
from jaxswarm.evaluation.trial_cache import CheckpointState, TrialCache
from jaxswarm.evaluation.warm_start import Solution
from jaxswarm.runtime.concurrency import concurrency_scope, get_concurrency
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.devices import format_devices, serialize_device_spec
from jaxswarm.runtime.parallel import MapFunction, WorkerConfig, open_worker_pool
from jaxswarm.search import strategies
from jaxswarm.search.checkpoint import MAX_SAVE_OVERHEAD
from jaxswarm.search.preprocessed import create_evaluator
from jaxswarm.search.racing import find_best_trial
from jaxswarm.search.strategies import ListStrategy, Progress, SearchContext, Strategy

# Candidates differ in cost. With several jobs each, workers finish at about the same time.
_JOBS_PER_WORKER = 4
_MAX_BATCHES_PER_JOB = 8  # bounds the work between two progress reports or checkpoints
_MIN_PAUSE_INTERVAL, _MAX_PAUSE_INTERVAL = 5.0, 60.0  # seconds
# Of a time limit. Each resumption divides the remaining time again, so pauses stop early.
_PAUSING_TIME_FRACTION, _JOB_TIME_FRACTION, _WAIT_TIME_FRACTION = 0.25, 0.85, 0.9


class _JobOutput(NamedTuple):
    result: strategies.StrategyResult | None  # None after a pause, or if the job started too late
    new_state: CheckpointState  # the trials that the job has added, and its warm starts
    latest_trials: Sequence[Trial] = ()
    progress: Sequence[Progress] = ()  # from the start of the search
    seconds: float = 0.0  # of searching


class _SearchPaused(Exception):
    pass


def _run_job(
    strategy: Strategy,
    state: CheckpointState,
    deadline: Deadline,
    pause_interval: float,
    shared: tuple[CrossValidation, EvaluatorConfig],
) -> _JobOutput:
    if deadline.is_expired:
        return _JobOutput(None, CheckpointState(solutions=state.solutions))
    is_list, concurrency = isinstance(strategy, ListStrategy), get_concurrency()
    # A swarm is its call's only job, so it may use all cores of the worker's machine.
    with concurrency_scope(concurrency if is_list else concurrency._replace(on_machine=1)):
        evaluator = create_evaluator(*shared)
    start_time, result, progress = time.perf_counter(), None, list[Progress]()

    def pause_if_due(_: CheckpointState) -> None:
        if time.perf_counter() - start_time > pause_interval:
            raise _SearchPaused

    evaluator.attach_trial_cache(cache := TrialCache(state, pause_if_due))
    with suppress(_SearchPaused):
        result = strategy.run(SearchContext(evaluator, deadline, progress.append))
    solutions = tuple(evaluator.warm_starts.solutions.values())
    solutions = _filter_best(solutions, result.trials) if is_list and result else solutions
    new_state = CheckpointState(cache.state.trials[len(state.trials) :], solutions)
    latest_trials = list(evaluator.latest_trials.values())
    return _JobOutput(result, new_state, latest_trials, progress, time.perf_counter() - start_time)


def _filter_best(solutions: Sequence[Solution], trials: Sequence[Trial]) -> tuple[Solution, ...]:
    """The solution of the best trial, from which the refit starts."""
    best = find_best_trial(trials).candidate
    return tuple(solution for solution in solutions if solution.candidate == best)


def _run_swarm(
    strategy: Strategy, context: SearchContext, state: CheckpointState, map_jobs: MapFunction
) -> strategies.StrategyResult:
    fractions = _PAUSING_TIME_FRACTION, _JOB_TIME_FRACTION, _WAIT_TIME_FRACTION
    pausing, job_deadline, wait_deadline = map(context.deadline.create_child, fractions)
    interval, reported_count = _MIN_PAUSE_INTERVAL, 0
    while not job_deadline.is_expired:
        start_time = time.perf_counter()
        interval = interval if interval < pausing.remaining_seconds else math.inf
        job = partial(_run_job, strategy, state, job_deadline, interval)
        ((_, (result, new, latest, progress, seconds)),) = map_jobs([job], wait_deadline)
        overhead = time.perf_counter() - start_time - seconds  # it includes any time in a queue
        interval = max(min(overhead / MAX_SAVE_OVERHEAD, _MAX_PAUSE_INTERVAL), _MIN_PAUSE_INTERVAL)
        state = state._replace(trials=state.trials + new.trials, solutions=new.solutions)
        context.evaluator.import_results(new, latest)
        for report in progress[reported_count:]:
            context.callback(report)
        reported_count = len(progress)
        if result is not None:
            return result
    raise TimeoutError


def _run_list(
    strategy: ListStrategy,
    context: SearchContext,
    state: CheckpointState,
    map_jobs: MapFunction,
    worker_count: int,
) -> strategies.StrategyResult:
    (evaluator, deadline, _), fractions = context, (_JOB_TIME_FRACTION, _WAIT_TIME_FRACTION)
    job_deadline, wait_deadline = map(deadline.create_child, fractions)
    queue, batch_size = strategy.get_queue(deadline), evaluator.config.batch_size
    size = math.ceil(len(queue) / (_JOBS_PER_WORKER * worker_count))
    # A job races its own candidates, which eliminates none if it has only one.
    size = max(min(size, _MAX_BATCHES_PER_JOB * batch_size), 1 if strategy.is_exact else batch_size)
    jobs, cached = [], {candidate: list[Trial]() for candidate in queue}
    for trial in state.trials:
        cached.get(trial.candidate, []).append(trial)
    for candidates in batched(queue, size, strict=False):
        part = strategy._replace(candidates=candidates)
        part_state = CheckpointState(tuple(trial for c in candidates for trial in cached[c]))
        jobs.append(partial(_run_job, part, part_state, job_deadline, math.inf))
    trials, solutions = list[Trial](), state.solutions
    with suppress(TimeoutError):
        for _, (result, new_state, latest, *_) in map_jobs(jobs, wait_deadline):
            if result is not None:
                trials += result.trials
                solutions = _filter_best(solutions + new_state.solutions, trials)
                evaluator.import_results(new_state._replace(solutions=solutions), latest)
                context.report_progress(trials, len(queue))
    if not trials:
        raise TimeoutError
    return context.finish_search(strategy.collect_result(trials, batch_size))


def get_device_name(evaluator: CandidateEvaluator, workers: WorkerConfig) -> str:
    return format_devices(*evaluator.executor.devices) if workers.backend is None else "workers"


def run_strategy(
    strategy: Strategy,
    evaluator: CandidateEvaluator,
    workers: WorkerConfig,
    deadline: Deadline,
    callback: Callable[[Progress], None] = lambda progress: None,
) -> strategies.StrategyResult:
    """Run ``strategy`` on ``evaluator`` or, under a process backend, on copies of it."""
    context = SearchContext(evaluator, deadline, callback)
    if workers.backend is None:
        return strategy.run(context)
    config = replace(evaluator.config, device=serialize_device_spec(evaluator.config.device))
    state = evaluator.trial_cache.state if evaluator.trial_cache else CheckpointState()
    state = state._replace(solutions=tuple(evaluator.warm_starts.solutions.values()))
    try:
        with open_worker_pool(workers, (evaluator.cv, config)) as map_jobs:
            if isinstance(strategy, ListStrategy):
                return _run_list(strategy, context, state, map_jobs, workers.n_jobs or 1)
            return _run_swarm(strategy, context, state, map_jobs)
    except TimeoutError:
        if evaluator.latest_trials:
            return strategies.finalize_partial_search(evaluator, deadline, "time_limit")
        # The workers are busy with other jobs.
        return strategy.run(context)._replace(stop_reason="time_limit")
