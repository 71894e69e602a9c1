"""A dry run: what a design amounts to, how much of it is stored, and how long the rest would take."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from simstudy.api.edits import admit
from simstudy.api.preparing import DesignKeys, prepare
from simstudy.api.rounds import outstanding
from simstudy.api.trial import trial
from simstudy.engine.design.design import Design, Options
from simstudy.engine.execute import launch, missing
from simstudy.engine.execute.costs import Costs
from simstudy.engine.execute.pool import Pool
from simstudy.engine.spans import Span, count_rows
from simstudy.engine.store.folder import Folder

_TRIALS, _FEWEST_TRIALS = 24, 3
_TRIAL_SECONDS, _ALL_TRIALS_SECONDS = 0.03, 3.0
_STORING_SECONDS = 1e-8  # for each value, summary included


@dataclass(frozen=True)
class Forecast:
    """With `precision`, the rows and times are upper bounds.

    Attributes:
        design: The resolved design, as YAML.
        stored: How many of the `rows` are already in `out`.
        missing: How many rows the whole design still needs.
        core_seconds: The time that this command's work would take on one core, compiling aside.
        workers: The cores that would share it, or None if a Dask scheduler decides.
    """

    design: str
    out: Path
    cells: int
    rows: int
    stored: int
    missing: int
    core_seconds: float
    workers: int | None
    precision: float | None

    @property
    def seconds(self) -> float:
        return self.core_seconds / (self.workers or 1)


def dry_run(design: Any = None, *overrides: str | Sequence[str], **settings: Unpack[DesignKeys]) -> Forecast:
    """Check a design and time a few of its replicates. Takes the arguments of `run`; writes nothing.

    >>> found = dry_run("quick", replicates=50, out="runs/not-yet")
    >>> found.cells, found.rows, found.stored
    (4, 1800, 0)
    """
    launch.start_server()
    return forecast(*prepare(design, overrides, settings))


def forecast(design: Design, options: Options) -> Forecast:
    folder = None
    if not options.overwrite:
        design, _ = admit(design, options, dry=True)
        folder = Folder.existing(options.out, design)
    left = whole = missing.whole(design)
    stored = 0
    if folder:
        store = folder.store(timeout=design.timeout)
        store.verify()
        saved = store.saved()
        left = missing.lacking(design, outstanding(design, store), saved)
        stored = design.rows - count_rows(saved.missing(whole))
    rows = count_rows(left)
    with Pool(design) as pool:
        columns = folder.results if folder else trial(design, pool)[0]
        seconds = _timed(pool, columns, left)
    seconds += _STORING_SECONDS * rows * (len(columns) + len(design.study.axes) + len(design.study.methods))
    seconds /= options.shard[1] if options.shard else 1
    executor = options.executor
    workers = {"local": options.workers, "slurm": executor.get("tasks", 1) * executor.get("cores", 1)}
    return Forecast(
        design.text,
        options.out,
        len(design.cells),
        design.rows,
        stored,
        rows,
        seconds,
        workers.get(executor["name"]),
        design.precision,
    )


def _timed(pool: Pool, columns: Mapping[str, str], spans: Sequence[Span]) -> float:
    """Scale the estimated cost by trials of spans, which are drawn in proportion to that cost."""
    if not spans:
        return 0.0
    estimate = Costs(pool.design.study).estimate
    ends = np.cumsum([estimate(span) for span in spans])
    points = (0.5 + np.arange(_TRIALS) * (np.sqrt(5) - 1) / 2) % 1  # even, however early we stop
    chosen = ends.searchsorted(points * ends[-1]).tolist()
    factors: dict[int, float] = {}
    began = time.monotonic()
    for i in dict.fromkeys(chosen):
        if len(factors) >= _FEWEST_TRIALS and time.monotonic() - began > _ALL_TRIALS_SECONDS:
            break
        pool.simulate(columns, [spans[i]._replace(start=0, stop=1)])  # compiles and imports
        _, [timing] = pool.simulate(columns, [spans[i]], _TRIAL_SECONDS)
        factors[i] = timing.seconds / estimate(spans[i]._replace(stop=timing.stop))
    if len(factors) == len(spans):
        return sum(factor * estimate(spans[i]) for i, factor in factors.items())
    return float(ends[-1] * np.mean([factors[i] for i in chosen if i in factors]))
