"""Files that are whole or absent, using only `rename` and `link`, which NFS makes atomic."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simstudy.errors import InputError


@contextmanager
def scratch(folder: Path, content: bytes | bytearray | memoryview | None = None) -> Iterator[Path]:
    """Lend a private file name, with `content` safely on disk under it if given."""
    path = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        if content is not None:
            with path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        yield path
    finally:
        if path.exists():
            path.unlink()


def replace(path: Path, content: bytes | bytearray | memoryview) -> None:
    with scratch(path.parent, content) as written:
        written.replace(path)


def claim(source: Path, name: Path) -> bool:
    """Give `source` a second name, unless that name is taken. Of several claimants exactly one succeeds."""
    try:
        os.link(source, name)
    except FileExistsError:
        return source.samefile(name)  # NFS may report a retransmitted success as a failure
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
