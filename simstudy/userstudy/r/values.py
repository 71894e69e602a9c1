"""Python values that remember the R object which they stand for, so that R can be given that object back.

A factor's contrasts, a series' frequency or a fitted model have no form in Python. So a value from R carries
R's own bytes, which are sent back in its place unless Python has changed it meanwhile.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

_ATTRIBUTE = "r_original"


@dataclass(frozen=True)
class Original:
    """What a value was in R.

    Attributes:
        atomic: Whether it was a vector or matrix. A dict or DataFrame then goes back as one, even if changed.
        content: R's own bytes, if the value's form in Python loses something.
        digest: The hash of that form when it arrived.
    """

    atomic: bool
    content: bytes = field(default=b"", repr=False)
    digest: bytes = b""

    def __deepcopy__(self, memo: Any) -> "Original":
        return self


@dataclass(frozen=True)
class RObject:
    """An R object without a form in Python, such as a function. It can only be passed to R."""

    r_class: str
    content: bytes = field(repr=False)


class RDict(dict[str, Any]):
    """A named list or vector."""

    original: Original | None = None


class RList(list[Any]):
    """A list without names."""

    original: Original | None = None


class RArray(np.ndarray):
    """A vector or array with attributes. What is computed from it is an ordinary array or number."""

    original: Original | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __deepcopy__(self, memo: Any) -> Any:
        return remembering(np.array(self), self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return remembering, (np.asarray(self), self.original)


def remembering(value: Any, original: Original | None) -> Any:
    """The value, with its original attached. A scalar is returned as it is."""
    if isinstance(value, pd.DataFrame):
        value.attrs[_ATTRIBUTE] = original
        return value
    if isinstance(value, np.ndarray):
        value = value.view(RArray)
    elif isinstance(value, dict | list):
        value = RDict(value) if isinstance(value, dict) else RList(value)
    elif not isinstance(value, pd.Categorical):
        return value
    value.original = original
    return value


def original_of(value: Any) -> Original | None:
    if isinstance(value, pd.DataFrame):
        return value.attrs.get(_ATTRIBUTE)
    can_have_one = isinstance(value, RDict | RList | RArray | pd.Categorical)
    return getattr(value, "original", None) if can_have_one else None
