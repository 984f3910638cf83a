"""A few more solves near the best candidate, which show whether a bound limits its score."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxswarm.evaluation.evaluator import CandidateEvaluator
from jaxswarm.evaluation.trial import Trial
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.search.space import HyperparameterSpace

_INWARD_STEP = 2.0  # positions


class ActiveBound(NamedTuple):
    """A bound at which the best candidate lies, compared with a candidate further inside."""

    name: str
    is_upper: bool
    value: float
    improves_score: bool
    # Among trivial models the score is flat, and only the smooth loss shows underfitting.
    reduces_underfitting: bool


def _solve_until_decided(
    evaluator: CandidateEvaluator, trial: Trial, threshold: float, deadline: Deadline
) -> Trial:
    """Advance ``trial`` for as long as its score may reach ``threshold``."""
    while trial.is_screened and trial.optimistic_score >= threshold and not deadline.is_expired:
        (trial,) = evaluator.advance([trial], [0], deadline)
    return trial


def find_active_bounds(
    evaluator: CandidateEvaluator, space: HyperparameterSpace, best: Trial, deadline: Deadline
) -> Iterator[ActiveBound]:
    noise = evaluator.cv.folds.compute_standard_error(best.scores) / 2 + 1e-9
    for dimension in (dim for dim in space.dimensions if not dim.is_setting):
        name, (low, high) = dimension.name, dimension.encode(dimension.bounds)
        position = dimension.encode(getattr(best.candidate, name))
        is_upper = bool(high - position < position - low)
        if min(high - position, position - low) > min(dimension.lattice_step, (high - low) / 8):
            continue
        if name == "degree" and position <= 2 and not is_upper:
            continue  # degree 1 is the linear kernel, not a better polynomial
        step = 1 if dimension.is_integer else min(_INWARD_STEP, (high - low) / 2)
        inner_value: Any = float(dimension.decode(position + (-step if is_upper else step)))
        candidate = best.candidate._replace(**{name: inner_value})
        for inner in evaluator.screen([candidate], deadline):
            inner = _solve_until_decided(evaluator, inner, best.score - noise, deadline)
            if inner.is_converged or inner.optimistic_score < best.score - noise:
                improves_score = inner.score < best.score - noise
                underfits = is_upper and name in ("C", "gamma") and inner.loss > best.loss
                factors = dict(zip(("C", "gamma"), best.unit_factors, strict=True))
                value = dimension.bounds[is_upper] * factors.get(name, 1)
                yield ActiveBound(name, is_upper, value, improves_score, underfits)
