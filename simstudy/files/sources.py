"""Splitting text files and worksheets into rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from simstudy.data.cells import is_numeral
from simstudy.errors import InputError

Row = list[str]
SPACES = " "  # as a separator: any run of spaces and tabs
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_FOREIGN = (".sav", ".dta", ".rds", ".rda", ".rdata", ".sas7bdat", ".json", ".gz", ".zip")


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
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def read_text(path: str | Path) -> str:
    """The text of a file."""
    with reading(Path(path)):
        return "".join(lines(Path(path)))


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


def sheets(path: Path) -> Iterator[list[Row]]:
    """The cells of each visible sheet that has any, as text that keeps every digit."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            for sheet in book.sheets_metadata:
                if sheet.visible == SheetVisibleEnum.Visible:
                    cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                    rows = [list(map(_cell_text, row)) for row in cells.to_python(preserve_errors=True)]
                    if any(map(any, rows)):
                        yield rows
    except CalamineError as error:
        raise InputError(f"the file is not a workbook, or is damaged or locked ({error})") from None


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return str(getattr(cell, "value", cell)).strip()  # an error such as #DIV/0! has a value
