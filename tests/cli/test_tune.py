"""`tune` and `evaluate`."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets

from jaxswarm import SwarmSVC, SwarmSVR, load, nested_score
from jaxswarm.cli.commands import tune
from jaxswarm.cli.grid_py import format_grid_points
from jaxswarm.cli.options import GridOptions
from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.search.checkpoint import Checkpoint

ROWS = "".join(f"{i % 2} 1:{i + 1}\n" for i in range(12))


def parse_summary(result):
    return {line[:17].strip(): line[17:] for line in result.stdout.splitlines()}


def test_json_output_equals_the_library_result(run):
    X, y = datasets.load_wine(return_X_y=True)
    datasets.dump_svmlight_file(X, y, "wine", zero_based=False)
    result = run("tune", "wine", "--json", "--seed", 2, "--C", "2^-1:64")
    output, model = json.loads(result.stdout), SwarmSVC(C=(0.5, 64), random_state=2).fit(X, y)
    assert result.stderr == ""
    assert output["best_params"] == model.best_params_
    assert output["best_score"] == model.best_score_
    assert output["n_evaluations"] == model.n_evaluations_
    assert (output["n_rows"], output["n_features"], output["device"]) == (178, 13, model.device_)
    assert os.listdir() == ["wine"]


def test_table_gives_a_summary_and_the_library_model(run, wine_dataframe):
    wine_dataframe.to_csv("wine.csv", index=False)
    wine_dataframe[::3].iloc[:, ::-1].to_parquet("test.parquet", index=False)
    result = run("tune", "wine.csv", "--target", "grape", "-o", "m.npz", "--test", "test.parquet")
    summary = parse_summary(result)
    X, y = wine_dataframe.iloc[:, 1:-1], wine_dataframe["grape"]
    saved, model = load("m.npz"), SwarmSVC().fit(X, y)
    assert (saved.best_params_, saved.best_score_) == (model.best_params_, model.best_score_)
    assert_array_equal(saved.decision_function(wine_dataframe), model.decision_function(X))

    assert summary["Data"] == "178 rows, 10 features"
    assert summary["Classes"] == "3: 'Barbera' (48), 'Barolo' (59), 'Grignolino, dry' (71)"
    assert summary["Numbers"].startswith("8: 'alcohol'")
    assert summary["Categories"] == "2: 'region', 'oak'"
    assert summary["Left out"] == "'sample_id' (identifier)"
    assert summary["Missing"].startswith("16 ")
    assert summary["Selection score"].startswith(f"{model.best_score_:.2%} accuracy")
    assert summary["Baseline"].startswith("39.9")
    assert summary["Test score"].startswith(
        f"{model.score(X[::3], y[::3]):.2%} accuracy on 60 rows"
    )
    assert sorted(os.listdir()) == ["m.npz", "test.parquet", "wine.csv"]


def test_regression(run):
    output = json.loads(run("tune", "--example", "diabetes", "--json").stdout)
    model = SwarmSVR().fit(*datasets.load_diabetes(return_X_y=True))
    assert (output["task"], output["best_params"]) == ("regression", model.best_params_)


def test_every_option_reaches_the_tuner(run, wine_dataframe, monkeypatch):
    def fit(self, X, y, *, groups, sample_weight, checkpoint):
        captured.update(self.get_params(), columns=list(X), groups=groups, weights=sample_weight)
        raise SystemExit(7)

    captured = {}
    monkeypatch.setattr(SwarmSVC, "fit", fit)
    wine_dataframe.to_csv("wine.csv", index=False)
    arguments = """--target oak --group grape --weight alcohol --ignore region,ash
        --kernel poly --C 1:2
        --gamma 2^-3 --degree 2:3 --coef0 0:1 --class-weight yes=2,none=0.5 --calibrate --no-scale
        --metric F1 --pos-label none --folds 3 --search random --selection one_se --preset classic
        --particles 6 --generations 7 --patience 2 --inertia 0.1 --c1 0.2 --c2 0.3 --tol 0.01
        --seed 4 --time-limit 50 --memory-limit 1e9 --device cpu --jobs 2"""
    run("tune", "wine.csv", *arguments.split(), code=7)
    assert len(captured.pop("columns")) == 6
    assert_array_equal(captured.pop("groups"), wine_dataframe["grape"])
    assert_array_equal(captured.pop("weights"), wine_dataframe["alcohol"])
    expected = SwarmSVC(
        **{"kernel": "poly", "C": (1, 2), "gamma": (1 / 8, 1 / 8), "degree": (2, 3)},
        **{"coef0": (0, 1), "class_weight": {"yes": 2, "none": 0.5}, "calibrate": True},
        **{"scale": False, "scoring": "f1", "pos_label": "none", "cv": 3, "search": "random"},
        **{"selection": "one_se", "preset": "classic", "n_particles": 6, "max_iter": 7},
        **{"patience": 2, "inertia": 0.1, "c1": 0.2, "c2": 0.3, "tol": 0.01, "random_state": 4},
        n_jobs=2,
        **{
            "time_limit": 50,
            "memory_limit": 1e9,
            "device": "cpu",
            "callback": captured["callback"],
        },
    )
    assert captured == expected.get_params()
    default_names = {
        name for name, value in SwarmSVC().get_params().items() if captured[name] == value
    }
    # test_features.py covers the flags of the last two.
    library_names = {"preprocessor", "preprocessor_params", "verbose"}
    assert default_names == library_names | {"feature_weights", "feature_blocks"}


def test_evaluate_equals_the_library_and_refits_the_encoding(run, wine_dataframe, monkeypatch):
    sizes, fit = [], TableEncoder.fit
    monkeypatch.setattr(
        TableEncoder, "fit", lambda self, X, *_: sizes.append(len(X)) or fit(self, X)
    )
    wine_dataframe.to_csv("wine.csv", index=False)
    arguments = "wine.csv", "--target", "grape", "--permutations", 1
    output = json.loads(run("evaluate", *arguments, "--json").stdout)
    assert (len(sizes), max(sizes)) == (10, 143)
    result = nested_score(SwarmSVC(), wine_dataframe.iloc[:, 1:-1], wine_dataframe["grape"])
    assert (output["scores"], output["p_value"]) == (result.scores.tolist(), 0.5)
    summary = parse_summary(run("evaluate", *arguments))
    assert summary["Nested score"].startswith(f"{result.mean:.2%} ± {result.standard_error:.2%}")


def test_grid_py_flags_give_its_output_on_unscaled_features(run, wine):
    datasets.dump_svmlight_file(wine[0] / 4, wine[1], "wine", zero_based=False)
    arguments = (
        "-log2c",
        "-1,3,2",
        "-log2g",
        "1,-2,-1.5",
        "-v",
        5,
        "-out",
        "out",
        "-gnuplot",
        "null",
    )
    C, gamma, rate = map(float, run("tune", *arguments, "wine").stdout.splitlines()[-1].split())
    lines = Path("out").read_text().splitlines()
    rates = {line.rpartition(" ")[0]: float(line.rpartition("=")[2]) for line in lines}
    assert set(rates) == {
        f"log2c={c} log2g={g}" for c in (-1.0, 1.0, 3.0) for g in (1.0, -0.5, -2.0)
    }
    assert rate == rates[f"log2c={np.log2(C)} log2g={np.log2(gamma).round(5)}"]
    held_out = SwarmSVC(C=C, gamma=gamma, scale=False).fit(wine[0] / 4, wine[1]).held_out_
    assert rate == pytest.approx(
        100 * np.mean(held_out["truth"] == held_out["prediction"]), abs=1e-3
    )

    result = run("tune", "wine", "-log2c", "0,1,1", "-log2g", "null", "-out", "out")
    assert len(result.stdout.splitlines()[-1].split()) == 2
    assert Path("out").read_text().startswith("log2c=0.0 rate=")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--kernel poly", {"degree": 3, "coef0": 0}),
        ("--kernel poly --degree 2", {"degree": (2, 2), "coef0": 0}),
        ("--task regression", {"epsilon": 0.1}),
        ("--class-weight balanced", {"scoring": "accuracy"}),
    ],
)
def test_grid_py_flags_use_the_defaults_of_svm_train(run, monkeypatch, options, expected):
    params = {}
    monkeypatch.setattr(tune, "_fit_tuner", lambda t, *_: sys.exit(params.update(t.get_params())))
    Path("data").write_text(ROWS)
    run("tune", "data", "-v", 3, *options.split())
    assert {name: params[name] for name in expected} == expected


def test_grid_py_output_lists_each_point_once():
    params = [{"C": C, "gamma": 1, "degree": degree} for C in (1, 2) for degree in (2, 3)]
    results = {"params": params, "mean_test_score": [0.1, 0.3, 0.4, 0.2]}
    lines = format_grid_points(GridOptions(), SimpleNamespace(metric_="f1", cv_results_=results))
    assert list(lines) == ["log2c=0.0 log2g=0.0 rate=0.3\n", "log2c=1.0 log2g=0.0 rate=0.4\n"]


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (ROWS + "1 1:nan\n", "", "line 13"),
        (ROWS.replace("0 ", "1 ").replace("11 ", "1 "), "", "one class"),
        ("", "", "no data rows"),
        ("1 1:1\n", "", "only one row"),
        (ROWS + "7 1:1\n", "", "Class 7 has only 1 row, too few for 5 folds"),
        (ROWS, "--C 8:2", "The range of --C must have low <= high; got 8, 2."),
        (ROWS, "--gamma 0:1", "--gamma must be a positive"),
        (ROWS, "--gamma low:high", "LOW:HIGH"),
        (ROWS, "--C 2^9999", "LOW:HIGH"),
        (ROWS, "--device cuda:99", "--device cuda:99 is not available"),
        (ROWS, "--memory-limit 1e3", "but --memory-limit is 1,000"),
        (ROWS, "--folds 1", "--folds must be an integer >= 2; got 1."),
        (ROWS, "-v 1", "-v must be an integer >= 2; got 1."),
        (ROWS, "--seed -1", "--seed must be an integer in [0, 2**32); got -1."),
        (ROWS, "--tol 0", "--tol must be a positive, finite number; got 0.0."),
        (ROWS, "--particles 0", "--particles must be an integer"),
        (ROWS, "--jobs 0", "--jobs must be a positive integer"),
        (ROWS, "--device device", "--device must be 'cpu', 'cuda' or 'cuda:N'; got 'device'."),
        (ROWS, "--search search", "--search must be 'swarm' or"),
        (ROWS, "--metric r2", "--metric r2 is not for classification"),
        (ROWS, "--metric scoring", "get_scorer_names); got 'scoring'."),
        ("a,y\n" + "1.5,a_b\n2.5,c\n" * 6, "--class-weight a_b=0", "--class-weight['a_b'] must"),
        (ROWS, "--example iris", "either"),
        (ROWS, "--metric best", "--metric must be one of"),
        (ROWS, "--epsilon 1", "--epsilon does not apply to classification"),
        (ROWS, "--class-weight 2=1", "names '2', but the classes are '0', '1'"),
        (ROWS, "--encoding klingon", "--encoding must be a codec"),
        (ROWS, "--skip-lines a", "--skip-lines must"),
        ("a,b,y\nu,1,0\nv,2,1\n", "--kernel precomputed", "must be numeric"),
        (ROWS, "--target y", "LIBSVM text"),
        (ROWS, "-log2c 1,5,-1", "-log2c must"),
        (ROWS, "-log2c 1,5,0", "-log2c must"),
        (ROWS, "-o no/model.npz", "directory does not exist"),
        (ROWS, "--report .", "it is a directory"),
        (ROWS, "-o ./data", "also an input or another output"),
        (ROWS, "-o same --report same", "also an input or another output"),
        (ROWS, "--test absent", "Cannot use absent: No such file"),
        (ROWS, "--checkpoint other", "not a jaxswarm checkpoint"),
        (ROWS, "--test other", "holds '5', but the training classes are '0', '1'"),
        (None, "", "No such file"),
    ],
)
def test_invalid_input_gives_one_error_line_and_exit_code_2(run, content, options, message):
    Path("other").write_text("5 1:1\n")
    if content is not None:
        Path("data").write_text(content)
    result = run("tune", "data", *options.split(), code=2)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert (result.stdout, set(os.listdir()) - {"data"}) == ("", {"other"})


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--outer-folds 1", "--outer-folds must be an integer >= 2; got 1."),
        ("--outer-folds 3 --folds 1", "--folds must be an integer >= 2; got 1."),
        ("--permutations -1", "--permutations must be an integer >= 0; got -1."),
        ("--tol 0", "In the training rows of an outer fold: --tol must be a positive"),
        ("--group site --folds 3", "of --folds has no training row"),
        ("--group site --outer-folds 3", "of --outer-folds or --folds has no training"),
    ],
)
def test_evaluate_errors_name_the_flag(run, options, message):
    Path("data").write_text("a,site,y\n" + "1.5,p,yes\n2.5,q,no\n3.5,r,no\n" * 6)
    assert f" {message}" in run("evaluate", "data", *options.split(), code=2).stderr


@pytest.mark.usefixtures("solver_disabled")
def test_missing_extra_is_reported_before_the_search(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "'plot' extra" in run("tune", "--example", "iris", "--report", "a.html", code=2).stderr


def test_diagnosis_and_checkpoint_errors_name_flags_not_paths(run, wine_dataframe, monkeypatch):
    monkeypatch.setattr(Checkpoint, "remove", lambda self: None)
    wine_dataframe.to_csv("wine.csv", index=False)
    arguments = "wine.csv", "--target", "grape", "--checkpoint", "low tol run"
    result = run("tune", *arguments, "--time-limit", 1e-3, "--json")
    assert any("within --time-limit" in text for text in json.loads(result.stdout)["diagnosis"])
    run("tune", *arguments)
    stderr = run("tune", *arguments, "--tol", 0.01, code=2).stderr
    assert "checkpoint low tol run belongs to another search, which differs in its --tol." in stderr
