"""Tables of text: every value of some measures, or each arm's average beside its worst cell."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name
from simstudy.errors import InputError
from simstudy.reporting.labels import labelled, varying
from simstudy.reporting.view import FAILED, View
from simstudy.summary.grouping import codes
from simstudy.summary.measure import TARGETS

_MOST_ENTRIES = 20_000_000
_ROUNDING = 1e-13  # an error below this share of its estimate is only rounding
_TEXT = "(text)"  # a column that no axis can be named after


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
    """`estimate (MCSE)`. Give a rate's number of `trials`."""
    style = _style(estimate, error, trials)
    error = 0 if error < _ROUNDING * abs(estimate) else error
    return f"{estimate:{style}}" + (
        f" ({error:{style.replace('.3e', '.1e')}})" if math.isfinite(error) else ""
    )


def _style(estimate: float, error: float, trials: int | None) -> str:
    if trials:  # the same decimals for all rates of one sample size
        return f"z.{max(3, math.ceil(math.log10(trials) / 2 + 1.3))}f"
    if not _ROUNDING * abs(estimate) < error < math.inf:
        return "z.4g"
    decimals = 1 - math.floor(math.log10(max(error, abs(estimate) * 1e-6)))
    return f"z.{max(decimals, 0)}f" if -6 < decimals < 8 else "z.3e"


def every_value(
    views: Sequence[View],
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    *,
    interval: bool = False,
    numbers: bool = False,
    grouped: bool = False,
) -> pd.DataFrame:
    """Lay out all values of these measures, and beside them the number that `failed` if any did.

    `rows` and `columns` name axes, methods and `measure`. Given only `rows`, all else goes across; otherwise
    all else goes down. Given neither, there is a row for each cell and a column for each measure and arm.
    Entries are text, `estimate (MCSE)`. With `numbers` they are unrounded, and errors get their own columns.
    With `grouped`, columns that run over several axes get two rows of names: the first axis, and the others.
    Measures go by their labels, or with `numbers` by name. `attrs["labels"]` counts the columns of levels.
    """
    keys = list(dict.fromkeys(name for view in views for name in (*view.all_axes, *view.all_methods)))
    lines = pd.concat([_texts(view, interval, not numbers) for view in views], ignore_index=True).reindex(
        columns=[*keys, "measure", _TEXT, "estimate", "mcse", FAILED]
    )
    arms = [name for name in keys if any(name in view.all_methods for view in views)]
    if lines[FAILED].any():
        failed = lines.drop_duplicates(keys)
        counts = {_TEXT: failed[FAILED].map("{:,}".format), "estimate": failed[FAILED], "mcse": np.nan}
        lines = pd.concat([lines, failed.assign(measure="failed", **counts)], ignore_index=True)
    rest = [name for name in varying(lines, ["measure", *keys]) if name not in (*rows, *columns)]
    if not rows and not columns:
        columns = [name for name in rest if name == "measure" or name in arms]
    if rows and not columns:
        columns = rest
    elif "measure" in rest and "measure" not in columns:
        columns = ["measure", *columns]
    rows = [*(name for name in rest if name not in columns), *rows]
    (row, down), (column, across) = _in_order(lines, rows), _in_order(lines, columns)
    if len(down) * len(across) > _MOST_ENTRIES:
        raise InputError(f"a table of {len(down):,} rows and {len(across):,} columns is too large")
    only_head = lines["measure"][0] if len(views) == 1 else "value"
    heads = labelled(across, columns, bare=True).replace("", only_head)
    if numbers:
        body = np.full((len(down), len(across), 2), np.nan)
        body[row, column] = lines[["estimate", "mcse"]]
        names = [name for head in heads for name in (head, f"{head} (MCSE)")]
        values = pd.DataFrame(body.reshape(len(down), -1), columns=names).dropna(axis=1, how="all")
    else:
        body = np.full((len(down), len(across)), "", object)
        body[row, column] = lines[_TEXT]
        down, values = down.astype(object).map(shown), pd.DataFrame(body, columns=heads.tolist())
    table = pd.concat([down.rename(columns=config_name), values], axis=1)
    if grouped and len(columns) > 1:
        upper, lower = (labelled(across, names, bare=True) for names in (columns[:1], columns[1:]))
        table.columns = [[""] * down.shape[1] + [*upper], [*table.columns[: down.shape[1]], *lower]]
    table.attrs["labels"] = down.shape[1]
    return table


def _texts(view: View, interval: bool, worded: bool) -> pd.DataFrame:
    values = view.lines[["estimate", "mcse", "lower", "upper", "replicates"]].itertuples(index=False)
    texts = [formatted(line, rate=view.measure["is_rate"], interval=interval) for line in values]
    texts = [f"{text} *" if off else text for text, off in zip(texts, view.off, strict=True)]
    lines = view.with_lost(view.lines.assign(**{_TEXT: texts})).fillna({_TEXT: ""})
    return lines.assign(measure=view.title) if worded else lines


