"""The levels of a multi-fidelity search: their rows, their memory and their expected time."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.dataset import UniqueSamples, find_unique_samples
from jaxswarm.evaluation.evaluator import CandidateEvaluator, EvaluatorConfig, plan_evaluation
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.plan import CAPACITIES
from jaxswarm.evaluation.refit import make_single_fit
from jaxswarm.evaluation.subsample import build_level, list_level_sizes
from jaxswarm.runtime.devices import find_device, get_plan_platform
from jaxswarm.search.config import KernelSearch
from jaxswarm.svm.config import TABLE

MAX_SEARCH_ROWS = 50_000  # on more, only the refit uses all rows
LEVEL_COST = 8  # the time of a later level, in screenings on its rows; a refit costs about 1
# A solve's time is linear in its samples up to about this many, and then tends to the power 1.7.
_LINEAR_TIME_SAMPLES = 800
# Of a classifier below the last level. A regression's errors may be smaller than this.
_SUBSAMPLE_TOLERANCE = 0.1
# Each class pair pays for padding, so with more classes a level's own program costs less.
_MAX_CLASSES_FOR_PADDING = 7
_RETAINED_SOLUTIONS = 8  # with the arrays of the class pairs, in units of one solution


class Level(NamedTuple):
    cv: CrossValidation
    config: EvaluatorConfig


def _find_unique(cv: CrossValidation) -> UniqueSamples:
    return find_unique_samples(cv.dataset, cv.folds.indices[cv.folds.weights > 0])


def _configure_levels(cvs: Sequence[CrossValidation], config: EvaluatorConfig) -> list[Level]:
    """Raises `InputError` if a level or the refit exceeds a limit, before any of them has run."""
    levels, uniques = [], list(map(_find_unique, cvs))
    # Padding a level to a larger one's capacity costs a first run much less than compiling.
    pair_sizes = [int(np.sort(unique.class_counts)[-2:].sum()) for unique in uniques]
    shared_size = max((size for size in pair_sizes if size <= CAPACITIES[-1]), default=0)
    if cvs[0].dataset.class_count <= _MAX_CLASSES_FOR_PADDING:
        config = replace(config, shared_pair_samples=shared_size)
    for cv, unique in zip(cvs, uniques, strict=True):
        levels.append(Level(cv, config))
        shape, _, plan = plan_evaluation(cv, unique, config)
        width = shape.samples if plan.store.layout == TABLE else plan.store.layout
        retained_bytes = 8 * shape.samples * width + _RETAINED_SOLUTIONS * shape.solution_bytes
        config = replace(config, retained_bytes=retained_bytes * bool(config.memory_limit))
    if (dataset := cvs[-1].dataset).subsample:
        rows = np.arange(dataset.sample_count)
        all_rows = UniqueSamples(rows, np.bincount(dataset.labels), rows)
        plan_evaluation(make_single_fit(dataset), all_rows, config.for_single_fit())
    return levels


def plan_levels(search: KernelSearch, seed: int) -> list[Level]:
    """The levels, from the smallest. Each is a subsample of the next."""
    if not search.is_multi_fidelity or len(list_level_sizes(search.cv.dataset)) == 1:
        return [Level(search.cv, search.evaluator)]
    cvs = [last := build_level(search.cv, MAX_SEARCH_ROWS, seed)]
    # Repeated rows cost nothing, and a GPU has idle lanes on small levels.
    max_size = last.dataset.training_count / 2
    max_size = max_size if last.preprocessing else _find_unique(last).class_counts.sum() / 2
    is_gpu = get_plan_platform(find_device(search.evaluator.device)) == "gpu"
    for size in reversed(list_level_sizes(last.dataset)[:-1]):
        if is_gpu * CAPACITIES[-1] <= size <= max_size:
            cvs.insert(0, build_level(cvs[0], size, seed))
    levels = [Level(cv, search.evaluator) for cv in cvs]
    if not last.preprocessing:  # the size of its output is not known yet
        levels = _configure_levels(cvs, search.evaluator)
    levels[-1] = Level(last, replace(levels[-1].config, is_racing=len(levels) == 1))
    if last.dataset.is_regression:
        return levels
    tol = max(search.evaluator.tol, _SUBSAMPLE_TOLERANCE)
    return [Level(cv, replace(config, tol=tol)) for cv, config in levels[:-1]] + levels[-1:]


def estimate_screening_seconds(evaluator: CandidateEvaluator, row_counts: Sequence[int]) -> float:
    """Of one screening on each of ``row_counts``, from those that ``evaluator`` has run."""
    dataset, pair_count = evaluator.cv.dataset, evaluator.prepared.shape.pairs
    sizes = np.array([dataset.training_count, *row_counts]) * min(2 / dataset.class_count, 1)
    costs = sizes * (1 + sizes / _LINEAR_TIME_SAMPLES) ** 0.7
    thread_count = min(evaluator.executor.plan.thread_count, 2 * pair_count)
    return median(evaluator.screening_seconds or [0]) / thread_count * costs[1:].sum() / costs[0]
