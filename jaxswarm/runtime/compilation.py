"""Ahead-of-time compilation, with executables cached in memory and on disk."""

import hashlib
import os
import pickle
import platform
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Lock, local
from typing import Any, NamedTuple

import jax
import jaxlib
import numpy as np
from jax._src.config import enable_compilation_cache
from jax.experimental import serialize_executable

from jaxswarm.runtime import IMPORT_TIME, executable_cache
from jaxswarm.runtime.devices import Device

# XLA's CPU compiler spends about the same time on every kernel, however small. Without this pass
# there are fewer of them, and the programs run no slower.
CPU_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
# Matrix products go to cuBLAS, so no Triton kernel is generated or autotuned for each shape.
GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
# Each holds tens of megabytes, and hundreds of the memory mappings that Linux limits.
MAX_LOADED_PROGRAMS = 32

# For users' objectives, whose GPU kernels keep XLA's defaults.
jit = partial(jax.jit, compiler_options=CPU_OPTIONS)


class _Signature(NamedTuple):
    """All that distinguishes one executable from another, within a process."""

    function: Callable[..., Any]
    static: tuple[tuple[str, Any], ...]
    tree: Any
    shapes: tuple[tuple[tuple[int, ...], np.dtype], ...]
    devices: tuple[Device, ...]


class _Slot:
    """Holds one executable. Its lock keeps concurrent callers from compiling it twice."""

    def __init__(self) -> None:
        self.lock, self.executable = Lock(), None


@lru_cache(MAX_LOADED_PROGRAMS)
def _get_slot(signature: _Signature) -> Any:
    return _Slot()


@cache
def _fingerprint_environment() -> str:
    """The package's source, the library versions, and the processor's instruction sets."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    source = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    if max(path.stat().st_mtime for path in files) > IMPORT_TIME:
        source += str(IMPORT_TIME)  # this process may still run the earlier code
    processor = {platform.machine()}
    try:
        text = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
        processor |= set(re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", text, re.M))
    except OSError:
        processor.add(platform.processor())
    versions = platform.python_version(), jax.__version__, jaxlib.__version__, np.__version__
    return repr((source, versions, sorted(processor), os.environ.get("XLA_FLAGS")))


def _compute_key(signature: _Signature, options: dict[str, Any]) -> str:
    function, static, tree, shapes, devices = signature
    hardware = [(d.id, d.device_kind, d.client.platform_version) for d in devices]
    text = repr((_fingerprint_environment(), hardware, options, static, tree, shapes))
    return f"{function.__name__}-{hashlib.sha256(text.encode()).hexdigest()[:40]}"


def _load_executable(payload: bytes, devices: tuple[Device, ...]) -> Any:
    if b"lapack_" in payload:
        # JAX links LAPACK when it first lowers a call to it, which a stored executable skips.
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1))
    placement = {"backend": devices[0].client, "execution_devices": devices}
    return serialize_executable.deserialize_and_load(*pickle.loads(payload), **placement)


def _load_or_compile(signature: _Signature, leaves: list[Any]) -> Any:
    function, static, tree, _, devices = signature
    options = CPU_OPTIONS if devices[0].platform == "cpu" else GPU_OPTIONS
    key = _compute_key(signature, options)
    if (payload := executable_cache.read_entry(key)) is not None:
        # JAX may reject an entry for a reason that the key lacks. It is replaced below.
        with suppress(Exception):
            return _load_executable(payload, devices)

    # A new function each time, so that JAX's own caches keep none of its traces alive.
    def call_with_leaves(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(tree, leaves), **dict(static))

    # An executable from JAX's own persistent cache would serialise without its machine code. The
    # context is private to JAX, but it is the only switch that applies to one thread.
    with enable_compilation_cache(False), jax.disable_jit(False):
        executable = jax.jit(call_with_leaves).lower(*leaves).compile(options)
    with suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):  # not serialisable
        executable_cache.write_entry(key, pickle.dumps(serialize_executable.serialize(executable)))
    return executable


class _CompileTime(local):
    seconds = 0.0


_compile_time = _CompileTime()


def read_run_clock() -> float:
    """Like `time.perf_counter`, but it stops while this thread waits for a compilation."""
    return time.perf_counter() - _compile_time.seconds


class CachedProgram:
    """Like ``jax.jit``, for a function that the host calls inside `device_scope`.

    Positional arguments are pytrees of arrays. Keyword arguments are static, and their ``repr``
    must identify them. The one named ``mesh``, if any, gives the devices.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arrays: Any, **static: Any) -> Any:
        leaves, tree = jax.tree.flatten(arrays)
        shapes, mesh = tuple((leaf.shape, leaf.dtype) for leaf in leaves), static.get("mesh")
        devices = (jax.default_device.value,) if mesh is None else tuple(mesh.devices.flat)
        signature = _Signature(self.function, tuple(static.items()), tree, shapes, devices)
        start_time = time.perf_counter()
        with (slot := _get_slot(signature)).lock:
            slot.executable = slot.executable or _load_or_compile(signature, leaves)
        _compile_time.seconds += time.perf_counter() - start_time
        return slot.executable(*leaves)
