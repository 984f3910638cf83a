"""`predict`."""

import io
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from typer.testing import CliRunner

from jaxswarm import SVC, SwarmSVC, SwarmSVR, load
from jaxswarm.cli.app import app
from jaxswarm.readers import source, text


def parse_output(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory, wine_dataframe):
    directory = tmp_path_factory.mktemp("tune")
    wine_dataframe.to_csv(directory / "wine.csv", index=False)
    arguments = ["tune", f"{directory}/wine.csv", "--target", "grape", "-o", f"{directory}/m.npz"]
    arguments += ["--missing", "-999"]
    assert CliRunner().invoke(app, [*arguments, "--no-cache"]).exit_code == 0
    return directory / "m.npz"


@pytest.fixture
def model(model_path, tmp_path):
    return load(shutil.copy(model_path, tmp_path))


def test_columns_are_matched_by_name(run, model, wine_dataframe):
    wine_dataframe.iloc[:, ::-1].rename(columns=str.upper).assign(more=1).to_excel(
        "a.xlsx", index=False
    )
    run("predict", "m.npz", "a.xlsx", "-o", "out.xlsx", "--keep", "sample_id")
    output = pd.read_excel("out.xlsx", engine="openpyxl")
    assert list(output) == ["prediction", "sample_id"]
    assert_array_equal(output["prediction"], model.predict(wine_dataframe))
    assert_array_equal(output["sample_id"], wine_dataframe["sample_id"])


def test_unseen_categories_and_rows_of_missing_cells_get_predictions(run, model, wine_dataframe):
    rows = wine_dataframe[:4].assign(region=["mars", "NORTH", "north", "mars"], magnesium=np.nan)
    rows.iloc[3] = np.nan
    rows.to_csv("new.csv", index=False, na_rep="NA")
    result = run("predict", "m.npz", "new.csv")
    assert_array_equal(parse_output(result)["prediction"], model.predict(rows))
    assert "1 row(s) have a category in column 'region' that was not seen" in result.stderr


def test_model_remembers_its_markers_and_columns(run, model, wine_dataframe):
    marked, expected = (wine_dataframe.assign(alcohol=value) for value in (-999, np.nan))
    marked.to_csv("new.csv", index=False, header=False)
    output = parse_output(run("predict", "m.npz", "new.csv", "--no-header"))
    assert_array_equal(output["prediction"], model.predict(expected))
    assert_array_equal(model.decision_function(marked), model.decision_function(expected))


def test_version_1_model_predicts_as_before(run):
    directory = Path(__file__).parents[1] / "released"
    model = load(directory / "calibrated_table.npz")
    model.source_ = {"target": "y", "labels": list(model.classes_), "base": None}  # all its keys
    model.save("m.npz")
    with np.load(directory / "expected.npz") as arrays:
        rows = pd.DataFrame(arrays["X_missing"], columns=list("abcd"))
        rows.assign(color=arrays["colors"])[120:].to_csv("new.csv", index=False, na_rep="NA")
        for path in ("m.npz", directory / "calibrated_table.npz"):
            output = parse_output(run("predict", path, "new.csv"))
            assert_array_equal(output["prediction"], arrays["calibrated_table.predict"])


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda rows: rows.drop(columns="ash"), "missing column(s) 'ash'"),
        (lambda rows: rows.assign(ash=[1] * 177 + ["high"]), "line 179, column 'ash' holds 'high'"),
        (lambda rows: pd.concat([rows, rows["ash"]], axis=1), "more than one"),
    ],
)
@pytest.mark.usefixtures("model")
def test_rejected_file_leaves_the_output_unchanged(
    run, wine_dataframe, modify, message, monkeypatch
):
    monkeypatch.setattr(text, "BLOCK_SIZE", 10)
    modify(wine_dataframe).to_csv("new.csv", index=False)
    Path("out.csv").write_text("earlier")
    assert message in run("predict", "m.npz", "new.csv", "-o", "out.csv", code=2).stderr
    assert Path("out.csv").read_text() == "earlier"
    assert "also an input" in run("predict", "m.npz", "new.csv", "-o", "new.csv", code=2).stderr


