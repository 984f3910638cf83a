"""`precompile` lists every program that a job of up to 5,000 rows calls."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets

from jaxswarm import SVC, SwarmSVC, SwarmSVR
from jaxswarm.evaluation.plan import ProblemShape, get_chunk_shape, plan_job
from jaxswarm.runtime import compilation
from jaxswarm.runtime.batching import round_to_bucket
from jaxswarm.runtime.devices import get_host_device
from jaxswarm.search import precompile

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")


class ProgramCalled(Exception):
    pass


@pytest.fixture(scope="module")
def precompiled():
    """The signatures of the solver's programs. Each job stops at the first, and compiles none."""
    signatures, get_slot = [], compilation._get_slot

    def record_and_stop(signature):
        if signature.function.__name__ != "train_chunk":
            return get_slot(signature)
        signatures.append(signature)
        raise ProgramCalled

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compilation, "_get_slot", record_and_stop)
        for job in precompile._list_jobs():
            if job.func is precompile._run_stage:
                with pytest.raises(ProgramCalled):
                    job()
    return set(signatures)


@given(st.integers(2, 5000), st.integers(1, 10**5), st.integers(1, 21), st.integers(1, 20))
def test_any_table_gets_a_precompiled_shape(precompiled, rows, features, pairs, folds):
    size = round_to_bucket(rows)
    shape = ProblemShape(6, pairs, folds, size, features, size, 32)
    plan = plan_job([get_host_device()], shape, None, thread_count=16)
    compiled = {(s.shapes[0][0], s.shapes[7][0], s.static[0][1].solver) for s in precompiled}
    assert (
        (plan.store.size,),
        get_chunk_shape(shape, plan.batch.solver),
        plan.batch.solver,
    ) in compiled


def test_varied_jobs_call_only_precompiled_programs(precompiled, monkeypatch):
    called, get_slot = set(), compilation._get_slot
    monkeypatch.setattr(compilation, "_get_slot", lambda s: called.add(s) or get_slot(s))
    for rows, features, classes, options in [
        (70, 5, 2, {"scoring": "roc_auc", "cv": 3}),
        (101, 300, 3, {"scoring": "f1_macro", "cv": 7}),
        (230, 40, 11, {"calibrate": True}),
        (200, 70, 2, {"class_weight": "tune"}),
    ]:
        X, y = datasets.make_blobs(rows, features, centers=classes, cluster_std=9, random_state=0)
        SwarmSVC(device="cpu", **options).fit(X, y).predict(X)
        SVC(C=1e6, gamma=1e-3, device="cpu").fit(X[:, :2], y)
    SwarmSVR(device="cpu").fit(X[:, :3], np.sin(X[:, 0]))
    solver_calls = {s for s in called if s.function.__name__ == "train_chunk"}
    assert any(s.static[0][1].solver.use_newton for s in solver_calls)
    assert solver_calls <= precompiled

    other_calls, called = called - solver_calls, set()
    for job in precompile._list_jobs():
        if job.func is precompile._run_swarm or job.args[1] > 2:
            job()
    assert other_calls <= called
