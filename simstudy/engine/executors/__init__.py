"""Where tasks run. Each module gives the `Pool` for one name in `conf/executor/`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol


class Pool(Protocol):
    """Runs a function on tasks. `shares_memory` says that it does so inside this process."""

    workers: int
    shares_memory: bool

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any], seconds: float) -> Iterator[Any]:
        """Yield the results in any order. `seconds` estimates all the work that is left."""
        ...
