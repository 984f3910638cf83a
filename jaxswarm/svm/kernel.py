"""The kernel table. To add a kernel, write its entry function and add a row to `KERNELS`.

An entry function returns the kernel less a constant: exp(−γ‖x − x′‖²) − 1, or
(γ⟨x, x′⟩ + coef0)^degree − coef0^degree. Dual coefficients sum to zero, so the constant changes
neither the problem nor the decision values. Subtracting it preserves float32's precision when gamma
is tiny and every entry is close to that constant. A radial kernel subtracts exactly 1. The function
gets JAX arrays in the solver, and NumPy arrays in most predictions; it may overwrite those.

The Laplacian and Tanimoto kernels are the RBF kernel's function of another dissimilarity, and a
callable gives a precomputed kernel. On a table of those values they share its compiled programs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
lazy import jax.numpy as jnp
lazy from jax import Array, lax

from jaxswarm.runtime.batching import AnyArray

MAX_DEGREE = 15
_MIN_SIMILARITY = 1e-30  # replaces zero, whose logarithm is not finite

# From two matrices of samples, both dense or both sparse, to the kernel between their rows.
type KernelFunction = Callable[[Any, Any], Any]
# From L1 distances (n, m), and the samples' L1 norms (n,) and (m,), to dissimilarities.
type L1Converter = Callable[[AnyArray, AnyArray, AnyArray], AnyArray]


@dataclass(frozen=True, kw_only=True)
class KernelSpec:
    """All that the package knows about one kernel."""

    name: str
    # From inner products or squared distances, as NumPy or JAX arrays, to entries of a given dtype.
    compute_entries: Callable[[AnyArray, Kernel, DTypeLike], AnyArray] = field(repr=False)
    parameters: tuple[str, ...] = ()  # of "gamma", "degree" and "coef0"
    libsvm_name: str | None = None  # None if it cannot be exported
    is_radial: bool = False  # a function of gamma times the squared distance; 1 at distance 0
    is_gaussian: bool = False  # float32 predictions have a known error bound
    is_linear: bool = False  # the inner product itself, and so often of low rank
    is_precomputed: bool = False  # X is the kernel matrix
    # In a radial kernel, its result replaces the squared distances.
    convert_l1_distances: L1Converter | None = field(default=None, repr=False)
    is_callable: bool = False  # the values of ``function`` replace the inner products
    function: KernelFunction | None = field(default=None, repr=False, compare=False)
    table_kernel: str | None = None  # the kernel whose programs serve this one's table
    allows_scaling: bool = True  # False if standardising would change the features' meaning
    needs_non_negative: bool = False

    @property
    def has_primal_weights(self) -> bool:
        """Whether the decision function is linear in the features."""
        return self.is_linear and not self.is_matrix

    @property
    def is_matrix(self) -> bool:
        """Whether the solver can get it only as the whole kernel matrix."""
        return self.is_precomputed or self.is_callable

    @property
    def is_euclidean(self) -> bool:
        """Whether it is a function of the features' inner products or Euclidean distances."""
        return not self.is_matrix and self.convert_l1_distances is None


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameter values. `sample_store` registers it as a pytree."""

    spec: KernelSpec = field(metadata={"static": True})
    gamma: AnyArray = 1.0
    degree: AnyArray = 1.0
    coef0: AnyArray = 0.0


def compute_linear_entries(products: AnyArray, kernel: Kernel, dtype: DTypeLike) -> AnyArray:
    return products.astype(dtype)


def compute_polynomial_entries(products: AnyArray, kernel: Kernel, dtype: DTypeLike) -> AnyArray:
    """Exponentiation by squaring, arranged so that subtracting the constant cancels no digits."""
    xp = products.__array_namespace__()
    gamma, coef0 = xp.asarray(kernel.gamma, dtype), xp.asarray(kernel.coef0, dtype)
    degree, scaled = xp.asarray(kernel.degree, xp.int32), gamma * products.astype(dtype)
    # For the leading bits n of the degree: (scaled + coef0)^n − coef0^n, and coef0^n.
    excess, constant = xp.zeros_like(coef0), xp.ones_like(coef0)
    for bit in reversed(range(MAX_DEGREE.bit_length())):
        excess, constant = excess * (excess + 2 * constant), constant * constant
        is_set = (degree >> bit) % 2 == 1
        excess = xp.where(is_set, excess * (scaled + coef0) + constant * scaled, excess)
        constant = xp.where(is_set, constant * coef0, constant)
    return excess


def compute_rbf_entries(squared_distances: AnyArray, kernel: Kernel, dtype: DTypeLike) -> AnyArray:
    if isinstance(squared_distances, np.ndarray):
        squared_distances *= -kernel.gamma
        return np.expm1(squared_distances, out=squared_distances)
    return exp2m1((-(kernel.gamma / math.log(2)) * squared_distances).astype(dtype))


def keep_l1_distances(distances: AnyArray, left_norms: AnyArray, right_norms: AnyArray) -> AnyArray:
    return distances


def compute_tanimoto_exponents(
    distances: AnyArray, left_norms: AnyArray, right_norms: AnyArray
) -> AnyArray:
    """−log(Σ min(x, x′) / Σ max(x, x′)); 0 for two samples of zeros.

    For bits that is the Tanimoto or Jaccard similarity, and for counts the MinMax kernel of
    Ralaivola et al. (2005). Twice the sums are ‖x‖₁ + ‖x′‖₁ ∓ ‖x − x′‖₁.
    """
    xp, tiny = distances.__array_namespace__(), 1e-300
    sums = left_norms[:, None] + (right_norms[None] + tiny)
    return -xp.log(xp.maximum((sums - distances) / (sums + distances), _MIN_SIMILARITY))


# One row for each kernel. Add its name to `KernelName` too, for type checkers.
KERNELS = {
    spec.name: spec
    for spec in (
        KernelSpec(
            name="linear",
            compute_entries=compute_linear_entries,
            libsvm_name="linear",
            is_linear=True,
        ),
        KernelSpec(
            name="poly",
            compute_entries=compute_polynomial_entries,
            parameters=("gamma", "degree", "coef0"),
            libsvm_name="polynomial",
        ),
        KernelSpec(
            name="rbf",
            compute_entries=compute_rbf_entries,
            parameters=("gamma",),
            libsvm_name="rbf",
            is_radial=True,
            is_gaussian=True,
        ),
        KernelSpec(
            name="precomputed",
            compute_entries=compute_linear_entries,
            is_linear=True,
            is_precomputed=True,
        ),
        KernelSpec(
            name="laplacian",
            compute_entries=compute_rbf_entries,
            parameters=("gamma",),
            is_radial=True,
            convert_l1_distances=keep_l1_distances,
            table_kernel="rbf",
        ),
        KernelSpec(
            name="tanimoto",  # its gamma is always 1
            compute_entries=compute_rbf_entries,
            is_radial=True,
            convert_l1_distances=compute_tanimoto_exponents,
            table_kernel="rbf",
            allows_scaling=False,
            needs_non_negative=True,
        ),
        KernelSpec(
            name="callable",  # each fit has a copy, with its function
            compute_entries=compute_linear_entries,
            is_linear=True,
            is_callable=True,
            table_kernel="precomputed",
            allows_scaling=False,
        ),
    )
}


def exp2m1(exponents: Array) -> Array:
    """2^x − 1 for x ≤ 0, to full precision, in a third of the time of ``jnp.expm1`` on a CPU.

    With x = n + r for an integer n, it is 2^n·(2^r − 1) + (2^n − 1), and 2^r − 1 is a short series.
    """
    info = jnp.finfo(exponents.dtype)
    x = jnp.clip(exponents, -60, 0)
    integer_part = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    remainder = x - integer_part
    degree = 7 if info.bits == 32 else 12
    terms = [math.log(2) ** power / math.factorial(power) for power in range(degree, 0, -1)]
    series = remainder * terms[0]
    for term in terms[1:]:
        series = remainder * (series + term)
    biased = (integer_part.astype(jnp.int32) + (info.maxexp - 1)).astype(f"int{info.bits}")
    scale = lax.bitcast_convert_type(biased << info.nmant, x.dtype)
    return scale * series + (scale - 1)
