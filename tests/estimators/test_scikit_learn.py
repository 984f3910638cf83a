"""Compatibility with scikit-learn's estimator checks, meta-estimators and metadata routing."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxswarm import SVC, SVR, SwarmSVC, SwarmSVR

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning"),
]

MINIMAL_SEARCH = {"cv": 2, "n_particles": 2, "max_iter": 1}


def get_expected_failures(_):
    reason = (
        "Weights equal repeated rows only to the solver's tolerance, as in scikit-learn's SVMs."
    )
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [SwarmSVC(**MINIMAL_SEARCH), SVR()], expected_failed_checks=get_expected_failures
)
def test_swarm_svc_and_svr_pass_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [SwarmSVR(**MINIMAL_SEARCH), SVC()], expected_failed_checks=get_expected_failures
)
def test_swarm_svr_and_svc_pass_the_estimator_checks(estimator, check):
    check(estimator)


def test_cv_results_has_the_keys_and_types_of_grid_search_cv(wine):
    expected = GridSearchCV(svm.SVC(), {"C": [1.0, 2.0], "gamma": [0.1]}).fit(*wine).cv_results_
    actual = SwarmSVC(max_iter=1).fit(*wine).cv_results_
    assert [key for key in actual if key in expected] == list(expected)
    for key, column in expected.items():
        assert type(actual[key]) is type(column)
        assert np.asarray(actual[key]).dtype == np.asarray(column).dtype


@pytest.mark.parametrize("scale", [True, False])
def test_dataframe_and_sparse_input_give_the_same_model_as_an_array(wine, scale):
    X, y = wine
    model = SwarmSVC(max_iter=2, scale=scale)
    expected = clone(model).fit(X, y).decision_function(X)
    dataframe = pd.DataFrame(X, columns=list("abcdefghijklm"), index=np.arange(len(y))[::-1])
    for features in (sparse.coo_array(X), sparse.csr_matrix(X), dataframe):
        fitted = clone(model).fit(features, pd.Series(y, dataframe.index))
        fitted = pickle.loads(pickle.dumps(fitted))
        assert_allclose(fitted.decision_function(features), expected)
        assert_allclose(fitted.best_estimator_.decision_function(features), expected)
    with pytest.raises(ValueError, match="feature names should match"):
        fitted.predict(dataframe[dataframe.columns[::-1]])


@pytest.mark.usefixtures("solver_disabled")
def test_oversized_sparse_matrix_is_rejected_before_densifying():
    with pytest.raises(ValueError, match=r"100 rows × 1,000,000,000 features.*the limit is"):
        SwarmSVC().fit(sparse.eye_array(100, 10**9, format="csr"), np.arange(100) % 2)


@pytest.mark.slow
def test_estimators_work_in_meta_estimators(cancer, wine, diabetes):
    tuner = SwarmSVC(max_iter=1)
    assert make_pipeline(SelectKBest(k=30), tuner).fit(*cancer).score(*cancer) > 0.95
    assert CalibratedClassifierCV(SVC(), ensemble=False).fit(*cancer).score(*cancer) > 0.95
    assert OneVsRestClassifier(SVC()).fit(*wine).score(*wine) > 0.95
    actual, expected = (
        RFE(cls(kernel="linear"), n_features_to_select=12) for cls in (SVC, svm.SVC)
    )
    assert_array_equal(actual.fit(*wine).support_, expected.fit(*wine).support_)
    regressor = SwarmSVR(C=1, max_iter=1)
    log_regressor = TransformedTargetRegressor(regressor, func=np.log, inverse_func=np.exp)
    assert log_regressor.fit(*diabetes).score(*diabetes) > 0.4


def test_precomputed_kernel_is_split_on_both_axes(wine):
    X, y = wine
    actual, expected = (
        cross_val_score(cls(kernel="precomputed"), X @ X.T, y) for cls in (SVC, svm.SVC)
    )
    assert_array_equal(actual, expected)


class RecordingGroupKFold(GroupKFold):
    recorded = []  # noqa: RUF012  (clones must share it)

    def split(self, X, y=None, groups=None):
        self.recorded.append(groups)
        return super().split(X, y, groups)


def test_routed_groups_and_weights_reach_the_search(cancer):
    X, y = cancer
    groups, weights = np.arange(len(y)) % 10, 1.0 + y
    with sklearn.config_context(enable_metadata_routing=True):
        model = SwarmSVC(cv=RecordingGroupKFold(), C=1, gamma=0.03)
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        params = {"groups": groups, "sample_weight": weights}
        result = cross_validate(model, X, y, cv=GroupKFold(), params=params, return_estimator=True)
    assert [len(set(values)) for values in RecordingGroupKFold.recorded] == [8] * 5
    assert result["estimator"][0].best_estimator_["svc"].dual_coef_.max() == 2


@pytest.mark.parametrize(("dtype", "kind"), [("boolean", "b"), ("Int64", "i"), ("category", "i")])
def test_pandas_labels_keep_their_dtype_kind_and_reject_missing_values(cancer, dtype, kind):
    X, y = cancer[0], pd.Series(cancer[1]).astype(dtype)
    assert SVC().fit(X, y).predict(X).dtype.kind == kind
    with pytest.raises(ValueError, match=r"missing|NaN"):
        SVC().fit(X, y.mask(y.index == 3))
