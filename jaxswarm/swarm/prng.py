"""A counter-based pseudorandom number generator in the style of SplitMix. A key is one uint32.

A generation draws two numbers per coordinate. XLA fuses these hashes into the velocity update,
where ``jax.random`` would take most of a generation's time on a CPU.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

_GOLDEN_GAMMA = np.uint32(0x9E3779B9)


def _mix_bits(bits: Array) -> Array:
    """MurmurHash3's finaliser: each input bit flips about half of the output bits."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def make_key(seed: Array) -> Array:
    """``seed`` is an integer or a ``jax.random`` key."""
    is_jax_key = jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
    key = jnp.uint32(0)
    for word in (jax.random.key_data(seed) if is_jax_key else seed).astype(jnp.uint32).ravel():
        key = fold_in(key, word)
    return key


def fold_in(key: Array, data: Array | int) -> Array:
    return _mix_bits(_mix_bits(key + _GOLDEN_GAMMA) ^ jnp.asarray(data).astype(jnp.uint32))


def random_bits(key: Array, shape: tuple[int, ...]) -> Array:
    return _mix_bits(key + _GOLDEN_GAMMA * lax.iota(jnp.uint32, math.prod(shape)).reshape(shape))


def to_uniform_pair(bits: Array, dtype: DTypeLike) -> list[Array]:
    """Two numbers in (0, 1) from each uint32, in steps of 2^-16."""
    halves = bits >> 16, bits & 0xFFFF
    return [(half.astype(jnp.int32).astype(dtype) + 0.5) / 2**16 for half in halves]


def to_indices(bits: Array, count: int) -> Array:
    """An integer in [0, ``count``) from each uint32."""
    return lax.rem(bits, np.uint32(count)).astype(jnp.int32)


def sample_latin_hypercube(key: Array, count: int, dimension_count: int, dtype: DTypeLike) -> Array:
    strata = jnp.argsort(random_bits(fold_in(key, 0), (dimension_count, count))).T
    offsets, _ = to_uniform_pair(random_bits(fold_in(key, 1), strata.shape), dtype)
    return (strata.astype(dtype) + offsets) / count
