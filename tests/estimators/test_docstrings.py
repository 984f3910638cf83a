"""The public API has NumPy-style docstrings. Their examples run as doctests."""

import inspect
import re

import pytest

import jaxswarm
from jaxswarm import SVC, SVR, SwarmSVC, SwarmSVR

PUBLIC_METHODS = {
    f"{cls.__name__}.{name}": method
    for cls in (SVC, SVR, SwarmSVC, SwarmSVR)
    for name, method in inspect.getmembers(cls, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("jaxswarm.")
}
PUBLIC_API = {name: getattr(jaxswarm, name) for name in jaxswarm.__all__} | PUBLIC_METHODS


def parse_sections(docstring):
    """The text of each section, by its underlined heading."""
    _, *parts = re.split(r"^(\w+)\n-{3,}\n", inspect.cleandoc(docstring), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_inherited_and_conditional_methods_are_collected():
    assert {"SVR.predict", "SwarmSVR.save", "SwarmSVC.predict_proba"} <= PUBLIC_METHODS.keys()


@pytest.mark.parametrize("name", PUBLIC_API)
def test_docstring_has_the_required_sections(name):
    member = PUBLIC_API[name]
    sections = parse_sections(member.__doc__)
    assert ">>> " in sections["Examples"]
    if member is not jaxswarm.DiagnosisWarning:
        assert "Parameters" in sections
    if inspect.isfunction(member) and not name.endswith(".save"):
        assert "Returns" in sections
