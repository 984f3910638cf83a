"""A single fit with C = inf, which allows no sample to violate the margin."""

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.evaluator import EvaluatorConfig
from jaxswarm.evaluation.refit import FitResult, fit_candidate
from jaxswarm.runtime.errors import InputError
from jaxswarm.search.default_ranges import compute_unit

# Multiples of the data's own unit of C. Beyond the last, float64 could not reach the default tol.
_C_FACTORS = (2.0**8, 2.0**20, 2.0**32)


def fit_hard_margin(dataset: Dataset, candidate: Candidate, config: EvaluatorConfig) -> FitResult:
    """Raise C until no coefficient reaches its bound. That solution holds for every larger C."""
    unit = compute_unit("C", dataset)
    for C in (unit * factor for factor in _C_FACTORS):
        fit = fit_candidate(dataset, candidate._replace(C=C), config)
        support = fit.support_indices
        bounds = C * fit.class_weights[dataset.labels[support]] * dataset.weights[support]
        if not np.any(np.abs(fit.coefficients) >= (1 - 1e-9) * bounds):
            return fit
    condition = (
        "fit every target within epsilon" if dataset.is_regression else "separate the classes"
    )
    raise InputError(
        f"C=inf needs a model that can {condition}, and with this kernel there is none up to "
        f"C={C:.3g}. Use a finite C.",
        "C",
    )
