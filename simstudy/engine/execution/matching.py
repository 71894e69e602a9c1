"""Checking that the results of one measure, such as `est` and `true`, have parameters in common."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import permutations
from typing import Any

import numpy as np

from simstudy.engine.execution import values
from simstudy.engine.execution.values import Parameters
from simstudy.errors import InputError, listing


def require_matching(measures: Iterable[Any], result: Mapping[str, Any], size: int | None) -> None:
    """Raise `InputError` if a measure would pair the wrong entries of a result of `analyse`, or none.

    `size` is that of the block, or None for a single replicate.
    """
    read: dict[str, Any] = {}
    for name, value in result.items():
        with suppress(values.Misfit):
            read[name] = values.of_block(value, size, "unknown") if size else values.stack([value], "unknown")
    listed = values.with_names({n: v for n, v in read.items() if isinstance(v, Parameters) and v.names})
    for measure in measures:
        inputs = [name for name in measure.inputs if name in read and measure.kind != "custom"]
        for one, other in permutations(inputs, 2):
            if one in listed and (
                fault := _fault(one, listed[one], other, listed.get(other, read[other]), size)
            ):
                raise InputError(f"the measure {measure.name} cannot match {one} with {other}: {fault}")


def _fault(name: str, first: Parameters, other: str, second: Any, size: int | None) -> str | None:
    count = len(first.names)
    if isinstance(second, np.ndarray) and count == size != 1 and second.shape == (size,):
        return (
            f"a block has {size} replicates and as many parameters, so {other} could belong to "
            f"either. Give it the shape (1, {size}) or ({size}, {size}), or choose another `block_size`."
        )
    if not isinstance(second, Parameters) or not second.names:
        return None
    if not (first.named or second.named) and 1 != count != len(second.names) != 1:
        return f"they have {count} and {len(second.names)} entries. Give them one length, or use dicts."
    if set(first.names).isdisjoint(second.names) and 1 not in (count, len(second.names)):
        return (
            f"the parameters of {name} are {listing(first.names)}, and those of {other} are "
            f"{listing(second.names)}. Give them the same names, or return None for one that does not apply."
        )
    return None
