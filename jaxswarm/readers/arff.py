"""Weka's ARFF, as https://waikato.github.io/weka-wiki/formats_and_processing/arff_stable/ has it.

SciPy's reader lacks string attributes, sparse rows, instance weights and streaming.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path

lazy import pandas as pd

from jaxswarm.preprocessing.columns import normalize_cell
from jaxswarm.readers.source import INSTANCE_WEIGHT, Kind, ReadOptions, TableSource
from jaxswarm.readers.text import open_text
from jaxswarm.runtime.errors import InputError

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_WORD = r"[^\s,{}%]+"
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}}]|{_WORD}")
# Between commas, many writers leave a value with spaces unquoted.
_PHRASE_TOKEN = re.compile(rf"{_TOKEN.pattern}(?: +{_WORD})*")
_FIRST_COMMA = re.compile(rf"(?:{_QUOTED}|[^,%{{])*+,")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w+)(.*)")
_KINDS = {"{": Kind.CATEGORY, "string": Kind.TEXT, "date": Kind.DATE, "relational": Kind.NESTED}
_KINDS |= dict.fromkeys(["numeric", "integer", "real"], Kind.NUMBER)
_TOKENS_PER_BLOCK = 2**18
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def looks_like_arff(head: list[str]) -> bool:
    """Also true if ``head`` consists of ARFF comments."""
    lines = [text for line in head if (text := line.strip().lower())]
    first = next((line for line in lines if not line.startswith("%")), None)
    return first.startswith(("@relation", "@attribute")) if first else len(lines) > 1


def _split_tokens(text: str) -> list[str]:
    """Braces and values, with their quotes but without the comment."""
    tokens = (_PHRASE_TOKEN if _FIRST_COMMA.match(text) else _TOKEN).findall(text)
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def _unquote(token: str) -> str:
    if re.fullmatch(_QUOTED, token):
        token = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])
    return normalize_cell(token)


class ArffSource(TableSource):
    location_unit = "line"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options, self.names = path, options, []
        self.declared_values: dict[int, list[str]] = {}
        kinds, is_nested, has_weights = dict[int, Kind](), False, False
        lines = self._read_lines(1)
        for line_number, line in lines:
            if (keyword := line.split()[0].lower()).startswith("@data"):
                break
            if is_nested or keyword == "@relation":
                is_nested = is_nested and keyword != "@end"
                continue
            if not (match := _ATTRIBUTE.match(line)) or match[2].lower() not in _KINDS:
                raise InputError(f"line {line_number} is not an ARFF attribute: {line[:60]!r}.")
            kind = kinds[len(self.names)] = _KINDS[match[2].lower()]
            if kind is Kind.CATEGORY:
                self.declared_values[len(self.names)] = _split_tokens(match[3])[:-1]
            self.names.append(_unquote(match[1]))
            is_nested = kind is Kind.NESTED
        else:
            raise InputError("the file has an ARFF header, but no @data line.")
        self.kinds, self.first_data_line = kinds, line_number + 1
        # What a sparse row omits is 0 or, for a nominal attribute, its first value.
        self.defaults = [[*self.declared_values.get(index, ()), "0"][0] for index in kinds]
        for _, line in lines:
            self.row_count += 1
            has_weights = has_weights or ("{" in line[1:] and "{" in _split_tokens(line)[1:])
        if has_weights:
            self.weight_index, self.names = len(self.names), [*self.names, INSTANCE_WEIGHT]

    def _read_lines(self, first_line: int) -> Iterator[tuple[int, str]]:
        """The lines that are neither blank nor comments, with their numbers."""
        with open_text(self.path, self.options, first_line) as reader:
            for start, text in reader.read_blocks():
                lines = enumerate(map(str.strip, text.split("\n")), start)
                yield from ((n, line) for n, line in lines if line[:1] not in "%\x1a")

    def _parse_row(self, line_number: int, line: str) -> list[str]:
        """A token for each attribute, and then the weight."""
        tokens, weight, width = _split_tokens(line), "1", len(self.defaults)
        if tokens[-3:-2] == ["{"] and tokens[-1] == "}":
            tokens, weight = tokens[:-3], tokens[-2]
        if tokens[:1] == ["{"]:
            indices, values, tokens = tokens[1:-1:2], tokens[2:-1:2], self.defaults.copy()
            is_valid = all(index.isdecimal() and int(index) < width for index in indices)
            if not (is_valid and len(set(indices)) == len(values) == len(indices) and "}" in line):
                raise InputError(f"line {line_number} is not a valid sparse row: {line[:60]!r}.")
            for index, value in zip(indices, values, strict=True):
                tokens[int(index)] = value
        if len(tokens) != width:
            raise InputError(f"line {line_number} has {len(tokens)} value(s); expected {width}.")
        return [*tokens, weight]

    def _convert_tokens(self, index: int, tokens: pd.Series, is_verbatim: bool) -> pd.Series:
        if self.kinds.get(index, Kind.NUMBER) is Kind.NUMBER and not is_verbatim:
            with suppress(ValueError):  # the caller names the cell
                return tokens.mask(tokens == "?").astype(float)
        values = {token: _unquote(token) for token in tokens.unique() if token != "?"}
        if declared := self.declared_values.get(index):
            allowed = self.options.missing.union(map(_unquote, declared))
            if token := next((token for token in values if values[token] not in allowed), None):
                raise InputError(
                    f"line {(tokens == token).idxmax()}, column {self.names[index]!r} holds "
                    f"{token[:40]!r}, which its @attribute line does not declare."
                )
        return tokens.map(values)

    def read_frames(self, indices: list[int], verbatim: Collection[int]) -> Iterator[pd.DataFrame]:
        size = max(_TOKENS_PER_BLOCK // len(self.names), 256)
        for lines in batched(self._read_lines(self.first_data_line), size, strict=False):
            rows = pd.DataFrame(
                [self._parse_row(*line) for line in lines], list(dict(lines)), dtype=object
            )
            yield pd.DataFrame(
                {i: self._convert_tokens(i, rows[i], i in verbatim) for i in indices}
            )
