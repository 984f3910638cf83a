"""Detecting columns that are not features. Identifiers leak the target in a sorted file."""

import re

import numpy as np

from jaxswarm.preprocessing.columns import is_mostly_unique, looks_like_dates
from jaxswarm.readers.columns import Column
from jaxswarm.readers.source import Kind

_ENTITIES = (
    "row|case|sample|subject|patient|participant|respondent|customer|client|user|student|record|"
    "obs|observation|instance|serial|specimen|accession"
)
_ID_NAME = re.compile(rf"(?i:(.*[\W_])?(id|uuid)|({_ENTITIES})id)|.*[a-z]I[dD]")
# A column with such a name is an identifier only if many of its values are distinct.
_COUNTER_NAME = re.compile(
    rf"|unnamed: \d+|index|idx|mrn|s[/.]?no?|id[\W_\d].*|({_ENTITIES})|"
    rf"(({_ENTITIES})[\W_]*(code[\W_]*)?)?(#|no|nr|num|number|code|key|names?)\.?",
    re.IGNORECASE,
)
_MIN_SEQUENCE_LENGTH = 10  # fewer rows may be sorted by chance
_HEAD_LENGTH = 64  # checking these rows first rejects nearly every column


def is_integral(numbers: np.ndarray) -> bool:
    return all(not np.any(part > np.floor(part)) for part in (numbers[:_HEAD_LENGTH], numbers))


def _has_high_cardinality(numbers: np.ndarray) -> bool:
    head = numbers[:_HEAD_LENGTH].tolist()
    return 4 * len(set(head)) > len(head) and len(numbers) >= _MIN_SEQUENCE_LENGTH


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def _is_counter(numbers: np.ndarray) -> bool:
    """A counter may skip or repeat where tables were joined or filtered."""
    return bool(np.mean(np.diff(numbers) == 1) > 0.8)


def _is_numeric_identifier(name: str, numbers: np.ndarray) -> bool:
    if not is_integral(numbers):
        return False
    if is_id_name(name):
        return bool(np.nanmax(numbers) > 1)  # not a flag, such as has_id
    if _COUNTER_NAME.fullmatch(name):
        return len(np.unique(numbers)) > (2 if not name else len(numbers) / 2)
    if not _has_high_cardinality(numbers):
        return False
    if _is_counter(numbers):
        return len(np.unique(numbers)) > 0.98 * len(numbers)
    return bool(np.ptp(numbers) + 1 == len(numbers) == len(np.unique(numbers)))


def may_be_identifier(numbers: np.ndarray) -> bool:
    """Sorted integers may be a sort key, and a counter that restarts may number joined tables."""
    if not (is_integral(numbers) and _has_high_cardinality(numbers)):
        return False
    steps = np.diff(numbers)
    if np.all(steps >= 0) or np.all(steps <= 0):
        return bool(np.mean(steps != 0) > 0.9)
    # A cycle, such as the hour or the day of the month, always restarts at about its maximum.
    peaks = numbers[:-1][steps < 0]
    is_cyclic = len(peaks) >= 10 or (
        len(peaks) > 1 and np.median(peaks) >= 0.85 * np.nanmax(numbers)
    )
    return _is_counter(numbers) and not is_cyclic


def find_skip_reason(column: Column) -> str | None:
    """Why ``column`` is not a feature, or None if it is one."""
    if column.kind in (Kind.VERBATIM, Kind.NUMERIC_FEATURE):
        return None
    name, is_missing = column.name, column.is_missing
    if is_missing.all() or (not name and is_missing.mean() > 0.5):
        return "empty" if is_missing.all() else "remarks"
    if not (column.is_text or isinstance(column.numbers, int)):
        return "identifier" if _is_numeric_identifier(name, column.numbers) else None
    if len((cells := column.text).values) == 1 and not re.search(r"[^\W_]", cells.values[0]):
        return "empty"  # padding, such as dashes
    if looks_like_dates(cells):
        return Kind.DATE
    is_unique = len(cells.values) == len(cells.codes)
    is_named = is_id_name(name) or (is_unique and _COUNTER_NAME.fullmatch(name))
    is_identifier = is_named and len(cells.values) > 2
    return "identifier" if is_identifier or (column.is_text and is_mostly_unique(cells)) else None
