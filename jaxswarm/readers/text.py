"""Text files, compressed or not, as complete lines."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from jaxswarm.readers.source import ReadOptions, require_at_most
from jaxswarm.runtime.errors import ErrorCode, InputError

MAX_LINE_LENGTH = 2**26
BLOCK_SIZE = 2**23  # characters
COMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class LineReader:
    """Counts the lines that it reads. Those of ``skip_lines`` become blank."""

    def __init__(self, stream: IO[str], options: ReadOptions) -> None:
        self.stream, self.options, self.line_count = stream, options, 0

    def read_lines(self, size: int = 0) -> str:
        """``size`` characters and the rest of the line, with its newline; "" at the end."""
        text, rest = self.stream.read(size), self.stream.readline(MAX_LINE_LENGTH + 1)
        require_at_most(len(rest), MAX_LINE_LENGTH, "characters per line")
        text += rest
        if text and not text.endswith("\n"):
            text += "\n"
        first_line, self.line_count = self.line_count + 1, self.line_count + text.count("\n")
        if any(first_line < s.stop and s.start <= self.line_count for s in self.options.skip_lines):
            lines = enumerate(text.split("\n"), first_line)
            return "\n".join("" if self.options.skips_line(n) else line for n, line in lines)
        return text

    def __iter__(self) -> Iterator[str]:
        return iter(self.read_lines, "")

    def read_blocks(self, min_size: int = 0) -> Iterator[tuple[int, str]]:
        """Yield the number of each block's first line, and its text."""
        first_line = self.line_count + 1
        while text := self.read_lines(max(min_size, BLOCK_SIZE)):
            yield first_line, text
            first_line = self.line_count + 1


def _open_zip(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX"))]
        if len(names) != 1:
            raise OSError(f"a zip archive must hold one file; got {len(names)}. Extract the data")
        return archive.open(names[0])


@contextmanager
def open_text(path: Path, options: ReadOptions, first_line: int = 1) -> Iterator[LineReader]:
    """Open with universal newlines, decompressing according to the suffix."""
    open_binary = (COMPRESSORS | {".zip": _open_zip}).get(path.suffix.lower(), open)
    try:
        with io.TextIOWrapper(open_binary(path, "rb"), options.encoding) as stream:
            reader = LineReader(stream, options)
            for _ in range(1, first_line):
                reader.read_lines()
            yield reader
    except UnicodeError as error:
        raise InputError(
            f"the file is not {options.encoding.removesuffix('-sig').upper()} text. Set "
            "--encoding, such as cp1252 or utf-16. A binary format needs its suffix.",
            code=ErrorCode.FILE_ERROR,
        ) from error
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"decompression failed: {error}.", code=ErrorCode.FILE_ERROR) from error
