"""The bar chart of feature importances."""

from collections.abc import Sequence

import numpy as np

from jaxswarm.estimators.swarm_search import BaseSwarmSearch
from jaxswarm.report.plots import Axes, _escape_label, _get_or_create_axes

_MAX_BAR_COUNT = 20


def plot_importance_bars(
    importances: np.ndarray,
    names: Sequence[object] | None = None,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the largest ``importances``, (columns,) or (folds, columns).

    With several folds, a bar is their mean and standard error. A fold of NaN is left out.
    """
    ax, by_fold = _get_or_create_axes(ax), np.atleast_2d(importances)
    column_count = by_fold.shape[1]
    names = [f"x{index}" for index in range(column_count)] if names is None else list(names)
    by_fold = by_fold[np.isfinite(by_fold).all(axis=1)]
    means = by_fold.sum(axis=0) / max(len(by_fold), 1)
    order = np.argsort(-means, kind="stable")[: _MAX_BAR_COUNT if len(by_fold) else 0]
    errors = None
    if len(by_fold) > 1:
        errors = by_fold[:, order].std(axis=0, ddof=1) / np.sqrt(len(by_fold))
    positions = np.arange(len(order))
    ax.barh(positions, means[order], xerr=errors, color="C0", error_kw={"linewidth": 0.8})
    ax.set_yticks(positions, [_escape_label(names[index]) for index in order], size="small")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.yaxis.set_inverted(True)
    suffix = f", top {len(order)} of {column_count:,}" if 0 < len(order) < column_count else ""
    label = f"fall in {_escape_label(metric or 'score')} when shuffled"
    ax.set(xlabel=label, title=f"Feature importance{suffix}")
    return ax


def plot_importances(model: BaseSwarmSearch, ax: Axes | None = None) -> Axes:
    """Plot the 20 largest of ``feature_importances_``, which it computes if necessary.

    Parameters
    ----------
    model : fitted SwarmSVC or SwarmSVR
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Raises
    ------
    AttributeError
        If the model has no ``feature_importances_``. See docs/features.md.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from jaxswarm import SwarmSVC
    >>> ax = plot_importances(SwarmSVC().fit(*load_iris(return_X_y=True, as_frame=True)))
    """
    importances, names = model.feature_importances_, getattr(model, "feature_names_in_", None)
    if (base := (model.source_ or {}).get("base")) is not None:  # the indices of a LIBSVM file
        names = range(base, base + len(importances))
    return plot_importance_bars(importances, names, model.metric_, ax)
