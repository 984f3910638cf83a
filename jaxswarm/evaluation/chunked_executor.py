"""The executor of a CPU: each core takes one chunk of candidates, pairs and folds at a time.

A block then stays in the core's cache, and no solve waits for a slower one.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import cached_property
from itertools import batched, product
from threading import Lock

import jax
import numpy as np

from jaxswarm.evaluation.batch import (
    BatchOutput,
    SolutionStats,
    TrainingConfig,
    get_single_pair_decisions,
)
from jaxswarm.evaluation.chunks import (
    compute_validation_decisions,
    pad_to,
    split_range,
    train_chunk,
)
from jaxswarm.evaluation.device_dataset import DeviceDataset, PairData
from jaxswarm.evaluation.executor import Executor, SolveRequest, SolveResult, StageRun
from jaxswarm.evaluation.plan import get_chunk_shape, get_fold_step
from jaxswarm.evaluation.validation import score_decisions
from jaxswarm.runtime.compilation import read_run_clock
from jaxswarm.runtime.devices import device_scope
from jaxswarm.svm.kernel import Kernel
from jaxswarm.svm.solver import SolverState

type _Chunk = tuple[slice, slice]  # of a group's class pairs, and of folds
type _ResultFuture = Future[list[SolveResult]]


class _Group:
    """Requests whose class pairs form one list of problems, which is cut into chunks.

    The thread that finishes the last chunk scores the candidates.
    """

    def __init__(
        self,
        members: Sequence[tuple[SolveRequest, _ResultFuture]],
        problems: Sequence[slice],
        folds: Sequence[slice],
    ) -> None:
        self.requests, self.futures = zip(*members, strict=True)
        self.chunks, self.fold_chunk_count = list(product(problems, folds)), len(folds)
        self.outputs: list[list[np.ndarray]] = [[]] * len(self.chunks)
        self.lock, self.seconds = Lock(), 0.0

    @cached_property
    def initial_state(self) -> SolverState:
        states = [request.make_state() for request in self.requests]
        return SolverState(*map(np.concatenate, zip(*states, strict=True)))


def _join_chunks(parts: Sequence[np.ndarray], fold_chunk_count: int) -> np.ndarray:
    """One array (pairs, …). Where it has no axis of folds, it is their maximum."""
    if len(parts) == 1:
        return parts[0].copy()  # a view would keep the padding alive
    rows = batched(parts, fold_chunk_count, strict=True)
    if parts[0].ndim == 1:
        return np.concatenate([np.maximum.reduce(row) for row in rows])
    return np.concatenate([row[0] if len(row) == 1 else np.concatenate(row, 1) for row in rows])


class ChunkedExecutor(Executor):
    @cached_property
    def _data(self) -> DeviceDataset:
        """The device shares the store's memory, so its unused pages are never touched."""
        arrays = self.prepared.arrays
        with device_scope(self.devices[0]):
            return arrays._replace(store=jax.device_put(arrays.store, self.devices[0]))

    def _submit_requests(
        self, requests: Sequence[SolveRequest], run: StageRun
    ) -> list[_ResultFuture]:
        shape, data, thread_count = self.prepared.shape, self._data, run.plan.thread_count
        sizes = get_chunk_shape(shape, run.plan.solver)
        futures: list[_ResultFuture] = [Future() for _ in requests]
        queue, group_count = list(zip(requests, futures, strict=True)), len(requests)
        if shape.pairs <= sizes.problems and not run.deadline.is_finite:
            # Large C is slow, so it starts first, and each group gets a share of it.
            queue.sort(key=lambda member: -member[0].candidate.C)
        if group_size := sizes.problems // shape.pairs:
            group_count = min(
                thread_count * -(-len(queue) // (group_size * thread_count)), len(queue)
            )
        folds = split_range(shape.folds, get_fold_step(shape, run.plan.solver, len(requests)))
        for start in range(group_count):
            members = queue[start::group_count]
            group = _Group(members, split_range(len(members) * shape.pairs, sizes.problems), folds)
            for index in range(len(group.chunks)):
                self._pool.submit(self._run_chunk, data, group, index, run)
        return futures

    def _run_chunk(self, data: DeviceDataset, group: _Group, index: int, run: StageRun) -> None:
        try:
            with run.call_slots, device_scope(self.devices[0]):
                start_time = read_run_clock()
                outputs = self._solve_chunk(data, group, group.chunks[index], run)
                with group.lock:
                    group.outputs[index] = outputs
                    group.seconds += read_run_clock() - start_time
                    is_last = all(group.outputs)
                if is_last and not run.cancelled.is_set():
                    results = self._score_group(data, group, run)
                    for future, result in zip(group.futures, results, strict=True):
                        future.set_result([result])
        except BaseException as error:
            for future in group.futures:
                with suppress(InvalidStateError):  # another chunk has failed too
                    future.set_exception(error)

    def _solve_chunk(
        self, data: DeviceDataset, group: _Group, chunk: _Chunk, run: StageRun
    ) -> list[np.ndarray]:
        """The fields of ``chunk``'s `SolverState` and `SolutionStats`; none if it is cancelled."""
        if run.cancelled.is_set():
            return []
        shape, solver = self.prepared.shape, run.plan.solver
        # Newton's method spends its time in factorisations, so one program serves both tasks.
        has_l1_term = self.metric.is_regression or solver.use_newton
        config, sizes = (
            TrainingConfig(shape.kernel, has_l1_term, solver),
            get_chunk_shape(shape, solver),
        )
        with group.lock:
            state = group.initial_state
        state = SolverState(*(pad_to(array[chunk[: array.ndim]], sizes) for array in state))
        owners, pairs = np.divmod(np.arange(chunk[0].start, chunk[0].stop), shape.pairs)
        values = np.array([group.requests[owner].candidate for owner in owners.tolist()])
        by_pair = (pad_to(array[pairs], sizes[::2]) for array in data.pairs[:3])
        by_fold = (pad_to(array[pairs, chunk[1]], sizes) for array in data.pairs[3:])
        problems = pad_to(values, (sizes.problems, values.shape[1])), PairData(*by_pair, *by_fold)
        is_resumed = False
        while active_count := int(np.count_nonzero(np.asarray(state.is_active))):
            if run.cancelled.is_set():
                return []
            # After the deadline, all pairs together get the work of one call.
            active_count = shape.pairs if run.deadline.is_expired else active_count
            options, is_resumed = run.make_options(active_count, is_resumed), True
            state, stats = train_chunk(data.store, problems, state, options, config=config)
        used = *(slice(part.stop - part.start) for part in chunk), slice(shape.pair_samples)
        return [array[used[: array.ndim]] for array in map(np.asarray, (*state, *stats))]

    def _score_group(
        self, data: DeviceDataset, group: _Group, run: StageRun
    ) -> Iterator[SolveResult]:
        shape, solver, state_size = self.prepared.shape, run.plan.solver, len(SolverState._fields)
        by_field = zip(*group.outputs, strict=True)
        fields = [_join_chunks(parts, group.fold_chunk_count) for parts in by_field]
        for request, pairs in zip(
            group.requests, split_range(len(fields[0]), shape.pairs), strict=True
        ):
            start_time, arrays = read_run_clock(), [field[pairs] for field in fields]
            state, stats = SolverState(*arrays[:state_size]), SolutionStats(*arrays[state_size:])
            with np.errstate(all="ignore"):  # the solver's status reports an overflow
                if data.pair_positions.size:
                    decisions = get_single_pair_decisions(data, state)
                else:
                    kernel = Kernel(shape.kernel, *np.array(request.candidate.kernel_params))
                    decisions = compute_validation_decisions(
                        data, kernel, state, run.stage.is_exact, solver.for_products()
                    )
                result = score_decisions(decisions, state.kkt_violation, data.folds, self.metric)
            seconds = group.seconds / len(group.requests) + read_run_clock() - start_time
            yield SolveResult(BatchOutput(state, stats, result), seconds)
