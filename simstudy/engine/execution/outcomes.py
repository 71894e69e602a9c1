"""Turning what a study returned into typed columns, one row a replicate. What does not fit is a failed row."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from simstudy.engine.execution import values
from simstudy.engine.execution.values import SCALARS, Misfit, Parameters
from simstudy.engine.store.columns import ARROW_TYPES, per_parameter, result_schema, widened
from simstudy.engine.store.schema import TIMED_OUT, offsets

_NUMPY_TYPES = {
    "bool": np.bool_,
    "int": np.int64,
    "float": np.float64,
    "str": np.object_,
    "unknown": np.bool_,
}
_KINDS_HELD = {"bool": "b", "int": "biu", "float": "biuf", "unknown": "biufU"}
Rows = slice | np.ndarray


class Outcome(NamedTuple):
    """What one call of `analyse` gave: for one replicate, or for a `block` of `size`, of which `keep` count."""

    result: Any
    warning: str | None = None
    size: int = 1
    keep: range = range(1)
    block: bool = False


class TimedOut(Exception):
    """Stands for the result of a replicate that ran longer than `args[0]` seconds."""


def describe(error: BaseException) -> str:
    """An exception or warning as a row holds it."""
    if isinstance(error, TimedOut):
        return f"{TIMED_OUT}{error.args[0]:g} s"
    return f"{type(error).__name__}: {error}"[:500].encode(errors="replace").decode()


def snapshot(result: Any) -> Any:
    """A copy of what `analyse` returned, since its next call may reuse the same dict or arrays."""
    if type(result) is not dict and not isinstance(result, Mapping):
        return result
    return {name: v if type(v) in SCALARS else values.frozen(v) for name, v in result.items()}


def nbytes(result: Any) -> int:
    """Roughly the memory that a snapshot holds."""
    if isinstance(result, np.ndarray):
        return 100 + (sum(map(sys.getsizeof, result.flat)) if result.dtype == object else result.nbytes)
    inner = (
        result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple) else ()
    )
    return sys.getsizeof(result) + sum(map(nbytes, inner))


def stacked(outcomes: list[Outcome], columns: Mapping[str, str]) -> list[Outcome]:
    return [outcome._replace(result=snapshot(outcome.result)) for outcome in outcomes]


def tabulate(outcomes: Sequence[Outcome], columns: Mapping[str, str]) -> pa.Table:
    """Lay outcomes end to end, under `result_schema`. An `unknown` column takes the type of its values.

    Single replicates whose results have one form are converted together, which spares checking each value.
    """
    table = _Table(sum(len(outcome.keep) for outcome in outcomes), columns)
    alike: dict[Hashable, list[tuple[int, dict[str, Any]]]] = defaultdict(list)
    row = 0
    for result, warning, size, keep, block in outcomes:
        start, row = row, row + len(keep)
        if warning:
            table.warnings.put(slice(start, row), warning)
        if type(result) is not dict or result.keys() != columns.keys():
            table.errors.put(slice(start, row), _why_no_results(result, columns))
        elif block or size > 1:
            table.put_block(slice(start, row), result, size, keep)
        else:
            forms = [type(v) if type(v) in SCALARS else values.form(v) for v in result.values()]
            alike[(*result, *forms)].append((start, result))
    for singles in alike.values():
        table.put_singles(singles)
    return table.finished()


def _why_no_results(result: Any, columns: Mapping[str, str]) -> str:
    if isinstance(result, BaseException):
        return describe(result)
    if not isinstance(result, Mapping):
        return f"analyse returned {type(result).__name__}, not a dict"
    return f"analyse changed its columns from {list(columns)} to {list(result)}"


class _Table:
    """Collects arrays for some rows at a time, and makes the Arrow columns at the end."""

    def __init__(self, length: int, columns: Mapping[str, str]) -> None:
        self.length, self.declared, self.types = length, columns, dict(columns)
        self.errors, self.warnings = _Notes(length), _Notes(length)
        self._scalars: dict[str, list[tuple[Rows, np.ndarray]]] = defaultdict(list)
        self._lists: dict[str, list[tuple[Rows, int, list[int], np.ndarray]]] = defaultdict(list)
        self._names: list[tuple[Rows, int, list[int], np.ndarray]] = []
        self._codes: dict[str, int] = {}

    def put_block(self, rows: slice, result: dict[str, Any], size: int, keep: range) -> None:
        found, kept = {}, slice(keep.start, keep.stop)
        try:
            for name, value in result.items():
                read = self._checked(name, values.of_block(value, size, self.declared[name]), value)
                if isinstance(read, Parameters):
                    found[name] = read._replace(values=read.values[kept]) if len(read.values) > 1 else read
                elif read is not None:
                    found[name] = read[kept] if read.ndim else read
        except Misfit as misfit:
            self.errors.put(rows, f"{name} {misfit}")
        else:
            self._put(rows, found)

    def put_singles(self, singles: list[tuple[int, dict[str, Any]]]) -> None:
        rows, found = np.array([row for row, _ in singles]), {}
        try:
            for name, first in singles[0][1].items():
                read = values.stack([result[name] for _, result in singles], self.declared[name])
                if (read := self._checked(name, read, first)) is not None:
                    found[name] = read
        except Misfit as misfit:
            if len(singles) == 1:
                self.errors.put(rows, f"{name} {misfit}")
            for single in singles if len(singles) > 1 else ():  # one row's fault must not become another's
                self.put_singles([single])
        else:
            self._put(rows, found)

    def _checked(self, name: str, read: Any, value: Any) -> Any:
        """Raise `Misfit` unless the column can hold what was `read` of the study's `value`."""
        dtype, listed = self.declared[name], isinstance(read, Parameters)
        if read is None:
            return None
        entry, array = dtype.removesuffix("[]"), read.values if listed else read
        if (
            listed != per_parameter(dtype)
            and dtype != "unknown"
            and (listed or values.type_of(read) != "unknown")
        ):
            raise Misfit(f"has {'several values' if listed else 'one value'}, unlike in other replicates")
        if (
            entry != "str"
            and array.dtype.kind not in _KINDS_HELD[entry]
            and not _all_absent_or_nan(array, listed, dtype)
        ):
            raise Misfit(
                f"changed its type: the column holds {entry.replace('unknown', 'float')}, not {value!r:.60}"
            )
        return read

    def _put(self, rows: Rows, found: dict[str, Any]) -> None:
        listed = {}
        for name, read in found.items():
            if self.declared[name].startswith("unknown"):
                self.types = widened(self.types, {name: str(values.type_of(read))})
            if isinstance(read, Parameters):
                listed[name] = read
            else:
                self._scalars[name].append((rows, read))
        if listed:
            listed = values.with_names(listed)
            place = {
                name: i for i, name in enumerate(dict.fromkeys(n for v in listed.values() for n in v.names))
            }
            codes = [self._codes.setdefault(name, len(self._codes)) for name in place]
            self._names.append((rows, len(place), [*place.values()], np.array(codes, np.int64)))
            for name, read in listed.items():
                self._lists[name].append((rows, len(place), [place[n] for n in read.names], read.values))

    def finished(self) -> pa.Table:
        arrays = [self._column(name) for name in reversed(self.types)][::-1]  # the first NaN names the error
        if any(map(per_parameter, self.types.values())):
            bounds, pieces = self._flattened(self._names)
            names = pa.array(self._codes, pa.string()).take(_filled(pieces, bounds[-1], "int")[0])
            arrays.insert(0, _lists(bounds, names))
        return pa.table(
            [*arrays, self.errors.column(), self.warnings.column()], schema=result_schema(self.types)
        )

    def _column(self, name: str) -> pa.Array:
        dtype, nan = self.types[name], f"{name} is NaN (return None for a value that does not apply)"
        if not per_parameter(dtype):
            array, undefined = _filled(self._scalars[name], self.length, dtype)
        else:
            bounds, pieces = self._flattened(self._lists[name])
            entries, at = _filled(pieces, bounds[-1], dtype[:-2])
            array, undefined = _lists(bounds, entries), bounds.searchsorted(at, "right") - 1
            undefined = np.r_[undefined, _filled(self._scalars[name], self.length, "unknown")[1]]
        if len(undefined):
            self.errors.put(undefined, nan)
        return array

    def _flattened(
        self, pieces: list[tuple[Rows, int, list[int], np.ndarray]]
    ) -> tuple[np.ndarray, list[Any]]:
        """The bounds of each row's list, and each piece's values with their places in the lists end to end."""
        lengths = np.zeros(self.length + 1, np.int64)
        for rows, count, _, _ in pieces:
            lengths[rows] = count
        bounds = offsets(lengths)
        return bounds, [
            (bounds[rows][:, None] + np.array(at, np.int64), array) for rows, _, at, array in pieces
        ]


