"""Telling copies of a row, which must share a fold, from rows that repeat by chance.

A copy that trains while its original is held out inflates the score, but grouping independent
samples would hold out whole cells. "Copies of a row" in docs/scores.md lists the tests.
"""

from itertools import pairwise
from typing import Any

import joblib
import numpy as np
from scipy import sparse
lazy import pandas as pd

from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.preprocessing.arrays import is_dataframe
from jaxswarm.preprocessing.frames import convert_to_pandas

_MAX_COLUMN_BLOCKS = 8
# Repeats count as copies only where they exceed the chance count by this many standard deviations.
_SIGNIFICANCE = 3.0
# Equal rows are replicates if their targets differ this often, relative to two random rows.
_MAX_RELATIVE_DISAGREEMENT = 0.4
_MIN_MIXED_CELLS = 3
_TARGET_TOLERANCE = 1e-5  # of a regression's spread; a copy may have passed through float32
# With this many rows per cell in every class, a table is low-cardinality even as one column.
_MIN_ROWS_PER_CELL = 6
_KERNEL_TOLERANCE = 1e-12  # relative; a matrix product may round equal rows differently


def _convert_to_numbers(X: Any) -> Any:
    """A float matrix, dense or CSC, with equal rows wherever ``X`` has them."""
    if sparse.issparse(X):
        return sparse.csc_array(X, dtype=float)
    if is_dataframe(X):
        X = convert_to_pandas(X)
    else:
        # As fixed-width strings, a list of documents would take the longest one's memory each.
        X = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(X)
        X = X.reshape(len(X), -1)
        if X.dtype.kind in "biuf":
            return X.astype(float, copy=False)
        X = pd.DataFrame(X).infer_objects()
    is_numeric = np.array([dtype.kind in "biuf" for dtype in X.dtypes], bool)
    numbers = np.empty(X.shape)
    numbers[:, is_numeric] = X.iloc[:, is_numeric].to_numpy(float, na_value=np.nan)
    for index in np.flatnonzero(~is_numeric):
        # A pipeline may take cells that pandas cannot hash, such as dicts, or arrays.
        column = X.iloc[:, index]
        is_text = column.dtype != object or pd.api.types.infer_dtype(column) == "string"
        numbers[:, index] = pd.factorize(column if is_text else column.map(joblib.hash))[0]
    return numbers


def _hash_values(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64. Either zero has the hash 0, as a sparse matrix requires."""
    bits = (values + 0.0).view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> shift
        bits *= factor
    return bits


def _hash_column_blocks(numbers: Any) -> np.ndarray:
    """(blocks, rows): each row's 64-bit hash over its first 1, 2, … blocks of columns."""
    # Constant columns would take up blocks. Sparse input keeps them, since it has many others.
    if not sparse.issparse(numbers) and (varies := (numbers != numbers[:1]).any(axis=0)).any():
        numbers = numbers[:, varies]
    column_count = numbers.shape[1]
    factors = np.random.default_rng(0).integers(2**63, size=column_count, dtype=np.uint64) * 2 + 1
    ends = np.linspace(0, column_count, min(column_count, _MAX_COLUMN_BLOCKS) + 1).astype(int)
    hashes = []
    for start, end in pairwise(ends):
        block = numbers[:, start:end]
        if sparse.issparse(block):
            block = sparse.csc_array(block, copy=True)
            block.data = _hash_values(block.data)
        else:
            block = _hash_values(block)
        hashes.append(block @ factors[start:end])
    return np.cumsum(hashes, axis=0)


def _match_kernel_rows(kernel: np.ndarray) -> np.ndarray:
    """For each row, the first at distance zero from it in the kernel's feature space."""
    diagonal = kernel.diagonal()
    matches = [
        np.abs(own + diagonal - 2 * row) <= _KERNEL_TOLERANCE * abs(own)
        for own, row in zip(diagonal, kernel, strict=True)
    ]
    return np.argmax(matches, axis=1)


def _count_equal_values(values: np.ndarray) -> np.ndarray:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes]


