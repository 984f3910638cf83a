import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from jaxswarm.runtime.batching import VmapAxes
from jaxswarm.svm.dual import Box, RootFinderState, project, restore_zero_sum

SEEDS = st.integers(0, 2**32 - 1)
SHAPE = 1, 24  # folds, samples


@jax.jit
def project_from_guess(point, box, guess, preconditioner):
    root = RootFinderState.from_guess(guess)
    return project(point, box, root, preconditioner, 1.0, VmapAxes())[0]


def make_random_box(rng, C):
    bounds = C * rng.choice([-1.0, 0.0, 1.0], SHAPE)
    bounds[0, :2] = C, -C
    return Box(np.minimum(bounds, 0), np.maximum(bounds, 0))


@given(
    SEEDS, st.floats(-5, 20), st.floats(-6, 6), st.floats(-1e6, 1e6), st.floats(0, 2) | st.none()
)
def test_projection_matches_brent_from_any_guess(seed, log_C, log_scale, guess, relative_epsilon):
    rng, C = np.random.default_rng(seed), 2.0**log_C
    box = make_random_box(rng, C)
    point = C * 2.0**log_scale * rng.normal(size=SHAPE)
    preconditioner = np.exp(rng.normal(size=SHAPE))
    epsilon = np.float64((relative_epsilon or 0) * C)
    if relative_epsilon is not None:
        width = box.upper - box.lower
        box = Box(-width, width, epsilon, width * rng.uniform(-1, 1, SHAPE))

    def shift_and_clip(shift):
        shifted, threshold = point - shift * preconditioner, epsilon * preconditioner
        thresholded = shifted - np.clip(shifted - box.l1_center, -threshold, threshold)
        return np.clip(thresholded, box.lower, box.upper)

    root = brentq(lambda shift: shift_and_clip(shift).sum(), -1e12, 1e12, maxiter=500)
    with jax.enable_x64(True):
        actual = np.asarray(project_from_guess(point, box, np.full((1, 1), guess), preconditioner))
    assert_allclose(actual, shift_and_clip(root), atol=1e-9 * C)


@given(SEEDS, st.floats(0, 1))
def test_restore_zero_sum_makes_any_point_in_the_box_feasible(seed, free_fraction):
    rng = np.random.default_rng(seed)
    box = make_random_box(rng, 3.0)
    is_free, is_changed = rng.random(SHAPE) < free_fraction, rng.random(SHAPE) < 0.5
    ratios = rng.random(SHAPE)
    point = (box.lower + box.upper) * np.where(is_free, ratios, ratios.round())
    with jax.enable_x64(True):
        restored = np.asarray(restore_zero_sum(point, box, is_changed))
    assert abs(restored.sum()) < 1e-10
    assert np.all((restored >= box.lower) & (restored <= box.upper))
