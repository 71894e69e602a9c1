"""The figures that a measure calls for, chosen so that they stay legible however large the design is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from simstudy.engine.design.axes import config_name
from simstudy.reporting import tables
from simstudy.reporting.figures import _marks as marks
from simstudy.reporting.figures import intervals, replicates, trends
from simstudy.reporting.selection import Choices, for_figures
from simstudy.reporting.view import View
from simstudy.summary.grouping import codes
from simstudy.summary.run import Run

_PANELS, _CHOSEN_PANELS, _HEAT_ROWS, _HEAT_MAPS, _LOOP_CELLS = 12, 36, 80, 3, 1000
_LOLLIPOPS, _BAND_PANELS, _BAND_ARMS, _ZIPPED = 48, 6, 40, 1000
_DISTRIBUTED = 10_000
_PARAMETERS = 4  # beyond which all of them share one panel
_BAND = "Bands are 95% Monte Carlo intervals."


@dataclass(frozen=True)
class Plot:
    """A figure that `draw` makes when asked. `kind` tells it from the measure's other figures."""

    kind: str
    caption: str
    draw: Callable[[], Any]


def plots(run: Run, view: View, choices: Choices, *, main: bool) -> list[Plot]:
    """Every figure that suits the main measure, or the one or two that best suit another.

    If the user chose the x axis or the panels, every measure gets its curves.
    """
    view = view.only(np.isfinite(view.lines["estimate"]))
    if view.lines.empty:
        return []
    if view.measure["kind"] == "distribution" and not view.averaged:
        return [_distributions(run, view)]
    if not main and len(view.lines) > 1 and view.lines["estimate"].nunique() == 1:
        return []
    found = [*_against_nominal(view), *_zipper(run, view)]
    few, note = for_figures(view, choices).comparable()
    has_parameters = "parameter" in few.axes and "parameter" not in run.axes
    if (choices.x or choices.facet) and few.along:
        trend = [*_curves(few, most=_CHOSEN_PANELS)]
    elif has_parameters and few.lines["parameter"].nunique() > _PARAMETERS:
        trend = [_by_parameter(few), *(_curves(few) if main else [])]
    elif main and few.is_scattered:
        trend = [_scatter(few), *(_curves(few) if few.has_curves else []), *_lollipop(few)]
    elif main:
        trend = [*_curves(few), *_heat_maps(few), *_nested_loop(few), *_lollipop(few)]
    elif found and not view.off.any():
        trend = []
    elif few.is_scattered:
        trend = [*_lollipop(few)] or [_scatter(few)]
    else:  # the one figure that shows every cell best
        curves = [*_curves(few, complete=True)]
        dense = curves if len(few.lines) > _LOLLIPOPS / 2 else []
        maps = [*_heat_maps(few)]
        one_map = maps if len(maps) == 1 else []
        trend = dense or [*_lollipop(few)] or curves or one_map or [*_nested_loop(few)]
    return [Plot(plot.kind, f"{plot.caption} {note}".strip(), plot.draw) for plot in trend] + found


def _curves(view: View, *, most: int = _PANELS, complete: bool = False) -> Iterator[Plot]:
    """At `most` so many panels. With `complete`, no figure unless it can show every cell."""
    if (along := view.along) is None:
        return
    others = view.other_axes
    scenario = codes(view.lines, others)
    points = view.lines[along].groupby(scenario).nunique()
    ordered = [each for each in scenario[marks.cells_in_order(view, others).index] if points[each] > 1]
    if not ordered or (complete and (len(ordered) < len(points) or len(points) > most)):
        return
    arms = view.arm.groupby(scenario).nunique()
    if len(fullest := [each for each in ordered if arms[each] == arms.max()]) >= most:
        ordered = fullest
    chosen = _spread(ordered, most)
    part = view.only(np.isin(scenario, chosen))
    caption = f"{part.heading} against {config_name(along)}. {_BAND}"
    if len(chosen) < len(points):
        caption += f" The panels are {len(chosen)} of {len(points):,} settings, spread over the design."
    yield Plot("curves", caption, partial(trends.curves, part, along))


def _scatter(view: View) -> Plot:
    names = view.axes[:_PANELS]
    which = "each axis" if names == view.axes else f"the first {len(names)} of {len(view.axes)} axes"
    caption = (
        f"{view.heading} against {which}, with a point for each cell. The design is not crossed, so "
        f"other axes vary within a panel. No Monte Carlo error exceeds {view.lines['mcse'].max():.2g}."
    )
    return Plot("scatter", caption, partial(trends.scatter, view, names))


def _by_parameter(view: View) -> Plot:
    loops = sorted((name for name in view.axes if name != "parameter"), key=lambda name: name == view.along)
    caption = f"{view.heading} of each parameter."
    if loops:
        caption += (
            f" Within one, the cells run from left to right by {', and then '.join(map(config_name, loops))}."
        )
    caption += f" No Monte Carlo error exceeds {view.lines['mcse'].max():.2g}."
    return Plot("parameters", caption, partial(trends.by_parameter, view, loops))


