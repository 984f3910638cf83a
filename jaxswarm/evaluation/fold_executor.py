"""The executor for folds that each have their own samples, as after a preprocessor."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from typing import cast

import numpy as np

from jaxswarm.evaluation.batch import BatchOutput, SolutionStats
from jaxswarm.evaluation.batched_executor import BatchedExecutor
from jaxswarm.evaluation.chunks import pad_to
from jaxswarm.evaluation.dataset import Dataset, Subsample
from jaxswarm.evaluation.evaluator import CandidateEvaluator, EvaluatorConfig
from jaxswarm.evaluation.executor import Executor, SolveRequest, SolveResult, StageRun
from jaxswarm.evaluation.folds import CrossValidation, Split, build_validation_folds
from jaxswarm.evaluation.metrics import Metric
from jaxswarm.evaluation.plan import estimate_peak_bytes, get_chunk_shape, get_gpu_memory_budget
from jaxswarm.evaluation.subsample import subsample_rows
from jaxswarm.evaluation.validation import score_decisions
from jaxswarm.runtime.call_batcher import CallBatcher
from jaxswarm.runtime.concurrency import get_concurrency
from jaxswarm.svm.solver import SolverState

_HUGE_PAGE_BYTES = 2**21  # Linux may allocate a store in these units
_MAX_FOLDS_PER_CALL = 64  # each needs a thread


def create_fold_executor(
    dataset: Dataset, split: Split, config: EvaluatorConfig, training_fraction: float = 1.0
) -> Executor:
    """An executor of one split. Its scores are not used, so it has the cheapest metric."""
    name = "neg_mean_squared_error" if dataset.is_regression else "accuracy"
    metric = Metric(name, dataset.class_count)
    folds = build_validation_folds(dataset.targets, dataset.weights, [split], metric)
    cv = CrossValidation(dataset, [split], folds, metric)
    if training_fraction < 1:
        cv = cv.replace_dataset(subsample=Subsample(split[0], np.ones(dataset.class_count)))
        cv = subsample_rows(cv, round(training_fraction * len(split[0])))
    return CandidateEvaluator.create(cv, config).executor


def estimate_store_bytes(row_count: int, stride: int) -> int:
    return 8 * row_count * stride + _HUGE_PAGE_BYTES


def estimate_executor_bytes(executor: Executor) -> int:
    """The memory that an idle ``executor`` holds."""
    shape, store = executor.prepared.shape, executor.prepared.arrays.store
    return estimate_store_bytes(shape.samples, int(store.stride)) + 2 * shape.solution_bytes


class _JoinedFuture(Future[list[SolveResult]]):
    """The same requests' results on all folds. The waiting thread joins them."""

    def __init__(
        self,
        parts: Sequence[Future[list[SolveResult]]],
        join: Callable[[Sequence[SolveResult]], SolveResult],
    ) -> None:
        super().__init__()
        self._parts, self._join = parts, join

    def result(self, timeout: float | None = None) -> list[SolveResult]:
        if wait(self._parts, timeout).not_done:
            raise TimeoutError
        return list(map(self._join, zip(*(part.result() for part in self._parts), strict=True)))


def _select_fold(request: SolveRequest, fold: int, size: int) -> SolverState:
    """The initial state of ``request`` on one fold, whose class pairs have ``size`` samples."""
    used = slice(None), slice(fold, fold + 1), slice(size)
    return SolverState(*(array[used[: array.ndim]] for array in request.make_state()))


def _join_folds(parts: Iterable[np.ndarray], size: int) -> np.ndarray:
    """(pairs, folds, ``size``) or (pairs, folds). Arrays (pairs,) are reduced to their maximum."""
    arrays = list(parts)
    if arrays[0].ndim == 1:
        return np.maximum.reduce(arrays)
    if arrays[0].ndim == 3:
        arrays = [a if a.shape[2] == size else pad_to(a, (len(a), 1, size)) for a in arrays]
    return np.concatenate(arrays, axis=1)


