"""Which stages a solve runs, and on which working sets."""

import numpy as np

from jaxswarm import SVC
from jaxswarm.evaluation.executor import Executor
from tests.helpers.oracle import compute_kkt_violation


def test_near_duplicates_under_a_narrow_kernel_converge_on_small_blocks(monkeypatch):
    def record_stage(self, requests, stage, plan, *arguments):
        calls.append((stage.name, plan.solver.max_working_set))
        return run_stage(self, requests, stage, plan, *arguments)

    calls, run_stage = [], Executor.run_stage
    monkeypatch.setattr(Executor, "run_stage", record_stage)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1300, 20)), rng.integers(2, size=1300)
    X[:100] = X[0] + 0.004 * rng.normal(size=(100, 20)) * np.logspace(-1, 0, 20)
    model = SVC(C=1e5, gamma=1).fit(X, y)
    assert compute_kkt_violation(model, X, y) <= 1e-3
    assert {size for name, size in calls if name == "newton"} == {512}
    assert "certify" not in dict(calls)  # the gradient steps of "tighten" have stalled
