"""Printing: messages to standard error, and results to standard output."""

import json
import logging
import re
from collections.abc import Mapping
from typing import Any

import typer

type Summary = dict[str, Any]  # the JSON output
type Lines = list[tuple[str, str]]  # the text output, as headings and values

# Any other API name becomes a flag by replacing its underscores.
_COMMAND_NAMES = {
    "scoring": "--metric",
    "cv": "--folds",
    "groups": "--group",
    "sample_weight": "--weight",
    "random_state": "--seed",
    "n_jobs": "--jobs",
    "n_particles": "--particles",
    "max_iter": "--generations",
    "n_permutations": "--permutations",
    "nested_score": "`jaxswarm evaluate`",
    "SwarmSVR": "--task regression",
    "best_score_": "the selection score",
}
# These are also ordinary nouns. After another word, they are parameters only as name=value.
_NOUNS = ("kernel", "search")
_STRING_LITERAL = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""


def translate_message(source: object, overrides: Mapping[str, str] | None = None) -> str:
    """The text of an error or a diagnostic, with its ``api_names`` as the command's flags.

    Quoted text is the user's, and is unchanged. ``overrides`` are replacements that take
    precedence; an unquoted path is protected by mapping it to itself.
    """
    if not (names := [name.partition("[")[0] for name in getattr(source, "api_names", ())]):
        return str(source)
    flags = {n: _COMMAND_NAMES.get(n, f"--{n.replace('_', '-')}") for n in names if n[0] != "-"}
    flags |= overrides or {}

    def translate_match(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        follows_word = re.search(r"\w $", match.string[: match.start()])
        if name not in flags or (name in _NOUNS and follows_word and value is None):
            return match[0]
        value = re.sub(r"^'([\w:.+-]+)'$", r"\1", value or "True")
        return flags[name] if value == "True" else f"{flags[name]} {value}"

    alternatives = "|".join(map(re.escape, sorted([*flags, *names], key=len, reverse=True)))
    name = rf"(?<![\w/.-])(?P<name>{alternatives})(?![\w/-]|\.\w)"
    pattern = rf"{name}(?:=(?P<value>{_STRING_LITERAL}|[\w.+-]*\w))?|(?<!\w)(?:{_STRING_LITERAL})"
    return re.sub(pattern, translate_match, str(source))


def print_message(message: str) -> None:
    typer.echo(message, err=True)


class MessageHandler(logging.Handler):
    """Prints the library's log records, with flags in place of its parameters."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(translate_message(record.msg))


def print_result(summary: Summary, lines: Lines, as_json: bool, last_line: str = "") -> None:
    if as_json:
        for note in [*summary["notes"], *summary.get("diagnosis", ())]:
            print_message(f"Note: {note}")
        # JSON has no NaN, so an undefined score is null.
        typer.echo(json.dumps(json.loads(json.dumps(summary), parse_constant=lambda _: None)))
    else:
        rows = [f"{heading:<17}{value}" for heading, value in lines if value]
        typer.echo("\n".join(filter(None, [*rows, last_line])))
