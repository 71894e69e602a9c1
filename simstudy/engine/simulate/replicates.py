"""Drawing replicates, analysing them, and returning their rows."""

import math
import random
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.design.study import Settings, Study, key
from simstudy.engine.execute import interrupts
from simstudy.engine.simulate import watch
from simstudy.engine.simulate.building import Unmatched
from simstudy.engine.simulate.matching import compared
from simstudy.engine.simulate.outcomes import Outcome, nbytes, tabulate
from simstudy.engine.simulate.steps import Steps
from simstudy.engine.store.schema import Batch, Group, Span, lengths_of, offsets, timing
from simstudy.errors import InputError

BATCH_BYTES = 8_000_000
_ROW_BYTES = 16  # beside its results
_WATCHING = threading.RLock()


class Piece(NamedTuple):
    """Replicates `start` to `stop - 1` of a cell, for some of its arms."""

    cell: Settings
    arms: tuple[Settings, ...]
    start: int
    stop: int

    def spans(self) -> list[Span]:
        """The same replicates as the store names them: one span for each arm."""
        return [Span((key(self.cell), key(arm)), self.start, self.stop) for arm in self.arms]


class Timing(NamedTuple):
    """Of one piece: the replicate before which work stopped, and the seconds that it took."""

    stop: int
    seconds: float


@dataclass
class _Budget:
    """The time and memory that one batch may still use."""

    deadline: float
    room: float

    def spent(self) -> bool:
        """A batch also ends after a call that crashed or hung, since each such call repeats the batch."""
        return self.deadline < math.inf and (
            self.room <= 0 or watch.current.met_culprit or time.perf_counter() > self.deadline
        )


@dataclass(frozen=True)
class Simulator:
    """Computes rows in this process. `columns` gives each result's type by name."""

    study: Study
    seed: int
    columns: Mapping[str, str]

    def __call__(self, pieces: Sequence[Piece], seconds: float = math.inf) -> tuple[Batch, list[Timing]]:
        """Return the rows of the pieces, and a timing for each piece that was begun.

        Given `seconds`, stop after the block that uses up that time or `BATCH_BYTES` of memory.
        """
        room = BATCH_BYTES if self.study.vectorised else BATCH_BYTES / 4  # Python values swell in `tabulate`
        budget = _Budget(time.perf_counter() + seconds, room)
        spans, outcomes, timings = [], [], []
        times: dict[Group, tuple[list[float], list[int]]] = defaultdict(lambda: ([], []))
        with watched(self.study, lambda: self._blocks(pieces[0], _Budget(0, 0), [])) as caught:
            for piece in pieces:
                began = time.perf_counter()
                steps, by_arm, stop = self._blocks(piece, budget, caught)
                for span, its, step in zip(
                    piece._replace(stop=stop).spans(), by_arm, steps.each_arm, strict=True
                ):
                    spans.append(span)
                    outcomes += its
                    if step.seconds and not steps.together:  # or no arm has a time of its own
                        times[span.group][0].extend(step.seconds)
                        times[span.group][1].extend(steps.sizes)
                timings.append(Timing(stop, time.perf_counter() - began))
                if budget.spent():
                    break
        seconds_by_group = {group: timing(*calls) for group, calls in times.items()}
        try:
            table = tabulate(outcomes, self.columns, compared(self.study.measures))
        except Unmatched as error:
            reason, row = error.args
            raise InputError(f"in {_place(row, spans, pieces)}, {reason}") from None
        return Batch(spans, table, seconds=seconds_by_group), timings

    def _blocks(
        self, piece: Piece, budget: _Budget, caught: list[Any]
    ) -> tuple[Steps, list[list[Outcome]], int]:
        """Run at least one block. Return the steps, each arm's outcomes, and the replicate to do next."""
        steps = Steps(self.study, self.seed, piece.cell, piece.arms)
        outcomes: list[Outcome] = []
        block, done, stop, weight = steps.block, piece.start, piece.stop, 0
        size, keep, vectorised = 1, range(1), steps.vectorised
        while done < stop:
            number = done // block
            if vectorised:
                keep = range(done % block, min(block, stop - number * block))
                size = keep.stop if self.study.part_blocks else block
            results = steps.run(number, size, caught)
            for result, warning in results:
                outcomes.append(Outcome(result, warning, size, keep, vectorised))
            if not weight or number % 64 == 0:  # weighing every result would slow a quick study
                weight = sum(nbytes(result) + _ROW_BYTES * size for result, _ in results)
            budget.room -= weight
            done += len(keep)
            interrupts.check()
            if budget.spent():
                break
        arms = len(piece.arms)
        return steps, [outcomes[arm::arms] for arm in range(arms)], done


def _place(row: int, spans: Sequence[Span], pieces: Sequence[Piece]) -> str:
    """Name the replicate, cell and arm of one row of a batch."""
    settings = [(piece.cell, arm) for piece in pieces for arm in piece.arms]
    lengths = lengths_of(spans)
    nth = int(lengths.cumsum().searchsorted(row, "right"))
    replicate = spans[nth].start + row - offsets(lengths)[nth]
    return ", ".join([f"replicate {replicate}", *filter(None, map(str, settings[nth]))])


@contextmanager
def watched(study: Study, again: Callable[[], object]) -> Iterator[list[Any]]:
    """Collect a study's warnings, and refuse its use of global generators. Neither works in threads.

    Some libraries draw as they are imported. If a draw and an import both happened, `again` is called to run
    a little more of the study, and only a draw during that call counts.
    """
    if study.threads:
        yield []
        return
    with _WATCHING, warnings.catch_warnings(record=True) as caught:  # a Dask worker may have threads
        warnings.simplefilter("always")
        before, modules = _global_random_state(), len(sys.modules)
        yield caught
        if len(sys.modules) != modules and _global_random_state() != before:
            before = _global_random_state()
            again()
        drawn = _global_random_state() != before
    if drawn:
        raise InputError(
            f"the study {study.name} draws from a global random generator, so its results could not "
            "be reproduced. Draw from `rng`, and pass it on as `rng=rng` or `random_state=rng`."
        )


def _global_random_state() -> Any:
    """Dask's own threads draw from Python's generator, so beside them only NumPy's can be watched."""
    state: Any = np.random.get_state()  # noqa: NPY002
    return state[1].tobytes(), state[2:], None if "distributed" in sys.modules else random.getstate()
