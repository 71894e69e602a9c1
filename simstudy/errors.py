"""The error that bad input raises, and the phrases its messages share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user can put right. The command line prints it and exits with status 2."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items with commas, counting those beyond the first `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def unknown(what: str, value: object, known: Iterable[object]) -> InputError:
    """Build the error for a name that is not among `known`, suggesting the nearest."""
    names = [str(name) for name in known]
    folded = {name.lower(): name for name in names}
    nearest = get_close_matches(str(value).lower(), folded, n=1)
    hint = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return InputError(f"unknown {what} {value!r}. {hint}Choose from: {listing(names, 20)}.")


class Problems:
    """Collects input errors, so that the user sees them all at once."""

    def __init__(self) -> None:
        self.messages: dict[str, None] = {}

    def add(self, problem: object) -> None:
        self.messages[str(problem)] = None

    @contextmanager
    def noted(self, where: str = "") -> Iterator[None]:
        """Note an `InputError` raised in the body, and go on after it."""
        try:
            yield
        except InputError as error:
            self.add(f"{where}: {error}" if where else error)

    def raise_any(self, most: int = 15) -> None:
        found = list(self.messages)
        if len(found) == 1:
            raise InputError(found[0])
        if found:
            lines = found[:most] + ([f"and {len(found) - most:,} more"] if len(found) > most else [])
            raise InputError("\n  - ".join([f"{len(found):,} problems:", *lines]))
