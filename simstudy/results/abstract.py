"""What a paper's abstract would say of a run: which method does best, what it needs, and what matters most.

Arms are compared at one α, and only on the cells that they all have.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name
from simstudy.results import tables
from simstudy.results.findings import quoted
from simstudy.results.labels import codes, counted
from simstudy.results.thresholds import TARGET, has_thresholds, in_words, median, thresholds
from simstudy.results.view import View

_MOST_ARMS, _MOST_COLUMNS, _MOST_ROWS = 12, 10, 4
_SMALL = 18  # rows, up to which a design's main measure is listed in full


class Paragraph(NamedTuple):
    """A sentence or two, which may introduce a table of text."""

    text: str
    table: pd.DataFrame | None = None


def abstract(found: Mapping[str, View]) -> list[Paragraph]:
    """The answer for the first measure, and whether each nominal level held."""
    if not found:
        return []
    main, levels = next(iter(found.values())), [view for view in found.values() if view.is_level]
    held = [Paragraph(_level(view)) for view in levels_of_note(found)]
    finite = main.only(np.isfinite(main.lines["estimate"]))
    if len(finite.lines) < 2:
        return [Paragraph(f"{main.heading}: {tables.value(main, 0)}."), *held]
    everywhere = finite.comparable(most=len(finite.lines))[0]
    view = everywhere.shared()
    ranked = _ranked(view)
    answer = _answer(view, ranked, [each for each in levels if each is not main])
    if is_small(main):
        return [Paragraph(f"{main.heading}, with Monte Carlo errors:", by_main_axis(main)), *answer, *held]
    view = view.only(view.arm.isin(ranked.index[:_MOST_ARMS]))
    left_out = everywhere.arm.nunique() - view.arm.nunique()
    shares = variance_shares(view)
    return [
        *answer,
        _comparison(view, ranked, left_out),
        *_needs(view, _recommended(ranked, view, levels), shares),
        *held,
        *([Paragraph(_explained(view, shares))] if len(shares) > 1 else []),
    ]


def levels_of_note(found: Mapping[str, View]) -> list[View]:
    """The measures of which the abstract says whether they held: the first three with a nominal level."""
    return [view for view in found.values() if view.is_level][:3]


def is_small(view: View) -> bool:
    """Whether `by_main_axis` fits a screen."""
    if view.along is None:
        return len(view.lines) <= _SMALL
    rows = codes(view.lines, [*view.other_axes, *view.methods]).max() + 1
    return rows <= _SMALL and view.lines[view.along].nunique() <= 6


def by_main_axis(view: View) -> pd.DataFrame:
    """Every value, with the main numeric axis across and the methods down."""
    rows = [*view.other_axes, *view.methods]
    return tables.every_value(
        [view], rows, [view.along] if view.along else ["measure"], interval=not view.along
    )


def variance_shares(view: View) -> pd.Series:
    """Each axis's sum of squares between its levels, as a share of the total. The largest comes first."""
    deviations = view.lines["estimate"] - view.lines["estimate"].mean()
    between = {
        name: deviations.groupby(codes(view.lines, [name])).transform("mean").pow(2).sum()
        for name in (*view.axes, *view.methods)
    }
    total = deviations.pow(2).sum()
    return (pd.Series(between if total else {}, dtype=float) / total).sort_values(ascending=False)


def _ranked(view: View) -> pd.Series:
    """Each arm's mean, the best arm first, or the highest where neither end is known to be better."""
    badness = view.badness if view.fault else -view.badness
    order = badness.groupby(view.arm, sort=False).mean().sort_values(kind="stable").index
    return view.lines["estimate"].groupby(view.arm).mean()[order]


