"""Computing what is missing: hand tasks to a pool, and commit the files that its workers finish."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Self

from joblib import cpu_count

from simstudy import atomic
from simstudy.engine.design.study import key
from simstudy.engine.execute import interrupts, missing, schedule, tasks
from simstudy.engine.execute.costs import Costs
from simstudy.engine.execute.pool import Pool, progress_bar
from simstudy.engine.spans import Batch, Span, count_rows
from simstudy.engine.store import journal
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.index import Index
from simstudy.engine.store.store import Store

log = logging.getLogger("simstudy")


class Runner:
    """A context in which to compute spans. Leaving it, for whatever reason, commits what was finished.

    Attributes:
        writer: The name that this command's journals bear.
        rows: How many rows have been computed.
    """

    def __init__(self, pool: Pool, store: Store, writer: str, progress: bool) -> None:
        self.pool, self.store, self.writer, self.design = pool, store, writer, pool.design
        self._journal = store.journal_of(writer)
        self._costs, self._bar = Costs(self.design.study), progress_bar(progress)
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *error: object) -> None:
        if kind is None:
            self._bar.n = self._bar.total
        self._bar.close()
        if kind is not None:
            self.pool.close()
            self.store.adopt(lambda writer: writer == self.writer)

    def keep(self, batches: Sequence[Batch]) -> None:
        """Store rows that were computed elsewhere."""
        for batch in batches:
            self.store.commit(self._journal.append(batch))
            self.rows += count_rows(batch.spans)
        self._commit_journals()

    def compute_missing(self, spans: Sequence[Span]) -> None:
        """Compute and store what is missing of the spans.

        First rounds come first, so that an arm which is given up gets no more replicates than those. One
        success settles that, so a shard that lacks the start of a cell seldom repeats more than a block.
        """
        self.store.prove()
        design, done = self.design, self.store.index
        left = missing.lacking(design, spans, done)
        self._costs.expect(left)
        firsts, later = missing.split_first_rounds(design, left)
        done = self._compute(firsts, done)
        if rounds := missing.undecided(design, spans, done):
            blocks = [each._replace(stop=min(each.stop, design.study.block(each.cell))) for each in rounds]
            done = self._compute(done.missing(blocks), done)
            done = self._compute(done.missing(missing.undecided(design, rounds, done)), done)
            later = missing.lacking(design, later, done)
            self._costs.expect(later)
        self._compute(later)
        self._commit_journals()

    def _compute(self, spans: Sequence[Span], before: Index | None = None) -> Index:
        """Compute the spans, and return `before` with them added. A slow task comes back partly done."""
        crowding = max(1.0, self.pool.workers / cpu_count()) if self.pool.shares_disk else 1.0
        shared = self._journal if self.pool.shares_disk else None
        compute = partial(tasks.compute, self.store.manifest["results"], shared, crowding)
        listed: list[tuple[str, str, int, int, int]] = []
        while spans:
            planned, spans = schedule.tasks(spans, self._costs, lambda: self.pool.width), []
            with closing(self.pool.map_unordered(compute, planned, lambda: self._costs.left)) as answers:
                for task, report in answers:
                    self._take(task, report)
                    spans += tasks.remaining(task, report)
                    if before is not None:
                        listed += [
                            (key(task.spans[i].cell), key(arm), start, stop, failed)
                            for i, start, stop, _, failures in report.done
                            for arm, failed in zip(task.spans[i].arms, failures, strict=True)
                        ]
        return Index() if before is None else before.plus([(None, Footer.of(listed))])

    def _take(self, task: tasks.Task, report: tasks.Report) -> None:
        """Store what a worker has sent, and show the progress."""
        self.store.commit(report.staged)
        for batch in report.batches:
            self.store.commit(self._journal.append(batch))
        if report.first_error and not self.pool.has_shown_a_failure:
            self.pool.has_shown_a_failure = True
            span, error = report.first_error
            where = f"replicate {span.start}{self.design.place(span.cell, span.arms[0])}"
            self._bar.clear()
            log.warning(f"First failure, in {where}: {error}. Going on.")
        for i, start, stop, seconds, failures in report.done:
            self._costs.observe(task.spans[i], stop - start, seconds)
            self.rows += (stop - start) * len(failures)
        self._costs.update_pace()
        self._bar.update(self._costs.share_done - self._bar.n)

    def _commit_journals(self) -> None:
        """Have the workers make files of the journals. Then commit those, and any that a crash has left."""
        ours = [path for path, writer in self.store.uncommitted().items() if writer == self.writer]
        journals = [path for path in ours if path.suffix == journal.SUFFIX]
        for staged in self.pool.map(self._journal.convert, journals):
            self.store.commit(staged)
        self.store.adopt(lambda writer: writer == self.writer)
        self.store.scan()


@contextmanager
def resumable(run: Path) -> Iterator[None]:
    """Say how to go on after a signal, a full disk or a read-only folder."""
    try:
        with interrupts.watching(), atomic.explained(run):
            yield
    except (KeyboardInterrupt, interrupts.Terminated):
        log.warning(f"Stopped. Finished work is saved in {run}; run the same command again to go on.")
        raise
