"""The one reader of tables: CSV and its relatives, Parquet and xlsx."""

from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from simstudy.data.cells import MISSING, is_numeral, is_word
from simstudy.data.frames import as_frame, is_identifier, row_labels
from simstudy.data.matrices import mirrored, squared
from simstudy.data.names import default_names, require_distinct
from simstudy.data.rows import as_floats
from simstudy.errors import InputError
from simstudy.files import sources
from simstudy.files.layout import Layout, filled, is_comment, is_triangle, layout_of, length
from simstudy.files.numerals import decimal_mark, typed
from simstudy.files.sources import Row

HEAD = 200  # the lines from which a file's layout is judged
_HINTS = {",": " Is a comma used within a value?", sources.SPACES: " Quote labels, and write NA for gaps."}


def read_table(path: str | Path, **written: object) -> pd.DataFrame:
    """Read a table. Row labels become the index, and a column with any text in it stays text."""
    path = Path(path)
    with sources.reading(path):
        if path.suffix.lower() in sources.PARQUET or path.is_dir():
            return as_frame(pd.read_parquet(path))
        if path.suffix.lower() in sources.WORKBOOKS:
            rows = _first_with_numbers(sources.sheets(path))
            layout = layout_of(rows[:HEAD])
            return _frame(layout.header, _columns(rows, layout, ","))
        return _read_text(path)


def read_matrix(path: str | Path) -> pd.DataFrame:
    """Read a matrix of numbers, with any labels as its index. A triangle is filled in by symmetry."""
    frame = squared(read_table(path))
    if frame.shape[1] > 1 and is_identifier(frame.iloc[:, 0]):
        frame = frame.iloc[:, 1:]
    with sources.reading(Path(path)):
        values = mirrored(as_floats(frame, row_labels(frame)))
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            raise InputError(
                f"row {row + 1}, column {column + 1} of the matrix has no finite number; for a zero, write 0"
            )
    return pd.DataFrame(values, frame.index, frame.columns)


def _first_with_numbers(sheets: Iterable[list[Row]]) -> list[Row]:
    """Pass over a cover sheet."""
    for rows in sheets:
        if sum(any(map(is_numeral, row)) for row in rows[:HEAD]) > 1:
            return rows
    raise InputError("no sheet has rows of numbers")


def _read_text(path: Path) -> pd.DataFrame:
    text = sources.lines(path, HEAD if path.is_file() else None)  # a pipe can be read only once
    separator = sources.separator_of(text[:HEAD])
    head = sources.split(text[:HEAD], separator)
    layout = layout_of(head)
    if len(text) == HEAD and path.is_file():
        # Arrow skips lines, not rows, so no cell of the head may span two.
        if len(head) == HEAD and (columns := _regular_columns(path, head[:-1], layout, separator)):
            return _frame(layout.header, columns)
        text = sources.lines(path)
    return _frame(layout.header, _columns(sources.split(text, separator), layout, separator))


def _columns(rows: list[Row], layout: Layout, separator: str) -> list[pa.Array]:
    return _typed(_text_columns(rows, layout, separator), separator)


def _typed(columns: list[pa.Array], separator: str) -> list[pa.Array]:
    mark = decimal_mark(columns, separator)
    return [typed(column, mark) for column in columns]


def _text_columns(rows: list[Row], layout: Layout, separator: str) -> list[pa.Array]:
    numbered = enumerate(rows[layout.start :], layout.start + 1)
    body = {line: row for line, row in numbered if any(row) and not is_comment(row)}
    if not body:
        raise InputError("the file has no rows of data")
    width = len(layout.header or max(body.values(), key=length))
    while width > 1 and len(body) > 1 and _is_footnote(body[next(reversed(body))]):
        body.popitem()
    if not is_triangle(list(body.values())):
        _require_even(body, len(layout.header or next(iter(body.values()))), separator)
    return [pa.array(column, pa.string()) for column in zip_longest(*body.values(), fillvalue="")]


def _is_footnote(row: Row) -> bool:
    return filled(row) == 1 and (len(row) == 1 or " " in row[0]) and is_word(row[0])


def _require_even(body: dict[int, Row], width: int, separator: str) -> None:
    """A short row ends in missing values, unless spaces separate the cells and so hide which are missing."""
    for line, row in body.items():
        if len(row) != width and (length(row) > width or separator == sources.SPACES):
            hint = _HINTS.get(separator, "")
            raise InputError(f"line {line} has {length(row)} values, but there are {width} columns.{hint}")


def _regular_columns(path: Path, head: list[Row], layout: Layout, separator: str) -> list[pa.Array] | None:
    """Let Arrow read a long file whose rows are all alike, or return None.

    It parses numbers directly if the types of the first rows hold throughout, and otherwise reads text.
    """
    if len({len(row) for row in head[layout.start :] if row}) != 1:
        return None
    text = _text_columns(head, layout, separator)
    mark = decimal_mark(text, separator)
    kinds = [typed(column, mark).type for column in text]
    expected = [kind if kind in (pa.int64(), pa.float64()) else pa.string() for kind in kinds]
    for types in (expected, [pa.string()] * len(text)):
        try:
            table = _arrow_table(path, layout.start, separator, mark, types)
        except pa.ArrowInvalid:
            continue
        if types is not expected:
            return _typed(_without_blank_rows(table).columns, separator)
        if _without_blank_rows(table).num_rows == table.num_rows:  # else only text tells blanks from NA
            return [typed(column, mark) if column.type == pa.string() else column for column in table.columns]
    return None


def _arrow_table(path: Path, start: int, separator: str, mark: str, types: list[pa.DataType]) -> pa.Table:
    names = default_names(len(types))
    return csv.read_csv(
        path,
        csv.ReadOptions(skip_rows=start, column_names=names, block_size=max(2**20, 2**13 * len(types))),
        csv.ParseOptions(delimiter=separator),
        csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            decimal_point=mark,
            null_values=[*MISSING, *map(str.upper, MISSING), "NaN"],
        ),
    )


def _without_blank_rows(table: pa.Table) -> pa.Table:
    used = np.zeros(table.num_rows, bool)
    for column in table.columns:
        cells = (
            pc.not_equal(pc.utf8_trim_whitespace(column), "")
            if column.type == pa.string()
            else column.is_valid()
        )
        used |= cells.to_numpy()
        if used.all():
            return table
    return table.filter(used)


def _frame(header: Row | None, columns: list[pa.Array]) -> pd.DataFrame:
    """Name the columns, leaving out those with neither a name nor a value."""
    absent = pa.nulls(len(columns[0]), pa.float64())
    named = [
        (name or "", absent if cells is None else cells) for name, cells in zip_longest(header or [], columns)
    ]
    named = [(name, cells) for name, cells in named if name or cells.null_count < len(cells)]
    if not named:
        raise InputError("the file has no values")
    names = [name or f"column {place}" for place, (name, _) in enumerate(named, 1)]
    require_distinct(names)
    frame = pa.table([cells for _, cells in named], names).to_pandas()
    unnamed_labels = header and not named[0][0] and len(named) > 1 and frame.iloc[:, 0].dtype.kind == "i"
    frame = frame.set_index(names[0]) if unnamed_labels else as_frame(frame)
    if header is None:
        frame.columns = default_names(frame.shape[1])
    return frame if named[0][0] else frame.rename_axis(None)
