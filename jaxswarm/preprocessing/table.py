"""`TableEncoder`: one-hot encoding and imputation of a DataFrame."""

import warnings
from collections.abc import Hashable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data
lazy import pandas as pd

from jaxswarm.preprocessing import columns
from jaxswarm.preprocessing.arrays import MatrixLike, densify, is_dataframe
from jaxswarm.preprocessing.columns import FactorizedColumn, factorize_cells
from jaxswarm.preprocessing.frames import convert_to_pandas
from jaxswarm.runtime.errors import DiagnosisWarning, ErrorCode, InputError
from jaxswarm.svm.pairwise import MAX_DENSE_CELLS

# An alias is evaluated lazily; scikit-learn would otherwise import pandas with `fit`'s signature.
type DataFrame = pd.DataFrame

MAX_CATEGORIES = 1000


def _describe_non_numeric(name: Hashable, column: FactorizedColumn, row: int) -> str:
    cell = column.values[column.codes[row]]
    return f"Column {name!r} is numeric, but row {row} holds {cell[:40]!r}. Correct the cell"


def _find_categories(name: Hashable, series: pd.Series) -> FactorizedColumn | None:
    """Return None if all cells parse as numbers, and no categories for dates."""
    if series.dtype.kind in "cmM":
        raise InputError(f"Column {name!r} has dtype {series.dtype}. Convert it to real numbers.")
    column = factorize_cells(series.array)
    if not isinstance(series.dtype, pd.CategoricalDtype):
        if not isinstance(row := columns.parse_numbers(column := column.replace_missing()), int):
            return None
        remedy = "or use astype('category')."
        if columns.looks_like_dates(column):
            message = (
                f"Column {name!r} holds dates, and is left out. Convert it to numbers, {remedy}"
            )
            warnings.warn(message, DiagnosisWarning, stacklevel=3)
            return FactorizedColumn(np.zeros(0, int), [])
        if columns.looks_numeric(column):
            raise InputError(f"{_describe_non_numeric(name, column, row)}, {remedy}")
        if columns.is_mostly_unique(column):
            raise InputError(f"Column {name!r} looks like an identifier. Drop it, {remedy}")
    if len(column.values) > MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {len(column.values):,} categories; the limit is "
            f"{MAX_CATEGORIES:,}. Drop it, or merge the rare ones.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return column


def _has_numeric_dtype(table: pd.DataFrame) -> np.ndarray:
    return np.array([dtype.kind in "biuf" for dtype in table.dtypes], bool)


def mask_markers(table: pd.DataFrame, markers: list[str], verbatim: list[str]) -> pd.DataFrame:
    """Replace ``markers``, as text or as numbers, with NaN, except in the columns ``verbatim``."""
    is_marker = table.isin([*markers, *columns.parse_numeric_markers(markers)])
    return table.mask(is_marker & ~table.columns.isin(verbatim))


