"""`nested_score` and `nested_score_batch`: nested cross-validation, and permutation tests."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from jaxswarm.model_selection import parameters, permutations
from jaxswarm.model_selection.nested_cv import NestedCV, NestedScore
from jaxswarm.model_selection.outer_folds import OuterFoldJob
from jaxswarm.model_selection.problems import (
    Problem,
    name_problem_in_errors,
    split_problems,
    summarize_diagnostics,
)
from jaxswarm.model_selection.scorers import ignore_undefined_metrics
from jaxswarm.model_selection.scoring import CVScorer
from jaxswarm.model_selection.search_pool import SearchPool, find_tuner
from jaxswarm.preprocessing.arrays import MatrixLike
from jaxswarm.runtime.diagnostics import emit_warnings
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import require_integer


class NestedScoreBatch(NamedTuple):
    """The result of `nested_score_batch`. The leading axis of each field is the problem.

    Attributes
    ----------
    scores : ndarray of shape (n_problems, n_folds)
        A problem with fewer outer folds than another ends in NaN.
    mean, std, standard_error, baseline : ndarray of shape (n_problems,)
    p_value, p_value_corrected : ndarray of shape (n_problems,), or None without permutations
        For each problem alone, and by the max-statistic test across all of them.
    permutation_scores : ndarray of shape (n_problems, n_permutations)
    results : list of NestedScore
        With each problem's metrics, predictions, parameters and diagnoses.
    """

    scores: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    standard_error: np.ndarray
    baseline: np.ndarray
    p_value: np.ndarray | None
    p_value_corrected: np.ndarray | None
    permutation_scores: np.ndarray
    results: list[NestedScore]


def _is_reusable(cv: Any) -> bool:
    """Whether ``cv`` can split any dataset, unlike a list of indices."""
    return cv is None or isinstance(cv, Number) or hasattr(cv, "split")


def _run_nested_cv(
    estimator: Any,
    problems: Sequence[Problem],
    cv: Any,
    metrics: str | Sequence[str],
    importances: bool,
    n_permutations: int,
    n_jobs: int | None,
    random_state: parameters.RandomStateSpec,
    verbose: int,
    callback: Callable[[], None] | None,
) -> list[NestedScore]:
    """All outer folds of all permutations of all ``problems`` form one queue of searches."""
    tuner, seed = find_tuner(estimator)[0], parameters.resolve_seed(random_state)
    n_permutations = require_integer("n_permutations", n_permutations, minimum=0)
    if not _is_reusable(tuner.cv):
        raise InputError(
            "The estimator's cv is a list of indices, which cannot apply inside each outer fold. "
            "Give it a number of folds or a splitter.",
            "cv",
        )
    cv, runs = cv if _is_reusable(cv) else list(cv), []
    for problem in problems:
        with name_problem_in_errors(problem.problem_index):
            runs.append(
                NestedCV(estimator, problem, cv, seed, n_permutations, metrics, importances)
            )
    pool = SearchPool(estimator, [run.problem for run in runs], n_jobs)
    for run in runs:
        if run.problem.problem_index is not None:  # a single problem fails in its first jobs
            pool.validate_jobs(run.make_jobs(pool.context, run.scorer, run.splits))
    emit_warnings(summarize_diagnostics(problems, (run.input_diagnostics for run in runs)))
    queued = deque[tuple[NestedCV, CVScorer]]()

    def generate_jobs() -> Iterator[OuterFoldJob]:
        for run in runs:
            for scorer, splits in run.iterate_repeats():
                queued.append((run, scorer))
                yield from run.make_jobs(pool.context, scorer, splits)

    job_count = (1 + n_permutations) * sum(len(run.splits) for run in runs)
    with (
        ignore_undefined_metrics(tuner.scoring),
        closing(pool.run_jobs(generate_jobs(), job_count, callback, verbose)) as results,
    ):
        for first_result in results:
            run, scorer = queued.popleft()
            run.add_repeat(scorer, [first_result, *islice(results, len(scorer.folds.indices) - 1)])
        nested_scores = [run.build_result() for run in runs]
    emit_warnings(summarize_diagnostics(problems, (run.solver_diagnostics for run in runs)))
    return nested_scores


def nested_score(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    *,
    cv: parameters.CVSpec = 5,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    metrics: str | Sequence[str] = (),
    importances: bool = False,
    n_permutations: int = 0,
    n_jobs: int | None = None,
    random_state: parameters.RandomStateSpec = 0,
    verbose: int = 0,
    callback: Callable[[], None] | None = None,
) -> NestedScore:
    """Estimate a tuner's score on unseen data, by nested cross-validation.

    The whole fit is repeated in each outer fold. See docs/scores.md.

    Parameters
    ----------
    estimator : SwarmSVC, SwarmSVR, or a Pipeline that ends in one
        Its ``scoring`` is used, and its ``cv`` gives the inner folds. A Pipeline's earlier steps
        are fitted in each inner fold, as a ``preprocessor``.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    cv : int, splitter or list of (train, test), default=5
        The outer folds.
    groups, sample_weight : array-like of shape (n_samples,), optional
        As in `SwarmSVC.fit`, for both the outer and the inner folds.
    metrics : list of str, optional
        Further metrics of the same models, each with a confidence interval: any name that
        ``scoring`` takes, "sensitivity", "specificity", "ppv" or "npv". They do not affect tuning.
    importances : bool, default=False
        Also measure the fall in each outer fold's score when a column of ``X`` is shuffled.
    n_permutations : int, default=0
        Repeat everything this often on permuted labels, for a p-value.
    n_jobs : int, optional
        The most concurrent searches; by default enough to fill the device. See docs/cluster.md.
    random_state : int, RandomState or None, default=0
        Seeds the outer folds and the permutations.
    verbose : int, default=0
        Above 0, print the progress to standard error.
    callback : callable, optional
        Called with no arguments after each search.

    Returns
    -------
    NestedScore

    Raises
    ------
    ValueError
        If the data or a parameter is invalid, or the score is undefined on these folds.
    ConnectionError
        If a Dask cluster is unreachable, or loses a job.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from jaxswarm import SwarmSVC
    >>> result = nested_score(SwarmSVC(), *load_wine(return_X_y=True), metrics=["roc_auc", "mcc"])
    >>> len(result.scores), result.mean > 0.9, result.metrics["mcc"].low > 0.8
    (5, True, True)
    """
    options = cv, metrics, importances, n_permutations, n_jobs, random_state, verbose, callback
    return _run_nested_cv(estimator, [Problem(X, y, groups, sample_weight)], *options)[0]


def nested_score_batch(
    estimator: BaseEstimator,
    X: MatrixLike | Sequence[MatrixLike],
    y: ArrayLike | Sequence[ArrayLike],
    *,
    cv: parameters.CVSpec = 5,
    groups: ArrayLike | Sequence[ArrayLike | None] | None = None,
    sample_weight: ArrayLike | Sequence[ArrayLike | None] | None = None,
    metrics: str | Sequence[str] = (),
    importances: bool = False,
    n_permutations: int = 0,
    n_jobs: int | None = None,
    random_state: parameters.RandomStateSpec = 0,
    verbose: int = 0,
    callback: Callable[[], None] | None = None,
) -> NestedScoreBatch:
    """`nested_score` for each of many problems, with p-values corrected for their number.

    See docs/batches.md.

    Parameters
    ----------
    estimator, cv, metrics, importances, n_permutations, n_jobs, random_state, verbose, callback
        As in `nested_score`.
    X, y, groups, sample_weight
        As in `fit_batch`: each is shared, or has an entry for each problem.

    Returns
    -------
    NestedScoreBatch

    Raises
    ------
    ValueError
        If the shapes disagree or are ambiguous, or a problem is invalid. The message gives its
        index, and no search has started.
    ConnectionError
        If a Dask cluster is unreachable, or loses a job.

    Examples
    --------
    >>> from jaxswarm import SwarmSVC
    >>> X, y = np.random.default_rng(0).normal(size=(2, 40, 3)), np.arange(40) % 2
    >>> X[1] += 3 * y[:, None]
    >>> result = nested_score_batch(SwarmSVC(C=1, gamma=0.1), X, y, n_permutations=4)
    >>> result.scores.shape, float(result.p_value_corrected[1])
    ((2, 5), 0.2)
    """
    problems = split_problems(X, y, groups, sample_weight)
    options = cv, metrics, importances, n_permutations, n_jobs, random_state, verbose, callback
    results = _run_nested_cv(estimator, problems, *options)
    scores = np.full((len(results), max(len(result.scores) for result in results)), np.nan)
    for row, result in zip(scores, results, strict=True):
        row[: len(result.scores)] = result.scores
    names = "mean", "std", "standard_error", "baseline", "p_value", "permutation_scores"
    fields: dict[str, Any] = {n: np.array([getattr(r, n) for r in results]) for n in names}
    if n_permutations:
        # A score's chance level and spread depend on the targets, the groups and the weights.
        has_common_scale = all(
            np.array_equal(getattr(problem, name), getattr(problems[0], name))
            for problem in problems
            for name in ("y", "groups", "sample_weight")
        )
        fields["p_value_corrected"] = permutations.compute_corrected_p_values(
            fields["mean"], fields["permutation_scores"], has_common_scale
        )
    else:
        fields |= {"p_value": None, "p_value_corrected": None}
    return NestedScoreBatch(scores=scores, results=results, **fields)
