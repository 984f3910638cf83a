"""From features to each class pair's decision values."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from jaxswarm.formats.onnx_graph import GraphBuilder, Operand
from jaxswarm.svm.model import TrainedSVM
from jaxswarm.svm.pairs import get_class_pairs
from jaxswarm.svm.pairwise import choose_column_split

# Up to this γ‖x‖², the cancellation in ‖x‖² + ‖x′‖² − 2x·x′ leaves a kernel entry 12 digits.
_MAX_INEXACT_EXPONENT = 1e4

# One feature's contribution to a sum, from a sample's value and a support vector's.
type _Term = Callable[[str, Operand], str]


class _SupportVectors:
    """Sums over the features, (n, support vectors). Sparse support vectors stay sparse."""

    def __init__(
        self, graph: GraphBuilder, features: str, svm: TrainedSVM, is_centered: bool = False
    ) -> None:
        split = choose_column_split(svm.support_vectors, is_centered)
        self._graph, self.samples = graph, split.apply(svm.support_vectors)
        self._dense_features = self._sparse_features = features
        if split.is_dense is not None:
            self._dense_features = graph.apply(
                "Gather", features, *split.is_dense.nonzero(), axis=1
            )
            self._sparse_features = graph.apply("Mul", features, 1.0 * ~split.is_dense)
        self._dense_features = graph.apply("Sub", self._dense_features, split.center)

    def _sum_sparse_terms(self, term: _Term, row: str) -> str:
        """The sum against a zero vector, corrected at each support vector's stored values."""
        graph, stored = self._graph, self.samples.sparse.tocoo()  # type: ignore[union-attr]
        selected = graph.apply("Gather", row, stored.col)
        excess = graph.apply("Sub", term(selected, stored.data), term(selected, 0.0))
        zeros = np.zeros(stored.shape[0])
        sums = graph.apply("ScatterElements", zeros, stored.row, excess, reduction="add")
        return graph.apply("Add", sums, graph.sum_last_axis(term(row, 0.0)))

    def sum_terms(self, term: _Term, multiply: Callable[[str], str] | None = None) -> str:
        """A loop over samples, or on the dense columns the matrix product ``multiply``."""
        graph, dense, parts = self._graph, self.samples.dense, []
        if dense.size and multiply:
            parts.append(multiply(self._dense_features))
        elif dense.size:
            parts.append(
                graph.map_rows(lambda x: graph.sum_last_axis(term(x, dense)), self._dense_features)
            )
        if self.samples.sparse is not None:
            parts.append(
                graph.map_rows(lambda x: self._sum_sparse_terms(term, x), self._sparse_features)
            )
        return graph.apply("Add", *parts) if len(parts) == 2 else parts[0]

    def compute_inner_products(self) -> str:
        graph, dense = self._graph, self.samples.dense
        return self.sum_terms(
            lambda x, y: graph.apply("Mul", x, y), lambda X: graph.apply("MatMul", X, dense.T)
        )

    def compute_squared_distances(self, gamma: float) -> str:
        graph, dense = self._graph, self.samples.dense
        norms = np.vecdot(dense, dense)

        def square_difference(x: str, y: Operand) -> str:
            return graph.apply("Mul", difference := graph.apply("Sub", x, y), difference)

        def expand_square(X: str) -> str:
            own_norms = graph.sum_last_axis(graph.apply("Mul", X, X), keepdims=True)
            products = graph.apply("MatMul", X, -2 * dense.T)
            return graph.apply("Add", graph.apply("Add", products, own_norms), norms)

        is_accurate = gamma * norms.max() <= _MAX_INEXACT_EXPONENT
        return self.sum_terms(square_difference, expand_square if is_accurate else None)


def _add_exponential(graph: GraphBuilder, distances: str, gamma: float) -> str:
    return graph.apply("Sub", graph.apply("Exp", graph.apply("Mul", distances, -gamma)), 1.0)


def _add_linear_entries(graph: GraphBuilder, features: str, svm: TrainedSVM) -> str:
    return _SupportVectors(graph, features, svm).compute_inner_products()


