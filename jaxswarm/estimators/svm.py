"""`SVC` and `SVR`: a single fit at fixed hyperparameters."""

import math
import sys
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from jaxswarm.estimators.base import BaseKernelEstimator
from jaxswarm.estimators.fitted_model import FittedModel, transform_features
from jaxswarm.evaluation.candidate import Candidate, get_parameter_names
from jaxswarm.evaluation.dataset import Dataset, TaskType
from jaxswarm.model_selection import parameters
from jaxswarm.model_selection.inputs import validate_dataset
from jaxswarm.preprocessing.arrays import MatrixLike
from jaxswarm.preprocessing.feature_range import measure_feature_range
from jaxswarm.runtime.devices import DeviceSpec
from jaxswarm.runtime.diagnostics import Diagnostic, emit_warnings
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import (
    require_boolean,
    require_choice,
    require_integer,
    require_number,
    require_seed,
)
from jaxswarm.svm.kernel import KERNELS, Kernel
from jaxswarm.svm.model import TrainedSVM
lazy from jaxswarm.evaluation.evaluator import EvaluatorConfig
lazy from jaxswarm.evaluation.refit import FitResult, fit_candidate
lazy from jaxswarm.evaluation.trial import SolverStatus
lazy from jaxswarm.search.default_ranges import compute_gamma
lazy from jaxswarm.search.hard_margin import fit_hard_margin

# For targets of a larger scale, float64 could not reach tol in their own units.
_MAX_ABSOLUTE_SCALE = 1e6


