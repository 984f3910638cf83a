"""The multi-fidelity search: a strategy explores a subsample, and its best candidates are promoted.

See Jamieson and Talwalkar (2016), "Non-stochastic best arm identification and hyperparameter
optimization", for successive halving.
"""

from collections.abc import Callable, Sequence

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.evaluator import CandidateEvaluator
from jaxswarm.evaluation.trial import Trial
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.parallel import WorkerConfig
from jaxswarm.search import promotion
from jaxswarm.search.checkpoint import Checkpoint
from jaxswarm.search.config import KernelSearch, SearchConfig
from jaxswarm.search.level_plan import LEVEL_COST, estimate_screening_seconds, plan_levels
from jaxswarm.search.preprocessed import create_evaluator
from jaxswarm.search.racing import find_best_trial
from jaxswarm.search.remote import get_device_name, run_strategy
from jaxswarm.search.strategies import Progress, Strategy, StrategyResult, finalize_partial_search

_SEARCH_TIME_FRACTION = 0.6  # of a time limit; the rest is for the refit on more rows


class LevelSearch:
    """Runs one kernel's search through its levels, and holds the highest that has a result.

    Attributes
    ----------
    evaluator : CandidateEvaluator
        Of that level.
    history : dict
        Each candidate's trial and row count, from the highest level below it.
    """

    def __init__(
        self,
        search: KernelSearch,
        config: SearchConfig,
        workers: WorkerConfig,
        checkpoint: Checkpoint | None,
        callback: Callable[[str, Progress], None],  # takes the device's name
    ) -> None:
        self._search, self._config, self._workers = search, config, workers
        self._checkpoint, self._callback = checkpoint, callback
        first, *self._later_levels = plan_levels(search, config.seed)
        self.evaluator = create_evaluator(*first)
        self.history: dict[Candidate, tuple[Trial, int]] = {}
        self._first_result: StrategyResult | None = None

    def run(self, deadline: Deadline) -> StrategyResult:
        """The raced trials of the highest level that ``deadline`` allows."""
        if self.evaluator.cv.dataset.subsample:
            deadline = deadline.create_child(_SEARCH_TIME_FRACTION)
        result = self._run_level(self._search.strategy, self.evaluator, deadline)
        self._first_result = first = result
        while self._later_levels and result.stop_reason != "time_limit":
            result = self._run_next_level(result, deadline)
        if result.stop_reason != "time_limit":
            return first._replace(trials=result.trials)
        return first if result is first else self.finalize_search(deadline, "time_limit")

    def finalize_search(self, deadline: Deadline, stop_reason: str) -> StrategyResult:
        """The result of a search that stops at the current level."""
        result = finalize_partial_search(self.evaluator, deadline, stop_reason)
        return (self._first_result or result)._replace(
            trials=result.trials, stop_reason=stop_reason
        )

    def _select_promoted(self, trials: Sequence[Trial]) -> promotion.PromotionStrategy:
        space, explores, cv = self._search.space, self._search.explores, self.evaluator.cv
        is_last = not self._later_levels
        candidates = promotion.select_promoted(space, cv, trials, explores, is_last)
        if self._config.use_one_standard_error_rule:
            candidates += promotion.select_simple(cv, trials)
        return promotion.PromotionStrategy(space, candidates, explores, is_last)

    def _run_next_level(self, lower: StrategyResult, deadline: Deadline) -> StrategyResult:
        """Run the next level from ``lower``, the current one's result, if there is time for it."""
        level, source = self._later_levels.pop(0), self.evaluator
        seconds = LEVEL_COST * estimate_screening_seconds(source, [level.cv.dataset.training_count])
        if seconds > deadline.remaining_seconds:
            return lower._replace(stop_reason="time_limit")
        strategy = self._select_promoted(lower.trials)
        starts = [source.warm_starts.find_nearest(c).candidate for c in strategy.candidates]
        source.warm_starts.retain_solutions([*starts, find_best_trial(lower.trials).candidate])
        evaluator = create_evaluator(*level)
        evaluator.import_solutions(source, starts)
        is_complete = False
        try:
            result = self._run_level(strategy, evaluator, deadline)
            is_complete = result.stop_reason != "time_limit"
            return result
        finally:
            # After a timeout or Ctrl-C, a level counts once its leader's score is reliable.
            leader = evaluator.latest_trials.get(strategy.candidates[0])
            if is_complete or (leader and not leader.is_far):
                row_count, self.evaluator = source.cv.dataset.training_count, evaluator
                self.history |= {trial.candidate: (trial, row_count) for trial in lower.trials}

    def _run_level(
        self, strategy: Strategy, evaluator: CandidateEvaluator, deadline: Deadline
    ) -> StrategyResult:
        dataset, device_name = evaluator.cv.dataset, get_device_name(evaluator, self._workers)
        row_count = dataset.training_count
        if self._checkpoint:
            name = dataset.kernel.name + f" on {row_count}" * bool(dataset.subsample)
            evaluator.attach_trial_cache(self._checkpoint.open_trial_cache(name))
        later_counts = [level.cv.dataset.training_count for level in self._later_levels]

        def report_progress(progress: Progress) -> None:
            screenings = [row_count] * (progress.n_planned - progress.n_tried)
            screenings += LEVEL_COST * later_counts + [dataset.sample_count]
            seconds = estimate_screening_seconds(evaluator, screenings)
            progress = progress._replace(n_resources=row_count, remaining_seconds=seconds)
            self._callback(device_name, progress)

        return run_strategy(strategy, evaluator, self._workers, deadline, report_progress)
