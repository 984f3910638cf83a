"""From ``cv`` and ``groups`` to validated splits, and their rebalancing for pooled scores."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
lazy from sklearn.model_selection import (
    GroupKFold,
    StratifiedGroupKFold,
    check_cv,
)

from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.folds import Split
from jaxswarm.model_selection.intervals import find_units
from jaxswarm.model_selection.parameters import DEFAULT_FOLD_COUNT, CVSpec
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import require_integer

# If one fold holds out nearly all of a class, matching it would leave the others too few rows.
_MAX_DROPPED_FRACTION = 0.5


def _convert_folds(folds: np.ndarray, count: int) -> list[Split]:
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(count)]


def _assign_folds(count: int, labels: np.ndarray, seed: int) -> np.ndarray:
    """Each sample's fold in a shuffled StratifiedKFold or, for one label, KFold.

    Importing `sklearn.model_selection` would take longer than a small search.
    """
    rng, folds, start = np.random.RandomState(seed), np.empty(len(labels), int), 0
    if not labels.any():
        folds[rng.permutation(len(labels))] = np.sort(np.arange(len(labels)) % count)
        return folds
    for label in dict.fromkeys(labels.tolist()):
        members = np.flatnonzero(labels == label)
        folds[members] = rng.permutation(np.sort((start + np.arange(len(members))) % count))
        start += len(members)
    return folds


def _split_round_robin(
    count: int, labels: np.ndarray, groups: np.ndarray, seed: int
) -> list[Split]:
    """Assign groups to the folds in turn, starting with those that hold the rarest class."""
    class_sizes, rarity = np.bincount(labels), np.full(groups.max() + 1, np.inf)
    np.minimum.at(rarity, groups, class_sizes[labels] + labels / len(class_sizes))
    order = np.lexsort([np.random.default_rng(seed).random(len(rarity)), rarity])
    return _convert_folds(np.argsort(order)[groups] % count, count)


def _split_groups(fold_count: int, dataset: Dataset, groups: np.ndarray, seed: int) -> list[Split]:
    if (group_count := groups.max() + 1) < fold_count:
        raise InputError(f"{group_count} groups are too few for {fold_count} folds.")
    labels = dataset.labels
    if np.bincount(labels).min() >= fold_count:
        splitter = GroupKFold if dataset.is_regression else StratifiedGroupKFold
        splitter = splitter(fold_count, shuffle=True, random_state=seed)
        splits = list(splitter.split(labels, labels, groups))
        # Balancing the fold sizes can leave a fold empty, or give it all groups of a class.
        class_counts = {len(np.unique(labels[train])) for train, _ in splits}
        if class_counts == {dataset.class_count} and all(len(test) for _, test in splits):
            return splits
    return _split_round_robin(fold_count, labels, groups, seed)


def _split_samples(fold_count: int, dataset: Dataset, seed: int) -> list[Split]:
    labels, class_sizes, copy_ids = dataset.labels, np.bincount(dataset.labels), dataset.copy_ids
    # A permutation can leave an oversampled class with fewer samples than it had.
    min_size = class_sizes.min()
    if min_size < fold_count and (copy_ids is None or min_size < 2 or len(labels) < fold_count):
        if dataset.is_regression:
            raise InputError(f"{min_size} rows are too few for {fold_count} folds.")
        remedy = "Use fewer folds, or add rows" if min_size > 1 else "Add rows"
        raise InputError(
            f"Class {dataset.get_label(class_sizes.argmin())!r} has only {min_size} "
            f"row{'s' * int(min_size > 1)}, too few for {fold_count} folds. {remedy} of that "
            "class, or remove it."
        )
    if copy_ids is None or copy_ids.max() + 1 < fold_count:
        copy_ids = np.arange(len(labels))
    # The originals are split, and their copies follow. StratifiedGroupKFold would take seconds.
    originals = labels[np.unique(copy_ids, return_index=True)[1]]
    if np.bincount(originals, minlength=len(class_sizes)).min() < fold_count:
        return _split_round_robin(fold_count, labels, copy_ids, seed)
    return _convert_folds(_assign_folds(fold_count, originals, seed)[copy_ids], fold_count)


def _merge_groups(groups: np.ndarray, dataset: Dataset, fold_count: int) -> np.ndarray:
    """Merge the groups that share copies of a sample, unless too few groups would remain."""
    if dataset.copy_ids is None:
        return groups
    merged = find_units(len(groups), groups, dataset.copy_ids)
    groups_by_class = np.bincount(np.unique([dataset.labels, merged], axis=1)[0])
    return merged if merged.max() + 1 >= fold_count and groups_by_class.min() > 1 else groups


def _convert_custom_splits(cv: CVSpec, X: Any, dataset: Dataset, groups: Any) -> list[Split]:
    """The caller's splits index all samples, so those of zero weight are removed afterwards."""
    with warnings.catch_warnings():
        # A splitter that ignores groups is an error, which `_validate_split` raises with its cause.
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        custom = list(check_cv(cv).split(X, dataset.y, groups))
    positions = np.full(len(dataset.y), -1)
    positions[dataset.sample_indices] = np.arange(dataset.sample_count)
    try:
        splits = [[positions[np.asarray(indices)] for indices in split] for split in custom]
    except IndexError as error:
        raise InputError(f"cv holds an index that is out of range: {error}.", "cv") from error
    if not splits:
        raise InputError("cv yielded no splits. A generator of splits can be used only once.", "cv")
    # A split whose validation samples all have zero weight would not exist without them.
    splits = [split for split in splits if not len(split[1]) or split[1].max() >= 0] or splits
    return [(train[train >= 0], test[test >= 0]) for train, test in splits]


