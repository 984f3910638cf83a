"""`Executor`: runs a stage as short calls on worker threads, until its candidates have stopped.

The caller only waits, so Ctrl-C and a deadline take effect at once.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event, Semaphore
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.batch import BatchOutput
from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.device_dataset import PreparedDataset
from jaxswarm.evaluation.metrics import Metric
from jaxswarm.evaluation.plan import BatchPlan
from jaxswarm.evaluation.schedule import Stage
from jaxswarm.evaluation.warm_start import transfer_coefficients
from jaxswarm.runtime.concurrency import wait_for_result
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.devices import Device
from jaxswarm.svm.solver import SolverOptions, SolverState


class SolveRequest(NamedTuple):
    candidate: Candidate  # with C and epsilon divided by the target's scale
    make_state: Callable[[], SolverState]  # deferred until the call starts, to save memory


class SolveResult(NamedTuple):
    output: BatchOutput
    seconds: float  # its share of the calls that it was in


class StageRun(NamedTuple):
    """What all calls for one `Executor.run_stage` share."""

    stage: Stage
    plan: BatchPlan
    metric: Metric
    deadline: Deadline
    cancelled: Event
    call_slots: Semaphore  # a stage may allow fewer concurrent calls than there are threads

    def make_options(self, active_count: int, is_resumed: bool) -> SolverOptions:
        """For a call that divides its work among ``active_count`` solves."""
        # After the deadline, a screening solve only updates its scores.
        is_truncated = is_resumed and self.deadline.is_expired and not self.stage.is_exact
        return SolverOptions(
            tolerance=np.float64(self.stage.tolerance),
            is_exact=np.bool_(self.stage.is_exact),
            is_regression=np.bool_(self.metric.is_regression),
            is_ranking=np.bool_(self.metric.is_ranking),
            max_steps=np.int32(0 if is_truncated else self.stage.max_steps),
            max_work=np.float64(self.plan.solver.work_per_call / active_count),
        )


class Executor:
    """Runs stages on one dataset. A subclass divides a stage's requests into calls."""

    def __init__(
        self, prepared: PreparedDataset, metric: Metric, devices: Sequence[Device], plan: BatchPlan
    ) -> None:
        self.prepared, self.metric, self.devices, self.plan = prepared, metric, devices, plan
        # Its threads start on first use, and end when the executor is garbage-collected.
        self._pool = ThreadPoolExecutor(plan.thread_count)

    def _submit_requests(
        self, requests: Sequence[SolveRequest], run: StageRun
    ) -> list[Future[list[SolveResult]]]:
        """Futures of the results of ``requests``, in their order."""
        raise NotImplementedError

    def import_coefficients(self, coefficients: np.ndarray, source: Executor) -> np.ndarray:
        """A warm start from the ``coefficients`` of ``source``, which trains on other rows."""
        return transfer_coefficients(coefficients, source.prepared, self.prepared)

    def run_stage(
        self,
        requests: Sequence[SolveRequest],
        stage: Stage,
        plan: BatchPlan,
        deadline: Deadline,
        require_result: bool = False,
    ) -> Iterator[SolveResult]:
        """Yield the results of ``requests`` in order, until ``deadline``.

        With ``require_result``, the first call's requests are scored even after the deadline.
        """
        run = StageRun(stage, plan, self.metric, deadline, Event(), Semaphore(plan.thread_count))
        try:
            futures = self._submit_requests(requests, run)
            while futures:
                has_timeout, require_result = deadline.is_finite and not require_result, False
                timeout = deadline.remaining_seconds if has_timeout else None
                yield from wait_for_result(futures.pop(0), timeout)
        except TimeoutError:
            # Running calls cannot be cancelled, so later ones get new threads.
            self._pool = ThreadPoolExecutor(self.plan.thread_count)
        finally:
            run.cancelled.set()
