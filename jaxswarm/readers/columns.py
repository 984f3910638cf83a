"""A table's columns: reading them, looking them up by name, and parsing their cells."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy import pandas as pd

from jaxswarm.preprocessing import columns as parsing
from jaxswarm.preprocessing.columns import MISSING_MARKERS, FactorizedColumn, normalize_name
from jaxswarm.readers.source import (
    NO_DATA_ROWS,
    Kind,
    TableSource,
    format_names,
    require_table_size,
)
from jaxswarm.runtime.errors import ErrorCode, InputError

type Cells = np.ndarray | FactorizedColumn  # an array holds floats, with NaN for a missing value


@dataclass(frozen=True, eq=False)
class Column:
    """Cells, with what is needed to interpret them and to name one in an error."""

    name: str
    series: pd.Series  # indexed by line number
    source: TableSource
    kind: Kind | None = None

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, series=self.series.iloc[rows])

    @cached_property
    def text(self) -> FactorizedColumn:
        return parsing.factorize_cells(self.series.array)

    @cached_property
    def numbers(self) -> np.ndarray | int:
        """The cells as floats, or the index of a row that is not a number."""
        options = self.source.options
        series = self.series.dt.total_seconds() if self.series.dtype.kind == "m" else self.series
        if series.dtype.kind in "biuf":
            numbers = series.to_numpy(float)
        else:
            number_format = options.number_format
            if self.kind is Kind.NUMBER:
                number_format = number_format._replace(missing=self.markers)
            numbers = parsing.parse_numbers(self.text, number_format)
        if (sentinels := parsing.parse_numeric_markers(options.missing)) and np.ndim(numbers):
            return np.where(np.isin(numbers, sentinels), np.nan, numbers)
        return numbers

    @property
    def is_declared_category(self) -> bool:
        return self.kind in (Kind.CATEGORY, Kind.VERBATIM)

    @cached_property
    def is_text(self) -> bool:
        """Whether the cells are categories, and not numbers of which some may be malformed."""
        if self.is_declared_category or self.kind in (Kind.NUMBER, Kind.NUMERIC_FEATURE):
            return self.is_declared_category
        number_format = self.source.options.number_format
        return isinstance(self.numbers, int) and not parsing.looks_numeric(self.text, number_format)

    @property
    def markers(self) -> frozenset[str]:
        """The text that means a missing value. A typed format has its own null."""
        if self.kind is Kind.VERBATIM:
            return frozenset([""])
        return self.source.options.missing | ({""} if self.kind else MISSING_MARKERS)

    @cached_property
    def is_missing(self) -> np.ndarray:
        """A mask of rows."""
        if not (self.is_declared_category or isinstance(self.numbers, int)):
            return np.isnan(self.numbers)
        return np.isin(np.array(self.text.values, object), list(self.markers)).take(self.text.codes)

    def describe_cell(self, row: Any) -> str:
        location = f"{self.source.location_unit} {self.series.index[row]}"
        return f"{location}, column {self.name!r} holds {self[[row]].text.values[0][:40]!r}"

    def reject_rows(self, mask: np.ndarray, cause: str) -> None:
        """Raise an error that names the first cell of ``mask``, if there is any."""
        if mask.any():
            raise InputError(f"{self.describe_cell(mask.argmax())}, {cause}")

    def require_numbers(self, extra_remedy: str = "") -> np.ndarray:
        """Each cell must be a finite number or missing."""
        if not isinstance(row := self.numbers, int):
            self.reject_rows(np.isinf(row), "which is infinite.")
            return row
        remedy = (
            "Correct it. If it marks a missing value, pass it to --missing; if the line is a "
            f"second header, units or a note, use --skip-lines {self.series.index[row]}."
        )
        if re.fullmatch(r"[-+]?\d+([.,'\s]\d+)+", self.text.values[self.text.codes[row]]):
            decimal = self.source.options.number_format.decimal
            remedy = f"The decimal separator is {decimal!r}. Set --decimal or --thousands."
        raise InputError(
            f"{self.describe_cell(row)}, which is not a number. {remedy}{extra_remedy}"
        )


def make_columns(
    source: TableSource, frame: pd.DataFrame, kinds: Mapping[int, Kind]
) -> dict[int, Column]:
    return {i: Column(source.names[i], series, source, kinds.get(i)) for i, series in frame.items()}


def read_frame(source: TableSource, indices: list[int], verbatim: Collection[int]) -> pd.DataFrame:
    """All rows of `TableSource.read_frames`, within the size limits."""
    number_format, frames, row_count = source.options.number_format, [], 0
    cells = ((index, cell.strip()) for index, head in enumerate(source.head) for cell in head[:5])
    verbatim = {*verbatim, *(i for i, c in cells if parsing.parse_number(c, number_format) is None)}
    for frame in source.read_frames(indices, verbatim):
        row_count += len(frame)
        require_table_size(row_count, len(indices), source.options.memory_limit)
        frames.append(frame)
    if not row_count:
        raise InputError(NO_DATA_ROWS)
    frame = pd.concat(frames)
    # Where text first occurs below the head, numbers and "NA" have already lost their spelling.
    late = [
        i for i, dtype in frame.dtypes.items() if dtype in ("object", "str") and i not in verbatim
    ]
    if source.head and late:
        frame[late] = read_frame(source, late, set(late))
    return frame


def make_dataframe(features: dict[Any, Cells]) -> pd.DataFrame:
    """Text becomes the category dtype, which `TableEncoder` takes as it is."""
    data: dict[Any, Any] = dict(features)
    for name, cells in features.items():
        if isinstance(cells, FactorizedColumn):
            data[name] = pd.Categorical.from_codes(cells.codes, pd.Index(cells.values, object))
    # Copying consolidates the numeric columns, which is faster for wide tables.
    return pd.DataFrame(data, copy=len(data) > 100)


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """As pandas does: a second ``a`` becomes ``a.1``."""
    unique_names, counts, used_names = [], Counter[str](), set(names)
    for index, name in enumerate(names):
        name = new_name = name or f"Unnamed: {index}"
        while counts[name] and new_name in used_names:
            new_name, counts[name] = f"{name}.{counts[name]}", counts[name] + 1
        counts[name] = counts[name] or 1
        used_names.add(new_name)
        unique_names.append(new_name)
    return unique_names


def find_column(query: str, names: Sequence[str]) -> int:
    indices = (
        [i for i, name in enumerate(names) if name == query]
        or [i for i, name in enumerate(deduplicate_names(names)) if name == query]
        or [i for i, name in enumerate(names) if normalize_name(name) == normalize_name(query)]
    )
    if len(indices) != 1:
        available = format_names(deduplicate_names(names))
        message = f"{len(indices)} columns are named {query!r}. The columns are {available}."
        raise InputError(message, code=ErrorCode.INVALID_PARAMETER)
    return indices[0]


def find_columns(queries: Sequence[str], names: Sequence[str]) -> Iterator[int]:
    """Each query is a name or a comma-separated list. A vector's name selects its elements."""
    for query in (part.strip() for q in queries for part in ([q] if q in names else q.split(","))):
        elements = [i for i, name in enumerate(names) if re.sub(r"\[\d+]$", "", name) == query]
        yield from elements if elements and query not in names else [find_column(query, names)]
