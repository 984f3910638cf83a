"""How a trained SVM's decision values depend on each feature, for a Euclidean kernel."""

import numpy as np

from jaxswarm.svm.kernel_matrix import choose_kernel_split, compute_pairwise_values
from jaxswarm.svm.model import TrainedSVM
from jaxswarm.svm.pairs import get_class_pairs, sum_by_pair
from jaxswarm.svm.pairwise import FeatureMatrix, to_dense

_MAX_BLOCK_CELLS = 2**21  # of a temporary array


def compare_with_support(svm: TrainedSVM, features: FeatureMatrix) -> np.ndarray:
    """The squared distances or inner products (support vectors, rows)."""
    split = choose_kernel_split(svm.support_vectors, spec := svm.kernel.spec)
    return compute_pairwise_values(spec, split.apply(svm.support_vectors), split.apply(features))


def _compute_kernel_slopes(svm: TrainedSVM, features: FeatureMatrix) -> np.ndarray:
    """The kernel's derivative by its pairwise value (support vectors, rows), up to a factor."""
    kernel, values = svm.kernel, compare_with_support(svm, features)
    if kernel.spec.is_radial:
        return np.exp(-kernel.gamma * values)
    return (kernel.gamma * values + kernel.coef0) ** (int(kernel.degree) - 1)


def compute_gradient_energy(
    svm: TrainedSVM, features: FeatureMatrix, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each feature, the weighted sum of the decision function's squared partial derivatives.

    Each class pair counts at the rows of its two classes. The result has an arbitrary factor.
    """
    counts, energy = svm.support_counts, np.zeros(features.shape[1])
    owners = np.repeat(np.arange(len(counts)), counts)
    pairs = list(zip(*get_class_pairs(len(counts)), strict=True)) or [(0, 0)]
    membership = owners == np.arange(len(counts))[:, None]
    coefficients = sum_by_pair(membership[:, None] * svm.coefficients[None])
    size = _MAX_BLOCK_CELLS // max(svm.support_vectors.shape) + 1
    for start in range(0, len(labels), size):
        block = slice(start, start + size)
        slopes, samples = _compute_kernel_slopes(svm, features[block]), to_dense(features[block])
        for pair, pair_coefficients in zip(pairs, coefficients, strict=True):
            rows, vectors = np.isin(labels[block], pair), np.flatnonzero(pair_coefficients)
            terms = slopes[np.ix_(vectors, rows)].T * pair_coefficients[vectors]
            gradients = terms @ svm.support_vectors[vectors]
            if svm.kernel.spec.is_radial:
                gradients -= terms.sum(axis=1, keepdims=True) * samples[rows]
            energy += weights[block][rows] @ np.square(gradients)
    return energy