class TableEncoder(TransformerMixin, BaseEstimator):
    """One-hot encode the text columns of a DataFrame, and impute its missing values.

    A missing number becomes the column's median. A missing category is a category of its own if
    it occurs in training, and otherwise the most frequent one. An unseen category is all zeros.
    In a column of dtype ``category`` only NaN is missing; in other text, so are "NA" and the like.

    Attributes
    ----------
    categories_ : dict of int to list of str
        The sorted categories of each text column, by column index; "" is the missing value.
    fill_ : ndarray of shape (n_features_in_,)
        Each column's imputed number, or the index of its imputed category.

    Examples
    --------
    >>> table = pd.DataFrame({"dose": [1, None, 3], "site": ["a", "b", "a"]})
    >>> TableEncoder().fit(table).transform(table).tolist()
    [[1.0, 1.0, 0.0], [2.0, 0.0, 1.0], [3.0, 1.0, 0.0]]
    """

    def fit(
        self, X: DataFrame, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn the categories and medians of ``X``, except rows whose ``sample_weight`` is 0."""
        validate_data(self, X := convert_to_pandas(X), skip_check_array=True)
        if (weights := np.asarray(sample_weight)).shape == (len(X),) and not weights.all():
            X = X[weights != 0]
        self.categories_: dict[int, list[str]] = {}
        self.fill_ = np.zeros(X.shape[1])
        for index in np.flatnonzero(~_has_numeric_dtype(X)).tolist():
            if (column := _find_categories(X.columns[index], X.iloc[:, index])) is None:
                continue
            categories = self.categories_[index] = sorted(column.values)
            if categories:
                most_frequent = min(zip(-column.counts, column.values, strict=True))[1]
                self.fill_[index] = categories.index(most_frequent) if categories[0] else 0
        is_missing = np.isnan(numbers := self._parse_numeric_columns(X))
        if len(X):
            numbers = np.where(is_missing.all(axis=0), 0.0, numbers)
            median = np.nanmedian if is_missing.any() else np.median
            self.fill_[self.numeric_mask] = median(numbers, axis=0)
        return self

    @property
    def numeric_mask(self) -> np.ndarray:
        """Whether each input column holds numbers."""
        mask = np.ones(len(self.fill_), bool)
        mask[list(self.categories_)] = False
        return mask

    @property
    def widths(self) -> np.ndarray:
        """The number of output columns of each input column."""
        widths = np.ones(len(self.fill_), int)
        widths[list(self.categories_)] = list(map(len, self.categories_.values()))
        return widths

    def _parse_numeric_columns(self, table: pd.DataFrame) -> np.ndarray:
        table = table.iloc[:, self.numeric_mask] if self.categories_ else table
        if (is_numeric := _has_numeric_dtype(table)).all():
            numbers = table.to_numpy(float, na_value=np.nan)
        else:
            numbers = np.empty(table.shape)
            numbers[:, is_numeric] = table.iloc[:, is_numeric].to_numpy(float, na_value=np.nan)
            for index in np.flatnonzero(~is_numeric).tolist():
                column = factorize_cells(table.iloc[:, index].array)
                if isinstance(parsed := columns.parse_numbers(column), int):
                    name = table.columns[index]
                    raise InputError(f"{_describe_non_numeric(name, column, parsed)}.")
                numbers[:, index] = parsed
        if np.isinf(numbers).any():
            row, index = np.argwhere(np.isinf(numbers))[0].tolist()
            raise InputError(f"Column {table.columns[index]!r} is infinite in row {row}.")
        return numbers

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Encode ``X``, which has the training columns, as an array of ``widths.sum()`` columns."""
        check_is_fitted(self)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self.transform_unchecked(X)

    def transform_unchecked(self, X: MatrixLike) -> np.ndarray:
        """`transform`, without validating the column names."""
        table = convert_to_pandas(X) if is_dataframe(X) else pd.DataFrame(np.asarray(densify(X)))
        numbers, is_numeric = self._parse_numeric_columns(table), self.numeric_mask
        numbers = np.where(np.isnan(numbers), self.fill_[is_numeric], numbers)
        if not self.categories_:
            return numbers
        widths = self.widths
        if len(table) * widths.sum() > MAX_DENSE_CELLS:
            raise InputError(
                f"One-hot encoding gives {len(table):,} rows × {widths.sum():,} columns; the limit "
                f"is {MAX_DENSE_CELLS:,} cells. Column {table.columns[widths.argmax()]!r} has the "
                "most categories.",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        encoded, offsets = np.zeros((len(table), widths.sum())), np.cumsum(widths) - widths
        encoded[:, offsets[is_numeric]] = numbers
        for index, categories in self.categories_.items():
            if not categories:
                continue
            codes = self.find_codes(index, table.iloc[:, index].array)
            (rows,) = np.nonzero(codes >= 0)
            encoded[rows, offsets[index] + codes[rows]] = 1
        return encoded

    def find_codes(self, index: int, cells: ArrayLike) -> np.ndarray:
        """Each cell's index in the categories of column ``index``; −1 for an unseen one."""
        categories = self.categories_[index]
        markers = columns.MISSING_MARKERS.difference(categories)
        column = factorize_cells(cells).replace_missing(markers)
        codes = columns.find_indices(column.values, categories)
        codes[(codes < 0) & [not value for value in column.values]] = self.fill_[index]
        return codes[column.codes]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the output columns' names. A one-hot column is named ``column=category``."""
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(len(self.fill_))])
        groups = (
            [f"{name}={c}" for c in self.categories_[index]]
            if index in self.categories_
            else [name]
            for index, name in enumerate(names)
        )
        return np.array([name for group in groups for name in group], object)
