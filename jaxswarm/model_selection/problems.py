"""From a batch's X, y, groups and weights to its problems, and errors that name one of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import indexable

from jaxswarm.preprocessing.arrays import is_dataframe
from jaxswarm.preprocessing.frames import split_columns
from jaxswarm.runtime.diagnostics import Diagnostic
from jaxswarm.runtime.errors import InputError, JaxswarmError


class Problem(NamedTuple):
    """The arguments of one fit."""

    X: Any
    y: Any
    groups: Any = None
    sample_weight: Any = None
    problem_index: int | None = None  # None outside a batch


def _count_dimensions(value: Any) -> int:
    """Like ``np.ndim``, for lists of unequal or sparse items too."""
    is_object_array = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    if isinstance(value, list | tuple) or is_object_array:
        first = next((item for item in value if item is not None), None)
        return 1 + _count_dimensions(first)
    return 2 if is_dataframe(value) else int(np.ndim(value))


def _split_tables(X: Any) -> list[Any] | None:
    """Each problem's table, or None if ``X`` is one table."""
    if (dimension_count := _count_dimensions(X)) == 2:
        return None
    if dimension_count != 3 or not len(X):
        raise InputError(
            "X must have shape (n_problems, n_samples, n_features), or be a list of tables or one "
            f"shared table, with at least one problem; got {dimension_count} dimension(s)."
        )
    return list(X if isinstance(X, list | tuple) else np.asarray(X))


def _split_vectors(name: str, value: Any, sample_count: int | None) -> list[Any] | None:
    """Each problem's vector, or None if ``value`` is one. A shared table has ``sample_count``."""
    if (dimension_count := _count_dimensions(value)) < 2:
        return None
    if dimension_count > 2:
        raise InputError(f"{name} must have 1 or 2 dimensions; got {dimension_count}.")
    if is_dataframe(value):
        return split_columns(value)
    shape: Sequence[int] = getattr(value, "shape", ())
    if len(shape) == 2 and shape[0] == sample_count:
        cause = "is ambiguous" if shape[1] == sample_count else "has the samples on its first axis"
        raise InputError(
            f"{name} of shape {shape} {cause}: X has {sample_count} rows, and problems are the "
            f"leading axis. If each column is a problem, pass list({name}.T); if each row is, "
            f"list({name})."
        )
    return list(value)


def split_problems(X: Any, y: Any, groups: Any, sample_weight: Any) -> list[Problem]:
    """Each argument is shared, or has an entry for each problem. Shared ones are not copied."""
    shared = {"X": X, "y": y, "groups": groups, "sample_weight": sample_weight}
    separate, sample_count = {"X": _split_tables(X)}, None
    if separate["X"] is None:
        (shared["X"],), sample_count = indexable(X), count_samples(X)
    separate |= {name: _split_vectors(name, shared[name], sample_count) for name in [*shared][1:]}
    counts = {name: len(values) for name, values in separate.items() if values is not None}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        listing = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"The numbers of problems, on the leading axis, must agree: {listing}.")
    count = max(counts.values(), default=1)
    columns = (separate[name] or [shared[name]] * count for name in shared)
    problems = list(map(Problem, *columns, range(count), strict=True))
    for problem in problems:
        with name_problem_in_errors(problem.problem_index):
            _require_equal_lengths(problem)
    return problems


def count_samples(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def _require_equal_lengths(problem: Problem) -> None:
    if (dimension_count := _count_dimensions(problem.X)) != 2:
        raise InputError(f"X must be a table, with 2 dimensions; got {dimension_count}.")
    if not _count_dimensions(problem.y):
        raise InputError(f"y must have a target for each row; got {problem.y!r}.")
    for name in ("y", "groups", "sample_weight"):
        values, row_count = getattr(problem, name), count_samples(problem.X)
        if _count_dimensions(values) and count_samples(values) != row_count:
            raise InputError(
                f"X has {row_count} rows, but {name} has {count_samples(values)} entries. A 3-D X "
                "must have shape (n_problems, n_samples, n_features)."
            )


@contextmanager
def name_problem_in_errors(index: int | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if index is None:
            raise
        message = f"Problem {index}: {error}"
        if isinstance(error, JaxswarmError):
            raise type(error)(message, *error.api_names, code=error.code) from error
        if type(error) is ValueError:  # from scikit-learn's validation
            raise InputError(message) from error
        error.add_note(f"It occurred in problem {index}.")
        raise


def summarize_diagnostics(
    problems: Sequence[Problem], diagnostics: Iterable[Iterable[Diagnostic]]
) -> Iterator[Diagnostic]:
    """From each problem's ``diagnostics``, one for each code, which names its first problem."""
    by_code = defaultdict[str, dict[int, Diagnostic]](dict)
    for problem, entries in zip(problems, diagnostics, strict=True):
        for entry in entries:
            if problem.problem_index is None:
                yield entry
            else:
                by_code[entry.code].setdefault(problem.problem_index, entry)
    for code, by_index in by_code.items():
        first = next(iter(by_index.values()))
        yield Diagnostic(
            code,
            "In {count} of {total} problems, such as problem {indices[0]}: {message}",
            *first.api_names,
            category=first.category,
            count=len(by_index),
            total=len(problems),
            indices=list(by_index),
            message=str(first),
        )
