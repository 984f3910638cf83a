"""Training one candidate on all samples: a single fit, or the refit after a search."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.device_dataset import PreparedDataset, prepare_refit
from jaxswarm.evaluation.evaluator import CandidateEvaluator, EvaluatorConfig
from jaxswarm.evaluation.folds import CrossValidation, build_validation_folds
from jaxswarm.evaluation.metrics import Metric
from jaxswarm.evaluation.schedule import SCREEN
from jaxswarm.evaluation.subsample import (
    MAX_GROWTH,
    list_level_sizes,
    list_subsample_sizes,
    subsample_rows,
)
from jaxswarm.evaluation.trial import SolverStatus, Trial
from jaxswarm.evaluation.warm_start import Solution
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.devices import format_devices
from jaxswarm.svm.pairs import group_by_class

_RELATIVE_TOLERANCE = 1e-14
_NO_DEADLINE = Deadline()


class FitResult(NamedTuple):
    """A solution in LIBSVM's arrangement, in the target's own units."""

    support_indices: np.ndarray  # into the dataset, grouped by class
    support_counts: np.ndarray  # (classes,)
    coefficients: np.ndarray  # (classes − 1, support vectors)
    intercepts: np.ndarray  # (pairs,)
    class_weights: np.ndarray  # (classes,)
    trial: Trial
    device_name: str
    row_count: int  # that it was trained on; a deadline may leave fewer than the dataset has


def _split_among_duplicates(merged: np.ndarray, inverse: np.ndarray, C: np.ndarray) -> np.ndarray:
    """Coefficients (classes − 1, n) from the unique samples'. Duplicates fill ``C`` in turn."""
    order = np.argsort(inverse, kind="stable")
    used = np.zeros(len(order))
    # One at a time, since a cumulative sum over all samples would lose the digits of small weights.
    repeats = np.flatnonzero(np.diff(inverse[order]) == 0)
    for previous, index in zip(order[repeats].tolist(), order[repeats + 1].tolist(), strict=True):
        used[index] = used[previous] + C[previous]
    totals = merged[:, inverse]
    magnitudes = np.abs(totals)
    remainders = np.where(magnitudes * (1 - _RELATIVE_TOLERANCE) <= used, 0, magnitudes - used)
    is_at_bound = magnitudes * (1 + _RELATIVE_TOLERANCE) >= used + C
    return np.sign(totals) * np.where(is_at_bound, C, remainders)


def _extract_first_fold(evaluator: CandidateEvaluator, trial: Trial, rows: np.ndarray) -> FitResult:
    """That fold trains on ``rows``. ``trial`` is the evaluator's latest for its candidate."""
    if trial.is_screened:
        trial = trial._replace(status=SolverStatus.TIME_LIMIT)
    dataset, candidate = evaluator.cv.dataset, trial.candidate
    scale = dataset.target_scale
    unique, layout = evaluator.prepared.unique, evaluator.prepared.arrays.layout
    solution = scale * evaluator.warm_starts.find_nearest(candidate).coefficients[:, 0]
    offsets = np.sum(solution * evaluator.prepared.stats.intercept_offsets[layout.indices], axis=1)
    intercepts = dataset.target_offset + scale * trial.intercepts[:, 0] - offsets

    padded = group_by_class(solution, layout).swapaxes(0, 1)
    merged = padded[:, np.arange(padded.shape[2]) < unique.class_counts[:, None]]
    class_weights = dataset.compute_class_weights(rows, candidate.weight)
    labels = dataset.labels[rows]
    bounds = candidate.C * class_weights[labels] * dataset.weights[rows]
    coefficients = _split_among_duplicates(merged, unique.inverse[rows], bounds)
    support = np.flatnonzero(coefficients.any(axis=0))
    support = support[np.argsort(labels[support], kind="stable")]
    counts = np.bincount(labels[support], minlength=dataset.class_count).astype(np.int32)
    arrays = rows[support].astype(np.int32), counts, coefficients[:, support], intercepts
    device_name = format_devices(evaluator.executor.devices[0])
    return FitResult(*arrays, class_weights, trial, device_name, len(rows))


def make_single_fit(dataset: Dataset) -> CrossValidation:
    """One fold that trains on all samples, and has no validation samples."""
    splits = [(np.arange(dataset.sample_count), np.arange(0))]
    metric = Metric("r2" if dataset.is_regression else "accuracy", dataset.class_count)
    folds = build_validation_folds(dataset.targets, dataset.weights, splits, metric)
    return CrossValidation(dataset._replace(subsample=None), splits, folds, metric)


