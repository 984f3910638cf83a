"""Searches on worker processes give the results of local ones."""

import json
import os
import pickle
import warnings

import jax
import numpy as np
import pytest
from distributed import Event, get_task_stream
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from jaxswarm import SwarmSVC, fit_batch, nested_score, score_candidates
from jaxswarm.evaluation.refit import refit_trial
from tests.helpers.cluster import (
    kill_process_once,
    list_shared_data_plugins,
    open_client,
    use_backend,
)

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
C, GAMMA = (2.0 ** axis.ravel() for axis in np.mgrid[-2:5:2, -7:0:2])


@pytest.fixture(scope="module")
def client():
    with open_client() as client:
        yield client


@pytest.fixture
def frequent_pauses(monkeypatch):
    """A remote swarm search then returns its state after every batch."""
    monkeypatch.setattr("jaxswarm.search.remote._MIN_PAUSE_INTERVAL", 0)
    monkeypatch.setattr("jaxswarm.search.remote._MAX_PAUSE_INTERVAL", 0)


def assert_same_search(actual, expected, X):
    for key in expected.cv_results_:
        if not key.endswith("time"):
            assert_equal(actual.cv_results_[key], expected.cv_results_[key], err_msg=key)
    assert_array_equal(actual.history_["best_score"], expected.history_["best_score"])
    assert_array_equal(actual.decision_function(X), expected.decision_function(X))


def assert_same_nested_score(actual, expected):
    for name in ("scores", "permutation_scores", "predictions", "decisions"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))
    assert (actual.params, actual.diagnoses) == (expected.params, expected.diagnoses)


def make_failing_scorer(on_call, call_index):
    """Accuracy. In another process than this one, call number ``call_index`` runs ``on_call``."""
    parent_pid, calls = os.getpid(), []

    def compute_accuracy(estimator, X, y):
        if os.getpid() != parent_pid:
            calls.append(None)
            if len(calls) == call_index:
                on_call()
        return np.mean(estimator.predict(X) == y)

    return compute_accuracy


@pytest.mark.parametrize("search", ["swarm", {"C": [1, 8], "gamma": [0.1]}])
def test_workers_fit_the_preprocessor(client, wine, search):
    options = {"preprocessor_params": {"k": [1, 12]}, "search": search, "max_iter": 2, "cv": 3}
    local = SwarmSVC(preprocessor=SelectKBest(), **options).fit(*wine)
    with use_backend(client):
        remote = SwarmSVC(preprocessor=SelectKBest(), **options).fit(*wine)
    assert remote.device_ == "workers"
    assert remote.cv_results_["params"] == local.cv_results_["params"]
    assert (remote.best_params_, remote.best_score_) == (local.best_params_, local.best_score_)


def test_a_candidate_list_is_split_among_the_workers(client, wine):
    with use_backend(client), get_task_stream(client) as stream:
        remote = score_candidates(*wine, C, GAMMA)
    assert len({task["worker"] for task in stream.data}) == 2
    assert len(stream.data) < len(C)
    assert (remote.device, remote.converged.all()) == ("workers", True)
    assert_array_equal(remote.scores, score_candidates(*wine, C, GAMMA).scores)
    assert not list_shared_data_plugins(client)


@pytest.mark.parametrize(
    "options",
    [
        {"device": jax.local_devices()[0]},
        {"scoring": lambda model, X, y: np.mean(model.predict(X) == y), "calibrate": True},
    ],
    ids=["device object", "custom scorer"],
)
def test_a_swarm_search_is_one_job_with_the_local_result(client, wine, options, monkeypatch):
    monkeypatch.setattr("jaxswarm.search.remote._MIN_PAUSE_INTERVAL", np.inf)
    with use_backend(client), get_task_stream(client) as stream:
        remote = SwarmSVC(**options).fit(*wine)
    assert (remote.device_, len(stream.data)) == ("workers", 1)
    assert_same_search(remote, SwarmSVC(**options).fit(*wine), wine[0])


