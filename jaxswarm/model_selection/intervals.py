"""Standard errors and confidence intervals of metrics, by a jackknife over independent units."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.special import stdtrit

CONFIDENCE_LEVEL = 0.95
# Units are omitted in random blocks, which adds 5% to 13% of noise to a standard error. Large
# data gets fewer blocks, towards this many cells (blocks × entries × classes).
_MIN_BLOCKS, _MAX_BLOCKS, _TARGET_CELLS = 30, 200, 2**21


class MetricEstimate(NamedTuple):
    """A metric's value with its 95% confidence interval. What is undefined is NaN.

    Attributes
    ----------
    value, low, high, standard_error : float
    """

    value: float
    low: float
    high: float
    standard_error: float


def find_units(count: int, groups: np.ndarray | None, copy_ids: np.ndarray | None) -> np.ndarray:
    """The unit of each of ``count`` samples. Those that share a group or are copies have one."""
    if groups is None or copy_ids is None:
        return next(ids for ids in (groups, copy_ids, np.arange(count)) if ids is not None)
    incidence = sparse.csr_array((np.ones(count), (groups, copy_ids)))
    return connected_components(incidence @ incidence.T)[1][groups]


def assign_blocks(units: np.ndarray, class_count: int) -> np.ndarray:
    """The jackknife replicate that omits each entry of ``units``."""
    unique_units, indices = np.unique(units, return_inverse=True)
    count = np.clip(_TARGET_CELLS // (len(units) * class_count), _MIN_BLOCKS, _MAX_BLOCKS)
    return np.random.default_rng(0).permutation(len(unique_units))[indices] % count


def _compute_wilson_interval(fraction: float, size: float, quantile: float) -> np.ndarray:
    shift = quantile**2 / size
    radius = math.sqrt(shift * fraction * (1 - fraction) + shift**2 / 4)
    return np.clip((fraction + shift / 2 + np.array([-radius, radius])) / (1 + shift), 0, 1)


def estimate_metric(
    replicates: np.ndarray, bounds: tuple[float, float], unit_count: int
) -> MetricEstimate:
    """From a metric on all units and then on each jackknife replicate, and the metric's range.

    With two bounds, the interval is Wilson's for the sample size that has this standard error, or
    for ``unit_count`` if that error is 0, as for a perfect score. With one bound, it is symmetric
    in the logarithm of the distance to that bound. ``unit_count`` counts the units that inform the
    metric, and sets the degrees of freedom of Student's t.
    """
    value, others = float(replicates[0]), replicates[1:][np.isfinite(replicates[1:])]
    if not math.isfinite(value) or (count := min(unit_count, len(others))) < 2:
        return MetricEstimate(value, math.nan, math.nan, math.nan)
    error = math.sqrt(others.var() * (len(others) - 1))
    quantile = float(stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2))
    offsets, finite_bounds = np.array([-1, 1]) * quantile * error, [*filter(math.isfinite, bounds)]
    if len(finite_bounds) == 2:
        width = bounds[1] - bounds[0]
        fraction = min(max((value - bounds[0]) / width, 0), 1)
        variance = fraction * (1 - fraction)
        size = variance / (error / width) ** 2 if min(error, variance) > 1e-12 else unit_count
        interval = bounds[0] + width * _compute_wilson_interval(fraction, size, quantile)
    elif distance := value - finite_bounds[0]:
        with np.errstate(over="ignore"):
            interval = finite_bounds[0] + distance * np.exp(offsets / distance)
    else:
        interval = np.clip(value + offsets, *bounds)
    low, high = interval.tolist()
    return MetricEstimate(value, min(low, value), max(high, value), error)
