"""An ``.npz`` archive: a versioned JSON header that refers to arrays. Nothing is pickled."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxswarm.formats.atomic import FilePath, atomic_write
from jaxswarm.runtime.errors import ErrorCode, InputError

MAX_BYTES = 2**33
# Raised by the zip and array readers for corrupt bytes, and by any use of a malformed header.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, RuntimeError),
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError),
)


class ArchiveFormat(NamedTuple):
    name: str
    version: int


def _encode_value(value: Any, arrays: dict[str, Any], key_path: str) -> Any:
    """A value that JSON lacks becomes ``{tag: payload}``. Arrays are added to ``arrays``."""

    def encode_items(items: Iterable[Any]) -> list[Any]:
        return [_encode_value(item, arrays, f"{key_path}.{i}") for i, item in enumerate(items)]

    match value:
        case np.ma.MaskedArray():
            return {"masked": encode_items([value.data, np.ma.getmaskarray(value)])}
        case np.ndarray() if value.dtype == object:
            return {"objects": encode_items(value)}
        case np.ndarray() if isinstance(value.dtype, np.dtypes.StringDType):
            return {"strings": value.tolist()}  # np.savez would pickle it
        case np.ndarray():
            arrays[name := f"{len(arrays)}{key_path}"] = value
            return {"array": name}
        case csr_array():
            return {"csr": encode_items([value.data, value.indices, value.indptr, value.shape])}
        case np.generic():
            return _encode_value(value.item(), arrays, key_path)
        case Mapping() if all(isinstance(key, str) and key.isidentifier() for key in value):
            return {"fields": {k: _encode_value(v, arrays, f".{k}") for k, v in value.items()}}
        case Mapping():
            return {"pairs": encode_items(map(list, value.items()))}
        case tuple():
            return {"tuple": encode_items(value)}
        case list():
            return encode_items(value)
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case None | str() | int() | float():
            return value
    raise InputError(f"A value of type {type(value).__name__} cannot be saved; got {value!r}.")


def _build_csr_array(data: Any, indices: Any, row_starts: Any, shape: Any) -> csr_array:
    if 8 * max(shape) > MAX_BYTES // 16:
        raise ValueError(f"a sparse matrix has shape {shape}")
    matrix = csr_array((data, indices, row_starts), shape, np.float64)
    matrix.check_format()  # SciPy's products trust the indices
    return matrix


def _decode_value(encoded: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(encoded, list):
        return [_decode_value(item, arrays) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    ((tag, payload),) = encoded.items()
    if tag == "fields":
        return {key: _decode_value(value, arrays) for key, value in payload.items()}
    constructors: dict[str, Callable[[Any], Any]] = {
        "masked": lambda parts: np.ma.MaskedArray(*parts),
        "objects": lambda items: np.fromiter(items, object, len(items)),
        "strings": lambda items: np.array(items, np.dtypes.StringDType()),
        "array": arrays.__getitem__,
        "csr": lambda parts: _build_csr_array(*parts),
        "pairs": dict,
        "tuple": tuple,
        "float": float,
        "bytes": bytes.fromhex,
    }
    return constructors[tag](_decode_value(payload, arrays))


def write_archive(
    path: FilePath,
    file_format: ArchiveFormat,
    content: dict[str, Any],
    validate: Callable[[dict[str, Any]], Any] | None = None,
) -> None:
    """``validate`` gets the content as a reader would. If it raises, nothing is written."""
    arrays: dict[str, Any] = {}
    encoded = _encode_value(content, arrays, "")
    header = {"format": file_format.name, "version": file_format.version, "content": encoded}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    if sum(array.nbytes + 1024 for array in arrays.values()) > MAX_BYTES:
        message = f"Cannot write {path}: its size would exceed the limit of {MAX_BYTES:,} bytes."
        raise InputError(message, code=ErrorCode.LIMIT_EXCEEDED)
    try:
        if validate is not None:
            validate(_decode_value(json.loads(arrays["header"].tobytes())["content"], arrays))
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"Cannot write {path}: it could not be loaded again ({error}).") from error
    with atomic_write(path, binary=True) as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextmanager
def open_archive(path: FilePath, file_format: ArchiveFormat) -> Iterator[dict[str, Any]]:
    """Yield the content. One of `_CORRUPTION_ERRORS` in the block is reported as a damaged file."""

    def make_error(cause: str, code: ErrorCode = ErrorCode.FILE_ERROR) -> InputError:
        return InputError(f"Cannot load {path}: {cause}.", code=code)

    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise make_error(str(error.strerror)) from error
    with file:
        if file.read(2) != b"PK":
            raise make_error(f"it is not a {file_format.name}")
        try:
            arrays: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if sum(member.file_size for member in arrays.zip.infolist()) > MAX_BYTES:
                cause = f"its uncompressed size exceeds the limit of {MAX_BYTES:,} bytes"
                raise make_error(cause, ErrorCode.LIMIT_EXCEEDED)
            if "header" not in arrays:
                raise make_error(f"it is not a {file_format.name}")
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != file_format.name:
                raise make_error(f"it is a {header['format']}, not a {file_format.name}")
            if header["version"] > file_format.version:
                raise make_error(
                    f"it has format version {header['version']}, and this jaxswarm reads up to "
                    f"{file_format.version}. Upgrade jaxswarm"
                )
            yield _decode_value(header["content"], arrays)
        except InputError:
            raise
        except _CORRUPTION_ERRORS as error:
            raise make_error(f"it is truncated or damaged ({type(error).__name__})") from error
