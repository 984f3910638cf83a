"""Atomic file writes: a failure leaves the previous file intact."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from jaxswarm.runtime.errors import ErrorCode, InputError

FilePath = str | os.PathLike[str]
_TEXT_OPTIONS: dict[str, Any] = {"encoding": "utf-8", "errors": "replace", "newline": ""}


@contextmanager
def _create_temporary_file(path: Path) -> Iterator[Path | None]:
    """Yield an empty sibling of ``path``; or None for a device or pipe, to write in place."""
    temporary_path = None
    try:
        if path.is_dir():
            raise IsADirectoryError("it is a directory")
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError("it is read-only")
        if path.is_file() or not path.exists():
            sibling = path.resolve().with_name(f".jaxswarm-{secrets.token_hex(8)}")
            sibling.touch(exist_ok=False)
            temporary_path = sibling
        yield temporary_path
    except BrokenPipeError:
        raise
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        cause = "its directory does not exist" if is_missing else error.strerror or error
        raise InputError(f"Cannot write {path}: {cause}.", code=ErrorCode.FILE_ERROR) from error
    finally:
        if temporary_path is not None:
            temporary_path.unlink(missing_ok=True)


def require_writable(path: FilePath) -> None:
    """Raise `InputError` now, not after a long search, if `atomic_write` would."""
    with _create_temporary_file(Path(path)):
        pass


@contextmanager
def atomic_write(path: FilePath, binary: bool = False) -> Iterator[IO[Any]]:
    """Yield a file that replaces ``path`` unless the block raises. Text is UTF-8."""
    mode, options = ("wb", {}) if binary else ("w", _TEXT_OPTIONS)
    with _create_temporary_file(path := Path(path)) as temporary_path:
        if temporary_path and path.exists():
            shutil.copymode(path, temporary_path)
        with open(temporary_path or path, mode, **options) as file:
            yield file
            if temporary_path:
                file.flush()
                os.fsync(file.fileno())
        if temporary_path:
            temporary_path.replace(path.resolve())
