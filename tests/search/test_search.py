import pickle
from itertools import product
from unittest.mock import Mock

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import clone, datasets, svm
from sklearn.model_selection import GroupKFold

from jaxswarm import SwarmSVC, score_candidates
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.model_selection.inputs import validate_targets
from jaxswarm.model_selection.splits import make_splits
from jaxswarm.search import levels
from jaxswarm.search.strategies import get_default_swarm
from tests.helpers.oracle import compute_kkt_violation

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")


def compute_exact_scores(model, X, y):
    """The mean score of each row of ``cv_results_``, at full tolerance."""
    C, gamma = model.cv_results_["param_C"], model.cv_results_["param_gamma"]
    return score_candidates(X, y, C, gamma, random_state=model.random_state).scores.mean(axis=1)


@pytest.mark.parametrize(
    ("dataset_name", "options"),
    [
        *product(["cancer", "noisy", "four_classes"], [{}, {"search": "random", "max_iter": 4}]),
        ("noisy", {"random_state": 1}),
        ("cancer", {"preset": "classic", "n_particles": 6}),  # shares the default swarm's programs
    ],
    ids=str,
)
def test_best_score_is_the_maximum_exact_score(request, dataset_name, options):
    X, y = request.getfixturevalue(dataset_name)
    model = SwarmSVC(**options).fit(X, y)
    results, exact_scores = model.cv_results_, compute_exact_scores(model, X, y)
    # With folds of unequal size, equal error counts give slightly different means.
    assert model.best_score_ == pytest.approx(exact_scores.max(), abs=0.1 / len(y))
    # A sample within tol of the decision boundary may be predicted as either class.
    errors = np.abs(results["mean_test_score"] - exact_scores)
    assert errors[results["converged"]].sum() < 1.1 / len(y)
    assert results["screened"].any()
    assert not results["screened"][model.best_index_]
    assert results["rank_test_score"][model.best_index_] == 1
    assert results["params"][model.best_index_] == model.best_params_
    assert {len(column) for column in results.values()} == {model.n_evaluations_}


def test_more_than_1000_samples_get_fewer_generations(monkeypatch, cancer):
    def get_swarm_config(sample_count):
        run_strategy = Mock(side_effect=InterruptedError)
        monkeypatch.setattr(levels, "run_strategy", run_strategy)
        indices = np.arange(sample_count) % len(cancer[1])
        with pytest.raises(InterruptedError):
            SwarmSVC(device="cpu").fit(*(array[indices] for array in cancer))
        return run_strategy.call_args.args[0].config

    small, large = get_swarm_config(1000), get_swarm_config(1001)
    assert small == get_default_swarm(2)
    assert large.max_iter < small.max_iter
    assert (small.rule.topology, large.rule.topology) == ("ring", "global")
    assert large.n_particles == small.n_particles


def test_grid_search_solves_every_point_of_the_libsvm_grid_exactly(wine):
    model = SwarmSVC(search="grid").fit(*wine)
    results = model.cv_results_
    expected = [(2.0**c, 2.0**g) for c in range(-5, 16, 2) for g in range(-15, 4, 2)]
    assert list(zip(results["param_C"], results["param_gamma"], strict=True)) == expected
    assert results["converged"].all()
    assert_allclose(results["mean_test_score"], compute_exact_scores(model, *wine))
    assert model.stop_reason_ == "complete"


def test_the_swarm_improves_on_its_first_generation(noisy):
    improvements = []
    for seed in range(3):
        # With max_iter set there is no ridge search, so the improvement is the swarm's own.
        model = SwarmSVC(max_iter=get_default_swarm(2).max_iter, random_state=seed).fit(*noisy)
        C, gamma = model.paths_["C"][0], model.paths_["gamma"][0]
        first_scores = score_candidates(*noisy, C, gamma, random_state=seed).scores.mean(axis=1)
        improvements.append(model.best_score_ - first_scores.max())
    assert np.mean(improvements) > 0.002


def test_the_best_candidate_is_refitted_exactly_on_all_scaled_samples(wine):
    X_unscaled, y = datasets.load_wine(return_X_y=True)
    model = SwarmSVC().fit(X_unscaled, y)
    assert model.best_score_ > 0.98
    assert compute_kkt_violation(model.best_estimator_["svc"], *wine) <= 1e-3
    reference = svm.SVC(**model.best_params_, tol=1e-6).fit(*wine)
    expected = reference.decision_function(wine[0])
    assert_allclose(model.decision_function(X_unscaled), expected, atol=2e-3)
    unpickled = pickle.loads(pickle.dumps(model))
    assert_array_equal(unpickled.predict(X_unscaled), reference.predict(wine[0]))


