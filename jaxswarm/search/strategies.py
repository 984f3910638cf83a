"""Search strategies: a particle swarm, or a fixed list for grid and random search."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import Literal, NamedTuple, Protocol

import numpy as np

from jaxswarm import swarm
from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.evaluator import CandidateEvaluator
from jaxswarm.evaluation.trial import Trial
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.devices import Platform
from jaxswarm.search.racing import race_trials, select_survivors
from jaxswarm.search.ridge import follow_ridge
from jaxswarm.search.space import HyperparameterSpace
from jaxswarm.search.swarm_programs import create_swarm, update_swarm
from jaxswarm.swarm.core import get_stop_reason
from jaxswarm.swarm.params import SwarmConfig

_GENERIC_SWARM = SwarmConfig(n_particles=10, max_iter=8, patience=4, rule=swarm.Rule(0.5, 1.2, 1.0))
# By the number of parameters. Those for two and three come from benchmarks/swarm_settings.py.
_CPU_SWARMS = {
    1: _GENERIC_SWARM._replace(n_particles=4),
    2: SwarmConfig(6, 9, 6, swarm.Rule(0.24, 0.86, 2.17, 0.23, topology="ring")),
    3: SwarmConfig(8, 7, 6, swarm.Rule(0.11, 0.98, 1.37, 0.34)),
}
# On a GPU, generations are expensive and particles are cheap. These come from the same benchmark,
# and also serve for fewer and for more parameters.
_GPU_SWARMS = {
    2: SwarmConfig(24, 3, 3, swarm.Rule(0.19, 1.67, 1.87, 0.32)),
    3: SwarmConfig(24, 3, 3, swarm.Rule(0.2, 0.7, 1.53, 0.21)),
}
# On more samples the score is smooth, and the ring topology costs a third more for no improvement.
_MAX_SAMPLES_FOR_RING = 1000
# Far below one sample's share of the accuracy, so the loss only gives plateaus a slope.
LOSS_WEIGHT = 1e-7
_SCREENING_TIME_FRACTION = 0.55  # of a time limit; the rest is for racing and the refit


class Progress(NamedTuple):
    """The argument of a tuner's ``callback``."""

    phase: Literal["searching", "finishing"]  # "finishing" while survivors are solved exactly
    n_tried: int
    n_planned: int  # at most
    best_score: float  # so far; it may come from screening
    n_resources: int = 0  # the rows of the current level, to which the fields above refer
    remaining_seconds: float = math.nan  # of the whole fit, as a rough estimate


class StrategyResult(NamedTuple):
    trials: list[Trial]  # in the order proposed
    generation_count: int
    stop_reason: str  # the name of a limit, "complete" or "interrupted"
    paths: Sequence[Sequence[Candidate]] = ()  # each generation's proposals, by particle


def get_default_swarm(
    parameter_count: int, sample_count: int = 0, platform: Platform = "cpu"
) -> SwarmConfig:
    """``parameter_count`` includes fixed parameters, so that fixing one compiles nothing new."""
    if platform == "gpu":
        return _GPU_SWARMS[min(max(parameter_count, 2), 3)]
    config = _CPU_SWARMS.get(parameter_count, _GENERIC_SWARM)
    if config.rule.topology == "ring" and sample_count > _MAX_SAMPLES_FOR_RING:
        return _GENERIC_SWARM._replace(n_particles=config.n_particles)
    return config


def start_screening(evaluator: CandidateEvaluator, deadline: Deadline, fraction: float) -> Deadline:
    if deadline.is_finite:
        evaluator.compile_screening(deadline)
    return deadline.create_child(fraction)


class SearchContext(NamedTuple):
    """The environment of a strategy's run."""

    evaluator: CandidateEvaluator
    deadline: Deadline
    callback: Callable[[Progress], None]

    def report_progress(self, trials: Sequence[Trial], planned_count: int = 0) -> None:
        """Only the searching phase has a ``planned_count``."""
        best_score = self.evaluator.cv.score_scale * max(trial.score for trial in trials)
        counts = len(trials), max(planned_count, len(trials))
        self.callback(Progress("searching" if planned_count else "finishing", *counts, best_score))

    def screen_new(
        self,
        candidates: Sequence[Candidate],
        known: Sequence[Trial],
        phase: Deadline,
        planned_count: int,
    ) -> list[Trial]:
        """Screen those ``candidates`` that have no trial among ``known``."""
        # Small C first: if the deadline passes, those are the ones that could be solved.
        new, trials = sorted(set(candidates) - {trial.candidate for trial in known}), []
        for trial in self.evaluator.screen(new, phase, require_result=not known):
            trials.append(trial)
            self.report_progress([*known, *trials], planned_count)
        return trials

    def finish_search(self, screened: StrategyResult) -> StrategyResult:
        """Race the screened trials to an exact best score."""
        evaluator, trials = self.evaluator, screened.trials
        if evaluator.trial_cache:
            # A resumed search keeps its earlier candidates even where it has taken another path.
            tried = {trial.candidate for trial in trials}
            earlier = [c for c in evaluator.trial_cache.state.candidates if c not in tried]
            phase = self.deadline.create_child(_SCREENING_TIME_FRACTION)
            trials = [*trials, *evaluator.screen(earlier, phase)]
        trials = race_trials(evaluator, trials, self.deadline, self.report_progress)
        reason = "time_limit" if select_survivors(trials) else screened.stop_reason
        return screened._replace(trials=trials, stop_reason=reason)


