"""Process-wide settings, which only the command may change."""

import _thread
import csv
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import typer
lazy from sklearn.exceptions import ConvergenceWarning

from jaxswarm.cli.output import MessageHandler, print_message, translate_message
from jaxswarm.runtime.errors import DiagnosisWarning, JaxswarmError
from jaxswarm.runtime.executable_cache import DIRECTORY_VARIABLE
from jaxswarm.runtime.extras import import_extra
from jaxswarm.runtime.progress import logger
lazy from jaxswarm.runtime.dask import connect_to_scheduler


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Keep the garbage collector from scanning the modules that the block imports, even at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _reraise_interrupt(unraisable: Any) -> None:
    """Python discards a KeyboardInterrupt in a finaliser or in JAX's garbage collection hook."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(unraisable)


@contextmanager
def command_scope(use_cache: bool, overrides: Mapping[str, str] | None = None) -> Iterator[None]:
    """Configure the process, and map errors to exit codes. `translate_message` gets overrides."""
    csv.field_size_limit(2**26)
    cache_directory = os.environ.get(DIRECTORY_VARIABLE)
    if not use_cache:
        os.environ[DIRECTORY_VARIABLE] = ""  # worker processes inherit it
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A batch scheduler sends SIGTERM, which should save the search as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    previous_hook, sys.unraisablehook = sys.unraisablehook, _reraise_interrupt
    logger.addHandler(log_handler := MessageHandler())
    try:
        with warnings.catch_warnings():
            for category in (DiagnosisWarning, ConvergenceWarning):
                warnings.simplefilter("ignore", category)  # the summary lists them
            yield
    except JaxswarmError as error:
        print_message(f"Error: {translate_message(error, overrides)}")
        raise typer.Exit(2) from error
    except BrokenPipeError:
        os._exit(0)  # the reader, such as `head`, needs no more output
    except KeyboardInterrupt:
        os._exit(130)  # a normal exit would wait for compiling threads
    finally:
        logger.removeHandler(log_handler)
        signal.signal(signal.SIGTERM, previous_handler)
        sys.unraisablehook = previous_hook
        os.environ.pop(DIRECTORY_VARIABLE, None)
        os.environ.update({} if cache_directory is None else {DIRECTORY_VARIABLE: cache_directory})


def connect_to_cluster(address: str | None) -> AbstractContextManager[None]:
    if address is None:
        return nullcontext()
    import_extra("distributed", "dask", "--scheduler")
    return connect_to_scheduler(address)
