"""The metrics that `evaluate` reports beside its score, as JSON data, as text and as tables."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxswarm.cli.output import Lines, Summary
from jaxswarm.readers.targets import CLASSIFICATION, REGRESSION
lazy from jaxswarm.model_selection.nested_cv import NestedScore

_MAX_PRINTED_CLASSES = 12


class _MetricStyle(NamedTuple):
    title: str
    number_format: str
    meaning: str


METRICS = {
    CLASSIFICATION: {
        "accuracy": _MetricStyle("Accuracy", ".1%", "Of all rows, those predicted correctly."),
        "sensitivity": _MetricStyle(
            "Sensitivity", ".1%", "Of the positive rows, those predicted positive (recall)."
        ),
        "specificity": _MetricStyle(
            "Specificity", ".1%", "Of the negative rows, those predicted negative."
        ),
        "precision": _MetricStyle(
            "Precision", ".1%", "Of the positive predictions, those that are correct (PPV)."
        ),
        "npv": _MetricStyle("NPV", ".1%", "Of the negative predictions, those that are correct."),
        "roc_auc": _MetricStyle(
            "ROC AUC", ".3f", "How often a positive row outranks a negative one. Chance is 0.5."
        ),
        "average_precision": _MetricStyle(
            "Avg. precision", ".3f", "The area under the precision-recall curve."
        ),
        "mcc": _MetricStyle("MCC", ".3f", "Matthews correlation. Chance is 0, and perfect is 1."),
    },
    REGRESSION: {
        "r2": _MetricStyle(
            "R²", ".3f", "The fraction of the whole file's variance that is explained."
        ),
        "mae": _MetricStyle("MAE", ".4g", "The mean absolute error, in the target's units."),
        "rmse": _MetricStyle("RMSE", ".4g", "The root mean squared error, in the target's units."),
    },
}


def summarize_metrics(result: NestedScore, class_names: Sequence[str]) -> Summary:
    overall, *by_class = (
        {name: estimate._asdict() for name, estimate in estimates.items()}
        for estimates in (result.metrics, *result.class_metrics.values())
    )
    matrix = result.confusion_matrix
    return {
        "metrics": overall,
        "class_metrics": dict(zip(class_names, by_class, strict=True)),
        "confusion_matrix": None if matrix is None else matrix.tolist(),
    }


def _format_estimate(estimate: Summary, style: _MetricStyle) -> tuple[str, str]:
    """The value and the interval."""
    numbers = [estimate[key] for key in ("value", "low", "high")]
    value, low, high = (
        f"{n:,.0f}" if 1e4 <= abs(n) < 1e12 else format(n, style.number_format) for n in numbers
    )
    return (
        "undefined" if math.isnan(numbers[0]) else value,
        "undefined" if math.isnan(numbers[1]) else f"{low} to {high}",
    )


def describe_positive_class(summary: Summary) -> str:
    """Empty in regression."""
    if len(summary["classes"]) == 2:
        return f"{summary['pos_label']!r} (--pos-label selects it)"
    return "each in turn, against the rest; its metrics are averaged" if summary["classes"] else ""


def tabulate_metrics(summary: Summary) -> list[list[str]]:
    """A header, and a row for each metric."""
    return [
        ["Metric", "Value", "95% interval", "Meaning"],
        *(
            [style.title, *_format_estimate(summary["metrics"][name], style), style.meaning]
            for name, style in METRICS[summary["task"]].items()
        ),
    ]


def tabulate_class_metrics(summary: Summary) -> list[list[str]]:
    """A header and a row for each class; empty unless there are more than two."""
    if len(summary["classes"]) <= 2:
        return []
    names = "sensitivity", "specificity", "precision", "roc_auc"
    styles = {name: METRICS[CLASSIFICATION][name] for name in names}
    rows = [["Class", "Rows", *(style.title for style in styles.values())]]
    for class_name, count in zip(summary["classes"], summary["class_counts"], strict=True):
        estimates = summary["class_metrics"][class_name]
        cells = ("{} ({})".format(*_format_estimate(estimates[n], styles[n])) for n in names)
        rows.append([repr(class_name), f"{count:,}", *cells])
    return rows


def _format_confusion_matrix(summary: Summary) -> Lines:
    if not 0 < len(summary["classes"]) <= _MAX_PRINTED_CLASSES:
        return []
    names = [repr(name[:20]) for name in summary["classes"]]
    counts = [
        [f"{n:,}" if isinstance(n, int) else f"{n:.4g}" for n in row]
        for row in summary["confusion_matrix"]
    ]
    rows = [["true \\ predicted", *names], *([n, *r] for n, r in zip(names, counts, strict=True))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths, strict=True)) for row in rows]
    return [("" if index else "Confusion matrix", line) for index, line in enumerate(lines)]


def format_metrics(summary: Summary) -> Lines:
    scope = "of all held-out rows together; a fold's R² has that fold's own variance"
    return [
        ("Metrics", scope if summary["task"] == REGRESSION else ""),
        ("Positive class", describe_positive_class(summary)),
        *(
            (title, value if value == "undefined" else f"{value} (95% interval {interval})")
            for title, value, interval, _ in tabulate_metrics(summary)[1:]
        ),
        *_format_confusion_matrix(summary),
    ]
