"""Building the Arrow table of a batch from arrays that each fill some of its rows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simstudy.engine.simulate.matching import Pairs, mismatch
from simstudy.engine.simulate.values import Parameters, type_of, with_names
from simstudy.engine.store.columns import ARROW_TYPES, parameter_column, per_parameter, result_schema, widened
from simstudy.engine.store.schema import offsets
from simstudy.errors import InputError

_NUMPY_TYPES = {"bool": bool, "int": np.int64, "float": float, "str": object, "unknown": bool}
Rows = slice | np.ndarray
_Fill = tuple[Rows, np.ndarray]
"""Some places in a column, and their values."""


class FaultyRow(InputError):
    """A row shows a mistake in the study that must stop the run. The arguments are the reason and the row."""


class _ListFill(NamedTuple):
    """Some `rows` whose lists have this `length`, with the `values` at some `places` in each list."""

    rows: Rows
    length: int
    places: list[int]
    values: np.ndarray

    @property
    def is_in_order(self) -> bool:
        return self.places == list(range(self.length))


class _Column(NamedTuple):
    """A result's values, the rows in which it is NaN, and the (rows, places) of NaN in its lists."""

    array: pa.Array
    nan_rows: np.ndarray
    nan_entries: np.ndarray


class Notes:
    """A text column that is nearly always empty."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.texts: np.ndarray | None = None

    def put(self, rows: Rows, text: str) -> None:
        self.texts = np.full(self.length, None) if self.texts is None else self.texts
        self.texts[rows] = text

    def column(self) -> pa.Array:
        return pa.nulls(self.length, pa.string()) if self.texts is None else pa.array(self.texts, pa.string())


class TableBuilder:
    """A table of `length` rows, null wherever nothing is `put`. `columns` gives each result's type.

    `inferred` says that those types come from a trial, and not from the study's own `columns`.
    """

    def __init__(self, length: int, columns: Mapping[str, str], pairs: Pairs, inferred: bool) -> None:
        self.length, self.columns, self.pairs, self.inferred = length, columns, pairs, inferred
        self._unmatched: list[tuple[Rows, str]] = []
        self.errors, self.warnings = Notes(length), Notes(length)
        self._types = dict(columns)
        self._scalars: dict[str, list[_Fill]] = defaultdict(list)
        self._lists: dict[str, list[_ListFill]] = defaultdict(list)
        self._names: list[_ListFill] = []
        self._codes: dict[str, int] = {}
        self._unaligned: list[Rows] = []  # where a place in an array names no parameter

    def put(self, rows: Rows, results: Mapping[str, np.ndarray | Parameters]) -> None:
        """Set some rows. Their parameters are all those that any of the results names."""
        listed = {}
        for name, value in results.items():
            if self.columns[name].startswith("unknown"):
                self._types = widened(self._types, {name: type_of(value) or "unknown"})
            if isinstance(value, Parameters):
                listed[name] = value
            else:
                self._scalars[name].append((rows, value))
        if listed:
            listed = with_names(listed)
            if mismatch(self.pairs, listed):
                given = {name: value for name, value in listed.items() if np.ma.count(value.values)}
                if reason := mismatch(self.pairs, given):
                    self._unmatched.append((rows, reason))
            names = dict.fromkeys(name for value in listed.values() for name in value.names)
            if any(not value.named and len(value.names) < len(names) for value in listed.values()):
                self._unaligned.append(rows)
            place = {name: i for i, name in enumerate(names)}
            codes = np.array([self._codes.setdefault(name, len(self._codes)) for name in names], np.int64)
            self._names.append(_ListFill(rows, len(names), [*place.values()], codes))
            for name, value in listed.items():
                places = [place[each] for each in value.names]
                if self._needs_floats(name, value.values, len(names)):
                    self._types[name] = "float[]"
                self._lists[name].append(_ListFill(rows, len(names), places, value.values))

    def _needs_floats(self, name: str, values: np.ndarray, parameters: int) -> bool:
        """Whether a result's lists must hold numbers from now on, since NaN marks a parameter as failed."""
        if values.dtype.kind != "f" or not np.ma.count(values):
            return False
        if self._types[name] == "unknown[]":  # so the values are all NaN, and may fail the whole row
            return values.shape[1] < parameters
        return self._types[name] in ("bool[]", "int[]") and not np.isnan(values).all()

    def finished(self) -> pa.Table:
        """The table, in which a row that fails by NaN has an error naming the first. Raises `FaultyRow`."""
        columns = {name: self._column(name) for name in self._types}
        arrays = [column.array for column in columns.values()]
        self._fail_rows_with_nan(columns)
        for rows, reason in self._unmatched:
            for row in np.arange(self.length)[rows].tolist():
                has_failed = self.errors.texts is not None and self.errors.texts[row] is not None
                if not has_failed:  # no measure uses a failed row
                    raise FaultyRow(reason, row)
        if parameter_column(self._types):
            bounds, fills = self._flattened(self._names)
            codes, _ = _filled(fills, bounds[-1], "int")
            arrays.insert(0, _lists(bounds, pa.array(list(self._codes), pa.string()).take(codes)))
        arrays += [self.errors.column(), self.warnings.column()]
        return pa.table(arrays, schema=result_schema(self._types))

    def _column(self, name: str) -> _Column:
        dtype = self._types[name]
        if not per_parameter(dtype):
            return _Column(*_filled(self._scalars[name], self.length, dtype), np.empty((2, 0), np.int64))
        bounds, fills = self._flattened(self._lists[name])
        entries, places = _filled(fills, bounds[-1], dtype.removesuffix("[]"))
        _, whole = _filled(self._scalars[name], self.length, "unknown")  # one NaN for all parameters
        rows = bounds.searchsorted(places, "right") - 1
        return _Column(_lists(bounds, entries), whole, np.array([rows, places - bounds[rows]]))

    def _fail_rows_with_nan(self, columns: dict[str, _Column]) -> None:
        """A NaN for one parameter fails only that, unless no other is left or it is not clear which."""
        fails_whole = np.zeros(self.length, bool)
        if entries := [column.nan_entries for column in columns.values() if column.nan_entries.size]:
            bounds, _ = self._flattened(self._names)
            rows, places = np.concatenate(entries, axis=1)
            _, distinct = np.unique(bounds[rows] + places, return_index=True)
            fails_whole = np.bincount(rows[distinct], minlength=self.length) == np.diff(bounds)
            for unaligned in self._unaligned:
                fails_whole[unaligned] = True
        for name, column in reversed(columns.items()):  # each error replaces that of a later column
            rows = column.nan_entries[0]
            if len(failed := np.concatenate([column.nan_rows, rows[fails_whole[rows]]])):
                self.errors.put(failed, f"{name} is NaN (return None for a value that does not apply)")

    def _flattened(self, fills: list[_ListFill]) -> tuple[np.ndarray, list[_Fill]]:
        """With all rows' lists laid end to end, the bounds of each, and the places of each fill."""
        lengths = np.zeros(self.length + 1, np.int64)
        for fill in fills:
            lengths[fill.rows] = fill.length
        bounds = offsets(lengths)
        if len(fills) == 1 and fills[0].values.size == bounds[-1] and fills[0].is_in_order:  # as is usual
            return bounds, [(slice(None), fills[0].values.reshape(-1))]
        return bounds, [(bounds[f.rows][:, None] + np.array(f.places, np.int64), f.values) for f in fills]


def _filled(fills: list[_Fill], length: int, dtype: str) -> tuple[pa.Array, np.ndarray]:
    """An array with each fill in its places and nulls elsewhere, and the places of the NaNs."""
    filled: np.ndarray = np.zeros(length, _NUMPY_TYPES[dtype])
    absent, nan = np.ones(length, bool), np.zeros(length, bool)
    for places, array in fills:
        absent[places], array = np.ma.getmask(array), np.asarray(array)
        if dtype != "float" and array.dtype.kind == "f":
            nan[places], array = np.isnan(array), np.where(np.isnan(array), 0.0, array)
        filled[places] = array.astype(str) if dtype == "str" and array.dtype.kind != "T" else array
    nan_places = np.flatnonzero((np.isnan(filled) if dtype == "float" else nan) & ~absent)
    if dtype == "unknown":
        return pa.nulls(length), nan_places
    absent |= nan
    return pa.array(filled, ARROW_TYPES[dtype], mask=absent if absent.any() else None), nan_places


def _lists(bounds: np.ndarray, entries: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(bounds.astype(np.int32), entries, mask=pa.array(np.diff(bounds) == 0))
