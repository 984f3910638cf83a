"""Chunked ``vmap``, control flow that is shared by its lanes, and padded array sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

lazy import jax
lazy import jax.numpy as jnp
lazy from jax import Array, lax

from jaxswarm.runtime.concurrency import get_concurrency

# A NumPy array on the host, and a JAX array inside a jitted function.
AnyArray = Any
# In this range a GPU mostly waits for kernel launches, so padding costs little.
_MIN_COARSE_BUCKET, _MAX_COARSE_BUCKET = 128, 1024


class VmapAxes(NamedTuple):
    """The named ``vmap`` axes that enclose the code being traced.

    A condition that differs between lanes makes ``vmap`` run every branch and copy every loop
    carry. Reducing it over these axes first keeps real branches and plain loops.
    """

    names: tuple[str, ...] = ()

    def max(self, values: Array) -> Array:
        maximum = jnp.max(values)
        # One axis at a time: each vmap resolves its own name, innermost first.
        for name in reversed(self.names):
            maximum = lax.pmax(maximum, name)
        return maximum

    def any(self, flags: Array) -> Array:
        return self.max(flags.astype(jnp.int32)) > 0


def vmap_in_chunks(
    function: Callable[[Any, VmapAxes], Any], items: Any, chunk_size: int, axes: VmapAxes, name: str
) -> Any:
    """Vmap ``function(item, axes)`` over the leading axis of ``items``, ``chunk_size`` at a time.

    The last chunk is padded with copies of the last item, so ``function`` is traced once.
    """
    count = jax.tree.leaves(items)[0].shape[0]
    chunk_size = min(chunk_size, count)

    def split_leaf(leaf: Array) -> Array:
        padding = [(0, -count % chunk_size)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, mode="edge").reshape(-1, chunk_size, *leaf.shape[1:])

    batched = jax.vmap(lambda item: function(item, VmapAxes((*axes.names, name))), axis_name=name)
    results = lax.map(batched, jax.tree.map(split_leaf, items))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def map_in_chunks(
    function: Callable[[Any, VmapAxes], Any], items: Any, chunk_size: int, axes: VmapAxes, name: str
) -> Any:
    """Like `vmap_in_chunks`, but a ``chunk_size`` of 1 skips the ``vmap`` and its tracing time."""
    if min(chunk_size, jax.tree.leaves(items)[0].shape[0]) == 1:
        return lax.map(lambda item: function(item, axes), items)
    return vmap_in_chunks(function, items, chunk_size, axes, name)


def tree_where[T](condition: Array, if_true: T, if_false: T) -> T:
    """``jnp.where`` over two pytrees of the same structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(values: AnyArray, *index: Any) -> Array:
    """``values[index]`` without bounds checks."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def round_to_bucket(size: int) -> int:
    """Round ``size`` up by at most a quarter, so that similar sizes share compiled programs.

    Jobs that merge their calls need equal shapes, so their small sizes become powers of two.
    """
    if size <= _MAX_COARSE_BUCKET and get_concurrency().batcher:
        return max(1 << (size - 1).bit_length(), _MIN_COARSE_BUCKET)
    step = max(32, 1 << max(size.bit_length() - 3, 0))
    return max(-(-size // step), 1) * step