def _estimate_repeat_probability(prefix_hashes: np.ndarray) -> np.ndarray:
    """For each row, the probability that its cell would hold further rows by chance.

    At each cut between two blocks, the columns on the left and right are taken as independent.
    The cell's Poisson rate then follows from the *other* rows that match on one side only. The
    largest rate counts, since a cut through dependent columns gives too little.
    """
    row_hashes = prefix_hashes[-1]
    own_count, rates = _count_equal_values(row_hashes), np.zeros(len(row_hashes))
    for left in prefix_hashes[:-1]:
        left_count = _count_equal_values(left) - own_count
        right_count = _count_equal_values(row_hashes - left) - own_count
        unmatched_count = len(row_hashes) - own_count - left_count - right_count
        rates = np.maximum(rates, left_count * right_count / np.maximum(unmatched_count, 1))
    rates = np.clip(rates, 1e-12, 100)
    return 1 - rates / np.expm1(rates)


def _is_low_cardinality(hashes: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether a few cells hold all rows, and are not told apart twice over, as measurements are."""
    if np.any(np.bincount(labels, sizes - _MIN_ROWS_PER_CELL) < 0):
        return False
    block_hashes = np.diff(hashes, axis=0, prepend=np.zeros_like(hashes[:1]))
    return sum(len(np.unique(block)) > 0.9 * len(sizes) for block in block_hashes) < 2


def mark_copies(dataset: Dataset, table: Any = None) -> Dataset:
    """Set ``copy_ids``, counted from 0, from the features or from the caller's whole ``table``."""
    X = dataset.features if table is None else table
    indices = slice(None) if table is None else dataset.sample_indices
    if dataset.kernel.is_precomputed:
        prefix_hashes = _match_kernel_rows(np.asarray(X))[None, indices]
    else:
        prefix_hashes = _hash_column_blocks(_convert_to_numbers(X))[:, indices]
    _, first_rows, cells, sizes = np.unique(
        prefix_hashes[-1], return_index=True, return_inverse=True, return_counts=True
    )
    labels = dataset.labels[first_rows]
    if sizes.max() == 1 or _is_low_cardinality(prefix_hashes[:, first_rows], labels, sizes):
        return dataset

    # By class, since oversampling copies the rows of one.
    probabilities = _estimate_repeat_probability(prefix_hashes)[first_rows]
    excess = np.bincount(labels, (sizes > 1) - probabilities)
    excess -= _SIGNIFICANCE * np.sqrt(np.bincount(labels, probabilities * (1 - probabilities)))
    copied_fraction = excess / np.maximum(np.bincount(labels, 1 - probabilities), 1)
    is_copied = (sizes > 1) & (copied_fraction[labels] > probabilities)
    # A class of one distinct row could not be both trained on and held out.
    is_copied &= np.bincount(labels)[labels] > 1

    differs = np.abs(dataset.targets - dataset.targets[first_rows][cells]) > _TARGET_TOLERANCE
    mixed_count = np.count_nonzero(np.bincount(cells, differs)[is_copied])
    random_disagreement = 1 - _count_equal_values(dataset.targets).mean() / len(cells)
    max_mixed_count = _MAX_RELATIVE_DISAGREEMENT * random_disagreement * is_copied.sum()
    if mixed_count >= min(max(max_mixed_count, _MIN_MIXED_CELLS), is_copied.sum()):
        return dataset
    originals = np.where(is_copied[cells], first_rows[cells], np.arange(len(cells)))
    return dataset._replace(copy_ids=np.unique(originals, return_inverse=True)[1])


def count_copies(copy_ids: np.ndarray | None) -> int:
    """The rows that copy an earlier one."""
    return 0 if copy_ids is None else len(copy_ids) - int(copy_ids.max()) - 1