def _heat_maps(view: View) -> Iterator[Plot]:
    along = view.along
    others = view.other_axes
    scenario = codes(view.lines, others)
    ordered = scenario[marks.cells_in_order(view, others).index]
    if not 3 <= len(ordered) <= _HEAT_ROWS * _HEAT_MAPS:
        return
    pages = np.array_split(ordered, -(-len(ordered) // _HEAT_ROWS))
    for number, page in enumerate(pages, 1):
        part = f", part {number} of {len(pages)}" if len(pages) > 1 else ""
        caption = (
            f"{view.heading} in every cell{part}. White is where there is no cell, or the measure "
            f"does not apply. No Monte Carlo error exceeds {view.lines['mcse'].max():.2g}."
        )
        draw = partial(trends.heat_map, view, along, page)
        yield Plot("heat_map" + (f"_{number}" if part else ""), caption, draw)


def _nested_loop(view: View) -> Iterator[Plot]:
    cells = view.cell_number[marks.cells_in_order(view, view.axes).index]
    if len(cells) < 2 or (len(view.lines) <= _LOLLIPOPS and (len(cells) < 8 or len(view.axes) < 2)):
        return
    step = -(-len(cells) // _LOOP_CELLS)
    which = f"all {len(cells):,} cells" if step == 1 else f"one in {step} of the {len(cells):,} cells"
    caption = f"{view.heading} in {which}, in nested loops: the steps below give the levels. {_BAND}"
    part = view.only(np.isin(view.cell_number, cells[::step]))
    yield Plot("nested_loop", caption, partial(trends.nested_loop, part))


def _lollipop(view: View) -> Iterator[Plot]:
    if len(view.lines) <= _LOLLIPOPS:
        caption = f"{view.heading}. Solid bars are 95% Monte Carlo intervals."
        yield Plot("lollipop", caption, partial(intervals.lollipop, view))


def _against_nominal(view: View) -> Iterator[Plot]:
    if view.nominal is None or not view.measure["is_rate"]:
        return
    arms = view.arm.groupby(view.nominal).nunique()
    if 0 < len(arms) <= _BAND_PANELS and arms.max() <= _BAND_ARMS:
        caption = (
            f"{view.heading} against its nominal value, with a point for each cell. "
            "Were the true rate nominal, about 95% of points would fall in the grey band."
        )
        if view.fault == "high":
            caption += " It is an upper bound, so points left of the band are safe."
        if view.measure.get("tolerance") or view.is_bounded:
            caption += f" The target is {tables.aim(view)}."
        if view.off.any():
            caption += " Ringed points miss it by more than chance explains over all cells."
        yield Plot("nominal", caption, partial(intervals.against_nominal, view))


def _zipper(run: Run, view: View) -> Iterator[Plot]:
    """The intervals of the cell whose coverage is worst."""
    if view.measure["kind"] not in ("coverage", "interval_coverage") or view.averaged:
        return
    cell, _ = view.only(view.cell_number == view.cell_number[view.badness.idxmax()]).comparable()
    rows = replicates.rows_by_line(run, cell, _ZIPPED)
    if by_arm := {cell.arm[line]: replicates.interval_ends(view, own) for line, own in rows.items()}:
        place = f" where coverage is furthest from nominal ({cell.scope})" if view.axes else ""
        caption = (
            f"Zipper plot of up to {_ZIPPED:,} intervals behind {view.title}{place}. "
            "Dark intervals miss the true value, and should begin at the dashed line."
        )
        yield Plot("zipper", caption, partial(replicates.zipper, cell, by_arm))


def _distributions(run: Run, view: View) -> Plot:
    view, note = view.comparable()
    cells = view.cell_number[marks.cells_in_order(view, view.axes).index]
    part = view.only(np.isin(view.cell_number, _spread(cells, _PANELS)))
    (column,), wanted = view.measure["inputs"], view.measure["figure"]
    figure = "Histogram" if wanted["kind"] == "histogram" else "Empirical distribution function"
    sentences = [f"{figure} of {column}{f' ({part.scope})' if part.scope else ''}."]
    if part.lines["replicates"].max() > _DISTRIBUTED:
        sentences.append(f"It uses the first {_DISTRIBUTED:,} replicates.")
    if "quantiles" in wanted:
        sentences.append("The distribution that it should have is in grey.")
    if len(cells) > _PANELS:
        sentences.append(f"The panels are {_PANELS} of {len(cells):,} cells, spread over the design.")
    caption = " ".join([*sentences, note]).strip()
    return Plot("distribution", caption, partial(replicates.distributions, run, part, _DISTRIBUTED))


def _spread(ordered: Any, most: int) -> np.ndarray:
    """At `most` so many of the items, evenly spaced."""
    return np.asarray(ordered)[np.linspace(0, len(ordered) - 1, min(len(ordered), most)).round().astype(int)]
