"""A tuner's progress, for ``history_``, ``verbose``, ``callback`` and the long-job notice."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxswarm.runtime import progress as display
from jaxswarm.search.strategies import Progress

type History = list[tuple[float, str, float]]  # seconds, kernel and best score


def get_bar_fields(progress: Progress) -> dict[str, Any]:
    """The arguments of the function that `show_progress` yields."""
    unit = f"candidates, best {progress.best_score:.4g}"
    if progress.remaining_seconds >= 5:
        unit += f", about {display.format_duration(progress.remaining_seconds)} left"
    return {
        "description": f"{progress.phase} {progress.n_resources:,} rows",
        "completed": progress.n_tried,
        "total": progress.n_planned + 1,  # the last step is selection and refitting
        "unit": unit,
    }


@contextmanager
def open_progress(tuner: Any, history: History) -> Iterator[Callable[[str, str, Progress], None]]:
    """Yield the callback of `run_search`."""
    start_time, enclosing = time.perf_counter(), display.enclosing_notice.get()
    notice = enclosing or display.LongJobNotice()
    # Concurrent searches cannot share the terminal's last line.
    has_bar = bool(tuner.verbose) and not enclosing and display.can_show_progress()
    name, limit = type(tuner).__name__, tuner.time_limit or math.inf

    def report_progress(kernel: str, device: str, progress: Progress) -> None:
        history.append((seconds := time.perf_counter() - start_time, kernel, progress.best_score))
        remaining = min(progress.remaining_seconds, max(limit - seconds, 0))
        progress = progress._replace(remaining_seconds=remaining)
        if tuner.time_limit is None:
            notice.report_remaining(notice.search_count * remaining)
        if has_bar:
            fields = get_bar_fields(progress)
            update_bar(**fields | {"description": f"{device}: {fields['description']}"})
        elif tuner.verbose:
            print(
                f"[{name} on {device}] {progress.phase}: {progress.n_tried} candidates on "
                f"{progress.n_resources:,} rows, best selection score {progress.best_score:.4f}",
                file=sys.stderr,
            )
        if tuner.callback is not None:
            tuner.callback(progress)

    with display.show_progress("compiling", enabled=has_bar) as update_bar:
        yield report_progress
