"""Starting worker processes.

A worker starts as a Python that has imported libraries and nothing else. It is never a fork of the caller,
whose threads and locks would hang it. On Linux it is a fork of the *fork server*, a lasting process that has
imported the libraries already, which takes milliseconds. Elsewhere it is a new Python.

The standard library's fork server will not do: it runs the user's script again in each worker, cannot import
more once it has started, and fails if the path of the temporary folder is long.
"""

import atexit
import gc
import os
import signal
import site
import socket
import subprocess
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any

HAS_FORK_SERVER = sys.platform == "linux"
_ONE_THREAD = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")},
    **{f"{name}_NUM_THREADS": "1" for name in ("RAYON", "R_DATATABLE", "RCPP_PARALLEL")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
_UNLESS_SET = {
    "PYTHONHASHSEED": "0",  # so that a set has the same order in every worker of every run
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own keeps about twice as much memory
}
_WORKER = "simstudy.engine.execute.serving"
_ALWAYS_NEEDED = (_WORKER, "pandas", "simstudy.measures", "simstudy.engine.execute.pool")
_WORKER_SOCKETS, _STANDARD_STREAMS = 2, {"stdout": 1, "stderr": 2}

_lock = threading.RLock()
_servers: dict[int, "ForkServer"] = {}  # by process id, so that a fork of this process starts its own
_start_threads: set[str] = set()  # the packages that were found to start threads as they are imported


def surroundings() -> dict[str, Any]:
    """What a worker takes over from this process, for `enter`."""
    variables = _UNLESS_SET | dict(os.environ) | _ONE_THREAD
    return {"variables": variables, "folder": os.getcwd(), "path": sys.path, "argv": sys.argv}  # noqa: PTH109


def enter(given: dict[str, Any]) -> None:
    os.environ.clear()
    os.environ.update(given["variables"])
    os.chdir(given["folder"])
    sys.path[:], sys.argv[:] = given["path"], given["argv"]


def start_server() -> None:
    """Start the fork server early, so that it imports its libraries while this process does other things."""
    with _lock:
        _fork_server()


def preload(modules: Iterable[str]) -> None:
    """Have the fork server, if it has started, import these modules in the background to spare the workers.

    Names that are not those of installed libraries are ignored.
    """
    with _lock:
        if server := _servers.get(os.getpid()):
            server.preload(modules)


def start(sockets: Sequence[socket.socket]) -> "Process":
    """Start a process that calls `serving.serve` with these sockets."""
    with _lock:
        while server := _fork_server():
            if process := server.fork(sockets):
                return process
            del _servers[os.getpid()]
    return Process(_python(_WORKER, sockets))


def _fork_server() -> "ForkServer | None":
    if not HAS_FORK_SERVER or any(name.partition(".")[0] in _start_threads for name in _ALWAYS_NEEDED):
        return None
    if os.getpid() not in _servers:
        _servers[os.getpid()] = ForkServer()
    return _servers[os.getpid()]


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
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=surroundings()["variables"], **options)


class Process:
    """A worker process. It leads a process group, which holds whatever the study starts."""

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
        assert self._server
        return self._server.wait(self.pid)


class ForkServer:
    """The caller's handle on a process that runs `serve`. That process ends when the handle is dropped."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            process = _python(__name__, [theirs], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._socket, self._connection = ours, Connection(os.dup(ours.fileno()))
        self._asked: set[str] = set()
        self._has_answered = False
        self.preload(_ALWAYS_NEEDED)
        weakref.finalize(self, _stop_server, process, os.getpid())

    def preload(self, modules: Iterable[str]) -> None:
        new = [m for m in modules if m not in self._asked and m.partition(".")[0] not in _start_threads]
        self._asked.update(new)
        if new:
            with suppress(OSError):  # `fork` deals with a server that has died
                self._connection.send(("import", (surroundings(), new)))

    def fork(self, sockets: Sequence[socket.socket]) -> Process | None:
        """Start a worker, or return None if this server has died or has threads, and must be replaced."""
        if self._connection.closed:
            return None
        try:
            answer = self._ask(
                "fork", None, [*(each.fileno() for each in sockets), *_STANDARD_STREAMS.values()]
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


def _stop_server(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()


def serve(descriptor: int) -> None:
    """Be the fork server. Each fork leaves the loop to be a worker, and so ends as any program does."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler signals every process of a job
    gc.disable()
    libraries: dict[str, Any] = {}
    atexit.register(_spare_from_teardown, libraries)  # the first to be registered runs last
    with socket.socket(fileno=descriptor) as ours, Connection(os.dup(descriptor)) as connection:
        try:
            descriptors = _answer_until_forked(ours, connection)
        except (EOFError, ConnectionError):
            os._exit(0)
    libraries |= {name: module for name, module in sys.modules.items() if not name.startswith("simstudy")}
    libraries[""] = libraries  # a frozen cycle is never freed
    gc.freeze()  # or each collection would scan, and so copy, all that the server has imported
    gc.enable()
    for given, (name, number) in zip(descriptors[_WORKER_SOCKETS:], _STANDARD_STREAMS.items(), strict=True):
        getattr(sys, name).flush()
        os.dup2(given, number)
        os.close(given)
        stream = os.fdopen(number, "w", buffering=1, errors="backslashreplace", closefd=False)
        setattr(sys, name, stream)  # the old one takes the descriptor for /dev/null
    import_module(_WORKER).serve(*descriptors[:_WORKER_SOCKETS])


def _spare_from_teardown(libraries: dict[str, Any]) -> None:
    """Let a fork exit without dismantling the server's libraries, which would copy all their pages.

    Python dismantles what is in `sys.modules`. That leaves the study's modules, whose files are then closed.
    """
    for name in libraries.keys() - {"sys", "builtins"}:
        sys.modules.pop(name, None)


def _answer_until_forked(ours: socket.socket, connection: Connection) -> list[int]:
    """Answer requests. This returns only in a fork, with the descriptors that were sent for it."""
    threaded = None
    while True:
        request, argument = connection.recv()
        if request == "import":
            threaded = threaded or _import_libraries(*argument)
        elif request == "wait":
            connection.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
        else:
            _, descriptors, _, _ = socket.recv_fds(ours, 1, _WORKER_SOCKETS + len(_STANDARD_STREAMS))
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


def _import_libraries(given: dict[str, Any], modules: Sequence[str]) -> str | None:
    """Import those modules that are installed. Return the first package that starts a thread, if one does."""
    with suppress(OSError):
        enter(given)
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    for module in [module for module in modules if module not in sys.modules]:
        package = module.partition(".")[0]
        with suppress(Exception, SystemExit):  # a worker will meet the same error, and report it
            spec = find_spec(package)
            if package == "simstudy" or (spec and str(spec.origin).startswith(installed)):
                import_module(module)
        if len(os.listdir("/proc/self/task")) > 1:  # noqa: PTH208
            return package
    return None
