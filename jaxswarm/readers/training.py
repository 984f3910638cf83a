"""Reading a file or a bundled dataset as a training table. What it does not declare is inferred."""

import re
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from sklearn import datasets

from jaxswarm.preprocessing import columns as parsing
from jaxswarm.preprocessing.columns import FactorizedColumn
from jaxswarm.readers import columns, identifiers, libsvm, targets
from jaxswarm.readers.columns import Cells, Column
from jaxswarm.readers.files import open_file
from jaxswarm.readers.source import Kind, ReadOptions, TableSource
from jaxswarm.readers.targets import CLASSIFICATION, REGRESSION, Target
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.runtime.validation import require_choice

EXAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")
_SUMMARY_LABEL = re.compile(r"(grand )?totals?:?|sum|mean|average", re.IGNORECASE)
_MAX_SUMMARY_ROWS = 4
_MAX_LABELS_IN_HEAD = 10
_SKIPPED_KINDS = (Kind.DATE, Kind.INDEX, Kind.NESTED)


class ColumnRoles(NamedTuple):
    """Column names by role, and the task, as the user specified them."""

    target: str | None = None
    group: str | None = None
    weight: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    task: str | None = None
    keep: Sequence[str] | None = None  # for `Table.row_keys`; None is faster, and reads no column


class FileRecord(NamedTuple):
    """How the training file was read. A model stores it as ``source_``."""

    target: str | None = None
    class_names: Sequence[str] = ()
    index_base: int | None = None  # of the features in LIBSVM text
    missing: Sequence[str] = ()  # the markers of --missing
    columns: Sequence[str] = ()  # features or not
    verbatim: Sequence[str] = ()  # the columns whose categories were taken as written
    serial_numbers: Sequence[int] = ()  # the features' indices, in a precomputed LIBSVM kernel


class Table(NamedTuple):
    features: Any  # a DataFrame of floats and categories; from LIBSVM text, a `FeatureMatrix`
    target: Target
    record: FileRecord = FileRecord()
    roles: ColumnRoles = ColumnRoles()  # the target, group and weight, as the file names them
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    skipped_columns: Sequence[tuple[str, str]] = ()  # names and reasons
    notes: Sequence[str] = ()
    # What finds a row in the file: its number, and the text of identifiers and kept columns.
    row_keys: Sequence[tuple[str, Cells]] = ()


def _load_libsvm(file: libsvm.LibsvmSource, roles: ColumnRoles, is_precomputed: bool) -> Table:
    if any(roles._replace(task=None)):
        message = "LIBSVM text has no named columns; its label is the first field."
        raise InputError(message, code=ErrorCode.INVALID_PARAMETER)
    features, labels, spellings, index_base = file.read_all()
    if (roles.task or targets.infer_task(labels)) == REGRESSION:
        target = Target(labels, REGRESSION)
    else:  # a label is a number, however it is spelled
        target = targets.parse_classes(parsing.factorize_cells(labels))
        target = target._replace(class_names=[spellings[float(n)] for n in target.class_names])
    serials = libsvm.find_serial_numbers(features) if features.shape[1] > len(labels) else []
    if not is_precomputed and len(serials) == features.shape[1] - 1 > 2:
        raise InputError("its lines start with 0:serial. Use --kernel precomputed.")
    serials = serials if is_precomputed else []
    record = FileRecord(None, target.class_names, index_base, serial_numbers=serials)
    features = features[:, serials or slice(index_base, None)]
    features = libsvm.densify_unless_wide(features, file.options.memory_limit)
    return Table(features, target, record, row_keys=[("row", np.arange(1, len(labels) + 1))])


def parse_weights(column: Column) -> np.ndarray:
    weights = column.require_numbers()
    column.reject_rows(~(weights >= 0), "but a weight must be >= 0.")
    return weights


def _parse_categories(column: Column, notes: list[str]) -> FactorizedColumn:
    """Missing values become "". Spellings are merged, unless the categories are declared."""
    cells = column.text.replace_missing(column.markers)
    if column.is_declared_category or not (canonical := parsing.find_canonical_spellings(cells)):
        return cells
    template = "In column {0!r}, {1!r} is merged with {2!r}. --categorical {0!r} prevents that."
    notes.append(template.format(column.name, *next(iter(canonical.items()))))
    return cells.rename_values([canonical.get(value, value) for value in cells.values])


