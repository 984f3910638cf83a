import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, roc_auc_score

from jaxswarm.model_selection.held_out_metrics import HeldOutPredictions
from jaxswarm.report.evaluation_plots import plot_calibration, plot_curves

CLASSES = {0: "a", 1: "_b", 2: "c"}


@pytest.fixture
def held_out():
    """Three classes in two folds, with weights, and with scores that tie."""
    rng, rows = np.random.default_rng(0), np.arange(300)
    scores = (rng.normal(size=(300, 3)) + np.eye(3)[rows % 3]).round(1)
    predictions, weights = scores.argmax(axis=1), rng.uniform(1, 3, 300)
    return HeldOutPredictions(rows, rows % 2, rows % 3, predictions, weights, scores, rows % 2)


@pytest.mark.parametrize("function", [roc_auc_score, average_precision_score])
def test_area_under_each_curve_is_the_mean_over_folds(held_out, function):
    ax = plot_curves(held_out, CLASSES, function is roc_auc_score, Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().texts][:3] == list(CLASSES.values())
    for index in CLASSES:
        arrays = held_out.targets == index, held_out.rank_scores[:, index]
        areas = [
            function(*arrays, sample_weight=held_out.weights * (held_out.folds == fold))
            for fold in range(2)
        ]
        x, y = ax.lines[index].get_data()
        assert np.trapezoid(y, x) == pytest.approx(np.mean(areas), abs=0.003)


def test_calibration_plot_equals_scikit_learns_curve(held_out):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 300)
    unweighted = held_out._replace(weights=np.ones(300))
    line = plot_calibration(unweighted, {2: "c"}, probabilities, Figure().subplots()).lines[-1]
    arrays = held_out.targets == 2, probabilities[:, 2]
    assert_allclose(
        line.get_data()[::-1], calibration_curve(*arrays, n_bins=10, strategy="quantile")
    )
