"""Reading residual edges from a file, or from text typed in its place."""

import os
import re
from pathlib import Path

import pandas as pd

from simstudy.data.graphs import Pair, PossibleHeader, parse_edges
from simstudy.errors import InputError
from simstudy.files import sources
from simstudy.files.sources import Row

_HEADER = re.compile(
    r"(?i)from to|source target|lhs rhs|left right|first second|start end|row col(umn)?|a b|i j|u v|x y"
    r"|(var|variable|v|node|vertex|item|indicator|residual|error|name|col|column|end)"
    r"[\W_]?[1ai] \2[\W_]?[2bj]"
)


def read_edges(source: str | Path) -> list[Pair]:
    """Pairs of names or numbers, as text. `simstudy.data.residual_graph` matches them to variables."""
    if isinstance(source, str) and not _names_file(source):
        return parse_edges(source)
    path = Path(source)
    with sources.reading(path):
        if path.suffix.lower() in sources.PARQUET:
            table = pd.read_parquet(path).astype(str)
            return _pairs(table.to_numpy().tolist())
        if path.suffix.lower() in sources.WORKBOOKS:
            return _pairs(next(sources.sheets(path), []))
        text = [line.split("#")[0].rstrip() + "\n" for line in sources.lines(path)]
        rows = sources.split(text, sources.separator_of(text))
        if any("~" in line for line in text) and not any(
            "op" in row or row[1:] == ["~~", row[-1]] for row in rows if row
        ):
            return parse_edges("".join(text))
        return _pairs(rows)


def _names_file(text: str) -> bool:
    """Whether a file has this name, or was meant to."""
    if os.path.exists(text):  # noqa: PTH110 (Path.exists raises on long text)
        return True
    return "~" not in text[1:] and bool(re.search(r"(?i)[/\\]|\.(csv|tsv|txt|xlsx|parquet|lav|r)$", text))


def _pairs(rows: list[Row]) -> list[Pair]:
    rows = [row for row in rows if any(row)]
    if rows and {"lhs", "op", "rhs"} <= set(rows[0]):  # lavaan's parameter table
        names = [""] * (len(rows[-1]) - len(rows[0])) + rows[0]
        return parse_edges("\n".join(_statement(dict(zip(names, row, strict=False))) for row in rows[1:]))
    if rows and len(rows[0]) > 2 and len(rows[0][0]) > 1 and _HEADER.fullmatch(" ".join(rows[0][:2])):
        rows = [row[:2] for row in rows]  # remarks follow the two named columns
    rows = [[cell for cell in row if cell] for row in rows]
    pair = r"\d+-\d+" if rows and len(rows[-1]) == 2 else r"[^-]+-[^-]+"  # two names may hold hyphens
    if rows and all(re.fullmatch(pair, cell) for cell in rows[-1]):
        return parse_edges("\n".join(",".join(row) for row in rows))
    if any("~" in cell for row in rows for cell in row):
        return parse_edges("\n".join(" ".join(row) for row in rows))
    rows = _without_row_numbers(_without_titles(rows))
    for row in rows:
        if len(row) != 2:
            raise InputError(
                f"each row must hold the two variables of an edge, but one has {', '.join(row)[:60]!r}"
            )
    return _without_header([(a, b) for a, b in rows])


def _statement(row: dict[str, str]) -> str:
    """A row of lavaan's parameter table in its model syntax, where a fixed value multiplies the variable."""
    value = next((row[name] for name in ("est", "ustart", "start") if name in row), "0")
    fixed = row.get("free") == "0" or (row.get("se") == "0" and "est" in row)
    return f"{row.get('lhs', '')} {row.get('op', '')} {f'{value}*' * fixed}{row.get('rhs', '')}"


def _without_titles(rows: list[Row]) -> list[Row]:
    """Skip what precedes a header, or else the leading lines that are phrases."""
    for place, row in enumerate(rows[:10]):
        if _HEADER.fullmatch(" ".join(row)) and all(
            len(above) != 2 or " " in "".join(above) for above in rows[:place]
        ):
            return rows[place:]
    while len(rows) > 1 and len(rows[0]) == 1 and " " in rows[0][0]:
        rows = rows[1:]
    return rows


def _without_row_numbers(rows: list[Row]) -> list[Row]:
    """R and pandas number the rows, under a header that has no name for the numbers."""
    header, *body = rows or [[]]
    if len(header) == 2 and body and all(len(row) == 3 and row[0].isdecimal() for row in body):
        return [header] * (header != ["0", "1"]) + [row[1:] for row in body]
    return rows


def _without_header(pairs: list[Pair]) -> list[Pair]:
    if not pairs:
        return pairs
    first, *rest = pairs
    usual = _HEADER.fullmatch(" ".join(first)) or _HEADER.fullmatch(" ".join(first[::-1]))
    numbered = rest and all(end.isdecimal() for pair in rest for end in pair)
    if numbered and (usual or not any(end[-1].isdecimal() for end in first)):
        return rest
    return [PossibleHeader(first), *rest] if usual else pairs
