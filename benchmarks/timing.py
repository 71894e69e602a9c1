"""Timing calls and commands, and printing the results as Markdown tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def best(call: Callable[[], object], repeats: int = 3) -> float:
    """The least wall time of several calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def command(*arguments: object, env: dict[str, str] | None = None) -> Usage:
    """The wall time and peak memory of one `simstudy` command, start-up included."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "simstudy", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | (env or {}),
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"simstudy {arguments} failed")
    return Usage(
        time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    )


def at_least(value: float, target: float, unit: str = "×") -> str:
    digits = 2 if value < 10 else 0
    return f"{value:,.{digits}f}{unit} (target {target:g}{'' if value >= target else ', MISSED'})"


def under(value: float, target: float, unit: str = " s") -> str:
    return f"{value:.3g}{unit} (target {target:g}{'' if value < target else ', MISSED'})"


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
