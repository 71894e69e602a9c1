"""Compiling on spare cores the kernels that a first command will need next.

numba compiles one kernel at a time, when it is first called. Other processes can fill the shared cache
meanwhile. They only save time: if one fails, its kernels are compiled as usual.
"""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_waiting: ContextVar[tuple[str, Sequence[str]] | None] = ContextVar("waiting", default=None)
_started: set[str] = set()


@contextmanager
def compiling_ahead(module: str, jobs: Sequence[str]) -> Iterator[None]:
    """If the body has to compile a kernel, share the jobs among spare cores, as `python -m MODULE JOB...`."""
    token = _waiting.set((module, jobs))
    try:
        yield
    finally:
        _waiting.reset(token)


def start_waiting_jobs() -> None:
    """Start the jobs of the enclosing `compiling_ahead`. It is called just before a kernel is compiled."""
    module, jobs = _waiting.get() or ("", ())
    jobs = [job for job in jobs if job not in _started]
    if not jobs:
        return
    _started.update(jobs)
    spare = min(_cores() - 1, len(jobs))
    for first in range(spare):
        with suppress(OSError):
            _start([sys.executable, "-P", "-m", module, *jobs[first::spare]])


def _start(command: list[str]) -> None:
    """Start a silent process that ends with this one, at the latest, and leaves no zombie in a notebook."""
    nowhere = subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
    atexit.register(process.terminate)
    threading.Thread(target=process.wait, daemon=True).start()


def _cores() -> int:
    """The cores that this process may use, without the limit of one that is set for a worker's libraries."""
    from joblib import cpu_count

    limit = os.environ.pop("LOKY_MAX_CPU_COUNT", None)
    try:
        return cpu_count()
    finally:
        if limit is not None:
            os.environ["LOKY_MAX_CPU_COUNT"] = limit
