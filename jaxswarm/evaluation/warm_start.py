"""Warm starts: each solve begins at the solution of the nearest candidate that is cached."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.device_dataset import PreparedDataset
from jaxswarm.evaluation.plan import ProblemShape
from jaxswarm.svm.solver import SolverState

_CONTINUATION_CS = (4.0, 16.0, 64.0, 256.0)
_WIDE_EPSILON = 0.2  # relative to the target's scale


class Solution(NamedTuple):
    """Where a solve of ``candidate`` stopped."""

    candidate: Candidate
    coefficients: np.ndarray  # (pairs, folds, m)
    kernel_products: np.ndarray  # (pairs, folds, m) K times the coefficients; empty if unknown
    max_bound_ratio: np.ndarray  # (pairs, folds) the largest coefficient, relative to its bound
    free_counts: tuple[int, int]  # the most free samples of a pair in one fold, and in any
    is_float64: bool  # whether the products were computed in float64
    relative_kkt_violation: float


def _embed_candidate(candidate: Candidate) -> list[float]:
    """Coordinates in which a distance of 1 changes a solution about as much as doubling C."""
    C, gamma, degree, coef0, epsilon, weight, _ = candidate
    log_C, log_gamma, log_epsilon, log_weight = map(math.log2, (C, gamma, epsilon + 1e-300, weight))
    return [log_C, 2 * log_gamma, 3 * degree, 2 * coef0, log_epsilon, 2 * log_weight]


def build_continuation_path(
    candidates: Sequence[Candidate], get_C_scale: Callable[[Candidate], float]
) -> Iterator[list[Candidate]]:
    """Batches along the regularisation path that leads up to the first and last of ``candidates``.

    At large C, gradient steps take long to move a coefficient from zero to its bound. At small C
    that is fast, and raising C then moves all bounded coefficients at once.
    """
    for C in _CONTINUATION_CS:
        remaining = sorted(
            point for point in candidates if point.C > 2 * C * get_C_scale(point) > 0
        )
        if ends := remaining[:1] + remaining[-1:]:
            yield sorted({point._replace(C=C * get_C_scale(point)) for point in ends})


def transfer_coefficients(
    coefficients: np.ndarray, source: PreparedDataset, target: PreparedDataset
) -> np.ndarray:
    """``coefficients`` for the class pairs of ``target``, which has other rows of the same dataset.

    A coefficient shrinks with its bound, and a new one is zero. The solver restores the zero sum.
    """
    old, new = source.arrays.pairs, target.arrays.pairs
    folds, stride = new.costs.shape[1], len(target.unique.indices) + 1
    offsets = stride * np.arange(len(new.samples))[:, None]
    old_keys = offsets + target.unique.inverse[source.unique.indices[old.samples]]
    keys = [
        np.where(np.arange(keys.shape[1]) < pairs.sample_counts[:, None], keys, padding)
        for keys, pairs, padding in ((old_keys, old, -2), (offsets + new.samples, new, -3))
    ]
    _, *matches = np.intersect1d(*keys, return_indices=True)
    (pair, before), (_, after) = map(
        np.unravel_index, matches, (k.shape for k in keys), strict=True
    )
    transferred, old_costs = np.zeros(new.costs.shape), old.costs[pair, :folds, before]
    ratios = np.minimum(new.costs[pair, :, after] / np.where(old_costs, old_costs, np.inf), 1)
    transferred[pair, :, after] = ratios * coefficients[pair, :folds, before]
    return transferred


def make_initial_state(
    warm_start: Solution, candidate: Candidate, use_float64: bool
) -> SolverState:
    """A feasible state for ``candidate``, which reuses the kernel products if they are valid."""
    source, coefficients, products, *_ = warm_start
    # The bounds of both classes scale by at least this much, so the sum can stay zero.
    ratio = candidate.C / source.C * min(candidate.weight / source.weight, 1)
    if ratio != 1:
        # Coefficients at the bound follow C. A solution with none does not depend on C.
        bound_ratio = warm_start.max_bound_ratio[..., None]
        factor = ratio / np.where(bound_ratio < 1, np.maximum(bound_ratio, ratio), 1)
        coefficients, products = factor * coefficients, factor * products
    cached = coefficients
    is_same_kernel = candidate.kernel_params == source.kernel_params
    if not products.size or not is_same_kernel or use_float64 > warm_start.is_float64:
        cached = products = np.zeros(coefficients.shape)
    zeros = np.zeros(coefficients.shape[:2])
    steps, is_active = np.zeros(len(zeros), np.int32), np.ones(len(zeros), bool)
    return SolverState(coefficients, cached, products, zeros, zeros, steps, is_active)


class WarmStartCache:
    """The latest solutions of the ``capacity`` most recent candidates."""

    def __init__(self, shape: ProblemShape, capacity: int, target_scale: float) -> None:
        self._zeros = np.zeros((shape.pairs, shape.folds, shape.pair_samples))
        self.capacity, self._wide_epsilon = capacity, _WIDE_EPSILON * target_scale
        self.solutions: dict[Candidate, Solution] = {}  # oldest first
        self._embeddings: dict[Candidate, list[float]] = {}

    def put(self, solution: Solution) -> None:
        self.solutions.pop(solution.candidate, None)
        if np.isfinite(solution.relative_kkt_violation):
            self.solutions[solution.candidate] = solution
            self._embeddings[solution.candidate] = _embed_candidate(solution.candidate)
        if len(self.solutions) > self.capacity:
            del self.solutions[next(iter(self.solutions))]

    def retain_solutions(self, candidates: Container[Candidate]) -> None:
        self.solutions = {key: value for key, value in self.solutions.items() if key in candidates}

    def make_cold_start(self, candidate: Candidate) -> Solution:
        return Solution(candidate, self._zeros, self._zeros, self._zeros[..., 0], (0, 0), True, 2.0)

    def find_nearest(self, candidate: Candidate, prefers_neighbor: bool = False) -> Solution:
        """The warm start for ``candidate``: its own solution, a neighbor's, or zero.

        With ``prefers_neighbor``, an accurate neighbor wins over its own inaccurate solution.
        """
        if not self.solutions:
            return self.make_cold_start(candidate)
        if not prefers_neighbor and candidate in self.solutions:
            return self.solutions[candidate]
        solutions = list(self.solutions.values())
        offsets = np.array([self._embeddings[s.candidate] for s in solutions])
        offsets -= _embed_candidate(candidate)
        # Each doubling of a violation above 1 counts like a neighbor at four times the C.
        penalties = 4 * np.log2(np.maximum([s.relative_kkt_violation for s in solutions], 1))
        nearest = solutions[np.argmin(np.sum(offsets**2, axis=1) + penalties)]
        # Few samples lie outside a wide ε-tube. Finding them is faster than releasing all others.
        is_wide = candidate.epsilon >= max(self._wide_epsilon, 2 * nearest.candidate.epsilon)
        return self.make_cold_start(candidate) if is_wide else nearest
