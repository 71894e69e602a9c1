"""The levels of a design's columns: which vary, their order, and their wording."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "if"


def levels_of(column: pd.Series) -> Any:
    """Numbers in rising order, and labels in the design's."""
    return np.unique(column) if is_numeric(column) else column.unique()


def codes(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Number the distinct rows of these columns, as they first appear."""
    if not names:
        return np.zeros(len(table), int)
    return table.groupby(list(names), sort=False, dropna=False).ngroup().to_numpy()


def varying(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The columns that vary, less any that only repeats an earlier one."""
    found: list[str] = []
    for name in names:
        if table[name].nunique(dropna=False) > 1 and not any(table[name].equals(table[n]) for n in found):
            found.append(name)
    return found


def labelled(table: pd.DataFrame, names: Sequence[str], *, bare: bool = False) -> pd.Series:
    """Each row's settings in words, such as `n=8, graph=path`. With `bare`, labels go without their axis."""
    if not names:
        return pd.Series("", table.index, dtype=object)
    number = codes(table, names)
    firsts = table[list(names)].iloc[np.unique(number, return_index=True)[1]].to_dict("records")
    return pd.Series(np.array([_label(row, bare) for row in firsts], object)[number], table.index)


def _label(row: Mapping[str, Any], bare: bool) -> str:
    return ", ".join(
        shown(level)
        if bare and isinstance(level, str) and not name.startswith("true_")
        else f"{config_name(name)}={shown(level)}"
        for name, level in row.items()
        if not pd.isna(level) and not (name.startswith("true_") and shown(level) == shown(row.get(name[5:])))
    )


def counted(number: float, noun: str) -> str:
    """Such as `1 cell` or `1,200 cells`."""
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"
