"""Which arm does best. Each `view` here holds only cells that all its arms have.

`levels` are the other measures that are rates with a nominal value, such as size and coverage.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from simstudy.reporting import tables
from simstudy.reporting.findings import quoted
from simstudy.reporting.labels import codes, counted, labelled
from simstudy.reporting.view import DRAW, View

_MOST_RIVALS = 12
_FEWEST_PAIRED = 10  # cells, from which their spread can estimate the error of a difference between arms


def means(view: View) -> pd.Series:
    """Each arm's mean, the best arm first, or the highest where neither end is known to be better."""
    badness = view.badness if view.fault else -view.badness
    order = badness.groupby(view.arm, sort=False).mean().sort_values(kind="stable").index
    return view.lines["estimate"].groupby(view.arm).mean()[order]


def recommended(view: View, levels: list[View]) -> str:
    """The best arm. For power, one whose size is too large is passed over, unless every arm's is."""
    arms, missed = means(view).index, _missed(view, _sizes(levels)) if view.is_power else {}
    return next((arm for arm in arms if arm not in missed), arms[0])


def verdict(view: View, levels: list[View]) -> Iterator[str]:
    """Sentences that name the best arm, its close rivals, and any reason to doubt it."""
    ranked = means(view)
    if ranked.nunique() < 2 or (view.is_level and view.fault != "far"):  # a size is no better for being low
        return
    first, best = ranked.index[0], recommended(view, levels)
    lead = f"{'Lowest' if view.fault == 'high' else 'Highest'} {view.title}"
    if view.fault == "far":
        lead = f"{view.capitalised} nearest to {tables.aim(view)}"
    lead += f" ({view.scope})" * bool(view.scope)
    among = " among the methods that hold their level" * (best != first)
    cells = view.lines["cell_id"].nunique()
    where = f", on average over {counted(cells, 'shared cell')}" * (cells > 1)
    yield f"{lead}{among}{where}: {quoted([best])}."
    if rivals := [arm for arm in ranked.index[1:_MOST_RIVALS] if arm != best and _is_close(view, arm, best)]:
        yield f"Within Monte Carlo error of it: {quoted(rivals)}."
    if best != first:
        yield f"{quoted([first])} has more, but misses its nominal {_missed(view, _sizes(levels))[first]}."
    elif best in (missed := _missed(view, levels)):
        yield f"But {quoted([best])} misses its nominal {missed[best]} in some cells."
    elif view.is_power and not _sizes(levels):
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


def _sizes(levels: list[View]) -> list[View]:
    """The rates that must stay below their nominal value, as a test's size must."""
    return [level for level in levels if level.fault == "high"]


def _missed(view: View, levels: list[View]) -> dict[str, str]:
    """For each of the view's arms that misses a nominal level in some cell, that measure's name."""
    missed: dict[str, str] = {}
    for level in reversed(levels):
        names = [name for name in view.all_methods if name in level.all_methods]
        off = labelled(view.lines, names).isin(labelled(level.lines, names)[level.off])
        missed |= dict.fromkeys(view.arm[off], level.title)
    return missed
