"""Running a design: do what is missing, then summarise."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from simstudy import __version__
from simstudy.api.edits import admit
from simstudy.api.preparing import prepare
from simstudy.api.rounds import outstanding, spread_over
from simstudy.api.status import never_succeeded, take_stock
from simstudy.api.submitting import submit
from simstudy.api.working import checked_columns, pool_for, resumable, work
from simstudy.engine.design.cells import Design, Options
from simstudy.engine.design.study import key
from simstudy.engine.execute import missing, schedule
from simstudy.engine.execute.executors.local import LocalPool
from simstudy.engine.execute.executors.slurm import require_slurm
from simstudy.engine.execute.guard import Guard
from simstudy.engine.execute.runner import Workplace
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.lock import occupied
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Span, design_table, group_keys, with_counts
from simstudy.summary.run import Run
from simstudy.summary.summarise import save_summary

log = logging.getLogger("simstudy")


class Executed(NamedTuple):
    """A run, and whether it is finished with no row that succeeded."""

    run: Run
    all_failed: bool = False


def run(design: Any = None, *overrides: str | Sequence[str], progress: bool = True, **settings: Any) -> Run:
    """Run a design, or whatever is missing of it, and summarise it.

    Args:
        design: A preset's name, a YAML or Python file, a config as a dict, or a study object.
        overrides: As on the command line, such as `"grid.N=100,200"`.
        progress: Whether to show a progress bar on standard error.
        settings: Top-level keys of the config, such as `out="runs/mine"` or `grid={"N": [100, 200]}`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     run("quick", replicates=10, out=out, report=False, progress=False).computed
    360
    """
    with executed(*prepare(design, overrides, settings), progress=progress) as done:
        return done.run


@contextmanager
def executed(design: Design, options: Options, *, progress: bool = True) -> Iterator[Executed]:
    """Run a design, and keep other designs out of its folder while the caller reads the results.

    A shard, or a submission to Slurm that does not wait, gives a run that is not yet `finished`.
    """
    if options.executor["name"] == "slurm":
        require_slurm()
    with resumable(options.out), ExitStack() as occupation:
        admission = admit(design, options)
        design = admission.design
        with Guard(design) as guard, LocalPool(options.workers, threads=guard.threads) as pool:
            folder = Folder.create(options.out, design, partial(checked_columns, guard=guard))
            groups = design_table(design)
            is_recorded = partial(folder.holds, design, groups, _notes(design))
            occupation.enter_context(
                occupied(folder.path, is_recorded, partial(_record, design, folder, groups))
            )
            admission.save()
            store = folder.store(timeout=design.timeout)
            if options.shard:
                occupation.close()  # a shard shows no results, so it need not keep another design out
            do = _shard if options.shard else _whole
            done = do(Workplace(guard, folder, store, groups, progress), pool, options)
        wanted = options.report and not options.shard and done.run.finished
        if wanted and not (folder.path / "report.html").exists():
            from simstudy.reporting.page import write_report

            write_report(done.run)
        yield done


def _record(design: Design, folder: Folder, groups: pa.Table) -> None:
    counts = [design.replicates_of(cell, arm) for cell, arms in design.cells.items() for arm in arms]
    folder.discard_summaries()
    folder.record(design, with_counts(groups, counts), _notes(design))


def _shard(place: Workplace, local: LocalPool, options: Options) -> Executed:
    """Do one share of the design."""
    design, store, (index, count) = place.guard.design, place.store, options.shard or (1, 1)
    name = f"{index}of{count}"
    store.repair(verify=design.precision is not None)  # rounds read the stored rows
    store.adopt(lambda writer: writer == name or not writer.endswith(f"of{count}"))  # the others are at work
    share = schedule.shares(design, missing.whole(design), count)[index - 1]
    with pool_for(options.executor, local) as pool:
        computed, _ = work(place, pool, share, name)
    log.info(
        f"Shard {index}/{count} is done: {computed:,} rows computed. When the others are, "
        "run the same command without `shard` to summarise."
    )
    return Executed(Run(place.folder.path, computed))


def _whole(place: Workplace, local: LocalPool, options: Options) -> Executed:
    """Complete the design and summarise it, unless its work is left with Slurm."""
    guard, folder, store, groups, progress = place
    design, executor = guard.design, options.executor
    store.repair(verify=True)
    if executor["name"] == "slurm" and not submit(design, folder, store, executor, progress):
        return Executed(Run(folder.path))
    store.adopt()
    if executor["name"] == "dask" and not outstanding(design, store):
        executor = {"name": "local"}  # summarising needs no scheduler
    with pool_for(executor, local) as pool:
        computed, finished = work(place, pool, missing.whole(design), "all")
    reached = {(key(cell), key(arm)): stop for cell, arms, _, stop in finished for arm in arms}
    counted = with_counts(groups, [reached[group] for group in group_keys(groups)])
    if computed or not _is_summarised(design, folder, counted):
        (folder.path / "report.html").unlink(missing_ok=True)
        path = folder.path / "summary.csv"
        save_summary(store, counted, design.study.measures, path, **spread_over(local, design))
        folder.record(design, counted, _notes(design), done=True)
    succeeded = _any_succeeded(store, counted)
    if not all(succeeded):
        log.warning(never_succeeded(take_stock(folder, store)))
    return Executed(Run(folder.path, computed), all_failed=not any(succeeded))


def _any_succeeded(store: Store, counted: pa.Table) -> list[bool]:
    """For each group, whether one of its replicates in this design succeeded."""
    wanted, (_, failed) = counted["replicates"].to_numpy(), store.catalogue.counts(counted)
    if (failed < wanted).all():
        return [True] * len(wanted)
    spans = (Span(group, 0, stop) for group, stop in zip(group_keys(counted), wanted.tolist(), strict=True))
    return list(map(store.ledger.any_succeeded, spans))


def _is_summarised(design: Design, folder: Folder, counted: pa.Table) -> bool:
    """Whether `summary.csv` is up to date. With a custom measure it never is: the function may differ."""
    custom = any(measure.kind == "custom" for measure in design.study.measures)
    return not custom and folder.summarised() and folder.groups().equals(counted)


def _notes(design: Design) -> dict[str, Any]:
    return {"simstudy": __version__, "measures": [measure.describe() for measure in design.study.measures]}
