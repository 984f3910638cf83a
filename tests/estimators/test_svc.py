"""`SVC`: convergence over the whole parameter range, and agreement with scikit-learn."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, svm
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics.pairwise import rbf_kernel

from jaxswarm import SVC
from jaxswarm.evaluation import plan
from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.evaluation.evaluator import EvaluatorConfig
from jaxswarm.evaluation.refit import fit_candidate
from jaxswarm.evaluation.trial import SolverStatus
from jaxswarm.model_selection.inputs import validate_dataset
from jaxswarm.svm.kernel import KERNELS
from tests.helpers.oracle import compute_kkt_violation, compute_shifted_kernel, fit_oracle


def assert_converged(model, X, y):
    violation = compute_kkt_violation(model, X, y)
    assert violation <= model.tol
    assert model.fit_status_ == 0
    assert model.kkt_violation_ == pytest.approx(max(violation, 0), abs=model.tol / 20)


@pytest.mark.parametrize("log_gamma", [-20, -14, -8, -3, 3])
@pytest.mark.parametrize("log_C", [-5, 3, 12, 20])
@pytest.mark.parametrize("fixture_name", ["cancer", "noisy", "four_classes"])
def test_converges_over_the_whole_parameter_range(request, fixture_name, log_C, log_gamma):
    X, y = request.getfixturevalue(fixture_name)
    assert_converged(SVC(2.0**log_C, 2.0**log_gamma).fit(X, y), X, y)


@given(st.integers(0, 2**32 - 1), st.floats(-5, 20), st.floats(-20, 3), st.booleans())
def test_converges_on_random_small_problems(seed, log_C, log_gamma, has_duplicates):
    rng = np.random.default_rng(seed)
    sample_count = rng.integers(33, 65)
    X = rng.standard_t(3, (sample_count, 2))
    X = X.round() if has_duplicates else X
    y = rng.permutation(sample_count) < rng.integers(1, sample_count)
    assert_converged(SVC(2.0**log_C, 2.0**log_gamma).fit(X, y), X, y)


@pytest.mark.parametrize(("C", "gamma"), [(1.0, 8.0), (2.0**20, 8.0), (32.0, 2.0**-5)])
def test_converges_with_a_working_set_smaller_than_the_free_set(monkeypatch, cancer, C, gamma):
    for name in ("SINGLE_PROBLEM_CONFIG", "_GPU_CONFIG"):
        monkeypatch.setattr(plan, name, replace(getattr(plan, name), max_working_set=64))
    model = SVC(C, gamma).fit(*cancer)
    assert_converged(model, *cancer)
    assert np.sum(np.abs(model.dual_coef_) < C) > (300 if gamma == 8 else 64)


@pytest.mark.parametrize(
    ("C", "gamma"),
    [(2**-5, 2**-20), (2**20, 2**-20), (2**-5, 8), (2**20, 8), (1, 0.03), (300, 0.003)],
)
@pytest.mark.parametrize("fixture_name", ["cancer", "noisy"])
def test_decision_values_match_the_oracle(request, fixture_name, C, gamma):
    X, y = request.getfixturevalue(fixture_name)
    X_test = (X[:200] + X[200:400]) / 2
    expected = fit_oracle(X, y, C, gamma).decision_function(
        compute_shifted_kernel(X_test, X, gamma)
    )
    assert_allclose(SVC(C, gamma).fit(X, y).decision_function(X_test), expected, atol=0.01)


@pytest.mark.parametrize("fixture_name", ["cancer", "four_classes"])
def test_attributes_and_outputs_match_scikit_learn(request, fixture_name):
    X, y = request.getfixturevalue(fixture_name)
    actual, expected = SVC(C=5, tol=1e-7).fit(X, y), svm.SVC(C=5, tol=1e-7).fit(X, y)
    for name in ("classes_", "support_", "support_vectors_", "n_support_"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))
    assert_allclose(actual.dual_coef_, expected.dual_coef_, atol=2e-3)
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-4)
    assert actual.n_iter_.shape == expected.n_iter_.shape

    X_test = np.random.default_rng(0).normal(size=(5000, X.shape[1]))
    for model in (actual, expected):
        model.decision_function_shape = "ovo"
    pair_decisions = expected.decision_function(X_test)
    assert_allclose(actual.decision_function(X_test), pair_decisions, atol=1e-4)
    X_test = X_test[np.abs(pair_decisions.reshape(len(X_test), -1)).min(axis=1) > 1e-4]
    for model in (actual, expected):
        model.decision_function_shape = "ovr"
    assert_allclose(actual.decision_function(X_test), expected.decision_function(X_test), atol=1e-4)
    assert_array_equal(actual.predict(X_test), expected.predict(X_test))


def test_attributes_reproduce_the_decision_values_with_the_unshifted_kernel(noisy):
    X, y = noisy
    model = SVC(2.0**20, 2.0**-20).fit(X, y)
    kernel_sums = rbf_kernel(X, model.support_vectors_, model.gamma_) @ model.dual_coef_[0]
    assert_allclose(model.decision_function(X), kernel_sums + model.intercept_, atol=1e-5)


def test_intercept_is_the_midpoint_when_all_coefficients_are_bounded():
    X, y = datasets.make_blobs(60, centers=2, cluster_std=3.0, random_state=0)
    for C in (0.001, 0.01, 0.03):
        actual, expected = SVC(C, 0.05).fit(X, y), svm.SVC(C=C, gamma=0.05).fit(X, y)
        assert_allclose(np.abs(actual.dual_coef_), C)
        assert_allclose(actual.intercept_, expected.intercept_, atol=1e-6)


def test_fit_is_invariant_to_a_large_offset_with_a_constant_column():
    X = np.column_stack([np.linspace(0, 1, 60), np.zeros(60)])
    y = np.sin(9 * X[:, 0]) > 0
    unshifted, shifted = (
        SVC(100, 50).fit(X + shift, y).decision_function(X + shift) for shift in (0, 5e6)
    )
    assert_allclose(shifted, unshifted, atol=0.01)
    assert_array_equal(unshifted > 0, y)


def test_converges_on_unscaled_features():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    for scale, gamma in [(1, "scale"), (1, "auto"), (1e6, 8.0), (1e-30, "scale")]:
        assert_converged(SVC(100, gamma).fit(scale * X, y), scale * X, y)


@pytest.mark.parametrize(
    ("outlier", "C", "gamma"), [(99999, 2**20, 0.1), (1e7, 1e3, 1), (1e9, 1, 1)]
)
def test_converges_with_distant_outliers(noisy, outlier, C, gamma):
    X, y = noisy[0][:60, :2].copy(), noisy[1][:60]
    X[:8, 1] = outlier
    model = SVC(C, gamma).fit(X, y)
    assert_converged(model, X, y)
    expected = compute_shifted_kernel(X, model.support_vectors_, gamma) @ model.dual_coef_[0]
    assert_allclose(model.decision_function(X), expected + model.intercept_, atol=1e-5)


def test_duplicate_samples_match_scikit_learn(four_classes):
    X, y = four_classes
    indices = np.r_[: len(y), np.random.default_rng(0).integers(len(y), size=2 * len(y))]
    actual, expected = (cls(C=2, tol=1e-6).fit(X[indices], y[indices]) for cls in (SVC, svm.SVC))
    assert_converged(actual, X[indices], y[indices])
    assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=1e-3)


def test_identical_samples_give_the_majority_class():
    X, y = np.ones((60, 2)), np.arange(60) < 20
    model = SVC().fit(X, y)
    assert_converged(model, X, y)
    assert not model.predict(X).any()


def test_converges_with_more_features_than_samples():
    X, y = datasets.make_classification(40, 3000, random_state=0)
    assert_converged(SVC(10).fit(X, y), X, y)
    # Near-duplicates far from the origin, whose distances cancel in a matrix product.
    X[:8] = 1e7 + X[:8] / 50
    assert_converged(SVC(1000, 1).fit(X, y), X, y)


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [-1, 7], [0.0, 3.0]])
def test_label_dtype_survives_pickling(cancer, classes):
    X, y = cancer[0], np.array(classes)[cancer[1]]
    predicted = pickle.loads(pickle.dumps(SVC().fit(X, y))).predict(X)
    assert predicted.dtype == y.dtype
    assert np.mean(predicted == y) > 0.98


def test_max_iter_is_enforced_and_reported(noisy):
    with pytest.warns(ConvergenceWarning, match="step_limit") as caught:
        model = SVC(2.0**15, max_iter=20).fit(*noisy)
    (diagnostic,) = caught.pop(ConvergenceWarning).message.args
    assert (diagnostic.code, diagnostic.params["violation"]) == ("step_limit", model.kkt_violation_)
    assert (model.fit_status_, model.n_iter_.tolist()) == (1, [20])
    assert model.kkt_violation_ == pytest.approx(compute_kkt_violation(model, *noisy))


@pytest.mark.slow
def test_fit_that_cannot_converge_terminates_with_a_warning(four_classes):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert SVC(C=1e300, gamma=1e-300).fit(*four_classes).fit_status_ != 0


def test_nan_in_the_solver_gives_the_non_finite_status(four_classes):
    dataset = validate_dataset(*four_classes, KERNELS["rbf"], TaskType.CLASSIFICATION)
    trial = fit_candidate(dataset, Candidate(C=1.0, gamma=np.nan), EvaluatorConfig(tol=1e-3)).trial
    assert (trial.status, trial.kkt_violation) == (SolverStatus.NON_FINITE, np.inf)
    assert not trial.is_converged


@pytest.mark.slow
def test_converges_with_more_samples_than_the_largest_working_set():
    X, y = datasets.make_moons(2500, noise=0.3, random_state=0)
    assert_converged(SVC(300, 1).fit(X, y), X, y)


@pytest.mark.parametrize(("C", "gamma"), [(1, 0.03), (2**20, 2**-12), (1000, 0.3)])
def test_predictions_agree_with_decision_values_near_the_boundary(noisy, C, gamma):
    X, y = noisy
    model = SVC(C, gamma).fit(X, y)
    is_positive = model.decision_function(X) > 0
    low, high = X[~is_positive][:50], X[is_positive][:50]
    midpoints = []
    for _ in range(26):
        midpoints.append(middle := (low + high) / 2)
        is_above = model.decision_function(middle)[:, None] > 0
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    X_test = np.concatenate(4 * midpoints)  # enough samples to be predicted on the device
    assert_array_equal(model.predict(X_test), model.decision_function(X_test) > 0)


@pytest.mark.slow
def test_converges_with_over_1024_free_samples_and_near_duplicates():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 6)), rng.integers(2, size=1500)
    X[:300] = X[300:600] + rng.normal(size=(300, 6)) * np.geomspace(1e-4, 0.1, 300)[:, None]
    model = SVC(2.0**11, 4.0).fit(X, y)
    assert_converged(model, X, y)
    assert np.sum(np.abs(model.dual_coef_) < model.C) > 1024


def test_predict_validates_its_input(cancer):
    X, y = cancer
    with pytest.raises(NotFittedError):
        SVC().predict(X)
    model = SVC().fit(X, y)
    with pytest.raises(ValueError, match="30 features"):
        model.predict(X[:, :5])
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X * np.nan)
