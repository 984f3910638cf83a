"""Self-contained HTML pages without scripts. The functions escape text, and return HTML."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape

from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import is_regressor

from jaxswarm.estimators.swarm_search import BaseSwarmSearch
from jaxswarm.preprocessing.arrays import MatrixLike
from jaxswarm.report import plots
from jaxswarm.report.importance_plot import plot_importances

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: white;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h1 {{ font-size: 1.6rem }} h2 {{ font-size: 1.2rem; margin-top: 2rem }}
table {{ border-collapse: collapse; width: 100% }}
th, td {{ text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0;
         border-top: 1px solid #e1e4e8 }}
th {{ white-space: nowrap }} tbody th {{ width: 1% }}
.table {{ overflow-x: auto; margin: 1rem 0 }} thead th {{ border-top: 0 }}
thead + tbody td {{ overflow-wrap: normal; font-variant-numeric: tabular-nums }}
.scores {{ display: flex; flex-wrap: wrap; gap: 1rem }}
.scores div {{ flex: 1 1 14rem; background: #f3f5f7; border-radius: 6px; padding: .8rem 1rem }}
.scores strong {{ display: block; font-size: 1.8rem }}
.warning {{ background: #fff8e5; border-left: 4px solid #d4a72c; padding: .5rem .8rem }}
.plots {{ display: grid; gap: 1.5rem;
            grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)) }}
figure {{ margin: 0 }} img {{ width: 100% }}
figcaption, .remark {{ color: #57606a; font-size: .9rem }}
pre {{ background: #f3f5f7; padding: .8rem; white-space: pre-wrap }}
</style>
<h1>{title}</h1>
{sections}
</html>
"""

type Samples = tuple[MatrixLike, ArrayLike]  # X and y
type Rows = Sequence[Sequence[str]]


def render_page(title: str, sections: Iterable[str]) -> str:
    return _PAGE.format(title=escape(title), sections="\n".join(sections))


def render_section(heading: str, *elements: str) -> str:
    return "\n".join([f"<h2>{escape(heading)}</h2>", *elements])


def render_paragraph(text: str, css_class: str = "") -> str:
    return f'<p class="{css_class}">{escape(text)}</p>'


def render_command(command: str) -> str:
    return render_section("To reproduce this run", f"<pre>{escape(command)}</pre>")


def render_table(rows: Rows, has_header: bool = False) -> str:
    """The first cell of each row is its heading."""

    def render_row(cells: Sequence[str], tag: str = "td") -> str:
        others = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
        return f"<tr><th>{escape(cells[0])}</th>{others}</tr>"

    header = f"<thead>{render_row(rows[0], 'th')}</thead>" if has_header else ""
    body = "\n".join(map(render_row, rows[has_header:]))
    return f'<div class="table"><table>{header}<tbody>{body}</tbody></table></div>'


def render_gallery(figures: Iterable[str]) -> str:
    return "\n".join(['<div class="plots">', *figures, "</div>"])


def render_figure(plot: Callable[..., plots.Axes], *arguments: object, caption: str) -> str:
    figure = plots.import_matplotlib("figure").Figure((5.6, 4.2), layout="constrained")
    svg = io.BytesIO()
    # The browser renders the text, and has glyphs that matplotlib's fonts lack.
    style = plots.import_matplotlib("style").context(["default", {"svg.fonttype": "none"}])
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        title = plot(*arguments, ax=figure.subplots()).get_title()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    return (
        f'<figure><img alt="{escape(title)}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def render_search_figures(model: BaseSwarmSearch) -> Iterator[str]:
    caption = "Each point is a candidate. A wide bright region means that exact values matter less."
    yield render_figure(plots.plot_search, model, caption=caption)
    caption = "Times include compilation. The score can fall when a low-fidelity one is refined."
    yield render_figure(plots.plot_progress, model, caption=caption)


def _render_model_figures(
    model: BaseSwarmSearch, train: Samples, test: Samples | None
) -> Iterator[str]:
    plot_errors = plots.plot_residuals if is_regressor(model) else plots.plot_confusion
    caption = "Each row was predicted by a model trained on the other folds."
    yield render_figure(plot_errors, model, caption=caption)
    if test is not None:
        caption = "On the test file, which the search did not use."
        yield render_figure(plot_errors, model, *test, caption=caption)
    if "feature_importances_" in dir(model):  # it is listed once it has been requested
        caption = "The fall in the cross-validated score when a column is shuffled."
        yield render_figure(plot_importances, model, caption=caption)
    svm = model.model_.svm
    feature_count = svm.support_vectors.shape[1]  # 0 for a precomputed kernel
    # The plot needs dense samples.
    if feature_count >= 2 and not issparse(svm.support_vectors):
        caption = "The model over its two features."
        if feature_count > 2:
            caption = (
                f"The model has {feature_count:,} encoded features, and rows lie off this plane. "
                "A point may appear misclassified when it is not."
            )
        yield render_figure(plots.plot_boundary, model, *train, caption=caption)


def render_report(
    title: str,
    summary: Rows,
    command: str,
    model: BaseSwarmSearch,
    training: Samples,
    test: Samples | None,
) -> str:
    """The report of `tune`."""
    sections = [
        render_table(summary),
        render_section("The model", render_gallery(_render_model_figures(model, training, test))),
        render_section("The search", render_gallery(render_search_figures(model))),
        render_command(command),
    ]
    return render_page(title, sections)