def _validate_split(index: int, split: Split, dataset: Dataset, groups: np.ndarray | None) -> None:
    train, test = split
    if not len(test):
        raise InputError(f"Split {index} of cv holds out no rows.", "cv")
    counts = np.bincount(dataset.labels[train], minlength=dataset.class_count)
    if not counts.all() and dataset.is_regression:
        raise InputError(f"Split {index} of cv has no training row.", "cv")
    if not counts.all():
        label = dataset.get_label(counts.argmin())
        raise InputError(f"Split {index} of cv has no training row of class {label!r}.", "cv")
    if groups is not None and (is_shared := np.isin(groups[test], groups[train])).any():
        raise InputError(
            f"Split {index} of cv has the group of row "
            f"{dataset.sample_indices[test[is_shared.argmax()]]} on both sides. With groups, cv "
            "must be a number of folds or a group-aware splitter, such as GroupKFold.",
            "cv",
        )


def encode_groups(groups: Any, dataset: Dataset) -> np.ndarray | None:
    """The group index of each sample of ``dataset``."""
    if groups is None:
        return None
    if (groups := np.asarray(groups)).shape != dataset.y.shape:
        raise InputError(f"groups must have shape {dataset.y.shape}; got {groups.shape}.", "groups")
    try:
        if np.any(groups != groups):
            raise TypeError("NaN is not a group")
        return np.unique(groups[dataset.sample_indices], return_inverse=True)[1]
    except TypeError as error:
        message = f"groups must be of one type, with none missing: {error}."
        raise InputError(message, "groups") from error


def make_splits(cv: CVSpec, X: Any, dataset: Dataset, groups: Any, seed: int) -> list[Split]:
    """The training and validation indices of each fold, into ``dataset``."""
    group_ids = encode_groups(groups, dataset)
    if cv is None or isinstance(cv, Number):
        count = DEFAULT_FOLD_COUNT if cv is None else require_integer("cv", cv, minimum=2)
        if group_ids is None:
            splits = _split_samples(count, dataset, seed)
        else:
            splits = _split_groups(count, dataset, _merge_groups(group_ids, dataset, count), seed)
    else:
        splits = _convert_custom_splits(cv, X, dataset, groups)
    for index, split in enumerate(splits):
        _validate_split(index, split, dataset, group_ids)
    return splits


def _equalize_proportions(
    trains: list[np.ndarray], labels: np.ndarray, unit_ids: np.ndarray, draw: Callable[[], Any]
) -> list[np.ndarray]:
    """Drop whole units, which have one label each, until all ``trains`` have equal proportions.

    ``draw`` gives a priority for each unit, and the highest are dropped first.
    """
    unit_labels = np.zeros(unit_ids.max() + 1, int)
    unit_labels[unit_ids] = labels
    units = [np.unique(unit_ids[train]) for train in trains]
    counts = np.array([np.bincount(unit_labels[fold_units]) for fold_units in units])
    min_counts = counts.min(axis=0)
    # A fold with more of every class keeps proportionally more.
    targets = np.round((counts / min_counts).min(axis=1, keepdims=True) * min_counts)
    excesses = np.minimum(counts - targets, _MAX_DROPPED_FRACTION * counts).astype(int)
    balanced = []
    for train, fold_units, excess in zip(trains, units, excesses, strict=True):
        ordered = fold_units[np.argsort(-draw()[fold_units])]
        dropped = [ordered[unit_labels[ordered] == label][:n] for label, n in enumerate(excess)]
        balanced.append(train[~np.isin(unit_ids[train], np.concatenate(dropped))])
    return balanced


def _draw_row_priorities(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random priorities under which ``strata`` lose rows in proportion, and their last one last."""
    noise, sizes = rng.random(len(strata)), np.bincount(strata)
    ranks = np.argsort(np.lexsort([noise, strata])) - (np.cumsum(sizes) - sizes)[strata]
    return (ranks + noise * (ranks > 0)) / sizes[strata] + 1e-9 * noise


def rebalance_splits(
    splits: Sequence[Split],
    labels: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
    min_group_count: int = 0,
) -> list[Split]:
    """``splits`` with the same held-out rows, and the same class proportions in all training sets.

    Otherwise a pooled score falls far below chance; see "Pooled scores" in docs/scores.md.
    Groups of one label are dropped whole first, since their number matters as much as their rows,
    unless a training set would be left with under ``min_group_count``.
    A regression is unchanged, and so are splits that never hold out some training rows: in a time
    series, the training set does not depend on what is held out.
    """
    trains, tests = (list(side) for side in zip(*splits, strict=True))
    is_held_out = np.bincount(np.concatenate(tests), minlength=len(labels)) > 0
    if not labels.any() or not all(is_held_out[train].all() for train in trains):
        return list(splits)
    rng, strata = np.random.default_rng(seed), labels
    if groups is not None:
        strata = np.unique([groups, labels], axis=1, return_inverse=True)[1]
        if strata.max() == groups.max():
            draw_priorities = partial(rng.permutation, np.arange(groups.max() + 1))
            reduced = _equalize_proportions(trains, labels, groups, draw_priorities)
            if all(len(np.unique(groups[train])) >= min_group_count for train in reduced):
                trains = reduced
    draw_priorities = partial(_draw_row_priorities, strata, rng)
    trains = _equalize_proportions(trains, labels, np.arange(len(labels)), draw_priorities)
    return list(zip(trains, tests, strict=True))
