"""Choosing between standardised and unscaled features by a short cross-validated comparison."""

from dataclasses import replace

import numpy as np

from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.subsample import build_level, list_level_sizes
from jaxswarm.evaluation.trial import Trial
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.errors import InputError
from jaxswarm.search.config import SearchConfig, plan_kernel_search
from jaxswarm.search.preprocessed import create_evaluator
from jaxswarm.search.strategies import start_screening
from jaxswarm.svm.pairwise import compute_column_variances

_MAX_STEPS = 100
# Positions in the initial region, from 0 to 1: of gamma or the only parameter, and of all others.
_VARIED_POSITIONS, _FIXED_POSITION = (0.35, 0.6, 0.85), 0.6
# If standardising rescales all features within this ratio of each other, it changes little.
_MAX_EQUIVALENT_SCALE_RATIO = 1.5
# Unscaled features win by this lead in score, or by no lead at this ratio of the smooth losses.
_MIN_LEAD, _MAX_LOSS_RATIO = 0.005, 0.9
_TIME_FRACTION = 0.1  # of a time limit, for each of the two scalings


def _screen_best_candidate(
    cv: CrossValidation, is_scaled: bool, config: SearchConfig, deadline: Deadline
) -> Trial:
    """The best of a few candidates in the initial region."""
    config = replace(config, evaluator=replace(config.evaluator, max_steps=_MAX_STEPS))
    search = plan_kernel_search(config, cv, is_scaled)
    space, evaluator = search.space, create_evaluator(search.cv, search.evaluator)
    if names := space.names:
        low, high = space.initial_box.T
        positions = np.full((len(_VARIED_POSITIONS), len(names)), _FIXED_POSITION)
        positions[:, names.index("gamma") if "gamma" in names else 0] = _VARIED_POSITIONS
        candidates = list(dict.fromkeys(space.decode(low + positions * (high - low))))
    else:
        candidates = space.grid
    phase = start_screening(evaluator, deadline, _TIME_FRACTION)
    return min(evaluator.screen(candidates, phase, require_result=True), key=lambda t: t.sort_key)


def choose_scaling(
    cv: CrossValidation, standardized: np.ndarray | None, config: SearchConfig, deadline: Deadline
) -> bool:
    """Whether to search on the ``standardized`` features. It compares them on the first level.

    With a preprocessor, ``standardized`` is None, and each fold is scaled by itself.
    """
    kernel = config.kernels[-1]
    if config.has_absolute_gamma:
        return True
    scaled_cv = cv.replace_preprocessing(is_scaled=True)
    if standardized is not None:
        scaled_cv = cv.replace_dataset(features=standardized)
    unscaled_std, scaled_std = (
        np.sqrt(compute_column_variances(c.get_reference_dataset().features))
        for c in (cv, scaled_cv)
    )
    ratios = unscaled_std[scaled_std > 0] / scaled_std[scaled_std > 0]
    if not len(ratios) or ratios.max() <= _MAX_EQUIVALENT_SCALE_RATIO * ratios.min():
        return True
    cv = build_level(cv, list_level_sizes(cv.dataset)[0], config.seed).replace_dataset(
        kernel=kernel
    )
    try:
        unscaled = _screen_best_candidate(cv, False, config, deadline)
    except InputError:
        return True  # the variance is too small for any gamma; other errors recur in the search
    cv = cv.replace_dataset(features=scaled_cv.dataset.features)
    scaled = _screen_best_candidate(cv, True, config, deadline)
    # Standardised features do not depend on their units, so they win unless they clearly lose.
    error = cv.folds.compute_standard_error(unscaled.scores - scaled.scores)
    lead = -1e-12 if unscaled.loss < _MAX_LOSS_RATIO * scaled.loss else max(error, _MIN_LEAD)
    return not unscaled.score > scaled.score + lead
