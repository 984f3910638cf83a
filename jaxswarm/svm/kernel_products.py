"""Blocks of the kernel matrix K, and products with K that never hold all of it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxswarm.runtime.batching import VmapAxes, take
from jaxswarm.svm.config import TABLE, SolverConfig
from jaxswarm.svm.kernel import Kernel
from jaxswarm.svm.sample_store import SampleStore, compute_kernel_entries, gather_rows


def matmul(left: Array, right: Array) -> Array:
    """A matrix product in the operands' full precision; CUDA would default to TF32."""
    if left.shape[-2] == 1:
        # On a CPU, XLA takes 10 to 20 times as long for one row as for two.
        return matmul(jnp.concatenate([left, jnp.zeros_like(left)], axis=-2), right)[..., :1, :]
    return lax.dot_general(
        left,
        right,
        (((left.ndim - 1,), (right.ndim - 2,)), (tuple(range(left.ndim - 2)),) * 2),
        precision="highest",
    )


def needs_direct_distances(gamma: float, max_squared_norm: float, C: float) -> bool:
    """Whether ‖x‖² + ‖x′‖² − 2x·x′ would cancel significant digits.

    The error of an exponent is about eps·γ‖x‖², and that of a residual C times as much.
    """
    max_exponent = gamma * max_squared_norm
    return max_exponent > 1e6 or max_exponent * C > 1e10


class KernelBlock(NamedTuple):
    """K among the m samples of a working set."""

    panels: Array  # (m / width, m, width)
    diagonal: Array | None = None  # (1, m), bounded below; None for a radial kernel
    constant: Array | float = 1.0  # added to every entry, it makes the block semidefinite

    @property
    def row_magnitudes(self) -> Array | float:
        """About the largest entry of each row, including the constant."""
        return self.constant if self.diagonal is None else self.constant + self.diagonal

    def multiply(self, vectors: Array) -> Array:
        """``vectors`` (k, m) times the block."""
        stacked = jnp.broadcast_to(vectors, (len(self.panels), *vectors.shape))
        return matmul(stacked, self.panels).swapaxes(0, 1).reshape(vectors.shape)

    def get_submatrix(self, indices: Array) -> Array:
        panel, column = jnp.divmod(indices, self.panels.shape[2])
        return take(self.panels, panel[None], indices[:, None], column[None])


def compute_kernel_block(
    store: SampleStore, samples: Array, kernel: Kernel, dtype: DTypeLike, config: SolverConfig
) -> KernelBlock:
    size, width = len(samples), config.panel_width
    width = width if size > 2 * width and size % width == 0 else size
    panels = lax.map(
        lambda columns: compute_kernel_entries(store, samples, columns, kernel, dtype, config),
        samples.reshape(-1, width),
    )
    if kernel.spec.is_radial:
        return KernelBlock(panels)
    indices = jnp.arange(size)
    diagonal = take(panels, indices // width, indices, indices % width)[None]
    # A power mean: in a polynomial kernel, a few outliers would dominate the arithmetic mean.
    typical = jnp.mean(jnp.abs(diagonal) ** 0.125) ** 8 + 1e-20
    subtracted = abs(kernel.coef0) ** kernel.degree if "coef0" in kernel.spec.parameters else 0
    return KernelBlock(panels, jnp.maximum(diagonal, typical / 4), subtracted + typical)


class QueryTiles(NamedTuple):
    """Query samples, packed once for any number of calls of `compute_kernel_product`."""

    store: SampleStore
    panels: Array  # (panels, width) sample indices
    kernel: Kernel
    required_count: Array  # only this many leading samples need a result
    size: int


def pack_queries(
    store: SampleStore, samples: Array, required_count: Array, kernel: Kernel, config: SolverConfig
) -> QueryTiles:
    size = len(samples)
    panel_count = -(-size // config.query_tile)
    width = min(16 * -(-size // (16 * panel_count)), size)
    panels = jnp.pad(samples, (0, -size % width)).reshape(-1, width)
    return QueryTiles(store, panels, kernel, required_count, size)


def compute_kernel_product(
    coefficients: Array,
    support: Array,
    queries: QueryTiles,
    use_float64: Array | bool,
    config: SolverConfig,
    axes: VmapAxes,
) -> Array:
    """``coefficients`` (k, n) times K between the samples ``support`` (n,) and t ``queries``.

    Only samples with a non-zero coefficient cost time, and only one tile of K exists at once. The
    result (k, t) is float64; the arithmetic is float32 unless ``use_float64``.
    """

    def join_panels(sums: Array) -> Array:
        return sums.swapaxes(0, 1).reshape(sums.shape[1], -1)[:, : queries.size]

    store, panels, kernel, *_ = queries
    if kernel.spec.is_linear and (layout := config.store_layouts[0]) != TABLE:
        weights = matmul(coefficients, gather_rows(store, support, layout))
        return matmul(weights, gather_rows(store, panels.ravel()[: queries.size], layout).T)
    tile_size, (max_panels, width) = min(config.support_tile, len(support)), panels.shape
    is_support = jnp.any(coefficients != 0, axis=0)
    support_count = jnp.sum(is_support, dtype=jnp.int32)
    padded_size = len(is_support) + -len(is_support) % tile_size
    support_indices = jnp.nonzero(is_support, size=padded_size, fill_value=0)[0]
    panel_count = axes.max(-(-queries.required_count.astype(jnp.int32) // width))
    tile_count = jnp.where(panel_count > 0, axes.max(-(-support_count // tile_size)), 0)

    def sum_tiles(dtype: DTypeLike) -> Array:
        def add_tile(tile: Array, sums: Array) -> Array:
            indices = lax.dynamic_slice_in_dim(support_indices, tile * tile_size, tile_size)
            is_valid = tile * tile_size + jnp.arange(tile_size, dtype=jnp.int32) < support_count
            weights = jnp.where(is_valid[None], take(coefficients, ..., indices), 0).astype(dtype)
            rows = take(support, indices)

            def add_panel(panel: Array, sums: Array) -> Array:
                columns = lax.dynamic_index_in_dim(panels, panel, keepdims=False)
                entries = compute_kernel_entries(store, rows, columns, kernel, dtype, config)
                product = matmul(weights, entries)
                previous = lax.dynamic_index_in_dim(sums, panel, keepdims=False)
                return lax.dynamic_update_index_in_dim(sums, previous + product, panel, 0)

            return lax.fori_loop(jnp.int32(0), panel_count, add_panel, sums)

        zeros = jnp.zeros((max_panels, len(coefficients), width), jnp.float64)
        return lax.fori_loop(jnp.int32(0), tile_count, add_tile, zeros)

    if isinstance(use_float64, bool):
        return join_panels(sum_tiles(jnp.float64 if use_float64 else jnp.float32))
    branches = (lambda: sum_tiles(jnp.float64)), (lambda: sum_tiles(jnp.float32))
    return join_panels(lax.cond(use_float64, *branches))