@pytest.mark.parametrize("search", ["grid", "random"])
def test_a_list_search_selects_a_model_as_good_as_the_local_one(client, wine, search):
    options = {"search": search, "calibrate": True, "selection": "one_se"}
    with use_backend(client):
        remote = SwarmSVC(**options).fit(*wine)
    local = SwarmSVC(**options).fit(*wine)
    assert remote.cv_results_["params"] == local.cv_results_["params"]
    assert (remote.best_params_, remote.stop_reason_) == (local.best_params_, "complete")
    assert remote.best_score_ == local.best_score_
    assert_allclose(remote.predict_proba(wine[0]), local.predict_proba(wine[0]), atol=0.01)


@pytest.mark.usefixtures("frequent_pauses")
def test_an_interrupted_search_gives_a_model_and_resumes(client, wine, tmp_path):
    def interrupt(progress):
        if progress.n_tried >= 10:
            raise KeyboardInterrupt

    path, model, local = tmp_path / "state", SwarmSVC(callback=interrupt), SwarmSVC().fit(*wine)
    with use_backend(client), pytest.raises(KeyboardInterrupt):
        model.fit(*wine, checkpoint=path)
    assert 10 <= model.n_evaluations_ < local.n_evaluations_
    assert (model.stop_reason_, path.exists()) == ("interrupted", True)
    assert model.score(*wine) > 0.95
    with use_backend(client):
        model.set_params(callback=None).fit(*wine, checkpoint=path)
    assert_same_search(model, local, wine[0])


