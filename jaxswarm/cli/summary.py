"""The results of `tune` and `evaluate`, as JSON data and as lines of text."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxswarm.cli.features import format_features
from jaxswarm.cli.job import Job
from jaxswarm.cli.metric_summary import format_metrics, summarize_metrics
from jaxswarm.cli.output import Lines, Summary, translate_message
from jaxswarm.model_selection.diagnostics import check_class_recall
from jaxswarm.model_selection.scorers import POSITIVE_CLASS_METRICS
from jaxswarm.readers.source import format_names
from jaxswarm.readers.training import Table
from jaxswarm.runtime.devices import find_devices, format_devices
from jaxswarm.runtime.parallel import resolve_workers
from jaxswarm.search.config import get_strategy_name
lazy from jaxswarm.model_selection.nested_cv import NestedScore

_STOP_REASONS = {
    "max_iter": "stopped at the generation limit",
    "patience": "stopped when the score no longer improved",
    "time_limit": "stopped at the time limit",
    "complete": "all evaluated",
    "interrupted": "interrupted",
}
_DEVICE_TEMPLATE = "{device}, {seconds:.1f} s"
_MAX_LISTED_ITEMS = 12


def summarize_table(table: Table) -> Summary:
    features, target = table.features, table.target
    dtypes = dict(features.dtypes) if table.record.index_base is None else {}
    categorical = [name for name, dtype in dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    numeric = [name for name, dtype in dtypes.items() if dtype == np.float64]
    missing_count = sum(int((features[name] == "").sum()) for name in categorical)
    missing_count += int(np.isnan(features[numeric].to_numpy()).sum()) if numeric else 0
    counts = np.unique(target.values, return_counts=True)[1].tolist() if target.class_names else []
    return {
        "n_rows": features.shape[0],
        "n_features": features.shape[1],
        "target": table.roles.target,
        "task": target.task,
        "classes": list(target.class_names),
        "class_counts": counts,
        "numeric_columns": numeric,
        "categorical_columns": categorical,
        "skipped_columns": dict(table.skipped_columns),
        "n_missing_cells": missing_count,
        "group": table.roles.group,
        "n_groups": None if table.groups is None else len(np.unique(table.groups)),
        "weight": table.roles.weight,
        "notes": list(table.notes),
    }


def _name_class_weights(params: dict[str, Any], class_names: Sequence[str]) -> dict[str, Any]:
    if (weights := params.get("class_weight")) is None:
        return params
    return params | {"class_weight": dict(zip(class_names, weights.values(), strict=True))}


def _get_class_name(label: Any, classes: Any, class_names: Sequence[str]) -> str | None:
    return None if label is None else class_names[list(classes).index(label)]


def summarize_search(tuner: Any, seconds: float) -> Summary:
    model, class_names = tuner.model_, tuner.source_["labels"]
    return {
        "kernel": model.svm.kernel.spec.name,
        "best_params": _name_class_weights(tuner.best_params_, class_names),
        "metric": tuner.metric_,
        "pos_label": _get_class_name(tuner.pos_label_, model.classes, class_names),
        "n_copies": tuner.n_copies_,
        "best_score": tuner.best_score_,
        "baseline_score": tuner.baseline_score_,
        "class_recall": [] if model.classes is None else tuner.class_recall_.tolist(),
        "converged": bool(tuner.cv_results_["converged"][tuner.best_index_]),
        "n_support_vectors": len(tuner.model_.svm.support_indices),
        "n_fitted_rows": tuner.n_samples_fit_,
        "n_search_rows": int(tuner.cv_results_["n_resources"][tuner.best_index_]),
        "n_evaluations": tuner.n_evaluations_,
        "n_folds": tuner.n_splits_,
        "scaled": tuner.scaled_,
        "search": get_strategy_name(tuner.search),
        "stop_reason": tuner.stop_reason_,
        "diagnosis": list(map(translate_message, tuner.diagnosis_)),
        "device": tuner.device_,
        "seconds": round(seconds, 3),
    }


def _summarize_diagnoses(diagnoses: Sequence[Sequence[Any]]) -> list[str]:
    """The folds' messages differ only in their numbers, so the first of each kind is shown."""
    examples, fold_counts = dict[Any, Any](), Counter[Any]()
    for diagnostics in diagnoses:
        for diagnostic in diagnostics:
            examples.setdefault((diagnostic.code, diagnostic.api_names), diagnostic)
        fold_counts.update({(diagnostic.code, diagnostic.api_names) for diagnostic in diagnostics})
    return [
        f"In {fold_counts[kind]} of {len(diagnoses)} folds: {translate_message(diagnostic)}"
        for kind, diagnostic in examples.items()
    ]


