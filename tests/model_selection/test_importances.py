"""Permutation importances, by original column."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxswarm import SwarmSVC, SwarmSVR
from jaxswarm.model_selection import importances
from jaxswarm.model_selection.importances import compute_permutation_importances
from jaxswarm.report.importance_plot import plot_importance_bars

FIXED = {"C": 4, "gamma": 0.1, "scale": True}


def generate_table(seed=0, row_count=120):
    """Only "site" and "dose" determine the target."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "noise": rng.normal(size=row_count),
            "site": rng.choice(["a", "b", "c"], row_count),
            "constant": 1.0,
            "dose": 1000 * rng.normal(size=row_count),
        }
    )
    return table, np.array(table.dose / 1000 + 2 * (table.site == "a") - 0.6)


def test_held_out_importances_are_by_original_column():
    (table, y), (new_table, new_y) = generate_table(), generate_table(1)
    model = SwarmSVR(**FIXED | {"C": 500}, epsilon=1).fit(table, 50 * y + 300)
    noise, site, constant, dose = compute_permutation_importances(
        model, new_table, 50 * new_y + 300
    )
    # Shuffling a term of variance v adds 2v to the squared error.
    expected = 2 * np.array([4 * 2 / 9, 1]) / new_y.var()
    np.testing.assert_allclose([site, dose], expected, rtol=0.3)
    assert abs(noise) < 0.03
    assert constant == 0


def test_all_computations_agree(monkeypatch):
    """Cached distances, recomputed ones, sparse rows and a Pipeline's raw input."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    y = np.digitize(X[:, 0] + X[:, 2] / 2, [-0.5, 0.5])
    model = SwarmSVC(**FIXED).fit(X[:100], y[:100])
    expected = compute_permutation_importances(model, X[100:], y[100:])
    assert np.argsort(-expected)[:2].tolist() == [0, 2]
    pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False).fit(X), model)
    for inputs in (X[100:], sparse.csr_array(X[100:])):
        actual = compute_permutation_importances(pipeline, inputs, y[100:])
        np.testing.assert_allclose(actual, expected)
    monkeypatch.setattr(importances, "_MAX_CACHED_ENTRIES", 0)
    np.testing.assert_allclose(compute_permutation_importances(model, X[100:], y[100:]), expected)


def test_rows_of_one_class_give_nan_only_for_an_undefined_metric():
    table, y = generate_table()
    model = SwarmSVC(**FIXED, scoring="roc_auc").fit(table, y > 0)
    positives = table[y > 0], y[y > 0] > 0
    assert np.isnan(compute_permutation_importances(model, *positives)).all()
    model.set_params(scoring=None).fit(table, y > 0)
    assert compute_permutation_importances(model, *positives)[3] > 0
    with pytest.raises(ValueError, match="not in classes_"):
        compute_permutation_importances(model, table, np.full(len(y), 7))


def test_bars_are_sorted_and_skip_undefined_folds():
    by_fold = np.array([[0.1, 0.5, 0.0], [0.3, 0.7, 0.0], [np.nan] * 3])
    ax = plot_importance_bars(by_fold, ["a", "$b$", "c"], "accuracy", Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$b\$", "a", "c"]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [0.6, 0.2, 0])
