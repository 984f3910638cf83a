"""A preprocessor is fitted inside each fold, and tuned with C and gamma."""

import pickle
import time
from collections import Counter
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import clone, svm
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFECV, SelectKBest, f_regression
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from jaxswarm import Categorical, Integer, Log, SwarmSVC, SwarmSVR, nested_score
from jaxswarm.estimators.search_setup import make_search_config
from jaxswarm.evaluation import batched_executor
from jaxswarm.model_selection.settings import make_setting_space
from jaxswarm.runtime.bounded_cache import BoundedCache
from jaxswarm.runtime.parallel import resolve_workers

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")

FOLDS = KFold(3, shuffle=True, random_state=0)
FIXED = {"C": 1, "gamma": 0.1, "cv": FOLDS}


def make_data(shift=0.0, feature_count=20, class_count=2):
    """The first five features are informative."""
    X, y = np.random.default_rng(0).normal(size=(90, feature_count)), np.arange(90) % class_count
    X[:, :5] += shift * y[:, None]
    return X, y


class Oversampler(BaseEstimator):
    """Copies random rows of the class 1, until both classes have equally many."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit_resample(self, X, y):
        rng = np.random.default_rng(self.random_state)
        copies = rng.choice(np.flatnonzero(y == 1), len(y) - 2 * y.sum())
        return np.vstack([X, X[copies]]), np.append(y, y[copies])


class Recorder(TransformerMixin, BaseEstimator):
    """The identity. It records the arguments of each fit."""

    calls: ClassVar[list] = []

    def __init__(self, label="", seconds=0):
        self.label, self.seconds = label, seconds

    def fit(self, X, y, groups=None, sample_weight=None):
        time.sleep(self.seconds)
        self.calls.append((self.label, X, groups, sample_weight))
        return self

    def transform(self, X):
        return X


@pytest.fixture
def calls():
    Recorder.calls.clear()
    return Recorder.calls


def test_feature_selection_on_noise_scores_near_chance():
    X, y = make_data(feature_count=3000)
    model = SwarmSVC(preprocessor=SelectKBest(), preprocessor_params={"k": [10, 40]}).fit(X, y)
    assert model.best_score_ < 0.68
    assert model.best_estimator_["preprocessor"].k == model.best_params_["preprocessor__k"]


def test_oversampling_noise_scores_near_chance_and_holds_out_original_rows():
    X, y = make_data()[0], (np.arange(90) % 5 == 0).astype(int)
    model = SwarmSVC(preprocessor=Oversampler(), scoring="balanced_accuracy", cv=FOLDS).fit(X, y)
    assert model.best_score_ < 0.7
    assert sorted(model.held_out_["row"]) == list(range(90))
    assert model.best_estimator_[-1].shape_fit_ == (144, 20)
    assert model.predict(X).shape == (90,)


@pytest.mark.parametrize("class_count", [2, 3])
def test_grid_scores_and_refit_match_scikit_learn(class_count):
    X, y = make_data(1.0, 200, class_count)
    options = {"search": {"C": [4, 32], "gamma": [0.01]}, "cv": FOLDS, "class_weight": "balanced"}
    params = {"preprocessor": SelectKBest(), "preprocessor_params": {"k": [3, 150]}}
    model = SwarmSVC(**params, **options, scale=True, tol=1e-5).fit(X, y)

    def make_reference(params):
        svc = svm.SVC(C=params["C"], gamma=params["gamma"], class_weight="balanced", tol=1e-7)
        return make_pipeline(SelectKBest(k=params["preprocessor__k"]), StandardScaler(), svc)

    expected = [
        cross_val_score(make_reference(p), X, y, cv=FOLDS, scoring="balanced_accuracy").mean()
        for p in model.cv_results_["params"]
    ]
    assert len(expected) == 4
    assert model.cv_results_["mean_test_score"] == pytest.approx(expected)
    decisions = make_reference(model.best_params_).fit(X, y).decision_function(X)
    assert model.decision_function(X) == pytest.approx(decisions, abs=1e-3)
    assert model.best_estimator_.decision_function(X) == pytest.approx(decisions, abs=1e-3)


def test_gamma_follows_each_setting_and_reported_values_reproduce_the_score():
    X, _ = make_data(feature_count=120)
    y = 50 + 10 * X[:, 0] + X[:, 50]
    params = {"preprocessor": SelectKBest(f_regression), "preprocessor_params": {"k": [1, 120]}}
    model = SwarmSVR(**params, cv=FOLDS, max_iter=1, scale=True).fit(X, y)
    results, best = pd.DataFrame(model.cv_results_), dict(model.best_params_)
    gammas = np.log2(results["param_gamma"]).groupby(results["param_preprocessor__k"]).mean()
    assert gammas[1] - gammas[120] > 4
    assert best.pop("preprocessor__k") == 1
    reference = make_pipeline(SelectKBest(f_regression, k=1), StandardScaler(), svm.SVR(**best))
    expected = cross_val_score(reference, X, y, cv=FOLDS).mean()
    assert model.best_score_ == pytest.approx(expected, abs=1e-3)
    assert best["gamma"] in model.paths_["gamma"]
    assert model.predict(X) == pytest.approx(reference.fit(X, y).predict(X), abs=0.1)


def test_steps_are_fitted_once_for_each_fold_and_distinct_prefix(calls):
    steps = Pipeline([("first", Recorder("first")), ("second", Recorder())])
    model = SwarmSVC(preprocessor=steps, preprocessor_params={"second__label": ["a", "b"]})
    model.set_params(search="random", max_iter=2, cv=FOLDS).fit(*make_data(1.0))
    expected = Counter(first=4, a=3, b=3) + Counter(
        model.best_params_["preprocessor__second__label"]
    )
    assert Counter(label for label, *_ in calls) == expected


def test_steps_get_their_training_rows_groups_and_weights_also_after_a_sampler(calls):
    X, y = make_data()[0], (np.arange(90) % 4 == 0).astype(int)
    X[:, 0], groups, weights = np.arange(90), np.arange(90) // 10, np.arange(90.0)
    model = SwarmSVC(preprocessor=make_pipeline(Oversampler(), Recorder()), C=1, gamma=0.1, cv=3)
    held_out = model.fit(X, y, groups=groups, sample_weight=weights).held_out_
    assert len(calls) == 4
    for fold, (_, features, step_groups, step_weights) in enumerate(calls):
        rows = features[:, 0].astype(int)
        assert set(rows) == set(range(1, 90)) - set(held_out["row"][held_out["fold"] == fold])
        assert (step_groups == groups[rows]).all()
        assert (step_weights == weights[rows]).all()


def test_groups_are_routed_to_a_splitter_in_a_step():
    selector = RFECV(RidgeClassifier(), step=10, cv=GroupKFold(2))
    model = SwarmSVC(preprocessor=selector, C=1, gamma=0.1, cv=2)
    assert model.fit(*make_data(2.0), groups=np.arange(90) // 10).best_score_ > 0.8


def test_a_step_that_overwrites_its_input_leaves_the_cache_intact(calls):
    def add_in_place(X, offset):
        X += offset
        return X

    steps = [("first", Recorder()), ("add", FunctionTransformer(add_in_place))]
    params = {"add__kw_args": [{"offset": 10}, {"offset": 20}]}
    model = SwarmSVC(preprocessor=Pipeline([*steps, ("last", Recorder("last"))]), **FIXED)
    model.set_params(preprocessor_params=params).fit(*make_data())
    assert {round(X.mean()) for label, X, *_ in calls if label} == {10, 20}


@pytest.fixture(scope="module")
def table():
    X, y = make_data(2.0, 5)
    table = pd.DataFrame(X, columns=list("abcde")).assign(site=np.array(["x", "y", "z"] * 30))
    table.loc[::9, "e"] = np.nan
    return table, np.array(["no", "yes"])[y]


def test_a_column_transformer_selects_by_name_and_the_model_pickles(table, tmp_path):
    X, y = table[0].assign(name=[f"row {index}" for index in range(90)]), table[1]
    columns = make_column_transformer((OneHotEncoder(), ["site"]), ("passthrough", ["a", "b"]))
    model = SwarmSVC(preprocessor=columns, calibrate=True, class_weight="tune", max_iter=1)
    probabilities = model.fit(X, y).predict_proba(X)
    assert model.score(X, y) > 0.8
    assert (pickle.loads(pickle.dumps(model)).predict_proba(X) == probabilities).all()
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X.drop(columns="a"))
    with pytest.raises(ValueError, match="Use pickle"):
        model.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("step", "names"),
    [
        (SelectKBest(k=3), ["encode", "preprocessor"]),
        (FunctionTransformer(), ["preprocessor", "encode_output"]),
    ],
)
def test_text_and_missing_values_are_encoded_where_needed(table, step, names):
    model = SwarmSVC(preprocessor=step, **FIXED).fit(*table)
    assert list(model.best_estimator_.named_steps)[:2] == names
    assert model.score(*table) > 0.9


def test_nested_score_fits_a_pipelines_steps_in_the_inner_folds(calls):
    tuner = SwarmSVC(preprocessor=SelectKBest(), preprocessor_params={"k": [3]}, **FIXED)
    pipeline = make_pipeline(Recorder(), make_pipeline("passthrough", tuner))
    result = nested_score(pipeline, *make_data(2.0), cv=2)
    assert Counter(len(X) for _, X, *_ in calls) == {30: 6, 45: 2}
    assert result.params == [{"C": 1, "gamma": 0.1, "preprocessor__k": 3}] * 2


def test_nested_score_takes_texts():
    texts = [f"{word} number{index}" for index, word in enumerate(["good", "bad"] * 20)]
    pipeline = make_pipeline(TfidfVectorizer(), SwarmSVC(**FIXED | {"C": 100}))
    assert nested_score(pipeline, texts, [1, 0] * 20, cv=2).mean == 1


def test_nested_score_keeps_steps_outside_if_an_inner_fold_has_too_few_rows():
    pipeline = make_pipeline(PCA(40), SwarmSVC(**FIXED | {"gamma": 0.01}, scale=False))
    with pytest.warns(UserWarning, match="before the tuner's folds.*n_components"):
        assert nested_score(pipeline, *make_data(3.0, 50), cv=2).mean > 0.9


def test_checkpoint_resumes_and_refuses_another_preprocessor(tmp_path, calls):
    def interrupt(progress):
        raise KeyboardInterrupt

    data, path = make_data(1.0), tmp_path / "search.npz"
    options = {"search": "grid", "preprocessor_params": {"label": list("abcde")}, **FIXED}
    model = SwarmSVC(preprocessor=Recorder(), n_particles=2, callback=interrupt, **options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data, checkpoint=path)
    assert model.n_evaluations_ == 2
    other = clone(model).set_params(preprocessor__seconds=1e-9, callback=None)
    with pytest.raises(ValueError, match="differs in its preprocessor"):
        other.fit(*data, checkpoint=path)
    calls.clear()
    assert model.set_params(callback=None).fit(*data, checkpoint=path).n_evaluations_ == 5
    assert Counter(label for label, *_ in calls) == Counter(a=1, c=3, d=3, e=3)  # "a" is refitted


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_time_limit_stops_fitting_settings(calls):
    params = {"label": list(map(str, range(100)))}
    model = SwarmSVC(preprocessor=Recorder(seconds=0.1), preprocessor_params=params, **FIXED)
    model.set_params(search="grid", time_limit=1).fit(*make_data(1.0))
    assert model.stop_reason_ == "time_limit"
    assert len(calls) < 30


def test_memory_limit_evicts_folds_and_changes_no_score(calls):
    model = SwarmSVC(preprocessor=Recorder(), preprocessor_params={"label": list("abcd")}, cv=FOLDS)
    X, y = make_data(9.0, 3000)
    model.set_params(search={"C": [1], "gamma": [1e-4]}, scale=False, calibrate=True)
    expected = model.fit(X, y).cv_results_["mean_test_loss"]
    assert len(calls) == 4 * 3 + 1
    calls.clear()
    model.set_params(memory_limit=4.5e7).fit(X, y)
    assert model.cv_results_["mean_test_loss"] == pytest.approx(expected, abs=model.tol)
    assert len(calls) > 4 * 3 + 1
    with pytest.raises(ValueError, match="memory_limit"):
        model.set_params(memory_limit=1e6).fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preprocessor": SelectKBest}, "must be an instance"),
        ({"preprocessor": make_pipeline(PCA(), svm.SVC())}, "got SVC"),
        ({"preprocessor": Pipeline([])}, "no steps"),
        ({"preprocessor": None, "preprocessor_params": {"k": [1]}}, "needs a preprocessor"),
        ({"preprocessor_params": [1]}, "must be a dict"),
        ({"preprocessor_params": {"n": [1]}}, r"\['k', 'score_func'\]; got 'n'"),
        ({"preprocessor_params": {"k": 3}}, "non-empty list"),
        ({"preprocessor_params": {"k": (5, 2)}}, "low <= high"),
        ({"preprocessor_params": {"k": Log(0, 2)}}, "positive bounds"),
        ({"preprocessor_params": {"k": [-1]}}, "fold 0, preprocessor__k=-1"),
        ({"preprocessor": FunctionTransformer(lambda X: X[1:])}, "71 rows for 72 targets"),
        ({"preprocessor": FunctionTransformer(lambda X: X * np.nan)}, "must be finite"),
        ({"kernel": "precomputed"}, "needs features"),
    ],
)
def test_invalid_preprocessors_are_named(options, message, solver_disabled):
    with pytest.raises(ValueError, match=message):
        SwarmSVC(**{"preprocessor": SelectKBest()} | options).fit(*make_data())


def list_options(spec):
    config = make_search_config(SwarmSVC(), resolve_workers(None))
    return make_setting_space(SelectKBest(), {"k": spec}, config).options["k"]


@given(st.integers(0, 50), st.integers(0, 5000))
def test_an_integer_range_becomes_distinct_integers_that_include_its_bounds(low, width):
    options = list_options(Integer(low, low + width))
    assert options == sorted(set(options)) == list_options((low, low + width))
    assert (options[0], options[-1]) == (low, low + width)
    assert {type(option) for option in options} == {int}


def test_other_specifications_become_options():
    assert list_options([2, 9]) == list_options(Categorical((2, 9))) == [2, 9]
    assert list_options(Log(1.0, 2.0**15)) == pytest.approx(2.0 ** np.arange(16))
    assert list_options((0.0, 15.0)) == pytest.approx(np.arange(16))


@given(st.lists(st.integers(0, 12), max_size=20))
def test_the_cache_keeps_the_latest_entries_that_fit(sizes):
    cache = BoundedCache(10)
    for key, size in enumerate(sizes):
        cache.put(key, size, size)
        assert cache.get(key) == (size if size <= 10 else None)
    assert sum(cache.get(key) or 0 for key in range(len(sizes))) <= 10


def test_a_column_transformer_never_gets_an_encoded_table(solver_disabled):
    """Its positions would then select indicator columns, and drop the numbers."""
    X = pd.DataFrame({"site": ["rare", *"ab" * 19, "a"], "dose": np.arange(40.0)})
    steps = ColumnTransformer([("site", OneHotEncoder(), [0]), ("dose", "passthrough", [1])])
    with pytest.raises(ValueError, match="unknown categories"):
        SwarmSVC(preprocessor=steps, cv=KFold(4)).fit(X, np.arange(40) % 2)


def test_concurrent_searches_with_a_preprocessor_share_memory_limit():
    X, y = np.random.default_rng(0).normal(size=(100, 16)), np.arange(100) % 2
    tuner = SwarmSVC(preprocessor=SelectKBest(k=4), max_iter=1, memory_limit=60e6)
    assert len(nested_score(tuner, X, y, cv=3).scores) == 3


@pytest.mark.slow
def test_gpu_plan_stacks_the_folds_in_one_call(monkeypatch):
    def record_call(data, batch, options, **static):
        problem_shapes.append(options.tolerance.shape)
        return train_and_score(data, batch, options, **static)

    X, y = make_data(0.5)
    options = {"search": {"C": [0.5, 2], "gamma": [0.2]}, "n_particles": 2, "cv": FOLDS}
    model = SwarmSVC(preprocessor=SelectKBest(k=4), scale=True, **options)
    expected = clone(model).fit(X, y)
    problem_shapes, train_and_score = [], batched_executor.train_and_score
    monkeypatch.setattr(batched_executor, "train_and_score", record_call)
    monkeypatch.setenv("JAXSWARM_PLAN", "gpu")
    model.fit(X, y)
    for fold in range(3):
        key = f"split{fold}_test_score"
        assert model.cv_results_[key] == pytest.approx(expected.cv_results_[key])
    assert model.decision_function(X) == pytest.approx(expected.decision_function(X), abs=0.01)
    assert problem_shapes[0] == (3,)
    assert problem_shapes.count(()) <= 2  # the two stages of the refit
