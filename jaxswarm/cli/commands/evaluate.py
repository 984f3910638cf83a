"""`jaxswarm evaluate`."""

import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from sklearn import clone

from jaxswarm.cli import metric_summary, writers
from jaxswarm.cli import summary as summaries
from jaxswarm.cli.arguments import validate_outputs
from jaxswarm.cli.job import Job
from jaxswarm.cli.options import DataOptions, EvaluateOutput
from jaxswarm.cli.output import Summary, print_result
from jaxswarm.evaluation.metrics import CLASSIFICATION_METRICS, REGRESSION_METRICS
from jaxswarm.formats.atomic import atomic_write
from jaxswarm.formats.stored_keys import encode_record
from jaxswarm.model_selection.nested import nested_score
from jaxswarm.model_selection.nested_cv import NestedScore
from jaxswarm.model_selection.scorers import POSITIVE_CLASS_METRICS, find_positive_class
from jaxswarm.readers.columns import Cells, deduplicate_names
from jaxswarm.readers.prediction import format_notes
from jaxswarm.readers.training import Table
from jaxswarm.runtime.errors import DiagnosisWarning, InputError
from jaxswarm.runtime.progress import show_progress
from jaxswarm.runtime.validation import require_integer
lazy from jaxswarm.report.evaluation import EvaluationText, render_evaluation_report
lazy from jaxswarm.report.plots import import_matplotlib


def validate_output(output: EvaluateOutput, data: DataOptions) -> None:
    """Raise the errors that would otherwise occur only after the searches."""
    validate_outputs([output.report, output.predictions], [data.file])
    if output.predictions:
        writers.require_table_format(output.predictions)
    elif output.keep:
        raise InputError("--keep copies a column to --predictions, which is not set.", "--keep")
    if output.report:
        import_matplotlib("figure")


def _choose_pos_label(job: Job) -> object:
    """As in the library. If that leaves it open and tuning needs none, it is the second class."""
    tuner, (labels, counts) = job.tuner, np.unique_counts(job.table.target.values)
    if tuner.scoring_options.get_metric_name(tuner.task_type) in POSITIVE_CLASS_METRICS:
        return tuner.pos_label
    index = 1
    with suppress(InputError):
        index = find_positive_class(labels.tolist(), counts, tuner.pos_label)
    return labels.tolist()[index]


def _list_metrics(job: Job) -> list[str]:
    """The usual ones for the task, and the one that is tuned."""
    tuner, target = job.tuner, job.table.target
    name = tuner.scoring_options.get_metric_name(tuner.task_type)
    is_valid = name in (CLASSIFICATION_METRICS if target.class_names else REGRESSION_METRICS)
    return list(dict.fromkeys([*metric_summary.METRICS[target.task], *[name] * is_valid]))


def _write_predictions(path: Path, table: Table, result: NestedScore, verbatim: bool) -> list[str]:
    """Write a row for each of ``table``, all of which are held out once. Return notes."""
    y, _, class_names = table.target
    folds = result.held_out.folds[np.argsort(result.held_out.rows)]
    columns: list[tuple[str, Cells]] = [*table.row_keys, ("fold", folds + 1)]
    classes = np.unique(y)
    for name, values in {"actual": y, "prediction": result.predictions}.items():
        if class_names:
            codes = classes.searchsorted(values)
            columns.append((name, writers.make_label_cells(codes, classes, class_names)))
        else:
            columns.append((name, values))
    if result.probabilities is not None:
        columns += zip(
            [f"probability_{n}" for n in class_names], result.probabilities.T, strict=True
        )
    if result.decisions is not None and result.decisions.ndim == 1:
        index = classes.tolist().index(result.pos_label)
        columns.append((f"decision_{class_names[index]}", (2 * index - 1) * result.decisions))
    elif result.decisions is not None:
        columns += zip([f"decision_{n}" for n in class_names], result.decisions.T, strict=True)
    names, cells = zip(*columns, strict=True)
    escaped_count = writers.write_table(path, deduplicate_names(names), iter([cells]), verbatim)
    return format_notes(Counter({writers.FORMULA_NOTE: escaped_count}))


def _render_report(job: Job, result: NestedScore, summary: Summary, command_line: str) -> str:
    """Its plots of the optimiser show one more search, on all rows."""
    table, tuner, base = job.table, job.tuner, job.table.record.index_base
    with show_progress("writing the report"):
        tuner.fit(
            table.features, table.target.values, groups=table.groups, sample_weight=table.weights
        )
        tuner.source_ = encode_record(table.record)
        text = EvaluationText(
            title=f"jaxswarm evaluate: {job.name}",
            scores=summaries.format_headline(summary),
            verdict=summaries.format_verdict(summary),
            diagnosis=[*summary["diagnosis"], *summary["notes"]],
            positive_class=metric_summary.describe_positive_class(summary),
            metrics=metric_summary.tabulate_metrics(summary),
            class_metrics=metric_summary.tabulate_class_metrics(summary),
            details=summaries.format_outer_folds(summary | {"notes": []}),
            command=command_line,
            feature_names=list(table.features)
            if base is None
            else range(base, base + summary["n_features"]),
        )
        return render_evaluation_report(text, result, tuner)


def run_evaluate(
    job: Job,
    outer_folds: int | None,
    permutation_count: int,
    output: EvaluateOutput,
    as_json: bool,
    command_line: str,
) -> None:
    table, tuner, start_time = job.table, job.tuner, time.perf_counter()
    folds = tuner.cv if outer_folds is None else require_integer("--outer-folds", outer_folds, 2)
    total = folds * (1 + permutation_count)
    if len(table.target.class_names) == 2:
        tuner.set_params(pos_label=_choose_pos_label(job))
    with (
        show_progress("evaluating", f"of {total:,} searches", total) as update,
        warnings.catch_warnings(record=True, action="always", category=DiagnosisWarning) as caught,
    ):
        result = nested_score(
            clone(tuner).set_params(n_jobs=None),  # here, --jobs counts whole searches
            table.features,
            table.target.values,
            cv=folds,
            groups=table.groups,
            sample_weight=table.weights,
            metrics=_list_metrics(job),
            importances=bool(output.report) and tuner.kernel != "precomputed",
            n_permutations=permutation_count,
            n_jobs=tuner.n_jobs,
            random_state=tuner.random_state,
            callback=lambda: update(advance=1),
        )
    seconds, summary = time.perf_counter() - start_time, summaries.summarize_table(table)
    summary |= summaries.summarize_nested_score(job, result, seconds)
    summary["notes"] += [str(w.message) for w in caught if w.category is DiagnosisWarning]
    recalls = [estimates["sensitivity"].value for estimates in result.class_metrics.values()]
    summary["diagnosis"] += summaries.diagnose_recall(summary, recalls, tuner)
    file_notes = []
    try:
        if output.predictions:
            file_notes = _write_predictions(output.predictions, table, result, output.verbatim)
            summary["predictions_file"] = str(output.predictions)
        if output.report:
            page = _render_report(job, result, summary, command_line)
            with atomic_write(output.report) as file:
                file.write(page)
            summary["report_file"] = str(output.report)
    finally:
        summary["notes"] += file_notes
        print_result(summary, summaries.format_nested_score(summary), as_json)
