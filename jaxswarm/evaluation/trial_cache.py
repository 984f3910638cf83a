"""A log of a search's trials, from which the same search can resume in another process."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.trial import Trial
from jaxswarm.evaluation.warm_start import Solution


class CheckpointState(NamedTuple):
    """The state of one kernel's search after a complete batch.

    A search is deterministic, so a resumed run requests these trials first. Its first new solve
    then has the same warm starts as it would have had in the original run.
    """

    trials: tuple[Trial, ...] = ()  # one for each stage that a candidate has run
    solutions: tuple[Solution, ...] = ()
    stale_candidates: tuple[Candidate, ...] = ()  # their stored scores are invalid; not stored

    @property
    def candidates(self) -> list[Candidate]:
        scored = (trial.candidate for trial in self.trials)
        return list(dict.fromkeys([*self.stale_candidates, *scored]))


class TrialCache:
    """Serves the trials of ``state``, and passes each later state to ``on_update``."""

    def __init__(
        self, state: CheckpointState, on_update: Callable[[CheckpointState], None]
    ) -> None:
        self.state, self._on_update = state, on_update
        self._trials = {(trial.stage_index, trial.candidate): trial for trial in state.trials}

    def get_trials(self, stage_index: int, batch: Sequence[Candidate]) -> dict[Candidate, Trial]:
        keys = [(stage_index, candidate) for candidate in batch]
        return {key[1]: self._trials[key] for key in keys if key in self._trials}

    def add_batch(self, trials: Sequence[Trial], solutions: Sequence[Solution]) -> None:
        all_trials = *self.state.trials, *trials
        self.state = self.state._replace(trials=all_trials, solutions=tuple(solutions))
        self._on_update(self.state)
