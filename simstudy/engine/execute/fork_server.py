"""Inside the fork server: import libraries, and fork a worker on request. `launch.py` is the other side."""

import atexit
import gc
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from simstudy.engine.execute import libraries, surroundings

WORKER = "simstudy.engine.execute.serving"
STANDARD_STREAMS = {"stdout": 1, "stderr": 2}
_WORKER_SOCKETS = 2


def serve(descriptor: int) -> None:
    """Be the fork server. Each fork leaves the loop to be a worker, and so ends as any program does."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler signals every process of a job
    gc.disable()
    atexit.unregister(gc.freeze)  # the command's quick exit, which would leave a study's files unflushed
    with socket.socket(fileno=descriptor) as ours, Connection(os.dup(descriptor)) as connection:
        try:
            descriptors = _answer_until_forked(ours, connection)
        except (EOFError, ConnectionError):
            os._exit(0)
    gc.freeze()  # or each collection would scan, and so copy, all that the server has imported
    gc.enable()
    for given, (name, number) in zip(descriptors[_WORKER_SOCKETS:], STANDARD_STREAMS.items(), strict=True):
        if old := getattr(sys, name):
            old.flush()
        os.dup2(given, number)
        os.close(given)
        stream = os.fdopen(number, "w", buffering=1, errors="backslashreplace", closefd=False)
        setattr(sys, name, stream)  # the old one takes the descriptor for /dev/null
    import_module(WORKER).serve(*descriptors[:_WORKER_SOCKETS])


def _answer_until_forked(ours: socket.socket, connection: Connection) -> list[int]:
    """Answer requests. This returns only in a fork, with the descriptors that were sent for it."""
    threaded = None
    while True:
        request, argument = connection.recv()
        if request == "load":
            given, wanted = argument
            with suppress(OSError):
                surroundings.enter(given)
            threaded = threaded or load_libraries(wanted)
        elif request == "wait":
            connection.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
        else:
            _, descriptors, _, _ = socket.recv_fds(ours, 1, _WORKER_SOCKETS + len(STANDARD_STREAMS))
            answer = threaded or _forked()
            if answer == 0:
                return descriptors
            for each in descriptors:
                os.close(each)
            connection.send(answer)


def _forked() -> int | OSError:
    """Fork into a new process group. Return 0 in the fork, and in the server the fork's id or the error."""
    try:
        pid = os.fork()
    except OSError as error:
        return error
    with suppress(OSError):
        os.setpgid(pid, 0)  # in both processes, so that it holds whichever runs first
    return pid


def load_libraries(wanted: Sequence[libraries.Library]) -> str | None:
    """Load those that are installed. Return the first package that starts a thread, if one does."""
    for library in [each for each in wanted if each not in sys.modules]:
        with suppress(Exception, SystemExit):  # a worker will meet the same error, and report it
            libraries.load(library)
        if has_threads():
            return libraries.package_of(library)
    return None


def has_threads() -> bool:
    """Whether this process has a second thread, be it Python's or a compiled library's."""
    return len(os.listdir("/proc/self/task")) > 1  # noqa: PTH208
