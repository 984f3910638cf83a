"""A least-recently-used cache whose entries are bounded in bytes."""

from collections.abc import Hashable
from threading import Lock
from typing import Any


class BoundedCache[T]:
    """Threads may share it. It is pickled without its entries."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self._lock = max_bytes, Lock()
        self._entries: dict[Hashable, tuple[T, int]] = {}  # oldest first

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundedCache, (self.max_bytes,)

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            value, _ = self._entries[key] = self._entries.pop(key)
            return value

    def reserve(self, byte_count: int) -> None:
        """Evict the oldest entries until ``byte_count`` more bytes fit."""
        with self._lock:
            byte_count += sum(size for _, size in self._entries.values())
            while self._entries and byte_count > self.max_bytes:
                byte_count -= self._entries.pop(next(iter(self._entries)))[1]

    def put(self, key: Hashable, value: T, byte_count: int) -> None:
        """A ``value`` of more than ``max_bytes`` is not stored."""
        if byte_count <= self.max_bytes:
            self.reserve(byte_count)
            with self._lock:
                self._entries[key] = value, byte_count
