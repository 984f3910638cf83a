"""`fit_batch`: one tuned model for each of many problems."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from jaxswarm.model_selection.pipelines import fit_pipeline
from jaxswarm.model_selection.problems import Problem, split_problems, summarize_diagnostics
from jaxswarm.model_selection.search_pool import SearchPool, SharedContext, find_tuner
from jaxswarm.preprocessing.arrays import MatrixLike
from jaxswarm.runtime.diagnostics import Diagnostic, emit_warnings


def _fit_clone(problem: Problem, context: SharedContext) -> tuple[Any, Any, list[Diagnostic]]:
    """The tuner's training record is returned by itself, since a pickled tuner omits it."""
    with context.open_problem(problem) as (model, problem, diagnostics):
        model, _ = fit_pipeline(model, problem)
    return model, find_tuner(model)[0]._importances.record, diagnostics


def fit_batch(
    estimator: BaseEstimator,
    X: MatrixLike | Sequence[MatrixLike],
    y: ArrayLike | Sequence[ArrayLike],
    *,
    groups: ArrayLike | Sequence[ArrayLike | None] | None = None,
    sample_weight: ArrayLike | Sequence[ArrayLike | None] | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    callback: Callable[[], None] | None = None,
) -> list[BaseEstimator]:
    """Tune and fit a clone of ``estimator`` for each of many independent problems.

    The searches run concurrently, and on a GPU they share their calls. See docs/batches.md.

    Parameters
    ----------
    estimator : SwarmSVC, SwarmSVR, or a Pipeline that ends in one
        Its ``memory_limit`` is the total for all concurrent searches. A Pipeline's earlier steps
        become the ``preprocessor`` of the tuners that are returned, so that no fold leaks.
    X : array of shape (n_problems, n_samples, n_features), list of tables, or one shared table
        A table is what `SwarmSVC.fit` takes. Those of a list may differ in shape.
    y : array-like of shape (n_samples,) or (n_problems, n_samples), list of arrays, or DataFrame
        One shared target, or one for each problem. A DataFrame has a column for each.
    groups, sample_weight : optional
        As in `SwarmSVC.fit`; shared or for each problem, like ``y``.
    n_jobs : int, optional
        The most concurrent searches; by default enough to fill the device. See docs/cluster.md.
    verbose : int, default=0
        Above 0, print the progress to standard error.
    callback : callable, optional
        Called with no arguments after each search.

    Returns
    -------
    list of fitted estimators
        In the order of the problems.

    Raises
    ------
    ValueError
        If the shapes disagree or are ambiguous, or a problem is invalid. The message gives its
        index, and no search has started.
    ConnectionError
        If a Dask cluster is unreachable, or loses a job.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from jaxswarm import SwarmSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> models = fit_batch(SwarmSVC(), X, [y == 0, y == 2])
    >>> [model.best_score_ > 0.9 for model in models]
    [True, True]
    """
    memory_limit = find_tuner(estimator)[0].memory_limit
    problems = split_problems(X, y, groups, sample_weight)
    pool = SearchPool(estimator, problems, n_jobs)
    jobs = [partial(_fit_clone, pool.context.detach_table(problem)) for problem in problems]
    pool.validate_jobs(jobs)
    results = pool.run_jobs(jobs, len(jobs), callback, verbose)
    models, records, diagnostics = zip(*results, strict=True)
    for model, record in zip(models, records, strict=True):
        tuner = find_tuner(model)[0]
        tuner.memory_limit = memory_limit  # it was fitted within its share
        tuner._importances.record = record
    emit_warnings(summarize_diagnostics(problems, diagnostics))
    return list(models)
