"""Calling a study's `prepare` once for a cell, and keeping its value for the cell's replicates."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from simstudy.engine.design.study import Study
from simstudy.engine.simulate import watch
from simstudy.engine.simulate.outcomes import describe, nbytes
from simstudy.engine.simulate.streams import GlobalSeeding, global_state_restored, stream

_KEPT_CELLS, _KEPT_BYTES = 64, 100_000_000


class Preparation(NamedTuple):
    """What `prepare` returned, or else its `error`, with its first warning and roughly its size in bytes."""

    value: Any
    error: Exception | None
    warning: str | None
    size: int


def preparation(study: Study, prepare: Callable[..., Any], seed: int, cell_id: str) -> Preparation:
    """The cell's preparation. This process keeps those of the cells that it worked on last."""
    kept: dict[tuple[int, str], Preparation] = study.memo.setdefault("preparations", {})
    found = kept.pop((seed, cell_id), None)
    if found is None:
        while len(kept) >= _KEPT_CELLS or sum(each.size for each in kept.values()) > _KEPT_BYTES:
            del kept[next(iter(kept))]
        found = _prepare(prepare, seed, cell_id)
    kept[seed, cell_id] = found
    return found


def _prepare(prepare: Callable[..., Any], seed: int, cell_id: str) -> Preparation:
    value, error = None, None
    with watch.untimed(), global_state_restored(), warnings.catch_warnings(record=True) as caught:
        GlobalSeeding().seed(seed, cell_id, 0, "prepare")
        try:
            value = prepare(stream(seed, cell_id, 0, "prepare"))
        except Exception as raised:
            error = raised
    return Preparation(value, error, describe(caught[0].message) if caught else None, nbytes(value))
