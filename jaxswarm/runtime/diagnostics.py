"""Diagnostic messages, which are emitted as warnings or collected."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from jaxswarm.runtime.errors import DiagnosisWarning

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


class Diagnostic(str):
    """A message that keeps its ``code`` and the ``params`` that filled its ``template``.

    It is a ``str`` because ``diagnosis_`` is a list of strings. ``api_names`` is as in
    `JaxswarmError`, and ``category`` is the class of its warning.
    """

    code: str
    params: dict[str, Any]
    api_names: tuple[str, ...]
    category: type[Warning]

    def __new__(
        cls,
        code: str,
        template: str,
        *api_names: str,
        category: type[Warning] = DiagnosisWarning,
        **params: Any,
    ) -> Self:
        self = super().__new__(cls, template.format(**params))
        self.code, self.params, self.api_names, self.category = code, params, api_names, category
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Diagnostic, (self.code, self.replace("{", "{{").replace("}", "}}")), vars(self)


_collected: ContextVar[list[Diagnostic] | None] = ContextVar("collected", default=None)
allows_diagnostic_solves = ContextVar("allows_diagnostic_solves", default=True)


@contextmanager
def collect_diagnostics(allow_solves: bool = True) -> Iterator[list[Diagnostic]]:
    """Collect this thread's diagnostics. A warning on a worker would not reach the caller.

    Without ``allow_solves``, the checks that would train further candidates are skipped.
    """
    diagnostics: list[Diagnostic] = []
    tokens = _collected.set(diagnostics), allows_diagnostic_solves.set(allow_solves)
    try:
        yield diagnostics
    finally:
        _collected.reset(tokens[0])
        allows_diagnostic_solves.reset(tokens[1])


def emit_warnings(diagnostics: Iterable[Diagnostic]) -> None:
    if (collected := _collected.get()) is not None:
        collected.extend(diagnostics)
        return
    for diagnostic in diagnostics:
        warnings.warn(diagnostic, diagnostic.category, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
