"""Deadlines, which divide a time limit among the phases of a job."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Compilation cannot be cancelled. A phase that starts after it gets at least this long.
_GRACE_SECONDS = 0.5
_SECONDS_AFTER_INTERRUPT = 3.0


@dataclass(frozen=True)
class Deadline:
    """The time by which work must stop. The default never expires."""

    duration: float = math.inf  # seconds
    end_time: float = math.inf  # on time.perf_counter's scale
    is_interrupted: bool = False  # Ctrl-C set it

    @classmethod
    def from_timeout(cls, seconds: float | None) -> Deadline:
        return cls(seconds, time.perf_counter() + seconds) if seconds else cls()

    @classmethod
    def from_interrupt(cls) -> Deadline:
        """Just enough time to fit a model from the trials so far."""
        return cls(_SECONDS_AFTER_INTERRUPT, time.perf_counter() + _SECONDS_AFTER_INTERRUPT, True)

    def create_child(self, fraction: float) -> Deadline:
        """The deadline of a phase that may use ``fraction`` of the remaining time."""
        seconds = max(fraction * self.remaining_seconds, min(self.duration, _GRACE_SECONDS))
        return Deadline(seconds, time.perf_counter() + seconds)

    @property
    def remaining_seconds(self) -> float:
        return max(self.end_time - time.perf_counter(), 0)

    @property
    def is_finite(self) -> bool:
        return self.duration < math.inf

    @property
    def is_expired(self) -> bool:
        return not self.remaining_seconds

    def __reduce__(self) -> tuple[Any, ...]:
        """Processes share only the wall clock."""
        return _restore_deadline, (self.duration, time.time() + self.remaining_seconds)


def _restore_deadline(duration: float, wall_clock_end: float) -> Deadline:
    return Deadline(duration, wall_clock_end - time.time() + time.perf_counter())


def retry_on_interrupt[T](
    function: Callable[[Deadline], T], deadline: Deadline
) -> tuple[T, Deadline]:
    """Call ``function``; after a first Ctrl-C, call it again with a short deadline.

    Returns its result and the deadline that applied.
    """
    try:
        return function(deadline), deadline
    except KeyboardInterrupt:
        if deadline.is_interrupted:
            raise
        deadline = Deadline.from_interrupt()
        return function(deadline), deadline