def _parse_groups(column: Column, notes: list[str]) -> np.ndarray:
    column.reject_rows(column.is_missing, "but each row needs a group.")
    # Numeric groups stay numeric, as in the library, since their order determines the folds.
    numbers, cells = column.numbers, _parse_categories(column, notes)
    is_distinct = not column.is_declared_category or len(np.unique(numbers)) == len(cells.values)
    if not isinstance(numbers, int) and is_distinct and np.abs(numbers).max() < 2**53:
        return numbers
    return np.array(cells.values)[cells.codes]


def _reject_summary_rows(table: dict[int, Column], ignored: Collection[int]) -> None:
    """In an ignored column, a label such as "Total" counts only if the row's numbers confirm it."""
    numeric = [c.series for c in table.values() if c.series.dtype.kind in "if"]
    texts = {i: c for i, c in table.items() if c.kind is None and c.series.dtype.kind == "O"}
    for index, column in texts.items():
        for row, cell in enumerate(tail := column.series[-_MAX_SUMMARY_ROWS:].tolist()):
            row -= len(tail)
            if not _SUMMARY_LABEL.fullmatch(str(cell).strip()) or sum(column.series == cell) > 1:
                continue
            matches = (np.isclose(s.iloc[row], s[:row].agg(["sum", "mean"]), 0.01) for s in numeric)
            if index not in ignored or any(map(any, matches)):
                lines = column.series.index
                raise InputError(
                    f"{column.describe_cell(row)}, which marks a summary row. Remove the row, or "
                    f"use --skip-lines {lines[row]}-{lines[-1]}."
                )


def _drop_rows(
    table: dict[int, Column], mask: np.ndarray, reason: str, notes: list[str]
) -> dict[int, Column]:
    if mask.all():
        raise InputError(f"every row has {reason}.")
    if not mask.any():
        return table
    column = next(iter(table.values()))
    first_row = f"{column.source.location_unit} {column.series.index[mask.argmax()]}"
    notes.append(f"Dropped {mask.sum():,} row(s) with {reason}; the first is {first_row}.")
    return {index: column[~mask] for index, column in table.items()}


def _infer_feature(column: Column, notes: list[str]) -> Cells | str:
    """Return numbers, categories, or the reason for ``skipped_columns``."""
    name, reason = column.name, identifiers.find_skip_reason(column)
    if reason == "identifier" and identifiers.is_id_name(name) and not column.series.is_unique:
        notes.append(
            f"The identifiers in column {name!r} repeat. If rows that share one are dependent, "
            f"use --group {name!r}, or the scores will be optimistic."
        )
    if reason or column.is_text:
        return reason or _parse_categories(column, notes)
    remedy = f" If the column is not numeric, use --categorical {name!r} or --ignore {name!r}."
    numbers = column.require_numbers(remedy)
    if column.kind is not Kind.NUMERIC_FEATURE and identifiers.may_be_identifier(numbers):
        raise InputError(
            f"column {name!r} holds sorted integers, or a count that restarts. If it is an "
            f"identifier, use --ignore {name!r}; if it is a feature, use --numeric {name!r}."
        )
    return numbers


def _read_row_keys(file: TableSource, rows: Any, indices: list[int]) -> list[tuple[str, Cells]]:
    """The columns are read again, since as features or groups they have lost their spelling."""
    keys: list[tuple[str, Cells]] = [(file.location_unit, rows.to_numpy())]
    if indices := list(dict.fromkeys(indices)):
        frame = columns.read_frame(file, sorted(indices), indices).loc[rows]
        keys += [(file.names[i], parsing.factorize_cells(frame[i].array)) for i in indices]
    return keys


