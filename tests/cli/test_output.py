"""Printing the library's parameter names as flags."""

import numpy as np
import pytest

from jaxswarm import SVC
from jaxswarm.cli.output import translate_message
from jaxswarm.runtime.diagnostics import Diagnostic
from jaxswarm.runtime.errors import InputError


@pytest.mark.parametrize(
    ("names", "message", "expected"),
    [
        ("time_limit", "Raise time_limit.", "Raise --time-limit."),
        ("cv", "cv must be 2, or tol 1.", "--folds must be 2, or tol 1."),
        ("C", "Give C a range. Check CSV.", "Give --C a range. Check CSV."),
        ("calibrate", "Set calibrate=True.", "Set --calibrate."),
        ("tol", "Above tol=1e-05. Raise tol.", "Above --tol 1e-05. Raise --tol."),
        ("device", "device='cuda:1' is absent.", "--device cuda:1 is absent."),
        ("scoring", "scoring='a scoring' is bad.", "--metric 'a scoring' is bad."),
        ("class_weight['a_b']", "class_weight['a_b'] is 0.", "--class-weight['a_b'] is 0."),
        ("kernel", "A kernel: use kernel='poly'.", "A kernel: use --kernel poly."),
        ("kernel", "In a fold: kernel must be rbf.", "In a fold: --kernel must be rbf."),
        (
            "nested_score n_permutations",
            "Use nested_score with n_permutations=99.",
            "Use `jaxswarm evaluate` with --permutations 99.",
        ),
    ],
)
def test_api_names_become_flags(names, message, expected):
    assert translate_message(InputError(message, *names.split())) == expected
    assert translate_message(Diagnostic("code", message, *names.split())) == expected


@pytest.mark.parametrize(
    "text",
    [
        *map(repr, ["tol", "a tol", "l'eau tol", """a ' " tol"""]),
        "a/tol",
        "tol.npz",
        "tol-1",
        "tols",
    ],
)
def test_quoted_text_and_paths_are_unchanged(text):
    error = InputError(f"The fit's input {text} needs another tol; got 'x'.", "tol")
    assert translate_message(error) == f"The fit's input {text} needs another --tol; got 'x'."


@pytest.mark.parametrize("names", [[], ["--sheet"], ["search"]])
def test_flags_and_ordinary_words_are_unchanged(names):
    message = "Repeat that search with --sheet, tol and cv."
    assert translate_message(InputError(message, *names)) == message


def test_overrides_take_precedence():
    error = InputError("The file my cv run has another cv.", "cv")
    overrides = {"cv": "--outer-folds", "my cv run": "my cv run"}
    assert translate_message(error, overrides) == "The file my cv run has another --outer-folds."


def test_continuous_labels_suggest_the_task_flag():
    with pytest.raises(InputError) as caught:
        SVC().fit(np.eye(4), [0.5, 1.5, 2.5, 3.5])
    assert translate_message(caught.value).endswith("or --task regression.")
