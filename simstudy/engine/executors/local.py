"""This machine's cores: threads for studies that release the GIL, and processes for the rest."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from joblib import Parallel, delayed, parallel_config

_WORTH_PROCESSES_SECONDS = 3.0


class LocalPool:
    def __init__(self, workers: int, *, threads: bool) -> None:
        self.workers, self.shares_memory = workers, threads or workers == 1
        self._started = False

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any], seconds: float) -> Iterator[Any]:
        if self.shares_memory:
            backend: dict[str, Any] = {"backend": "threading"}
        elif self._started or seconds > _WORTH_PROCESSES_SECONDS:
            self._started = True
            backend = {"backend": "loky", "inner_max_num_threads": 1}
            backend |= {"initializer": _follow, "initargs": (os.getpid(),)}
        else:
            yield from _briefly(function, tasks)
            return
        with parallel_config(**backend):
            parallel = Parallel(self.workers, return_as="generator_unordered", batch_size=1)
            yield from parallel(delayed(function)(task) for task in tasks)


def _briefly(function: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
    """Work here while that is quicker than starting processes. The runner comes back with the rest."""
    deadline = time.monotonic() + _WORTH_PROCESSES_SECONDS
    for task in tasks:
        yield function(task)
        if time.monotonic() > deadline:
            return


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end this worker when the parent ends, even by SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
