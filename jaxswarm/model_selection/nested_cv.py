"""One problem's nested cross-validation: its jobs, and the `NestedScore` of their results."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_array

from jaxswarm.evaluation.folds import Split
from jaxswarm.model_selection import held_out_metrics, outer_folds, parameters, permutations
from jaxswarm.model_selection.copies import count_copies, mark_copies
from jaxswarm.model_selection.diagnostics import check_leaked_copies
from jaxswarm.model_selection.held_out_metrics import HeldOutPredictions, MetricEstimator
from jaxswarm.model_selection.inputs import validate_raw_dataset
from jaxswarm.model_selection.intervals import MetricEstimate, find_units
from jaxswarm.model_selection.outer_folds import OuterFoldJob, OuterFoldResult
from jaxswarm.model_selection.problems import (
    Problem,
    name_problem_in_errors,
)
from jaxswarm.model_selection.scorers import find_positive_class
from jaxswarm.model_selection.scoring import CVScorer, make_cv_scorer
from jaxswarm.model_selection.search_pool import SharedContext, find_tuner
from jaxswarm.model_selection.splits import encode_groups
from jaxswarm.preprocessing.arrays import densify
from jaxswarm.runtime.diagnostics import Diagnostic
from jaxswarm.runtime.errors import DiagnosisWarning
from jaxswarm.svm.kernel import KERNELS
from jaxswarm.svm.kernel_matrix import require_kernel_matrix


class NestedScore(NamedTuple):
    """The result of `nested_score`. docs/scores.md describes each field.

    Attributes
    ----------
    scores, params, diagnoses : an entry for each outer fold
    predictions, decisions, probabilities : an entry for each sample, or None
    mean, std, standard_error, baseline, pooled, p_value, permutation_scores, n_copies, pos_label
    metrics : dict
        For each name in ``metrics``, its ``value``, ``low``, ``high`` and ``standard_error``.
    class_metrics : dict
        By label, likewise for that class against the rest.
    confusion_matrix : ndarray of shape (n_classes, n_classes), or None in regression
    held_out : HeldOutPredictions
        What the metrics are computed from.
    importances : ndarray of shape (n_folds, n_features), or None unless they were requested
    """

    scores: np.ndarray
    mean: float
    std: float
    standard_error: float
    baseline: float
    pooled: bool
    predictions: np.ndarray
    decisions: np.ndarray | None
    probabilities: np.ndarray | None
    params: list[dict[str, Any]]
    diagnoses: list[list[str]]
    p_value: float | None
    permutation_scores: np.ndarray
    n_copies: int
    pos_label: parameters.Label | None
    metrics: dict[str, MetricEstimate]
    class_metrics: dict[parameters.Label, dict[str, MetricEstimate]]
    confusion_matrix: np.ndarray | None
    held_out: HeldOutPredictions
    importances: np.ndarray | None


class NestedCV:
    """One problem's validated data and outer folds. It collects the results of its jobs."""

    def __init__(
        self,
        estimator: Any,
        problem: Problem,
        cv: Any,
        seed: int,
        permutation_count: int,
        metrics: str | Sequence[str],
        has_importances: bool,
    ) -> None:
        tuner, groups, (X,) = find_tuner(estimator)[0], problem.groups, indexable(problem.X)
        options = tuner.scoring_options
        weights = problem.sample_weight, options.fixed_class_weight
        dataset = validate_raw_dataset(X, problem.y, tuner.task_type, *weights)
        if get_tags(estimator).input_tags.pairwise:
            require_kernel_matrix(X := check_array(densify(X)))
            dataset = dataset._replace(kernel=KERNELS["precomputed"])
        dataset, group_ids = mark_copies(dataset, X), encode_groups(groups, dataset)
        self.problem = problem._replace(X=X, groups=None if groups is None else np.asarray(groups))
        self._has_importances = bool(has_importances)
        self._metric_names = names = held_out_metrics.validate_metric_names(metrics, dataset)
        self._units = np.zeros(len(dataset.y), int)
        self._units[dataset.sample_indices] = find_units(
            dataset.sample_count, group_ids, dataset.copy_ids
        )
        fold_options = tuner.cv, cv, X, groups, seed, bool(names or has_importances)
        prepare_folds = partial(outer_folds.prepare_outer_folds, *fold_options)
        self.scorer, self.splits = prepare_folds(options, dataset)
        self._pos_label = self.scorer.pos_label
        if dataset.class_count == 2 and held_out_metrics.needs_positive_class(names):
            classes = dataset.classes.tolist(), np.bincount(dataset.labels)
            self._pos_label = dataset.get_label(find_positive_class(*classes, options.pos_label))
        for name in filterfalse(held_out_metrics.is_built_in, names):
            # It raises now if the scorer does not apply, and not after the searches.
            make_cv_scorer(options._replace(scoring=name), X, dataset, self.splits)
        self.input_diagnostics = list(check_leaked_copies(dataset, self.splits))
        if permutation_count and group_ids is not None:
            self.input_diagnostics += permutations.check_mixed_groups(dataset, group_ids)
        if self.scorer.pos_label is not None:
            # Chosen once on all samples, so that every fold and permutation has the same.
            options = options._replace(pos_label=self.scorer.pos_label)
        # With one seed, problems that have the same samples get the same permutations.
        sources = permutations.generate_permutations(dataset, group_ids, permutation_count, seed)
        permute = partial(permutations.permute_labels, dataset)
        self._permuted_folds = (
            prepare_folds(options, permute(indices, not callable(tuner.scoring)))
            for indices in sources
        )
        self._fold_results = list[OuterFoldResult]()
        self._null_scores = list[float]()
        self.solver_diagnostics = list[Diagnostic]()

    def iterate_repeats(self) -> Iterator[tuple[CVScorer, list[Split]]]:
        """The outer folds of the observed labels, and then of each permutation."""
        with name_problem_in_errors(self.problem.problem_index):
            yield from chain([(self.scorer, self.splits)], self._permuted_folds)

    def make_jobs(
        self, context: SharedContext, scorer: CVScorer, splits: list[Split]
    ) -> list[OuterFoldJob]:
        is_permuted, is_ranking = scorer is not self.scorer, scorer.metric.is_ranking
        methods: tuple[str, ...] = outer_folds.RESPONSE_METHODS
        if is_permuted and scorer.custom_scorer is None:
            methods = ("decision_function" if is_ranking else "predict",)
        elif self._metric_names and any(outer_folds.find_incomplete_folds(scorer.dataset, splits)):
            methods += (outer_folds.QUANTILES,)
        problem = context.detach_table(self.problem._replace(y=None, sample_weight=None))
        options = self.scorer.pos_label, methods, scorer.folds.is_pooled and is_ranking, is_permuted
        has_importances = self._has_importances and not is_permuted
        return [
            OuterFoldJob(problem, scorer.dataset, split, *options, has_importances)
            for split in splits
        ]

    def add_repeat(self, scorer: CVScorer, results: list[OuterFoldResult]) -> None:
        diagnostics = (entry for result in results for entry in result.diagnostics)
        self.solver_diagnostics += (d for d in diagnostics if d.category is not DiagnosisWarning)
        if scorer is self.scorer:
            self._fold_results = results
        else:
            scores = outer_folds.score_outer_folds(scorer, results)
            self._null_scores.append(scorer.folds.compute_mean_score(scores))

    def build_result(self) -> NestedScore:
        scorer, results, null_scores = self.scorer, self._fold_results, np.array(self._null_scores)
        scores = outer_folds.score_outer_folds(scorer, results)
        fold_scores = scorer.folds.get_fold_scores(scores)
        p_value = permutations.compute_p_values(fold_scores.mean(), null_scores)
        dataset, responses = scorer.dataset, outer_folds.get_responses(results)
        held_out = outer_folds.collect_held_out(dataset, self.splits, responses)
        units, confusion_matrix = self._units[held_out.rows], None
        estimator = MetricEstimator(held_out, units, dataset, self._pos_label, responses)
        metrics, class_metrics = estimator.estimate_all(self._metric_names)
        if not dataset.is_regression:
            confusion_matrix = held_out.compute_confusion_matrix(dataset.class_count)
        return NestedScore(
            scores=fold_scores,
            mean=float(fold_scores.mean()),
            std=float(fold_scores.std()),
            standard_error=scorer.folds.compute_standard_error(scores),
            baseline=scorer.compute_baseline().score,
            pooled=scorer.folds.is_pooled,
            predictions=outer_folds.order_responses(scorer, results, "predict"),
            decisions=outer_folds.order_responses(scorer, results, "decision_function"),
            probabilities=outer_folds.order_responses(scorer, results, "predict_proba"),
            params=[result.best_params for result in results],
            diagnoses=[list(result.diagnostics) for result in results],
            p_value=float(p_value) if len(null_scores) else None,
            permutation_scores=null_scores,
            n_copies=count_copies(scorer.dataset.copy_ids),
            pos_label=self._pos_label,
            metrics=metrics,
            class_metrics=class_metrics,
            confusion_matrix=confusion_matrix,
            held_out=held_out,
            importances=np.array([r.importances for r in results])
            if self._has_importances
            else None,
        )
