"""Limits on the time and memory that a decision may take."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

SECONDS = 20.0
FEW_LOADINGS = 300
MAX_UNKNOWNS = 4096  # of one linear system, which is stored as a dense matrix

_deadline = ContextVar("deadline", default=math.inf)


class _GiveUp(Exception):
    pass


@contextmanager
def time_limit(seconds: float, loadings: int) -> Iterator[None]:
    """Leave the body, with no error, at the first `check_time` after this many seconds.

    A model with few `loadings` (n times k) is quick and has no limit, so that its answer is the same while
    kernels compile, or on a busy machine.
    """
    token = _deadline.set(time.monotonic() + seconds if loadings > FEW_LOADINGS else math.inf)
    try:
        with suppress(_GiveUp):
            yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    """Leave the enclosing `time_limit` if its time is up."""
    if time.monotonic() > _deadline.get():
        raise _GiveUp


def check_size(unknowns: int) -> None:
    """Leave the enclosing `time_limit` rather than form a linear system that is too large."""
    if unknowns > MAX_UNKNOWNS:
        raise _GiveUp
    check_time()
