"""A Parquet file or partitioned directory, read by pyarrow."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from jaxswarm.preprocessing.columns import normalize_cell
from jaxswarm.readers.source import (
    CELLS_PER_BLOCK,
    Kind,
    ReadOptions,
    TableSource,
    require_table_size,
)
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.runtime.extras import import_extra

SUFFIXES = (".parquet", ".pq")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(f"invalid Parquet file: {error}", code=ErrorCode.FILE_ERROR) from error


def _is_number(dtype: Any) -> bool:
    types = pa.types
    return types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype)


def _get_kind(field: Any) -> Kind:
    dtype = getattr(field.type, "storage_type", field.type)
    if _is_number(dtype) or pa.types.is_duration(dtype):
        # pandas registers its period type only once it has been used.
        return Kind.DATE if "pandas.period" in f"{field.type}{field.metadata}" else Kind.NUMBER
    if pa.types.is_dictionary(dtype):
        return Kind.CATEGORY
    if pa.types.is_nested(dtype):
        is_vector = hasattr(dtype, "value_type") and _is_number(dtype.value_type)
        return Kind.NUMERIC_FEATURE if is_vector else Kind.NESTED
    return Kind.DATE if pa.types.is_temporal(dtype) else Kind.TEXT


def _convert_array(array: Any) -> Any:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_floating(array.type) or pa.types.is_decimal(array.type):
        return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if hasattr(array, "storage") or pa.types.is_nested(array.type):  # such as UUIDs
        array = pa.array([None if v is None else str(v) for v in array.to_pylist()], pa.string())
    return pd.arrays.ArrowExtensionArray(array)


def _convert_vectors(array: Any, name: str, length: int, rows: range) -> np.ndarray:
    """(length, rows). A null list is a row of missing values."""
    array = getattr(array, "storage", array)
    lengths = array.value_lengths().fill_null(length).to_numpy()
    if (is_ragged := lengths != length).any():
        raise InputError(
            f"row {rows[is_ragged.argmax()]}, column {name!r} holds a list of "
            f"{lengths[is_ragged][0]} value(s); expected {length}. Use --ignore {name!r}."
        )
    vectors = np.full((length, len(rows)), np.nan)
    numbers = array.flatten().cast(pa.float64(), safe=False)
    vectors.T[np.asarray(array.is_valid())] = np.asarray(numbers).reshape(-1, length)
    return vectors


class ParquetSource(TableSource):
    @_translate_errors()
    def __init__(self, path: Path, options: ReadOptions) -> None:
        module = import_extra("pyarrow.dataset", "parquet", "reading Parquet")
        self.dataset = dataset = module.dataset(path, format="parquet", partitioning="hive")
        self.options, self.row_count, self.names = options, dataset.count_rows(), []
        self.kinds: dict[int, Kind] = {}
        self.spans: dict[str, range] = {}  # each field's column indices
        index_fields = (dataset.schema.pandas_metadata or {}).get("index_columns", ())
        for field in dataset.schema:
            kind = Kind.INDEX if field.name in index_fields else _get_kind(field)
            # pandas stores an unnamed index as "__index_level_0__".
            names = ["" if field.name.startswith("__index_level_") else normalize_cell(field.name)]
            if kind is Kind.NUMERIC_FEATURE:
                is_valid = module.field(field.name).is_valid()
                first = dataset.head(1, columns=[field.name], filter=is_valid, batch_size=64)[0]
                require_table_size(1, length := sum(map(len, first.to_pylist())))
                names = [f"{names[0]}[{position}]" for position in range(length)] or names
                kind = kind if length else Kind.NESTED
            self.spans[field.name] = range(len(self.names), len(self.names) + len(names))
            self.kinds |= dict.fromkeys(self.spans[field.name], kind)
            self.names += names

    def read_frames(self, indices: list[int], verbatim: Collection[int]) -> Iterator[pd.DataFrame]:
        requested, rows = set(indices), range(1)
        spans = {name: span for name, span in self.spans.items() if not requested.isdisjoint(span)}
        size = max(CELLS_PER_BLOCK // len(self.names), 256)
        options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
        with _translate_errors():
            batches = self.dataset.to_batches(list(spans), batch_size=size, **options)
            for batch in filter(len, batches):
                rows, columns = range(rows.stop, rows.stop + len(batch)), dict[int, Any]()
                for name, span in spans.items():
                    if self.kinds[span.start] is Kind.NUMERIC_FEATURE:
                        vectors = _convert_vectors(batch[name], name, len(span), rows)
                        columns.update(zip(span, vectors, strict=True))
                    else:
                        columns[span.start] = _convert_array(batch[name])
                yield pd.DataFrame({index: columns[index] for index in indices}, rows, copy=False)
