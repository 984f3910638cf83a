"""The range of each training feature, and the detection of new samples far outside it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.runtime.diagnostics import Diagnostic
from jaxswarm.svm.pairwise import FeatureMatrix, compute_column_variances, to_dense

_MARGIN = 0.5  # of a column's range, on each side
# A new sample of the training distribution is a column's largest with probability 1 / (n + 1).
# Heavy tails then exceed any margin, so a column is reported only at this multiple of that rate.
_MIN_RELATIVE_RATE = 20
_MAX_LISTED = 5


class FeatureRange(NamedTuple):
    """Arrays are (features,), in the units of the encoded but unscaled input."""

    low: np.ndarray
    high: np.ndarray
    # In the kernel's distances, an excess of this size outweighs half of the total variance.
    dominant_excess: np.ndarray
    sample_count: int


def measure_feature_range(dataset: Dataset, scales: np.ndarray | float = 1) -> FeatureRange | None:
    """For features that the model divides by ``scales``. A precomputed kernel has no range."""
    if dataset.kernel.is_precomputed:
        return None
    features = dataset.features
    total_variance = np.sum(compute_column_variances(features) / scales**2)
    dominant_excess = np.sqrt(total_variance / 2) * scales * np.ones(features.shape[1])
    low, high = to_dense(features.min(axis=0)), to_dense(features.max(axis=0))
    return FeatureRange(low, high, dominant_excess, features.shape[0])


def _count_outside(features: FeatureMatrix, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each column, the values outside [``low``, ``high``]."""
    if isinstance(features, np.ndarray):
        return ((features < low) | (features > high)).sum(axis=0)
    columns, values = features.indices, features.data
    zero_counts = features.shape[0] - np.bincount(columns, minlength=len(low))
    is_outside = (values < low[columns]) | (values > high[columns])
    return np.bincount(columns[is_outside], minlength=len(low)) + zero_counts * (
        (low > 0) | (high < 0)
    )


def find_far_columns(features: FeatureMatrix, feature_range: FeatureRange) -> np.ndarray:
    """Indices of the columns that lie outside the range too often, or too far, for chance."""
    low, high, dominant_excess, training_count = feature_range
    margin = _MARGIN * (high - low)
    counts, sample_count = _count_outside(features, low - margin, high + margin), features.shape[0]
    if not counts.any():
        return np.zeros(0, int)
    # The column of a rare word is constant in training, and non-zero in ordinary new samples.
    is_frequent = (counts > 2 + _MIN_RELATIVE_RATE * sample_count / training_count) & (margin > 0)
    margin = np.maximum(margin, dominant_excess)
    is_dominant = _count_outside(features, low - margin, high + margin) == sample_count
    return np.flatnonzero(is_frequent | is_dominant)


def check_feature_range(
    features: FeatureMatrix,
    feature_range: FeatureRange | None,
    get_names: Callable[[], Sequence[str]],
) -> Iterator[Diagnostic]:
    """The message has no value from ``features``, so all blocks of a file give the same one."""
    if feature_range is None or not len(indices := find_far_columns(features, feature_range)):
        return
    names, (low, high, *_) = get_names(), feature_range
    parts = [f"{names[i]!r} ({low[i]:.6g} to {high[i]:.6g})" for i in indices[:_MAX_LISTED]]
    parts += [f"and {len(indices) - _MAX_LISTED:,} more"] * (len(indices) > _MAX_LISTED)
    yield Diagnostic(
        "out_of_range",
        "New rows lie far outside the training range of column {columns}, so their predictions are "
        "unreliable. Check the units and the order of the columns.",
        columns=", ".join(parts),
    )
