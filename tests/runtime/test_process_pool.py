"""Moving the jobs of a thread pool to processes."""

import multiprocessing
import os
import subprocess
import sys
import time
import warnings
from contextlib import closing
from functools import partial

import pytest
from joblib import parallel_config
from threadpoolctl import threadpool_info

from jaxswarm.runtime import process_pool
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.parallel import WorkerConfig, open_worker_pool
from jaxswarm.runtime.process_pool import AdaptiveProcessPool, can_start_processes

UNGUARDED_SCRIPT = """
import operator
import os
import time
from jaxswarm.runtime import process_pool
from jaxswarm.runtime.parallel import WorkerConfig

print("started", flush=True)
process_pool.AdaptiveProcessPool._record_finished_job = lambda _: True
with process_pool.open_process_pool(WorkerConfig(None, 1, process_count=1), 9) as wrap_job:
    job = wrap_job(operator.call)
    while job(os.getpid) == os.getpid():
        time.sleep(0.02)
"""


def run_jobs(jobs, shared_data=None):
    """Yield the results from one thread, which may start one process."""
    workers = WorkerConfig(None, 1, process_count=1)
    with (
        process_pool.open_process_pool(workers, len(jobs)) as wrap_job,
        open_worker_pool(workers, shared_data) as map_jobs,
        closing(map_jobs(list(map(wrap_job, jobs)), Deadline())) as outcomes,
    ):
        for _, result in outcomes:
            yield result


def get_pid(_):
    return os.getpid()


def get_blas_thread_counts(_):
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def emit_warning(message):
    warnings.warn(message, FutureWarning, stacklevel=1)


def raise_error(message):
    raise KeyError(message)


def exit_unless_parent(parent_pid):
    return parent_pid if os.getpid() == parent_pid else os._exit(1)


def sleep_for(seconds, _):
    time.sleep(seconds)


@pytest.mark.parametrize(
    ("process_count", "busy_cores", "job_count", "expected"),
    [
        (16, 2, 200, True),
        (16, 2, 80, False),  # the processes would start too late
        (16, 16, 10_000, False),
        (2, 1.5, 200, False),
        (2, 1.5, 1000, True),
    ],
)
def test_processes_start_if_idle_cores_outweigh_the_startup(
    monkeypatch, process_count, busy_cores, job_count, expected
):
    """A job finishes every 0.08 s, after the first one has compiled for a minute."""
    workers = WorkerConfig(None, process_count + 1, process_count=process_count)
    pool, decisions = AdaptiveProcessPool(workers, job_count, {}), []
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", lambda: 60 + 0.08 * len(decisions))
        patch.setattr(time, "process_time", lambda: 60 + 0.08 * len(decisions) * busy_cores)
        for _ in range(job_count):
            decisions.append(pool._record_finished_job())
    assert any(decisions) == any(decisions[:20]) == expected


def test_a_selected_backend_or_a_disabled_cache_prevents_processes(monkeypatch):
    assert can_start_processes()
    with parallel_config(backend="threading"):
        assert not can_start_processes()
    monkeypatch.setenv("JAXSWARM_CACHE_DIR", "")
    assert not can_start_processes()


@pytest.mark.usefixtures("immediate_processes")
def test_thread_limits_warnings_and_errors_match_those_of_threads(monkeypatch):
    monkeypatch.setattr("jaxswarm.runtime.concurrency._count_machine_cores", lambda: 1)
    jobs = [get_blas_thread_counts, get_blas_thread_counts, emit_warning, get_pid, raise_error]
    results, original_counts = run_jobs(jobs, "message"), get_blas_thread_counts(None)
    with pytest.warns(FutureWarning, match="message"):
        local_counts, remote_counts, _, pid = (next(results) for _ in range(4))
    assert local_counts == remote_counts == {1}
    assert pid != os.getpid()
    with pytest.raises(KeyError, match="message") as caught:
        next(results)
    assert caught.traceback[-1].name == "raise_error"
    assert get_blas_thread_counts(None) == original_counts


@pytest.mark.usefixtures("immediate_processes")
def test_unpicklable_data_stays_on_threads():
    assert list(run_jobs([get_pid] * 3, lambda: None)) == [os.getpid()] * 3


@pytest.mark.usefixtures("immediate_processes")
def test_jobs_return_to_threads_if_a_process_dies():
    pids = list(run_jobs([get_pid, get_pid, exit_unless_parent, get_pid], os.getpid()))
    assert [pid == os.getpid() for pid in pids] == [True, False, True, True]


@pytest.mark.usefixtures("immediate_processes")
def test_cancellation_stops_a_busy_process():
    results = run_jobs([get_pid, get_pid, partial(sleep_for, 600)])
    _, pid = next(results), next(results)
    time.sleep(0.1)  # until the last job has been sent
    assert pid in [child.pid for child in multiprocessing.active_children()]
    results.close()
    assert pid not in [child.pid for child in multiprocessing.active_children()]


def test_a_script_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stdout, process.stderr) == (0, "started\n", "")
