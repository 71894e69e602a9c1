"""Turning what a study returned into typed columns, one row a replicate. A misfit is a failed row."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from simstudy.engine.simulate import values
from simstudy.engine.simulate.building import FaultyRow, TableBuilder
from simstudy.engine.simulate.matching import Pairs
from simstudy.engine.simulate.values import SCALARS, Misfit, Parameters
from simstudy.engine.store.schema import TIMED_OUT

Results = dict[str, Any]


class Outcome(NamedTuple):
    """A snapshot of what `analyse` gave: for one replicate, or for a `block` of `size`, to `keep` some of."""

    result: Any
    warning: str | None = None
    size: int = 1
    keep: range = range(1)
    block: bool = False


class TimedOut(Exception):
    """Stands for the result of a replicate that ran longer than `args[0]` seconds."""


def describe(error: object) -> str:
    """An exception or warning as a row holds it."""
    if isinstance(error, TimedOut):
        return f"{TIMED_OUT}{error.args[0]:g} s"
    return f"{type(error).__name__}: {error}"[:500].encode(errors="replace").decode()


def snapshot(result: Any) -> Any:
    """A copy of what `analyse` returned, since its next call may reuse the same dict or arrays."""
    if type(result) is not dict and not isinstance(result, Mapping):
        is_table = hasattr(type(result), "iloc") and result.ndim == 2
        return _results_of_table(result) if is_table else result
    copy = dict(result)
    for name, value in copy.items():
        if type(value) not in SCALARS:
            copy[name] = values.frozen(value)
    return copy


def _results_of_table(table: Any) -> Results | Exception:
    """Read a DataFrame with a column for each result and a row for each parameter.

    The parameters are named by its index, or else by its columns of text. One unnamed row gives scalars.
    """
    if table.columns.has_duplicates:
        return ValueError("analyse returned a table with two columns of one name")
    columns = {name: values.frozen(column) for name, column in table.items()}
    if table.index.dtype.kind != "i":
        return columns
    if len(table) == 1:
        return {name: column.values.tolist()[0] for name, column in columns.items()}
    texts = [name for name, column in columns.items() if all(type(each) is str for each in column.values)]
    for used in range(1, len(texts) + 1):  # lavaan's `lhs`, `op` and `rhs`, but not a later `label`
        labels = tuple(map("".join, zip(*(columns[name].values for name in texts[:used]), strict=True)))
        if len(set(labels)) == len(labels) and (used >= 3 or "op" not in texts[:3]):
            return {n: each._replace(axes=(labels,)) for n, each in columns.items() if n not in texts[:used]}
    return columns


def padded(outcomes: Sequence[Outcome], columns: Mapping[str, str]) -> tuple[list[Outcome], dict[str, str]]:
    """The outcomes with None for each result that they lack, and the columns with any result that is new."""
    found = dict(columns)
    for names in dict.fromkeys(tuple(each.result) for each in outcomes if type(each.result) is dict):
        found |= {name: "unknown" for name in names if name not in found}
    absent = dict.fromkeys(found)
    return [o._replace(result=absent | o.result) if type(o.result) is dict else o for o in outcomes], found


def nbytes(result: Any) -> int:
    """Roughly the memory that a snapshot holds."""
    if isinstance(result, values.Floats | values.Labelled):
        return 2 * nbytes(result.values)  # with the labels
    if isinstance(result, np.ndarray):
        return 100 + (sum(map(sys.getsizeof, result.flat)) if result.dtype == object else result.nbytes)
    inner = list(result.values()) if isinstance(result, dict) else result
    return sys.getsizeof(result) + (sum(map(nbytes, inner)) if isinstance(inner, list | tuple) else 0)


def tabulate(
    outcomes: Sequence[Outcome],
    columns: Mapping[str, str],
    pairs: Pairs | None = None,
    *,
    inferred: bool = False,
) -> pa.Table:
    """Lay outcomes end to end, under `result_schema`. An `unknown` column takes the type of its values.

    Single replicates whose results have one form are converted together, which spares checking each value.
    Raises `FaultyRow` if the arrays of one of the `pairs` of results differ in shape, or if a number would
    become text in `columns` that were `inferred`, and not declared.

    >>> tabulate([Outcome({"x": {"a": 1, "b": 2}})], {"x": "float[]"}).to_pylist()[0]
    {'parameter': ['a', 'b'], 'x': [1.0, 2.0], 'error': None, 'warning': None}
    """
    table = TableBuilder(sum(map(len, map(attrgetter("keep"), outcomes))), columns, pairs or {}, inferred)
    names, singles, single_rows, row = columns.keys(), [], [], 0
    for result, warning, size, keep, block in outcomes:
        start = row
        row += len(keep)
        if warning:
            table.warnings.put(slice(start, row), warning)
        if type(result) is not dict or result.keys() != names:
            table.errors.put(slice(start, row), _why_no_results(result, columns))
        elif block:
            _put_block(table, slice(start, row), result, size, slice(keep.start, keep.stop))
        else:
            singles.append(result)
            single_rows.append(start)
    for rows, results in _by_form(single_rows, singles):
        _put_singles(table, rows, results)
    return table.finished()


def _by_form(rows: list[int], results: list[Results]) -> Iterable[tuple[list[int], list[Results]]]:
    """Group some rows' results, so that in each group every column has values of one form."""
    if not results:
        return []
    traits = [list(map(tuple, results))]  # the order of the names
    for name in results[0]:
        traits += values.forms(_column(results, name))
    varying = [trait for trait in traits if trait.count(trait[0]) < len(trait)]
    if not varying:
        return [(rows, results)]
    groups: dict[Any, tuple[list[int], list[Results]]] = defaultdict(lambda: ([], []))
    for row, result, form in zip(rows, results, zip(*varying, strict=True), strict=True):
        its_rows, its_results = groups[form]
        its_rows.append(row)
        its_results.append(result)
    return groups.values()


