"""Invalid input raises an error that names its cause, before the solver runs."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

from jaxswarm import SVC, SVR, SwarmSVC, SwarmSVR, score_candidates
from jaxswarm.runtime.errors import InputError

pytestmark = pytest.mark.usefixtures("solver_disabled")

X = np.arange(40.0).reshape(20, 2)
Y = np.arange(20) // 10


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (np.where(X == 7, np.nan, X), Y, r"X\[3, 1\] is nan"),
        (np.where(X == 0, -np.inf, X), Y, r"X\[0, 0\] is -inf"),
        (X * 1e200, Y, "below 1e"),
        (X, ["a"] * 20, "label 'a': that is one class"),
        (X[:0], Y[:0], "0 sample"),
        (X, Y[:5], "inconsistent numbers"),
        (X, Y + 0.5, "continuous"),
        (X, np.array([None] + ["a"] * 19), "none missing"),
    ],
)
@pytest.mark.parametrize(
    "fit", [SVC().fit, SwarmSVC().fit, lambda X, y: score_candidates(X, y, 1, 1)]
)
def test_invalid_data(fit, features, labels, message):
    with pytest.raises(ValueError, match=message):
        fit(features, labels)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SwarmSVC(C=(10, 1)), "range of C must have low <= high; got 10, 1"),
        (SwarmSVC(C=(0, 1)), "C must be a positive"),
        (SwarmSVC(gamma=(1, np.inf)), "gamma must be a positive, finite"),
        (SwarmSVC(gamma=[1, 2, 3]), "gamma must be a number or a range"),
        (SwarmSVC(gamma="big"), "'scale', 'auto' or a number"),
        (SwarmSVC(search={"gamma": [1, "big"]}), "'scale', 'auto' or a number"),
        (SwarmSVC(search={"kernel": ["precomputed"]}), "cannot list a precomputed kernel"),
        (SwarmSVC(search=[{"C": [1]}, {"C": [2]}]), "one dict for each kernel"),
        (SwarmSVC(search=[1, 2]), "one or more dicts"),
        (SVC(break_ties="yes"), "break_ties must be True or False"),
        (SVC(random_state=-1), "random_state must be"),
        (SVR(cache_size=0), "cache_size must be a positive"),
        (SwarmSVC(cv=11), "Class 0 has only 10 rows, too few for 11 folds"),
        (SwarmSVC(cv=1), "cv must be an integer >= 2; got 1"),
        (SwarmSVC(cv=KFold(2)), "no training row of class 0"),
        (SwarmSVC(cv=[]), "no splits"),
        (SwarmSVC(cv=[([0, 19], [20])]), "cv holds an index that is out of range"),
        (SwarmSVC(search="bayes"), "search must be"),
        (SwarmSVC(kernel="sigmoid"), "kernel must be 'linear' or"),
        (SwarmSVC(kernel="precomputed"), "must be a square matrix"),
        (SwarmSVC(degree=(2, 2.5)), "degree must be an integer"),
        (SVC(kernel="poly", degree=16), "degree must be at most 15"),
        (SVC(kernel="poly", coef0=np.nan), "coef0 must be a finite"),
        (SVC(class_weight={0: 1, 7: 2}), r"names 7, but the classes are \[0, 1\]"),
        (SVC(class_weight={0: -1}), r"class_weight\[0\] must be a positive"),
        (SwarmSVC(class_weight="even"), "class_weight must be"),
        (SwarmSVC(scoring="speed"), "scoring must be one of"),
        (SwarmSVC(scoring="rmse"), "is not for classification"),
        (SwarmSVC(scoring="neg_log_loss"), "Set calibrate=True"),
        (SwarmSVC(scoring=lambda model, X, y: len(model.support_)), "but not 'support_'"),
        (SwarmSVC(scoring=lambda model, X, y: model.predict(X + 1).sum()), "predict unchanged"),
        (SwarmSVC(selection="worst"), "selection must be"),
        (SwarmSVR(scoring="f1"), "is not for regression"),
        (SwarmSVR(epsilon=(0, 1)), "must exclude 0"),
        (SVR(epsilon=-1), "epsilon must be a non-negative"),
        (SwarmSVC(random_state=-1), r"random_state must be an integer in \[0, 2\*\*32\); got -1"),
        (SwarmSVC(time_limit=0), "time_limit"),
        (SVC(C=-1), "C must be a positive"),
        (SVC(gamma="big"), "'scale', 'auto' or a number"),
        (SVC(tol=0), "tol"),
    ],
)
def test_invalid_parameters(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, Y)


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (KFold(5, shuffle=True, random_state=0), np.arange(20) // 2, "on both sides"),
        (5, np.arange(20) % 3, "3 groups are too few"),
        (5, np.arange(5), "groups must have shape"),
        (5, np.r_[np.nan, 1:20], "none missing"),
    ],
)
def test_invalid_groups(cv, groups, message):
    with pytest.raises(ValueError, match=message):
        SwarmSVC(cv=cv).fit(X, Y, groups=groups)


@pytest.mark.parametrize(("C", "gamma"), [([1, 2], [1, 2, 3]), ([], []), ([[1]], [1]), ([1], [0])])
def test_invalid_candidates(C, gamma):
    with pytest.raises(ValueError, match="gamma must be"):
        score_candidates(X, Y, C, gamma)


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.r_[-1, 1:20], "negative"), (Y * np.nan, "NaN"), (Y[:3], "shape"), (Y, "one class")],
)
def test_invalid_sample_weight(weights, message):
    with pytest.raises(ValueError, match=message):
        SwarmSVC().fit(X, Y, sample_weight=weights)


@pytest.mark.parametrize(
    ("matrix", "message"), [(np.triu(X @ X.T), "symmetric"), (abs(X[:, :1] - X[:, 0]), "distances")]
)
def test_invalid_kernel_matrix(matrix, message):
    with pytest.raises(ValueError, match=message):
        SVC(kernel="precomputed").fit(matrix, Y)


@pytest.mark.parametrize(
    "options", [{"scoring": "f1"}, {"scoring": "auc"}, {"class_weight": "tune"}]
)
def test_binary_only_options_reject_three_classes(options):
    with pytest.raises(ValueError, match="two classes, and there are 3"):
        SwarmSVC(**options).fit(X, np.arange(20) % 3)


def test_class_count_above_the_limit_is_rejected():
    with pytest.raises(ValueError, match=r"2,000 classes.*the limit is"):
        SwarmSVC().fit(np.arange(10_000.0)[:, None], np.arange(10_000) % 2000)
