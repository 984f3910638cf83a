"""`ExplanationMixin`: a tuner's attributes that say which columns matter."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from jaxswarm.estimators.base import BaseKernelEstimator
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.errors import InputError
lazy from jaxswarm.evaluation.candidate import Candidate
lazy from jaxswarm.evaluation.dataset import Dataset
lazy from jaxswarm.model_selection import importances
lazy from jaxswarm.model_selection.scoring import CVScorer
lazy from jaxswarm.preprocessing.steps import apply_steps
lazy from jaxswarm.search.config import SearchConfig
lazy from jaxswarm.search.feature_weights import (
    FoldFeatures,
    apply_weights,
    limit_rows,
    select_rows,
    train_svm,
)
lazy from jaxswarm.search.level_plan import MAX_SEARCH_ROWS
lazy from jaxswarm.svm.model import TrainedSVM

_MISSING_ROWS_MESSAGE = (
    "feature_importances_ needs the training rows, which a saved or pickled model does not hold. "
    "Read it once before saving (the command's --importances), and it is saved with the model."
)


class TrainingRecord(NamedTuple):
    """All that is needed to train the selected model on each fold again."""

    folds: Any  # `FoldFeatures`; an annotation here would import the solver
    scorer: Any
    candidate: Any
    config: Any

    def _train_on_subsample(self, dataset: Dataset) -> TrainedSVM:
        dataset = limit_rows(dataset, MAX_SEARCH_ROWS, self.config.seed)
        return train_svm(
            dataset, self.candidate, self.config.evaluator.for_single_fit(), Deadline()
        )

    def train_fold(self, fold: int) -> importances.HeldOutModel:
        cv, weights = self.folds.cv, self.folds.fold_weights[fold]
        if not cv.preprocessing:
            dataset, (train, _) = self.folds.load_fold(fold)
            return importances.HeldOutModel(
                self._train_on_subsample(select_rows(dataset, train)), dataset.features
            )
        transformer, is_scaled = cv.preprocessing.transformer, cv.preprocessing.is_scaled
        inputs = importances.require_columns(transformer.select_inputs())
        dataset, fitted = transformer.fit_rows(self.folds.setting, is_scaled, cv.splits[fold][0])
        features = apply_weights(dataset.features, weights)
        dataset = dataset._replace(features=features, kernel=cv.dataset.kernel)
        steps = [*(step for _, step in fitted.steps), fitted.scaler]
        transform = partial(apply_steps, steps, feature_count=features.shape[1])
        svm = self._train_on_subsample(dataset)
        return importances.HeldOutModel(svm, inputs, lambda X: apply_weights(transform(X), weights))


def record_training(
    folds: FoldFeatures, scorer: CVScorer, candidate: Candidate, config: SearchConfig
) -> TrainingRecord:
    """It shares no array with the caller's ``X``, which may change after the fit."""
    cv = folds.cv._replace(custom_scorer=None).replace_dataset(y=folds.cv.dataset.y.copy())
    if cv.preprocessing:
        transformer: Any = cv.preprocessing.transformer
        cv = cv.replace_preprocessing(transformer=transformer.detach())
    elif cv.dataset.features is scorer.dataset.features and not cv.dataset.is_sparse:
        cv = cv.replace_dataset(features=cv.dataset.features.copy())
    folds, scorer = folds._replace(cv=cv, refit=None), scorer._replace(dataset=cv.dataset)
    return TrainingRecord(folds, scorer, candidate, config)


class ImportanceCache:
    """The importances, or until they are requested, the training data. No pickle holds the data."""

    def __init__(self, values: np.ndarray | None) -> None:
        self.values = values
        self.record: TrainingRecord | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ImportanceCache, (self.values,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def compute(self, widths: np.ndarray) -> np.ndarray:
        if (record := self.record) is not None:
            models = list(map(record.train_fold, range(len(record.folds.fold_weights))))
            seed = record.config.seed
            self.values = importances.compute_fold_importances(models, record.scorer, widths, seed)
            self.record = None
        if self.values is None:
            raise AttributeError(_MISSING_ROWS_MESSAGE)
        return self.values.copy()


class ExplanationMixin(BaseKernelEstimator):
    _importances = ImportanceCache(None)

    def __dir__(self) -> list[str]:
        """As scikit-learn's, which reads each attribute, but it computes no importances."""
        pending = "feature_importances_" if self._importances.values is None else None
        return [name for name in object.__dir__(self) if name != pending and hasattr(self, name)]

    def _require_features(self, attribute: str) -> None:
        if self.model_.svm.kernel.spec.is_precomputed:
            raise AttributeError(f"A precomputed kernel has no features, and so no {attribute}.")

    @property
    def feature_weights_(self) -> np.ndarray:
        """The factor of each scaled column in the kernel; all 1 for a single gamma.

        With a ``preprocessor``, there is one for each of its output features.
        """
        self._require_features("feature_weights_")
        model = self.model_
        weights = model.scaler.weights_ if model.scaler else None
        if weights is None:
            weights = np.ones(model.svm.support_vectors.shape[1])
        if model.encoder is None:
            return weights.copy()
        widths = model.encoder.widths  # 0 for a column that is left out
        return np.append(weights, 0)[np.where(widths, np.cumsum(widths) - 1, -1)]

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of ``X``, the fall in the out-of-fold score when it is shuffled.

        The first access trains the selected model on each fold. See docs/features.md.
        """
        self._require_features("feature_importances_")
        encoder, column_count = self.model_.encoder, getattr(self, "n_features_in_", 0)
        widths = encoder.widths if encoder else np.ones(column_count, int)
        try:
            return self._importances.compute(widths)
        except InputError as error:
            if error.api_names != ("feature_importances_",):
                raise
            raise AttributeError(str(error)) from error

    @property
    def coef_(self) -> np.ndarray:
        """A linear kernel's coefficients, of shape (n_class_pairs, n_features).

        If ``scaled_``, they apply to the standardised columns, so their sizes are comparable.
        """
        model, coefficients = self.model_, self._get_svm_estimator().coef_
        if model.preprocessors or (model.encoder and np.any(model.encoder.widths != 1)):
            raise AttributeError(
                "The SVM's features are not the columns of X, so there is no coef_. Use "
                "feature_importances_, or best_estimator_[-1].coef_."
            )
        return coefficients * self.feature_weights_
