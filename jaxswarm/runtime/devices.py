"""Device selection, and the JAX settings under which the library's programs run."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

lazy import jax

from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.fork import require_unforked_process

# jax.Device is a class of the compiled extension, which is opaque to type checkers.
type Device = Any
# "cpu", "cuda", "cuda:1", a device, a list of those, or None for JAX's default.
type DeviceSpec = str | Device | Sequence[str | Device] | None
type Platform = Literal["cpu", "gpu"]


def _filter_same_kind(devices: Sequence[Device]) -> tuple[Device, ...]:
    """The devices of the first one's kind, since they must share one compiled program."""
    return tuple(device for device in devices if device.device_kind == devices[0].device_kind)


def _find_by_name(name: object) -> tuple[Device, ...]:
    kind, _, index = str(name).lower().partition(":")
    if kind not in ("cpu", "cuda", "gpu") or not (index or "0").isdecimal():
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N'; got {name!r}.", "device")
    try:
        devices = jax.local_devices(backend="cpu" if kind == "cpu" else "cuda")
    except RuntimeError as error:
        raise InputError(
            f"device={name!r} is not available. CUDA needs an NVIDIA GPU and jaxswarm's "
            f"cuda13 extra; JAX found only {format_devices(jax.local_devices()[0])}.",
            "device",
        ) from error
    if int(index or 0) >= len(devices):
        available = ", ".join(map(format_devices, devices))
        raise InputError(f"device={name!r} is not available; JAX found {available}.", "device")
    return (devices[int(index)],) if index else _filter_same_kind(devices)


def find_devices(spec: DeviceSpec) -> tuple[Device, ...]:
    """Resolve ``spec``. None, or a kind without an index, selects all local devices of the kind."""
    require_unforked_process()
    if isinstance(spec, str) and "," in spec:
        spec = [part.strip() for part in spec.split(",")]
    if isinstance(spec, list | tuple) and spec:
        devices = tuple(dict.fromkeys(device for part in spec for device in find_devices(part)))
        if _filter_same_kind(devices) != devices:
            names = ", ".join(map(format_devices, devices))
            raise InputError(f"device must list devices of one kind; got {names}.", "device")
        return devices
    if spec in (None, "auto") and (spec := jax.default_device.value) is None:
        return _filter_same_kind(jax.local_devices())
    return (spec,) if isinstance(spec, jax.Device) else _find_by_name(spec)


def find_device(spec: DeviceSpec) -> Device:
    """The first device of ``spec``, for work that cannot be sharded."""
    return find_devices(spec)[0]


def serialize_device_spec(spec: DeviceSpec) -> DeviceSpec:
    """Replace device objects, which cannot be pickled, with their names."""
    if isinstance(spec, list | tuple):
        return [serialize_device_spec(part) for part in spec]
    if isinstance(spec, str | None) or not isinstance(spec, jax.Device):
        return spec
    return f"{spec.platform}:{jax.local_devices(backend=spec.platform).index(spec)}"


def get_host_device() -> Device:
    """The CPU, unless JAX is configured without it."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def get_plan_platform(device: Device) -> Platform:
    """The platform whose batch plans and default swarm ``device`` runs.

    ``JAXSWARM_PLAN=gpu`` makes a CPU run the GPU's, so that they can be tested without a GPU.
    """
    return "cpu" if device.platform == "cpu" and os.environ.get("JAXSWARM_PLAN") != "gpu" else "gpu"


def format_devices(*devices: Device) -> str:
    """A display name: "cpu", "cuda:0 (NVIDIA H100)" or "cuda:0, cuda:1 (NVIDIA H100)"."""
    if devices[0].platform == "cpu":
        return "cpu" if len(devices) == 1 else f"cpu ({len(devices)} devices)"
    return f"{', '.join(map(str, devices))} ({devices[0].device_kind})"


@contextmanager
def device_scope(device: Device) -> Iterator[None]:
    """Enable float64 and default to ``device``, in this thread and for this block only."""
    with (
        jax.enable_x64(True),
        jax.default_device(device),
        # The solver mixes float32 and float64 on purpose, whatever the caller's setting is.
        jax.numpy_dtype_promotion("standard"),
    ):
        yield
