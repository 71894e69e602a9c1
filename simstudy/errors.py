"""The error that bad input raises, the phrases that its messages share, and the checks of options."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from functools import wraps
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")
_MOST_PROBLEMS = 15

on_command_line = ContextVar("on_command_line", default=False)


class InputError(ValueError):
    """Something that the user can put right. The command line prints it and exits with status 2."""


class MachineError(InputError):
    """This machine cannot run the study. It stops a run, and is never stored as a failed replicate."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged, so its estimates may not be the best."""


def option(name: str, value: object = None) -> str:
    """Write a keyword argument as the user types it: as a flag on the command line, else as in Python.

    >>> option("n_obs"), option("missing", "listwise")
    ('`n_obs`', "`missing='listwise'`")
    """
    if not on_command_line.get():
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    flag = f"-{name}" if name in ("g", "k", "n") else f"--{name.replace('_', '-')}"
    if isinstance(value, bool):
        return flag if value else flag.replace("--", "--no-")
    return flag if value is None else f"{flag}{'=' if str(value).startswith('-') else ' '}{value}"


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items with commas, counting those beyond the first `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def unknown(what: str, value: object, known: Iterable[object]) -> InputError:
    """Build the error for a name that is not among `known`, suggesting the nearest."""
    names = [str(name) for name in known]
    folded = {name.lower(): name for name in names}
    nearest = get_close_matches(str(value).lower(), folded, n=1)
    hint = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return InputError(f"unknown {what} {value!r}. {hint}Choose from: {listing(names, 20)}.")


def checked_keywords(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Make a public function answer a misspelt keyword with an `InputError` that suggests the nearest."""
    known = inspect.signature(function).parameters

    @wraps(function)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        for name in keywords:
            if name not in known:
                raise unknown("keyword", name, known)
        return function(*arguments, **keywords)

    return checked


class Problems:
    """Collects input errors, so that the user sees them all at once."""

    def __init__(self) -> None:
        self.messages: dict[str, None] = {}

    def add(self, problem: object) -> None:
        self.messages[str(problem)] = None

    def choice(self, name: str, value: Any, known: Collection[Any]) -> None:
        """Add a problem unless the option's value is one of `known`."""
        if value not in list(known):
            self.add(unknown(name, value, [each for each in known if each is not None]))

    def whole(self, name: str, value: Any, low: int, high: float = math.inf) -> None:
        """Add a problem unless the option's value is a whole number from `low` to `high`."""
        if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
            limits = f"from {low:,} to {high:,}" if high < math.inf else f"of at least {low:,}"
            self.add(f"{option(name)} must be a whole number {limits}, not {value!r}")

    def real(self, name: str, value: Any, low: float, high: float = math.inf, *, closed: bool = True) -> None:
        """Add a problem unless the option's value is a finite number between `low` and `high`."""
        number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
        if math.isfinite(number) and (low <= number <= high if closed else low < number < high):
            return
        if high < math.inf:
            limits = f"{'between' if closed else 'strictly between'} {low:g} and {high:g}"
        else:
            limits = f"{'of at least' if closed else 'above'} {low:g}"
        self.add(f"{option(name)} must be a number {limits}, not {value!r}")

    @contextmanager
    def noted(self, where: str = "") -> Iterator[None]:
        """Note an `InputError` raised in the body, and go on after it."""
        try:
            yield
        except InputError as error:
            self.add(f"{where}: {error}" if where else error)

    def raise_any(self) -> None:
        found = list(self.messages)
        if len(found) == 1:
            raise InputError(found[0])
        if found:
            lines = found[:_MOST_PROBLEMS]
            if len(found) > len(lines):
                lines.append(f"and {len(found) - len(lines):,} more")
            raise InputError("\n  - ".join([f"{len(found):,} problems:", *lines]))
