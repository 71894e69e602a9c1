"""The options that settle how a file is read, and the formats of statistical packages."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

from simstudy.errors import InputError
from simstudy.files import read_table, read_text


@pytest.mark.parametrize("more", [0, 300], ids=["short", "long"])
@pytest.mark.parametrize(
    ("top", "row", "options", "expected"),
    [
        ("1,2,3\n", "3,1,2\n", {"header": True}, {"1": 3, "2": 1, "3": 2}),
        ("1,2,3\n", "3,1,2\n", {"header": False}, {"x1": 1, "x2": 2, "x3": 3}),
        ("a;b\n", "1,234;1,3\n", {"decimal": ","}, {"a": 1.234, "b": 1.3}),
        ("a;b\n", "1,234;1.300\n", {"decimal": "."}, {"a": 1234, "b": 1.3}),
        ("a;b\n", "1,234;1.300\n", {"decimal": ","}, {"a": 1.234, "b": 1300}),
        ("a:b\n", "1:2\n", {"sep": ":"}, {"a": 1, "b": 2}),
        ("a b\tc\n", "1\t2\n", {"sep": "tab"}, {"a b": 1, "c": 2}),
        ('7,"8\n9,9\na,b\n', "1,2\n", {"skip": 2}, {"a": 1, "b": 2}),
        ("a,b\n", "1.10,NA\n", {"text": ["A", "b", "z"]}, {"a": "1.10", "b": "NA"}),
        ("a;b\n1,25;0,5\n2;refused\n", "-99;2\n", {"na": ["refused", -99]}, {"a": 1.25, "b": 0.5}),
        ("год,b\n", "1,2\n", {"encoding": "cp1251"}, {"год": 1, "b": 2}),
    ],
)
def test_an_option_settles_the_reading(tmp_path, top, row, options, expected, more):
    (tmp_path / "t.csv").write_bytes((top + row * (2 + more)).encode(options.get("encoding", "utf-8")))
    assert read_table(tmp_path / "t.csv", **options).to_dict("records")[0] == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["año", "€", "café – “é”"])
def test_usual_encodings_need_no_option(tmp_path, encoding, word):
    text = "1,2.5\n" * 3000 + word + "\n"
    (tmp_path / "t.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t.txt") == text


@pytest.mark.parametrize(("word", "encoding"), [("Größe", "cp1252"), ("рост", "cp1251"), ("płeć", "cp1250")])
def test_another_encoding_is_asked_for_and_never_guessed(tmp_path, word, encoding):
    (tmp_path / "t.csv").write_bytes(f"{word},b\n1,2\n".encode(encoding))
    with pytest.raises(InputError, match=f"not in UTF-8.*{encoding}"):
        read_table(tmp_path / "t.csv")
    assert list(read_table(tmp_path / "t.csv", encoding=encoding)) == [word, "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheet": "a"}, "`sheet` does not apply"),
        ({"sep": "::"}, "one character"),
        ({"decimal": ";"}, "unknown decimal"),
        ({"skip": -1}, "`skip` must be"),
        ({"skip": 9}, "empty"),
        ({"encoding": "klingon"}, "klingon"),
    ],
)
def test_bad_options(tmp_path, options, message):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.csv", **options)


def test_a_sheet_by_name_or_number(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        for wave in (1, 2):
            pd.DataFrame({"a": [wave, 5], "b": [3, 1]}).to_excel(book, sheet_name=f"Wave {wave}", index=False)
    assert [read_table(tmp_path / "t.xlsx", sheet=each).a[0] for each in (None, "wave 2", "2", 1)] == [
        1,
        2,
        2,
        1,
    ]
    with pytest.raises(InputError, match="Wave 1, Wave 2"):
        read_table(tmp_path / "t.xlsx", sheet=3)


def test_spss_and_stata_files_keep_codes_and_lose_declared_missing_values(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 97, 5], "b": [2.0, 3, 4]})
    labels = {"a": {1: "never", 5: "always"}}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", missing_ranges={"a": [97]}, variable_value_labels=labels)
    pyreadstat.write_dta(
        frame.assign(a=[1.0, "a", 5.0]), tmp_path / "t.dta", missing_user_values={"a": ["a"]}
    )
    pyreadstat.write_xport(frame.replace(97, np.nan), tmp_path / "t.xpt")
    for name in ("t.sav", "t.dta", "t.xpt"):
        assert_array_equal(read_table(tmp_path / name).astype(float), [[1, 2], [np.nan, 3], [5, 4]])


def test_a_survey_export_takes_each_name_from_the_row_that_has_one(tmp_path):
    top = "Respondent ID,Age?,Sex?,How much?,,\n,Response,Response,tea,milk,rum\n"
    (tmp_path / "t.csv").write_text(top + "11,30,1,2,3,4\n12,40,2,5,1,2\n")
    assert list(read_table(tmp_path / "t.csv")) == ["Respondent ID", "Age?", "Sex?", "tea", "milk", "rum"]
