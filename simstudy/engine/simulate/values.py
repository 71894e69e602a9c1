"""Reading one result of `analyse` as an array: a value for each replicate, or for each parameter too."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from numbers import Real
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.store.columns import per_parameter

SCALARS = frozenset({float, int, bool, str, type(None), np.float64, np.int64, np.bool_})
_FLOATS = frozenset({float, np.float64})
_TYPE_OF_KIND = {"b": "bool", "U": "str", "T": "str", "i": "float", "u": "float", "f": "float"}
_KINDS_HELD = {"bool": "b", "int": "biu", "float": "biuf", "unknown": "biufUT"}


class Misfit(ValueError):
    """A value that its column cannot hold. The message follows the result's name."""


class Labelled(NamedTuple):
    """The contents of a Series or DataFrame, with the labels along each of its `axes`."""

    axes: tuple[Sequence[Any], ...]
    values: np.ndarray


class Floats(NamedTuple):
    """The contents of a dict of floats, packed so that many such dicts are quick to join."""

    labels: tuple[Any, ...]
    values: bytes


class Parameters(NamedTuple):
    """`values` is (replicates, p), or (1, p) if all share them. Unless `named`, the names are positions."""

    names: tuple[str, ...]
    values: np.ndarray
    named: bool


def frozen(value: Any) -> Any:
    """A copy of a result that later calls of the study cannot change, with no pandas objects in it."""
    if type(value) is np.ndarray:
        return value.copy()
    if isinstance(value, dict) and _FLOATS.issuperset(map(type, value.values())):
        return Floats(tuple(value), _packer(len(value))(*value.values()))
    if hasattr(type(value), "iloc"):
        values = value.values
        values = values.copy() if type(values) is np.ndarray else value.to_numpy(object, na_value=None)
        return Labelled((_labels(value.index),) if values.ndim == 1 else (*map(_labels, value.axes),), values)
    if isinstance(value, Mapping):
        return {name: each if type(each) in SCALARS else frozen(each) for name, each in value.items()}
    if _is_absent(value):
        return None
    if hasattr(value, "isna"):  # such as `pd.array([1, pd.NA])`
        return value.to_numpy(object, na_value=None)
    return value.copy() if isinstance(value, np.ndarray | list) else value


def _is_absent(value: Any) -> bool:
    """Whether the value is None, masked or `pd.NA`, which is known by name so that pandas need not load."""
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType"


@cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}d").pack


_last_index: list[tuple[Any, tuple[Any, ...]]] = [(None, ())]


def _labels(index: Any) -> tuple[Any, ...]:
    """An index's labels. Results often share one index, so the last is remembered."""
    last, labels = _last_index[0]
    if not index.is_(last):  # `is_` sees through the views that pandas makes
        as_arrow = getattr(index.values, "__arrow_array__", None)  # four times faster for text
        labels = tuple(as_arrow().to_pylist() if as_arrow else index.tolist())
        _last_index[0] = index, labels
    return labels


def forms(values: Sequence[Any]) -> list[list[Any]]:
    """Each value's type, and its shape or labels. Values that agree in both can be joined by `stack`."""
    types = list(map(type, values))
    readers = {kind: _reader_of_form(kind) for kind in set(types)}
    if len(readers) > 1:
        return [types, [readers[type(value)](value) for value in values]]
    return [types] if types[0] in SCALARS else [types, list(map(readers[types[0]], values))]


def _reader_of_form(kind: type) -> Callable[[Any], Any]:
    if kind is Floats:
        return attrgetter("labels")
    if kind is Labelled:
        return attrgetter("axes", "values.shape", "values.dtype")
    if issubclass(kind, np.ndarray):
        return attrgetter("shape", "dtype")
    return tuple if kind is dict else len if issubclass(kind, list | tuple) else type


def stack(values: Sequence[Any], dtype: str) -> np.ndarray | Parameters | None:
    """Join the values of one form that single replicates gave for a column of this type."""
    first = values[0]
    if first is None:
        return None
    if type(first) is str:
        return _texts(values)
    if type(first) is Floats:
        entries = np.frombuffer(b"".join([each.values for each in values]))
        return _named(first.labels, entries.reshape(len(values), len(first.labels)))
    if type(first) is dict:
        return _named(tuple(first), _array([list(each.values()) for each in values]))
    axes = first.axes if type(first) is Labelled else None
    array = _array(values if axes is None else [each.values for each in values], masked=np.ma.isMA(first))
    if array.ndim == 1 or (array.shape[1:] == (1,) and not (per_parameter(dtype) or dtype == "unknown")):
        return array.reshape(-1)
    if axes is None:
        return _positional(array)
    return _named(axes[0] if len(axes) == 1 else [*product(*axes)], array.reshape(len(values), array[0].size))


def of_block(value: Any, size: int, dtype: str) -> np.ndarray | Parameters | None:
    """Read what a block of `size` replicates gave for a column of this type.

    An array of length `size` has a value for each replicate, unless the column is known to hold parameters.
    """
    if value is None:
        return None
    if type(value) is Floats:
        return stack([value], dtype)
    if type(value) is dict:
        entries = [_per_replicate(_array(np.ma.masked if v is None else v), size) for v in value.values()]
        known = [each for each in entries if np.ma.count(each)]
        values = np.ma.masked_all((size, len(entries)), np.result_type(*known) if known else float)
        for i, each in enumerate(entries):
            values[:, i] = each
        return _named(tuple(value), values)
    labels, array = (
        (value.axes[-1], _array(value.values)) if type(value) is Labelled else (None, _array(value))
    )
    if array.ndim == 1 and (per_parameter(dtype) or (dtype == "unknown" and len(array) != size)):
        array = array[None]
    if array.ndim < 2 or len(array) not in (1, size):
        return _per_replicate(array, size)
    return _positional(array) if labels is None else _named(labels, array)


