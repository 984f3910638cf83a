"""`SwarmSVC` and `SwarmSVR`: support vector machines that tune their own hyperparameters."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from jaxswarm.estimators.fitted_model import transform_features
from jaxswarm.estimators.svm import SVC
from jaxswarm.estimators.swarm_search import BaseSwarmSearch
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.model_selection.parameters import ClassWeightSpec, Label, RangeSpec, ScoringSpec
from jaxswarm.model_selection.scorers import ScoringOptions
from jaxswarm.preprocessing.arrays import MatrixLike


def _has_probabilities(estimator: SwarmSVC) -> bool:
    if getattr(estimator, "_calibration", estimator.calibrate or None) is None:
        raise AttributeError("Probabilities need a fit with calibrate=True.")
    return True


@dataclass(kw_only=True, repr=False, eq=False)
class SwarmSVC(ClassifierMixin, BaseSwarmSearch):
    """Support vector classifier that tunes C and its kernel by particle swarm optimisation.

    Candidates are scored by cross-validation, and the best is refitted on all samples. The manual
    has the details: docs/search.md for the search, docs/scores.md for metrics and weights.

    Parameters
    ----------
    kernel : str or callable, default="rbf"
        "rbf", "linear", "poly", "laplacian", "tanimoto", "precomputed", or a function (X, Y) that
        returns a matrix. "auto" searches linear, poly and rbf, and prefers the simpler kernel.
    C, gamma, degree, coef0 : (low, high) or number, optional
        A pair is searched, a number is fixed, and None is the default range. ``gamma`` may also
        be "scale" or "auto", as in `SVC`.
    preprocessor : transformer, sampler or Pipeline of those, optional
        Fitted on each fold's training rows, before scaling. A sampler has ``fit_resample``.
    preprocessor_params : dict, optional
        For each tuned parameter of ``preprocessor``: a list, (low, high), `Integer`, `Log` or
        `Categorical`. See "Preprocessing" in docs/library.md.
    feature_weights : "learn", optional
        Give each column its own kernel width, if cross-validation prefers that to one gamma.
    feature_blocks : dict, optional
        From a name to columns: names, indices, a slice or a mask. One weight is tuned for each
        block, and one for any remaining columns. See docs/features.md.
    cv : int, splitter or list of (train, test), default=5
        A number means shuffled, stratified folds, in which copies of a sample stay together.
    scoring : str or callable, optional
        Any of scikit-learn's scorers. None is "accuracy", or the metric for ``class_weight``.
    pos_label : label, optional
        The metric's positive class. By default it is 1, or else a clearly rarer class.
    class_weight : dict, "balanced", "tune" or (low, high), optional
        "tune" or a range searches the weight of the second of two classes.
    calibrate : bool, default=False
        Add ``predict_proba``, by Platt scaling. ``predict`` then applies thresholds to it.
    selection : {"best", "one_se"}, default="best"
        "one_se" takes the simplest candidate within a standard error of the best.
    scale : "auto" or bool, default="auto"
        Whether to standardise the features. "auto" does, unless they score better unscaled.
    search : "swarm", "grid", "random", dict or list of dicts, default="swarm"
        A dict such as ``{"C": [1, 10], "gamma": ["scale", 0.1]}`` is a grid of those values. It
        may list ``"kernel"`` too, and a list has one dict for each kernel.
    preset : {"default", "constriction", "classic"}, default="default"
        Supplies each of the next six parameters that is left as None.
    n_particles, max_iter, patience : int, optional
        The swarm's size, the most generations, and the most generations without improvement.
    inertia, c1, c2 : float, optional
        The coefficients of the velocity update; inertia may be an optax schedule.
    time_limit, memory_limit : float, optional
        In seconds and bytes. See "Time and memory" in docs/library.md.
    tol : float, default=1e-3
        The largest KKT violation that counts as converged.
    device : "cpu", "cuda", "cuda:N", jax.Device or a list of those, optional
        A kind, or None for JAX's default kind, means all local devices of that kind.
    n_jobs : int, optional
        The number of solver threads; by default one for each core. See docs/cluster.md.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the swarm.
    verbose : int, default=0
        Above 0, show a progress bar on standard error or, if that is no terminal, print lines.
    callback : callable, optional
        Gets one argument, with ``phase``, ``n_tried``, ``n_planned`` and ``best_score`` for the
        current level, its ``n_resources``, and an estimate of the fit's ``remaining_seconds``.

    Attributes
    ----------
    best_params_, best_score_, best_estimator_, best_index_, cv_results_, scaled_
        See "Results" in docs/library.md. ``best_score_`` is optimistic; report `nested_score`.
    diagnosis_, baseline_score_, class_recall_, n_copies_, pooled_
        See docs/scores.md.
    feature_weights_, feature_importances_, coef_
        By column of ``X``. See docs/features.md.
    n_samples_fit_ : int
        The rows that the model was trained on: all, unless a time limit or Ctrl-C stopped it.
    held_out_ : dict
        The out-of-fold "prediction", with its "truth", "row", "fold" and "weight".
    history_ : dict
        The "best_score" so far of the "kernel" being searched, after so many "seconds".
    paths_ : dict
        For each parameter, the swarm's proposals, (generations, particles).
    metric_, pos_label_
        scikit-learn's name for the score, and its positive class or None.
    source_ : dict or None
        The command's record of the training file.
    n_evaluations_, n_iter_, n_splits_ : int
        Counts of candidates, generations and folds.
    stop_reason_ : "max_iter", "patience", "time_limit", "complete" or "interrupted"
    scorer_, refit_time_, device_

    References
    ----------
    Kennedy and Eberhart (1995), "Particle swarm optimization".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SwarmSVC().fit(X, y)
    >>> sorted(model.best_params_), model.predict(X[:2]).tolist()
    (['C', 'gamma'], [0, 0])
    """

    task_type = TaskType.CLASSIFICATION
    score = BaseSwarmSearch.score
    decision_function = SVC.decision_function

    pos_label: Label | None = None
    class_weight: ClassWeightSpec | Literal["tune"] | tuple[float, float] = None
    calibrate: bool = False

    @property
    def scoring_options(self) -> ScoringOptions:
        return ScoringOptions(self.scoring, self.class_weight, bool(self.calibrate), self.pos_label)

    @available_if(_has_probabilities)
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Predict class probabilities. It needs ``calibrate=True``.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``, calibrated to the training data's class frequencies.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> SwarmSVC(calibrate=True).fit(X, y).predict_proba(X[:2]).argmax(axis=1).tolist()
        [0, 0]
        """
        return np.exp(self.predict_log_proba(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """Predict the logarithms of the class probabilities. It needs ``calibrate=True``.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> SwarmSVC(calibrate=True).fit(X, y).predict_log_proba(X[:2]).argmax(axis=1).tolist()
        [0, 0]
        """
        model = self.model_
        return model.predict_log_proba(transform_features(self, model, X))


@dataclass(kw_only=True, repr=False, eq=False)
class SwarmSVR(RegressorMixin, BaseSwarmSearch):
    """Support vector regression that tunes C, epsilon and its kernel by cross-validation.

    Default ranges follow the target's spread, so its units do not matter. Parameters and
    attributes that are not listed here are those of `SwarmSVC`.

    Parameters
    ----------
    C, epsilon : (low, high) or float, optional
        In the target's units.
    scoring : str or callable, default="r2"
        Any of scikit-learn's scorers, "mae" or "rmse". Errors are negated: higher is better.
    tol : float, default=1e-3
        The largest KKT violation that counts as converged, relative to the target's spread.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> sorted(SwarmSVR().fit(*load_diabetes(return_X_y=True)).best_params_)
    ['C', 'epsilon', 'gamma']
    """

    task_type = TaskType.REGRESSION
    score = BaseSwarmSearch.score

    epsilon: RangeSpec = None
    scoring: ScoringSpec = "r2"
