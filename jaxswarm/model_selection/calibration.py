"""Class probabilities from pair decisions: Platt scaling, coupling and temperature scaling.

Platt (1999), "Probabilistic outputs for support vector machines and comparisons to regularized
likelihood methods". Price et al. (1995), "Pairwise neural network classifiers with probabilistic
outputs". Guo et al. (2017), "On calibration of modern neural networks".
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import expit, log_softmax, logsumexp

from jaxswarm.svm.pairs import compute_ovo_votes, encode_pair_signs, get_class_pairs

# For decisions of unit spread. Above zero, so that a sigmoid always keeps their order.
_MIN_SLOPE = 1e-3
# The ridge penalty on each class's bias, in samples. It keeps a small class from overfitting.
_BIAS_PENALTY = 20.0
_LBFGS_OPTIONS = {"ftol": 1e-12, "gtol": 1e-7}


class Calibration(NamedTuple):
    """A pair's log odds for its first class are slope·decision + offset."""

    slopes: np.ndarray  # (pairs,)
    offsets: np.ndarray
    class_count: int
    # The defaults are those of format version 1.
    inverse_temperature: float = 1.0  # multiplies the coupled log probabilities
    biases: np.ndarray | float = 0.0  # (classes,), added to them
    decision_offsets: np.ndarray | float = 0.0  # (classes,), added only to choose the class


def _fit_pair_sigmoids(
    decisions: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int
) -> Calibration:
    signs = encode_pair_signs(labels, class_count) * (weights > 0)
    pair, sample = np.nonzero(signs)
    counts = np.bincount(labels[weights > 0], minlength=class_count)

    def sum_over_pairs(values: np.ndarray) -> np.ndarray:
        return np.bincount(pair, values, len(decisions))

    # Platt's targets stop short of 0 and 1, so separable samples still give a finite slope.
    first, second = (counts[classes][pair] for classes in get_class_pairs(class_count))
    targets = np.where(signs[pair, sample] > 0, (first + 1) / (first + 2), 1 / (second + 2))
    fractions = weights[sample] / sum_over_pairs(weights[sample])[pair]
    means = sum_over_pairs(fractions * decisions[pair, sample])
    centered = decisions[pair, sample] - means[pair]
    stds = np.maximum(np.sqrt(sum_over_pairs(fractions * centered**2)), 1e-9)
    inputs = centered / stds[pair]

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, offsets = parameters.reshape(2, -1)
        odds = slopes[pair] * inputs + offsets[pair]
        errors = fractions * (expit(odds) - targets)
        value = np.sum(fractions * (np.logaddexp(0, odds) - targets * odds))
        return value, np.concatenate([sum_over_pairs(errors * inputs), sum_over_pairs(errors)])

    start = np.repeat([1.0, 0.0], len(decisions))
    bounds = [(_MIN_SLOPE if is_slope else None, None) for is_slope in start]
    optimum = minimize(compute_loss, start, jac=True, bounds=bounds, options=_LBFGS_OPTIONS).x
    slopes, offsets = optimum.reshape(2, -1)
    return Calibration(slopes / stds, offsets - slopes * means / stds, class_count)


def _fit_temperature(
    log_probs: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The inverse temperature and class biases that minimise the log loss of ``log_probs``.

    Coupling sums the error probabilities of all pairs, and so is underconfident with many classes.
    """
    sample_count, class_count = log_probs.shape
    # As with Platt's targets, separable samples still give a finite temperature.
    targets = (sample_count + 1) * np.eye(class_count)[labels] + 1 / class_count
    targets /= sample_count + 2
    fractions, penalty = weights[:, None] / weights.sum(), _BIAS_PENALTY / sample_count

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        factor, biases = parameters[0], parameters[1:]
        scaled = log_softmax(factor * log_probs + biases, axis=1)
        errors = fractions * (np.exp(scaled) - targets)
        loss = penalty / 2 * biases @ biases - np.sum(fractions * targets * scaled)
        return loss, np.append(np.sum(errors * log_probs), errors.sum(axis=0) + penalty * biases)

    start = np.append(1.0, np.zeros(class_count))
    bounds = [(_MIN_SLOPE, None)] + [(None, None)] * class_count
    optimum = minimize(compute_loss, start, jac=True, bounds=bounds, options=_LBFGS_OPTIONS).x
    return float(optimum[0]), optimum[1:]


def fit_calibration(
    decisions: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int
) -> Calibration:
    """Fit on out-of-fold ``decisions`` (pairs, n). Rows of zero weight do not count."""
    sigmoids, is_valid = _fit_pair_sigmoids(decisions, labels, weights, class_count), weights > 0
    coupled = compute_log_probs(decisions, sigmoids)[is_valid]
    factor, biases = _fit_temperature(coupled, labels[is_valid], weights[is_valid])
    return sigmoids._replace(inverse_temperature=factor, biases=biases)


def compute_log_probs(decisions: np.ndarray, calibration: Calibration) -> np.ndarray:
    """(n, classes) from ``decisions`` (pairs, n).

    If z are the log odds of class i against each other one, p(i) = 1 / (1 + Σ exp(−z)). That is
    exact when the pairs agree with each other, and is normalised because they never quite do.
    """
    slopes, offsets, class_count, inverse_temperature, biases, _ = calibration
    odds = compute_ovo_votes(slopes[:, None] * decisions + offsets[:, None], class_count)[0]
    coupled = -np.logaddexp(0, logsumexp(-odds, axis=1))
    return log_softmax(inverse_temperature * coupled + np.reshape(biases, (-1, 1)), axis=0).T


def predict_classes(log_probs: np.ndarray, calibration: Calibration) -> np.ndarray:
    """(n,) class indices from ``log_probs`` (n, classes)."""
    return np.argmax(log_probs + calibration.decision_offsets, axis=1)


def compute_pair_sigmoids(calibration: Calibration) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's slope, offset and threshold on its log odds; exact for two classes."""
    first, second = get_class_pairs(calibration.class_count)
    factor, zeros = calibration.inverse_temperature, np.zeros(calibration.class_count)
    biases, shifts = zeros + calibration.biases, zeros + calibration.decision_offsets
    offsets = factor * calibration.offsets + biases[first] - biases[second]
    return factor * calibration.slopes, offsets, shifts[second] - shifts[first]
