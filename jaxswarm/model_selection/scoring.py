"""`CVScorer`: scores on the host, and whether folds are scored separately or pooled."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing, indexable

from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.folds import (
    CrossValidation,
    Split,
    ValidationFolds,
    build_validation_folds,
)
from jaxswarm.evaluation.metrics import Metric
from jaxswarm.model_selection import scorers
from jaxswarm.model_selection.calibration import Calibration, compute_log_probs, fit_calibration
from jaxswarm.model_selection.parameters import CVSpec
from jaxswarm.model_selection.scorers import ScoringOptions
from jaxswarm.model_selection.splits import encode_groups, make_splits, rebalance_splits
from jaxswarm.runtime.diagnostics import Diagnostic, emit_warnings
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.svm.pairs import (
    compute_ovr_scores,
    encode_pair_signs,
    get_class_pairs,
    predict_by_vote,
)

# The power of the target's scale in each metric's unit.
_SCALE_POWERS = {
    "neg_mean_absolute_error": 1,
    "neg_root_mean_squared_error": 1,
    "neg_mean_squared_error": 2,
}


# By response method, a function that returns its result on all validation samples, (folds·t, …).
type Responses = dict[str, Callable[[], np.ndarray]]


class CachedResponseEstimator(BaseEstimator):
    """Presents ``responses`` at ``indices`` to a scorer, as a fitted model's responses to ``X``."""

    def __init__(self, responses: Responses, indices: np.ndarray, X: Any, classes_: np.ndarray):
        self.responses, self.indices, self.X, self.classes_ = responses, indices, X, classes_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if len(self.classes_) else "regressor"
        return tags

    def __getattr__(self, name: str) -> Callable[[Any], np.ndarray]:
        if name not in vars(self).get("responses", ()):
            raise AttributeError(f"a scorer can use the model's response methods, but not {name!r}")

        def get_response(X: Any) -> np.ndarray:
            if X is not self.X:
                raise InputError(f"a scorer must pass its argument X to {name} unchanged")
            return self.responses[name]()[self.indices]

        get_response.__name__ = name  # scikit-learn identifies the response method by it
        return get_response


class Baseline(NamedTuple):
    description: str  # of the best constant prediction
    scores: np.ndarray
    score: float


