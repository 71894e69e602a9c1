"""Python's values in R's serialisation format (version 2, in the machine's byte order).

After a header, each value is a word of flags whose low byte is its type, then its length, its items, and any
attributes as a linked list of tagged values. See "Serialization Formats" in the manual R Internals.
"""

import hashlib
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from simstudy.engine.design.axes import Level
from simstudy.userstudy.r.values import RDict, RObject, original_of

SYMBOL, PAIR, TEXT, LOGICAL, INTEGER, REAL, STRINGS, LIST, RAW = 1, 2, 9, 10, 13, 14, 16, 19, 24
NULL, SEEN_SYMBOL = 254, 255
HAS_CLASS, HAS_ATTRIBUTES, HAS_TAG, UTF8 = 1 << 8, 1 << 9, 1 << 10, 1 << 15
NA_INTEGER = -(2**31)
HEADER = b"B\n" + struct.pack("3i", 2, 0x040000, 0x020300)
_NA_REAL = 0x7FF8_0000_0000_07A2  # the bits of the NaN that R takes for NA


class Encoded(bytes):
    """A value that is already in R's format."""


def serialise(value: Any) -> bytes:
    """A dict or tuple becomes a list, an array a vector or matrix, a DataFrame a data.frame, and NaN NA."""
    return HEADER + _written(value)


def integers(numbers: Any, attributes: Mapping[str, bytes] = {}) -> Encoded:
    return Encoded(_vector(INTEGER, len(numbers), np.asarray(numbers, np.int32).tobytes(), attributes))


def argument_list(positional: list[Any], named: Mapping[str, Any]) -> Encoded:
    """The list that `do.call` takes."""
    items = [*positional, *named.values()]
    names = {"names": _names([""] * len(positional) + [*named])} if named else {}
    return Encoded(_vector(LIST, len(items), b"".join(map(_written, items)), names))


def digest(value: Any) -> bytes:
    """A hash of the value as Python holds it, which shows whether it has been changed."""
    return _hash(_converted(value))


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _words(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}i", *numbers)


def _written(value: Any) -> bytes:
    """What came from R and is unchanged goes back as R's own bytes."""
    if isinstance(value, Encoded):
        return value
    converted, original = _converted(value), original_of(value)
    if original and original.content and original.digest == _hash(converted):
        return _raw(original.content)
    return converted


def _converted(value: Any) -> bytes:
    if value is None:
        return _words(NULL)
    if isinstance(value, str):
        return _names([value])
    if isinstance(value, bool):
        return _words(LOGICAL, 1, value)
    if isinstance(value, float) and not math.isnan(value):
        return _words(REAL, 1) + struct.pack("d", value)
    if isinstance(value, RObject):
        return _raw(value.content)
    if isinstance(value, pd.DataFrame):
        return _table(value)
    if isinstance(value, pd.Categorical):
        return _column(pd.Series(value))
    if isinstance(value, pd.Series):
        numbered = isinstance(value.index, pd.RangeIndex)
        return _column(value, {} if numbered else {"names": _names(value.index)})
    if isinstance(value, RDict) and value.original and value.original.atomic:
        labels = {"names": _names(value)}
        if all(isinstance(item, float) for item in value.values()):  # many times quicker than by pandas
            return _array(np.array([*value.values()]), labels)
        return _column(pd.Series(value), labels)
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        named = value if isinstance(value, Mapping) else value._asdict()
        return _vector(LIST, len(named), b"".join(map(_written, named.values())), {"names": _names(named)})
    if isinstance(value, tuple) or (isinstance(value, list) and not all(map(np.isscalar, value))):
        return _vector(LIST, len(value), b"".join(map(_written, value)), {})
    array = np.asanyarray(value.label if isinstance(value, Level) else value)
    return _array(array.ravel("F"), {"dim": integers(array.shape)} if array.ndim > 1 else {})


def _table(frame: pd.DataFrame) -> bytes:
    """A data.frame, or a matrix if R gave it as one. Labels of rows are kept if they are text."""
    named_rows = frame.index.inferred_type == "string" and frame.index.is_unique
    original = original_of(frame)
    if original and original.atomic:
        rows = _names(frame.index) if named_rows else _words(NULL)
        columns = _words(NULL) if isinstance(frame.columns, pd.RangeIndex) else _names(frame.columns)
        labels = {"dim": integers(frame.shape), "dimnames": _vector(LIST, 2, rows + columns, {})}
        return _array(frame.to_numpy().ravel("F"), labels)
    if all(dtype.kind in "iuf" for dtype in frame.dtypes):  # many times quicker than column by column
        items = [_array(column, {}) for column in frame.to_numpy(float, na_value=np.nan).T]
    else:
        items = [_column(column) for _, column in frame.items()]
    rows = _names(frame.index) if named_rows else integers([NA_INTEGER, -len(frame)])  # R's short 1, 2, ...
    labels = {"names": _names(frame.columns), "class": _names(["data.frame"]), "row.names": rows}
    return _vector(LIST, len(items), b"".join(items), labels)


def _column(column: pd.Series, attributes: Mapping[str, bytes] = {}) -> bytes:
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = column.array
        kind = _names(["ordered", "factor"] if values.ordered else ["factor"])
        codes = np.where(values.codes < 0, NA_INTEGER, values.codes.astype(np.int32) + 1)
        return integers(codes, {**attributes, "levels": _names(values.categories), "class": kind})
    if column.dtype == object and len(column) and isinstance(column.iloc[0], RObject):
        return _raw(b"")  # a matrix or list as a column, which survives only in an unchanged table
    if column.dtype.kind == "b":
        return _array(np.ma.array(column.to_numpy(bool, na_value=False), mask=column.isna()), attributes)
    if column.dtype.kind in "iuf":
        return _array(column.to_numpy(float, na_value=np.nan), attributes)
    return _array(column.to_numpy(), attributes)


def _array(flat: np.ndarray, attributes: Mapping[str, bytes]) -> bytes:
    """Whole numbers go as doubles, since R's integers overflow at 2³¹."""
    if flat.dtype.kind == "b":
        return _vector(
            LOGICAL, len(flat), np.ma.filled(flat.astype(np.int32), NA_INTEGER).tobytes(), attributes
        )
    if flat.dtype.kind in "iuf":
        reals = np.ma.filled(flat.astype(float), np.nan)
        reals.view(np.int64)[np.isnan(reals)] = _NA_REAL
        return _vector(REAL, len(flat), reals.tobytes(), attributes)
    return _vector(STRINGS, len(flat), b"".join(map(_text, flat.tolist())), attributes)


def _raw(content: bytes) -> bytes:
    return _vector(RAW, len(content), content, {})


def _names(names: Any) -> bytes:
    return _vector(STRINGS, len(names), b"".join(_text(str(name)) for name in names), {})


def _text(text: Any) -> bytes:
    if isinstance(text, str):
        encoded = text.encode()
        return _words(TEXT | UTF8, len(encoded)) + encoded
    if pd.isna(text) is True:
        return _words(TEXT, -1)
    raise TypeError(
        f"R cannot be given a {type(text).__name__} here; pass numbers, text, arrays, tables or dicts"
    )


def _vector(kind: int, length: int, items: bytes, attributes: Mapping[str, bytes]) -> bytes:
    if not attributes:
        return _words(kind, length) + items
    pairs = [_words(PAIR | HAS_TAG, SYMBOL) + _text(name) + value for name, value in attributes.items()]
    flags = kind | HAS_ATTRIBUTES | (HAS_CLASS if "class" in attributes else 0)
    return b"".join([_words(flags, length), items, *pairs, _words(NULL)])
