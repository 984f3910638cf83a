"""The diagnostics of a finished search."""

import pickle

import numpy as np
import pytest
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning

from jaxswarm import DiagnosisWarning, SwarmSVC, SwarmSVR
from jaxswarm.evaluation.schedule import build_schedule
from jaxswarm.runtime.diagnostics import Diagnostic
from jaxswarm.runtime.errors import ClusterError, ErrorCode, InputError


def fit_and_diagnose(model, X, y):
    """Return ``diagnosis_``, after asserting that each entry was a warning at the call of fit."""
    with pytest.warns(DiagnosisWarning) as caught:
        model.fit(X, y)
    assert model.diagnosis_ == [str(warning.message) for warning in caught]
    assert {warning.filename for warning in caught} == {__file__}
    return model.diagnosis_


def get_diagnostic(diagnostics, code):
    (diagnostic,) = (diagnostic for diagnostic in diagnostics if diagnostic.code == code)
    return diagnostic


def find_unbeaten_baseline(model, X, y):
    diagnostic = get_diagnostic(fit_and_diagnose(model, X, y), "no_better_than_baseline")
    return diagnostic.params["baseline"]


@pytest.mark.parametrize("fixture_name", ["cancer", "noisy", "wine", "four_classes", "diabetes"])
def test_default_search_has_no_diagnostics(request, fixture_name):
    model = SwarmSVR() if fixture_name == "diabetes" else SwarmSVC()
    assert model.fit(*request.getfixturevalue(fixture_name)).diagnosis_ == []


@pytest.mark.parametrize("search", ["swarm", "grid"])
@pytest.mark.parametrize(
    ("name", "bounds", "side", "value"),
    [
        ("C", (0.001, 0.03), "upper", 0.03),
        ("gamma", (0.5, 8), "lower", 0.5),
        ("C", (1e-7, 1e-5), "upper", 1e-5),
    ],
)
def test_range_that_excludes_the_optimum_is_reported(cancer, search, name, bounds, side, value):
    diagnostics = fit_and_diagnose(SwarmSVC(search=search, **{name: bounds}), *cancer)
    diagnostic = get_diagnostic([d for d in diagnostics if name in d.api_names], "active_bound")
    actual = [diagnostic.params[key] for key in ("name", "side", "value")]
    assert actual == [name, side, pytest.approx(value)]


def test_plateau_that_reaches_a_bound_is_not_reported(wine):
    assert SwarmSVC(C=(1e3, 1e6), gamma=0.05).fit(*wine).diagnosis_ == []


def test_imbalanced_noise_reports_the_baseline_and_the_recalls(rare):
    X, y = rare[0], np.random.default_rng(0).permutation(rare[1])
    diagnostics = fit_and_diagnose(model := SwarmSVC(), X, y)
    assert model.baseline_score_ == pytest.approx(1 - y.mean(), abs=1e-3)
    comparison = get_diagnostic(diagnostics, "no_better_than_baseline")
    assert comparison.params["baseline"] == "the majority class"
    assert f"against {model.baseline_score_:.4g}" in comparison
    single_class = get_diagnostic(diagnostics, "single_class")
    assert single_class.params["label"] == 0
    assert "Recall by class: 0 100%, 1 0%" in single_class
    assert model.class_recall_.tolist() == [1, 0]


def test_regression_on_noise_is_compared_with_the_mean_or_the_median(diabetes):
    X, y = diabetes[0], np.random.default_rng(0).permutation(diabetes[1])
    assert find_unbeaten_baseline(SwarmSVR(), X, y) == "the mean"
    assert find_unbeaten_baseline(SwarmSVR(scoring="mae"), X, np.exp(y / 50)) == "the median"


def test_f1_on_noise_is_compared_with_the_minority_class(noisy):
    y = np.random.default_rng(0).permutation(1 - noisy[1])
    model = SwarmSVC(C=(1, 16), scoring="f1")
    assert find_unbeaten_baseline(model, noisy[0], y) == "the minority class"


def test_one_outlier_affects_neither_the_fit_nor_the_diagnostics(diabetes):
    X = diabetes[0]
    y = np.r_[1e6, np.maximum(X[1:, 2] - 0.5, 0)]
    model = SwarmSVR(scoring="mae", C=10, gamma=0.05).fit(X, y)
    assert np.abs(model.predict(X) - y)[1:].mean() < 0.05
    assert model.diagnosis_ == []


def test_linear_kernel_is_recommended_for_wide_data_only_if_it_scores_as_well():
    X, y = datasets.make_blobs(60, 200, centers=2, cluster_std=20, random_state=0)
    diagnostic = get_diagnostic(fit_and_diagnose(SwarmSVC(), X, y), "linear_suffices")
    assert diagnostic.params["shape"] == (60, 200)
    X, y = datasets.make_circles(60, factor=0.3, noise=0.05, random_state=0)
    assert SwarmSVC().fit(np.tile(X, 100), y).diagnosis_ == []


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
@pytest.mark.slow
def test_unconverged_candidate_is_reported(wine, monkeypatch):
    def build_schedule_without_repeats(*args):
        return tuple({stage.name: stage for stage in build_schedule(*args)}.values())

    target = "jaxswarm.evaluation.evaluator.build_schedule"
    monkeypatch.setattr(target, build_schedule_without_repeats)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        diagnostic = SwarmSVC(C=1e300, gamma=1e-300).fit(*wine).diagnosis_[0]
    assert diagnostic.code == "not_converged"
    assert diagnostic.params["example"] == "C=1e+300, gamma=1e-300"


def test_diagnostic_survives_pickling():
    """Workers return diagnostics. Braces in the message must not be read as a template."""
    params = {"weights": {0: 2.5}}
    original = Diagnostic("example", "tol and {weights}", "tol", category=FutureWarning, **params)
    restored = pickle.loads(pickle.dumps(original))
    assert (type(restored), restored) == (Diagnostic, "tol and {0: 2.5}")
    assert (restored.code, restored.api_names, restored.params) == ("example", ("tol",), params)
    assert restored.category is FutureWarning


@pytest.mark.parametrize(
    ("error", "code", "api_names"),
    [
        (InputError("message"), ErrorCode.INVALID_DATA, ()),
        (InputError("message", "C", "tol"), ErrorCode.INVALID_PARAMETER, ("C", "tol")),
        (InputError("message", "cv", code=ErrorCode.FILE_ERROR), ErrorCode.FILE_ERROR, ("cv",)),
        (ClusterError("message", code=ErrorCode.WORKER_KILLED), ErrorCode.WORKER_KILLED, ()),
    ],
)
def test_error_survives_pickling(error, code, api_names):
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored)) == (type(error), "message")
    assert (restored.code, restored.api_names) == (code, api_names)
