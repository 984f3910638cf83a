"""Fitting a Pipeline that ends in a tuner, with its earlier steps inside the tuner's folds."""

from typing import Any

from sklearn import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from jaxswarm.evaluation.candidate import SETTING_PREFIX
from jaxswarm.model_selection.problems import Problem
from jaxswarm.model_selection.search_pool import find_tuner, fit_problem
from jaxswarm.preprocessing.steps import is_passthrough
from jaxswarm.runtime.diagnostics import Diagnostic, emit_warnings
from jaxswarm.runtime.errors import InputError

_OWN_STEP = "tuned"  # the name of the tuner's own preprocessor among the moved steps


def _move_steps_inside(pipeline: Any) -> Any:
    """A tuner whose preprocessor begins with the steps of ``pipeline``; None if there are none."""
    tuner, steps = pipeline, []
    while isinstance(tuner, Pipeline):
        *first_steps, (_, tuner) = tuner.steps
        steps += [step for _, step in first_steps if not is_passthrough(step)]
    # A kernel matrix has a column for each training row, so no fold can take its rows alone.
    if not steps or any(get_tags(part).input_tags.pairwise for part in (pipeline, tuner)):
        return None
    named_steps = [(f"step{index}", step) for index, step in enumerate(steps)]
    params = {f"{_OWN_STEP}__{k}": v for k, v in (tuner.preprocessor_params or {}).items()}
    preprocessor = Pipeline([*named_steps, (_OWN_STEP, tuner.preprocessor)])
    return clone(tuner).set_params(preprocessor=preprocessor, preprocessor_params=params)


def fit_pipeline(estimator: Any, problem: Problem) -> tuple[Any, dict[str, Any]]:
    """A fitted model that takes the input of ``estimator``, and its tuner's ``best_params_``."""
    failure = None
    if (tuner := _move_steps_inside(estimator)) is not None:
        try:
            fit_problem(tuner, problem)
            params, own_prefix = tuner.best_params_, f"{_OWN_STEP}__"
            names = (
                name.replace(SETTING_PREFIX + own_prefix, SETTING_PREFIX, 1) for name in params
            )
            return tuner, dict(zip(names, params.values(), strict=True))
        except InputError as error:
            # A step may need more rows than an inner fold has, as PCA does for its n_components.
            if "preprocessor" not in error.api_names:
                raise
            failure = error
    fit_problem(estimator, problem)
    if failure:
        template = (
            "The Pipeline's steps were fitted before the tuner's folds, since they fail inside "
            "them. A nested score stays valid, but best_score_ may be too high. {cause}"
        )
        emit_warnings(
            [Diagnostic("steps_not_moved", template, category=UserWarning, cause=str(failure))]
        )
    return estimator, find_tuner(estimator)[0].best_params_
