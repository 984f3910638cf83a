"""Conversions of the DataFrames that narwhals supports, such as those of Polars."""

from typing import Any

lazy import narwhals.stable.v2 as nw
lazy import pandas as pd


def _convert_column(series: nw.Series[Any]) -> Any:
    if series.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(series.cast(nw.String).to_numpy())
    if series.dtype.is_nested():
        return pd.Series(series.to_list(), dtype=object)
    if series.dtype.is_decimal() or series.dtype in (nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    return series.to_numpy()


def convert_to_pandas(table: Any) -> pd.DataFrame:
    """Column by column, because Polars' own conversion needs pyarrow."""
    if isinstance(table, pd.DataFrame):
        return table
    frame = nw.from_native(table, eager_only=True)
    return pd.DataFrame({series.name: _convert_column(series) for series in frame.iter_columns()})


def split_columns(table: Any) -> list[Any]:
    """Each column, as a series of the table's own library."""
    if isinstance(table, pd.DataFrame):
        return [series for _, series in table.items()]
    return [series.to_native() for series in nw.from_native(table, eager_only=True).iter_columns()]


def replace_column(table: Any, index: int, source: Any) -> Any:
    """``table`` with column ``index`` of ``source``. It may modify ``table``."""
    if isinstance(table, pd.DataFrame):
        table.isetitem(index, source.iloc[:, index].array)
        return table
    column = nw.from_native(source, eager_only=True)[:, index]
    return nw.from_native(table, eager_only=True).with_columns(column).to_native()
