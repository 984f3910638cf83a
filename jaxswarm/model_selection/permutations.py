"""Label permutations that preserve the structure of groups and copies, and their p-values."""

from collections.abc import Iterator

import numpy as np

from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.runtime.diagnostics import Diagnostic


def count_samples_in_mixed_groups(targets: np.ndarray, groups: np.ndarray) -> int:
    """A mixed group has more than one label."""
    first_indices = np.unique(groups, return_index=True)[1]
    differs = targets != targets.take(first_indices).take(groups)
    return int(np.isin(groups, groups.compress(differs)).sum())


def check_mixed_groups(dataset: Dataset, groups: np.ndarray) -> Iterator[Diagnostic]:
    if 0 < (count := count_samples_in_mixed_groups(dataset.targets, groups)) < len(groups) / 2:
        yield Diagnostic(
            "few_mixed_groups",
            "Labels are shuffled within groups, because some group has more than one, but only "
            "{count:,} of {total:,} rows are in such groups. The p-value will be large even for a "
            "real signal. If each group should have one label, correct those that differ.",
            count=count,
            total=len(groups),
        )


def _find_units(dataset: Dataset, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The first sample of each unit that is permuted, and each sample's unit."""
    if dataset.copy_ids is None:
        return np.arange(dataset.sample_count), np.arange(dataset.sample_count)
    # Copies form one unit, as far as they have the same target and group.
    keys = [dataset.copy_ids, dataset.targets, *([] if groups is None else [groups])]
    return np.unique(keys, axis=1, return_index=True, return_inverse=True)[1:]


def generate_permutations(
    dataset: Dataset, groups: np.ndarray | None, count: int, seed: int
) -> Iterator[np.ndarray]:
    """Yield ``count`` arrays of the index from which each sample takes its label."""
    rng, (unit_indices, units) = np.random.default_rng(seed), _find_units(dataset, groups)
    groups = np.arange(len(unit_indices)) if groups is None else groups[unit_indices]
    first_indices = np.unique(groups, return_index=True)[1]
    # If every group has one label, its samples are not independent evidence.
    swaps_groups = not count_samples_in_mixed_groups(dataset.targets[unit_indices], groups)
    order = np.argsort(groups, kind="stable")
    for _ in range(count):
        if swaps_groups:
            sources = rng.permutation(first_indices)[groups]
        else:
            sources = np.empty_like(order)
            sources[order] = np.lexsort([rng.random(len(groups)), groups])
        yield unit_indices[sources][units]


def permute_labels(dataset: Dataset, sources: np.ndarray, scorer_takes_weights: bool) -> Dataset:
    """``dataset`` with each sample's label taken from the sample at ``sources``.

    Weights often depend on the label, and would leak the true one if they stayed. So a class's
    mean weight moves with it, and in regression a sample's own. If ``scorer_takes_weights``, a
    class's mean number of copies moves too, so that an oversampled class keeps its proportion.
    """
    y, indices, label_weights = dataset.y.copy(), dataset.sample_indices, dataset.weights
    y[indices] = dataset.y.take(indices.take(sources))
    if not dataset.is_regression:
        labels = dataset.labels
        unit_labels = labels[_find_units(dataset, None)[0]] if scorer_takes_weights else labels
        label_weights = (np.bincount(labels, dataset.weights) / np.bincount(unit_labels))[labels]
    weights = dataset.weights / label_weights * label_weights[sources]
    is_weighted = dataset.is_weighted or bool(np.ptp(weights))
    return dataset._replace(
        y=y, targets=dataset.targets[sources], weights=weights, is_weighted=is_weighted
    )


def compute_p_values(scores: np.ndarray, null_scores: np.ndarray) -> np.ndarray:
    """For ``scores`` (…) and ``null_scores`` (…, permutations). NaN counts against a model."""
    is_lower = null_scores < (scores - 1e-12 * np.abs(scores))[..., None]
    return (1 + np.sum(~is_lower, axis=-1)) / (1 + null_scores.shape[-1])


def compute_corrected_p_values(
    scores: np.ndarray, null_scores: np.ndarray, has_common_scale: bool
) -> np.ndarray:
    """Compare each of ``scores`` with each permutation's maximum over the problems.

    This controls the family-wise error rate (Nichols and Holmes, 2002, "Nonparametric permutation
    tests for functional neuroimaging"). Without ``has_common_scale``, the problem with the highest
    chance level would supply every maximum, so each problem's scores are standardised first. The
    observed score counts like a permuted one in that, which keeps the test exact.
    """
    statistics = np.column_stack([scores, null_scores])
    if not has_common_scale:
        finite = np.ma.masked_invalid(statistics)
        mean, std = finite.mean(axis=1).filled(0)[:, None], finite.std(axis=1).filled(0)[:, None]
        # The spread of equal scores is rounding error, which must not be magnified.
        statistics = (statistics - mean) / np.where(std > 1e-12 * np.abs(mean), std, np.inf)
    corrected = compute_p_values(statistics[:, 0], statistics[:, 1:].max(axis=0))
    return np.maximum(corrected, compute_p_values(scores, null_scores))