def _in_order(lines: pd.DataFrame, names: Sequence[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Sort the combinations of some columns as nested loops would. Return each line's place, and them."""
    ranks = [
        pd.factorize(lines[n], sort=lines[n].dtype.kind in "if", use_na_sentinel=False)[0] for n in names
    ]
    order = np.lexsort(ranks[::-1]) if names else np.arange(len(lines))
    ordered, places = lines.iloc[order], np.empty(len(lines), int)
    places[order] = codes(ordered, names)
    return places, ordered.iloc[np.unique(places[order], return_index=True)[1]][list(names)].reset_index(
        drop=True
    )


def by_arm(view: View, most: int) -> pd.DataFrame:
    """A row for each arm: its mean over cells and its worst cell, or both extremes if there is no target.

    Of more than `most` arms, those with the worst cells are kept, and first those that miss their target.
    """
    worst = view.badness.groupby(view.arm, sort=False).idxmax()
    estimates = view.lines["estimate"].groupby(view.arm, sort=False)
    lowest, highest, means = estimates.idxmin(), estimates.idxmax(), estimates.agg(["mean", "size"])
    off = pd.Series(view.off).groupby(view.arm, sort=False).sum()
    worst_first = view.arm[view.badness.sort_values(ascending=False, kind="stable").index].unique()
    kept = sorted(worst_first, key=lambda arm: off[arm] == 0)[:most]
    style = ".4f" if view.measure["is_rate"] else "z.3g"
    cell, rows = labelled(view.lines, view.axes, bare=view.cell.str.len().max() > 45), []
    for arm in worst.index[worst.index.isin(kept)]:
        row = {"": arm, "cells": f"{means['size'][arm]:,}", "mean": f"{means['mean'][arm]:{style}}"}
        if view.nominal is not None:
            row |= {"misses": f"{off[arm]:,}", "worst": value(view, worst[arm]), "at": cell[worst[arm]]}
        else:
            row |= {"lowest": value(view, lowest[arm]), "highest": value(view, highest[arm])}
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def worst_cells(views: Sequence[View]) -> pd.DataFrame:
    """For each of some measures that have a target, how many values miss it, and the furthest from it."""
    rows = []
    for view in views:
        is_constant = len(view.lines) > 1 and view.lines["estimate"].nunique() == 1
        where = "every cell" if is_constant else place(view, view.worst)
        rows.append(
            [view.title, f"{view.off.sum():,} of {len(view.lines):,}", value(view, view.worst), where]
        )
    table = pd.DataFrame(rows, columns=["", "misses", "worst", "at"])
    return table.loc[:, (table != "").any()]


def ranges(views: Sequence[View]) -> pd.DataFrame:
    """For each of some measures, the range of its values, and the arms with the lowest and highest mean."""
    rows = []
    for view in views:
        estimates, means = view.lines["estimate"], _arm_means(view)
        style = ".3f" if view.measure["is_rate"] else "z.3g"
        values = f"{estimates.min():{style}} to {estimates.max():{style}}"
        if estimates.nunique() == 1:
            values = value(view, view.lines["replicates"].idxmin())
        ends = ["", ""]
        if means["estimate"].nunique() > 1:
            arms = means["estimate"].idxmin(), means["estimate"].idxmax()
            ends = [f"{with_error(*means.loc[arm])} {arm}" for arm in arms]
        rows.append([view.title, values, *ends])
    table = pd.DataFrame(rows, columns=["", "values", "lowest mean", "highest mean"])
    return table.loc[:, (table != "").any()]


def _arm_means(view: View) -> pd.DataFrame:
    """Each arm's mean `estimate` and its `mcse`, at one α and over the cells that all arms have."""
    few = view.comparable(most=len(view.lines))[0].shared()
    means = few.lines["estimate"].groupby(few.arm, sort=False).mean()
    return means.to_frame().assign(mcse=few.errors_of_means(few.methods).to_numpy())


def place(view: View, line: int, between: str = "; ") -> str:
    """A line's arm and cell in words."""
    return between.join(
        filter(None, [view.arm[line], ", ".join(filter(None, [view.cell[line], view.scope]))])
    )


def value(view: View, line: int) -> str:
    """One line's estimate, error and interval."""
    return formatted(view.lines.loc[line], rate=view.measure["is_rate"])


def aim(view: View) -> str:
    """The target in words, such as `at most alpha` or `0.05 ± 0.025`."""
    if view.nominal is None:
        return ""
    nominal, at_least, at_most, tolerance = (view.measure.get(name) for name in (*TARGETS, "tolerance"))
    if not view.is_bounded and view.fault != "far":
        at_least, at_most = (None, nominal) if view.fault == "high" else (nominal, None)
    if at_least is not None and at_most is not None:
        text = f"{shown(at_least)} to {shown(at_most)}"
    elif at_least is not None:
        text = f"at least {shown(at_least)}"
    else:
        text = shown(nominal) if at_most is None else f"at most {shown(at_most)}"
    if tolerance == "bradley":
        return f"{text}, within Bradley's band"
    return f"{text} ± {shown(tolerance)}" if tolerance else text
