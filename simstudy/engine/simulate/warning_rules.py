"""A study's own warning filters and `np.seterr`, which hold in every process that runs it."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

NUMPY_DEFAULTS: Mapping[str, Any] = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


class Filter(NamedTuple):
    """The arguments of `warnings.filterwarnings`. The category is a name, so a worker need not import it."""

    action: Any
    message: str
    category: str
    module: str
    line: int


@dataclass(frozen=True)
class WarningRules:
    """Which warnings are raised or ignored. Every other is recorded, each time that it is given."""

    filters: tuple[Filter, ...] = ()
    float_errors: Mapping[str, Any] = field(default_factory=NUMPY_DEFAULTS.copy)  # type: ignore[attr-defined]

    @classmethod
    def of(cls, filters: Iterable[Any]) -> "WarningRules":
        """The rules of some entries of `warnings.filters`, and of NumPy's present settings."""
        own = tuple(
            Filter(
                action if action in ("error", "ignore") else "always",
                getattr(message, "pattern", message) or "",
                _full_name(category),
                getattr(module, "pattern", module) or "",
                line,
            )
            for action, message, category, module, line in filters
        )
        return cls(own, {**np.geterr(), "call": np.geterrcall()})

    @contextmanager
    def applied(self) -> Iterator[list[Any]]:
        """Put the rules in force, and yield the list to which Python appends the warnings."""
        with warnings.catch_warnings(record=True) as caught, np.errstate(**self.float_errors):
            warnings.simplefilter("always")
            for action, message, category, module, line in reversed(self.filters):
                warnings.filterwarnings(action, message, _category_named(category), module, line)
            yield caught


def _full_name(category: type) -> str:
    return f"{category.__module__}.{category.__qualname__}"


class _MatchingByName(type):
    """Makes a class count as a base of every class that has a base of its name."""

    def __subclasscheck__(cls, other: type) -> bool:
        return cls.__name__ in map(_full_name, other.__mro__)


@cache
def _category_named(name: str) -> Any:
    return _MatchingByName(name, (Warning,), {})
