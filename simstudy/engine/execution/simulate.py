"""What a worker does: draw replicates, analyse them, and return the rows."""

import random
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.design.axes import python_name
from simstudy.engine.design.study import Settings, Study, key, values
from simstudy.engine.execution import interrupts
from simstudy.engine.execution.outcomes import Outcome, describe, stacked, tabulate
from simstudy.engine.execution.streams import stream
from simstudy.engine.store.schema import Batch, Span
from simstudy.errors import InputError

TASK_SECONDS = 4.0
_WATCHING = threading.RLock()


class Piece(NamedTuple):
    """Replicates `start` to `stop - 1` of a cell, for some of its arms."""

    cell: Settings
    arms: tuple[Settings, ...]
    start: int
    stop: int


class Timing(NamedTuple):
    piece: Piece
    seconds: float


@dataclass(frozen=True)
class Simulator:
    """All that a worker needs. `columns` gives each result's type by name."""

    study: Study
    seed: int
    columns: Mapping[str, str]

    def __call__(self, pieces: Sequence[Piece], seconds: float = TASK_SECONDS) -> tuple[Batch, list[Timing]]:
        """Work through the pieces. After `seconds`, return what is done: the runner asks for the rest."""
        deadline = time.perf_counter() + seconds
        spans, outcomes, timings = [], [], []
        with watched(self.study, lambda: self._piece(pieces[0], 0.0, [])) as caught:
            for piece in pieces:
                began = time.perf_counter()
                by_arm, piece = self._piece(piece, deadline, caught)
                for arm, its_outcomes in zip(piece.arms, by_arm, strict=True):
                    spans.append(Span((key(piece.cell), key(arm)), piece.start, piece.stop))
                    outcomes += its_outcomes if self.study.vectorised else stacked(its_outcomes, self.columns)
                timings.append(Timing(piece, time.perf_counter() - began))
                if time.perf_counter() > deadline:
                    break
        return Batch(spans, tabulate(outcomes, self.columns)), timings

    def _piece(self, piece: Piece, deadline: float, caught: list[Any]) -> tuple[list[list[Outcome]], Piece]:
        """Return each arm's outcomes, and the part of the piece that they cover."""
        steps = Steps(self.study, self.seed, piece.cell, piece.arms)
        by_arm: list[list[Outcome]] = [[] for _ in piece.arms]
        block, done = steps.block, piece.start
        while done < piece.stop:
            number, first = divmod(done, block)
            keep = range(first, min(block, first + piece.stop - done))
            size = keep.stop if self.study.part_blocks else block
            for its_outcomes, (result, warning) in zip(by_arm, steps.run(number, size, caught), strict=True):
                its_outcomes.append(Outcome(result, warning, size, keep))
            interrupts.check()
            done += len(keep)
            if time.perf_counter() > deadline:
                break
        return by_arm, piece._replace(stop=done)


@contextmanager
def watched(study: Study, again: Callable[[], object]) -> Iterator[list[Any]]:
    """Collect a study's warnings, and refuse its use of global generators. Neither works in threads.

    Some libraries draw as they are imported, so after an import the study is watched `again`, briefly.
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


class Steps:
    """A study's two functions, bound to one cell and its arms."""

    def __init__(self, study: Study, seed: int, cell: Settings, arms: Sequence[Settings]) -> None:
        self.study, self.cell, self.arms, self.block = study, cell, arms, study.block(cell)
        self.stream = partial(stream, seed, key(cell))
        self.vectorised, self.together = study.vectorised, "arms" in study.parameters["analyse"]
        self.wants_rng = "rng" in study.parameters["analyse"]
        self._generate = self._bound("generate", {})
        self._analysers = [self._bound("analyse", {**values(arm), "arms": [arm]}) for arm in arms]
        self._analyse_all = self._bound("analyse", {"arms": list(arms)})

    def _bound(self, step: str, extra: Mapping[str, Any]) -> Callable[..., Any]:
        offered = {**values(self.cell), "cell": self.cell, **extra}
        wanted = [name for name in self.study.parameters[step] if python_name(name) in offered]
        return partial(getattr(self.study, step), **{name: offered[python_name(name)] for name in wanted})

    def generate(self, block: int, size: int) -> Any:
        rng = self.stream(block)
        return self._generate(rng, size=size) if self.vectorised else self._generate(rng)

    def analyse(self, data: Any, block: int, arm: int) -> Any:
        result = self._call(self._analysers[arm], data, block)
        return result[0] if self.together else result

    def _call(self, analyse: Callable[..., Any], data: Any, block: int) -> Any:
        return analyse(data, rng=self.stream(block, "analyse")) if self.wants_rng else analyse(data)

    def run(self, block: int, size: int, caught: list[Any]) -> list[tuple[Any, str | None]]:
        """Return each arm's result, or the exception that it raised, with its first warning."""
        data = _attempt(self.generate, block, size)
        drawing = _first(caught)
        if isinstance(data, BaseException):
            return [(data, drawing)] * len(self.arms)
        if self.together:
            results = _attempt(self._call, self._analyse_all, data, block)
            if not _first(caught) and isinstance(results, list) and len(results) == len(self.arms):
                return [(result, drawing) for result in results]
            data = self.generate(block, size)  # one arm's trouble must not become another's: take them singly
            caught.clear()
        outcomes, last = [], len(self.arms) - 1
        for arm in range(last + 1):
            own = data if arm == last else _attempt(_copied, data)  # an arm may sort its data in place
            if isinstance(own, BaseException):  # such as an iterator, which has no copy
                own = self.generate(block, size)
                caught.clear()
            result = _attempt(self.analyse, own, block, arm)
            warning = _first(caught)
            outcomes.append((dict(result) if type(result) is dict else result, drawing or warning))
        return outcomes


def _attempt(step: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return step(*arguments)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        interrupts.check()
        if isinstance(error, ImportError) or (isinstance(error, OSError) and error.errno):
            # The machine's failure, not the replicate's: as a row it would outlive its cause.
            raise InputError(
                f"the study cannot work on this machine: {describe(error)}. "
                "Put that right, and run the same command again. The stored rows are safe."
            ) from None
        return error.with_traceback(None)


def _first(caught: list[Any]) -> str | None:
    if not caught:
        return None
    warning = describe(caught[0].message)
    caught.clear()
    return warning


def _copied(data: Any) -> Any:
    """A deep copy, made quickly for the usual arrays and tuples of them."""
    if type(data) is tuple:
        return tuple(_copied(item) for item in data)
    return data.copy("K") if type(data) is np.ndarray else deepcopy(data)
