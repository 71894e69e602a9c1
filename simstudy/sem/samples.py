"""Reading the data for a model: each group's sample, and the moments that suit it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data import Sample, SampleOptions, sample
from simstudy.data.cells import is_missing, shown
from simstudy.data.names import matches, position
from simstudy.data.rows import table_of_rows
from simstudy.errors import InputError, Problems, counted, listing, option
from simstudy.moments import Moments, choose
from simstudy.sem.model import Model

MAX_GROUPS = 200


def split_groups(data: Any, column: Any, na: Any) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Each group's rows, in the order in which the groups first appear, and notes on the rows in none."""
    if not isinstance(column, str):
        raise InputError(f"{option('group')} must be the name of a column, not a {type(column).__name__}")
    table, notes = table_of_rows(data, na)
    if table.index.name is not None and matches(column, [str(table.index.name)]):
        cells = table.index.to_series()
    else:
        cells = table.iloc[:, position(column, list(table))]
    codes, values = pd.factorize(cells)
    names = np.array([*(shown(value).strip() for value in values), ""], object)[codes]
    groups = [name for name in dict.fromkeys(names) if not is_missing(name)]
    if not 2 <= len(groups) <= MAX_GROUPS:
        raise InputError(
            f"{option('group')} needs 2 to {MAX_GROUPS} groups, but {column!r} has {len(groups):,}"
        )
    if isinstance(table.index, pd.RangeIndex):  # the rows keep their numbers in the whole table
        table = table.set_axis(pd.Index(np.arange(1, len(table) + 1)))
    parts = {name: table[names == name] for name in groups}
    if lost := len(table) - sum(map(len, parts.values())):
        notes.append(f"Dropped {counted(lost, 'row')} without a group.")
    return parts, notes


def read_groups(
    parts: dict[str, Any], model: Model, n_obs: int | None, reading: SampleOptions, **chosen: Any
) -> tuple[list[Sample], list[Moments]]:
    """Each group's sample and moments. `chosen` are the keywords of `moments.choose`."""
    problems, samples, moments = Problems(), [], []
    missing = "listwise" if chosen["missing"] == "listwise" else "keep"
    for name, part in parts.items():
        with problems.noted(f"group {name}" if len(parts) > 1 else ""):
            samples.append(sample(part, n_obs=n_obs, missing=missing, **reading))
            moments.append(moments_for(model.only(samples[-1].names), samples[-1], **chosen))
    problems.raise_any()
    ordinal = dict.fromkeys(name for each in moments for name in np.array(each.names)[each.ordinal])
    if len(parts) > 1 and ordinal:
        raise InputError(
            f"groups need continuous data, but these look ordinal: {listing(ordinal)}. "
            f"{option('correlation', 'pearson')} takes their answers as numbers."
        )
    return samples, moments


def moments_for(model: Model, found: Sample, **chosen: Any) -> Moments:
    """`moments.choose`, but a covariate with few values, such as a treatment, stays a number."""
    moments = choose(found, **chosen)
    if chosen["ordinal"] is not None or chosen["correlation"] != "auto" or not moments.ordinal.any():
        return moments
    ordinal = moments.ordinal.copy()
    ordinal[list(model.covariates)] = False
    if not ordinal.any():
        return choose(found, **chosen | {"correlation": "pearson"})
    return replace(moments, ordinal=ordinal)
