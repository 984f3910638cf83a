"""Learned weights, blocks, and the attributes that explain a tuner's columns."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest
from sklearn.model_selection import KFold

from jaxswarm import SVC, SwarmSVC, SwarmSVR, fit_batch, load, nested_score, plot_importances
from jaxswarm.estimators import weighting
from jaxswarm.estimators.libsvm_export import get_feature_scaling
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.model_selection.inputs import validate_targets
from jaxswarm.model_selection.search_pool import SearchPool
from jaxswarm.search import feature_weights
from jaxswarm.search.feature_blocks import make_block_features
from jaxswarm.svm.kernel import KERNELS, Kernel
from jaxswarm.svm.model import TrainedSVM
from jaxswarm.svm.sensitivity import compute_gradient_energy

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")

UPDATES = "feature_weights__updates"
FIXED = {"C": 4, "gamma": 0.05, "scale": True}


def generate_ring(row_count, noise_count, seed=0):
    """The class is a nonlinear function of the first two columns."""
    X = np.random.default_rng(seed).normal(size=(row_count, 2 + noise_count))
    return X, np.hypot(X[:, 0] - 0.5, X[:, 1] + 0.5) > 1.3


def generate_table(row_count=120):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 12))).add_prefix("noise")
    table.insert(1, "site", rng.choice(["a", "b", "c"], row_count))
    table.insert(3, "dose", 1000 * rng.normal(size=row_count))
    return table, np.array(table.dose / 1000 + 3 * (table.site == "a") > 1)


@pytest.fixture(scope="module")
def learned():
    X, y = generate_ring(1120, 20)
    return SwarmSVC(feature_weights="learn").fit(X[:120], y[:120]), X[120:], y[120:]


def test_learned_weights_remove_noise_columns(learned):
    model, X, y = learned
    plain = SwarmSVC().fit(*(part[:120] for part in generate_ring(1120, 20)))
    assert model.score(X, y) > plain.score(X, y) + 0.1
    assert model.feature_weights_[:2].min() > 3 * model.feature_weights_[2:].max()
    assert model.best_params_[UPDATES] > 0
    assert model.best_score_ == model.cv_results_["mean_test_score"][model.best_index_]
    is_plain = model.cv_results_[f"param_{UPDATES}"] == 0
    assert is_plain.sum() == plain.n_evaluations_
    np.testing.assert_array_equal(plain.feature_weights_, np.ones(22))


def test_weights_survive_saving_and_are_part_of_the_exported_scaling(learned, tmp_path):
    model, X, _ = learned
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.feature_weights_, model.feature_weights_)
    means, scales = get_feature_scaling(loaded.model_)
    decisions = loaded.best_estimator_[-1].decision_function((X - means) / scales)
    np.testing.assert_allclose(decisions, model.decision_function(X))
    np.testing.assert_allclose(model.best_estimator_.decision_function(X), decisions)


def test_a_fold_learns_its_weights_without_its_validation_labels(monkeypatch):
    X, y = generate_ring(100, 4)
    splits, first_weights = list(KFold(5).split(X)), []

    def record_weights(results):
        first_weights.append(results[1].cv.preprocessing.transformer.fold_weights)
        return 0

    monkeypatch.setattr(weighting, "select_update_count", record_weights)
    monkeypatch.setattr(feature_weights, "MAX_UPDATE_COUNT", 1)
    for labels in (y, y ^ np.isin(np.arange(100), splits[0][1])):
        SwarmSVC(**FIXED, cv=splits, feature_weights="learn").fit(X, labels)
    original, flipped = first_weights
    np.testing.assert_array_equal(flipped[0], original[0])
    assert not np.allclose(flipped[1], original[1], rtol=0.05)


def test_regression_learns_weights_of_unscaled_features():
    X, y = make_friedman1(620, 25, noise=0.5, random_state=0)
    plain, model = (
        SwarmSVR(C=100, gamma=0.1, epsilon=1, scale=False, feature_weights=option)
        for option in (None, "learn")
    )
    plain_score, score = (m.fit(X[:120], y[:120]).score(X[120:], y[120:]) for m in (plain, model))
    assert score > plain_score + 0.05
    assert not model.scaled_
    np.testing.assert_allclose(model.best_estimator_[0].transform(X), X * model.feature_weights_)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@settings(max_examples=5)
@given(seed=st.integers(0, 1000), class_count=st.integers(2, 3))
def test_gradient_energy_matches_finite_differences(kernel, seed, class_count):
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(size=(30, 3)), np.arange(30) % class_count
    svm = SVC().fit(X, labels).model_.svm
    arrays = svm.support_indices, svm.support_vectors, svm.support_counts, svm.coefficients
    degree = 3 if kernel == "poly" else 1
    svm = TrainedSVM(Kernel(KERNELS[kernel], 0.3, degree, 1), *arrays, svm.intercepts)
    pairs = np.transpose(np.triu_indices(class_count, 1))
    is_member = (labels[:, None, None] == pairs).any(axis=2)
    differences = [
        svm.compute_decision_values(X + step, None, np.transpose)
        - svm.compute_decision_values(X - step, None, np.transpose)
        for step in 1e-5 * np.eye(3)
    ]
    expected = np.sum(is_member * np.square(differences), axis=(1, 2))
    actual = compute_gradient_energy(svm, X, labels, np.ones(30))
    np.testing.assert_allclose(actual / actual.sum(), expected / expected.sum(), rtol=1e-5)


def test_blocks_recover_the_score_of_the_informative_columns():
    X, y = generate_ring(620, 1000)
    model = SwarmSVC(feature_blocks={"signal": [0, 1]}).fit(X[:120], y[:120])
    alone = SwarmSVC().fit(X[:120, :2], y[:120])
    assert model.score(X[120:], y[120:]) > alone.score(X[120:, :2], y[120:]) - 0.03
    assert model.best_params_["feature_blocks__signal"] > 0.75
    assert len(np.unique(model.feature_weights_[2:])) == 1


def test_blocks_and_learned_weights_are_by_column_of_a_table():
    table, y = generate_table()
    blocks = {"clinical": ["site", "dose", "noise0"], "rna": slice(4, None)}
    model = SwarmSVC(**FIXED, feature_blocks=blocks, feature_weights="learn", calibrate=True)
    model.fit(table, y)
    for values in (model.feature_weights_, model.feature_importances_):
        assert set(table.columns[np.argsort(-values)[:2]]) == {"site", "dose"}
    assert sum(v for k, v in model.best_params_.items() if "blocks" in k) == pytest.approx(1, 1e-4)
    assert np.mean(model.predict(table) == y) > 0.9


def test_sparse_input_gives_the_weights_and_importances_of_dense_input():
    X, y = generate_ring(100, 130)
    X[:, 2:] *= np.random.default_rng(1).random((100, 130)) < 0.05
    options = {"C": 4, "gamma": 0.05, "scale": False, "feature_weights": "learn"}
    dense, wide = (SwarmSVC(**options).fit(inputs, y) for inputs in (X, sparse.csr_array(X)))
    assert wide.best_params_[UPDATES] == dense.best_params_[UPDATES] > 0
    np.testing.assert_allclose(wide.feature_weights_, dense.feature_weights_, rtol=0.1, atol=0.1)
    np.testing.assert_allclose(wide.feature_importances_, dense.feature_importances_, atol=0.02)


def test_a_preprocessor_is_explained_by_its_input_columns():
    X, y = generate_ring(120, 12)
    model = SwarmSVC(**FIXED, preprocessor=SelectKBest(k=8), feature_weights="learn")
    model.fit(X[:, ::-1], y)
    assert model.feature_weights_.shape == (8,)
    assert sorted(np.argsort(-model.feature_importances_)[:2]) == [12, 13]


def test_nested_score_learns_the_weights_in_each_outer_fold():
    result = nested_score(SwarmSVC(**FIXED, feature_weights="learn"), *generate_ring(180, 14), cv=2)
    assert all(params[UPDATES] > 0 for params in result.params)
    assert result.mean > 0.8


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_time_limit_or_ctrl_c_keeps_the_finished_search(monkeypatch):
    X, y = generate_ring(100, 4)
    model = SwarmSVC(**FIXED, feature_weights="learn", time_limit=1e-3)
    model.fit(X, y)
    assert (model.stop_reason_, model.best_params_[UPDATES]) == ("time_limit", 0)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(feature_weights, "train_svm", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(time_limit=None).fit(X, y)
    assert model.stop_reason_ == "interrupted"
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_weights": "auto"}, "must be None or 'learn'"),
        ({"feature_weights": "learn", "kernel": "laplacian"}, "rbf, linear or poly"),
        ({"feature_blocks": ["dose"]}, "must be a dict"),
        ({"feature_blocks": {"a": []}}, "has no columns"),
        ({"feature_blocks": {"a": ["dosage"]}}, "holds 'dosage'"),
        ({"feature_blocks": {"a": [14]}}, "an index below 14"),
        ({"feature_blocks": {"a": "dose", "b": [2, 3]}}, "column 'dose' in 'a' and 'b'"),
        ({"feature_blocks": {"a": slice(None)}}, "needs two blocks"),
        ({"feature_blocks": {"a": [0]}, "preprocessor": SelectKBest()}, "would replace"),
    ],
)
def test_invalid_parameters_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        SwarmSVC(**options).fit(*generate_table())


def test_importances_are_out_of_fold():
    """A model that memorises random labels depends on every column, but only in training."""
    X, y = generate_ring(120, 2)[0], np.arange(120) % 2
    model = SwarmSVC(C=100, gamma=2, scale=True).fit(X, y)
    assert model.score(X, y) > 0.99
    assert np.abs(model.feature_importances_).max() < 0.12


def test_no_stored_model_holds_rows_other_than_its_support_vectors(tmp_path):
    X, y = generate_ring(120, 2)
    model = SwarmSVC(C=100, gamma=0.1, scale=False).fit(X, y)
    is_extreme = np.isin(np.arange(120), [X[:, 0].argmin(), X[:, 0].argmax()])
    private = np.setdiff1d(np.flatnonzero(~is_extreme), model.best_estimator_[-1].support_)
    model._repr_html_()
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as archive:
        stored = b"".join(array.tobytes() for array in archive.values())
    for content in (pickle.dumps(model), stored):
        assert X[model.best_estimator_[-1].support_[0], 0].tobytes() in content
        assert not any(value.tobytes() in content for value in X[private, 0])
    for restored in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        with pytest.raises(AttributeError, match="once before saving"):
            restored.feature_importances_  # noqa: B018

    expected = copy.deepcopy(SwarmSVC(**model.get_params()).fit(X, y)).feature_importances_
    X[:] = 0  # the model has its own copy
    np.testing.assert_array_equal(model.feature_importances_, expected)
    model.save(tmp_path / "model.npz")
    for restored in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(restored.feature_importances_, expected)
    ax = plot_importances(restored, Figure().subplots())
    assert {label.get_text() for label in ax.get_yticklabels()[:2]} == {"x0", "x1"}


def test_a_batch_keeps_its_importances_across_processes(monkeypatch):
    run_jobs = SearchPool.run_jobs

    def run_and_pickle(*arguments):
        return pickle.loads(pickle.dumps(list(run_jobs(*arguments))))

    monkeypatch.setattr(SearchPool, "run_jobs", run_and_pickle)
    X, _ = generate_ring(60, 1)
    models = fit_batch(SwarmSVC(**FIXED), X, [X[:, 0] > 0, X[:, 2] > 0])
    assert [model.feature_importances_.argmax() for model in models] == [0, 2]


def test_selectors_rank_columns_whatever_their_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 4))
    y, units = X[:, 1] - X[:, 3] > 0, np.array([1e-3, 1e3, 1, 1e2])
    linear = SwarmSVC(kernel="linear", C=1, scale=True)
    for selector in (RFE(linear, n_features_to_select=2), SelectFromModel(SwarmSVC(**FIXED))):
        assert selector.fit(X * units, y).get_support(indices=True).tolist() == [1, 3]
    linear.fit(X * units, y)
    offsets = linear.decision_function(X * units) - (X / X.std(axis=0)) @ linear.coef_[0]
    assert np.ptp(offsets) < 1e-9
    table, labels = generate_table()
    assert not hasattr(linear.fit(table, labels), "coef_")
    selected = SelectFromModel(linear).fit(table, labels).get_feature_names_out()
    assert selected.tolist() == ["site", "dose"]


@given(st.integers(0, 1000), st.tuples(*[st.integers(0, 4)] * 3), st.booleans())
def test_block_settings_keep_inner_products_and_the_total_variance(seed, setting, is_scaled):
    rng = np.random.default_rng(seed)
    X, block_ids = rng.normal(2, size=(6, 20)), rng.choice(3, 20, p=[0.7, 0.2, 0.1])
    dataset = validate_targets(np.arange(6) % 2, SwarmSVC.task_type)._replace(features=X)
    cv = CrossValidation(dataset, [], None, None)
    blocks = make_block_features(cv, 3 * X, block_ids)
    weighted = blocks.fit_all_rows(setting, is_scaled)[0].features
    compressed = blocks.compute_solver_features(setting, is_scaled)
    np.testing.assert_allclose(compressed @ compressed.T, weighted @ weighted.T, atol=1e-8)
    assert weighted.var(axis=0).sum() == pytest.approx(9**is_scaled * X.var(axis=0).sum())