def _missed(view: View, levels: list[View]) -> dict[str, str]:
    """For each of the view's arms that misses a nominal level in some cell, that measure's name."""
    arms, missed = view.lines.groupby(view.arm).head(1), {}
    for level in reversed(levels):
        names = [name for name in view.all_methods if name in level.all_methods]
        off = set(map(tuple, level.lines.loc[level.off, names].astype(object).map(shown).to_numpy()))
        for line, settings in zip(arms.index, arms[names].astype(object).map(shown).to_numpy(), strict=True):
            if tuple(settings) in off:
                missed[view.arm[line]] = level.title
    return missed


def _recommended(ranked: pd.Series, view: View, levels: list[View]) -> str:
    """The best arm. Power counts only where the level held, if it did for any arm."""
    missed = _missed(view, levels) if view.is_power else {}
    return next((arm for arm in ranked.index if arm not in missed), ranked.index[0])


def _answer(view: View, ranked: pd.Series, levels: list[View]) -> list[Paragraph]:
    best, missed = _recommended(ranked, view, levels), _missed(view, levels)
    sentences: list[str] = []
    if ranked.nunique() > 1:
        sentences += _winner(view, ranked, best)
        if best != ranked.index[0]:
            first = ranked.index[0]
            sentences.append(f"{quoted([first])} has more, but misses its nominal {missed[first]}.")
        elif best in missed:
            sentences.append(f"But it misses its nominal {missed[best]} in some cells.")
    if has_thresholds(view) and best in set((reached := thresholds(view))["arm"]):
        medians, own = reached.groupby("arm")["threshold"].agg(median), reached[reached["arm"] == best]
        axis, lowest, highest = config_name(str(view.along)), own["threshold"].min(), own["threshold"].max()
        text = f"{'It' if sentences else view.capitalised} reaches {TARGET:.0%} at {axis} "
        text += ("" if np.isinf(medians[best]) else "≈ ") + in_words(view, medians[best])
        if len(own) > 1:
            spread = f"{in_words(view, lowest)} to {in_words(view, highest)}"
            text += f" in the median of {len(own):,} settings ({spread})"
        medians = medians.reindex(ranked.index[::-1])  # of equals, name the worst on average
        if medians.max() > medians[best]:
            text += f", where {quoted([medians.idxmax()])} needs {in_words(view, medians.max())}"
        sentences.append(text + ".")
    return [Paragraph(" ".join(sentences))] if sentences else []


def _winner(view: View, ranked: pd.Series, best: str) -> Iterator[str]:
    """Name the best arm, and those whose mean is within two Monte Carlo errors of its own."""
    ends = {"high": "Lowest", "far": "Nearest to nominal in", "low": "Highest", None: "Highest"}
    where = f", on average over {counted(view.cell_count, 'shared cell')}" * (view.cell_count > 1)
    among = " among the methods that hold their level" * (best != ranked.index[0])
    yield f"{ends[view.fault]} {view.title}{among}{where}: {quoted([best])}."
    by_cell = view.lines.groupby([view.arm, "cell_id"])["mcse"].sum()  # a cell's parameters share its draws
    errors = np.sqrt(by_cell.pow(2).groupby(level=0).sum()) / view.cell_count
    gaps = view.badness.groupby(view.arm).mean() if view.fault == "far" else ranked
    close = (gaps - gaps[best]).abs()[ranked.index] <= 2 * np.hypot(errors[ranked.index], errors[best])
    if rivals := [arm for arm in ranked.index[close] if arm not in (best, ranked.index[0])]:
        yield f"Within Monte Carlo error of it: {quoted(rivals)}."


