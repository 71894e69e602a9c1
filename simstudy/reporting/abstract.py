"""What a paper's abstract would say of a run: which method does best, what it needs, and what matters most.

Arms are compared at one α, and only on the cells that they all have.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name
from simstudy.errors import counted
from simstudy.reporting import ranking, tables
from simstudy.reporting.labels import labelled, quoted, varying
from simstudy.reporting.thresholds import TARGET, has_thresholds, in_words, median, thresholds
from simstudy.reporting.view import FAILED, View
from simstudy.summary.grouping import codes
from simstudy.summary.measure import TARGETS

_MOST_ROWS, _MOST_COLUMNS = 12, 10
_MOST_LEVELS = 4  # of an axis by which the sample sizes are tabulated
_SMALL = 18  # rows, up to which a design's main measure is listed in full
_MANY_FAILURES = 0.05  # of one cell's replicates, beyond which the abstract warns of them


class Paragraph(NamedTuple):
    """A sentence or two, which may introduce a table of text."""

    text: str
    table: pd.DataFrame | None = None


def abstract(found: Mapping[str, View]) -> list[Paragraph]:
    """The answer for the first measure, and whether each nominal level held."""
    if not found:
        return []
    main = next(iter(found.values()))
    levels = [view for view in found.values() if view.is_level and view is not main]
    held = [Paragraph(_level(view)) for view in levels_of_note(found)]
    if len(main.with_lost(main.lines)) == 1:
        value = tables.value(main, 0)
        return [Paragraph(f"{main.heading}: {value}, with its Monte Carlo error and 95% interval."), *held]
    listed = []
    if _is_small(main):
        intervals = "" if _goes_across(main) else " and 95% intervals"
        listed.append(Paragraph(f"{main.heading}, with Monte Carlo errors{intervals}:", _by_main_axis(main)))
    finite = main.only(np.isfinite(main.lines["estimate"]))
    if finite.lines.empty:
        return [*listed, *_gaps(main), *held]
    everywhere = finite.at_usual_alpha()
    view = everywhere.shared()
    best = ranking.recommended(view, levels)
    sentences = [*ranking.verdict(view, levels), *_reach(view, best)]
    if apart := [arm for arm in everywhere.arm.unique() if arm not in set(view.arm.unique())]:
        sentences.append(f"Not compared, for lack of cells shared with the others: {quoted(apart)}.")
    answer = [*([Paragraph(" ".join(sentences))] if sentences else []), *_gaps(main)]
    if listed:
        return [*listed, *answer, *held]
    has_parameters = "parameter" in view.axes
    if view.methods or not (view.is_scattered or has_parameters):
        answer.append(_comparison(view, everywhere))
    elif not has_parameters:
        answer.append(_range(view))
    answer += [_by_parameter(everywhere, best)] if has_parameters else _needs(view, best)
    return [*answer, *held, *_explained(view)]


def levels_of_note(found: Mapping[str, View]) -> list[View]:
    """The measures of which the abstract says whether they held: the first three with a nominal level.

    Bias-eliminated coverage only explains coverage, so it waits for the table of other measures.
    """
    levels = [view for view in found.values() if view.is_level]
    return [view for view in levels if view.measure["kind"] != "bias_eliminated_coverage"][:3]


def _is_small(view: View) -> bool:
    """Whether `_by_main_axis` fits a screen."""
    if not _goes_across(view):
        return len(view.lines) <= _SMALL
    rows = codes(view.lines, [*view.other_axes, *view.methods]).max() + 1
    return rows <= _SMALL and view.lines[view.along].nunique() <= 6


def _by_main_axis(view: View) -> pd.DataFrame:
    """Every value, with the methods down, and the main axis across unless that would leave mostly gaps."""
    if _goes_across(view):
        return tables.every_value([view], [*view.other_axes, *view.methods], [str(view.along)])
    return tables.every_value([view], [*view.axes, *view.methods], ["measure"], interval=True)


def _goes_across(view: View) -> bool:
    return view.along is not None and not view.is_scattered


def variance_shares(view: View) -> pd.Series:
    """The share of the measure's variation that each axis explains, the largest first.

    Only a design with every combination of levels has them. In any other, one axis can stand in for another.
    """
    levels = [view.lines[name].nunique(dropna=False) for name in (*view.axes, *view.methods)]
    total = view.lines["estimate"].var(ddof=0) * len(view.lines)
    if not total or math.prod(levels) != len(view.lines):
        return pd.Series(dtype=float)
    return _sums_of_squares(view) / total


def _sums_of_squares(view: View) -> pd.Series:
    """Each axis's sum of squares between its levels, the largest first."""
    deviations = view.lines["estimate"] - view.lines["estimate"].mean()
    between = {
        name: deviations.groupby(codes(view.lines, [name])).transform("mean").pow(2).sum()
        for name in (*view.axes, *view.methods)
    }
    return pd.Series(between, dtype=float).sort_values(ascending=False)