def _all_absent_or_nan(array: np.ndarray, listed: bool, dtype: str) -> bool:
    """Whether there is no value of the wrong type after all. One NaN may stand for all of the parameters."""
    return not np.ma.count(array) or (per_parameter(dtype) and not listed)


def _filled(pieces: list[tuple[Any, np.ndarray]], length: int, dtype: str) -> tuple[pa.Array, np.ndarray]:
    """An array with each piece in its places and nulls elsewhere, and the places of its NaNs."""
    filled, absent = np.zeros(length, _NUMPY_TYPES[dtype]), np.ones(length, bool)
    undefined = np.zeros(length, bool)
    for places, array in pieces:
        absent[places], array = np.ma.getmask(array), np.asarray(array)
        if dtype != "float" and array.dtype.kind == "f":
            undefined[places], array = np.isnan(array), np.nan_to_num(array, posinf=np.inf, neginf=-np.inf)
        filled[places] = array.astype(str) if dtype == "str" else array
    undefined = (np.isnan(filled) if dtype == "float" else undefined) & ~absent
    if dtype == "unknown":
        return pa.nulls(length), np.flatnonzero(undefined)
    absent |= undefined & (dtype != "float")
    return pa.array(filled, ARROW_TYPES[dtype], mask=absent if absent.any() else None), np.flatnonzero(
        undefined
    )


def _lists(bounds: np.ndarray, entries: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(bounds.astype(np.int32), entries, mask=pa.array(np.diff(bounds) == 0))


class _Notes:
    """A text column that is nearly always empty."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.texts: np.ndarray | None = None

    def put(self, rows: Rows, text: str) -> None:
        self.texts = np.full(self.length, None) if self.texts is None else self.texts
        self.texts[rows] = text

    def column(self) -> pa.Array:
        return pa.nulls(self.length, pa.string()) if self.texts is None else pa.array(self.texts, pa.string())
