"""Each format, and each common variant of it, gives the same table."""

import bz2
import gzip
import lzma
import os
import re
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from jaxswarm.readers.training import ColumnRoles, read_training_table
from jaxswarm.runtime.errors import InputError
from tests.readers.samples import (
    ARFF,
    COLUMNS,
    CSV,
    FEATURES,
    LIBSVM,
    assert_expected_table,
    get_columns,
    make_csv,
)

TEXT_VARIANTS = {
    "unchanged": lambda text: text,
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last newline": str.strip,
    "spaces": lambda text: text.replace(",", ", ").replace("\n", " \n"),
}
CSV_VARIANTS = TEXT_VARIANTS | {
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: text.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
    "quotes": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "trailing, except in the header": lambda text: text.replace("\n", ",\n").replace(
        ",\n", "\n", 1
    ),
    "rows of separators": lambda text: text.replace("\n", "\n,,,\n"),
    "title": lambda text: "Results\n\n" + text,
    "padded title": lambda text: "Results,,,\nDate:,2020-01-01,,\n,,,\n" + text,
    "title with commas": lambda text: "Run 4, by the lab, in May\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "comments and a fence": lambda text: "```\n# made, by hand\n" + text + "# end\n```\n",
    "NA": lambda text: text.replace(",,", ",NA ,"),
    "footer": lambda text: text + "Source: the lab,,,\n",
    "index": lambda text: "".join(
        f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(text.splitlines())
    ),
    "R's row names": lambda text: "".join(
        f'"{n}",{line}\n' if n else line.replace("a,", '"a",') + "\n"
        for n, line in enumerate(text.splitlines())
    ),
}


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_table(read_table, variant):
    assert_expected_table(read_table(CSV_VARIANTS[variant](CSV)))


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_libsvm_and_arff_variants_give_the_same_table(read_table, variant):
    table = read_table(TEXT_VARIANTS[variant](LIBSVM))
    assert table.features.tolist() == FEATURES
    assert (table.target.values.tolist(), table.target.class_names) == ([1, -1, 1], ["-1", "+1"])
    assert_expected_table(read_table(TEXT_VARIANTS[variant](ARFF)))


@pytest.mark.parametrize(
    ("name", "compress"),
    [("a.GZ", gzip.compress), ("a.bz2", bz2.compress), ("a.xz", lzma.compress)],
)
def test_compressed_text(read_table, name, compress):
    assert_expected_table(read_table(compress(CSV.encode()), name))
    with pytest.raises(InputError, match="decompression failed"):
        read_table(compress(CSV.encode())[:-12], name)


def test_zip_with_one_member(read_table, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("directory/rows.csv", CSV)
    assert_expected_table(read_table(None, "a.zip"))


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_named_pipe(read_table, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[CSV], daemon=True).start()
    assert_expected_table(read_table(None, "pipe"))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CSV.encode("utf-16"), {"encoding": "utf-16"}),
        (CSV.replace(",,", ",-999,"), {"missing": {"-999"}}),
        (CSV.replace(",,", ",n.d.,"), {"missing": {"n.d."}}),
        (CSV.replace("s\n", "s\nmm,g,-,kind\n"), {"skip_lines": [range(2, 3)]}),
        (CSV.replace(",", ":"), {"separator": ":"}),
    ],
)
def test_read_options_override_detection(read_table, content, options):
    assert_expected_table(read_table(content, **options))


def test_thousands_separator_must_be_explicit(read_table):
    text = "a;class\n1.234;x\n987;y\n12.345;x\n"
    with pytest.raises(InputError, match=r"holds '1\.234'.*Set --decimal or --thousands"):
        read_table(text)
    assert list(read_table("a;b;class\n1.234;1;x\n987;0;y\n", ignore=["a"]).features) == ["b"]
    assert get_columns(read_table(text, thousands="."))["a"] == [1234, 987, 12345]
    assert get_columns(read_table(text, decimal="."))["a"] == [1.234, 987, 12.345]


def test_no_header(read_table):
    table = read_table(CSV.partition("\n")[2], has_header=False, target="4")
    assert list(get_columns(table).values()) == list(COLUMNS.values())


@pytest.mark.usefixtures("any_block_size")
def test_multiline_cells_and_columns_that_turn_non_numeric(read_table):
    assert (
        get_columns(read_table(CSV.replace("q", '"q,,,\nr,,,s"')))["site"]
        == ["p", "q,,,\nr,,,s"] * 2
    )
    table = read_table(make_csv("code,class", lambda i: ["01" if i < 8 else "ab", "xy"[i % 2]]))
    assert set(table.features["code"]) == {"01", "ab"}


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("separator", [",", ", "])
@pytest.mark.parametrize("cells", [['"', '"'], ['"open', "p", 'shut"'], ['"', '"p"'], ['"p']])
@pytest.mark.parametrize("header", ["site,a,class", "a,site,class", "a,class,site"])
def test_stray_quote_never_merges_rows(read_table, header, cells, separator):
    sites = ["p"] * 42 + cells + ["p"] * 3
    rows = [{"a": i / 8, "site": site, "class": "xy"[i % 2]} for i, site in enumerate(sites)]
    text = make_csv(header, lambda i: map(rows[i].get, header.split(",")), len(rows))
    with pytest.raises(InputError, match="line 44 has an unclosed quote"):
        read_table(text.replace(",", separator))


def test_inch_marks_and_prose_of_several_lines_are_text(read_table):
    table = read_table('note,class\n5" disk,x\n"Hello, world\nbye",y\n3" disk,x\n')
    assert get_columns(table) == {"note": ['5" disk', "Hello, world\nbye", '3" disk']}


