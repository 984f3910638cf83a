"""`CallBatcher`: dynamic batching of the device calls of concurrent jobs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from itertools import batched
from threading import Condition
from typing import Any, NamedTuple

# From the arguments of several calls, and the width to pad them to, to their results.
type BatchFunction = Callable[[Sequence[Any], int], Sequence[Any]]

_WIDTH_RATIO = 8  # each width compiles its own program, so a smaller ratio would compile more


class _Call(NamedTuple):
    function: BatchFunction
    key: Hashable
    argument: Any
    future: Future[Any]


class CallBatcher:
    """Runs calls in rounds. A round starts when each of ``job_count`` jobs has made a call.

    The calls of a round therefore do not depend on timing, and results are reproducible.
    """

    def __init__(self, job_count: int, max_width: int) -> None:
        self._job_count, self._max_width = job_count, max_width
        self._condition, self._pending = Condition(), list[_Call]()

    def remove_job(self) -> None:
        """Later rounds wait for one job fewer."""
        with self._condition:
            self._job_count -= 1
            self._condition.notify()

    def run_call(self, function: BatchFunction, key: Hashable, argument: Any) -> Any:
        """The result for ``argument``. Calls with equal ``key`` share one call of ``function``."""
        future = Future[Any]()
        with self._condition:
            (calls := self._pending).append(_Call(function, key, argument, future))
            self._condition.wait_for(
                lambda: calls is not self._pending or len(calls) >= self._job_count
            )
            if is_leader := calls is self._pending:
                self._pending = []
                self._condition.notify_all()
        if is_leader:
            groups = defaultdict(list)
            for call in calls:
                groups[call.key].append(call)
            for group in groups.values():
                for batch in batched(group, self._max_width, strict=False):
                    self._run_batch(batch)
        return future.result()

    def _run_batch(self, calls: Sequence[_Call]) -> None:
        width = self._max_width
        while width > 1 and (narrower := -(-width // _WIDTH_RATIO)) >= len(calls):
            width = narrower
        try:
            results = calls[0].function([call.argument for call in calls], width)
        except BaseException as error:
            for call in calls:
                call.future.set_exception(error)
        else:
            for call, result in zip(calls, results, strict=True):
                call.future.set_result(result)
