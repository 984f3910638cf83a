"""Promotion: from one level of a multi-fidelity search to the next, which has more rows.

With more rows the optimum moves, mostly to a larger gamma, so a compass search follows it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.trial import SolverStatus, Trial
from jaxswarm.search.ridge import Move, apply_moves
from jaxswarm.search.space import HyperparameterSpace
from jaxswarm.search.strategies import SearchContext, StrategyResult

_MAX_ROUNDS = 8
# Without a compass search, this many are promoted to the last level, and twice as many before it.
_FINALIST_COUNT = 2
_SIMPLE_CANDIDATE_COUNT = 3  # promoted too, for the one-standard-error rule
_C_PENALTY = 1 / 6  # standard errors of the score, for each doubling of C
_PROBE_STEP = 2  # gamma's positions above the initial region


def _list_moves(space: HyperparameterSpace, may_raise_c: bool = True) -> list[Move]:
    """Both ways along each dimension, and along the ridge towards small C."""
    steps = {d.name: 1 if d.is_integer else min(2 * d.lattice_step, 2) for d in space.dimensions}
    moves: list[Move] = [{name: sign * step} for name, step in steps.items() for sign in (1, -1)]
    return [move for move in moves if may_raise_c or move.get("C", 0) <= 0] + [
        {"C": -2, "gamma": 1}
    ]


def _rank_trials(cv: CrossValidation, trials: Sequence[Trial]) -> list[Trial]:
    """The best first. A larger C must earn its slower solves on the next level."""
    best = min(trials, key=lambda trial: trial.sort_key)
    penalty = _C_PENALTY * cv.folds.compute_standard_error(best.scores)
    return sorted(trials, key=lambda t: (penalty * np.log2(t.candidate.C) - t.score, t.sort_key))


def list_probes(space: HyperparameterSpace, cv: CrossValidation) -> list[Candidate]:
    """A narrow kernel, for structure that is too fine for a small sample to show.

    The score of such data is flat at first, so no local move would lead there.
    """
    if not (cv.dataset.kernel.is_radial and "gamma" in space.names):
        return []
    point, index = space.initial_box.mean(axis=1), space.names.index("gamma")
    point[index] = min(space.initial_box[index, 1] + _PROBE_STEP, space.box[index, 1])
    return space.decode_on_lattice(point[None])


def select_promoted(
    space: HyperparameterSpace,
    cv: CrossValidation,
    trials: Sequence[Trial],
    explores: bool,
    is_last: bool,
) -> list[Candidate]:
    """The candidates for the level above ``trials``, which ``is_last`` or not."""
    best, *others = _rank_trials(cv, trials)
    if not explores:
        count = _FINALIST_COUNT * (1 if is_last else 2)
        return [trial.candidate for trial in (best, *others)][:count]
    probes = list_probes(space, cv)
    if not is_last:
        return [best.candidate, *probes]
    # The second finalist: the probe if this level cannot reject it, or else the likely next move.
    threshold = best.score - 2 * cv.folds.compute_standard_error(best.scores)
    alternatives = [t.candidate for t in others if t.candidate in probes and t.score >= threshold]
    alternatives += apply_moves(space, best.candidate, [{"gamma": 1}]) + [
        t.candidate for t in others
    ]
    return list(dict.fromkeys([best.candidate, *alternatives]))[:_FINALIST_COUNT]


def select_simple(cv: CrossValidation, trials: Sequence[Trial]) -> list[Candidate]:
    """A few candidates that the one-standard-error rule could select, from the simplest up."""
    best = min(trials, key=lambda trial: trial.sort_key)
    threshold = best.score - cv.folds.compute_standard_error(best.scores)
    eligible = [trial.candidate for trial in trials if trial.score >= threshold]
    simpler = [c for c in eligible if c.complexity < best.candidate.complexity]
    simpler.sort(key=lambda candidate: candidate.complexity)
    return simpler[:: int(np.ceil(max(len(simpler), 1) / _SIMPLE_CANDIDATE_COUNT))]


class PromotionStrategy(NamedTuple):
    """Screens ``candidates`` and moves on from their best, or solves that if ``is_last``."""

    space: HyperparameterSpace
    candidates: Sequence[Candidate]
    explores: bool  # whether it may propose new candidates
    is_last: bool

    def run(self, context: SearchContext) -> StrategyResult:
        evaluator, deadline, _ = context
        explores, trials = self.explores and not self.is_last, list[Trial]()
        planned_count = len(self.candidates) + explores * len(_list_moves(self.space))
        proposals, center, probes = self.candidates, None, list_probes(self.space, evaluator.cv)
        for _ in range(_MAX_ROUNDS):
            trials += context.screen_new(proposals, trials, deadline, planned_count)
            trials = _advance_far_trials(context, trials, may_be_exact=not self.is_last)
            best = _rank_trials(evaluator.cv, trials)[0]
            if center is None:
                # No level below has explored the region of a probe that leads only now.
                explores |= self.explores and best.candidate in probes
            else:
                error = evaluator.cv.folds.compute_standard_error(best.scores - center.scores)
                if best.score <= center.score + error:
                    break
            if deadline.is_expired or not explores:
                break
            # More rows have the effect of a larger C already, so a slow solve is not made slower.
            is_fast = best.stage_index == 0 and best.status == SolverStatus.CONVERGED
            moves = _list_moves(self.space, may_raise_c=is_fast)
            center, proposals = best, apply_moves(self.space, best.candidate, moves)
        if self.is_last:
            return _finish_leader(context, trials, self.candidates[0])
        return StrategyResult(trials, 0, "time_limit" if deadline.is_expired else "complete")


def _advance_far_trials(
    context: SearchContext, trials: list[Trial], may_be_exact: bool
) -> list[Trial]:
    """Advance the trials that could lead until their scores are reliable, though not exact."""
    evaluator, deadline, _ = context

    def should_advance(trial: Trial) -> bool:
        could_lead = trial.optimistic_score >= max(other.score for other in trials)
        if not (could_lead and trial.is_screened and trial.is_far):
            return False
        return may_be_exact or not evaluator.is_due_for_exact_stage(trial)

    while not deadline.is_expired and (
        indices := [index for index, trial in enumerate(trials) if should_advance(trial)]
    ):
        trials = evaluator.advance(trials, indices, deadline)
        context.report_progress(trials)
    return trials


def _finish_leader(
    context: SearchContext, trials: list[Trial], incumbent: Candidate
) -> StrategyResult:
    """Solve the leader exactly. Another finalist follows only if its score is surely higher.

    The ``incumbent`` led the level below, and still does if its score here is unreliable.
    """
    leader = min(trials, key=lambda t: (not (t.is_far and t.candidate == incumbent), t.sort_key))
    context.report_progress(trials)
    (solved,) = context.evaluator.solve_to_tolerance([leader], context.deadline)
    pessimistic = [t._replace(score_slack=-1e-9 - t.score_slack * (not t.is_far)) for t in trials]
    pessimistic = [solved if t.candidate == leader.candidate else t for t in pessimistic]
    result = context.finish_search(StrategyResult(pessimistic, 0, "complete"))
    # The one-standard-error rule needs the true slack of the others.
    slacks = {trial.candidate: trial.score_slack for trial in trials}
    restored = [
        trial._replace(score_slack=slacks[trial.candidate]) if trial.score_slack < 0 else trial
        for trial in result.trials
    ]
    return result._replace(trials=restored)
