"""The multi-fidelity search, with levels of 48, 96 and 192 rows so that small programs serve."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import svm
from sklearn.datasets import make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import GroupKFold, StratifiedKFold, TimeSeriesSplit, cross_val_score

from jaxswarm import SwarmSVC, SwarmSVR, load, nested_score, score_candidates
from jaxswarm.estimators import explanations
from jaxswarm.evaluation import refit, subsample
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.model_selection import importances
from jaxswarm.model_selection.inputs import validate_dataset
from jaxswarm.model_selection.scorers import ScoringOptions
from jaxswarm.model_selection.scoring import prepare_cross_validation
from jaxswarm.runtime import progress
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.search import feature_weights, level_plan, levels, promotion
from jaxswarm.search.strategies import SearchContext
from jaxswarm.svm.kernel import KERNELS
from tests.helpers.oracle import compute_kkt_violation, compute_regression_violation
from tests.search.test_racing import make_trial

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")

ROW_COUNT, FOLDS = 250, StratifiedKFold(5, shuffle=True, random_state=0)


@pytest.fixture
def small_levels(monkeypatch):
    monkeypatch.setattr(subsample, "_SMALL_SIZES", (48, 96, 192))
    monkeypatch.setattr(subsample, "_MIN_ROWS_PER_CLASS", 12)
    monkeypatch.setattr(subsample, "_MIN_VALIDATION_ROWS", 100)
    monkeypatch.setattr(subsample, "_MIN_ROWS_PER_FOLD", 8)


@pytest.fixture(scope="module")
def data():
    return make_classification(ROW_COUNT, 6, n_informative=4, class_sep=1.5, random_state=0)


def make_cv(y, cv, groups=None, scoring=None):
    X = np.arange(len(y), dtype=float)[:, None]
    dataset = validate_dataset(X, y, KERNELS["rbf"], TaskType.CLASSIFICATION, None, None)
    return prepare_cross_validation(cv, ScoringOptions(scoring), X, dataset, groups, 0)[0]


@given(st.integers(1, 3_000_000), st.integers(1, 200))
def test_levels_grow_geometrically_up_to_all_rows(row_count, class_count):
    dataset = type("Sizes", (), {"training_count": row_count, "class_count": class_count})
    sizes = subsample.list_level_sizes(dataset)
    assert sizes[-1] == row_count
    assert all(1.5 <= ratio <= 9 for ratio in np.divide(sizes[1:], sizes[:-1]))


@pytest.mark.parametrize("splitter", [5, GroupKFold(4), TimeSeriesSplit(3)])
def test_a_level_stays_within_the_splits_and_keeps_rare_classes(splitter):
    y = np.random.default_rng(0).choice(3, 30_000, p=[0.9, 0.097, 0.003])
    groups = np.arange(len(y)) // 500 if isinstance(splitter, GroupKFold) else None
    cv = make_cv(y, splitter, groups, "balanced_accuracy")
    upper = subsample.build_level(cv, 3000)
    level = subsample.build_level(upper, 768)
    rows, factors = level.dataset.subsample
    assert len(rows) == 768
    assert set(rows) <= set(upper.dataset.subsample.rows)
    assert np.sum(y[rows] == 2) >= 64
    assert np.bincount(y[rows]) * factors / 768 == pytest.approx(np.bincount(y) / len(y), rel=0.02)
    for fold, (split, full_split) in enumerate(zip(level.splits, cv.splits, strict=True)):
        assert all(set(a) <= set(b) for a, b in zip(split, full_split, strict=True))
        weights = level.folds.weights[fold]
        assert level.folds.indices[fold, weights > 0].tolist() == split[1].tolist()
        shares = np.bincount(level.folds.y_true[fold], weights) / weights.sum()
        assert shares == pytest.approx(
            np.bincount(y[full_split[1]]) / len(full_split[1]), abs=0.005
        )


@pytest.mark.parametrize(
    ("class_count", "scoring"), [(2, "roc_auc"), (3, None), (2, make_scorer(cohen_kappa_score))]
)
def test_the_best_score_is_exact_on_all_rows(small_levels, class_count, scoring):
    X, y = make_classification(ROW_COUNT, 6, n_informative=4, n_classes=class_count, random_state=0)
    model = SwarmSVC(cv=FOLDS, scale=False, scoring=scoring).fit(X, y)
    results, peer = model.cv_results_, svm.SVC(**model.best_params_, tol=1e-7)
    is_last = results["n_resources"] == ROW_COUNT
    assert set(results["n_resources"]) == {48, 96, ROW_COUNT}
    assert is_last.sum() <= 2
    assert is_last[model.best_index_]
    assert not results["converged"][~is_last].any()
    assert len(set(map(str, results["params"]))) == len(is_last)
    expected = cross_val_score(peer, X, y, cv=FOLDS, scoring=scoring).mean()
    assert model.best_score_ == pytest.approx(expected, abs=1e-3)
    assert compute_kkt_violation(model.best_estimator_[-1], X, y) <= 1e-3
    assert model.n_samples_fit_ == len(model.held_out_["row"]) == ROW_COUNT


def test_a_grid_and_a_budget_are_kept(small_levels, data):
    grid = SwarmSVC(search={"C": [1, 4, 16], "gamma": [0.1, 1]}).fit(*data).cv_results_
    assert grid["converged"].all()
    assert set(grid["n_resources"]) == {ROW_COUNT}
    assert SwarmSVC(n_particles=6, max_iter=1).fit(*data).n_evaluations_ <= 6


def test_the_refit_uses_all_rows_above_the_search_limit(small_levels, monkeypatch, tmp_path):
    monkeypatch.setattr(level_plan, "MAX_SEARCH_ROWS", 120)
    X, y = make_friedman1(ROW_COUNT, 6, noise=0.5, random_state=0)
    model = SwarmSVR(scale=False).fit(X, y)
    svr = model.best_estimator_[-1]
    assert model.cv_results_["n_resources"].max() == 120
    assert compute_regression_violation(svr, X, y) <= svr.tol
    model.save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").n_samples_fit_ == ROW_COUNT


@pytest.mark.parametrize(
    "options",
    [
        {"preprocessor": SelectKBest(), "preprocessor_params": {"k": [4, 6]}},
        {"feature_blocks": {"first": [0, 1, 2]}},
        {"feature_weights": "learn"},
        {"selection": "one_se", "calibrate": True, "class_weight": "balanced"},
        {"search": "random", "memory_limit": 1e9},
    ],
)
def test_options_work_on_levels(small_levels, data, options):
    model = SwarmSVC(**options).fit(*data)
    assert model.cv_results_["n_resources"].min() == 48
    assert model.cv_results_["n_resources"][model.best_index_] == model.n_samples_fit_ == ROW_COUNT
    assert min(model.best_score_, model.score(*data)) > 0.9


def test_the_probe_finds_structure_that_the_first_level_misses(small_levels):
    X = np.random.default_rng(0).uniform(0, 6, (ROW_COUNT, 2))
    y = X.astype(int).sum(axis=1) % 2
    C, gamma = np.meshgrid([1, 16, 256], [0.5, 2, 8])
    grid_score = score_candidates(X, y, C.ravel(), gamma.ravel(), cv=FOLDS).scores.mean(1).max()
    model = SwarmSVC(cv=FOLDS).fit(X, y)
    first_level = model.cv_results_["n_resources"] == 48
    assert model.cv_results_["mean_test_score"][first_level].max() < 0.6
    assert model.best_score_ > grid_score - 0.06 > 0.62


def test_a_time_limit_gives_a_converged_model_on_the_rows_that_it_names(
    small_levels, data, monkeypatch
):
    def solve_small_fits(evaluator, candidate, deadline, is_required):
        if evaluator.cv.dataset.training_count > 96:
            object.__setattr__(deadline, "end_time", 0)
        return solve_first_fold(evaluator, candidate, deadline, is_required)

    solve_first_fold = refit._solve_first_fold
    monkeypatch.setattr(refit, "_solve_first_fold", solve_small_fits)
    monkeypatch.setattr(refit, "MAX_GROWTH", 2)
    monkeypatch.setattr(levels, "estimate_screening_seconds", lambda *_: 1e9)
    with pytest.warns(ConvergenceWarning, match="trained on 96 of 250 rows.*comes from 48 rows"):
        model = SwarmSVC(time_limit=1e4, scale=False).fit(*data)
    rows = subsample.subsample_rows(make_cv(data[1], 5), 96).dataset.training_rows
    X, y = (array[rows] for array in data)
    expected = svm.SVC(**model.best_params_, tol=1e-6).fit(X, y).decision_function(data[0])
    assert (model.stop_reason_, model.n_samples_fit_) == ("time_limit", 96)
    assert model.best_estimator_[-1].kkt_violation_ <= model.tol
    assert not model.cv_results_["converged"].any()
    assert model.decision_function(data[0]) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("row_count", [96, ROW_COUNT])
def test_an_interrupted_level_gives_a_model_and_resumes(
    small_levels, data, tmp_path, monkeypatch, row_count
):
    def interrupt_level(report):
        if report.n_resources == row_count and not model.__dict__.get("was_interrupted"):
            model.was_interrupted = True
            raise KeyboardInterrupt

    monkeypatch.setattr(Deadline, "from_interrupt", lambda: Deadline(is_interrupted=True))
    model, path = SwarmSVC(callback=interrupt_level), tmp_path / "search.npz"
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data, checkpoint=path)
    assert model.score(*data) > 0.9
    resumed, expected = SwarmSVC().fit(*data, checkpoint=path), SwarmSVC().fit(*data)
    for key in ("params", "mean_test_score", "n_resources"):
        assert list(resumed.cv_results_[key]) == list(expected.cv_results_[key])


def test_a_long_job_says_so_once(wine, monkeypatch, caplog, run):
    SwarmSVC(max_iter=1).fit(*wine)
    assert not caplog.records
    monkeypatch.setattr(progress, "LONG_JOB_SECONDS", 0)
    SwarmSVC(max_iter=1, time_limit=1e4).fit(*wine)
    assert not caplog.records
    nested_score(SwarmSVC(max_iter=1), *wine, cv=2)
    ((name, level, message),) = caplog.record_tuples
    assert (name, level) == ("jaxswarm", logging.WARNING)
    assert "roughly" in message
    assert run("tune", "--example", "wine").stderr.count("With --time-limit, a search") == 1


def test_verbose_shows_a_bar_on_a_terminal(wine, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "can_show_progress", lambda: True)
    SwarmSVC(max_iter=1, verbose=1).fit(*wine)
    output = capsys.readouterr().err
    assert "━" in output
    assert "searching 178 rows" in output


class RecordingEvaluator:
    """Solving a trial gives it ``exact_score``."""

    trial_cache = None

    def __init__(self, exact_score):
        self.exact_score, self.solved = exact_score, []
        self.cv = SimpleNamespace(score_scale=1)
        self.executor = SimpleNamespace(plan=SimpleNamespace(particle_chunk=1, shard_count=1))

    def solve_to_tolerance(self, trials, deadline):
        self.solved += [trial.candidate.C for trial in trials]
        return [trial._replace(is_screened=False, score=self.exact_score) for trial in trials]

    def advance(self, trials, indices, deadline):
        solved = self.solve_to_tolerance([trials[i] for i in indices], deadline)
        return [solved[indices.index(i)] if i in indices else t for i, t in enumerate(trials)]


@pytest.mark.parametrize(
    ("violation", "exact_score", "expected_solves"),
    [(0.3, 0.89, [2]), (0.3, 0.85, [2, 1]), (5, 0.93, [1]), (5, 0.90, [1, 2])],
)
def test_a_second_finalist_is_solved_only_if_it_is_better(violation, exact_score, expected_solves):
    fields = {"is_screened": True, "relative_kkt_violation": violation, "score_slack": 0.02}
    trials = [make_trial(0.90, C=1, **fields), make_trial(0.91, C=2, **fields)]
    context = SearchContext(RecordingEvaluator(exact_score), Deadline(), lambda progress: None)
    result = promotion._finish_leader(context, trials, trials[0].candidate)
    assert context.evaluator.solved == expected_solves
    assert all(trial.score_slack == 0.02 for trial in result.trials)


def test_weights_are_learned_on_a_level_and_scored_on_all_rows(small_levels, monkeypatch):
    monkeypatch.setattr(feature_weights, "_MIN_LEVEL_ROWS", 96)
    X = np.random.default_rng(0).normal(size=(ROW_COUNT + 500, 12))
    y = np.abs(X[:, 0]) > 0.7
    model = SwarmSVC(feature_weights="learn").fit(X[:ROW_COUNT], y[:ROW_COUNT])
    counts = {params["feature_weights__updates"] for params in model.cv_results_["params"]}
    assert counts == {0, model.best_params_["feature_weights__updates"]} != {0}
    assert model.cv_results_["n_resources"][model.best_index_] == model.n_samples_fit_ == ROW_COUNT
    assert model.feature_weights_.argmax() == 0
    assert model.score(X[ROW_COUNT:], y[ROW_COUNT:]) > 0.95


def test_importances_from_a_subsample_agree_with_those_from_all_rows(data, monkeypatch):
    expected = SwarmSVC(max_iter=1).fit(*data).feature_importances_
    monkeypatch.setattr(importances, "_MAX_ROW_COUNT", 180)
    monkeypatch.setattr(explanations, "MAX_SEARCH_ROWS", 170)
    actual = SwarmSVC(max_iter=1).fit(*data).feature_importances_
    assert 0 < np.abs(actual - expected).max() < 0.4 * expected.max()
