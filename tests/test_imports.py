"""Slow imports that a job does not use, and the code that replaces them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import qmc
from sklearn import metrics
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

from jaxswarm import load
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.model_selection.inputs import validate_targets
from jaxswarm.model_selection.splits import make_splits
from jaxswarm.preprocessing.scaling import FeatureScaler
from jaxswarm.search.sobol import sample_sobol

MODEL_DIRECTORY = Path(__file__).parent / "released"
UNUSED_MODULES = {"optax", "rich", "scipy.stats", "sklearn.metrics", "sklearn.pipeline"}


def list_imported_modules(script, *arguments):
    script = f"import sys\ntry:\n    exec({script!r})\nfinally:\n    print(*sys.modules)"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    output = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[1])
    return set(output.splitlines()[-1].split())


def test_a_loaded_model_predicts_without_jax_or_pandas():
    script = "import jaxswarm; jaxswarm.load(sys.argv[1]).predict([[0, 0, 0, 0]] * 50)"
    modules = list_imported_modules(script, MODEL_DIRECTORY / "regression.npz")
    assert "jaxswarm.svm.model" in modules
    assert not modules & {"jax", "pandas", *UNUSED_MODULES}


def test_the_predict_command_does_not_import_jax(tmp_path):
    rows, output = tmp_path / "rows.csv", tmp_path / "output.csv"
    rows.write_text("0.1,0.2,0.3,0.4\n" * 3)
    arguments = "predict", MODEL_DIRECTORY / "regression.npz", rows, "--no-header", "-o", output
    modules = list_imported_modules("import jaxswarm.__main__", *arguments)
    assert len(output.read_text().splitlines()) == 4
    assert not modules & {"jax", *UNUSED_MODULES}


def test_a_search_on_arrays_imports_neither_pandas_nor_scipy_stats():
    script = """
import numpy as np
from jaxswarm import SwarmSVC
assert "jax" in sys.modules
X = np.random.default_rng(0).normal(size=(50, 3))
assert SwarmSVC().fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9
"""
    assert not list_imported_modules(script) & {"pandas", *UNUSED_MODULES}


@given(st.integers(1, 300), st.integers(1, 7), st.integers(0, 2**32 - 1))
def test_sobol_points_equal_scipys(count, dimension_count, seed):
    expected = qmc.Sobol(dimension_count, rng=seed).random_base2(9)[:count]
    assert_array_equal(sample_sobol(count, dimension_count, seed), expected)


@given(st.lists(st.integers(7, 30), min_size=1, max_size=4), st.integers(2, 7), st.integers(0, 99))
def test_folds_equal_scikit_learns(class_sizes, fold_count, seed):
    y = np.random.default_rng(seed).permutation(np.repeat(range(len(class_sizes)), class_sizes))
    task_type, splitter = TaskType.CLASSIFICATION, StratifiedKFold
    if len(class_sizes) == 1:
        task_type, splitter = TaskType.REGRESSION, KFold
    actual = make_splits(fold_count, None, validate_targets(y, task_type), None, seed)
    expected = splitter(fold_count, shuffle=True, random_state=seed).split(y, y)
    for actual_split, expected_split in zip(actual, expected, strict=True):
        assert_array_equal(np.concatenate(actual_split), np.concatenate(expected_split))


def test_scaler_equals_scikit_learns_except_on_indicators():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(1e6, 3, 99), np.full(99, 0.1), rng.random(99) < 0.2]
    scaled = (scaler := FeatureScaler()).fit_transform(X)
    assert_allclose(scaled[:, :2], StandardScaler().fit_transform(X[:, :2]), atol=1e-9)
    assert_array_equal(scaled[:, 2], X[:, 2])
    assert_allclose(scaler.inverse_transform(scaled), X)


def test_default_score_equals_scikit_learns():
    model, rng = load(MODEL_DIRECTORY / "regression.npz"), np.random.default_rng(0)
    X = rng.normal(size=(9, 4))
    for y in (rng.normal(size=9), np.ones(9)):
        assert model.score(X, y) == pytest.approx(metrics.r2_score(y, model.predict(X)))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        model.score(X, [1.0, 2.0])
