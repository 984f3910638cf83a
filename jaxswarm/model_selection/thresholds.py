"""Decision thresholds that let a calibrated classifier keep the metric that it was tuned for.

It predicts the class with the largest log probability plus that class's offset. For two classes,
the difference of the offsets is a threshold on the log odds.
"""

import numpy as np

from jaxswarm.model_selection.calibration import Calibration, predict_classes
from jaxswarm.model_selection.scoring import CVScorer
from jaxswarm.svm.pairs import predict_by_vote

# Few candidates, since the best of all thresholds on a few minority samples is mostly noise.
_COST_EXPONENTS = (0.25, 0.5, 0.75, 1.0)
_MATCHING_SWEEPS = 3


def _match_class_counts(log_probs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Offsets under which each class is predicted about ``counts`` times; exact for two classes."""
    offsets = np.zeros(len(counts))
    for label in np.tile(np.arange(len(counts)), _MATCHING_SWEEPS):
        shifted = log_probs + offsets
        shifted[:, label] = -np.inf
        # The offset at which each sample would change to this class, in ascending order.
        limits = np.sort(shifted.max(axis=1) - log_probs[:, label])
        limits = np.concatenate([[limits[0] - 1], limits, [limits[-1] + 1]])
        offsets[label] = limits[counts[label] : counts[label] + 2].mean()
    return offsets


def _choose_decision_offsets(
    scorer: CVScorer, decisions: np.ndarray, log_probs: np.ndarray, class_weights: np.ndarray
) -> np.ndarray:
    """(classes,). The SVM's own boundary stays unless another wins by a standard error.

    The others are the most probable class, and steps towards the Bayes rule for ``class_weights``
    or for balanced classes.
    """
    dataset, folds, class_count = scorer.dataset, scorer.folds, scorer.dataset.class_count
    if scorer.metric_name == "accuracy":
        return np.zeros(class_count)
    is_valid, log_weights = folds.weights.ravel() > 0, np.log(class_weights)
    log_priors = np.log(np.bincount(dataset.labels, dataset.weights))
    votes = predict_by_vote(decisions, class_count).ravel()
    svm_counts = np.bincount(votes[is_valid], minlength=class_count)
    responses = scorer.make_responses(decisions)

    def score_offsets(offsets: np.ndarray) -> np.ndarray:
        labels = dataset.classes[np.argmax(log_probs + offsets, axis=1)]
        return scorer.score_responses(responses | {"predict": lambda: labels})

    candidates = [_match_class_counts(log_probs[is_valid], svm_counts), np.zeros(class_count)]
    candidates += [p * costs for costs in (log_weights, -log_priors) for p in _COST_EXPONENTS]
    scores = np.array([score_offsets(offsets) for offsets in candidates])
    if (scores == scores[0]).all():
        return log_weights  # the metric ignores `predict`, as AUC and log loss do
    differences = scores - scores[0]
    leads = [folds.compute_mean_score(d) - folds.compute_standard_error(d) for d in differences]
    return candidates[np.argmax(np.nan_to_num(leads, nan=-np.inf))]


def calibrate_for_metric(
    scorer: CVScorer, decisions: np.ndarray, tuned_weight: float
) -> tuple[Calibration, np.ndarray]:
    """A calibration with thresholds for ``decisions`` (pairs, folds, t), and its predictions."""
    calibration, log_probs = scorer.calibrate(decisions)
    class_weights = scorer.dataset.compute_class_weights(scorer.dataset.training_rows, tuned_weight)
    offsets = _choose_decision_offsets(scorer, decisions, log_probs, class_weights)
    calibration = calibration._replace(decision_offsets=offsets)
    return calibration, predict_classes(log_probs, calibration).reshape(decisions.shape[1:])
