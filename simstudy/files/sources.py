"""Splitting text files and worksheets into rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

from simstudy.data.cells import is_numeral
from simstudy.errors import InputError

Row = list[str]
SPACES = " "  # as a separator: any run of spaces and tabs
WORKBOOKS = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
_FOREIGN = (".xls", ".ods", ".sav", ".dta", ".rds", ".rda", ".rdata", ".sas7bdat", ".json", ".gz", ".zip")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on whatever goes wrong in reading it."""
    try:
        if path.suffix.lower() in _FOREIGN:
            raise InputError("this kind of file is not read; save it as CSV, TSV, Parquet or xlsx")
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, csv.Error, BadZipFile) as error:
        raise InputError(f"{path}: {error}") from None


def lines(path: Path, most: int | None = None) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        return list(islice(file, most))


def split(text: Iterable[str], separator: str) -> list[Row]:
    if separator == SPACES:
        text = (line.replace("\t", " ").strip() for line in text)
    rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def separator_of(text: list[str]) -> str:
    """The separator that divides most lines. A comma comes late, since it may be a decimal mark."""
    text = [line[:2000] for line in text if line.strip() and not line.startswith("#")]
    counts = {mark: [len(row) for row in split(text, mark)] for mark in ("\t", ";", "|", ",", SPACES)}
    dividing = [mark for mark, sizes in counts.items() if 2 * sum(size > 1 for size in sizes) >= len(sizes)]
    for mark in dividing:
        if mark == ",":
            if not _only_decimal_commas(text):
                return mark
        elif not ("," in dividing and counts[mark][:1] == [1] and len(set(counts[","])) == 1):
            return mark
    return "\t" if _only_decimal_commas(text) else ","


def _only_decimal_commas(text: list[str]) -> bool:
    """Whether the commas lie within numbers: ones set apart by spaces, or a single column under its name."""
    words = [line.split() for line in text]
    decimal = [all(is_numeral(word) for word in line if "," in word) for line in words]
    if 2 * sum(
        fits and sum("," in word for word in line) > 1 for fits, line in zip(decimal, words, strict=True)
    ) >= len(text):
        return True
    above = [line for line in text if not re.fullmatch(r"[-−]?\d+(,\d+)?([eE][-+]?\d+)?|NA", line.strip())]
    return 0 < len(above) < len(text) and "," not in above[-1] and above == text[: len(above)]


def sheet_rows(path: Path) -> list[Row]:
    """The cells of the first visible sheet that has any, as text that keeps every digit."""
    from openpyxl import load_workbook

    try:
        book = load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError):
        raise InputError("the file is not an xlsx workbook, or is damaged") from None
    with closing(book):
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()
                rows = [["" if cell is None else str(cell).strip() for cell in row] for row in sheet.values]
                if any(map(any, rows)):
                    return rows
    return []
