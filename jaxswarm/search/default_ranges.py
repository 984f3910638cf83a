"""Default bounds, initial regions and grids, all relative to the scales of the data."""

from collections.abc import Mapping

import numpy as np

from jaxswarm.evaluation.candidate import get_parameter_names
from jaxswarm.evaluation.dataset import Dataset, TaskType
from jaxswarm.runtime.errors import InputError
from jaxswarm.search.space import Dimension, Grid, HyperparameterSpace, Range
from jaxswarm.svm.kernel_matrix import call_kernel, choose_kernel_split, compute_pairwise_values
from jaxswarm.svm.pairwise import compute_column_variances

# The swarm's initial region for a radial kernel, in log2 of each parameter's scale, which for gamma
# is 1 / the total variance. See benchmarks/swarm_settings.py.
RBF_INITIAL_RANGES: dict[TaskType, dict[str, Range]] = {
    TaskType.CLASSIFICATION: {"C": (-0.7, 6.4), "gamma": (-7.1, 2)},
    TaskType.REGRESSION: {"C": (-0.3, 7.6), "gamma": (-8.1, -1.5), "epsilon": (-5.4, -0.4)},
}
_LIBSVM_C_GRID, _LIBSVM_GAMMA_GRID = range(-5, 16, 2), range(-15, 4, 2)
# With more features, as in text, the whole grid would lie above gamma = 1 / the total variance.
_MAX_COUNTED_FEATURES = 2**11
_MAX_COMPARED_SAMPLES = 128  # for a mean distance that no column statistic gives


def _make_log_dimension(
    name: str, scale: float, bounds: Range, initial: Range, grid: range, step: float = 1
) -> Dimension:
    """``bounds``, ``initial`` and ``grid`` are in log2(value / ``scale``)."""
    (low, high), (start, end) = (scale * np.exp2(exponents) for exponents in (bounds, initial))
    values = scale * np.exp2(grid)
    return Dimension(name, (float(low), float(high)), (start, end), values, step, scale)


def _compute_total_variance(dataset: Dataset) -> float:
    """Half the mean squared distance between samples, or half their mean L1 distance."""
    kernel, features = dataset.kernel, dataset.features
    if kernel.is_euclidean:
        variance = compute_column_variances(features).sum()
    else:
        if not kernel.is_precomputed:
            rng = np.random.default_rng(0)
            features = features[rng.permutation(features.shape[0])[:_MAX_COMPARED_SAMPLES]]
        if kernel.is_matrix:
            matrix = call_kernel(kernel, features, features) if kernel.is_callable else features
            variance = abs(matrix.diagonal().mean() - matrix.mean())
        else:
            samples = choose_kernel_split(features, kernel).apply(features)
            variance = compute_pairwise_values(kernel, samples, samples).mean() / 2
    if 0 < variance < 1e-280:
        raise InputError(f"The features' total variance, {variance:.3g}, is too small; scale them.")
    return float(variance) or 1.0


def _make_gamma_dimension(dataset: Dataset, is_scaled: bool) -> Dimension:
    """For a radial kernel, the standard range and LIBSVM's grid, over the mean feature variance."""
    variance = _compute_total_variance(dataset)
    if not dataset.kernel.is_radial:
        mean_norm = variance + float(np.square(dataset.features.mean(axis=0)).sum())
        return _make_log_dimension("gamma", 1 / mean_norm, (-10, 5), (-3, 1), range(-6, 3, 2))
    mean_variance = variance / min(dataset.features.shape[1], _MAX_COUNTED_FEATURES)
    standard, dimension = (
        _make_log_dimension("gamma", scale, (-20, 3), (0, 0), _LIBSVM_GAMMA_GRID, step=0.5)
        for scale in (1, 1 / mean_variance)
    )
    low, high = dimension.bounds
    low = min(low, 2.0**-10 / variance)  # for thousands of features
    if is_scaled or 1 / 16 <= mean_variance <= 16:
        dimension, low, high = standard, min(low, standard.bounds[0]), max(high, standard.bounds[1])
    high = max(high, 2.0**7 / variance)  # for fine structure in a few features
    start, end = np.exp2(RBF_INITIAL_RANGES[dataset.task_type]["gamma"]) / variance
    return dimension._replace(bounds=(low, high), initial_range=(start, end))


