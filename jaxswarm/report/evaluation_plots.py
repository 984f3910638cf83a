"""Plots of the held-out predictions of a nested cross-validation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import precision_recall_curve, roc_curve

from jaxswarm.model_selection.held_out_metrics import HeldOutPredictions
from jaxswarm.report.plots import Axes, subsample_indices

_GRID = np.linspace(0, 1, 501)
_UNIT_LIMITS = (-0.02, 1.02)
_MAX_BINS, _MIN_BIN_SIZE = 10, 15
_REFERENCE_STYLE: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1}

type ClassNames = Mapping[int, str]  # of the classes to draw, by index


def _add_legend(ax: Axes, location: Any) -> None:
    """Of the lines that have a ``gid``. A ``label`` that starts with an underscore is hidden."""
    lines = [line for line in ax.lines if line.get_gid()]
    ax.legend(lines, [str(line.get_gid()) for line in lines], fontsize="small", loc=location)


def _compute_curves(held_out: HeldOutPredictions, index: int, is_roc: bool) -> Iterator[np.ndarray]:
    """The heights at `_GRID` of one class's curve, for each rank set in which it is defined."""
    assert held_out.rank_scores is not None
    for entries in held_out.iterate_rank_sets():
        arrays = held_out.targets[entries] == index, held_out.rank_scores[entries, index]
        if is_roc:
            yield np.interp(_GRID, *roc_curve(*arrays, sample_weight=held_out.weights[entries])[:2])
        else:
            curve = precision_recall_curve(*arrays, sample_weight=held_out.weights[entries])
            precision, recall = (values[-2::-1] for values in curve[:2])
            yield precision[recall.searchsorted(_GRID.clip(1e-9, 1 - 1e-9))]


def plot_curves(held_out: HeldOutPredictions, classes: ClassNames, is_roc: bool, ax: Axes) -> Axes:
    """ROC or precision-recall curves. The area under the folds' mean curve is their mean area."""
    for position, (index, name) in enumerate(classes.items()):
        curves, x = np.array([*_compute_curves(held_out, index, is_roc)]), _GRID
        if is_roc:  # from the origin
            curves, x = np.pad(curves, [(0, 0), (1, 0)]), np.append(0, x)
        if len(classes) == 1 < len(curves):
            lines = ax.plot(x, curves.T, color="C0", linewidth=0.7, alpha=0.35)
            lines[0].set_gid("each outer fold")
        ax.plot(x, curves.mean(axis=0), color=f"C{position}", linewidth=2, gid=name)
    if is_roc:
        ax.plot([0, 1], [0, 1], gid="chance", **_REFERENCE_STYLE)
        ax.set(xlabel="1 − specificity", ylabel="sensitivity", title="ROC curve")
    else:
        if len(classes) == 1:
            prevalence = np.average(held_out.targets == min(classes), weights=held_out.weights)
            ax.plot([0, 1], [prevalence] * 2, gid="chance", **_REFERENCE_STYLE)
        ax.set(xlabel="recall (sensitivity)", ylabel="precision", title="Precision-recall curve")
    ax.set(xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS)
    _add_legend(ax, "lower right" if is_roc else "best")
    return ax


def _average_in_bins(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The means of ``x`` and ``y`` in bins of about equal size. Equal ``x`` share a bin."""
    count = np.clip(len(x) // _MIN_BIN_SIZE, 2, _MAX_BINS)
    edges = np.quantile(x, np.linspace(0, 1, count + 1)[1:-1])
    bins = np.unique(edges.searchsorted(x), return_inverse=True)[1]
    return [np.bincount(bins, weights * values) / np.bincount(bins, weights) for values in (x, y)]


def plot_calibration(
    held_out: HeldOutPredictions, classes: ClassNames, probabilities: np.ndarray | None, ax: Axes
) -> Axes:
    """Each class's frequency against its probability or, without those, its decision's rank."""
    assert held_out.rank_scores is not None
    if probabilities is None:
        x, label = np.empty_like(held_out.rank_scores), "rank of the decision value, as a fraction"
        for entries in held_out.iterate_rank_sets():
            x[entries] = (rankdata(held_out.rank_scores[entries], axis=0) - 0.5) / len(entries)
    else:
        x, label = probabilities[held_out.rows], "predicted probability"
        ax.plot([0, 1], [0, 1], gid="perfect calibration", **_REFERENCE_STYLE)
    for position, (index, name) in enumerate(classes.items()):
        means = _average_in_bins(x[:, index], held_out.targets == index, held_out.weights)
        ax.plot(*means, "o-", color=f"C{position}", markersize=4, gid=name)
    ax.set(xlabel=label, ylabel="fraction of rows in the class", title="Calibration")
    ax.set(xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS)
    _add_legend(ax, "upper left")
    return ax


def plot_regression_calibration(held_out: HeldOutPredictions, ax: Axes) -> Axes:
    x, y, indices = held_out.predictions, held_out.targets, subsample_indices(len(held_out.rows))
    ax.scatter(x[indices], y[indices], 10, alpha=0.4, linewidths=0)
    means = _average_in_bins(x, y, held_out.weights)
    ax.plot(*means, "o-", color="C1", markersize=4, gid="mean of similar predictions")
    ax.axline((x.mean(), x.mean()), slope=1, gid="perfect calibration", **_REFERENCE_STYLE)
    ax.set(xlabel="predicted", ylabel="true", title="Calibration")
    _add_legend(ax, "upper left")
    return ax
