"""A tuner's ``feature_weights`` and ``feature_blocks``: their validation, and the search."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import Setting
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.model_selection.settings import SettingSpace
from jaxswarm.preprocessing.scaling import FeatureScaler
from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.errors import InputError
from jaxswarm.search.checkpoint import Checkpoint
from jaxswarm.search.config import SearchConfig
from jaxswarm.search.feature_blocks import make_block_features
from jaxswarm.search.feature_weights import (
    FoldFeatures,
    WeightedResult,
    iterate_updates,
    select_update_count,
)
from jaxswarm.search.run import SearchResult
from jaxswarm.svm.pairwise import FeatureMatrix

UPDATE_COUNT_PARAM, BLOCK_PREFIX = "feature_weights__updates", "feature_blocks__"
_REMAINDER = "remainder"  # the block of the columns that no other block names
_PLAIN_TIME_FRACTION = 0.4  # of a time limit; the rest is for the updates

type ParamGetter = Callable[[Setting], dict[str, Any]]


class Weighting(NamedTuple):
    """The validated parameters."""

    learns: bool
    block_names: list[str]  # empty without blocks
    block_ids: np.ndarray  # (features,) into ``block_names``
    widths: np.ndarray | None  # the features of each column of a table


class WeightedSearch(NamedTuple):
    result: SearchResult  # its ``kernel_results`` include those of all updates
    folds: FoldFeatures
    weights: np.ndarray | None  # the factors of the scaled features; None if there are none
    # For each of ``kernel_results``: a trial's parameters that are not the SVM's.
    param_getters: list[ParamGetter]


def _find_columns(block: str, spec: Any, names: Sequence[str], count: int) -> list[int]:
    """``spec`` is a slice, a mask, or a collection of names or indices."""
    if isinstance(spec, slice) and not isinstance(spec.start or spec.stop, str):
        spec = range(count)[spec]
    items = list(spec) if np.iterable(spec) and not isinstance(spec, str) else [spec]
    if len(items) == count and all(isinstance(item, bool | np.bool_) for item in items):
        items = np.flatnonzero(items).tolist()
    if not items:
        raise InputError(f"feature_blocks[{block!r}] has no columns.", "feature_blocks")
    positions, indices = {name: index for index, name in enumerate(names)}, []
    for item in items:
        is_index = isinstance(item, Integral) and not isinstance(item, bool)
        if is_index and -count <= item < count:
            indices.append(item % count)
        elif isinstance(item, str) and item in positions:
            indices.append(positions[item])
        else:
            raise InputError(
                f"feature_blocks[{block!r}] holds {item!r}, which is neither a column's name nor "
                f"an index below {count:,}.",
                "feature_blocks",
            )
    return indices


def _assign_blocks(blocks: Any, names: Sequence[str], count: int) -> tuple[list[str], np.ndarray]:
    """The blocks' names, and the block of each of ``count`` columns."""
    name = "feature_blocks"
    if not (isinstance(blocks, Mapping) and blocks and all(isinstance(k, str) for k in blocks)):
        raise InputError(f"{name} must be a dict from names to columns; got {blocks!r}.", name)
    block_names, ids = list(blocks), np.full(count, -1)
    for block_id, (block, spec) in enumerate(blocks.items()):
        columns = np.array(_find_columns(block, spec, names, count))
        if len(shared := columns[ids[columns] >= 0]):
            column = names[shared[0]] if len(names) else int(shared[0])
            other = block_names[ids[shared[0]]]
            raise InputError(f"{name} puts column {column!r} in {other!r} and {block!r}.", name)
        ids[columns] = block_id
    if (is_unassigned := ids < 0).any():
        block_names += [_REMAINDER] * (_REMAINDER not in block_names)
        ids[is_unassigned] = block_names.index(_REMAINDER)
    if len(block_names) == 1:
        raise InputError(f"{name} needs two blocks, but {block_names[0]!r} has all columns.", name)
    return block_names, ids


def make_weighting(tuner: Any, config: SearchConfig, encoder: TableEncoder | None) -> Weighting:
    """``tuner`` has seen the training data's columns."""
    option, blocks, kernel = tuner.feature_weights, tuner.feature_blocks, config.kernels[-1]
    if not (option is None or (isinstance(option, str) and option == "learn")):
        message = f"feature_weights must be None or 'learn'; got {option!r}."
        raise InputError(message, "feature_weights")
    for name, value in {"feature_weights": option, "feature_blocks": blocks}.items():
        if value is not None and not kernel.is_euclidean:
            message = f"{name} needs the rbf, linear or poly kernel; got {kernel.name!r}."
            raise InputError(message, name, "kernel")
    widths = encoder.widths if encoder else None
    if blocks is None:
        return Weighting(bool(option), [], np.zeros(0, int), widths)
    if tuner.preprocessor is not None:
        message = "feature_blocks names columns of X, which preprocessor would replace."
        raise InputError(message, "feature_blocks", "preprocessor")
    columns = getattr(tuner, "feature_names_in_", ())
    block_names, ids = _assign_blocks(blocks, columns, tuner.n_features_in_)
    return Weighting(
        bool(option), block_names, ids if widths is None else ids.repeat(widths), widths
    )


