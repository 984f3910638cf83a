"""The samples in one flat array, so that a compiled program does not depend on their shape.

The solver names a sample by its index. The store holds one row for each sample, in one of the
layouts of `SolverConfig.store_layouts`: the features, padded to that many columns, or a row of the
`TABLE` of all squared distances or inner products.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxswarm.runtime.batching import AnyArray, take
from jaxswarm.svm.config import TABLE, SolverConfig
from jaxswarm.svm.kernel import Kernel, L1Converter

# A row of features begins with this many copies of their squared norm, for a radial kernel.
NORM_COLUMNS = 2
_ROW_GATHER = lax.GatherDimensionNumbers((1,), (), (0,))

# Here, so that prediction can import `kernel` without importing JAX.
jax.tree_util.register_dataclass(Kernel)


class SampleStore(NamedTuple):
    values: AnyArray  # flat; what follows the last row is never read
    stride: AnyArray  # the length of a row
    layout_index: AnyArray  # into `SolverConfig.store_layouts`


def prepend_norms(features: AnyArray, is_radial: bool) -> AnyArray:
    """The rows of a store, for centred ``features``."""
    xp = features.__array_namespace__()
    norms = is_radial * xp.sum(features * features, axis=1, keepdims=True)
    return xp.concat([norms] * NORM_COLUMNS + [features], axis=1)


def gather_rows(store: SampleStore, samples: Array, width: int) -> Array:
    starts = width * samples.astype(jnp.int64)[:, None]
    return lax.gather(store.values, starts, _ROW_GATHER, (width,), mode="promise_in_bounds")


def _multiply_rows(left: Array, right: Array) -> Array:
    return lax.dot_general(left, right, (((1,), (1,)), ((), ())), precision="highest")


def _compute_scaled_distances(left: Array, right: Array, root: Array, dtype: DTypeLike) -> Array:
    """γ‖x − x′‖² in one matrix product: [1, γ‖x‖², −2√γ·x] times [γ‖x′‖², 1, √γ·x′].

    ``root`` is √γ.
    """
    column, gamma = jnp.arange(left.shape[1])[None], root * root
    # Norms are reduced by their rounding error, so that equal samples have distance zero.
    factor = 1 - 4 * float(jnp.finfo(dtype).eps)
    left = jnp.where(column == 0, factor, left * jnp.where(column == 1, factor * gamma, -2 * root))
    right = jnp.where(column == 1, 1, right * jnp.where(column == 0, gamma, root))
    return _multiply_rows(left.astype(dtype), right.astype(dtype))


def _sum_differences(left: Array, right: Array, term: Callable[[Array], Array]) -> Array:
    """Σ ``term``(x − x′) over the features, which cancels no digits."""

    def add_feature(sums: Array, values: tuple[Array, Array]) -> tuple[Array, None]:
        return sums + term(values[0][:, None] - values[1][None]), None

    by_feature = left.T[NORM_COLUMNS:], right.T[NORM_COLUMNS:]
    return lax.scan(add_feature, jnp.zeros((len(left), len(right))), by_feature)[0]


def _compute_l1_dissimilarities(left: Array, right: Array, convert: L1Converter) -> Array:
    features = left[:, NORM_COLUMNS:], right[:, NORM_COLUMNS:]
    left_norms, right_norms = (jnp.abs(part).sum(axis=1) for part in features)

    def count_differing_bits() -> Array:
        common = _multiply_rows(*(part.astype(jnp.float32) for part in features))
        return left_norms[:, None] + right_norms[None] - 2 * common.astype(jnp.float64)

    is_binary = jnp.logical_and(*(jnp.all((part == 0) | (part == 1)) for part in features))
    branches = count_differing_bits, lambda: _sum_differences(left, right, jnp.abs)
    return convert(lax.cond(is_binary, *branches), left_norms, right_norms)


def compute_kernel_entries(
    store: SampleStore,
    rows: Array,
    columns: Array,
    kernel: Kernel,
    dtype: DTypeLike,
    config: SolverConfig,
) -> Array:
    """K between the samples ``rows`` and ``columns``."""
    # A radial kernel's gamma is applied first, which keeps any distance within float32's range.
    scale = kernel.gamma if kernel.spec.is_radial else 1.0
    root = jnp.sqrt(scale)

    def compute_pairwise(layout: int) -> Array:
        if layout == TABLE:
            positions = store.stride * rows[:, None] + columns[None]
            return (scale * take(store.values, positions)).astype(dtype)
        left, right = (gather_rows(store, samples, layout) for samples in (rows, columns))
        if not kernel.spec.is_radial:
            return _multiply_rows(left.astype(dtype), right.astype(dtype))
        if convert := kernel.spec.convert_l1_distances:
            return (scale * _compute_l1_dissimilarities(left, right, convert)).astype(dtype)
        if config.use_direct_distances:
            return (scale * _sum_differences(left, right, jnp.square)).astype(dtype)
        return _compute_scaled_distances(left, right, root, dtype)

    branches = [partial(compute_pairwise, layout) for layout in config.store_layouts]
    pairwise = lax.switch(store.layout_index, branches)
    remaining = Kernel(kernel.spec) if kernel.spec.is_radial else kernel
    return kernel.spec.compute_entries(pairwise, remaining, dtype)
