"""The keys of a design that hold a single value, with their defaults and limits."""

import re
from typing import Any

from simstudy.engine.design import axes
from simstudy.errors import InputError


def _shard(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", str(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= 100_000:
        raise InputError(f"{value!r} must be I/M with 1 <= I <= M <= 100,000, such as 3/8")
    return int(match[1]), int(match[2])


KEYS = {
    "seed": axes.whole(2011, low=0),
    "replicates": axes.whole(1000, low=1, high=10**10),
    "precision": axes.real(None, low=0, closed=False),
    "timeout": axes.real(None, low=0, high=1e9, closed=False),
    "complete_cases": axes.flag(False),
    "trust_edits": axes.flag(False),
    "overwrite": axes.flag(False),
    "out": axes.text("runs/design"),
    "workers": axes.whole(None, low=1, high=4096),
    "shard": axes.Axis(_shard, str, None),
    "report": axes.flag(True),
}
TOP_LEVEL = ("study", "grid", "executor", "exclude", *KEYS)
