"""Figures of the stored replicates themselves: zipper plots of intervals, and distributions."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from simstudy.engine.design.conditions import Condition
from simstudy.reporting.figures import _marks as marks
from simstudy.reporting.figures._marks import GREY, SMALL
from simstudy.reporting.labels import labelled
from simstudy.reporting.view import View
from simstudy.style import COLOURS, literal
from simstudy.summary.evaluate import keep_chosen
from simstudy.summary.measure import Measure
from simstudy.summary.measures import QUANTILES
from simstudy.summary.run import Run

_BINS = 25


def rows_by_line(run: Run, view: View, first: int) -> dict[int, pd.DataFrame]:
    """For each of the view's lines, the rows among the `first` so many replicates that the measure counts."""
    described = view.measure
    measure = Measure(
        name=view.name,
        kind=described["kind"],
        inputs=tuple(described["inputs"]),
        where=tuple(described.get("where", {}).items()),
        conditions=tuple(map(Condition, described.get("conditions", ()))),
    )
    keys = ["cell_id", *run.methods]
    columns = [name for name in measure.columns if name != "parameter"]
    cells = view.lines["cell_id"].unique()
    rows = run.rows(list(dict.fromkeys([*keys, *columns, "error"])), cells=cells, first=first)
    if "parameter" in rows and "parameter" in view.lines and view.lines["parameter"].notna().all():
        keys.append("parameter")
        rows = rows[rows["parameter"].isin(view.lines["parameter"])]
    rows = rows[rows["error"].isna()].dropna(subset=measure.required)
    chosen = np.ones(len(rows), bool)
    keep_chosen(
        chosen, measure, {n: (rows[n].to_numpy(), rows[n].notna().to_numpy()) for n in measure.columns}
    )
    found = dict(list(rows[chosen].groupby(labelled(rows[chosen], keys))))
    return {line: found[label] for line, label in labelled(view.lines, keys).items() if label in found}


def interval_ends(view: View, rows: pd.DataFrame) -> pd.DataFrame:
    """The ends of each row's interval, less the true value."""
    values = [rows[s].astype(float) if isinstance(s, str) else s for s in view.measure["inputs"]]
    if view.measure["kind"] == "coverage":
        level = float(view.measure.get("detail", "").removeprefix("level ") or view.measure["nominal"])
        (estimate, true, se, *df), share = values, (1 + level) / 2
        half = (special.stdtrit(df[0], share) if df else special.ndtri(share)) * se
        values = [estimate - half, estimate + half, true]
    return pd.DataFrame({"lower": values[0] - values[2], "upper": values[1] - values[2]})


def zipper(view: View, intervals: dict[str, pd.DataFrame]) -> Any:
    """Each arm's intervals, as `lower` and `upper` less the truth, ranked by how nearly they miss it.

    The plot is that of Morris, White and Crowther (2019). `view` holds the coverage of that one cell.
    """
    columns = min(len(intervals), 4)
    figure, grid = marks.in_rows(
        len(intervals), columns, (min(3.6, 9.6 / columns), 2.9), sharex=True, sharey=True
    )
    ends = np.concatenate([each.to_numpy().ravel() for each in intervals.values()])
    reach = 1.1 * np.quantile(np.abs(ends[np.isfinite(ends)]), 0.995) if np.isfinite(ends).any() else 0
    for axes, (arm, each) in zip(grid.flat, intervals.items(), strict=False):
        lower, upper = each["lower"].to_numpy(), each["upper"].to_numpy()
        misses = (lower > 0) | (upper < 0)
        with np.errstate(all="ignore"):
            order = np.lexsort([np.nan_to_num(np.abs(lower + upper) / (upper - lower)), misses])
        centile = 100 * (np.arange(len(order)) + 1) / len(order)
        lower, upper = (np.clip(end[order], -2 * reach, 2 * reach) for end in (lower, upper))
        colours = np.where(misses[order], "#8a3000", COLOURS[5])
        axes.hlines(
            centile, lower, upper, colors=colours, linewidth=min(1.5, 180 / len(order)), rasterized=True
        )
        axes.axvline(0, color="black", linewidth=0.8)
        line = view.arm.index[view.arm == arm][0]
        if view.nominal is not None:
            axes.axhline(100 * view.nominal[line], color="black", linewidth=0.8, linestyle="--")
        covered = f"coverage {view.lines['estimate'][line]:.3f}"
        axes.set_title(f"{marks.wrapped(arm, 28, 2)}\n{covered}".strip(), fontsize=9)
        axes.tick_params(labelsize=SMALL, labelbottom=True)
    grid[0, 0].set(ylim=(0, 101), xlim=(-reach or -1, reach or 1))
    figure.supxlabel("Interval, less the true value", fontsize=10)
    figure.supylabel("Centile of |error| / width", fontsize=10)
    return figure


