import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_tune_classifier(capsys):
    runpy.run_path(str(EXAMPLES / "tune_classifier.py"))
    assert float(re.search(r"test accuracy (\S+)", capsys.readouterr().out)[1]) > 0.9


def test_animate_swarm(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "animate_swarm.py"))
    assert "minimum 0.000 " in capsys.readouterr().out
    assert (tmp_path / "swarm.gif").read_bytes().startswith(b"GIF")


def test_tune_network(capsys):
    runpy.run_path(str(EXAMPLES / "tune_network.py"))
    tuned, baseline = map(float, re.findall(r"(?:loss|defaults) ([\d.]+)", capsys.readouterr().out))
    assert tuned < baseline / 2


def test_other_optimiser(capsys):
    runpy.run_path(str(EXAMPLES / "other_optimiser.py"))
    assert float(re.search(r"score (\S+)", capsys.readouterr().out)[1]) > 0.97


def test_honest_score(capsys):
    runpy.run_path(str(EXAMPLES / "honest_score.py"))
    selection, nested = map(float, re.findall(r"score ([\d.]+)", capsys.readouterr().out))
    assert selection > 0.56
    assert abs(nested - 0.5) < 0.04


def test_how_an_svm_works(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "how_an_svm_works.py"))
    output = capsys.readouterr().out
    wide, narrow = map(int, re.findall(r"(\d+) support", output))
    raw, scaled, linear, poly, rbf = map(float, re.findall(r"([\d.]+)%", output))
    assert wide > 3 * narrow
    assert scaled > raw + 5
    assert min(poly, rbf) > linear + 5
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_molecules(capsys):
    runpy.run_path(str(EXAMPLES / "molecules.py"))
    assert float(re.search(r"scaffolds (\S+)", capsys.readouterr().out)[1]) > 0.75


def test_omics(capsys):
    runpy.run_path(str(EXAMPLES / "omics.py"))
    output = capsys.readouterr().out
    assert float(re.search(r"patients (\S+)", output)[1]) > 0.7
    assert len(re.findall(r"gene_\d\b", output)) >= 7


def test_eeg(capsys):
    runpy.run_path(str(EXAMPLES / "eeg.py"))
    scores = list(map(float, re.findall(r"AUC (\S+)", capsys.readouterr().out)))
    assert scores[0] < 0.65
    assert min(scores[1:]) > 0.8


def test_readme_python_runs_on_the_example_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "write_table.py"))
    readme, namespace = EXAMPLES.with_name("README.md").read_text(encoding="utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)), namespace)
    assert namespace["model"].best_score_ > 0.9


def test_gridsearchcv_page_gives_the_same_scores():
    page, namespace = (EXAMPLES.parent / "docs" / "gridsearchcv.md").read_text(encoding="utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    actual, expected = (namespace[k].cv_results_["mean_test_score"] for k in ("model", "search"))
    assert sorted(actual) == pytest.approx(sorted(expected), abs=0.015)


def test_every_example_has_a_test():
    source = Path(__file__).read_text(encoding="utf-8")
    assert [path.name for path in EXAMPLES.glob("*.py") if f'"{path.name}"' not in source] == []
