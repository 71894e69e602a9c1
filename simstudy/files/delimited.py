"""Delimited text, held as UTF-8 bytes: finding its separator, and splitting it with Arrow's CSV parser."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from mmap import ACCESS_READ, mmap
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from simstudy.data.cells import is_missing, is_numeral
from simstudy.errors import InputError, option

Row = list[str]
Text = bytes | mmap
SPACES = " "  # as a separator: any run of spaces and tabs
_SEPARATORS = ("\t", ";", "|", ",", SPACES)
_NAMED = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_REST_OF_QUOTED = rb'(?:[^"]++|"")*+"'
_QUOTED = b'"' + _REST_OF_QUOTED
_HEAD_ROWS, _LEAST_HEAD_ROWS, _HEAD_BYTES = 200, 16, 2**17


class Mapped(mmap):
    """A large file mapped into memory, which is faster than copying it there."""

    path: Path

    def __new__(cls, path: Path) -> "Mapped":
        with path.open("rb") as file:
            mapped = super().__new__(cls, file.fileno(), 0, access=ACCESS_READ)
        mapped.path = path
        return mapped


def head(rows: Iterable[bytes]) -> list[bytes]:
    """The first rows, from which a file's form is judged: 200 of them, or fewer if they are very long."""
    taken, size = list[bytes](), 0
    for row in islice(rows, _HEAD_ROWS):
        taken.append(row)
        size += len(row)
        if size > _HEAD_BYTES and len(taken) >= _LEAST_HEAD_ROWS:
            break
    return taken


def after_lines(text: Text, count: int) -> Text:
    """The text without its first `count` lines."""
    return text[sum(len(line[0]) for line in islice(_LINE.finditer(text), count)) :] if count else text


def named_separator(typed: str) -> str:
    separator = _NAMED.get(typed.lower(), typed)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise InputError(f"{option('sep')} must be one character, or tab or space, not {typed!r}")
    return separator


def separator_of(text: Text) -> str:
    """The separator under which the first rows are consistent.

    If there are several, as `;` and `,` in `1,5;2,5`, the one that leaves most text as numbers is chosen.

    >>> separator_of(b"a;b\\n1,5;2,5\\n3,5;4,5\\n")
    ';'
    """
    top = b"".join(head(line[0] for line in _LINE.finditer(text)))
    unquoted = re.sub(rb'"(?<![^\s,;|]")' + _REST_OF_QUOTED, b"quoted", top).decode()
    lines = [line for line in unquoted.splitlines() if line.strip() and not line.startswith("#")]
    if _is_one_column(lines):
        return "\t"
    consistent = {mark: rows for mark in _SEPARATORS if (rows := _consistent_rows(lines[-60:], mark))}
    words = (word for line in lines[-60:] for word in line.split()[:20] if not is_numeral(word))
    if "\t" in consistent or any(mark in word for word in words for mark in consistent):
        consistent.pop(SPACES, None)  # the spaces lie within cells
    if len(consistent) < 2:
        return next(iter(consistent), ",")

    def fit(mark: str) -> tuple[int, int, int]:
        rows = consistent[mark]
        cells = (cell.strip() for row in rows[-5:] for cell in row)
        return sum(len(cell) for cell in cells if is_numeral(cell)), len(rows), -len(rows[-1])

    return max(consistent, key=fit)


def _consistent_rows(lines: list[str], mark: str) -> list[Row]:
    """The lines, split, that have the usual number of cells or form a triangle; none if under half do."""
    rows = [line.split(None if mark == SPACES else mark) for line in lines]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    usual = max(widths, key=widths.__getitem__, default=0)
    even = [row for row in rows if len(row) == usual]
    steps = [row for above, row in pairwise(rows) if abs(len(row) - len(above)) == 1 and len(row) > 1]
    found = steps if len(steps) > len(even) else even
    if 2 * len(found) < len(rows) and 2 * widths.total() > len(rows) and mark != SPACES:
        return [row for row in rows if len(row) > 1]  # a program has left off the empty cells at the ends
    return found if 2 * len(found) >= len(rows) - (mark != "\t") else []


