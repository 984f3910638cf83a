"""The share of a machine that one of several concurrent jobs may use, and its cancellation."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Event
from typing import NamedTuple

lazy from joblib import cpu_count

from jaxswarm.runtime.call_batcher import CallBatcher

POLL_INTERVAL = 0.2  # seconds until a waiting job notices its cancellation


class Concurrency(NamedTuple):
    """Counts of concurrent jobs, and what those of one thread pool share."""

    on_machine: int = 1  # they share its cores
    in_process: int = 1  # they share its GPU memory
    cancellation: Event | None = None  # once it is set, they stop
    batcher: CallBatcher | None = None  # merges their device calls


_count_machine_cores = cache(cpu_count)
_concurrency: ContextVar[Concurrency | None] = ContextVar("concurrency", default=None)


def get_concurrency() -> Concurrency:
    return _concurrency.get() or Concurrency()


def get_core_count() -> int:
    """The cores available to the job in this thread."""
    return -(-_count_machine_cores() // get_concurrency().on_machine)


def raise_if_cancelled() -> None:
    if (cancellation := get_concurrency().cancellation) and cancellation.is_set():
        raise CancelledError


def wait_for_result[T](future: Future[T], timeout: float | None) -> T:
    """``future.result(timeout)``, or `CancelledError` once this thread's job is cancelled."""
    end_time = time.perf_counter() + (math.inf if timeout is None else timeout)
    while True:
        raise_if_cancelled()
        remaining_seconds = end_time - time.perf_counter()
        try:
            return future.result(max(min(remaining_seconds, POLL_INTERVAL), 0))
        except TimeoutError:
            if remaining_seconds <= POLL_INTERVAL or future.done():
                return future.result(0)


@contextmanager
def concurrency_scope(concurrency: Concurrency) -> Iterator[None]:
    token = _concurrency.set(concurrency)
    try:
        yield
    finally:
        _concurrency.reset(token)
