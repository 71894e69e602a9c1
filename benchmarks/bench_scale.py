"""What decides the gain from a node of 64 cores, measured on a machine with few.

    python -m benchmarks.bench_scale [--seconds 60] [--many 64] [JOB ...]

The targets are for jobs of a minute. The default is shorter, which makes fixed costs look larger.
Start-up is left out: reading the design, loading its kernels, and starting the workers. What that costs the
workers themselves is measured as the extra CPU time that each takes on a job of about three seconds.
"""

import argparse
import os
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
from simstudy.api.execution import run_design
from simstudy.api.preparing import prepare
from simstudy.engine.execute import launch, pool
from simstudy.engine.execute.worker import Worker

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
    """Seconds of wall time, of CPU time in this process and in the others, and the most MB of a worker.

    A short job has too few tasks for all its workers, so `started` counts those that it used.
    """

    wall: float
    parent: float
    others: float
    megabytes: float
    started: int

    @property
    def total(self) -> float:
        return self.parent + self.others


def private_megabytes() -> float:
    """Of the largest worker. Linux's PSS divides the pages that workers share among them."""
    sizes = [0]
    for worker in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            memory = worker.memory_full_info()
            sizes.append(getattr(memory, "pss", memory.uss))
    return max(sizes) / 2**20


def workers_seconds() -> float:
    """The CPU time of all the workers that have ended, whether we or the fork server started them."""
    return sum(os.times()[2:4]) + sum(sum(child.cpu_times()[2:4]) for child in psutil.Process().children())


def measured(design: object, replicates: int, workers: int, out: Path) -> Used:
    settings = {"replicates": replicates, "workers": workers, "out": out, "report": False}
    prepared, ended, sizes = prepare(design, (), settings), threading.Event(), [0.0]
    left_out, started = [], set()  # CPU seconds of this process, and the workers

    def watch_memory() -> None:
        while workers > 2 and not ended.wait(2):
            sizes.append(private_megabytes())
        left_out.append(time.thread_time())

    def timed_start(worker: Worker, start=Worker.start) -> None:
        began = time.thread_time()
        start(worker)
        started.add(worker)
        left_out.append(time.thread_time() - began)

    (watcher := threading.Thread(target=watch_memory, daemon=True)).start()
    others, parent, wall = workers_seconds(), time.process_time(), time.perf_counter()
    with patch.object(Worker, "start", timed_start), run_design(*prepared, progress=False):
        wall = time.perf_counter() - wall
    ended.set()
    watcher.join()
    parent, others = time.process_time() - parent - sum(left_out), workers_seconds() - others
    shutil.rmtree(out)
    return Used(wall, parent, others, max(sizes), len(started))


def start_up_seconds(design: object, replicates: int, many: int, out: Path) -> float:
    """The CPU time that each of `many` workers takes before it works at full speed."""
    one = measured(design, replicates, 1, out)
    with patch.object(pool, "WORTH_WORKERS", 0.0):
        crowd = measured(design, replicates, many, out)
    return (crowd.total - one.total) / max(crowd.started - one.started, 1)


def main(folder: Path, seconds: float, many: int, names: list[str]) -> None:
    launch.start_server()
    every, out, rows = jobs(folder), folder / "out", []
    for name, (design, replicates) in every.items():
        if names and name not in names:
            continue
        smallest, its_replicates = every[name if name == "plain Python" else "one small cell"]
        measured(smallest, 1, 1, out)  # compiles
        start_up = start_up_seconds(smallest, 3 * its_replicates, many, out)
        measured(design, 1, 1, out)
        short, longer = (measured(design, count, 1, out).total for count in (replicates, 2 * replicates))
        count = int(replicates * max(2, 1 + (seconds - short) / max(longer - short, 0.1)))
        with patch.object(pool, "WORTH_WORKERS", 0.0):  # as for a job of a minute
            one, two, crowd = (measured(design, count, workers, out) for workers in (1, 2, many))
        working = crowd.others - start_up * (crowd.started - one.started)
        rows.append(
            [
                name,
                f"{one.total:.0f} s",
                under(100 * two.parent / two.total, 0.4, "%"),
                at_least(one.wall / two.wall, 1.9),
                under((crowd.parent + working) / one.total, 1.15, "×"),
                f"{start_up:.2f} s",
                under(crowd.megabytes, 150, " MB"),
                at_least(one.total / (crowd.parent + working / many), 45),
            ]
        )
    header = ["job", "one worker", "parent's share", "two workers", f"CPU time of {many} workers"]
    table(
        f"Scale. The projection gives each of {many} workers a core, idle while the parent works",
        [*header, "start-up of each", "private memory", "projected gain"],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="the length of each job on one worker")
    parser.add_argument("--many", type=int, default=64, help="the largest number of workers")
    parser.add_argument("names", nargs="*", metavar="JOB")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
