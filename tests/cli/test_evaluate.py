"""The metrics, predictions and report of `evaluate`, and the commands' help."""

import base64
import json
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose
from sklearn import datasets, metrics

from jaxswarm.cli.app import app
from jaxswarm.cli.commands import evaluate
from jaxswarm.cli.summary import format_verdict
from jaxswarm.model_selection.diagnostics import check_class_recall
from jaxswarm.runtime.errors import InputError
from tests.report.test_plots import PageParser

FIXED_OPTIONS = "--C", 1, "--gamma", 0.1, "--no-scale"
RARE_LABEL = "=1+<i>$x$"


@pytest.fixture
def table():
    """Only ``dose`` is informative, and a quarter of the rows are of the class that sorts first."""
    rng, is_rare = np.random.default_rng(0), np.arange(100) % 4 == 0
    frame = pd.DataFrame(rng.normal(size=(100, 3)).round(3), columns=["age", "<b>dose", "size"])
    frame["<b>dose"] += 1.5 * is_rare
    frame.insert(0, "sample_id", [f"{7 * index:05}" for index in range(100)])
    return frame.assign(y=np.where(is_rare, RARE_LABEL, "well"))


def read_figures(path):
    """The texts of each figure, by its title."""
    images = re.findall(r'alt="(.*?)" src="[^,]*,(.*?)"', Path(path).read_text(encoding="utf-8"))
    return {t: [*ElementTree.fromstring(base64.b64decode(svg)).itertext()] for t, svg in images}


def test_predictions_identify_their_rows_and_reproduce_the_metrics(run, table):
    table.loc[3, "y"] = None
    table.to_csv("data.csv", index=False)
    options = "--predictions", "out.parquet", "--keep", "age", "--json"
    output = json.loads(run("evaluate", "data.csv", *FIXED_OPTIONS, *options).stdout)
    rows, used = pd.read_parquet("out.parquet"), table.drop(3)
    assert rows.iloc[:, [0, 1, 2, 4]].to_dict("list") == {
        "line": list(used.index + 2),
        "sample_id": list(used["sample_id"]),
        "age": list(map(str, used["age"])),
        "actual": list(used["y"]),
    }
    labels, folds = (rows["actual"], rows["prediction"]), [f for _, f in rows.groupby("fold")]
    assert output["pos_label"] == RARE_LABEL
    assert output["confusion_matrix"] == metrics.confusion_matrix(*labels).tolist()
    assert_allclose(output["scores"], [np.mean(f["actual"] == f["prediction"]) for f in folds])
    ranked = [(f["actual"] == RARE_LABEL, f[f"decision_{RARE_LABEL}"]) for f in folds]
    expected = {
        "sensitivity": metrics.recall_score(*labels, pos_label=RARE_LABEL),
        "specificity": metrics.recall_score(*labels, pos_label="well"),
        "roc_auc": np.mean([metrics.roc_auc_score(*arrays) for arrays in ranked]),
        "mcc": metrics.matthews_corrcoef(*labels),
    }
    assert {n: output["metrics"][n]["value"] for n in expected} == pytest.approx(expected)
    assert f"only {expected['sensitivity']:.0%} of {RARE_LABEL!r}" in output["diagnosis"][-1]
    assert "--class-weight balanced with --metric balanced_accuracy" in output["diagnosis"][-1]


