"""Capture the objects that a tuner builds, without running its search."""

from collections.abc import Callable
from typing import Any, NoReturn
from unittest import mock

from jaxswarm.evaluation.evaluator import CandidateEvaluator
from jaxswarm.search import run
from jaxswarm.search.strategies import SwarmStrategy


class _CallIntercepted(Exception):
    pass


def _raise_with_arguments(*arguments: Any, **keywords: Any) -> NoReturn:
    raise _CallIntercepted(*arguments, keywords)


def capture_arguments(owner: object, name: str, function: Callable[[], Any]) -> tuple[Any, ...]:
    """Run ``function`` until it calls ``owner.name``, and return that call's arguments.

    The last is the dict of its keyword arguments.
    """
    with mock.patch.object(owner, name, _raise_with_arguments):
        try:
            function()
        except _CallIntercepted as call:
            return call.args
    raise RuntimeError(f"{name} was not called.")


def capture_search(tuner: Any, X: Any, y: Any) -> tuple[SwarmStrategy, CandidateEvaluator]:
    strategy, evaluator, *_ = capture_arguments(run, "run_strategy", lambda: tuner.fit(X, y))
    return strategy, evaluator
