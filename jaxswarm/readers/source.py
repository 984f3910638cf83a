"""What every reader provides: typed columns in blocks, and what its format declares of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

lazy import pandas as pd

from jaxswarm.preprocessing.columns import MISSING_MARKERS, NumberFormat
from jaxswarm.runtime.errors import ErrorCode, InputError

# For a file that is loaded into memory. Prediction streams blocks, and takes any number of rows.
MAX_ROWS = 2_000_000
MAX_CELLS = 200_000_000
MAX_BYTES = 2**32
MAX_COLUMNS = 1_000_000
CELLS_PER_BLOCK = 2**22
NO_DATA_ROWS = "the file has no data rows."
INSTANCE_WEIGHT = "instance weight"  # the name of the column that holds ARFF's weights


class Kind(StrEnum):
    """What the format or the user declares of a column. The rest is inferred from its cells."""

    NUMBER = auto()  # may still be an identifier
    NUMERIC_FEATURE = auto()
    TEXT = auto()  # may still hold numbers, but "NA" is a value
    CATEGORY = auto()
    VERBATIM = auto()  # a category to which not even --missing applies
    # These are not features.
    DATE = auto()
    INDEX = auto()
    NESTED = auto()


class ReadOptions(NamedTuple):
    encoding: str = "utf-8-sig"
    separator: str | None = None  # None is detected, here and in ``decimal``
    decimal: str | None = None
    thousands: str = ""
    missing: frozenset[str] = frozenset()  # in addition to the format's own markers
    has_header: bool = True
    skip_lines: Sequence[range] = ()
    sheet: str | None = None
    memory_limit: float | None = None

    @property
    def number_format(self) -> NumberFormat:
        return NumberFormat(self.decimal or ".", self.thousands, self.missing | MISSING_MARKERS)

    def skips_line(self, line_number: int) -> bool:
        return any(line_number in span for span in self.skip_lines)


class TableSource:
    """A table that can be read repeatedly. A reader that streams overrides `read_frames`."""

    names: list[str]
    frame: pd.DataFrame
    options = ReadOptions()
    kinds: Mapping[int, Kind] = {}  # by column index
    row_count = 0  # if it is known before reading
    blank_line_count = 0  # among the rows read so far
    weight_index: int | None = None  # of the last column, if it holds ARFF's instance weights
    location_unit = "row"  # or "line", in messages
    head: Sequence[Sequence[str]] = ()  # each column's first cells, if the format has no types
    is_numbered = False  # whether ``names`` are column numbers, for lack of a header
    notes: Sequence[str] = ()

    def read_frames(self, indices: list[int], verbatim: Collection[int]) -> Iterator[pd.DataFrame]:
        """Yield blocks of the columns ``indices``, labelled by line number and column index.

        In a text format, the numbers in the columns ``verbatim`` keep their spelling.
        """
        yield self.frame[indices]


def require_at_most(size: int, limit: int, unit: str) -> None:
    if size > limit:
        message = f"the file exceeds the limit of {limit:,} {unit}; got {size:,} or more."
        raise InputError(message, code=ErrorCode.LIMIT_EXCEEDED)


def require_table_size(
    row_count: int, column_count: int, memory_limit: float | None = None, copy_count: int = 1
) -> None:
    """``memory_limit`` must hold ``copy_count`` copies of the table as float64."""
    require_at_most(row_count, MAX_ROWS, "rows")
    require_at_most(column_count, MAX_COLUMNS, "columns")
    require_at_most(row_count * column_count, MAX_CELLS, "cells (rows × columns)")
    if memory_limit and (size := 8 * copy_count * row_count * column_count) > memory_limit:
        raise InputError(
            f"{row_count:,} rows × {column_count:,} columns need at least {size:,} bytes of "
            f"memory, but --memory-limit is {memory_limit:,.0f}.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )


def format_names(names: Sequence[str]) -> str:
    """An abbreviated list for a message. Quoting escapes control characters."""
    quoted = [repr(name[:40]) for name in [*names[:12], *names[12:][-3:]]]
    return ", ".join(quoted if len(names) <= 15 else [*quoted[:6], "...", *quoted[-3:]])
