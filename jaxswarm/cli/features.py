"""The command's side of feature blocks and importances: columns by name."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from jaxswarm.cli.arguments import make_option_error
from jaxswarm.cli.output import Lines, Summary
from jaxswarm.readers.source import format_names
from jaxswarm.readers.training import Table
from jaxswarm.runtime.errors import InputError

_FLAG = "--feature-blocks"
_MAX_LISTED_COLUMNS = 8


def get_column_names(table: Table) -> list[str]:
    """In LIBSVM text, a feature's name is its index."""
    if (base := table.record.index_base) is None:
        return list(table.features.columns)
    return [str(base + index) for index in range(table.features.shape[1])]


def _match_columns(text: str, positions: dict[str, int]) -> list[int]:
    """``text`` is a name, a list with commas, a range FIRST:LAST, or a pattern with *."""
    if text in positions:
        return [positions[text]]
    if "," in text:
        return [i for part in text.split(",") for i in _match_columns(part.strip(), positions)]
    first, _, last = text.partition(":")
    if first in positions and last in positions:
        start, stop = sorted([positions[first], positions[last]])
        return list(range(start, stop + 1))
    if matches := [index for name, index in positions.items() if fnmatchcase(name, text)]:
        return matches
    message = f"{_FLAG} names {text!r}, but the features are {format_names(list(positions))}."
    raise InputError(message, _FLAG)


def parse_feature_blocks(texts: Sequence[str] | None, table: Table) -> dict[str, list[int]] | None:
    """Each of ``texts`` is NAME=COLUMNS. A repeated name adds columns to its block."""
    if not texts:
        return None
    positions = {name: index for index, name in enumerate(get_column_names(table))}
    blocks: dict[str, list[int]] = {}
    for text in texts:
        name, _, columns = text.partition("=")
        if not (name and columns):
            raise make_option_error(_FLAG, "NAME=COLUMNS, such as rna=gene_*", text)
        blocks.setdefault(name, []).extend(_match_columns(columns, positions))
    return blocks


def summarize_features(tuner: Any, table: Table, has_importances: bool) -> Summary:
    """The requested values of each column, from the largest."""
    keys = ["feature_weights"] * bool(tuner.feature_weights or tuner.feature_blocks)
    summary: Summary = {}
    for key in keys + ["feature_importances"] * has_importances:
        names, values = get_column_names(table), getattr(tuner, f"{key}_")
        summary[key] = {names[i]: float(values[i]) for i in np.argsort(-values, kind="stable")}
    return summary


def format_features(summary: Summary) -> Lines:
    lines = []
    for heading in ("Feature weights", "Feature importances"):
        values = summary.get(heading.lower().replace(" ", "_"), {})
        parts = [f"{name[:40]!r} {value:.3g}" for name, value in values.items()]
        parts[_MAX_LISTED_COLUMNS:] = ["..."] * (len(parts) > _MAX_LISTED_COLUMNS)
        lines.append((heading, ", ".join(parts)))
    return lines
