"""The defaults for the search range, the scaling, the metric and the positive class."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import accuracy_score, recall_score
from sklearn.model_selection import cross_val_score

from jaxswarm import SwarmSVC, SwarmSVR, load, nested_score, score_candidates
from jaxswarm.estimators.libsvm_export import get_feature_scaling

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning"),
]
# The shape of the fixture `cancer`, whose compiled programs other tests share.
SAMPLE_COUNT, FEATURE_COUNT = 569, 30


@pytest.mark.parametrize("kind", ["outlier", "collinear"])
def test_search_crosses_a_plateau_to_large_c(kind):
    X = np.random.default_rng(6).normal(size=(SAMPLE_COUNT, 4))
    y = X[:, 0] + 0.3 * X[:, 1] > 0
    if kind == "outlier":
        X[0, 0] = 9999
    else:
        X = X[:, 3:] + 0.005 * X[:, :3]
        y = X[:, 0] > X[:, 1]
    X = np.pad(X, [(0, 0), (0, FEATURE_COUNT - X.shape[1])])
    corner_score = score_candidates(X, y, 2.0**15, [2.0**-7, 2.0**-5]).scores.mean(axis=1).max()
    assert corner_score > 0.8
    assert SwarmSVC(scale=True).fit(X, y).best_score_ > corner_score - 0.01


def test_explicit_max_iter_bounds_the_candidate_count(cancer):
    assert SwarmSVC(max_iter=1).fit(*cancer).n_evaluations_ <= 6


@pytest.mark.parametrize("convert", [sparse.csr_array, np.asarray])
def test_tfidf_is_not_standardized_before_or_after_saving(convert, tmp_path):
    rng, y = np.random.default_rng(0), np.arange(1200) % 2
    rates = np.tile(1 / (np.arange(1000) + 10), (2, 1))
    rates[:, :60] *= np.exp(0.4 * rng.normal(size=(2, 60)))
    counts = rng.poisson(80 * rates[y] / rates[0].sum())
    X = convert(TfidfTransformer().fit_transform(counts).toarray())
    model, standardized = (SwarmSVC(scale=scale).fit(X[:200], y[:200]) for scale in ("auto", True))
    assert model.score(X[200:], y[200:]) > standardized.score(X[200:], y[200:]) + 0.04
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert (model.scaled_, loaded.scaled_) == (False, False)
    assert_array_equal(loaded.predict(X[200:]), model.predict(X[200:]))
    assert_array_equal(get_feature_scaling(loaded.model_), [np.zeros(1000), np.ones(1000)])


def test_scaling_is_chosen_by_score_in_regression(diabetes):
    X = np.random.default_rng(0).normal(size=diabetes[0].shape)
    y, scales = np.sin(2 * X[:, 0]), np.r_[1, np.full(9, 100)]
    for features, is_scaled in [(X * scales, True), (X / scales, False)]:
        assert SwarmSVR(max_iter=1).fit(features, y).scaled_ == is_scaled
    assert SwarmSVR(max_iter=1, gamma=0.1).fit(X / scales, y).scaled_


def test_class_weights_enter_the_default_metric(rare, tmp_path):
    (X, y), class_weight = rare, {1: 15}
    model = SwarmSVC(class_weight=class_weight).fit(X, y)
    unweighted = SwarmSVC(class_weight=class_weight, scoring="accuracy").fit(X, y)
    assert (model.metric_, unweighted.metric_) == ("weighted_accuracy", "accuracy")
    assert model.class_recall_[1] > unweighted.class_recall_[1] + 0.1

    table = pd.DataFrame(model.held_out_).assign(weight=1 + 14 * model.held_out_["truth"])
    fold_scores = [
        accuracy_score(fold["truth"], fold["prediction"], sample_weight=fold["weight"])
        for _, fold in table.groupby("fold")
    ]
    assert model.best_score_ == pytest.approx(np.mean(fold_scores))
    model.save(tmp_path / "model.npz")
    expected = accuracy_score(y, model.predict(X), sample_weight=1 + 14 * y)
    assert load(tmp_path / "model.npz").score(X, y) == pytest.approx(expected)


@pytest.mark.parametrize("class_weight", ["balanced", "tune"])
def test_data_dependent_class_weights_select_balanced_accuracy(rare, class_weight):
    assert SwarmSVC(class_weight=class_weight, max_iter=1).fit(*rare).metric_ == "balanced_accuracy"


def test_nested_score_and_the_cli_use_the_weighted_metric(wine, run):
    train_masks = np.arange(178) % 5 != np.c_[:5]
    splits = [(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in train_masks]
    model = SwarmSVC(class_weight={1: 9}, C=0.02, gamma=0.03)
    result = nested_score(model, *wine, cv=splits)
    assert result.scores == pytest.approx(cross_val_score(model, *wine, cv=splits))
    assert result.baseline == pytest.approx(9 * 71 / (9 * 71 + 107), abs=0.01)
    options = "--example", "wine", "--class-weight", "1=9", "--generations", 1, "--json"
    assert json.loads(run("tune", *options).stdout)["metric"] == "weighted_accuracy"


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize("scoring", ["f1", "average_precision", "recall"])
def test_ambiguous_positive_class_requires_pos_label(scoring):
    X, y = np.arange(150.0)[:, None], np.where(np.arange(150) < 70, "sick", "well")
    with pytest.raises(ValueError, match=r"'sick' \(70 rows\).*pos_label"):
        SwarmSVC(scoring=scoring).fit(X, y)
    with pytest.raises(ValueError, match="pos_label"):
        nested_score(SwarmSVC(scoring=scoring), X, y)


def test_recall_uses_pos_label(cancer):
    X, y = cancer
    model = SwarmSVC(scoring="recall", pos_label=0, C=0.05, gamma=0.03).fit(X, y)
    assert model.pos_label_ == 0
    assert model.score(X, y) == recall_score(y, model.predict(X), pos_label=0) < 0.95
    assert model.best_score_ == pytest.approx(model.class_recall_[0], abs=0.005)


@pytest.mark.parametrize("estimator_class", [SwarmSVC, SwarmSVR])
def test_groups_and_sample_weight_are_keyword_only(estimator_class, wine):
    with pytest.raises(TypeError, match="positional"):
        estimator_class().fit(*wine, np.ones(178))


def test_empty_class_weight_gives_unweighted_accuracy(cancer):
    model = SwarmSVC(class_weight={}, C=1, gamma=0.03).fit(*cancer)
    assert model.score(*cancer) == accuracy_score(cancer[1], model.predict(cancer[0]))


def test_features_whose_variance_is_too_small_are_standardized(cancer):
    X, y = cancer
    assert SwarmSVC(max_iter=1).fit(X * np.arange(1, 31) * 1e-145, y).scaled_


def test_ridge_search_timeout_sets_the_stop_reason(cancer, monkeypatch):
    monkeypatch.setattr("jaxswarm.search.ridge._SCREENING_TIME_FRACTION", 0)
    monkeypatch.setattr("jaxswarm.runtime.deadline._GRACE_SECONDS", 0)
    assert SwarmSVC(time_limit=1000).fit(*cancer).stop_reason_ == "time_limit"