class CVScorer(NamedTuple):
    """Scores responses on the validation folds, in the user's units."""

    dataset: Dataset
    X: Any  # the caller's, for a custom scorer
    folds: ValidationFolds
    metric: Metric
    metric_name: str | None  # None for a callable
    custom_scorer: Any  # one of scikit-learn's scorers, which replaces ``metric``
    is_calibrated: bool

    @property
    def pos_label(self) -> Any:
        """The metric's positive class, if it has one."""
        if self.metric.class_count == 2 and self.metric_name in scorers.POSITIVE_CLASS_METRICS:
            return self.dataset.get_label(self.metric.positive_class)
        return None

    @property
    def metric_scale(self) -> float:
        return self.dataset.target_scale ** _SCALE_POWERS.get(self.metric.name, 0)

    def calibrate(self, decisions: np.ndarray) -> tuple[Calibration, np.ndarray]:
        """A calibration fitted to ``decisions`` (pairs, folds, t), and their log probabilities."""
        flat, count = decisions.reshape(len(decisions), -1), self.dataset.class_count
        fitted = fit_calibration(flat, self.folds.y_true.ravel(), self.folds.weights.ravel(), count)
        return fitted, compute_log_probs(flat, fitted)

    def make_responses(self, decisions: np.ndarray) -> Responses:
        """A model's responses, from its ``decisions`` (pairs, folds, t) alone."""
        flat, dataset = decisions.reshape(len(decisions), -1), self.dataset
        if dataset.is_regression:
            return {"predict": lambda: dataset.decode_targets(flat[0])}
        responses = {
            "predict": lambda: dataset.classes[predict_by_vote(flat, dataset.class_count)],
            "decision_function": lambda: compute_ovr_scores(flat, dataset.class_count),
        }
        if self.is_calibrated:
            responses["predict_proba"] = lambda: np.exp(self.calibrate(decisions)[1])
        return {method: cache(response) for method, response in responses.items()}

    def score_responses(self, responses: Responses, strict: bool = False) -> np.ndarray:
        """A score for each row of ``score_weights``; NaN if a scorer fails, unless ``strict``."""
        dataset, weights = self.dataset, self.folds.score_weights
        if self.custom_scorer is not None:
            flat = np.arange(self.folds.indices.size).reshape(-1, weights.shape[1])
            rows = zip(np.broadcast_to(flat, weights.shape), weights, strict=True)
            return np.array([self._call_scorer(responses, i[w > 0], strict) for i, w in rows])
        outputs = responses["decision_function" if self.metric.is_ranking else "predict"]()
        if dataset.is_regression:
            outputs = (outputs - dataset.target_offset) / dataset.target_scale
        elif not self.metric.is_ranking:
            outputs = np.searchsorted(dataset.classes, outputs)
        return self.metric_scale * self.folds.compute_scores(self.metric, outputs)

    def score_decisions(self, decisions: np.ndarray) -> np.ndarray:
        return self.score_responses(self.make_responses(decisions))

    def score_folds(
        self, folds: ValidationFolds, decisions: np.ndarray, scale: float
    ) -> np.ndarray:
        """For a search, whose ``folds`` may be a subsample of the scorer's."""
        return self._replace(folds=folds).score_decisions(decisions) / scale

    def _call_scorer(self, responses: Responses, positions: np.ndarray, strict: bool) -> float:
        dataset, indices = self.dataset, self.folds.indices.ravel()[positions]
        X = _safe_indexing(self.X, dataset.sample_indices[indices])
        y = dataset.y[dataset.sample_indices[indices]]
        weights = dataset.weights[indices] if dataset.is_weighted else None
        estimator = CachedResponseEstimator(responses, positions, X, dataset.classes)
        try:
            return scorers.call_scorer(self.custom_scorer, estimator, X, y, weights)
        except ValueError:
            if strict:
                raise
            return math.nan

    def compute_baseline(self) -> Baseline:
        baselines = []
        for description, decisions in self.make_constant_decisions().items():
            scores = self.score_decisions(decisions)
            baselines.append(Baseline(description, scores, self.folds.compute_mean_score(scores)))
        return max(baselines, key=lambda baseline: np.nan_to_num(baseline.score, nan=-np.inf))

    def make_constant_decisions(self) -> dict[str, np.ndarray]:
        """The decision values of the models that ignore the features, by what they predict."""
        dataset, folds = self.dataset, self.folds
        if dataset.is_regression:
            mean = np.average(dataset.targets, weights=dataset.weights)
            constants = {"the mean": np.array([mean]), "the median": np.zeros(1)}
        else:
            # As the metric counts them, which may be with class weights.
            weights = folds.score_weights[0] if folds.is_pooled else folds.score_weights.ravel()
            totals = np.bincount(folds.y_true.ravel(), weights, dataset.class_count)
            ranks = np.argsort(np.argsort(-totals, kind="stable"))
            first, second = get_class_pairs(len(ranks))
            constants = {"the majority class": np.sign(ranks[second] - ranks[first]) * 1.0}
            if len(ranks) == 2:
                constants["the minority class"] = -constants["the majority class"]
        ones = np.ones(folds.indices.shape)
        return {name: values[:, None, None] * ones for name, values in constants.items()}

    def make_perfect_decisions(self) -> np.ndarray:
        y_true, count = self.folds.y_true, self.metric.class_count
        return y_true[None] if self.metric.is_regression else encode_pair_signs(y_true, count)

    def compute_signature(self) -> str:
        """A custom scorer's values on fixed noisy decisions, which distinguish two lambdas."""
        if self.custom_scorer is None:
            return ""
        perfect, rng = self.make_perfect_decisions(), np.random.default_rng(0)
        noisy = (perfect + spread * rng.normal(size=perfect.shape) for spread in (0.1, 1, 3))
        scores = np.ravel([self.score_decisions(decisions) for decisions in noisy])
        return " ".join(f"{score:.5g}" for score in scores)


def _find_degenerate_fold(scorer: CVScorer) -> str | None:
    """Why some fold or, if they are pooled, their union is too uniform for most metrics."""
    folds, is_valid = scorer.folds, scorer.folds.weights > 0
    by_fold = map(np.extract, is_valid, folds.y_true, strict=True)
    for y_true in [folds.y_true[is_valid]] if folds.is_pooled else by_fold:
        if scorer.metric.is_regression:
            if y_true.min() == y_true.max():
                return "the held-out targets are all the same"
        elif not (counts := np.bincount(y_true, minlength=scorer.metric.class_count)).all():
            return f"no held-out row is of class {scorer.dataset.get_label(counts.argmin())!r}"
    return None


