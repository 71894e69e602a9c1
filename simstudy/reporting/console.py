"""The text that the commands print, above all that with which a run ends."""

from textwrap import fill, indent
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.data.display import aligned
from simstudy.engine.design.axes import config_name
from simstudy.reporting import tables
from simstudy.reporting.findings import cautions, findings
from simstudy.reporting.labels import labelled, measure_label, varying
from simstudy.reporting.selection import views
from simstudy.summary.run import Run

_WIDTH = 110
_LONGEST_LEVEL = 20  # characters. A heading leaves out longer levels, such as a model's syntax


def render(run: Run) -> str:
    """What a run prints when it ends."""
    parts = [
        wrapped(words) if table is None else f"\n{wrapped(words)}\n{text(table)}\n"
        for words, table in findings(run, views(run), run.summary)
    ]
    return "\n".join([*parts, *map(wrapped, cautions(run))]).replace("\n\n\n", "\n\n").strip("\n")


def estimates(table: pd.DataFrame) -> str:
    """What `summarize` found, one measure after another."""
    keys = table.columns[: table.columns.get_loc("measure")]
    table = table.iloc[np.argsort(pd.factorize(table["measure"])[0], kind="stable")]
    values = [tables.formatted(line) for line in table.drop(columns=keys).itertuples()]
    shown_table = table[["measure", *keys]].astype(object).map(shown)
    shown_table["measure"] = (
        shown_table["measure"].drop_duplicates().map(lambda name: measure_label(name, name))
    )
    counts = table["replicates"].map(str).to_numpy()
    return text(
        shown_table.assign(**{"estimate (Monte Carlo error) [95% interval]": values, "replicates": counts})
    )


def planned(table: pd.DataFrame, axis: str, measure: str, target: float, given: list[str]) -> str:
    """What `plan` found. The heading names the method, and those fixed levels that the design has `given`."""
    design = table.iloc[:, :-4]
    fixed = [
        name
        for name in design
        if name in (*given, "method", "parameter") and design[name].nunique(dropna=False) == 1
        if len(shown(design[name].iloc[0])) <= _LONGEST_LEVEL or name == "parameter"
    ]
    answers = [_answer(*row) for row in table.iloc[:, -4:].itertuples(index=False)]
    subject = f"smallest {axis}" if table.columns[-4] == "n_obs" else axis
    heading = f"The {subject} for {measure_label(measure)} {target:g}"
    if levels := labelled(design.head(1), fixed).iloc[0]:
        heading += f" ({levels})"
    body = design[varying(design, list(design.columns))].astype(object).map(shown).rename(columns=config_name)
    return f"{wrapped(heading)}:\n{text(body.assign(**{f'{axis} [95% interval]': answers}))}"


def _answer(found: Any, lower: Any, upper: Any, status: str) -> str:
    if not status.startswith("found"):
        return status
    interval = f"[{_level(lower) or 'under the limit'}, {_level(upper) or 'over the limit'}]"
    return f"{_level(found)} {interval}{status.removeprefix('found')}"


def _level(value: Any) -> str:
    return shown(float(f"{value:.4g}") if isinstance(value, float) else value)


def text(table: pd.DataFrame) -> str:
    """A table of text, aligned and indented. One from `every_value` that is too wide is set in parts."""
    if (labels := table.attrs.get("labels")) is None:
        return indent(aligned(table, index=False), "  ")
    widths = [2 + max(map(len, [str(name), *map(str, column)])) for name, column in table.items()]
    parts = [list(range(min(labels + 1, len(widths))))]
    for place in range(labels + 1, len(widths)):
        if sum(widths[each] for each in (*parts[-1], place)) > _WIDTH:
            parts.append(list(range(labels)))
        parts[-1].append(place)
    return "\n\n".join(indent(aligned(table.iloc[:, part], index=False), "  ") for part in parts)


def wrapped(paragraph: str) -> str:
    """Wrap to the width, with any control characters of a label spelt out."""
    printable = "".join(each if each.isprintable() else repr(each)[1:-1] for each in paragraph)
    return fill(printable, _WIDTH, subsequent_indent="  ")
