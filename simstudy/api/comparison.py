"""Comparing two computations of the same rows."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from simstudy.engine.store.schema import TIMED_OUT

Row = dict[str, Any]
REMEDIES = (
    "Draw only from `rng`, which `analyse` can take too, and pass it to any library that makes a generator "
    "of its own. Copy whatever replicates share before you change it. Draw what stays fixed in `prepare`."
)


def differences(
    first: Sequence[Row], second: Sequence[Row], tolerance: float, volatile: Collection[str]
) -> Iterator[tuple[int, str]]:
    """Yield the row and column of each value that differs by more than the relative `tolerance`.

    Warnings and the wording of errors count only at a tolerance of 0. The `volatile` columns never do, and
    nor do the results of a failed row, or a row that timed out.

    >>> list(differences([{"mean": 1.0, "took": 0.5}], [{"mean": 2.0, "took": 0.6}], 1e-6, ["took"]))
    [(0, 'mean')]
    """
    ignored = {*volatile, "error", "warning"} if tolerance else set(volatile)
    for row, (one, other) in enumerate(zip(first, second, strict=True)):
        errors = [one.get("error"), other.get("error")]
        if any(str(error).startswith(TIMED_OUT) for error in errors):
            continue
        if errors.count(None) == 1:
            yield row, "error"
            continue
        for name in {**one, **other} if errors[0] is None else ["error"]:
            if name not in ignored and not are_close(one.get(name), other.get(name), tolerance):
                yield row, name


def are_close(one: Any, other: Any, tolerance: float) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(
            are_close(*pair, tolerance) for pair in zip(one, other, strict=True)
        )
    if isinstance(one, float) and isinstance(other, float) and one != other:
        both_nan = math.isnan(one) and math.isnan(other)
        return both_nan or math.isclose(one, other, rel_tol=tolerance, abs_tol=tolerance * 1e-6)
    return one == other


def advice_on(results: Sequence[str], volatile: Collection[str]) -> str:
    """What to do about results that differ each time that they are computed."""
    declared = [*volatile, *(name for name in results if name != "error")]
    if len(declared) == len(volatile):
        return REMEDIES
    declaration = "volatile = [" + ", ".join(f'"{name}"' for name in declared) + "]"
    return f"{REMEDIES} If it is only a timing that differs, say so in the study: {declaration}."
