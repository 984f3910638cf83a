"""Calibrated probabilities, and the decision thresholds that are applied to them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from jaxswarm import SwarmSVC, load
from jaxswarm.evaluation.executor import Executor
from jaxswarm.model_selection.calibration import Calibration, compute_log_probs, fit_calibration
from jaxswarm.svm.pairs import get_class_pairs

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning"),
]


def assert_responses_agree(model, X):
    probabilities, decisions = model.predict_proba(X), model.decision_function(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    class_indices = decisions > 0 if decisions.ndim == 1 else decisions.argmax(axis=1)
    assert_array_equal(model.predict(X), model.classes_[class_indices.astype(int)])
    if model.class_weight is None:
        assert_array_equal(class_indices, probabilities.argmax(axis=1))


@pytest.mark.parametrize(
    ("class_fractions", "options"),
    [
        ([0.5, 0.5], {}),
        ([0.95, 0.05], {}),
        ([0.95, 0.05], {"scoring": "roc_auc"}),
        ([0.95, 0.05], {"scoring": "balanced_accuracy", "class_weight": "balanced"}),
        ([0.5, 0.25, 0.15, 0.1], {}),
        ([0.5, 0.25, 0.15, 0.1], {"scoring": "neg_log_loss", "max_iter": 2}),
    ],
    ids=str,
)
def test_log_loss_is_near_the_oracle_and_mean_probabilities_match_frequencies(
    class_fractions, options
):
    X, y = datasets.make_classification(
        5569,
        30,
        n_informative=5,
        n_redundant=23,
        n_classes=len(class_fractions),
        weights=class_fractions,
        random_state=1,
    )
    X = (X - X[:569].mean(axis=0)) / X[:569].std(axis=0)
    (X, X_test), (y, y_test) = np.split(X, [569]), np.split(y, [569])
    model = SwarmSVC(calibrate=True, **options).fit(X, y)
    oracle = svm.SVC(**model.best_params_, class_weight=model.class_weight)
    oracle = CalibratedClassifierCV(oracle, ensemble=False).fit(X, y)
    oracle_loss = log_loss(y_test, oracle.predict_proba(X_test))
    assert log_loss(y_test, model.predict_proba(X_test)) <= 1.1 * oracle_loss
    assert_allclose(
        model.predict_proba(X_test).mean(axis=0), np.bincount(y_test) / 5000, atol=0.025
    )
    assert_responses_agree(model, X_test)


@pytest.mark.parametrize(("step", "options"), [(5, {}), (8.4, {"C": 32, "gamma": 16})])
def test_small_dataset_predicts_the_most_probable_class(step, options):
    X, y = datasets.load_iris(return_X_y=True)
    indices = np.arange(0, 150, step).astype(int)
    model = SwarmSVC(calibrate=True, **options).fit(X[indices], y[indices])
    assert_responses_agree(model, X)
    assert model.score(X[indices], y[indices]) > 0.9


def test_calibration_takes_no_solver_step(monkeypatch, wine):
    step_counts, run_stage = [], Executor.run_stage

    def record_steps(*arguments):
        for result in run_stage(*arguments):
            step_counts.append(result.output.state.steps.sum())
            yield result

    monkeypatch.setattr(Executor, "run_stage", record_steps)
    assert not hasattr(SwarmSVC().fit(*wine), "predict_proba")
    uncalibrated_count = sum(step_counts)
    assert hasattr(SwarmSVC(calibrate=True).fit(*wine), "predict_proba")
    assert sum(step_counts) == 2 * uncalibrated_count


@given(st.integers(0, 2**32 - 1), st.floats(-9, 9))
def test_sigmoid_slope_is_positive(seed, signal):
    labels = np.arange(12) % 2
    decisions = signal * labels + np.random.default_rng(seed).normal(size=(1, 12))
    assert fit_calibration(decisions, labels, np.ones(12), 2).slopes > 0


@given(st.lists(st.floats(-20, 20), min_size=2, max_size=6))
def test_coupling_recovers_probabilities_from_consistent_pairs(logits):
    logits = np.array(logits)
    first, second = get_class_pairs(len(logits))
    identity = Calibration(np.ones(len(first)), np.zeros(len(first)), len(logits))
    log_probs = compute_log_probs((logits[first] - logits[second])[:, None], identity)
    assert_allclose(log_probs[0], logits - np.logaddexp.reduce(logits), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": "balanced_accuracy", "class_weight": "balanced"},
        {"scoring": "f1"},
        {"class_weight": {True: 10}},
    ],
    ids=str,
)
def test_thresholds_keep_the_tuned_metric_without_biasing_probabilities(options, tmp_path):
    rng = np.random.default_rng(1)
    y = rng.random(5569) < 0.1
    X = rng.normal(size=(5569, 30)) + 0.7 * y[:, None] * (np.arange(30) < 6)
    model = SwarmSVC(calibrate=True, **options).fit(X[:569], y[:569])
    uncalibrated_score = model.scorer_(model.best_estimator_, X[569:], y[569:])
    model.save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert model.score(X[569:], y[569:]) > uncalibrated_score - 0.02
    assert model.predict_proba(X[569:])[:, 1].mean() == pytest.approx(0.1, abs=0.025)
    assert_array_equal(model.decision_function(X[569:]) > 0, model.predict(X[569:]))
    assert model.predict(X[569:]).sum() > (model.predict_proba(X[569:])[:, 1] > 0.5).sum()


@pytest.mark.parametrize(("class_count", "spread"), [(2, 0.25), (10, 0.6), (40, 0.75), (100, 0.9)])
def test_confidence_matches_accuracy_for_any_class_count(class_count, spread):
    """It uses scikit-learn's decision values, so that only the calibrations differ."""
    rng, sample_count = np.random.default_rng(0), max(6 * class_count, 200)
    y = np.arange(sample_count + 800) % class_count
    X = spread * rng.normal(size=(class_count, 32))[y] + rng.normal(size=(len(y), 32))
    (X, X_test), (y, y_test) = np.split(X, [sample_count]), np.split(y, [sample_count])

    def compute_decisions(train, queries):
        model = svm.SVC(C=4, decision_function_shape="ovo").fit(X[train], y[train])
        values = model.decision_function(queries)
        return -values[None] if class_count == 2 else values.T

    splits = list(StratifiedKFold(5).split(X, y))
    decisions = np.hstack([compute_decisions(train, X[test]) for train, test in splits])
    labels = np.concatenate([y[test] for _, test in splits])
    calibration = fit_calibration(decisions, labels, np.ones(sample_count), class_count)
    probabilities = np.exp(compute_log_probs(compute_decisions(slice(None), X_test), calibration))
    accuracy = np.mean(probabilities.argmax(axis=1) == y_test)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)
    oracle = CalibratedClassifierCV(svm.SVC(C=4), method="temperature", ensemble=False).fit(X, y)
    assert log_loss(y_test, probabilities) < 1.02 * log_loss(y_test, oracle.predict_proba(X_test))