def test_arff_declarations_comments_quotes_and_weights(read_table):
    table = read_table(
        r"""@relation r
        @attribute 'a b' {1, 2} % codes, not numbers
        @attribute site {NA, na, '?', 'it\'s 5%, or so'}
        @attribute day date "dd MMM"
        @attribute bag relational
          @attribute inner numeric
        @end bag
        @attribute class {Yes, yes, no way}
        @data
        1, NA, "01 Jan", '1\n2', Yes % the lab's rerun, {3}
        2 na ? ? yes {2}
        2, '?', ?, ?, no way, {0.5}
        1,'it\'s 5%, or so',?,?,yes
        ?,?,?,?,Yes
        """
    )
    sites = ["NA", "na", "?", "it's 5%, or so", ""]
    assert get_columns(table) == {"a b": ["1", "2", "2", "1", ""], "site": sites}
    assert table.target.values.tolist() == ["Yes", "yes", "no way", "yes", "Yes"]
    assert table.weights.tolist() == [1, 2, 0.5, 1, 1]
    assert table.skipped_columns == [("day", "date"), ("bag", "nested")]


def test_sparse_arff_omits_zeros_and_first_values(read_table):
    header = ARFF.partition("@data")[0].replace("string", "{p, q}")
    rows = "{0 1.5}\n{1 -2, 2 q, 3 y}, {2}\n{0 3, 1 ?}\n2.25,4,q,y\n"
    assert_expected_table(table := read_table(f"{header}@data\n{rows}"))
    assert table.weights.tolist() == [1, 2, 1, 1]


@pytest.mark.parametrize("template", ["{:e}", "{:+.18e}", "{}.", "{}0e-1"])
def test_libsvm_labels_are_numbers(read_table, template):
    one, minus_one = template.format(1), template.format(-1)
    target = read_table(f"{one} 1:1\n{minus_one} 1:2\n1 1:3\n").target
    assert (target.values.tolist(), target.class_names) == ([1, -1, 1], [minus_one, one])


def test_libsvm_numbers_may_be_hexadecimal(read_table):
    table = read_table("0x1p+0 1:0x1.8p1\n-0X2 1:2\n")
    assert (table.target.values.tolist(), table.features.tolist()) == ([1, -2], [[3], [2]])


def test_libsvm_comments_rows_without_features_and_index_0(read_table):
    table = read_table("# a note\n-1\n" + LIBSVM.replace("\n", " # note\n"))
    assert (table.features.tolist(), table.record.index_base) == ([[0, 0], *FEATURES], 1)
    table = read_table("0.5 0:1\n1.5 1:2\n2 1:3\n")
    assert (table.features.shape, table.record.index_base, table.target.task) == (
        (3, 2),
        0,
        "regression",
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(arrays(float, (4, 3), elements=st.floats(-1e100, 1e100, allow_subnormal=False)))
def test_numbers_round_trip_through_text_formats(read_table, features):
    lines = list(zip([0, 1, 0, 1], features.tolist(), strict=True))
    pairs = "".join(f"{y} 1:{a} 2:{b} 3:{c}\n" for y, (a, b, c) in lines)
    csv = "a,b,c,y\n" + "".join(f"{a},{b},{c},{y}\n" for y, (a, b, c) in lines)
    assert_array_equal(read_table(pairs).features, features)
    assert_allclose(read_table(csv).features, features, rtol=1e-12)
    assert_array_equal(
        read_table(csv.replace(",", ";").replace(".", ","), decimal=",").features,
        read_table(csv).features,
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.text("kz ,;\"'=é|", min_size=1, max_size=5).map("L{}L".format),
        min_size=2,
        max_size=2,
        unique=True,
    )
)
def test_labels_round_trip_through_quoting(read_table, names):
    frame = pd.DataFrame({"a": np.arange(8) / 4, "b": 0.5, "class": names * 4})
    table = read_table(frame.to_csv(index=False), categorical=["class"])
    assert table.target.values.tolist() == names * 4


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.text("aA?%,{} '\"\\é", min_size=1, max_size=5).map(str.strip).filter(len),
        min_size=1,
        max_size=4,
    )
)
def test_arff_values_round_trip_through_quoting(read_table, values):
    quoted = ["'{}'".format(re.sub(r"(['\\])", r"\\\1", value)) for value in values]
    header = f"@attribute a {{{','.join(quoted)}}}\n@attribute class {{x}}\n@data\n"
    text = header + "".join(f"{value},x % it's\n" for value in quoted)
    assert read_table(text, categorical=["a"]).features["a"].tolist() == values


def test_a_wide_table_keeps_the_spelling_of_its_labels_and_categories(tmp_path):
    header = ",".join(f"x{index}" for index in range(600))
    rows = [
        f"{'0.5,' * 599}{number},{code},{label}"
        for number, code, label in (
            ("1.5", "01", "a"),
            ("NA", "NA", "b"),
            ("2.5", "", "a"),
            ("3.5", "1", "b"),
        )
    ]
    (path := tmp_path / "wide.csv").write_text("\n".join([f"{header},code,class", *rows]))
    table = read_training_table(path, ColumnRoles(categorical=["code"]))
    assert table.features["code"].tolist() == ["01", "NA", "", "1"]
    assert table.features["x599"].isna().tolist() == [False, True, False, False]
    assert table.target.values.tolist() == ["a", "b", "a", "b"]
