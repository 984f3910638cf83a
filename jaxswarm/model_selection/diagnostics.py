"""The checks of a finished search. Each diagnostic names a problem and its remedy."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.folds import Split, ValidationFolds
from jaxswarm.evaluation.trial import SolverStatus, Trial
from jaxswarm.model_selection.scoring import Baseline
from jaxswarm.runtime.diagnostics import Diagnostic
from jaxswarm.search.level_plan import MAX_SEARCH_ROWS
from jaxswarm.search.run import SearchResult
from jaxswarm.svm.kernel import KernelSpec

_MAX_LISTED_CLASSES = 10
# A recall is low below the first, or below the second times the best class's.
_MIN_RECALL, _MIN_RELATIVE_RECALL = 0.5, 0.75
_MAX_MINORITY_FRACTION = 2 / 3  # of the largest class's size


def check_convergence(
    kernel: KernelSpec, trials: Iterable[Trial], consequence: str
) -> Iterator[Diagnostic]:
    """Report the trials that ran all their stages and did not reach the tolerance."""
    if failed := [trial for trial in trials if not trial.is_screened and not trial.is_converged]:
        example, names = failed[0], ("C", *kernel.parameters)
        outcome = f"ended at a KKT violation of {example.kkt_violation:.3g}"
        yield Diagnostic(
            "not_converged",
            "{count} candidate(s) did not converge, such as {example}, which {outcome}. "
            "{consequence} Lower the range of {names}, or raise tol.",
            "tol",
            category=ConvergenceWarning,
            count=len(failed),
            example=", ".join(
                f"{name}={getattr(example.absolute_candidate, name):g}" for name in names
            ),
            outcome="overflowed" if example.status == SolverStatus.NON_FINITE else outcome,
            consequence=consequence,
            names=" or ".join(names[:2]),
        )


def check_leaked_copies(dataset: Dataset, splits: Iterable[Split]) -> Iterator[Diagnostic]:
    if (copy_ids := dataset.copy_ids) is None:
        return
    is_leaked = np.zeros(len(copy_ids), bool)
    for train, test in splits:
        is_leaked[test] |= np.isin(copy_ids[test], copy_ids[np.setdiff1d(train, test)])
    if count := int(is_leaked.sum()):
        yield Diagnostic(
            "leaked_copies",
            "Copies of rows cross the folds: {count:,} of {total:,} rows are held out while a copy "
            "of them is in the training set, which inflates the scores. Remove the copies, or put "
            "them in one group. A number of folds, in place of a splitter, keeps them together.",
            count=count,
            total=dataset.sample_count,
        )


def compute_class_recall(predictions: np.ndarray, folds: ValidationFolds, count: int) -> np.ndarray:
    """The weighted recall of each of ``count`` classes; NaN for one that is never held out."""
    y_true, weights = folds.y_true.ravel(), folds.weights.ravel()
    true_positives = np.bincount(y_true, weights * (predictions.ravel() == y_true), count)
    with np.errstate(invalid="ignore"):
        return true_positives / np.bincount(y_true, weights, count)


def check_class_recall(
    names: Sequence[str], recalls: np.ndarray, sizes: np.ndarray, has_class_weight: bool
) -> Iterator[Diagnostic]:
    is_low = recalls < max(_MIN_RECALL, _MIN_RELATIVE_RECALL * np.nanmax(recalls))
    if not len(indices := [index for index in np.argsort(recalls) if is_low[index]]):
        return
    remedy = (
        "Add rows or features that separate it from the other classes, and check its labels. To "
        "find more of it at their expense, give it a higher weight with class_weight."
    )
    if not has_class_weight and sizes[indices[0]] < _MAX_MINORITY_FRACTION * sizes.max():
        remedy = (
            "It is a minority, which the model gains little from finding. If it matters, use "
            "class_weight='balanced' with scoring='balanced_accuracy', or add rows of it."
        )
    first, *others = (f"{recalls[i]:.0%} of {names[i][:40]!r}" for i in indices)
    yield Diagnostic(
        "low_recall",
        "Low recall: the model finds only {first}. {remedy}{others}",
        *("class_weight", "scoring"),
        first=first,
        remedy=remedy,
        others=f" Also low: {', '.join(others[:_MAX_LISTED_CLASSES])}." if others else "",
    )


def _check_deadline(result: SearchResult) -> Iterator[Diagnostic]:
    fit, total = result.refit, result.refit_dataset.sample_count
    search_rows = max(result.selected.row_counts)
    conditions = {
        f"the model is trained on {fit.row_count:,} of {total:,} rows": fit.row_count < total,
        "the model's solve is unfinished": fit.trial.status == SolverStatus.TIME_LIMIT,
        f"best_score_ comes from {search_rows:,} rows": not result.is_complete
        and search_rows < min(result.cv.dataset.sample_count, MAX_SEARCH_ROWS),
        "best_score_ is only approximate": result.selected.selected_trial.is_screened,
    }
    if effects := [effect for effect, applies in conditions.items() if applies]:
        is_interrupted = result.deadline.is_interrupted
        yield Diagnostic(
            "deadline_expired",
            "The fit did not finish {when}: {effects}. To finish it, {remedy}.",
            *("time_limit", "best_score_"),
            category=ConvergenceWarning,
            when="before the interruption" if is_interrupted else "within time_limit",
            effects=", and ".join(effects),
            remedy="resume the search" if is_interrupted else "raise the limit",
            row_count=fit.row_count,
        )


def _check_against_baseline(
    result: SearchResult, predictions: np.ndarray, baseline: Baseline
) -> Iterator[Diagnostic]:
    folds, scale, best = result.cv.folds, result.cv.score_scale, result.selected.best_trial
    # Of the paired differences, since a hard fold is hard for both models.
    error = folds.compute_standard_error(scale * best.scores - baseline.scores)
    recall_text = ""
    if labels := result.cv.dataset.classes.tolist():
        recalls = compute_class_recall(predictions, folds, len(labels))
        lowest = sorted(np.argsort(recalls)[:_MAX_LISTED_CLASSES])
        parts = (f"{labels[index]!r} {recalls[index]:.0%}" for index in lowest)
        recall_text = f" Recall by class: {', '.join(parts)}."
    # Two standard errors, because selecting the best of many candidates gains about one.
    if scale * best.score <= baseline.score + 2 * error + 1e-12 * scale:
        yield Diagnostic(
            "no_better_than_baseline",
            "The model is no better than always predicting {baseline}, beyond chance: its "
            "selection score is {score:.4g} ± {error:.2g}, against {baseline_score:.4g}.{recalls} "
            "Check the target and the features; nested_score with n_permutations=99 tests for any "
            "signal.",
            *("nested_score", "n_permutations"),
            baseline=baseline.description,
            score=scale * best.score,
            error=error,
            baseline_score=baseline.score,
            recalls=recall_text,
        )
    if labels and len(predicted := np.unique(predictions[folds.weights > 0])) == 1:
        yield Diagnostic(
            "single_class",
            "The model predicts one class, {label!r}, for every held-out row.{recalls} If the "
            "minority class matters, use class_weight='balanced' with scoring='balanced_accuracy', "
            "or set your own threshold on its scores.",
            *("class_weight", "scoring"),
            label=labels[predicted[0]],
            recalls=recall_text,
        )


def _check_bounds(result: SearchResult, is_trivial: bool) -> Iterator[Diagnostic]:
    for bound in result.active_bounds:
        if bound.improves_score or (is_trivial and bound.reduces_underfitting):
            name = "class_weight" if bound.name == "weight" else bound.name
            yield Diagnostic(
                "active_bound",
                "The best {name} lies at the {side} bound of its range, {value:g}, and the fit "
                "improves towards it. Give {name} a range that goes {direction}.",
                name,
                name=name,
                side="upper" if bound.is_upper else "lower",
                value=bound.value,
                direction="higher" if bound.is_upper else "lower",
            )


def _check_linear_kernel(result: SearchResult) -> Iterator[Diagnostic]:
    score, scale = result.selected.best_trial.score, result.cv.score_scale
    if result.linear_score >= score - result.selected.standard_error - 1e-12 > -np.inf:
        yield Diagnostic(
            "linear_suffices",
            "There are more features ({shape[1]:,}) than rows ({shape[0]:,}), and a linear kernel "
            "does as well: {linear_score:.4g} against {score:.4g}. Use kernel='linear', which "
            "overfits less and gives a weight for each feature.",
            "kernel",
            shape=result.cv.dataset.features.shape,
            linear_score=scale * result.linear_score,
            score=scale * score,
        )


def diagnose_search(
    result: SearchResult, predictions: np.ndarray, baseline: Baseline
) -> Iterator[Diagnostic]:
    """``predictions`` (folds, t) are the selected model's, out of fold."""
    for kernel_result in result.kernel_results:
        consequence = "They rank below all that did."
        yield from check_convergence(kernel_result.kernel, kernel_result.search.trials, consequence)
    yield from _check_deadline(result)
    yield from (trivial := list(_check_against_baseline(result, predictions, baseline)))
    yield from _check_bounds(result, bool(trivial))
    yield from check_leaked_copies(result.cv.dataset, result.cv.splits)
    yield from _check_linear_kernel(result)
