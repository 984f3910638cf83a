import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxswarm.svm.config import SolverConfig
from jaxswarm.svm.kernel import KERNELS, Kernel
from jaxswarm.svm.kernel_products import compute_kernel_block, matmul
from jaxswarm.svm.sample_store import SampleStore, prepend_norms
from tests.helpers.oracle import compute_shifted_kernel


@pytest.mark.parametrize("batch_shape", [(), (4,)])
@pytest.mark.parametrize(("row_count", "expected_row_count"), [(1, 2), (2, 2), (3, 3)])
def test_matmul_pads_a_single_row_to_two(batch_shape, row_count, expected_row_count):
    rng = np.random.default_rng(0)
    left, right = (
        rng.integers(-9, 10, (*batch_shape, *shape)).astype(np.float32)
        for shape in ((row_count, 5), (5, 7))
    )
    assert_array_equal(np.asarray(jax.jit(matmul)(left, right)), left @ right, strict=True)
    equations = jax.make_jaxpr(matmul)(left, right).eqns
    (product,) = (equation for equation in equations if equation.primitive.name == "dot_general")
    assert product.outvars[0].aval.shape == (*batch_shape, expected_row_count, 7)


@pytest.mark.parametrize("gamma", [2.0**-20, 0.004, 0.1, 8.0])
def test_a_float32_kernel_block_keeps_its_relative_precision(cancer, gamma):
    features, kernel = cancer[0][:384], Kernel(KERNELS["rbf"], np.float64(gamma))
    expected = compute_shifted_kernel(features, features, gamma)
    store = SampleStore(prepend_norms(features, is_radial=True).ravel(), 32, 0)
    config = SolverConfig(store_layouts=(32,))
    with jax.enable_x64(True):
        block = compute_kernel_block(store, np.arange(384), kernel, np.float32, config)
        actual = np.asarray(block.get_submatrix(np.arange(len(features))))
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-6 * np.abs(expected).max())
