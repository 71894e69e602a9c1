"""What the figures share: each arm's look, the order of cells, and labels."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd

from simstudy.engine.design.axes import config_name
from simstudy.reporting.view import View
from simstudy.style import COLOURS, LINES, MARKERS, literal, panels

GREY, PALE = "#555555", "#e4e4e4"
SMALL = 8


def looks(view: View) -> dict[str, dict[str, Any]]:
    """Each arm's colour, marker and line. The first method axis sets the colour, alike in every figure."""
    arms = view.lines.groupby(view.arm, sort=False).head(1)
    names = [name for name in view.all_methods if len(view.levels[name]) > 1]
    firsts = ranks(view, arms, names[0]) if names else np.zeros(len(arms), int)
    rest = [name for name in names[1:] if name in view.methods]
    seconds = arms.groupby(rest, sort=False, dropna=False).ngroup() if rest else np.zeros(len(arms), int)
    found = {}
    for line, first, second in zip(arms.index, firsts, seconds, strict=True):
        colour = COLOURS[first % len(COLOURS)]
        found[view.arm[line]] = {
            "color": colour,
            "marker": MARKERS[(first + first // len(COLOURS)) % len(MARKERS)],
            "markerfacecolor": "white" if second % 2 else colour,
            "linestyle": LINES[(second if rest else first) % len(LINES)],
            "markersize": 4,
            "linewidth": 1.2,
        }
    return found


def panels_for(count: int, **shared: bool) -> Any:
    """A figure with so many panels in rows, sized for curves."""
    columns = min(count, 4 if count in (4, 7, 8) or count > 9 else 3)
    return in_rows(count, columns, (5.5, 3.6) if columns == 1 else (min(3.6, 9.6 / columns), 2.5), **shared)


def in_rows(count: int, columns: int, size: tuple[float, float], **shared: bool) -> Any:
    """A figure with so many panels of this size in inches, and their grid, whose last places may be empty."""
    figure, grid = panels(-(-count // columns), columns, size=size, **shared)
    for axes in grid.flat[count:]:
        axes.remove()
    return figure, grid


def ranks(view: View, lines: pd.DataFrame, name: str) -> np.ndarray:
    """Each line's place among an axis's levels: numbers rise, and labels keep the design's order."""
    return pd.Index(view.levels[name]).get_indexer(lines[name])


def cells_in_order(view: View, axes: list[str]) -> pd.DataFrame:
    """One line for each combination of these axes, sorted as loops over them would visit it."""
    cells = view.lines.drop_duplicates(axes) if axes else view.lines.head(1)
    return cells.iloc[np.lexsort([ranks(view, cells, name) for name in reversed(axes)])] if axes else cells


def places(view: View, cells: pd.DataFrame) -> np.ndarray:
    """Each line's place among `cells`, which has one of the view's lines for each cell."""
    return pd.Index(view.cell_number[cells.index]).get_indexer(view.cell_number)


def axis_name(name: str) -> str:
    return literal(config_name(name))


def wrapped(label: str, width: int, lines: int = 4) -> str:
    return literal(textwrap.fill(label, width, max_lines=lines, placeholder=" …", break_on_hyphens=False))


def title(view: View) -> str:
    return literal(view.capitalised)


def baseline(view: View) -> float | None:
    """The value to rule a line at: the nominal one if it is constant, or a tie for a comparison."""
    if view.measure["reference"]:
        return float(view.measure["nominal"])
    return None if view.nominal is None or np.ptp(view.nominal) != 0 else float(view.nominal[0])


def rule_baseline(axes: Any, view: View) -> None:
    if (height := baseline(view)) is not None:
        axes.axhline(height, color=GREY, linewidth=0.8, zorder=1)


def scale(view: View) -> str:
    """Positive values that span orders of magnitude, as errors do, get a logarithmic scale."""
    low, high = view.lines["estimate"].min(), view.lines["estimate"].max()
    return "log" if not view.measure["is_rate"] and view.nominal is None and 0 < low < high / 50 else "linear"


def legend(figure: Any, styles: dict[str, dict[str, Any]]) -> None:
    from matplotlib.lines import Line2D

    if len(styles) > 1:
        labels = [wrapped(arm, 40, 2) for arm in styles]
        fitting = int(figure.get_figwidth() / (0.75 + 0.075 * min(40, max(map(len, styles)))))
        rows = -(-len(styles) // max(fitting, 1))
        handles = [Line2D([], [], **style) for style in styles.values()]
        options = {"frameon": False, "fontsize": 9, "handlelength": 3, "columnspacing": 1.4}
        figure.legend(handles, labels, loc="outside upper center", ncols=-(-len(styles) // rows), **options)
        figure.set_figheight(figure.get_figheight() + 0.2 * rows)
