"""Dask clusters of real worker processes, on the loopback interface."""

import os
from contextlib import contextmanager

from distributed import Client, LocalCluster
from joblib import parallel_config


def start_cluster(worker_count, processes=True):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=processes,
        protocol="tcp",
        worker_dashboard_address="127.0.0.1:0",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "allowed_failures": 1},
        silence_logs=50,
    )


@contextmanager
def open_client(worker_count=2):
    with start_cluster(worker_count) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def use_backend(client):
    """Waits first, since an earlier test may have killed a worker."""
    client.wait_for_workers(2, timeout=60)
    return parallel_config(backend="dask", client=client)


def list_shared_data_plugins(client):
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    return [name for names in plugins.values() for name in names if "jaxswarm" in name]


def kill_process_once(marker_path):
    """Only the first process to create ``marker_path`` dies."""
    try:
        marker_path.touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), 9)
