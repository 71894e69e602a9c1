"""The text that the commands print, above all that with which a run ends."""

from textwrap import fill

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.results import tables
from simstudy.results.abstract import abstract
from simstudy.results.labels import counted, labelled, varying
from simstudy.results.run import Run
from simstudy.results.selection import Choices, timing_of, views

_WIDTH = 110


def render(run: Run) -> str:
    """The answer for the main measure, then the worst cell of each measure that it does not mention."""
    found = views(run)
    lines = []
    for paragraph, table in abstract(found):
        lines.append(fill(_printable(paragraph), _WIDTH, subsequent_indent="  "))
        if table is not None:
            lines[-1:] = [*[""] * (len(lines) > 1 and lines[-2] != ""), lines[-1], text(table), ""]
    main, *rest = [*found.values()] or [None]
    told = [view.name for view in found.values() if view.is_level][:3]
    if others := [view for view in rest if view and view.name not in told]:
        lines += ["", "Other measures, as estimate (Monte Carlo error) [95% interval]:"]
        lines.append(text(tables.by_measure(others)))
    notes = [*cautions(run), *filter(None, [timing(run)]), failures(run.summary)]
    if main and any(view.off.any() for view in [main, *others]):
        notes.insert(0, "'off' counts, and * marks, the values that miss their nominal one beyond chance.")
    return "\n".join([*lines, "", *notes]).replace("\n\n\n", "\n\n").strip("\n")


def timing(run: Run) -> str:
    """The mean seconds of each method in a sentence, if they differ. Methods that share a call do not."""
    name = timing_of(run)["name"]
    if not (run.summary["measure"] == name).any():
        return ""
    view = views(run, Choices(measures=(name,)))[name].comparable()[0].shared()
    means = view.lines["estimate"].groupby(view.arm, sort=False).mean()
    if means.max() <= means.min() * 1.001:
        return ""
    parts = "; ".join(f"{arm} {seconds:.2g}" for arm, seconds in means.items())
    return fill(_printable(f"Seconds a replicate, which depend on the machine: {parts}."), _WIDTH)


def cautions(run: Run) -> list[str]:
    """What a reader must know before trusting the numbers."""
    found = []
    if not run.finished:
        stored = run.summary.loc[run.summary["measure"] == "failures", "replicates"].sum()
        found.append(
            f"UNFINISHED: these results rest on {stored:,} of the design's "
            f"{run.design['replicates'].sum():,} rows, and leave out the cells that have none."
        )
    return found


def failures(summary: pd.DataFrame) -> str:
    """How many rows failed, in a sentence."""
    lines = summary[summary["measure"] == "failures"]
    failed, total = lines["estimate"].sum(), lines["replicates"].sum()
    if not failed:
        return f"No failures in {counted(total, 'row')}."
    worst = (lines["estimate"] / lines["replicates"]).max()
    return (
        f"{failed:,.0f} of {counted(total, 'row')} failed and are left out of the measures: "
        f"up to {100 * worst:.3g}% in one cell and arm."
    )


def estimates(table: pd.DataFrame) -> str:
    """What `summarize` found, one measure after another."""
    keys = table.columns[: table.columns.get_loc("measure")]
    table = table.iloc[np.argsort(pd.factorize(table["measure"])[0], kind="stable")]
    values = [tables.formatted(line) for line in table.drop(columns=keys).itertuples()]
    shown_table = table[["measure", *keys]].astype(object).map(shown)
    shown_table["measure"] = shown_table["measure"].mask(shown_table["measure"].duplicated(), "")
    counts = table["replicates"].map(str).to_numpy()
    return text(shown_table.assign(**{"estimate (MCSE) [95% interval]": values, "replicates": counts}))


def sample_sizes(table: pd.DataFrame, power: float) -> str:
    """What `plan` found, with the settings that do not vary named once."""
    design = table.drop(columns=["n_obs", "lower", "upper", "status"])
    axes = varying(design, list(design.columns))
    fixed = labelled(design.head(1), [name for name in design if design[name].nunique(dropna=False) == 1])
    answers = [
        f"{row.n_obs} [{row.lower}, {shown(row.upper) or 'over the limit'}]"
        if row.status == "found"
        else row.status
        for row in table[["n_obs", "lower", "upper", "status"]].itertuples()
    ]
    body = text(design[axes].astype(object).map(shown).assign(**{"N [95% interval]": answers}))
    return f"The smallest N for power {power:g}{' at ' * bool(fixed.iloc[0])}{fixed.iloc[0]}\n{body}"


def text(table: pd.DataFrame) -> str:
    """Align a table of text, with any control characters of its labels spelt out."""
    rows = [[*map(str, table.columns)], *table.to_numpy().tolist()]
    rows = [[*map(_printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _printable(entry: str) -> str:
    return entry if entry.isprintable() else repr(entry)[1:-1]
