"""A child process that calls functions on request, and ends when its parent does."""

import faulthandler
import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import cloudpickle
import joblib  # noqa: F401 (registers the start method "loky")
from threadpoolctl import threadpool_info, threadpool_limits

from simstudy.engine.simulate import watch
from simstudy.errors import on_command_line

_UNSAFE_AFTER_FORK = (
    *("polars", "duckdb", "jax", "torch", "tensorflow", "cupy"),
    *("rpy2", "jpype", "juliacall"),
    *(f"numba.np.ufunc.{pool}" for pool in ("omppool", "tbbpool", "workqueue")),
)
"""These keep threads of their own, without which they can deadlock in a forked process."""


def can_fork() -> bool:
    """A fork starts in milliseconds and pickles nothing. Windows has none, and on macOS it is not safe."""
    return sys.platform == "linux" and not any(name in sys.modules for name in _UNSAFE_AFTER_FORK)


def reply_to(call: Callable[[], Any]) -> bytes:
    """Make a call, and pickle its result or exception for `unpacked` in another process."""
    try:
        return cloudpickle.dumps((call(), None))
    except BaseException as error:
        error.add_note("In the worker process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return cloudpickle.dumps((None, error))


def unpacked(reply: bytes) -> Any:
    """Return the result in a reply, or raise its exception."""
    result, error = pickle.loads(reply)
    if error is not None:
        raise error
    return result


class Child:
    """A process that holds `subject`, and answers each request with `function(subject, *arguments)`.

    It leads a process group of its own, so that `kill` also ends whatever the study has started.
    """

    def __init__(self, subject: Any, timeout: float | None) -> None:
        fork = can_fork()
        context: Any = multiprocessing.get_context("fork" if fork else "loky")
        self._named = None if fork else SharedMemory(create=True, size=watch.BOARD.size)
        self._board: Any = self._named.buf if self._named else mmap.mmap(-1, watch.BOARD.size)
        self.connection, theirs = context.Pipe()
        lifeline, self._lifeline = context.Pipe(duplex=False)
        held = (subject, [self.connection, self._lifeline]) if fork else (cloudpickle.dumps(subject), [])
        arguments = (*held, theirs, lifeline, self._named or self._board, timeout, on_command_line.get())
        self.process = context.Process(target=_serve, args=arguments, daemon=True)
        multiprocessing.current_process().daemon = False  # or a Dask worker could have no children
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads and forks
            self.process.start()
        theirs.close()
        lifeline.close()

    def call_under_way(self) -> watch.Call:
        return watch.Call(*watch.BOARD.unpack_from(self._board))

    def kill(self) -> int:
        """End the process and its group, and return its exit code: minus the number of a fatal signal."""
        if sys.platform != "win32":
            with suppress(OSError):  # the group may be empty, or not yet formed
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.terminate()
        self.connection.close()
        self._lifeline.close()
        self.process.join()
        self._board = bytes(self._board)  # the last call can still be read
        if self._named:
            self._named.close()
            self._named.unlink()
        return self.process.exitcode


def _serve(
    subject: Any,
    parents_ends: list[Connection],
    connection: Connection,
    lifeline: Connection,
    board: Any,
    timeout: float | None,
    for_command_line: bool,
) -> None:
    for end in parents_ends:
        end.close()
    _detach()
    _end_with_parent(lifeline)
    on_command_line.set(for_command_line)
    subject = pickle.loads(subject) if isinstance(subject, bytes) else subject
    if any(pool["num_threads"] > 1 for pool in threadpool_info()):
        threadpool_limits(1)  # only if needed, since in a fork any limit starts all of BLAS's threads
    gc.freeze()  # or each collection would scan, and copy, all that the parent had imported
    watch.current.board = board.buf if isinstance(board, SharedMemory) else board
    watch.current.timeout = timeout or float("inf")
    if "numba" in sys.modules:
        watch.leave_compiling_untimed()
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments, watch.current.verdicts = pickle.loads(connection.recv_bytes())
            watch.current.met_culprit = False
            reply = reply_to(lambda: function(subject, *arguments))  # noqa: B023
            for stream in filter(None, (sys.stdout, sys.stderr)):  # the study may have printed
                stream.flush()
            connection.send_bytes(reply)


def _detach() -> None:
    """Leave Ctrl-C to the parent, crash without dumps, and let the study start processes of its own."""
    faulthandler.disable()
    multiprocessing.current_process().daemon = False
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        import resource

        os.setpgid(0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _end_with_parent(lifeline: Connection) -> None:
    """Nothing is ever sent on the lifeline. It becomes readable when the parent ends, even by SIGKILL."""
    if sys.platform == "linux":  # the kernel then kills the group, even if compiled code holds the GIL
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        return

    def wait() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
