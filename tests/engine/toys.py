"""Small studies, and ways to run and compare them."""

import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

import simstudy

PLAIN, BLOCKS = (str(Path(__file__).parent / "studies" / name) for name in ("plain.py", "blocks.py"))


def run(design, out, *overrides, **settings):
    usual = {"replicates": 100, "workers": 1, "report": False}
    return simstudy.run(design, *overrides, progress=False, out=out, **usual | settings)


def study(generate=lambda rng: rng.normal(), analyse=lambda x: {"x": x}, **more):
    return SimpleNamespace(generate=generate, analyse=analyse, **more)


def stored(out):
    """Every row on disk, as pandas alone reads them, in a fixed order."""
    rows = pd.read_parquet(Path(out) / "replicates")
    return rows.sort_values(list(rows.columns[: rows.columns.get_loc("replicate") + 1]), ignore_index=True)


def assert_same(first, second):
    """The two folders hold the same rows, each once, and the same summary."""
    pd.testing.assert_frame_equal(stored(first), stored(second), check_exact=True)
    assert summary(first) == summary(second)


def summary(out):
    """The lines of summary.csv that do not depend on the machine."""
    return [
        line for line in (Path(out) / "summary.csv").read_text().splitlines() if ',"seconds",' not in line
    ]


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in Path(folder).rglob("*")}


def start(*arguments, pause=0.0, prefix=()):
    """The command in a process of its own, with each draw of a toy study slowed by `pause` seconds."""
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "simstudy", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"TOY_PAUSE": str(pause)},
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
