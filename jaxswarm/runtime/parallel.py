"""Worker pools: threads by default, or the backend that ``joblib.parallel_config`` selects."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Integral
from queue import SimpleQueue
from threading import Event
from typing import Any, NamedTuple

import jax
from joblib import Parallel, delayed, parallel_config
from joblib.parallel import (
    MultiprocessingBackend,
    SequentialBackend,
    ThreadingBackend,
    get_active_backend,
)

from jaxswarm.runtime.call_batcher import CallBatcher
from jaxswarm.runtime.concurrency import Concurrency, concurrency_scope, get_core_count
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.errors import InputError
lazy from jaxswarm.runtime import dask  # needs the dask extra

# Takes the data that all jobs of a pool share.
type Job = Callable[[Any], Any]
# Runs jobs, and yields each (index, result) as it finishes. Waiting for another process
# raises `TimeoutError` at the deadline. Closing the generator cancels the remaining jobs.
type MapFunction = Callable[[Sequence[Job], Deadline], Generator[tuple[int, Any]]]


class WorkerConfig(NamedTuple):
    backend: Any  # a joblib backend; None for threads of this process
    n_jobs: int | None  # None if the caller did not set it
    shares_calls: bool = False  # whether threads merge their device calls; see `CallBatcher`
    process_count: int = 0  # that the threads may start; see `AdaptiveProcessPool`

    @property
    def thread_count(self) -> int | None:
        """The solver threads of one search; None for one on each core."""
        return min(self.n_jobs, get_core_count()) if self.backend is None and self.n_jobs else None


def is_dask(backend: Any) -> bool:
    return type(backend).__name__ == "DaskDistributedBackend"


def resolve_workers(n_jobs: int | None) -> WorkerConfig:
    """Combine ``n_jobs`` with the active ``joblib.parallel_config``."""
    if not (n_jobs is None or isinstance(n_jobs, Integral)) or n_jobs == 0:
        raise InputError(f"n_jobs must be a positive integer or -1; got {n_jobs!r}.", "n_jobs")
    # JAX releases the GIL while it computes, and threads share compiled programs and a GPU.
    backend = get_active_backend(prefer="threads")[0]
    n_jobs = get_active_backend()[1] if n_jobs is None else n_jobs
    if is_dask(backend) and n_jobs != 1:
        timeout = backend.wait_for_workers_timeout
        return WorkerConfig(backend, dask.count_threads(backend.client, timeout))
    if n_jobs in (None, 1):
        return WorkerConfig(None, n_jobs)
    count = backend.effective_n_jobs(n_jobs)
    if type(backend) is MultiprocessingBackend:
        raise InputError("joblib's multiprocessing backend forks, which deadlocks JAX. Use 'loky'.")
    is_local = count == 1 or type(backend) in (ThreadingBackend, SequentialBackend)
    return WorkerConfig(None if is_local else backend, count)


def _run_job(index: int, job: Job, get_context: Callable[[], Any]) -> tuple[int, Any]:
    shared_data, concurrency = get_context()
    # The workers are busy already, so a job submits no jobs of its own.
    with concurrency_scope(concurrency), parallel_config(backend="threading", n_jobs=None):
        return index, job(shared_data)


def run_isolated_job(job: Job, shared_data: Any, concurrent_count: int) -> Any:
    """Run ``job`` alone in this process, as one of ``concurrent_count`` on the machine."""
    return _run_job(0, job, lambda: (shared_data, Concurrency(concurrent_count)))[1]


def dry_run_job(job: Job, shared_data: Any) -> None:
    """Run ``job`` here as if it were cancelled: it validates its input, and solves nothing."""
    (cancellation := Event()).set()
    with suppress(CancelledError):
        _run_job(0, job, lambda: (shared_data, Concurrency(cancellation=cancellation)))


def _map_in_threads(
    workers: WorkerConfig, shared_data: Any, jobs: Sequence[Job]
) -> Generator[tuple[int, Any]]:
    """After an error or Ctrl-C, the running jobs are cancelled, and have stopped on return."""
    count, cancellation = workers.n_jobs or 1, Event()
    thread_count, queue = min(count, len(jobs)), deque(enumerate(jobs))
    batcher = CallBatcher(thread_count, count) if workers.shares_calls else None
    context = shared_data, Concurrency(count, count, cancellation, batcher)
    outcomes = SimpleQueue[tuple[int, Any] | BaseException]()

    def run_queued_jobs(default_device: Any) -> None:
        with jax.default_device(default_device), suppress(IndexError):  # the queue is empty
            while not cancellation.is_set():
                index, job = queue.popleft()
                try:
                    outcomes.put(_run_job(index, job, lambda: context))
                except BaseException as error:
                    outcomes.put(error)
        if batcher:
            batcher.remove_job()

    with ThreadPoolExecutor(thread_count) as pool:
        try:
            for _ in range(thread_count):
                pool.submit(run_queued_jobs, jax.default_device.value)
            for _ in jobs:
                if isinstance(outcome := outcomes.get(), BaseException):
                    raise outcome
                yield outcome
        finally:
            cancellation.set()


def _map_with_joblib(
    backend: Any, n_jobs: int, calls: Sequence[Callable[[], Any]], deadline: Deadline
) -> Iterator[Any]:
    parallel = Parallel(
        n_jobs,
        backend,
        return_as="generator_unordered" if backend.supports_return_generator else "list",
        batch_size=1,
        timeout=deadline.remaining_seconds if deadline.is_finite else None,
    )
    try:
        yield from parallel(delayed(call)() for call in calls)
    except multiprocessing.TimeoutError as error:
        raise TimeoutError from error


@contextmanager
def open_worker_pool(workers: WorkerConfig, shared_data: Any) -> Iterator[MapFunction]:
    """Yield a function that runs jobs on ``workers``, each with ``shared_data`` as its argument."""

    def bind(map_calls: Callable[..., Any], get_context: Any) -> MapFunction:
        return lambda jobs, deadline: map_calls(
            [partial(_run_job, index, job, get_context) for index, job in enumerate(jobs)], deadline
        )

    backend, count = workers.backend, workers.n_jobs or 1
    if is_dask(backend):
        # Inside a Dask task, the retrieval context frees the worker's thread for the new jobs.
        with (
            backend.retrieval_context(),
            dask.broadcast_data(backend.client, shared_data) as get_context,
        ):
            yield bind(partial(dask.map_calls, backend.client, backend.submit_kwargs), get_context)
        return
    if backend is None:
        yield lambda jobs, _: _map_in_threads(workers, shared_data, jobs)
    else:
        context = shared_data, Concurrency(on_machine=count)
        yield bind(partial(_map_with_joblib, backend, count), partial(tuple, context))
