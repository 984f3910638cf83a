"""Sample weights and class weights, in single fits and in searches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score

from jaxswarm import SVC, SwarmSVC, score_candidates
from tests.helpers.oracle import compute_kkt_violation

SPLITTER = StratifiedKFold(5, shuffle=True, random_state=0)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 7.5}], ids=str)
@pytest.mark.parametrize("fixture_name", ["noisy", "four_classes"])
def test_weighted_fit_matches_the_oracle(request, fixture_name, class_weight):
    X, y = request.getfixturevalue(fixture_name)
    X, y = np.r_[X, X[:3], X[:3]], np.r_[y, y[:3], y[:3]]
    weights = np.random.default_rng(0).lognormal(size=len(y))
    options = {"C": 3, "gamma": 0.2, "class_weight": class_weight, "tol": 1e-6}
    actual, expected = (cls(**options).fit(X, y, weights) for cls in (SVC, svm.SVC))
    assert compute_kkt_violation(actual, X, y, weights) <= 1e-6
    assert_allclose(actual.class_weight_, expected.class_weight_)
    assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
@pytest.mark.parametrize("estimator_class", [SVC, SwarmSVC])
def test_zero_weights_exclude_samples_and_support_indexes_the_input(
    four_classes, estimator_class, kernel
):
    X, y = four_classes
    indices = np.flatnonzero(np.arange(len(y)) % 50)
    X, X_reduced = (X @ X.T, (X @ X.T)[:, indices]) if kernel == "precomputed" else (X, X)
    model = estimator_class(kernel=kernel, class_weight="balanced")
    expected = model.fit(X_reduced[indices], y[indices]).decision_function(X_reduced)
    support = getattr(model, "best_estimator_", [model])[-1].support_
    model.fit(X, y, sample_weight=np.isin(np.arange(len(y)), indices))
    assert_allclose(model.decision_function(X), expected)
    assert_array_equal(getattr(model, "best_estimator_", [model])[-1].support_, indices[support])


def test_weighted_scores_equal_those_of_grid_search_cv(noisy):
    X, y = noisy
    weights = np.random.default_rng(0).lognormal(size=len(y))
    oracle = GridSearchCV(
        svm.SVC(gamma=0.05, class_weight="balanced", tol=1e-6), {"C": [0.1, 9]}, cv=SPLITTER
    )
    options = {
        "cv": SPLITTER,
        "class_weight": "balanced",
        "scoring": "accuracy",
        "sample_weight": weights,
    }
    assert_allclose(
        score_candidates(X, y, [0.1, 9], 0.05, **options).scores.mean(axis=1),
        oracle.fit(X, y, sample_weight=weights).cv_results_["mean_test_score"],
    )


def test_split_may_repeat_training_indices(noisy):
    rng = np.random.default_rng(0)
    splits = [(rng.integers(114, 569, 455), np.arange(114)) for _ in range(5)]
    expected = cross_val_score(svm.SVC(gamma=0.1, tol=1e-6), *noisy, cv=splits)
    assert_allclose(score_candidates(*noisy, 1, 0.1, cv=splits).scores[0], expected)


def test_class_weight_is_tuned_as_a_third_parameter(rare):
    options = {"cv": SPLITTER, "scoring": "balanced_accuracy"}
    model = SwarmSVC(class_weight="tune", **options).fit(*rare)
    assert len({weights[1] for weights in model.cv_results_["param_class_weight"]}) > 4
    assert model.best_score_ > SwarmSVC(**options).fit(*rare).best_score_ + 0.02
    oracle = svm.SVC(**model.best_params_, tol=1e-6)
    assert model.best_score_ == pytest.approx(cross_val_score(oracle, *rare, **options).mean())
    assert compute_kkt_violation(model.best_estimator_["svc"], *rare) <= 1e-3
    assert_allclose(model.best_estimator_["svc"].class_weight_, oracle.fit(*rare).class_weight_)


@pytest.fixture(scope="module")
def unweighted_search(cancer):
    return SwarmSVC().fit(*cancer)


@pytest.mark.parametrize("weight", [1e-9, 1e6])
def test_search_is_invariant_to_the_scale_of_the_weights(cancer, unweighted_search, weight):
    weighted = SwarmSVC().fit(*cancer, sample_weight=weight)
    assert weighted.best_score_ == pytest.approx(unweighted_search.best_score_)
    assert weighted.best_params_["C"] == pytest.approx(unweighted_search.best_params_["C"] / weight)
