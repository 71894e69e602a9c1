"""Checking that the results of one measure, such as `est` and `true`, have parameters in common."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

from simstudy.engine.simulate import values
from simstudy.engine.simulate.values import Parameters
from simstudy.errors import InputError, listing

Pairs = Mapping[tuple[str, str], str]
"""Results that are compared entry by entry, with the name of a measure that compares them."""
_DEFAULT_INPUTS = {"bias": ("estimate", "true"), "coverage": ("estimate", "se")}
"""What a study that declares no measures has compared."""


def compared(measures: Sequence[Any]) -> Pairs:
    declared = {each.name: each.inputs for each in measures if each.kind != "custom"}
    pairs: dict[tuple[str, str], str] = {}
    for measure, inputs in (declared if measures else _DEFAULT_INPUTS).items():
        for pair in combinations([each for each in inputs if isinstance(each, str)], 2):
            pairs.setdefault(pair, measure)
    return pairs


def mismatch(pairs: Pairs, results: Mapping[str, Parameters], *, dicts: bool = False) -> str | None:
    """Why a measure would pair the wrong entries of these results, if one would.

    With `dicts`, two dicts or Series with no name in common count too.
    """
    for (one, other), measure in pairs.items():
        first, second = results.get(one), results.get(other)
        if not (first and second and first.names and second.names) or first.names == second.names:
            continue
        opening = f"the measure {measure} cannot match {one} with {other}"
        if not (first.named or second.named):
            ends = f"their last entries are [{first.names[-1]}] and [{second.names[-1]}]"
            return f"{opening}: {ends}. Give the arrays one shape, or use dicts."
        if (dicts or not (first.named and second.named)) and set(first.names).isdisjoint(second.names):
            return (
                f"{opening}: one has the parameters {listing(first.names)}, and the other has "
                f"{listing(second.names)}. Give them the same names, or return None for a result that does "
                "not apply."
            )
    return None


def require_matching(measures: Sequence[Any], result: Mapping[str, Any], size: int | None) -> None:
    """Raise `InputError` if a measure would pair the wrong entries of a trial's result, or none.

    `size` is that of the block, or None for a single replicate.
    """
    read: dict[str, Any] = {}
    for name, value in result.items():
        with suppress(values.Misfit):
            read[name] = values.of_block(value, size, "unknown") if size else values.stack([value], "unknown")
    listed = values.with_names({name: each for name, each in read.items() if isinstance(each, Parameters)})
    several = {name: each for name, each in listed.items() if len(each.names) > 1}  # one may be a number
    pairs = compared(measures)
    if fault := mismatch(pairs, several, dicts=True):
        raise InputError(fault)
    for one, other in [*pairs, *map(reversed, pairs)]:
        is_vector = getattr(read.get(other), "shape", None) == (size,)
        if is_vector and one in several and len(several[one].names) == size:
            raise InputError(
                f"a block has {size} replicates and as many parameters, so {other} could belong to "
                f"either. Give it the shape (1, {size}) or ({size}, {size}), or change `block_size`."
            )
