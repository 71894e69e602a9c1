"""Figures that set estimates beside their Monte Carlo error: lollipops and nominal bands."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from simstudy.data.cells import shown
from simstudy.reporting.figures import _marks as marks
from simstudy.reporting.figures._marks import GREY, PALE, SMALL
from simstudy.reporting.view import View
from simstudy.style import literal, panels


def lollipop(view: View) -> Any:
    """A row for each cell and arm: a stem from the nominal value to the estimate, and its 95% interval."""
    cells, looks = marks.cells_in_order(view, view.axes), marks.looks(view)
    arm = pd.Index(looks).get_indexer(view.arm)
    y = marks.places(view, cells) * (len(looks) + 1) + arm
    figure, ((axes,),) = panels(size=(7.0, 1.1 + (0.14 if view.axes else 0.28) * (y.max() + 1)))
    root = marks.baseline(view) or 0.0
    for i, look in enumerate(looks.values()):
        lines, at = view.lines[arm == i], y[arm == i]
        roots = root if view.nominal is None else view.nominal[arm == i]
        axes.hlines(at, roots, lines["estimate"], color=look["color"], linewidth=0.6, linestyle=":")
        axes.hlines(at, lines["lower"], lines["upper"], color=look["color"], linewidth=1.6)
        axes.plot(lines["estimate"], at, **look | {"linestyle": "none", "markersize": 5})
    if view.nominal is None or marks.baseline(view) is not None:
        axes.axvline(root, color=GREY, linewidth=0.8, zorder=1)
    if view.axes:
        middles = np.arange(len(cells)) * (len(looks) + 1) + (len(looks) - 1) / 2
        axes.set_yticks(
            middles, [marks.wrapped(label, 44, 2) for label in view.cell[cells.index]], fontsize=SMALL
        )
        axes.set_yticks(middles[:-1] + (len(looks) + 1) / 2, minor=True)
        axes.grid(axis="y", which="minor", color=PALE, linewidth=0.5)
        marks.legend(figure, {name: look | {"linestyle": "-"} for name, look in looks.items()})
    else:
        axes.set_yticks(range(len(looks)), [marks.wrapped(name, 44, 2) for name in looks])
    axes.tick_params(axis="y", which="both", length=0)
    axes.set(ylim=(y.max() + 1, -1), xlabel=marks.title(view))
    return figure


def against_nominal(view: View) -> Any:
    """A point for each cell's rate, over the band that holds 95% of rates whose true value is nominal."""
    assert view.nominal is not None
    levels = np.unique(view.nominal[~np.isnan(view.nominal)])
    parts = [view.only(view.nominal == level) for level in levels]
    most = max(part.arm.nunique() for part in parts)
    columns = min(len(levels), 3)
    size = (6.5 if columns == 1 else 9.6 / columns, 1.1 + 0.34 * most)
    figure, grid = marks.in_rows(len(levels), columns, size)
    for axes, level, part in zip(grid.flat, levels, parts, strict=False):
        looks, off = marks.looks(part), view.off[view.nominal == level]
        for y, (arm, look) in enumerate(looks.items()):
            own = (part.arm == arm).to_numpy()
            _strip(axes, y, part.lines[own], off[own], level, look | {"rasterized": len(view.lines) > 2000})
        axes.axvline(level, color="black", linewidth=0.8)
        axes.set_yticks(range(len(looks)), [marks.wrapped(arm, 24, 2) for arm in looks], fontsize=9)
        axes.set(ylim=(len(looks) - 0.5, -0.5), xlabel=marks.title(view))
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=8 if columns == 1 else 4)
        name = view.measure["nominal"] if isinstance(view.measure["nominal"], str) else "nominal"
        axes.set_title(literal(f"{'α' if name == 'alpha' else name} = {shown(level)}"), fontsize=10)
    return figure


def _strip(
    axes: Any, y: int, lines: pd.DataFrame, off: np.ndarray, level: float, look: dict[str, Any]
) -> None:
    """One arm's cells, spread about the height y, each over the band for its own number of replicates."""
    rates, counts = lines["estimate"].to_numpy(), lines["replicates"].to_numpy()
    edges = np.linspace(y - 0.42, y + 0.42, len(rates) + 1)
    at = (edges[:-1] + edges[1:]) / 2
    if np.ptp(counts) == 0:
        edges, counts = edges[[0, -1]], counts[:1]
    band = _chance_band(level, counts).repeat(2, axis=1)
    axes.fill_betweenx(edges.repeat(2)[1:-1], *band, color=PALE, linewidth=0)
    size = 4.5 if len(rates) < 20 else 2.5
    dots = look | {"linestyle": "none", "markersize": size, "markeredgewidth": 0.6}
    axes.plot(rates, at, **dots, clip_on=False)
    ring = {"marker": "o", "markersize": size + 4.5, "markerfacecolor": "none", "color": "black"}
    axes.plot(rates[off], at[off], **dots | ring)


def _chance_band(rate: float, counts: np.ndarray) -> np.ndarray:
    """The 2.5% and 97.5% points of a binomial proportion, shape (2, cells)."""
    return np.ceil([special.bdtrik(tail, counts, rate) for tail in (0.025, 0.975)]) / counts
