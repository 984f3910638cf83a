"""The ``precompile`` command."""

import os

from rich.console import Console
from rich.progress import Progress

from jaxswarm.cli.output import print_message
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.runtime.executable_cache import DIRECTORY_VARIABLE, find_cache_directory
from jaxswarm.search.precompile import precompile_programs


def run_precompile() -> None:
    directory = find_cache_directory()
    if directory is None or not os.access(directory, os.W_OK):
        raise InputError(
            f"There is no cache to fill. Set {DIRECTORY_VARIABLE} to a directory that you can "
            "write to, and in which no other user has made your cache.",
            code=ErrorCode.FILE_ERROR,
        )
    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("compiling", total=None)
        precompile_programs(lambda done, total: progress.update(task, completed=done, total=total))
    sizes = [path.stat().st_size for path in directory.iterdir()]
    print_message(f"{directory} holds {len(sizes)} programs ({sum(sizes) / 1e6:,.0f} MB).")