def _is_one_column(lines: list[str]) -> bool:
    """Whether each line is one number, and the name or some number has no comma. Commas are decimal then."""
    single = [
        bool(re.fullmatch(r"[-−]?\d*[.,]?\d+([eE][-+]?\d+)?", x.strip())) or is_missing(x) for x in lines
    ]
    start = single.index(True) if True in single else 0
    undivided = (
        lines[start - 1 : start] if start else lines[1:]
    )  # a triangle's first line has no comma either
    return all(single[start:]) and any(not re.search(r"[,;|]", line) for line in undivided)


def prepared(text: Text, separator: str, skipped: int = 0) -> Text:
    """The text without the spaces that only align it, once its quotes are known to be closed."""
    mark = separator.encode()
    if separator == SPACES:
        text = _single_spaced(text)
        if text.find(b"\\") >= 0:  # R's write.table escapes a quote as \"
            text = text[:].replace(b'\\"', b'""')
    elif mark + b' "' in text[: 2**16]:
        text = text[:].replace(mark + b' "', mark + b'"')
    _require_closed_quotes(text, separator, skipped)
    return text


def _single_spaced(text: Text) -> Text:
    """The text with one space between cells, and none at either end of a line."""
    if text.find(b"\t") >= 0:
        text = text[:].replace(b"\t", b" ")
    parts, start = [], 0
    while start < len(text):  # a few lines at a time, which stay in the processor's cache
        stop = text.find(b"\n", start + 2**16) + 1 or len(text)
        codes = np.frombuffer(text, np.uint8, stop - start, start)
        for neighbour in (slice(2, None), slice(-2)):  # drop the spaces before a blank, then those after one
            blank = np.concatenate([[True], codes <= ord(" "), [True]])
            spare = (codes == ord(" ")) & blank[neighbour]
            codes = codes[~spare] if spare.any() else codes
        parts.append(codes.data)
        start = stop
    return text if sum(map(len, parts)) == len(text) else b"".join(parts)


def _inside_cell(separator: str) -> bytes:
    """A pattern for a quote that does not open its cell, and so is an ordinary character."""
    return rb'(?<=[^\r\n%s])"' % re.escape(separator.encode())


def _require_closed_quotes(text: Text, separator: str, skipped: int) -> None:
    """A quote that is never closed, or only by another stray one, would swallow the rows after it."""
    place, end = 0, text.rfind(b'"') + 1
    if _quotes_close_in_their_lines(text, end, separator):
        return
    within_lines = re.compile(rb'(?:[^"]++|%s|"(?:[^"\r\n]++|"")*+")*+' % _inside_cell(separator))
    whole_cell = re.compile(rb"%s *(?![^\r\n%s])" % (_QUOTED, re.escape(separator.encode())))
    width = mode(widths(head(records(text, separator)), separator) or [1])
    while (passed := within_lines.match(text, place, end)) and passed.end() < end:
        cell = whole_cell.match(text, passed.end())
        if not cell or _spans_rows(text, cell, separator, width):
            line = skipped + len(text[: passed.end() + 1].splitlines())
            raise InputError(
                f"line {line:,} opens a quote that is not closed, and would swallow the rows after it. "
                "Close the quote or delete it."
            )
        place = cell.end()


def _quotes_close_in_their_lines(text: Text, end: int, separator: str) -> bool:
    """Check the first `end` bytes with Arrow's regular expressions, which are ten times faster than `re`."""
    ends = rf"\r\n\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"\r\n]|"")*")?(?:[^"{ends}][^{ends}]*)?'
    buffers = [None, pa.py_buffer(np.array([0, end], np.int64)), pa.py_buffer(text)]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
    return pc.match_substring_regex(whole, rf"\A(?:{cell}[{ends}])*{cell}\z")[0].as_py()


