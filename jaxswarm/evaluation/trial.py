"""A candidate's result after its latest stage, and the ordering of results."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.batch import BatchOutput
from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.validation import shift_decisions_optimistically

# A fraction of the KKT violation. A custom scorer is opaque, so its slack assumes that every
# uncertain prediction becomes correct.
_CUSTOM_SCORER_SHIFT = 1 / 3


class SolverStatus(IntEnum):
    """The values are stored in model and checkpoint files."""

    CONVERGED = 0
    STEP_LIMIT = 1
    TIME_LIMIT = 2
    NON_FINITE = 3

    @classmethod
    def from_violation(cls, kkt_violation: float, tolerance: float) -> SolverStatus:
        if kkt_violation <= tolerance:
            return cls.CONVERGED
        return cls.STEP_LIMIT if math.isfinite(kkt_violation) else cls.NON_FINITE


class Trial(NamedTuple):
    candidate: Candidate
    stage_index: int  # of the last stage that it ran
    is_screened: bool  # True until the solve has reached full tolerance, or has failed
    status: SolverStatus  # of that stage
    scores: np.ndarray  # one for each row of `ValidationFolds.score_weights`
    score: float  # their mean; −inf if a custom scorer returned NaN
    score_slack: float  # how much the score may still rise at full tolerance
    loss: float  # smooth and out of fold; it breaks ties
    predictions: np.ndarray  # (folds, t)
    intercepts: np.ndarray  # (pairs, folds)
    kkt_violation: float  # the largest over pairs and folds
    relative_kkt_violation: float  # relative to the margin of 1, or to a regression's RMSE
    free_count: int  # the most samples strictly between their bounds, in one pair and fold
    steps: np.ndarray  # (pairs,) over all stages
    seconds: float  # over all stages
    # The factors of C and gamma for the candidate's setting; see `search.preprocessed`.
    unit_factors: tuple[float, ...] = (1.0, 1.0)

    @property
    def absolute_candidate(self) -> Candidate:
        """The values that the solver received."""
        return self.candidate.rescale(self.unit_factors)

    @property
    def is_converged(self) -> bool:
        return not self.is_screened and self.status == SolverStatus.CONVERGED

    @property
    def is_far(self) -> bool:
        """Whether the solve is so far from its solution that its score and slack are unreliable."""
        return self.relative_kkt_violation > 1

    @property
    def optimistic_score(self) -> float:
        return self.score + self.score_slack

    @property
    def rounded_score(self) -> float:
        """Equal accuracies tie, whatever the order of summation."""
        return round(self.score, 12)

    @property
    def sort_key(self) -> tuple[float, float, float]:
        """Sorts the better trial first."""
        return -self.rounded_score, self.loss, self.candidate.C

    def add_work(self, earlier: Trial) -> Trial:
        return self._replace(
            steps=self.steps + earlier.steps, seconds=self.seconds + earlier.seconds
        )


def make_trial(
    candidate: Candidate,
    stage_index: int,
    is_screened: bool,
    status: SolverStatus,
    output: BatchOutput,
    seconds: float,
    cv: CrossValidation,
) -> Trial:
    state, stats, (scores, slack, loss, predictions, decisions) = output
    violation = float(state.kkt_violation.max())

    def compute_mean(scores: np.ndarray) -> float:
        score = cv.folds.compute_mean_score(scores)
        return -math.inf if math.isnan(score) else score

    if cv.custom_scorer:
        scores, slack = cv.custom_scorer(cv.folds, decisions), 0.0
        if is_screened and math.isfinite(violation + compute_mean(scores)):
            shift = _CUSTOM_SCORER_SHIFT * state.kkt_violation[..., None]
            shifted = shift_decisions_optimistically(decisions, cv.folds.y_true, shift, cv.metric)
            slack = abs(compute_mean(cv.custom_scorer(cv.folds, shifted)) - compute_mean(scores))
    rmse = math.sqrt(loss) if cv.metric.is_regression and loss else 1.0
    relative_violation = violation / min(rmse, 1.0)
    return Trial(
        candidate,
        stage_index,
        is_screened,
        status,
        scores=np.array(scores),
        score=compute_mean(scores),
        # Under a kernel of low rank, the errors of the decision values are correlated.
        score_slack=float(slack) * (2 if cv.dataset.kernel.is_linear else 1),
        loss=float(loss),
        predictions=np.array(predictions),
        intercepts=np.array(state.intercept),
        kkt_violation=violation,
        relative_kkt_violation=relative_violation,
        free_count=int(stats.max_free_count.max()),
        steps=np.array(state.steps),
        seconds=seconds,
    )
