"""A worker: a process that runs the study, supervised by whoever started it.

If the process dies or overruns the timeout, the supervisor reads which call of the study was under way (see
`simulate/watch.py`), starts another process, and repeats the request. This time that call gives an error at
once, so a crash or a hang fails one replicate and no more.
"""

import logging
import mmap
import signal
import socket
import tempfile
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

import cloudpickle

from simstudy.engine.execute import interrupts, launch, surroundings
from simstudy.engine.execute.serving import unpacked
from simstudy.engine.simulate.outcomes import TimedOut
from simstudy.engine.simulate.watch import BOARD, Call, Culprit, Died
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
DEATHS_ALLOWED = 2
SLOW_FACTOR, SLOW_SECONDS, SLOW_FIRST_SECONDS = 100, 3.0, 30.0
_SECONDS_TO_STOP, _SECONDS_TO_EXIT = 1.0, 30.0
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL", "SIGTRAP", "SIGSYS", "SIGPIPE", "SIGALRM")
"""Signals that a replicate brings on itself. Others, like SIGKILL for lack of memory, come from outside."""
Verdicts = dict[Culprit, Exception | None]


class Worker:
    """Calls functions in a supervised process. One thread at a time may `call`, and any thread may `stop`.

    Args:
        design: The pickled design, which each process loads once.
        timeout: The seconds that one call of the study may take.
        unit: What one call of the study computes: "replicate" or "block".
        warned: The slow calls that have been named. The workers of a pool share it.
        for_command_line: Whether messages should name options as the command does.

    Attributes:
        start_seconds: The time that the process has spent on one-off work: loading the study, and compiling.
    """

    def __init__(
        self, design: bytes, timeout: float | None, unit: str, warned: set[bytes], for_command_line: bool
    ) -> None:
        self._timeout, self._unit, self._warned = timeout, unit, warned
        self._set_up = {
            "design": design,
            "name": uuid.uuid4().hex[:12],
            "timeout": timeout,
            "for_command_line": for_command_line,
        }
        self._process: launch.Process | None = None
        self._calling = threading.Lock()
        self._deaths, self.start_seconds = 0, 0.0
        self._stopped_at, self._was_busy = 0.0, False

    def start(self) -> None:
        """Start the process if there is none. It loads the study while the caller goes on."""
        if self._process:
            return
        self._socket, requests = socket.socketpair()
        ours, lifeline = socket.socketpair()
        for each in (self._socket, requests, ours, lifeline):
            each.setblocking(True)  # whatever the program's default is
        self._connection, self._lifeline = Connection(self._socket.dup().detach()), Connection(ours.detach())
        with requests, lifeline:
            process = launch.start([requests, lifeline])
        with tempfile.NamedTemporaryFile(prefix="simstudy-", delete=False) as file:
            file.write(bytes(BOARD.size))
            file.flush()
            self._board, self._board_file = mmap.mmap(file.fileno(), 0), file.name
        self._process = process
        with suppress(OSError):  # `call` will find that it has died
            self._connection.send(self._set_up | {"board": file.name, "taken_over": surroundings.current()})

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(design, *arguments)`. After a crash it is called again, so that must be safe."""
        verdicts: Verdicts = {}
        with self._calling:
            while not self._stopped_at:
                request = cloudpickle.dumps((function, arguments, verdicts))
                self.start()
                try:
                    answer = self._ask(request)
                except BaseException:  # as on Ctrl-C
                    self.stop()
                    raise
                if isinstance(answer, bytes):
                    return unpacked(answer)
                code, last_call = self._end()
                if answer is None and not self._stopped_at:
                    self._judge_death(code, last_call, verdicts)
                elif answer == last_call:
                    verdicts[last_call.culprit] = TimedOut(self._timeout or 0)
        raise InterruptedError("the worker was stopped")

    def stop(self) -> None:
        """Tell the process to drop any work under way and exit. `join` waits for that."""
        if self._stopped_at:
            return
        self._stopped_at, self._was_busy = perf_counter(), self._calling.locked()
        if process := self._process:
            if self._was_busy:
                process.interrupt()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def join(self) -> None:
        """Let the process exit as a program does, so that the study's files are flushed. Kill it if late."""
        try:
            if self._process:
                patience = _SECONDS_TO_STOP if self._was_busy else _SECONDS_TO_EXIT
                with suppress(OSError, ValueError):  # its supervising thread may have ended it
                    self._lifeline.poll(max(0, self._stopped_at + patience - perf_counter()))
        finally:
            if process := self._process:
                process.kill()
            with self._calling:
                if self._process:
                    self._end()

    def _ask(self, request: bytes) -> bytes | Call | None:
        """Return the reply, or the call that overran the timeout, or None if the process died."""
        pause = min(max(self._timeout / 10, 0.001), SLOW_SECONDS) if self._timeout else SLOW_SECONDS
        with suppress(EOFError, OSError):
            self._connection.send_bytes(request)
            while not self._connection.poll(pause):
                if self._stopped_at and perf_counter() > self._stopped_at + _SECONDS_TO_STOP:
                    return None
                now, call = perf_counter(), self._call_under_way()
                if call.began and self._timeout and now - call.began > self._timeout:
                    return call
                if call.began and not self._timeout:
                    self._warn_if_slow(call, now - call.began)
            reply, self.start_seconds, libraries = self._connection.recv()
            if libraries:
                launch.preload(libraries)
            return reply
        self._lifeline.poll(_SECONDS_TO_STOP)  # let it end by its own cause
        return None

    def _call_under_way(self) -> Call:
        return Call(*BOARD.unpack_from(self._board))

    def _end(self) -> tuple[int, Call]:
        """Kill the process and all that it started. Return its exit code, and the call that it was making."""
        process, self._process = self._process, None
        assert process
        process.kill()
        code, last_call = process.wait(), self._call_under_way()
        for each in (self._connection, self._socket, self._lifeline, self._board):
            each.close()
        Path(self._board_file).unlink(missing_ok=True)
        return code, last_call

    def _judge_death(self, code: int, call: Call, verdicts: Verdicts) -> None:
        """Blame a call once it has ended two processes: one crash may come from damage that another did."""
        interrupts.check()
        cause = {-each: each.name for each in signal.Signals}.get(code, f"exit status {code}")
        if call.began and (code >= 0 or cause in _CRASHES):
            if call.culprit in verdicts:
                verdicts[call.culprit] = Died(f"the process ended with {cause}")
            else:
                verdicts[call.culprit] = None  # only suspected
            return
        self._deaths += 1
        where = f" in {self._describe(call)}" if call.began else ""
        if self._deaths > DEATHS_ALLOWED:
            raise InputError(
                f"a worker process died {self._deaths} times, the last with {cause}{where}. If memory ran "
                "out, fewer `workers` or a larger machine will help. The stored rows are safe."
            )
        log.warning(f"A worker process died with {cause}{where}. Its work will be done again.")

    def _warn_if_slow(self, call: Call, seconds: float) -> None:
        """Warn once for each cell and arm. A call with no usual time to go by is named only if none was."""
        limit = max(SLOW_FACTOR * call.usual, SLOW_SECONDS) if call.usual else SLOW_FIRST_SECONDS
        if seconds > limit and call.label not in self._warned and (call.usual or not self._warned):
            self._warned.add(call.label)
            usual = f", where others take {call.usual:.2g} s" if call.usual else ""
            log.warning(
                f"Still waiting for {self._describe(call)} after {seconds:.0f} s{usual}. "
                "To fail replicates that hang, run with timeout=SECONDS."
            )

    def _describe(self, call: Call) -> str:
        cell_id, _, settings = call.settings.partition(" ")
        return f"{self._unit} {call.block} of cell {cell_id}" + (f" ({settings})" if settings else "")
