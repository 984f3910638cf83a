"""Compile the default jobs' programs for an H100, without a GPU. Needs the cuda13 extra."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from capture import capture_arguments, capture_search
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from sets import SHAPES, generate_split, print_header, print_row
from thunks import count_host_loops, count_step_launches, parse_thunks

from jaxswarm import SwarmSVC, SwarmSVR
from jaxswarm.evaluation import plan as planning
from jaxswarm.evaluation.batch import train_and_score
from jaxswarm.evaluation.batched_executor import stack_calls
from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.runtime.compilation import GPU_OPTIONS, CachedProgram
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.svm.device_prediction import predict_batch
from jaxswarm.svm.kernel import KERNELS, Kernel
from jaxswarm.svm.model import TrainedSVM

H100_MEMORY_BYTES = 85049802752
H100_TARGET_CONFIG = f"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version {{ major: 13 }}
dnn_version_info {{ major: 9 minor: 30 }}
gpu_device_info {{
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98  cuda_compute_capability {{ major: 9 }}
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  device_memory_size: {H100_MEMORY_BYTES}
}}
"""
JAX_MEMORY_FRACTION = 0.75
BATCH_WIDTH, MAX_BATCH_ROWS = 8, 1000  # larger problems share no calls


class ProgramCall(NamedTuple):
    name: str
    program: CachedProgram
    arrays: tuple[Any, ...]
    static: dict[str, Any]
    planned_bytes: int | None  # prediction has fixed tiles, and no memory plan


class CompileResult(NamedTuple):
    seconds: float  # tracing and lowering included
    step_launches: int
    host_loops: int
    xla_bytes: int  # arguments, outputs and temporaries


