"""Where tasks run. `local`, `dask` and `slurm` each serve the name in `conf/executor/`."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any, Protocol

from simstudy.errors import InputError

Function = Callable[[Any], Any]
Answers = Generator[tuple[Any, Any], None, None]
"""Pairs of an item and the function's result for it, in any order."""


class WorkersLost(Exception):
    """Worker processes died, and whatever they held in memory is lost. The pool can start others."""


class Pool(Protocol):
    """Calls a function on items. Each worker process receives the function once.

    Attributes:
        shares_disk: Whether the workers can write to the run's folder.
        crowding: How many workers share a core: at least 1.
    """

    workers: int
    shares_disk: bool
    crowding: float

    def unordered(self, function: Function, items: Iterable[Any], ahead: Callable[[], float]) -> Answers:
        """Answer all the items. `ahead()` estimates the seconds that all remaining work needs on one core."""

    def map(self, function: Function, items: Sequence[Any], *, threads: bool | None = None) -> Iterator[Any]:
        """Yield the results in order, computed on this machine. `threads`: the function releases the GIL."""

    def flush(self, function: Any) -> list[Any]:
        """Call `flush()` on the function and on each worker's copy of it, and return the results."""

    def close(self) -> None:
        """Drop the work under way, and call `close()` on each worker's copy of a function that has it."""


def require(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise InputError(f"executor={extra} needs {package}. In simstudy's folder: pip install '.[{extra}]'")
