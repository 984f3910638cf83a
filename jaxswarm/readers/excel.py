"""A workbook's sheet, read by calamine."""

import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

lazy import pandas as pd

from jaxswarm.preprocessing.columns import normalize_cell
from jaxswarm.readers import source
from jaxswarm.readers.header import HEAD_ROWS, Record, UntypedSource
from jaxswarm.readers.source import ReadOptions
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.runtime.extras import import_extra

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A cell that is only formatted has no child element.
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*>\s*<(?!/)')
_MAX_EMPTY_CELLS = 2**24
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def _require_sheet_sizes(path: Path, sheet_names: list[str], memory_limit: float | None) -> None:
    """calamine allocates the rectangle around the filled cells, so it is measured first."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        source.require_at_most(size, source.MAX_BYTES, "uncompressed bytes")
        if "xl/workbook.xml" not in archive.namelist():
            return
        links = ElementTree.XML(archive.read("xl/_rels/workbook.xml.rels"))
        members = {e.attrib["Id"]: e.attrib["Target"].removeprefix("/xl/") for e in links}
        for sheet in ElementTree.XML(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            if sheet.get("name") not in sheet_names:
                continue
            link = next(value for key, value in sheet.items() if key.endswith("}id"))
            height, width, filled_count, text = 0, 0, 0, b""
            with archive.open(f"xl/{members[link]}") as file:
                while chunk := file.read(2**20):
                    filled_count += len(cells := _FILLED_CELL.findall(text := text[-200:] + chunk))
                    for letters, row in dict(cells).items():
                        column = sum((c - 64) * 26**i for i, c in enumerate(reversed(letters)))
                        height, width = max(height, int(row)), max(width, column)
                    source.require_table_size(height, width, memory_limit)
            if height * width > max(_MAX_EMPTY_CELLS, 100 * filled_count):
                raise InputError(
                    f"sheet {sheet.get('name')!r} is nearly empty, but has cells as far as row "
                    f"{height:,} and column {width:,}. Delete the stray cells, or set --sheet."
                )


def _find_ods_merges(path: Path, sheet_name: str) -> Iterator[tuple[tuple[int, int], ...]]:
    """The corners of the ranges that are merged over rows, which calamine omits for ODS."""
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as file:
        row, column, is_selected = 0, 0, False
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            tag = element.tag.removeprefix(_ODS_TABLE)
            if event == "start" and tag == "table":
                row, is_selected = 0, element.get(f"{_ODS_TABLE}name") == sheet_name
            elif event == "end" and tag == "table-row":
                row, column = row + int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1)), 0
                element.clear()
            elif event == "end" and tag.endswith("table-cell"):
                if is_selected and (span := element.get(f"{_ODS_TABLE}number-rows-spanned")):
                    yield (row, column), (row + int(span) - 1, column)
                column += int(element.get(f"{_ODS_TABLE}number-columns-repeated", 1))


def _find_sheet_names(calamine: Any, book: Any, query: str | None) -> list[str]:
    if query is None:
        visible = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
        return [s.name for s in book.sheets_metadata if (s.visible, s.typ) == visible]
    if not (names := [name for name in book.sheet_names if name.casefold() == query.casefold()]):
        available = source.format_names(book.sheet_names)
        raise InputError(f"--sheet must be one of {available}; got {query!r}.", "--sheet")
    return names


def _read_rows(path: Path, options: ReadOptions) -> list[list[Any]]:
    """The typed cells of the only sheet with a table, from A1. An empty cell is ""."""
    calamine = import_extra("python_calamine", "excel", "reading a workbook")
    is_ods = path.suffix.lower() == ".ods"
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            names = _find_sheet_names(calamine, book, options.sheet)
            if zipfile.is_zipfile(path):
                _require_sheet_sizes(path, names, options.memory_limit)
            sheets = [book.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in names]
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise InputError(f"invalid workbook: {error}.", code=ErrorCode.FILE_ERROR) from error
    sheets = [s for s in sheets if s.height > 1] or [s for s in sheets if s.height]
    if not (tables := [sheet for sheet in sheets if sheet.width > 1] or sheets):
        raise InputError(source.NO_DATA_ROWS)
    if len(tables) > 1:
        available = source.format_names([sheet.name for sheet in tables])
        raise InputError(f"there are tables on the sheets {available}. Choose one with --sheet.")
    source.require_table_size(*(sheet := tables[0]).end)
    rows = sheet.to_python(skip_empty_area=False)
    # A cell that is merged over several rows, as a label often is, applies to each of them.
    merges = _find_ods_merges(path, sheet.name) if is_ods else sheet.merged_cell_ranges
    for (top, column), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


class ExcelSource(UntypedSource):
    """Its cells have types, but nothing declares its header or the type of a column."""

    def __init__(self, path: Path, options: ReadOptions, expected_names: Collection[str]) -> None:
        self.options = options._replace(separator=",")
        all_rows = enumerate(_read_rows(path, options), 1)
        rows = {number: row for number, row in all_rows if not options.skips_line(number)}
        numbers = [number for number, row in rows.items() if any(map(normalize_cell, set(row)))]
        records = [Record(n, list(map(self._format_cell, rows[n]))) for n in numbers[:HEAD_ROWS]]
        self.detect_header(records, expected_names)
        numbers = [number for number in numbers if number >= self.first_data_line]
        self.blank_line_count = sum(n >= self.first_data_line for n in rows) - len(numbers)
        frame = pd.DataFrame([rows[n] for n in numbers], numbers, range(len(self.names)), object)
        self.frame = frame.mask(frame == "").infer_objects()
        for index in self.frame.columns[self.frame.dtypes == "object"]:
            self.frame[index] = frame[index].map(self._format_cell)

    def _format_cell(self, cell: Any) -> str:
        """For a column that also has text, whose numbers have the user's decimal separator."""
        text = " ".join(normalize_cell(cell).splitlines())
        return text.replace(".", self.options.decimal or ".") if type(cell) is float else text
