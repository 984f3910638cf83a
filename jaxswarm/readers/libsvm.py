"""LIBSVM text: on each line, a label and then ``index:value`` pairs."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from sklearn.datasets import load_svmlight_file

from jaxswarm.preprocessing.arrays import MAX_NARROW_WIDTH
from jaxswarm.readers.source import (
    MAX_COLUMNS,
    NO_DATA_ROWS,
    ReadOptions,
    require_at_most,
    require_table_size,
)
from jaxswarm.readers.targets import MAX_CLASSES
from jaxswarm.readers.text import open_text
from jaxswarm.runtime.errors import InputError
from jaxswarm.svm.pairwise import FeatureMatrix

_LINE_WITHOUT_FEATURES = re.compile(r"[-+.\deE]*\s*(#.*)?")  # blank, a comment or only a label
_LINE_WITH_FEATURES = re.compile(r"([^\s:]+\s+)?(qid|-?\d+):[^\s,;:]+(\s|$)")
_MISSING_LABEL = re.compile(r"(?m)^(?=[ \t]*\d+:)")
_LABEL = re.compile(r"(?m)^[ \t]*([^\s#]+)")
_HEXADECIMAL = re.compile(r"(?i)\b0x[0-9a-f]+(\.[0-9a-f]*)?(p[-+]?\d{1,3})?\b")
_SEARCH_COPY_COUNT = 5  # of the dense features, as in `evaluation.plan.estimate_program_bytes`
_MAX_SPARSE_DENSITY = 0.25


class LibsvmSource(NamedTuple):
    """In its matrices, column j holds the file's index j."""

    path: Path
    options: ReadOptions

    def read_blocks(self, needs_labels: bool) -> Iterator[tuple[sparse.csr_array, np.ndarray, str]]:
        """Yield the features, the labels and the text of each block."""
        with open_text(self.path, self.options) as reader:
            for first_line, text in reader.read_blocks():
                if not needs_labels and _MISSING_LABEL.search(text, endpos=4096):
                    if "\n\n" in text.rstrip():
                        raise InputError("without labels, blank lines may be rows. Add labels.")
                    text = _MISSING_LABEL.sub("0 ", text)
                if "x" in text or "X" in text:  # strtod reads hexadecimal numbers too
                    text = _HEXADECIMAL.sub(lambda match: repr(float.fromhex(match[0])), text)
                features, labels = _parse_text(text, first_line)
                if len(labels):
                    yield features, labels, text

    def read_all(self) -> tuple[sparse.csr_array, np.ndarray, dict[float, str], int]:
        """Return the features, the labels, each class's first spelling and the index base."""
        blocks, labels, spellings, row_count, width = [], [], dict[float, str](), 0, 0
        for block, block_labels, text in self.read_blocks(needs_labels=True):
            row_count, width = row_count + block.shape[0], max(width, block.shape[1])
            blocks.append(block)
            require_at_most(width - 1, MAX_COLUMNS, "columns")
            mean_width = sum(b.nnz for b in blocks) // row_count
            require_table_size(row_count, mean_width, self.options.memory_limit, _SEARCH_COPY_COUNT)
            labels.append(block_labels)
            if len(spellings) <= MAX_CLASSES and set(block_labels.tolist()) - spellings.keys():
                spellings = {float(s): s for s in reversed(_LABEL.findall(text))} | spellings
        if not any(block.nnz for block in blocks):
            raise InputError("the file has labels but no features." if blocks else NO_DATA_ROWS)
        for block in blocks:
            block.resize(block.shape[0], width)
        features = sparse.csr_array(sparse.vstack(blocks))
        return features, np.concatenate(labels), spellings, int(features.indices.all())


def looks_like_libsvm(head: list[str]) -> bool:
    """Whether the first line with more than a label continues with an ``index:value`` pair."""
    lines = (line for line in map(str.strip, head) if not _LINE_WITHOUT_FEATURES.fullmatch(line))
    return _LINE_WITH_FEATURES.match(next(lines, "")) is not None


def densify_unless_wide(features: sparse.csr_array, memory_limit: float | None) -> FeatureMatrix:
    """A wide matrix of mostly zeros, such as text, stays sparse."""
    row_count, width = features.shape
    if width > MAX_NARROW_WIDTH and features.nnz < _MAX_SPARSE_DENSITY * row_count * width:
        return features
    require_table_size(row_count, width, memory_limit, _SEARCH_COPY_COUNT)
    return features.toarray()


def find_serial_numbers(features: sparse.csr_array) -> list[int]:
    """In a precomputed kernel, each row starts with ``0:serial``, the index of its own column."""
    serials = features[:, :1].toarray()[:, 0]
    is_valid = len(np.intersect1d(serials, np.arange(1, features.shape[1]))) == len(serials)
    return serials.astype(int).tolist() if is_valid else []


def _parse_text(text: str, first_line: int) -> tuple[sparse.csr_array, np.ndarray]:
    try:
        features, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
        if not (np.isfinite(features.data).all() and np.isfinite(labels).all()):
            raise ValueError("it has a NaN or infinite value")
    except (ValueError, OverflowError) as error:
        # The parser reports no line number, so the faulty half raises again.
        if middle := len(lines := text.rstrip("\n").split("\n")) // 2:
            _parse_text("\n".join(lines[:middle]), first_line)
            _parse_text("\n".join(lines[middle:]), first_line + middle)
        cause = "a feature index is too large" if isinstance(error, OverflowError) else str(error)
        message = f"line {first_line} is not valid LIBSVM text: {cause.rstrip('.')}."
        raise InputError(message) from error
    return features, labels
