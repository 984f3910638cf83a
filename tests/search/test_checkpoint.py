"""Ctrl-C, and resuming a search from its checkpoint."""

from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn import clone

from jaxswarm import DiagnosisWarning, SwarmSVC, SwarmSVR
from jaxswarm.evaluation.executor import Executor
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.search import checkpoint, run


def make_raising_callback(call_number, exception=KeyboardInterrupt):
    """A callback that raises ``exception`` once, at call ``call_number``, counted from 1."""
    call_numbers = count(1)

    def raise_once(_):
        if next(call_numbers) == call_number:
            raise exception

    return raise_once


def write_partial_checkpoint(path, X, y, **options):
    model = SwarmSVC(callback=make_raising_callback(12, ZeroDivisionError), **options)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y, checkpoint=path)


def get_results_without_times(model):
    return {key: value for key, value in model.cv_results_.items() if not key.endswith("time")}


@pytest.fixture
def request_counts(monkeypatch):
    """The number of candidates in each call of `Executor.run_stage`."""
    counts, run_stage = [], Executor.run_stage

    def count_requests(self, requests, *arguments):
        counts.append(len(requests))
        return run_stage(self, requests, *arguments)

    monkeypatch.setattr(Executor, "run_stage", count_requests)
    return counts


@pytest.mark.parametrize(
    ("model", "dataset_name", "completed_fraction"),
    [
        (SwarmSVC(), "noisy", 0.4),
        (SwarmSVC(), "noisy", 1.0),
        (SwarmSVC(search="grid", calibrate=True), "wine", 0.5),
        (SwarmSVC(kernel="auto", selection="one_se"), "wine", 0.7),
        (SwarmSVR(), "diabetes", 0.5),
    ],
    ids=repr,
)
def test_a_resumed_search_equals_an_uninterrupted_one(
    model, dataset_name, completed_fraction, tmp_path, request_counts, request
):
    (X, y), path = request.getfixturevalue(dataset_name), tmp_path / "checkpoint"
    expected = clone(model).fit(X, y)
    full_request_count = sum(request_counts)
    callback = make_raising_callback(int(completed_fraction * len(expected.history_["seconds"])))
    actual = clone(model).set_params(callback=callback)
    with pytest.raises(KeyboardInterrupt):
        actual.fit(X, y, checkpoint=path)
    assert actual.stop_reason_ == "interrupted"
    assert actual.score(X, y) > actual.baseline_score_ + 0.1

    request_counts.clear()
    actual.fit(X, y, checkpoint=path)
    assert_equal(get_results_without_times(actual), get_results_without_times(expected))
    assert_array_equal(actual.predict(X), expected.predict(X))
    assert sum(request_counts) < 0.85 * full_request_count
    assert not path.exists()


def test_the_checkpoint_is_written_during_the_search(wine, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_MIN_WRITE_INTERVAL", 0)
    path, file_exists = tmp_path / "checkpoint", []
    SwarmSVC(callback=lambda _: file_exists.append(path.exists())).fit(*wine, checkpoint=path)
    assert (file_exists[0], file_exists[-1]) == (False, True)


def test_an_interrupt_during_the_refit_leaves_a_model_and_a_checkpoint(wine, tmp_path, monkeypatch):
    interrupt_once, refit_trial = make_raising_callback(1), run.refit_trial

    def interrupt_and_refit(*arguments):
        interrupt_once(None)
        return refit_trial(*arguments)

    monkeypatch.setattr(run, "refit_trial", interrupt_and_refit)
    model, path = SwarmSVC(), tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        model.fit(*wine, checkpoint=path)
    assert model.score(*wine) > 0.95
    assert (model.stop_reason_, path.exists()) == ("interrupted", True)


def test_a_mismatched_checkpoint_is_rejected_and_left_unchanged(wine, tmp_path):
    (X, y), path = wine, tmp_path / "checkpoint"
    write_partial_checkpoint(path, X, y)
    expected_bytes, X_perturbed = path.read_bytes(), X.copy()
    X_perturbed[5, 5] += 1e-9
    for model, arguments, mismatch in [
        (SwarmSVC(), {"X": X_perturbed}, "data"),
        (SwarmSVC(), {"sample_weight": 1 + y}, "data"),
        (SwarmSVC(), {"groups": range(len(y))}, "folds"),
        (SwarmSVC(C=(1, 9)), {}, "C"),
        (SwarmSVC(scale=False), {}, "scale"),
        (SwarmSVC(random_state=1), {}, "random_state"),
    ]:
        message = f"another search, which differs in its {mismatch}"
        with pytest.raises(InputError, match=message) as error:
            model.fit(**{"X": X, "y": y} | arguments, checkpoint=path)
        assert error.value.code is ErrorCode.CHECKPOINT_MISMATCH
    assert path.read_bytes() == expected_bytes
    assert SwarmSVC(time_limit=60).fit(X, y, checkpoint=path).best_score_ > 0.95


def test_a_checkpoint_accepts_only_an_equivalent_custom_scorer(wine, tmp_path):
    def make_scorer(label):
        return lambda model, X, y: np.average(model.predict(X) == y, weights=1 + (y == label))

    path = tmp_path / "checkpoint"
    write_partial_checkpoint(path, *wine, scoring=make_scorer(0))
    with pytest.raises(InputError, match="differs in its scoring"):
        SwarmSVC(scoring=make_scorer(1)).fit(*wine, checkpoint=path)
    assert SwarmSVC(scoring=make_scorer(0)).fit(*wine, checkpoint=path).best_score_ > 0.95


@pytest.mark.parametrize(
    ("relative_path", "cause"),
    [("checkpoint", "No space left"), ("missing/checkpoint", "does not exist")],
)
def test_an_unwritable_checkpoint_gives_one_warning_and_the_same_model(
    wine, tmp_path, monkeypatch, relative_path, cause
):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoint, "_MIN_WRITE_INTERVAL", 0)
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.warns(DiagnosisWarning, match=f"checkpoint.*{cause}") as warnings:
        model = SwarmSVC().fit(*wine, checkpoint=tmp_path / relative_path)
    assert len(warnings) == len(model.diagnosis_) == 1
    assert model.best_params_ == SwarmSVC().fit(*wine).best_params_
