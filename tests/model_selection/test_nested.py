"""`nested_score` and its permutation test.

With n_jobs=1, a direct fit reuses the program that was compiled for the outer folds.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    ShuffleSplit,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import make_pipeline

from jaxswarm import SVC, DiagnosisWarning, SwarmSVC, SwarmSVR, nested_score
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.model_selection.inputs import validate_targets
from jaxswarm.model_selection.permutations import generate_permutations
from jaxswarm.runtime.errors import ErrorCode, InputError

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning"),
]

SPLITTER = KFold(5, shuffle=True, random_state=0)


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).normal(size=(40, 1000)), np.arange(40) % 2


@pytest.mark.parametrize(
    ("load_dataset", "estimator"),
    [
        (datasets.load_wine, SwarmSVC(max_iter=2)),
        pytest.param(
            datasets.load_wine,
            SwarmSVC(max_iter=2, scoring="neg_log_loss", calibrate=True),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            datasets.load_diabetes,
            SwarmSVR(C=(10, 100), max_iter=2, scoring="mae", n_jobs=1),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_result_equals_a_loop_over_complete_fits(load_dataset, estimator):
    X, y = load_dataset(return_X_y=True)
    weights = 1.0 + np.arange(len(y)) % 3
    result = nested_score(estimator, X, y, cv=SPLITTER, sample_weight=weights)
    fits = cross_validate(
        estimator, X, y, cv=SPLITTER, params={"sample_weight": weights}, return_estimator=True
    )
    for fold, (_, test) in enumerate(SPLITTER.split(X)):
        model = fits["estimator"][fold]
        assert result.params[fold] == model.best_params_
        assert result.scores[fold] == pytest.approx(model.score(X[test], y[test], weights[test]))
        assert_allclose(result.predictions[test], model.predict(X[test]))
    assert (result.mean, result.std) == (result.scores.mean(), result.scores.std())
    assert result.mean > result.baseline
    assert result.p_value is None


def test_feature_selection_on_noise_inflates_only_the_selection_score(noise):
    pipeline = make_pipeline(SelectKBest(k=10), SwarmSVC())
    assert pipeline.fit(*noise)[-1].best_score_ > 0.85
    pipeline.set_params(swarmsvc__cv=3, swarmsvc__max_iter=3)
    result = nested_score(pipeline, *noise, n_permutations=9)
    assert result.mean < 0.68
    assert result.p_value > 0.1
    assert result.permutation_scores.mean() == pytest.approx(0.5, abs=0.1)


def test_real_signal_gives_the_smallest_p_value(noise):
    X, y = noise[0][:, :10] + 1.5 * noise[1][:, None], np.array(["a", "b"])[noise[1]]
    dataframe = pd.DataFrame(X, np.arange(40)[::-1]).mask(X > 3.5)
    pipeline = make_pipeline(SimpleImputer(), SwarmSVC(max_iter=2, cv=2))
    result = nested_score(pipeline, dataframe, pd.Series(y, dataframe.index), n_permutations=19)
    assert result.p_value == 1 / 20
    assert np.mean(result.predictions == y) == pytest.approx(result.mean)


def test_groups_never_cross_inner_or_outer_folds(noise):
    groups = np.arange(40) // 4
    # Rows of a group are near-duplicates with one label, so any leak would score 100%.
    X, y = noise[0][groups, :10] + noise[0][:, 10:20] / 100, groups % 2
    inner_groups = []

    class RecordingGroupKFold(GroupKFold):
        def split(self, X, y=None, groups=None):
            inner_groups.append(set(groups))
            return super().split(X, y, groups)

    pipeline = make_pipeline(SelectKBest(k=10), SwarmSVC(cv=RecordingGroupKFold(5)))
    assert nested_score(pipeline, X, y, groups=groups).mean < 0.8
    held_out = [group for train in inner_groups for group in set(range(10)) - train]
    assert sorted(held_out) == list(range(10))
    assert nested_score(SwarmSVC(), X, y).mean > 0.95
    with pytest.raises(ValueError, match="on both sides"):
        nested_score(SwarmSVC(cv=SPLITTER), X, y, groups=groups)


def test_single_class_outer_folds_are_pooled(noise):
    groups = np.arange(40) // 4
    X, y = noise[0][:, :10] + groups[:, None] % 2, groups % 2
    model = SwarmSVC(C=1, gamma=0.1, cv=4, scoring="auc")
    result = nested_score(model, X, y, cv=LeaveOneGroupOut(), groups=groups)
    assert result.pooled
    assert result.mean == pytest.approx(roc_auc_score(y, result.decisions))


def test_precomputed_kernel_and_masking_of_samples_never_held_out(noise):
    kernel, y = noise[0] @ noise[0].T, noise[1]
    model, single_split = (
        SwarmSVC(kernel="precomputed", n_jobs=1),
        ShuffleSplit(1, test_size=8, random_state=0),
    )
    expected = cross_val_predict(model, kernel, y, cv=SPLITTER)
    assert_array_equal(nested_score(model, kernel, y, cv=SPLITTER).predictions, expected)
    assert nested_score(model, kernel, y, cv=single_split).predictions.count() == 8


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=2), st.booleans())
def test_permutations_preserve_the_group_structure(rows, has_pure_groups):
    groups, labels = np.array(rows).T
    groups = np.unique(groups, return_inverse=True)[1]
    labels = groups % 3 if has_pure_groups else labels
    before = [sorted(labels[groups == group]) for group in np.unique(groups)]
    dataset = validate_targets(1.0 * labels, TaskType.REGRESSION)
    for sources in generate_permutations(dataset, groups, 3, seed=0):
        after = [sorted(labels[sources][groups == group]) for group in np.unique(groups)]
        if all(len(set(group_labels)) == 1 for group_labels in before):
            assert sorted(map(tuple, map(set, after))) == sorted(map(tuple, map(set, before)))
        else:
            assert after == before


@pytest.mark.parametrize("groups", [None, np.arange(40) % 10, np.arange(40) // 10])
def test_permutations_are_distinct(groups):
    labels = np.arange(40) % 2
    dataset = validate_targets(1.0 * labels, TaskType.REGRESSION)
    permutations = generate_permutations(dataset, groups, 5, seed=0)
    assert len({labels[sources].tobytes() for sources in permutations}) == 5


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize(
    ("estimator", "message"),
    [(SVC(), "got SVC"), (SwarmSVC(cv=[([0, 1], [2])]), "list of indices")],
)
def test_unsupported_estimators_are_rejected(noise, estimator, message):
    with pytest.raises(ValueError, match=message):
        nested_score(estimator, *noise)


def test_class_dependent_weights_do_not_leak_into_permutations(noise):
    y = np.arange(40) < 12
    X, weights = noise[0][:, :10] + 1.5 * y[:, None], np.where(y, 9.0, 1.0)
    model = SwarmSVC(C=1, gamma=0.1, scoring="balanced_accuracy")
    result = nested_score(model, X, y, sample_weight=weights, n_permutations=9)
    assert result.permutation_scores.mean() == pytest.approx(0.5, abs=0.1)


def test_three_minority_groups_suffice_for_every_permutation(noise):
    groups = np.repeat(np.arange(10), [1, 1, 1, 2, 2, 3, 5, 5, 8, 12])
    y = np.isin(groups, [6, 7, 8])
    model = SwarmSVC(C=1, gamma=0.1)
    result = nested_score(model, noise[0][:, :10], y, groups=groups, n_permutations=19)
    assert np.isfinite(result.permutation_scores).all()


def test_every_fold_uses_the_same_positive_class(monkeypatch, noise):
    y = np.where(np.arange(40) % 8 < 3, "case", "control")
    pos_labels, fit = set(), SwarmSVC.fit

    def record_pos_label(self, *args, **kwargs):
        pos_labels.add(fit(self, *args, **kwargs).pos_label_)
        return self

    monkeypatch.setattr(SwarmSVC, "fit", record_pos_label)
    # Among these training rows, "control" is the minority class.
    test = np.r_[0, np.flatnonzero(y == "control")[7:]]
    split = np.setdiff1d(np.arange(40), test), test
    nested_score(SwarmSVC(C=1, gamma=0.1, scoring="f1"), noise[0][:, :10], y, cv=[split])
    assert pos_labels == {"case"}


def test_invalid_outer_folds_are_rejected(noise):
    X, indices = noise[0][:, :10], np.arange(40)
    with pytest.raises(ValueError, match="trains on rows that it holds out"):
        nested_score(SwarmSVC(), X, noise[1], cv=[(indices, indices[:8])])
    with pytest.raises(ValueError, match="of an outer fold: Class True has only 4 rows"):
        nested_score(SwarmSVC(), X, indices < 5)


@pytest.mark.parametrize(
    ("outer_cv", "inner_cv", "expected"),
    [(1, 5, "In the outer folds: cv must"), (5, 1, "In the inner folds of an outer fold: cv must")],
)
def test_cv_error_names_the_outer_or_inner_folds(noise, outer_cv, inner_cv, expected):
    with pytest.raises(InputError, match=expected):
        nested_score(SwarmSVC(cv=inner_cv), noise[0][:, :10], noise[1], cv=outer_cv)


def test_error_in_an_outer_fold_keeps_its_code_and_api_names(noise):
    with pytest.raises(InputError, match="of an outer fold: tol must be") as caught:
        nested_score(SwarmSVC(tol=0), noise[0][:, :10], noise[1])
    assert (caught.value.code, caught.value.api_names) == (ErrorCode.INVALID_PARAMETER, ("tol",))


def test_few_mixed_groups_are_reported(noise):
    groups = np.arange(40) // 4
    y = np.r_[1, groups[1:] % 2]
    with pytest.warns(DiagnosisWarning) as caught:
        nested_score(SwarmSVC(C=1, gamma=0.1), noise[0][:, :10], y, groups=groups, n_permutations=1)
    (diagnostic,) = (warning.message.args[0] for warning in caught)
    assert (diagnostic.code, diagnostic.params) == ("few_mixed_groups", {"count": 4, "total": 40})
