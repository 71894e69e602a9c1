"""Starting worker processes.

A worker starts as a Python that has imported libraries and nothing else. A fork of the caller would be hung
by its threads and locks. On Linux a worker is a fork of the *fork server*, a lasting process that has
imported the libraries already, which takes milliseconds. Elsewhere it is a new Python.

The server is a new Python too, with one exception. The command has itself imported only libraries until it
loads the study, so it forks the server at that moment, and nothing is imported twice.

The standard library's fork server will not do: it runs the user's script again in each worker, cannot import
more once it has started, and fails if the path of the temporary folder is long.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from simstudy.engine.execute import fork_server, interrupts, surroundings
from simstudy.engine.execute.fork_server import STANDARD_STREAMS, WORKER
from simstudy.engine.execute.libraries import Library, package_of

HAS_FORK_SERVER = sys.platform == "linux"
_ALWAYS_NEEDED = (
    WORKER,
    "pandas",
    "simstudy.measures",
    "simstudy.engine.execute.pool",
    "simstudy.engine.execute.tasks",
    "simstudy.engine.simulate.observation",
    "simstudy.engine.simulate.search",
    "simstudy.studies",
    "simstudy.summary.evaluate",
)

_lock = threading.RLock()
_servers: dict[int, "ForkServer"] = {}  # by process id, so that a fork of this process starts its own
_start_threads: set[str] = set()  # the packages that were found to start threads as they are imported
_may_fork = False


def make_forkable() -> None:
    """Have the first `preload` fork the server from this process. Only a program's first step may call this.

    Python fixes its hash seed as it starts, so the program is started again if it lacks the workers' seed.
    Each worker will end by raising `SystemExit` from that `preload`, so its callers must hold nothing that
    they would then clean up, such as a temporary folder.
    """
    global _may_fork
    if not HAS_FORK_SERVER:
        return
    if "PYTHONHASHSEED" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, surroundings.variables())
    os.environ.update(surroundings.variables())
    _may_fork = True
    gc.disable()  # imports leave little garbage, and searching for it would take a quarter of their time


def start_server() -> None:
    """Start the fork server early, so that it imports its libraries while this process does other things."""
    with _lock:
        _fork_server()


def preload(libraries: Sequence[Library]) -> None:
    """Have the fork server, if it has started, load these libraries in the background to spare the workers.

    Call this before running a user's code. Names that are not those of installed libraries are ignored.
    """
    if _may_fork:
        _fork_server_from_here(libraries)
    with _lock:
        if server := _servers.get(os.getpid()):
            server.preload(libraries)


def start(sockets: Sequence[socket.socket]) -> "Process":
    """Start a process that calls `serving.serve` with these sockets."""
    with _lock:
        while server := _fork_server():
            if process := server.fork(sockets):
                return process
            del _servers[os.getpid()]
    return Process(_python(WORKER, sockets))


def _end_forkable() -> None:
    global _may_fork
    if _may_fork:
        _may_fork = False
        gc.freeze()
        gc.enable()


def _fork_server() -> "ForkServer | None":
    _end_forkable()
    if not HAS_FORK_SERVER or any(package_of(name) in _start_threads for name in _ALWAYS_NEEDED):
        return None
    if os.getpid() not in _servers:
        ours, theirs = _sockets()
        with theirs:
            silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = Process(_python(fork_server.__name__, [theirs], **silent))
        _servers[os.getpid()] = ForkServer(process, ours)
    return _servers[os.getpid()]


def _fork_server_from_here(libraries: Sequence[Library]) -> None:
    """Load the libraries, and fork the server. If that started a thread, start a new Python instead."""
    fork_server.load_libraries([*_ALWAYS_NEEDED, *libraries])
    _end_forkable()
    interrupts.check()
    if fork_server.has_threads():
        start_server()
        return
    ours, theirs = _sockets()
    if pid := os.fork():
        theirs.close()
        _servers[os.getpid()] = ForkServer(Process(pid), ours)
        return
    ours.close()
    os.setsid()  # out of Ctrl-C's reach
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, *STANDARD_STREAMS.values()):
        os.dup2(nothing, stream)
    os.close(nothing)
    fork_server.serve(theirs.detach())
    sys.exit()


def _sockets() -> tuple[socket.socket, socket.socket]:
    """A connected pair. Closed standard streams are opened first, or a socket would be taken for one."""
    while (nothing := os.open(os.devnull, os.O_RDWR)) <= max(STANDARD_STREAMS.values()):
        pass
    os.close(nothing)
    return socket.socketpair()


def _python(module: str, sockets: Sequence[socket.socket], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a new Python, out of Ctrl-C's reach, that calls the module's `serve` with the sockets."""
    numbers = [each.fileno() for each in sockets]
    if sys.platform == "win32":
        for each in sockets:
            each.set_inheritable(True)
        options["startupinfo"] = subprocess.STARTUPINFO(lpAttributeList={"handle_list": numbers})
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options |= {"pass_fds": numbers, "start_new_session": True}
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import serve; serve(*{numbers})"
    command = [sys.executable, "-c", code, *map(str, sys.path)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=surroundings.variables(), **options)


