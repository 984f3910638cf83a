"""The outer folds of nested cross-validation: their splits, the fit on one, and their scores."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing, get_tags

from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.folds import Split
from jaxswarm.model_selection import parameters
from jaxswarm.model_selection.held_out_metrics import HeldOutPredictions
from jaxswarm.model_selection.importances import compute_permutation_importances
from jaxswarm.model_selection.permutations import count_samples_in_mixed_groups
from jaxswarm.model_selection.pipelines import fit_pipeline
from jaxswarm.model_selection.problems import Problem
from jaxswarm.model_selection.scorers import ScoringOptions
from jaxswarm.model_selection.scoring import CVScorer, Responses, make_cv_scorer
from jaxswarm.model_selection.search_pool import SharedContext, find_tuner
from jaxswarm.model_selection.splits import encode_groups, make_splits, rebalance_splits
from jaxswarm.runtime.diagnostics import Diagnostic
from jaxswarm.runtime.errors import InputError

RESPONSE_METHODS = ("predict", "decision_function", "predict_proba")
QUANTILES = "quantiles"  # the response that holds `_convert_to_quantiles` of the decision values
# With fewer, as in leave-one-out, the quantiles would be too coarse, and all samples are used.
_MIN_REFERENCE_SAMPLES = 10


class OuterFoldResult(NamedTuple):
    responses: dict[str, np.ndarray]
    best_params: dict[str, Any]
    importances: np.ndarray | None
    diagnostics: list[Diagnostic]


def _convert_to_quantiles(decisions: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """``decisions`` as quantiles of ``reference``, less one half; by column, if they have any."""
    if decisions.ndim == 2:
        return np.column_stack([*map(_convert_to_quantiles, decisions.T, reference.T, strict=True)])
    reference = np.sort(reference)
    # The same sample may round differently in another batch.
    tolerance = 1e-9 * np.ptp(reference)
    below = np.searchsorted(reference, decisions - tolerance, "left")
    not_above = np.searchsorted(reference, decisions + tolerance, "right")
    return (below + not_above) / (2 * len(reference)) - 0.5


@dataclass(frozen=True)
class OuterFoldJob:
    """The search on one outer fold, for the observed labels or one permutation."""

    problem: Problem  # it supplies the table and the groups
    dataset: Dataset  # the labels and weights
    split: Split
    pos_label: parameters.Label | None
    response_methods: tuple[str, ...]
    pools_ranks: bool
    is_permuted: bool
    has_importances: bool

    def __call__(self, context: SharedContext) -> OuterFoldResult:
        scope = context.open_problem(self.problem, is_diagnosed=not self.is_permuted)
        with scope as (model, problem, diagnostics):
            try:
                outputs = self._fit_and_predict(model, problem.X, problem.groups)
            except InputError as error:
                part = "inner folds" if "cv" in error.api_names else "training rows"
                message = f"In the {part} of an outer fold: {error}"
                raise InputError(message, *error.api_names, code=error.code) from error
        return OuterFoldResult(*outputs, list(dict.fromkeys(diagnostics)))

    def _fit_and_predict(
        self, model: Any, X: Any, groups: Any
    ) -> tuple[dict[str, np.ndarray], dict[str, Any], np.ndarray | None]:
        dataset, all_indices = self.dataset, self.dataset.sample_indices
        train, test = (all_indices[indices] for indices in self.split)
        tuner, is_pairwise = find_tuner(model)[0], get_tags(model).input_tags.pairwise

        def select_samples(indices: np.ndarray) -> Any:
            selected = _safe_indexing(X, indices)
            return selected[:, train] if is_pairwise else selected

        if self.pos_label is not None:
            tuner.pos_label = self.pos_label
        fold_count = parameters.DEFAULT_FOLD_COUNT if tuner.cv is None else tuner.cv
        if groups is not None and isinstance(fold_count, Integral):
            # Rebalancing may have dropped groups that the inner folds would have used.
            available_count = len(np.setdiff1d(groups[all_indices], groups[test]))
            if available_count >= int(fold_count):
                tuner.cv = min(int(fold_count), len(np.unique(groups[train])))
        train_groups = None if groups is None else groups[train]
        weights = dataset.weights[self.split[0]] if dataset.is_weighted else None
        problem = Problem(select_samples(train), dataset.y[train], train_groups, weights)
        model, best_params = fit_pipeline(model, problem)
        X_test, methods = select_samples(test), self.response_methods
        responses = {name: getattr(model, name)(X_test) for name in methods if hasattr(model, name)}
        # The unseen samples of rebalanced folds all have the same class proportions.
        unseen, importances = np.setdiff1d(all_indices, train), None
        if self.has_importances:
            weights = dataset.weights[all_indices.searchsorted(unseen)]
            samples = select_samples(unseen), dataset.y[unseen]
            importances = compute_permutation_importances(
                model, *samples, weights if dataset.is_weighted else None
            )
            if len(unseen) == 1:  # shuffling one row changes nothing
                importances = np.full(len(importances), np.nan)
        if self.pools_ranks or QUANTILES in methods:
            # Each fold's model has its own scale, and pooling raw values pulls an AUC towards
            # chance.
            unseen = unseen if len(unseen) >= _MIN_REFERENCE_SAMPLES else all_indices
            reference = model.decision_function(select_samples(unseen))
            responses[QUANTILES] = _convert_to_quantiles(responses["decision_function"], reference)
        if self.pools_ranks:
            responses["decision_function"] = responses[QUANTILES]
        return responses, best_params, importances


def _concatenate_responses(results: list[OuterFoldResult], method: str, indices: Any) -> np.ndarray:
    return np.concatenate([result.responses[method] for result in results])[indices]


def get_responses(results: list[OuterFoldResult], indices: Any = slice(None)) -> Responses:
    """The responses of all folds in turn, at ``indices``."""
    return {m: partial(_concatenate_responses, results, m, indices) for m in results[0].responses}


def collect_held_out(
    dataset: Dataset, splits: list[Split], responses: Responses
) -> HeldOutPredictions:
    indices = np.concatenate([test for _, test in splits])
    folds = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
    rows, predictions, scores = dataset.sample_indices[indices], responses["predict"](), None
    if dataset.is_regression:
        targets = dataset.y[rows].astype(float)
    else:
        targets, predictions = dataset.labels[indices], dataset.classes.searchsorted(predictions)
        scores = responses.get(QUANTILES, responses["decision_function"])()
        scores = scores if scores.ndim == 2 else np.column_stack([-scores, scores])
    sets = np.zeros_like(folds) if QUANTILES in responses else folds
    return HeldOutPredictions(
        rows, folds, targets, predictions, dataset.weights[indices], scores, sets
    )


def find_incomplete_folds(dataset: Dataset, splits: list[Split]) -> list[bool]:
    """Whether each fold's held-out samples lack a class."""
    return [len(np.unique(dataset.labels[test])) < len(dataset.classes) for _, test in splits]


