"""`replicates/`: numbered Parquet files that hold no row twice, however many processes write.

There is no lock. A writer reads the footers of all files up to the highest number, leaves out the rows that
they hold, and claims the next number with a hard link. If another writer took that number, it starts over.
"""

import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import atomic
from simstudy.engine.store import batches, parquet
from simstudy.engine.store.ledger import Ledger
from simstudy.engine.store.parquet import Content, Index, Unusable
from simstudy.engine.store.schema import Span
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
_NUMBERED = re.compile(r"[0-9]{8}\.parquet")
_SCRATCH = re.compile(r"\.[0-9a-f]{32}\.tmp")
_CHECKPOINT = re.compile(r"(.+)-[0-9a-f]{12}\.part")
_ABANDONED_SECONDS = 3600


class Store:
    """The rows of a run. `owner` names its study, study version and seed."""

    def __init__(self, run: Path, owner: str, schema: pa.Schema) -> None:
        self.run, self.folder, self.parts = run, run / "replicates", run / "parts"
        self.owner, self.schema = owner, schema
        self.ledger = Ledger()
        self.files: set[str] = set()
        self._committing = threading.Lock()

    def scan(self, *, verify: bool = False) -> dict[Path, str]:
        """Take in the files that are new since the last scan. Return those that are unusable, with why."""
        unusable = {}
        for path in self._listing():
            try:
                if path.name not in self.files:
                    self._take_in(path, verify)
            except Unusable as reason:
                unusable[path] = str(reason)
            except FileNotFoundError:  # as when another process has just set it aside
                if path.is_symlink():
                    unusable[path] = "is a link to nothing"
        return unusable

    def _listing(self) -> list[Path]:
        """The visible files. The newest are looked up by name, since a listing over NFS can lag."""
        paths = sorted(self.folder.glob("[!._]*"))
        while (newer := self._after(path.name for path in paths)).exists():
            paths.append(newer)
        return paths

    def _after(self, names: Iterable[str]) -> Path:
        last = max(filter(_NUMBERED.fullmatch, names), default="0")
        return self.folder / f"{int(last[:8]) + 1:08d}.parquet"

    def _take_in(self, path: Path, verify: bool) -> None:
        if not _NUMBERED.fullmatch(path.name):
            raise Unusable("is not one that simstudy wrote")
        index = parquet.inspect(path, self.owner, verify=verify)
        if self._overlaps(index):
            raise Unusable("repeats rows of another file")
        for group, entry in index:
            self.ledger.add(group, entry)
        self.files.add(path.name)

    def _overlaps(self, index: Index) -> bool:
        return any(any(self.ledger.within(Span(group, e.start, e.stop))) for group, e in index)

    def require_sound(self) -> None:
        """Scan, and refuse to go on if any file is unusable."""
        for path, reason in self.scan(verify=True).items():
            raise InputError(
                f"{path} {reason}. Run the design again: that sets it aside and recomputes any loss."
            )

    def repair(self, *, verify: bool = False) -> None:
        """Scan, and move unusable files to `set_aside/`. Their work then counts as missing."""
        if not self.scan(verify=verify):
            return
        # A new file may only seem to repeat an old one that has since been set aside, so look afresh.
        self.ledger, self.files = Ledger(), set()
        for path, reason in self.scan(verify=verify).items():
            self._set_aside(path, reason)

    def _set_aside(self, path: Path, reason: str) -> None:
        (self.run / "set_aside").mkdir(exist_ok=True)
        kept = self.run / "set_aside" / f"{uuid.uuid4().hex[:8]}-{path.name}"
        try:
            if path.parent == self.folder and _NUMBERED.fullmatch(path.name) and path.is_file():
                # A file of no rows keeps the number taken, or a late writer could use it again.
                with atomic.scratch(self.parts, parquet.encode([], self.schema, self.owner)) as empty:
                    atomic.claim(path, kept)
                    empty.replace(path)
                self.files.add(path.name)
            else:
                path.rename(kept)
        except FileNotFoundError:
            return
        log.warning(f"{path} {reason}. It is now {kept}; any missing work will be recomputed.")

    def commit(self, content: Content) -> None:
        """Add an encoded file's rows, leaving out those already stored. Raises `Unusable`."""
        while index := parquet.index_of(content, self.owner):
            with atomic.scratch(self.parts, content) as written, self._committing:
                if self._claim_next(written, index):
                    return
                fresh = (batches.unrecorded(batch, self.ledger) for batch in parquet.decode(content, index))
                content = parquet.encode((batch for batch in fresh if batch.spans), self.schema, self.owner)

    def _claim_next(self, written: Path, index: Index) -> bool:
        """Give the file the next number, unless some of its rows are already stored."""
        while True:
            self.repair()
            if self._overlaps(index):
                return False
            if atomic.claim(written, path := self._after(self.files)):
                self._take_in(path, verify=False)
                return True

    def new_checkpoint(self, writer: str) -> Path:
        return self.parts / f"{writer}-{uuid.uuid4().hex[:12]}.part"

    def checkpoints(self) -> dict[Path, str]:
        """The files of rows that are not yet committed, each with the name of its writer."""
        matches = {path: _CHECKPOINT.fullmatch(path.name) for path in sorted(self.parts.glob("*.part"))}
        return {path: match[1] for path, match in matches.items() if match}

    def adopt(self, wanted: Callable[[str], bool] = lambda writer: True) -> None:
        """Commit the checkpoints of the writers wanted. One that is still at work loses nothing by it."""
        for path, writer in self.checkpoints().items():
            try:
                if wanted(writer):
                    self.commit(path.read_bytes())
                    path.unlink()
            except Unusable as reason:
                self._set_aside(path, str(reason))
            except FileNotFoundError:
                continue
        for path in [*self.parts.glob(".*.tmp"), *self.run.glob(".*.tmp")]:
            if _SCRATCH.fullmatch(path.name) and _age(path) > _ABANDONED_SECONDS:
                path.unlink(missing_ok=True)

    def tally(self) -> Ledger:
        """The rows that are safe on disk, those in checkpoints included. Nothing is written."""
        indexes = []
        for path in self.checkpoints():  # first, since rows move from there to `replicates/`
            try:
                indexes.append(parquet.inspect(path, self.owner, verify=False))
            except (Unusable, OSError):
                continue  # its writer may be replacing it
        self.scan(verify=True)
        tally = self.ledger.tally()
        for group, entry in (each for index in indexes for each in index):
            tally.cover(Span(group, entry.start, entry.stop), entry.failed)
        return tally

    def reader(self, columns: Sequence[str]) -> Callable[[Sequence[Span]], pa.Table]:
        """Return a function that reads these columns of stored spans, in bounded memory."""
        names = list(columns)

        @lru_cache(maxsize=64)
        def layout(file: str) -> tuple[pq.FileMetaData, np.ndarray]:
            metadata = pq.read_metadata(self.folder / file)
            sizes = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
            return metadata, np.cumsum([0, *sizes])

        @lru_cache(maxsize=32)
        def row_group(file: str, number: int) -> pa.Table:
            with pq.ParquetFile(self.folder / file, metadata=layout(file)[0]) as opened:
                return opened.read_row_group(number, names, use_threads=False)

        def read(spans: Sequence[Span]) -> pa.Table:
            slices = [nothing]
            for file, start, stop in self._row_ranges(spans):
                firsts = layout(file)[1]
                while start < stop:
                    number = int(firsts.searchsorted(start, "right")) - 1
                    slices.append(row_group(file, number).slice(start - firsts[number], stop - start))
                    start += len(slices[-1])
            return pa.concat_tables(slices)

        nothing = self.schema.empty_table().select(names)
        return read

    def _row_ranges(self, spans: Sequence[Span]) -> list[tuple[str, int, int]]:
        """Where the spans lie, with neighbouring ranges joined."""
        ranges: list[tuple[str, int, int]] = []
        for span in spans:
            for entry in self.ledger.within(span):
                start = entry.row + max(span.start - entry.start, 0)
                stop = entry.row + min(span.stop, entry.stop) - entry.start
                if ranges and ranges[-1][0] == entry.file and ranges[-1][2] == start:
                    start = ranges.pop()[1]
                ranges.append((entry.file, start, stop))
        return ranges


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0.0