@dataclass(repr=False, eq=False)
class BaseSVM(BaseKernelEstimator):
    C: float = 1.0
    gamma: float | parameters.GammaRule = "scale"
    _: KW_ONLY
    kernel: parameters.KernelLike = "rbf"
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool | int = False
    memory_limit: float | None = None
    device: DeviceSpec = None

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For a precomputed kernel, of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each sample's C. Zero excludes the sample.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the data or a parameter is invalid, or the fit exceeds ``memory_limit``.

        Examples
        --------
        >>> SVC(kernel="linear").fit([[0], [1], [4], [5]], [0, 0, 1, 1]).support_.tolist()
        [1, 2]
        """
        kernel = parameters.resolve_kernel(self.kernel)
        tol = require_number("tol", self.tol)
        max_steps = math.inf if self.max_iter == -1 else require_integer("max_iter", self.max_iter)
        self._validate_options()
        class_weight = getattr(self, "class_weight", None)
        dataset = validate_dataset(X, y, kernel, self.task_type, sample_weight, class_weight, self)
        config = EvaluatorConfig(
            tol=tol / min(max(dataset.target_scale, 1), _MAX_ABSOLUTE_SCALE),
            device=self.device,
            memory_limit=parameters.require_memory_limit(self.memory_limit),
            max_steps=max_steps,
        )
        train = fit_hard_margin if self._has_hard_margin else fit_candidate
        fit = train(dataset, self._make_candidate(dataset), config)
        self._feature_range = measure_feature_range(dataset)
        self._set_fitted_attributes(fit, dataset)
        if self.verbose:
            print(
                f"[{type(self).__name__} on {self.device_}] {np.sum(self.n_iter_):,} steps, KKT "
                f"violation {self.kkt_violation_:.3g}, {len(self.support_):,} support vectors",
                file=sys.stderr,
            )
        return self

    @property
    def _has_hard_margin(self) -> bool:
        return isinstance(self.C, Real) and math.inf == self.C

    def _validate_options(self) -> None:
        """The parameters that do not affect the training."""
        require_boolean("shrinking", self.shrinking)
        require_number("cache_size", self.cache_size)
        if not isinstance(self.verbose, bool | np.bool_):
            require_integer("verbose", self.verbose, minimum=0)

    def _make_candidate(self, dataset: Dataset) -> Candidate:
        names = get_parameter_names(dataset.kernel, dataset.is_regression)
        values = {name: getattr(self, name) for name in names}
        if isinstance(rule := values.get("gamma"), str):
            values["gamma"] = compute_gamma(parameters.require_gamma_rule(rule), dataset)
        if self._has_hard_margin:
            values["C"] = 1.0  # `fit_hard_margin` replaces it
        values = {k: parameters.require_hyperparameter(k, v) for k, v in values.items()}
        return Candidate(**values)

    def _set_fitted_attributes(self, fit: FitResult, dataset: Dataset) -> Self:
        trial, is_precomputed = fit.trial, dataset.kernel.is_precomputed
        if trial.kkt_violation == math.inf or not np.isfinite(fit.intercepts).all():
            remedy = "Scale the features, or lower C, gamma or degree."
            raise InputError(f"{self!r} overflowed, and so did not converge. {remedy}")
        self.n_features_in_ = len(dataset.y) if is_precomputed else dataset.features.shape[1]
        self.shape_fit_, self.n_support_ = (len(dataset.y), self.n_features_in_), fit.support_counts
        self.support_ = dataset.sample_indices[fit.support_indices].astype(np.int32)
        vectors = np.empty((0, 0)) if is_precomputed else dataset.features[fit.support_indices]
        self.support_vectors_, self.dual_coef_ = vectors, self._sign * fit.coefficients
        self.intercept_ = self._sign * fit.intercepts
        self.gamma_, steps = trial.candidate.gamma, np.maximum(trial.steps, 1)
        self.n_iter_ = steps.item() if dataset.is_regression else steps
        if not dataset.is_regression:
            self.classes_, self.class_weight_ = dataset.classes, fit.class_weights
        self.fit_status_ = int(trial.status)
        self.kkt_violation_ = dataset.target_scale * trial.kkt_violation
        self.kernel_: Any = (dataset.kernel.name, *map(float, trial.candidate.kernel_params))
        self._build_svm()
        self.device_ = fit.device_name
        if trial.status == SolverStatus.STEP_LIMIT:
            diagnostic = Diagnostic(
                "step_limit",
                "{estimator} did not converge (step_limit): its KKT violation is {violation:.3g}, "
                "above tol={tol:g}. Scale the features, lower C or raise tol.",
                "tol",
                category=ConvergenceWarning,
                estimator=repr(self),
                violation=self.kkt_violation_,
                tol=self.tol,
            )
            emit_warnings([diagnostic])
        return self

    @property
    def _sign(self) -> int:
        """With two classes, scikit-learn's positive class is the second; LIBSVM's is the first."""
        return -1 if len(self.n_support_) == 2 else 1

    def _build_svm(self) -> None:
        name, *values = self.kernel_
        spec = parameters.resolve_kernel(self.kernel if KERNELS[name].is_callable else name)
        self._svm = TrainedSVM(
            Kernel(spec, *map(np.float64, values)),
            *(self.support_, self.support_vectors_, self.n_support_),
            *(self._sign * self.dual_coef_, self._sign * self.intercept_),
        )

    def _get_model(self) -> FittedModel:
        classes = getattr(self, "classes_", None)
        model = FittedModel(self._svm, classes, self.device, self._feature_range)
        if getattr(self, "break_ties", False) and len(self.n_support_) > 2:
            return model._replace(breaks_ties=True)
        return model

    @property
    def coef_(self) -> np.ndarray:
        """The linear kernel's feature weights, of shape (n_class_pairs, n_features)."""
        if not (svm := self.model_.svm).kernel.spec.has_primal_weights:
            raise AttributeError("coef_ exists only for the linear kernel.")
        return self._sign * svm.linear_weights


