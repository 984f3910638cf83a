"""Writers of LIBSVM's model, range and data files."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxswarm.svm.pairwise import FeatureMatrix


class LibsvmModel(NamedTuple):
    """A pair's decision is Σ coefficient·K − rho, and a positive one votes for its first label."""

    kernel_type: str
    kernel_params: dict[str, float]  # of degree, gamma and coef0, in that order
    labels: list[int]  # empty in regression
    support_counts: np.ndarray  # (classes,)
    support_vectors: FeatureMatrix  # (support vectors, features), grouped by class
    coefficients: np.ndarray  # (classes − 1, support vectors)
    rho: np.ndarray  # (pairs,)
    # The probability of a pair's first label is 1 / (1 + exp(−slope·decision − offset)).
    slopes: np.ndarray | None = None
    offsets: np.ndarray | None = None


def _join_values(values: Iterable[Any]) -> str:
    return " ".join(map(str, np.asarray(values).tolist()))


def format_data(prefixes: np.ndarray, rows: FeatureMatrix) -> Iterator[str]:
    """One line per row: its label or coefficients from ``prefixes``, then ``index:value`` pairs."""
    matrix = csr_array(rows)
    for prefix, (start, end) in zip(prefixes, pairwise(matrix.indptr), strict=True):
        indices, values = matrix.indices[start:end] + 1, matrix.data[start:end]
        pairs = map("{}:{}".format, indices.tolist(), values.tolist(), strict=True)
        yield f"{_join_values(prefix)} {' '.join(pairs)}\n"


def format_model(model: LibsvmModel) -> Iterator[str]:
    has_classes = bool(model.labels)
    slopes, offsets = (np.zeros(0) if v is None else v for v in (model.slopes, model.offsets))
    header = {
        "svm_type": "c_svc" if has_classes else "epsilon_svr",
        "kernel_type": model.kernel_type,
        **{name: str(value) for name, value in model.kernel_params.items()},
        "nr_class": str(max(len(model.labels), 2)),
        "total_sv": str(model.support_vectors.shape[0]),
        "rho": _join_values(model.rho),
        "label": _join_values(model.labels),
        "probA": _join_values(-slopes),
        "probB": _join_values(0.0 - offsets),
        "nr_sv": has_classes and _join_values(model.support_counts),
    }
    yield from (f"{name} {value}\n" for name, value in header.items() if value)
    yield "SV\n"
    yield from format_data(model.coefficients.T, model.support_vectors)


def format_ranges(means: np.ndarray, scales: np.ndarray) -> Iterator[str]:
    """Makes svm-scale standardise: it maps mean ± scale to ±1, and clips nothing."""
    yield "x\n-1 1\n"
    for index, bounds in enumerate(zip(means - scales, means + scales, strict=True), 1):
        yield f"{index} {_join_values(bounds)}\n"
