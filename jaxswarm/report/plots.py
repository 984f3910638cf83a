"""Plots of a search and of its model. matplotlib is optional, so it is imported on first use."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from jaxswarm.estimators.base import BaseKernelEstimator
from jaxswarm.estimators.fitted_model import FittedModel, transform_features
from jaxswarm.estimators.swarm_search import BaseSwarmSearch
from jaxswarm.preprocessing.arrays import MatrixLike, densify
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.extras import import_extra

if TYPE_CHECKING:
    import matplotlib.axes

type Axes = matplotlib.axes.Axes

_MAX_PLOTTED_SAMPLES = 3000
_MAX_LABELED_CLASSES = 30
_MAX_MESH_CELLS = 2**23  # mesh points × features


def import_matplotlib(module: str) -> Any:
    return import_extra(f"matplotlib.{module}", "plot", "Plotting")


def _get_or_create_axes(ax: Axes | None) -> Axes:
    return ax or import_matplotlib("pyplot").subplots(layout="constrained")[1]


def _escape_label(name: object) -> str:
    """Truncate a user's text, and escape the dollar signs that would start mathtext."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return (text if len(text) <= 24 else f"{text[:23]}…").replace("$", r"\$")


def _get_score_label(model: BaseSwarmSearch) -> str:
    return f"selection {_escape_label(model.metric_ or 'score')}"


def plot_search(model: BaseSwarmSearch, ax: Axes | None = None) -> Axes:
    """Plot the score over log C and log gamma, with the particles' paths and the best candidate.

    The score is interpolated between candidates, and maximised over the other parameters. Without
    gamma, the second axis is epsilon, or else the score.

    Parameters
    ----------
    model : fitted SwarmSVC or SwarmSVR
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from jaxswarm import SwarmSVC
    >>> ax = plot_search(SwarmSVC().fit(*load_iris(return_X_y=True)))
    """
    check_is_fitted(model, "cv_results_")
    ax, best, results = _get_or_create_axes(ax), model.best_params_, model.cv_results_
    trials = [
        (params, score)
        for params, score in zip(results["params"], results["mean_test_score"], strict=True)
        if params.get("kernel") == best.get("kernel") and np.isfinite(score)
    ]
    names = [name for name in ("C", "gamma", "epsilon") if name in best]
    names = [name for name in names if len({p[name] for p, _ in trials}) > 1][:2] or ["C"]
    max_scores = {
        tuple(np.log2([params[name] for name in names])): score
        for params, score in sorted(trials, key=lambda trial: trial[1])
    }
    points, scores = map(np.array, zip(*sorted(max_scores.items()), strict=True))
    best_point = np.log2([best[name] for name in names])
    if len(names) == 1:
        ax.plot(points[:, 0], scores, "o-", color="C0", markersize=4, label="candidates")
        best_point = np.append(best_point, model.best_score_)
        ax.set(ylabel=_get_score_label(model))
    else:
        _plot_score_surface(ax, points, scores, _get_score_label(model))
        if model.paths_:
            paths = [np.log2(model.paths_[name]) for name in names]
            ax.plot(*paths, color="0.25", linewidth=0.6, alpha=0.6)[0].set_label("particles' paths")
        ax.set(ylabel=f"log₂ {names[1]}")
    ax.plot(*best_point, "*", color="crimson", mec="white", markersize=16, label="best candidate")
    ax.set(xlabel=f"log₂ {names[0]}", title="Hyperparameter search")
    ax.legend(fontsize="small")
    return ax


def _plot_score_surface(ax: Axes, points: np.ndarray, scores: np.ndarray, label: str) -> None:
    # The colour scale omits the lowest fifth of the scores, which would compress the others.
    low, high = np.quantile(scores, 0.2), scores.max()
    if high - low <= 1e-9 * abs(high):
        low = min(scores.min(), high - 1e-3 * (abs(high) or 1))
    x, y = points.T
    if np.linalg.matrix_rank(points - points[0], tol=1e-6) == 2:
        ax.tricontourf(x, y, scores, np.linspace(low, high, 13), extend="both", alpha=0.75)
    markers = ax.scatter(x, y, 22, scores, vmin=low, vmax=high, edgecolors="white", zorder=2)
    ax.figure.colorbar(markers, ax=ax, label=label, extend="min")
    ax.use_sticky_edges = False
    ax.margins(0.04)


def plot_progress(model: BaseSwarmSearch, ax: Axes | None = None) -> Axes:
    """Plot the best score against time. It can fall when a low-fidelity score is refined.

    Parameters
    ----------
    model : fitted SwarmSVC or SwarmSVR
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from jaxswarm import SwarmSVC
    >>> ax = plot_progress(SwarmSVC().fit(*load_iris(return_X_y=True)))
    """
    check_is_fitted(model, "history_")
    ax, history = _get_or_create_axes(ax), model.history_
    for kernel in dict.fromkeys(history["kernel"].tolist()):
        mask = history["kernel"] == kernel
        line = history["seconds"][mask], history["best_score"][mask]
        ax.step(*line, ".-", where="post", markersize=4, label=f"{kernel} kernel")
    ax.set(xlabel="seconds", ylabel=_get_score_label(model), title="Best score so far")
    if len(history["kernel"]):
        ax.legend(fontsize="small", loc="lower right")
    return ax


