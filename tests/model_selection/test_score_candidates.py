"""`score_candidates`, compared with scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, StratifiedKFold

from jaxswarm import score_candidates
from jaxswarm.preprocessing.scaling import FeatureScaler
from tests.helpers.oracle import compute_oracle_fold_scores

LOG2_CANDIDATES = [
    (-5, -20),
    (20, -20),
    (-5, 3),
    (20, 3),
    (0, -5),
    (3, -2),
    (8, -9),
    (5, -5),
    (0, -5),
]
C, GAMMA = 2.0 ** np.array(LOG2_CANDIDATES).T


def assert_scores_match_oracle(X, y, C, gamma, splitter, **options):
    result = score_candidates(X, y, C, gamma, **options)
    splits = list(splitter.split(X, y))
    assert result.converged.all()
    assert result.kkt_violation.max() <= 1e-3
    for scores, *candidate in zip(result.scores, C, gamma, strict=True):
        assert_allclose(
            scores, compute_oracle_fold_scores(X, y, *candidate, splits), err_msg=candidate
        )


@pytest.mark.parametrize("fixture_name", ["cancer", "noisy", "wine", "four_classes"])
def test_fold_scores_match_the_oracle(request, fixture_name):
    splitter = StratifiedKFold(5, shuffle=True, random_state=4)
    assert_scores_match_oracle(
        *request.getfixturevalue(fixture_name), C, GAMMA, splitter, random_state=4
    )


def test_splits_may_overlap_and_omit_samples(cancer):
    splitter = ShuffleSplit(5, test_size=0.2, train_size=0.5, random_state=0)
    assert_scores_match_oracle(*cancer, [1, 50], [0.03, 0.1], splitter, cv=splitter)


def test_leave_one_out_matches_the_oracle(cancer):
    X, y = (array[::20] for array in cancer)
    assert_scores_match_oracle(X, y, [10], [0.02], LeaveOneOut(), cv=LeaveOneOut(), scale=False)


@pytest.mark.parametrize("fixture_name", ["noisy", "wine"])
def test_batched_scores_equal_sequential_scores(request, fixture_name):
    X, y = request.getfixturevalue(fixture_name)
    expected = [
        score_candidates(X, y, *candidate).scores[0] for candidate in zip(C, GAMMA, strict=True)
    ]
    assert_array_equal(score_candidates(X, y, C, GAMMA).scores, expected)


def test_features_are_scaled_by_default(wine):
    X_unscaled, y = datasets.load_wine(return_X_y=True)
    scaled = score_candidates(*wine, 1, 0.1, scale=False).scores
    assert_array_equal(score_candidates(X_unscaled, y, 1, 0.1).scores, scaled)
    assert score_candidates(X_unscaled, y, 1, 0.1, scale=False).scores.mean() < 0.6 < scaled.mean()


def test_scaler_handles_indicator_and_constant_columns():
    X = np.array([[0, 5, 1], [0, 5, 2], [0, 5, 3], [1, 5, 6]], float)
    scaled = FeatureScaler().fit_transform(X)
    assert_array_equal(scaled[:, :2], X[:, :2] - [0, 5])
    assert (scaled[:, 2].mean(), scaled[:, 2].std()) == pytest.approx((0, 1))


def test_unconverged_candidate_is_flagged_and_does_not_affect_others(wine):
    with pytest.warns(ConvergenceWarning, match="1 candidate") as caught:
        result = score_candidates(*wine, [1e300, 1], [1e-300, 0.1])
    assert [warning.message.args[0].code for warning in caught] == ["not_converged"]
    assert result.converged.tolist() == [False, True]
    assert_array_equal(result.scores[1], score_candidates(*wine, 1, 0.1).scores[0])
