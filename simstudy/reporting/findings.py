"""What a run found, as the terminal, the page and a notebook all give it."""

from collections.abc import Iterator, Mapping

import pandas as pd

from simstudy.errors import counted, listing
from simstudy.reporting import tables
from simstudy.reporting.abstract import Paragraph, abstract, levels_of_note
from simstudy.reporting.selection import Choices, failures_of, timing_of, views
from simstudy.reporting.view import View
from simstudy.summary.run import Run


def findings(run: Run, found: Mapping[str, View], summary: pd.DataFrame) -> list[Paragraph]:
    """The answer for the main measure, a line for each other measure, the methods' times and the failures."""
    notes = filter(None, [_timing(run), failures(summary)])
    return [*abstract(found), *_other_measures(found), *map(Paragraph, notes)]


def _other_measures(found: Mapping[str, View]) -> Iterator[Paragraph]:
    """The measures that the abstract does not mention, and what a miss is."""
    every, told = [*found.values()], [view.name for view in levels_of_note(found)]
    others = [view for view in every[1:] if view.name not in told]
    if aimed := [view for view in others if view.nominal is not None]:
        heading = "Other measures with a target, as estimate (Monte Carlo error) [95% interval]:"
        yield Paragraph(heading, tables.worst_cells(aimed))
    if rest := [view for view in others if view.nominal is None]:
        yield Paragraph("Other measures, over all cells:", tables.ranges(rest))
    if missed := [view for view in [*every[:1], *others] if view.off.any()]:
        yield Paragraph("A miss, or a *, is a value further from its nominal one than chance explains.")
        if means := [view.name for view in missed if view.measure["kind"] == "mean" and not view.is_bounded]:
            yield Paragraph(
                f"If the nominal value of {listing(means)} is a bound, give it as at_most or at_least."
            )


def _timing(run: Run) -> str:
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
