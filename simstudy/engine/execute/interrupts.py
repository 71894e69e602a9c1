"""Ctrl-C and SIGTERM, turned into exceptions that a study cannot swallow or record as its own failure."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_ECHO_SECONDS = 2.0
_received: list[tuple[int, float]] = []


class Terminated(SystemExit):
    """SIGTERM. If nothing catches it, Python exits with the status that a shell would report."""


@contextmanager
def watching() -> Iterator[None]:
    """Raise `KeyboardInterrupt` or `Terminated` on a signal, unless the program has handlers of its own."""
    in_main = threading.current_thread() is threading.main_thread()
    ours = [number for number, usual in _USUAL.items() if in_main and signal.getsignal(number) == usual]
    try:
        for number in ours:
            signal.signal(number, _receive)
        yield
    except Exception:
        check()  # a signal during compiling or importing can surface as any error
        raise
    else:
        check()
    finally:
        for number in ours:
            signal.signal(number, _USUAL[number])
        if ours:
            _received.clear()


def check() -> None:
    """Raise, in any thread, if a signal has come."""
    if _received:
        number, _ = _received[0]
        raise KeyboardInterrupt if number == signal.SIGINT else Terminated(128 + number)


def _receive(number: int, frame: Any) -> None:
    """Ignore a signal that closely follows another, so that rows can be saved: some schedulers send two."""
    if not _received or time.monotonic() - _received[-1][1] > _ECHO_SECONDS:
        _received.append((number, time.monotonic()))
        check()