class ListStrategy(NamedTuple):
    """Evaluates distinct ``candidates``: all to full tolerance if ``is_exact``, or by racing."""

    candidates: Sequence[Candidate]
    is_exact: bool

    def get_queue(self, deadline: Deadline) -> list[Candidate]:
        """Small C first: those solves are fast, and each is the best warm start for the next."""
        queue = sorted(self.candidates, key=lambda candidate: (candidate.setting, candidate))
        if deadline.is_finite:
            # Truncated by the deadline, that order would try nothing but the smallest C.
            return [queue[index] for index in np.random.default_rng(0).permutation(len(queue))]
        return queue

    def collect_result(self, trials: Sequence[Trial], batch_size: int) -> StrategyResult:
        by_candidate = {trial.candidate: trial for trial in trials}
        ordered = [by_candidate[c] for c in self.candidates if c in by_candidate]
        is_truncated = self.is_exact and any(trial.is_screened for trial in ordered)
        is_complete = len(ordered) == len(self.candidates) and not is_truncated
        reason = "complete" if is_complete else "time_limit"
        return StrategyResult(ordered, -(-len(ordered) // batch_size), reason)

    def run(self, context: SearchContext) -> StrategyResult:
        evaluator, deadline, _ = context
        phase = start_screening(evaluator, deadline, _SCREENING_TIME_FRACTION)
        evaluate = evaluator.evaluate if self.is_exact else evaluator.screen
        queue, batch_size = self.get_queue(deadline), evaluator.config.batch_size
        trials: list[Trial] = []
        for batch in batched(queue, batch_size, strict=False):
            trials += evaluate(batch, phase, not trials)
            context.report_progress(trials, len(queue))
            if phase.is_expired:
                break
        return context.finish_search(self.collect_result(trials, batch_size))


class SwarmStrategy(NamedTuple):
    """Particle swarm optimisation over screened scores."""

    space: HyperparameterSpace
    config: SwarmConfig
    seed: int
    # Start in the initial region, and round to the lattice. The classic swarm does neither.
    is_data_driven: bool
    follows_ridge: bool
    probes: Sequence[Candidate] = ()  # screened too, after the swarm

    def run(self, context: SearchContext) -> StrategyResult:
        evaluator, deadline, _ = context
        space, config, seed, is_data_driven, follows_ridge, probes = self

        screen_new = partial(context.screen_new, planned_count=config.n_particles * config.max_iter)
        trials, paths, reason = list[Trial](), [], None
        # On a lattice, a converging swarm proposes candidates that are already scored.
        decode = space.decode_on_lattice if is_data_driven else space.decode
        with ThreadPoolExecutor(1) as background:
            # SciPy loads its Sobol tables in code that swallows a Ctrl-C on the main thread.
            sampling = background.submit(space.sample_initial_points, config.n_particles, seed)
            initial_points = sampling.result() if is_data_driven else None
            state = create_swarm(seed, space.box, config.n_particles, initial_points)
            # On a first fit, this compiles the swarm's update while the solver compiles.
            background.submit(update_swarm, state, [0.0] * config.n_particles, config.rule)
            phase = start_screening(evaluator, deadline, _SCREENING_TIME_FRACTION)
            while reason is None:
                paths.append(candidates := decode(np.asarray(swarm.ask(state))))
                trials += screen_new(candidates, trials, phase)
                if phase.is_expired:
                    reason = "time_limit"
                    break
                values = {t.candidate: LOSS_WEIGHT * min(t.loss, 1e3) - t.score for t in trials}
                state = update_swarm(state, [values[c] for c in candidates], config.rule)
                reason = get_stop_reason(state, config)
        trials += screen_new(probes, trials, phase)
        if follows_ridge and reason != "time_limit" and "C" not in space.fixed:
            trials, is_complete = follow_ridge(
                evaluator, space, trials, screen_new, deadline, context.report_progress
            )
            reason = reason if is_complete else "time_limit"
        return context.finish_search(StrategyResult(trials, len(paths), reason, paths))


class Strategy(Protocol):
    """It can be pickled, and it is deterministic, so that a trial cache can replay it."""

    def run(self, context: SearchContext) -> StrategyResult: ...


def finalize_partial_search(
    evaluator: CandidateEvaluator, deadline: Deadline, stop_reason: str
) -> StrategyResult:
    """Race the trials of a search that was stopped from outside, as far as time allows."""
    evaluator.detach_trial_cache()
    trials = race_trials(evaluator, list(evaluator.latest_trials.values()), deadline)
    return StrategyResult(trials, -(-len(trials) // evaluator.config.batch_size), stop_reason)
