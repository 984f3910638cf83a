import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import svm

from jaxswarm import SVC
from jaxswarm.svm.kernel import KERNELS, KernelSpec, exp2m1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp2m1_has_full_relative_precision(dtype):
    exponents = -np.r_[0, np.geomspace(1e-30, 1e30, 999), np.linspace(0, 70, 9999), np.inf]
    exponents = exponents.astype(dtype)
    with jax.enable_x64(True):
        actual = np.asarray(jax.jit(exp2m1)(exponents))
    expected = np.expm1(exponents.astype(np.longdouble) * np.log(np.longdouble(2)))
    assert actual.dtype == dtype
    assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps, atol=0)


def compute_rational_quadratic_entries(squared_distances, kernel, dtype):
    """1 / (1 + γ‖x − x′‖²) − 1."""
    scaled = kernel.gamma * squared_distances
    return (-scaled / (1 + scaled)).astype(dtype)


def test_a_new_kernel_needs_only_a_row_in_the_kernel_table(monkeypatch, wine):
    spec = KernelSpec(
        name="rational_quadratic",
        compute_entries=compute_rational_quadratic_entries,
        parameters=("gamma",),
        is_radial=True,
    )
    monkeypatch.setitem(KERNELS, spec.name, spec)
    (X, y), C, gamma = wine, 2.0, 0.1
    X_train, y_train = X[::2], y[::2]
    matrix = 1 / (1 + gamma * cdist(X, X_train, "sqeuclidean"))
    expected = svm.SVC(C=C, kernel="precomputed", tol=1e-8).fit(matrix[::2], y_train)

    actual = SVC(C=C, kernel=spec.name, gamma=gamma, tol=1e-5).fit(X_train, y_train)
    assert_array_equal(actual.support_, expected.support_)
    assert_allclose(actual.dual_coef_, expected.dual_coef_, atol=1e-3)
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-4)
    for seconds in (np.inf, 0):  # NumPy, and then the jitted program
        monkeypatch.setattr("jaxswarm.svm.model._MAX_HOST_SECONDS", {"cpu": seconds, "gpu": 0})
        assert_allclose(actual.decision_function(X), expected.decision_function(matrix), atol=1e-4)
        assert_array_equal(actual.predict(X), expected.predict(matrix))
