"""The tolerance that a score requires, and the score itself, from JAX or NumPy arrays."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxswarm.evaluation.folds import ValidationFolds
from jaxswarm.evaluation.metrics import Metric
from jaxswarm.runtime.batching import AnyArray
from jaxswarm.svm.pairs import encode_pair_signs, index_opponents, predict_by_vote
from jaxswarm.svm.solver import SolverOptions

_MIN_TOLERANCE_FACTOR = 1 / 64
_MIN_SLACK_SAMPLES = 2
# Shifting every decision value towards its target by this fraction of the KKT violation raises a
# score by more than solving to tolerance does.
_OPTIMISTIC_SHIFT = 1 / 20
_OVERFLOW_LIMIT = 1e100


class ValidationResult(NamedTuple):
    """One candidate's result on the validation samples."""

    scores: AnyArray  # one for each row of `ValidationFolds.score_weights`
    score_slack: AnyArray  # the mean score plus this estimates an upper bound on the exact score
    loss: AnyArray  # logistic or, in regression, mean squared; it breaks ties
    predictions: AnyArray  # (folds, t)
    decisions: AnyArray  # (pairs, folds, t)


def compute_fold_tolerance(
    is_regression: Array | bool,
    targets: Array,
    is_training: Array,
    is_validation: Array,
    options: SolverOptions,
    decisions: Array,
) -> Array:
    """Each fold's tolerance: the stage's, or tighter where the score requires it.

    This makes an exact score independent of the warm start and the batch plan.
    """
    has_validation = jnp.any(is_validation)

    def get_sign_factor() -> Array:
        distances = jnp.where(is_validation, jnp.abs(decisions), jnp.inf)
        closest = jnp.min(distances, axis=1, keepdims=True)
        return jnp.where(options.is_exact, closest / (2 * options.tolerance), 1)

    def get_ranking_factor() -> Array:
        """At small C all decision values are close together, and only their order counts."""
        spread = jnp.std(decisions, axis=1, keepdims=True, where=is_training)
        return spread / jnp.where(options.is_exact, 16, 1)

    factor = lax.cond(options.is_ranking & has_validation, get_ranking_factor, get_sign_factor)
    # Even a low-fidelity solve must be accurate relative to the errors that it measures.
    rmse = jnp.sqrt(jnp.mean((decisions - targets[None]) ** 2, where=is_validation))
    factor = jnp.where(
        is_regression, jnp.where(options.is_exact | ~has_validation, 1, rmse), factor
    )
    return options.tolerance * jnp.clip(factor, _MIN_TOLERANCE_FACTOR, 1)


def shift_decisions_optimistically(
    decisions: AnyArray, y_true: AnyArray, shift: AnyArray, metric: Metric
) -> AnyArray:
    """``decisions`` (pairs, folds, t), each moved by up to ``shift`` towards ``y_true``."""
    if metric.is_regression:
        return decisions + (y_true[None] - decisions).clip(-shift, shift)
    return decisions + shift * encode_pair_signs(y_true, metric.class_count)


def _estimate_improvement(
    sensitivity: AnyArray, is_wrong: AnyArray, distances: AnyArray, violation: AnyArray
) -> AnyArray:
    """The improvement of the score from predictions that change when the solve converges.

    Decision values err by about a tenth of the KKT violation, so samples within a third of it are
    uncertain. They flip both ways, and the net change stays within the square root of their count.
    Far from convergence the errors are systematic, and all near misses may become correct.
    """
    variance = (sensitivity**2 * (distances < violation / 3)).sum()
    near_misses = (sensitivity * (is_wrong & (distances < (violation - 1) / 10))).sum()
    return variance.__array_namespace__().sqrt(variance) + near_misses


def _predict_with_margins(
    decisions: AnyArray, y_true: AnyArray, class_count: int
) -> tuple[AnyArray, AnyArray]:
    """Each sample's class, and the margin of its true class against the strongest opponent."""
    xp = decisions.__array_namespace__()
    if class_count == 2:  # voting would double the time to score a small problem
        return (decisions[0] <= 0).astype(int), xp.where(y_true, -decisions[0], decisions[0])
    pair, is_first = (
        xp.moveaxis(xp.asarray(a)[y_true], -1, 0) for a in index_opponents(class_count)
    )
    margins = xp.take_along_axis(decisions, pair, axis=0) * xp.where(is_first, 1, -1)
    return predict_by_vote(decisions, class_count), margins.min(axis=0)


def score_decisions(
    decisions: AnyArray, kkt_violation: AnyArray, folds: ValidationFolds, metric: Metric
) -> ValidationResult:
    """Score ``decisions`` (pairs, folds, t), from solves that ended at ``kkt_violation``."""
    xp = decisions.__array_namespace__()
    overflow_value = _OVERFLOW_LIMIT * metric.is_regression
    decisions = xp.where(xp.abs(decisions) < _OVERFLOW_LIMIT, decisions, overflow_value)
    if metric.is_regression:
        predictions = decisions[0]
        losses = (predictions - folds.y_true) ** 2
    else:
        predictions, margins = _predict_with_margins(decisions, folds.y_true, metric.class_count)
        losses = xp.logaddexp(0, -2 * margins)

    if metric.is_regression or metric.is_ranking:
        shift = _OPTIMISTIC_SHIFT * xp.minimum(kkt_violation, _OVERFLOW_LIMIT)[..., None]
        shifted = shift_decisions_optimistically(decisions, folds.y_true, shift, metric)
        scores, optimistic_scores = (
            folds.compute_scores(metric, -values[0] if metric.is_ranking else values[0])
            for values in (decisions, shifted)
        )
        improvement = xp.mean(optimistic_scores - scores)
    else:
        scores, is_wrong = folds.compute_scores(metric, predictions), predictions != folds.y_true
        violation = kkt_violation.max(axis=0)[:, None]
        improvement = _estimate_improvement(
            folds.score_sensitivity, is_wrong, xp.abs(margins), violation
        )
    slack = xp.maximum(improvement, _MIN_SLACK_SAMPLES * folds.score_sensitivity.max())
    loss = (losses * folds.weights).sum() / xp.maximum(folds.weights.sum(), 1e-300)
    return ValidationResult(scores, slack, loss, predictions, decisions)
