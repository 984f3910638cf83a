"""Reading rows to predict or to test on, as the training file was read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
lazy import pandas as pd

from jaxswarm.formats.stored_keys import decode_record
from jaxswarm.preprocessing.columns import MISSING_MARKERS, find_indices, parse_number
from jaxswarm.readers import columns, source
from jaxswarm.readers.columns import Cells, Column
from jaxswarm.readers.files import Source, open_file
from jaxswarm.readers.libsvm import LibsvmSource
from jaxswarm.readers.source import Kind, ReadOptions, TableSource, format_names
from jaxswarm.readers.targets import REGRESSION, TARGET_NAMES, find_missing_targets
from jaxswarm.readers.training import FileRecord, Table, parse_weights
from jaxswarm.runtime.errors import InputError
from jaxswarm.svm.pairwise import stack_rows

_UNSEEN_CATEGORY = "\ufffd"

# The features are a DataFrame if the schema has names, and otherwise a `FeatureMatrix`.
type RowBatch = tuple[Any, list[Column]]


class Schema(NamedTuple):
    """The columns that a model takes."""

    width: int
    names: Sequence[str] | None
    categories: dict[int, list[str]]  # by column index
    record: FileRecord
    is_precomputed: bool = False
    is_sparse: bool = False  # whether LIBSVM text stays sparse

    @property
    def batch_size(self) -> int:
        encoded_width = self.width + sum(map(len, self.categories.values()))
        return max(source.CELLS_PER_BLOCK // encoded_width, 1)


def get_model_schema(estimator: Any) -> Schema:
    names, model = getattr(estimator, "feature_names_in_", None), estimator.model_
    default = {"labels": list(map(str, getattr(estimator, "classes_", ())))}
    return Schema(
        estimator.n_features_in_,
        None if names is None else names.tolist(),
        {} if model.encoder is None else model.encoder.categories_,
        decode_record(FileRecord, getattr(estimator, "source_", None) or default),
        model.svm.kernel.spec.is_precomputed,
        issparse(model.svm.support_vectors),
    )


def get_table_schema(table: Table) -> Schema:
    dtypes = dict(getattr(table.features, "dtypes", {}))
    categories = {i: list(d.categories) for i, d in enumerate(dtypes.values()) if d == "category"}
    schema = Schema(table.features.shape[1], list(dtypes) or None, categories, table.record)
    return schema._replace(is_sparse=issparse(table.features))


def _read_libsvm_batches(
    file: LibsvmSource, schema: Schema, needs_labels: bool, notes: Counter[str]
) -> Iterator[RowBatch]:
    if schema.categories:
        raise InputError("the file is LIBSVM text, but the model takes a table with categories.")
    base, row_numbers = int(schema.record.index_base != 0), range(1)
    indices = np.array(schema.record.serial_numbers or range(base, base + schema.width))
    for matrix, labels, _ in file.read_blocks(needs_labels):
        if base and not (matrix.indices.all() or schema.is_precomputed):
            raise InputError("a feature has index 0, but the model's indices start at 1.")
        note = f"value(s) with an index above {indices.max()}, the last in training, were ignored."
        notes[note] += int(np.count_nonzero(matrix.data[matrix.indices > indices.max()]))
        matrix.resize(len(labels), indices.max() + 1)
        is_sparse = schema.is_sparse and schema.names is None
        size = len(labels) if is_sparse else schema.batch_size
        for start in range(0, len(labels), size):
            rows = matrix[batch := slice(start, start + size)][:, indices]
            rows = rows if is_sparse else rows.toarray()
            row_numbers = range(row_numbers.stop, row_numbers.stop + rows.shape[0])
            series = pd.Series(labels[batch], row_numbers)
            features = rows if schema.names is None else pd.DataFrame(rows, columns=schema.names)
            yield features, [Column("label", series, TableSource())] * needs_labels


def _infer_header(file: TableSource, record: FileRecord, required: set[str]) -> list[str]:
    """The training columns that a headerless file has. It may omit those not ``required``."""
    width, optional = len(file.names), [name for name in record.columns if name not in required]
    if 0 <= (omitted_count := len(record.columns) - width) <= len(optional):
        # If the first and the last optional columns give the same positions, so do any others.
        omissions = set(optional[:omitted_count]), set(optional[::-1][:omitted_count])
        first, last = ([name for name in record.columns if name not in o] for o in omissions)
        if all(a == b or required.isdisjoint([a, b]) for a, b in zip(first, last, strict=True)):
            return first
        if omitted_count == 1 and record.class_names and record.target in optional:
            index = record.columns.index(record.target)
            # The target was omitted if no column where it could be holds only labels.
            labels = [*record.class_names, *MISSING_MARKERS]
            heads = file.head[max(index - 1, 0) : index + 1]
            if all(-1 in find_indices([c.strip() for c in head], labels) for head in heads):
                return [name for name in record.columns if name != record.target]
    raise InputError(
        f"the file has {width} columns and no header, so they cannot be matched. Add a header, or "
        f"pass the training file's {len(record.columns)} columns, or only the {len(required)} that "
        "are needed."
    )


def _find_features(
    file: TableSource, schema: Schema, names: list[str], extra: list[int]
) -> list[int]:
    """The index in ``names`` of each of the model's columns."""
    if (expected := schema.names) is None:
        named = (i for i, n in enumerate(file.names) if n.casefold() not in ("", *TARGET_NAMES))
        excluded = {*extra, file.weight_index}
        indices = [i for i in named if i not in excluded and file.kinds.get(i) is not Kind.INDEX]
        if len(indices) != schema.width:
            raise InputError(
                f"the file has {len(indices)} columns, and the model takes {schema.width}. The "
                "model has no column names, so pass only its columns, in the training order."
            )
        return indices
    is_numbered = all(map(str.isdecimal, expected)) and sorted(expected, key=int) == expected
    if is_numbered and file.is_numbered and len(names) == schema.width:
        return list(range(schema.width))  # also for a model with no record of its file's columns
    indices = find_indices(list(expected), names).tolist()
    if missing := [name for name, index in zip(expected, indices, strict=True) if index < 0]:
        available = format_names(names)
        raise InputError(f"missing column(s) {format_names(missing)}. The file has {available}.")
    duplicates, counts = set(names).difference(file.names, expected), Counter(indices)
    for index in indices:
        if counts[index] > 1:
            raise InputError(f"column {names[index]!r} matches more than one of the model's.")
        if f"{names[index]}.1" in duplicates:
            raise InputError(f"more than one column is named {names[index]!r}.")
    return indices


