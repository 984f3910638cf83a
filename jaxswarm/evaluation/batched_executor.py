"""The executor of a GPU, or of several devices: one call trains and scores many candidates.

Concurrent searches submit their calls to a `CallBatcher`, which merges those of equal shapes.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxswarm.evaluation.batch import PROBLEM_AXES, BatchOutput, CandidateBatch, train_and_score
from jaxswarm.evaluation.device_dataset import DeviceDataset
from jaxswarm.evaluation.executor import Executor, SolveRequest, SolveResult, StageRun
from jaxswarm.runtime.call_batcher import CallBatcher
from jaxswarm.runtime.compilation import read_run_clock
from jaxswarm.runtime.concurrency import get_concurrency
from jaxswarm.runtime.devices import Device, device_scope
from jaxswarm.svm.solver import SolverOptions, SolverState

type _Arguments = tuple[DeviceDataset, CandidateBatch, SolverOptions]


def stack_calls(calls: Sequence[_Arguments]) -> _Arguments:
    """The arguments of one call of `train_and_score` that serves all ``calls``."""
    data, batch, options = jax.tree.map(lambda *leaves: np.stack(leaves), *calls)
    # Shared options are equal, but for the work limit.
    by_field = zip(options, PROBLEM_AXES, strict=True)
    return data, batch, SolverOptions(*(a if axis == 0 else a.min() for a, axis in by_field))


def _run_program(
    device: Device, static: dict[str, Any], calls: Sequence[_Arguments], width: int
) -> list[BatchOutput]:
    """`train_and_score` for each of ``calls``, stacked on a problem axis of size ``width``."""
    if width == 1:
        with device_scope(device):
            # One synchronisation for all arrays.
            return [jax.device_get(train_and_score(*calls[0], **static))]
    # A repeated call changes no loop condition, so the order of the calls does not matter.
    arguments = stack_calls([*calls, *[calls[0]] * (width - len(calls))])
    with device_scope(device):
        output = jax.device_get(train_and_score(*arguments, **static))
    # Copies, or a cached warm start would keep the arrays of all problems alive.
    return [jax.tree.map(partial(np.take, indices=i, axis=0), output) for i in range(len(calls))]


class BatchedExecutor(Executor):
    @cached_property
    def _mesh(self) -> Mesh | None:
        return Mesh(np.array(self.devices), "devices") if len(self.devices) > 1 else None

    @cached_property
    def _data(self) -> DeviceDataset:
        """A copy on each device."""
        mesh = self._mesh
        sharding = self.devices[0] if mesh is None else NamedSharding(mesh, PartitionSpec())
        with device_scope(self.devices[0]):
            return jax.device_put(self.prepared.arrays, sharding)

    def _submit_requests(
        self, requests: Sequence[SolveRequest], run: StageRun
    ) -> list[Future[list[SolveResult]]]:
        plan = run.plan
        per_device = -(-len(requests) // plan.shard_count)
        call_count = min(per_device, max(plan.thread_count, -(-per_device // plan.call_size)))
        bounds = [len(requests) * call // call_count for call in range(call_count + 1)]
        # Data that shares calls stays on the host, where it is stacked.
        batcher = get_concurrency().batcher
        data = self.prepared.arrays if batcher else self._data
        return [
            self._pool.submit(self._solve, data, requests[start:end], run, batcher)
            for start, end in pairwise(bounds)
        ]

    def _solve(
        self,
        data: DeviceDataset,
        requests: Sequence[SolveRequest],
        run: StageRun,
        batcher: CallBatcher | None,
    ) -> list[SolveResult]:
        """Call the program until all ``requests`` have stopped and are scored."""
        if run.cancelled.is_set():
            return []
        # Requests are sorted by cost, so they are assigned to the devices round-robin.
        plan, kernel = run.plan, self.prepared.shape.kernel
        lane_count = plan.call_size * plan.shard_count
        request_indices = np.arange(lane_count).reshape(-1, plan.shard_count).T.ravel()
        lanes = np.argsort(request_indices)[: len(requests)].tolist()
        inputs = [(request.candidate, request.make_state()) for request in requests]
        candidate, state = inputs[0]
        padding = candidate, state._replace(is_active=np.zeros_like(state.is_active))
        by_lane = [inputs[index] if index < len(inputs) else padding for index in request_indices]
        candidates = np.array([candidate for candidate, _ in by_lane])
        state = SolverState(*map(np.array, zip(*(state for _, state in by_lane), strict=True)))
        static = {"kernel": kernel, "metric": self.metric, "plan": plan, "mesh": self._mesh}
        run_program = partial(_run_program, self.devices[0], static)
        shapes = [(a.shape, a.dtype) for a in jax.tree.leaves((data, state))]
        branches = run.stage.is_exact, run.metric
        key = self.devices[0], *static.values(), *shapes, *branches
        outputs: dict[int, BatchOutput] = {}
        is_resumed, start_time = False, read_run_clock()
        while (active_count := np.count_nonzero(state.is_active)) and not run.cancelled.is_set():
            options = run.make_options(-(-int(active_count) // plan.shard_count), is_resumed)
            call = data, CandidateBatch(candidates, state), options
            if batcher:
                output = batcher.run_call(run_program, key, call)
            else:
                (output,) = run_program([call], 1)
            state, is_resumed = output.state, True
            for lane in set(lanes) - set(outputs):
                if not state.is_active[lane].any():
                    outputs[lane] = jax.tree.map(itemgetter(lane), output)
        seconds = (read_run_clock() - start_time) / len(requests)
        return [SolveResult(outputs[lane], seconds) for lane in lanes if lane in outputs]
