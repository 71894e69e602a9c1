"""Turning what a study returned into typed columns. Whatever does not fit becomes a failed row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from simstudy.engine.store.schema import result_schema

_NUMPY_TYPES = {"bool": np.bool_, "int": np.int64, "float": np.float64, "str": np.object_}


class Outcome(NamedTuple):
    """What one call of `analyse` gave for `size` replicates, of which `keep` are wanted."""

    result: Any
    warning: str | None = None
    size: int = 1
    keep: range = range(1)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:500].encode(errors="replace").decode()


def type_name(value: Any) -> str | None:
    """The column type for a study that declares none. Whole numbers are floats, since the next may be."""
    return {"b": "bool", "U": "str", "i": "float", "u": "float", "f": "float"}.get(
        np.asarray(value).dtype.kind
    )


def stacked(outcomes: list[Outcome], columns: Mapping[str, str]) -> list[Outcome]:
    """Join single replicates into one block if they are all regular, which spares checking each value."""
    results = [outcome.result for outcome in outcomes]
    if any(o.warning or type(o.result) is not dict or o.result.keys() != columns.keys() for o in outcomes):
        return outcomes
    block: dict[str, Any] = {}
    for name, dtype in columns.items():
        values = [result[name] for result in results]
        if all(value is None for value in values):
            block[name] = None
            continue
        if any(value is np.ma.masked for value in values):
            return outcomes
        try:
            block[name] = np.array(values)
        except ValueError:
            return outcomes
        if block[name].ndim != 1 or type_name(block[name]) != dtype.replace("int", "float"):
            return outcomes
        if not np.can_cast(block[name].dtype, _NUMPY_TYPES[dtype], "same_kind"):
            return outcomes
    return [Outcome(block, None, len(results), range(len(results)))]


def tabulate(outcomes: Sequence[Outcome], columns: Mapping[str, str]) -> pa.Table:
    """Lay outcomes end to end, with the columns `error` and `warning` last."""
    total = sum(len(outcome.keep) for outcome in outcomes)
    values: dict[str, np.ndarray] = {
        name: np.zeros(total, _NUMPY_TYPES[dtype]) for name, dtype in columns.items()
    }
    absent = {name: np.zeros(total, bool) for name in columns}
    errors, warnings = _Notes(total), _Notes(total)
    stop = 0
    for outcome in outcomes:
        rows = slice(stop, stop := stop + len(outcome.keep))
        warnings.put(rows, outcome.warning)
        if error := _fill(outcome, rows, values, absent, columns):
            errors.put(rows, error)
            for mask in absent.values():
                mask[rows] = True
    for name in reversed([name for name, dtype in columns.items() if dtype == "float"]):
        if (undefined := np.isnan(values[name]) & ~absent[name]).any():
            errors.put(undefined, f"{name} is NaN (return None for a value that does not apply)")
    schema = result_schema(columns)
    arrays = [
        pa.array(values[name], schema.field(name).type, mask=absent[name] if absent[name].any() else None)
        for name in columns
    ]
    return pa.table([*arrays, errors.column(), warnings.column()], schema=schema)


def _fill(
    outcome: Outcome,
    rows: slice,
    values: dict[str, np.ndarray],
    absent: dict[str, np.ndarray],
    columns: Mapping[str, str],
) -> str | None:
    """Copy one outcome into the columns, or say why that cannot be done."""
    result = outcome.result
    if isinstance(result, BaseException):
        return describe(result)
    if not isinstance(result, Mapping):
        return f"analyse returned {type(result).__name__}, not a dict"
    if result.keys() != columns.keys():
        return f"analyse changed its columns from {list(columns)} to {list(result)}"
    for name, value in result.items():
        if value is None:
            absent[name][rows] = True
            continue
        try:
            array = np.asanyarray(value)
            if array.shape not in ((), (outcome.size,)):
                return f"{name} has shape {array.shape}, not one value for each replicate"
            array = array[outcome.keep.start : outcome.keep.stop] if array.ndim else array
            if isinstance(array, np.ma.MaskedArray):
                absent[name][rows] = np.ma.getmaskarray(array)
            np.copyto(values[name][rows], array.astype(str) if columns[name] == "str" else array)
        except (TypeError, ValueError):
            return f"{name} changed its type: the column holds {columns[name]}, not {value!r:.60}"
    return None


class _Notes:
    """A text column that is nearly always empty."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.texts: np.ndarray | None = None

    def put(self, rows: Any, text: str | None) -> None:
        if text:
            self.texts = np.full(self.length, None) if self.texts is None else self.texts
            self.texts[rows] = text

    def column(self) -> pa.Array:
        return pa.nulls(self.length, pa.string()) if self.texts is None else pa.array(self.texts, pa.string())
