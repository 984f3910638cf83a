"""From the graph's inputs to encoded, imputed and scaled features."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from jaxswarm.estimators.fitted_model import FittedModel
from jaxswarm.formats.onnx_graph import GraphBuilder
from jaxswarm.preprocessing import columns
from jaxswarm.preprocessing.arrays import MAX_MAGNITUDE
from jaxswarm.preprocessing.table import TableEncoder

_PADDING = "[" + columns.PADDING.replace("\0", r"\x00") + "]*"


def get_column_names(estimator: Any) -> list[str] | None:
    """None if the graph takes one matrix, and not an input for each column."""
    if hasattr(estimator, "feature_names_in_"):
        return estimator.feature_names_in_.tolist()
    encoder = estimator.model_.encoder
    has_categories = encoder is not None and encoder.categories_
    return [f"x{i}" for i in range(estimator.n_features_in_)] if has_categories else None


def make_input_names(column_names: Sequence[str], output_names: Collection[str]) -> list[str]:
    """ONNX forbids an empty name, and one that an output has. Such a name gets underscores."""
    names, used = list(column_names), {"", *column_names, *output_names}
    for index, name in enumerate(column_names):
        while (not name or name in output_names) and names[index] in used:
            names[index] += "_"
    return names


def _make_character_class(character: str) -> str:
    """``character`` and its typographic variants."""
    variants = (chr(k) for k, plain in columns.PLAIN_PUNCTUATION.items() if plain == ord(character))
    return f"[{re.escape(character)}{''.join(variants)}]"


def _make_category_pattern(index: int, categories: list[str]) -> str:
    """A regular expression for the spellings that `find_indices` maps to ``index``."""
    literal, key = re.escape(categories[index]), columns.normalize_name(categories[index])
    # The space prevents an exact match, so this tests whether the normalised name is unique.
    if not key or columns.find_indices([f" {categories[index]}"], categories)[0] != index:
        return literal
    pattern = _make_character_class(key[0])
    for previous, character in pairwise(key):
        is_word_break = previous.isalnum() and character.isalpha()
        pattern += (r"[\s_.-]*" if is_word_break else r"[\s_]*") + _make_character_class(character)
    suffix = r"(?:\.0*)?" if key[-1].isdecimal() else r"\.?" * key[-1].isalnum()
    return f"(?i:(?:{literal}|{pattern}){suffix})"


def _encode_categories(
    graph: GraphBuilder, cells: str, encoder: TableEncoder, index: int, markers: Collection[str]
) -> str:
    """(n, categories) from the strings ``cells`` (n, 1) of column ``index``."""

    def match_cells(pattern: str) -> str:
        return graph.apply("RegexFullMatch", cells, pattern=f"{_PADDING}(?:{pattern}){_PADDING}")

    categories = encoder.categories_[index]
    patterns = [_make_category_pattern(i, categories) for i in range(len(categories))]
    one_hot = graph.cast(graph.apply("Concat", *map(match_cells, patterns), axis=1), float)
    markers = sorted({"", *markers, *columns.MISSING_MARKERS.difference(categories)})
    # The encoder has its own rules for a missing value, and for "None", which pandas reads as one.
    for cell, pattern in {"None": "None", "": "|".join(map(re.escape, markers))}.items():
        encoded = np.arange(len(categories)) == encoder.find_codes(index, np.array([cell], object))
        one_hot = graph.apply("Where", match_cells(pattern), 1.0 * encoded, one_hot)
    return one_hot


def _impute_numbers(
    graph: GraphBuilder, numbers: str, medians: np.ndarray, markers: np.ndarray
) -> str:
    """``markers`` is (markers, columns), with NaN where one does not apply."""
    is_missing = graph.apply("IsNaN", numbers)
    for marker in markers:
        is_missing = graph.apply("Or", is_missing, graph.apply("Equal", numbers, marker))
    return graph.apply("Where", is_missing, medians, numbers)


def _encode_table(
    graph: GraphBuilder, estimator: Any, encoder: TableEncoder, input_names: Sequence[str]
) -> str:
    source, parts = estimator.source_ or {}, []
    markers, is_numeric = source.get("missing", ()), encoder.numeric_mask
    has_markers = ~np.isin(get_column_names(estimator) or [], source.get("verbatim", ()))
    if is_numeric.any():
        names = [input_names[index] for index in np.flatnonzero(is_numeric).tolist()]
        values = np.array(columns.parse_numeric_markers(markers))[:, None]
        values = np.where(has_markers[is_numeric], values, np.nan)
        numbers = _stack_columns(graph, names)
        parts.append(_impute_numbers(graph, numbers, encoder.fill_[is_numeric], values))
    for index in np.flatnonzero(~is_numeric & (encoder.widths > 0)).tolist():
        cells = graph.apply("Unsqueeze", graph.add_input(input_names[index], object), [1])
        own_markers = markers if has_markers[index] else ()
        parts.append(_encode_categories(graph, cells, encoder, index, own_markers))
    # From numbers followed by categories, to the order of the table's columns.
    order = np.argsort(np.argsort(np.repeat(~is_numeric, encoder.widths), kind="stable"))
    return graph.apply("Gather", graph.apply("Concat", *parts, axis=1), order, axis=1)


def _stack_columns(graph: GraphBuilder, names: Sequence[str]) -> str:
    axis = graph.add_constant([1])
    vectors = [graph.apply("Unsqueeze", graph.add_input(name, float), axis) for name in names]
    return graph.apply("Concat", *vectors, axis=1)


def _require_valid(graph: GraphBuilder, features: str, allows_negative: bool) -> str:
    """ONNX has no assertion, but an index out of bounds is an error that names its node."""
    clipped = graph.apply("Clip", features, -MAX_MAGNITUDE * allows_negative, MAX_MAGNITUDE)
    is_invalid = graph.apply("Not", graph.apply("Equal", features, clipped))
    counts = graph.sum_last_axis(graph.cast(is_invalid, np.int64), keepdims=True)
    message = "features must be finite" + " and not negative" * (not allows_negative)
    return graph.apply("Add", features, graph.apply("Gather", [0.0], counts, name=message))


def add_features(
    graph: GraphBuilder, estimator: Any, model: FittedModel, input_names: Sequence[str] | None
) -> str:
    """Add the inputs, and return the equivalent of `transform_features`."""
    if input_names is None:
        features = graph.add_input("X", float, [estimator.n_features_in_])
        if model.encoder is not None:
            features = _impute_numbers(graph, features, model.encoder.fill_, np.zeros((0, 0)))
    elif model.encoder is None:
        features = _stack_columns(graph, input_names)
    else:
        features = _encode_table(graph, estimator, model.encoder, input_names)
    features = _require_valid(graph, features, not model.svm.kernel.spec.needs_non_negative)
    if (scaler := model.scaler) is None:
        return features
    return graph.apply("Div", graph.apply("Sub", features, scaler.mean_), scaler.scale_)
