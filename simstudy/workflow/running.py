"""Running a design: do what is missing, then summarise."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from simstudy import __version__
from simstudy.engine.design.cells import Design, Options
from simstudy.engine.design.study import key
from simstudy.engine.execution import schedule
from simstudy.engine.execution.executors.slurm import require_slurm
from simstudy.engine.execution.simulate import Piece
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import design_table, group_keys, with_counts
from simstudy.results.run import Run
from simstudy.results.summary import summarise, write_summary
from simstudy.workflow.preparing import prepare
from simstudy.workflow.remaining import outstanding
from simstudy.workflow.status import given_up, take_stock
from simstudy.workflow.submitting import submit
from simstudy.workflow.working import checked_columns, pool_for, resumable, work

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
    """A shard, or a submission to Slurm that does not wait, returns a run that is not yet `finished`."""
    on_slurm = options.executor["name"] == "slurm"
    if on_slurm:
        require_slurm()
    with resumable(options.out):
        folder = Folder.create(options.out, design, checked_columns)
        groups, store = design_table(design), folder.store()
        if not folder.holds(design, groups, _notes(design)):
            folder.discard_summaries()
            folder.record(design, with_counts(groups, [design.replicates] * len(groups)), _notes(design))
        if options.shard:
            return Run(folder.path, _shard(design, folder, store, options, progress))
        store.repair(verify=True)
        if on_slurm and not submit(design, folder, store, options.executor, progress):
            return Run(folder.path)
        computed, done = _everything(design, folder, store, options, progress)
        if not (folder.summarised() and folder.holds(design, groups, _notes(design))):
            _summarise(design, folder, store, groups, done, options.workers)
        if any(entry.failed for entries in store.ledger.entries.values() for entry in entries):
            _warn_of_given_up(folder, store)
        finished = Run(folder.path, computed)
        if options.report and not (folder.path / "report.html").exists():
            from simstudy.results.report import write_report

            write_report(finished)
        return finished


def _shard(design: Design, folder: Folder, store: Store, options: Options, progress: bool) -> int:
    index, count = options.shard or (1, 1)
    name = f"{index}of{count}"
    store.repair(verify=design.precision is not None)  # rounds read the stored rows
    store.adopt(lambda writer: writer == name or not writer.endswith(f"of{count}"))  # the others are at work
    share = schedule.shares(design, schedule.whole(design), count)[index - 1]
    with pool_for(design, options) as pool:
        computed, _ = work(design, folder, store, share, pool, name, progress)
    log.info(
        f"Shard {index}/{count} is done: {computed:,} rows computed. When the others are, "
        "run the same command without `shard` to summarise."
    )
    return computed


def _everything(
    design: Design, folder: Folder, store: Store, options: Options, progress: bool
) -> tuple[int, list[Piece]]:
    """Complete the design. A file that is lost or set aside meanwhile takes another turn."""
    store.adopt()
    if options.executor["name"] == "dask" and not outstanding(design, folder.results, store):
        options = replace(options, executor={"name": "local"})  # summarising needs no scheduler
    computed = 0
    while True:
        with pool_for(design, options) as pool:
            rows, done = work(design, folder, store, schedule.whole(design), pool, "all", progress)
        computed += rows
        if not rows or not schedule.missing(done, store.ledger):
            return computed, done


def _summarise(
    design: Design, folder: Folder, store: Store, groups: pa.Table, done: list[Piece], workers: int
) -> None:
    counts = {(key(piece.cell), key(arm)): piece.stop for piece in done for arm in piece.arms}
    groups = with_counts(groups, [counts[group] for group in group_keys(groups)])
    summary = summarise(store, groups, design.study.measures, workers=workers)
    (folder.path / "report.html").unlink(missing_ok=True)
    write_summary(summary, folder.path / "summary.csv")
    folder.record(design, groups, _notes(design), done=True)


def _warn_of_given_up(folder: Folder, store: Store) -> None:
    if message := given_up(take_stock(folder, store)):
        log.warning(message)


def _notes(design: Design) -> dict[str, Any]:
    return {"simstudy": __version__, "measures": [measure.describe() for measure in design.study.measures]}