def distributions(run: Run, view: View, first: int) -> Any:
    """A panel for each cell, with a histogram or an empirical distribution function for each arm."""
    (column,), wanted = view.measure["inputs"], view.measure["figure"]
    draw = _histograms if wanted["kind"] == "histogram" else _ecdfs
    rows, looks = rows_by_line(run, view, first), marks.looks(view)
    cells = marks.cells_in_order(view, view.axes)
    figure, grid = marks.panels_for(len(cells))
    for axes, cell in zip(figure.axes, cells.index, strict=True):
        lines = [line for line in rows if view.cell_number[line] == view.cell_number[cell]]
        by_arm = {view.arm[line]: rows[line][column].to_numpy(float) for line in lines}
        if by_arm := {arm: x[np.isfinite(x)] for arm, x in by_arm.items() if np.isfinite(x).any()}:
            draw(axes, by_arm, looks, np.array(wanted.get("quantiles", [])))
        axes.set_title(marks.wrapped(view.cell[cell], 150 // (grid.shape[1] + 1)), fontsize=SMALL + 0.5)
        axes.tick_params(labelsize=SMALL)
    figure.supxlabel(literal(column), fontsize=10)
    figure.supylabel("Density" if wanted["kind"] == "histogram" else "Share at or below", fontsize=10)
    marks.legend(figure, {arm: look | {"marker": ""} for arm, look in looks.items()})
    return figure


def _histograms(axes: Any, by_arm: dict[str, np.ndarray], looks: Any, quantiles: np.ndarray) -> None:
    edges = _bin_edges(np.concatenate([*by_arm.values()]), quantiles)
    if len(quantiles):
        expected = np.diff(np.interp(edges, quantiles, QUANTILES, left=0, right=1)) / np.diff(edges)
        axes.stairs(expected, edges, color=marks.PALE, fill=True)
    for arm, values in by_arm.items():
        density = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
        axes.stairs(density, edges, color=looks[arm]["color"], linestyle=looks[arm]["linestyle"])


def _bin_edges(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Equal bins without the far outliers. For whole numbers, such as ranks, each holds equally many."""
    low, high = _span(values, quantiles)
    if (values != values.round()).any():
        return np.histogram_bin_edges(values, _BINS, (low, high))
    count = math.ceil(high) - math.floor(low) + 1
    least = math.ceil(count / _BINS)
    width = next((each for each in range(least, min(2 * least, least + 100)) if count % each == 0), least)
    return math.floor(low) - 0.5 + width * np.arange(math.ceil(count / width) + 1.0)


def _span(values: np.ndarray, quantiles: np.ndarray) -> tuple[float, float]:
    """The range of the values and of the reference, less what lies far beyond their middle 99%."""
    low, high = np.quantile(values, [0.005, 0.995])
    reach = (high - low) / 2
    ends = [max(values.min(), low - reach), min(values.max(), high + reach), *quantiles[:1], *quantiles[-1:]]
    return min(ends), max(ends)


def _ecdfs(axes: Any, by_arm: dict[str, np.ndarray], looks: Any, quantiles: np.ndarray) -> None:
    if len(quantiles):
        axes.plot(quantiles, QUANTILES, color=GREY, linewidth=3, alpha=0.3)
    for arm, values in by_arm.items():
        steps = np.unique(np.quantile(values, np.linspace(0, 1, 501), method="inverted_cdf"))
        shares = np.searchsorted(np.sort(values), steps, "right") / len(values)
        style = {name: looks[arm][name] for name in ("color", "linestyle", "linewidth")}
        axes.step([steps[0], *steps], [0, *shares], where="post", **style)
    low, high = _span(np.concatenate([*by_arm.values()]), quantiles)
    margin = 0.03 * (high - low) or 0.5
    axes.set(xlim=(low - margin, high + margin), ylim=(-0.02, 1.02))