@pytest.mark.parametrize("labels", [["01", "+2", "3.0"], ["+ve", "-ve", 'a "b", c']])
def test_labels_keep_their_spelling(run, wine_dataframe, labels):
    targets = np.array(labels)[pd.factorize(wine_dataframe["grape"])[0]]
    wine_dataframe.assign(grape=targets).to_csv("wine.csv", index=False)
    run("tune", "wine.csv", "--target", "grape", "--task", "classification", "-o", "m.npz")
    output = parse_output(run("predict", "m.npz", "wine.csv", "--device", "cpu"))
    assert np.mean(output["prediction"] == targets) > 0.95


def test_probabilities_and_formulas(run, wine_dataframe):
    X, y = wine_dataframe.iloc[:, 1:-1], wine_dataframe["grape"].replace("Barolo", "=1+1")
    (model := SwarmSVC(calibrate=True).fit(X, y)).save("m.npz")
    X.assign(note="@SUM(A1)").to_csv("new.csv", index=False)
    output = parse_output(run("predict", "m.npz", "new.csv", "--keep", "note"))
    assert (output["prediction"][0], output["note"][0]) == ("'=1+1", "'@SUM(A1)")
    output = parse_output(run("predict", "m.npz", "new.csv", "--verbatim"))
    assert_array_equal(output.pop("prediction"), model.predict(X))
    assert list(output) == [f"probability_{name}" for name in model.classes_]
    assert_allclose(output.astype(float), model.predict_proba(X))


def test_model_without_column_names_takes_columns_in_order(run, diabetes):
    X, y = diabetes
    (model := SwarmSVR().fit(X, y)).save("m.npz")
    pd.DataFrame(X).assign(target=y).to_csv("new.csv")
    output = parse_output(run("predict", "m.npz", "new.csv"))["prediction"].astype(float)
    assert_allclose(output, model.predict(X))
    pd.DataFrame(X[:, 1:]).to_csv("new.csv", index=False)
    assert "9 columns, and the model takes 10" in run("predict", "m.npz", "new.csv", code=2).stderr


@pytest.mark.parametrize("base", [0, 1])
def test_libsvm_rows_take_the_training_files_base_and_width(run, wine, base):
    X, y = wine
    datasets.dump_svmlight_file(X, y, "train", zero_based=base == 0)
    run("tune", "train", "-o", "m.npz")
    sparse_rows = X * (np.arange(13) % 12 > 0)
    datasets.dump_svmlight_file(sparse_rows, y, "test", zero_based=base == 0)
    expected = load("m.npz").predict(sparse_rows).astype(str)
    assert_array_equal(parse_output(run("predict", "m.npz", "test"))["prediction"], expected)
    Path("test").write_text("2:1 99:5\n")
    assert "1 value(s) with an index above" in run("predict", "m.npz", "test").stderr
    Path("test").write_text("1 0:1\n")
    run("predict", "m.npz", "test", code=2 * base)


def test_memory_does_not_grow_with_the_file(run, wine, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 2**16)
    monkeypatch.setattr(source, "CELLS_PER_BLOCK", 2**14)
    SVC(kernel="linear").fit(*wine).save("m.npz")
    header, _, rows = pd.DataFrame(wine[0]).to_csv(index=False).partition("\n")
    peaks = []
    for repeat_count in (50, 250):
        Path("rows.csv").write_text(f"{header}\n{rows * repeat_count}")
        tracemalloc.start()
        run("predict", "m.npz", "rows.csv", "-o", "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(Path("out.csv").read_text().splitlines()) == 1 + 178 * repeat_count
    assert peaks[1] < 1.5 * peaks[0]
