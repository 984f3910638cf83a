"""The validation samples of each fold, and how the folds' scores are combined."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxswarm.evaluation.candidate import Setting
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.metrics import Metric, compute_scores
from jaxswarm.runtime.batching import AnyArray, round_to_bucket
from jaxswarm.svm.pairwise import FeatureMatrix

type Split = tuple[np.ndarray, np.ndarray]  # training and validation indices

_MAX_JACKKNIFE_BLOCKS = 10


class ValidationFolds(NamedTuple):
    """Arrays are (folds, t), and padding has zero weight."""

    indices: AnyArray
    y_true: AnyArray
    weights: AnyArray
    # About how much the score rises when a sample's prediction becomes correct, or gains a rank.
    score_sensitivity: AnyArray
    # One row for each score. If the folds are pooled, it is (1 + blocks, folds·t): all samples,
    # then the jackknife replicates, each of which omits one block of folds.
    score_weights: AnyArray

    @property
    def is_pooled(self) -> bool:
        return self.score_weights.shape != self.weights.shape

    def compute_scores(self, metric: Metric, outputs: AnyArray) -> AnyArray:
        """A score for each row of ``score_weights``."""
        y_true, outputs = (
            a.reshape(-1, self.score_weights.shape[1]) for a in (self.y_true, outputs)
        )
        return compute_scores(metric, y_true, outputs, self.score_weights)

    def get_fold_scores(self, scores: np.ndarray) -> np.ndarray:
        """A pooled score is repeated for every fold."""
        return np.full(len(self.indices), scores[0]) if self.is_pooled else scores

    def compute_mean_score(self, scores: np.ndarray) -> float:
        return float(self.get_fold_scores(scores).mean())

    def compute_standard_error(self, scores: np.ndarray) -> float:
        """Of the mean over the folds or, by the jackknife, of the pooled score."""
        values = scores[1:] if self.is_pooled else scores
        if len(values := values[np.isfinite(values)]) < 2:
            return 0.0
        return float(np.sqrt(values.var() * (len(values) - 1) ** (1 if self.is_pooled else -1)))


class FoldTransformer(Protocol):
    """Fits a preprocessor, and then a scaler if ``is_scaled``. It can be pickled."""

    def transform_fold(self, setting: Setting, fold: int, is_scaled: bool) -> tuple[Dataset, Split]:
        """One fold's samples, from a fit on its training rows. Validation rows keep their order."""

    def fit_all_rows(self, setting: Setting, is_scaled: bool) -> tuple[Dataset, Any]:
        """The samples of the refit, and the fitted steps."""


class Preprocessing(NamedTuple):
    """The source of the features, if each fold has its own."""

    transformer: FoldTransformer
    option_counts: Mapping[str, int]  # by parameter name, in the order of a `Setting`
    is_scaled: bool = False
    units: Mapping[str, float] = {}  # of the central setting's C and gamma, if they are relative
    # From a setting and ``is_scaled``, if all folds have the same features and so share a kernel.
    # Every setting must then have the same total variance.
    shared_features: Callable[[Setting, bool], FeatureMatrix] | None = None

    @property
    def central_setting(self) -> Setting:
        return tuple(count // 2 for count in self.option_counts.values())


class CrossValidation(NamedTuple):
    """What candidates are trained on, and how they are scored."""

    dataset: Dataset
    splits: Sequence[Split]
    folds: ValidationFolds
    metric: Metric
    score_scale: float = 1.0  # trials' scores are of order 1; this factor gives the user's units
    # Replaces the metric's scores, on the host, from the folds' decisions (pairs, folds, t).
    custom_scorer: Callable[[ValidationFolds, np.ndarray], np.ndarray] | None = None
    preprocessing: Preprocessing | None = None  # with it, ``dataset`` has no features

    def replace_preprocessing(self, **fields: Any) -> CrossValidation:
        return self._replace(
            preprocessing=self.preprocessing and self.preprocessing._replace(**fields)
        )

    def transform_fold(self, setting: Setting, fold: int) -> tuple[Dataset, Split]:
        assert self.preprocessing is not None
        transformer, is_scaled = self.preprocessing.transformer, self.preprocessing.is_scaled
        dataset, split = transformer.transform_fold(setting, fold, is_scaled)
        return dataset._replace(kernel=self.dataset.kernel), split

    def get_reference_dataset(self) -> Dataset:
        """The samples whose scales determine the default ranges."""
        if self.preprocessing is None:
            return self.dataset
        return self.transform_fold(self.preprocessing.central_setting, 0)[0]

    def replace_dataset(self, **fields: object) -> CrossValidation:
        return self._replace(dataset=self.dataset._replace(**fields))  # type: ignore[arg-type]


def _estimate_sensitivity(metric: Metric, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if metric.is_regression:
        return np.zeros(weights.shape)  # its scores are continuous
    if metric.name == "accuracy":
        return weights / (len(weights) * weights.sum(axis=1, keepdims=True)).clip(1e-300)
    totals = np.bincount(y_true.ravel(), weights.ravel(), metric.class_count).clip(1e-300)
    if metric.name == "balanced_accuracy":
        return weights / (metric.class_count * totals[y_true])
    # A false positive of the rarest class costs about as much as a false negative.
    factors = {"matthews_corrcoef": 2, "average_precision": 1 / 2, "roc_auc": 4 / y_true.shape[1]}
    return factors.get(metric.name, 1) * weights / (metric.class_count * totals.min())


def build_validation_folds(
    targets: np.ndarray,
    sample_weights: np.ndarray,
    splits: Sequence[Split],
    metric: Metric,
    is_pooled: bool = False,
    class_weights: AnyArray = None,
) -> ValidationFolds:
    """``class_weights`` (classes,) enter ``score_weights`` only, and not ``weights``."""
    sizes = np.array([len(test) for _, test in splits])
    is_valid = np.arange(round_to_bucket(int(sizes.max()))) < sizes[:, None]
    indices = np.zeros(is_valid.shape, np.int32)
    indices[is_valid] = np.concatenate([test for _, test in splits])
    y_true, weights = targets[indices], is_valid * sample_weights[indices] / sample_weights.max()
    score_weights = weights if class_weights is None else weights * class_weights[y_true]
    sensitivity = _estimate_sensitivity(metric, y_true, score_weights)
    if is_pooled:
        block_count = min(len(splits), _MAX_JACKKNIFE_BLOCKS)
        is_included = np.arange(len(splits)) % block_count != np.arange(-1, block_count)[:, None]
        score_weights = (is_included[..., None] * score_weights).reshape(1 + block_count, -1)
    return ValidationFolds(indices, y_true, weights, sensitivity, score_weights)


def select_validation_samples(
    folds: ValidationFolds, factors: np.ndarray, metric: Metric
) -> ValidationFolds:
    """``folds`` with their weights multiplied by ``factors`` (folds, t); zero removes a sample."""
    width = round_to_bucket(int(np.count_nonzero(factors, axis=1).max()))
    columns = np.argsort(factors == 0, axis=1, kind="stable")[:, :width]
    kept = np.arange(len(factors))[:, None], columns
    y_true = folds.y_true[kept]
    score_weights = (folds.score_weights.reshape(-1, *factors.shape) * factors)[:, *kept]
    return ValidationFolds(
        folds.indices[kept],
        y_true,
        (folds.weights * factors)[kept],
        _estimate_sensitivity(metric, y_true, score_weights[0]),
        score_weights.reshape(len(folds.score_weights), -1),
    )