def score_outer_folds(scorer: CVScorer, results: list[OuterFoldResult]) -> np.ndarray:
    # Each padding position repeats the sample before it, and has zero weight.
    indices = np.cumsum(scorer.folds.weights.ravel() > 0) - 1
    return scorer.score_responses(get_responses(results, indices))


def order_responses(scorer: CVScorer, results: list[OuterFoldResult], method: str) -> Any:
    """Responses in the order of the samples. Those that no fold held out are masked."""
    if method not in results[0].responses:
        return None
    dataset, folds = scorer.dataset, scorer.folds
    held_out = dataset.sample_indices[folds.indices[folds.weights > 0]]
    indices, first_positions = np.unique(held_out, return_index=True)
    values = _concatenate_responses(results, method, first_positions)
    if len(indices) == len(dataset.y):
        return values
    masked = np.ma.masked_all((len(dataset.y), *values.shape[1:]), values.dtype)
    masked[indices] = values
    return masked


def prepare_outer_folds(
    inner_cv: parameters.CVSpec,
    cv: parameters.CVSpec,
    X: Any,
    groups: Any,
    seed: int,
    has_metrics: bool,
    options: ScoringOptions,
    dataset: Dataset,
) -> tuple[CVScorer, list[Split]]:
    try:
        splits, labels = make_splits(cv, X, dataset, groups, seed), dataset.labels
    except InputError as error:
        raise InputError(f"In the outer folds: {error}", *error.api_names) from error
    if any(np.isin(test, train).any() for train, test in splits):
        raise InputError("An outer fold of cv trains on rows that it holds out.", "cv")
    scorer = make_cv_scorer(options, X, dataset, splits)
    # Accuracy is not pooled, but has the same bias if most folds lack a class.
    lacks_class, group_ids = find_incomplete_folds(dataset, splits), encode_groups(groups, dataset)
    is_biased = scorer.folds.is_pooled or np.mean(lacks_class) > 0.5
    # ``metrics`` are always pooled, and groups of one label rarely divide evenly among the folds.
    has_pure_groups = group_ids is not None and not count_samples_in_mixed_groups(labels, group_ids)
    if is_biased or (has_metrics and (any(lacks_class) or has_pure_groups)):
        # A number of inner folds adapts to the groups that remain, and a splitter cannot.
        min_groups = getattr(inner_cv, "n_splits", 0)
        splits = rebalance_splits(splits, labels, group_ids, seed, min_groups)
    return scorer, splits