def _make_dimension(name: str, dataset: Dataset, is_scaled: bool) -> Dimension:
    match name:
        case "C" if dataset.kernel.is_radial:
            initial = RBF_INITIAL_RANGES[dataset.task_type][name]
            return _make_log_dimension(name, dataset.C_scale, (-5, 20), initial, _LIBSVM_C_GRID)
        case "C" if dataset.kernel.is_linear:
            scale = dataset.C_scale / _compute_total_variance(dataset)
            return _make_log_dimension(name, scale, (-5, 15), (-2, 8), _LIBSVM_C_GRID)
        case "C":
            return _make_log_dimension(name, dataset.C_scale, (-15, 15), (-3, 5), range(-5, 10, 2))
        case "gamma":
            return _make_gamma_dimension(dataset, is_scaled)
        case "degree":
            return Dimension(name, (2.0, 5.0), (2.0, 4.0), np.arange(2.0, 6.0), 1)
        case "coef0":
            # Any other positive value gives a model that some C and gamma give with this one.
            return Dimension(name, (1.0, 1.0), (-1e6, 1e6), np.ones(3), np.inf)
        case "epsilon":
            initial, scale = RBF_INITIAL_RANGES[TaskType.REGRESSION][name], dataset.target_scale
            return _make_log_dimension(name, scale, (-10, 1), initial, range(-7, 0, 2))
    # The class weight: from equal weights to balanced classes, and somewhat beyond both.
    first, second = np.bincount(dataset.targets, dataset.weights)
    low, high = sorted([1.0, float(first / second)])
    initial = low / 2**0.5, high * 2**0.5
    return Dimension(name, (low / 4, high * 4), initial, np.geomspace(*initial, 4), 0.5)


def compute_gamma(rule: str, dataset: Dataset) -> float:
    """scikit-learn's "scale" or "auto". L1 distances scale as the standard deviation does."""
    means = dataset.features.mean(axis=0)
    variance = float(compute_column_variances(dataset.features).mean() + means.var())
    spread = variance ** (1 if dataset.kernel.is_euclidean else 0.5) if rule == "scale" else 1.0
    if not 0 < (gamma := 1 / (dataset.features.shape[1] * spread or 1.0)) < np.inf:
        message = f"gamma='scale' is {gamma} for a feature variance of {variance:.3g}."
        raise InputError(f"{message} Scale the features.", "gamma")
    return gamma


def evaluate_grid(grid: Grid, dataset: Dataset) -> dict[str, np.ndarray]:
    """The sorted numbers of ``grid``, for those parameters that the dataset's kernel has."""
    return {
        name: np.unique(
            [compute_gamma(v, dataset) if isinstance(v, str) else v for v in grid[name]]
        )
        for name in get_parameter_names(dataset.kernel, dataset.is_regression)
        if name in grid
    }


def compute_unit(name: str, dataset: Dataset) -> float:
    """A value of the parameter ``name`` that is proportional to its default initial region."""
    return float(_make_dimension(name, dataset, is_scaled=True).initial_range[0])


def build_space(
    dataset: Dataset,
    ranges: Mapping[str, Range | None],
    is_scaled: bool,
    option_counts: Mapping[str, int] | None = None,
) -> HyperparameterSpace:
    """The space of the dataset's kernel and task. A range that is None or absent is the default.

    The class weight is a dimension only if ``ranges`` has the key "weight". ``option_counts``
    adds the tuned parameters of a preprocessor.
    """
    names = get_parameter_names(dataset.kernel, dataset.is_regression)
    names += ["weight"] * ("weight" in ranges)
    dims = [_make_dimension(n, dataset, is_scaled).with_bounds(ranges.get(n)) for n in names]
    for name, count in (option_counts or {}).items():
        dims.append(Dimension(name, (0, count - 1), (0, count - 1), np.arange(count), 1))
    fixed = {dim.name: dim.bounds[0] for dim in dims if dim.bounds[0] == dim.bounds[1]}
    dims = [dim for dim in dims if dim.name not in fixed]
    return HyperparameterSpace(dims, fixed, tuple(option_counts or ()))
