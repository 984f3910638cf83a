"""Workbooks and Parquet."""

import datetime
import sys
import uuid
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxswarm.runtime.errors import InputError
from tests.readers.samples import COLUMNS, CSV, assert_expected_table, get_columns

LABELED = COLUMNS | {"class": list("xyxy")}
DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)] * 2


@pytest.fixture
def read_arrow(read_table, tmp_path):
    def read_arrow(columns, write_options=None, **options):
        table = pa.table(columns | {"class": list("xyxy")})
        pq.write_table(table, tmp_path / "a.parquet", **write_options or {})
        return read_table(None, "a.parquet", **options)

    return read_arrow


def test_workbook_with_a_title_merged_cells_and_several_sheets(read_table, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    book.active["AMJ1048576"].font = openpyxl.styles.Font(bold=True)
    sheet = book.create_sheet("Data")
    for row in [["Results"], [], ["a", "site", "class"], [1.5, "p", 1], [0, "q"], [3, "p", 2]]:
        sheet.append([None, *row])
    sheet.merge_cells("D4:D5")
    book.save(tmp_path / "a.XLSX")
    table = read_table(None, "a.XLSX")
    assert get_columns(table) == {"a": [1.5, 0, 3], "site": list("pqp")}
    assert (table.target.values.tolist(), table.target.class_names) == ([1, 1, 2], ["1", "2"])

    copy = book.copy_worksheet(sheet)
    copy["B5"] = "1.234"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"'Data', 'Data Copy'\. Choose one with --sheet"):
        read_table(None, "a.xlsx")
    table = read_table(None, "a.xlsx", sheet="data copy", thousands=".")
    assert get_columns(table)["a"] == [1.5, 1234, 3]

    copy["B5"], sheet["XFD1000000"] = "unknown", 1
    book.create_sheet("Stray")["CA1000000"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="'Stray' is nearly empty"):
        read_table(None, "a.xlsx", sheet="Stray")
    with pytest.raises(InputError, match="row 5, column 'a' holds 'unknown'"):
        read_table(None, "a.xlsx", sheet="data copy")
    with pytest.raises(InputError, match="exceeds the limit"):
        read_table(None, "a.xlsx", sheet="Data")


def test_workbook_dates_are_left_out(read_table, tmp_path):
    times = pd.to_datetime(DAYS) + pd.Timedelta("90min")
    pd.DataFrame({"day": DAYS, "time": times} | LABELED).to_excel(tmp_path / "a.xlsx", index=False)
    assert_expected_table(table := read_table(None, "a.xlsx"))
    assert table.skipped_columns == [("day", "date"), ("time", "date")]


