"""Timing calls and commands, and printing the results as Markdown tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

# A child's peak memory starts from its parent's, so a small process in between takes the measurements.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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
    launch = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "simstudy", *map(str, arguments)]
    done = subprocess.run(launch, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"simstudy {arguments} failed: {done.stderr}")
    seconds, peak = map(float, done.stdout.split())
    return Usage(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))


def at_least(value: float, target: float, unit: str = "×") -> str:
    digits = 2 if value < 10 else 0
    return f"{value:,.{digits}f}{unit} (target {target:g}{'' if value >= target else ', MISSED'})"


def under(value: float, target: float, unit: str = " s") -> str:
    return f"{value:.3g}{unit} (target {target:g}{'' if value < target else ', MISSED'})"


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
