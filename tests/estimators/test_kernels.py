"""Linear, polynomial and precomputed kernels, and the choice among kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, svm
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import StratifiedKFold, cross_val_score

from jaxswarm import SVC, SwarmSVC
from jaxswarm.svm.kernel import KERNELS, Kernel, compute_polynomial_entries
from tests.helpers.oracle import compute_kkt_violation

SPLITTER = StratifiedKFold(5, shuffle=True, random_state=0)


@given(st.integers(0, 15), st.floats(-2, 2), st.floats(1e-3, 2))
def test_polynomial_entries_equal_the_power_less_its_constant(degree, coef0, gamma):
    products = np.linspace(-3, 3, 13)
    expected = (gamma * products + coef0) ** degree - coef0**degree
    scale = (3 * gamma + abs(coef0)) ** degree
    kernel = Kernel(KERNELS["poly"], gamma=gamma, degree=degree, coef0=coef0)
    actual = compute_polynomial_entries(products, kernel, np.float64)
    assert_allclose(actual, expected, atol=1e-13 * scale)


def test_polynomial_entries_keep_float32_precision_at_tiny_gamma():
    products = np.linspace(-3, 3, 13, dtype=np.float32)
    kernel = Kernel(KERNELS["poly"], gamma=1e-9, degree=5, coef0=1.0)
    actual = compute_polynomial_entries(products, kernel, np.float32)
    assert_allclose(actual, 5e-9 * products, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "linear", "C": 0.01},
        {"kernel": "linear", "C": 30},
        {"kernel": "poly"},
        {"kernel": "poly", "degree": 2, "coef0": 1, "C": 100, "gamma": 0.01},
        {"kernel": "poly", "degree": 5, "coef0": 0.5, "C": 0.3},
    ],
    ids=str,
)
@pytest.mark.parametrize("fixture_name", ["cancer", "noisy", "four_classes"])
def test_kernel_matches_the_oracle(request, fixture_name, options):
    X, y = request.getfixturevalue(fixture_name)
    X, options = X + 0.3, options | {"decision_function_shape": "ovo"}
    actual, expected = SVC(**options, tol=1e-5).fit(X, y), svm.SVC(**options, tol=1e-5).fit(X, y)
    assert compute_kkt_violation(actual, X, y) <= 1e-5
    X_test = (X[:80] + X[80:160]) / 2
    assert_allclose(
        actual.decision_function(X_test), expected.decision_function(X_test), atol=0.01, rtol=0.005
    )
    assert hasattr(actual, "coef_") == (options["kernel"] == "linear")
    if hasattr(actual, "coef_"):
        assert_allclose(actual.coef_, expected.coef_, atol=0.01)


def test_decision_values_do_not_depend_on_the_batch_size(cancer):
    X, y = cancer
    model = SVC(kernel="poly", coef0=1).fit(X, y)
    X_tiled = np.tile(X, (30, 1))
    assert_allclose(model.decision_function(X_tiled)[-50:], model.decision_function(X[-50:]))


@pytest.mark.parametrize("fixture_name", ["noisy", "four_classes"])
def test_precomputed_kernel_matches_the_oracle(request, fixture_name):
    X, y = request.getfixturevalue(fixture_name)
    kernel, X_test = laplacian_kernel(X), laplacian_kernel(X[:50] / 2, X)
    actual, expected = (
        cls(C=9, kernel="precomputed", tol=1e-6).fit(kernel, y) for cls in (SVC, svm.SVC)
    )
    assert compute_kkt_violation(actual, kernel, y) <= 1e-6
    assert_allclose(actual.decision_function(X_test), expected.decision_function(X_test), atol=1e-3)


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({"kernel": "linear"}, "C"),
        ({"kernel": "precomputed"}, "C"),
        ({"kernel": "poly"}, "C gamma degree"),
        ({"kernel": "poly", "degree": 2, "coef0": (0, 3)}, "C gamma coef0"),
    ],
    ids=str,
)
def test_search_varies_only_the_parameters_of_its_kernel(cancer, noisy, options, expected_names):
    X, y = cancer if options["kernel"] == "linear" else noisy
    X = 1e4 * laplacian_kernel(X) if options["kernel"] == "precomputed" else X
    model = SwarmSVC(cv=SPLITTER, **options).fit(X, y)
    varied = {name for name in model.best_params_ if np.ptp(model.cv_results_[f"param_{name}"])}
    assert varied == set(expected_names.split())
    oracle = svm.SVC(kernel=options["kernel"], tol=1e-6, **model.best_params_)
    assert model.best_score_ == pytest.approx(cross_val_score(oracle, X, y, cv=SPLITTER).mean())
    assert model.best_score_ > model.baseline_score_ + 0.05
    assert_allclose(model.decision_function(X), oracle.fit(X, y).decision_function(X), atol=0.02)


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
@pytest.mark.parametrize(
    ("kernel", "boundary"),
    [
        pytest.param("linear", lambda a, b: a + b, marks=pytest.mark.slow),
        ("poly", lambda a, b: a * b),
        pytest.param("rbf", lambda a, b: np.sin(5 * a) * np.sin(5 * b), marks=pytest.mark.slow),
    ],
)
def test_auto_selects_the_simplest_sufficient_kernel(kernel, boundary):
    X = np.random.default_rng(0).uniform(-1.25, 1.25, (400, 2))
    X = X[np.abs(boundary(*X.T)) > 0.1][:256]
    model = SwarmSVC(kernel="auto").fit(X, boundary(*X.T) > 0)
    assert model.best_params_["kernel"] == model.best_estimator_["svc"].kernel == kernel
    results = model.cv_results_
    assert_array_equal(results["param_degree"].mask, results["param_kernel"] != "poly")
    assert results["params"][model.best_index_] == model.best_params_


@pytest.mark.slow
def test_polynomial_with_huge_entries_converges_or_reports_overflow():
    X, y = datasets.load_iris(return_X_y=True)
    assert compute_kkt_violation(SVC(0.665, 4178, kernel="poly", degree=7).fit(X, y), X, y) <= 1e-3
    with pytest.raises(ValueError, match="overflowed"):
        SVC(0.665, 1e50, kernel="poly", degree=7).fit(X, y)


def test_linear_kernel_converges_on_unscaled_features():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    assert compute_kkt_violation(SVC(kernel="linear").fit(X, y), X, y) <= 1e-3
    assert SwarmSVC(kernel="linear").fit(X, y).best_score_ > 0.97
