"""LIBSVM's own programs must give our predictions."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets

from jaxswarm import SVC, SwarmSVC, SwarmSVR, load

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-predict"), reason="needs libsvm-tools")


def predict_with_libsvm(rows, *options):
    Path("scaled").write_bytes(subprocess.check_output(["svm-scale", "-r", "m.range", rows]))
    subprocess.run(["svm-predict", "-q", *options, "scaled", "m.model", "out"], check=True)
    return np.loadtxt("out", skiprows=len(options) // 2)


def fit_and_export(run, model, X, y):
    model.fit(X, y).save("m.npz")
    run("export", "m.npz")
    datasets.dump_svmlight_file(X, y, "rows", zero_based=False)
    return model


@needs_libsvm
@pytest.mark.parametrize(
    "model",
    [SwarmSVC(), SwarmSVC(kernel="linear"), SwarmSVC(kernel="poly"), SVC(C=0.01)],
    ids=repr,
)
def test_three_classes_on_raw_features(run, model):
    X, y = datasets.load_wine(return_X_y=True)
    X[:, 0], X[:, 1] = 7, X[:, 1] > 2  # a constant column, and one that is not scaled
    shuffled = np.random.default_rng(0).permuted(X, axis=0)  # rows near the boundaries
    fit_and_export(run, model, X, 10 - 4 * y)
    datasets.dump_svmlight_file(shuffled, y, "rows", zero_based=False)
    assert_array_equal(predict_with_libsvm("rows"), model.predict(shuffled))


@needs_libsvm
@pytest.mark.parametrize(
    ("calibrate", "class_weight"), [(False, None), (True, None), (True, {-1: 3})]
)
def test_two_classes_and_their_probabilities(run, noisy, calibrate, class_weight):
    X, y = noisy
    model = fit_and_export(
        run, SwarmSVC(calibrate=calibrate, class_weight=class_weight), X, 2 * y - 1
    )
    assert_array_equal(predict_with_libsvm("rows"), model.predict(X))
    if calibrate:
        lines = run("predict", "m.npz", "rows").stdout.splitlines()[1:]
        assert [int(line.split(",")[0]) for line in lines] == model.predict(X).tolist()
        assert_allclose(
            predict_with_libsvm("rows", "-b", "1")[:, 1:], model.predict_proba(X), atol=5e-3
        )


@needs_libsvm
def test_regression(run, diabetes):
    model = fit_and_export(run, SwarmSVR(), *diabetes)
    assert_allclose(predict_with_libsvm("rows"), model.predict(diabetes[0]), atol=0.01)


@needs_libsvm
def test_table_with_categories(run, wine_dataframe):
    wine_dataframe.to_csv("wine.csv", index=False)
    run("tune", "wine.csv", "--target", "grape", "-o", "m.npz")
    labels = json.loads(run("export", "m.npz", "--rows", "wine.csv", "--json").stdout)["labels"]
    predictions = [labels[f"{number:g}"] for number in predict_with_libsvm("m.rows")]
    assert predictions == load("m.npz").predict(wine_dataframe).tolist()


def test_labels_that_are_integers_in_any_spelling_keep_their_value(run, wine):
    SVC(kernel="linear").fit(wine[0], np.array(["-1e0", "2.0", "7e+00"])[wine[1]]).save("m.npz")
    assert list(json.loads(run("export", "m.npz", "--json").stdout)["labels"]) == ["-1", "2", "7"]


def test_precomputed_kernel_and_overwriting_the_input_are_rejected(run, wine):
    SVC(kernel="precomputed").fit(wine[0] @ wine[0].T, wine[1]).save("m.npz")
    assert "precomputed" in run("export", "m.npz", code=2).stderr
    Path("m.npz").rename("m.model")
    assert "also an input" in run("export", "m.model", code=2).stderr


@needs_libsvm
def test_feature_weights_are_in_the_range_file(run):
    X, y = datasets.make_classification(120, 8, n_redundant=0, shuffle=False, random_state=0)
    model = SwarmSVC(C=4, gamma=0.1, feature_blocks={"first": [0, 1]})
    model = fit_and_export(run, model, X, y)
    assert np.ptp(model.feature_weights_) > 1
    assert_array_equal(predict_with_libsvm("rows"), model.predict(X))
