import base64
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import confusion_matrix

from jaxswarm import (
    SwarmSVC,
    SwarmSVR,
    plot_boundary,
    plot_confusion,
    plot_progress,
    plot_residuals,
    plot_search,
)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_plot_search_shows_each_path_and_the_best_candidate(wine, ax):
    model = SwarmSVC().fit(*wine)
    assert plot_search(model, ax) is ax
    *paths, best_point = (line.get_xydata() for line in ax.lines)
    candidates = {(params["C"], params["gamma"]) for params in model.cv_results_["params"]}
    assert_allclose(2**best_point, [list(model.best_params_.values())])
    assert [len(path) for path in paths] == [model.n_iter_] * 6
    assert {tuple(np.log2(candidate).round(6)) for candidate in candidates} >= {
        tuple(point.round(6)) for path in paths for point in path
    }


@pytest.mark.parametrize(
    "options", [{"kernel": "linear"}, {"C": 1}, {"C": 1, "gamma": 0.1}, {"search": "grid"}], ids=str
)
def test_plot_search_handles_other_search_spaces(wine, ax, options):
    plot_search(SwarmSVC(**options).fit(*wine), ax).figure.draw_without_rendering()
    assert ax.lines[-1].get_label() == "best candidate"


def test_plot_progress_ends_at_the_best_score(wine, ax):
    model = SwarmSVC().fit(*wine)
    seconds, scores = plot_progress(model, ax).lines[0].get_data()
    assert np.all(np.diff(seconds) >= 0)
    assert scores[-1] == pytest.approx(model.best_score_)


def test_plot_confusion_is_out_of_fold_by_default(noisy):
    (X, y), model = noisy, SwarmSVC().fit(*noisy)
    out_of_fold, on_samples = (
        np.reshape([int(text.get_text()) for text in ax.texts], (2, 2))
        for ax in (plot_confusion(model, *data, ax=Figure().subplots()) for data in ((), noisy))
    )
    assert out_of_fold.trace() / len(y) == pytest.approx(model.best_score_, abs=1e-3)
    assert_array_equal(on_samples, confusion_matrix(y, model.predict(X)))


def test_plot_residuals_uses_target_units(diabetes, ax):
    model = SwarmSVR().fit(*diabetes)
    predictions, residuals = plot_residuals(model, ax=ax).collections[0].get_offsets().T
    assert_allclose(np.sort(predictions + residuals), np.sort(diabetes[1]))
    assert 1 - residuals.var() / diabetes[1].var() == pytest.approx(model.best_score_, abs=0.02)


def test_plot_boundary_matches_decision_function_and_support_vectors(cancer, ax):
    X, y = cancer[0][:200, :2] * [100, 1] + 5, cancer[1][:200]
    model = SwarmSVC(C=1, gamma=0.25).fit(X, y)
    _, lines, _, support_markers, *_ = plot_boundary(model, X, y, ax).collections
    for level, path in zip([-1, 0, 1], lines.get_paths(), strict=True):
        assert_allclose(model.decision_function(path.vertices), level, atol=0.01)
    expected = X[model.best_estimator_[-1].support_]
    assert_allclose(np.sort(support_markers.get_offsets(), axis=0), np.sort(expected, axis=0))


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_report_is_self_contained_and_escapes_user_text(run, wine_dataframe):
    names = {"Barolo": "<script>a()</script>", "Barbera": r"$\oops{$ 葡萄"}
    wine_dataframe.replace(names).rename(columns={"ash": "<b>ash"}).to_csv("<i> a.csv", index=False)
    arguments = ["<i> a.csv", "--target", "grape", "--report", "r.html", "--test", "<i> a.csv"]
    run("tune", *arguments)
    page = PageParser(Path("r.html").read_text(encoding="utf-8"))
    assert page.tags.isdisjoint({"script", "b", "i", "link"})
    assert any("'<b>ash'" in text for text in page.texts)
    assert shlex.split(page.texts[-3]) == ["jaxswarm", "tune", *arguments]
    images = [re.fullmatch("data:image/svg.xml;base64,(.*)", link)[1] for link in page.links]
    assert len(images) == 5
    texts = set(ElementTree.fromstring(base64.b64decode(images[0])).itertext())
    assert set(names.values()) <= texts


def test_regression_report_plots_residuals(run):
    run("tune", "--example", "diabetes", "--report", "r.html")
    assert 'alt="Residuals, out of fold"' in Path("r.html").read_text(encoding="utf-8")