@dataclass(repr=False, eq=False, kw_only=True)
class SVC(ClassifierMixin, BaseSVM):
    """Soft-margin support vector classifier, trained by accelerated projected gradient.

    More than two classes are handled one-vs-one. Features are not scaled.

    Parameters
    ----------
    C, gamma, degree, coef0, class_weight, decision_function_shape, break_ties
        As in scikit-learn's SVC, with the same defaults. ``degree`` is at most 15. ``C=inf`` is a
        hard margin, and an error if the classes are not separable.
    kernel : {"rbf", "linear", "poly", "laplacian", "tanimoto", "precomputed"} or callable
        By default "rbf". A callable maps samples (X, Y) to a matrix of shape (len(X), len(Y)).
    tol : float, default=1e-3
        The largest KKT violation that counts as converged.
    max_iter : int, default=-1
        The most solver steps for each class pair, rounded up to a multiple of five. With -1, only
        the solver's own limit applies.
    verbose : bool or int, default=False
        Print the solver's result to standard error.
    shrinking, cache_size, random_state
        Accepted as in scikit-learn, but without effect: the solver is deterministic, selects its
        own working sets, and has no kernel cache.
    memory_limit : int, optional
        The most bytes that the fit's arrays may take.
    device : "cpu", "cuda", "cuda:N" or jax.Device, optional
        By default, JAX's default device.

    Attributes
    ----------
    classes_, class_weight_, coef_, dual_coef_, intercept_, n_iter_, n_support_, shape_fit_
    support_, support_vectors_
        As in scikit-learn. After a fit on a wide sparse matrix, ``support_vectors_`` is sparse.
    fit_status_ : int
        0 converged, 1 reached the step limit, 2 reached a search's time limit. Any but 0 warns.
    kkt_violation_ : float
        The largest over the class pairs, computed in float64.
    gamma_, kernel_, device_
        The gamma, the tuple (name, gamma, degree, coef0) and the device that the fit used.

    Examples
    --------
    >>> SVC(C=10).fit([[0], [1], [4], [5]], ["low", "low", "high", "high"]).predict([[3.5]])
    array(['high'], dtype='<U4')
    """

    task_type = TaskType.CLASSIFICATION

    class_weight: parameters.ClassWeightSpec = None
    decision_function_shape: Literal["ovr", "ovo"] = "ovr"
    break_ties: bool = False
    random_state: parameters.RandomStateSpec = None

    def _validate_options(self) -> None:
        super()._validate_options()
        require_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        require_boolean("break_ties", self.break_ties)
        if not isinstance(self.random_state, np.random.RandomState | None):
            require_seed("random_state", self.random_state)

    def predict(self, X: MatrixLike) -> np.ndarray:
        if self.break_ties and self.decision_function_shape == "ovo":
            message = "break_ties must be False when decision_function_shape is 'ovo'."
            raise InputError(message, "break_ties", "decision_function_shape")
        return super().predict(X)

    predict.__doc__ = BaseKernelEstimator.predict.__doc__

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Compute decision values.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_class_pairs)
            For two classes, one value that is positive for ``classes_[1]``. A calibrated
            `SwarmSVC` returns log odds or log probabilities, less the thresholds.

        Examples
        --------
        >>> model = SVC(kernel="linear").fit([[0], [1], [3], [4]], [0, 0, 1, 1])
        >>> model.decision_function([[1], [3]]).round(2)
        array([-1.,  1.])
        """
        features = transform_features(self, model := self.model_, X)
        svc = self._get_svm_estimator()  # `SwarmSVC` shares this method
        return model.compute_decision_values(features, svc.decision_function_shape)


@dataclass(repr=False, eq=False, kw_only=True)
class SVR(RegressorMixin, BaseSVM):
    """Epsilon-insensitive support vector regression.

    Parameters and fitted attributes are as in scikit-learn's SVR. Nothing is scaled.

    Parameters
    ----------
    C, epsilon : float, default=1.0 and 0.1
        In the target's units. Errors up to ``epsilon`` cost nothing; ``C=inf`` allows no other.
    tol : float, default=1e-3
        In the target's units too. It shrinks in proportion to a target whose spread is below 1,
        and grows with one whose spread exceeds a million.
    gamma, kernel, degree, coef0, max_iter, shrinking, cache_size, verbose, memory_limit, device
        As in `SVC`, which also describes the attributes.

    Examples
    --------
    >>> SVR(C=100, kernel="linear", epsilon=0).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(2)
    array([[2.]])
    """

    task_type = TaskType.REGRESSION

    epsilon: float = 0.1
