"""What `SwarmSVC` and `SwarmSVR` share: validate, run the search, and set the fitted attributes."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data
lazy from sklearn.pipeline import Pipeline

from jaxswarm.estimators.explanations import ExplanationMixin, ImportanceCache, record_training
from jaxswarm.estimators.fitted_model import FittedModel
from jaxswarm.estimators.svm import SVC, SVR
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.formats.atomic import FilePath
from jaxswarm.model_selection import parameters, scorers
from jaxswarm.model_selection.calibration import Calibration
from jaxswarm.model_selection.inputs import validate_dataset, validate_raw_dataset
from jaxswarm.model_selection.parameters import RangeSpec
from jaxswarm.preprocessing.arrays import MatrixLike, is_dataframe
from jaxswarm.preprocessing.feature_range import measure_feature_range
from jaxswarm.preprocessing.scaling import FeatureScaler, fit_scaler
from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.runtime.deadline import Deadline, retry_on_interrupt
from jaxswarm.runtime.devices import DeviceSpec
from jaxswarm.runtime.diagnostics import emit_warnings
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import require_number
lazy from jaxswarm.estimators import weighting
lazy from jaxswarm.estimators.progress import open_progress
lazy from jaxswarm.estimators.search_setup import make_search_config, open_checkpoint
lazy from jaxswarm.model_selection import cv_results
lazy from jaxswarm.model_selection.copies import count_copies, mark_copies
lazy from jaxswarm.model_selection.diagnostics import compute_class_recall, diagnose_search
lazy from jaxswarm.model_selection.fold_preprocessor import attach_preprocessor
lazy from jaxswarm.model_selection.scoring import CVScorer, prepare_cross_validation
lazy from jaxswarm.model_selection.settings import make_setting_space
lazy from jaxswarm.model_selection.thresholds import calibrate_for_metric
lazy from jaxswarm.runtime.parallel import resolve_workers
lazy from jaxswarm.search.config import SearchConfig
lazy from jaxswarm.search.run import SearchResult, run_search
lazy from jaxswarm.search.strategies import Progress

# An alias is evaluated lazily, whereas a field's annotation would import the solver.
type ProgressCallback = Callable[[Progress], None]


@dataclass(kw_only=True, repr=False, eq=False)
class BaseSwarmSearch(ExplanationMixin):
    """`SwarmSVC` describes the parameters."""

    # Groups that a meta-estimator routes must reach the folds, or they would leak unnoticed.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "sample_weight": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"sample_weight": True}

    kernel: parameters.KernelLike | Literal["auto"] = "rbf"
    C: RangeSpec = None
    gamma: RangeSpec | parameters.GammaRule = None
    degree: RangeSpec = None
    coef0: RangeSpec = None
    preprocessor: parameters.PreprocessorSpec = None
    preprocessor_params: Mapping[str, parameters.OptionsSpec] | None = None
    feature_weights: Literal["learn"] | None = None
    feature_blocks: Mapping[str, ArrayLike | slice] | None = None
    cv: parameters.CVSpec = 5
    scoring: parameters.ScoringSpec = None
    selection: Literal["best", "one_se"] = "best"
    scale: bool | Literal["auto"] = "auto"
    search: Literal["swarm", "grid", "random"] | parameters.GridSpec = "swarm"
    preset: Literal["default", "constriction", "classic"] = "default"
    n_particles: int | None = None
    max_iter: int | None = None
    patience: int | None = None
    inertia: float | Callable[[ArrayLike], ArrayLike] | None = None
    c1: float | None = None
    c2: float | None = None
    time_limit: float | None = None
    memory_limit: float | None = None
    tol: float = 1e-3
    device: DeviceSpec = None
    n_jobs: int | None = None
    random_state: parameters.RandomStateSpec = 0
    verbose: int = 0
    callback: ProgressCallback | None = None

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Search the hyperparameters, and refit the selected ones on all samples.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            A DataFrame may have text columns and missing values. With a ``preprocessor``, it is
            any input that the preprocessor takes.
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Samples with the same value stay in the same fold.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each sample's C, and weights the scores. Zero excludes the sample.
        checkpoint : str or path-like, optional
            A file from which the same call resumes the search. See docs/models.md.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the data or a parameter is invalid, the search exceeds ``memory_limit``, or the
            checkpoint belongs to another search.
        ConnectionError
            If a Dask cluster is unreachable, or loses a job.
        KeyboardInterrupt
            On Ctrl-C, after the best model so far has been fitted.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from jaxswarm import SwarmSVC
        >>> SwarmSVC().fit(*load_iris(return_X_y=True)).best_score_ > 0.9
        True
        """
        limit = None if self.time_limit is None else require_number("time_limit", self.time_limit)
        deadline, workers = Deadline.from_timeout(limit), resolve_workers(self.n_jobs)
        config = make_search_config(self, workers)
        settings = make_setting_space(self.preprocessor, self.preprocessor_params, config)
        dataset, encoder = self._validate_training_data(X, y, sample_weight, config)
        plan = weighting.make_weighting(self, config, encoder)
        with scorers.ignore_undefined_metrics(self.scoring):
            options, seed = self.scoring_options, config.seed
            cv, scorer = prepare_cross_validation(self.cv, options, X, dataset, groups, seed)
            if settings:
                cv = attach_preprocessor(cv, settings, X, groups, config.evaluator.memory_limit)
            may_scale = config.scale and not (dataset.kernel.is_precomputed or settings)
            scaling = fit_scaler(dataset.features, config.kernels) if may_scale else (None, None)
            scaler, standardized = scaling
            store = None
            if checkpoint:
                store = open_checkpoint(self, checkpoint, cv, scorer, seed, plan.block_ids)
            history: list[tuple[float, str, float]] = []
            with store or nullcontext(), open_progress(self, history) as report:
                search = partial(run_search, workers=workers, callback=report)
                weighted = weighting.run_weighted_search(
                    plan, settings, search, cv, standardized, config, deadline, store
                )
                steps = encoder, scaler if (result := weighted.result).is_scaled else None
                finish = partial(self._finish_fit, weighted, config, scorer, steps, history)
                _, deadline = retry_on_interrupt(finish, result.deadline)
                if store and result.is_complete and not deadline.is_interrupted:
                    store.remove()
        write_failures = store.diagnostics if store else []
        self.diagnosis_ += write_failures
        emit_warnings(write_failures if deadline.is_interrupted else self.diagnosis_)
        if deadline.is_interrupted:
            raise KeyboardInterrupt
        return self

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Score the refitted model by ``scoring``, as in the search.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from jaxswarm import SwarmSVC
        >>> X, y = load_iris(return_X_y=True)
        >>> SwarmSVC().fit(X, y).score(X, y) > 0.9
        True
        """
        check_is_fitted(self, "metric_")
        classes = getattr(self, "classes_", None)
        if sample_weight is None and scorers.is_plain_target(self.metric_, np.asarray(y), classes):
            return scorers.compute_plain_score(str(self.metric_), np.asarray(y), self.predict(X))
        return scorers.call_scorer(self.scorer_, self, X, y, sample_weight)

    @property
    def scoring_options(self) -> scorers.ScoringOptions:
        """The parameters that determine the score, which `nested_score` applies to outer folds."""
        return scorers.ScoringOptions(self.scoring)

    @property
    def best_estimator_(self) -> Pipeline:
        """The refitted steps. Built on access, since `sklearn.pipeline` is slow to import."""
        check_is_fitted(self, "device_")
        return Pipeline(self._steps)

    @property
    def scaled_(self) -> bool:
        """Whether the features are standardised."""
        scaler = self.model_.scaler
        return scaler is not None and scaler.var_ is not None

    @property
    def scorer_(self) -> Callable[..., float]:
        """The scorer that `score` calls."""
        check_is_fitted(self, "metric_")
        if custom_scorer := getattr(self, "_custom_scorer", None):
            return custom_scorer
        if self.metric_ is None:
            raise AttributeError("A callable scorer is not saved. Call it on the model itself.")
        class_weight = getattr(self._get_svm_estimator(), "class_weight", None)
        return scorers.make_named_scorer(self.metric_, self.pos_label_, class_weight)

    def _get_svm_estimator(self) -> Any:
        return self._steps[-1][1]

    def _get_model(self) -> FittedModel:
        steps = {k: step for k, step in self._steps if not isinstance(step, str)}
        has_preprocessor = "preprocessor" in dict(self._steps)
        return self._get_svm_estimator().model_._replace(
            preprocessors=[step for _, step in self._steps[:-2]] if has_preprocessor else (),
            encoder=None if has_preprocessor else steps.get("encode"),
            scaler=steps.get("scale"),
            calibration=self._calibration,
            feature_range=self._feature_range,
        )

    def _validate_training_data(
        self, X: Any, y: Any, sample_weight: Any, config: SearchConfig
    ) -> tuple[Dataset, TableEncoder | None]:
        """The dataset with its copies marked, and a DataFrame's encoder."""
        kernel, encoder, features = config.kernels[-1], None, X
        is_raw = self.preprocessor is not None
        if is_dataframe(X) and not (kernel.is_precomputed or is_raw):
            encoder = TableEncoder().set_output(transform="default").fit(X, y, sample_weight)
            features = encoder.transform_unchecked(X)
        weights = sample_weight, self.scoring_options.fixed_class_weight
        if is_raw:
            dataset = validate_raw_dataset(X, y, self.task_type, *weights)._replace(kernel=kernel)
            self.__dict__.pop("n_features_in_", None)  # a list of texts sets none
        else:
            dataset = validate_dataset(features, y, kernel, self.task_type, *weights, self)
        if encoder or is_raw:
            validate_data(self, X, skip_check_array=True)
        if "weight" in config.ranges and dataset.class_count > 2:
            raise InputError(
                "class_weight can be tuned only for two classes, and there are "
                f"{dataset.class_count}. Use class_weight='balanced', or a weight for each label.",
                "class_weight",
            )
        return mark_copies(dataset, X if encoder or is_raw else None), encoder

    def _build_steps(self, result: SearchResult, encoder: Any, scaler: Any) -> list[Any]:
        dataset, class_weight = result.refit_dataset, self.scoring_options.fixed_class_weight
        svm = SVR() if dataset.is_regression else SVC(class_weight=class_weight)
        tol = self.tol * max(dataset.target_scale, 1)
        kernel = self.kernel if dataset.kernel.is_callable else dataset.kernel.name
        svm.set_params(kernel=kernel, tol=tol, device=self.device)
        params = {k: v for k, v in self.best_params_.items() if "__" not in k}
        svm.set_params(**params)._set_fitted_attributes(result.refit, dataset)
        steps = [("scale", scaler or "passthrough"), (type(svm).__name__.lower(), svm)]
        if result.fitted_preprocessor:
            return result.fitted_preprocessor.steps + steps
        if hasattr(self, "feature_names_in_"):
            (encoder or scaler or svm).feature_names_in_ = self.feature_names_in_
        return [("encode", encoder)] * bool(encoder) + steps

    def _finish_fit(
        self,
        weighted: weighting.WeightedSearch,
        config: SearchConfig,
        scorer: CVScorer,
        steps: tuple[TableEncoder | None, FeatureScaler | None],
        history: list[Any],
        deadline: Deadline,
    ) -> None:
        result, folds, weights, param_getters = weighted
        candidate = result.selected.selected_trial.absolute_candidate
        self._importances = ImportanceCache(None)
        if not result.selected.kernel.is_precomputed:
            self._importances.record = record_training(folds, scorer, candidate, config)
        cv, search, trial = result.cv, result.selected.search, result.selected.selected_trial
        scorer = scorer._replace(folds=cv.folds)  # the last level may be a subsample
        self._calibration: Calibration | None = None
        predictions, baseline = trial.predictions, scorer.compute_baseline()
        if result.decisions is not None:
            weight = trial.candidate.weight
            self._calibration, predictions = calibrate_for_metric(scorer, result.decisions, weight)
        if not cv.dataset.is_regression:
            self.classes_ = cv.dataset.classes
            self.class_recall_ = compute_class_recall(predictions, cv.folds, len(self.classes_))
        self.cv_results_ = cv_results.build_cv_results(result, config, param_getters)
        self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
        self.best_params_ = dict(self.cv_results_["params"][self.best_index_])
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        (encoder, scaler), unscaled = steps, scorer.dataset
        if result.fitted_preprocessor:
            _, scaler, unscaled = result.fitted_preprocessor
        scaler = scaler if weights is None else weighting.fold_into_scaler(scaler, weights)
        self._steps = self._build_steps(result, encoder, scaler)
        self._feature_range = measure_feature_range(unscaled, scaler.scale_ if scaler else 1)
        self.metric_, self._custom_scorer = scorer.metric_name, scorer.custom_scorer
        self.pos_label_, self.baseline_score_ = scorer.pos_label, baseline.score
        self.held_out_ = cv_results.build_held_out_table(cv, predictions)
        self.paths_, keys = cv_results.build_paths(result), ("seconds", "kernel", "best_score")
        self.history_ = {key: np.array([row[i] for row in history]) for i, key in enumerate(keys)}
        self.n_evaluations_, self.n_splits_ = len(self.cv_results_["params"]), len(cv.splits)
        self.n_iter_, self.n_copies_ = search.generation_count, count_copies(cv.dataset.copy_ids)
        self.stop_reason_ = "interrupted" if deadline.is_interrupted else search.stop_reason
        self.pooled_, self.refit_time_ = cv.folds.is_pooled, result.refit_seconds
        self.n_samples_fit_ = result.refit.row_count
        self.source_: dict[str, Any] | None = None
        self.device_ = result.device_name
        self.diagnosis_ = list(diagnose_search(result, predictions, baseline))