def capture_program_call(function: Callable[[], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arrays and static arguments of the first program that ``function`` calls."""
    _, *arrays, static = capture_arguments(CachedProgram, "__call__", function)
    return tuple(arrays), static


def list_search_calls(tuner_class: type, X: np.ndarray, y: np.ndarray) -> list[ProgramCall]:
    """One call of each program that the stage schedule can reach."""
    # scale="auto" would run its comparison of scalings, which uses the same programs, on the CPU.
    _, evaluator = capture_search(tuner_class(scale=True), X, y)
    candidate, calls = Candidate(1.0, 0.01), {}
    start = evaluator.warm_starts.make_cold_start(candidate)
    for stage in evaluator.schedule:
        results = evaluator._solve([candidate], [start], stage, Deadline(), require_result=True)
        arrays, static = capture_program_call(results.__next__)
        plan, name = static["plan"], "Cholesky" if stage.use_newton else "gradient"
        planned_bytes = planning.estimate_program_bytes(evaluator.prepared.shape, plan)
        calls[plan] = ProgramCall(name, train_and_score, arrays, static, planned_bytes)
    return list(calls.values())


def stack_problems(call: ProgramCall) -> ProgramCall:
    """``call`` as concurrent searches share it."""
    planned_bytes = call.planned_bytes and BATCH_WIDTH * call.planned_bytes
    arrays = stack_calls([call.arrays] * BATCH_WIDTH)
    return call._replace(arrays=arrays, planned_bytes=planned_bytes)


def make_prediction_call(X: np.ndarray, class_count: int) -> ProgramCall:
    """For the largest model, in which every training row is a support vector."""
    support_counts = np.full(class_count, len(X) // class_count)
    vectors = X[: support_counts.sum()]
    coefficients = np.ones((max(class_count - 1, 1), len(vectors)))
    intercepts = np.zeros(max(class_count * (class_count - 1) // 2, 1))
    kernel, indices = Kernel(KERNELS["rbf"], *np.array([0.01, 1, 0])), np.arange(len(vectors))
    model = TrainedSVM(kernel, indices, vectors, support_counts, coefficients, intercepts)
    queries = np.resize(X, (2**16, X.shape[1]))
    arrays, static = capture_program_call(
        lambda: model.compute_decision_values(queries, "cpu", np.transpose)
    )
    return ProgramCall("prediction", predict_batch, arrays, static, None)


def list_calls(set_name: str) -> Iterator[tuple[str, list[ProgramCall]]]:
    """Each default job on generated rows of the set's shape, with its programs."""
    X, _, y, _ = generate_split(set_name)
    yield "classification", (calls := list_search_calls(SwarmSVC, X, y))
    if len(X) <= MAX_BATCH_ROWS:
        yield f"{BATCH_WIDTH} problems", list(map(stack_problems, calls))
    yield "regression", list_search_calls(SwarmSVR, X, X[:, 0] + y)
    yield "predict classes", [make_prediction_call(X, SHAPES[set_name][2])]
    yield "predict values", [make_prediction_call(X, 1)]


def compile_call(call: ProgramCall, device: Any) -> CompileResult:
    sharding = NamedSharding(Mesh(np.array([device]), "devices"), PartitionSpec())
    with jax.enable_x64(True), tempfile.TemporaryDirectory() as dump_directory:
        shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            call.arrays,
        )
        start_time = time.perf_counter()
        lowered = jax.jit(partial(call.program.function, **call.static)).lower(*shapes)
        memory = lowered.compile(GPU_OPTIONS | {"xla_dump_to": dump_directory}).memory_analysis()
        seconds = time.perf_counter() - start_time
        (path,) = Path(dump_directory).glob("*thunk_sequence_after_thunk_passes.txt")
        program = parse_thunks(path.read_text(encoding="utf-8"))
    xla_bytes = memory.argument_size_in_bytes + memory.output_size_in_bytes
    xla_bytes += memory.temp_size_in_bytes
    return CompileResult(
        seconds, count_step_launches(program), count_host_loops(program), xla_bytes
    )


def report_call(labels: Sequence[str], call: ProgramCall, device: Any) -> tuple[float, bool]:
    """Compile ``call`` and print its row. Returns the seconds, and whether it passed."""
    try:
        result = compile_call(call, device)
    except jax.errors.JaxRuntimeError as error:
        print_row(*labels, call.name, f"FAILED: {str(error).splitlines()[0]}", *[""] * 4)
        return np.nan, False
    fits_plan = call.planned_bytes is None or result.xla_bytes <= call.planned_bytes
    planned = "" if call.planned_bytes is None else f"{call.planned_bytes / 1e6:,.0f}"
    cells = f"{result.seconds:.1f}", result.step_launches, result.host_loops
    memory = f"{result.xla_bytes / 1e6:,.0f}", planned + " EXCEEDED" * (not fits_plan)
    print_row(*labels, call.name, *cells, *memory)
    return result.seconds, fits_plan


def compile_all(set_names: Sequence[str]) -> bool:
    """Print a row for each program. Returns whether all compile and fit their memory plans."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAXSWARM_PLAN"] = "gpu"
    # The CPU reports no memory, so the plan uses this value.
    planning._ASSUMED_GPU_MEMORY = int(JAX_MEMORY_FRACTION * H100_MEMORY_BYTES)
    (device,) = topologies.get_topology_desc(
        "h100", "cuda", target_config=H100_TARGET_CONFIG, topology="1x1x1"
    ).devices
    columns = "compile, s", "launches per step", "host-driven loops", "XLA's MB", "plan's MB"
    print_header("shape", "job", "program", *columns)
    job_seconds, all_passed = {}, True
    for set_name in set_names:
        for job, calls in list_calls(set_name):
            results = [report_call((set_name, job), call, device) for call in calls]
            job_seconds[set_name, job] = sum(seconds for seconds, _ in results)
            all_passed &= all(passed for _, passed in results)
    slowest = max(job_seconds, key=job_seconds.__getitem__)
    print(f"\nSlowest job to compile: {', '.join(slowest)}, {job_seconds[slowest]:.1f} s.")
    return all_passed