def summarize_nested_score(job: Job, result: NestedScore, seconds: float) -> Summary:
    tuner, (y, _, class_names) = job.tuner, job.table.target
    is_remote = resolve_workers(tuner.n_jobs).backend is not None
    return {
        "metric": tuner.scoring_options.get_metric_name(tuner.task_type),
        "pos_label": _get_class_name(result.pos_label, np.unique(y), class_names),
        "n_copies": result.n_copies,
        "score": result.mean,
        "standard_error": result.standard_error,
        "scores": result.scores.tolist(),
        "pooled": result.pooled,
        "baseline_score": result.baseline,
        "params": [_name_class_weights(params, class_names) for params in result.params],
        "p_value": result.p_value,
        "permutation_scores": result.permutation_scores.tolist(),
        **summarize_metrics(result, class_names),
        "diagnosis": _summarize_diagnoses(result.diagnoses),
        "device": "workers" if is_remote else format_devices(*find_devices(tuner.device)),
        "seconds": round(seconds, 3),
    }


def diagnose_recall(summary: Summary, recalls: Sequence[float], tuner: Any) -> list[str]:
    if not (names := summary["classes"]):
        return []
    arrays = np.array(recalls), np.array(summary["class_counts"])
    return [*map(translate_message, check_class_recall(names, *arrays, bool(tuner.class_weight)))]


def _format_score(summary: Summary, score: float | str) -> str:
    """``score`` is a number, or its key in ``summary``."""
    if math.isnan(value := summary[score] if isinstance(score, str) else score):
        return "undefined"
    return f"{value:.2%}" if summary["metric"].endswith("accuracy") else f"{value:.4g}"


def _format_metric(summary: Summary) -> str:
    name, label = summary["metric"], summary["pos_label"]
    return name if label is None or name not in POSITIVE_CLASS_METRICS else f"{name} of {label!r}"


def _format_by_class(summary: Summary, values: Sequence[float], template: str) -> str:
    pairs = zip(summary["classes"], values, strict=False)
    parts = [f"{name[:40]!r} {template.format(value)}" for name, value in pairs]
    return ", ".join(parts[:_MAX_LISTED_ITEMS] + ["..."] * (len(parts) > _MAX_LISTED_ITEMS))


def _format_table(summary: Summary) -> Lines:
    """Names from the file are quoted, which escapes control characters."""

    def format_columns(names: list[str]) -> str:
        return f"{len(names):,}: {format_names(names)}" if names else ""

    def format_if_set(key: str, template: str) -> str:
        return template.format_map(summary) if summary[key] else ""

    target = "the first field" if summary["target"] is None else repr(summary["target"])
    counts = _format_by_class(summary, summary["class_counts"], "({:,})")
    skipped = summary["skipped_columns"]
    by_reason = {r: [name for name in skipped if skipped[name] == r] for r in skipped.values()}
    return [
        ("Data", f"{summary['n_rows']:,} rows, {summary['n_features']:,} features"),
        ("Target", f"{target}, {summary['task']}"),
        ("Classes", counts and f"{len(summary['classes'])}: {counts}"),
        ("Numbers", format_columns(summary["numeric_columns"])),
        ("Categories", format_columns(summary["categorical_columns"])),
        ("Left out", "; ".join(f"{format_names(names)} ({r})" for r, names in by_reason.items())),
        ("Missing", format_if_set("n_missing_cells", "{n_missing_cells:,} cell(s), imputed")),
        ("Copies", format_if_set("n_copies", "{n_copies:,} row(s) copy another")),
        ("Groups", format_if_set("group", "{n_groups:,}, from {group!r}")),
        ("Weights", format_if_set("weight", "from {weight!r}")),
        *(("Note", note) for note in summary["notes"]),
    ]


def _format_params(params: dict[str, Any]) -> str:
    weights = {f"weight of {k!r}": v for k, v in params.get("class_weight", {}).items()}
    return ", ".join(
        f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in (params | weights).items()
        if name != "class_weight"
    )


def _describe_baseline(summary: Summary) -> str:
    is_majority = summary["metric"] == "accuracy"
    return "(always the majority class)" if is_majority else "(the best constant prediction)"


