"""Saving tables, whole or not at all, so that users' text stays text in a spreadsheet."""

import math
import re
from datetime import date
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy import atomic
from simstudy.errors import InputError
from simstudy.files import markup

FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".md", ".tex")
SHEET = (1_048_575, 16_384)  # Excel's most rows of data, and columns
FORMULA_START = r"\s*[-=+@]|[\t\r]"  # text that starts so is a formula to a spreadsheet; valid in Arrow too
_FORMULA = re.compile(rf"(?![-+]?\d*\.?\d+([eE][-+]?\d+)?\Z)({FORMULA_START})")


def check_table_path(path: str | Path) -> None:
    """Refuse a file name whose ending is none of `FORMATS`."""
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"cannot save a table as {path}: the name must end in {', '.join(FORMATS)}")


def write_table(frame: pd.DataFrame, path: str | Path, *, index: bool = False) -> None:
    """Save in the format that the file's ending names.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_table(pd.DataFrame({"a_1": [0.5]}), path := Path(folder, "table.md"))
    ...     path.read_text().splitlines()[-1]
    '| 0.5 |'
    """
    path = Path(path)
    check_table_path(path)
    content, suffix = BytesIO(), path.suffix.lower()
    labels = [name or "" for name in frame.index.names]
    flat = frame.reset_index(names=labels, allow_duplicates=True) if index else frame
    if suffix == ".parquet":
        frame.rename(columns=str).to_parquet(content, index=index)
    elif suffix == ".xlsx":
        _write_sheet(flat, content)
    elif suffix in (".md", ".tex"):
        typeset = markup.markdown if suffix == ".md" else markup.latex
        content.write(typeset(flat).encode())
    else:
        separator = "," if suffix == ".csv" else "\t"
        as_text(frame).to_csv(content, sep=separator, index=index, lineterminator="\n")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic.replace(path, content.getbuffer())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before any text, names included, that a spreadsheet would take for a formula.

    >>> as_text(pd.DataFrame({"label": ["=1+1", "-0.5"]}))["label"].tolist()
    ["'=1+1", '-0.5']
    """
    frame = frame.copy(deep=False)
    for place, kind in enumerate(frame.dtypes):
        if kind.kind == "O":
            frame.isetitem(place, frame.iloc[:, place].map(_escaped))
    if frame.index.dtype.kind == "O":
        frame = frame.rename(index=_escaped)
    return frame.rename(columns=_escaped).rename_axis(index=[_escaped(name) for name in frame.index.names])


def _escaped(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _write_sheet(frame: pd.DataFrame, content: BytesIO) -> None:
    """A workbook has a type for each cell, so its text needs no apostrophe."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(frame) > SHEET[0] or frame.shape[1] > SHEET[1]:
        raise InputError(f"a sheet holds {SHEET[0]:,} rows and {SHEET[1]:,} columns; save as CSV or Parquet")
    book = Workbook(write_only=True)  # twice as fast as pandas' writer
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any) -> Any:
        if isinstance(value, int | float) and math.isfinite(value):
            return value
        if pd.isna(value) is True:
            return None
        if isinstance(value, date) and not getattr(value, "tzinfo", None):
            return value
        if ILLEGAL_CHARACTERS_RE.search(str(value)):
            raise InputError("a sheet cannot hold control characters; save as CSV or Parquet")
        text = WriteOnlyCell(sheet, str(value))
        text.data_type = "s"
        return text

    rows = [[cell(value) for value in row] for row in [frame.columns, *frame.astype(object).to_numpy()]]
    for row in rows:  # an error between two rows would leave the writer open
        sheet.append(row)
    book.save(content)
