import os
import socket
import subprocess
import sys
import time
from functools import partial

import dask
import pytest
from distributed import Client, Event, get_worker
from joblib import parallel_config

from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.errors import ClusterError, ErrorCode
from jaxswarm.runtime.parallel import open_worker_pool, resolve_workers
from tests.helpers.cluster import list_shared_data_plugins, open_client, start_cluster, use_backend


@pytest.fixture(scope="module")
def client():
    with open_client() as client:
        yield client


def open_pool(shared_data=None):
    return open_worker_pool(resolve_workers(None), shared_data)


def test_shared_data_reaches_each_worker_once(client, tmp_path):
    def record_arrival():
        with open(tmp_path / str(os.getpid()), "a") as file:
            file.write("x")

    class CountedData:
        def __reduce__(self):
            return record_arrival, ()

    with use_backend(client), open_pool(CountedData()) as map_jobs:
        for _ in range(3):
            results = map_jobs([lambda _: time.sleep(0.1) or os.getpid()] * 6, Deadline())
            pids = set(dict(results).values())
    assert len(pids) == 2
    assert {int(f.name): f.read_text() for f in tmp_path.iterdir()} == dict.fromkeys(pids, "x")
    assert not list_shared_data_plugins(client)


def test_shared_data_is_removed_when_its_client_dies(client):
    program = f"""
import os
from jaxswarm.runtime import dask, deadline, parallel
with dask.connect_to_scheduler({client.scheduler.address!r}):
    with parallel.open_worker_pool(parallel.resolve_workers(None), "private") as map_jobs:
        print(*map_jobs([str.upper], deadline.Deadline()), flush=True)
        os._exit(0)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(0, 'PRIVATE')\n"
    deadline = Deadline.from_timeout(30)
    while list_shared_data_plugins(client) and not deadline.is_expired:
        time.sleep(0.05)
    assert not list_shared_data_plugins(client)


def test_a_deadline_raises_timeout_and_cancels_the_queued_jobs(client, tmp_path):
    def run_slowly(index, _):
        (tmp_path / str(index)).touch()
        time.sleep(0.5)

    with use_backend(client), open_pool() as map_jobs:
        with pytest.raises(TimeoutError):
            list(map_jobs([partial(run_slowly, i) for i in range(200)], Deadline.from_timeout(0.2)))
        list(map_jobs([str] * 2, Deadline()))
    assert len(list(tmp_path.iterdir())) < 100


def test_a_slow_job_does_not_delay_the_results_of_others(client):
    release = Event(client=client)
    with use_backend(client), open_pool() as map_jobs:
        results = map_jobs([lambda _: release.wait(60), lambda _: "fast"], Deadline())
        assert next(results) == (1, "fast")
        release.set()
        assert list(results) == [(0, True)]


def test_a_job_that_kills_every_worker_raises(client):
    with (
        use_backend(client),
        open_pool(9) as map_jobs,
        pytest.raises(ClusterError, match="memory_limit") as caught,
    ):
        list(map_jobs([lambda signal: os.kill(os.getpid(), signal)], Deadline()))
    assert caught.value.code == ErrorCode.WORKER_KILLED


@pytest.mark.parametrize("lost", ["scheduler", "workers"])
def test_a_single_worker_is_used_and_a_loss_is_named(lost, monkeypatch):
    monkeypatch.setattr("jaxswarm.runtime.dask._WORKER_TIMEOUT", 0.1)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": 2}),
        start_cluster(1, processes=lost == "scheduler") as cluster,
        Client(cluster.scheduler_address, set_as_default=False) as client,
        parallel_config(backend="dask", client=client, wait_for_workers_timeout=0.1),
    ):
        with open_pool() as map_jobs:
            results = map_jobs([lambda _: time.sleep(1) or get_worker().address] * 3, Deadline())
            assert next(results)[1].startswith("tcp://127.0.0.1")
            cluster.sync(cluster.scheduler.close) if lost == "scheduler" else cluster.scale(0)
            with pytest.raises(ClusterError, match=lost):
                list(results)
        with pytest.raises(ClusterError, match=lost):
            resolve_workers(None)


def test_an_unreachable_scheduler_is_a_clear_error(run, monkeypatch):
    monkeypatch.setattr("jaxswarm.runtime.dask._CONNECT_TIMEOUT", 0.5)
    tune = partial(run, "tune", "--example", "wine", "--scheduler", code=2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        assert f"No Dask scheduler responds at {address}" in tune(address).stderr
    assert "tls.ca-file" in tune(address.replace("tcp", "tls")).stderr
    assert "tcp://HOST:PORT" in tune("unknown://127.0.0.1:1").stderr
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "'dask' extra" in tune(address).stderr
