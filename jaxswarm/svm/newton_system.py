"""The linear system of a Newton iteration, solved on each fold's free set by Cholesky."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxswarm.runtime.batching import VmapAxes, map_in_chunks
from jaxswarm.svm.config import SolverConfig
from jaxswarm.svm.kernel_products import KernelBlock

_MIN_SYSTEM_SIZE = 64


def _solve_padded_system(
    size: int, kernel: KernelBlock, free_mask: Array, rhs: Array, step_sizes: Array
) -> Array:
    if size == 0:
        return jnp.zeros_like(rhs)
    indices = jnp.nonzero(free_mask, size=size, fill_value=0)[0]
    is_valid = jnp.arange(size) < jnp.sum(free_mask)
    # The constant makes the matrix positive definite, and changes nothing for a zero sum.
    matrix = kernel.get_submatrix(indices) + kernel.constant
    matrix = jnp.where(is_valid[:, None] & is_valid[None], matrix, 0)
    matrix = matrix + jnp.eye(size) * jnp.where(is_valid, 1 / step_sizes[indices], 1)[None]
    # The transpose is LAPACK's own layout, which saves a copy.
    factor = lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    columns = jnp.where(is_valid[:, None], jnp.stack([rhs[indices], jnp.ones(size)], axis=1), 0)
    particular, homogeneous = cho_solve((factor, True), columns).T
    solution = particular - homogeneous * jnp.sum(particular) / jnp.sum(homogeneous)
    # With an empty free set, or a failed factorisation, zero leaves a plain gradient direction.
    return jnp.zeros_like(rhs).at[indices].add(jnp.nan_to_num(solution, posinf=0, neginf=0))


def solve_newton_system(
    kernel: KernelBlock,
    free_mask: Array,
    rhs: Array,
    step_sizes: Array,
    config: SolverConfig,
    axes: VmapAxes,
) -> Array:
    """The zero-sum e on the free set with (K + diag(1 / ``step_sizes``))·e = ``rhs`` + const.

    Arrays are (folds, samples). Each fold uses the smallest compiled size that holds its free set.
    """
    sample_count = free_mask.shape[1]
    partial_sizes = [sample_count * eighths // 8 for eighths in config.cholesky_eighths]
    sizes = [0, *(size for size in partial_sizes if size >= _MIN_SYSTEM_SIZE), sample_count]
    branches = [partial(_solve_padded_system, size) for size in sizes]

    def solve_fold(fold: tuple[Array, Array, Array], axes: VmapAxes) -> Array:
        free_count = axes.max(jnp.sum(fold[0], dtype=jnp.int32))
        return lax.switch(jnp.sum(free_count > jnp.array(sizes)), branches, kernel, *fold)

    return map_in_chunks(solve_fold, (free_mask, rhs, step_sizes), config.fold_chunk, axes, "fold")
