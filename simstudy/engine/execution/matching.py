"""Checking that the results of one measure, such as `est` and `true`, have parameters in common."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any

from simstudy.engine.execution import values
from simstudy.engine.execution.values import Parameters
from simstudy.errors import InputError, listing

_DEFAULT_INPUTS = {"bias": ("estimate", "true"), "coverage": ("estimate", "se")}
"""What a study that declares no measures has compared."""


def require_matching(measures: Sequence[Any], result: Mapping[str, Any], size: int | None) -> None:
    """Raise `InputError` if a measure would pair the wrong entries of a result of `analyse`, or none.

    `size` is that of the block, or None for a single replicate.
    """
    read: dict[str, Any] = {}
    for name, value in result.items():
        with suppress(values.Misfit):
            read[name] = values.of_block(value, size, "unknown") if size else values.stack([value], "unknown")
    listed = values.with_names({n: v for n, v in read.items() if isinstance(v, Parameters) and v.names})
    declared = {each.name: each.inputs for each in measures if each.kind != "custom"}
    for measure, inputs in (declared if measures else _DEFAULT_INPUTS).items():
        for one, other in permutations([name for name in inputs if name in listed], 2):
            if fault := _unmatched(listed[one], listed[other]):
                raise InputError(f"the measure {measure} cannot match {one} with {other}: {fault}")
        if size and size > 1 and any(len(listed[name].names) == size for name in inputs if name in listed):
            for name in inputs:
                if getattr(read.get(name), "shape", None) == (size,):
                    raise InputError(
                        f"a block has {size} replicates and as many parameters, so {name} could belong to "
                        f"either. Give it the shape (1, {size}) or ({size}, {size}), or change `block_size`."
                    )


def _unmatched(first: Parameters, second: Parameters) -> str | None:
    """Why the entries cannot be paired, if they cannot. An array of length 1 may be a plain number."""
    if first.names == second.names or 1 in (len(first.names), len(second.names)):
        return None
    if not (first.named or second.named):
        ends = f"their last entries are [{first.names[-1]}] and [{second.names[-1]}]"
        return f"{ends}. Give the arrays one shape, or use dicts."
    if set(first.names).isdisjoint(second.names):
        return (
            f"one has the parameters {listing(first.names)}, and the other has {listing(second.names)}. "
            "Give them the same names, or return None for a result that does not apply."
        )
    return None
