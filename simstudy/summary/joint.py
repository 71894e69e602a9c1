"""Measures that see the rows of several methods, parameters or cells at once.

A *family* is the groups that differ only in the axes that a measure is `over`. Its rows form one DataFrame.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.errors import InputError, listing
from simstudy.summary.evaluate import NUMBERS, Lines, Spread, Task, counted, frame_of, packed
from simstudy.summary.grouping import codes
from simstudy.summary.measure import Measure

_ROWS_IN_A_JOB = 200_000
_GROUP, _PARAMETER = "(group)", "(parameter)"  # no axis or result has such a name
_Job = tuple[Sequence[Task], np.ndarray, np.ndarray]
"""Tasks that read some whole families, with the row of the design and the family of each of their groups."""


def joint_lines(
    measure: Measure,
    groups: pa.Table,
    axes: Sequence[str],
    methods: Sequence[str],
    read: Callable[[pa.Table], Sequence[Task]],
    spread: Spread = map,
    at_least: int = 1,
) -> Lines:
    """The measure's lines, with the column `pooled`: the axes that a line has no one level of.

    Args:
        axes, methods: The columns of `groups` that tell its cells apart, and its arms.
        read: Gives the tasks that read the measure's columns of some groups, each group in one run.
        at_least: About how many jobs to make for `spread`.
    """
    design = groups.to_pandas()
    family = codes(design, [name for name in (*axes, *methods) if name not in measure.over])
    # A job has all the arms of its cells, since only they together tell which replicates are complete.
    cells = codes(design, [name for name in axes if name not in measure.over])
    order, counts = np.argsort(cells, kind="stable"), design["replicates"].to_numpy()
    jobs = []
    for start, stop in packed(cells[order], counts[order], min(_ROWS_IN_A_JOB, counts.sum() / at_least + 1)):
        members = np.sort(order[start:stop])
        jobs.append((read(groups.take(members)), members, family[members]))
    found = [line for lines in spread(partial(_lines_of_job, measure), jobs) for line in lines]

    table = pd.DataFrame(found, columns=["group", "parameter", "pooled", "estimate", "mcse", "replicates"])
    table = table.astype({"group": int, "estimate": float, "mcse": float, "replicates": int})
    table["lower"], table["upper"] = measure.interval(table["estimate"], table["mcse"], table["replicates"])
    return {
        "measure": np.full(len(table), measure.name, object),
        "parameter": np.array([line[1] for line in found], object),
        **{name: table[name].to_numpy() for name in ("group", "pooled", *NUMBERS)},
    }


def _lines_of_job(measure: Measure, job: _Job) -> list[tuple[Any, ...]]:
    tasks, members, family = job
    frames = []
    for chunk in (chunk for task in tasks for chunk in task()):
        frame = frame_of(measure, chunk)
        frame[_GROUP] = chunk.groups.repeat(chunk.lengths)
        frame[_PARAMETER] = "" if chunk.parameters is None else chunk.parameters.repeat(chunk.lengths)
        frames.append(frame[counted(measure, chunk)])
    if not frames:
        return []
    rows = pd.concat(frames).sort_values(["replicate", _GROUP], kind="stable", ignore_index=True)
    keys = [family[rows[_GROUP]], rows[_PARAMETER]]
    if "parameter" in measure.over and "parameter" not in rows:
        rows["parameter"] = keys.pop()
    rows[_GROUP] = members[rows[_GROUP]]
    families = rows.groupby(keys, sort=False, dropna=False)
    return [line for _, own in families for line in _lines_of_family(measure, own.reset_index(drop=True))]


def _lines_of_family(measure: Measure, rows: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    assert measure.joint
    over = list(measure.over)
    levels = rows.groupby(over if len(over) > 1 else over[0], sort=False).indices
    for level, (estimate, error) in measure.joint(rows.drop(columns=[_GROUP, _PARAMETER])).items():
        if level is not None and level not in levels:
            raise InputError(
                f"the measure {measure.name} gave a value for {level!r}, which is no level of "
                f"{listing(over)} here. Give one number, or one for each of: {listing(levels)}."
            )
        if np.isnan(estimate):
            continue
        own = rows if level is None else rows.take(levels[level])
        parameter = own[_PARAMETER].iloc[0]
        if not isinstance(parameter, str) or not parameter or (level is None and "parameter" in over):
            parameter = None
        pooled = measure.over if level is None else ()
        yield own[_GROUP].min(), parameter, pooled, estimate, error, own["replicate"].nunique()