def test_random_state_determines_the_result(noisy):
    model = SwarmSVC(random_state=5).fit(*noisy)
    expected, actual = model.cv_results_, clone(model).fit(*noisy).cv_results_
    assert_equal(actual | {"mean_fit_time": None}, expected | {"mean_fit_time": None})
    assert SwarmSVC(random_state=6).fit(*noisy).cv_results_["params"] != expected["params"]


@pytest.mark.parametrize("search", ["swarm", "grid", "random"])
def test_a_range_bounds_a_parameter_and_a_number_fixes_it(wine, search):
    results = SwarmSVC(C=(3e3, 7e5), gamma=0.3, search=search).fit(*wine).cv_results_
    assert set(results["param_gamma"]) == {0.3}
    assert 3e3 <= results["param_C"].min() < results["param_C"].max() <= 7e5
    fixed = SwarmSVC(C=3, gamma=0.3, search=search).fit(*wine)
    assert (fixed.best_params_, fixed.n_evaluations_) == ({"C": 3, "gamma": 0.3}, 1)


@pytest.mark.parametrize("factor", [1e-8, 1e8])
@pytest.mark.parametrize("search", ["swarm", "grid"])
def test_an_unscaled_search_adapts_to_the_feature_scale(wine, factor, search):
    assert SwarmSVC(scale=False, search=search).fit(factor * wine[0], wine[1]).best_score_ > 0.98


def test_stop_reason_names_the_limit_that_was_reached(wine):
    def fit_and_get_stop(**options):
        model = SwarmSVC(**options).fit(*wine)
        assert model.cv_results_["converged"][model.best_index_]
        return model.stop_reason_, model.n_iter_

    inertia = optax.linear_schedule(0.9, 0.4, 2)
    assert fit_and_get_stop(max_iter=2, inertia=inertia) == ("max_iter", 2)
    assert fit_and_get_stop(max_iter=500, patience=1)[0] == "patience"


def test_integer_labels_may_have_object_dtype(wine):
    actual = SwarmSVC(max_iter=1).fit(wine[0], wine[1].astype(object))
    assert actual.best_score_ == SwarmSVC(max_iter=1).fit(*wine).best_score_


def test_progress_reaches_the_callback_and_stderr(wine, capsys):
    reports = []
    model = SwarmSVC(max_iter=2, verbose=1, callback=reports.append).fit(*wine)
    counts = [(r.n_tried, r.n_planned) for r in reports if r.phase == "searching"]
    planned_count = model.paths_["C"].size  # generations × particles
    assert counts == [(index + 1, planned_count) for index in range(model.n_evaluations_)]
    assert reports[-1].phase == "finishing"
    assert model.device_ in capsys.readouterr().err


@pytest.mark.parametrize("cv", [5, GroupKFold(5)])
def test_no_group_crosses_the_folds(cancer, cv):
    X, y = cancer
    groups = np.arange(len(y)) % 40
    splits = make_splits(cv, X, validate_targets(y, TaskType.CLASSIFICATION), groups, seed=0)
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in splits)
    options = {"C": 1, "gamma": 0.5}
    actual = SwarmSVC(cv=cv, **options).fit(X, y, groups=groups).best_score_
    assert actual == score_candidates(X, y, cv=splits, **options).scores.mean()


@pytest.mark.parametrize("dataset_name", ["cancer", "noisy"])
def test_one_se_selects_the_simplest_candidate_within_a_standard_error(request, dataset_name):
    X, y = request.getfixturevalue(dataset_name)
    best, one_se = SwarmSVC().fit(X, y), SwarmSVC(selection="one_se").fit(X, y)
    standard_error = best.cv_results_["std_test_score"][best.best_index_] / 2
    is_eligible = compute_exact_scores(one_se, X, y) >= best.best_score_ - standard_error
    complexity = one_se.cv_results_["param_C"] * one_se.cv_results_["param_gamma"]
    assert is_eligible[one_se.best_index_]
    assert one_se.cv_results_["converged"][one_se.best_index_]
    assert complexity[one_se.best_index_] == complexity[is_eligible].min()
    assert complexity[one_se.best_index_] < complexity[best.best_index_]
