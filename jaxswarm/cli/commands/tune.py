"""`jaxswarm tune`."""

import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
lazy from sklearn.dummy import DummyClassifier, DummyRegressor

from jaxswarm.cli import grid_py
from jaxswarm.cli.arguments import validate_outputs
from jaxswarm.cli.features import summarize_features
from jaxswarm.cli.job import Job
from jaxswarm.cli.options import DataOptions, GridOptions, SearchOptions, TunePaths
from jaxswarm.cli.output import Summary, print_message, print_result
from jaxswarm.cli.summary import diagnose_recall, format_search, summarize_search, summarize_table
from jaxswarm.estimators.progress import get_bar_fields
from jaxswarm.formats.atomic import atomic_write
from jaxswarm.formats.stored_keys import encode_record
from jaxswarm.model_selection.scorers import call_scorer, ignore_undefined_metrics
from jaxswarm.readers.prediction import read_test_table
from jaxswarm.readers.training import Table
from jaxswarm.runtime.diagnostics import collect_diagnostics
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.progress import show_progress
lazy from jaxswarm.report.page import render_report
lazy from jaxswarm.report.plots import import_matplotlib


def get_checkpoint_path(paths: TunePaths) -> Path | None:
    is_regular = paths.output and (os.path.isfile(paths.output) or not os.path.exists(paths.output))
    return paths.checkpoint or (Path(f"{paths.output}.checkpoint") if is_regular else None)


def validate_paths(paths: TunePaths, data: DataOptions, grid: GridOptions) -> None:
    """Raise the errors that would otherwise occur only after the search."""
    outputs = paths.output, paths.report, grid_py.get_output_path(grid), get_checkpoint_path(paths)
    validate_outputs(outputs, [data.file, paths.test])
    if paths.report:
        import_matplotlib("figure")


def _find_unused_path(path: Path) -> Path:
    """The model of an interrupted search must not replace an earlier model."""
    candidates = (path.with_name(f"{path.stem}.interrupted-{n}{path.suffix}") for n in count(1))
    return next(p for p in candidates if not p.exists()) if path.is_file() else path


def _score_test_table(tuner: Any, training: Table, test: Table) -> Summary:
    baseline = DummyRegressor() if tuner.model_.classes is None else DummyClassifier()
    baseline.fit(training.features, training.target.values, training.weights)
    scores: Summary = {"n_test_rows": test.features.shape[0]}
    test_data = test.features, test.target.values, test.weights
    with ignore_undefined_metrics(tuner.scorer_):
        for key, estimator in {"test_score": tuner, "test_baseline_score": baseline}.items():
            scores[key] = np.nan
            with suppress(ValueError, AttributeError):  # such as the AUC of a single class
                scores[key] = call_scorer(tuner.scorer_, estimator, *test_data)
    return scores


def _fit_tuner(tuner: Any, table: Table, checkpoint: Path | None) -> None:
    """KeyboardInterrupt propagates only if no model has been fitted yet."""
    options = {"groups": table.groups, "sample_weight": table.weights, "checkpoint": checkpoint}
    try:
        with show_progress("compiling") as update:
            tuner.callback = lambda progress: update(**get_bar_fields(progress))
            tuner.fit(table.features, table.target.values, **options)
    except KeyboardInterrupt:
        if not hasattr(tuner, "diagnosis_"):
            raise
        tuner.stop_reason_ = "interrupted"
    tuner.source_ = encode_record(table.record)


def run_tune(
    job: Job,
    paths: TunePaths,
    search: SearchOptions,
    grid: GridOptions,
    as_json: bool,
    command_line: str,
) -> None:
    table, tuner, checkpoint = job.table, job.tuner, get_checkpoint_path(paths)
    if is_grid_py := grid != GridOptions():
        grid_py.configure_tuner(job, grid, search)
    test = read_test_table(paths.test, table, job.read_options) if paths.test else None
    if paths.importances and search.kernel == "precomputed":
        raise InputError("A precomputed kernel has no columns to measure.", "--importances")
    is_resumed, start_time = bool(checkpoint and checkpoint.exists()), time.perf_counter()
    _fit_tuner(tuner, table, checkpoint)

    summary = summarize_table(table) | summarize_search(tuner, time.perf_counter() - start_time)
    summary["notes"] += [*(test.notes if test else []), *[f"Resumed {checkpoint}."] * is_resumed]
    summary["diagnosis"] += diagnose_recall(summary, summary["class_recall"], tuner)
    is_interrupted = tuner.stop_reason_ == "interrupted"
    if checkpoint and not (is_interrupted or paths.checkpoint):
        with suppress(OSError):
            checkpoint.unlink()  # a time limit left it, and --checkpoint did not request it
    try:
        try:
            summary |= summarize_features(tuner, table, paths.importances and not is_interrupted)
        finally:  # Ctrl-C while the importances are computed must not lose the model
            if path := paths.output:
                tuner.save(path := _find_unused_path(path) if is_interrupted else path)
                summary["model_file"] = str(path)
        with collect_diagnostics() as diagnostics:
            summary |= _score_test_table(tuner, table, test) if test else {}
        summary["diagnosis"] += dict.fromkeys(diagnostics)
        if not is_interrupted and (grid_path := grid_py.get_output_path(grid)):
            with atomic_write(grid_path) as file:
                file.writelines(grid_py.format_grid_points(grid, tuner))
        if not is_interrupted and paths.report:
            datasets: list[Any] = [t and (t.features, t.target.values) for t in (table, test)]
            title, lines = f"jaxswarm tune: {job.name}", format_search(summary)
            page = render_report(title, lines, command_line, tuner, *datasets)
            with atomic_write(paths.report) as file:
                file.write(page)
            summary["report_file"] = str(paths.report)
    finally:
        has_best_point = is_grid_py and not is_interrupted
        last_line = grid_py.format_best_point(grid, tuner) if has_best_point else ""
        print_result(summary, format_search(summary), as_json, last_line)
    if is_interrupted:
        can_resume = bool(checkpoint and checkpoint.exists())
        print_message("Interrupted." + " Run the same command to resume." * can_resume)
        raise KeyboardInterrupt
