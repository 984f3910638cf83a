"""Count kernel launches and loops in the thunk sequence that XLA dumps for a GPU program."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE = re.compile(r"^( *)(?:\d+: (k\w+)|(\w*branch\w*):)", re.MULTILINE)
_NO_LAUNCH = ("kAsyncDone",)


class Thunk(NamedTuple):
    kind: str  # XLA's name, or "branch" for an arm of a conditional
    children: list[Thunk]


def parse_thunks(text: str) -> Thunk:
    """The tree that the dump's indentation describes."""
    root = Thunk("program", [])
    stack = [(-1, root)]
    for indentation, kind, _ in _LINE.findall(text):
        while stack[-1][0] >= len(indentation):
            stack.pop()
        thunk = Thunk(kind or "branch", [])
        stack[-1][1].children.append(thunk)
        stack.append((len(indentation), thunk))
    return root


def walk_thunks(thunk: Thunk) -> Iterator[Thunk]:
    for child in thunk.children:
        yield child
        yield from walk_thunks(child)


def contains_kind(thunk: Thunk, kind: str) -> bool:
    return any(kind in descendant.kind for descendant in walk_thunks(thunk))


def count_launches(thunk: Thunk) -> int:
    """Kernels, copies and library calls, with one iteration of a loop and the longest branch."""
    if not thunk.children:
        return thunk.kind not in _NO_LAUNCH
    counts = [count_launches(child) for child in thunk.children]
    return max(counts) if thunk.kind == "kConditional" else sum(counts)


def count_step_launches(program: Thunk) -> int:
    """Launches in a Newton iteration or else in the longest innermost loop with a product.

    That loop is the projected-gradient step in the solver, and one kernel tile in prediction.
    """
    loops = [t for t in walk_thunks(program) if t.kind == "kWhile" and contains_kind(t, "Matmul")]
    if newton_loops := [loop for loop in loops if contains_kind(loop, "TriangularSolve")]:
        return min(map(count_launches, newton_loops))
    return max(count_launches(loop) for loop in loops if not contains_kind(loop, "kWhile"))


def count_host_loops(thunk: Thunk) -> int:
    """Loops outside every command buffer (CUDA graph), whose iterations the host launches."""
    if thunk.kind == "kCommandBuffer":
        return 0
    return (thunk.kind == "kWhile") + sum(map(count_host_loops, thunk.children))
