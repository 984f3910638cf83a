"""The Typer application. Each command imports JAX and scikit-learn only when it runs."""

import errno
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer import Argument, Option
from typer.core import TyperCommand, TyperGroup

from jaxswarm.cli import options
from jaxswarm.cli.options import JsonFlag, ModelPath, flatten_option_groups
from jaxswarm.cli.process import command_scope, connect_to_cluster, suspend_gc


class _Application(TyperGroup):
    """Exits with one error line if standard output cannot be written."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            # A failure on a named file has already become an `InputError`.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            with suppress(OSError):
                typer.echo(f"Error: Cannot write standard output: {error.strerror}.", err=True)
            os._exit(2)  # a normal exit would flush again, and print a second error


class _RecordedCommand(TyperCommand):
    """Records the command line, for the report."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["command_line"] = shlex.join(["jaxswarm", str(self.name), *args])
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_Application, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"jaxswarm {version('jaxswarm')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool, Option("--version", metavar="", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn to predict one column of a table from its other columns, with a tuned SVM.

    The table has a row of column names, and then one row for each case.

    Example: measure how well it works, train a model, and apply it to new rows.
      jaxswarm evaluate patients.xlsx --target diagnosis --report report.html
      jaxswarm tune patients.xlsx --target diagnosis -o model.npz
      jaxswarm predict model.npz new.xlsx -o predictions.xlsx

    Each command has its own help, such as `jaxswarm evaluate --help`.
    """


@app.command(cls=_RecordedCommand)
@flatten_option_groups
def tune(
    context: typer.Context,
    data: options.DataOptions,
    paths: options.TunePaths,
    search: options.SearchOptions,
    runtime: options.RuntimeOptions,
    workers: options.WorkerOptions,
    file_options: options.FileOptions,
    grid: options.GridOptions,
    as_json: JsonFlag = False,
) -> None:
    """Train a model that predicts one column of a table from the others.

    It searches for the best settings itself, so most options are rarely needed.
    The score that it prints is optimistic; `evaluate` gives one to report.

    Example: learn the column "diagnosis", and save the model for `predict`.
      jaxswarm tune patients.xlsx --target diagnosis -o model.npz
    """
    with suspend_gc():
        from jaxswarm.cli.commands.tune import get_checkpoint_path, run_tune, validate_paths
        from jaxswarm.cli.job import prepare_job
    checkpoint = get_checkpoint_path(paths)
    with command_scope(runtime.cache, {str(checkpoint): str(checkpoint)} if checkpoint else None):
        validate_paths(paths, data, grid)
        job = prepare_job(data, file_options, search, runtime.device, workers.n_jobs)
        with connect_to_cluster(workers.scheduler):
            run_tune(job, paths, search, grid, as_json, context.meta["command_line"])


@app.command()
@flatten_option_groups
def predict(
    model: ModelPath,
    file: Annotated[Path, Argument(help="A table with the columns that the model was trained on.")],
    runtime: options.RuntimeOptions,
    file_options: options.FileOptions,
    output: options.PredictOutput,
) -> None:
    """Predict each row of a table with a saved model.

    Example: predict new rows, and copy their column "name" beside the results.
      jaxswarm predict model.npz new.xlsx --keep name -o predictions.xlsx
    """
    with suspend_gc():
        from jaxswarm.cli.commands.predict import run_predict
    with command_scope(runtime.cache):
        run_predict(model, file, file_options, output, runtime.device)


@app.command(cls=_RecordedCommand)
@flatten_option_groups
def evaluate(
    context: typer.Context,
    data: options.DataOptions,
    output: options.EvaluateOutput,
    search: options.SearchOptions,
    runtime: options.RuntimeOptions,
    workers: options.WorkerOptions,
    file_options: options.FileOptions,
    outer_folds: Annotated[
        int | None, Option(help="The parts to hold out in turn. Default: --folds.")
    ] = None,
    permutations: Annotated[
        int, Option(help="Repeat on shuffled targets this often, such as 99, for a p-value.")
    ] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Measure how well a model from `tune` would predict new rows.

    It holds out a part of the rows (a fold), tunes a model on the others, and
    repeats that for each part: nested cross-validation. It prints sensitivity,
    specificity, AUC and MCC, or R², MAE and RMSE, with 95% intervals.

    Example: write a report to open in a browser.
      jaxswarm evaluate patients.xlsx --target diagnosis --report report.html

    Example: a patient has several rows, and you need each row's prediction.
      jaxswarm evaluate visits.csv --target y --group id --predictions rows.xlsx
    """
    with suspend_gc():
        from jaxswarm.cli.commands.evaluate import run_evaluate, validate_output
        from jaxswarm.cli.job import prepare_job
    # The library calls both the inner and the outer folds ``cv``.
    with command_scope(runtime.cache, {"cv": "--outer-folds or --folds"} if outer_folds else None):
        validate_output(output, data)
        keep = (output.keep or []) if output.predictions else None
        job = prepare_job(data, file_options, search, runtime.device, workers.n_jobs, keep)
        with connect_to_cluster(workers.scheduler):
            run_evaluate(
                job, outer_folds, permutations, output, as_json, context.meta["command_line"]
            )


@app.command()
@flatten_option_groups
def export(
    model: ModelPath,
    file_options: options.FileOptions,
    output: options.ExportOutput,
    as_json: JsonFlag = False,
) -> None:
    """Convert a saved model for other software: ONNX, or LIBSVM's files.

    You do not need this to use `predict`.

    Example: write one file that any ONNX runtime can predict with.
      jaxswarm export model.npz --format onnx -o model.onnx
    """
    with suspend_gc():
        from jaxswarm.cli.commands.export import run_export
    with command_scope(use_cache=False):
        run_export(model, file_options, output, as_json)


@app.command()
def precompile() -> None:
    """Prepare this computer once, so that later runs on its CPU start sooner.

    This is optional. It compiles the solver, which takes several minutes.

    Example: run it after installing or upgrading.
      jaxswarm precompile
    """
    with suspend_gc():
        from jaxswarm.cli.commands.precompile import run_precompile
    with command_scope(use_cache=True):
        run_precompile()
