"""Inside a worker process: load the design, then call functions on request. `worker.py` is the other side."""

import logging
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from simstudy.engine.execute import interrupts, libraries, surroundings
from simstudy.engine.simulate import watch
from simstudy.errors import on_command_line


def serve(requests: int, lifeline: int) -> None:
    """Answer requests until the supervisor hangs up. The arguments are two sockets to the supervisor.

    The first message sets the worker up. Each later one is a function, its arguments, and the verdicts on
    calls of the study that have crashed or hung. Each reply also says how long the worker has spent on
    one-off work, and which libraries it has newly loaded, so that the fork server can load them too.
    """
    connection, news = Connection(requests), libraries.newly_loaded()
    next(news)
    _detach(connection, lifeline)
    is_built_in = False
    with suppress(EOFError, ConnectionError), interrupts.watching():
        design = cache(partial(_load, _set_up(**connection.recv())))
        reply_to(design)  # now, while the supervisor does other things. An error comes again when asked.
        is_built_in = bool(design.cache_info().currsize) and design().study.built_in
        while True:
            reply = reply_to(partial(_answer, design, connection.recv_bytes()))
            watch.clear_board()
            for stream in filter(None, (sys.stdout, sys.stderr)):  # the study may have printed
                stream.flush()
            connection.send((reply, watch.current.untimed_seconds, next(news)))
    if is_built_in:  # it has no files to flush, and Python's own exit takes as long as a worker's start
        os._exit(0)


def reply_to(call: Callable[[], Any]) -> bytes:
    """Make a call, and pickle its result or exception for `unpacked` in another process."""
    try:
        return cloudpickle.dumps((call(), None))
    except BaseException as error:
        if watch.current.is_fork:
            raise
        error.add_note("In the worker process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return cloudpickle.dumps((None, error))


def unpacked(reply: bytes) -> Any:
    """Return the result in a reply, or raise its exception."""
    result, error = pickle.loads(reply)
    if error is not None:
        raise error
    return result


def _set_up(
    design: bytes, name: str, timeout: float | None, board: str, taken_over: Any, for_command_line: bool
) -> bytes:
    surroundings.enter(taken_over)
    logging.basicConfig(format="%(message)s")
    on_command_line.set(for_command_line)
    with Path(board).open("r+b") as file:
        watch.current.board = mmap.mmap(file.fileno(), 0)
    with suppress(OSError):  # Windows keeps a file while it is mapped
        Path(board).unlink()
    watch.current.worker, watch.current.timeout = name, timeout or float("inf")
    return design


def _load(pickled: bytes) -> Any:
    began = time.perf_counter()
    design = pickle.loads(pickled)
    watch.current.untimed_seconds = time.perf_counter() - began
    return design


def _answer(load: Callable[[], Any], request: bytes) -> Any:
    interrupts.check()
    design = load()  # first, since the request may refer to the study's module
    if "numba" in sys.modules:
        watch.leave_compiling_untimed()
    function, arguments, watch.current.verdicts = pickle.loads(request)
    watch.current.met_culprit = False
    return function(design, *arguments)


def _detach(connection: Connection, lifeline: int) -> None:
    """Crash without a core dump, keep our sockets from the study's processes, and end with the supervisor.

    Nothing is ever sent on the lifeline. Each side sees it close when the other ends, even by SIGKILL.
    """
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for descriptor in (connection.fileno(), lifeline):
            os.set_inheritable(descriptor, False)
        os.register_at_fork(after_in_child=partial(_leave_to_parent, connection, lifeline))
    if sys.platform == "linux":  # the kernel then kills the group, even if compiled code holds the GIL
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:
        threading.Thread(target=_end_when_closed, args=[Connection(lifeline)], daemon=True).start()


def _leave_to_parent(connection: Connection, lifeline: int) -> None:
    """A process that the study forks is no worker: it has no supervisor, and its exceptions fail no row."""
    watch.current.is_fork = True
    if not connection.closed:  # as it is in a fork of a fork
        connection.close()
        os.close(lifeline)


def _end_when_closed(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
