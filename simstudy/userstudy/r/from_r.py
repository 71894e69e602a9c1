"""Reading what `plain` in `server.R` makes of an R value, in the format that `to_r` describes."""

import io
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from simstudy.userstudy.r import to_r
from simstudy.userstudy.r.values import Original, RObject, remembering


def deserialise(content: bytes) -> Any:
    """Whatever has names becomes a dict, another vector an array or a scalar, and NA becomes NaN.

    >>> deserialise(to_r.serialise({"loadings": pd.Series({"x1": 0.5, "x2": 0.75}), "fitted": True}))
    {'loadings': {'x1': 0.5, 'x2': 0.75}, 'fitted': True}
    """
    return _Reader(content[len(to_r.HEADER) :]).value()


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.read = io.BytesIO(content).read
        self.symbols: list[str] = []

    def word(self) -> int:
        return struct.unpack("i", self.read(4))[0]

    def value(self) -> Any:
        flags = self.word()
        kind = flags & 255
        if kind == to_r.NULL:
            return None
        if kind == to_r.SYMBOL:
            self.symbols.append(self.value())
            return self.symbols[-1]
        if kind == to_r.SEEN_SYMBOL:
            return self.symbols[(flags >> 8) - 1]
        if kind == to_r.PAIR:
            name, value = self.value(), self.value()
            return {name: value, **(self.value() or {})}
        length = self.word()
        if kind == to_r.TEXT:
            return None if length < 0 else self.read(length).decode(errors="replace")
        if kind == to_r.RAW:
            return self.read(length)
        if flags == to_r.REAL and length == 1:  # the commonest value, which needs no array
            (number,) = struct.unpack("d", self.read(8))
            return math.nan if math.isnan(number) else number
        items = self.items(kind, length)
        return _python_value(items, self.value() if flags & to_r.HAS_ATTRIBUTES else {})

    def items(self, kind: int, length: int) -> Any:
        if kind in (to_r.LIST, to_r.STRINGS):
            items = [self.value() for _ in range(length)]
            return items if kind == to_r.LIST else np.array(items, object)
        if kind == to_r.REAL:
            reals = np.frombuffer(self.read(8 * length), float)
            return np.where(np.isnan(reals), np.nan, reals)  # R's NA would make NumPy warn
        numbers = np.frombuffer(self.read(4 * length), np.int32)
        if (numbers == to_r.NA_INTEGER).any():
            return np.where(numbers == to_r.NA_INTEGER, np.nan, numbers)
        return numbers.astype(bool if kind == to_r.LOGICAL else np.int64)


def _python_value(items: Any, attributes: Mapping[str, Any]) -> Any:
    if not attributes:
        return items.item() if isinstance(items, np.ndarray) and len(items) == 1 else items
    if attributes.get("kind") == "opaque":
        return RObject(attributes["label"], attributes["original"])
    value = _shaped(items, attributes)
    atomic = not isinstance(items, list)
    if atomic and isinstance(value, dict | pd.DataFrame):
        value = remembering(value, Original(atomic))
    if "original" in attributes:
        value = remembering(value, Original(atomic, attributes["original"], to_r.digest(value)))
    return value


def _shaped(items: Any, attributes: Mapping[str, Any]) -> Any:
    if "categories" in attributes:
        codes = np.nan_to_num(items).astype(int) - 1
        items = _factor(codes, _labels(attributes, "categories"), attributes["ordered"])
    rows = _labels(attributes, "rows")
    if attributes.get("kind") == "data.frame":
        columns = dict(zip(_distinct(_labels(attributes, "names") or []), items, strict=True))
        return pd.DataFrame(columns, index=rows or pd.RangeIndex(attributes["size"]))
    if "dim" in attributes:
        array, names = np.asarray(items).reshape(attributes["dim"], order="F"), _labels(attributes, "columns")
        return pd.DataFrame(array, rows, names) if rows or names else array
    if "names" in attributes:
        return _named(_labels(attributes, "names"), items if isinstance(items, list) else items.tolist())
    return items.item() if isinstance(items, np.ndarray) and len(items) == 1 else items


def _labels(attributes: Mapping[str, Any], name: str) -> Any:
    """An attribute of text as a list, or None if there is none."""
    if name not in attributes:
        return None
    return attributes[name].tolist() if isinstance(attributes[name], np.ndarray) else [attributes[name]]


def _factor(codes: np.ndarray, levels: list[str | None], ordered: bool) -> pd.Categorical:
    """R allows NA as a level, which pandas can hold only as text."""
    return pd.Categorical.from_codes(codes, ["<NA>" if level is None else level for level in levels], ordered)


def _named(names: list[str | None], items: list[Any]) -> dict[str, Any]:
    """An estimate that comes again under its name, as lavaan gives those held equal, is kept once."""
    if len(set(names)) == len(names) and all(names):
        return dict(zip(map(str, names), items, strict=True))
    first: dict[str | None, Any] = {}
    kept = []
    for place, (name, item) in enumerate(zip(names, items, strict=True), 1):
        if not (name and name in first and _same_estimate(first[name], item)):
            first.setdefault(name, item)
            kept.append((name or str(place), item))
    return dict(zip(_distinct([name for name, _ in kept]), [item for _, item in kept], strict=True))


def _same_estimate(one: Any, other: Any) -> bool:
    """Whole numbers and truth values may well be equal by chance."""
    both_real = isinstance(one, float) and isinstance(other, float)
    return both_real and not one.is_integer() and math.isclose(one, other, rel_tol=1e-7)


def _distinct(names: list[Any]) -> list[str]:
    """Number the repeats of a name, as R's `make.unique` does: a, a.1, a.2."""
    found: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for name in map(str, names):
        label = name
        while label in found:
            repeats[name] = repeats.get(name, 0) + 1
            label = f"{name}.{repeats[name]}"
        found[label] = None
    return list(found)