def _texts(values: Sequence[str]) -> np.ndarray:
    """NumPy's usual type for text would make each as long as the longest."""
    try:
        return np.array(values, np.dtypes.StringDType())
    except UnicodeError:
        raise Misfit("is text with a character that UTF-8 cannot hold") from None


def _per_replicate(array: np.ndarray, size: int) -> np.ndarray:
    if array.shape not in ((), (size,)):
        raise Misfit(f"has shape {array.shape}, not one value for each replicate")
    return array


def _array(value: Any, *, masked: bool = False) -> np.ndarray:
    """The value as an array, in which None is masked. It may be a list of `masked` arrays."""
    try:
        array = np.ma.array(value) if masked else np.asanyarray(value)
    except ValueError:
        raise Misfit("has entries of unequal lengths") from None
    if array.dtype != object:
        return array
    absent = np.ma.getmaskarray(array) | np.array([*map(_is_absent, array.flat)], bool).reshape(array.shape)
    known = np.array(np.asarray(array)[~absent].tolist())
    if known.ndim != 1:
        raise Misfit("has entries of unequal lengths")
    filled = np.zeros(array.shape, known.dtype)
    filled[~absent] = known
    return np.ma.array(filled, mask=absent)


def _named(labels: Sequence[Any], values: np.ndarray) -> Parameters:
    names = tuple(",".join(map(str, each)) if type(each) is tuple else str(each) for each in labels)
    if values.ndim != 2:
        raise Misfit("must have one value for each parameter")
    if len(set(names)) < len(names):
        raise Misfit("has two parameters of one name")
    return Parameters(names, values, True)


def _positional(values: np.ndarray) -> Parameters:
    """A vector's parameters are named 0, 1, ..., and a matrix's 0,0, 0,1, ..."""
    names = tuple(",".join(map(str, index)) for index in np.ndindex(values.shape[1:]))
    return Parameters(names, values.reshape(len(values), len(names)), False)


def type_of(value: np.ndarray | Parameters | None) -> str | None:
    """The type of column that a value calls for, or None if there is none.

    Whole numbers are floats, since the next may be. NaN marks a failure, and so says nothing of the type.
    """
    if isinstance(value, Parameters):
        entry = type_of(value.values)
        return entry and f"{entry}[]"
    if value is None or not np.ma.count(value) or (value.dtype.kind == "f" and np.isnan(value).all()):
        return "unknown"
    return _TYPE_OF_KIND.get(value.dtype.kind)


def require_fit(read: np.ndarray | Parameters, dtype: str, value: Any) -> None:
    """Raise `Misfit` unless a column of this type can hold what was `read` from the study's `value`."""
    entry, listed = dtype.removesuffix("[]"), isinstance(read, Parameters)
    array = read.values if isinstance(read, Parameters) else read
    if dtype != "unknown" and listed != (entry != dtype):
        if listed or type_of(read) != "unknown":  # one NaN may stand for all the parameters
            raise Misfit(f"has {'several values' if listed else 'one value'}, unlike in other replicates")
    elif entry != "str" and array.dtype.kind not in _KINDS_HELD[entry] and np.ma.count(array):
        if listed and _is_whole_but_for_nan(array, entry):
            return
        held = "float" if entry == "unknown" else entry
        raise Misfit(f"changed its type: the column holds {held}, not {value!r:.60}")


def _is_whole_but_for_nan(array: np.ndarray, entry: str) -> bool:
    """Whether each row has a NaN, which turned its truth values or whole numbers into floats."""
    if array.dtype.kind != "f":
        return False
    numbers = np.ma.filled(array, 0.0)
    nan = np.isnan(numbers)
    held = (
        np.isin(numbers, [0, 1]) if entry == "bool" else (numbers == numbers.round()) & (abs(numbers) < 2**53)
    )
    return bool(nan.any(axis=1).all() and (held | nan).all())


def is_text(read: np.ndarray | Parameters, dtype: str) -> bool:
    """Whether what was `read` is text, or would be stored as text in a column of this type."""
    array = read.values if isinstance(read, Parameters) else read
    return dtype.startswith("str") or array.dtype.kind in "UT"


def first_number(value: Any) -> Any:
    """The first number other than NaN in a snapshot of a result, or None if it has none."""
    if isinstance(value, Floats):
        value = np.frombuffer(value.values)
    elif isinstance(value, Labelled):
        value = value.values
    elif isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, np.ndarray):
        value = [] if value.dtype.kind in "UT" else value.ravel().tolist()
    if isinstance(value, list | tuple):
        return next((number for number in map(first_number, value) if number is not None), None)
    return value if isinstance(value, Real | np.bool_) and value == value else None


def with_names(results: dict[str, Parameters]) -> dict[str, Parameters]:
    """Give each array the names of the nearest earlier named result of its length, or else of a later one."""
    names = {len(each.names): each.names for each in reversed(results.values()) if each.named}
    found = {}
    for name, each in results.items():
        if each.named:
            names[len(each.names)] = each.names
        has_names = len(each.names) in names
        found[name] = Parameters(names[len(each.names)], each.values, True) if has_names else each
    return found
