"""Opening each kind of file: text as UTF-8 bytes, a worksheet as such text, and the rest as tables."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy.data.cells import is_numeral
from simstudy.data.names import matches, position
from simstudy.errors import InputError, option
from simstudy.files.delimited import Mapped, Text
from simstudy.files.statistical import labelled_table

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")
_FOREIGN = (".rds", ".rda", ".rdata", ".json", ".gz", ".zip")
_MAPPED = 2**24  # the size in bytes from which a file is mapped into memory


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on whatever goes wrong in reading it."""
    try:
        if path.suffix.lower() in _FOREIGN:
            raise InputError("this kind of file is not read; save it as CSV, TSV, Parquet or xlsx")
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """The text of a file in UTF-8 or UTF-16, or in the `encoding` named."""
    with reading(Path(path)):
        return str(utf8(Path(path), encoding), "utf-8").replace("\r\n", "\n").replace("\r", "\n")


def utf8(path: Path, encoding: str | None) -> Text:
    """A text file's content in UTF-8, without a byte-order mark."""
    content: Text = Mapped(path) if path.stat().st_size >= _MAPPED else path.read_bytes()
    if encoding or np.frombuffer(content, np.uint8).max(initial=0) > 127:  # ASCII is UTF-8 already
        content = _decoded(content[:], encoding).removeprefix("\ufeff").encode()
    if b"\0" in content[:4096]:
        raise InputError(f"the file is not text, or needs {option('encoding')}, such as utf-16-le")
    return content


def _decoded(content: bytes, encoding: str | None) -> str:
    """Decode as named, or else as Unicode. A table has too few letters to tell other encodings apart."""
    try:
        return content.decode(encoding or json.detect_encoding(content))
    except (LookupError, UnicodeError) as error:
        raise _wrong_encoding(encoding, error) from None


def _wrong_encoding(encoding: str | None, error: Exception) -> InputError:
    if encoding:
        return InputError(f"cannot read it with {option('encoding', encoding)}: {error}")
    return InputError(
        f"the text is not in UTF-8. Save it so or, for a table, name its encoding: "
        f"{option('encoding', 'cp1252')} for Windows in Western Europe and the Americas, cp1250 for Central "
        "Europe, cp1251 for Cyrillic."
    )


def is_typed(path: Path) -> bool:
    """Whether the file declares its own columns and their types."""
    return path.suffix.lower() in PARQUET + STATISTICAL or path.is_dir()


def typed_table(path: Path, encoding: str | None) -> pd.DataFrame:
    """A Parquet, SPSS, Stata or SAS file. Codes that it declares as missing become NaN."""
    suffix = path.suffix.lower()
    if suffix not in STATISTICAL:
        from pyarrow.fs import LocalFileSystem

        # Otherwise Arrow's threads get a Python file, and one that frees it at exit aborts the process.
        return pd.read_parquet(path, filesystem=LocalFileSystem())
    try:
        return labelled_table(path, encoding)
    except (LookupError, UnicodeError) as error:
        raise _wrong_encoding(encoding, error) from None


def sheet_text(path: Path, sheet: str | int | None) -> bytes:
    """A worksheet as tab-separated text that keeps every digit.

    `sheet` is a name, or a number from 1. By default it is the first visible sheet with rows of numbers,
    which passes over a cover sheet, or else the first with any cell.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    chosen: list[list[str]] = []
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            for name in names if sheet is None else [_sheet_name(sheet, book.sheet_names)]:
                cells = book.get_sheet_by_name(name, load_merged_cells=False)
                values = cells.to_python(skip_empty_area=False, preserve_errors=True)
                rows = [list(map(_cell_text, row)) for row in values]
                if sum(any(map(is_numeral, row)) for row in rows[:200]) > 1:
                    chosen = rows
                    break
                chosen = chosen or rows
    except CalamineError as error:
        raise InputError(f"the file is not a workbook, or is damaged or locked ({error})") from None
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(chosen)
    return text.getvalue().encode()


def _sheet_name(sheet: str | int, names: list[str]) -> str:
    by_number = isinstance(sheet, int) or not matches(sheet, names)
    if by_number and str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    return names[position(sheet, names, "sheet")]


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(getattr(cell, "value", cell)).splitlines())  # an error such as #DIV/0! has a value
