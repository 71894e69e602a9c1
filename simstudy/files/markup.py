"""A table as Markdown or LaTeX, to six digits. Whatever a label holds, it stays text."""

import re
import unicodedata
from functools import lru_cache
from itertools import groupby
from typing import Any

import pandas as pd

from simstudy.data.cells import shown

_LONG = 40  # rows, beyond which a LaTeX table may need several pages
# The line of LaTeX's class `article` and the gap between columns, in digits: as usual, and when set smaller.
_PAGE, _GAP, _SMALL_PAGE, _SMALL_GAP = 66, 2.4, 79, 1.5
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar"}  # as in θ̂, written as two characters
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


def markdown(table: pd.DataFrame) -> str:
    """A Markdown table, without the index."""
    header, *rows = [
        [re.sub(r"([\\`*_<>\[\]|&$~])", r"\\\1", entry) for entry in row] for row in _texts(table)
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def latex(table: pd.DataFrame) -> str:
    """A `tabular` for the package booktabs, or a `longtable` if it has many rows.

    If the columns have two levels of names, each upper name spans its columns. A table that is too wide for
    the page is set smaller, and if need be in parts, one below the other. Each part repeats the first column,
    or as many as `table.attrs["labels"]` says.
    """
    texts = _texts(table.set_axis(table.columns.get_level_values(-1), axis=1))
    uppers = list(table.columns.get_level_values(0)) if table.columns.nlevels == 2 else []
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    if sum(widths) + _GAP * len(widths) <= _PAGE:
        return _tabular(texts, uppers)
    parts = [
        _tabular([[row[i] for i in part] for row in texts], [uppers[i] for i in part] if uppers else [])
        for part in _parts([width + _SMALL_GAP for width in widths], table.attrs.get("labels", 1), uppers)
    ]
    return (
        "{\\footnotesize\\setlength{\\tabcolsep}{3pt}\n\\noindent\n"
        + "\n\\bigskip\\noindent\n".join(parts)
        + "\\par}\n"
    )


def _width(text: str) -> float:
    """About how many digits wide a text is."""
    return sum(
        0.6 if each in " .,:()[]fijlt" else 1.5 if each.isupper() or each in "mw-=" else 1 for each in text
    )


def _parts(widths: list[float], labels: int, uppers: list[Any]) -> list[list[int]]:
    """Divide the columns into parts that fit the page, each beginning with those of the labels.

    The columns under one upper name stay together where they can.
    """
    parts = [list(range(labels))]

    def make_room(columns: list[int]) -> None:
        if len(parts[-1]) > labels and sum(widths[i] for i in (*parts[-1], *columns)) > _SMALL_PAGE:
            parts.append(list(range(labels)))

    for _, group in groupby(range(labels, len(widths)), key=lambda i: uppers[i] if uppers else i):
        make_room(columns := list(group))
        for column in columns:
            make_room([column])
            parts[-1].append(column)
    return parts


def _tabular(texts: list[list[str]], uppers: list[Any]) -> str:
    header, *rows = [" & ".join(map(_latex_entry, row)) + r" \\" for row in texts]
    numeric = [all(re.match(r"-?\d|$", text) for text in column[1:]) for column in zip(*texts, strict=True)]
    kind, repeated = ("longtable", [r"\endhead"]) if len(rows) > _LONG else ("tabular", [])
    opening = rf"\begin{{{kind}}}{{{''.join('r' if right else 'l' for right in numeric)}}}"
    top = [opening, r"\toprule", *(_spanning(uppers) if uppers else []), header, r"\midrule", *repeated]
    return "\n".join([*top, *rows, r"\bottomrule", rf"\end{{{kind}}}"]) + "\n"


def _spanning(names: list[Any]) -> list[str]:
    """A row in which each run of equal names is one heading, and the rules under those headings."""
    headings, rules, last = [], [], 0
    for name, run in groupby(names):
        first, last = last + 1, last + len([*run])
        headings.append(rf"\multicolumn{{{last - first + 1}}}{{c}}{{{_latex_entry(_text(name))}}}")
        rules += [rf"\cmidrule(lr){{{first}-{last}}}"] if name else []
    return [" & ".join(headings) + r" \\", " ".join(rules)]


@lru_cache(maxsize=4096)
def _latex_entry(text: str) -> str:
    text = re.sub(r"(^|[ (\[])-(?=\d)", r"\1$-$", unicodedata.normalize("NFC", text).translate(_LATEX))
    text = re.sub("([^\\W\\d_])([\u0302\u0303\u0304])|[^\\x00-\\x7f]", _latex_symbol, text)
    return "{}" + text if text.startswith(("[", "*")) else text  # or the row above would take it as an option


def _latex_symbol(found: re.Match[str]) -> str:
    """Greek letters and mathematical signs as the commands that pdflatex needs. Other letters stay."""
    from pylatexenc.latexencode import unicode_to_latex

    symbol = found[1] or found[0]
    command = unicode_to_latex(symbol, unknown_char_warning=False)
    if found[2]:
        return rf"\ensuremath{{\{_ACCENTS[found[2]]}{{{command}}}}}"
    is_letter = symbol.isalpha() and not unicodedata.name(symbol, "").startswith("GREEK")
    return symbol if is_letter and not command.startswith(r"\ensuremath") else command


def _texts(table: pd.DataFrame) -> list[list[str]]:
    return [[_text(entry) for entry in row] for row in [table.columns, *table.to_numpy(object)]]


def _text(entry: Any) -> str:
    return " ".join(shown(float(f"{entry:.6g}") if isinstance(entry, float) else entry).splitlines())
