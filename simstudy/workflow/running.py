"""Running a design: do what is missing, then summarise."""

import logging
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from simstudy import __version__
from simstudy.engine import atomic, schedule
from simstudy.engine.design import Design, Options, group_keys
from simstudy.engine.executors import Pool
from simstudy.engine.executors.local import LocalPool
from simstudy.engine.folder import Folder
from simstudy.engine.runner import Runner
from simstudy.engine.schema import Labeller, design_table
from simstudy.engine.simulate import Piece, Simulator
from simstudy.engine.store import Store
from simstudy.engine.study import key
from simstudy.engine.writer import Writer
from simstudy.results.run import Run
from simstudy.results.summary import summarise
from simstudy.workflow.preparing import prepare
from simstudy.workflow.rounds import replicate

log = logging.getLogger("simstudy")


def run(design: Any = None, *overrides: str | Sequence[str], progress: bool = True, **settings: Any) -> Run:
    """Run a design, or whatever is missing of it, and summarise it.

    Args:
        design: A preset's name, a YAML or Python file, a config as a dict, or a study object.
        overrides: As on the command line, such as `"grid.N=100,200"`.
        progress: Whether to show a progress bar on standard error.
        settings: Top-level keys of the config, such as `out="runs/mine"` or `grid={"N": [100, 200]}`.
    """
    return execute(*prepare(design, overrides, settings), progress=progress)


def execute(design: Design, options: Options, *, progress: bool = True) -> Run:
    folder = Folder.create(options.out, design)
    groups = design_table(design)
    notes = {"simstudy": __version__, "measures": [measure.describe() for measure in design.study.measures]}
    if not folder.holds(design, notes):
        folder.record(design, _with_counts(groups, [design.replicates] * len(groups)), notes)
    pool = LocalPool(options.workers, threads=design.study.threads)
    store = folder.store()
    if options.shard:
        index, count = options.shard
        share = schedule.shares(design, schedule.whole(design), count)[index - 1]
        store.repair()
        return Run(folder.path, work(design, folder, store, share, pool, f"{index}of{count}", progress)[0])

    store.repair(verify=True)
    computed, done = work(design, folder, store, schedule.whole(design), pool, "", progress)
    if computed or not Run(folder.path).finished:
        counts = {(key(piece.cell), key(arm)): piece.stop for piece in done for arm in piece.arms}
        groups = _with_counts(groups, [counts[group] for group in group_keys(design)])
        summary = summarise(store, groups, design.study.measures, workers=options.workers)
        folder.record(design, groups, notes)
        atomic.replace(folder.path / "summary.csv", summary.to_csv(index=False).encode())
    return Run(folder.path, computed)


def work(
    design: Design, folder: Folder, store: Store, share: list[Piece], pool: Pool, name: str, progress: bool
) -> tuple[int, list[Piece]]:
    """Complete a share of the design. Return the rows computed, and the pieces as they finally stand."""
    store.adopt(f"{name}-" if name else "")
    writer = Writer(store, Labeller(design_table(design)), name or "all")
    simulator = Simulator(design.study, design.seed, folder.results)
    with Runner(design, simulator, writer, pool, progress) as runner:
        done = replicate(runner, share)
    return runner.rows, done


def _with_counts(groups: pa.Table, counts: list[int]) -> pa.Table:
    return groups.append_column("replicates", pa.array(counts, pa.int64()))
