"""The one reader of tables: delimited text, workbooks, Parquet, and the files of SPSS, Stata and SAS."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.data.cells import is_word
from simstudy.data.codes import blanked, declared
from simstudy.data.frames import as_floats, as_frame, has_labels, row_labels
from simstudy.data.ids import has_row_numbers
from simstudy.data.matrices import mirrored
from simstudy.data.names import default_names, matches, require_distinct
from simstudy.data.printed import BELOW_LOADINGS, BESIDE_LOADINGS, labelled, matrix_part
from simstudy.errors import InputError, Problems, option
from simstudy.files import delimited, sources
from simstudy.files.columns import Format, header_and_columns
from simstudy.files.delimited import Row


def read_table(
    path: str | Path,
    *,
    na: Any = None,
    header: bool | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    skip: int | None = None,
    sheet: str | int | None = None,
    text: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a table. Row labels become the index, and a column with any text in it stays text.

    What an option leaves unsaid is taken from the file. If the file can be read in two ways, the error names
    the option that settles it.

    Args:
        na: Codes for a missing value, such as `[-99, "refused"]`, or `{"A1:A5": 9}` for some columns alone.
        header: Whether the first row of the table names the columns.
        encoding: Needed if the text is not in UTF-8 or UTF-16.
        sep: The character between cells, or "tab", or "space" for any run of spaces.
        decimal: "." or ",".
        skip: How many lines to pass over first.
        sheet: A worksheet's name, or its number from 1.
        text: Columns to keep exactly as written, so that the labels `1.1` and `1.10` stay apart.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := Path(folder, "data.csv")).write_text("Wave 2\\na;b\\n0,5;-99\\n1,25;3\\n")
    ...     read_table(path, na=[-99]).to_dict("list")
    {'a': [0.5, 1.25], 'b': [nan, 3.0]}
    """
    path = Path(path)
    _check_options(path, header=header, encoding=encoding, sep=sep, decimal=decimal, skip=skip, sheet=sheet)
    with sources.reading(path):
        if sources.is_typed(path):
            frame = as_frame(sources.typed_table(path, encoding))
        else:
            content, separator = _text_and_separator(path, encoding, sep, skip or 0, sheet)
            codes = [code for columns, code in declared(na) if not columns and is_word(code)]
            found = header_and_columns(content, Format(separator, header, decimal, codes, text, skip or 0))
            del content  # as large as the table, which is about to be copied
            frame = _frame(*found)
        if na is None:
            return frame
        labels = [frame.columns[at] for name in text for at in matches(name, list(frame))]
        return blanked(frame, na).assign(**{name: frame[name] for name in labels})


def read_matrix(path: str | Path, **written: Any) -> pd.DataFrame:
    """Read a matrix of numbers, such as loadings, with any labels as its index.

    A triangle is filled in by symmetry. Columns of communalities and rows of variance explained are left out.
    The keywords are those of `read_table`.
    """
    frame = labelled(read_table(path, **written))
    if has_row_numbers(frame):
        frame = frame.iloc[:, 1:]
    rows = [not BELOW_LOADINGS.fullmatch(str(label)) or label in frame for label in frame.index]
    beside = [name for name in frame if BESIDE_LOADINGS.fullmatch(name) and name not in frame.index]
    frame = frame.loc[rows].drop(columns=beside if len(frame) != frame.shape[1] or has_labels(frame) else [])
    square = matrix_part(frame).entries
    frame = square if len(square) == len(frame) == square.shape[1] <= frame.shape[1] else frame
    with sources.reading(Path(path)):
        values = mirrored(as_floats(frame, row_labels(frame)))
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise InputError(
                f"row {row + 1}, column {column + 1} of the matrix has no finite number; for a zero, write 0"
            )
    return pd.DataFrame(values, frame.index, frame.columns)


def _text_and_separator(
    path: Path, encoding: str | None, sep: str | None, skip: int, sheet: str | int | None
) -> tuple[delimited.Text, str]:
    """A text file or a worksheet as delimited text in UTF-8, without its first `skip` lines."""
    if path.suffix.lower() in sources.WORKBOOKS:
        return delimited.after_lines(sources.sheet_text(path, sheet), skip), "\t"
    content = delimited.after_lines(sources.utf8(path, encoding), skip)
    separator = delimited.separator_of(content) if sep is None else delimited.named_separator(sep)
    return delimited.prepared(content, separator, skip), separator


def _check_options(path: Path, **given: Any) -> None:
    """An option that this kind of file cannot use is an error."""
    problems, suffix = Problems(), path.suffix.lower()
    problems.choice("decimal", given["decimal"], [None, ".", ","])
    problems.choice("header", given["header"], [None, True, False])
    if given["skip"] is not None:
        problems.whole("skip", given["skip"], 0)
    if sources.is_typed(path):
        usable = {"encoding"} if suffix in sources.STATISTICAL else set()
    else:
        usable = set(given) - ({"encoding", "sep"} if suffix in sources.WORKBOOKS else {"sheet"})
    for name, value in given.items():
        if value is not None and name not in usable:
            problems.add(f"{option(name)} does not apply to a file such as {path.name}")
    problems.raise_any()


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
