"""Starting joblib's worker processes: as forks where that is safe, which share our libraries and kernels."""

import faulthandler
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import warnings

import pyarrow as pa
from joblib.externals.loky import ProcessPoolExecutor

from simstudy.engine.execute.child import can_fork
from simstudy.errors import on_command_line

_IDLE_SECONDS = 30
_FILES_EACH, _OTHER_FILES = 5, 200
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"


def _forks() -> bool:
    """joblib refuses to fork its own workers, and another of the program's threads may be holding a lock."""
    others = [thread for thread in threading.enumerate() if not thread.daemon]
    return can_fork() and multiprocessing.parent_process() is None and others == [threading.current_thread()]


def start_seconds(count: int) -> float:
    """About how long it takes until `count` workers are at work."""
    return 0.1 + 0.01 * count if _forks() else 1.0


def room_for(count: int) -> int:
    """How many of `count` workers there can be, once the limit on open files is raised for their pipes."""
    if sys.platform == "win32":
        return min(count, 60)  # Windows can wait for no more
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_EACH * count + _OTHER_FILES
    if 0 <= soft < wanted:
        soft = min(wanted, hard) if hard >= 0 else wanted
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max(1, (soft - _OTHER_FILES) // _FILES_EACH)
    return count


def executor(count: int) -> ProcessPoolExecutor:
    """joblib's executor, with all its workers started."""
    started = ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        context=multiprocessing.get_context("fork" if _forks() else "loky"),
        initializer=_set_up,
        initargs=(on_command_line.get(),),
        env=_ONE_THREAD,
    )
    multiprocessing.current_process().daemon = False  # a daemon may have no children
    gc.freeze()  # or a collection, here or in a fork, would touch and so copy all the shared pages
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads and forks
        started.submit(int)  # the first call starts them all
    return started


def _set_up(for_command_line: bool) -> None:
    """Leave signals to the parent, and give one thread to each library that is loaded from now on."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    faulthandler.enable(file=2)  # joblib would ask `sys.stderr`, which in a notebook is not a file
    os.environ.update(_ONE_THREAD)
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own keeps about twice as much memory
    logging.basicConfig(format="%(message)s")
    on_command_line.set(for_command_line)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A fork that has no pipe yet would outlive its parent, and keep its lock on the run's folder."""
    if (parent := multiprocessing.parent_process()) and parent.sentinel:
        parent.join()
        os._exit(1)
