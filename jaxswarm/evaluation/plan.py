"""Batch sizes for a device and a memory limit. A plan changes no converged result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jaxswarm.runtime.batching import round_to_bucket
from jaxswarm.runtime.concurrency import get_concurrency, get_core_count
from jaxswarm.runtime.devices import Device, Platform, get_plan_platform
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.svm.config import (
    SINGLE_PROBLEM_CONFIG,
    STORE_LAYOUTS,
    TABLE,
    WORKING_SET_SIZES,
    SolverConfig,
)
from jaxswarm.svm.kernel import KERNELS, KernelSpec
from jaxswarm.svm.sample_store import NORM_COLUMNS
from jaxswarm.svm.working_set import choose_newton_working_set, list_working_set_sizes

# The samples of a class pair that the CPU's programs hold. A larger pair keeps its bucket,
# since more padding would cost it more time than compiling.
CAPACITIES = (64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2560, 5120)
# Padding costs Newton's method less, since its factorisations take most of the time.
NEWTON_CAPACITIES = (128, 256, 512, 1024, 5120)
FOLDS_PER_CHUNK = 5
# Small problems share a call, since making one takes about as long as solving one of them.
_SAMPLES_PER_CHUNK = 1536
_MIN_WORKING_SET = 128
_CPU_CONFIG = SolverConfig()
# A GPU compiles fewer sizes, and avoids the loops that synchronise with the host.
_GPU_CONFIG = SolverConfig(
    max_working_set=4096,
    newton_working_sets=(),
    cholesky_eighths=(2,),
    panel_width=4096,
    support_tile=512,
    query_tile=16384,
    work_per_call=4e9,  # for each particle
    unrolled_projection_steps=4,
)
# An H100 reads this many float32 block entries in 40 µs, about the launch latency of one step.
# A smaller working set would make a step no faster.
GPU_SATURATING_ENTRIES = 2**25
DEFAULT_CPU_MEMORY = 5 * 2**29
_ASSUMED_GPU_MEMORY = 8 * 2**30
_MAX_WARM_STARTS, _MAX_WARM_START_BYTES = 128, 2**30
# In one batched step: a tenth of a second at the 0.2 float64 teraflops of a small consumer GPU.
_MAX_FLOAT64_OPERATIONS = 2 * 10**10


class ProblemShape(NamedTuple):
    """The padded sizes of a job, which determine its plan."""

    particles: int
    pairs: int
    folds: int
    pair_samples: int
    features: int
    samples: int
    validation_samples: int  # in each fold
    kernel: KernelSpec = KERNELS["rbf"]
    needs_table: bool = False  # the kernel is a callable, or sparse features are too many
    retained_bytes: int = 0  # that an earlier part of the search still holds
    shared_pair_samples: int = 0  # a CPU pads to this size, to run the programs of another level

    @property
    def is_single_fit(self) -> bool:
        return self.particles * self.folds == 1

    @property
    def solution_bytes(self) -> int:
        """Of one candidate's coefficients and kernel products."""
        return 16 * self.pairs * self.folds * self.pair_samples


@dataclass(frozen=True, kw_only=True)
class BatchPlan:
    """How candidates are divided among threads, calls, devices and vmap lanes."""

    solver: SolverConfig
    call_size: int  # particles in one call of the batched program, on each device
    thread_count: int = 1  # concurrent calls
    particle_chunk: int = 1  # particles and class pairs that are vmapped together
    pair_chunk: int = 1
    shard_count: int = 1  # devices that share the particles of a call
    is_chunked: bool = False  # calls have the shape of `get_chunk_shape`, and only train
    # For all concurrent calls. It is no part of a program's identity.
    memory_bytes: int = field(default=0, compare=False, repr=False)

    def replace_solver(self, **changes: Any) -> BatchPlan:
        return replace(self, solver=replace(self.solver, **changes))


class ChunkShape(NamedTuple):
    """The padded sizes of one call on a CPU."""

    problems: int  # class pairs, of one candidate or of several
    folds: int
    samples: int


class StorePlan(NamedTuple):
    """How a `SampleStore` holds the samples."""

    layout: int
    layouts: tuple[int, ...]  # that its programs accept
    size: int  # values, including unused ones


class MemoryPlan(NamedTuple):
    """A batch plan, and the caches that fit in the remaining memory."""

    batch: BatchPlan
    store: StorePlan
    warm_start_capacity: int


