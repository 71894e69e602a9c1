"""The tables that the commands print, above all the one with which a run ends."""

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.results import digest
from simstudy.results.digest import counted
from simstudy.results.run import Run
from simstudy.results.view import View, labelled, varying, views

_MAIN_ROWS, _OTHER_ROWS = 18, 24  # for the main measure, and for the rest together
_MOST_TABLES, _WIDTH = 6, 120


def render(run: Run) -> str:
    """Each measure in full where that is short, or else each arm's mean beside its worst cell."""
    found = leading = list(views(run).values())
    if len(found) > _MOST_TABLES:
        leading = [found[0], *[v for v in found[1:] if v.measure["is_rate"] and v.nominal is not None][:2]]
    others = [view for view in found if view.name not in [each.name for each in leading]]
    blocks = [block(view, _MAIN_ROWS) for view in leading[:1]]
    blocks += [block(view, min(_OTHER_ROWS // len(leading[1:]), 12)) for view in leading[1:]]
    if others:
        blocks.append(f"other measures, over all arms\n{text(digest.by_measure(others))}")
    notes = ["Values are: estimate (Monte Carlo error) [95% interval, Wilson's for rates]."] if found else []
    if any(view.nominal is not None for view in found):
        notes.append("'off' counts, and * marks, cells that miss their nominal value beyond chance.")
    return "\n\n".join([*blocks, "\n".join([*notes, failures(run.summary)])])


def block(view: View, rows: int) -> str:
    """One measure in at most this many rows."""
    title = (
        view.name
        + f" at {view.scope}" * bool(view.scope)
        + (f" (nominal: {digest.aim(view)})" if digest.aim(view) else "")
    )
    cells, arms = view.lines["cell_id"].nunique(), view.arm.nunique()
    if len(view.lines) > min(rows, 4) and view.lines["estimate"].nunique() == 1 and not view.off.any():
        whose = counted(arms, "arm") if arms > 1 else view.arm[0] or "the study"
        return f"{title}\n  {digest.value(view, view.lines['replicates'].idxmin())} in every cell of {whose}"
    if cells <= rows and arms <= 4:
        table = text(digest.every_value(view, interval=True))
        if max(map(len, table.splitlines())) <= _WIDTH:
            return f"{title}\n{table}"
    if len(view.lines) <= rows:
        values = [digest.value(view, line) + " *" * bool(off) for line, off in enumerate(view.off)]
        full = pd.DataFrame({"": view.arm, "value": values, "at": view.cell})
        return f"{title}\n{text(full.loc[:, (full != '').any()])}"
    title += f": the {rows} most extreme of {arms} arms" if arms > rows else ""
    return f"{title}\n{text(digest.by_arm(view, rows))}"


def failures(summary: pd.DataFrame) -> str:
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
    values = [digest.formatted(line) for line in table.drop(columns=keys).itertuples()]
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
    rows = [[entry if entry.isprintable() else repr(entry)[1:-1] for entry in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
