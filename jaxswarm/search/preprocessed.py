"""Evaluating candidates that include the setting of a preprocessor, which each fold fits itself.

The hyperparameter space is that of the central setting. Another setting has features of another
variance, so its default ranges of C and gamma are shifted by `Trial.unit_factors`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import Candidate, Setting
from jaxswarm.evaluation.evaluator import CandidateEvaluator, EvaluatorConfig
from jaxswarm.evaluation.executor import Executor
from jaxswarm.evaluation.fold_executor import (
    FoldwiseExecutor,
    create_fold_executor,
    estimate_executor_bytes,
)
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.plan import DEFAULT_CPU_MEMORY
from jaxswarm.evaluation.trial import Trial
from jaxswarm.runtime.bounded_cache import BoundedCache
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.search.default_ranges import compute_unit

# memory_limit is divided equally: the outputs of steps, the samples of folds, and the solver.
_MEMORY_SHARE_COUNT = 3
_MAX_CACHED_SETTINGS = 32  # each has its own threads
_MAX_WARM_STARTS = 32  # for each setting


def get_memory_share(memory_limit: int | None) -> int:
    return -(-(memory_limit or DEFAULT_CPU_MEMORY) // _MEMORY_SHARE_COUNT)


class _SettingEvaluator(NamedTuple):
    evaluator: CandidateEvaluator  # it takes absolute candidates
    unit_factors: tuple[float, ...]


class PreprocessingEvaluator(CandidateEvaluator):
    """Passes each candidate to the evaluator of its setting, of which it caches the most recent.

    A preprocessor may be random, so solutions are discarded with their samples, and are in no
    checkpoint. Its own executor, of one fold of the central setting, only describes the job.
    """

    def __init__(self, cv: CrossValidation, config: EvaluatorConfig) -> None:
        assert cv.preprocessing is not None
        self._preprocessing, share = cv.preprocessing, get_memory_share(config.memory_limit)
        self._fold_config = replace(config, memory_limit=config.memory_limit and share)
        self._evaluators = BoundedCache[_SettingEvaluator](share)
        self.cv = cv
        super().__init__(cv, config, self._create_executor(cv.preprocessing.central_setting, 0), 1)

    def _create_executor(self, setting: Setting, fold: int) -> Executor:
        try:
            if compute_features := self._preprocessing.shared_features:
                features = compute_features(setting, self._preprocessing.is_scaled)
                cv = self.cv.replace_dataset(features=features)
                return CandidateEvaluator.create(cv, self._fold_config).executor
            dataset, split = self.cv.transform_fold(setting, fold)
            fraction = self.cv.dataset.training_count / self.cv.dataset.sample_count
            return create_fold_executor(dataset, split, self._fold_config, fraction)
        except InputError as error:
            if "memory_limit" not in error.api_names:
                raise
            message = f"{error} With a preprocessor, both sizes are a third of the whole."
            raise InputError(message, *error.api_names, code=error.code) from error

    def _compute_unit_factors(self, setting: Setting) -> tuple[float, ...]:
        """Powers of two, so that all settings share one lattice."""
        if self._preprocessing.shared_features:
            return 1.0, 1.0
        dataset, _ = self.cv.transform_fold(setting, 0)
        ratios = {k: compute_unit(k, dataset) / v for k, v in self._preprocessing.units.items()}
        return tuple(2.0 ** round(math.log2(ratios.get(name, 1))) for name in ("C", "gamma"))

    def _load_setting(self, setting: Setting, deadline: Deadline) -> _SettingEvaluator | None:
        """Fit ``setting`` on all folds, unless it is cached. None if ``deadline`` passes first."""
        if (cached := self._evaluators.get(setting)) is not None:
            return cached
        executors, fold_count, share = [], len(self.cv.splits), self._evaluators.max_bytes
        fold_count = 1 if self._preprocessing.shared_features else fold_count
        for fold in range(fold_count):
            if deadline.is_expired:
                return None
            executors.append(self._create_executor(setting, fold))
            if fold == 0:
                unit_factors = self._compute_unit_factors(setting)
                self._reserve_memory(fold_count * estimate_executor_bytes(executors[0]))
        executor = executors[0]
        if not self._preprocessing.shared_features:
            executor = FoldwiseExecutor(executors, self.cv, self._fold_config.memory_limit)
        byte_count = sum(map(estimate_executor_bytes, executors))
        solution_bytes = executor.prepared.shape.solution_bytes
        capacity = min(max((share - byte_count) // solution_bytes, 1), _MAX_WARM_STARTS)
        evaluator = CandidateEvaluator(self.cv, self.config, executor, capacity)
        evaluator.schedule = self.schedule
        loaded = _SettingEvaluator(evaluator, unit_factors)
        byte_count = max(byte_count + capacity * solution_bytes, share // _MAX_CACHED_SETTINGS)
        self._evaluators.put(setting, loaded, min(byte_count, share))
        return loaded

    def _reserve_memory(self, byte_count: int) -> None:
        if self.config.memory_limit and byte_count > self._evaluators.max_bytes:
            required = _MEMORY_SHARE_COUNT * byte_count
            raise InputError(
                f"With the preprocessor's output for each fold, this job needs at least "
                f"{required:,} bytes of memory, but memory_limit is {self.config.memory_limit:,}. "
                "Raise the limit, or use fewer folds.",
                "memory_limit",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        self._evaluators.reserve(byte_count)

    def _require_setting(self, setting: Setting) -> _SettingEvaluator:
        loaded = self._load_setting(setting, Deadline())
        assert loaded is not None
        return loaded

    def prepare_refit(self) -> EvaluatorConfig:
        """Under a memory limit, give the refit the solver's share and that of the folds."""
        if not self.config.memory_limit:
            return replace(self.config, batch_size=1)
        self._evaluators.reserve(share := self._evaluators.max_bytes)
        return replace(self.config, batch_size=1, memory_limit=2 * share)

    def compile_screening(self, deadline: Deadline) -> None:
        evaluator, _ = self._require_setting(self._preprocessing.central_setting)
        evaluator.compile_screening(deadline)

    def import_solutions(self, source: CandidateEvaluator, candidates: Iterable[Candidate]) -> None:
        """None, since the rows that a random preprocessor returns may differ between levels."""

    def _needs_continuation(self) -> bool:
        return False  # each setting's evaluator follows its own path

    def compute_validation_decisions(self, candidate: Candidate, deadline: Deadline) -> np.ndarray:
        evaluator, unit_factors = self._require_setting(candidate.setting)
        return evaluator.compute_validation_decisions(candidate.rescale(unit_factors), deadline)

    def _run_stage(
        self,
        candidates: Sequence[Candidate],
        stage_index: int,
        remaining_steps: float,
        deadline: Deadline,
        require_result: bool,
    ) -> Iterator[Trial]:
        trials: dict[Candidate, Trial] = {}

        def run_setting(setting: Setting, require_result: bool) -> None:
            if not (
                loaded := self._load_setting(setting, Deadline() if require_result else deadline)
            ):
                return
            evaluator, factors = loaded
            originals = {c.rescale(factors): c for c in candidates if c.setting == setting}
            batch, limits = list(originals), (deadline, require_result)
            for trial in (
                evaluator._run_stage(batch, stage_index, remaining_steps, *limits)
                if stage_index
                else evaluator.screen(batch, *limits)
            ):
                original = originals[trial.candidate]
                trials[original] = trial._replace(candidate=original, unit_factors=factors)

        for index, candidate in enumerate(candidates):
            if candidate not in trials:
                run_setting(candidate.setting, require_result and not index)
            if candidate not in trials:
                return  # the deadline has passed
            yield trials[candidate]


def create_evaluator(cv: CrossValidation, config: EvaluatorConfig) -> CandidateEvaluator:
    if cv.preprocessing is None:
        return CandidateEvaluator.create(cv, config)
    return PreprocessingEvaluator(cv, config)
