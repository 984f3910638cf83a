"""One small table in each text format, and helpers that build and compare tables."""

CSV = "a,b,site,class\n1.5,0,p,x\n0,-2,q,y\n3,,p,x\n2.25,4,q,y\n"
COLUMNS = {"a": [1.5, 0, 3, 2.25], "b": [0, -2, None, 4], "site": list("pqpq")}
LIBSVM = "+1 1:1.5\n-1 2:-2\n1 1:3 2:4\n"
FEATURES = [[1.5, 0], [0, -2], [3, 4]]
ARFF = """% a comment
@RELATION 'some rows'
@attribute a numeric
@attribute 'b' INTEGER
@attribute site string
@attribute class{x, y}

@data
1.5,0,p,x
0,-2,'q',y
% another, with, three, commas
3,?,p,'x' % why
2.25, 4, "q", y
"""


def get_columns(table):
    return {
        k: [None if x != x else x for x in v] for k, v in table.features.to_dict("list").items()
    }


def assert_expected_table(table):
    assert get_columns(table) == COLUMNS
    assert table.target.values.tolist() == list("xyxy")


def make_csv(header, make_row, row_count=30):
    return "\n".join([header, *(",".join(map(str, make_row(i))) for i in range(row_count))]) + "\n"
