"""Finding the target column, inferring its task, and parsing its labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxswarm.preprocessing import columns as parsing
from jaxswarm.preprocessing.columns import FactorizedColumn
from jaxswarm.readers.columns import Column
from jaxswarm.readers.identifiers import find_skip_reason, is_integral
from jaxswarm.readers.source import Kind, format_names
from jaxswarm.runtime.errors import ErrorCode, InputError

TARGET_NAMES = ("class", "classes", "label", "target", "y")
_OUTCOME_NAMES = ("diagnosis", "outcome", "response", "result", "survived")
CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")
MAX_CLASSES = 1000


class Target(NamedTuple):
    values: np.ndarray  # integer labels are parsed, so that results equal the library's
    task: str
    class_names: Sequence[str] = ()  # as the file spells them, in the order of the sorted values


def _find_rivals(named: Column, columns: list[Column]) -> list[Column]:
    """The columns that may be the target instead of ``named``, which has a target's name."""
    names = [column.name.casefold() for column in columns]
    ends = [column for column in columns[-1:] + columns[:1] if column is not named]
    if named.is_text and find_skip_reason(named) == "identifier":
        return ends  # it labels the rows, as in a plot
    value_count = 0 if named.is_text else named.series[:1000].nunique()
    if value_count > 2 and named.name.casefold() == "y" and "x" in names:  # coordinates
        others = [column for column in ends if column.name.casefold() != "x"]
        return [
            c for c in others if named not in columns[-1:] or c.is_text or c.series.nunique() == 2
        ]
    outcomes = [c for c, name in zip(columns, names, strict=True) if name in _OUTCOME_NAMES]
    return (outcomes or ends[:1] * (value_count > 20 and ends[0].is_text)) if len(ends) == 2 else []


def find_target(columns: list[Column]) -> Column:
    """The column with a target's name; or else the only text column, if it is first or last."""
    usable = [c for c in columns if c.kind is not Kind.INDEX and not find_skip_reason(c)] or columns
    ends, texts = usable[:1] + usable[-1:], [column for column in usable if column.is_text]
    if named := [column for column in columns if column.name.casefold() in TARGET_NAMES]:
        candidates = named if len(named) > 1 else named + _find_rivals(named[0], usable)
    elif len(texts) == 1 and texts[0] in ends:
        candidates = texts
    else:
        candidates = [column for column in ends if column.is_text] + texts + ends[::-1]
    if len(candidates) != 1:
        names = format_names(list(dict.fromkeys(column.name for column in candidates)))
        raise InputError(f"the target is ambiguous. Set --target; the candidates are {names}.")
    return candidates[0]


def find_missing_targets(column: Column) -> np.ndarray:
    """Return a mask of rows."""
    if column.is_text:
        name, markers = column.name, column.markers
        counts = dict(zip(column.text.values, column.text.counts.tolist(), strict=True))
        min_class_size = min((n for value, n in counts.items() if value not in markers), default=0)
        for value in {"NA", "na", "null", "Null", "NULL"} & markers - column.source.options.missing:
            if counts.get(value, 0) >= min_class_size > 1:
                raise InputError(
                    f"{counts[value]:,} rows have {value!r} in column {name!r}, as many as a "
                    f"class. If it is one, use --categorical {name!r}; if not, --missing {value}."
                )
    return column.is_missing


def _require_consistent_spelling(column: Column) -> None:
    canonical = parsing.find_canonical_spellings(column.text)
    spelling_by_number: dict[float, str] = {}
    for code, value in enumerate(column.text.values):
        if (number := parsing.parse_number(value, column.source.options.number_format)) is not None:
            canonical.setdefault(value, spelling_by_number.setdefault(number, value))
        if (other := canonical.get(value, value)) != value:
            remedy = f"Use one spelling or, if they are two classes, --categorical {column.name!r}."
            column.reject_rows(column.text.codes == code, f"and other rows {other!r}. {remedy}")


def parse_classes(column: FactorizedColumn) -> Target:
    if len(names := column.values) > MAX_CLASSES:
        raise InputError(
            f"the target has {len(names):,} distinct values; the limit is {MAX_CLASSES:,} classes. "
            "Check --target and --task.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    labels = np.array(names)
    if all(re.fullmatch(r"[-+]?[0-9]{1,15}([.,]0*)?", name) for name in names):
        integers = np.array([int(re.split("[.,]", name)[0]) for name in names])
        labels = integers if len(set(integers.tolist())) == len(integers) else labels
    return Target(labels.take(column.codes), CLASSIFICATION, [names[i] for i in np.argsort(labels)])


def infer_task(numbers: np.ndarray) -> str | None:
    """Return None for more than two distinct integers, which may be classes or quantities."""
    if len(np.unique(numbers[:100])) <= 2 and len(np.unique(numbers)) <= 2:
        return CLASSIFICATION
    return None if is_integral(numbers) else REGRESSION


def parse_target(column: Column, task: str | None) -> Target:
    if task is None and (
        column.is_text or (isinstance(column.numbers, int) and len(column.text.values) <= 2)
    ):
        task = CLASSIFICATION
    if task != CLASSIFICATION:
        numbers = column.require_numbers(" For classes, use --task classification.")
        if (task := task or infer_task(numbers)) is None:
            raise InputError(
                f"column {column.name!r} holds {len(np.unique(numbers)):,} distinct integers. Set "
                "--task classification or --task regression."
            )
        if task == REGRESSION:
            return Target(numbers, task)
    target = parse_classes(column.text)
    if not column.is_declared_category:
        _require_consistent_spelling(column)
    return target
