"""`SVR` and `SwarmSVR`, compared with scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, svm
from sklearn.model_selection import KFold, cross_val_score

from jaxswarm import SVR, SwarmSVR, score_candidates
from tests.helpers.oracle import compute_regression_violation

SPLITTER = KFold(5, shuffle=True, random_state=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 100, "epsilon": 20, "gamma": 0.02},
        {"C": 3000, "epsilon": 0},
        {"epsilon": 500},
        {"kernel": "linear", "C": 10},
        {"kernel": "poly", "C": 50, "coef0": 1, "epsilon": 5},
    ],
    ids=str,
)
def test_svr_matches_the_oracle(diabetes, options):
    X, y = diabetes
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    actual, expected = (cls(**options, tol=1e-4).fit(X, y, weights) for cls in (SVR, svm.SVR))
    assert compute_regression_violation(actual, X, y, weights) <= 1e-4
    assert actual.kkt_violation_ <= 1e-4
    assert_allclose(actual.predict(X / 2), expected.predict(X / 2), atol=0.01)
    for name in ("support_", "n_support_"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))
    assert actual.dual_coef_.shape == expected.dual_coef_.shape


@given(
    st.integers(0, 2**32 - 1), st.floats(-5, 16), st.floats(-16, 3), st.floats(0, 2), st.booleans()
)
def test_svr_converges_on_random_small_problems(seed, log_C, log_gamma, epsilon, has_duplicates):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (rng.integers(33, 65), 2))
    y = np.sin(X[:, 0]) + rng.standard_t(2, len(X)) / 3
    X, y = (X.round(), y.round()) if has_duplicates else (X, y)
    model = SVR(2.0**log_C, 2.0**log_gamma, epsilon=epsilon).fit(X, y)
    assert compute_regression_violation(model, X, y) <= 1e-3


def test_constant_target_is_predicted_exactly(diabetes):
    assert_allclose(SVR().fit(diabetes[0], np.full(442, 7.0)).predict(diabetes[0]), 7)


def test_search_selects_the_best_exact_score_and_matches_the_oracle(diabetes):
    model = SwarmSVR(cv=SPLITTER).fit(*diabetes)
    columns = {name: model.cv_results_[f"param_{name}"] for name in ("C", "gamma", "epsilon")}
    assert all(len(set(column)) > 3 for column in columns.values())
    exact_scores = score_candidates(*diabetes, **columns, cv=SPLITTER).scores.mean(axis=1)
    assert model.best_score_ == pytest.approx(exact_scores.max(), abs=1e-4)
    oracle = svm.SVR(**model.best_params_)
    assert model.best_score_ == pytest.approx(
        cross_val_score(oracle, *diabetes, cv=SPLITTER).mean(), abs=2e-4
    )
    assert_allclose(
        model.predict(diabetes[0]), oracle.fit(*diabetes).predict(diabetes[0]), atol=0.2
    )
    assert model.best_score_ > 0.49


@pytest.mark.parametrize("scoring", ["rmse", "neg_median_absolute_error"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e7, 1e12)])
def test_search_is_invariant_to_affine_changes_of_the_target(diabetes, scale, offset, scoring):
    X, y = diabetes
    original, scaled = (
        SwarmSVR(scoring=scoring, max_iter=2).fit(X, targets) for targets in (y, scale * y + offset)
    )
    assert scaled.best_score_ == pytest.approx(scale * original.best_score_, rel=1e-3)
    assert scaled.best_params_["C"] == pytest.approx(scale * original.best_params_["C"])
    assert_allclose((scaled.predict(X) - offset) / scale, original.predict(X), atol=0.2)


def test_search_fits_a_smooth_function(diabetes):
    X, y = datasets.make_friedman1(*diabetes[0].shape, random_state=0)
    X[:, 5:] = 0
    assert SwarmSVR().fit(X, y).best_score_ > 0.995