def _probe_custom_scorer(scorer: CVScorer) -> str | None:
    """Score a good model, which shows what the samples themselves leave undefined."""
    decisions, folds = scorer.make_perfect_decisions(), scorer.folds
    if scorer.metric.is_regression:
        decisions = (scorer.make_constant_decisions()["the mean"] + decisions) / 2
    if folds.is_pooled:
        folds = folds._replace(score_weights=folds.score_weights[:1])
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            responses = scorer.make_responses(decisions)
            scores = scorer._replace(folds=folds).score_responses(responses, strict=True)
    except (ValueError, AttributeError, TypeError) as error:
        remedy = " Set calibrate=True." if "predict_proba" in str(error) else ""
        message = f"The scorer failed: {str(error).rstrip('.')}.{remedy}"
        raise InputError(message, "calibrate", code=ErrorCode.UNDEFINED_SCORE) from error
    if np.isnan(scores).any():
        return "the scorer returns NaN"
    return _find_degenerate_fold(scorer) if caught else None


def make_cv_scorer(
    options: ScoringOptions, X: Any, dataset: Dataset, splits: Sequence[Split]
) -> CVScorer:
    """Score each fold if possible, or else pool them. Raises `InputError` if neither is defined."""
    metric, custom_scorer = scorers.resolve_metric(options, dataset)
    X = None if custom_scorer is None else indexable(X)[0]
    name = options.get_metric_name(dataset.task_type)
    class_weights = dataset.class_weights if name == scorers.WEIGHTED_ACCURACY else None
    is_always_defined = custom_scorer is None and metric.name in ("accuracy", *_SCALE_POWERS)
    for is_pooled in (False, True):
        folds = build_validation_folds(
            dataset.targets, dataset.weights, splits, metric, is_pooled, class_weights
        )
        scorer = CVScorer(dataset, X, folds, metric, name, custom_scorer, options.is_calibrated)
        cause = None if is_always_defined else _find_degenerate_fold(scorer)
        # For a degenerate fold, some scorers silently return a number that has another meaning.
        if custom_scorer is not None and (is_pooled or not cause):
            cause = _probe_custom_scorer(scorer)
        if not cause and not is_pooled:
            return scorer
    if cause:
        problem = f"is undefined, even on all folds together: {cause}."
    elif np.ptp(np.unique_counts(folds.indices[folds.weights > 0]).counts):
        problem = (
            "is undefined on a fold, and the folds cannot be pooled, because they hold out some "
            "rows more often than others. Use folds that do not overlap."
        )
    else:
        return scorer
    message = f"scoring={options.scoring or name!r} {problem}"
    raise InputError(message, "scoring", code=ErrorCode.UNDEFINED_SCORE)


def prepare_cross_validation(
    cv: CVSpec, options: ScoringOptions, X: Any, dataset: Dataset, groups: Any, seed: int
) -> tuple[CrossValidation, CVScorer]:
    """Split ``dataset`` for a search. Pooled folds get rebalanced training sets."""
    splits = make_splits(cv, X, dataset, groups, seed)
    scorer = make_cv_scorer(options, X, dataset, splits)
    if scorer.folds.is_pooled:
        splits = rebalance_splits(splits, dataset.labels, encode_groups(groups, dataset), seed)
    scale, score = scorer.metric_scale, None
    if scorer.custom_scorer is not None:
        if dataset.is_weighted and not scorers.accepts_sample_weight(scorer.custom_scorer):
            template = (
                "The scorer does not support sample_weight, so the weights affect the training but "
                "not the scores. To weight both, give scoring a parameter of that name."
            )
            emit_warnings([Diagnostic("unweighted_scorer", template, "scoring")])
        scale = abs(scorer.compute_baseline().score) if dataset.is_regression else 1.0
        # A baseline near zero, as of explained variance, means that the score has no unit.
        if not math.isfinite(scale) or scale < 1e-3 * min(dataset.target_scale, 1) ** 2:
            scale = 1.0
        score = partial(scorer.score_folds, scale=scale)
    return CrossValidation(dataset, splits, scorer.folds, scorer.metric, scale, score), scorer
