"""Finding the table among a file's first rows: past any titles, under no header or one of several rows."""

import re
from collections import Counter
from itertools import pairwise, takewhile, zip_longest
from statistics import median_high
from typing import Any, NamedTuple

from simstudy.data.cells import is_numeral, is_word
from simstudy.errors import InputError, listing, option
from simstudy.files.delimited import Row

_MOST_HEADER_ROWS = 3
_YEARS = range(1800, 2101)


class Layout(NamedTuple):
    """`header` has an empty name for each column without one. Rows and columns count from 0."""

    header: Row | None
    start: int  # the first row of data
    numeric: set[int]  # the columns that hold numbers


def layout_of(head: list[Row], widths: list[int], header: bool | None) -> Layout:
    """Find the names and the first row of data.

    Args:
        head: The file's first rows, without the empty cells at their ends.
        widths: How many cells each has in the file, with those empty ones.
        header: Whether the user said that there is a header, or None.
    """
    numeric = _numeric_columns([row for row in head if row and not row[0].startswith("#")])
    rows = {place: row for place, row in enumerate(head) if row and not is_comment(row, numeric)}
    if not rows:
        raise InputError("the file is empty")
    sizes = [_filled(row) for row in rows.values()]
    width = median_high(sizes[len(sizes) // 2 :])
    first = next((place for place, row in rows.items() if _is_data(row, numeric, width)), len(head))
    body = [row for place, row in rows.items() if place >= first]
    width = max(map(len, body)) if is_triangle(body) else width
    above = {place: row for place, row in rows.items() if place < first and _is_wide(row, width)}
    if not numeric:
        above = dict([*above.items()][:1])  # in a table of text, only the first row can be told to be names
    if header is False:
        return Layout(
            None, min([place for place in above if _filled(rows[place]) >= width] + [first]), numeric
        )
    if not above and first and _filled(head[first - 1]) == width and is_comment(head[first - 1], numeric):
        name, *others = head[first - 1]  # NumPy writes its header as a comment
        return Layout([name.lstrip("# "), *others], first, numeric)
    if not above and body and (header or _numbers_are_names(body, numeric)):
        above = {first: body[0]}
    if not above:
        return Layout(None, first if body else 0, numeric)
    names, start = _names(above, body, numeric)
    body = [row for place, row in rows.items() if place >= start]
    if _lacks_corner(names, body, short=widths[start - 1] < max(widths[start:], default=0)):
        names = ["", *names]
    elif names[0] == "#" and len(names) > max(widths[start:], default=0):  # NumPy's, between spaces
        names = names[1:]
    return Layout(names, start, numeric)


def is_comment(row: Row, numeric: set[int]) -> bool:
    """Whether a row starts with `#` and is not a row of data whose label does, such as `# of kids`."""
    if not row or not re.match(r"#+(\s|$)", row[0]) or (len(row) > 1 and re.match(r"#$|# of ", row[0])):
        return False
    return 0 in numeric or not _count(row, numeric)[0]


def is_triangle(rows: list[Row]) -> bool:
    """Whether each row has one cell more than the row above."""
    return len(rows) > 1 and all(len(b) == len(a) + 1 for a, b in pairwise(rows))


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _numeric_columns(rows: list[Row]) -> set[int]:
    """The columns with no more words than numbers, judged by the later rows, where no title can be."""
    columns = zip_longest(*rows[min(len(rows) // 2, 20) :][:40], fillvalue="")
    found = set()
    for place, column in enumerate(columns):
        others = [cell for cell in column if not is_numeral(cell)]
        if len(column) - len(others) >= max(sum(map(is_word, others)), 1):
            found.add(place)
    return found


def _count(row: Row, numeric: set[int]) -> tuple[int, int]:
    """How many numbers and words a row has in the numeric columns."""
    cells = [cell for place, cell in enumerate(row) if place in numeric]
    return sum(map(is_numeral, cells)), sum(map(is_word, cells))


def _is_data(row: Row, numeric: set[int], width: int) -> bool:
    """Whether a row is neither a title nor names. Names may be words, or words and rising whole numbers."""
    numerals, words = _count(row, numeric)
    if not words and not row[0].endswith(":"):  # as in a title such as `Wave:,2`
        return any(cell for place, cell in enumerate(row) if place in numeric)
    whole = _whole_numbers([cell for cell in row if is_numeral(cell)])
    named = words > numerals or (whole and (words == numerals or whole == sorted(set(whole))))
    return _is_wide(row, width) and not named


def _is_wide(row: Row, width: int) -> bool:
    return _filled(row) + (not row[0]) >= max(min(width, 2), width / 2)


def _whole_numbers(cells: Row) -> list[int]:
    """The cells as whole numbers, written `3`, `3.` or `(3)`; or an empty list if any is something else."""
    found = [re.fullmatch(r"\(?(\d{1,9})[.)]?", cell) for cell in cells]
    return [int(each[1]) for each in found if each] if all(found) else []


def _names(above: dict[int, Row], body: list[Row], numeric: set[int]) -> tuple[Row, int]:
    """The names, and the place of the row after the header. `above` are the wide rows above the `body`.

    The header is the last run of such rows. The first of them that is as long as the data gives the names.
    The others, such as a survey's questions, only stand in where its cells are blank or repeated.
    """
    width = max(map(len, body or above.values()))
    run = [*takewhile(above.__contains__, range(max(above), -1, -1))][: 1 if width == 1 else None][::-1]
    best = min(run, key=lambda place: abs(len(above[place]) - width) + above[place][1:].count(""))
    # A row with a number, or with a label that the data have too, is data with a slip in it.
    labels = {
        (place, cell) for row in body for place, cell in enumerate(row) if place not in numeric and cell
    }
    more = takewhile(
        lambda place: not _count(above[place], numeric)[0] and labels.isdisjoint(enumerate(above[place])),
        range(best + 1, min(run[-1] + 1, best + _MOST_HEADER_ROWS)),
    )
    names, start = above[best], best + 1 + len([*more])
    header_rows = [above[place] for place in run if place < start and len(above[place]) <= width]
    unfit = {"", *(name for name, count in Counter(names).items() if count > 1)}
    names = [
        next((cell for cell in cells if cell and cell != name), name) if name in unfit else name
        for name, *cells in zip_longest(names, *header_rows, fillvalue="")
    ]
    return names, start


def _numbers_are_names(rows: list[Row], numeric: set[int]) -> bool:
    """Whether a first row of rising numbers, such as `1,2,3`, is a header. If it may be, stop and ask."""
    cells = [cell for cell in rows[0] if is_numeral(cell)]
    below = [cell for row in rows[1:60] for at, cell in enumerate(row) if at in numeric and is_numeral(cell)]
    whole = _whole_numbers(cells)
    top = whole or _decimals(cells)
    if not below or len(top) < max(len(cells), 1) or top != sorted(set(top)):
        return False
    others = _decimals(below)
    fractions = sum(bool(re.search(r"[.,]\d", cell)) for cell in below) > len(below) / 2
    # A blank above row labels, or a word above numbered ones such as `1. Anxiety`.
    corner = bool(rows[1][0] and (not rows[0][0] or re.match(r"\(?1[.)] ", rows[1][0])))
    counts = whole and top[-1] - top[0] == len(top) - 1 and top[0] <= (2 if len(top) > 2 or corner else 1)
    years = top[0] in _YEARS and top[-1] in _YEARS and not any(value in _YEARS for value in others)
    if (counts or years) and (corner or (len(top) > 2 and fractions)):
        return True
    if len(top) > 2:
        even_steps = len({round(b - a, 9) for a, b in pairwise(top)}) == 1
        apart = len(rows) > 9 and (top[0] > max(others, default=top[0]) or (even_steps and fractions))
        unlike = counts or years or apart or (fractions if whole else all(map(str.isdecimal, below)))
    else:
        unlike = (years or (counts and fractions)) and (len(top) > 1 or top == [0])
    if unlike and not is_triangle(rows):
        raise InputError(
            f"the first row ({listing(cells, 6)}) could be names or data. "
            f"Give {option('header', True)} or {option('header', False)}."
        )
    return False


def _decimals(cells: Row) -> list[Any]:
    """Those cells that are plain numbers, such as `-3` or `0,5`, as floats."""
    return [float(cell.replace(",", ".")) for cell in cells if re.fullmatch(r"-?\d*[.,]?\d+", cell)]


def _lacks_corner(header: Row, body: list[Row], *, short: bool) -> bool:
    """Whether the header has no cell above the row labels, as R writes it, and so lies too far left.

    Unless its line is `short` of a cell, it is rather the last column that has no name.
    """
    if not body or max(map(len, body)) != len(header) + 1:
        return False
    labels = [row[0] for row in body]
    usual = is_triangle(body) or 2 * sum(len(row) > len(header) for row in body) > len(body)
    plain = all(cell.rstrip(".").isdecimal() or not is_numeral(cell) for cell in labels)
    return labels == header or (short and usual and plain and len(set(labels)) == len(labels))
