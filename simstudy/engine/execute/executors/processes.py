"""joblib's worker processes, each kept on one long call and sent its work through a pipe.

joblib alone cannot address a particular worker, which sending a study once and flushing each writer need.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import Any, cast

import cloudpickle

from simstudy.engine.execute import interrupts
from simstudy.engine.execute.child import reply_to, unpacked
from simstudy.engine.execute.executors import Answers, Function, WorkersLost, launch

_STOP, _NO_ITEM = b"", object()
_GRACE_SECONDS = 5.0


class Processes:
    """`count` worker processes. A method raises `WorkersLost` if one of them has died."""

    def __init__(self, count: int) -> None:
        count = launch.room_for(count)
        self._functions: list[Function] = []
        self._given: set[tuple[Connection, int]] = set()
        before = set(multiprocessing.active_children())
        try:
            self._executor = launch.executor(count)  # before there are pipes for forks to inherit
            self._starting = dict(multiprocessing.Pipe() for _ in range(count))  # each worker's end, by ours
            self._connections: list[Any] = list(self._starting)
            self._calls = [self._executor.submit(_serve, theirs) for theirs in self._starting.values()]
        except BrokenExecutor:
            raise WorkersLost from None
        except BaseException:  # Python would wait for them before it exits
            for worker in set(multiprocessing.active_children()) - before:
                os.kill(cast(int, worker.pid), signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
            raise

    def unordered(self, function: Function, items: Iterable[Any]) -> Answers:
        """Give each worker its next item as soon as it has answered the last."""
        if function not in self._functions:
            self._functions.append(function)
        number, pickled = self._functions.index(function), cache(partial(cloudpickle.dumps, function))
        items, exhausted = iter(items), False
        idle = [each for each in self._connections if each not in self._starting]
        busy: dict[Connection, Any] = {}
        answers: list[tuple[Any, Any]] = []
        while True:
            while idle and not exhausted:
                item = next(items, _NO_ITEM)
                exhausted = item is _NO_ITEM
                if not exhausted:
                    connection = idle.pop()
                    is_new = (connection, number) not in self._given
                    self._send(connection, number, pickled() if is_new else None, "__call__", item)
                    self._given.add((connection, number))
                    busy[connection] = item
            yield from answers  # only now, so that no worker waits while the caller handles them
            if exhausted and not busy:
                return
            answers = []
            for connection in self._ready([*busy, *self._starting]):
                result = self._receive(connection)
                if connection in busy:  # or it has only said that it has started
                    answers.append((busy.pop(connection), result))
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
