"""Finding a study's result columns, by trying its first replicates."""

import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import RESERVED, Settings, key
from simstudy.engine.execution.outcomes import describe, type_name
from simstudy.engine.execution.simulate import Steps, watched
from simstudy.errors import InputError, listing


class UnequalColumns(InputError):
    def __str__(self) -> str:
        return f"{self.args[0]}. Every method must return the same names, with None where one does not apply."


def result_columns(design: Design) -> dict[str, str]:
    """Each result's type by name: as the study declares them, or else as its first replicates show."""
    study = design.study
    if study.columns is not None:
        columns = {name: dtype.__name__ for name, dtype in study.columns.items()}
    else:
        with watched(study, partial(_tried_columns, design)):
            columns = _tried_columns(design)
    taken = {name.lower() for name in (*RESERVED, *study.axes, *study.methods)}
    for name in columns:
        if not isinstance(name, str) or name.lower() in taken:
            raise InputError(
                f"the study returns {name!r}, which is an axis or a name simstudy uses; rename it"
            )
    return columns


def _tried_columns(design: Design) -> dict[str, str]:
    for cell in sorted(design.cells, key=key):
        steps = Steps(design.study, design.seed, cell, sorted(design.cells[cell], key=key))
        for block in range(design.study.probe(cell) // steps.block):
            results = [result for result, _ in steps.run(block, steps.block, [])]
            if good := {
                a: r for a, r in zip(steps.arms, results, strict=True) if isinstance(r, Mapping) and r
            }:
                return _common_columns(good)
    raise InputError(f"the study {design.study.name} gave no dict of results in any cell. {_reason(steps)}")


def _common_columns(results: Mapping[Settings, Mapping[str, Any]]) -> dict[str, str]:
    (first_arm, first), *others = results.items()
    for arm, result in others:
        if result.keys() != first.keys():
            raise UnequalColumns(
                f"the study returns {listing(first)} for {first_arm}, but {listing(result)} for {arm}"
            )
    types = {name: [type_name(result[name]) for result in results.values()] for name in first}
    return {name: next(filter(None, seen), "float") for name, seen in types.items()}


def _reason(steps: Steps) -> str:
    """What the first replicate does in place of giving results, and on which line of the study."""
    try:
        return f"analyse returned {steps.analyse(steps.generate(0, steps.block), 0, 0)!r:.60}"
    except (Exception, SystemExit) as error:
        return _place(traceback.extract_tb(error.__traceback__)) + describe(error)


def _place(frames: Sequence[traceback.FrameSummary]) -> str:
    """The last frame in the first file that the engine called."""
    outside = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    own = [frame for frame in outside if frame.filename == outside[0].filename]
    return f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
