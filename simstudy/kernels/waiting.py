"""Letting one process compile a kernel while the others wait, and then load it from the cache."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PAUSE, _MOST_PAUSES = 0.05, 2400  # two minutes, in case the process that holds the lock has been suspended


@contextmanager
def first_or_wait(marker: Path) -> Iterator[None]:
    """Hold a lock on the marker file, unless the block has already been completed once, by any process.

    The lock only saves work. Where files cannot be locked, each process goes ahead.
    """
    with ExitStack() as stack:
        file = None
        with suppress(OSError):
            file = stack.enter_context(marker.open("ab", buffering=0))
            for _ in range(_MOST_PAUSES):
                if marker.stat().st_size or _lock(file):
                    break
                time.sleep(_PAUSE)
        yield
        with suppress(OSError):
            if file and not marker.stat().st_size:
                file.write(b"done")


def _lock(file: BinaryIO) -> bool:
    """Lock the file until it is closed. Return False if another process has locked it."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
    return True
