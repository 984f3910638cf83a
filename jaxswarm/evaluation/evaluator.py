"""`CandidateEvaluator`: takes candidates through the stage schedule, with warm starts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jaxswarm.evaluation.batched_executor import BatchedExecutor
from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.chunked_executor import ChunkedExecutor
from jaxswarm.evaluation.dataset import UniqueSamples, find_unique_samples
from jaxswarm.evaluation.device_dataset import compute_problem_shape, prepare_dataset
from jaxswarm.evaluation.executor import Executor, SolveRequest, SolveResult
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.plan import (
    NEWTON_CAPACITIES,
    MemoryPlan,
    ProblemShape,
    plan_job,
    plan_newton_stage,
)
from jaxswarm.evaluation.schedule import (
    CERTIFY,
    TIGHTEN,
    Stage,
    build_schedule,
    limit_gradient_steps,
)
from jaxswarm.evaluation.trial import SolverStatus, Trial, make_trial
from jaxswarm.evaluation.trial_cache import CheckpointState, TrialCache
from jaxswarm.evaluation.warm_start import (
    Solution,
    WarmStartCache,
    build_continuation_path,
    make_initial_state,
)
from jaxswarm.runtime.concurrency import raise_if_cancelled
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.devices import Device, DeviceSpec, find_devices
from jaxswarm.svm.kernel_products import needs_direct_distances

# An imported solution serves until a candidate within a few steps has been solved on these rows.
_IMPORTED_VIOLATION = 4.0
_MIN_NARROW_EXPONENT = 10  # gamma times the mean squared distance
_TRIVIAL_CANDIDATE = Candidate(C=1e-9, gamma=1e-300)


@dataclass(frozen=True, kw_only=True)
class EvaluatorConfig:
    tol: float  # relative to the target's scale
    batch_size: int = 1
    device: DeviceSpec = None
    memory_limit: int | None = None  # bytes
    max_steps: float = math.inf  # over all stages; each stage has its own limit too
    thread_count: int | None = None  # by default one for each core
    retained_bytes: int = 0  # of ``memory_limit``, for the level below
    shared_pair_samples: int = 0  # as in `ProblemShape`
    is_racing: bool = False  # most candidates are eliminated between stages

    def for_single_fit(self) -> EvaluatorConfig:
        return replace(self, batch_size=1, shared_pair_samples=0)


def plan_evaluation(
    cv: CrossValidation, unique: UniqueSamples, config: EvaluatorConfig
) -> tuple[ProblemShape, Sequence[Device], MemoryPlan]:
    """Raises `InputError` if the job exceeds a limit. It allocates nothing."""
    shape = compute_problem_shape(cv, unique, config.batch_size)
    shape = shape._replace(
        retained_bytes=config.retained_bytes, shared_pair_samples=config.shared_pair_samples
    )
    devices = find_devices(config.device)[: config.batch_size]
    return shape, devices, plan_job(devices, shape, config.memory_limit, config.thread_count)


class CandidateEvaluator:
    """Trains and scores candidates, whose C and epsilon are in the target's own units.

    Work that a deadline interrupts is dropped, so there may be fewer trials than candidates.
    ``require_result`` guarantees at least one.

    Attributes
    ----------
    latest_trials : dict
        Each candidate's most recent trial, from which an interrupted search can be finalised.
    """

    def __init__(
        self,
        cv: CrossValidation,
        config: EvaluatorConfig,
        executor: Executor,
        warm_start_capacity: int,
    ) -> None:
        self.cv, self.config, self.executor = cv, config, executor
        self.prepared, self._C_scale = executor.prepared, cv.dataset.C_scale
        shape, working_set = self.prepared.shape, executor.plan.solver.max_working_set
        self.schedule = build_schedule(config.tol, shape, working_set, config.is_racing)
        self.warm_starts = WarmStartCache(shape, warm_start_capacity, cv.dataset.target_scale)
        self.latest_trials: dict[Candidate, Trial] = {}
        self.screening_seconds: list[float] = []  # of each candidate, on one thread
        self.trial_cache: TrialCache | None = None

    @classmethod
    def create(cls, cv: CrossValidation, config: EvaluatorConfig) -> CandidateEvaluator:
        """Plan the job, and copy its data to the devices."""
        unique = find_unique_samples(cv.dataset, cv.folds.indices[cv.folds.weights > 0])
        shape, devices, plan = plan_evaluation(cv, unique, config)
        raise_if_cancelled()  # a dry run ends here, after all validation
        prepared = prepare_dataset(cv, unique, shape, plan.store)
        executor_class = ChunkedExecutor if plan.batch.is_chunked else BatchedExecutor
        executor = executor_class(prepared, cv.metric, devices, plan.batch)
        return cls(cv, config, executor, plan.warm_start_capacity)

    def attach_trial_cache(self, cache: TrialCache) -> None:
        """Resume from ``cache``, and record later batches in it."""
        self.trial_cache = cache
        self.latest_trials |= {trial.candidate: trial for trial in cache.state.trials}
        if cache.state.solutions:
            self.warm_starts.solutions.clear()
        for solution in cache.state.solutions:
            self.warm_starts.put(solution)

    def detach_trial_cache(self) -> None:
        """Stop recording, since a resumed search would not repeat the batches that follow."""
        self.trial_cache = None

    def import_results(self, new_state: CheckpointState, latest_trials: Iterable[Trial]) -> None:
        """Adopt another process's new trials. Its solutions replace the cached ones."""
        self.latest_trials |= {trial.candidate: trial for trial in latest_trials}
        self.screening_seconds += [t.seconds for t in new_state.trials if t.stage_index == 0]
        self.warm_starts.solutions.clear()
        for solution in new_state.solutions:
            self.warm_starts.put(solution)
        if self.trial_cache and new_state.trials:
            self.trial_cache.add_batch(new_state.trials, new_state.solutions)

    def import_solutions(self, source: CandidateEvaluator, candidates: Iterable[Candidate]) -> None:
        """Start ``candidates`` from their solutions on the rows of another level."""
        for candidate in candidates:
            if (solution := source.warm_starts.solutions.get(candidate)) is None:
                continue
            coefficients = self.executor.import_coefficients(solution.coefficients, source.executor)
            imported = solution._replace(
                coefficients=coefficients,
                kernel_products=np.zeros(0),
                max_bound_ratio=solution.max_bound_ratio[:, : coefficients.shape[1]],
                is_float64=False,
                relative_kkt_violation=_IMPORTED_VIOLATION,
            )
            self.warm_starts.put(imported)

    def compile_screening(self, deadline: Deadline) -> None:
        """Compile now, so that the time which remains can be divided among phases."""
        start = self.warm_starts.make_cold_start(_TRIVIAL_CANDIDATE)
        self.start_stage(self.schedule[0], start, deadline)

    def start_stage(self, stage: Stage, start: Solution, deadline: Deadline) -> SolveResult:
        """Score ``start`` with the program of ``stage``, without a step."""
        stage = stage._replace(max_steps=0)
        (result,) = self._solve([start.candidate], [start], stage, deadline, require_result=True)
        return result

    def screen(
        self, candidates: Sequence[Candidate], deadline: Deadline, require_result: bool = False
    ) -> Iterator[Trial]:
        """Run the first stage, which gives low-fidelity scores within a fixed number of steps."""
        if self._needs_continuation():
            phase = deadline.create_child(0.5)
            for points in build_continuation_path(candidates, self._get_C_scale):
                list(self._run_stage(points, 0, math.inf, phase, False))
        return self._run_cached(candidates, 0, self.config.max_steps, deadline, require_result)

    def advance(
        self, trials: Sequence[Trial], indices: Sequence[int], deadline: Deadline
    ) -> list[Trial]:
        """``trials``, after one batch of the screened ones at ``indices`` has run its next stage.

        The batch holds the first of those due for the earliest stage that can share a plan.
        """
        solutions = self.warm_starts.solutions
        keys = {
            i: (
                self._find_next_stage(trials[i]),
                self._is_weakly_coupled(solutions.get(trials[i].candidate)),
            )
            for i in indices
        }
        first_key = stage_index, _ = min(keys.values())
        batch = [i for i in keys if keys[i] == first_key][: self.config.batch_size]
        remaining_steps = self.config.max_steps - max(trials[i].steps.max() for i in batch)
        candidates, advanced = [trials[i].candidate for i in batch], list(trials)
        results = self._run_cached(candidates, stage_index, remaining_steps, deadline, False)
        for trial, index in zip(results, batch, strict=False):
            advanced[index] = trial.add_work(trials[index])
        return advanced

    def solve_to_tolerance(self, trials: Iterable[Trial], deadline: Deadline) -> list[Trial]:
        """Run the remaining stages of ``trials``, until each converges or fails."""
        results = list(trials)
        while not deadline.is_expired and (
            indices := [index for index, trial in enumerate(results) if trial.is_screened]
        ):
            results = self.advance(results, indices, deadline)
        return results

    def evaluate(
        self, candidates: Sequence[Candidate], deadline: Deadline, require_result: bool = False
    ) -> list[Trial]:
        """Run all stages."""
        return self.solve_to_tolerance(self.screen(candidates, deadline, require_result), deadline)

    def compute_validation_decisions(self, candidate: Candidate, deadline: Deadline) -> np.ndarray:
        """Float64 decision values (pairs, folds, t). An evicted solution is computed again."""
        if candidate not in self.warm_starts.solutions:
            self.evaluate([candidate], deadline, require_result=True)
        start = self.warm_starts.find_nearest(candidate)
        stage = CERTIFY._replace(tolerance=self.config.tol, max_steps=0)
        (result,) = self._solve([candidate], [start], stage, deadline, require_result=True)
        return np.array(result.output.validation.decisions)

    def _needs_continuation(self) -> bool:
        """Whether more coefficients may have to reach their bounds than a working set holds."""
        size = self.executor.plan.solver.max_working_set
        if self.prepared.shape.pair_samples <= 2 * size or self.config.max_steps < math.inf:
            return False
        bounded_counts = (
            np.count_nonzero(s.coefficients, axis=-1).max() - s.free_counts[0]
            if s.relative_kkt_violation == _IMPORTED_VIOLATION
            else 0
            for s in self.warm_starts.solutions.values()
        )
        return all(count > size / 2 for count in bounded_counts)

    def _get_C_scale(self, candidate: Candidate) -> float:
        """The C at which ``candidate`` is about as hard to solve as an RBF kernel at C=1."""
        if self.cv.dataset.kernel.is_radial:
            return self._C_scale
        gamma, degree, coef0 = candidate.kernel_params
        with np.errstate(over="ignore"):
            base = np.float64(gamma * self.prepared.stats.mean_squared_norm + abs(coef0))
            return self._C_scale / max(float(base**degree), 1e-300)

    def _is_weakly_coupled(self, solution: Solution | None) -> bool:
        """Whether a narrow kernel leaves many samples free, but couples only near neighbors.

        Newton's method on small blocks then takes less time than factorising all free samples.
        """
        if solution is None or not self.cv.dataset.kernel.is_gaussian:
            return False
        exponent = 2 * solution.candidate.gamma * self.prepared.stats.mean_squared_norm
        min_count = max(self.prepared.shape.pair_samples / 3, NEWTON_CAPACITIES[-2])
        return exponent > _MIN_NARROW_EXPONENT and solution.free_counts[0] > min_count

    def _find_next_stage(self, trial: Trial) -> int:
        """The index of the first later stage that can improve a screened ``trial``."""
        # Gradient steps that have not reached one tolerance will not reach a far tighter one.
        has_stalled = self.schedule[trial.stage_index].name == TIGHTEN.name
        has_stalled &= trial.relative_kkt_violation > max(TIGHTEN.tolerance, self.config.tol)
        return next(
            index
            for index, stage in enumerate(self.schedule)
            if index > trial.stage_index
            and (stage.is_exact or trial.relative_kkt_violation > stage.tolerance)
            and (stage.use_newton or not has_stalled)
        )

    def is_due_for_exact_stage(self, trial: Trial) -> bool:
        return self.schedule[self._find_next_stage(trial)].is_exact

    def _run_cached(
        self,
        candidates: Sequence[Candidate],
        stage_index: int,
        remaining_steps: float,
        deadline: Deadline,
        require_result: bool,
    ) -> Iterator[Trial]:
        """`_run_stage` for those ``candidates`` that are not in the trial cache."""
        cached = self.trial_cache.get_trials(stage_index, candidates) if self.trial_cache else {}
        missing = [candidate for candidate in candidates if candidate not in cached]
        results = self._run_stage(missing, stage_index, remaining_steps, deadline, require_result)
        new_trials = []
        for candidate in candidates:
            if (trial := cached.get(candidate) or next(results, None)) is None:
                break  # the deadline has passed
            self.latest_trials[candidate] = trial
            self.screening_seconds += [trial.seconds] * (stage_index == 0)
            new_trials += [trial] * (candidate not in cached)
            yield trial
        if self.trial_cache and missing:
            if deadline.is_expired:
                self.detach_trial_cache()
            else:
                self.trial_cache.add_batch(new_trials, list(self.warm_starts.solutions.values()))

    def _run_stage(
        self,
        candidates: Sequence[Candidate],
        stage_index: int,
        remaining_steps: float,
        deadline: Deadline,
        require_result: bool,
    ) -> Iterator[Trial]:
        if not candidates or (deadline.is_expired and not require_result):
            return
        stage = self.schedule[stage_index]
        starts = [self.warm_starts.find_nearest(c, stage.prefers_neighbor) for c in candidates]
        if all(s.relative_kkt_violation <= 1 and not self._is_weakly_coupled(s) for s in starts):
            sizes = self.prepared.shape.pair_samples, len(self.cv.splits)
            stage = limit_gradient_steps(stage, *sizes, max(s.free_counts[0] for s in starts))
        stage = stage._replace(max_steps=int(min(stage.max_steps, remaining_steps)))
        results = self._solve(candidates, starts, stage, deadline, require_result)
        for (output, seconds), candidate, start in zip(results, candidates, starts, strict=False):
            state, stats, _ = output
            status = SolverStatus.from_violation(float(state.kkt_violation.max()), stage.tolerance)
            is_last = stage_index + 1 == len(self.schedule) or state.steps.max() >= remaining_steps
            is_screened = not stage.is_exact or (status == SolverStatus.STEP_LIMIT and not is_last)
            trial = make_trial(
                candidate, stage_index, is_screened, status, output, seconds, self.cv
            )
            is_same_kernel = start.candidate.kernel_params == candidate.kernel_params
            is_unchanged = is_same_kernel and not state.steps.any()
            solution = Solution(
                candidate,
                state.coefficients,
                state.kernel_products,
                stats.max_bound_ratio,
                free_counts=(trial.free_count, int(stats.union_free_count.max())),
                is_float64=stage.is_exact or (start.is_float64 and is_unchanged),
                relative_kkt_violation=trial.relative_kkt_violation,
            )
            self.warm_starts.put(solution)
            yield trial

    def _solve(
        self,
        candidates: Sequence[Candidate],
        starts: Sequence[Solution],
        stage: Stage,
        deadline: Deadline,
        require_result: bool,
    ) -> Iterator[SolveResult]:
        plan, shape = self.executor.plan, self.prepared.shape
        norm, scale = self.prepared.stats.max_squared_norm, self.cv.dataset.target_scale
        if any(needs_direct_distances(c.gamma, norm, c.C / self._C_scale) for c in candidates):
            plan = plan.replace_solver(use_direct_distances=True)
        if stage.use_newton:
            free_counts = [start.free_counts for start in starts]
            if stage.may_use_small_block and all(map(self._is_weakly_coupled, starts)):
                free_counts = [(0, 0)]
            plan = plan_newton_stage(plan, shape, free_counts)
        requests = [
            SolveRequest(
                candidate._replace(C=candidate.C / scale, epsilon=candidate.epsilon / scale),
                partial(make_initial_state, start, candidate, stage.is_exact),
            )
            for candidate, start in zip(candidates, starts, strict=True)
        ]
        return self.executor.run_stage(requests, stage, plan, deadline, require_result)