def _parse_feature(column: Column, position: int, schema: Schema, notes: Counter[str]) -> Cells:
    if (categories := schema.categories.get(position)) is None:
        is_missing = np.isnan(numbers := column.require_numbers())
        if schema.names is None and not schema.categories:
            column.reject_rows(is_missing, "and this model cannot impute missing values.")
        notes["missing number(s) were imputed."] += int(is_missing.sum())
        return numbers
    cells = column.text.replace_missing(column.markers.difference(categories))
    if schema.names and schema.names[position] in schema.record.verbatim:
        # The encoder would match another letter case. A workbook may have turned "01" into 1.
        known = {*categories, "", *(v for v in cells.values if parse_number(v) is not None)}
        cells = cells.rename_values([v if v in known else _UNSEEN_CATEGORY for v in cells.values])
    is_unseen = (find_indices(cells.values, categories) < 0) & list(map(bool, cells.values))
    note = f"row(s) have a category in column {column.name!r} that was not seen in training."
    notes[note] += int(cells.counts[is_unseen].sum()) if categories else 0
    return cells


def _read_batches(
    file: Source, schema: Schema, keep: Sequence[str], labeled: Sequence[str], notes: Counter[str]
) -> Iterator[RowBatch]:
    """Also reads the columns ``keep`` as text, or the target and weight that ``labeled`` names."""
    if isinstance(file, LibsvmSource):
        if unavailable := [*keep, *labeled[1:]]:
            raise InputError(f"LIBSVM text has no column {unavailable[0]!r}.")
        yield from _read_libsvm_batches(file, schema, bool(labeled), notes)
        return
    names = columns.deduplicate_names(file.names)
    if file.is_numbered and schema.record.columns:
        names = _infer_header(file, schema.record, {*(schema.names or ()), *labeled})
    extra = [columns.find_column(name, file.names) for name in keep]
    extra += [columns.find_column(name, names) for name in labeled]
    indices = _find_features(file, schema, names, extra)
    verbatim = {*extra, *(indices[position] for position in schema.categories)}
    feature_names = schema.names or range(schema.width)
    for frame in file.read_frames(list({*indices, *extra}), verbatim):
        for start in range(0, len(frame), schema.batch_size):
            table = columns.make_columns(file, frame[start : start + schema.batch_size], file.kinds)
            data = {j: _parse_feature(table[i], j, schema, notes) for j, i in enumerate(indices)}
            features = columns.make_dataframe(data).set_axis(feature_names, axis=1)
            is_array = schema.names is None and not schema.categories
            yield features.to_numpy() if is_array else features, [table[index] for index in extra]
    notes["blank line(s) have no prediction."] += file.blank_line_count