@pytest.mark.parametrize("search", ["swarm", "random"])
@pytest.mark.parametrize("busy_count", [0, 2])
def test_time_limit_holds_even_if_workers_never_respond(client, wine, search, busy_count):
    tuner, release = SwarmSVC(search=search, max_iter=2), Event(client=client)
    with use_backend(client):
        tuner.fit(*wine)  # so that the time is not spent on compilation
    SwarmSVC(max_iter=2).fit(*wine)
    blockers = [client.submit(release.wait, pure=False, priority=9) for _ in range(busy_count)]
    tuner.set_params(max_iter=10**6 if search == "swarm" else 2000, patience=10**6, time_limit=2)
    try:
        with (
            use_backend(client),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            tuner.fit(*wine)
    finally:
        release.set()
    client.gather(blockers)
    assert tuner.stop_reason_ == "time_limit"
    assert tuner.score(*wine) > 0.9 > 2 * tuner.baseline_score_


def test_nested_scores_and_permutations_equal_the_local_ones(client, wine):
    searches, options = [], {"cv": 10, "n_permutations": 1}
    model = SwarmSVC(C=(1, 4), max_iter=2, device=jax.local_devices())
    with use_backend(client):
        remote = nested_score(model, *wine, **options, callback=lambda: searches.append(1))
    assert len(searches) == 20
    assert_same_nested_score(remote, nested_score(model, *wine, **options))


def test_a_batch_sends_each_table_to_one_worker(client, wine, tmp_path):
    class LoggedTable(list):
        def __reduce__(self):
            return load_table, (self.name, list(self))

    def load_table(name, rows):
        if os.getpid() != client_pid:  # the scheduler runs in the client's process
            (tmp_path / f"{name}-{os.getpid()}").touch()
        (table := LoggedTable(rows)).name = name
        return table

    client_pid, model = os.getpid(), SwarmSVC(C=(1, 4), max_iter=2)
    tables = [load_table(index, wine[0][:, index:].tolist()) for index in range(4)]
    with use_backend(client):
        remote = fit_batch(model, tables, wine[1])
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == list("0123")
    for actual, expected, table in zip(
        remote, fit_batch(model, tables, wine[1]), tables, strict=True
    ):
        assert_same_search(actual, expected, table)


def test_tuners_inside_dask_tasks_do_not_deadlock(client, wine):
    tuner = SwarmSVC(C=(1, 4), max_iter=2)
    with use_backend(client):
        scores = cross_val_score(tuner, *wine, cv=10, n_jobs=-1, error_score="raise")
    assert_array_equal(scores, cross_val_score(tuner, *wine, cv=10))


def test_the_refit_after_a_list_search_has_a_warm_start(client, wine, monkeypatch):
    def check_and_refit(evaluator, selected, *arguments):
        cached_candidates.extend(c == selected.candidate for c in evaluator.warm_starts.solutions)
        return refit_trial(evaluator, selected, *arguments)

    cached_candidates = []
    monkeypatch.setattr("jaxswarm.search.run.refit_trial", check_and_refit)
    with use_backend(client):
        SwarmSVC(search={"C": [1, 4, 16], "gamma": [0.01, 0.1]}).fit(*wine)
    assert cached_candidates == [True]


def test_errors_and_warnings_come_back_from_workers(client, wine):
    with use_backend(client), pytest.raises(ValueError, match=r"outer fold.*C") as caught:
        nested_score(SwarmSVC(C=(4, 1)), *wine)
    assert caught.value.api_names == ("C",)
    with use_backend(client), pytest.warns(ConvergenceWarning, match="time"):
        nested_score(SwarmSVC(time_limit=1e-6), *wine, cv=10)


def test_the_commands_take_a_scheduler(client, run):
    for command, key in (("tune", "best_score"), ("evaluate", "scores")):
        argv = command, "--example", "wine", "--generations", 2, "--json"
        remote = json.loads(run(*argv, "--scheduler", client.scheduler.address).stdout)
        assert remote["device"] == "workers"
        assert remote[key] == json.loads(run(*argv).stdout)[key]


def test_a_killed_worker_changes_no_nested_score(client, wine, tmp_path):
    def kill_once(X):
        kill_process_once(tmp_path / "killed")
        return X

    tuner = SwarmSVC(C=(1, 4), max_iter=2)
    with use_backend(client):
        remote = nested_score(make_pipeline(FunctionTransformer(kill_once), tuner), *wine, cv=10)
    assert (tmp_path / "killed").exists()
    local = nested_score(make_pipeline(FunctionTransformer(), tuner), *wine, cv=10)
    assert_same_nested_score(remote, local)


def test_a_killed_worker_changes_no_candidate_score(client, wine, tmp_path):
    scorer = make_failing_scorer(lambda: kill_process_once(tmp_path / "killed"), call_index=40)
    with use_backend(client):
        scores = score_candidates(*wine, C, GAMMA, scoring=scorer).scores
    assert (tmp_path / "killed").exists()
    assert_array_equal(scores, score_candidates(*wine, C, GAMMA, scoring=scorer).scores)


@pytest.mark.usefixtures("frequent_pauses")
def test_a_killed_worker_changes_no_swarm_search(client, wine, tmp_path):
    scorer = make_failing_scorer(lambda: kill_process_once(tmp_path / "killed"), call_index=70)
    with use_backend(client):
        remote = SwarmSVC(scoring=scorer).fit(*wine)
    assert (tmp_path / "killed").exists()
    assert_same_search(remote, SwarmSVC(scoring=scorer).fit(*wine), wine[0])


def test_loky_processes_give_the_local_scores(wine):
    with parallel_config(backend="loky", n_jobs=2):
        remote, search = score_candidates(*wine, C, GAMMA), SwarmSVC().fit(*wine)
    assert remote.device == search.device_ == "workers"
    assert_array_equal(remote.scores, score_candidates(*wine, C, GAMMA).scores)
    assert_same_search(search, SwarmSVC().fit(*wine), wine[0])


def test_n_jobs_alone_stays_in_this_process(wine):
    models = [SwarmSVC(n_jobs=n_jobs).fit(*wine) for n_jobs in (None, -1)]
    assert models[0].device_ == models[1].device_ != "workers"
    assert pickle.loads(pickle.dumps(models[1])).best_params_ == models[0].best_params_


@pytest.mark.usefixtures("solver_disabled")
def test_invalid_workers_are_rejected(wine):
    for n_jobs in (0, 1.5, "all"):
        with pytest.raises(ValueError, match="n_jobs"):
            SwarmSVC(n_jobs=n_jobs).fit(*wine)
    with parallel_config(backend="multiprocessing"), pytest.raises(ValueError, match="forks"):
        nested_score(SwarmSVC(), *wine, n_jobs=2)