def _get_predictions(model: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """Return y_true, y_pred and a suffix for the title."""
    if X is not None:
        return np.asarray(y), model.predict(X), ""
    check_is_fitted(model, "held_out_", msg="Pass X and y, or a fitted SwarmSVC or SwarmSVR.")
    return model.held_out_["truth"], model.held_out_["prediction"], ", out of fold"


def get_class_names(model: Any) -> list[str]:
    file_labels = (getattr(model, "source_", None) or {}).get("labels")
    return [_escape_label(label) for label in file_labels or model.classes_]


def _encode_labels(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if len(unknown := np.setdiff1d(labels, classes)):
        raise InputError(f"y contains {unknown.tolist()[0]!r}, which is not in classes_.")
    return np.searchsorted(classes, labels)


def subsample_indices(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:_MAX_PLOTTED_SAMPLES]


def plot_confusion(
    model: BaseKernelEstimator,
    X: MatrixLike | None = None,
    y: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the confusion matrix: counts, coloured by their fraction of the true class.

    Parameters
    ----------
    model : fitted SVC or SwarmSVC
    X, y : array-like, default: a SwarmSVC's out-of-fold predictions
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Raises
    ------
    ValueError
        If ``y`` contains an unknown class, or an SVC is passed without ``X``.

    Examples
    --------
    >>> from jaxswarm import SVC
    >>> X, y = [[0], [1], [4], [5]], [0, 0, 1, 1]
    >>> ax = plot_confusion(SVC().fit(X, y), X, y)
    """
    y_true, y_pred, suffix = _get_predictions(model, X, y)
    ax, names, classes = _get_or_create_axes(ax), get_class_names(model), model.classes_
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (_encode_labels(classes, y_true), _encode_labels(classes, y_pred)), 1)
    return draw_confusion(counts, names, ax, suffix)


def draw_confusion(counts: np.ndarray, names: list[str], ax: Axes, suffix: str = "") -> Axes:
    # ConfusionMatrixDisplay cannot annotate with counts while it colours by fractions.
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1e-300)
    image = ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="fraction of the true class")
    if len(names) <= _MAX_LABELED_CLASSES:
        label_size, count_size = min(10, 170 / len(names)), min(10, 90 / len(names))
        rotated = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        style: dict[str, Any] = rotated if sum(map(len, names)) > 30 else {}
        ax.set_xticks(range(len(names)), names, size=label_size, **style)
        ax.set_yticks(range(len(names)), names, size=label_size)
        for i, j in np.argwhere(counts).tolist():
            color = "white" if fractions[i, j] > 0.5 else "black"
            text = format(counts[i, j], "d" if counts.dtype.kind == "i" else ".4g")
            ax.text(j, i, text, ha="center", va="center", size=count_size, color=color)
    ax.set(xlabel="predicted", ylabel="true", title=f"Confusion matrix{suffix}")
    return ax


def plot_residuals(
    model: BaseKernelEstimator,
    X: MatrixLike | None = None,
    y: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the residuals against the predictions, with the ε-tube.

    Parameters
    ----------
    model : fitted SVR or SwarmSVR
    X, y : array-like, default: a SwarmSVR's out-of-fold predictions
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Raises
    ------
    ValueError
        If an SVR is passed without ``X``.

    Examples
    --------
    >>> from jaxswarm import SVR
    >>> X, y = [[0], [1], [2]], [1, 3, 5]
    >>> ax = plot_residuals(SVR(kernel="linear").fit(X, y), X, y)
    """
    y_true, y_pred, suffix = _get_predictions(model, X, y)
    ax = draw_residuals(y_true, y_pred, _get_or_create_axes(ax), suffix)
    epsilon = getattr(model, "best_params_", model.get_params())["epsilon"]
    ax.axhspan(-epsilon, epsilon, color="0.5", alpha=0.2, label="± epsilon")
    ax.legend(fontsize="small")
    return ax


def draw_residuals(y_true: np.ndarray, y_pred: np.ndarray, ax: Axes, suffix: str = "") -> Axes:
    indices = subsample_indices(len(y_true))
    ax.scatter(y_pred[indices], (y_true - y_pred)[indices], 10, alpha=0.6, linewidths=0)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel="predicted", ylabel="true − predicted", title=f"Residuals{suffix}")
    return ax


def plot_boundary(
    model: BaseKernelEstimator, X: MatrixLike, y: ArrayLike, ax: Axes | None = None
) -> Axes:
    """Plot the decision boundary, the support vectors and, for two classes, the margins.

    With more than two features, the plot is a slice along the first two principal components.
    Samples lie off that plane, so one may appear misclassified when it is not.

    Parameters
    ----------
    model : fitted SVC, SVR, SwarmSVC or SwarmSVR
    X, y : array-like
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Raises
    ------
    ValueError
        If there is only one feature, the kernel is precomputed, or ``y`` has an unknown class.

    Examples
    --------
    >>> from jaxswarm import SVC
    >>> X, y = [[0, 0], [1, 2], [4, 3], [5, 5]], [0, 0, 1, 1]
    >>> ax = plot_boundary(SVC().fit(X, y), X, y)
    """
    fitted = model.model_._replace(calibration=None)
    features = densify(transform_features(model, fitted, X))
    if fitted.svm.kernel.spec.is_precomputed or features.shape[1] < 2:
        raise InputError("plot_boundary needs two or more features, and no precomputed kernel.")
    ax, indices = _get_or_create_axes(ax), subsample_indices(len(features))
    samples, is_slice = features[indices], features.shape[1] > 2
    origin, basis, scale, offset = np.zeros(2), np.eye(2), np.ones(2), np.zeros(2)
    if is_slice:
        origin, names = features.mean(axis=0), ["principal component 1", "principal component 2"]
        basis = randomized_svd(samples - origin, 2, random_state=0)[2]
    else:
        names = list(map(_escape_label, getattr(model, "feature_names_in_", ())))
        names = (
            names if len(names) == 2 and not fitted.preprocessors else ["feature 1", "feature 2"]
        )
        if fitted.scaler is not None:
            scale, offset = fitted.scaler.scale_, fitted.scaler.mean_

    def project(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The x and y of scaled ``points``, in the axes' units."""
        return tuple(((points - origin) @ basis.T * scale + offset).T)

    quantiles = [0.005, 0.995] if is_slice else [0, 1]
    low, high = np.quantile((features - origin) @ basis.T, quantiles, axis=0)
    padding = np.where(high > low, 0.08 * (high - low), 1)
    resolution = int(np.clip(np.sqrt(_MAX_MESH_CELLS / features.shape[1]), 20, 160))
    ticks = np.linspace(low - padding, high + padding, resolution).T
    mesh_points = origin + np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 2) @ basis
    mesh = np.reshape(project(mesh_points), (2, resolution, resolution))

    classes, targets = fitted.classes, np.asarray(y)
    targets = targets if classes is None else _encode_labels(classes, targets)
    colors = _plot_decision_regions(ax, fitted, mesh, mesh_points, targets)
    size = 14 if len(samples) < 600 else 6
    markers = ax.scatter(*project(samples), s=size, c=targets[indices], linewidths=0, **colors)
    all_vectors = {vector.tobytes() for vector in densify(fitted.svm.support_vectors)}
    vectors = samples[[sample.tobytes() in all_vectors for sample in samples]]
    style: dict[str, Any] = {"facecolors": "none", "edgecolors": "0.15", "linewidths": size / 28}
    outlines = ax.scatter(*project(vectors), s=3 * size, **style)
    legend = [(outlines, "support vectors")] if len(vectors) else []
    if classes is None:
        ax.figure.colorbar(markers, ax=ax, label="target")
    elif len(classes) <= 10:
        for name, color in zip(get_class_names(model), colors["cmap"].colors, strict=True):
            legend.append((ax.scatter([], [], 14, color=color), name))
    if legend:
        ax.legend(*zip(*legend, strict=True), fontsize="x-small")
    xlim, ylim = ((axis.min(), axis.max()) for axis in mesh)
    title = "A slice through the model" if is_slice else "The model"
    ax.set(xlabel=names[0], ylabel=names[1], title=title, xlim=xlim, ylim=ylim)
    return ax


def _plot_decision_regions(
    ax: Any, model: FittedModel, mesh: np.ndarray, points: np.ndarray, y: np.ndarray
) -> dict[str, Any]:
    """Return the colour options, for the samples. ``mesh`` holds the x and y of ``points``."""
    shape, style = mesh[0].shape, {"cmap": "viridis", "vmin": y.min(), "vmax": y.max()}
    if model.classes is None:
        ax.contourf(*mesh, model.predict(points).reshape(shape), 12, alpha=0.35, **style)
        return style
    colors, count = import_matplotlib("colors"), len(model.classes)
    palette = [f"C{i}" for i in range(count)]
    if count > 10:
        palette = [colors.hsv_to_rgb((i / count, 0.8, 0.9 - 0.3 * (i % 2))) for i in range(count)]
    style = {"cmap": colors.ListedColormap(palette), "vmin": -0.5, "vmax": count - 0.5}
    if count == 2:
        decisions = model.compute_decision_values(points).reshape(shape)
        ax.contourf(*mesh, decisions, [-1e300, 0, 1e300], colors=palette, alpha=0.18)
        lines = {"colors": "black", "linestyles": ["--", "-", "--"], "linewidths": [0.7, 1.3, 0.7]}
        ax.contour(*mesh, decisions, [-1, 0, 1], **lines)
    else:
        labels = np.searchsorted(model.classes, model.predict(points)).reshape(shape)
        extent = [limit for axis in mesh for limit in (axis.min(), axis.max())]
        ax.imshow(labels, origin="lower", extent=extent, aspect="auto", alpha=0.22, **style)
    return style
