"""Finding variables by the names that users type."""

from collections import Counter
from collections.abc import Iterable, Sequence

from simstudy.errors import InputError, Problems, listing, unknown


def default_names(count: int) -> list[str]:
    return [f"x{number}" for number in range(1, count + 1)]


def matches(name: object, names: Sequence[str]) -> list[int]:
    """The places of `name` in `names`: exactly as typed, or failing that in any letter case."""
    typed = str(name).strip()
    exact = [place for place, known in enumerate(names) if known == typed]
    return exact or [place for place, known in enumerate(names) if known.casefold() == typed.casefold()]


def position(name: object, names: Sequence[str], what: str = "column") -> int:
    """The one place of `name` in `names`, counted from 0."""
    found = matches(name, names)
    if not found:
        raise unknown(what, str(name), names)
    if len(found) > 1:
        raise InputError(f"{what} {name!r} could be any of {listing(names[place] for place in found)}")
    return found[0]


def positions(wanted: Iterable[object], names: Sequence[str]) -> list[int]:
    problems, found = Problems(), []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        with problems.noted():
            found.append(position(name, names))
    problems.raise_any()
    if not found:
        raise InputError("no columns were chosen")
    require_distinct([names[place] for place in found])
    return found


def require_distinct(names: Iterable[str]) -> None:
    if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"a column name may appear only once, but these are repeated: {listing(repeated)}")