def test_report_starts_with_the_score_and_ends_with_the_optimiser(run, table):
    table.assign(site=table.index // 4).to_csv("data.csv", index=False)
    options = "--report", "r.html", "--predictions", "out.csv", "--calibrate", "--group", "site"
    stdout = run("evaluate", "data.csv", *FIXED_OPTIONS, *options).stdout
    page, figures = PageParser(Path("r.html").read_text(encoding="utf-8")), read_figures("r.html")
    assert page.tags.isdisjoint({"script", "b", "i", "link"})
    texts = [text for text in page.texts if text.strip()][3:]  # after the titles and the style
    assert (texts[0], texts[3]) == ("Nested score", "Baseline")
    assert f"Nested score     {texts[1]} accuracy" in stdout
    assert f"Positive class   {RARE_LABEL!r}" in stdout
    value, interval = texts[texts.index("MCC") + 1 :][:2]
    assert f"MCC              {value} (95% interval {interval})" in stdout
    assert list(figures) == [
        *("ROC curve", "Precision-recall curve", "Calibration", "Confusion matrix"),
        *("Feature importance", "Hyperparameter search", "Best score so far"),
    ]
    assert {RARE_LABEL, "predicted probability"} <= set(figures["Calibration"])
    assert next(text for text in figures["Feature importance"] if text in table) == "<b>dose"
    rows = pd.read_csv("out.csv")
    assert set(rows["actual"]) == {f"'{RARE_LABEL}", "well"}
    assert list(rows["line"]) == list(table.index + 2)
    assert set(rows.groupby("site")["fold"].nunique()) == {1}
    assert_allclose(rows.filter(like="probability_").sum(axis=1), 1)


def test_regression_has_errors_and_residuals(run, table):
    X = table.iloc[:, 1:4].to_numpy()
    datasets.dump_svmlight_file(X, X[:, 1] + 0.1 * X[:, 0], "data", zero_based=False)
    options = "--epsilon", 0.1, "--report", "r.html", "--predictions", "out.tsv"
    stdout = run("evaluate", "data", *FIXED_OPTIONS, *options).stdout
    rows, figures = pd.read_csv("out.tsv", sep="\t"), read_figures("r.html")
    assert list(rows) == ["row", "fold", "actual", "prediction"]
    targets = rows["actual"], rows["prediction"]
    assert f"R²               {metrics.r2_score(*targets):.3f} (95%" in stdout
    assert f"RMSE             {metrics.root_mean_squared_error(*targets):.4g} (95%" in stdout
    assert list(figures)[:3] == ["Residuals", "Calibration", "Feature importance"]
    assert [text for text in figures["Feature importance"] if text in ("1", "2", "3")][-3] == "2"


def test_many_classes_get_a_row_each_and_the_weakest_get_curves(run, monkeypatch):
    monkeypatch.setattr("jaxswarm.report.evaluation._MAX_CURVES", 2)
    options = "--example", "iris", "--report", "r.html", "--json"
    output = json.loads(run("evaluate", *FIXED_OPTIONS, *options).stdout)
    texts = PageParser(Path("r.html").read_text(encoding="utf-8")).texts
    for index, (name, estimates) in enumerate(output["class_metrics"].items()):
        recall = output["confusion_matrix"][index][index] / 50
        assert estimates["sensitivity"]["value"] == pytest.approx(recall)
        assert texts[texts.index(repr(name)) + 2].startswith(f"{recall:.1%} (")
    assert {"0", "1", "2"} & set(read_figures("r.html")["ROC curve"]) == {"1", "2"}


@pytest.mark.parametrize(("options", "expected"), [((), "yes"), (("--pos-label", "no"), "no")])
def test_equal_classes_get_a_positive_class(run, table, options, expected):
    table.assign(y=np.where(table.index % 2, "yes", "no")).to_csv("data.csv", index=False)
    stdout = run("evaluate", "data.csv", *FIXED_OPTIONS, *options).stdout
    assert f"Positive class   {expected!r}" in stdout


def test_results_are_printed_if_a_file_cannot_be_written(run, table, monkeypatch):
    def fail(*_):
        raise InputError("Cannot write out.csv.")

    monkeypatch.setattr(evaluate.writers, "write_table", fail)
    table.to_csv("data.csv", index=False)
    result = run("evaluate", "data.csv", *FIXED_OPTIONS, "--predictions", "out.csv", code=2)
    assert "Sensitivity" in result.stdout
    assert "out.csv" not in result.stdout


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--predictions data.csv", "also an input or another output"),
        ("--predictions out.ods", "use .csv, .tsv, .xlsx or .parquet"),
        ("--predictions out.parquet", "needs pyarrow"),
        ("--predictions out.csv --keep absent", "0 columns are named 'absent'"),
        ("--keep age", "--keep copies a column to --predictions"),
        ("--report no/r.html", "directory does not exist"),
        ("--metric r2", "--metric r2 is not for classification"),
    ],
)
def test_invalid_options_fail_before_any_search(run, table, monkeypatch, options, message):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    table.to_csv("data.csv", index=False)
    assert message in run("evaluate", "data.csv", *options.split(), code=2).stderr


@pytest.mark.parametrize(
    ("recalls", "sizes", "has_class_weight", "expected"),
    [
        ([0.9, 0.8, np.nan], [50, 5, 5], False, ""),
        ([0.9, 0.6, 0.2], [50, 5, 5], False, "20% of 'c'. It is a minority.*Also low: 60% of 'b'"),
        ([0.9, 0.6, 0.9], [50, 5, 5], True, "60% of 'b'. Add rows or features"),
        ([0.5, 0.45, 0.5], [50, 50, 50], False, "45% of 'b'. Add rows or features"),
    ],
)
def test_low_recall_has_a_remedy_for_its_cause(recalls, sizes, has_class_weight, expected):
    message = "".join(check_class_recall("abc", *map(np.array, (recalls, sizes)), has_class_weight))
    assert re.search(expected or "^$", message)


@pytest.mark.parametrize(("jackknife_error", "is_clear"), [(0.02, True), (0.06, False)])
def test_folds_that_agree_by_chance_do_not_decide_the_verdict(jackknife_error, is_clear):
    summary = {"metric": "accuracy", "score": 0.6, "baseline_score": 0.5, "standard_error": 0.0}
    summary["metrics"] = {"accuracy": {"standard_error": jackknife_error}}
    assert ("is clearly better" in format_verdict(summary)) == is_clear


@pytest.mark.parametrize("name", ["tune", "evaluate", "predict", "export", "precompile"])
def test_help_has_examples_that_parse(run, name):
    examples = re.findall(rf"(?m)^ +jaxswarm {name}\b(.*)", run(name, "--help").stdout)
    assert examples
    for arguments in examples:
        typer.main.get_command(app).commands[name].make_context(name, shlex.split(arguments))
