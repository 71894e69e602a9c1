"""The types of a run's results, and how they widen when a result first appears.

A type is named `bool`, `int`, `float` or `str`, or `unknown` for a result that has only been None so far.
A name that ends in `[]`, such as `float[]`, is that of a result with one value for each parameter. Such
results are stored as lists, in the order of a further column that lists the parameters' names.
"""

from collections.abc import Container, Mapping
from typing import Any, get_args

import pyarrow as pa

from simstudy.errors import InputError

Types = dict[str, str]
"""The name of each column's type, by the column's name."""

_SCALARS = {
    "unknown": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.string(),
}
ARROW_TYPES = _SCALARS | {f"{name}[]": pa.list_(each) for name, each in _SCALARS.items()}
_NAMES = {arrow: name for name, arrow in ARROW_TYPES.items()}
_NUMBERS = ["bool", "int", "float"]
_WORDS = {"bool": "true or false", "str": "text"}


class TypeConflict(InputError):
    """A result has values of two types that no one column can hold."""


class UnequalColumns(InputError):
    """Two methods return results of different names."""

    def __str__(self) -> str:
        return f"{self.args[0]}. Every method must return the same names, with None where one does not apply."


def declared_types(columns: Mapping[str, Any]) -> Types:
    """The names of the types in a study's `columns`.

    >>> declared_types({"converged": bool, "loading": list[float]})
    {'converged': 'bool', 'loading': 'float[]'}
    """
    return {n: f"{get_args(t)[0].__name__}[]" if get_args(t) else t.__name__ for n, t in columns.items()}


def per_parameter(dtype: str) -> bool:
    return dtype.endswith("[]")


def parameter_column(results: Mapping[str, str]) -> str | None:
    """The column that names the parameters, or None if no result has any.

    >>> parameter_column({"est": "float[]"}), parameter_column({"est": "float[]", "parameter": "str"})
    ('parameter', 'parameter_name')
    """
    if not any(map(per_parameter, results.values())):
        return None
    return "parameter_name" if "parameter" in results else "parameter"


def require_no_clash(results: Mapping[str, str], axes: Container[str]) -> None:
    if parameter_column(results) and "parameter" in axes:
        raise InputError("the study has results with parameters, so it cannot have an axis `parameter` too")


def wider(first: str, second: str) -> str | None:
    """The narrowest type that holds the values of both, or None if there is none.

    >>> wider("unknown", "str"), wider("bool[]", "float[]"), wider("float", "str")
    ('str', 'float[]', None)
    """
    if first == second or "unknown" in (first, second):
        return second if first == "unknown" else first
    if per_parameter(first) and per_parameter(second):
        entry = wider(first[:-2], second[:-2])
        return entry and f"{entry}[]"
    return max(first, second, key=_NUMBERS.index) if first in _NUMBERS and second in _NUMBERS else None


def widened(results: Mapping[str, str], seen: Mapping[str, str]) -> Types:
    """The `results`, with types that also hold the values `seen`. Raises `TypeConflict`."""
    found = dict(results)
    for name, dtype in seen.items():
        both = wider(found.get(name, "unknown"), dtype)
        if both is None:
            raise TypeConflict(
                f"the study's result {name} is {in_words(found[name])} in some replicates and "
                f"{in_words(dtype)} in others. Make it one or the other, or None where it does not apply."
            )
        found[name] = both
    return found


def in_words(dtype: str) -> str:
    return "a value for each parameter" if per_parameter(dtype) else _WORDS.get(dtype, "a number")


def schema_of(types: Mapping[str, str]) -> pa.Schema:
    return pa.schema({name: ARROW_TYPES[dtype] for name, dtype in types.items()})


def result_schema(results: Mapping[str, str]) -> pa.Schema:
    """The columns after `replicate`: the parameters' names if any, the results, `error` and `warning`."""
    names = parameter_column(results)
    return schema_of({**({names: "str[]"} if names else {}), **results, "error": "str", "warning": "str"})


def result_types(schema: pa.Schema) -> Types:
    """The inverse of `result_schema`."""
    types = {field.name: _NAMES[field.type] for field in schema if field.name not in ("error", "warning")}
    if any(map(per_parameter, types.values())):
        del types[schema.names[0]]
    return types


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table under a wider schema. A column that it lacks is null."""
    if table.schema == schema:
        return table
    known = dict(zip(table.column_names, table.columns, strict=True))
    columns = [
        known[field.name].cast(field.type)
        if field.name in known and known[field.name].null_count < len(table)
        else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)
