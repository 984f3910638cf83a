"""One-vs-one classification: the samples of each class pair, and voting.

Pairs are ordered (0, 1), (0, 2), …, (1, 2), …, and a positive decision value favours a pair's first
class. A regression is laid out as one class, and one pair that holds all samples.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
lazy from jax import Array

from jaxswarm.runtime.batching import AnyArray, VmapAxes, map_in_chunks, round_to_bucket
from jaxswarm.svm.config import SolverConfig
lazy from jaxswarm.svm.kernel_products import QueryTiles, compute_kernel_product


class PairLayout(NamedTuple):
    """Index tables, padded so that all pairs have one shape, and all classes too."""

    indices: np.ndarray  # (pairs, m) the samples of each pair
    signs: np.ndarray  # (pairs, m) +1 for its first class, −1 for its second, 0 for padding
    class_indices: np.ndarray  # (classes, c) the samples of each class, ascending
    slots: np.ndarray  # (classes, classes − 1, c) their flat positions in ``indices``, by opponent


@cache
def get_class_pairs(class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the second class of every pair."""
    first, second = np.triu_indices(class_count, k=1)
    return first, second


def build_pair_layout(counts: np.ndarray) -> PairLayout:
    """The layout for samples that are grouped by class, with ``counts`` in each class."""
    class_count, ends = len(counts), np.cumsum(counts)
    if class_count == 1:
        slots = np.arange(round_to_bucket(int(counts[0])), dtype=np.int32)[None]
        is_valid = slots < counts[0]
        return PairLayout(slots * is_valid, 1.0 * is_valid, slots * is_valid, slots[None])
    members = [np.arange(end - count, end) for end, count in zip(ends, counts, strict=True)]
    pairs = list(zip(*get_class_pairs(class_count), strict=True))
    indices = np.zeros((len(pairs), round_to_bucket(int(np.sort(counts)[-2:].sum()))), np.int32)
    signs = np.zeros(indices.shape)
    width = indices.shape[1] if class_count == 2 else round_to_bucket(int(counts.max()))
    class_indices = np.zeros((class_count, width), np.int32)
    slots = np.full((class_count, class_count - 1, width), indices.size, np.int32)
    for label, samples in enumerate(members):
        class_indices[label, : len(samples)] = samples
    for pair, (i, j) in enumerate(pairs):
        # A cold solve starts on a pair's first samples, so the two classes are interleaved.
        for label, opponent, slot, sign in ((i, j, j - 1, 1), (j, i, i, -1)):
            ranks = np.arange(counts[label])
            positions = ranks + np.minimum(ranks + (sign < 0), counts[opponent])
            indices[pair, positions], signs[pair, positions] = members[label], sign
            slots[label, slot, : len(ranks)] = pair * indices.shape[1] + positions
    return PairLayout(indices, signs, class_indices, slots)


def group_by_class(coefficients: AnyArray, layout: PairLayout) -> AnyArray:
    """Rearrange ``coefficients`` (pairs, m) as LIBSVM does, to (classes, classes − 1, c)."""
    xp = coefficients.__array_namespace__()
    # Padding slots point one past the end, at this zero.
    return xp.concat([coefficients.reshape(-1), xp.zeros(1)])[layout.slots]


def sum_by_pair(values: AnyArray) -> AnyArray:
    """From (classes, classes − 1, …) to (pairs, …), adding the terms of each pair's two classes."""
    if len(values) == 1:
        return values[0]
    first, second = get_class_pairs(len(values))
    return values[first, second - 1] + values[second, first]


def compute_pair_decisions(
    class_coefficients: Array,
    class_samples: Array,
    intercepts: Array,
    queries: QueryTiles,
    use_float64: Array | bool,
    class_chunk: int,
    config: SolverConfig,
    axes: VmapAxes,
) -> Array:
    """Every pair's decision values (pairs, t) on ``queries``, computing each kernel entry once."""

    def compute_class_terms(arrays: tuple[Array, Array], axes: VmapAxes) -> Array:
        return compute_kernel_product(*arrays, queries, use_float64, config, axes)

    by_class = class_coefficients, class_samples
    terms = map_in_chunks(compute_class_terms, by_class, class_chunk, axes, "class")
    return sum_by_pair(terms) + intercepts[:, None]


@cache
def index_opponents(class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The pair of each class and opponent, and whether the class is its first."""
    first, second = get_class_pairs(class_count)
    pair = np.empty((class_count, class_count - 1), int)
    pair[first, second - 1] = pair[second, first] = np.arange(len(first))
    return pair, np.triu(np.ones(pair.shape, bool))


def compute_ovo_votes(decisions: AnyArray, class_count: int) -> tuple[AnyArray, AnyArray]:
    """Each class's margins and votes against its opponents, both (classes, classes − 1, …).

    A decision value of exactly zero votes for the pair's second class, as in LIBSVM.
    """
    pair, is_first = index_opponents(class_count)
    is_first = is_first.reshape(pair.shape + (1,) * (decisions.ndim - 1))
    by_opponent = decisions[pair]
    return by_opponent * (2.0 * is_first - 1), (by_opponent > 0) == is_first


def predict_by_vote(decisions: AnyArray, class_count: int) -> AnyArray:
    """The index of the class with the most votes; a tie goes to the first."""
    pair, is_first = index_opponents(class_count)
    votes = (decisions > 0)[pair] == is_first.reshape(pair.shape + (1,) * (decisions.ndim - 1))
    return votes.sum(axis=1).argmax(axis=0)


def compute_ovr_scores(decisions: np.ndarray, class_count: int) -> np.ndarray:
    """``decisions`` (pairs, n) in scikit-learn's form: (n,) for two classes, or (n, classes)."""
    if class_count == 2:
        return -decisions[0]
    margins, votes = (part.sum(axis=1) for part in compute_ovo_votes(decisions, class_count))
    # Margins, compressed to below a third of a vote, break ties.
    return (votes + margins / (3 * (np.abs(margins) + 1))).T


def encode_pair_signs(labels: AnyArray, class_count: int) -> AnyArray:
    """(pairs, …): +1 where a label is the pair's first class, −1 its second, and 0 neither."""
    shape = (-1,) + (1,) * labels.ndim
    first, second = (classes.reshape(shape) for classes in get_class_pairs(class_count))
    return 1.0 * (labels[None] == first) - (labels[None] == second)
