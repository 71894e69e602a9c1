import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from simstudy.errors import InputError
from simstudy.files import as_text, read_table, write_table


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.parquet", "t.xlsx"])
def test_a_saved_table_reads_back(tmp_path, name):
    frame = pd.DataFrame({"g": ["é, a", "é, a", "b"], "x": [-0.125, np.nan, 1e-300], "n": [3, 1, 2]})
    write_table(frame, tmp_path / "new" / name)
    pd.testing.assert_frame_equal(read_table(tmp_path / "new" / name), frame)
    assert [path.name for path in (tmp_path / "new").iterdir()] == [name]


def test_formulas_are_escaped_but_numbers_are_not():
    frame = pd.DataFrame({"=a": ["=1+1", "-0.5", "@x", "plain"], "b": -1.0}, index=["+i", "j", "k", "l"])
    safe = as_text(frame)
    assert list(safe["'=a"]) == ["'=1+1", "-0.5", "'@x", "plain"]
    assert (safe.index[0], safe["b"].iloc[0], frame.iloc[0, 0]) == ("'+i", -1.0, "=1+1")


def test_a_workbook_holds_no_formula(tmp_path):
    write_table(pd.DataFrame({"=a": ["=1+1"]}), tmp_path / "t.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=a", "s"), ("=1+1", "s")]


def test_a_workbook_keeps_each_kind_of_value(tmp_path):
    day = pd.Timestamp("2020-01-31")
    columns = {"n": pd.array([1, None], "Int64"), "b": [True, False], "x": [np.inf, np.nan], "d": [day, None]}
    write_table(pd.DataFrame(columns, ["r", "s"]), tmp_path / "t.xlsx", index=True)
    rows = list(openpyxl.load_workbook(tmp_path / "t.xlsx").active.values)
    assert rows == [(None, *columns), ("r", 1, True, "inf", day), ("s", None, False, None, None)]


def test_an_unknown_ending_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.doc")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_a_latex_table_with_greek_letters_and_signs_compiles(tmp_path):
    labels = [
        *read_table(Path(__file__).with_name("cases") / "greek.csv"),
        "n ≥ 5",
        "χ²",
        "θ̂₁",
        "10⁻⁴",
        "Größe",
    ]
    labels += ["[±−×≤≠≈∞→°€ℓ]", *map(chr, [*range(0x391, 0x3A2), *range(0x3A3, 0x3AA), *range(0x3B1, 0x3CA)])]
    write_table(pd.DataFrame({"λ": labels, "Δ": -0.5}), tmp_path / "table.tex")
    assert r"n \ensuremath{\geq} 5" in (tmp_path / "table.tex").read_text(encoding="utf-8")
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}"
    (tmp_path / "paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout[-1000:]