def _add_polynomial_entries(graph: GraphBuilder, features: str, svm: TrainedSVM) -> str:
    """Horner's rule for (scaled + coef0)^degree − coef0^degree, which cancels no digits."""
    kernel = svm.kernel
    entries = scaled = graph.apply("Mul", _add_linear_entries(graph, features, svm), kernel.gamma)
    base = graph.apply("Add", scaled, kernel.coef0)
    for power in range(1, int(kernel.degree)):
        correction = graph.apply("Mul", scaled, kernel.coef0**power)
        entries = graph.apply("Add", graph.apply("Mul", entries, base), correction)
    return entries if kernel.degree else graph.apply("Mul", entries, 0.0)


def _add_rbf_entries(graph: GraphBuilder, features: str, svm: TrainedSVM) -> str:
    gamma = float(svm.kernel.gamma)
    support = _SupportVectors(graph, features, svm, is_centered=True)
    return _add_exponential(graph, support.compute_squared_distances(gamma), gamma)


def _add_laplacian_entries(graph: GraphBuilder, features: str, svm: TrainedSVM) -> str:
    support = _SupportVectors(graph, features, svm)
    distances = support.sum_terms(lambda x, y: graph.apply("Abs", graph.apply("Sub", x, y)))
    return _add_exponential(graph, distances, float(svm.kernel.gamma))


def _add_tanimoto_entries(graph: GraphBuilder, features: str, svm: TrainedSVM) -> str:
    """Σ min(x, x′) / Σ max(x, x′) − 1, which is 0 for two samples of zeros."""
    support = _SupportVectors(graph, features, svm)
    dense = support.samples.dense

    def intersect_with_bits(X: str) -> str:
        return graph.apply("MatMul", graph.apply("Min", X, 1.0), dense.T)

    multiply = intersect_with_bits if np.isin(dense, (0, 1)).all() else None
    minima = support.sum_terms(lambda x, y: graph.apply("Min", x, y), multiply)
    norms = graph.sum_last_axis(features, keepdims=True), svm.support_vectors.sum(axis=1)
    maxima = graph.apply("Sub", graph.apply("Add", *norms), minima)
    divisors = graph.apply("Max", maxima, np.finfo(float).tiny)
    return graph.apply("Div", graph.apply("Sub", minima, maxima), divisors)


def _add_precomputed_entries(graph: GraphBuilder, features: str, svm: TrainedSVM) -> str:
    return graph.apply("Gather", features, svm.support_indices, axis=1)


# For each kernel but a callable, the entries (n, support vectors), less the same constant.
ENTRY_BUILDERS = {
    "linear": _add_linear_entries,
    "poly": _add_polynomial_entries,
    "rbf": _add_rbf_entries,
    "laplacian": _add_laplacian_entries,
    "tanimoto": _add_tanimoto_entries,
    "precomputed": _add_precomputed_entries,
}


def _multiply_by_pair(graph: GraphBuilder, entries: str, svm: TrainedSVM) -> str:
    """`sum_by_pair` of each class's entries times its coefficients."""
    if (class_count := len(svm.support_counts)) <= 2:
        return graph.apply("MatMul", entries, svm.coefficients.T)
    products = []
    for start, end in pairwise([0, *np.cumsum(svm.support_counts).tolist()]):
        class_entries = graph.apply("Slice", entries, [start], [end], [1])
        products.append(graph.apply("MatMul", class_entries, svm.coefficients[:, start:end].T))
    terms, (first, second) = graph.apply("Concat", *products, axis=1), get_class_pairs(class_count)
    indices = np.arange(class_count * (class_count - 1)).reshape(class_count, -1)
    by_pair = np.c_[indices[first, second - 1], indices[second, first]]
    return graph.sum_last_axis(graph.apply("Gather", terms, by_pair, axis=1))


def add_decision_values(graph: GraphBuilder, features: str, svm: TrainedSVM) -> str:
    """(n, pairs)."""
    spec = svm.kernel.spec
    if not len(svm.support_indices):  # a regression whose epsilon covers every target
        sums = graph.apply("Mul", graph.apply("Gather", features, [0], axis=1), 0.0)
    elif spec.has_primal_weights and isinstance(svm.support_vectors, np.ndarray):
        sums = graph.apply("MatMul", features, svm.linear_weights.T)
    else:
        sums = _multiply_by_pair(graph, ENTRY_BUILDERS[spec.name](graph, features, svm), svm)
    return graph.apply("Add", sums, svm.intercepts)