def read_batches(
    path: Path, schema: Schema, options: ReadOptions, keep: Sequence[str], notes: Counter[str]
) -> Iterator[RowBatch]:
    """Stream a file of any length. ``notes`` counts imputed cells, unseen categories and so on."""
    options = options._replace(missing=options.missing.union(schema.record.missing))
    with open_file(path, options, schema.names or (), limit_size=False) as file:
        yield from _read_batches(file, schema, keep, (), notes)


def format_notes(notes: Counter[str]) -> list[str]:
    return [f"{count:,} {note}" for note, count in notes.items() if count]


def _parse_test_targets(column: Column, training: Table) -> np.ndarray:
    if (target := training.target).task == REGRESSION:
        return column.require_numbers()
    indices = find_indices(column.text.values, names := list(target.class_names))[column.text.codes]
    column.reject_rows(indices < 0, f"but the training classes are {format_names(names)}.")
    return np.unique(target.values)[indices]


def read_test_table(path: Path, training: Table, options: ReadOptions) -> Table:
    """Read labelled rows with the columns and classes of ``training``."""
    schema, roles, notes = get_table_schema(training), training.roles, Counter[str]()
    # A class such as "NA" is a class in any file.
    has_marker_class = not options.number_format.missing.isdisjoint(training.target.class_names)
    batches, row_count = list[tuple[Any, np.ndarray, np.ndarray]](), 0
    with open_file(path, options, schema.names or (), limit_size=True) as file:
        names = getattr(file, "names", [])
        # LIBSVM text has no name for its target, and ARFF's weights are optional.
        target = roles.target or next((n for n in names if n.casefold() in TARGET_NAMES), "label")
        weight = roles.weight
        if weight in (None, source.INSTANCE_WEIGHT):
            weight = source.INSTANCE_WEIGHT if source.INSTANCE_WEIGHT in names else None
        labeled = [target, weight] if weight else [target]
        for features, (labels, *weights) in _read_batches(file, schema, (), labeled, notes):
            width = features.nnz // features.shape[0] if issparse(features) else schema.width
            source.require_table_size(row_count + features.shape[0], width, options.memory_limit)
            labels = replace(labels, kind=Kind.VERBATIM) if has_marker_class else labels
            is_labeled = ~find_missing_targets(labels)
            notes["row(s) with no target were dropped."] += int((~is_labeled).sum())
            y = _parse_test_targets(labels[is_labeled], training)
            row_weights = parse_weights(weights[0][is_labeled]) if weight else np.ones(len(y))
            batches.append((features[is_labeled], y, row_weights))
            row_count += len(y)
        if not row_count:
            raise InputError("the file has no rows with a target.")
    all_features, all_targets, all_weights = zip(*batches, strict=True)
    return Table(
        stack_rows(all_features) if schema.names is None else pd.concat(all_features),
        training.target._replace(values=np.concatenate(all_targets)),
        weights=np.concatenate(all_weights) if weight else None,
        notes=[f"In {path}, {note}" for note in format_notes(notes)],
    )
