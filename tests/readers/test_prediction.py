"""Rows to predict or to test on are read as the training file was."""

from collections import Counter

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.readers.prediction import get_table_schema, read_batches, read_test_table
from jaxswarm.readers.source import ReadOptions
from jaxswarm.readers.training import read_training_table
from jaxswarm.runtime.errors import InputError
from tests.readers.samples import ARFF, CSV
from tests.readers.test_formats import CSV_VARIANTS

ROWS = {"id": [7, 8, 9], "a": [0.5, 1.5, 2.5], "b": [4.5, 3.5, 0.5], "kind": list("xyx")}


@pytest.fixture
def write_file(tmp_path):
    def write_file(text):
        (tmp_path / "new").write_text(text, newline="")
        return tmp_path / "new"

    return write_file


@pytest.fixture
def read_rows(write_file):
    def read_rows(training, text, **options):
        schema = get_table_schema(training)
        batches = read_batches(write_file(text), schema, ReadOptions(**options), [], Counter())
        return pd.concat(pd.DataFrame(features) for features, _ in batches)

    return read_rows


def format_rows(names):
    return pd.DataFrame(ROWS)[names.split()].to_csv(header=False, index=False)


@pytest.mark.parametrize("variant", sorted(CSV_VARIANTS.keys() - {"footer"}))
def test_csv_variants_give_the_training_rows(read_table, read_rows, variant):
    encode = TableEncoder().fit((table := read_table(CSV)).features).transform
    assert_array_equal(encode(read_rows(table, CSV_VARIANTS[variant](CSV))), encode(table.features))


def test_missing_markers_are_remembered(read_table, read_rows):
    table = read_table(CSV, missing=["-999", "n.d."])
    rows = read_rows(table, "a,b,site\n-999.0,n.d.,n.d.\n")
    assert (rows[["a", "b"]].isna().all(axis=None), rows["site"][0]) == (True, "")


def test_verbatim_categories_keep_their_case_and_markers(read_table, read_rows):
    table = read_table("a,b,class\nNA,p,x\nAA,q,y\n,q,y\n", categorical=["a"])
    rows = read_rows(table, "a,b\nNA,P\nAa,q\n,q\n")
    encoded = TableEncoder().fit(table.features).transform(rows)
    assert encoded.tolist() == [[0, 0, 1, 1, 0], [0, 0, 0, 0, 1], [1, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("training", "new", "is_matched"),
    [
        ("id a b kind", "id a b kind", True),
        ("id a b kind", "a b", True),
        ("id a b kind", "id a b", True),
        ("kind a b id", "a b id", True),
        ("kind id a b", "kind a b", True),
        ("id a b kind", "a b kind", False),
        ("kind a b id", "kind a b", False),
        ("kind a b", "id kind a b", False),
        ("kind a b", "a", False),
    ],
)
def test_headerless_file_is_matched_or_refused(read_table, read_rows, training, new, is_matched):
    number = {name: str(index) for index, name in enumerate(training.split(), 1)}
    roles = {"target": number["kind"], "ignore": [number["id"]] if "id" in number else []}
    table = read_table(format_rows(training), has_header=False, **roles)
    if is_matched:
        assert_array_equal(read_rows(table, format_rows(new), has_header=False), table.features)
    else:
        with pytest.raises(InputError, match="no header, so they cannot be matched"):
            read_rows(table, format_rows(new), has_header=False)


def test_headerless_test_file_may_omit_an_ignored_column(read_table, write_file):
    table = read_table(format_rows("id a b kind"), has_header=False, target="4", ignore=["1"])
    path = write_file(format_rows("a b kind"))
    test = read_test_table(path, table, ReadOptions(has_header=False))
    assert_array_equal(test.features, table.features)
    assert test.target.values.tolist() == ROWS["kind"]


def test_test_file_has_its_own_instance_weights(read_table, write_file):
    weighted = ARFF.replace("1.5,0,p,x", "1.5,0,p,x,{3}")
    assert read_test_table(write_file(CSV), read_table(weighted), ReadOptions()).weights is None
    test = read_test_table(write_file(weighted), read_table(CSV), ReadOptions())
    assert test.weights.tolist() == [3, 1, 1, 1]


def test_libsvm_test_labels_are_numbers(read_table, write_file):
    table = read_table(f"{1:.18e} 1:1\n{-1:.18e} 1:2\n")
    test = read_test_table(write_file("-1 1:1\n+1.0 1:1\n"), table, ReadOptions())
    assert test.target.values.tolist() == [-1, 1]


def test_precomputed_rows_take_the_columns_of_their_serial_numbers(write_file, read_rows):
    text = "1 0:3 1:1 2:2 3:9\n-1 0:1 1:7 2:4 3:1\n1 0:2 1:4 2:8 3:2\n"
    with pytest.raises(InputError, match="--kernel precomputed"):
        read_training_table(write_file(text))
    table = read_training_table(write_file(text), is_precomputed=True)
    assert table.features.tolist() == [[9, 1, 2], [1, 7, 4], [2, 4, 8]]
    assert read_rows(table, "1 0:0 1:5 2:6 3:7\n").to_numpy().tolist() == [[7, 5, 6]]
