"""However a table was saved, it reads as the clean one does, or the message names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simstudy.data import observations, sample
from simstudy.errors import InputError
from simstudy.files import read_matrix, read_table

NAMES = ("a", "b", "c")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def each(text, change, header=None):
    """Change every line, given its number: 0 for the header."""
    lines = [change(number, line) for number, line in enumerate(text.splitlines())]
    return "\n".join([header or lines[0], *lines[1:]]) + "\n"


def european(text, separator=";"):
    return text.replace(",", separator).replace(".", ",")


WAYS = {
    "clean": lambda t: t,
    "semicolons": lambda t: t.replace(",", ";"),
    "decimal commas": european,
    "tabs": lambda t: t.replace(",", "\t"),
    "tabs and decimal commas": lambda t: european(t, "\t"),
    "spaces and decimal commas": lambda t: european(t, " "),
    "quoted decimal commas": lambda t: each(european(t, '","'), lambda i, line: f'"{line}"'),
    "bars": lambda t: t.replace(",", "|"),
    "aligned": lambda t: each(t, lambda i, line: "".join(f"{cell:>28}" for cell in line.split(","))),
    "padded": lambda t: t.replace(",", " , "),
    "byte-order mark": lambda t: "\ufeff" + t,
    "windows": lambda t: t.replace("\n", "\r\n"),
    "old mac": lambda t: t.replace("\n", "\r"),
    "blank lines": lambda t: "\n" + t.replace("\n", "\n\n"),
    "blank rows": lambda t: t.replace("\n", "\n,,\n", 3) + ",,\n \n",
    "title": lambda t: "Survey of 2024\n" + t,
    "padded titles": lambda t: "Survey,,\nExported:,2024-01-05,\n,,\n" + t,
    "title with commas": lambda t: "Survey, wave 2, final\n\n" + t,
    "title and semicolons": lambda t: "sep=;\nSurvey, wave 2\n" + european(t),
    "title and spaces": lambda t: "Results of the second wave\n" + t.replace(",", " "),
    "comments": lambda t: "# made by hand, really, truly\n" + t + "# the end\n",
    "numpy's header": lambda t: "# " + t,
    "numpy's header and spaces": lambda t: "# " + t.replace(",", " "),
    "numbered under #": lambda t: each(t, lambda i, line: f"{i},{line}", "#,a,b,c").replace(",", " "),
    "numbered notes": lambda t: t + "Notes:\n1. Scores are raw.\n2) Wave two only.\n",
    "a note that wraps": lambda t: t + "\nSource: our own survey of\n2019\nConfidential\n",
    "a note in the second column": lambda t: t + "Notes:,Scores are raw.\n,Wave two only.\n",
    "footnote": lambda t: t + "\nSource: our own survey\n",
    "trailing separators": lambda t: t.replace("\n", ",\n"),
    "trailing on data only": lambda t: each(t, lambda i, line: line + "," * bool(i)),
    "margin": lambda t: each(t, lambda i, line: ",," + line),
    "pandas index": lambda t: each(t, lambda i, line: f"{i - 1},{line}", ",a,b,c"),
    "R's write.csv": lambda t: each(t, lambda i, line: f'"{3 * i}",{line}', '"","a","b","c"'),
    "R's write.table": lambda t: each(t, lambda i, line: f'"row {i}",{line}', "a,b,c").replace(",", " "),
    "R's numbered rows": lambda t: each(t, lambda i, line: f"{i},{line}", "a,b,c"),
    "labels": lambda t: each(t, lambda i, line: f"Car {i},{line}", "model,a,b,c"),
    "numbers and labels": lambda t: each(t, lambda i, line: f"{i},Car {i},{line}", ",model,a,b,c"),
    "title over two lines": lambda t: '"Survey\nof 2024",,\n' + t,
    "dates": lambda t: each(t, lambda i, line: f"01.02.{1700 + i},{line}", "day,a,b,c"),
    "id": lambda t: each(t, lambda i, line: f"{line},{7 * i + 1000}", "a,b,c,ID"),
    "row numbers": lambda t: each(t, lambda i, line: f"{i},{line}", "row,a,b,c"),
    "totals": lambda t: each(t, lambda i, line: f"Car {i},{line}", "model,a,b,c") + "Total,1,2,3\n",
    "units": lambda t: t.replace("\n", "\ncm,kg,s\n", 1),
    "three header rows": lambda t: t.replace("\n", '\n"How, then?",Why,"When\nexactly"\n{a},{b},{c}\n', 1),
    "group headings": lambda t: "Scale A,,Scale B\n" + t,
    "a note with commas": lambda t: t + "Note. N = 250, *p < .05, **p < .01, two-tailed\n",
    "a label like a comment": lambda t: each(t, lambda i, line: f"# of kids {i},{line}", "what,a,b,c"),
    "a comment among rows": lambda t: each(t, lambda i, line: line + "\n# 1,2,3" * (i == 3)),
    "spaces before quotes": lambda t: each(t.replace(",", '", "'), lambda i, line: f'"{line}"'),
    "UTF-16": lambda t: t.replace(",", "\t").encode("utf-16"),
    "minus signs": lambda t: t.replace("-", "−"),
}


@pytest.mark.parametrize("rows", [6, 250], ids=["short", "long"])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_gives_the_same_numbers(saved, way, rows):
    values = np.random.default_rng(rows).normal(size=(rows, 3))
    text = pd.DataFrame(values, columns=NAMES).to_csv(index=False, lineterminator="\n")
    seen = observations(read_table(saved(WAYS[way](text))))
    assert (seen.names, seen.dropped) == (NAMES, 0)
    assert_array_equal(seen.values, values)


@pytest.mark.parametrize("name", ["t.parquet", "t.XLSX", "t.TSV"])
def test_formats(tmp_path, name):
    frame = pd.DataFrame(
        {"g": ["u", "u", "v"], "n": [1, 2, 4], "x": [0.1, np.nan, 1e-9], "ok": [True, False, True]}
    )
    with (tmp_path / name).open("wb") as file:
        if name == "t.XLSX":
            frame.to_excel(file, index=False, startrow=2, startcol=1, engine="openpyxl")
        elif name == "t.TSV":
            frame.to_csv(file, index=False, sep="\t")
        else:
            frame.to_parquet(file)
    pd.testing.assert_frame_equal(read_table(tmp_path / name), frame)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5,2\n3,4\n", {"x1": [1.5, 3], "x2": [2, 4]}),
        ("2,2,3\n3,1,2\n", {"x1": [2, 3], "x2": [2, 1], "x3": [3, 2]}),
        ("My own data\n1.5,2\n3,4\n", {"x1": [1.5, 3], "x2": [2, 4]}),
        ("u,1.5,2\nv,3,4\n", {"x1": [1.5, 3], "x2": [2, 4]}),
        ("0,1,2\n.5,.2,.1\n", {"0": [0.5], "1": [0.2], "2": [0.1]}),
        (",0,1\n0,.5,.2\n1,.1,.3\n", {"0": [0.5, 0.1], "1": [0.2, 0.3]}),
        (
            "land,1990,2000,2010\nu,.5,.2,.1\nv,1.5,2.5,3.5\n",
            {"1990": [0.5, 1.5], "2000": [0.2, 2.5], "2010": [0.1, 3.5]},
        ),
        ("52,9\n49\n46,25\n", {"x1": [52.9, 49, 46.25]}),
        ("a b\n-0,24 3,7\n0 4\n1,5 2,25\n", {"a": [-0.24, 0, 1.5], "b": [3.7, 4, 2.25]}),
        ("model,a\nCar 1,5\nCar 2,7\n", {"a": [5, 7]}),
        ("body mass\n20.5\n31\n22\n", {"body mass": [20.5, 31, 22]}),
        ("The data\nbmi\n20,5\n31\n22,25\n", {"bmi": [20.5, 31, 22.25]}),
        ("a;b\n1,234;0,2\n2,500;3\n", {"a": [1.234, 2.5], "b": [0.2, 3]}),
        ("a;b\n1.234,5;2,5\n2.500;3\n", {"a": [1234.5, 2500], "b": [2.5, 3]}),
        ('a,b\n"1,234.5",2\n"2,500",3\n', {"a": [1234.5, 2500], "b": [2, 3]}),
        ("a,note\n1,x;y\n2,z;w\n", {"a": [1, 2], "note": ["x;y", "z;w"]}),
        ("how,x\nnone,1\nall,2\nnone,3\n", {"how": ["none", "all", "none"], "x": [1, 2, 3]}),
        ("how,x\nnone,1\nnone,3\n", {"how": ["none", "none"], "x": [1, 3]}),
        ("seed,x\n9007199254740993,1\n7,2\n", {"seed": [9007199254740993, 7], "x": [1, 2]}),
    ],
)
def test_headers_marks_and_types(saved, text, expected):
    assert read_table(saved(text)).to_dict("list") == expected


@pytest.mark.parametrize("rows", [3, 250])
@pytest.mark.parametrize(
    "missing", ["", "NA", "n/a", "NaN", ".", "#N/A", "NULL", " NA ", ".a", "#NULL!", "*"]
)
def test_missing_values_are_counted(saved, missing, rows):
    body = "".join(f"{i / 2},{i * i}\n" for i in range(rows))
    seen = observations(read_table(saved(f"a,b\n{missing},1\n{body}2,{missing}\nNA,NA\n")))
    assert (len(seen.values), seen.dropped) == (rows, 3)


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("shape", [(20, 600), (4000, 3)], ids=["wide", "tall"])
def test_large_files_are_read_from_memory_that_arrow_owns(saved, monkeypatch, shape, separator):
    values = np.random.default_rng(0).normal(size=shape)
    path = saved(pd.DataFrame(values).add_prefix("v").to_csv(index=False, sep=separator))
    assert_array_equal(read_table(path), values)
    monkeypatch.setattr("simstudy.files.sources._MAPPED", 1)
    monkeypatch.setattr("pyarrow.py_buffer", None)  # which, in Arrow's threads, can abort Python's exit
    monkeypatch.setattr("simstudy.files.delimited._quotes_close_in_their_lines", lambda *_: True)
    assert_array_equal(read_table(path), values)


def test_the_label_none_stays_text_throughout_a_long_file(saved):
    assert set(read_table(saved("x,how\n" + "1,none\n" * 300))["how"]) == {"none"}


def test_many_columns_of_text_get_one_message(saved):
    with pytest.raises(InputError, match=r"^column 'b' has 'Agree' in row 1.* also in 'c', 'd'\.$"):
        observations(read_table(saved("a,b,c,d\n1,Agree,No,No\n2,Agree,Yes,No\n")))


def test_types_can_change_far_down_a_file(saved):
    table = read_table(saved("a;b\n" + "1;2\n" * 300 + "0,5;oops\n"))
    assert table["a"].iloc[-1] == 0.5
    with pytest.raises(InputError, match=r"'b' has 'oops' in row 301.*`exclude`"):
        observations(table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n".encode("utf-16-le"), "`encoding`"),
        ("ああ、,b\n1,2\n".encode("shift_jis"), "not in UTF-8"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2 opens a quote"),
        ('a,b,c\n1,2,"x\n2,3,y\n3,4,"z\n4,5,w\n', "line 2 opens a quote"),
        ('a,b,c\n1,2,"x\n2,3,y\n3,4,6"\n4,5,w\n', "line 2 opens a quote"),
        ("a,b\n" + "1,2\n" * 300 + '1,"x\n2,y\n', "line 302 opens a quote"),
        ("a,b\n" + "1,2\n" * 300 + "1,2,3\n", "line 302 has 3 values"),
        ('a,b\n1,2\n2,"1,3"\n3,1\n', "'b' has '1,3'.*`decimal`"),
        ("a;b\n0,5;2\n2,25;1,3\n3;3\n", "'b' has '1,3'.*`decimal`"),
        ("a;b\n45,000;2\n52,500;3\n", "'45,000'.*`decimal`"),
        ("a;b\n45.000;2\n52.500;3\n", "'45.000'.*`decimal`"),
        ("1,2,3\n3,1,2\n2,2,1\n", "names or data.*header=True"),
        ("land,1990,2000\nu,15,21\nv,17,30\n", "names or data"),
        ("a,a\n1,2\n3,5\n", "repeated: 'a'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 values"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2 has 4 values.*comma"),
        ("a b c\n" + "1.5 2\n" * 300, "line 2 has 2 values"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "line 3 has 2 values"),
        ("a,b\n1.5,2\n2.5x,3\n3.5,5\n", "'a' has '2.5x' in row 2"),
        ("a,b\noops,2\n2.5,3\n3.5,5\n", "'a' has 'oops' in row 1"),
        ("1.5,oops\n2.5,3\n3.5,5\n", "'x2' has 'oops' in row 1"),
        ("a;b\n1,5;2\n2,5x;3\n3,5;5\n", "'a' has '2,5x' in row 2"),
        ("a,b\n12%,2\n13%,3\n15%,5\n", "'12%' in row 1.*safely"),
        ("a\tb\n1,234\t2\n2,500\t3\n3\t5\n", "'1,234' in row 1.*safely"),
        ("a;b\n1.234;2,5\n2.500;3,5\n3.100;5\n", "'1.234' may be in thousands"),
        ("0,1\n.5,.2\n.1,.3\n.7,.9\n", "names or data"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_files_name_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        observations(read_table(saved(text)))


def test_a_cover_sheet_is_passed_over_and_an_error_cell_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"About": ["our survey"]}).to_excel(book, sheet_name="cover", index=False)
        pd.DataFrame({"a": [1.5, "#DIV/0!", 4], "b": [3, 1, 2]}).to_excel(
            book, sheet_name="data", index=False
        )
    with pytest.raises(InputError, match="'a' has '#DIV/0!' in row 2"):
        observations(read_table(tmp_path / "t.xlsx"))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.sav"])
def test_other_bytes_are_refused(saved, name):
    with pytest.raises(InputError, match=name):
        read_table(saved("a,b\n1,2\n", name))


MATRIX = np.array([[1, 0.5, 0.25], [0.5, 1, -0.1], [0.25, -0.1, 1]])


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n1,.5,.25\n.5,1,-.1\n.25,-.1,1\n",
        "1,.5,.25\n.5,1,-.1\n.25,-.1,1\n",
        ",a,b,c\nc,.25,-.1,1\na,1,.5,.25\nb,.5,1,-.1\n",
        "1\n.5,1\n.25,-.1,1\n",
        "a,b,c,name\n1,.5,.25,a\n.5,1,-.1,b\n.25,-.1,1,c\n",
        "1,,\n.5,1,\n.25,-.1,1\n",
        "Table 2\n1\n.5 1\n.25 -.1 1\n",
        "1\n0,5;1\n0,25;-0,1;1\n",
        "a,b,c\n1\n.5,1\n.25,-.1,1\n",
        "a,1\nb,.5,1\nc,.25,-.1,1\n",
        "  a b c\na 1\nb .5 1\nc .25 -.1 1\n",
        "variable,a,b,c\na,1,NA,NA\nb,.5,1,NA\nc,.25,-.1,1\n",
        ",a,b,c\na,1,.5,.25\nb,,1,-.1\nc,,,1\n",
        ",1,2,3\na,1,,\nb,.5,1,\nc,.25,-.1,1\n",
        ",0,1,2\n0,1,.5,.25\n1,.5,1,-.1\n2,.25,-.1,1\n",
    ],
)
def test_matrices_whole_or_as_triangles(saved, text):
    table = read_table(saved(text))
    found = sample(table, n_obs=50)
    assert_allclose(found.covariance, MATRIX)
    assert_allclose(read_matrix(saved(text)), MATRIX)
    assert "b" not in text.replace("Table", "") or found.names == NAMES
    with pytest.raises(InputError, match="`n_obs`"):
        sample(table)


@pytest.mark.parametrize(
    "text",
    [
        "F1,F2,item\n.7,0,x\n0,.6,y\n.5,0,z\n",
        ",F1,F2,h2,uniqueness\nx,.7,0,.49,.51\ny,0,.6,.36,.64\nz,.5,0,.25,.75\nSS loadings,.74,.36\n",
        ".7,0\n0,.6\n.5,0\n",
        ",F1,F2\nx,.7,0\ny,0,.6\nz,.5,0\n",
        "F1 F2\n1 .7 0\n2 0 .6\n3 .5 0\n",
    ],
)
def test_loadings(saved, text):
    assert_array_equal(read_matrix(saved(text)), [[0.7, 0], [0, 0.6], [0.5, 0]])


def test_loadings_need_every_entry(saved):
    with pytest.raises(InputError, match="row 2, column 1"):
        read_matrix(saved(".7,0\n,.6\n.5,0\n"))


@pytest.mark.reference
def test_years_stay_and_car_names_label(reference):
    assert "Year" in observations(read_table(reference / "multivariate/longley.csv")).names
    cars = observations(read_table(reference / "multivariate/mtcars.csv"))
    assert (cars.values.shape, cars.labels[0]) == ((32, 11), "Mazda RX4")