class FoldwiseExecutor(Executor):
    """Runs an executor for each fold of ``cv`` on one pool, and scores their decisions together.

    Its ``prepared`` is the largest fold's, with a shape and statistics that cover all folds. On a
    GPU, the folds are the problem axis of one call, as far as ``memory_limit`` allows.
    """

    def __init__(
        self, executors: Sequence[Executor], cv: CrossValidation, memory_limit: int | None
    ) -> None:
        largest = max(executors, key=lambda executor: executor.prepared.shape.pair_samples)
        max_norm = max(executor.prepared.stats.max_squared_norm for executor in executors)
        prepared = largest.prepared._replace(
            shape=largest.prepared.shape._replace(folds=len(executors)),
            stats=largest.prepared.stats._replace(max_squared_norm=max_norm),
        )
        super().__init__(prepared, cv.metric, largest.devices, largest.plan)
        self._executors, self._folds = executors, cv.folds
        self._folds_per_call = 1
        # Concurrent searches merge their calls with each other's instead.
        if not self.plan.is_chunked and get_concurrency().batcher is None:
            budget = min(get_gpu_memory_budget(self.devices), memory_limit or math.inf)
            max_count = int(budget // estimate_peak_bytes(largest.prepared.shape, self.plan))
            self._folds_per_call = min(len(executors), max_count, _MAX_FOLDS_PER_CALL)

    def _submit_requests(
        self, requests: Sequence[SolveRequest], run: StageRun
    ) -> list[Future[list[SolveResult]]]:
        # One call at a time for each fold, so that a deadline drops only the last candidates.
        shape, futures = self.prepared.shape, list[Future[list[SolveResult]]]()
        size = run.plan.call_size * run.plan.shard_count
        if run.plan.is_chunked:
            size = max(get_chunk_shape(shape, run.plan.solver).problems // shape.pairs, 1)
        requests = [r._replace(make_state=cache(r.make_state)) for r in requests]
        for batch in batched(requests, size, strict=False):
            if self._folds_per_call > 1:
                futures.append(self._pool.submit(self._solve_stacked_folds, batch, run))
                continue
            by_fold = [self._submit_fold(fold, batch, run) for fold in range(len(self._executors))]
            futures += [_JoinedFuture(parts, self._join) for parts in zip(*by_fold, strict=True)]
        return futures

    def _restrict_to_fold(
        self, fold: int, requests: Sequence[SolveRequest], run: StageRun
    ) -> tuple[list[SolveRequest], StageRun]:
        executor = self._executors[fold]
        size = executor.prepared.shape.pair_samples
        plan = run.plan.replace_solver(store_layouts=executor.plan.solver.store_layouts)
        requests = [r._replace(make_state=partial(_select_fold, r, fold, size)) for r in requests]
        return requests, run._replace(plan=replace(plan, thread_count=1))

    def _submit_fold(
        self, fold: int, requests: Sequence[SolveRequest], run: StageRun
    ) -> list[Future[list[SolveResult]]]:
        executor = self._executors[fold]
        executor._pool = self._pool
        return executor._submit_requests(*self._restrict_to_fold(fold, requests, run))

    def _solve_stacked_folds(
        self, requests: Sequence[SolveRequest], run: StageRun
    ) -> list[SolveResult]:
        """Each fold runs in its own thread, and a `CallBatcher` merges calls of equal shapes."""

        def solve_fold(batcher: CallBatcher, fold: int) -> list[SolveResult]:
            executor = cast(BatchedExecutor, self._executors[fold])
            try:
                arguments = self._restrict_to_fold(fold, requests, run)
                return executor._solve(executor.prepared.arrays, *arguments, batcher)
            finally:
                batcher.remove_job()

        by_fold, start_time = list[list[SolveResult]](), time.perf_counter()
        for folds in batched(range(len(self._executors)), self._folds_per_call, strict=False):
            batcher = CallBatcher(len(folds), self._folds_per_call)
            with ThreadPoolExecutor(len(folds)) as pool:
                by_fold += pool.map(partial(solve_fold, batcher), folds)
        if run.cancelled.is_set():
            return []
        seconds = (time.perf_counter() - start_time) / len(requests)
        return [self._join(parts)._replace(seconds=seconds) for parts in zip(*by_fold, strict=True)]

    def _join(self, results: Sequence[SolveResult]) -> SolveResult:
        states, stats, validations = zip(*(result.output for result in results), strict=True)
        join = partial(_join_folds, size=self.prepared.shape.pair_samples)
        state = SolverState(*map(join, zip(*states, strict=True)))
        decisions = _join_folds((v.decisions for v in validations), self._folds.weights.shape[1])
        with np.errstate(all="ignore"):  # an overflow is reported through the solver's status
            validation = score_decisions(decisions, state.kkt_violation, self._folds, self.metric)
        output = BatchOutput(state, SolutionStats(*map(join, zip(*stats, strict=True))), validation)
        return SolveResult(output, sum(result.seconds for result in results))