def _spans_rows(text: Text, cell: re.Match[bytes], separator: str, width: int) -> bool:
    """Whether the line in which a quoted cell opens, and a later line of it, are each a whole row of data.

    A real cell with line breaks shares one row's cells among its lines.
    """
    start = cell.start()
    while start and text[start - 1] not in b"\r\n":
        start -= 1
    lines = [line[0] for line in islice(_LINE.finditer(text, start), len(cell[0].splitlines()))]
    cells = (line.decode().split(separator) for line in lines)
    numbers = [any(is_numeral(part.strip('" \r\n')) for part in row) for row in cells]
    sizes = [size * number for size, number in zip(widths(lines, separator), numbers, strict=True)]
    return width > 1 and sizes[0] >= width and width in sizes[1:]


def records(text: Text, separator: str, start: int = 0) -> Iterator[bytes]:
    """Each row's text from the byte `start` on, with its line ending. A quoted cell may span lines."""
    row = re.compile(rb'(?!\Z)(?:[^"\r\n]++|%s|%s)*+(?:\r\n?|\n|\Z)' % (_inside_cell(separator), _QUOTED))
    return (found[0] for found in row.finditer(text, start))


def widths(rows: list[bytes], separator: str) -> list[int]:
    """How many cells each row has, empty ones included."""
    mark = separator.encode()
    quoted = re.compile(rb'"(?<![^%s]")%s' % (re.escape(mark), _REST_OF_QUOTED))
    return [(quoted.sub(b"", row) if b'"' in row else row).count(mark) + 1 for row in rows]


def columns_of(rows: list[bytes], separator: str) -> list[pa.ChunkedArray]:
    """The rows' cells as columns of text. Short rows are filled up with empty cells."""
    mark, counts = separator.encode(), widths(rows, separator)
    most = max(counts) + 1  # with one cell to spare, so that no line is empty
    padded = (row.rstrip(b"\r\n") + mark * (most - count) for row, count in zip(rows, counts, strict=True))
    text = b"\n".join([*padded, b""])
    return parse(text, 0, separator, [pa.string()] * most, max(map(len, rows))).columns[:-1]


def cells_of(rows: list[bytes], separator: str) -> list[Row]:
    """The rows' cells without the spaces around them. Each row ends at its last cell that is not empty."""
    columns = [column.to_pylist() for column in columns_of(rows, separator)] if rows else []
    found = [[cell.strip() for cell in row] for row in zip(*columns, strict=True)]
    return [row[: next((at for at in range(len(row), 0, -1) if row[at - 1]), 0)] for row in found]


def parse(
    text: Text, start: int, separator: str, types: list[pa.DataType | None], longest: int, **convert: Any
) -> pa.Table:
    """Parse the rows from the byte `start` on, which all have one cell for each of `types`.

    Arrow infers a type that is None. `longest` is the length in bytes of a long row, which must fit several
    times into one of Arrow's blocks.
    """
    names = [str(place) for place in range(len(types))]
    known = {name: kind for name, kind in zip(names, types, strict=True) if kind}
    return csv.read_csv(
        _arrow_owned(text, start),
        csv.ReadOptions(column_names=names, block_size=max(2**20, 2**13 * len(types), 4 * longest)),
        csv.ParseOptions(delimiter=separator, newlines_in_values=pa.string() in types),
        csv.ConvertOptions(column_types=known, check_utf8=False, **convert),
    )


def _arrow_owned(text: Text, start: int) -> pa.Buffer:
    """The text from the byte `start` on, in memory that Python does not own.

    Arrow's threads can outlive a read. One that frees Python's memory while Python exits aborts the process.
    """
    if isinstance(text, Mapped):
        with pa.memory_map(str(text.path)) as file:
            return file.read_buffer()[start:]
    copy = pa.allocate_buffer(len(text) - start)
    memoryview(copy).cast("B")[:] = memoryview(text)[start:]
    return copy
