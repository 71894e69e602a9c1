"""Finding a study's result columns, by trying its first replicates."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import RESERVED, Settings, key
from simstudy.engine.simulate import values
from simstudy.engine.simulate.matching import require_matching
from simstudy.engine.simulate.outcomes import TimedOut, describe
from simstudy.engine.simulate.replicates import watched
from simstudy.engine.simulate.steps import Steps
from simstudy.engine.simulate.watch import Died
from simstudy.engine.store.columns import (
    Types,
    UnequalColumns,
    declared_types,
    per_parameter,
    require_no_clash,
    wider,
)
from simstudy.errors import InputError, listing

_FURTHER_TRIES = 20
_SINGLE = "single"


def result_columns(design: Design) -> Types:
    """Each result's type by name: as the study declares them, or else as its first replicates show."""
    study = design.study
    if study.columns is not None:
        columns = declared_types(study.columns)
    else:
        with watched(study, partial(_tried_columns, design)):
            columns = _tried_columns(design)
    taken = {name.lower() for name in (*RESERVED, *study.axes, *study.methods)}
    for name in columns:
        if not isinstance(name, str) or name.lower() in taken:
            raise InputError(
                f"the study returns {name!r}, which is an axis or a name simstudy uses; rename it"
            )
    require_no_clash(columns, taken)
    return columns


def _tried_columns(design: Design) -> Types:
    """The first replicate that works settles the types, unless a result of it is an array of length 1.

    That may be a number, or the parameters of a model that has more of them in other cells or replicates.
    """
    cells, seen = iter(sorted(design.cells, key=key)), _Seen()
    lost = 0
    for cell in cells:
        steps = Steps(design.study, design.seed, cell, sorted(design.cells[cell], key=key))
        for block in range(design.study.probe(cell) // steps.block):
            results = seen.add(steps, block)
            if seen.settled or (seen.types and block >= _FURTHER_TRIES):
                break
            lost += not seen.types and all(isinstance(result, TimedOut | Died) for result in results)
            if not seen.types and lost > _FURTHER_TRIES:  # each costs a process: try other cells only once
                break
        if seen.types:
            break
    else:
        reason = _reason(steps, block, results[0])
        raise InputError(f"the study {design.study.name} gave no dict of results in any cell. {reason}")
    for cell in islice(cells, 10 * _FURTHER_TRIES):
        if _SINGLE not in seen.types.values():
            break
        seen.add(Steps(design.study, design.seed, cell, sorted(design.cells[cell], key=key)), 0)
    suffix = "[]" if seen.counts == {1} else ""  # beside a dict of one parameter, they are that parameter
    return {n: seen.singles[n] + suffix if dtype == _SINGLE else dtype for n, dtype in seen.types.items()}


class _Seen:
    """The types of the results so far. An array of length 1 is `_SINGLE`, with its own type in `singles`.

    `counts` holds the numbers of parameters that the other results of single replicates have had.
    """

    def __init__(self) -> None:
        self.types: Types = {}
        self.singles: Types = {}
        self.counts: set[int] = set()
        self._first: Settings | None = None

    @property
    def settled(self) -> bool:
        return bool(self.types) and _SINGLE not in self.types.values()

    def add(self, steps: Steps, block: int) -> list[Any]:
        """Run a block, and note the types of its results. Return each arm's result or exception."""
        results = [result for result, _ in steps.run(block, steps.block, [])]
        for arm, result in zip(steps.arms, results, strict=True):
            if not (isinstance(result, Mapping) and result):
                continue
            if self.types and result.keys() != self.types.keys():
                if self._first == arm:
                    continue
                first = f"{listing(self.types)} for {self._first}"
                raise UnequalColumns(f"the study returns {first}, but {listing(result)} for {arm}")
            self._first = self._first or arm
            require_matching(steps.study.measures, result, steps.block if steps.vectorised else None)
            types = _block_types(result, steps.block) if steps.vectorised else self._types(result)
            for name, dtype in types.items():
                before = self.types.get(name, "unknown")
                longer = before == _SINGLE and per_parameter(dtype)
                self.types[name] = dtype if longer else wider(before, dtype) or before
        return results

    def _types(self, result: Mapping[str, Any]) -> Types:
        found = {}
        for name, value in result.items():
            found[name], count = _type(partial(values.stack, [value], "unknown"))
            if count == 1 and not isinstance(value, dict | list | values.Floats):
                found[name], self.singles[name] = _SINGLE, found[name][:-2]
            elif count is not None:
                self.counts.add(count)
        return found


def _block_types(result: Mapping[str, Any], size: int) -> Types:
    """A vector whose length is not `size` is taken for parameters only if another result has as many."""
    found = {name: _type(partial(values.of_block, value, size, "unknown")) for name, value in result.items()}
    vectors = [
        name for name, value in result.items() if getattr(value, "ndim", 0) == 1 or type(value) is list
    ]
    counts = {count for name, (_, count) in found.items() if name not in vectors}
    return {
        name: dtype if count in counts else dtype.removesuffix("[]") for name, (dtype, count) in found.items()
    }


def _type(read: Callable[[], Any]) -> tuple[str, int | None]:
    """The type of the value that `read` gives, and its number of parameters if it has any."""
    try:
        value = read()
    except values.Misfit:
        return "unknown", None
    count = len(value.names) if isinstance(value, values.Parameters) else None
    return values.type_of(value) or "unknown", count


def _reason(steps: Steps, block: int, result: Any) -> str:
    """What a replicate does in place of giving results, and on which line of the study."""
    if isinstance(result, TimedOut):  # calling the study again would hang
        return f"{describe(result)}. Raise `timeout`, and move any import to the top of the study's file."
    if isinstance(result, Died):  # or crash
        return describe(result)
    try:
        return f"analyse returned {steps.analyse(steps.generate(block, steps.block), block, 0)!r:.60}"
    except (Exception, SystemExit) as error:
        return _place(traceback.extract_tb(error.__traceback__)) + describe(error)


def _place(frames: Sequence[traceback.FrameSummary]) -> str:
    """The last frame in the first file that the engine called."""
    outside = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    own = [frame for frame in outside if frame.filename == outside[0].filename]
    return f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
