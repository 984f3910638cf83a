"""Racing: only the screened candidates that could still have the best score are solved exactly.

See Maron and Moore (1997), "The racing algorithm: model selection for lazy learners".
"""

import math
from collections.abc import Callable, Sequence

from jaxswarm.evaluation.evaluator import CandidateEvaluator
from jaxswarm.evaluation.trial import Trial
from jaxswarm.runtime.deadline import Deadline

# With this many converged trials tied for the best score, only a higher screened score survives.
MAX_TIES = 16
_MIN_FIRST_GROUP_SIZE = 2
# Of the remaining time; the rest is for the refit.
_RACING_TIME_FRACTION, _ONE_SE_TIME_FRACTION = 0.7, 0.3

type TrialCallback = Callable[[Sequence[Trial]], None]


def find_best_index(trials: Sequence[Trial]) -> int:
    """A converged trial always ranks above one that has not converged."""
    return min(range(len(trials)), key=lambda i: (not trials[i].is_converged, trials[i].sort_key))


def find_best_trial(trials: Sequence[Trial]) -> Trial:
    return trials[find_best_index(trials)]


def select_survivors(trials: Sequence[Trial]) -> list[int]:
    """Indices of the screened trials that may reach the incumbent's score, best first."""
    exact_scores = [trial.rounded_score for trial in trials if trial.is_converged]
    incumbent_score = max(exact_scores, default=-math.inf)
    has_max_ties = exact_scores.count(incumbent_score) >= MAX_TIES

    def survives(trial: Trial) -> bool:
        if has_max_ties:
            return trial.rounded_score > incumbent_score
        return trial.optimistic_score >= incumbent_score - 1e-12

    survivors = [i for i, trial in enumerate(trials) if trial.is_screened and survives(trial)]
    return sorted(survivors, key=lambda index: trials[index].sort_key)


def race_trials(
    evaluator: CandidateEvaluator,
    screened: Sequence[Trial],
    deadline: Deadline,
    on_progress: TrialCallback = lambda trials: None,
) -> list[Trial]:
    """Advance the best survivors until one sets an exact score, and then all the others.

    The first group fills the lanes of one vmapped batch, which on a GPU is as wide as the swarm.
    Each stage reduces a trial's slack, so most are eliminated before the expensive stages.
    """
    deadline, trials = deadline.create_child(_RACING_TIME_FRACTION), list(screened)
    ranked, best_score = select_survivors(trials), max(trial.score for trial in trials)
    lane_count = evaluator.executor.plan.particle_chunk * evaluator.executor.plan.shard_count
    extra = ranked[_MIN_FIRST_GROUP_SIZE:lane_count]
    first_group = ranked[:_MIN_FIRST_GROUP_SIZE]
    first_group += [index for index in extra if trials[index].optimistic_score >= best_score]

    for group in (set(first_group), range(len(trials))):
        while not deadline.is_expired and (
            survivors := [index for index in select_survivors(trials) if index in group]
        ):
            trials = evaluator.advance(trials, survivors, deadline)
            on_progress(trials)
    return trials


def apply_one_standard_error_rule(
    evaluator: CandidateEvaluator, raced: Sequence[Trial], deadline: Deadline
) -> tuple[list[Trial], int]:
    """The trials, and the index of the simplest one within a standard error of the best score."""
    deadline = deadline.create_child(_ONE_SE_TIME_FRACTION)
    trials, best = list(raced), find_best_trial(raced)
    threshold = best.score - evaluator.cv.folds.compute_standard_error(best.scores) - 1e-12
    for index in sorted(range(len(trials)), key=lambda i: trials[i].candidate.complexity):
        while (trial := trials[index]).is_screened and trial.optimistic_score >= threshold:
            if deadline.is_expired:
                break
            trials = evaluator.advance(trials, [index], deadline)
        if trial.is_converged and trial.score >= threshold:
            return trials, index
    return trials, find_best_index(raced)
