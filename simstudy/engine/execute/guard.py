"""Running a user's study in a supervised process, so that a crash or a hang fails only one replicate.

When the process dies or overruns the timeout, the guard reads which call of the study was under way (see
`watch`), starts another process, and repeats the request. This time that call gives an error at once.
"""

import logging
import math
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from simstudy.engine.design.cells import Design
from simstudy.engine.execute import interrupts
from simstudy.engine.execute.child import Child, can_fork, unpacked
from simstudy.engine.simulate.outcomes import TimedOut
from simstudy.engine.simulate.replicates import Piece, Simulator, Timing
from simstudy.engine.simulate.watch import Call, Culprit, Died
from simstudy.engine.store.schema import Batch
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
DEATHS_ALLOWED = 2
SLOW_FACTOR, SLOW_SECONDS, SLOW_FIRST_SECONDS = 100, 3.0, 30.0
_POLL_SECONDS = 0.1
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL", "SIGTRAP", "SIGSYS", "SIGPIPE", "SIGALRM")
"""Signals that a replicate brings on itself. Others, like SIGKILL for lack of memory, come from outside."""


class Guard:
    """`guard(function, *arguments)` returns `function(design, *arguments)`, computed under supervision.

    The function, its arguments and its result are pickled. Each calling thread has one lasting process.
    A built-in study with no timeout needs no supervision, and runs in the calling thread.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        homes = [str(getattr(f, "__module__", "")) for f in (design.study.generate, design.study.analyse)]
        built_in = all(home.startswith("simstudy.studies.") for home in homes)
        self.supervises = bool(design.timeout) or not built_in
        if self.supervises and not design.timeout and not can_fork():
            self.supervises = _can_pickle(design.study)
        self._children: dict[int, Child] = {}
        self._deaths = 0
        self._named: set[bytes] = set()
        self._may_name_first = True

    @property
    def threads(self) -> bool:
        """Whether threads of this process can share the work."""
        return self.design.study.threads and not self.supervises

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy for a worker leaves out the cells, of which there may be millions."""
        return (
            Guard,
            (replace(self.design, cells={}, config={}, own_replicates={}, grids=()),),
            {"_may_name_first": False},
        )

    def __enter__(self) -> "Guard":
        self._limits = threadpool_limits(1)  # a threaded BLAS would round differently on another machine
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
        self._limits.restore_original_limits()

    def close(self) -> None:
        """End the supervised processes. A later call starts another."""
        while self._children:
            self._children.popitem()[1].kill()

    def simulate(
        self, columns: Mapping[str, str], pieces: Sequence[Piece], seconds: float = math.inf
    ) -> tuple[Batch, list[Timing]]:
        """Compute the rows of the pieces, as `Simulator` does."""
        return self(_simulate, columns, pieces, seconds)

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.supervises:
            return function(self.design, *arguments)
        thread = threading.get_ident()
        verdicts: dict[Culprit, Exception | None] = {}
        while True:
            request = cloudpickle.dumps((function, arguments, verdicts))
            if thread not in self._children:
                self._children[thread] = Child(self.design, self.design.timeout)
            child, answer = self._children[thread], None
            try:
                answer = self._ask(child, request)
            finally:
                if not isinstance(answer, bytes):
                    code = child.kill() if self._children.pop(thread, None) else None
            if isinstance(answer, bytes):
                return unpacked(answer)
            if code is None:
                raise InterruptedError("the study's process was closed by another thread")
            if answer is None:
                self._judge_death(code, child.call_under_way(), verdicts)
            elif answer == child.call_under_way():
                verdicts[answer.culprit] = TimedOut(self.design.timeout or 0)

    def _ask(self, child: Child, request: bytes) -> bytes | Call | None:
        """Return the child's reply, or the call that overran the timeout, or None if the child died."""
        timeout = self.design.timeout
        with suppress(EOFError, OSError):
            child.connection.send_bytes(request)
            while not child.connection.poll(min(_POLL_SECONDS, max((timeout or math.inf) / 10, 0.001))):
                interrupts.check()
                if not child.process.is_alive():
                    return None
                now, call = perf_counter(), child.call_under_way()
                if call.began and timeout and now - call.began > timeout:
                    return call
                if call.began and not timeout:
                    self._name_if_slow(call, now - call.began)
            return child.connection.recv_bytes()
        child.process.join(1)  # its pipe closes a moment before its exit code is known
        return None

    def _judge_death(self, code: int, call: Call, verdicts: dict[Culprit, Exception | None]) -> None:
        """Blame a call once it has ended two processes: one crash may come from damage that another did."""
        interrupts.check()
        if code == -signal.SIGTERM:
            raise interrupts.Terminated(128 + signal.SIGTERM)
        cause = {-each: each.name for each in signal.Signals}.get(code, f"exit status {code}")
        if call.began and (code >= 0 or cause in _CRASHES):
            error = Died(f"the process ended with {cause}")
            verdicts[call.culprit] = error if call.culprit in verdicts else None
            return
        self._deaths += 1
        where = f" in {self._replicates(call)}" if call.began else ""
        if self._deaths > DEATHS_ALLOWED:
            raise InputError(
                f"a worker process died {self._deaths} times, the last with {cause}{where}. If memory ran "
                "out, fewer `workers` or a larger machine will help. The stored rows are safe."
            )
        log.warning(f"A worker process died with {cause}{where}. Its work will be done again.")

    def _name_if_slow(self, call: Call, seconds: float) -> None:
        """Warn once for each cell and arm. Of calls with no usual time to go by, name only one."""
        limit = max(SLOW_FACTOR * call.usual, SLOW_SECONDS) if call.usual else SLOW_FIRST_SECONDS
        if seconds > limit and call.label not in self._named and (call.usual or self._may_name_first):
            self._may_name_first = False
            self._named.add(call.label)
            usual = f", where others take {call.usual:.2g} s" if call.usual else ""
            log.warning(
                f"Still waiting for {self._replicates(call)} after {seconds:.0f} s{usual}. "
                "To fail replicates that hang, run with timeout=SECONDS."
            )

    def _replicates(self, call: Call) -> str:
        cell_id, _, settings = call.settings.partition(" ")
        which = "block" if self.design.study.vectorised else "replicate"
        return f"{which} {call.block} of cell {cell_id}" + (f" ({settings})" if settings else "")


def _simulate(
    design: Design, columns: Mapping[str, str], pieces: Sequence[Piece], seconds: float
) -> tuple[Batch, list[Timing]]:
    return Simulator(design.study, design.seed, columns)(pieces, seconds)


def _can_pickle(study: Any) -> bool:
    try:
        return bool(cloudpickle.dumps(study))
    except InputError:
        return False