def _round_up(size: int, sizes: Sequence[int]) -> int:
    """To one of ``sizes``, or to the last one times a power of two."""
    return next(
        (s for s in sizes if s >= size), sizes[-1] << ((size - 1) // sizes[-1]).bit_length()
    )


def get_chunk_shape(shape: ProblemShape, solver: SolverConfig) -> ChunkShape:
    capacities = NEWTON_CAPACITIES if solver.use_newton else CAPACITIES
    min_size = max(shape.pair_samples, shape.shared_pair_samples)
    capacity = next((size for size in capacities if size >= min_size), min_size)
    # On a large pair, a single fit would lose more to idle folds than to a program of its own.
    folds = 1 if shape.is_single_fit and capacity > CAPACITIES[-1] else FOLDS_PER_CHUNK
    return ChunkShape(max(_SAMPLES_PER_CHUNK // capacity, 1), folds, capacity)


def get_fold_step(shape: ProblemShape, solver: SolverConfig, candidate_count: int) -> int:
    """The folds in one chunk. Those of a lone, large Newton solve are divided between two cores.

    They share no factorisation. The division ignores the thread count, which changes no result.
    """
    chunk, is_alone = get_chunk_shape(shape, solver), candidate_count * shape.pairs == 1
    if solver.use_newton and is_alone and shape.pair_samples > NEWTON_CAPACITIES[-2]:
        return min(-(-shape.folds // 2), chunk.folds)
    return chunk.folds


def plan_batches(
    platform: Platform, shape: ProblemShape, shard_count: int = 1, thread_count: int | None = None
) -> BatchPlan:
    """The fastest plan for ``shape`` on ``shard_count`` devices, without a memory limit.

    A GPU takes its share of the swarm, with all pairs and folds, as one batch. A CPU takes one
    chunk at a time on each core.
    """
    particles = -(-shape.particles // shard_count)
    if platform == "gpu":
        lane_count = particles * shape.pairs
        sizes = [s for s in WORKING_SET_SIZES if lane_count * s**2 >= GPU_SATURATING_ENTRIES]
        return BatchPlan(
            solver=_GPU_CONFIG,
            call_size=particles,
            particle_chunk=particles,
            pair_chunk=shape.pairs,
            shard_count=shard_count,
        ).replace_solver(
            gradient_working_sets=tuple(sizes[:1]),
            fold_chunk=shape.folds,
            work_per_call=_GPU_CONFIG.work_per_call * particles,
        )
    threads = -(-(thread_count or get_core_count()) // shard_count)
    chunk = get_chunk_shape(shape, _CPU_CONFIG)
    chunk_count = -(-shape.pairs // chunk.problems) * -(-shape.folds // chunk.folds)
    return BatchPlan(
        solver=SINGLE_PROBLEM_CONFIG if chunk.folds * shape.pairs == 1 else _CPU_CONFIG,
        call_size=1 if shard_count == 1 else -(-particles // threads),
        thread_count=min(threads, particles * chunk_count),
        shard_count=shard_count,
        is_chunked=shard_count == 1,
    )


def get_padded_pair_size(shape: ProblemShape, plan: BatchPlan) -> int:
    return get_chunk_shape(shape, plan.solver).samples if plan.is_chunked else shape.pair_samples


def plan_newton_batches(plan: BatchPlan, shape: ProblemShape) -> BatchPlan:
    """``plan`` for the Newton stages, with narrower batches where Cholesky factors are expensive.

    Few candidates reach those stages, so most lanes are idle. In a batch they would do the float64
    work all the same; taken one at a time, they are skipped.
    """
    plan, fold_chunk = plan.replace_solver(use_newton=True), plan.solver.fold_chunk
    cholesky_work = min(plan.solver.max_working_set, shape.pair_samples) ** 3 // 3
    pair_work = shape.pair_samples**2 * (shape.features + 16) + fold_chunk * cholesky_work
    if plan.particle_chunk * plan.pair_chunk * pair_work > _MAX_FLOAT64_OPERATIONS:
        plan = replace(plan, particle_chunk=1)
    if plan.pair_chunk * fold_chunk * cholesky_work > _MAX_FLOAT64_OPERATIONS:
        pair_chunk = min(plan.pair_chunk, max(_MAX_FLOAT64_OPERATIONS // cholesky_work, 1))
        plan = replace(plan, pair_chunk=pair_chunk).replace_solver(fold_chunk=1)
    return plan


def _estimate_feature_bytes(shape: ProblemShape) -> int:
    """The copies of the features that are made to fill a store."""
    return 5 * 8 * shape.samples * shape.features


def estimate_program_bytes(shape: ProblemShape, plan: BatchPlan) -> int:
    """An upper estimate of the device memory of the batched program's concurrent calls."""
    solver, matrix_count = plan.solver, 2 * shape.kernel.is_precomputed + shape.needs_table
    data = (
        _estimate_feature_bytes(shape) + 8 * matrix_count * shape.samples**2 + shape.solution_bytes
    )
    size = get_padded_pair_size(shape, plan)
    folds = FOLDS_PER_CHUNK if plan.is_chunked else shape.folds
    block_size = min(solver.max_working_set, size)
    blocks = (2 + 3 * solver.use_newton * solver.fold_chunk) * block_size**2
    per_sample = 2 * solver.support_tile + 24 * folds + 3 * shape.features * (not plan.is_chunked)
    solving = plan.pair_chunk * 8 * (blocks + per_sample * size)
    scoring = 48 * shape.pairs * shape.folds * shape.validation_samples
    call = plan.particle_chunk * (solving + scoring) + 7 * plan.call_size * shape.solution_bytes
    return plan.shard_count * (data + plan.thread_count * call)


def _estimate_host_bytes(shape: ProblemShape, plan: BatchPlan) -> int:
    """A batch's warm starts and, unless they arrive one at a time, its results."""
    solution_count = shape.particles * (1 if plan.is_chunked else 2) + 1
    return shape.retained_bytes + solution_count * shape.solution_bytes


def estimate_peak_bytes(shape: ProblemShape, plan: BatchPlan) -> int:
    """An upper estimate of a search's peak memory, with one cached warm start."""
    plans = plan, plan_newton_batches(plan, shape)
    device_bytes = max(estimate_program_bytes(shape, variant) for variant in plans)
    return device_bytes + _estimate_host_bytes(shape, plan)


def plan_newton_stage(
    plan: BatchPlan, shape: ProblemShape, free_counts: Sequence[tuple[int, int]]
) -> BatchPlan:
    """The working set that holds ``free_counts``, or the largest that memory allows.

    If ``plan`` did not provide for that size, it runs fewer calls at once.
    """
    plan = plan.replace_solver(use_newton=True)
    solver, pair_size = plan.solver, get_padded_pair_size(shape, plan)

    def resize_plan(size: int, thread_count: int) -> BatchPlan:
        resized = replace(plan, thread_count=thread_count).replace_solver(max_working_set=size)
        return plan_newton_batches(resized, shape)

    def is_affordable(size: int, thread_count: int = 1) -> bool:
        if size <= solver.max_working_set:
            return True
        return estimate_program_bytes(shape, resize_plan(size, thread_count)) <= plan.memory_bytes

    all_sizes = solver.max_working_set, *solver.newton_working_sets
    max_size = max(filter(is_affordable, (min(size, pair_size) for size in all_sizes)))
    sizes = list_working_set_sizes(max_size, solver.newton_working_sets)
    size = max(choose_newton_working_set(*counts, sizes) for counts in free_counts)
    return resize_plan(
        size, max(n for n in range(1, plan.thread_count + 1) if is_affordable(size, n))
    )


def _shrink_plan(plan: BatchPlan, shape: ProblemShape) -> BatchPlan | None:
    """The next plan to try if ``plan`` needs too much memory. It gives up the least speed."""
    block_size = min(plan.solver.max_working_set, get_padded_pair_size(shape, plan))
    if plan.thread_count > 1:
        return replace(plan, thread_count=-(-plan.thread_count // 2))
    if plan.solver.fold_chunk > 1:
        return plan.replace_solver(fold_chunk=-(-plan.solver.fold_chunk // 2))
    if plan.pair_chunk > 1:
        return replace(plan, pair_chunk=-(-plan.pair_chunk // 2))
    if block_size >= 2 * _CPU_CONFIG.max_working_set:
        return plan.replace_solver(max_working_set=block_size // 2)
    if plan.call_size > 1:
        size = -(-plan.call_size // 2)
        return replace(plan, call_size=size, particle_chunk=min(plan.particle_chunk, size))
    if block_size >= 2 * _MIN_WORKING_SET:
        return plan.replace_solver(max_working_set=block_size // 2)
    return None


def _plan_store(shape: ProblemShape, is_chunked: bool, may_use_table: bool) -> StorePlan:
    """On a CPU, all stores of up to the largest capacity share their programs."""
    width, max_width = shape.features + NORM_COLUMNS, STORE_LAYOUTS[-2]
    # A linear kernel's products need no entries, so a table is faster only with many features.
    is_wide = width > max(max_width, shape.kernel.has_primal_weights * shape.samples // 16)
    is_wide |= not shape.kernel.is_euclidean  # L1 distances are no matrix product
    if shape.kernel.is_precomputed or shape.needs_table or (is_wide and may_use_table):
        layout = TABLE
    elif is_chunked and width <= max_width:
        layout = _round_up(width, STORE_LAYOUTS[:-1])
    else:
        layout = round_to_bucket(width) if width > max_width else width + -width % 4
    size = shape.samples * (shape.samples if layout == TABLE else layout)
    is_shared = is_chunked and layout in STORE_LAYOUTS and not shape.kernel.is_linear
    is_shared &= layout == TABLE or shape.kernel.is_euclidean
    size = _round_up(size, [CAPACITIES[-1] ** 2]) if is_chunked else size
    return StorePlan(layout, STORE_LAYOUTS if is_shared else (layout,), size)


def plan_memory(
    platform: Platform,
    memory_bytes: int,
    shape: ProblemShape,
    shard_count: int = 1,
    thread_count: int | None = None,
) -> MemoryPlan:
    """The fastest plan for ``shape`` within ``memory_bytes`` or, if none fits, the smallest."""
    plan = plan_batches(platform, shape, shard_count, thread_count)
    # A table saves more time than further threads do, so it is the first to get memory.
    table_bytes = 8 * shard_count * shape.samples**2
    fits_table = (
        estimate_peak_bytes(shape, replace(plan, thread_count=1)) + table_bytes <= memory_bytes
    )
    store = _plan_store(shape, plan.is_chunked, platform == "cpu" and fits_table)
    if store.layout == TABLE and not (shape.kernel.is_precomputed or shape.needs_table):
        memory_bytes -= table_bytes
    while estimate_peak_bytes(shape, plan) > memory_bytes and (small := _shrink_plan(plan, shape)):
        plan = small
    # The rest is shared by the warm starts and the larger working sets of Newton's method.
    spare_bytes = max(memory_bytes - estimate_peak_bytes(shape, plan), 0)
    extra_count = min(spare_bytes, _MAX_WARM_START_BYTES) // shape.solution_bytes
    extra_count = min(extra_count, _MAX_WARM_STARTS)
    host_bytes = _estimate_host_bytes(shape, plan) + extra_count * shape.solution_bytes
    plan = replace(plan, memory_bytes=memory_bytes - host_bytes)
    return MemoryPlan(plan.replace_solver(store_layouts=store.layouts), store, 1 + extra_count)


def get_gpu_memory_budget(devices: Sequence[Device]) -> int:
    """Half of JAX's allocation. It ignores what is currently free, so that plans are repeatable."""
    sizes = [(d.memory_stats() or {}).get("bytes_limit", _ASSUMED_GPU_MEMORY) for d in devices]
    return len(sizes) * min(sizes) // (2 * get_concurrency().in_process)


def plan_job(
    devices: Sequence[Device],
    shape: ProblemShape,
    memory_limit: int | None,
    thread_count: int | None = None,
) -> MemoryPlan:
    """Plan ``shape`` for ``devices``. Raises `InputError` if it exceeds ``memory_limit``."""
    # No plan saves the copies of the features, so the default does not count them.
    memory_bytes = memory_limit or DEFAULT_CPU_MEMORY + _estimate_feature_bytes(shape)
    platform = get_plan_platform(devices[0])
    if platform == "gpu":
        budget = get_gpu_memory_budget(devices)
        memory_bytes = min(memory_limit or budget, 2 * budget)
    plan = plan_memory(platform, memory_bytes, shape, len(devices), thread_count)
    if memory_limit and (required := estimate_peak_bytes(shape, plan.batch)) > memory_limit:
        raise InputError(
            f"This job needs at least {required:,} bytes ({required / 1e6:,.0f} MB) of memory, but "
            f"memory_limit is {memory_limit:,}. Raise the limit, or use fewer rows or folds.",
            "memory_limit",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return plan
