"""A table as Markdown or LaTeX, to six digits. Whatever a label holds, it stays text."""

import re
from typing import Any

import pandas as pd

from simstudy.data.cells import shown

_LONG = 40  # rows, beyond which a LaTeX table may need several pages
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


def markdown(table: pd.DataFrame) -> str:
    header, *rows = [
        [re.sub(r"([\\`*_<>\[\]|&$~])", r"\\\1", entry) for entry in row] for row in _texts(table)
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def latex(table: pd.DataFrame) -> str:
    """A `tabular` for the package booktabs, or a `longtable` if it has many rows."""
    header, *rows = [" & ".join(map(_latex_entry, row)) + r" \\" for row in _texts(table)]
    numeric = [all(re.match(r"-?\d|$", _text(value)) for value in column) for _, column in table.items()]
    kind, repeated = ("longtable", [r"\endhead"]) if len(rows) > _LONG else ("tabular", [])
    opening = rf"\begin{{{kind}}}{{{''.join('r' if right else 'l' for right in numeric)}}}"
    lines = [opening, r"\toprule", header, r"\midrule", *repeated, *rows, r"\bottomrule", rf"\end{{{kind}}}"]
    return "\n".join(lines) + "\n"


def _latex_entry(text: str) -> str:
    text = re.sub(r"(^|[ (\[])-(?=\d)", r"\1$-$", text.translate(_LATEX))
    return "{}" + text if text.startswith(("[", "*")) else text  # or the row above would take it as an option


def _texts(table: pd.DataFrame) -> list[list[str]]:
    return [[_text(entry) for entry in row] for row in [table.columns, *table.itertuples(index=False)]]


def _text(entry: Any) -> str:
    return " ".join(shown(float(f"{entry:.6g}") if isinstance(entry, float) else entry).splitlines())
