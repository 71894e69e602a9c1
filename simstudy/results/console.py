"""The tables that a run ends by printing."""

import pandas as pd

from simstudy.results import digest
from simstudy.results.digest import counted
from simstudy.results.run import Run
from simstudy.results.view import View, views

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
    return "\n\n".join([*blocks, "\n".join([*notes, failures(run)])])


def block(view: View, rows: int) -> str:
    """One measure in at most this many rows."""
    title = view.name + (f" (nominal: {digest.aim(view)})" if digest.aim(view) else "")
    cells, arms = view.lines["cell_id"].nunique(), view.arm.nunique()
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


def failures(run: Run) -> str:
    lines = run.summary[run.summary["measure"] == "failures"]
    failed, total = lines["estimate"].sum(), lines["replicates"].sum()
    if not failed:
        return f"No failures in {counted(total, 'row')}."
    worst = (lines["estimate"] / lines["replicates"]).max()
    return (
        f"{failed:,.0f} of {counted(total, 'row')} failed and are left out of the measures: "
        f"up to {100 * worst:.3g}% in one cell and arm."
    )


def text(table: pd.DataFrame) -> str:
    """Align a table of text, with any control characters of its labels spelt out."""
    rows = [[*table.columns], *table.to_numpy().tolist()]
    rows = [[entry if entry.isprintable() else repr(entry)[1:-1] for entry in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