def test_merged_cells_in_ods(read_table, tmp_path):
    def make_cell(text, attribute=""):
        start = f'<table:table-cell office:value-type="string" {attribute}>'
        return f"{start}<text:p>{text}</text:p></table:table-cell>"

    rows = [
        make_cell("a") + make_cell("b") + make_cell("class"),
        make_cell("p", 'table:number-columns-repeated="2"')
        + make_cell("x", 'table:number-rows-spanned="2"'),
        make_cell("q") * 2 + "<table:covered-table-cell/>",
        make_cell("q") * 2 + make_cell("y"),
    ]
    prefixes = ("office", "table", "text")
    names = " ".join(f'xmlns:{p}="urn:oasis:names:tc:opendocument:xmlns:{p}:1.0"' for p in prefixes)
    content = (
        f'<office:document-content {names}><table:table table:name="S">'
        '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
        + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        + "</table:table></office:document-content>"
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", content)
    assert read_table(None, "a.ods").target.values.tolist() == list("xxy")


@pytest.mark.parametrize("names", [[None], ["barcode"], ["barcode", "dose"]])
def test_parquet_index_is_not_a_feature(read_table, tmp_path, names):
    frame = pd.DataFrame(LABELED | {"barcode": [70, 3, 51, 9], "dose": 0.5}).astype({"b": "Int64"})
    frame = frame.set_index(["barcode", "dose"][: len(names)]).rename_axis(names)
    frame[list(LABELED)].to_parquet(tmp_path / "a.parquet")
    assert_expected_table(table := read_table(None, "a.parquet"))
    assert [reason for _, reason in table.skipped_columns] == ["index"] * len(names)
    if names[0]:
        assert read_table(None, "a.parquet", group="barcode").groups.tolist() == [70, 3, 51, 9]


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("dtype", [pa.string(), pa.large_string(), pa.binary()])
def test_parquet_encodings_and_byte_strings(read_arrow, encoding, dtype):
    write_options = {"use_dictionary": False, "column_encoding": {"site": encoding}}
    columns = COLUMNS | {"site": pa.array(COLUMNS["site"]).cast(dtype)}
    assert_expected_table(read_arrow(columns, write_options))


def test_parquet_types_are_trusted(read_arrow):
    keys = [uuid.UUID(int=index // 2) for index in range(4)]
    columns = {
        "code": pa.array(["3", "1", "3", None]).dictionary_encode(),
        "region": ["NA", "EU", None, "NA"],
        "price": [Decimal("1.50"), None, Decimal(2), Decimal(3)],
        "wait": pa.array([60, 0, None, 90], pa.duration("s")),
        "flag": [True, None, False, True],
        "json": pa.array(["{}", "[1]"] * 2, pa.json_()),
        "key": pa.array([key.bytes for key in keys], pa.uuid()),
        "day": DAYS,
        "month": pa.array(pd.Series(pd.period_range("2024-01", periods=4, freq="M"))),
        "tags": [["p"], [], None, ["p", "q"]],
    }
    table = read_arrow(columns, group="key")
    assert get_columns(table) == {
        "code": ["3", "1", "3", ""],
        "region": ["NA", "EU", "", "NA"],
        "price": [1.5, None, 2, 3],
        "wait": [60, 0, None, 90],
        "flag": [1, None, 0, 1],
        "json": ["{}", "[1]"] * 2,
    }
    assert table.groups.tolist() == list(map(str, keys))
    assert table.skipped_columns == [("day", "date"), ("month", "date"), ("tags", "nested")]
    assert read_arrow(columns, target="flag").target.class_names == ["False", "True"]


@pytest.mark.parametrize("dtype", [pa.list_(pa.float32(), 2), pa.list_(pa.int8())])
def test_parquet_list_is_a_vector_of_features(read_arrow, dtype):
    columns = {"v": pa.array([None, [1, 2], [3, None], [5, 6]], dtype), "a": COLUMNS["a"]}
    expected = {"v[0]": [None, 1, 3, 5], "v[1]": [None, 2, None, 6], "a": COLUMNS["a"]}
    assert get_columns(read_arrow(columns)) == expected


def test_ragged_list_rejects_a_file_unless_it_is_ignored(read_arrow):
    columns = COLUMNS | {"v": [[1, 2], [3, 4], [5], []]}
    with pytest.raises(InputError, match=r"row 3, column 'v' holds a list of 1 .*--ignore 'v'"):
        read_arrow(columns)
    assert_expected_table(read_arrow(columns, ignore=["v"]))


def test_partitioned_directory(read_table, tmp_path):
    pd.DataFrame(LABELED).to_parquet(tmp_path / "data", partition_cols=["class"])
    (tmp_path / "data" / "_SUCCESS").touch()
    table = read_table(None)
    assert table.target.values.tolist() == list("xxyy")
    np.testing.assert_array_equal(table.features["a"], [1.5, 3, 0, 2.25])


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.xlsx", "python_calamine", "excel"), ("a.parquet", "pyarrow.dataset", "parquet")],
)
def test_corrupt_files_and_missing_extras_are_reported(
    read_table, monkeypatch, name, module, extra
):
    with pytest.raises(InputError, match=r"invalid (workbook|Parquet file)"):
        read_table(CSV, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"'{extra}' extra"):
        read_table(CSV, name)
