"""Pausing, memory limits, chunks and sharding change no score."""

import os
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, svm
from sklearn.model_selection import StratifiedKFold, cross_val_score

from jaxswarm import SVC, SwarmSVC, score_candidates
from jaxswarm.evaluation import chunked_executor, executor
from jaxswarm.evaluation.chunks import train_chunk
from jaxswarm.svm.config import STORE_LAYOUTS, TABLE
from jaxswarm.svm.solver import SolverOptions

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")

SHARDING_SCRIPT = """
import numpy as np
from sklearn.datasets import load_wine
from jaxswarm import SwarmSVC, score_candidates
from jaxswarm.evaluation import batched_executor, chunked_executor

active_devices = []
def record_active_devices(module, name):
    program = getattr(module, name)
    def call(*arrays, **static):
        output = program(*arrays, **static)
        shards = output[0].steps.addressable_shards
        active_devices.append({shard.device.id for shard in shards if shard.data.any()})
        return output
    setattr(module, name, call)
record_active_devices(batched_executor, "train_and_score")
record_active_devices(chunked_executor, "train_chunk")

X, y = load_wine(return_X_y=True)
C, gamma = (2.0 ** axis.ravel() for axis in np.mgrid[-2:7:4, -9:0:2])
expected = score_candidates(X, y, C, gamma, device="cpu:1")
assert set().union(*active_devices) == {1} and expected.device == "cpu"
active_devices.clear()
actual = score_candidates(X, y, C, gamma)
assert active_devices[0] == {0, 1, 2, 3} and actual.device == "cpu (4 devices)"
assert actual.converged.all()
np.testing.assert_array_equal(actual.scores, expected.scores)

active_devices.clear()
actual, expected = (SwarmSVC(device=device).fit(X, y) for device in ("cpu:3,cpu:2", "cpu:1"))
assert active_devices[0] == {2, 3}
assert actual.best_score_ == expected.best_score_
np.testing.assert_array_equal(actual.predict(X), expected.predict(X))
"""


@pytest.fixture
def solver_calls(monkeypatch):
    """The calls of the solver's program, as ``mock.call`` objects."""
    spy = Mock(side_effect=train_chunk)
    monkeypatch.setattr(chunked_executor, "train_chunk", spy)
    return spy.call_args_list


def test_pausing_after_every_round_changes_no_score(monkeypatch, solver_calls, noisy):
    def make_pausing_options(**fields):
        return SolverOptions(**fields | {"max_work": np.float64(1)})

    C, gamma = [1, 300, 2**16], [0.1, 0.01, 0.001]
    expected, default_call_count = score_candidates(*noisy, C, gamma).scores, len(solver_calls)
    monkeypatch.setattr(executor, "SolverOptions", make_pausing_options)
    assert_array_equal(score_candidates(*noisy, C, gamma).scores, expected)
    assert len(solver_calls) > 2 * default_call_count


@pytest.mark.slow
def test_a_tight_memory_limit_is_respected_and_changes_no_score(solver_calls, noisy):
    C, gamma, limit = [1, 30], [0.1, 0.01], 8_000_000
    expected = score_candidates(*noisy, C, gamma).scores
    solver_calls.clear()
    assert_array_equal(score_candidates(*noisy, C, gamma, memory_limit=limit).scores, expected)
    arrays_by_config = {call.kwargs["config"]: call.args for call in solver_calls}
    assert arrays_by_config
    for config, arrays in arrays_by_config.items():
        with jax.enable_x64(True):
            lowered = jax.jit(partial(train_chunk.function, config=config)).lower(*arrays)
        memory = lowered.compile().memory_analysis()
        # The pages of the store that hold no sample take no memory.
        unused_bytes = arrays[0].values.nbytes - 8 * int(arrays[0].stride) * len(noisy[1])
        io_bytes = memory.argument_size_in_bytes - unused_bytes + memory.output_size_in_bytes
        assert config.solver.max_working_set < len(noisy[1])
        assert memory.temp_size_in_bytes + io_bytes < limit


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize("estimator_class", [SVC, SwarmSVC])
def test_a_job_above_memory_limit_raises_with_the_required_bytes(estimator_class, cancer):
    with pytest.raises(ValueError, match=r"needs at least [\d,]+ bytes.*memory_limit is 1,000"):
        estimator_class(memory_limit=1000).fit(*cancer)


def test_the_layout_of_the_store_changes_no_score(solver_calls):
    X, y = datasets.make_classification(120, 6, n_informative=4, n_classes=3, random_state=0)
    C, gamma, scores = [1, 100, 2**20], [0.02, 1.0, 2**-20], []
    for index, layout in enumerate(STORE_LAYOUTS):
        padded = np.pad(X, [(0, 0), (0, 200 if layout == TABLE else layout - 8)])
        scores.append(score_candidates(padded, y, C, gamma, device="cpu").scores)
        assert solver_calls[-1].args[0].layout_index == index
        assert_array_equal(scores[-1], scores[0])


def test_the_device_does_not_copy_the_store(solver_calls, monkeypatch, wine):
    """A copy would touch all of its unused pages."""
    spy = Mock(side_effect=jax.device_put)
    monkeypatch.setattr(jax, "device_put", spy)
    score_candidates(*wine, 1, 0.1, device="cpu")
    pointer = solver_calls[-1].args[0].values.unsafe_buffer_pointer()
    assert pointer == spy.call_args.args[0].values.ctypes.data


@pytest.mark.parametrize(("class_count", "fold_count"), [(2, 12), (4, 7), (35, 2)])
def test_chunks_of_pairs_and_folds_give_the_scores_of_libsvm(class_count, fold_count):
    X, y = datasets.make_blobs(240, 3, centers=class_count, cluster_std=4, random_state=0)
    splits = list(StratifiedKFold(fold_count).split(X, y))
    expected = cross_val_score(svm.SVC(C=3, gamma=0.05, tol=1e-8), X, y, cv=splits)
    actual = score_candidates(X, y, 3, 0.05, cv=splits, scale=False, tol=1e-6).scores[0]
    assert_allclose(actual, expected)


@pytest.mark.slow
def test_particles_are_sharded_over_all_local_devices():
    """Runs in a subprocess, since the number of CPU devices is fixed when JAX starts."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    environment["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # compiles faster
    subprocess.run([sys.executable, "-c", SHARDING_SCRIPT], env=environment, check=True)
