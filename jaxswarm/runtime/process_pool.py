"""`AdaptiveProcessPool`: moves the jobs of a thread pool to processes if the GIL idles cores.

It uses loky's processes, which do not import the caller's script, but not loky's executor: a
thread must run its job itself while its process starts, and after that process has failed.
"""

import gc
import operator
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from queue import SimpleQueue
from threading import Lock
from typing import Any, NamedTuple

from joblib.externals.loky.backend.process import LokyProcess
from joblib.parallel import LokyBackend, get_active_backend
from threadpoolctl import ThreadpoolController

from jaxswarm.runtime.concurrency import POLL_INTERVAL, get_core_count, raise_if_cancelled
from jaxswarm.runtime.executable_cache import find_cache_directory
from jaxswarm.runtime.parallel import Job, WorkerConfig, run_isolated_job

PROCESS_BYTES = 350 * 2**20  # the interpreter, its libraries and the programs of a small search
_STARTUP_SECONDS = 5.0  # to import JAX and scikit-learn, and to load cached executables
_MIN_SAMPLE_SECONDS = 1.0  # a shorter measurement would be dominated by single jobs


def can_start_processes() -> bool:
    """False in a joblib worker or a frozen application, and if the caller selected a backend.

    Also without the executable cache, since each process would then compile every program.
    """
    is_default_backend = type(get_active_backend()[0]) is LokyBackend
    return is_default_backend and not hasattr(sys, "frozen") and bool(find_cache_directory())


class UsageSample(NamedTuple):
    """Counters of this process, or the difference between two readings."""

    finished_count: int
    wall_seconds: float
    cpu_seconds: float


def estimate_saved_seconds(usage: UsageSample, pending_count: int, process_count: int) -> float:
    """How much sooner ``pending_count`` jobs finish if their CPU time fills ``process_count``."""
    idle_seconds = usage.wall_seconds - usage.cpu_seconds / process_count
    return idle_seconds * pending_count / usage.finished_count - _STARTUP_SECONDS


def _serve_jobs(connection: Any, payload: bytes, concurrent_count: int) -> None:
    """A worker's main function. It exits on any error, which the parent then reproduces."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    with suppress(Exception):
        shared_data = pickle.loads(payload)
        gc.freeze()
        connection.send(None)  # the imports have finished
        while True:
            job = connection.recv()
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = run_isolated_job(job, shared_data, concurrent_count)
            connection.send(
                (result, [(w.message, w.category, w.filename, w.lineno) for w in caught])
            )


class _Worker:
    """A process and its pipe. One thread uses it at a time."""

    def __init__(self, payload: bytes, concurrent_count: int, environment: dict[str, str]) -> None:
        self._connection, self._child_connection = Pipe()
        self._process = LokyProcess(
            target=_serve_jobs,
            args=(self._child_connection, payload, concurrent_count),
            daemon=True,
            env=environment,
        )
        self._is_ready = False

    def poll_startup(self) -> bool:
        """Start the process on the first call. True once it accepts jobs."""
        if self._process.pid is None:
            self._process.start()
            self._child_connection.close()
        if not self._is_ready and self._connection.poll():
            self._connection.recv()
            self._is_ready = True
        return self._is_ready

    def run_job(self, job: Job) -> Any:
        self._connection.send(job)
        while not self._connection.poll(POLL_INTERVAL):
            raise_if_cancelled()
        return self._connection.recv()

    def close(self) -> None:
        self._connection.close()
        self._child_connection.close()
        if self._process.pid is not None:
            self._process.terminate()
            self._process.join()


class AdaptiveProcessPool:
    """Runs each of ``job_count`` jobs in its calling thread, or in a process if that saves time.

    After any failure in a process or of pickling, that job and all later ones run in their
    threads. A job's own error is therefore raised locally, with its traceback.
    """

    def __init__(self, workers: WorkerConfig, job_count: int, environment: dict[str, str]) -> None:
        self._thread_count, self._process_count = workers.n_jobs or 1, workers.process_count
        self._job_count, self._finished_count = job_count, 0
        self._environment = environment
        self._lock, self._has_failed = Lock(), False
        self._last_sample: UsageSample | None = None
        self._workers, self._idle_workers = list[_Worker](), SimpleQueue[_Worker]()
        self._warning_registry: dict[Any, Any] = {}

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def run_job(self, job: Job, shared_data: Any) -> Any:
        if self._workers and not self._has_failed:
            # Threads in excess of the processes wait here, so no core runs two jobs.
            worker = self._idle_workers.get()
            try:
                return self._run_on_worker(worker, job, shared_data)
            finally:
                self._idle_workers.put(worker)
        result = job(shared_data)
        with self._lock:
            if not (self._workers or self._has_failed) and self._record_finished_job():
                self._create_workers(shared_data)
        return result

    def _record_finished_job(self) -> bool:
        """True if processes would save time. Measuring starts after the first job has compiled."""
        self._finished_count += 1
        sample = UsageSample(self._finished_count, time.perf_counter(), time.process_time())
        self._last_sample = self._last_sample or sample
        usage = UsageSample(*map(operator.sub, sample, self._last_sample, strict=True))
        if usage.finished_count < self._thread_count or usage.wall_seconds < _MIN_SAMPLE_SECONDS:
            return False
        self._last_sample = sample
        pending_count = self._job_count - self._finished_count - (self._thread_count - 1)
        return estimate_saved_seconds(usage, pending_count, self._process_count) > 0

    def _create_workers(self, shared_data: Any) -> None:
        try:
            # Not cloudpickle: the side effects of a copied closure would be lost.
            payload = pickle.dumps(shared_data)
            for _ in range(self._process_count):
                self._workers.append(
                    worker := _Worker(payload, self._thread_count, self._environment)
                )
                self._idle_workers.put(worker)
        except Exception:
            self._has_failed = True

    def _run_on_worker(self, worker: _Worker, job: Job, shared_data: Any) -> Any:
        raise_if_cancelled()
        outcome = None
        try:
            if not self._has_failed and worker.poll_startup():
                outcome = worker.run_job(job)
        except CancelledError:
            raise
        except Exception:
            self._has_failed = True
        if outcome is None:
            return job(shared_data)
        result, caught_warnings = outcome
        for message, category, filename, line_number in caught_warnings:
            warnings.warn_explicit(
                message, category, filename, line_number, registry=self._warning_registry
            )
        return result


@contextmanager
def open_process_pool(workers: WorkerConfig, job_count: int) -> Iterator[Callable[[Job], Job]]:
    """Yield a function that wraps a job for the threads of ``workers``."""
    if not workers.process_count:
        yield lambda job: job
        return
    # BLAS rounds differently with another thread count, so this process has the workers' limit.
    blas = ThreadpoolController().select(user_api="blas")
    core_count = max(get_core_count() // workers.process_count, 1)
    limit = min([core_count, *(library["num_threads"] for library in blas.info())])
    environment = dict.fromkeys(LokyBackend.MAX_NUM_THREADS_VARS, str(limit))
    environment["JAX_PLATFORMS"] = "cpu"  # or each process would reserve a GPU's memory
    with (
        blas.limit(limits=limit),
        closing(AdaptiveProcessPool(workers, job_count, environment)) as pool,
    ):
        yield lambda job: partial(pool.run_job, job)
