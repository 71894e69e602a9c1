"""Keeping two designs from running at once in one folder, where each would show the other's results."""

import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simstudy.errors import InputError

PATIENCE_SECONDS = 1.0
_MOST_RECORDS = 5


@contextmanager
def occupied(folder: Path, is_recorded: Callable[[], bool], record: Callable[[], None]) -> Iterator[None]:
    """Make this design the folder's current one, and keep it so. Commands with the same design may join.

    Each command holds a shared lock on the folder, and recording a design takes an exclusive one. The system
    frees the lock of a command that is killed. Locks may not reach another machine, and Windows has none, so
    the design on record is checked again at the end.
    """
    deadline, jitter, attempts = time.monotonic() + PATIENCE_SECONDS, random.Random(), 0
    while True:
        with _locked(folder, exclusive=False):
            if is_recorded():
                yield
                if not is_recorded():
                    raise InputError(
                        f"another design was run in {folder} at the same time, so the results shown may be "
                        "its own. All rows are safe: run this command again when the other has ended."
                    )
                return
        with _locked(folder, exclusive=True) as held:
            if held and attempts < _MOST_RECORDS:
                record()
                attempts += 1
                continue
        if time.monotonic() > deadline:
            raise InputError(
                f"another design is running in {folder}. Wait for it, or give this one a folder of its own "
                "with out=FOLDER."
            )
        time.sleep(jitter.uniform(0.01, 0.1))


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Keep all other commands out of the folder. Raises `InputError` if one is running there."""
    with _locked(folder, exclusive=True) as held:
        if not held:
            raise InputError(f"another command is running in {folder}. Wait for it, or stop it.")
        yield


@contextmanager
def _locked(folder: Path, *, exclusive: bool) -> Iterator[bool]:
    """Yield False if another command's lock is in the way. Where there are no locks, none ever is."""
    if sys.platform == "win32":
        yield True
        return
    import fcntl

    descriptor, held = os.open(folder, os.O_RDONLY), True
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        except OSError as error:
            held = not isinstance(error, BlockingIOError)
        yield held
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not free it while a forked child lives
        os.close(descriptor)