def _format_diagnosis(summary: Summary) -> Lines:
    return [("Diagnosis", message) for message in summary["diagnosis"] or ["no problems found"]]


def format_search(summary: Summary) -> Lines:
    params = _format_params({k: v for k, v in summary["best_params"].items() if k != "kernel"})
    score = f"{_format_score(summary, 'best_score')} {_format_metric(summary)}"
    caveat = "optimistic: `jaxswarm evaluate` gives one to report"
    stop_reason, test_score = _STOP_REASONS[summary["stop_reason"]], ""
    folds = f"{summary['n_folds']} folds"
    if summary["n_search_rows"] < summary["n_fitted_rows"]:
        folds += f" of a {summary['n_search_rows']:,}-row subsample"
    if "test_score" in summary:
        test_score = (
            f"{_format_score(summary, 'test_score')} {summary['metric']} on "
            f"{summary['n_test_rows']:,} rows "
            f"(baseline {_format_score(summary, 'test_baseline_score')})"
        )
    lines = [
        *_format_table(summary),
        ("Search", f"{summary['search']}, {summary['n_evaluations']} candidates, {stop_reason}"),
        ("Device", _DEVICE_TEMPLATE.format_map(summary)),
        ("Kernel", f"{summary['kernel']}, {summary['n_support_vectors']:,} support vectors"),
        ("Parameters", f"{params} (on {'scaled' if summary['scaled'] else 'unscaled'} features)"),
        ("Selection score", f"{score} over {folds} ({caveat})"),
        ("Baseline", f"{_format_score(summary, 'baseline_score')} {_describe_baseline(summary)}"),
        ("Recall", _format_by_class(summary, summary["class_recall"], "{:.0%}")),
        ("Test score", test_score),
        *format_features(summary),
        *_format_diagnosis(summary),
        ("Model", summary.get("model_file", "")),
        ("Report", summary.get("report_file", "")),
    ]
    return [(heading, value) for heading, value in lines if value]


def format_outer_folds(summary: Summary) -> Lines:
    lines = [*_format_table(summary), ("Device", _DEVICE_TEMPLATE.format_map(summary))]
    for fold, params in enumerate(summary["params"][:_MAX_LISTED_ITEMS]):
        score = _format_score(summary, summary["scores"][fold])
        prefix = "" if summary["pooled"] else f"{score}, with "
        lines.append((f"Fold {fold + 1}", prefix + _format_params(params)))
    return [(heading, value) for heading, value in lines if value]


def format_headline(summary: Summary) -> list[tuple[str, str, str]]:
    """A heading, a number and a remark for the score, its baseline and any p-value."""
    score = f"{_format_score(summary, 'score')} ± {_format_score(summary, 'standard_error')}"
    statistic = "pooled" if summary["pooled"] else "mean"
    method = f"{statistic} and standard error over {len(summary['scores'])} outer folds"
    scores = [
        ("Nested score", score, f"{_format_metric(summary)} ({method})"),
        ("Baseline", _format_score(summary, "baseline_score"), _describe_baseline(summary)),
    ]
    if count := len(summary["permutation_scores"]):
        remark = f"({count} permutations; the minimum is {1 / (1 + count):.2g})"
        scores.append(("p-value", f"{summary['p_value']:.3g}", remark))
    return scores


def format_verdict(summary: Summary) -> str:
    """A few folds may agree by chance, so the jackknife's standard error counts if it is larger."""
    gain = summary["score"] - summary["baseline_score"]
    jackknife_error = summary["metrics"].get(summary["metric"], {}).get("standard_error", 0)
    if gain > 2 * np.fmax(summary["standard_error"], jackknife_error) + 1e-12:
        return "The model is clearly better than the baseline, which ignores the features."
    return "The model is not clearly better than the baseline, which ignores the features."


def format_nested_score(summary: Summary) -> Lines:
    recalls = [metrics["sensitivity"]["value"] for metrics in summary["class_metrics"].values()]
    return [
        *format_outer_folds(summary),
        *((heading, f"{score} {remark}") for heading, score, remark in format_headline(summary)),
        *format_metrics(summary),
        ("Recall", _format_by_class(summary, recalls, "{:.0%}") if len(recalls) > 2 else ""),
        *_format_diagnosis(summary),
        ("Predictions", summary.get("predictions_file", "")),
        ("Report", summary.get("report_file", "")),
    ]
