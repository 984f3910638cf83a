"""Delimited text. pandas parses it; since pandas pads short rows, their widths are checked here."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path

import numpy as np
lazy import pandas as pd

from jaxswarm.readers.header import Record, UntypedSource, find_modal_width
from jaxswarm.readers.source import ReadOptions
from jaxswarm.readers.text import LineReader, open_text
from jaxswarm.runtime.errors import InputError

# Ties go to the earlier separator, since decimal commas also split the rows evenly.
_SEPARATORS = "\t;|,"
_COMMENT = re.compile(r"```|#(?!\d+$)")
# pandas takes as long to set up a column as to parse this much of its text.
_CHARACTERS_PER_COLUMN = 2**14
_MAX_BLOCK_SIZE = 2**28
_MIN_WIDE_COLUMNS = 500


def _parse_records(lines: Iterable[str], first_line: int, separator: str) -> Iterator[Record]:
    lines, copies = tee(lines)
    reader, line_count = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            record_lines = list(islice(copies, reader.line_num - line_count))
            yield Record(first_line + line_count, cells, record_lines)
            line_count = reader.line_num
    except csv.Error as error:
        raise InputError(f"line {first_line + line_count} cannot be parsed: {error}.") from error


def _reject_stray_quote(record: Record, separator: str) -> None:
    """A cell of several lines must be properly quoted, and must not consist of complete rows."""
    if len(record.lines) == 1:
        return
    text, delimiter = "".join(record.lines), re.escape(separator)
    cell = rf'(?: *"(?:[^"]++|"")*+" *|[^"\n{delimiter}]*+)'
    is_well_formed = re.fullmatch(rf"{cell}(?:{delimiter}{cell})*\n", text)
    inner_count = sum(cell.count(separator) for cell in record.cells if "\n" in cell)
    row_count = sum(not line.isspace() for line in record.lines)
    # Unlike a row's separators, those in prose are followed by a space.
    is_prose = 0 < text.count(f"{separator} ") < text.count(separator)
    has_rows = inner_count == (row_count - 1) * (len(record.cells) - 1) and not is_prose
    if has_rows or not is_well_formed:
        raise InputError(
            f"line {record.line_number} has an unclosed quote, which joins it to the next line. "
            'Remove the quote, or write it twice inside quotes, as in "5"" disk".'
        )


def _detect_separator(head: list[str], options: ReadOptions) -> tuple[str, list[Record]]:
    """Choose the separator that gives the most rows the same width, and a width above one."""
    text, records, scores = "".join(head), {}, {}
    for separator in options.separator or [*([s for s in _SEPARATORS if s in text] or " "), ","]:
        records[separator] = [r for r in _parse_records(head, 1, separator) if not r.is_blank]
        count, width = find_modal_width(record.cells for record in records[separator])
        scores[separator] = count if width > 1 else 0
    best = max(scores, key=scores.__getitem__) if any(scores.values()) else options.separator or ","
    return best, records[best]


class CsvSource(UntypedSource):
    location_unit = "line"

    def __init__(
        self, path: Path, options: ReadOptions, head: list[str], expected_names: Collection[str]
    ) -> None:
        self.separator, records = _detect_separator(head, options)
        self.path, self.options = path, options._replace(separator=self.separator)
        for record in records[:-1]:  # the last may continue beyond ``head``
            _reject_stray_quote(record, self.separator)
        self.detect_header(records, expected_names)

    def _is_rectangular(self, data: bytes) -> bool:
        """Whether each line is one row with a cell for each name, and only padding after them."""
        codes, separator = np.frombuffer(data, np.uint8), self.separator.encode()
        is_separator, ends = codes == ord(separator), np.flatnonzero(codes == ord("\n"))
        if b'"' in data:
            is_quoted = np.bitwise_xor.accumulate(codes == ord('"'))
            is_separator &= ~is_quoted
            if is_quoted[ends].any():
                return False
        counts = np.diff(np.searchsorted(np.flatnonzero(is_separator), ends), prepend=0)
        padding = counts[0] + 1 - len(self.names)
        if separator == b" " or padding < 0 or np.ptp(counts):
            return False
        if padding and data.count(separator * padding + b"\n") < len(ends):
            return False
        blank = b'\t\n "' + separator
        starts = np.r_[0, ends[:-1] + 1]
        is_suspect = np.isin(codes[np.array([starts, ends - 1])], list(blank)).all(axis=0)
        return all(
            data[a:b].strip(blank)
            for a, b in zip(starts[is_suspect], ends[is_suspect], strict=True)
        )

    def _scan_rows(self, text: str, first_line: int, reader: LineReader) -> Iterator[Record]:
        """Yield the records that are rows, or name a faulty line. A cell may outlast ``text``."""
        width, last_line = len(self.names), reader.line_count
        min_width = max(index + 1 for index, name in enumerate(self.names) if name or not index)
        for record in _parse_records(chain(io.StringIO(text), reader), first_line, self.separator):
            line_number, cells, lines = record
            _reject_stray_quote(record, self.separator)
            if record.is_blank:
                self.blank_line_count += not self.options.skips_line(line_number)
            elif len(cells) >= min_width and not "".join(cells[width:]).strip():
                yield record
            elif not _COMMENT.match(cells[0]):
                raise InputError(
                    f"line {line_number} has {len(cells)} cell(s); expected {width}. Correct it, "
                    f"or use --skip-lines {line_number}. If {self.separator!r} is not the "
                    "separator, set --separator; if it is the decimal separator, use semicolons."
                )
            if line_number + len(lines) > last_line:
                return

    def read_frames(self, indices: list[int], verbatim: Collection[int]) -> Iterator[pd.DataFrame]:
        number_format, columns = self.options.number_format, range(len(self.names))
        header = self.separator.join(f'"{index}"' for index in columns) + "\n"
        size = min(_CHARACTERS_PER_COLUMN * len(columns), _MAX_BLOCK_SIZE)
        with open_text(self.path, self.options, self.first_data_line) as reader:
            for first_line, text in reader.read_blocks(size):
                line_numbers: Sequence[int] = range(first_line, reader.line_count + 1)
                if not self._is_rectangular(data := text.encode()):
                    rows = list(self._scan_rows(text, first_line, reader))
                    line_numbers = [row.line_number for row in rows]
                    data = "".join(line for row in rows for line in row.lines).encode()
                # pandas spends time on every column for each marker, and for any dict of dtypes.
                is_wide = len(indices) >= _MIN_WIDE_COLUMNS
                markers = [m for m in number_format.missing if not is_wide or m.encode() in data]
                frame = pd.read_csv(
                    io.BytesIO(header.encode() + data),
                    sep=self.separator,
                    decimal=number_format.decimal,
                    skipinitialspace=b" " in data,  # skipping is slow
                    usecols=indices,
                    index_col=False,
                    dtype=None if is_wide else dict.fromkeys(map(str, verbatim), object),
                    converters=dict.fromkeys(map(str, verbatim), str) if is_wide else None,
                    na_values={str(i): markers for i in indices if i not in verbatim},
                    keep_default_na=False,
                    low_memory=False,
                )
                if line_numbers:
                    yield frame.set_axis(line_numbers).set_axis(sorted(indices), axis=1)
