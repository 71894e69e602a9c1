"""From delimited text to a header and typed columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.data.cells import is_numeral, is_word
from simstudy.data.names import default_names, matches
from simstudy.errors import InputError, option
from simstudy.files import delimited, numerals
from simstudy.files.delimited import SPACES, Row
from simstudy.files.layout import Layout, is_comment, layout_of

# Arrow is slow to set up each column for many marks. A column with any other mark is converted from text.
_USUAL_MISSING = ("", "NA", "NaN", "nan", "N/A", "NULL", ".")
_FOOTNOTE = re.compile(r"(?i)(notes?|sources?)\b|n\s?=|[*†‡]+\s?(p\b|correlation|signif)")
_MOST_FOOTNOTE_ROWS = 60
_HINTS = {",": "Is a comma used within a value?", SPACES: "Quote labels, and write NA for gaps."}


@dataclass(frozen=True)
class Format:
    """How a file is written. `codes` mark missing values, and `skipped` lines were cut from its top."""

    separator: str
    header: bool | None
    decimal: str | None
    codes: list[str]
    text_columns: Sequence[str]
    skipped: int


def header_and_columns(text: delimited.Text, form: Format) -> tuple[Row | None, list[pa.Array]]:
    """The table in `text`, which `delimited.prepared` has returned."""
    top = delimited.head(delimited.records(text, form.separator))
    head = delimited.cells_of(top, form.separator)
    marked = [["NA" if cell in form.codes else cell for cell in row] for row in head] if form.codes else head
    layout = layout_of(marked, delimited.widths(top, form.separator), form.header)
    start = sum(map(len, top[: layout.start]))
    names = layout.header or default_names(max(map(len, head)))
    as_text = {place for name in form.text_columns for place in matches(name, names)}
    columns, proved = None, set[str]()
    if layout.start < len(top) and sum(map(len, top)) < len(text):
        columns, proved = _even_columns(text, start, top[layout.start :], layout, as_text, form)
    if columns is None:
        columns = _uneven_columns(list(delimited.records(text, form.separator, start)), layout, form)
    pending = [at for at, cells in enumerate(columns) if cells.type == pa.string() and at not in as_text]
    read = numerals.typed([columns[at] for at in pending], form.separator, form.decimal, form.codes, proved)
    changed = dict(zip(pending, read, strict=True))
    changed |= {at: numerals.as_written(columns[at]) for at in as_text if at < len(columns)}
    return layout.header, [changed.get(at, cells) for at, cells in enumerate(columns)]


def _even_columns(
    text: delimited.Text, start: int, top: list[bytes], layout: Layout, as_text: set[int], form: Format
) -> tuple[list[pa.Array] | None, set[str]]:
    """Let Arrow parse a long table at full speed, or return None if it has anything but even rows of data.

    The data begin at the byte `start`. Columns that are plainly numbers in their `top` rows are parsed as
    numbers, and the others stay text. Also return the decimal marks that those rows prove.
    """
    first = delimited.columns_of(top, form.separator)
    if numerals.points_only(first, form.separator):
        marks = [{"."}] * len(first)
    else:
        marks = [numerals.proved_marks(pc.utf8_trim_whitespace(cells)) for cells in first]
    proved = set[str]().union(*marks)
    mark = form.decimal or ("," if proved == {","} else ".")
    points = mark == "." and "," not in proved and form.separator != ";"
    missing = [*_USUAL_MISSING, *form.codes]
    parse = partial(delimited.parse, longest=max(map(len, top)), decimal_point=mark, null_values=missing)

    def type_at(place: int, inferred: pa.DataType) -> pa.DataType | None:
        if place not in as_text and inferred == pa.int64():
            return None  # whole numbers so far, but fractions may follow
        is_real = inferred == pa.float64() and (points or marks[place] == {mark})
        return pa.float64() if is_real and place not in as_text else pa.string()

    try:
        inferred = parse(b"".join(top), 0, form.separator, [None] * len(first)).schema.types
        table = parse(text, start, form.separator, [type_at(*each) for each in enumerate(inferred)])
    except pa.ArrowInvalid:
        return None, proved
    if form.separator == SPACES and len(layout.header or first) != len(first):
        return None, proved
    beyond = table.columns[len(layout.header) :] if layout.header else []
    even = all(_empty(cells).all() for cells in beyond) and not _may_have_remarks(table.columns)
    return table.columns if even else None, proved


def _empty(cells: pa.Array) -> np.ndarray:
    blank = pc.equal(pc.utf8_trim_whitespace(cells), "") if cells.type == pa.string() else cells.is_null()
    return blank.to_numpy(zero_copy_only=False)


def _bare_rows(columns: list[pa.Array]) -> np.ndarray:
    """Which rows (N,) have nothing after their first cell or, in a single column, nothing at all."""
    bare = np.ones(len(columns[0]), bool)
    for cells in columns[1:] or columns:
        if not (bare := bare & _empty(cells)).any():
            break
    return bare


def _hashed_rows(columns: list[pa.Array]) -> np.ndarray:
    """Which rows (N,) start with `#`."""
    if columns[0].type != pa.string():
        return np.zeros(len(columns[0]), bool)
    return pc.starts_with(pc.utf8_ltrim_whitespace(columns[0]), "#").to_numpy(zero_copy_only=False)


def _may_have_remarks(columns: list[pa.Array]) -> bool:
    """Whether a row could be blank, a comment or a footnote, which only its text can tell."""
    last = columns[0][-1].as_py()
    footnote = isinstance(last, str) and _FOOTNOTE.match(last)
    return bool(footnote or _bare_rows(columns).any() or _hashed_rows(columns).any())


def _uneven_columns(rows: list[bytes], layout: Layout, form: Format) -> list[pa.Array]:
    """Columns of text, without blank rows, comments and footnotes. A short row ends in missing values."""
    if not rows:
        raise InputError("the file has no rows of data")
    columns = delimited.columns_of(rows, form.separator)
    lengths = np.zeros(len(rows), int)
    for place in range(len(columns), 0, -1):
        lengths[(lengths == 0) & ~_empty(columns[place - 1])] = place
        if lengths.all():
            break

    def cells_at(places: np.ndarray) -> list[Row]:
        return delimited.cells_of([rows[place] for place in places], form.separator)

    keep, hashed = lengths > 0, np.flatnonzero(_hashed_rows(columns))
    keep[hashed] = [not is_comment(row, layout.numeric) for row in cells_at(hashed)]
    last = np.flatnonzero(keep)[1:][-_MOST_FOOTNOTE_ROWS:]
    keep[last[_footnote_start(cells_at(last), layout) :]] = False
    places = np.flatnonzero(keep)
    if not len(places):
        raise InputError("the file has no rows of data")
    if len(places) == 1 or (np.diff(lengths[places]) != 1).any():  # only a triangle's rows grow
        _require_even(rows, places, lengths[places], layout, form)
    return [cells.filter(keep) for cells in columns[: lengths[places].max()]]


def _footnote_start(rows: list[Row], layout: Layout) -> int:
    """The first of a table's last rows that are a footnote, or their number if there is none.

    A footnote has a first line that cannot be data. Its later lines need only not be rows of numbers.
    """
    start = len(rows)
    for place in reversed(range(len(rows))):
        if _opens_footnote(rows[place], layout):
            start = place
        elif _has_data(rows[place], layout):
            break
    return start


def _has_data(row: Row, layout: Layout) -> bool:
    """Whether a row has numbers under variables, other than a lone one at its start, such as a year."""
    places = [place for place, cell in enumerate(row) if place in layout.numeric and is_numeral(cell)]
    return not layout.numeric or (bool(places) and (places != [0] or len(layout.numeric) == 1))


def _opens_footnote(row: Row, layout: Layout) -> bool:
    """Whether a row is a phrase alone, or starts as notes do and has no number under a variable."""
    if re.match(r"\(?\d+[.)] ", row[0]):
        return False  # the last of a matrix's numbered rows, which an upper triangle leaves empty
    place, last = len(row) - 1, row[-1]
    if not any(row[:-1]) and is_word(last) and (len(layout.header or layout.numeric) > 1 or " " in last):
        if place:
            return " " in last and place in layout.numeric
        return " " in last or 0 in layout.numeric or bool(_FOOTNOTE.match(last))
    values = [cell for place, cell in enumerate(row) if place in layout.numeric]
    return bool(_FOOTNOTE.match(row[0])) and (0 in layout.numeric or not all(map(is_numeral, values)))


def _require_even(
    rows: list[bytes], places: np.ndarray, lengths: np.ndarray, layout: Layout, form: Format
) -> None:
    """No row may be too long. Nor may it be too short if spaces separate, since they hide what is missing."""
    if layout.header:
        width = len(layout.header)
    else:
        width = len(delimited.columns_of([rows[places[0]]], form.separator))
    wrong = lengths != width if form.separator == SPACES else lengths > width
    if wrong.any():
        at = wrong.argmax()
        line = form.skipped + layout.start + len(b"".join(rows[: places[at]]).splitlines()) + 1
        raise InputError(
            f"line {line:,} has {lengths[at]} values, but there are {width} columns. "
            f"{_HINTS.get(form.separator, 'Correct that line.')} A matrix needs one line for each row, "
            "unlike one in free format. "
            f"If the separator or the header was mistaken, give {option('sep')} or {option('skip')}."
        )
