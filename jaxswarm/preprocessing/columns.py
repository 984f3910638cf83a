"""Parsing a column's cells as numbers, categories or missing values."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
lazy import pandas as pd

# Not "none", which is a category in many files.
MISSING_MARKERS = frozenset(
    ["", "?", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "Null", "null"]
)
_MIN_IDENTIFIER_ROWS = 20  # in fewer rows, real categories may each occur only once or twice
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\u200b\u2060\ufeff"
PLAIN_PUNCTUATION = str.maketrans("‘’“”‐–—", "''\"\"---")
_BOOLEANS = {"true": 1.0, "false": 0.0}
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# With a currency, a comparison, another locale's separators, an uncertainty or a unit. Not a date.
_FORMATTED_NUMBER = re.compile(
    r"""(?!\d\d?\.\d\d?\.\d+$)([A-Z]{3} |[A-Z]+\$|Rs\.?)?[-+−(<>≤≥~='"$€£¥₹\s]*\d+([.,'’\s]\d+)*"""
    r"([eEdD][-+]?\d+)?(\s*(±|\+/-)\s*[\d.,]+)?([^\d_]{1,12}((?<=m)[23])?)?"
)
_MONTH = (
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)([a-z]{0,3}(ary|ber)|ch|il|e|y|ust|t)?\.?"
)
_DAY, _TIME = (
    r"[0-3]?\d(st|nd|rd|th)?",
    r"\d\d?:[0-5]\d(:[\d.]+)?\s?([ap]m)?(\s?(z|utc|[-+][\d:]+))?",
)
_DATE = re.compile(
    rf"""([a-z]+,\ )?(
        (19|20)\d\d([-/][01]\d|[-/.][01]?\d[-/.]{_DAY})     # 2024-01, 2024-01-31
        | {_DAY}([-/]{_DAY}[-/](19|20)?|\.{_DAY}\.(19|20))\d\d  # 1/31/24, 31.1.2024
        | [0-3]\d\.[01]\d\.\d\d                              # 31.01.24
        | ({_DAY}[-.\s]*{_MONTH}|{_MONTH}(\ {_DAY})?)[-,\s]*(19|20)?\d\d  # 31 Jan 2024, Jan-24
    )([,\sT]+{_TIME})? | {_TIME}""",
    re.IGNORECASE | re.VERBOSE,
)
# Word separators, a final period, and the zeros of "1.0".
_IGNORED_CHARACTERS = re.compile(r"(?<=\w)[\s_.-]+(?=[^\W\d])|[\s_]+|(?<=\w)\.$|(?<=\d)\.0+$")
# A letter, a genotype such as "AaBb" or a rating such as "Aaa".
_CASE_SENSITIVE_CODE = re.compile(r"(\w|((\w)/?\3)+\3?)", re.IGNORECASE)


class NumberFormat(NamedTuple):
    decimal: str = "."
    thousands: str = ""
    missing: frozenset[str] = MISSING_MARKERS


DEFAULT_FORMAT = NumberFormat()


@dataclass(frozen=True, eq=False)
class FactorizedColumn:
    """A string column: row i holds ``values[codes[i]]``. The values are unique, and all occur."""

    codes: np.ndarray
    values: list[str]

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    def rename_values(self, names: list[str]) -> Self:
        """Values that get the same name are merged."""
        if names == self.values and len(set(names)) == len(names):
            return self
        new_codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
        if len(new_codes) == len(names):
            return type(self)(self.codes, names)
        return type(self)(np.array([new_codes[n] for n in names])[self.codes], list(new_codes))

    def replace_missing(self, markers: frozenset[str] = MISSING_MARKERS) -> Self:
        """Replace each of ``markers`` with the empty string."""
        return self.rename_values(["" if value in markers else value for value in self.values])


def normalize_cell(cell: Any) -> str:
    """Convert to an NFC string, without outer whitespace or zero-width characters."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", str(cell)).strip(PADDING)


def normalize_name(name: str) -> str:
    """Equal for names that differ only in case, character width, typography or word separators."""
    name = unicodedata.normalize("NFKC", name).translate(PLAIN_PUNCTUATION)
    return _IGNORED_CHARACTERS.sub("", name.casefold())


def factorize_cells(cells: Any) -> FactorizedColumn:
    """``cells`` is a NumPy or pandas array of any dtype."""
    codes, uniques = pd.factorize(cells) if isinstance(cells, np.ndarray) else cells.factorize()
    values = list(map(normalize_cell, uniques.tolist()))
    if len(codes) and codes.min() < 0:
        codes, values = np.where(codes < 0, len(values), codes), [*values, ""]
    return FactorizedColumn(codes, values).rename_values(values)


