"""Parsing and validating the values of options."""

import math
import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from jaxswarm.cli.options import FileOptions
from jaxswarm.formats.atomic import require_writable
from jaxswarm.preprocessing.columns import find_indices, normalize_cell
from jaxswarm.readers.source import ReadOptions, format_names
from jaxswarm.readers.targets import Target
from jaxswarm.runtime.errors import ErrorCode, InputError


def make_option_error(flag: str, expected: str, value: object) -> InputError:
    return InputError(f"{flag} must be {expected}; got {value!r}.", flag)


def parse_range(flag: str, text: str) -> tuple[float, float]:
    """Parse "LOW:HIGH" or one fixed number. A number may be a power, such as 2^-5."""

    def parse_bound(bound: str) -> float:
        base, is_power, exponent = bound.partition("^")
        value = math.pow(float(base), float(exponent)) if is_power else float(base)
        return int(value) if flag == "--degree" and value.is_integer() else value

    low, is_range, high = text.partition(":")
    try:
        return parse_bound(low), parse_bound(high if is_range else low)
    except (ValueError, OverflowError) as error:
        expected = "a number or a range LOW:HIGH, such as 0.1:100 or 2^-5:2^15"
        raise make_option_error(flag, expected, text) from error


def parse_label(flag: str, text: str, target: Target) -> Any:
    classes = np.unique(target.values).tolist()
    for names in (list(target.class_names), list(map(str, classes))):
        if (index := find_indices([normalize_cell(text)], names)[0]) >= 0:
            return classes[index]
    class_names = format_names(target.class_names)
    raise InputError(f"{flag} names {text!r}, but the classes are {class_names}.", flag)


def parse_class_weight(text: str | None, target: Target) -> Any:
    if text is None or text in ("balanced", "tune"):
        return text
    flag, pairs = "--class-weight", re.findall(r"(.+?)=(\d*\.?\d+(?:e-?\d+)?)(?:,|$)", text)
    if pairs and ",".join(map("=".join, pairs)) == text:
        return {parse_label(flag, name, target): float(weight) for name, weight in pairs}
    if ":" not in text:
        raise make_option_error(flag, "balanced, tune, LOW:HIGH or LABEL=2,LABEL=1", text)
    return parse_range(flag, text)


def parse_read_options(options: FileOptions) -> ReadOptions:
    separator = {"tab": "\t", r"\t": "\t"}.get(options.separator or "", options.separator)
    if separator is not None and not re.fullmatch(r"[\t !#-~]", separator):
        raise make_option_error("--separator", "tab or one ASCII character, not a quote", separator)
    if options.decimal not in (None, ".", ","):
        raise make_option_error("--decimal", "a point or a comma", options.decimal)
    if len(options.thousands) > 1 or options.thousands == options.decimal:
        raise make_option_error("--thousands", "one character, not --decimal", options.thousands)
    try:
        "".encode(encoding := options.encoding or ReadOptions().encoding)
    except LookupError as error:
        expected = "a codec, such as cp1252 or utf-16"
        raise make_option_error("--encoding", expected, options.encoding) from error
    spans = [span.strip().split("-") for span in (options.skip_lines or "").split(",") if span]
    if not all(len(bounds) <= 2 and all(map(str.isdecimal, bounds)) for bounds in spans):
        raise make_option_error("--skip-lines", "line numbers, such as 1-3,150", options.skip_lines)
    return ReadOptions(
        encoding=encoding,
        separator=separator,
        decimal=options.decimal,
        thousands=options.thousands,
        missing=frozenset(map(normalize_cell, options.missing or ())),
        has_header=not options.no_header,
        skip_lines=[range(int(bounds[0]), int(bounds[-1]) + 1) for bounds in spans],
        sheet=options.sheet,
    )


def validate_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Each output must be writable, and must not overwrite an input or another output."""
    for path in (paths := list(filter(None, outputs))):
        require_writable(path)
    files = [path for path in paths if path.is_file() or not path.exists()]
    for path, other in product(files, [*files, *filter(None, inputs)]):
        is_same_file = os.path.exists(path) and os.path.exists(other) and path.samefile(other)
        if path is not other and (is_same_file or path.resolve() == other.resolve()):
            message = f"Cannot write {path}: it is also an input or another output of the command."
            raise InputError(message, code=ErrorCode.FILE_ERROR)