class Process:
    """A worker or the fork server. It leads a process group, which holds whatever the study starts."""

    def __init__(self, started: "subprocess.Popen[bytes] | int", server: "ForkServer | None" = None) -> None:
        self._started, self._server = started, server
        self.pid = started if isinstance(started, int) else started.pid

    def interrupt(self) -> None:
        """Ask it to stop what it is doing. Windows has no way to ask."""
        if sys.platform != "win32":
            with suppress(OSError):
                os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        """End it at once, with all the processes that it has started."""
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(self.pid)], capture_output=True)
        else:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        """Wait for its end, and return its exit status, or minus the number of the signal that ended it."""
        if not isinstance(self._started, int):
            return self._started.wait()
        if self._server:
            return self._server.wait(self.pid)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class ForkServer:
    """A handle on a process that runs `fork_server.serve`. That process ends when the handle is dropped."""

    def __init__(self, process: Process, ours: socket.socket) -> None:
        self._socket, self._connection = ours, Connection(os.dup(ours.fileno()))
        self._asked: set[Library] = set()
        self._has_answered = False
        self.preload(_ALWAYS_NEEDED)
        weakref.finalize(self, _stop_server, process, os.getpid())

    def preload(self, libraries: Iterable[Library]) -> None:
        new = [
            each for each in libraries if each not in self._asked and package_of(each) not in _start_threads
        ]
        self._asked.update(new)
        if new:
            with suppress(OSError):  # `fork` deals with a server that has died
                self._connection.send(("load", (surroundings.current(), new)))

    def fork(self, sockets: Sequence[socket.socket]) -> Process | None:
        """Start a worker, or return None if this server has died or has threads, and must be replaced."""
        if self._connection.closed:
            return None
        try:
            answer = self._ask(
                "fork", None, [*(each.fileno() for each in sockets), *STANDARD_STREAMS.values()]
            )
        except (EOFError, OSError):
            answer = "" if self._has_answered else "simstudy"  # another would fare no better
        if isinstance(answer, OSError):
            raise answer
        if isinstance(answer, str):
            _start_threads.add(answer)
            return None
        self._has_answered = True
        return Process(answer, self)

    def wait(self, pid: int) -> int:
        try:
            return self._ask("wait", pid)
        except (EOFError, OSError):
            return -signal.SIGKILL

    def _ask(self, request: str, argument: Any, descriptors: Sequence[int] = ()) -> Any:
        with _lock:
            try:
                self._connection.send((request, argument))
                if descriptors:
                    socket.send_fds(self._socket, [b"\0"], descriptors)
                return self._connection.recv()
            except BaseException:  # as on Ctrl-C: a late answer must not be taken for the next
                self._connection.close()
                self._socket.close()
                raise


def _stop_server(process: Process, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.kill(process.pid, signal.SIGKILL)  # not its group, which it may not have made yet
            process.wait()
