"""Copies of a row share a fold; rows that repeat by chance do not."""

import json
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold

from jaxswarm import DiagnosisWarning, SwarmSVC, SwarmSVR, nested_score, score_candidates
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.model_selection.copies import count_copies, mark_copies
from jaxswarm.model_selection.inputs import validate_dataset, validate_targets
from jaxswarm.model_selection.permutations import generate_permutations, permute_labels
from jaxswarm.model_selection.splits import make_splits
from jaxswarm.svm.kernel import KERNELS

pytestmark = [
    pytest.mark.filterwarnings("ignore:The (model|best)"),
]
SEEDS = st.integers(0, 2**32 - 1)


def make_dataset(X, y, kernel="rbf"):
    task_type = TaskType.REGRESSION if y.dtype.kind == "f" else TaskType.CLASSIFICATION
    return mark_copies(validate_dataset(X, y, KERNELS[kernel], task_type))


def make_duplicated_noise(is_regression=False):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 6)), rng.normal(size=100) if is_regression else np.arange(100) % 2
    return np.tile(X, (2, 1)), np.tile(y, 2)


def make_categorical_table(rng, row_count, column_count, noise_rate):
    codes = rng.integers(0, 3, (row_count, column_count))
    return codes, (codes.sum(axis=1) % 2) ^ (rng.random(row_count) < noise_rate)


@pytest.mark.parametrize(("tuner", "max_score"), [(SwarmSVC(), 0.62), (SwarmSVR(), 0.1)], ids=repr)
def test_duplicated_noise_scores_at_chance_in_inner_and_outer_folds(tuner, max_score):
    X, y = make_duplicated_noise(isinstance(tuner, SwarmSVR))
    result = nested_score(tuner.set_params(max_iter=3), X, y)
    assert result.mean < max_score
    assert tuner.fit(X, y).best_score_ < max_score + 0.05
    assert result.n_copies == tuner.n_copies_ == 100


@given(SEEDS, st.integers(2, 40), st.booleans())
def test_oversampled_class_never_crosses_folds(seed, minority_count, has_groups):
    rng = np.random.default_rng(seed)
    X, y = (
        rng.normal(size=(60 + minority_count, 3)),
        np.arange(60 + minority_count) < minority_count,
    )
    indices = np.r_[np.arange(len(y)), rng.integers(minority_count, size=20)]
    dataset = make_dataset(X[indices], y[indices])
    groups = np.arange(len(indices)) if has_groups else None  # each copy is in another group
    splits = make_splits(5, None, dataset, groups, seed)
    assert count_copies(dataset.copy_ids) == 20
    assert all(set(indices[train]).isdisjoint(indices[test]) for train, test in splits)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(indices)))


@given(SEEDS, st.integers(2, 7), st.sampled_from([0, 0.15]), st.booleans())
def test_chance_repeats_are_not_copies(seed, column_count, noise_rate, is_one_hot):
    codes, y = make_categorical_table(np.random.default_rng(seed), 600, column_count, noise_rate)
    X = np.eye(3)[codes].reshape(len(y), -1) if is_one_hot else codes
    assert count_copies(make_dataset(X, y).copy_ids) <= 6


def test_duplicated_high_cardinality_table_has_copies():
    codes, y = make_categorical_table(np.random.default_rng(0), 300, 8, 0.15)
    assert count_copies(make_dataset(np.tile(codes, (2, 1)), np.tile(y, 2)).copy_ids) >= 300


@pytest.mark.parametrize("is_regression", [False, True])
def test_replicates_with_different_targets_are_not_copies(is_regression):
    rng = np.random.default_rng(0)
    X, noise = np.repeat(rng.normal(size=(30, 4)), 5, axis=0), rng.normal(size=150)
    assert make_dataset(X, X[:, 0] + noise if is_regression else X[:, 0] > noise).copy_ids is None


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_array,
        lambda X: pd.DataFrame(X).assign(text=(X[:, 0] > 0).astype(str), missing=np.nan),
        lambda X: [" ".join(map(str, row)) for row in X],
        lambda X: [dict(enumerate(row)) for row in X.tolist()],
        lambda X: X.reshape(len(X), 2, 3),
    ],
)
def test_copies_are_found_in_any_pipeline_input(convert):
    X, y = make_duplicated_noise()
    dataset = validate_targets(y, TaskType.CLASSIFICATION)
    copy_ids = mark_copies(dataset, convert(X)).copy_ids
    assert_array_equal(copy_ids, np.tile(np.arange(100), 2))


