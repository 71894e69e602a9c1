"""The text that the commands print, above all that with which a run ends."""

from textwrap import fill, indent
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.data.display import aligned
from simstudy.engine.design.axes import config_name
from simstudy.errors import counted, listing
from simstudy.reporting import tables
from simstudy.reporting.abstract import abstract, levels_of_note
from simstudy.reporting.labels import labelled, measure_label, varying
from simstudy.reporting.selection import Choices, failures_of, timing_of, views
from simstudy.summary.run import Run

_WIDTH = 110
_LONGEST_LEVEL = 20  # characters. A heading leaves out longer levels, such as a model's syntax


def render(run: Run) -> str:
    """The answer for the main measure, then a line for each measure that it does not mention."""
    found, parts = views(run), []
    for paragraph, table in abstract(found):
        parts.append(wrapped(paragraph) if table is None else f"\n{wrapped(paragraph)}\n{text(table)}\n")
    told = [view.name for view in levels_of_note(found)]
    others = [view for view in [*found.values()][1:] if view.name not in told]
    if aimed := [view for view in others if view.nominal is not None]:
        heading = "Other measures with a target, as estimate (Monte Carlo error) [95% interval]:"
        parts.append(f"\n{heading}\n{text(tables.worst_cells(aimed))}\n")
    if rest := [view for view in others if view.nominal is None]:
        parts.append(f"\nOther measures, over all cells:\n{text(tables.ranges(rest))}\n")
    if missed := [view for view in [*[*found.values()][:1], *others] if view.off.any()]:
        parts.append("A miss, or a *, is a value further from its nominal one than chance explains.")
        if means := [view.name for view in missed if view.measure["kind"] == "mean" and not view.is_bounded]:
            advice = f"If the nominal value of {listing(means)} is a bound, give it as at_most or at_least."
            parts.append(wrapped(advice))
    parts += [wrapped(note) for note in (*cautions(run), timing(run), failures(run.summary)) if note]
    return "\n".join(parts).replace("\n\n\n", "\n\n").strip("\n")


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
    return f"Seconds for one replicate, which depend on the machine: {parts}."


def cautions(run: Run) -> list[str]:
    """What a reader must know before trusting the numbers."""
    found = [*run.trusted_edits]
    if run.measures and all(measure.get("complete") for measure in run.measures):
        found.append("Every measure uses only the replicates in which all methods succeeded.")
    if not run.finished:
        stored = failures_of(run.summary)["replicates"].sum()
        found.append(
            f"UNFINISHED: these results rest on {stored:,} of the design's "
            f"{run.design['replicates'].sum():,} rows, and leave out the cells that have none."
        )
    return found


def failures(summary: pd.DataFrame) -> str:
    """How many rows failed, and how often a parameter did alone, in a sentence or two."""
    lines, alone = failures_of(summary), failures_of(summary, of_parameters=True)
    failed, total = lines["estimate"].sum(), lines["replicates"].sum()
    sentences = []
    if failed:
        sentences.append(
            f"{failed:,.0f} of {counted(total, 'row')} failed and are left out of the measures: "
            f"up to {_worst_share(lines)} in one cell and method."
        )
    if len(alone):
        times, names = counted(int(alone["estimate"].sum()), "time"), listing(alone["parameter"].unique(), 6)
        sentences.append(
            f"A parameter had a NaN {times}, and is left out of those replicates: "
            f"up to {_worst_share(alone)} in one cell and method ({names})."
        )
    return " ".join(sentences) or f"No failures in {counted(total, 'row')}."


def _worst_share(lines: pd.DataFrame) -> str:
    return f"{100 * (lines['estimate'] / lines['replicates']).max():.3g}%"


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
    answers = [
        f"{_level(found)} [{_level(lower) or 'under the limit'}, {_level(upper) or 'over the limit'}]"
        if status == "found"
        else status
        for found, lower, upper, status in table.iloc[:, -4:].itertuples(index=False)
    ]
    subject = f"smallest {axis}" if table.columns[-4] == "n_obs" else axis
    heading = f"The {subject} for {measure_label(measure)} {target:g}"
    if levels := labelled(design.head(1), fixed).iloc[0]:
        heading += f" ({levels})"
    body = design[varying(design, list(design.columns))].astype(object).map(shown).rename(columns=config_name)
    return f"{wrapped(heading)}:\n{text(body.assign(**{f'{axis} [95% interval]': answers}))}"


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
