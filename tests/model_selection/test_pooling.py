"""Scores over folds that hold out one class are unbiased."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, LeaveOneOut, TimeSeriesSplit

from jaxswarm import SwarmSVC, nested_score, score_candidates
from jaxswarm.model_selection.splits import rebalance_splits

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning"),
]
GROUPS = np.repeat(np.arange(10), 24)
LABELS = GROUPS % 2
# An underfitted model predicts the training majority, which is the worst case for the bias.
UNDERFIT_PARAMS = {"C": 0.25, "gamma": 0.02}


def make_subjects(seed, effect):
    X = np.random.default_rng(seed).normal(size=(len(GROUPS), 6))
    X[:, 0] += effect * LABELS
    return X


@pytest.mark.parametrize(
    ("scoring", "effect", "expected"), [("auc", 0, 0.5), ("auc", 1, 0.74), ("accuracy", 0, 0.5)]
)
def test_leave_one_subject_out_is_unbiased(scoring, effect, expected):
    model = SwarmSVC(scoring=scoring, **UNDERFIT_PARAMS)
    options = {"cv": LeaveOneGroupOut(), "groups": GROUPS}
    scores = [
        nested_score(model, make_subjects(seed, effect), LABELS, **options).mean
        for seed in range(4)
    ]
    assert np.mean(scores) == pytest.approx(expected, abs=0.06)


def test_pooled_selection_scores_are_unbiased():
    options, scores = {"cv": LeaveOneGroupOut(), "scoring": "auc", **UNDERFIT_PARAMS}, []
    for X in (make_subjects(seed, 0) for seed in range(4)):
        scores.append(SwarmSVC(**options).fit(X, LABELS, groups=GROUPS).best_score_)
        exact_scores = score_candidates(X, LABELS, groups=GROUPS, **options).scores
        assert exact_scores == pytest.approx(scores[-1])
    assert np.mean(scores) == pytest.approx(0.5, abs=0.06)


@given(st.lists(st.integers(6, 9), min_size=9, max_size=12), st.integers(2, 3), st.integers(0, 99))
def test_rebalanced_training_sets_have_equal_class_proportions(group_sizes, class_count, seed):
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    labels = groups % class_count
    splits = list(LeaveOneGroupOut().split(labels, labels, groups))
    balanced = rebalance_splits(splits, labels, groups, seed)
    counts = np.array([np.bincount(labels[train]) for train, _ in balanced])
    min_counts = counts.min(axis=0)
    assert min_counts.min() > 0
    for (train, test), (new_train, new_test), fold_counts in zip(
        splits, balanced, counts, strict=True
    ):
        assert set(new_train) <= set(train)
        assert_array_equal(new_test, test)
        # Some factor gives all of the fold's counts, to within rounding.
        assert ((fold_counts - 0.5) / min_counts).max() <= ((fold_counts + 0.5) / min_counts).min()


def test_rebalancing_drops_one_row_in_leave_one_out_and_none_in_a_time_series():
    labels = (np.arange(30) % 3 == 0).astype(int)
    for train, _ in rebalance_splits(list(LeaveOneOut().split(labels)), labels, None, 0):
        assert np.bincount(labels[train]).tolist() == [19, 9]
    splits = list(TimeSeriesSplit(20).split(labels))
    balanced = rebalance_splits(splits, labels, None, 0)
    assert [len(train) for train, _ in balanced] == [len(train) for train, _ in splits]


@pytest.mark.parametrize("inner_cv", [5, GroupKFold(5)], ids=["fold_count", "splitter"])
def test_six_subjects_suffice_for_five_inner_folds(inner_cv):
    groups = np.arange(240) // 40
    X = make_subjects(0, 0) + 3 * (groups % 2)[:, None]
    model = SwarmSVC(cv=inner_cv, **UNDERFIT_PARAMS)
    assert nested_score(model, X, groups % 2, groups=groups, cv=LeaveOneGroupOut()).mean > 0.95


def test_dominant_group_leaves_two_groups_of_its_class_in_every_fold():
    groups = np.repeat(np.arange(11), [60, 2, 2] + [15] * 8)
    labels = (groups < 3).astype(int)
    splits = list(LeaveOneGroupOut().split(labels, labels, groups))
    for train, _ in rebalance_splits(splits, labels, groups, seed=0):
        minority_groups = groups[train][labels[train] == 1]
        assert len(set(minority_groups)) == 2
        assert 0 not in minority_groups or len(minority_groups) >= 31
