"""Running a design: try it, compute what is missing, and summarise. `run_design` has the steps in order."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from simstudy import __version__
from simstudy.api.edits import admit, save_record
from simstudy.api.rounds import compute_share, is_in_first_round
from simstudy.api.status import never_succeeded, take_stock
from simstudy.api.submitting import submit
from simstudy.api.trial import Unrepeatable, trial
from simstudy.engine.design.design import Design, Options
from simstudy.engine.design.study import key
from simstudy.engine.execute import missing, schedule, slurm
from simstudy.engine.execute.pool import Pool, require
from simstudy.engine.execute.runner import resumable
from simstudy.engine.simulate.building import FaultyRow
from simstudy.engine.simulate.search import declared_columns
from simstudy.engine.spans import Batch, Span
from simstudy.engine.store.columns import Types, UnequalColumns
from simstudy.engine.store.folder import Folder, set_run_aside
from simstudy.engine.store.index import keys
from simstudy.engine.store.lock import occupied
from simstudy.engine.store.schema import design_table, group_keys, with_counts
from simstudy.engine.store.store import Store
from simstudy.errors import InputError
from simstudy.summary.declared import check_columns
from simstudy.summary.run import Run
from simstudy.summary.summarise import save_summary

log = logging.getLogger("simstudy")


@contextmanager
def run_design(design: Design, options: Options, *, progress: bool = True) -> Iterator[Run]:
    """Run a design, and keep other designs out of its folder while the caller reads the results.

    A shard, or a submission to Slurm that does not wait, gives a run that is not yet `finished`.
    """
    on_slurm = options.executor["name"] == "slurm"
    if on_slurm:
        slurm.require_slurm()
    with resumable(options.out), ExitStack() as occupation:
        if options.overwrite:
            _start_afresh(options)
        design, record = admit(design, options)
        groups = design_table(design)
        with _pool(design, options) as pool:
            columns, tried = _try_new_cells(design, options, pool)
            folder = Folder.create(options.out, design, columns)
            occupation.enter_context(_on_record(design, folder, groups))
            if record:
                save_record(options.out, record)
            check_columns(design.study, folder.results)  # the measures may be new to an old run
            store = folder.store(design.timeout, repair=True)
            if options.shard:
                occupation.close()  # a shard shows no results, so it need not keep another design out
                run = _run_shard(*options.shard, pool, store, progress)
            elif on_slurm and not submit(design, store, options.executor, progress):
                run = Run(folder.path)
            else:
                store.verify()
                store.adopt()
                finished, computed = compute_share(missing.whole(design), pool, store, "all", progress, tried)
                _summarise(_with_final_counts(groups, finished), computed, folder, store, pool)
                run = Run(folder.path, computed)
        if options.report and not options.shard and not (run.path / "report.html").exists() and run.finished:
            from simstudy.reporting.page import write_report

            write_report(run)
        yield run


def _start_afresh(options: Options) -> None:
    if options.shard:
        raise InputError(
            "overwrite=true would make each shard set aside the others' rows. "
            "Give the shards a new `out`, or move the old run away first."
        )
    if queued := slurm.queued_tasks(options.out):
        raise InputError(
            f"{options.out} has {len(queued):,} task(s) in Slurm's queue. To go on with them, leave out "
            "overwrite=true. To start afresh, first end them with scancel."
        )
    if kept := set_run_aside(options.out):
        log.warning(
            f"Starting afresh. The earlier run is now {kept}. To resume this one, leave out overwrite=true."
        )


def _pool(design: Design, options: Options) -> Pool:
    if options.executor["name"] != "dask":
        return Pool(design, options.workers)
    require("distributed", "dask")
    from simstudy.engine.execute.dask import DaskPool

    return DaskPool(design, options.workers, options.executor)


def _try_new_cells(design: Design, options: Options, pool: Pool) -> tuple[Types | None, list[Batch]]:
    """Try the cells and arms that are new to the folder. Return their results' types, and rows to keep."""
    earlier = Folder.existing(options.out, design)
    new = earlier.unrecorded(design) if earlier else design
    try:
        if new.cells:
            columns, rows = trial(new, pool)
            return columns, [each for each in rows if all(is_in_first_round(design, s) for s in each.spans)]
    except InputError as error:  # new cells that only fail are stored as failures, as in a fresh run
        if not earlier or isinstance(error, Unrepeatable | UnequalColumns | FaultyRow):
            raise
    return declared_columns(design.study), []


def _on_record(design: Design, folder: Folder, groups: pa.Table) -> AbstractContextManager[None]:
    """A context in which this is the folder's current design."""

    def record() -> None:
        counts = [design.replicates_of(cell, arm) for cell, arms in design.cells.items() for arm in arms]
        folder.discard_summaries()
        folder.record(design, with_counts(groups, counts), _notes(design))

    return occupied(folder.path, partial(folder.holds, design, groups, _notes(design)), record)


def _run_shard(number: int, count: int, pool: Pool, store: Store, progress: bool) -> Run:
    design, name = pool.design, f"{number}of{count}"
    if design.precision:  # rounds read the stored rows
        store.verify()
    store.adopt(lambda writer: writer == name or not writer.endswith(f"of{count}"))  # the others are at work
    share = schedule.shares(design, missing.whole(design), count)[number - 1]
    _, computed = compute_share(share, pool, store, name, progress)
    log.info(
        f"Shard {number}/{count} is done: {computed:,} rows computed. When the others are, "
        "run the same command without `shard` to summarise."
    )
    return Run(store.run, computed)


def _with_final_counts(groups: pa.Table, finished: Sequence[Span]) -> pa.Table:
    """The design table, with the number of `replicates` at which each group ended."""
    reached = {(key(cell), key(arm)): stop for cell, arms, _, stop in finished for arm in arms}
    return with_counts(groups, [reached[group] for group in group_keys(groups)])


def _summarise(groups: pa.Table, computed: int, folder: Folder, store: Store, pool: Pool) -> None:
    """Write `summary.csv` unless it is up to date, and warn of arms that never succeeded."""
    design, measures = pool.design, pool.design.study.measures
    may_differ = any(measure.kind == "custom" for measure in measures)  # its function is not on record
    if computed or may_differ or not folder.summarised() or not folder.groups().equals(groups):
        (folder.path / "report.html").unlink(missing_ok=True)
        save_summary(store, groups, measures, folder.path / "summary.csv", pool.workers, pool.map)
        folder.record(design, groups, _notes(design), done=True)
    if store.index.any_failed():
        wanted = keys(store.index.numbers(groups), 0, groups["replicates"].to_numpy())
        if not store.index.any_succeeded(wanted).all():
            log.warning(never_succeeded(take_stock(folder, store)))


def _notes(design: Design) -> dict[str, Any]:
    return {"simstudy": __version__, "measures": [measure.describe() for measure in design.study.measures]}
