"""Figures of how a measure moves over the design: curves, scatter plots, heat maps and nested loops."""

import math
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name
from simstudy.reporting.figures import _marks as marks
from simstudy.reporting.figures._marks import GREY, PALE, SMALL
from simstudy.reporting.labels import is_numeric, labelled
from simstudy.reporting.view import View
from simstudy.style import literal, panels
from simstudy.summary.grouping import codes

_OVERLAID = 150  # values, beyond which a nested-loop plot gives each arm a row
_ANNOTATED, _VECTOR_POINTS, _NAMED = 240, 2000, 60


def curves(view: View, along: str) -> Any:
    """A panel for each combination of the other axes, and a curve with its 95% band for each arm."""
    others = view.other_axes
    scenario, firsts = codes(view.lines, others), marks.cells_in_order(view, others)
    figure, grid = marks.panels_for(len(firsts), sharey=True)
    looks = marks.looks(view)
    numeric = is_numeric(view.lines[along])
    position = view.lines[along] if numeric else marks.ranks(view, view.lines, along)
    opacity = 0.18 if len(looks) < 5 else 0.09
    _fix_heights(grid[0, 0], view)
    # Where the innermost axis has a level for each row, let it run down the columns.
    down = grid.size == len(firsts) and others and firsts[others[-1]].nunique() == len(grid)
    for axes, (first, label) in zip(
        (grid.T if down else grid).flat, labelled(firsts, others).items(), strict=False
    ):
        lines = view.lines.assign(_x=position)[scenario == scenario[first]].sort_values("_x")
        for arm, curve in lines.groupby(view.arm, sort=False):
            x, colour = curve["_x"].to_numpy(), looks[arm]["color"]
            axes.fill_between(x, curve["lower"], curve["upper"], color=colour, alpha=opacity, linewidth=0)
            axes.plot(x, curve["estimate"].to_numpy(), **looks[arm], markevery=-(-len(x) // 12))
        marks.rule_baseline(axes, view)
        axes.set_title(
            marks.wrapped(label, int(13 * figure.get_figwidth() / grid.shape[1])), fontsize=SMALL + 0.5
        )
        axes.grid(axis="y", color=PALE, linewidth=0.5)
        if numeric:
            _ticks_at(axes, lines[along].dropna().unique())
        else:
            names = [marks.wrapped(shown(level), 20, 1) for level in lines[along].unique()]
            axes.set_xticks(lines["_x"].unique(), names, fontsize=SMALL, rotation=45, ha="right")
    logarithmic = all(axes.get_xscale() == "log" for axes in figure.axes)
    figure.supxlabel(marks.axis_name(along) + (" (log scale)" if logarithmic else ""), fontsize=10)
    figure.supylabel(marks.title(view), fontsize=10)
    marks.legend(figure, looks)
    return figure


def _fix_heights(axes: Any, view: View) -> None:
    """Set the y axis that the panels share, before they are filled. Each band would otherwise rescale all."""
    heights, line = view.lines[["estimate", "lower", "upper"]].to_numpy().ravel(), marks.baseline(view)
    heights = np.append(heights[np.isfinite(heights)], [] if line is None else line)
    if view.measure["is_rate"] and np.ptp(view.lines["estimate"]) > 0.5:
        axes.set_ylim(-0.03, 1.03)
    elif marks.scale(view) == "log":
        axes.set(yscale="log", ylim=(heights[heights > 0].min() / 1.2, heights.max() * 1.2))
    else:
        margin = 0.05 * (np.ptp(heights) or abs(heights[0]) or 1)
        axes.set_ylim(heights.min() - margin, heights.max() + margin)


def scatter(view: View, names: list[str]) -> Any:
    """A panel for each of these axes, with a point for each cell and arm."""
    figure, grid = marks.panels_for(len(names), sharey=True)
    looks = marks.looks(view)
    dots = {"linestyle": "none", "markersize": 4 if len(view.lines) < 300 else 2}
    for axes, name in zip(figure.axes, names, strict=True):
        if is_numeric(view.lines[name]):
            x = view.lines[name].to_numpy(float)
        else:
            x, levels = pd.factorize(view.lines[name], use_na_sentinel=False)
            labels = [marks.wrapped(shown(level), 20, 1) for level in levels]
            step = -(-len(levels) // 12)
            axes.set_xticks(range(0, len(levels), step), labels[::step], rotation=45, ha="right")
        for arm, look in looks.items():
            own = (view.arm == arm).to_numpy()
            axes.plot(x[own], view.lines["estimate"][own], **look | dots, rasterized=len(x) > _VECTOR_POINTS)
        marks.rule_baseline(axes, view)
        axes.grid(axis="y", color=PALE, linewidth=0.5)
        axes.tick_params(labelsize=SMALL)
        axes.set_xlabel(marks.axis_name(name))
    grid[0, 0].set_yscale(marks.scale(view))
    figure.supylabel(marks.title(view), fontsize=10)
    marks.legend(figure, {arm: look | {"linestyle": "none"} for arm, look in looks.items()})
    return figure


def by_parameter(view: View, loops: list[str]) -> Any:
    """One panel with a strip for each parameter, in which the cells follow in `loops` over these axes."""
    parameter, names = pd.factorize(view.lines["parameter"])
    cell, firsts = codes(view.lines, loops), marks.cells_in_order(view, loops)
    place = pd.Index(cell[firsts.index]).get_indexer(cell)
    x = parameter + 0.8 * ((place + 0.5) / len(firsts) - 0.5)
    curve = codes(view.lines, ["parameter", *loops[:-1]])
    figure, ((axes,),) = panels(size=(min(9.6, 3 + 0.5 * len(names)), 3.6))
    looks = marks.looks(view)
    for arm, look in looks.items():
        own = np.flatnonzero(view.arm == arm)
        own = own[np.argsort(x[own])]
        points = np.array([x[own], view.lines["estimate"].to_numpy()[own]])
        ends = np.flatnonzero(np.diff(curve[own])) + 1
        is_dense = len(own) > _OVERLAID and len(own) > 2 * len(ends)  # so lines alone read better
        style = {"marker": "", "linewidth": 0.9} if is_dense else {"markersize": 3}
        axes.plot(*np.insert(points, ends, np.nan, axis=1), **look | style)
    marks.rule_baseline(axes, view)
    _name_strips(axes, names)
    axes.set(xlim=(-0.5, len(names) - 0.5), yscale=marks.scale(view), ylabel=marks.title(view))
    marks.legend(figure, looks)
    return figure


def _name_strips(axes: Any, names: pd.Index) -> None:
    """Write names along the x axis as plain text, since so many ticks would double the time to draw."""
    places, below = range(0, len(names), -(-len(names) // _NAMED)), axes.get_xaxis_transform()
    labels = [marks.wrapped(shown(names[place]), 24, 1) for place in places]
    longest = max(labels, key=len)
    style = {"transform": below, "fontsize": 7, "rotation": 90, "ha": "center", "va": "top"}
    for place, label in zip(places, labels, strict=True):
        axes.text(place, -0.015, label, in_layout=label == longest, **style)
    axes.vlines(np.array(places) - 0.5, 0, 1, PALE, linewidth=0.5, transform=below, zorder=0)
    axes.set_xticks([])


def _ticks_at(axes: Any, levels: np.ndarray) -> None:
    """Mark the levels that were run, on a logarithmic scale if that spreads them more evenly."""
    spread = levels.astype(float)
    if len(levels) > 2 and levels[0] > 0:
        logs = np.log(spread)
        if np.diff(logs).max() / np.ptp(logs) < np.diff(spread).max() / np.ptp(spread):
            axes.set_xscale("log")
            spread = logs
    axes.tick_params(labelsize=SMALL)
    if len(levels) > 12 and axes.get_xscale() == "linear":
        return  # round numbers read better than a choice among so many
    kept = [0]
    for i in range(1, len(levels)):
        if spread[i] - spread[kept[-1]] > np.ptp(spread) / 7.5:
            kept.append(i)
    axes.set_xticks(levels[kept], [f"{level:.6g}" for level in levels[kept]])
    axes.minorticks_off()


def heat_map(view: View, along: str | None, page: np.ndarray) -> Any:
    """A block for each arm, a column for each level of `along`, and a row for each setting of the other axes.

    `page` lists the settings to draw, as `codes` numbers them.
    """
    others = view.other_axes
    scenario = codes(view.lines, others)
    firsts = view.lines.iloc[np.unique(scenario, return_index=True)[1][page]]
    row = pd.Index(page).get_indexer(scenario)
    rank = marks.ranks(view, view.lines, along) if along else np.zeros(len(row), int)
    used, column = np.unique(rank, return_inverse=True)
    levels = np.asarray(view.levels[along])[used] if along else used
    block, arms = pd.factorize(view.arm)
    step = len(levels) + 1  # an empty column parts the blocks
    image = np.full((len(page) + 1, len(arms) * step - 1), np.nan)  # the last row takes those of other pages
    image[row, block * step + column] = view.lines["estimate"]
    image = image[:-1]

    header, *labels = _aligned(firsts[others])
    annotated = len(row) <= _ANNOTATED and image.shape[1] <= 24
    width = (
        min(8.0, max(1.2 * len(arms), (0.4 if annotated else 0.2) * image.shape[1])) + 0.06 * len(header) + 1
    )
    figure, ((axes,),) = panels(size=(width, 1.5 + len(firsts) * (0.22 if annotated else 0.125)))
    limits = {"vmin": view.lines["estimate"].min(), "vmax": view.lines["estimate"].max()}
    if view.measure["is_rate"] and limits["vmax"] - limits["vmin"] > 0.5:
        limits = {"vmin": 0, "vmax": 1}
    drawn = axes.imshow(image, "viridis", marks.scale(view), aspect="auto", interpolation="nearest", **limits)
    if annotated:
        shades, style = drawn.norm(image), _number_style(view)
        for i, j in np.argwhere(np.isfinite(image)):
            ink, number = "black" if shades[i, j] > 0.55 else "white", format(image[i, j], style)
            axes.text(j, i, number, ha="center", va="center", fontsize=7, color=ink, in_layout=False)
    axes.set_yticks([-1, *range(len(labels))], [header, *labels], family="monospace", fontsize=7)
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.set_ylim(len(labels) - 0.5, -1)
    marked = range(0, len(levels) if along else 0, -(-image.shape[1] // 64))
    ticks = [i * step + j for i in range(len(arms)) for j in marked]
    axes.set_xticks(ticks, [shown(levels[j]) for j in marked] * len(arms), fontsize=7, rotation=90)
    axes.set_xlabel(marks.axis_name(along or ""))
    for i, arm in enumerate(arms):
        middle = i * step + (len(levels) - 1) / 2
        title = _block_title(arm, max(11, 100 // len(arms)))
        axes.text(middle, -1, title, ha="center", va="bottom", fontsize=SMALL)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    bar = figure.colorbar(drawn, shrink=min(1, 3 / figure.get_figheight()), fraction=0.04, pad=0.02)
    bar.set_label(marks.title(view))
    return figure


def _number_style(view: View) -> str:
    """A format short enough for a heat map's cell: the decimals that give the largest value two digits."""
    largest = view.lines["estimate"].abs().max()
    if view.measure["is_rate"]:
        return ".2f" if largest > 0.2 else ".3f"
    if marks.scale(view) == "log" or not 0.001 < largest < 10_000:
        return "z.2g"
    return f"z.{max(0, 1 - math.floor(math.log10(largest)))}f"


def _block_title(arm: str, width: int) -> str:
    """Wrap at underscores too, sooner than in the middle of a word."""
    return marks.wrapped(arm.replace("_", "_ "), width + arm.count("_")).replace("_ ", "_")


def _aligned(levels: pd.DataFrame) -> list[str]:
    """A header and rows of equal length, which a fixed-width font sets in columns."""
    columns = [[config_name(name), *map(shown, levels[name])] for name in levels]
    columns = [
        [text if len(text) < 32 else f"{text[:20]}…{text[-10:]}" for text in column] for column in columns
    ]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    rows = ["  ".join(column[i] for column in padded) for i in range(len(levels) + 1)]
    return [literal(row).replace(" ", "\N{NO-BREAK SPACE}") for row in rows]


def nested_loop(view: View) -> Any:
    """Every cell along one axis, above steps that show its levels (Rücker and Schwarzer, 2014)."""
    along = view.along
    loops = sorted(view.axes, key=lambda name: name == along)
    cells, looks = marks.cells_in_order(view, loops), marks.looks(view)
    place = marks.places(view, cells)
    apart = len(looks) > 1 and (len(view.lines) > _OVERLAID or len(looks) > 6)
    heights = [*([max(0.85, 3 / len(looks))] * len(looks) if apart else [2.8]), 0.42 * len(loops)]
    figure, grid = panels(
        len(heights), size=(9.6, (sum(heights) + 0.6) / len(heights)), height_ratios=heights
    )
    *rows, below = grid[:, 0]
    edges = np.arange(len(cells) + 1)
    restarts = np.flatnonzero(np.diff(codes(cells, loops[:-1]))) + 1
    for i, (arm, look) in enumerate(looks.items()):
        axes, own = rows[i if apart else 0], (view.arm == arm).to_numpy()
        values = np.full((len(cells), 3), np.nan)
        values[place[own]] = view.lines.loc[own, ["estimate", "lower", "upper"]]
        x, (estimate, lower, upper) = edges.repeat(2)[1:-1], values.repeat(2, axis=0).T
        if apart:  # lift the pen where the innermost loop starts again
            x, estimate, lower, upper = np.insert([x, estimate, lower, upper], 2 * restarts, np.nan, axis=1)
        axes.fill_between(x, lower, upper, color=look["color"], alpha=0.2, linewidth=0)
        axes.plot(
            x, estimate, color=look["color"], linestyle="-" if apart else look["linestyle"], linewidth=0.9
        )
        if apart:
            axes.text(1.01, 0.5, marks.wrapped(arm, 18), transform=axes.transAxes, fontsize=9, va="center")
        else:
            axes.plot(edges[:-1] + 0.5, values[:, 0], **look | {"linestyle": "none", "markersize": 3})
    for axes in rows:
        axes.sharey(rows[0])
        axes.set(xlim=(0, len(cells)), xticks=[])
        axes.tick_params(labelsize=SMALL)
        marks.rule_baseline(axes, view)
    rows[0].set_yscale(marks.scale(view))
    if apart:
        figure.supylabel(marks.title(view), y=1 - sum(heights[:-1]) / sum(heights) / 2, fontsize=10)
    else:
        rows[0].set_ylabel(marks.title(view))
        marks.legend(figure, looks)
    _loop_steps(below, view, cells, loops)
    return figure


def _loop_steps(axes: Any, view: View, cells: pd.DataFrame, loops: list[str]) -> None:
    for depth, name in enumerate(loops):
        _, firsts, rank = np.unique(marks.ranks(view, cells, name), return_index=True, return_inverse=True)
        steps = 0.4 * rank / max(rank.max(), 1) - depth
        axes.step(np.arange(len(steps) + 1), [*steps, steps[-1]], where="post", color=GREY, linewidth=0.7)
        levels = ", ".join(shown(level) or "none" for level in cells[name].iloc[firsts])
        axes.text(0, 0.54 - depth, marks.wrapped(f"{config_name(name)}: {levels}", 130, 1), fontsize=SMALL)
    axes.set(xlim=(0, len(cells)), ylim=(0.95 - len(loops), 0.85))
    axes.set_axis_off()
