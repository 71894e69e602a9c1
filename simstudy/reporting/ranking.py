"""Which arm does best. Each `view` here holds only cells that all its arms have.

`levels` are the other measures that are rates with a nominal value, such as size and coverage.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from simstudy.errors import counted
from simstudy.reporting import tables
from simstudy.reporting.labels import labelled, quoted
from simstudy.reporting.selection import average
from simstudy.reporting.view import DRAW, View
from simstudy.summary.grouping import codes

_MOST_RIVALS = 12
_FEWEST_PAIRED = 10  # cells, from which their spread can estimate the error of a difference between arms


def means(view: View) -> pd.Series:
    """Each arm's mean, the best arm first, or the highest where neither end is known to be better."""
    badness = view.badness if view.fault else -view.badness
    order = badness.groupby(view.arm, sort=False).mean().sort_values(kind="stable").index
    return view.lines["estimate"].groupby(view.arm).mean()[order]


def recommended(view: View, levels: list[View]) -> str:
    """The best arm. One that is `disqualified` is passed over, unless every arm is."""
    arms, out = means(view).index, disqualified(view, levels)
    return next((arm for arm in arms if arm not in out), arms[0])


def disqualified(view: View, levels: list[View]) -> dict[str, str]:
    """The arms that break a bound of the study's, or buy power with too large a size, and which measure."""
    limits = [level for level in levels if level.is_bounded or (level.is_size and _needs_size(view))]
    return _missed(view, limits, only_bounds=True)


def verdict(view: View, levels: list[View]) -> Iterator[str]:
    """Sentences that name the best arm, its close rivals, and any reason to doubt it."""
    ranked = means(view)
    # A size is no better for being low.
    is_limit = view.is_level and view.fault != "far" and not view.is_power
    if ranked.nunique() < 2 or is_limit or view.measure["kind"] == "distribution":
        return
    first, best = ranked.index[0], recommended(view, levels)
    lead = f"{'Lowest' if view.fault == 'high' else 'Highest'} {view.title}"
    if view.fault == "far":
        lead = f"{view.capitalised} nearest to {tables.aim(view)}"
    if view.scope:
        lead += f" ({view.scope})"
    out = disqualified(view, levels)
    among = " among the methods that hold their level" if best != first else ""
    cells = view.lines["cell_id"].nunique()
    where = f", on average over {counted(cells, 'shared cell')}" if cells > 1 else ""
    yield f"{lead}{among}{where}: {quoted([best])}."
    others = [arm for arm in ranked.index[:_MOST_RIVALS] if arm != best and (arm not in out or best in out)]
    if rivals := [arm for arm in others if _is_close(view, arm, best)]:
        yield f"Within Monte Carlo error of it: {quoted(rivals)}."
    if best != first:
        ahead = "has more" if view.is_power else "does better"
        yield f"{quoted([first])} {ahead}, but misses its nominal {out[first]}."
    elif best in (missed := _missed(view, levels)) and view.measure["kind"] != "size_adjusted_power":
        yield f"But {quoted([best])} misses its nominal {missed[best]} in some cells."
    elif _needs_size(view) and not any(level.is_size or level.fault == "high" for level in levels):
        yield "That takes no account of the methods' sizes."


def _is_close(view: View, arm: str, best: str) -> bool:
    """Whether two arms' means differ by at most two Monte Carlo errors.

    The arms see the same data, so adding their variances overstates the error. So does the spread of their
    differences over the cells, part of which is real. The smaller of the two is used.
    """
    # Noise alone puts an imprecise arm further from the nominal value, which says nothing against it.
    if view.fault == "far" and not view.off[view.arm == arm].any():
        return True
    if DRAW in view.averaged:  # most of the error is then between draws, and cancels in a difference
        return False
    pair = view.only(view.arm.isin([arm, best]))
    scores = pair.badness if view.fault == "far" else pair.lines["estimate"]
    by_cell = scores.groupby([pair.lines["cell_id"], codes(pair.lines, view.methods)]).mean().unstack()
    error = np.linalg.norm(pair.errors_of_means(view.methods))
    if len(by_cell) >= _FEWEST_PAIRED:
        error = min(error, (by_cell[0] - by_cell[1]).sem())
    first, second = scores.groupby(codes(pair.lines, view.methods)).mean()
    return math.isclose(first, second, abs_tol=2 * error)  # its relative tolerance allows for rounding


def _needs_size(view: View) -> bool:
    """Whether it is a power that too large a size would flatter."""
    return view.is_power and view.measure["kind"] != "size_adjusted_power"


def _missed(view: View, levels: list[View], *, only_bounds: bool = False) -> dict[str, str]:
    """For each of the view's arms that misses a level, in some cell or on average, that measure's name.

    With `only_bounds`, a size that is below its band of tolerance does not count.
    """
    missed: dict[str, str] = {}
    for level in reversed(levels):
        names = [name for name in view.all_methods if name in level.all_methods]
        for tested, off in ((level, level.off), missed_on_average(level)):
            if only_bounds and not level.is_bounded:
                off = off & (tested.lines["estimate"] > tested.nominal)
            if off.any():
                is_off = labelled(view.lines, names).isin(labelled(tested.lines[off], names))
                missed |= dict.fromkeys(view.arm[is_off], level.title)
    return missed


def missed_on_average(level: View) -> tuple[View, np.ndarray]:
    """Each arm's mean over the cells, and whether it misses. At 1%, this adds few false alarms."""
    means = average(level, level.axes)
    return means, means.misses(0.01)
