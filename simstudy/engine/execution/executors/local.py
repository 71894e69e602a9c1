"""This machine's cores: threads for studies that release the GIL, and processes for the rest."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor
from typing import Any

from joblib import parallel_config

from simstudy.engine.execution import interrupts
from simstudy.engine.execution.executors import Results, parallel, results_of
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
WORTH_PROCESSES_SECONDS = 3.0
TRIAL_SECONDS = 0.2
_DEATHS_ALLOWED = 2


class LocalPool:
    def __init__(self, workers: int, *, threads: bool) -> None:
        self.workers, self.shares_memory = workers, threads or workers == 1
        self._started, self._spent, self._deaths = False, 0.0, 0

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any], seconds: float) -> Results:
        if self.shares_memory:
            yield from results_of(parallel(self.workers, backend="threading"), function, tasks)
        elif self._started or (seconds > WORTH_PROCESSES_SECONDS and self._spent > TRIAL_SECONDS):
            self._started = True
            yield from self._in_processes(function, tasks)
        else:
            doubtful = seconds > WORTH_PROCESSES_SECONDS  # nothing has been timed yet
            yield from self._here(function, tasks, TRIAL_SECONDS if doubtful else WORTH_PROCESSES_SECONDS)

    def _here(self, function: Callable[[Any], Any], tasks: Iterable[Any], seconds: float) -> Results:
        """Work in this process for a while, which may be quicker than starting others."""
        began, before = time.monotonic(), self._spent
        for task in tasks:
            yield function(task)
            self._spent = before + time.monotonic() - began
            if self._spent - before > seconds:
                return

    def _in_processes(self, function: Callable[[Any], Any], tasks: Iterable[Any]) -> Results:
        with parallel_config("loky", inner_max_num_threads=1, initializer=_follow, initargs=(os.getpid(),)):
            pool = parallel(self.workers, max_nbytes=None)
        try:
            yield from results_of(pool, function, tasks)
        except BrokenExecutor as error:
            interrupts.check()
            self._deaths += 1
            if self._deaths > _DEATHS_ALLOWED:
                raise InputError(
                    f"a worker process died {self._deaths} times. Either memory ran out, and fewer `workers` "
                    "will help, or the study crashes Python. The stored rows are safe."
                ) from error
            log.warning("A worker process died. Its work will be done again.")


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end this worker when the parent ends, even by SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
