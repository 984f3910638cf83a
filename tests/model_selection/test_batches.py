"""`fit_batch` and `nested_score_batch`."""

import threading
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.pipeline import make_pipeline

from jaxswarm import (
    DiagnosisWarning,
    SwarmSVC,
    SwarmSVR,
    fit_batch,
    nested_score,
    nested_score_batch,
)
from jaxswarm.evaluation import batched_executor, evaluator
from jaxswarm.evaluation.concurrent_searches import plan_concurrent_searches
from jaxswarm.evaluation.plan import ProblemShape
from jaxswarm.model_selection.permutations import compute_corrected_p_values, compute_p_values
from jaxswarm.model_selection.problems import split_problems
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.parallel import WorkerConfig

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")

Y = np.arange(40) % 2
# The third problem has a signal.
X = np.random.default_rng(0).normal(size=(3, 40, 4)) + np.multiply.outer([0, 0, 3], Y)[..., None]
FIXED = SwarmSVC(C=1, gamma=0.2)


@pytest.mark.parametrize("estimator", [SwarmSVC(), SwarmSVR(C=(1, 4), max_iter=2)])
def test_each_model_equals_a_separate_fit(estimator, capsys):
    tables, targets = [pd.DataFrame(X[2]), X[2, :30, :2]], [Y, Y[:30]]
    groups, weights, calls = [None, np.arange(30) // 3], [1.0 + Y, None], []
    options = {"groups": groups, "sample_weight": weights, "callback": lambda: calls.append(1)}
    models = fit_batch(estimator, tables, targets, **options, verbose=1)
    for model, table, y, g, w in zip(models, tables, targets, groups, weights, strict=True):
        expected = clone(estimator).fit(table, y, groups=g, sample_weight=w)
        assert model.get_params() == expected.get_params()
        assert model.cv_results_["params"] == expected.cv_results_["params"]
        assert (model.best_score_, model.diagnosis_) == (expected.best_score_, expected.diagnosis_)
        assert_array_equal(model.predict(table), expected.predict(table))
    assert len(calls) == 2
    assert "2 of 2 searches" in capsys.readouterr().err


@pytest.mark.parametrize("table", [X[0], X[0].tolist(), pd.DataFrame(X[0]), sparse.csr_array(X[0])])
@pytest.mark.parametrize("y", [[Y, 1 - Y], np.array([Y, 1 - Y]), pd.DataFrame({0: Y, 1: 1 - Y})])
def test_one_table_is_shared_among_targets(table, y):
    first, second = split_problems(table, y, Y, 2.0)
    assert first.X is second.X
    assert first.groups is second.groups is Y
    assert_array_equal([first.y, second.y], [Y, 1 - Y])


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize("function", [fit_batch, nested_score_batch])
@pytest.mark.parametrize(
    ("tables", "y", "message"),
    [
        ([], Y, "at least one problem"),
        (X[None], Y, "got 4 dimension"),
        (X, [Y, Y], "X has 3, y has 2"),
        (X[0], np.column_stack([Y, Y]), "samples on its first axis"),
        (X[0], np.tile(Y, (40, 1)), "is ambiguous"),
        (X.swapaxes(0, 1), Y, "Problem 0: X has 3 rows, but y has 40"),
        ([X[0], X[0, :, 0]], Y, "Problem 1: X must be a table"),
        (X, [Y, Y, 0 * Y], "Problem 2: Every row has the label 0"),
        (X, [Y, np.arange(40) < 3, Y], "Problem 1: .*only 3 rows"),
        (X, [Y, np.where(Y, np.nan, 1), Y], "Problem 1: .*NaN"),
        ([X[0], np.where(X[1] > 2, np.inf, X[1])], Y, "Problem 1: .*finite"),
    ],
)
def test_invalid_input_is_named_before_any_solve(function, tables, y, message):
    with pytest.raises(InputError, match=message):
        function(SwarmSVC(), tables, y)


@pytest.mark.usefixtures("solver_disabled")
def test_inner_folds_and_memory_limit_are_checked_before_any_solve():
    with pytest.raises(InputError, match=r"Problem 1: .*outer fold: Class True has only 4 rows"):
        nested_score_batch(SwarmSVC(), X[0], [Y, np.arange(40) < 5])
    with pytest.raises(InputError, match="Problem 1: This job needs at least"):
        fit_batch(SwarmSVC(memory_limit=5e6), [X[0], X.reshape(-1, 1)], [Y, np.arange(480) % 48])


def test_warnings_are_summarised_by_code():
    with pytest.warns(DiagnosisWarning, match="In 2 of 3 problems, such as problem 0") as caught:
        fit_batch(FIXED, X, Y)
    assert [warning.message.args[0].params["indices"] for warning in caught] == [[0, 1]]


def test_memory_limit_is_the_total_of_concurrent_searches(monkeypatch):
    def record_limit(devices, shape, memory_limit, *arguments):
        limits[threading.get_ident()] = memory_limit
        return plan_job(devices, shape, memory_limit, *arguments)

    limits, plan_job = {}, evaluator.plan_job
    monkeypatch.setattr(evaluator, "plan_job", record_limit)
    models = fit_batch(clone(FIXED).set_params(memory_limit=1e7), [*X, *X], Y, n_jobs=6)
    del limits[threading.get_ident()]  # the dry runs
    assert 1 < len(limits) < 6
    assert sum(limits.values()) <= 1e7 == models[0].memory_limit


@pytest.mark.parametrize(("search_count", "expected"), [(5, 5), (20, 10), (1000, 17)])
def test_sixteen_cores_all_get_work(monkeypatch, search_count, expected):
    monkeypatch.setattr("jaxswarm.runtime.concurrency._count_machine_cores", lambda: 16)
    shape, workers = ProblemShape(6, 1, 5, 256, 20, 256, 64), WorkerConfig(None, None)
    assert plan_concurrent_searches(workers, search_count, shape, "cpu", None).n_jobs == expected


@pytest.mark.parametrize(
    ("n_jobs", "memory_limit", "plan", "expected"),
    [
        (None, None, "cpu", 16),
        (4, None, "cpu", 4),
        (1, None, "cpu", 0),
        (4, 12 * 10**8, "cpu", 3),
        (None, 10**8, "cpu", 0),
        (None, None, "gpu", 0),
    ],
)
def test_process_count_is_bounded_by_cores_and_memory(
    monkeypatch, n_jobs, memory_limit, plan, expected
):
    monkeypatch.setattr("jaxswarm.runtime.concurrency._count_machine_cores", lambda: 16)
    monkeypatch.setenv("JAXSWARM_PLAN", plan)
    shape, workers = ProblemShape(6, 1, 5, 256, 20, 256, 64), WorkerConfig(None, n_jobs)
    workers = plan_concurrent_searches(workers, 1000, shape, "cpu", memory_limit)
    assert workers.process_count == expected


@pytest.mark.usefixtures("immediate_processes")
def test_processes_give_the_models_of_threads(monkeypatch):
    def count_plan(*arguments):
        thread_ids.append(threading.get_ident())
        return plan_job(*arguments)

    monkeypatch.setattr("jaxswarm.runtime.concurrency._count_machine_cores", lambda: 2)
    tables, estimator = [*X, *X], SwarmSVC(max_iter=1, scale=True, memory_limit=1e9)
    with parallel_config(backend="threading"):
        expected = fit_batch(estimator, tables, Y, n_jobs=2)
    thread_ids, plan_job, calls = [], evaluator.plan_job, []
    monkeypatch.setattr(evaluator, "plan_job", count_plan)
    models = fit_batch(estimator, tables, Y, n_jobs=2, callback=lambda: calls.append(1))
    assert sum(thread_id != threading.get_ident() for thread_id in thread_ids) <= 2
    assert len(calls) == 6
    for model, reference in zip(models, expected, strict=True):
        assert model.get_params() == reference.get_params()
        assert model.cv_results_["params"] == reference.cv_results_["params"]
        assert model.diagnosis_ == reference.diagnosis_
        assert_array_equal(model.decision_function(X[0]), reference.decision_function(X[0]))


def test_an_interrupt_stops_running_and_queued_searches():
    def interrupt():
        raise KeyboardInterrupt

    def record_progress(progress):
        reports.append(progress)
        time.sleep(0.01)

    reports, grid = [], {"C": np.linspace(1, 2, 600), "gamma": [0.2]}
    slow = SwarmSVC(search=grid, callback=record_progress, n_particles=1)

    class FirstIsFast(SwarmSVC):
        best_params_ = None

        def fit(self, X, y):
            return clone(FIXED if len(y) < 40 else slow).fit(X, y)

    with pytest.raises(KeyboardInterrupt):
        fit_batch(FirstIsFast(), [X[0, :30], *X], [Y[:30], Y, Y, Y], n_jobs=2, callback=interrupt)
    report_count = len(reports)
    time.sleep(0.3)
    assert len(reports) == report_count < 600


def test_each_problem_equals_nested_score_and_the_maximum_corrects_p_values():
    options = {"cv": 2, "n_permutations": 9}
    result = nested_score_batch(FIXED, X, Y, **options)
    expected = nested_score(FIXED, X[1], Y, **options)
    assert_array_equal(result.scores[1], expected.scores)
    assert_array_equal(result.permutation_scores[1], expected.permutation_scores)
    assert_array_equal(result.results[1].decisions, expected.decisions)
    assert (result.mean[1], result.p_value[1]) == (expected.mean, expected.p_value)
    is_reached = result.permutation_scores.max(axis=0) >= result.mean[:, None] - 1e-9
    assert_allclose(result.p_value_corrected, (1 + is_reached.sum(axis=1)) / 10)
    assert result.p_value_corrected[2] == 0.1 < result.p_value_corrected[:2].min()


def test_problems_with_the_same_samples_share_their_permutations():
    model = clone(FIXED).set_params(scoring="roc_auc")
    result = nested_score_batch(model, [X[0], -X[0]], Y, cv=2, n_permutations=3)
    assert_allclose(*result.permutation_scores)
    assert_array_equal(result.p_value_corrected, result.p_value)


def test_unequal_fold_counts_are_padded():
    groups, model = [np.arange(40) // 14, np.arange(40) // 10], clone(FIXED).set_params(cv=2)
    result = nested_score_batch(model, X[2], Y, groups=groups, cv=LeaveOneGroupOut())
    assert_array_equal(np.isnan(result.scores).sum(axis=1), [1, 0])
    assert_allclose(result.mean, np.nanmean(result.scores, axis=1))
    assert result.p_value is result.p_value_corrected is None


@pytest.mark.parametrize("has_common_scale", [True, False])
@given(seed=st.integers(0, 1000), problem_count=st.integers(1, 6))
def test_family_wise_error_rate_is_controlled(has_common_scale, seed, problem_count):
    """Under the null hypothesis, each of 20 labellings is equally likely to be the observed one."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(problem_count, 20)).round(1) * rng.integers(0, 9, (problem_count, 1))
    rejection_count = 0
    for index in range(20):
        observed, null = scores[:, index], np.delete(scores, index, axis=1)
        corrected = compute_corrected_p_values(observed, null, has_common_scale)
        assert np.all(corrected >= compute_p_values(observed, null))
        rejection_count += corrected.min() <= 0.1
    assert rejection_count <= 2


def test_a_high_chance_level_masks_no_other_problem():
    null = np.random.default_rng(0).normal([[0.9], [0.3]], 0.02, (2, 99))
    assert compute_corrected_p_values(np.array([0.9, 0.6]), null, False)[1] == 0.01
    null[0, :9] = np.nan
    assert compute_corrected_p_values(np.array([0.9, 0.6]), null, False)[1] == 0.1


@pytest.mark.slow
def test_gpu_plan_shares_calls_among_problems_of_similar_size(monkeypatch):
    def count_call(*arrays, **static):
        calls.append(1)
        return train_and_score(*arrays, **static)

    model = SwarmSVC(search={"C": [0.5, 2], "gamma": [0.2]}, n_particles=2, scale=True)
    tables, targets = [X[0], X[1, :30], X[2]], [Y, Y[:30], Y]
    expected = fit_batch(model, tables, targets)
    calls, train_and_score = [], batched_executor.train_and_score
    monkeypatch.setattr(batched_executor, "train_and_score", count_call)
    monkeypatch.setenv("JAXSWARM_PLAN", "gpu")
    models = fit_batch(model, tables, targets)
    for actual, reference, table in zip(models, expected, tables, strict=True):
        scores = (m.cv_results_["mean_test_score"] for m in (actual, reference))
        assert_array_equal(*scores)
        assert_allclose(*(m.decision_function(table) for m in (actual, reference)), atol=0.01)
    # Alone, each search makes at least four: two stages for its grid, and two for its refit.
    assert 4 <= len(calls) <= 8


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
def test_fit_batch_fits_the_steps_of_a_pipeline_inside_the_folds():
    X, y = np.random.default_rng(0).normal(size=(2, 60, 2000)), np.arange(60) % 2
    models = fit_batch(make_pipeline(SelectKBest(k=20), SwarmSVC(max_iter=1)), X, y)
    assert max(model.best_score_ for model in models) < 0.75  # leaked folds give about 0.95
    assert models[0].predict(X[0]).shape == y.shape
