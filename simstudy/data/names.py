"""Reading the names of variables, and the ranges of names or numbers, that users type."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from simstudy.errors import InputError, Problems, listing, option, unknown


def default_names(count: int) -> list[str]:
    """x1, x2, ...: the names of columns that have none."""
    return [f"x{number}" for number in range(1, count + 1)]


def matches(name: object, names: Sequence[str]) -> list[int]:
    """The places of `name` in `names`: exactly as typed, or failing that in any letter case."""
    typed = str(name).strip()
    exact = [place for place, known in enumerate(names) if known == typed]
    return exact or [place for place, known in enumerate(names) if known.casefold() == typed.casefold()]


def position(name: object, names: Sequence[str], what: str = "column") -> int:
    """The one place of `name` in `names`, counted from 0.

    >>> position("AGE", ["id", "age"])
    1
    """
    found = matches(name, names)
    if not found:
        raise unknown(what, str(name), names)
    if len(found) > 1:
        raise InputError(f"{what} {name!r} could be any of {listing(names[place] for place in found)}")
    return found[0]


def _span(typed: object, names: Sequence[str]) -> Sequence[int]:
    """The place of one name, or the places of a range `first:last`. A name may itself hold a colon."""
    text = str(typed)
    if matches(text, names) or ":" not in text:
        return [position(text, names)]
    cuts = [(text[:at], text[at + 1 :]) for at, character in enumerate(text) if character == ":"]
    ends = next((cut for cut in cuts if all(matches(end, names) for end in cut)), cuts[0])
    first, last = (position(end, names) for end in ends)
    if first > last:
        raise InputError(f"the range {text!r} runs backwards: {names[last]!r} comes before {names[first]!r}")
    return range(first, last + 1)


def positions(wanted: Iterable[object], names: Sequence[str]) -> list[int]:
    """The places in `names`, counted from 0, of the `wanted` names and ranges.

    >>> positions(["age", "a1:A3"], ["A1", "A2", "A3", "age"])
    [3, 0, 1, 2]
    """
    problems, found = Problems(), []
    exact = {name: place for place, name in enumerate(names)}
    if isinstance(wanted, str):
        wanted = [wanted] if matches(wanted, names) else wanted.split(",")
    for name in wanted:
        if isinstance(name, str) and name in exact:
            found.append(exact[name])
            continue
        with problems.noted():
            found += _span(name, names)
    problems.raise_any()
    if not found:
        raise InputError("no columns were chosen")
    require_distinct([names[place] for place in found])
    return found


def without(names: Sequence[str], exclude: Iterable[object] | None) -> list[str]:
    """The `names` that are not among the names and ranges in `exclude`."""
    typed = [exclude] if isinstance(exclude, str) else [] if exclude is None else exclude
    gone = {place for each in typed for place in _span(each, names)}
    return [name for place, name in enumerate(names) if place not in gone]


def require_distinct(names: Sequence[str]) -> None:
    """Refuse column names that are repeated."""
    if len(set(names)) < len(names):
        repeated = [repr(name) for name, count in Counter(names).items() if count > 1]
        raise InputError(f"a column name may appear only once, but these are repeated: {listing(repeated)}")


def number_ranges(name: str, typed: str) -> list[int]:
    """The whole numbers, ascending, that the text of the option `name` lists singly or as ranges.

    >>> number_ranges("k", "5, 1-3")
    [1, 2, 3, 5]
    """
    numbers = set[int]()
    for part in typed.split(","):
        ends = re.fullmatch(r"\s*(\d{1,4})\s*(?:[-–:]\s*(\d{1,4})\s*)?", part)
        if not ends or int(ends[1]) > int(ends[2] or ends[1]):
            raise InputError(f"{option(name)} must be a whole number, or several as in 1-3,5, not {typed!r}")
        numbers.update(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return sorted(numbers)
