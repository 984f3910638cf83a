"""A search as the estimators expose it: ``cv_results_``, ``paths_`` and ``held_out_``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxswarm.evaluation.candidate import Candidate, Setting, get_parameter_names
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.trial import Trial
from jaxswarm.search.config import SearchConfig
from jaxswarm.search.run import SearchResult
from jaxswarm.svm.kernel import KernelSpec


def _convert_to_params(
    candidate: Candidate, kernel: KernelSpec, dataset: Dataset, config: SearchConfig
) -> dict[str, Any]:
    """The arguments of `SVC` or `SVR` that the search has varied."""
    is_searched = len(config.kernels) > 1 or config.has_kernel_grid
    params: dict[str, Any] = {"kernel": kernel.name} if is_searched else {}
    for name in get_parameter_names(kernel, dataset.is_regression):
        params[name] = (int if name == "degree" else float)(getattr(candidate, name))
    if "weight" in config.ranges:
        params["class_weight"] = {dataset.get_label(0): 1.0, dataset.get_label(1): candidate.weight}
    return params


def collect_fold_scores(trials: Sequence[Trial], cv: CrossValidation) -> np.ndarray:
    """(trials, folds), in the user's units."""
    return cv.score_scale * np.array([cv.folds.get_fold_scores(trial.scores) for trial in trials])


def build_paths(result: SearchResult) -> dict[str, np.ndarray]:
    """Each parameter's proposals, (generations, particles). Only a swarm has any."""
    if not (paths := result.selected.search.paths):
        return {}
    factors = {t.candidate.setting: t.unit_factors for t in result.selected.search.trials}
    paths = [[c.rescale(factors.get(c.setting, (1, 1))) for c in row] for row in paths]
    names = get_parameter_names(result.selected.kernel, result.cv.dataset.is_regression)
    return {name: np.array([[getattr(c, name) for c in row] for row in paths]) for name in names}


def build_held_out_table(cv: CrossValidation, predictions: np.ndarray) -> dict[str, np.ndarray]:
    """``predictions`` (folds, t), with an entry for each validation sample of each fold."""
    dataset, is_valid = cv.dataset, cv.folds.weights > 0
    values, indices = predictions[is_valid], cv.folds.indices[is_valid]
    return {
        "row": dataset.sample_indices[indices],
        "fold": np.nonzero(is_valid)[0],
        "weight": dataset.weights[indices],
        "truth": dataset.y[dataset.sample_indices[indices]],
        "prediction": dataset.decode_targets(values),
    }


def _build_param_column(name: str, all_params: list[dict[str, Any]]) -> np.ma.MaskedArray:
    example = next(params[name] for params in all_params if name in params)
    column = [params.get(name, example) for params in all_params]
    is_numeric = isinstance(example, int | float) and len(set(map(type, column))) == 1
    values = np.fromiter(column, type(example) if is_numeric else object)
    return np.ma.MaskedArray(values, [name not in params for params in all_params])


def build_cv_results(
    result: SearchResult,
    config: SearchConfig,
    param_getters: Sequence[Callable[[Setting], dict[str, Any]]],
) -> dict[str, Any]:
    """A row for each trial of each kernel, in scikit-learn's layout.

    ``param_getters`` has a function for each kernel's result, which names a trial's setting.
    """
    rows = [(trial, r.kernel) for r in result.kernel_results for trial in r.search.trials]
    trials, selected = [trial for trial, _ in rows], result.selected.selected_trial
    params = [
        _convert_to_params(t.absolute_candidate, k, result.cv.dataset, config) for t, k in rows
    ]
    settings = (
        get_params(trial.candidate.setting)
        for r, get_params in zip(result.kernel_results, param_getters, strict=True)
        for trial in r.search.trials
    )
    params = [p | setting for p, setting in zip(params, settings, strict=True)]
    scores = collect_fold_scores(trials, result.cv)
    row_counts = np.concatenate([r.row_counts for r in result.kernel_results])
    sort_keys = [
        (trial is not selected, -count, trial.sort_key)
        for trial, count in zip(trials, row_counts, strict=True)
    ]
    order = sorted(range(len(trials)), key=sort_keys.__getitem__)
    names = dict.fromkeys(name for row in params for name in row)
    # Folds are trained and scored in one call, so their times cannot be separated.
    unmeasured = "std_fit_time", "mean_score_time", "std_score_time"
    return {
        "mean_fit_time": np.array([trial.seconds for trial in trials]) / scores.shape[1],
        **{name: np.zeros(len(trials)) for name in unmeasured},
        **{f"param_{name}": _build_param_column(name, params) for name in names},
        "params": params,
        **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
        "mean_test_score": scores.mean(axis=1),
        "std_test_score": scores.std(axis=1),
        "rank_test_score": np.argsort(order).astype(np.int32) + 1,
        "n_resources": row_counts,
        "mean_test_loss": np.array([trial.loss for trial in trials]),
        "screened": np.array([trial.is_screened for trial in trials]),
        "converged": np.array([trial.is_converged for trial in trials]),
        "kkt_violation": np.array([trial.kkt_violation for trial in trials]),
        "n_steps": np.array([trial.steps.sum() for trial in trials]),
    }