def _reach(view: View, best: str) -> Iterator[str]:
    """Where the best arm reaches the target power, and where the neediest arm does."""
    if not has_thresholds(view) or best not in (medians := _medians(view)):
        return
    own = thresholds(view).groupby(view.arm).get_group(best)
    subject = quoted([best])
    if not view.methods:  # no sentence before this one has named the measure
        subject = f"{view.heading} with {subject}" if best else view.heading
    axis, at = config_name(str(view.along)), in_words(view, medians[best])
    if medians[best] == np.inf:
        text = f"{subject} does not reach {TARGET:.0%} by {axis} = {at.lstrip('>')}"
    else:
        text = f"{subject} reaches {TARGET:.0%} at {axis} {'≈ ' if np.isfinite(medians[best]) else ''}{at}"
    if len(own) > 1:
        spread = f"{in_words(view, own.min())} to {in_words(view, own.max())}"
        text += f" in the median of {len(own):,} settings ({spread})"
    medians = medians.reindex(ranking.means(view).index[::-1])  # of equals, name the worst on average
    if medians.max() > medians[best]:
        text += f", where {quoted([medians.idxmax()])} needs {in_words(view, medians.max())}"
    yield text + "."


def _medians(view: View) -> pd.Series:
    """Each arm's median threshold over the settings."""
    return thresholds(view).groupby(view.arm).agg(median)


def _gaps(view: View) -> Iterator[Paragraph]:
    """Name the arms whose values are infinite, or rest on only some of the replicates."""
    sentences, lines = [], view.with_lost(view.lines)
    if (infinite := np.isinf(view.lines["estimate"])).any():
        where = counted(infinite.sum(), "value") + _under(view.arm[infinite])
        sentences.append(f"Left out as infinite: {where}.")
    share = lines[FAILED] / (lines[FAILED] + lines["replicates"])
    if (many := share > _MANY_FAILURES).any():
        arms = labelled(lines, varying(lines, view.all_methods), bare=True)
        sentences.append(
            f"Up to {share.max():.0%} of a cell's replicates failed{_under(arms[many])}. "
            f"The {view.title} is that of the rest, and may mislead."
        )
    if sentences:
        yield Paragraph(" ".join(sentences))


def _under(arms: pd.Series) -> str:
    return f" under {quoted(arms.unique())}" if any(arms) else ""


def _comparison(view: View, everywhere: View) -> Paragraph:
    """A row for each arm, the best first. `view` is the part of `everywhere` that the arms share."""
    arms, which = ranking.means(view).index, ""
    if view.cell_count < everywhere.cell_count:
        which += " in the cells that all methods share"
    if len(arms) > _MOST_ROWS:
        which += f", for the first {_MOST_ROWS} of {len(arms):,} methods"
    return _means_along(view, arms[:_MOST_ROWS], which)


def _by_parameter(view: View, arm: str) -> Paragraph:
    """A row for each parameter under one arm, the worst first."""
    axes = [name for name in view.all_axes if name != "parameter"]
    view = replace(view.only(view.arm == arm), all_axes=axes, all_methods=["parameter"])
    names = (
        view.badness.groupby(view.arm, sort=False).mean().sort_values(ascending=False, kind="stable").index
    )
    which = f", for {quoted([arm])}" if arm else ""
    if len(names) > _MOST_ROWS:
        which += f", in the {_MOST_ROWS} {'worst' if view.fault else 'highest'} of {len(names):,} parameters"
    return _means_along(view, names[:_MOST_ROWS], which)


def _means_along(view: View, arms: pd.Index, which: str) -> Paragraph:
    """A row for each of these arms, with its means along the main axis. `which` joins the table's title."""
    ranked = ranking.means(view)
    style = "z#.3g" if not view.measure["is_rate"] else ".2f" if ranked.max() > 0.2 else ".3f"
    written = ("{:" + style + "}").format
    table = pd.DataFrame({"": arms}, arms)
    if has_thresholds(view):
        name = ("median " if view.other_axes else "") + f"{config_name(str(view.along))} for {TARGET:.0%}"
        table[name] = _medians(view).map(lambda each: in_words(view, each))
    table[f"mean {view.title}" if view.is_power else "mean"] = ranked.map(written)
    if view.fault == "far":  # errors in both directions cancel in the mean
        table[f"mean distance from {tables.aim(view)}"] = view.badness.groupby(view.arm).mean().map(written)
    whole = _at_every_level(view)
    if view.along and whole:
        by_level = whole.lines["estimate"].groupby([whole.arm, whole.lines[view.along]]).mean().unstack()
        spaced = np.unique(np.linspace(0, by_level.shape[1] - 1, _MOST_COLUMNS).round().astype(int))
        for place, (level, means) in enumerate(by_level.iloc[:, spaced].items()):
            head = shown(level) if place else f"{config_name(view.along)}={shown(level)}"
            table[head] = means.map(written)
    text = view.heading
    if view.other_axes:
        text += f", averaged over {', '.join(map(config_name, view.other_axes))}"
    text += which
    across = [view.along] if view.along and whole else []
    if (largest := (whole or view).errors_of_means([*view.methods, *across]).max()) > 0:
        text += f", with Monte Carlo errors up to {largest:.2g}"
    if whole and whole.cell_count < view.cell_count:
        axis = config_name(str(view.along))
        text += f". The columns for {axis} use only the settings that have every {axis}"
    return Paragraph(f"{text}:", table.fillna(""))


