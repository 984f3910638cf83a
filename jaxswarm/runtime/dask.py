"""Jobs on a Dask cluster, through its public client.

Shared data travels in a worker plugin, which reaches each worker once, also one that joins or
restarts later. Scattered data would be lost with the worker that holds it.
"""

import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event
from typing import Any

import distributed
from distributed.comm import get_address_host
from joblib import parallel_config

from jaxswarm.runtime.concurrency import Concurrency
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.errors import ClusterError, ErrorCode, InputError

_CONNECT_TIMEOUT = 10  # seconds
_WORKER_TIMEOUT = 60  # seconds without any worker
_POLL_INTERVAL = 1.0  # seconds
_make_cluster_error = partial(ClusterError, code=ErrorCode.CLUSTER_UNAVAILABLE)


class _SharedDataPlugin(distributed.WorkerPlugin):
    def __init__(self, data: Any) -> None:
        self.data = data


class _CleanupPlugin(distributed.SchedulerPlugin):
    """Removes the worker plugin ``name`` if the client that registered it disconnects."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name, self._client_id = name, client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client_id:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)
            scheduler.remove_plugin(self.name)


def _get_worker_context(name: str, threads_by_host: dict[str, int]) -> tuple[Any, Concurrency]:
    worker: Any = distributed.get_worker()
    thread_count = worker.state.nthreads
    on_machine = max(threads_by_host.get(get_address_host(worker.address), 0), thread_count)
    return worker.plugins[name].data, Concurrency(on_machine, thread_count)


@contextmanager
def broadcast_data(client: distributed.Client, data: Any) -> Iterator[Callable[[], Any]]:
    """Keep ``data`` on every worker. Yields a function that returns it there, and a Concurrency."""
    name, threads_by_host = f"jaxswarm-{uuid.uuid4().hex}", Counter[str]()
    try:
        try:
            client.register_plugin(_CleanupPlugin(name, client.id))
            try:
                client.register_plugin(_SharedDataPlugin(data), name)
            except OSError:  # a worker died during the broadcast
                client.register_plugin(_SharedDataPlugin(data), name)
            for address, thread_count in client.nthreads().items():
                threads_by_host[get_address_host(address)] += thread_count
        except (ImportError, OSError) as error:
            hint = " Its scheduler and workers need the same packages as this process."
            hint *= isinstance(error, ImportError)
            message = f"Cannot send the data to the Dask cluster: {error}.{hint}"
            raise _make_cluster_error(message) from error
        yield partial(_get_worker_context, name, dict(threads_by_host))
    finally:
        removers = client.unregister_worker_plugin, client.unregister_scheduler_plugin
        for remove in removers if client.status == "running" else ():
            with suppress(OSError, ValueError, KeyError):  # it was never registered
                remove(name)


def count_threads(client: distributed.Client, timeout: float) -> int:
    """The threads of all workers, after waiting up to ``timeout`` seconds for a first worker."""
    end_time = time.monotonic() + timeout
    while client.status == "running":
        try:
            if count := sum(client.nthreads().values()):
                return count
        except OSError as error:
            raise _make_cluster_error(f"The Dask scheduler is unreachable: {error}") from error
        if time.monotonic() > end_time:
            raise _make_cluster_error(f"The Dask cluster had no workers for {timeout} seconds.")
        time.sleep(_POLL_INTERVAL / 10)
    raise _make_cluster_error("The Dask client is not connected to its scheduler.")


def _iterate_as_completed(futures: list[distributed.Future], deadline: Deadline) -> Iterator[Any]:
    """Unlike Dask's ``as_completed``, it notices a cluster that has lost all its workers."""
    has_news = Event()
    for future in futures:
        future.add_done_callback(lambda _: has_news.set())
    pending = set(futures)
    while pending:
        has_news.clear()
        # A result that is lost with its worker is no longer done, and has no second callback.
        if (finished := next((f for f in pending if f.done()), None)) is not None:
            pending.remove(finished)
            yield finished.result()
        elif deadline.is_expired:
            raise TimeoutError
        else:
            is_idle = not has_news.wait(min(_POLL_INTERVAL, deadline.remaining_seconds))
            if is_idle and deadline.remaining_seconds > _WORKER_TIMEOUT:
                count_threads(futures[0].client, _WORKER_TIMEOUT)


def map_calls(
    client: distributed.Client,
    submit_options: dict[str, Any],
    calls: Sequence[Callable[[], Any]],
    deadline: Deadline,
) -> Iterator[Any]:
    """Yield the results of ``calls`` as they finish. Dask repeats a call if its worker dies."""
    futures = []
    try:
        with warnings.catch_warnings():
            # The scheduler must hold a call's arguments, so that it can run the call again.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = [client.submit(call, **submit_options | {"pure": False}) for call in calls]
        yield from _iterate_as_completed(futures, deadline)
    except distributed.KilledWorker as error:
        raise ClusterError(
            "A job killed every worker that ran it, most likely by running out of memory. Give "
            "the workers more memory or fewer threads, or set memory_limit.",
            "memory_limit",
            code=ErrorCode.WORKER_KILLED,
        ) from error
    except CancelledError as error:
        message = f"The Dask scheduler disconnected or cancelled the job: {error}"
        raise _make_cluster_error(message) from error
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.cancel(futures)


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[None]:
    """Make the scheduler at ``address`` joblib's backend for a block."""
    uses_tls = address.startswith("tls://")
    if uses_tls and not distributed.Security().get_connection_args("client")["ssl_context"]:
        raise InputError(
            "A tls:// scheduler needs Dask's settings distributed.comm.tls.ca-file, "
            "distributed.comm.tls.client.cert and distributed.comm.tls.client.key."
        )
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except ValueError as error:
        message = f"A scheduler's address has the form tcp://HOST:PORT; got {address!r}."
        raise InputError(message) from error
    except OSError as error:
        raise _make_cluster_error(
            f"No Dask scheduler responds at {address}. Check the address, and that "
            "`dask scheduler` runs there."
        ) from error
    options = {"client": client, "wait_for_workers_timeout": _WORKER_TIMEOUT}
    with client, parallel_config(backend="dask", **options):
        yield
