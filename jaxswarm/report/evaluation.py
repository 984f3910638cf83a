"""The report of `evaluate`: the score first, and the optimiser last."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from jaxswarm.estimators.swarm_search import BaseSwarmSearch
from jaxswarm.model_selection.nested_cv import NestedScore
from jaxswarm.report import evaluation_plots, page, plots
from jaxswarm.report.importance_plot import plot_importance_bars
from jaxswarm.report.page import render_figure, render_paragraph, render_section, render_table

_MAX_CURVES = 10  # the number of distinct colours
_CLASSIFICATION_NOTE = (
    "Areas under curves are means over the outer folds, if each has every class. The other metrics "
    "count all rows together, and so may differ slightly from the mean over folds above."
)
_REGRESSION_NOTE = (
    "These count all rows together. The mean over folds above can be a lower R², since each fold's "
    "errors are compared with that fold's own variance."
)
_INTERVAL_NOTE = (
    "Report these intervals: a standard error from a few folds is rough. They treat a group, or "
    "the copies of a row, as one observation. They omit the variation from training on another "
    "sample, which matters most for small data."
)


class EvaluationText(NamedTuple):
    """Plain text, which the page escapes."""

    title: str
    scores: Sequence[tuple[str, str, str]]  # a heading, a number and a remark
    verdict: str
    diagnosis: Sequence[str]
    positive_class: str
    metrics: page.Rows  # with a header, like ``class_metrics``
    class_metrics: page.Rows
    details: page.Rows
    command: str
    feature_names: Sequence[object]


def _render_headline(text: EvaluationText) -> str:
    template = '<div>{}<strong>{}</strong><span class="remark">{}</span></div>'
    cards = "".join(template.format(*map(escape, score)) for score in text.scores)
    diagnosis = (render_paragraph(message, "warning") for message in text.diagnosis)
    return f'<div class="scores">{cards}</div>{render_paragraph(text.verdict)}{"".join(diagnosis)}'


def _render_class_figures(result: NestedScore, model: BaseSwarmSearch) -> Iterator[str]:
    held_out, names = result.held_out, plots.get_class_names(model)
    classes = dict(enumerate(names))
    if len(classes) == 2:
        index = model.classes_.tolist().index(result.pos_label)
        classes = {index: names[index]}
    scope = "Each class against the rest. " * (len(classes) > 1)
    if len(classes) > _MAX_CURVES:
        areas = [metrics["roc_auc"].value for metrics in result.class_metrics.values()]
        classes = {index: names[index] for index in np.argsort(areas)[:_MAX_CURVES].tolist()}
        scope = f"The {_MAX_CURVES} classes of lowest AUC, each against the rest. "
    caption = f"{scope}Each point is a threshold. The nearer to the top left, the better."
    yield render_figure(evaluation_plots.plot_curves, held_out, classes, True, caption=caption)
    caption = f"{scope}The nearer to the top right, the better. It suits a rare class best."
    yield render_figure(evaluation_plots.plot_curves, held_out, classes, False, caption=caption)
    caption = "On the diagonal, a predicted probability of 80% comes true 80% of the time."
    if result.probabilities is None:
        caption = (
            "The curve rises if the model's confidence is informative. The model gives no "
            "probabilities; add --calibrate to fit them, and to check them here."
        )
    arguments = held_out, classes, result.probabilities
    yield render_figure(evaluation_plots.plot_calibration, *arguments, caption=caption)
    caption = "Correct predictions are on the diagonal." + " Each row counts by its weight." * bool(
        (held_out.weights != 1).any()
    )
    yield render_figure(plots.draw_confusion, result.confusion_matrix, names, caption=caption)


def _render_regression_figures(result: NestedScore) -> Iterator[str]:
    held_out = result.held_out
    caption = "An even band around zero is good. A curve or a funnel is error that has a pattern."
    yield render_figure(
        plots.draw_residuals, held_out.targets, held_out.predictions, caption=caption
    )
    caption = "If the means follow the dashed line, no range of predictions is too high or too low."
    yield render_figure(evaluation_plots.plot_regression_calibration, held_out, caption=caption)


def _render_importances(result: NestedScore, names: Sequence[object], metric: str | None) -> str:
    if result.importances is None:
        return ""
    if np.isnan(result.importances).all():
        return render_paragraph("The outer folds are too small to measure feature importances.")
    caption = (
        "The mean over the outer folds, and its standard error. Columns that carry the same "
        "information can all seem unimportant, and importance does not show a cause."
    )
    figure = render_figure(plot_importance_bars, result.importances, names, metric, caption=caption)
    return render_section("Important features", page.render_gallery([figure]))


def render_evaluation_report(
    text: EvaluationText, result: NestedScore, model: BaseSwarmSearch
) -> str:
    """``model`` is the tuner of ``result``, fitted on all rows."""
    metrics, note = [render_table(text.metrics, has_header=True)], _REGRESSION_NOTE
    figures = _render_regression_figures(result)
    if result.confusion_matrix is not None:
        metrics.insert(0, render_paragraph(f"Positive class: {text.positive_class}."))
        figures, note = _render_class_figures(result, model), _CLASSIFICATION_NOTE
    if text.class_metrics:
        metrics.append(render_table(text.class_metrics, has_header=True))
    metrics.append(render_paragraph(f"{note} {_INTERVAL_NOTE}", "remark"))
    sections = [
        _render_headline(text),
        render_section("Metrics", *metrics),
        render_section(
            "Predictions on held-out rows",
            render_paragraph(
                "Each row was predicted by a model that was tuned and trained without it."
            ),
            page.render_gallery(figures),
        ),
        _render_importances(result, text.feature_names, model.metric_),
        render_section("Data and folds", render_table(text.details)),
        page.render_command(text.command),
        render_section(
            "The search",
            render_paragraph("One more search, on all rows. Its selection scores are optimistic."),
            page.render_gallery(page.render_search_figures(model)),
        ),
    ]
    return page.render_page(text.title, sections)
