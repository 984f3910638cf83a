import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxswarm.evaluation.dataset import Dataset, TaskType
from jaxswarm.search.default_ranges import build_space

FEATURE_COUNTS, STANDARD_DEVIATIONS = st.integers(1, 3000), st.floats(0.01, 1)


def build_rbf_space(feature_count, std):
    features, y = std * np.array([[-1.0], [1.0]]).repeat(feature_count, axis=1), np.arange(2)
    dataset = Dataset(TaskType.CLASSIFICATION, features, y, np.ones(2), y, np.arange(2), y)
    return build_space(dataset, {}, is_scaled=True)


@given(FEATURE_COUNTS, STANDARD_DEVIATIONS)
def test_the_default_bounds_include_the_documented_ranges(feature_count, std):
    low, high = build_rbf_space(feature_count, std).box.T
    assert np.all(low <= [-5, -20])
    assert np.all(high >= [20, 3])


@given(FEATURE_COUNTS, STANDARD_DEVIATIONS)
def test_the_initial_region_follows_the_total_variance(feature_count, std):
    """It includes scikit-learn's defaults, and the bounds neither shift nor shrink it."""
    space = build_rbf_space(feature_count, std)
    log2_defaults = np.array([[0], [-np.log2(feature_count * std**2)]])  # C=1, gamma="scale"
    offsets = space.initial_box - log2_defaults
    assert np.all((offsets[:, 0] < 0) & (offsets[:, 1] > 0))
    assert_allclose(offsets, build_rbf_space(1, 1.0).initial_box, atol=1e-9)
    declared = [dimension.encode_range(dimension.initial_range) for dimension in space.dimensions]
    assert_allclose(space.initial_box, declared, atol=1e-9)


@given(FEATURE_COUNTS, STANDARD_DEVIATIONS)
def test_gamma_reaches_the_scale_of_fine_structure(feature_count, std):
    max_gamma = 2 ** build_rbf_space(feature_count, std).box[1, 1]
    assert max_gamma * feature_count * std**2 > 127.9
