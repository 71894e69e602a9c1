"""Timing each call of a study's functions, and showing the call under way to a supervising process.

A worker writes each call to a board of shared memory before making it. If the process then dies or overruns
its timeout, its supervisor (`execute/worker.py`) reads from the board which call was to blame.
"""

import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from time import perf_counter
from typing import Any, NamedTuple

from simstudy.engine.execute import interrupts
from simstudy.engine.simulate.outcomes import TimedOut, describe
from simstudy.errors import InputError, MachineError

_LABEL_BYTES = 300
BOARD = struct.Struct(f"ddq{_LABEL_BYTES}s")
_BEGAN = struct.Struct("d")
Culprit = tuple[bytes, int]
"""A step's label, and a block's number."""


class Died(Exception):
    """The error of a replicate that crashed or ended the process in which it ran."""


class Call(NamedTuple):
    """What the board holds.

    Attributes:
        began: When the call began, by `perf_counter`, or 0 if none is under way.
        usual: The mean seconds of earlier calls of the same step, or 0 if there were none.
    """

    began: float
    usual: float
    block: int
    label: bytes

    @property
    def culprit(self) -> Culprit:
        return self.label, self.block

    @property
    def settings(self) -> str:
        """The id of the cell, then its settings and those of the arm."""
        return self.label[4:].rstrip(b"\0").decode(errors="ignore").rstrip(", ")


class _Watch:
    """This process's side of supervision. Without a supervisor, `board` is None.

    Attributes:
        worker: The worker's name, which a process that replaces this one has too.
        verdicts: The error to give in place of making a call, or None for a call that is only suspected.
        met_culprit: Whether a call in `verdicts` has been reached.
        is_fork: Whether this is a process that the study has forked from a worker.
    """

    board: Any = None
    worker = ""
    timeout: float = float("inf")
    verdicts: Mapping[Culprit, Exception | None] = {}
    met_culprit = False
    is_fork = False
    untimed_seconds = 0.0


current = _Watch()


@dataclass(slots=True)
class _History:
    seconds: float = 0.0
    calls: int = 0


@lru_cache(maxsize=4096)
def _history(label: bytes) -> _History:
    return _History()


class Step:
    """One of a study's functions, for one cell and arm. `seconds` lists the time that each call took."""

    def __init__(self, function: Callable[..., Any], identity: str, words: str = "") -> None:
        """`identity` tells it from the cell's other steps. `words` are the cell's id, and the settings."""
        self.function = function
        self.seconds: list[float] = []
        label = zlib.crc32(identity.encode()).to_bytes(4) + words.encode(errors="replace")
        self.label = label[:_LABEL_BYTES].ljust(_LABEL_BYTES, b"\0")
        self._history = _history(self.label)

    def __call__(self, block: int, *arguments: Any) -> Any:
        """Return `function(block, *arguments)`, or the exception that stands for its failure."""
        if current.verdicts and (self.label, block) in current.verdicts:
            current.met_culprit = True
            if verdict := current.verdicts[self.label, block]:
                self.seconds.append(current.timeout if isinstance(verdict, TimedOut) else 0.0)
                return verdict
        board, history = current.board, self._history
        untimed_before, began = current.untimed_seconds, perf_counter()
        if board is not None:
            BOARD.pack_into(board, 0, began, history.seconds / (history.calls or 1), block, self.label)
        try:
            result = self.function(block, *arguments)
        except (Exception, SystemExit) as error:
            result = as_failure(error)
        seconds = perf_counter() - began - (current.untimed_seconds - untimed_before)
        if board is not None:
            _BEGAN.pack_into(board, 0, 0.0)
            history.seconds += seconds
            history.calls += 1
        self.seconds.append(seconds)
        return TimedOut(current.timeout) if seconds > current.timeout else result


def clear_board() -> None:
    """Show that no call is under way. One that raised past its `Step` would stay on the board."""
    _BEGAN.pack_into(current.board, 0, 0.0)


def as_failure(error: BaseException) -> BaseException:
    """Return a study's exception, to be stored as a failed row. A fault of the machine is raised instead."""
    if current.is_fork or isinstance(error, MemoryError | MachineError):
        raise error
    interrupts.check()
    if isinstance(error, ImportError) or (isinstance(error, OSError) and error.errno):
        # Stored as a failed row, this error would stay after its cause had been put right.
        raise InputError(
            f"the study cannot work on this machine: {describe(error)}. "
            "Put that right, and run the same command again. The stored rows are safe."
        ) from None
    return error.with_traceback(None)


@contextmanager
def untimed() -> Iterator[None]:
    """Leave one-off work inside a replicate, such as starting R, out of its `seconds` and its `timeout`."""
    board, untimed_before, paused = current.board, current.untimed_seconds, perf_counter()
    (began,) = (0.0,) if board is None else _BEGAN.unpack_from(board)
    if began:
        _BEGAN.pack_into(board, 0, float("inf"))
    try:
        yield
    finally:
        seconds = perf_counter() - paused
        current.untimed_seconds = untimed_before + seconds  # which already covers any nested pause
        if began:
            _BEGAN.pack_into(board, 0, began + seconds)


@cache
def leave_compiling_untimed() -> None:
    """Pause the clock while numba compiles, or a short timeout would end every attempt to compile."""
    from numba.core import event

    pauses: list[ExitStack] = []

    class Compiling(event.Listener):
        def on_start(self, _: Any) -> None:
            pauses.append(ExitStack())
            pauses[-1].enter_context(untimed())

        def on_end(self, _: Any) -> None:
            pauses.pop().close()

    event.register("numba:compiler_lock", Compiling())
