"""A pattern search towards large C, which a converged swarm does not explore.

With an outlying value or collinear features, the signal lies in a direction of tiny variance, and
the score is flat until C is large enough to use it. With interactions or no noise, it rises along a
ridge on which C·gamma² is constant, which is too narrow for a small swarm.
"""

from collections.abc import Callable, Sequence

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.evaluator import CandidateEvaluator
from jaxswarm.evaluation.trial import Trial
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.search.racing import TrialCallback, find_best_trial, race_trials
from jaxswarm.search.space import HyperparameterSpace

type Move = dict[str, float]  # in log2 of each parameter

_RIDGE_MOVES: list[Move] = [{"C": 2, "gamma": -1, "epsilon": -1}, {"epsilon": -2}]
# Added where large C has raised the score, since the swarm has explored little there.
_LOCAL_MOVES: list[Move] = [{"gamma": -1}, {"gamma": 1}, {"epsilon": 2}]
_LOCAL_MOVES += [{"C": 2}, {"C": -2}, {"C": -2, "gamma": 1}]
# In regression, a local minimum can lie between an interpolant and a smoother, better one.
_REGRESSION_JUMP: Move = {"C": 8, "gamma": -2, "epsilon": -2}
_MAX_ROUNDS = 12
_MIN_IMPROVEMENT = 3e-3  # of a round, for another to follow; scores are of order 1
_MIN_LARGE_C_LEAD = 0.01
_SCREENING_TIME_FRACTION = 0.3  # of the remaining time


def apply_moves(
    space: HyperparameterSpace, center: Candidate, moves: Sequence[Move]
) -> list[Candidate]:
    """Each of the ``moves`` from ``center``, clipped to the bounds."""
    offsets = np.array([[move.get(name, 0) for name in space.names] for move in moves])
    points = space.encode(center) + offsets
    return space.decode_on_lattice(np.clip(points, *space.box.T))


def favors_large_c(
    evaluator: CandidateEvaluator, space: HyperparameterSpace, trials: Sequence[Trial]
) -> bool:
    """Whether the best trial interpolates a regression, or needs C above the initial region."""
    best, unique_count = find_best_trial(trials), evaluator.prepared.unique.class_counts.sum()
    if evaluator.cv.dataset.is_regression and best.free_count > unique_count / 3:
        return True
    max_initial_c = space.dimensions[0].decode(space.initial_box[0, 1])
    small_c_trials = [trial for trial in trials if max_initial_c >= trial.candidate.C]
    reference = min(small_c_trials or [best], key=lambda trial: trial.sort_key)
    error = evaluator.cv.folds.compute_standard_error(best.scores - reference.scores)
    return best.score - reference.score > max(error, _MIN_LARGE_C_LEAD)


def follow_ridge(
    evaluator: CandidateEvaluator,
    space: HyperparameterSpace,
    screened: Sequence[Trial],
    screen_new: Callable[[Sequence[Candidate], Sequence[Trial], Deadline], list[Trial]],
    deadline: Deadline,
    on_progress: TrialCallback,
) -> tuple[list[Trial], bool]:
    """``screened`` and a pattern search from its best; and whether it ended before ``deadline``.

    Screening is unreliable at large C, so each round ends on exact scores. C is the first dimension
    of ``space``, and ``screen_new`` screens the candidates that have no trial yet.
    """
    trials, center, is_promising = list(screened), find_best_trial(screened), False
    local_moves = _LOCAL_MOVES + [_REGRESSION_JUMP] * evaluator.cv.dataset.is_regression
    # Each round also tries a preprocessor's neighboring options.
    base_moves = _RIDGE_MOVES + [{name: step} for name in space.setting_names for step in (-1, 1)]
    # To the end of the plateau: the largest C, at a gamma just below the initial region.
    max_c_move = {"C": np.inf}
    for dimension, (initial_low, _) in zip(space.dimensions, space.initial_box, strict=True):
        if dimension.name == "gamma":
            max_c_move["gamma"] = initial_low - 1 - float(dimension.encode(center.candidate.gamma))
    proposals = apply_moves(space, center.candidate, [*base_moves, max_c_move])
    max_c_candidate = proposals[-1]
    for round_index in range(_MAX_ROUNDS):
        phase = deadline.create_child(_SCREENING_TIME_FRACTION)
        new_trials = screen_new(proposals, trials, phase)
        if is_promising:
            inexact = [trial for trial in new_trials if trial.is_far]
            solved = {t.candidate: t for t in evaluator.solve_to_tolerance(inexact, phase)}
            new_trials = [solved.get(trial.candidate, trial) for trial in new_trials]
        is_truncated = phase.is_expired
        # Its slack would never eliminate the largest C, so that survives only if it leads.
        for trial in new_trials:
            is_max_c = trial.candidate == max_c_candidate
            trials.append(trial._replace(score_slack=-1e-9) if is_max_c else trial)
        trials = race_trials(evaluator, trials, deadline, on_progress)
        best, is_promising = find_best_trial(trials), favors_large_c(evaluator, space, trials)
        has_improved = best.candidate in proposals and best.score > center.score + _MIN_IMPROVEMENT
        if not (has_improved or (is_promising and round_index == 0)):
            break
        if is_truncated or deadline.is_expired:
            return trials, False
        center, moves = best, base_moves + local_moves * is_promising
        proposals = apply_moves(space, center.candidate, moves)
    return trials, not is_truncated
