"""Detecting the target, the task, identifiers and categories."""

import numpy as np
import pytest

from jaxswarm.runtime.errors import InputError
from tests.readers.samples import make_csv


@pytest.mark.parametrize(
    ("header", "target", "expected"),
    [("a,Label,b", None, "Label"), ("400,CLASS,402", None, "CLASS"), ("a,B,class", "b", "B")],
)
def test_target_is_found_by_name(read_table, header, target, expected):
    table = read_table(f"{header}\n5,0,1\n7,1,1\n6,0,2\n", target=target)
    assert (table.roles.target, table.target.values.tolist()) == (expected, [0, 1, 0])
    assert table.features.to_numpy().tolist() == [[5, 1], [7, 1], [6, 2]]


@pytest.mark.parametrize(
    ("labels", "task", "expected"),
    [
        (["01", "02"], None, [1, 2]),
        (["+1", "-1"], None, [1, -1]),
        (["1.0", "2.0"], None, [1, 2]),
        (["0.50", "1.50"], None, ["0.50", "1.50"]),
        (["TRUE", "FALSE"], None, ["TRUE", "FALSE"]),
        (["None", "a", "A"], None, ["None", "a", "A"]),
        (["10", "9", "007"], "classification", [10, 9, 7]),
        (["1", "2", "5more"], "classification", ["1", "2", "5more"]),
    ],
)
def test_labels_keep_their_spelling(read_table, labels, task, expected):
    target = read_table(
        make_csv("a,y", lambda i: [i / 7, labels[i % len(labels)]]), task=task
    ).target
    assert target.values[: len(labels)].tolist() == expected
    assert target.class_names == [label for _, label in sorted(zip(expected, labels, strict=True))]


def test_task_is_inferred_from_the_target(read_table):
    assert read_table(make_csv("a,y", lambda i: [i / 7, i / 2])).target.task == "regression"
    integers = make_csv("a,y", lambda i: [i / 7, i % 3])
    with pytest.raises(InputError, match="--task classification or --task regression"):
        read_table(integers)
    assert read_table(integers, task="regression").target.values.dtype == float


def test_frequent_missing_marker_in_the_target_is_ambiguous(read_table):
    table = read_table(make_csv("a,kind", lambda i: [i / 7, "xy"[i % 2] if i else "NA"]))
    assert (len(table.features), table.notes) == (
        29,
        ["Dropped 1 row(s) with no target; the first is line 2."],
    )
    regions = make_csv("a,kind", lambda i: [i / 7, ["EU", "NA"][i % 2]])
    with pytest.raises(InputError, match=r"15 rows have 'NA'.*--categorical"):
        read_table(regions)
    assert read_table(regions, categorical=["kind"]).target.class_names == ["EU", "NA"]


