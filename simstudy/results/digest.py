"""Tables of text for one measure: every value, or each arm's average beside its worst cell."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name
from simstudy.results.view import View, labelled


def formatted(line: Any, *, rate: bool = False, interval: bool = True) -> str:
    """`estimate (MCSE) [lower, upper]`, with the decimals that the Monte Carlo error supports."""
    trials = line.replicates if rate else None
    text, style = with_error(line.estimate, line.mcse, trials), _style(line.estimate, line.mcse, trials)
    return (
        f"{text} [{line.lower:{style}}, {line.upper:{style}}]"
        if interval and math.isfinite(line.mcse)
        else text
    )


def with_error(estimate: float, error: float, trials: int | None = None) -> str:
    style = _style(estimate, error, trials)
    return f"{estimate:{style}}" + (
        f" ({error:{style.replace('.3e', '.1e')}})" if math.isfinite(error) else ""
    )


def _style(estimate: float, error: float, trials: int | None) -> str:
    if trials:  # the same decimals for all rates of one sample size
        return f"z.{max(3, math.ceil(math.log10(trials) / 2 + 1.3))}f"
    if not (0 < error < math.inf and math.isfinite(estimate)):
        return "z.4g"
    decimals = 1 - math.floor(math.log10(max(error, abs(estimate) * 1e-6)))
    return f"z.{max(decimals, 0)}f" if -6 < decimals < 8 else "z.3e"


def every_value(view: View, *, interval: bool = False) -> pd.DataFrame:
    """A row for each cell and a column for each arm."""
    lines, rate = view.lines, view.measure["is_rate"]
    values = lines[["estimate", "mcse", "lower", "upper", "replicates"]].itertuples(index=False)
    texts = [formatted(line, rate=rate, interval=interval) for line in values]
    (row, cells), (column, arms) = pd.factorize(lines["cell_id"]), pd.factorize(view.arm)
    body = np.full((len(cells), len(arms)), "", object)
    body[row, column] = [text + " *" * bool(off) for text, off in zip(texts, view.off, strict=True)]
    design = lines.drop_duplicates("cell_id")[view.axes].astype(object).map(shown).rename(columns=config_name)
    results = pd.DataFrame(body, columns=[arm or view.name for arm in arms])
    return pd.concat([design.reset_index(drop=True), results], axis=1)


def by_arm(view: View, most: int | None = None) -> pd.DataFrame:
    """A row for each arm: its mean over cells and its worst cell, or both extremes if either may be worst.

    Of more than `most` arms, those with the most extreme cells are kept.
    """
    badness = view.badness.groupby(view.arm, sort=False)
    worst, best = badness.idxmax(), badness.idxmin()
    means = view.lines["estimate"].groupby(view.arm, sort=False).agg(["mean", "size"])
    off = pd.Series(view.off).groupby(view.arm, sort=False).sum()
    extreme, style = _most_extreme(view, off)[:most], ".4f" if view.measure["is_rate"] else "z.3g"
    cell, rows = labelled(view.lines, view.axes, bare=view.cell.str.len().max() > 45), []
    for arm in worst.index[worst.index.isin(extreme)]:
        row = {"": arm, "cells": f"{means['size'][arm]:,}", "mean": f"{means['mean'][arm]:{style}}"}
        if view.nominal is not None:
            row["off"] = f"{off[arm]:,}"
        if view.fault:
            row |= {"worst": value(view, worst[arm]), "at": cell[worst[arm]]}
        else:
            row |= {"lowest": value(view, best[arm]), "highest": value(view, worst[arm])}
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def by_measure(views: Sequence[View]) -> pd.DataFrame:
    """A row for each measure's worst cell, or two for its extremes if either may be worst."""
    rows = []
    for view in views:
        worst, off = view.badness.idxmax(), "" if view.nominal is None else f"{view.off.sum():,}"
        ends = {"worst": worst} if view.fault else {"lowest": view.badness.idxmin(), "highest": worst}
        if len(view.lines) > 1 and view.lines["estimate"].nunique() == 1:
            rows.append([view.name, off, "always", value(view, view.lines["replicates"].idxmin()), ""])
            continue
        for i, (end, line) in enumerate(ends.items()):
            name = "" if i else view.name
            rows.append([name, off, end, value(view, line), place(view, line)])
    table = pd.DataFrame(rows, columns=["", "off", " ", "value", "at"])
    return table.loc[:, (table != "").any()]


def place(view: View, line: int) -> str:
    """A line's arm and cell in words."""
    return "; ".join(filter(None, [view.arm[line], ", ".join(filter(None, [view.cell[line], view.scope]))]))


def _most_extreme(view: View, off: pd.Series) -> list[str]:
    """The arms, worst first. Where neither end is known to be worse, the two ends take turns."""
    ordered = view.arm[view.badness.sort_values(ascending=False, kind="stable").index].to_numpy()
    if not view.fault:
        ordered = np.column_stack([ordered, ordered[::-1]]).ravel()
    return sorted(pd.unique(ordered), key=lambda arm: off[arm] == 0)


def value(view: View, line: int) -> str:
    return formatted(view.lines.loc[line], rate=view.measure["is_rate"])


def aim(view: View) -> str:
    """The nominal value in words, such as `at most alpha`."""
    if view.nominal is None:
        return ""
    bound = {"high": "at most ", "low": "at least ", "far": ""}[str(view.fault)]
    return bound + shown(view.measure["nominal"])


def counted(number: float, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"
