"""Invalid files raise an error that names the cause."""

import tracemalloc

import pytest

from jaxswarm.readers import source
from jaxswarm.runtime.errors import ErrorCode, InputError
from tests.readers.samples import ARFF, CSV, LIBSVM


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no data rows"),
        ("a,b,class\n", "no data rows"),
        (CSV.replace("-2", "2 or 3"), "line 3, column 'b' holds '2 or 3'.*--missing"),
        (CSV.replace("2.25", "inf"), "line 5, column 'a' holds 'inf'"),
        (CSV.replace("s\n", "s\nmm,g,-,kind\n"), "line 2, column 'a' holds 'mm'.*--skip-lines 2"),
        (CSV + CSV, "line 6, column 'a' holds 'a'"),
        (CSV + "Total,2,p,x\n", "line 6.*summary row"),
        (CSV + "5,2,Mean,x\n1,1,SD,y\n", "line 6.*summary row.*--skip-lines 6-7"),
        (CSV + "#2,1\n", "line 6 has 2 cell"),
        (CSV.replace("3,,", "3,"), "line 4 has 3 cell"),
        (CSV.replace("2.25", "2,25"), "line 5 has 5 cell"),
        (CSV.replace("0,p", '0,"p'), "line 2 has an unclosed quote"),
        (CSV.replace("4,q,y", "4,q,y."), "line 5, column 'class' holds 'y.', and other rows 'y'"),
        (CSV.partition("\n")[2], "looks like data, not a header.*--no-header"),
        (CSV.replace("class", "kind"), "--target; the candidates are 'kind', 'site'"),
        (CSV.replace("b,", "y,"), "candidates are 'y', 'class'"),
        ("a,b\n1,2\n3,4\n", "--target"),
        ("id,class\n1,x\n2,y\n", "no features. 'id' is skipped"),
        (CSV.encode("utf-16"), "not UTF-8.*--encoding"),
        (CSV.encode("utf-16-le"), "not UTF-8.*--encoding"),
        (ARFF.replace("1.5,0,p,x", "{0 1.5, 4 x}"), "line 9 is not a valid sparse row"),
        (ARFF.replace("1.5,0,p,x", "1.5,0,x"), "line 9 has 3 value"),
        (ARFF.replace("1.5,0,p,x", "1.5,0,p,X"), "line 9, column 'class' holds 'X'.*declare"),
        (ARFF.replace("1.5,0,p,x", "1.5,0,p,x,{-1}"), "line 9.*weight must be >= 0"),
        (ARFF.replace("2.25", "NA"), "line 13, column 'a' holds 'NA'"),
        (ARFF.replace("2.25", "two"), "line 13, column 'a' holds 'two'"),
        (LIBSVM + "1 1:inf\n", "line 4.*infinite"),
        (LIBSVM + "1 2:1 1:1\n" + LIBSVM, "line 4.*sorted"),
        ("cat 1:1\n", "line 1.*cat"),
        ("1 3000000000:1\n", "line 1.*too large|exceeds the limit"),
        ("1 2000000000:1\n", "exceeds the limit"),
    ],
)
def test_invalid_content_is_reported_with_its_location(read_table, content, message):
    with pytest.raises(InputError, match=message):
        read_table(content)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CELLS", "MAX_COLUMNS"])
@pytest.mark.parametrize("content", [CSV, LIBSVM])
def test_size_limits(read_table, monkeypatch, limit, content):
    monkeypatch.setattr(source, limit, 1)
    with pytest.raises(InputError, match="exceeds the limit") as caught:
        read_table(content)
    assert caught.value.code == ErrorCode.LIMIT_EXCEEDED


@pytest.mark.parametrize(
    ("content", "options", "code"),
    [
        (None, {}, ErrorCode.FILE_ERROR),
        (CSV.encode("utf-16"), {}, ErrorCode.FILE_ERROR),
        (CSV, {"target": "absent"}, ErrorCode.INVALID_PARAMETER),
        (CSV + "1,2\n", {}, ErrorCode.INVALID_DATA),
    ],
)
def test_errors_have_a_code_and_name_the_file(read_table, content, options, code):
    with pytest.raises(InputError, match=r"^Cannot use .*data: ") as caught:
        read_table(content, **options)
    assert caught.value.code == code


def test_memory_limit_is_checked_before_libsvm_text_is_made_dense(read_table):
    read_table(LIBSVM)  # imports the parser
    tracemalloc.start()
    with pytest.raises(InputError, match="but --memory-limit is 10,000,000"):
        read_table("1 1:1\n-1 120:1\n" * 20_000, memory_limit=1e7)
    assert read_table("1 1:1\n-1 999999:1\n" * 50, memory_limit=1e7).features.nnz == 100
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25
