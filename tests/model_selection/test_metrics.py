"""`nested_score(metrics=)`: values against scikit-learn's, and the intervals."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold

from jaxswarm import SwarmSVC, SwarmSVR, nested_score
from jaxswarm.evaluation.dataset import Dataset, TaskType
from jaxswarm.model_selection import held_out_metrics
from jaxswarm.model_selection.held_out_metrics import HeldOutPredictions, MetricEstimator
from jaxswarm.model_selection.intervals import estimate_metric, find_units

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
FIXED_PARAMS = {"C": 1, "gamma": 0.1, "scale": False}


def make_samples(class_sizes, effect=1.5, seed=0):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    X = np.random.default_rng(seed).normal(size=(len(y), 6))
    X[:, 0] += effect * y
    return X, y


def get_values(estimates):
    return {name: estimate.value for name, estimate in estimates.items()}


def average_over_folds(function, splits, y_true, scores, weights):
    return np.mean([function(y_true[t], scores[t], sample_weight=weights[t]) for _, t in splits])


def test_binary_metrics_equal_scikit_learns():
    X, y = make_samples([30, 70])
    y, weights = np.array(["ill", "well"])[y], np.arange(100) % 4.0
    splits = list(StratifiedKFold(3, shuffle=True, random_state=0).split(X, y))
    names = [
        "sensitivity",
        "specificity",
        "ppv",
        "npv",
        "f1",
        "mcc",
        "auc",
        "average_precision",
        "neg_log_loss",
    ]
    model = SwarmSVC(calibrate=True, **FIXED_PARAMS)
    result = nested_score(model, X, y, cv=splits, sample_weight=weights, metrics=names)
    counted = y[weights > 0], result.predictions.data[weights > 0]
    options = {"sample_weight": weights[weights > 0]}
    ranked = splits, y == "ill", -result.decisions.filled(0), weights
    expected = [
        metrics.recall_score(*counted, pos_label="ill", **options),
        metrics.recall_score(*counted, pos_label="well", **options),
        metrics.precision_score(*counted, pos_label="ill", **options),
        metrics.precision_score(*counted, pos_label="well", **options),
        metrics.f1_score(*counted, pos_label="ill", **options),
        metrics.matthews_corrcoef(*counted, **options),
        average_over_folds(metrics.roc_auc_score, *ranked),
        average_over_folds(metrics.average_precision_score, *ranked),
        -metrics.log_loss(counted[0], result.probabilities.data[weights > 0], **options),
    ]
    assert result.pos_label == "ill"
    assert get_values(result.metrics) == pytest.approx(dict(zip(names, expected, strict=True)))
    assert_array_equal(result.confusion_matrix, metrics.confusion_matrix(*counted, **options))
    assert all(low < value < high for value, low, high, _ in result.metrics.values())


def test_multiclass_metrics_are_macro_averages_and_repeats_add_no_certainty():
    X, y = make_samples([20, 30, 40])
    splits = list(StratifiedKFold(3, shuffle=True, random_state=0).split(X, y))
    names = ["recall", "precision", "mcc", "roc_auc"]
    result, repeated = (
        nested_score(SwarmSVC(**FIXED_PARAMS), X, y, cv=cv, metrics=names)
        for cv in (splits, 2 * splits)
    )
    precisions, recalls, *_ = metrics.precision_recall_fscore_support(
        y, result.predictions, average=None
    )
    aucs = [
        average_over_folds(metrics.roc_auc_score, splits, y == label, scores, np.ones(len(y)))
        for label, scores in enumerate(result.decisions.T)
    ]
    mcc = metrics.matthews_corrcoef(y, result.predictions)
    assert_allclose(
        [*get_values(result.metrics).values()],
        [recalls.mean(), precisions.mean(), mcc, np.mean(aucs)],
    )
    assert_allclose(
        [[*get_values(estimates).values()] for estimates in result.class_metrics.values()],
        np.transpose([recalls, precisions, aucs]),
    )
    assert_allclose([*repeated.metrics.values()], [*result.metrics.values()])
    assert_array_equal(repeated.confusion_matrix, metrics.confusion_matrix(y, result.predictions))


def test_regression_metrics_equal_scikit_learns():
    X, _ = make_samples([60])
    y = 100 + 10 * X[:, 0] + X[:, 1] ** 2
    names = ["r2", "mae", "rmse", "neg_mean_absolute_error"]
    result = nested_score(SwarmSVR(epsilon=0.1, **FIXED_PARAMS), X, y, cv=3, metrics=names)
    functions = metrics.r2_score, metrics.mean_absolute_error, metrics.root_mean_squared_error
    expected = [function(y, result.predictions) for function in functions]
    assert_allclose([*get_values(result.metrics).values()], [*expected, -expected[1]])
    assert result.metrics["mae"].standard_error == pytest.approx(
        stats.sem(abs(y - result.predictions))
    )
    assert result.metrics["mae"].high == pytest.approx(-result.metrics[names[-1]].low)
    assert result.confusion_matrix is None


@pytest.mark.parametrize("cv", [LeaveOneGroupOut(), 4], ids=str)
def test_pooled_metrics_are_unbiased_for_groups_of_one_label(cv):
    # An underfitted model predicts the training majority, which is the worst case for the bias.
    model, groups = SwarmSVC(C=0.25, gamma=0.02, cv=3), np.repeat(np.arange(10), 24)
    X, y = make_samples([120, 120], effect=0)
    result = nested_score(model, X, y, cv=cv, groups=groups, metrics=["auc", "mcc"])
    assert get_values(result.metrics) == pytest.approx({"auc": 0.5, "mcc": 0}, abs=0.12)


def test_importances_find_the_signal_in_folds_of_one_class():
    (X, y), groups = make_samples([40, 40], effect=3), np.arange(80) // 10
    options = {"cv": LeaveOneGroupOut(), "groups": groups, "importances": True}
    importances = nested_score(SwarmSVC(cv=3, **FIXED_PARAMS), X, y, **options).importances
    assert importances.shape == (8, 6)
    assert_allclose(importances.mean(axis=0), [0.42, 0, 0, 0, 0, 0], atol=0.08)


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sensitivty", "must be among accuracy, .* got 'sensitivty'"),
        ("rmse", "For classification, .* got 'rmse'"),
        (len, "got <built-in function len>"),
        ("specificity", "Set pos_label"),
        ("neg_log_loss", "Set calibrate=True"),
    ],
)
def test_invalid_metric_is_rejected_before_any_search(name, message):
    X, y = make_samples([20, 20])
    with pytest.raises(ValueError, match=message):
        nested_score(SwarmSVC(), X, np.array(["a", "b"])[y], metrics=[name])


def estimate_metrics(names, y, scores, units):
    """Of a classifier that predicts class 1 for positive ``scores``."""
    rows, folds, weights = np.arange(len(y)), np.zeros(len(y), int), np.ones(len(y))
    responses = 1 * (scores > 0), weights, np.column_stack([-scores, scores])
    held_out = HeldOutPredictions(rows, folds, y, *responses, folds)
    dataset = Dataset(TaskType.CLASSIFICATION, None, y, weights, y, rows, np.arange(2))
    return MetricEstimator(held_out, units, dataset, 1, {}).estimate_all(names)[0]


@pytest.mark.parametrize("error_count", [0, 1, 20])
def test_sensitivity_of_independent_rows_has_wilsons_interval(error_count):
    y, scores = np.arange(160) % 2, np.where(np.arange(160) < 2 * error_count, -1, 1)
    (estimate,) = estimate_metrics(["sensitivity"], y, scores, np.arange(160)).values()
    expected = stats.binomtest(80 - error_count, 80).proportion_ci(method="wilson")
    assert_allclose([estimate.low, estimate.high], expected, atol=0.004)


def test_intervals_cover_the_true_values_for_correlated_groups():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(24), 10)
    y, accuracy = groups % 2, stats.norm.cdf(1)
    expected = {"sensitivity": accuracy, "mcc": 2 * accuracy - 1, "auc": stats.norm.cdf(2**0.5)}
    is_covered = []
    for _ in range(200):
        scores = 2 * y - 1 + 0.8 * rng.normal(size=24)[groups] + 0.6 * rng.normal(size=len(y))
        estimates = estimate_metrics(expected, y, scores, groups)
        is_covered.append([e.low <= expected[name] <= e.high for name, e in estimates.items()])
    assert_allclose(np.mean(is_covered, axis=0), 0.95, atol=0.04)


def test_chunks_of_replicates_change_nothing(monkeypatch):
    X, y = make_samples([150, 150])
    arguments = ["f1", "auc", "mcc"], y, X[:, 0], np.arange(300)
    expected = estimate_metrics(*arguments)
    monkeypatch.setattr(held_out_metrics, "_MAX_CHUNK_CELLS", 5000)
    assert_allclose([*estimate_metrics(*arguments).values()], [*expected.values()])


def test_copies_join_the_groups_that_hold_them():
    groups, copy_ids = np.array([0, 0, 1, 1, 2]), np.array([0, 1, 1, 2, 3])
    assert_array_equal(find_units(5, groups, copy_ids), [0, 0, 0, 0, 1])
    assert_array_equal(find_units(5, None, copy_ids), copy_ids)


@given(
    st.lists(st.floats(0, 1), min_size=3, max_size=8),
    st.sampled_from([(0, 1), (-1, 1), (0, math.inf), (-math.inf, 1)]),
)
def test_interval_contains_the_value_and_stays_in_range(replicates, bounds):
    value, low, high, _ = estimate_metric(np.array(replicates), bounds, len(replicates))
    assert bounds[0] <= low <= value <= high <= bounds[1]
