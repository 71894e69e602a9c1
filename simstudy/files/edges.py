"""Reading residual edges from a file, or from text typed in its place."""

import os
import re
from pathlib import Path

from simstudy.data.cells import shown
from simstudy.data.graphs import Pair, PossibleHeader, parse_edges
from simstudy.errors import InputError
from simstudy.files import delimited, sources
from simstudy.files.delimited import Row

_HEADER = re.compile(
    r"(?i)from to|source target|lhs rhs|left right|first second|start end|row col(umn)?|a b|i j|u v|x y"
    r"|(var|variable|v|node|vertex|item|indicator|residual|error|name|col|column|end)"
    r"[\W_]?[1ai] \2[\W_]?[2bj]"
)
_SYNTAX_IN_COLUMNS = re.compile(rb'\blhs\W+op\W+rhs\b|[,;|]"?~~"?[,;|]')


def read_edges(source: str | Path) -> list[Pair]:
    """Pairs of names or numbers, as text. `simstudy.data.residual_graph` matches them to variables.

    >>> read_edges("x1 ~~ x2 + x3")
    [('x1', 'x2'), ('x1', 'x3')]
    """
    if isinstance(source, str) and not _names_file(source):
        return parse_edges(source)
    path = Path(source)
    with sources.reading(path):
        if sources.is_typed(path):
            table = sources.typed_table(path, None)
            names = [table.columns.tolist()] if "op" in table else []
            return _pairs(names + table.map(shown).to_numpy().tolist())
        workbook = path.suffix.lower() in sources.WORKBOOKS
        content = sources.sheet_text(path, None) if workbook else sources.utf8(path, None)
        content = re.sub(rb"#[^\r\n]*", b"", content)
        if not content.strip(b' \t\r\n,;"'):
            raise InputError("the file is empty. For a model without correlated residuals, give no edges.")
        if b"~" in content and not workbook and not _SYNTAX_IN_COLUMNS.search(content):
            return parse_edges(content.decode())
        separator = "\t" if workbook else delimited.separator_of(content)
        rows = delimited.records(delimited.prepared(content, separator), separator)
        return _pairs(delimited.cells_of(list(rows), separator))


def _names_file(text: str) -> bool:
    """Whether a file has this name, or was meant to."""
    if os.path.exists(text):  # noqa: PTH110 (Path.exists raises on long text)
        return True
    return "~" not in text[1:] and bool(re.search(r"(?i)[/\\]|\.(csv|tsv|txt|xlsx|parquet|lav|r)$", text))


def _pairs(rows: list[Row]) -> list[Pair]:
    rows = [row for row in rows if any(row)]
    if rows and {"lhs", "op", "rhs"} <= set(rows[0]):  # lavaan's parameter table
        operator = next((at for row in rows[1:] for at, cell in enumerate(row) if "~" in cell), 0)
        names = [""] * (operator - rows[0].index("op")) + rows[0]  # R gives its row numbers no name
        return parse_edges("\n".join(_statement(dict(zip(names, row, strict=False))) for row in rows[1:]))
    if rows and len(rows[0]) > 2 and len(rows[0][0]) > 1 and _HEADER.fullmatch(" ".join(rows[0][:2])):
        if any(re.fullmatch(r"0*\.?0+|(?i:false)", cell) for row in rows[1:] for cell in row[2:]):
            raise InputError(f"every row is an edge, whatever {rows[0][2]!r} holds; delete those with a 0")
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
    """A row of lavaan's parameter table in its model syntax, where a fixed value or label precedes `*`."""
    value = next((row[name] for name in ("est", "ustart", "start") if name in row), "0")
    fixed = row.get("free") == "0" or (row.get("se") == "0" and "est" in row)
    modifier = value if fixed else row.get("label", "")
    return f"{row.get('lhs', '')} {row.get('op', '')} {modifier and f'{modifier}*'}{row.get('rhs', '')}"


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
        pairs = [row[1:] for row in body]
        return pairs if header == ["0", "1"] else [header, *pairs]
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
