"""A limit on the time that a decision may take."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

SECONDS = 20.0

_deadline = ContextVar("deadline", default=math.inf)


class _OutOfTime(Exception):
    pass


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Leave the body, with no error, at the first `check_time` after this many seconds."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        with suppress(_OutOfTime):
            yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    """Leave the enclosing `time_limit` if its time is up."""
    if time.monotonic() > _deadline.get():
        raise _OutOfTime
