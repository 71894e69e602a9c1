"""What decides the gain from a node of 64 cores, measured on a machine with few.

    python -m benchmarks.bench_scale [--seconds 60] [--many 64] [JOB ...]

The targets are for jobs of a minute. The default is shorter, which makes the parent's share look larger.
Start-up is left out: each design is read, and the workers are started and have run it briefly, beforehand.
"""

import argparse
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import psutil

from benchmarks.bench_engine import PLAIN
from benchmarks.timing import at_least, table, under
from simstudy.engine.execution.executors import local
from simstudy.workflow.preparing import prepare
from simstudy.workflow.running import executed

SMALL = {"n": 6, "k": 1, "N": 60, "graph": "path"}


def jobs(folder: Path) -> dict[str, tuple[object, int]]:
    """Each job's design, and a number of replicates that takes about a second."""
    (folder / "plain.py").write_text(PLAIN)

    def flagship(**grid: object) -> dict:
        return {"study": "identifiability", "grid": SMALL | grid}

    return {
        "one small cell": (flagship(), 2_000_000),
        "5,000 small cells": (flagship(N=list(range(60, 5060))), 100),
        "n = 30": (flagship(n=30, k=2, N=200), 20_000),
        "paper": ("paper", 200),
        "plain Python": (folder / "plain.py", 100_000),
    }


class Used(NamedTuple):
    """Seconds of wall time, of CPU time in this process and in all, and the most private MB of a worker."""

    wall: float
    parent: float
    total: float
    megabytes: float


def cpu_seconds() -> float:
    """Of this process and all its descendants, alive or ended."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def private_megabytes() -> float:
    """Of the largest worker and its fork. Linux's PSS counts once the pages that the two share."""
    sizes = [0]
    for worker in psutil.Process().children():
        with suppress(psutil.Error):
            memory = [each.memory_full_info() for each in [worker, *worker.children()]]
            sizes.append(sum(getattr(each, "pss", each.uss) for each in memory))
    return max(sizes) / 2**20


def measured(design: object, replicates: int, workers: int, out: Path) -> Used:
    settings = {"replicates": replicates, "workers": workers, "out": out, "report": False}
    prepared, ended, sizes, watching = prepare(design, (), settings), threading.Event(), [0.0], [0.0]

    def watch_memory() -> None:
        while workers > 1 and not ended.wait(2):
            sizes.append(private_megabytes())
        watching[0] = time.thread_time()

    (watcher := threading.Thread(target=watch_memory)).start()
    total, parent, wall = cpu_seconds(), time.process_time(), time.perf_counter()
    with executed(*prepared, progress=False):
        wall = time.perf_counter() - wall
    ended.set()
    watcher.join()
    parent, total = time.process_time() - parent - watching[0], cpu_seconds() - total - watching[0]
    shutil.rmtree(out)
    return Used(wall, parent, total, max(sizes))


def main(folder: Path, seconds: float, many: int, names: list[str]) -> None:
    chosen = {name: job for name, job in jobs(folder).items() if not names or name in names}
    out, counts, used = folder / "out", {}, {}
    for name, (design, replicates) in chosen.items():
        measured(design, 1, 1, out)  # compiles
        short, longer = (measured(design, count, 1, out).total for count in (replicates, 2 * replicates))
        counts[name] = int(replicates * max(2, 1 + (seconds - short) / max(longer - short, 0.1)))
    with patch.object(local, "WORTH_PROCESSES", 0.0):  # as for a job of a minute
        for workers in dict.fromkeys((1, 2, many)):
            for name, (design, replicates) in chosen.items():
                if workers > 1:
                    measured(design, replicates * (1 if workers == 2 else 3), workers, out)
                used[name, workers] = measured(design, counts[name], workers, out)
    rows = []
    for name in chosen:
        one, two, crowd = (used[name, workers] for workers in (1, 2, many))
        on_many = crowd.parent + (crowd.total - crowd.parent) / many
        rows.append(
            [
                name,
                f"{one.total:.0f} s",
                under(100 * two.parent / two.total, 0.4, "%"),
                at_least(one.wall / two.wall, 1.9),
                under(crowd.total / one.total, 1.15, "×"),
                under(crowd.megabytes, 150, " MB"),
                f"{one.total / on_many:.0f}×",
            ]
        )
    header = ["job", "one worker", "parent's share", "two workers", f"CPU time of {many} workers"]
    table(
        f"Scale. The projection gives each of {many} workers a core, idle while the parent works",
        [*header, "private memory of each", "projected gain"],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6, help="the length of each job on one worker")
    parser.add_argument("--many", type=int, default=64, help="the largest number of workers")
    parser.add_argument("names", nargs="*", metavar="JOB")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