@pytest.mark.parametrize(
    ("name", "make_identifier"),
    [
        ("", str),
        ("n", lambda i: i + 1),
        ("n", lambda i: i * 7 % 30),
        ("", lambda i: i % 7),
        ("Sample code number", lambda i: i * i % 97),
        ("SampleNo", lambda i: i * i),
        ("Sample ID", lambda i: i * 7 % 31),
        ("PassengerId", lambda i: i * 7 % 31),
        ("who", "p{}".format),
    ],
)
def test_row_identifiers_are_not_features(read_table, name, make_identifier):
    table = read_table(
        make_csv(f"{name},a,kind", lambda i: [make_identifier(i), i % 3, "xy"[i // 15]])
    )
    assert (table.skipped_columns, list(table.features)) == (
        [(name or "Unnamed: 0", "identifier")],
        ["a"],
    )


def test_measurements_are_not_identifiers(read_table):
    text = make_csv(
        "has_id,cell number,area,kind", lambda i: [i % 2, i * 37 % 101, i * i, "xy"[i % 2]]
    )
    with pytest.raises(InputError, match="'area' holds sorted integers"):
        read_table(text)
    assert list(read_table(text, numeric=["area"]).features) == ["has_id", "cell number", "area"]


@pytest.mark.parametrize("row", [0, 20, 37, 38, 59])
def test_sparse_unnamed_column_is_skipped(read_table, row):
    table = read_table(
        make_csv("a,b,kind,", lambda i: [i / 7, i % 3, "xy"[i % 2], "see" * (i == row)], 60)
    )
    assert (table.features.shape, table.skipped_columns) == ((60, 2), [("Unnamed: 3", "remarks")])


def test_numeric_header_is_distinguished_from_a_data_row(read_table):
    spectra = make_csv("kind,400,410,420,430", lambda i: ["xy"[i % 2], i / 7, 0.1, 0.5, 0.2])
    assert list(read_table(spectra).features) == ["400", "410", "420", "430"]
    with pytest.raises(InputError, match="looks like data"):
        read_table(make_csv("", lambda i: [*(i + np.arange(9) ** 2 / 2), "xy"[i % 2]]))


def test_class_of_zero_weight_is_dropped(read_table):
    table = read_table(make_csv("a,w,kind", lambda i: [i / 7, i % 3, "xyz"[i % 3]]), weight="w")
    assert (table.target.class_names, len(table.weights)) == (["y", "z"], 20)


def test_group_weight_and_ignored_columns_are_not_features(read_table):
    text = make_csv(
        "patient_id,w,a,b,c,kind", lambda i: [i // 3, 1 + i % 2, i / 7, 1, "?x", "xy"[i % 2]]
    )
    table = read_table(text, group="Patient ID", weight="w", ignore=["b,c"])
    assert list(table.features) == ["a"]
    assert (table.groups[:4].tolist(), table.weights[:3].tolist()) == ([0, 0, 0, 1], [1, 2, 1])
    assert "--group 'patient_id'" in read_table(text, ignore=["c"]).notes[0]


def test_spellings_are_merged_except_case_sensitive_codes(read_table):
    sexes, genes = ["male", "female", "male", "MALE."], ["AA", "Aa", "aa", "AA"]
    table = read_table(
        make_csv("sex,gene,class", lambda i: [sexes[i % 4], genes[i % 4], "xy"[i % 2]])
    )
    assert [set(table.features[name]) for name in table.features] == [
        {"male", "female"},
        set(genes),
    ]
    assert "'MALE.' is merged with 'male'" in table.notes[0]


@pytest.mark.parametrize(
    "template", ["{}%", "${}", "{} mg/dL", '"1,{}00"', "<{}", "{}±0.1", "{}.5-", "R$ {}"]
)
def test_formatted_numbers_never_become_categories(read_table, template):
    text = make_csv("a,b,class", lambda i: [template.format(i % 4), i / 7, "xy"[i % 2]])
    with pytest.raises(InputError, match=r"line 2, column 'a' holds .* not a number"):
        read_table(text)
    assert read_table(text, categorical=["a"]).features["a"].nunique() == 4


@pytest.mark.parametrize(
    "values", [np.arange(100) % 24, np.r_[1:32, 1:29, 1:32, 1:11]], ids=["hour", "day"]
)
def test_cyclic_counter_is_a_feature(read_table, values):
    table = read_table(make_csv("t,class", lambda i: [values[i], "xy"[i % 2]], 100))
    assert table.features["t"].tolist() == values.tolist()


def test_count_that_restarts_in_joined_tables_is_ambiguous(read_table):
    with pytest.raises(InputError, match=r"--ignore 'n'.*--numeric 'n'"):
        read_table(make_csv("n,a,class", lambda i: [i % 70, i / 7, "xy"[i // 70]], 100))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("x,y", "y"),
        ("site,a,y", "y"),
        ("a,y,b", "y"),
        ("a,label,site", "label"),
        ("x,y,site", "'y', 'site'"),
        ("site,x,y", "'y', 'site'"),
        ("x,y,z", "'y', 'z'"),
        ("a,target,site", "'target', 'site'"),
        ("a,label,outcome", "'label', 'outcome'"),
    ],
)
def test_target_name_gives_way_to_a_rival_column(read_table, header, expected):
    names = header.split(",")
    text = make_csv(
        header, lambda i: ["pq"[i % 2] if n in ("site", "label") else i / 7 for n in names]
    )
    if expected in names:
        assert read_table(text).roles.target == expected
    else:
        with pytest.raises(InputError, match=f"--target; the candidates are {expected}"):
            read_table(text)


@pytest.mark.parametrize(
    "template",
    [
        *("2024-01-0{}", "2024-0{}", "2024-01-0{}T10:00:00Z", "{}/1/24", "{}.01.2024 9:30"),
        *("0{}.01.24", "{} March 2024", '"Jan {}, 2024"', "0{}-Sep-24", "{}:30 PM"),
    ],
)
def test_dates_are_left_out(read_table, template):
    text = make_csv("day,a,class", lambda i: [template.format(1 + i % 4), i / 7, "xy"[i % 2]])
    table = read_table(text)
    assert (list(table.features), table.skipped_columns) == (["a"], [("day", "date")])


@pytest.mark.parametrize("cells", [["10-19", "20-29"], ["may", "jun"], ["1/2", "3/4"]])
def test_ranges_and_month_names_are_categories(read_table, cells):
    table = read_table(make_csv("a,class", lambda i: [cells[i % 2], "xy"[i // 15]]))
    assert set(table.features["a"]) == set(cells)


@pytest.mark.parametrize("padding", ["  ", "\xa0", "\u200b \u200b", '" "', "\x1a", "--"])
def test_padding_is_not_a_feature(read_table, padding):
    table = read_table(make_csv("a,b,class", lambda i: [i / 7, padding, "xy"[i % 2]]))
    assert (list(table.features), table.skipped_columns) == (["a"], [("b", "empty")])


@pytest.mark.usefixtures("any_block_size")
def test_categorical_takes_values_as_written(read_table):
    values = ["01", "1", "NA", "null", "", "eu", "EU"]
    text = make_csv("a,class", lambda i: [values[i], "xy"[i % 2]], 7)
    assert read_table(text, categorical=["a"]).features["a"].tolist() == values


def test_group_spellings_are_merged_unless_categorical(read_table):
    names = ["P1", "p1", "P 1", "O'Day", "o’day.", "p3"]
    text = make_csv("who,a,class", lambda i: [names[i], i / 7, "xy"[i % 2]], 6)
    assert read_table(text, group="who").groups.tolist() == ["P1"] * 3 + ["O'Day"] * 2 + ["p3"]
    assert read_table(text, group="who", categorical=["who"]).groups.tolist() == names


def test_ignored_column_marks_a_summary_row_only_if_the_numbers_agree(read_table):
    text = make_csv("note,a,y", lambda i: ["", i / 2, i / 4], 5)
    assert len(read_table(text + "mean,7,9\n", ignore=["note"]).features) == 6
    with pytest.raises(InputError, match=r"line 7.*summary row"):
        read_table(text + "Total,5,2.5\n", ignore=["note"])
