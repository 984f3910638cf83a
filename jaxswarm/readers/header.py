"""Finding the header and the decimal separator in the first rows of delimited text or a sheet."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import compress, pairwise, zip_longest
from typing import NamedTuple

from jaxswarm.preprocessing.columns import (
    NumberFormat,
    normalize_cell,
    normalize_name,
    parse_number,
)
from jaxswarm.readers.source import NO_DATA_ROWS, TableSource, format_names
from jaxswarm.runtime.errors import InputError

HEAD_ROWS = 40
_DECIMAL_NUMBER = {
    decimal: re.compile(rf"(?m)^\s*[-+]?\d*[{decimal}]\d+(?:[eE][-+]?\d+)?\s*$") for decimal in ".,"
}
_AMBIGUOUS_NUMBER = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")

type Row = list[str]


class Record(NamedTuple):
    line_number: int
    cells: Row
    lines: Sequence[str] = ("",)  # as the file has them; a quoted cell may span several

    @property
    def is_blank(self) -> bool:
        return not normalize_cell("".join(self.cells))


def find_modal_width(rows: Iterable[Row]) -> tuple[int, int]:
    """Return the count of the most frequent row width, and that width."""
    return max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 0))


def _find_nonempty(cells: Row) -> set[int]:
    return {index for index, cell in enumerate(cells) if cell.strip()}


def _has_number(cells: Row) -> bool:
    return any(re.match(r"\s*[-+]?[.,]?\d", cell) for cell in cells)


def _is_title(cells: Row, next_rows: list[Row]) -> bool:
    """Whether a header, with numbers below it, follows ``cells`` and fits the table better."""
    if len(next_rows) < 2 or _has_number(header := next_rows[0]) or not _has_number(next_rows[1]):
        return False
    return len(_find_nonempty(header)) > len(_find_nonempty(cells)) or len(cells) > len(header)


def _find_header_row(rows: list[Row], expected_names: Collection[str]) -> int:
    """The index of the first row that names nearly all the columns that most later rows use."""
    later_rows = rows[len(rows) // 2 :][-7:]
    counts = Counter(column for cells in later_rows for column in _find_nonempty(cells))
    used = {column for column, n in counts.items() if 2 * n >= len(later_rows)} or set(counts)
    for index, cells in enumerate(rows):
        unnamed = used - _find_nonempty(cells)
        # A column of row names may be unnamed. R then omits its separator too.
        has_row_names = len(used) > 1 and unnamed in ({min(used)}, {len(cells)})
        has_expected_name = 2 * len(unnamed) < len(used) and any(
            normalize_name(cell) in expected_names for cell in cells[:: max(len(cells) - 1, 1)]
        )
        is_candidate = 5 * len(unnamed) < len(used) or has_row_names or has_expected_name
        if is_candidate and not _is_title(cells, rows[index + 1 : index + 3]):
            return index
    return 0


def _detect_decimal(rows: list[Row], separator: str | None) -> str:
    text = "\n".join(map("\n".join, rows))
    if "," not in text and separator != ";":
        return "."
    numbers = {decimal: pattern.findall(text) for decimal, pattern in _DECIMAL_NUMBER.items()}
    votes = {d: sum(not _AMBIGUOUS_NUMBER.fullmatch(n) for n in numbers[d]) for d in numbers}
    if separator == ";" and numbers["."] and not any(votes.values()):
        return ","  # the point may group thousands, so a feature that has one is an error
    # Between commas, a quoted "1,5" is a number only if no cell has a decimal point.
    return "," if votes[","] > votes["."] and not (separator == "," and numbers["."]) else "."


def _is_monotonic_series(values: list[float | None]) -> bool:
    steps = [b - a for a, b in pairwise(value for value in values if value is not None)]
    is_long = len(steps) >= (3 if len(set(steps)) == 1 else 7)
    return is_long and (min(steps) > 0 or max(steps) < 0)


def _is_data_row(
    names: Row, rows: list[Row], number_format: NumberFormat, expected_names: Collection[str]
) -> bool:
    """Whether the presumed header ``names`` resembles the ``rows`` below it."""
    values = [parse_number(name, number_format) for name in names]
    strict_format = number_format._replace(missing=frozenset())
    first_row = (parse_number(cell.strip(), strict_format) for cell in [*rows, []][0])
    if all(value is None for value in values) and any(first_row):
        return False
    words = {normalize_name(n) for n, value in zip(names, values, strict=True) if value is None}
    if not words.isdisjoint(expected_names):
        return False
    if expected_names and set(expected_names) <= set(map(normalize_name, names)):
        return False
    columns = [set(map(str.strip, c)) - number_format.missing for c in zip(*rows, strict=False)]
    mask = [c and all(parse_number(x, number_format) is not None for x in c) for c in columns]
    if not any(mask):
        repeat_count = sum(name in cells for name, cells in zip(names, columns, strict=False))
        return 2 * repeat_count > len(names)
    if None in (header := list(compress(values, mask))):
        return False
    # Columns may be numbered, or named by their wavelengths or times.
    below = [parse_number(cell.strip(), number_format) for cell in compress(rows[0], mask)]
    is_numbered = header == list(range(len(header))) and len(header) > 1
    return not (is_numbered or (_is_monotonic_series(header) and not _is_monotonic_series(below)))


class UntypedSource(TableSource):
    """A table whose format declares neither names nor types."""

    first_data_line = 1

    def detect_header(self, records: list[Record], expected_names: Collection[str]) -> None:
        """``expected_names`` are normalised names that the header is likely to contain."""
        if not (rows := [record.cells for record in records]):
            raise InputError(NO_DATA_ROWS)
        has_header = self.options.has_header
        title_count = _find_header_row(rows, expected_names) if has_header else 0
        (line_number, cells, lines), rows = records[title_count], rows[title_count + has_header :]
        _, width = find_modal_width(rows or [cells])
        decimal = self.options.decimal or _detect_decimal(rows, self.options.separator)
        self.options = self.options._replace(decimal=decimal)
        self.head = list(zip_longest(*rows, fillvalue=""))
        if not has_header:
            self.names, self.is_numbered = [str(index + 1) for index in range(width)], True
            return
        self.names = list(map(normalize_cell, cells))
        self.first_data_line = line_number + len(lines)
        lacks_one_name = width == len(cells) + 1 and all(row[-1].strip() for row in rows)
        if lacks_one_name and len(set(self.head[0])) == len(rows) and '"' in lines[0]:
            self.names.insert(0, "")  # R's row names
        if _is_data_row(self.names, rows, self.options.number_format, expected_names):
            raise InputError(
                f"line {line_number} looks like data, not a header: {format_names(self.names)}. "
                "Add a header, or use --no-header, which numbers the columns from 1."
            )
        if title_count:
            self.notes = [f"Skipped {title_count} line(s) above the header, on line {line_number}."]
