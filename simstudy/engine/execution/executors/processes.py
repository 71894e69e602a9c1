"""joblib's worker processes, each kept on one long call and sent its work through a pipe.

joblib alone cannot address a particular worker, which sending a study once and flushing each writer need.
"""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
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
from joblib import Parallel, delayed, parallel_config

from simstudy.engine.execution import interrupts
from simstudy.engine.execution.child import reply_to, unpacked
from simstudy.engine.execution.executors import Answers, Function, WorkersLost
from simstudy.errors import on_command_line

_STOP = b""
_GRACE_SECONDS = 5.0
_IDLE_SECONDS = 30


class Processes:
    """`count` worker processes. A method raises `WorkersLost` if one of them has died."""

    def __init__(self, count: int) -> None:
        pipes = [multiprocessing.Pipe() for _ in range(count)]
        self._connections: list[Any] = [ours for ours, _ in pipes]
        self._functions: list[Function] = []
        self._given: set[tuple[Connection, int]] = set()
        serve = partial(_serve, os.getcwd(), on_command_line.get())  # noqa: PTH109
        with parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=_IDLE_SECONDS):
            parallel = Parallel(
                count, return_as="generator", batch_size=1, pre_dispatch="all", max_nbytes=None
            )
        self._calls = parallel(delayed(serve)(theirs) for _, theirs in pipes)
        self._theirs, self._starting = [theirs for _, theirs in pipes], set(self._connections)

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
        left = set(self._connections) - self._starting
        try:
            while left and (ready := wait(left, max(0, deadline - time.monotonic()))):
                left -= {connection for connection in ready if _has_stopped(connection)}
            if not left and not self._starting:
                with suppress(Exception):  # a death was reported when its pipe closed
                    list(self._calls)
        finally:
            with warnings.catch_warnings(action="ignore"):  # of calls that are cancelled
                self._calls.close()
            for connection in [*self._connections, *self._theirs]:
                connection.close()

    def _ready(self, connections: list[Connection]) -> list[Any]:
        """Wait for a message. A worker that dies before it has taken its pipe cannot close it."""
        while not (ready := wait(connections, 1.0 if self._starting else None)):
            if not any(child.name.startswith("Loky") for child in multiprocessing.active_children()):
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
            self._starting.remove(connection)
            self._theirs[self._connections.index(connection)].close()
        return unpacked(reply)


def _has_stopped(connection: Any) -> bool:
    try:
        return connection.recv_bytes() == _STOP
    except (EOFError, OSError):
        return True


def _serve(folder: str, for_command_line: bool, connection: Connection) -> None:
    """A worker's one call: answer requests until the parent says to stop. Signals are left to the parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.chdir(folder)
    logging.basicConfig(format="%(message)s")
    on_command_line.set(for_command_line)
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
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _listen(connection: Connection, requests: SimpleQueue[bytes]) -> None:
    """Pass requests on. The pipe closes when the parent dies, on every system, and that ends this worker."""
    try:
        for request in iter(connection.recv_bytes, _STOP):
            requests.put(request)
    except (EOFError, OSError):
        os._exit(1)
    interrupts.request_stop()
    requests.put(_STOP)
