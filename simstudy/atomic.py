"""Files that are whole or absent, using only `rename` and `link`, which NFS makes atomic."""

import errno
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from simstudy.errors import InputError

_LEFT_BY_FILE_BROWSERS = {"desktop.ini", "thumbs.db"}
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)


def visible(folder: Path, pattern: str = "[!.]*") -> list[Path]:
    """A folder's entries in order, without hidden ones and those that a file browser leaves."""
    found = (path for path in folder.glob(pattern) if path.name.lower() not in _LEFT_BY_FILE_BROWSERS)
    return sorted(found, key=lambda path: path.name)


@contextmanager
def scratch(folder: Path, content: bytes | bytearray | memoryview | None = None) -> Iterator[Path]:
    """Give a temporary file's path, with `content` written and synced if given. It is removed afterwards."""
    path = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        if content is not None:
            with path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        yield path
    finally:
        remove(path)


def replace(path: Path, content: bytes | bytearray | memoryview) -> None:
    """Write a file so that a reader sees either all of the old content or all of the new."""
    with scratch(path.parent, content) as written:
        _retried(lambda: written.replace(path))


def remove(path: Path) -> None:
    """Delete a file if it exists."""
    if path.exists():
        _retried(lambda: path.unlink(missing_ok=True))


def _retried(change: Callable[[], object]) -> None:
    """Windows refuses to replace or delete a file while a reader or a virus scanner has it open."""
    for pause in _PAUSES:
        try:
            change()
            return
        except PermissionError:
            time.sleep(pause)
    change()


def claim(source: Path, name: Path) -> bool:
    """Give `source` a second name, unless that name is taken. Of several claimants exactly one succeeds."""
    try:
        os.link(source, name)
    except FileExistsError:
        return name.exists() and source.samefile(name)  # NFS may report a retransmitted success as a failure
    except OSError as error:
        if error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise InputError(
                f"the file system of {name.parent} has no hard links; choose another `out`"
            ) from None
        raise
    return True


@contextmanager
def explained(run: Path) -> Iterator[None]:
    """Say what to do about a full disk or a read-only folder."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise InputError(
                f"the disk has no room left for {run} ({error.strerror}). The stored rows are safe: "
                "free some space, and run the same command again."
            ) from None
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise InputError(
                f"cannot write to {run} ({error.strerror}: {error.filename}). "
                "Make the folder writable, or choose another with out=FOLDER."
            ) from None
        raise