def _range(view: View) -> Paragraph:
    """The least and the greatest value, for a lone arm whose cells trace no curve."""
    ends = view.lines["estimate"].idxmin(), view.lines["estimate"].idxmax()
    low, high = (f"{tables.value(view, line)} at {view.cell[line]}" for line in ends)
    return Paragraph(f"{view.heading} ranges over {counted(view.cell_count, 'cell')} from {low} to {high}.")


def _at_every_level(view: View) -> View | None:
    """The settings that have every level of the main axis, if any do. Only their means trace a curve."""
    if not view.along:
        return view
    levels = view.lines[view.along]
    keep = levels.groupby(codes(view.lines, view.other_axes)).transform("nunique") == levels.nunique()
    return view.only(keep) if keep.any() else None


def _needs(view: View, best: str) -> Iterator[Paragraph]:
    """What the best arm needs, by the two axes that matter most."""
    if not has_thresholds(view):
        return
    own = thresholds(view).loc[lambda found: view.arm[found.index] == best]
    lines = view.lines.loc[own.index]
    by_effect = [name for name in _sums_of_squares(view).index if name in view.other_axes]
    counts = {name: lines[name].nunique(dropna=False) for name in by_effect}
    names = [name for name, count in counts.items() if 1 < count <= _MOST_LEVELS][:2]
    if not names:
        return
    names.sort(key=lambda name: -counts[name])
    labels = [
        lines[name].map(lambda level, name=name: f"{config_name(name)}={shown(level)}") for name in names
    ]
    medians = own.groupby(labels, sort=False).agg(median).map(lambda each: in_words(view, each))
    table = medians.unstack(0, sort=False).fillna("") if len(names) > 1 else medians.to_frame("").T
    whose = f" with {quoted([best])}" if best else ""
    rest = ", as the median of the other settings" if len(own) > len(medians) else ""
    text = f"The {config_name(str(view.along))} for {TARGET:.0%} {view.title}{whose}{rest}:"
    yield Paragraph(text, table.rename_axis(index="", columns=None).reset_index())


def _level(view: View) -> str:
    """Whether a measure kept to its target, in each cell and on average, and its worst cell."""
    worst, aim = view.worst, tables.aim(view)
    missed = f"{view.capitalised} MISSED its nominal value ({aim})"
    if len(view.lines) == 1:
        verdict = missed if view.off.any() else f"{view.capitalised} held ({aim}), within Monte Carlo error"
        return f"{verdict}: {', for '.join(filter(None, [tables.value(view, 0), tables.place(view, 0)]))}."
    if view.off.any():
        count = f"{view.off.sum():,} of {len(view.lines):,} values{_under(view.arm[view.off])}"
        place = tables.place(view, worst, " at ")
        return f"{missed} in {count}. The worst is {tables.value(view, worst)}, for {place}."
    means, off = ranking.missed_on_average(view)
    if off.any():
        value = tables.value(means, int(means.badness[off].idxmax()))
        whose = _under(means.arm[off])
        return f"{missed} on average over the cells{whose}, though no one cell shows it: {value}."
    value = tables.formatted(view.lines.loc[worst], rate=view.measure["is_rate"], interval=False)
    for name in map(view.measure.get, TARGETS):
        if isinstance(name, str):
            value += f" at {config_name(name)}={shown(view.lines[name][worst])}"
    return f"{view.capitalised} held ({aim}) in every cell, within Monte Carlo error: the worst is {value}."


def _explained(view: View) -> Iterator[Paragraph]:
    shares = variance_shares(view)
    if len(shares) > 1:
        largest = shares[shares >= min(0.01, shares.max())].head(5)
        parts = ", ".join(f"{config_name(name)} {share:.0%}" for name, share in largest.items())
        yield Paragraph(f"Share of the variation in {view.title} that each axis explains: {parts}.")
