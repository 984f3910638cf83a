"""An exported graph must predict as the model does, in the reference evaluator and onnxruntime."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

from jaxswarm import SVC, SVR, SwarmSVC, SwarmSVR, load, to_onnx
from jaxswarm.estimators.onnx_export.features import add_features
from jaxswarm.estimators.onnx_export.kernels import add_decision_values
from jaxswarm.formats.onnx_graph import GraphBuilder
from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.svm.kernel import KERNELS, Kernel
from jaxswarm.svm.model import TrainedSVM

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")

TEST_DIRECTORY = Path(__file__).parents[1]
ONE_CANDIDATE = {"C": [4.0], "gamma": [0.1]}


@pytest.fixture(scope="module", params=["reference", "onnxruntime"])
def run_graph(request):
    """A function from a graph and its inputs to the list of its outputs."""
    if request.param == "reference":
        yield lambda graph, inputs: ReferenceEvaluator(graph).run(None, inputs)
        return
    if not (python := os.environ.get("JAXSWARM_TEST_ONNXRUNTIME_PYTHON")):
        pytest.skip("needs JAXSWARM_TEST_ONNXRUNTIME_PYTHON, an interpreter with onnxruntime")
    command = [python, "-I", TEST_DIRECTORY / "helpers" / "onnxruntime_worker.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:

        def run_in_worker(graph, inputs):
            pickle.dump((graph.SerializeToString(), inputs), worker.stdin)
            worker.stdin.flush()
            if isinstance(response := pickle.load(worker.stdout), Exception):
                raise response
            return response

        yield run_in_worker


def make_inputs(graph, X):
    if graph.graph.input[0].name == "X":
        return {"X": np.asarray(X, float)}
    return {
        tensor.name: np.array(X[tensor.name].fillna(""), object)
        if tensor.type.tensor_type.elem_type == onnx.TensorProto.STRING
        else np.array(X[tensor.name], float)
        for tensor in graph.graph.input
    }


def assert_same_predictions(run_graph, model, X):
    onnx.checker.check_model(graph := to_onnx(model), full_check=True)
    predictions, *probabilities = run_graph(graph, make_inputs(graph, X))
    names = [tensor.name for tensor in graph.graph.output]
    if not hasattr(model, "classes_"):
        assert names == ["prediction"]
        assert_allclose(predictions, model.predict(X), rtol=1e-9, atol=1e-9, strict=True)
        return
    assert predictions.tolist() == model.predict(X).tolist()
    assert names == ["label", *["probabilities"] * hasattr(model, "predict_proba")]
    assert json.loads(graph.metadata_props[0].value) == model.classes_.tolist()
    if probabilities:
        assert_allclose(probabilities[0], model.predict_proba(X), atol=1e-9)


def shuffle_columns(X):
    """Rows near the boundaries."""
    return np.random.default_rng(0).permuted(np.tile(X, (3, 1)), axis=0)


def assert_same_decision_values(run_graph, svm, X):
    graph = GraphBuilder(["X"])
    decisions = add_decision_values(graph, graph.add_input("X", float, X.shape[1:]), svm)
    graph.add_output("decisions", decisions, float, svm.intercepts.shape)
    (actual,) = run_graph(graph.build_model("test", {}), {"X": X})
    expected = svm.compute_decision_values(X, None, np.transpose)
    assert_allclose(actual, expected, atol=1e-10 * np.abs(expected).max(), strict=True)


def make_random_svm(kernel, vectors, class_count, rng):
    counts = np.bincount(rng.integers(class_count, size=vectors.shape[0]), minlength=class_count)
    coefficients = rng.normal(size=(max(class_count - 1, 1), vectors.shape[0]))
    intercepts = rng.normal(size=max(class_count * (class_count - 1) // 2, 1))
    return TrainedSVM(
        kernel, rng.permutation(counts.sum()), vectors, counts, coefficients, intercepts
    )


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "callable"])
@settings(max_examples=8)
@given(
    seed=st.integers(0, 99),
    class_count=st.integers(1, 5),
    density=st.sampled_from([None, 0.0, 0.01, 0.06, 1.0]),
)
def test_every_kernel_on_dense_and_sparse_support_vectors(
    run_graph, name, seed, class_count, density
):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, rng.choice([2, 4, 400]), (27, 30)) * (
        rng.random((27, 30)) < (0.5 if density is None else density)
    )
    X, is_sparse = X.astype(float), density is not None and name != "precomputed"
    kernel = Kernel(KERNELS[name], *map(np.float64, (0.02, rng.integers(1, 6), rng.normal())))
    if name == "tanimoto":
        kernel, X[19], X[-1] = Kernel(KERNELS[name]), 0, X[-1] * 1.5
    vectors = sparse.csr_array(X[:20]) if is_sparse else X[:20]
    assert_same_decision_values(
        run_graph, make_random_svm(kernel, vectors, class_count, rng), X[18:]
    )


def test_distances_keep_their_digits_in_clusters_far_from_the_center(run_graph):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3)) + 1e8 * rng.integers(3, size=(40, 1))
    svm = make_random_svm(Kernel(KERNELS["rbf"], np.float64(0.5)), X[:30], 2, rng)
    assert_same_decision_values(run_graph, svm, X[25:])


@pytest.mark.parametrize("labels", [[7, -1, 3, 2**40], ["a", "é", "c d", ""], [0.0, 1.0, 2.0, 5.0]])
def test_votes_and_their_ties(run_graph, four_classes, labels):
    X, y = four_classes
    model, X_new = SVC(C=100, gamma=1).fit(X, np.array(labels)[y]), shuffle_columns(X)
    top_votes = np.sort(model.decision_function(X_new).round())[:, -2:]
    assert (top_votes[:, 0] == top_votes[:, 1]).any()
    assert_same_predictions(run_graph, model, X_new)


@pytest.mark.parametrize("class_count", [2, 4])
def test_calibration_and_thresholds(run_graph, four_classes, class_count):
    X, y = 50 * four_classes[0] + 7, four_classes[1]
    model = SwarmSVC(search=ONE_CANDIDATE, calibrate=True, class_weight="balanced")
    model.fit(X, y == 3 if class_count == 2 else y)
    X_new = shuffle_columns(X)
    assert (model.classes_[model.predict_proba(X_new).argmax(axis=1)] != model.predict(X_new)).any()
    assert_same_predictions(run_graph, model, X_new)


@pytest.mark.parametrize(
    "model",
    [SwarmSVR(search=ONE_CANDIDATE | {"epsilon": [1]}), SVR(C=100), SVR(epsilon=1e9)],
    ids=repr,
)
def test_regression_in_the_units_of_the_target(run_graph, wine, model):
    model.fit(wine[0][:, 1:], 5000 + 30 * wine[0][:, 0])
    assert_same_predictions(run_graph, model, wine[0][:, 1:])
    assert_same_predictions(run_graph, model, wine[0][:1, 1:])


def test_break_ties(run_graph, four_classes):
    model = SVC(C=10, break_ties=True).fit(*four_classes)
    assert_same_predictions(run_graph, model, np.random.default_rng(0).normal(size=(3000, 3)))


def test_feature_weights(run_graph, wine):
    blocks = {"first": [0, 1, 2], "second": list(range(3, 13))}
    model = SwarmSVC(search=ONE_CANDIDATE, feature_blocks=blocks, calibrate=True).fit(*wine)
    assert np.ptp(model.feature_weights_) > 0
    assert_same_predictions(run_graph, model, shuffle_columns(wine[0]))


def test_table_in_model_format_1(run_graph):
    arrays = dict(np.load(TEST_DIRECTORY / "released" / "expected.npz"))
    table = pd.DataFrame(arrays["X_missing"], columns=list("abcd")).assign(color=arrays["colors"])
    table.loc[:5, "color"] = [None, "green", " Red", "BLUE  ", "NA", "red."]
    model = load(TEST_DIRECTORY / "released" / "calibrated_table.npz")
    assert_same_predictions(run_graph, model, table)


CATEGORIES = ["New York", "new-york", "AA", "Aa", "Na", "NA", "None", "a.b", "(x|y)*", "Côte d’Or"]
CATEGORIES += ["1", "1.5", "15", "-1", "A-1", "A1", "Straße", "北京", "a\\b #&~", "a\nb", "+", None]
SPELLINGS = [
    str,
    str.upper,
    str.lower,
    "  {}\t".format,
    "\xa0{}".format,
    "{}.".format,
    "{}x".format,
]
SPELLINGS += ["{}.0".format, lambda text: text.replace(" ", "_")]


@settings(max_examples=15)
@example(CATEGORIES)
@example([None, "none"])
@given(st.lists(st.sampled_from(CATEGORIES), min_size=1, max_size=10))
def test_categories_in_any_spelling_are_encoded_as_by_the_encoder(run_graph, categories):
    model = load(TEST_DIRECTORY / "released" / "calibrated_table.npz")
    table = pd.DataFrame({"t0": pd.Categorical(categories), "dose": 1.0})
    model.feature_names_in_, encoder = table.columns.to_numpy(), TableEncoder().fit(table)
    graph, names = GraphBuilder(table.columns), list(table.columns)
    features = add_features(
        graph, model, model.model_._replace(encoder=encoder, scaler=None), names
    )
    graph.add_output("features", features, float, [int(encoder.widths.sum())])
    cells = [spell(text) for text in CATEGORIES[:-1] for spell in SPELLINGS]
    table = pd.DataFrame({"t0": [*cells, "", "?", None], "dose": np.nan})
    exported = graph.build_model("test", {})
    assert_array_equal(
        run_graph(exported, make_inputs(exported, table))[0], encoder.transform(table)
    )


def test_column_names_of_outputs_and_columns_without_an_input(run_graph, wine):
    X = pd.DataFrame(wine[0][:, :3], columns=["label", "label_", ""]).assign(day="2024-01-31")
    model = SwarmSVC(search=ONE_CANDIDATE).fit(X, wine[1])
    graph = to_onnx(model)
    inputs = dict(zip(["label__", "label_", "_"], wine[0].T.copy(), strict=False))
    assert [tensor.name for tensor in graph.graph.input] == list(inputs)
    assert_array_equal(run_graph(graph, inputs)[0], model.predict(X))


def test_tables_without_names_or_without_an_encoder(run_graph, wine):
    X = pd.DataFrame(wine[0])
    named = X.add_prefix("column ")
    assert_same_predictions(run_graph, SVC().fit(named, wine[1]), named)
    X = X.mask(X > 1)
    assert_same_predictions(run_graph, SwarmSVC(search=ONE_CANDIDATE).fit(X, wine[1]), X)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_an_error(run_graph, wine, value):
    X = wine[0].copy()
    X[3, 2] = value
    with pytest.raises((IndexError, RuntimeError), match=r"must be finite|out of bounds"):
        run_graph(to_onnx(SVC().fit(*wine)), {"X": X})


def test_tanimoto_model_stores_bytes_and_rejects_negative_values(run_graph):
    X = np.random.default_rng(0).random((60, 256)) < 0.2
    model = SVC(kernel="tanimoto").fit(X[:40], X[:40, 0])
    assert_same_predictions(run_graph, model, X)
    graph = to_onnx(model)
    assert graph.ByteSize() < 2 * model.support_vectors_.size
    with pytest.raises((IndexError, RuntimeError), match=r"not negative|out of bounds"):
        run_graph(graph, {"X": X - 0.5})


def test_command_exports_a_table_with_its_missing_markers(run_graph, run, wine_dataframe):
    table = wine_dataframe.copy()
    table.loc[::9, "alcohol"], table.loc[::7, "oak"] = -999, "unknown"
    table.to_csv("wine.csv", index=False)
    options = "--missing", "-999", "--missing", "unknown", "--C", "4", "--gamma", "0.1"
    run("tune", "wine.csv", "--target", "grape", "--calibrate", *options, "-o", "m.npz")
    summary = json.loads(run("export", "m.npz", "--format", "onnx", "--json").stdout)
    assert summary["outputs"] == ["label", "probabilities"]
    assert set(summary["inputs"]) == set(table) - {"sample_id", "grape"}
    assert onnx.load(summary["model_file"]) == to_onnx(load("m.npz"))
    assert_same_predictions(run_graph, load("m.npz"), table)


def test_command_infers_the_format_and_rejects_invalid_options(run, monkeypatch):
    path = TEST_DIRECTORY / "released" / "regression.npz"
    assert "prediction" in run("export", path, "-o", "out.onnx").stdout
    assert os.listdir() == ["out.onnx"]
    assert "--rows" in run("export", path, "-o", "out.onnx", "--rows", path, code=2).stderr
    assert "onnx" in run("export", path, "--format", "pmml", code=2).stderr
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "needs onnx" in run("export", path, "-o", "out.onnx", code=2).stderr


def test_models_that_cannot_be_exported_are_refused_with_the_reason(wine, monkeypatch):
    X, y = wine
    with pytest.raises(NotFittedError):
        to_onnx(SwarmSVC())
    with pytest.raises(ValueError, match="got Pipeline"):
        to_onnx(make_pipeline(SVC()))
    with pytest.raises(ValueError, match="dtype datetime64"):
        to_onnx(SVC().fit(X, y.astype("datetime64[D]")))
    with pytest.raises(ValueError, match="callable kernel"):
        to_onnx(SVC(kernel=lambda left, right: left @ right.T).fit(X, y))
    model = SwarmSVC(search=ONE_CANDIDATE, preprocessor=SelectKBest(k=5)).fit(X, y)
    with pytest.raises(ValueError, match="with a preprocessor"):
        to_onnx(model)
    assert to_onnx(model.best_estimator_[-1]).graph.input[0].name == "X"
    monkeypatch.setattr("jaxswarm.formats.onnx_graph._MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limit of 2 GiB"):
        to_onnx(SVC().fit(X, y))
