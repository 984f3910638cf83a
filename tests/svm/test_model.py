from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from jaxswarm.svm import device_prediction
from jaxswarm.svm.kernel import KERNELS, Kernel
from jaxswarm.svm.model import TrainedSVM


def make_svm(support_vectors, gamma):
    count = support_vectors.shape[0]
    coefficients = np.random.default_rng(0).normal(size=(1, count))
    kernel, counts = Kernel(KERNELS["rbf"], *np.array([gamma, 1, 0])), np.array([9, count - 9])
    return TrainedSVM(kernel, np.arange(count), support_vectors, counts, coefficients, np.zeros(1))


def test_one_program_predicts_any_number_of_samples(monkeypatch):
    svm = make_svm(np.random.default_rng(0).normal(size=(70, 7)), 0.1)
    traced_function = Mock(wraps=device_prediction.compute_pair_decisions)
    monkeypatch.setattr(device_prediction, "compute_pair_decisions", traced_function)
    monkeypatch.setattr("jaxswarm.svm.model._MAX_HOST_SECONDS", {"cpu": 0, "gpu": 0})
    monkeypatch.setenv("JAXSWARM_CACHE_DIR", "")
    for sample_count in (1, 2, 7, 90, 1000, 4999, 54321, 123456):
        features = np.resize(svm.support_vectors, (sample_count, 7))
        decisions = svm.compute_decision_values(features, None, np.transpose, signs_only=True)
        assert decisions.shape == (sample_count, 1)
    assert traced_function.call_count == 1


def test_an_ordinary_test_set_compiles_nothing(monkeypatch):
    monkeypatch.setattr(device_prediction, "predict_batch", lambda *_, **__: pytest.fail("JAX"))
    features = np.random.default_rng(0).normal(size=(5000, 30))
    decisions = make_svm(features, 0.1).compute_decision_values(features, "cpu", np.transpose)
    assert decisions.shape == (5000, 1)


@given(
    seed=st.integers(0, 2**16),
    offset=st.sampled_from([0, 30, 1e4, 1e9]),
    unit=st.sampled_from([1e-30, 1, 1e30]),
    gamma=st.sampled_from([1e-7, 0.1, 10]),
    convert_support=st.sampled_from([np.asarray, sparse.csr_array]),
    convert_queries=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_decision_values_are_exact_in_any_batch(
    seed, offset, unit, gamma, convert_support, convert_queries
):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(140, 12)) * (rng.random((140, 12)) < np.geomspace(1, 0.02, 12))
    X[::3, 0] += offset  # a cluster far from the center
    X, gamma = unit * X, gamma / unit**2
    svm = make_svm(convert_support(X[:60]), gamma)
    expected = np.expm1(-gamma * cdist(X, X[:60], "sqeuclidean")) @ svm.coefficients.T
    for rows in (slice(None), rng.permutation(140)[:70], slice(3, 4)):
        queries = convert_queries(X[rows])
        actual = svm.compute_decision_values(queries, None, np.transpose)
        assert_allclose(actual, expected[rows], rtol=0, atol=1e-10)
        signs = svm.compute_decision_values(queries, None, lambda d: d.T > 0, signs_only=True)
        assert_array_equal(signs, actual > 0)
