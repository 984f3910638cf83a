"""Detecting a file's format, and opening it with that format's reader."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from jaxswarm.preprocessing.columns import normalize_name
from jaxswarm.readers import arff, csv, excel, libsvm, parquet, source
from jaxswarm.readers.header import HEAD_ROWS
from jaxswarm.readers.source import ReadOptions, TableSource
from jaxswarm.readers.text import open_text
from jaxswarm.runtime.errors import ErrorCode, InputError

_MAX_HEAD_LINES = 100_000
_MAX_HEAD_SIZE = 2**20  # characters

type Source = TableSource | libsvm.LibsvmSource


def _read_head(path: Path, options: ReadOptions) -> list[str]:
    """The first lines. Blank lines and comments do not count as rows."""
    lines, row_count, size = list[str](), 0, 0
    with open_text(path, options) as reader:
        for line in islice(reader, _MAX_HEAD_LINES):
            if 4 * line.count("\0") > len(line) and not lines:
                raise UnicodeError  # UTF-16 without a byte order mark is also valid UTF-8
            lines.append(line)
            row_count, size = row_count + (line[0] not in "\n#"), size + len(line)
            if row_count == HEAD_ROWS or (size > _MAX_HEAD_SIZE and row_count > 6):
                break
    return lines


def _open_source(path: Path, options: ReadOptions, expected_names: Collection[str]) -> Source:
    decimal = options.decimal or {".": ",", ",": "."}.get(options.thousands)
    suffix, options = path.suffix.lower(), options._replace(decimal=decimal)
    if suffix in parquet.SUFFIXES or path.is_dir():
        return parquet.ParquetSource(path, options)
    if suffix in excel.SUFFIXES:
        return excel.ExcelSource(path, options, expected_names)
    if arff.looks_like_arff(head := _read_head(path, options)):
        return arff.ArffSource(path, options)
    if libsvm.looks_like_libsvm(head):
        return libsvm.LibsvmSource(path, options)
    return csv.CsvSource(path, options, head, expected_names)


@contextmanager
def open_file(
    path: Path, options: ReadOptions, expected_names: Collection[str], limit_size: bool
) -> Iterator[Source]:
    """Errors in the block get ``path`` as a prefix. ``expected_names`` help to find the header."""
    try:
        with ExitStack() as stack:
            regular_path = path
            if not (path.is_file() or path.is_dir()):  # a pipe can be read only once
                pipe = stack.enter_context(open(path, "rb"))
                regular_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
                with open(regular_path, "wb") as copy:
                    shutil.copyfileobj(pipe, copy)
            if limit_size:
                source.require_at_most(regular_path.stat().st_size, source.MAX_BYTES, "bytes")
            file = _open_source(regular_path, options, set(map(normalize_name, expected_names)))
            if isinstance(file, TableSource):
                if not file.names:
                    raise InputError("the file has no columns.")
                source.require_table_size(file.row_count * limit_size, len(file.names))
            yield file
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}", code=error.code) from error
    except OSError as error:
        message = f"Cannot use {path}: {error.strerror or error}."
        raise InputError(message, code=ErrorCode.FILE_ERROR) from error
