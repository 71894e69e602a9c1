"""A DataFrame as the grid: each row is one scenario, and each column an axis."""

from collections.abc import Collection, Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from simstudy.engine.design import axes
from simstudy.errors import InputError, listing


def as_grids(scenarios: pd.DataFrame) -> list[dict[str, Any]]:
    """One grid for each row. An empty cell leaves its axis at the default.

    >>> as_grids(pd.DataFrame({"N": [20, 50], "shift": [0.5, None]}))
    [{'N': [20], 'shift': [0.5]}, {'N': [50]}]
    """
    if scenarios.empty:
        raise InputError("the table of scenarios is empty: it needs a column for each axis, and a row")
    if scenarios.columns.has_duplicates:
        repeated = scenarios.columns[scenarios.columns.duplicated()]
        raise InputError(f"the table of scenarios has several columns called {listing(repeated)}")
    return [
        {
            str(name): level if name == "replicates" else [level]
            for name, level in row.items()
            if not _is_empty(level)
        }
        for row in scenarios.to_dict("records")
    ]


def axes_of(scenarios: pd.DataFrame, declared: Collection[str] = ()) -> dict[str, axes.Axis]:
    """An axis for each column that the study has not `declared`, of the kind that its cells hold.

    >>> found = axes_of(pd.DataFrame({"N": [20, 50], "beta": [(1, 0), (1, 1)]}))
    >>> found["N"].dtype, found["beta"].objects
    (<class 'int'>, {'1, 0': (1, 0), '1, 1': (1, 1)})
    """
    grids = as_grids(scenarios)
    known = {"replicates", *map(axes.python_name, declared)}
    return {
        name: _axis([grid[name][0] for grid in grids if name in grid])
        for name in map(str, scenarios.columns)
        if axes.python_name(name) not in known
    }


def _axis(levels: list[Any]) -> axes.Axis:
    for kind, axis in ((bool, axes.flag), (int, axes.whole), (Real, axes.real), (str, axes.text)):
        if all(isinstance(level, kind) for level in levels):
            return axis(None)
    objects: dict[str, Any] = {}
    distinct: dict[Hashable, Any] = {}
    for level in levels:
        distinct.setdefault(axes.content_of(level), level)
    for level in distinct.values():
        label = _label(level)
        objects[f"{label} ({len(objects) + 1})" if label in objects else label] = level
    return axes.named(objects, default=None)


def _label(level: Any) -> str:
    """A name for an object in a cell, which is the same in every process."""
    if isinstance(level, list | tuple | np.ndarray):
        items = level.ravel().tolist() if isinstance(level, np.ndarray) else level
        return listing(map(_label, items), 8)
    if isinstance(level, str | Real):
        return f"{level:g}" if isinstance(level, float) else str(level)
    return getattr(level, "__name__", type(level).__name__)


def _is_empty(level: Any) -> bool:
    return level is None or (pd.api.types.is_scalar(level) and pd.isna(level))