def _search_blocks(
    weighting: Weighting, search: Callable[..., SearchResult], cv: CrossValidation, scaled: Any
) -> tuple[SearchResult, np.ndarray, ParamGetter]:
    blocks = make_block_features(cv, scaled, weighting.block_ids)
    result = search(blocks.attach(len(weighting.block_names)), None)
    names = [BLOCK_PREFIX + name for name in weighting.block_names]

    def get_params(setting: Setting) -> dict[str, Any]:
        return dict(zip(names, blocks.compute_shares(setting, result.is_scaled), strict=True))

    setting = result.selected.selected_trial.candidate.setting
    return result, blocks.compute_weights(setting, result.is_scaled), get_params


def _run_updates(
    start: WeightedResult, updates: Iterable[WeightedResult], deadline: Deadline
) -> tuple[list[WeightedResult], Deadline, str]:
    """``start`` and the finished ``updates``, the deadline that applies, and the stop reason."""
    results, is_truncated = [start], False
    try:
        if not start.result.deadline.is_interrupted:
            for update in updates:
                results.append(update)  # one at a time, so that Ctrl-C keeps the earlier ones
    except TimeoutError:
        is_truncated = True
    except KeyboardInterrupt:
        deadline = Deadline.from_interrupt()
    if results[-1].result.deadline.is_interrupted:
        deadline = results[-1].result.deadline
    if is_truncated or not all(update.result.is_complete for update in results):
        return results, deadline, "time_limit"
    return results, deadline, start.result.selected.search.stop_reason


def run_weighted_search(
    weighting: Weighting,
    settings: SettingSpace | None,
    run_search: Callable[..., SearchResult],
    cv: CrossValidation,
    standardized: FeatureMatrix | None,
    config: SearchConfig,
    deadline: Deadline,
    checkpoint: Checkpoint | None,
) -> WeightedSearch:
    """A plain search, or one over the blocks' weights; then any updates of learned weights.

    The checkpoint holds the first search. The updates follow from its result.
    """
    phase = deadline.create_child(_PLAIN_TIME_FRACTION) if weighting.learns else deadline

    def search_first(cv: CrossValidation, scaled: FeatureMatrix | None) -> SearchResult:
        return run_search(cv, scaled, config, deadline=phase, checkpoint=checkpoint)

    def search_again(cv: CrossValidation, config: SearchConfig, deadline: Deadline) -> SearchResult:
        return run_search(cv, None, config, deadline=deadline, checkpoint=None)

    get_params: ParamGetter = settings.get_params if settings else lambda setting: {}
    if weighting.block_names:
        first, weights, get_params = _search_blocks(weighting, search_first, cv, standardized)
    else:
        first, weights = search_first(cv, standardized), None
    setting, kernel = first.selected.selected_trial.candidate.setting, first.selected.kernel
    if settings:
        cv = cv._replace(preprocessing=first.cv.preprocessing).replace_dataset(kernel=kernel)
    else:
        cv = cv.replace_dataset(features=first.refit_dataset.features, kernel=kernel)
    folds = FoldFeatures(cv, setting, [None] * len(cv.splits))
    if not weighting.learns:
        return WeightedSearch(first, folds, weights, [get_params] * len(first.kernel_results))

    start = WeightedResult(first, folds, None)
    updates = iterate_updates(start, search_again, weighting.widths, config, deadline)
    results, deadline, stop_reason = _run_updates(start, updates, deadline)
    result, folds, learned, _ = results[select_update_count([r.result for r in results])]
    if learned is not None:
        weights = learned if weights is None else weights * learned

    def bind_params(count: int) -> ParamGetter:
        return lambda own: get_params(setting if count else own) | {UPDATE_COUNT_PARAM: count}

    getters = [bind_params(r.update_count) for r in results for _ in r.result.kernel_results]
    kernel_results = [
        item._replace(search=item.search._replace(stop_reason=stop_reason))
        for update in results
        for item in update.result.kernel_results
    ]
    # The generations and their paths are those of the first search, which the swarm ran.
    search = first.selected.search._replace(
        trials=result.selected.search.trials, stop_reason=stop_reason
    )
    selected = result.selected._replace(search=search)
    result = result._replace(kernel_results=kernel_results, selected=selected, deadline=deadline)
    return WeightedSearch(result, folds, weights, getters)


def fold_into_scaler(scaler: FeatureScaler | None, weights: np.ndarray) -> FeatureScaler:
    """A scaler that also multiplies by ``weights``, so prediction and export need no other step."""
    if scaler is None:
        scaler = FeatureScaler().set_output(transform="default")
        scaler.n_features_in_, scaler.n_samples_seen_, scaler.var_ = len(weights), 0, None
        scaler.mean_, scaler.scale_ = np.zeros(len(weights)), np.ones(len(weights))
    weighted = copy.copy(scaler)
    weighted.scale_, weighted.weights_ = scaler.scale_ / weights, weights
    return weighted
