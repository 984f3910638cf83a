"""`run_search`: choose the scaling, search each kernel, refit, and check the result."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.evaluator import CandidateEvaluator
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.refit import FitResult, fit_candidate, refit_trial
from jaxswarm.evaluation.trial import Trial
from jaxswarm.runtime.deadline import Deadline, retry_on_interrupt
from jaxswarm.runtime.diagnostics import allows_diagnostic_solves
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.runtime.parallel import WorkerConfig
from jaxswarm.search.bound_checks import ActiveBound, find_active_bounds
from jaxswarm.search.checkpoint import Checkpoint
from jaxswarm.search.config import SearchConfig, plan_kernel_search
from jaxswarm.search.levels import LevelSearch
from jaxswarm.search.preprocessed import PreprocessingEvaluator
from jaxswarm.search.racing import apply_one_standard_error_rule, find_best_index
from jaxswarm.search.remote import get_device_name
from jaxswarm.search.scale_choice import choose_scaling
from jaxswarm.search.space import HyperparameterSpace
from jaxswarm.search.strategies import Progress, StrategyResult
from jaxswarm.svm.kernel import KernelSpec

# A linear kernel's C, and a gamma that imitates it, times the mean squared norm. At a larger gamma,
# the quadratic term would separate classes that no linear model can.
_LINEAR_CS, _LINEAR_GAMMA = (1.0, 16.0, 256.0), 2.0**-18


class KernelSearchResult(NamedTuple):
    kernel: KernelSpec
    space: HyperparameterSpace
    search: StrategyResult  # with each candidate's trial from its highest level
    row_counts: list[int]  # of those levels
    best_trial: Trial
    selected_trial: Trial  # under the one-standard-error rule, it may not be the best
    standard_error: float  # of the best score

    def outperforms(self, simpler: KernelSearchResult, config: SearchConfig) -> bool:
        """Whether it leads: in a grid of kernels at all, otherwise by over a standard error."""
        needs_margin = config.use_one_standard_error_rule or not config.has_kernel_grid
        best, other = self.best_trial, simpler.best_trial
        lower_bound = best.score - needs_margin * self.standard_error - 1e-12
        return (best.is_converged, lower_bound) > (other.is_converged, other.score)


class SearchResult(NamedTuple):
    cv: CrossValidation  # with the selected kernel, and the features as they were searched
    kernel_results: list[KernelSearchResult]
    selected: KernelSearchResult
    decisions: np.ndarray | None  # (pairs, folds, t) out of fold, if `SearchConfig.keep_decisions`
    refit: FitResult
    refit_seconds: float
    active_bounds: list[ActiveBound]
    device_name: str
    is_scaled: bool
    refit_dataset: Dataset
    fitted_preprocessor: Any  # from `FoldTransformer.fit_all_rows`; None without a preprocessor
    deadline: Deadline = Deadline()  # it records a Ctrl-C
    linear_score: float = -math.inf  # computed only for more features than samples

    @property
    def is_complete(self) -> bool:
        stop_reasons = {result.search.stop_reason for result in self.kernel_results}
        return not self.deadline.is_interrupted and "time_limit" not in stop_reasons


def _select_trial(
    levels: LevelSearch,
    space: HyperparameterSpace,
    search: StrategyResult,
    config: SearchConfig,
    deadline: Deadline,
) -> KernelSearchResult:
    trials, index = search.trials, find_best_index(search.trials)
    best, cv = trials[index], levels.evaluator.cv
    if config.use_one_standard_error_rule:
        trials, index = apply_one_standard_error_rule(levels.evaluator, trials, deadline)
    selected, tol = trials[index], config.evaluator.tol
    if levels.evaluator.config.tol > tol:
        # The search has stopped on a level of looser tolerance, which the refit must not inherit.
        levels.evaluator.config = replace(levels.evaluator.config, tol=tol)
        trials = [trial._replace(is_screened=True) for trial in trials]
        selected = trials[index]
    # Even a converged solve on a lower level only approximates the score.
    rows = {c: (t._replace(is_screened=True), count) for c, (t, count) in levels.history.items()}
    rows |= {trial.candidate: (trial, cv.dataset.training_count) for trial in trials}
    all_trials, row_counts = map(list, zip(*rows.values(), strict=True))
    error, search = cv.folds.compute_standard_error(best.scores), search._replace(trials=all_trials)
    return KernelSearchResult(cv.dataset.kernel, space, search, row_counts, best, selected, error)


def _estimate_linear_score(
    evaluator: CandidateEvaluator, best: Candidate, config: SearchConfig, deadline: Deadline
) -> float:
    """The best score of a few values of C. With more features than samples, C matters little.

    As gamma tends to zero, an RBF kernel gives the linear kernel's model for a C that is 2·gamma
    times its own (Keerthi and Lin, 2003). So the search's distances and programs serve here too.
    """
    dataset, norm = evaluator.cv.dataset, evaluator.prepared.stats.mean_squared_norm or 1.0
    is_wide = dataset.features.shape[1] > dataset.sample_count and dataset.kernel.is_euclidean
    if deadline.is_interrupted or not is_wide or any(kernel.is_linear for kernel in config.kernels):
        return -math.inf
    base, scale = best._replace(gamma=_LINEAR_GAMMA / norm), dataset.C_scale / (2 * _LINEAR_GAMMA)
    if not dataset.kernel.is_radial:
        base, scale = best._replace(gamma=1 / norm, degree=1.0), dataset.C_scale
    trials = evaluator.evaluate([base._replace(C=C * scale) for C in _LINEAR_CS], deadline)
    return max((trial.score for trial in trials if trial.is_converged), default=-math.inf)


def _refit_selected(
    evaluator: CandidateEvaluator, trial: Trial, deadline: Deadline, seed: int
) -> tuple[FitResult, Dataset, Any]:
    """The model of all samples, those samples, and the fitted preprocessor if there is one."""
    if (preprocessing := evaluator.cv.preprocessing) is None:
        dataset = evaluator.cv.dataset._replace(subsample=None)
        return refit_trial(evaluator, trial, deadline, seed), dataset, None
    assert isinstance(evaluator, PreprocessingEvaluator)
    candidate, config = trial.absolute_candidate, evaluator.prepare_refit()
    dataset, fitted = preprocessing.transformer.fit_all_rows(
        candidate.setting, preprocessing.is_scaled
    )
    dataset = dataset._replace(kernel=evaluator.cv.dataset.kernel)
    return fit_candidate(dataset, candidate, config, deadline.create_child(1.0)), dataset, fitted


def run_search(
    cv: CrossValidation,
    standardized: np.ndarray | None,
    config: SearchConfig,
    workers: WorkerConfig,
    deadline: Deadline,
    checkpoint: Checkpoint | None,
    callback: Callable[[str, str, Progress], None],  # takes the kernel's and the device's names
) -> SearchResult:
    """``standardized`` holds the scaled features; None if there are none to scale yet."""
    if config.scale != "auto":
        is_scaled = bool(config.scale)
    elif checkpoint and checkpoint.stored_scaling is not None:
        is_scaled = checkpoint.stored_scaling
    else:
        is_scaled = cv.dataset.kernel.is_precomputed or choose_scaling(
            cv, standardized, config, deadline
        )
    if checkpoint:
        checkpoint.validate_identity(is_scaled)
    if is_scaled and standardized is not None:
        cv = cv.replace_dataset(features=standardized)

    results: list[KernelSearchResult] = []
    incumbent: tuple[KernelSearchResult, CandidateEvaluator] | None = None
    for index, kernel in enumerate(config.kernels):
        phase = deadline.create_child(1 / (len(config.kernels) - index))
        cv = cv.replace_dataset(kernel=kernel)
        plan, report = plan_kernel_search(config, cv, is_scaled), partial(callback, kernel.name)
        levels = LevelSearch(plan, config, workers, checkpoint, report)
        try:
            result = _select_trial(levels, plan.space, levels.run(phase), config, phase)
        except KeyboardInterrupt:  # it ends the search, if any candidate has been scored
            if not (levels.evaluator.latest_trials or incumbent):
                raise
            deadline = Deadline.from_interrupt()
            if not levels.evaluator.latest_trials:
                break
            search = levels.finalize_search(deadline, "interrupted")
            result = _select_trial(levels, plan.space, search, config, deadline)
        levels.evaluator.detach_trial_cache()
        results.append(result)
        if incumbent is None or result.outperforms(incumbent[0], config):
            incumbent = result, levels.evaluator
        del levels  # so that at most two evaluators hold memory at once
        if deadline.is_interrupted:
            break
    assert incumbent is not None
    selected, device_name = incumbent[0], get_device_name(incumbent[1], workers)
    if (trial := selected.selected_trial).score == -math.inf:
        message = "scoring returned NaN or failed for every candidate."
        raise InputError(message, "scoring", code=ErrorCode.UNDEFINED_SCORE)

    def refit(evaluator: CandidateEvaluator, deadline: Deadline) -> SearchResult:
        decisions = None
        if config.keep_decisions:
            phase = deadline.create_child(0.5)
            decisions = evaluator.compute_validation_decisions(trial.candidate, phase)
        phase, start_time = deadline.create_child(1.0), time.perf_counter()
        fit, dataset, preprocessor = _refit_selected(evaluator, trial, phase, config.seed)
        seconds = time.perf_counter() - start_time
        checks = find_active_bounds(evaluator, selected.space, selected.best_trial, phase)
        bounds = list(checks) if allows_diagnostic_solves.get() else []
        return SearchResult(
            evaluator.cv,
            results,
            selected,
            decisions,
            fit,
            seconds,
            bounds,
            device_name,
            is_scaled,
            dataset,
            preprocessor,
        )

    refitted, deadline = retry_on_interrupt(partial(refit, incumbent[1]), deadline)
    if not allows_diagnostic_solves.get():
        return refitted._replace(deadline=deadline)
    estimate_score = partial(
        _estimate_linear_score, incumbent[1], selected.best_trial.candidate, config
    )
    score, deadline = retry_on_interrupt(estimate_score, deadline)
    return refitted._replace(linear_score=score, deadline=deadline)