def _load_table(file: TableSource, roles: ColumnRoles) -> Table:
    names, notes = columns.deduplicate_names(file.names), list(file.notes)
    ignored, categorical, numeric = ({*columns.find_columns(q, file.names)} for q in roles[3:6])
    target, group, weight = (columns.find_column(n, file.names) if n else None for n in roles[:3])
    if weight is None and file.weight_index not in ignored:
        weight = file.weight_index
    reserved = [index for index in (target, group, weight) if index is not None]
    if len(set(reserved)) < len(reserved) or target in ignored:
        message = "--target, --group and --weight must differ, and --ignore must omit the target."
        raise InputError(message, code=ErrorCode.INVALID_PARAMETER)
    kinds = {**file.kinds, **dict.fromkeys(numeric, Kind.NUMERIC_FEATURE)}
    kinds |= dict.fromkeys(categorical, Kind.VERBATIM)
    skipped: dict[int, str] = {i: kind for i, kind in kinds.items() if kind in _SKIPPED_KINDS}
    skipped |= dict.fromkeys(ignored, "ignored")
    if file.weight_index is not None:
        skipped[file.weight_index] = "ignored"  # unless it is the weight

    named = [i for i, name in enumerate(names) if name.casefold() in targets.TARGET_NAMES]
    named = [i for i in named if i not in ignored] if target is None else [target]
    # An ignored column of an untyped format is read too, since it may label a summary row.
    unread = set() if file.head else skipped.keys() - {*reserved, *named}
    indices = [index for index in range(len(names)) if index not in unread]
    # Labels and groups keep their spelling. That is too slow for the target of a regression.
    verbatim = {i for i in named if len({*chain(*file.head[i : i + 1])}) <= _MAX_LABELS_IN_HEAD}
    verbatim.update(categorical, named if roles.task == CLASSIFICATION else ())
    verbatim.update(() if group is None else [group])
    table = columns.make_columns(file, columns.read_frame(file, indices, verbatim), kinds)
    if target is None:
        candidates = {table[i]: i for i in indices if i not in ignored and i not in reserved}
        target = candidates[targets.find_target(list(candidates))]
    table = _drop_rows(table, targets.find_missing_targets(table[target]), "no target", notes)
    _reject_summary_rows(table, ignored)
    if weight is not None:
        table = _drop_rows(table, parse_weights(table[weight]) == 0, "a weight of 0", notes)

    features, reasons = {}, []
    for index, name in enumerate(names):
        if index in (target, group, weight):
            continue
        feature = skipped.get(index) or _infer_feature(table[index], notes)
        if not isinstance(feature, str):
            features[name] = feature
        elif file.names[index] or feature != "empty":
            reasons.append((name, str(feature)))
    if not features:
        causes = "".join(" {!r} is skipped ({}).".format(*reason) for reason in reasons)
        raise InputError(f"the file has no features.{causes[:400]} --numeric keeps a column.")
    role_names: dict[int | None, str] = {index: names[index] for index in reserved}
    parsed = targets.parse_target(table[target], roles.task)
    key_indices = []
    if roles.keep is not None:
        key_indices = [names.index(name) for name, reason in reasons if reason == "identifier"]
        key_indices += [] if group is None else [group]
        key_indices += [columns.find_column(name, file.names) for name in roles.keep]
    record = FileRecord(
        names[target],
        parsed.class_names,
        missing=sorted(file.options.missing),
        columns=names[: file.weight_index],
        verbatim=[names[index] for index, column in table.items() if column.is_declared_category],
    )
    return Table(
        columns.make_dataframe(features),
        parsed,
        record,
        ColumnRoles(names[target], role_names.get(group), role_names.get(weight)),
        None if group is None else _parse_groups(table[group], notes),
        None if weight is None else parse_weights(table[weight]),
        reasons,
        notes,
        _read_row_keys(file, table[target].series.index, key_indices),
    )


def read_training_table(
    path: Path,
    roles: ColumnRoles = ColumnRoles(),  # noqa: B008
    options: ReadOptions = ReadOptions(),  # noqa: B008
    is_precomputed: bool = False,
) -> Table:
    expected_names = [*targets.TARGET_NAMES, *filter(None, roles[:3])]
    with open_file(path, options, expected_names, limit_size=True) as file:
        if isinstance(file, TableSource):
            return _load_table(file, roles)
        return _load_libsvm(file, roles, is_precomputed)


def read_example(name: str, roles: ColumnRoles) -> Table:
    """Read one of the datasets that ship with scikit-learn."""
    load = getattr(datasets, f"load_{require_choice('--example', name, EXAMPLES)}")
    file, frame = TableSource(), load(as_frame=True).frame
    file.names, file.frame = list(frame), frame.set_axis(range(frame.shape[1]), axis=1)
    file.frame.index += 1  # row numbers
    if not (roles.task or roles.target):
        roles = roles._replace(task=REGRESSION if name == "diabetes" else CLASSIFICATION)
    return _load_table(file, roles)
