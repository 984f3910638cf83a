"""Files saved by version 0.1.0 keep working. tests/released/write_fixtures.py wrote them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import StratifiedKFold

from jaxswarm import SwarmSVC, load, score_candidates
from jaxswarm.formats.archive import open_archive
from jaxswarm.formats.stored_keys import CHECKPOINT_FORMAT

DIRECTORY = Path(__file__).parents[1] / "released"
EXPECTED = dict(np.load(DIRECTORY / "expected.npz"))
X, LABELS, VALUES = EXPECTED["X"], EXPECTED["labels"], EXPECTED["values"]
TABLE = pd.DataFrame(EXPECTED["X_missing"], columns=list("abcd")).assign(color=EXPECTED["colors"])


@pytest.mark.parametrize(
    ("name", "features", "y"),
    [
        ("calibrated_table", TABLE, LABELS),
        ("weighted_calibrated", X, VALUES > 1),
        ("regression", X, VALUES),
    ],
)
def test_model_predictions_are_unchanged_also_after_saving_again(name, features, y, tmp_path):
    (original := load(DIRECTORY / f"{name}.npz")).save(tmp_path / "model.npz")
    for model in (original, load(tmp_path / "model.npz")):
        assert model.score(features[120:], y[120:]) == pytest.approx(EXPECTED[f"{name}.score"])
        for method in ("predict", "decision_function", "predict_proba"):
            assert hasattr(model, method) == (f"{name}.{method}" in EXPECTED)
            if hasattr(model, method):
                actual = getattr(model, method)(features[120:])
                expected = EXPECTED[f"{name}.{method}"]
                if expected.dtype.kind == "f":
                    assert_allclose(actual, expected, rtol=1e-11)
                else:
                    assert_array_equal(actual, expected)


def resume_search(name, directory, model):
    """Each stored trial, with its index in the resumed search's ``cv_results_``."""
    path = shutil.copy(DIRECTORY / f"{name}.npz", directory)
    with open_archive(path, CHECKPOINT_FORMAT) as content:
        stored = {tuple(trial["candidate"][:2]): trial for trial in content["records"]["rbf"][0]}
    results = model.fit(X, LABELS, checkpoint=path).cv_results_
    indices = {(params["C"], params["gamma"]): i for i, params in enumerate(results["params"])}
    assert len(stored) >= 10
    assert set(stored) <= set(indices)
    return [(trial, indices[key]) for key, trial in stored.items()]


@pytest.mark.parametrize("plan", ["cpu", "gpu"])
def test_checkpoint_resumes_with_its_cached_trials(plan, tmp_path, monkeypatch):
    """The GPU plan's swarm proposes other candidates, as later versions may."""
    monkeypatch.setenv("JAXSWARM_PLAN", plan)
    model = SwarmSVC()
    matches, results = resume_search("checkpoint", tmp_path, model), model.cv_results_
    screened = [(trial, index) for trial, index in matches if results["screened"][index]]
    # The recorded time shows that a candidate was not solved again.
    is_cached = [
        trial["seconds"] == pytest.approx(5 * results["mean_fit_time"][index])
        for trial, index in screened
    ]
    assert sum(is_cached) >= 3
    assert model.best_score_ >= max(trial["score"] for trial, _ in matches) - 0.02


def test_candidates_scored_under_a_changed_default_are_scored_again(tmp_path):
    model = SwarmSVC(class_weight={"high": 4})
    matches = resume_search("weighted_checkpoint", tmp_path, model)
    C, gamma = np.array([trial["candidate"][:2] for trial, _ in matches]).T
    expected = score_candidates(X, LABELS, C, gamma, class_weight={"high": 4}).scores.mean(axis=1)
    actual = model.cv_results_["mean_test_score"][[index for _, index in matches]]
    assert_allclose(actual, expected, atol=0.03)
    assert np.abs(expected - [trial["score"] for trial, _ in matches]).max() > 0.04


def test_checkpoint_identity_with_a_splitter_is_unchanged(tmp_path):
    """Commit 5c67a7d wrote this identity. With any other, its checkpoints would be rejected."""
    default_names = "C c1 c2 class_weight coef0 degree gamma inertia max_iter n_particles patience"
    expected = dict.fromkeys(default_names.split(), "None") | {
        "calibrate": "False",
        "cv": f"Unsaved(description='{StratifiedKFold(5)!r}')",
        "data": "64a43a737a2dee1524f222ef6fa037321d9623a74e8d7c3c6c9a9543c0b6c391",
        "folds": "6999d28d618a0bc4563f3dd881327d36f1f9e045985ddf8b70eb8c68af4a7867",
        "kernel": "'rbf'",
        "pos_label": "None",
        "preset": "'default'",
        "random_state": "0",
        "scale": "True",
        "scorer": "",
        "scoring": "'accuracy'",
        "search": "'swarm'",
        "selection": "'best'",
        "tol": "0.001",
    }

    def abort_search(progress):
        if progress.n_tried >= 15:
            raise InterruptedError

    model = SwarmSVC(cv=StratifiedKFold(5), scale=True, callback=abort_search)
    with pytest.raises(InterruptedError):
        model.fit(X, LABELS, checkpoint=tmp_path / "checkpoint.npz")
    with open_archive(tmp_path / "checkpoint.npz", CHECKPOINT_FORMAT) as content:
        identity = content["identity"]
    assert identity == expected