def _comparison(view: View, ranked: pd.Series, left_out: int) -> Paragraph:
    """A row for each arm, the best first, with its means along the main axis."""
    arms, style = (
        ranked.index[:_MOST_ARMS],
        ".2f" if view.measure["is_rate"] and ranked.max() > 0.2 else "z#.3g",
    )
    table = pd.DataFrame({"": arms}, arms)
    if has_thresholds(view):
        medians = thresholds(view).groupby("arm")["threshold"].agg(median)
        name = "median " * bool(view.other_axes) + f"{config_name(str(view.along))} for {TARGET:.0%}"
        table[name] = medians.map(lambda each: in_words(view, each))
    table[f"mean {view.title}" if view.is_power else "mean"] = ranked.map(lambda mean: format(mean, style))
    if view.along:
        by_level = view.lines["estimate"].groupby([view.arm, view.lines[view.along]]).mean().unstack()
        spaced = np.unique(np.linspace(0, by_level.shape[1] - 1, _MOST_COLUMNS).round().astype(int))
        for place, (level, means) in enumerate(by_level.iloc[:, spaced].items()):
            name = f"{config_name(view.along)}=" * (place == 0) + shown(level)
            table[name] = means.map(lambda mean: format(mean, style))
    over = ", ".join(map(config_name, view.other_axes))
    text = view.heading + f", averaged over {over}" * bool(over) + " in shared cells"
    text += f", with {counted(left_out, 'arm')} left out" * bool(left_out)
    return Paragraph(f"{text}{_largest_error(view)}:", table.fillna(""))


def _largest_error(view: View) -> str:
    """A bound on the Monte Carlo errors of the means in `_comparison`."""
    by_cell = view.lines.groupby([view.arm, codes(view.lines, [view.along] if view.along else []), "cell_id"])
    variances = by_cell["mcse"].sum().pow(2).groupby(level=[0, 1]).sum()
    largest = (np.sqrt(variances) / by_cell.size().groupby(level=[0, 1]).sum()).max()
    return f" (MCSE ≤ {largest:.2g})" if largest > 0 else ""


def _needs(view: View, best: str, shares: pd.Series) -> Iterator[Paragraph]:
    """What the best arm needs, by the two settings that matter most."""
    if not has_thresholds(view):
        return
    reached, names = thresholds(view), [name for name in shares.index if name in view.other_axes]
    own = reached[reached["arm"] == best]
    names = [name for name in names if 1 < own[name].nunique(dropna=False) <= _MOST_ROWS][:2]
    if not names:
        return
    names.sort(key=lambda name: -own[name].nunique())
    labels = [own[name].map(lambda level, name=name: f"{config_name(name)}={shown(level)}") for name in names]
    medians = own["threshold"].groupby(labels, sort=False).agg(median).map(lambda each: in_words(view, each))
    table = medians.unstack(0, sort=False).fillna("") if len(names) > 1 else medians.to_frame("").T
    whose = f" with {quoted([best])}" * bool(best)
    rest = ", as the median of the other settings" * (len(own) > len(medians))
    text = f"The {config_name(str(view.along))} for {TARGET:.0%} {view.title}{whose}{rest}:"
    yield Paragraph(text, table.rename_axis(index="", columns=None).reset_index())


def _level(view: View) -> str:
    worst = view.badness.idxmax()
    value = tables.formatted(view.lines.loc[worst], rate=True, interval=False)
    if isinstance(name := view.measure["nominal"], str):
        value += f" at {config_name(name)}={shown(view.lines[name][worst])}"
    if not view.off.any():
        return (
            f"{view.capitalised} held ({tables.aim(view)}) in every cell, up to chance: the worst is {value}."
        )
    arms = view.arm[view.off].unique()
    whose = f", under {quoted(arms)}" if any(arms) else ""
    return (
        f"{view.capitalised} MISSED its nominal value ({tables.aim(view)}) in {view.off.sum():,} of "
        f"{counted(len(view.lines), 'value')}{whose}. The worst is {tables.value(view, worst)}, for "
        f"{tables.place(view, worst).replace('; ', ' at ', 1)}."
    )


def _explained(view: View, shares: pd.Series) -> str:
    largest = shares[shares >= min(0.01, shares.max())].head(5)
    parts = ", ".join(f"{config_name(name)} {share:.0%}" for name, share in largest.items())
    return f"Shares of the variation in {view.title} that each axis explains alone: {parts}."
