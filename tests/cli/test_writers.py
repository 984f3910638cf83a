"""The output has the format of its suffix."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from jaxswarm.cli import writers
from jaxswarm.preprocessing.columns import FactorizedColumn
from jaxswarm.runtime.errors import InputError

TEXTS = ["=1+1", "007", "#N/A", "2024-01-01", 'a "b";c\td', "bell\x07", "_x0041_", "line\nbreak"]


def write_texts(path, texts, verbatim=True):
    batch = [FactorizedColumn(np.arange(len(texts)), texts), np.arange(len(texts)) / 4]
    return writers.write_table(path, ["=name", "number"], iter([batch, batch]), verbatim)


def read_rows(path):
    if path.suffix == ".XLSX":
        with CalamineWorkbook.from_path(path) as book:
            return book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
    else:
        separator = "\t" if ".tsv" in path.suffixes else ","
        frame = pd.read_csv(path, sep=separator, dtype={0: str}, keep_default_na=False)
    return [list(frame), *frame.to_numpy().tolist()]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".tsv.gz", ".XLSX", ".parquet"])
def test_text_stays_text_and_numbers_stay_numbers(tmp_path, suffix):
    write_texts(path := tmp_path / f"out{suffix}", TEXTS, verbatim="sv" in suffix)
    rows = [[text, index / 4] for index, text in enumerate(TEXTS)]
    assert read_rows(path) == [["=name", "number"], *rows, *rows]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("=1+@a,;'\" \r\n\té", min_size=1), min_size=1, max_size=4))
def test_csv_cells_round_trip_and_are_never_formulas(tmp_path, texts):
    write_texts(path := tmp_path / "out.csv", texts, verbatim=False)
    for text, (cell, _) in zip(texts * 2, read_rows(path)[1:], strict=True):
        assert cell in (text, f"'{text}")
        assert cell == "=" or not cell.startswith("=")


@pytest.mark.parametrize(
    ("name", "texts", "message"),
    [
        ("out.xlsx", ["a"] * 3, "at most 5 rows"),
        ("out.xlsx", ["a" * 40_000], "32,767 characters"),
        ("out.ods", ["a"], r"use \.csv"),
    ],
)
def test_unwritable_table_leaves_no_file(tmp_path, monkeypatch, name, texts, message):
    monkeypatch.setattr(writers, "_MAX_SHEET_ROWS", 5)
    with pytest.raises(InputError, match=message):
        write_texts(tmp_path / name, texts)
    assert not list(tmp_path.iterdir())
