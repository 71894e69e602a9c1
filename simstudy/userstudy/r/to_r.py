"""Python's values to and from R's serialisation format (version 2, in the machine's byte order).

After a header, each value is a word of flags whose low byte is its type, then its length, its items, and any
attributes as a linked list of tagged values. Only vectors and lists are needed.
"""

import io
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.engine.design.axes import Level

_SYMBOL, _PAIR, _TEXT, _LOGICAL, _INTEGER, _REAL, _STRINGS, _LIST = 1, 2, 9, 10, 13, 14, 16, 19
_NULL, _SEEN_SYMBOL = 254, 255
_HAS_CLASS, _HAS_ATTRIBUTES, _HAS_TAG, _UTF8 = 1 << 8, 1 << 9, 1 << 10, 1 << 15
_NA = -(2**31)
_HEADER = b"B\n" + struct.pack("3i", 2, 0x040000, 0x020300)


def serialise(value: Any) -> bytes:
    """A dict or tuple becomes a list, an array a vector or matrix, and a DataFrame a data.frame."""
    return _HEADER + _written(value)


def deserialise(content: bytes) -> Any:
    """Whatever has names becomes a dict, another vector an array or a scalar, and NA becomes NaN.

    >>> deserialise(serialise({"loadings": pd.Series({"x1": 0.5, "x2": 0.75}), "fitted": True}))
    {'loadings': {'x1': 0.5, 'x2': 0.75}, 'fitted': True}
    """
    return _Reader(content[len(_HEADER) :]).value()


def _words(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}i", *numbers)


def _written(value: Any) -> bytes:
    if value is None:
        return _words(_NULL)
    if isinstance(value, pd.DataFrame):
        if all(dtype.kind in "iuf" for dtype in value.dtypes):  # many times quicker than column by column
            columns = [_array(column, {}) for column in value.to_numpy(float, na_value=np.nan).T]
        else:
            columns = [_column(column) for _, column in value.items()]
        rows = _integers([_NA, -len(value)])  # R's short form of the row names 1, 2, ...
        labels = {"names": _names(value.columns), "class": _names(["data.frame"]), "row.names": rows}
        return _vector(_LIST, len(columns), b"".join(columns), labels)
    if isinstance(value, pd.Series):
        return _column(
            value, {} if isinstance(value.index, pd.RangeIndex) else {"names": _names(value.index)}
        )
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        named = value if isinstance(value, Mapping) else value._asdict()
        return _vector(_LIST, len(named), b"".join(map(_written, named.values())), {"names": _names(named)})
    if isinstance(value, tuple) or (isinstance(value, list) and not all(map(np.isscalar, value))):
        return _vector(_LIST, len(value), b"".join(map(_written, value)), {})
    array = np.asanyarray(value.label if isinstance(value, Level) else value)
    return _array(array.ravel("F"), {"dim": _integers(array.shape)} if array.ndim > 1 else {})


def _column(column: pd.Series, attributes: Mapping[str, bytes] = {}) -> bytes:
    if isinstance(column.dtype, pd.CategoricalDtype):
        kind = _names(["ordered", "factor"] if column.cat.ordered else ["factor"])
        codes = np.where(column.isna(), _NA, column.cat.codes.astype(np.int32) + 1)
        return _integers(codes, {**attributes, "levels": _names(column.cat.categories), "class": kind})
    if pd.api.types.is_numeric_dtype(column) and column.hasnans:
        return _array(column.to_numpy(float, na_value=np.nan), attributes)
    return _array(column.to_numpy(), attributes)


def _array(flat: np.ndarray, attributes: Mapping[str, bytes]) -> bytes:
    """Whole numbers go as doubles, since R's integers overflow at 2³¹."""
    if flat.dtype.kind == "b":
        return _vector(_LOGICAL, len(flat), np.ma.filled(flat.astype(np.int32), _NA).tobytes(), attributes)
    if flat.dtype.kind in "iuf":
        return _vector(_REAL, len(flat), np.ma.filled(flat.astype(float), np.nan).tobytes(), attributes)
    return _vector(_STRINGS, len(flat), b"".join(map(_text, flat.tolist())), attributes)


def _integers(numbers: Any, attributes: Mapping[str, bytes] = {}) -> bytes:
    return _vector(_INTEGER, len(numbers), np.asarray(numbers, np.int32).tobytes(), attributes)


def _names(names: Any) -> bytes:
    return _vector(_STRINGS, len(names), b"".join(_text(str(name)) for name in names), {})


def _text(text: Any) -> bytes:
    if isinstance(text, str):
        return _words(_TEXT | _UTF8, len(encoded := text.encode())) + encoded
    if pd.isna(text) is True:
        return _words(_TEXT, -1)
    raise TypeError(
        f"R cannot be given a {type(text).__name__} here; pass numbers, text, arrays, tables or dicts"
    )


def _vector(kind: int, length: int, items: bytes, attributes: Mapping[str, bytes]) -> bytes:
    if not attributes:
        return _words(kind, length) + items
    pairs = [_words(_PAIR | _HAS_TAG, _SYMBOL) + _text(name) + value for name, value in attributes.items()]
    flags = kind | _HAS_ATTRIBUTES | (_HAS_CLASS if "class" in attributes else 0)
    return b"".join([_words(flags, length), items, *pairs, _words(_NULL)])


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.read = io.BytesIO(content).read
        self.symbols: list[str] = []

    def word(self) -> int:
        return struct.unpack("i", self.read(4))[0]

    def value(self) -> Any:
        flags = self.word()
        kind = flags & 255
        if kind == _NULL:
            return None
        if kind == _SYMBOL:
            self.symbols.append(self.value())
            return self.symbols[-1]
        if kind == _SEEN_SYMBOL:
            return self.symbols[(flags >> 8) - 1]
        if kind == _PAIR:
            name, value = self.value(), self.value()
            return {name: value, **(self.value() or {})}
        if kind == _TEXT:
            return None if (length := self.word()) < 0 else self.read(length).decode(errors="replace")
        items = self.items(kind, self.word())
        return _python_value(items, self.value() if flags & _HAS_ATTRIBUTES else {})

    def items(self, kind: int, length: int) -> Any:
        if kind in (_LIST, _STRINGS):
            items = [self.value() for _ in range(length)]
            return items if kind == _LIST else np.array(items, object)
        if kind == _REAL:
            return np.frombuffer(bytearray(self.read(8 * length)), float)
        numbers = np.frombuffer(self.read(4 * length), np.int32)
        if (numbers == _NA).any():
            return np.where(numbers == _NA, np.nan, numbers)
        return numbers.astype(bool if kind == _LOGICAL else np.int64)


def _python_value(items: Any, attributes: Mapping[str, Any]) -> Any:
    if "dim" in attributes:
        return items.reshape(attributes["dim"], order="F")
    if "names" not in attributes:
        return items.item() if isinstance(items, np.ndarray) and len(items) == 1 else items
    names: Sequence[str] = np.atleast_1d(attributes["names"]).tolist()
    named = dict(zip(names, items if isinstance(items, list) else items.tolist(), strict=True))
    if len(named) < len(names):
        raise ValueError(f"R returned values whose names repeat or are missing: {names}")
    return pd.DataFrame(named, index=range(attributes["rows"])) if "rows" in attributes else named
