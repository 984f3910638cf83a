"""Tune C and gamma by SciPy's differential evolution, scoring each generation in one batch."""

import numpy as np
from scipy.optimize import differential_evolution
from sklearn.datasets import load_wine

from jaxswarm import score_candidates

X, y = load_wine(return_X_y=True)


def compute_error_rates(log2_params):
    """The argument's shape is (2, candidates). random_state fixes the folds across calls."""
    return 1 - score_candidates(X, y, *np.exp2(log2_params), random_state=0).scores.mean(axis=1)


bounds = [(-5, 15), (-15, 3)]
options = {"popsize": 6, "maxiter": 4, "polish": False, "rng": 0}
result = differential_evolution(
    compute_error_rates, bounds, vectorized=True, updating="deferred", **options
)
print("C {:.3g}, gamma {:.3g}".format(*np.exp2(result.x)), f"selection score {1 - result.fun:.3f}")
