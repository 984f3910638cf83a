"""A GPU compared with a CPU. Without a GPU, the CPU runs the GPU's plans."""

from contextlib import contextmanager

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxswarm import SwarmSVC, score_candidates
from jaxswarm.evaluation import batched_executor
from jaxswarm.evaluation.evaluator import CandidateEvaluator
from tests.helpers.oracle import compute_kkt_violation

DEVICE = "cpu" if jax.default_backend() == "cpu" else "cuda:0"
# The first four are the corners of the default range of (C, gamma).
LOG2_POINTS = [(-5, -20), (20, -20), (-5, 3), (20, 3), (0, -5), (3, -2), (14, -9), (5, -5), (1, 1)]


@contextmanager
def use_gpu_plan():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXSWARM_PLAN", "gpu")
        yield


@pytest.mark.parametrize(
    "fixture_name", [pytest.param("noisy", marks=pytest.mark.slow), "four_classes"]
)
def test_classification_scores_equal_those_on_a_cpu(request, fixture_name):
    X, y = request.getfixturevalue(fixture_name)
    C, gamma = 2.0 ** np.array(LOG2_POINTS).T
    with use_gpu_plan():
        actual = score_candidates(X, y, C, gamma, device=DEVICE)
    assert actual.converged.all()
    assert_array_equal(actual.scores, score_candidates(X, y, C, gamma, device="cpu").scores)


def test_regression_scores_equal_those_on_a_cpu(diabetes):
    options = {"C": [1, 30, 300], "gamma": [0.3, 0.01, 0.03], "epsilon": [0.1, 30, 10]}
    with use_gpu_plan():
        actual = score_candidates(*diabetes, **options, device=DEVICE)
    expected = score_candidates(*diabetes, **options, device="cpu")
    assert actual.converged.all()
    assert_allclose(actual.scores, expected.scores, atol=1e-3)


def test_tuned_model_converges_and_predicts_as_on_a_cpu(four_classes):
    X, y = four_classes
    X_test = np.random.default_rng(0).normal(size=(20_000, X.shape[1]))
    with use_gpu_plan():
        svc = SwarmSVC(device=DEVICE).fit(X, y).best_estimator_["svc"]
        labels, decisions = svc.predict(X_test), svc.decision_function(X_test)
    assert compute_kkt_violation(svc, X, y) <= 1e-3
    svc.set_params(device="cpu")
    assert_array_equal(labels, svc.predict(X_test))
    assert_allclose(decisions, svc.decision_function(X_test), atol=1e-8)


def test_generation_takes_one_float32_call_and_one_synchronization(noisy, monkeypatch):
    events, train_and_score, device_get = [], batched_executor.train_and_score, jax.device_get

    def record_call(data, batch, options, **static):
        events.append("float64" if options.is_exact else "float32")
        return train_and_score(data, batch, options, **static)

    def record_synchronization(arrays):
        events.append("synchronize")
        return device_get(arrays)

    def record_phase(progress):
        events.append(progress.phase)

    monkeypatch.setattr(batched_executor, "train_and_score", record_call)
    monkeypatch.setattr(jax, "device_get", record_synchronization)
    with use_gpu_plan():
        model = SwarmSVC(device=DEVICE, max_iter=3, callback=record_phase).fit(*noisy)
    end_index = len(events) - events[::-1].index("searching")
    device_events = [event for event in events[:end_index] if event != "searching"]
    assert device_events == ["float32", "synchronize"] * 3
    assert model.n_iter_ == 3


def test_gpu_swarm_has_many_particles_and_batches_its_survivors(noisy, monkeypatch):
    batch_sizes, solve = [], CandidateEvaluator._solve

    def record_batch(evaluator, candidates, starts, stage, *args, **kwargs):
        if stage.is_exact and evaluator.prepared.arrays.folds.weights.any():
            batch_sizes.append(len(candidates))
        return solve(evaluator, candidates, starts, stage, *args, **kwargs)

    monkeypatch.setattr(CandidateEvaluator, "_solve", record_batch)
    with use_gpu_plan():
        model = SwarmSVC(device=DEVICE).fit(*noisy)
    generation_count, particle_count = model.paths_["C"].shape
    assert generation_count <= 4
    assert particle_count >= 16
    assert batch_sizes[0] > 2