def test_copies_are_found_in_a_precomputed_kernel():
    X, y = make_duplicated_noise()
    assert count_copies(make_dataset(X @ X.T, y, "precomputed").copy_ids) == 100


@contextmanager
def assert_leak_is_reported(count, total):
    with pytest.warns(DiagnosisWarning) as caught:
        yield
    diagnostics = [warning.message.args[0] for warning in caught]
    assert [(diagnostic.code, diagnostic.params) for diagnostic in diagnostics] == [
        ("leaked_copies", {"count": count, "total": total})
    ]


def test_custom_splits_are_kept_and_leaked_copies_are_reported():
    (X, y), cv = make_duplicated_noise(), KFold(5, shuffle=True, random_state=0)
    leaked_count = sum(np.isin(test % 100, train % 100).sum() for train, test in cv.split(X))
    options = {"C": 9, "gamma": 9}
    assert 130 < leaked_count < 190
    with assert_leak_is_reported(leaked_count, 200):
        assert SwarmSVC(cv=cv, **options).fit(X, y).best_score_ > 0.8
    with assert_leak_is_reported(leaked_count, 200):
        nested_score(SwarmSVC(**options), X, y, cv=cv)
    with assert_leak_is_reported(leaked_count, 200):
        score_candidates(X, y, cv=cv, **options)


def test_permutations_keep_copies_together_and_preserve_class_proportions():
    rng = np.random.default_rng(0)
    indices = np.r_[np.arange(100), np.tile(np.arange(20), 3)]
    dataset = make_dataset(rng.normal(size=(100, 3))[indices], indices < 20)
    for sources in generate_permutations(dataset, None, 5, seed=0):
        permuted = permute_labels(dataset, sources, scorer_takes_weights=True)
        assert_array_equal(permuted.y, permuted.y[indices])
        assert (permuted.y != dataset.y).sum() > 20
        assert_allclose(np.bincount(permuted.labels, permuted.weights), [80, 80])


def test_cli_counts_copies(run):
    X, y = make_duplicated_noise()
    pd.DataFrame(X, columns=list("abcdef")).assign(label=y).to_csv("doubled.csv", index=False)
    assert "100 row(s) copy another" in run("tune", "doubled.csv", "--generations", 1).stdout
    summary = json.loads(run("evaluate", "doubled.csv", "--generations", 1, "--json").stdout)
    assert summary["n_copies"] == 100
    assert summary["score"] < 0.62


@pytest.mark.parametrize("level_count", [4, 12])
@pytest.mark.parametrize("kind", ["codes", "one-hot", "padded", "kernel"])
def test_noiseless_categorical_column_has_no_copies(level_count, kind):
    codes = np.random.default_rng(0).integers(level_count, size=300)
    one_hot = np.eye(level_count)[codes]
    X = {
        "codes": codes[:, None],
        "one-hot": one_hot,
        "padded": np.pad(np.c_[codes, codes // 2], [(0, 0), (0, 20)]),
        "kernel": one_hot @ one_hot.T,
    }[kind]
    assert make_dataset(X, codes % 2, "precomputed" if kind == "kernel" else "rbf").copy_ids is None


def test_tenfold_duplicated_measurements_are_copies():
    X, y = make_duplicated_noise()
    assert count_copies(make_dataset(np.tile(X, (5, 1)), np.tile(y, 5)).copy_ids) == 900


def test_few_changed_targets_do_not_hide_copies():
    X, labels = make_duplicated_noise()
    labels[:15] ^= 1
    assert count_copies(make_dataset(X, labels).copy_ids) == 100
    X, values = make_duplicated_noise(is_regression=True)
    values[:100] = values[:100].astype(np.float32)
    assert count_copies(make_dataset(X, values).copy_ids) == 100


def test_permutations_support_a_heavily_oversampled_class():
    indices = np.r_[np.arange(140), np.repeat(np.arange(140, 146), 10)]
    X, y = np.random.default_rng(0).normal(size=(146, 6))[indices], indices >= 140
    result = nested_score(SwarmSVC(C=1, gamma=0.3), X, y, n_permutations=2)
    assert result.permutation_scores == pytest.approx(result.mean, abs=0.15)
