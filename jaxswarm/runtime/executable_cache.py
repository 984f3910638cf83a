"""The user's directory of serialised executables, which the library and the command share.

Loading an entry runs its machine code, so only files that no other user could write are loaded.
No failure here is an error: the program is compiled instead.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

DIRECTORY_VARIABLE = "JAXSWARM_CACHE_DIR"
MAX_BYTES = 2**29
_CHECKSUM_SIZE = hashlib.sha256().digest_size
# Windows has neither; there, the access list of the user's profile protects the directory.
_USER_ID = os.geteuid() if os.name == "posix" else None
_SHARED_WRITE_BITS = 0o022


def _is_private(status: os.stat_result) -> bool:
    is_own = status.st_uid == _USER_ID and not status.st_mode & _SHARED_WRITE_BITS
    return _USER_ID is None or is_own


def find_cache_directory() -> Path | None:
    """Create the directory if necessary. None if the cache is off, or cannot be private."""
    with suppress(OSError, RuntimeError):
        root = os.environ.get(DIRECTORY_VARIABLE, platformdirs.user_cache_dir("jaxswarm", False))
        # In a subdirectory, so that users can share a root and eviction deletes no other files.
        directory = Path(root, f"executables-{_USER_ID or 0}").expanduser()
        if root:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            return directory if _is_private(directory.lstat()) else None
    return None


def _compute_checksum(key: str, payload: bytes) -> bytes:
    """It covers the key too, so that an entry is valid only under its own name."""
    return hashlib.sha256(key.encode() + payload).digest()


def read_entry(key: str) -> bytes | None:
    """None if the entry is missing, damaged or not private."""
    if (directory := find_cache_directory()) is None:
        return None
    try:
        with open(directory / key, "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, payload = file.read(_CHECKSUM_SIZE), file.read()
    except OSError:
        return None
    with suppress(OSError):  # a read-only cache is still useful
        os.utime(directory / key)
    return payload if checksum == _compute_checksum(key, payload) else None


def write_entry(key: str, payload: bytes) -> None:
    """Replace the entry atomically, and evict the least recently used ones above `MAX_BYTES`."""
    if (directory := find_cache_directory()) is None:
        return
    with suppress(OSError):
        # A temporary file is readable and writable by its owner only.
        with tempfile.NamedTemporaryFile(dir=directory, delete_on_close=False) as file:
            file.write(_compute_checksum(key, payload) + payload)
            file.close()
            os.replace(file.name, directory / key)
        entries, total_bytes = [(path.stat(), path) for path in directory.iterdir()], 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            if (total_bytes := total_bytes + status.st_size) > MAX_BYTES:
                path.unlink(missing_ok=True)
