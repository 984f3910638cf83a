"""Batched metrics and custom scorers, for each fold or pooled."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics, svm
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)

from jaxswarm import SwarmSVC, score_candidates
from jaxswarm.evaluation.folds import build_validation_folds
from jaxswarm.evaluation.metrics import (
    CLASSIFICATION_METRICS,
    REGRESSION_METRICS,
    Metric,
    compute_scores,
)
from jaxswarm.model_selection.splits import rebalance_splits
from jaxswarm.runtime.errors import ErrorCode, InputError

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning"),
]

SPLITTER = StratifiedKFold(5, shuffle=True, random_state=0)
compute_scores_jitted = jax.jit(compute_scores, static_argnums=0)


@pytest.mark.parametrize("name", CLASSIFICATION_METRICS + REGRESSION_METRICS)
@given(seed=st.integers(0, 2**32 - 1), level_count=st.integers(1, 4))
def test_batched_metric_equals_scikit_learn(name, seed, level_count):
    rng = np.random.default_rng(seed)
    class_count = 2 if name in ("f1", "roc_auc", "average_precision") else 4
    metric = Metric(name, 1 if name in REGRESSION_METRICS else class_count)
    y_true = rng.permuted(np.tile(np.arange(24) % class_count, (2, 1)), axis=1)
    outputs = rng.integers(
        level_count if metric.is_ranking else min(level_count, class_count), size=(2, 24)
    )
    weights = rng.lognormal(size=(2, 24)) * (np.arange(24) < 20)
    scorer = metrics.get_scorer(name)
    expected = [
        scorer._sign * scorer._score_func(*pair, sample_weight=row_weights, **scorer._kwargs)
        for *pair, row_weights in zip(y_true[:, :20], outputs[:, :20], weights[:, :20], strict=True)
    ]
    with jax.enable_x64(True):
        for function in (compute_scores, compute_scores_jitted):
            assert_allclose(function(metric, y_true, outputs, weights), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("fixture_name", "scoring"),
    [
        ("rare", "balanced_accuracy"),
        ("rare", "f1"),
        ("rare", "roc_auc"),
        pytest.param("rare", "recall", marks=pytest.mark.slow),
        ("four_classes", "f1_macro"),
        pytest.param("four_classes", "average_precision", marks=pytest.mark.slow),
        ("four_classes", metrics.make_scorer(metrics.cohen_kappa_score)),
    ],
)
def test_search_selects_the_best_exact_score_for_any_metric(request, fixture_name, scoring):
    X, y = request.getfixturevalue(fixture_name)
    y, options = y + 1, {"cv": SPLITTER, "scoring": scoring}  # so that label 1 is the first class
    # A larger C would compile a second program for each metric.
    model = SwarmSVC(C=(0.25, 64), **options).fit(X, y)
    C, gamma = model.cv_results_["param_C"], model.cv_results_["param_gamma"]
    exact_scores = score_candidates(X, y, C, gamma, **options).scores.mean(axis=1)
    assert model.best_score_ == pytest.approx(exact_scores.max(), abs=1e-9)
    oracle = svm.SVC(**model.best_params_, tol=1e-7)
    assert model.best_score_ == pytest.approx(
        cross_val_score(oracle, X, y, **options).mean(), abs=1e-3
    )
    assert model.score(X, y) == metrics.get_scorer(scoring)(model, X, y)


def test_minority_class_is_positive_without_label_1(rare):
    X, y = rare
    y_strings = np.array(["healthy", "cancer"])[y]
    integer_model, string_model = (
        SwarmSVC(C=30, gamma=0.05, scoring="f1").fit(X, labels) for labels in (y, y_strings)
    )
    assert string_model.best_score_ == pytest.approx(integer_model.best_score_)
    assert string_model.score(X, y_strings) == integer_model.score(X, y) < 0.99


@pytest.mark.parametrize(
    ("scoring", "function", "method"),
    [
        ("roc_auc", metrics.roc_auc_score, "decision_function"),
        ("mcc", metrics.matthews_corrcoef, "predict"),
        ("recall_macro", metrics.balanced_accuracy_score, "predict"),
    ],
)
def test_metric_undefined_on_a_fold_is_pooled(noisy, scoring, function, method):
    X, y = (array[20:50] for array in noisy)
    model = SwarmSVC(C=5, gamma=0.02, cv=LeaveOneOut(), scoring=scoring, scale=False).fit(X, y)
    splits = rebalance_splits(list(LeaveOneOut().split(X)), y, None, seed=0)
    outputs = cross_val_predict(svm.SVC(C=5, gamma=0.02), X, y, cv=splits, method=method)
    assert model.pooled_
    assert model.best_score_ == pytest.approx(function(y, outputs))


def test_r2_is_pooled_over_single_sample_folds(diabetes):
    X, y = (array[:30] for array in diabetes)
    options = {"C": 99, "gamma": 0.05, "epsilon": 9}
    expected = metrics.r2_score(y, cross_val_predict(svm.SVR(**options), X, y, cv=KFold(30)))
    assert_allclose(
        score_candidates(X, y, cv=KFold(30), scale=False, **options).scores, expected, atol=1e-3
    )


def test_jackknife_standard_error_of_a_mean_equals_the_unpooled_one():
    y_true, outputs = np.random.default_rng(0).integers(2, size=(2, 5, 32))
    splits = [(None, test) for test in np.arange(160).reshape(5, 32)]
    metric = Metric("accuracy", 2)
    for is_pooled in (False, True):
        folds = build_validation_folds(y_true.ravel(), np.ones(160), splits, metric, is_pooled)
        expected = np.mean(y_true == outputs, axis=1).std(ddof=1) / 5**0.5
        actual = folds.compute_standard_error(folds.compute_scores(metric, outputs))
        assert actual == pytest.approx(expected)


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (ShuffleSplit(30, test_size=8, random_state=0), "cannot be pooled"),
        ([(np.arange(1, 569), [0])], "even on all folds together: no held-out row is of class"),
    ],
)
def test_metric_that_cannot_be_pooled_is_rejected(rare, cv, message):
    with pytest.raises(InputError, match=message) as caught:
        SwarmSVC(cv=cv, scoring="roc_auc").fit(*rare)
    assert caught.value.code == ErrorCode.UNDEFINED_SCORE


def test_candidate_with_nan_score_ranks_last(rare):
    def compute_correlation(model, X, y):
        predicted = model.predict(X)
        return np.corrcoef(predicted, y)[0, 1] if np.ptp(predicted) else np.nan

    model = SwarmSVC(scoring=compute_correlation).fit(*rare)
    is_undefined = np.isnan(model.cv_results_["mean_test_score"])
    ranks = model.cv_results_["rank_test_score"]
    assert ranks[is_undefined].min() > ranks[~is_undefined].max()