def parse_number(cell: str, number_format: NumberFormat = DEFAULT_FORMAT) -> float | None:
    """Return NaN for a missing cell, and None for a non-numeric one."""
    if cell in number_format.missing:
        return math.nan
    if thousands := number_format.thousands:
        separator = r"\s" if thousands.isspace() else re.escape(thousands)
        cell = re.sub(rf"(?<=\d){separator}(?=\d{{3}}(?!\d))", "", cell)
    if number_format.decimal == ",":
        cell = cell.replace(".", "!").replace(",", ".")
    cell = cell.replace("−", "-").replace("．", ".")
    return float(cell) if _PLAIN_NUMBER.fullmatch(cell) else _BOOLEANS.get(cell.lower())


def parse_numbers(
    column: FactorizedColumn, number_format: NumberFormat = DEFAULT_FORMAT
) -> np.ndarray | int:
    """Return the column's numbers, or the index of a non-numeric row."""
    numbers: list[float] = []
    for value in column.values:
        if (number := parse_number(value, number_format)) is None:
            return int(np.argmax(column.codes == len(numbers)))
        numbers.append(number)
    return np.array(numbers, float)[column.codes]


def parse_numeric_markers(markers: Iterable[str]) -> list[float]:
    """The missing-value markers that are numbers, such as -999."""
    return [float(marker) for marker in markers if _PLAIN_NUMBER.fullmatch(marker)]


def is_mostly_unique(column: FactorizedColumn) -> bool:
    counts = column.counts[[value not in MISSING_MARKERS for value in column.values]]
    return bool(counts.sum() >= _MIN_IDENTIFIER_ROWS and len(counts) > 0.8 * counts.sum())


def looks_like_dates(column: FactorizedColumn) -> bool:
    """Whether most of the distinct values are dates or times of day."""
    values = [value for value in column.values[:100] if value not in MISSING_MARKERS]
    return 2 * sum(_DATE.fullmatch(value) is not None for value in values) > len(values)


def looks_numeric(column: FactorizedColumn, number_format: NumberFormat = DEFAULT_FORMAT) -> bool:
    """Whether a column with non-numeric cells holds malformed numbers, and not categories."""
    codes, values = np.argsort(-column.counts, kind="stable")[:1000].tolist(), column.values
    counts = {values[i]: column.counts[i] for i in codes if values[i] not in number_format.missing}
    number_count = sum(n for v, n in counts.items() if parse_number(v, number_format) is not None)
    formatted = [value for value in counts if _FORMATTED_NUMBER.fullmatch(value)]
    affixes = Counter(re.sub(r"[-+\d.,\s]", "", value) for value in formatted)
    # Among numbers, a dash or a dot is a missing value.
    has_no_words = number_count and all(v in formatted or not re.search(r"\w", v) for v in counts)
    if 2 * number_count >= sum(counts.values()) or (has_no_words and affixes[""] > 1):
        return True
    has_fractions = any(re.search(r"\d[.,]\d", value) for value in formatted)
    has_common_unit = max(affixes.values(), default=0) >= max(3, len(formatted) / 2)
    return 2 * len(formatted) > len(counts) and (has_fractions or has_common_unit)


def find_canonical_spellings(column: FactorizedColumn) -> dict[str, str]:
    """Map each variant of a value, such as "male." of "Male", to its most frequent spelling."""
    canonical: dict[str, str] = {}
    values = [column.values[code] for code in np.argsort(-column.counts, kind="stable").tolist()]
    pairs = ((value, canonical.setdefault(normalize_name(value), value)) for value in values)
    is_code = _CASE_SENSITIVE_CODE.fullmatch
    return dict(pair for pair in pairs if pair[0] != pair[1] and not all(map(is_code, pair)))


def _make_match_key(name: str) -> float | str:
    """A key that survives pandas' type inference, which reads "01" as 1 and "None" as missing."""
    if _PLAIN_NUMBER.fullmatch(name) and abs(float(name)) < 1e15:
        return float(name)
    name = re.sub(r"^b'(.*)'$", r"\1", name)  # a byte string, in model format 1
    return "" if name == "None" else normalize_name(name)


def find_indices(values: list[str], names: list[str]) -> np.ndarray:
    """Each value's index in ``names``: the exact match, else the only normalised one, else −1."""
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = np.array([index_by_name.get(value, -1) for value in values], int)
    if len(unmatched := np.flatnonzero(indices < 0)):
        index_by_key: dict[float | str, int] = {}
        for index, name in enumerate(names):
            for key in {_make_match_key(name), normalize_name(name)}:
                index_by_key[key] = -1 if key in index_by_key else index
        indices[unmatched] = [index_by_key.get(_make_match_key(values[i]), -1) for i in unmatched]
    return indices