def _column(results: list[Results], name: str) -> list[Any]:
    return list(map(itemgetter(name), results))


def _why_no_results(result: Any, columns: Mapping[str, str]) -> str:
    if isinstance(result, BaseException):
        return describe(result)
    if not isinstance(result, Mapping):
        return f"analyse returned {type(result).__name__}, not a dict"
    return f"analyse changed its columns from {list(columns)} to {list(result)}"


def _put_block(table: TableBuilder, rows: slice, result: Results, size: int, keep: slice) -> None:
    found: dict[str, Any] = {}
    for name, value in result.items():
        try:
            if (read := values.of_block(value, size, table.columns[name])) is None:
                continue
            values.require_fit(read, table.columns[name], value)
            if table.inferred and values.is_text(read, table.columns[name]):
                _require_no_numbers(name, [rows.start], [value])
        except Misfit as misfit:
            table.errors.put(rows, f"{name} {misfit}")
            return
        if isinstance(read, Parameters):
            found[name] = read._replace(values=read.values[keep]) if len(read.values) > 1 else read
        else:
            found[name] = read[keep] if read.ndim else read
    table.put(rows, found)


def _put_singles(table: TableBuilder, rows: list[int], results: list[Results]) -> None:
    found = {}
    for name, first in results[0].items():
        try:
            if (read := values.stack(_column(results, name), table.columns[name])) is not None:
                values.require_fit(read, table.columns[name], first)
                found[name] = read
                if table.inferred and values.is_text(read, table.columns[name]):
                    _require_no_numbers(name, rows, _column(results, name))
        except Misfit as misfit:
            if len(rows) == 1:
                table.errors.put(np.array(rows), f"{name} {misfit}")
            else:  # one row's fault must not become another's
                for row, result in zip(rows, results, strict=True):
                    _put_singles(table, [row], [result])
            return
    table.put(np.array(rows), found)


def _require_no_numbers(name: str, rows: Sequence[int], column: Sequence[Any]) -> None:
    for row, value in zip(rows, column, strict=True):
        if type(value) is not str and (number := values.first_number(value)) is not None:
            raise FaultyRow(
                f'the result {name} has the number {number}, and elsewhere text such as "NA". Return None '
                "for a value that does not apply, and NaN for a failure. Return a label always as text.",
                row,
            )
