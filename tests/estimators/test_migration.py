"""Arguments that a script for scikit-learn's SVC, SVR or GridSearchCV passes."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate

from jaxswarm import SVC, SVR, DiagnosisWarning, SwarmSVC, load
from jaxswarm.estimators.libsvm_export import convert_to_libsvm

SPLITTER = StratifiedKFold(5, shuffle=True, random_state=0)


@pytest.mark.parametrize(("cls", "oracle_cls"), [(SVC, svm.SVC), (SVR, svm.SVR)])
def test_parameters_and_defaults_include_those_of_scikit_learn(cls, oracle_cls):
    expected = {k: v for k, v in oracle_cls().get_params().items() if v != "deprecated"}
    assert expected.items() <= cls().get_params().items()


def test_solver_hints_change_no_result_and_survive_saving(wine, tmp_path, capsys):
    options = {"shrinking": False, "cache_size": 1000, "random_state": 7, "verbose": True}
    model = SVC(**options).fit(*wine)
    assert f"{len(model.support_)} support vectors" in capsys.readouterr().err
    assert_array_equal(model.dual_coef_, SVC().fit(*wine).dual_coef_)
    assert not capsys.readouterr().err
    model.save(path := tmp_path / "model.npz")
    assert load(path).get_params() == model.get_params()


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
def test_break_ties_matches_the_oracle(four_classes, tmp_path):
    X_test = np.random.default_rng(0).normal(size=(3000, 3))
    models = [cls(C=10, tol=1e-6, break_ties=True).fit(*four_classes) for cls in (SVC, svm.SVC)]
    actual, expected = (model.predict(X_test) for model in models)
    assert_array_equal(actual, expected)
    assert np.sum(actual != SVC(C=10, tol=1e-6).fit(*four_classes).predict(X_test)) > 5
    models[0].save(path := tmp_path / "model.npz")
    assert_array_equal(load(path).predict(X_test), expected)
    with pytest.raises(ValueError, match="break_ties must be False"):
        convert_to_libsvm(models[0].model_)
    with pytest.raises(ValueError, match="break_ties must be False when"):
        models[0].set_params(decision_function_shape="ovo").predict(X_test)


@pytest.mark.parametrize("gamma", [0.1, 1e-4])
def test_infinite_C_gives_the_hard_margin(wine, gamma, tmp_path):
    X, y = wine
    options = {"C": np.inf, "gamma": gamma, "tol": 1e-5, "decision_function_shape": "ovo"}
    actual, expected = SVC(**options).fit(X, y), svm.SVC(**options).fit(X, y)
    assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=0.01)
    actual.save(path := tmp_path / "model.npz")
    assert np.isinf(load(path).C)


def test_infinite_C_fits_every_target_within_epsilon(diabetes):
    X, y = diabetes[0][:100], diabetes[1][:100]
    residuals = SVR(C=np.inf, gamma=0.3, epsilon=5).fit(X, y).predict(X) - y
    assert np.abs(residuals).max() == pytest.approx(5, abs=2e-3)


def test_infinite_C_is_rejected_for_classes_that_are_not_separable():
    with pytest.raises(ValueError, match="C=inf needs a model that can separate the classes"):
        SVC(C=np.inf).fit([[0], [0], [1], [2]], [0, 1, 0, 1])


@pytest.mark.parametrize("rule", ["scale", "auto"])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
def test_tuner_takes_a_gamma_rule(wine, rule, scale):
    X, y = 3 * wine[0], wine[1]
    model = SwarmSVC(gamma=rule, scale=scale).fit(X, y)
    expected = svm.SVC(gamma=rule).fit(wine[0] if scale else X, y)._gamma
    assert_allclose(model.cv_results_["param_gamma"].data, expected)
    assert np.ptp(model.cv_results_["param_C"]) > 0


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
def test_gamma_rule_follows_the_output_of_a_preprocessor(wine):
    options = {"preprocessor": SelectKBest(), "preprocessor_params": {"k": [2, 4, 8]}}
    results = SwarmSVC(search={"C": [1], "gamma": ["scale"]}, **options).fit(*wine).cv_results_
    # The variance is 1 on the training rows of a fold, and nearly 1 on all rows.
    assert_allclose(results["param_gamma"].data, [1 / 2, 1 / 4, 1 / 8], rtol=0.02)


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
@pytest.mark.parametrize(
    "grid",
    [
        {"kernel": ["rbf"], "C": [1, 10], "gamma": ["auto", 0.5]},
        {"kernel": ["rbf", "linear"], "C": [0.5, 1], "gamma": [0.1]},
        [{"kernel": ["rbf"], "C": [1], "gamma": [0.1, 0.5]}, {"kernel": ["linear"], "C": [0.1, 1]}],
    ],
)
def test_grid_with_kernels_matches_grid_search_cv(wine, grid, tmp_path):
    def list_scores(search):
        rows = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
        return {(params["kernel"], params["C"], round(score, 9)) for params, score in rows}

    expected = GridSearchCV(svm.SVC(tol=1e-6), grid, cv=SPLITTER).fit(*wine)
    actual = SwarmSVC(search=grid, cv=SPLITTER, scale=False).fit(*wine)
    assert list_scores(actual) == list_scores(expected)
    assert actual.best_score_ == pytest.approx(expected.best_score_)
    assert actual.best_estimator_["svc"].kernel == actual.best_params_["kernel"]
    actual.save(path := tmp_path / "model.npz")
    assert load(path).search == grid


def compute_accuracy(y_true, y_pred):
    return np.mean(y_true == y_pred)


@pytest.mark.parametrize(
    "scorer",
    [make_scorer(compute_accuracy), lambda model, X, y: compute_accuracy(y, model.predict(X))],
)
def test_scorer_without_sample_weight_warns_and_is_unweighted(four_classes, scorer):
    (X, y), grid = four_classes, {"C": [1], "gamma": [0.3]}
    weights = np.random.default_rng(0).uniform(0.2, 5, len(y))
    actual = SwarmSVC(search=grid, scoring=scorer, cv=SPLITTER)
    expected = GridSearchCV(svm.SVC(tol=1e-6), grid, scoring=scorer, cv=SPLITTER)
    for model, category in (actual, DiagnosisWarning), (expected, UserWarning):
        with pytest.warns(category, match="does not support sample_weight"):
            model.fit(X, y, sample_weight=weights)
    assert actual.best_score_ == pytest.approx(expected.best_score_)
    assert actual.score(X, y, weights) == actual.score(X, y)


def test_tuner_requests_weights_under_metadata_routing(four_classes):
    (X, y), model = four_classes, SwarmSVC(C=1, gamma=0.3)
    weights = np.random.default_rng(0).uniform(0.2, 5, len(y))
    train, test = split = next(SPLITTER.split(X, y))
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(model, X, y, cv=[split], params={"sample_weight": weights})
    model.fit(X[train], y[train], sample_weight=weights[train])
    assert result["test_score"] == pytest.approx([model.score(X[test], y[test], weights[test])])
    assert model.score(X[test], y[test], weights[test]) != model.score(X[test], y[test])
