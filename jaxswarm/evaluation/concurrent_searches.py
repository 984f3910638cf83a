"""How many searches run at once, in how many processes, and whether they share device calls."""

from jaxswarm.evaluation import plan
from jaxswarm.evaluation.fold_executor import estimate_store_bytes
from jaxswarm.runtime.concurrency import get_core_count
from jaxswarm.runtime.devices import DeviceSpec, find_devices, get_plan_platform
from jaxswarm.runtime.parallel import WorkerConfig
from jaxswarm.runtime.process_pool import PROCESS_BYTES

_MIN_GPU_SEARCHES = 3  # the host prepares one search's call while another's runs
_MAX_GPU_SEARCHES = 64  # with more, the host's work for a round outlasts the device's
# Searches are at different stages, so only about one in this many shares a given call.
_SEARCHES_PER_CALL = 4
_CACHED_SOLUTIONS = 256  # more than the candidates of a default search
_FEATURE_COPIES = 3  # on the host: selected, validated and scaled


def estimate_process_bytes(shape: plan.ProblemShape) -> int:
    """Of an idle worker process, with the caller's table and its pickle."""
    return PROCESS_BYTES + 2 * 8 * shape.samples * shape.features


def plan_concurrent_searches(
    workers: WorkerConfig,
    search_count: int,
    shape: plan.ProblemShape,
    device: DeviceSpec,
    memory_limit: int | None,
    has_preprocessor: bool = False,
) -> WorkerConfig:
    """``workers`` of this machine, with a count for ``search_count`` searches of up to ``shape``.

    The count leaves each search enough memory for the plan that it would have alone. The
    remaining memory bounds ``process_count``.
    """
    devices = find_devices(device)
    platform = get_plan_platform(devices[0])
    batch_plan = plan.plan_batches(platform, shape, len(devices), thread_count=1)
    search_bytes = plan.estimate_peak_bytes(shape, batch_plan)
    search_bytes += 8 * _FEATURE_COPIES * shape.samples * shape.features
    if platform == "gpu":
        entries = batch_plan.call_size * shape.pairs * shape.pair_samples**2
        filling_count = min(plan.GPU_SATURATING_ENTRIES // entries, _MAX_GPU_SEARCHES)
        count = min(max(_SEARCHES_PER_CALL * filling_count, _MIN_GPU_SEARCHES), _MAX_GPU_SEARCHES)
        shares_calls, budget = filling_count > 1, plan.get_gpu_memory_budget(devices)
    else:
        # One more than the cores, since a search leaves its core idle while it waits for the GIL.
        count, shares_calls, budget = get_core_count() + 1, False, 3 * plan.DEFAULT_CPU_MEMORY
        search_bytes += 8 * shape.samples**2  # a table of distances
    search_bytes += _CACHED_SOLUTIONS * shape.solution_bytes
    if has_preprocessor:  # each fold then has a store of its own
        search_bytes += shape.folds * estimate_store_bytes(shape.samples, 2 * shape.features)
    count = workers.n_jobs or min(count, budget // search_bytes)
    count = max(min(count, search_count, (memory_limit or count * search_bytes) // search_bytes), 1)
    if platform == "cpu" and workers.n_jobs is None:
        # Equal rounds: 20 searches on 16 cores run 10 at a time, each with more threads.
        count = -(-search_count // -(-search_count // count))
    workers = workers._replace(n_jobs=count, shares_calls=shares_calls and count > 1)
    if platform == "gpu" or len(devices) > 1 or workers.backend is not None:
        return workers
    spare_bytes = (memory_limit or budget) - count * search_bytes
    process_count = min(count, get_core_count(), spare_bytes // estimate_process_bytes(shape))
    return workers._replace(process_count=process_count if process_count > 1 else 0)
