"""Imports of optional dependencies."""

from importlib import import_module
from typing import Any

from jaxswarm.runtime.errors import ErrorCode, InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        raise InputError(
            f"{purpose} needs {package}. Install it with `pip install {package}`, or install "
            f"jaxswarm with its '{extra}' extra.",
            code=ErrorCode.MISSING_DEPENDENCY,
        ) from error
