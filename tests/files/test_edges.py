import pandas as pd
import pytest

from simstudy.data import residual_graph
from simstudy.errors import InputError
from simstudy.files import read_edges

NAMES = ["x1", "x2", "x3", "x4", "x5"]
EDGES = [(0, 1), (0, 2), (3, 4)]
MODEL = """
model <- '
  x1 ~~ x1 + start(0.5)*x2   # a variance and an edge
     + a*x3
  x2 ~~ 0*x3
  x4 ~~ x5
'
"""


def edges_of(source, names=NAMES):
    return sorted(residual_graph(read_edges(source), names).edges)


@pytest.mark.parametrize(
    "text",
    ["x1~~x2, x1~~x3, x4~~x5", "1-2,1-3,4-5", "X1 ~~ x2 + x3; 5 ~~ 4", "x2 + x3 ~~ x1, x4-x5, 2-1", MODEL],
)
def test_inline_or_the_same_text_in_a_file(tmp_path, text):
    (tmp_path / "e.txt").write_text(text)
    assert edges_of(text) == edges_of(tmp_path / "e.txt") == EDGES


@pytest.mark.parametrize(
    "text",
    [
        "x1,x2\nx1,x3\nx4,x5\n",
        "\ufeffvar1;var2\r\nx1;x2\r\n\r\nx1;x3\r\nx4;x5;\r\n",
        "Residual edges\nFrom,To\nx1,x2\nx1,x3\nx4,x5\n",
        "Residual edges\nx1,x2\nx1,x3\nx4,x5\n",
        "from,to,why\nx1,x2,wording\nx1,x3,\nx4,x5,\n",
        "one,other\n1,2\n1,3\n4,5\n",
        "# pairs\n1 2\n1  3 # why\n4\t5\n",
        "1-2\n1-3\n4-5\n",
        "1-2,1-3\n4-5\n",
        '"","a","b"\n"1","x1","x2"\n"2","x1","x3"\n"3","x4","x5"\n',
        ",0,1\n0,x1,x2\n1,x1,x3\n2,x4,x5\n",
        "lhs,op,rhs,mi\nx1,~~,x2,9\nx1,~~,x3,8\nx4,~~,x5,7\n",
        "x1,~~,x2\nx1,~~,x3\nx4,~~,x5\n",
    ],
)
def test_files_of_pairs(tmp_path, text):
    (tmp_path / "e.csv").write_text(text, encoding="utf-8")
    assert edges_of(str(tmp_path / "e.csv")) == EDGES


def test_workbook_and_parquet(tmp_path):
    frame = pd.DataFrame({"from": [1, 1, 4], "to": [2, 3, 5]})
    frame.to_excel(tmp_path / "e.xlsx", index=False)
    frame.to_parquet(tmp_path / "e.parquet")
    assert edges_of(tmp_path / "e.xlsx") == edges_of(tmp_path / "e.parquet") == EDGES


def test_a_first_row_that_names_variables_is_an_edge(tmp_path):
    (tmp_path / "e.csv").write_text("var1,var2\nu,v\n")
    assert edges_of(tmp_path / "e.csv", ["var1", "var2", "u", "v"]) == [(0, 1), (2, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y1,y2\nx1,x3\n", "unknown edge variable 'y1'"),
        ("0,1\n1,2\n", "count from 1"),
        ("x1,x2,x3\n", "two variables"),
        ("x1,x2\nx3\n", "two variables"),
        ("x1 ~~\n", "lacks a variable"),
        ("x1 ~ x2\n", "cannot read"),
        ("x1 ~~ x3\nx1 ~ 1\n", "cannot read 'x1 ~ 1'"),
        ("", "empty"),
        ("# none yet\n\n", "empty"),
        ("f =~ x1 + x2 + x3\nx1 ~~ x2\n", "`model`"),
        ("lhs,op,rhs\nf,=~,x1\nx1,~~,x2\n", "`model`"),
        ("x1 ~~ 0.3*x2\n", r"0.3\*` makes x1 ~~ x2 fixed"),
        ("x1 ~~ 0*x1\n", "x1 ~~ x1 fixed"),
        ("x1 ~~ equal('x3~~x4')*x2\n", "cannot"),
        ("x1 ~~ r*x2\nx3 ~~ r*x4\n", "x1 ~~ x2 and x3 ~~ x4 to be equal"),
        ("x1 ~~ a*x2\nx3 ~~ b*x4\na == b\n", "constraint 'a == b'"),
        ("lhs,op,rhs,free,est\nx4,~~,x5,0,0.2\n", "x4 ~~ x5 fixed"),
        ("lhs,op,rhs,label\nx1,~~,x2,r\nx4,~~,x5,r\n", "equal"),
    ],
)
def test_bad_edges(tmp_path, text, message):
    (tmp_path / "e.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        edges_of(tmp_path / "e.csv")


def test_a_missing_file_is_not_taken_for_a_pair():
    with pytest.raises(InputError, match=r"cannot read my-edges\.csv"):
        read_edges("my-edges.csv")


def test_a_parameter_table_leaves_out_covariances_fixed_at_zero(tmp_path):
    rows = ["lhs,op,rhs,free,est", "x1,~~,x2,2,0.1", "x2,~~,x3,0,0", "x4,~~,x5,3,0.2"]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    assert edges_of(tmp_path / "table.csv") == [(0, 1), (3, 4)]


def test_two_numbered_pairs_on_a_line_of_a_file(tmp_path):
    (tmp_path / "edges.txt").write_text("1-2,4-5\n")
    assert edges_of(tmp_path / "edges.txt") == [(0, 1), (3, 4)]
