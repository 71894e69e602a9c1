"""Finding the table among a file's first rows: past any titles, with or without a header."""

import re
from itertools import pairwise, zip_longest
from statistics import median_high
from typing import NamedTuple

from simstudy.data.cells import is_numeral, is_word
from simstudy.errors import InputError
from simstudy.files.sources import Row


class Layout(NamedTuple):
    header: Row | None  # an empty name for each column that has none
    start: int  # the first row of data, counted from 0


def length(row: Row) -> int:
    """The number of cells up to the last that is filled."""
    return next((place for place in range(len(row), 0, -1) if row[place - 1]), 0)


def filled(row: Row) -> int:
    return len(row) - row.count("")


def is_triangle(rows: list[Row]) -> bool:
    return len(rows) > 1 and all(length(b) == length(a) + 1 for a, b in pairwise(rows))


def layout_of(head: list[Row]) -> Layout:
    rows = {place: row for place, row in enumerate(head) if any(row) and not is_comment(row)}
    if not rows:
        raise InputError("the file is empty")
    numeric = _numeric_columns(list(rows.values()))
    first = next((place for place, row in rows.items() if _is_data(row, numeric)), len(head))
    body = [row for place, row in rows.items() if place >= first]
    width = max(map(filled, body)) if is_triangle(body) else median_high(map(filled, body or rows.values()))
    titles = {place: row for place, row in rows.items() if place < first}
    found = _header_row(titles, numeric, width)
    if found is None and body and _numbers_are_names(body, numeric):
        found = first
    if found is None and first and _is_commented_header(head[first - 1], width):
        names = [head[first - 1][0].lstrip("# "), *head[first - 1][1:]]
        return Layout(names if names[0] else names[1:], first)
    if found is None:
        return Layout(None, next((place for place, row in rows.items() if _has_numbers(row, numeric)), 0))
    return Layout(_aligned(rows[found], [row for place, row in rows.items() if place > found]), found + 1)


def is_comment(row: Row) -> bool:
    return bool(row) and (row[0].startswith("# ") or (row[0] == "#" and filled(row) == 1))


def _is_commented_header(row: Row, width: int) -> bool:
    """NumPy writes its header as a comment."""
    return is_comment(row) and filled(row) == width


def _numeric_columns(rows: list[Row]) -> set[int]:
    """The columns with no more words than numbers, judged by the later rows, where no title can be."""
    columns = zip_longest(*rows[min(len(rows) // 2, 20) :][:40], fillvalue="")
    counts = [(sum(map(is_numeral, column)), sum(map(is_word, column))) for column in columns]
    return {place for place, (numerals, words) in enumerate(counts) if numerals >= max(words, 1)}


def _count(row: Row, numeric: set[int]) -> tuple[int, int]:
    """How many numbers and words a row has in the numeric columns."""
    cells = [cell for place, cell in enumerate(row) if place in numeric]
    return sum(map(is_numeral, cells)), sum(map(is_word, cells))


def _is_data(row: Row, numeric: set[int]) -> bool:
    numerals, words = _count(row, numeric)
    return not words and 2 * numerals > len(numeric)


def _has_numbers(row: Row, numeric: set[int]) -> bool:
    numerals, words = _count(row, numeric)
    return numerals > words or (numerals > 0 and filled(row) >= len(numeric))


def _header_row(titles: dict[int, Row], numeric: set[int], width: int) -> int | None:
    """Of the rows above the data, the one with a name for most nearly every column."""

    def is_names(row: Row) -> bool:
        numerals, words = _count(row, numeric)
        wide = filled(row) >= max(min(width, 2), width / 2) or not row[0]
        whole = not any(is_numeral(cell) and not cell.isdigit() for cell in row)
        return wide and (not numeric or (words > 0 and (words > numerals or whole)))

    def misfit(place: int) -> tuple[int, bool, int]:
        row = titles[place]
        set_apart = place < max(titles) and (place + 1 not in titles or (width == 1 and " " in row[0]))
        return abs(filled(row) + (not row[0]) - width), bool(numeric) and set_apart, place

    return min((place for place, row in titles.items() if is_names(row)), key=misfit, default=None)


def _numbers_are_names(rows: list[Row], numeric: set[int]) -> bool:
    """Whether a first row such as `0,1,2` or `1990,2000,2010` is a header, being unlike the rows below."""
    top, *rest = ([cell for place, cell in enumerate(row) if place in numeric and cell] for row in rows[:40])
    below = [cell for row in rest for cell in row if is_numeral(cell)]
    if not below or not all(cell.isdecimal() for cell in top):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(top)}
    fractions = sum(bool(re.search(r"[.,]", cell)) for cell in below) > len(below) / 2
    if len(top) > 2 and min(steps) > 0 and fractions:
        return True
    if steps - {1}:
        return False
    if not rows[0][0] and rows[1][0]:
        return True
    if fractions and (len(top) == 2 or top == ["0"]):
        raise InputError(
            f"the first row ({', '.join(top)}) could be names or data. Name the columns in words."
        )
    return (
        len(top) > 2 and all(int(cell) < int(top[-1]) for cell in below if cell.isdecimal()) and len(rest) > 9
    )


def _aligned(header: Row, body: list[Row]) -> Row:
    """R gives its row labels no cell in the header, which then lies one column too far left."""
    sizes = [length(row) for row in body]
    if not body or max(sizes) != length(header) + 1 or len(header) >= max(map(len, body)):
        return header
    labels = [row[0] for row in body]
    usual = is_triangle(body) or 2 * sum(len(row) > len(header) for row in body) > len(body)
    distinct = len(set(labels)) == len(labels) and all(
        cell.isdecimal() or not is_numeral(cell) for cell in labels
    )
    return ["", *header] if usual and distinct else header
