"""Computing some replicates while noting what each drew, for the proof that a study is repeatable."""

import hashlib
import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings
from simstudy.engine.simulate import watch
from simstudy.engine.simulate.replicates import simulate
from simstudy.engine.simulate.steps import Steps
from simstudy.engine.simulate.streams import global_state
from simstudy.engine.spans import Batch, Span

_ARRAYS_KEPT, _NUMBERS_KEPT = 8, 64


@dataclass
class Draw:
    """What one block of a cell drew.

    Attributes:
        numbers: A sample of the numbers in the data's arrays and tables.
        mark: A hash of the data, and of the state in which they left the global generators, if they moved
            them. It is None if `rng` was drawn from, by `generate` or by `analyse`, or if it cannot be known.
        seconds: The time that `generate` took.
    """

    numbers: list[float] = field(default_factory=list)
    mark: bytes | None = None
    seconds: float = 0.0


Draws = dict[tuple[Settings, int], Draw]
"""By the cell and the number of the block."""


class Observed(NamedTuple):
    """The rows of the `spans` that were done, their `draws`, and their `seconds` without one-off work."""

    spans: list[Span]
    batch: Batch
    draws: Draws
    seconds: float


def observe(design: Design, columns: Mapping[str, str], spans: Sequence[Span], seconds: float) -> Observed:
    """Compute the spans in turn, until that has taken `seconds`. A span without arms is only drawn."""
    draws: Draws = {}
    untimed_before = watch.current.untimed_seconds
    batch, timings = simulate(design, columns, spans, seconds, partial(_ObservedSteps, draws))
    done = [span._replace(stop=timing.stop) for span, timing in zip(spans, timings, strict=False)]
    untimed = watch.current.untimed_seconds - untimed_before
    return Observed(done, batch, draws, sum(timing.seconds for timing in timings) - untimed)


class _ObservedSteps(Steps):
    def __init__(self, draws: Draws, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._draws, self._draw = draws, Draw()

    def generate(self, block: int, size: int) -> Any:
        self._draw = self._draws.setdefault((self.cell, block), Draw())
        return super().generate(block, size)

    def _bound(self, step: str, extra: dict[str, Any]) -> Callable[..., Any]:
        function = super()._bound(step, extra)
        if step == "prepare":
            return function
        return partial(self._observe_generate if step == "generate" else self._observe_analyse, function)

    def _observe_generate(self, generate: Callable[..., Any], rng: Any, **size: int) -> Any:
        rng_before, global_before = _position(rng), global_state()
        began = time.perf_counter()
        data = generate(rng, **size)
        self._draw.seconds = time.perf_counter() - began
        self._draw.numbers = [number for part in islice(_samples(data), _ARRAYS_KEPT) for number in part]
        if _position(rng) == rng_before:
            moved = [now for now, before in zip(global_state(), global_before, strict=True) if now != before]
            with suppress(Exception):  # data may refuse to be pickled with any error
                self._draw.mark = hashlib.sha256(pickle.dumps([data, moved])).digest()
        return data

    def _observe_analyse(self, analyse: Callable[..., Any], data: Any, **streams: Any) -> Any:
        before = list(map(_position, streams.values()))
        results = analyse(data, **streams)
        if list(map(_position, streams.values())) != before:
            self._draw.mark = None
        return results


def _position(rng: np.random.Generator) -> bytes:
    return rng.bit_generator.state["state"]["state"].tobytes()


def _samples(data: Any) -> Iterator[list[float]]:
    """Evenly spaced numbers from each array or column of a table in the data."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "biuf":
        if data.size:
            yield np.asarray(data).flat[np.linspace(0, data.size - 1, _NUMBERS_KEPT, dtype=int)].tolist()
    elif hasattr(type(data), "iloc"):
        for column in [data] if data.ndim == 1 else (column for _, column in data.items()):
            yield from _samples(column.to_numpy())
    elif isinstance(data, dict | list | tuple):
        for item in islice(data.values() if isinstance(data, dict) else data, _ARRAYS_KEPT):
            yield from _samples(item)
