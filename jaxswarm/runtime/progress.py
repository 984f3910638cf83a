"""A progress bar, and the notice that a job will take long."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

lazy from rich import progress
lazy from rich.console import Console

from jaxswarm.runtime.diagnostics import Diagnostic

LONG_JOB_SECONDS = 60.0
# Unless an application configures logging, a warning goes to standard error.
logger = logging.getLogger("jaxswarm")


def can_show_progress() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


@contextmanager
def show_progress(
    description: str, unit: str = "", total: int | None = None, enabled: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield a function like rich's ``Progress.update``. Only a terminal or notebook shows a bar."""
    if not (enabled and can_show_progress()):
        yield lambda **_: None
        return
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.completed:,.0f} {task.fields[unit]}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total, unit=unit)
        yield lambda **fields: bar.update(task, refresh=True, **fields)


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(5 * round(seconds / 5), 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.0f} h"


class LongJobNotice:
    """Logs one warning, as soon as a job is expected to take over `LONG_JOB_SECONDS`.

    Attributes
    ----------
    search_count : float
        The searches that the job runs one after another.
    """

    def __init__(self, is_enabled: bool = True) -> None:
        self.search_count, self._is_enabled = 1.0, is_enabled
        self._start_time = time.perf_counter()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process stays silent."""
        return LongJobNotice, (False,)

    def report_remaining(self, seconds: float) -> None:
        total_seconds = time.perf_counter() - self._start_time + seconds
        if self._is_enabled and total_seconds > LONG_JOB_SECONDS and seconds > LONG_JOB_SECONDS / 4:
            self._is_enabled = False
            template = (
                "This job will take roughly {duration} more. With time_limit, a search returns the "
                "best model that it can train in that many seconds."
            )
            duration = format_duration(seconds)
            logger.warning(Diagnostic("long_job", template, "time_limit", duration=duration))


# Set while a search is one of many, which share one notice.
enclosing_notice: ContextVar[LongJobNotice | None] = ContextVar("enclosing_notice", default=None)
