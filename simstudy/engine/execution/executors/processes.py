"""joblib's worker processes, each kept on one long call and sent its work through a pipe.

joblib alone cannot address a particular worker, which sending a study once and flushing each writer need.
Where it is safe the workers are forks, which share this process's libraries and loaded kernels.
"""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import Any

import cloudpickle
from joblib.externals.loky import ProcessPoolExecutor

from simstudy.engine.execution import interrupts
from simstudy.engine.execution.child import can_fork, reply_to, unpacked
from simstudy.engine.execution.executors import Answers, Function, WorkersLost
from simstudy.errors import on_command_line

_STOP = b""
_GRACE_SECONDS = 5.0
_IDLE_SECONDS = 30
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"


def _forks() -> bool:
    """joblib refuses to fork its own workers, and another of the program's threads may be holding a lock."""
    others = [thread for thread in threading.enumerate() if not thread.daemon]
    return can_fork() and multiprocessing.parent_process() is None and others == [threading.current_thread()]


def start_seconds(count: int) -> float:
    """About how long it takes until `count` workers are at work."""
    return 0.1 + 0.01 * count if _forks() else 1.0


class Processes:
    """`count` worker processes. A method raises `WorkersLost` if one of them has died."""

    def __init__(self, count: int) -> None:
        count = min(count, 60) if sys.platform == "win32" else count  # Windows can wait for no more
        self._executor = ProcessPoolExecutor(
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
            self._executor.submit(int)  # starts them all now, so that none inherits another's pipe
        self._starting = dict(multiprocessing.Pipe() for _ in range(count))  # each worker's end, by ours
        self._connections: list[Any] = list(self._starting)
        self._calls = [self._executor.submit(_serve, theirs) for theirs in self._starting.values()]
        self._functions: list[Function] = []
        self._given: set[tuple[Connection, int]] = set()

    def unordered(self, function: Function, items: Iterable[Any]) -> Answers:
        """Give each worker its next item as soon as it has answered the last."""
        if function not in self._functions:
            self._functions.append(function)
        number, pickled, items = self._functions.index(function), b"", iter(items)
        idle = [each for each in self._connections if each not in self._starting]
        busy: dict[Connection, Any] = {}
        answers: list[tuple[Any, Any]] = []
        exhausted = False
        while busy or answers or not exhausted:
            while idle and not exhausted:
                if exhausted := (item := next(items, _STOP)) is _STOP:
                    break
                connection, is_new = idle[-1], (idle.pop(), number) not in self._given
                pickled = pickled or (cloudpickle.dumps(function) if is_new else b"")
                self._given.add((connection, number))
                self._send(connection, number, pickled if is_new else None, "__call__", item)
                busy[connection] = item
            if answers:  # only now, so that no worker waits while the caller handles them
                yield from answers
                answers = []
            elif busy or not exhausted:
                for connection in self._ready([*busy, *self._starting]):
                    result = self._receive(connection)
                    answers += [(busy.pop(connection), result)] if connection in busy else []
                    idle.append(connection)

    def flush(self, function: Function) -> list[Any]:
        holders = [(each, number) for each, number in self._given if self._functions[number] is function]
        for connection, number in holders:
            self._send(connection, number, None, "flush")
        return [self._receive(connection) for connection, _ in holders]

    def close(self) -> None:
        """Ask the workers to save their rows and stop. joblib kills them all if one fails to in time."""
        for connection in self._connections:
            with suppress(OSError):
                connection.send_bytes(_STOP)
        deadline = time.monotonic() + _GRACE_SECONDS * max(1, len(self._connections) / (os.cpu_count() or 1))
        left = set(self._connections) - self._starting.keys()
        try:
            while left and (ready := wait(left, max(0, deadline - time.monotonic()))):
                left -= {connection for connection in ready if _has_stopped(connection)}
        finally:
            self._executor.shutdown(kill_workers=bool(left or self._starting))
            for connection in [*self._connections, *self._starting.values()]:
                connection.close()

    def _ready(self, connections: list[Connection]) -> list[Any]:
        """Wait for a message. A worker that dies before it has taken its pipe cannot close it."""
        while not (ready := wait(connections, 1.0 if self._starting else None)):
            if any(call.done() for call in self._calls):
                raise WorkersLost
        return ready

    def _send(self, connection: Connection, *request: Any) -> None:
        try:
            connection.send_bytes(cloudpickle.dumps(request))
        except OSError:
            raise WorkersLost from None

    def _receive(self, connection: Connection) -> Any:
        try:
            reply = connection.recv_bytes()
        except (EOFError, OSError):
            raise WorkersLost from None
        if connection in self._starting:  # it has its own copy of its end, so ours can go
            self._starting.pop(connection).close()
        return unpacked(reply)


def _has_stopped(connection: Any) -> bool:
    try:
        return connection.recv_bytes() == _STOP
    except (EOFError, OSError):
        return True


def _set_up(for_command_line: bool) -> None:
    """Leave signals to the parent, and give one thread to each library that is loaded from now on."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.environ.update(_ONE_THREAD)
    logging.basicConfig(format="%(message)s")
    on_command_line.set(for_command_line)


def _serve(connection: Connection) -> None:
    """A worker's one call: answer requests until the parent says to stop."""
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    functions: dict[int, Any] = {}

    def answer(request: bytes) -> Any:
        number, pickled, method, *arguments = pickle.loads(request)
        if pickled:
            functions[number] = pickle.loads(pickled)
            gc.freeze()  # spares each collection a scan of all that was imported
        return getattr(functions[number], method)(*arguments)

    with connection, suppress(OSError):
        connection.send_bytes(reply_to(lambda: None))
        for request in iter(requests.get, _STOP):
            connection.send_bytes(reply_to(partial(answer, request)))
        interrupts.clear()
        for function in functions.values():
            getattr(function, "close", lambda: None)()
        connection.send_bytes(_STOP)


def _listen(connection: Connection, requests: SimpleQueue[bytes]) -> None:
    """Pass requests on. The pipe closes when the parent dies, on every system, and that ends this worker."""
    try:
        for request in iter(connection.recv_bytes, _STOP):
            requests.put(request)
    except (EOFError, OSError):
        os._exit(1)
    interrupts.request_stop()
    requests.put(_STOP)