def _solve_first_fold(
    evaluator: CandidateEvaluator, candidate: Candidate, deadline: Deadline, is_required: bool
) -> FitResult | None:
    """None if ``deadline`` passes before the model is accurate, unless it ``is_required``."""
    for trial in evaluator.evaluate([candidate], deadline, require_result=is_required):
        if is_required or not trial.is_screened or trial.kkt_violation <= SCREEN.tolerance:
            return _extract_first_fold(evaluator, trial, evaluator.cv.dataset.training_rows)
    return None


def _extend_fit(
    fit: FitResult, source: CandidateEvaluator, seconds: float, deadline: Deadline, seed: int
) -> FitResult:
    """Train on growing subsamples while time allows. ``fit`` took ``source`` these ``seconds``."""
    dataset, candidate = source.cv.dataset, fit.trial.candidate
    sizes = [*list_subsample_sizes(dataset.sample_count, dataset.class_count), dataset.sample_count]
    config = source.config.for_single_fit()
    while fit.row_count < dataset.sample_count and not deadline.is_expired:
        # Time grows about with the square of the rows. The next size is always worth an attempt.
        growth = min(math.sqrt(deadline.remaining_seconds / (2 * seconds)), MAX_GROWTH)
        larger = [size for size in sizes if size > fit.row_count]
        size = max(larger[:1] + [size for size in larger if size <= growth * fit.row_count])
        start_time, cv = time.perf_counter(), subsample_rows(make_single_fit(dataset), size, seed)
        evaluator = CandidateEvaluator.create(cv, config)
        evaluator.import_solutions(source, [candidate])
        source, fit = evaluator, _solve_first_fold(evaluator, candidate, deadline, False) or fit
        seconds = time.perf_counter() - start_time
    return fit


def fit_candidate(
    dataset: Dataset,
    candidate: Candidate,
    config: EvaluatorConfig,
    deadline: Deadline = _NO_DEADLINE,
) -> FitResult:
    """Train ``candidate`` from zero on all samples, or on as many as ``deadline`` allows."""
    cv, start_time = make_single_fit(dataset), time.perf_counter()
    if deadline.is_finite:
        cv = subsample_rows(cv, list_level_sizes(cv.dataset)[0])
    fit = _solve_first_fold(
        evaluator := CandidateEvaluator.create(cv, config), candidate, deadline, True
    )
    assert fit is not None
    return _extend_fit(fit, evaluator, time.perf_counter() - start_time, deadline, seed=0)


def _merge_folds(
    source: CandidateEvaluator, candidate: Candidate, refit: PreparedDataset
) -> Solution:
    """The refit's warm start: each coefficient at its mean ratio to its bound, over the folds."""
    start = source.warm_starts.find_nearest(candidate)
    coefficients, costs = (
        array.sum(axis=1, keepdims=True)
        for array in (start.coefficients, source.prepared.arrays.pairs.costs)
    )
    merged = refit.arrays.pairs.costs * (coefficients / np.where(costs, costs, np.inf))
    return start._replace(coefficients=merged, kernel_products=np.zeros(0))


def refit_trial(
    source: CandidateEvaluator, selected: Trial, deadline: Deadline, seed: int = 0
) -> FitResult:
    """Train ``selected`` on all samples, starting from its solutions on the folds.

    If ``deadline`` passes, the model is the largest that was solved, which may be the first fold's.
    """
    cv, candidate = (
        source.cv._replace(custom_scorer=None, splits=source.cv.splits[:1]),
        selected.candidate,
    )
    start_time, prepared = time.perf_counter(), prepare_refit(cv.dataset, source.prepared)
    executor = type(source.executor)(
        prepared, cv.metric, source.executor.devices, source.executor.plan
    )
    config = replace(source.config, is_racing=False)
    evaluator = CandidateEvaluator(cv, config, executor, source.warm_starts.capacity)
    has_fallback = candidate in source.warm_starts.solutions
    if source.warm_starts.solutions:
        evaluator.warm_starts.put(_merge_folds(source, candidate, prepared))
    if fit := _solve_first_fold(evaluator, candidate, deadline, not has_fallback):
        return _extend_fit(fit, evaluator, time.perf_counter() - start_time, deadline, seed)
    # The cached solution may be from a later solve than ``selected``.
    trial = source.latest_trials.get(candidate, selected)
    trial = trial._replace(is_screened=trial.is_screened or selected.is_screened)
    return _extract_first_fold(source, trial, np.sort(cv.splits[0][0]))
