"""Learning a weight for each feature, from the gradients of the decision function.

An update sets each weight to the root mean square of the gradient along its feature, and tunes the
model again. Each fold learns its own weights, so the folds' scores can choose the number of
updates. This is the diagonal form of a recursive feature machine: see Radhakrishnan, Beaglehole,
Pandit and Belkin (2024), "Mechanism for feature learning in neural networks and
backpropagation-free machine learning models".
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import Candidate, Setting
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.evaluator import EvaluatorConfig
from jaxswarm.evaluation.folds import CrossValidation, Preprocessing, Split
from jaxswarm.evaluation.refit import FitResult, fit_candidate, make_single_fit
from jaxswarm.evaluation.subsample import build_level, list_level_sizes, subsample_rows
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.search.config import SearchConfig
from jaxswarm.search.run import SearchResult
from jaxswarm.svm.kernel import Kernel
from jaxswarm.svm.model import TrainedSVM
from jaxswarm.svm.pairwise import FeatureMatrix, compute_column_variances
from jaxswarm.svm.sensitivity import compute_gradient_energy

MAX_UPDATE_COUNT = 3
# It changes a distance by 1e-12, and unlike zero it leaves a scale that every format can store.
_MIN_WEIGHT = 1e-6
_GRADIENT_TOLERANCE = 0.1  # the KKT violation of a fold's model, which only supplies gradients
_MAX_GRADIENT_ROWS = 1000
# On data with a level of such a size, the updates run on the largest such level.
_MIN_LEVEL_ROWS, _MAX_LEVEL_ROWS = 2560, 10_240
# A score of a few hundred rows is coarse, so a fall of the smooth loss to this ratio counts too.
_MAX_LOSS_RATIO = 0.9

type SearchFunction = Callable[[CrossValidation, SearchConfig, Deadline], SearchResult]


def apply_weights(features: FeatureMatrix, weights: np.ndarray | None) -> FeatureMatrix:
    if weights is None:
        return features
    if isinstance(features, np.ndarray):
        return features * weights
    weighted = features.copy()
    weighted.data *= weights[weighted.indices]
    return weighted


def normalize_weights(weights: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """``weights``, rescaled to keep the total variance, and so the meaning of gamma."""
    if not 0 < (total := variances @ weights**2) < np.inf:
        return np.ones(len(weights))
    return np.maximum(weights * np.sqrt(variances.sum() / total), _MIN_WEIGHT)


def remove_features(cv: CrossValidation) -> CrossValidation:
    return cv.replace_dataset(features=np.zeros((cv.dataset.sample_count, 0)))


def _build_svm(fit: FitResult, dataset: Dataset) -> TrainedSVM:
    kernel = Kernel(dataset.kernel, *map(np.float64, fit.trial.candidate.kernel_params))
    support = fit.support_indices, dataset.features[fit.support_indices], fit.support_counts
    return TrainedSVM(kernel, *support, fit.coefficients, fit.intercepts)


def select_rows(dataset: Dataset, rows: np.ndarray) -> Dataset:
    names = "features", "targets", "weights", "sample_indices"
    return dataset._replace(**{name: getattr(dataset, name)[rows] for name in names}, copy_ids=None)


def limit_rows(dataset: Dataset, row_count: int, seed: int) -> Dataset:
    """A stratified subsample, with weights that restore the class proportions."""
    subsample = subsample_rows(make_single_fit(dataset), row_count, seed).dataset.subsample
    if subsample is None:
        return dataset
    dataset = select_rows(dataset, subsample.rows)
    return dataset._replace(weights=dataset.weights * subsample.class_factors[dataset.labels])


def train_svm(
    dataset: Dataset, candidate: Candidate, config: EvaluatorConfig, deadline: Deadline
) -> TrainedSVM:
    return _build_svm(fit_candidate(dataset, candidate, config, deadline), dataset)


class FoldFeatures(NamedTuple):
    """The features that a search trains on. With weights, it is a `FoldTransformer`."""

    cv: CrossValidation  # with scaled features or a preprocessor, and no learned weights
    setting: Setting  # of that preprocessor
    fold_weights: Sequence[np.ndarray | None]
    refit: tuple[Dataset, Any] | None = None  # the weighted samples, and the fitted preprocessor

    def load_fold(self, fold: int) -> tuple[Dataset, Split]:
        cv = self.cv
        dataset, split = cv.dataset, cv.splits[fold]
        if cv.preprocessing:
            dataset, split = cv.transform_fold(self.setting, fold)
        features = apply_weights(dataset.features, self.fold_weights[fold])
        return dataset._replace(features=features), split

    def transform_fold(self, setting: Setting, fold: int, is_scaled: bool) -> tuple[Dataset, Split]:
        return self.load_fold(fold)

    def fit_all_rows(self, setting: Setting, is_scaled: bool) -> tuple[Dataset, Any]:
        assert self.refit is not None
        return self.refit


class WeightedResult(NamedTuple):
    """A search after some number of updates."""

    result: SearchResult
    folds: FoldFeatures
    weights: np.ndarray | None  # learned on all rows; None before the first update
    update_count: int = 0


def _compute_weight_factors(
    svm: TrainedSVM, dataset: Dataset, widths: np.ndarray | None, seed: int
) -> np.ndarray:
    """From a model of ``dataset``. Each run of ``widths`` features gets one factor."""
    rows = np.random.default_rng(seed).permutation(dataset.sample_count)[:_MAX_GRADIENT_ROWS]
    sample, energy = select_rows(dataset, rows), np.zeros(dataset.features.shape[1])
    if len(svm.support_indices):
        costs = dataset.compute_costs(np.arange(dataset.sample_count))[rows]
        energy = compute_gradient_energy(svm, sample.features, sample.labels, costs)
    if widths is not None:
        columns = np.repeat(np.arange(len(widths)), widths)
        energy = np.bincount(columns, energy)[columns] / widths[columns]
    return np.sqrt(energy)


def _update_weights(
    weights: np.ndarray | None,
    svm: TrainedSVM,
    dataset: Dataset,
    widths: np.ndarray | None,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The new weights, and their ratios to the ``weights`` that ``dataset`` already has."""
    old = np.ones(dataset.features.shape[1]) if weights is None else weights
    variances = compute_column_variances(dataset.features) / old**2
    new = normalize_weights(old * _compute_weight_factors(svm, dataset, widths, seed), variances)
    return new, new / old


