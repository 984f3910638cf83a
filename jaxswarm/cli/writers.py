"""Writing a table in the format of its path's suffix. The user's text stays text in each."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy import openpyxl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from jaxswarm.formats.atomic import atomic_write
from jaxswarm.preprocessing.columns import FactorizedColumn, parse_number
from jaxswarm.readers import excel, parquet
from jaxswarm.readers.columns import Cells, deduplicate_names
from jaxswarm.readers.text import COMPRESSORS
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.runtime.extras import import_extra

# Excludes "+ve", "-1" and "+/-", which are common labels and harmless in a spreadsheet.
_FORMULA = re.compile(r"=.|[-+@].*\w.*[-+*/^&(|!]", re.DOTALL)
# XLSX writes what XML forbids as _xHHHH_, and so also the underscore of text with that form.
_XLSX_ESCAPED = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
FORMULA_NOTE = "value(s) like a formula were escaped with an apostrophe; --verbatim disables this."
_MAX_SHEET_ROWS = 2**20
_MAX_CELL_LENGTH = 32_767

type Batches = Iterator[Sequence[Cells]]  # the columns of each batch of rows; there is at least one


def make_label_cells(codes: np.ndarray, classes: np.ndarray, names: Sequence[str]) -> Cells:
    """Labels are text, as the training file spelled them, unless they are plain integers."""
    is_plain = classes.dtype.kind == "i" and list(map(str, classes)) == list(names)
    return classes[codes] if is_plain else FactorizedColumn(codes, list(names))


def _list_cells(cells: Cells, convert: Callable[[str], Any] = str) -> list[Any]:
    if isinstance(cells, FactorizedColumn):
        return np.fromiter(map(convert, cells.values), object)[cells.codes].tolist()
    return cells.tolist()


def _write_csv(
    file: IO[bytes], names: list[str], batches: Batches, separator: str, verbatim: bool
) -> int:
    escaped = set[str]()

    def escape_formula(text: str) -> str:
        if verbatim or not _FORMULA.match(text) or parse_number(text) is not None:
            return text
        escaped.add(text)
        return f"'{text}"

    header = [list(map(escape_formula, names))]
    for batch in batches:
        texts = chain(names, *(getattr(cells, "values", ()) for cells in batch))
        # A spreadsheet in another locale would split unquoted text at these.
        quoting: Any = (
            csv.QUOTE_STRINGS if re.search("[;\t]", "".join(texts)) else csv.QUOTE_MINIMAL
        )
        rows = zip(*(_list_cells(cells, escape_formula) for cells in batch), strict=True)
        writer = csv.writer(
            text := io.StringIO(), delimiter=separator, lineterminator="\n", quoting=quoting
        )
        writer.writerows(chain(header, rows))
        file.write(text.getvalue().encode())
        header = []
    file.flush()
    return len(escaped)


def _write_xlsx(file: IO[bytes], names: list[str], batches: Batches) -> None:
    book, row_count = openpyxl.Workbook(write_only=True), 1
    sheet = book.create_sheet("Predictions")

    def make_cell(value: Any) -> Any:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        text = _XLSX_ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(text) > _MAX_CELL_LENGTH:
            raise _make_limit_error(f"{_MAX_CELL_LENGTH:,} characters in a cell")
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # neither a formula nor an error value
        return cell

    try:
        sheet.append(list(map(make_cell, names)))
        for batch in batches:
            columns = list(map(_list_cells, batch))
            if (row_count := row_count + len(columns[0])) > _MAX_SHEET_ROWS:
                raise _make_limit_error(f"{_MAX_SHEET_ROWS:,} rows")
            for row in zip(*columns, strict=True):
                sheet.append(list(map(make_cell, row)))
    finally:
        sheet.close()
    book.save(file)


def _make_limit_error(limit: str) -> InputError:
    message = f"A workbook holds at most {limit}. Write .csv or .parquet instead."
    return InputError(message, code=ErrorCode.LIMIT_EXCEEDED)


def _write_parquet(file: IO[bytes], names: list[str], batches: Batches) -> None:
    names = deduplicate_names(names)
    tables = (pa.table(list(map(_list_cells, batch)), names) for batch in batches)
    with pq.ParquetWriter(file, (first := next(tables)).schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def require_table_format(path: Path) -> str:
    """The suffix, if its format can be written and its extra is installed."""
    if (suffix := path.suffix.lower()) == ".xlsx":
        import_extra("openpyxl", "excel", "writing a workbook")
    elif suffix in parquet.SUFFIXES:
        import_extra("pyarrow.parquet", "parquet", "writing Parquet")
    elif suffix in (*excel.SUFFIXES, ".zip"):
        raise InputError(
            f"Cannot write {path}: use .csv, .tsv, .xlsx or .parquet.", code=ErrorCode.FILE_ERROR
        )
    return suffix


def write_table(path: Path | None, names: list[str], batches: Batches, verbatim: bool) -> int:
    """Write CSV to standard output if ``path`` is None. Return the count of escaped formulas."""
    if path is None:
        return _write_csv(sys.stdout.buffer, names, batches, ",", verbatim)
    suffix = require_table_format(path)
    with ExitStack() as stack:
        file = stack.enter_context(atomic_write(path, binary=True))
        if suffix == ".xlsx" or suffix in parquet.SUFFIXES:
            (_write_xlsx if suffix == ".xlsx" else _write_parquet)(file, names, batches)
            return 0
        if suffix in COMPRESSORS:
            file = stack.enter_context(COMPRESSORS[suffix](file, "wb"))
        separator = "\t" if ".tsv" in map(str.lower, path.suffixes) else ","
        return _write_csv(file, names, batches, separator, verbatim)