class _WeightLearner(NamedTuple):
    """Runs the updates on ``row_count`` rows."""

    search: SearchFunction
    widths: np.ndarray | None
    config: SearchConfig
    deadline: Deadline
    row_count: int

    def run_search(self, previous: SearchResult, folds: FoldFeatures) -> SearchResult:
        """A short search of ``folds``, near the best candidate of ``previous``."""
        cv = remove_features(folds.cv)._replace(preprocessing=Preprocessing(folds, {}))
        start = previous.selected.best_trial.absolute_candidate._replace(setting=())
        cv = build_level(cv, self.row_count, self.config.seed)
        return self.search(cv, replace(self.config, start=start), self.deadline)

    def learn_fold_weights(self, state: WeightedResult, fold: int) -> np.ndarray:
        if self.deadline.is_expired:
            raise TimeoutError
        (dataset, (train, _)), seed = state.folds.load_fold(fold), self.config.seed
        dataset = limit_rows(select_rows(dataset, train), self.row_count, seed)
        evaluator, candidate = self.config.evaluator, state.result.selected.best_trial
        evaluator = replace(evaluator, tol=max(evaluator.tol, _GRADIENT_TOLERANCE))
        svm = train_svm(dataset, candidate.absolute_candidate, evaluator, self.deadline)
        return _update_weights(state.folds.fold_weights[fold], svm, dataset, self.widths, seed)[0]

    def run_update(self, state: WeightedResult) -> WeightedResult:
        result, folds, weights, update_count = state
        fold_weights = [self.learn_fold_weights(state, i) for i in range(len(folds.fold_weights))]
        svm = _build_svm(result.refit, dataset := result.refit_dataset)
        weights, ratios = _update_weights(weights, svm, dataset, self.widths, self.config.seed)
        folds = folds._replace(
            fold_weights=fold_weights, refit=_build_weighted_refit(result, ratios)
        )
        return WeightedResult(self.run_search(result, folds), folds, weights, update_count + 1)

    def iterate_updates(self, state: WeightedResult) -> Iterator[WeightedResult]:
        while state.update_count < MAX_UPDATE_COUNT:
            earlier = state.result.selected.best_trial
            yield (state := self.run_update(state))
            best = state.result.selected.best_trial
            has_improved = best.score > earlier.score or best.loss < _MAX_LOSS_RATIO * earlier.loss
            if not (has_improved and state.result.is_complete):
                return


def _build_weighted_refit(result: SearchResult, weights: np.ndarray | None) -> tuple[Dataset, Any]:
    features = apply_weights(result.refit_dataset.features, weights)
    return result.refit_dataset._replace(features=features), result.fitted_preprocessor


def _require_complete(state: WeightedResult) -> WeightedResult:
    if state.result.is_complete:
        return state
    raise KeyboardInterrupt if state.result.deadline.is_interrupted else TimeoutError


def iterate_updates(
    start: WeightedResult,
    search: SearchFunction,
    widths: np.ndarray | None,
    config: SearchConfig,
    deadline: Deadline,
) -> Iterator[WeightedResult]:
    """The searches on all rows after updates. Raises `TimeoutError` if ``deadline`` ends them.

    On large data, a level selects the number of updates, and only that one is searched on all rows.
    """
    plain, folds, *_ = start
    config = replace(config, kernels=(plain.selected.kernel,), scale=plain.is_scaled)
    *sizes, row_count = list_level_sizes(folds.cv.dataset)
    learner = _WeightLearner(search, widths, config, deadline, row_count)
    if not (sizes := [size for size in sizes if _MIN_LEVEL_ROWS <= size <= _MAX_LEVEL_ROWS]):
        yield from learner.iterate_updates(start)
        return
    level = learner._replace(row_count=sizes[-1])
    refit = limit_rows(plain.refit_dataset, level.row_count, config.seed), plain.fitted_preprocessor
    base = start._replace(result=level.run_search(plain, folds._replace(refit=refit)))
    states = [_require_complete(base), *map(_require_complete, level.iterate_updates(base))]
    result, folds, weights, count = states[select_update_count([s.result for s in states])]
    if count:
        folds = folds._replace(refit=_build_weighted_refit(plain, weights))
        yield WeightedResult(learner.run_search(result, folds), folds, weights, count)


def _outperforms(result: SearchResult, simpler: SearchResult) -> bool:
    """By a standard error of the folds' differences, or by the smooth loss at no lower score."""
    trial, other = result.selected.best_trial, simpler.selected.best_trial
    lead = simpler.cv.folds.compute_standard_error(trial.scores - other.scores) + 1e-12
    if trial.loss < _MAX_LOSS_RATIO * other.loss:
        lead = -1e-12
    is_comparable = trial.is_converged >= other.is_converged and trial.loss <= other.loss
    return is_comparable and trial.score > other.score + lead


def select_update_count(results: Sequence[SearchResult]) -> int:
    """``results`` begins with the search of zero updates."""
    selected = 0
    for count, result in enumerate(results):
        selected = count if _outperforms(result, results[selected]) else selected
    return selected
