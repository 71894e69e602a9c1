"""`replicates/`: numbered Parquet files that hold no row twice, however many processes write.

There is no lock. A writer reads the footers of all files up to the highest number, leaves out the rows that
they hold, and claims the next number with a hard link. If another writer took that number, it starts over.
"""

import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine import atomic, parquet
from simstudy.engine.ledger import Ledger
from simstudy.engine.parquet import Contents, Unusable
from simstudy.engine.schema import Batch, Span
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
_NUMBERED = re.compile(r"\d{8}\.parquet")
_ABANDONED_SECONDS = 3600


class Store:
    """The rows of a run. `owner` names its study, study version and seed."""

    def __init__(self, run: Path, owner: str, schema: pa.Schema) -> None:
        self.run, self.folder, self.parts = run, run / "replicates", run / "parts"
        self.owner, self.schema = owner, schema
        self.ledger = Ledger()
        self.files: dict[str, pq.FileMetaData] = {}
        self._committing = threading.Lock()

    def scan(self, *, verify: bool = False) -> dict[Path, str]:
        """Take in the files that are new since the last scan. Return those that are unusable, with why."""
        unusable = {}
        for path in sorted(self.folder.glob("[!._]*")):
            try:
                if path.name not in self.files:
                    self._take_in(path, verify)
            except Unusable as reason:
                unusable[path] = str(reason)
            except FileNotFoundError:
                continue  # another process set it aside
        return unusable

    def _take_in(self, path: Path, verify: bool) -> None:
        if not _NUMBERED.fullmatch(path.name):
            raise Unusable("is not one that simstudy wrote")
        contents = parquet.inspect(path, self.owner, verify=verify)
        if self._overlaps(contents):
            raise Unusable("repeats rows of another file")
        self.files[path.name] = contents.metadata
        for group, entry in contents.entries:
            self.ledger.add(group, entry)

    def _overlaps(self, contents: Contents) -> bool:
        return any(any(self.ledger.within(Span(g, e.start, e.stop))) for g, e in contents.entries)

    def require_sound(self) -> None:
        """Scan, and refuse to go on if any file is unusable."""
        for path, reason in self.scan(verify=True).items():
            raise InputError(
                f"{path} {reason}. Run the design again: that sets it aside and recomputes any loss."
            )

    def repair(self, *, verify: bool = False) -> None:
        """Scan, and move unusable files to `set_aside/`. Their work then counts as missing."""
        for path, reason in self.scan(verify=verify).items():
            self._set_aside(path, reason)

    def _set_aside(self, path: Path, reason: str) -> None:
        (self.run / "set_aside").mkdir(exist_ok=True)
        kept = self.run / "set_aside" / f"{uuid.uuid4().hex[:8]}-{path.name}"
        try:
            if path.parent == self.folder and _NUMBERED.fullmatch(path.name) and path.is_file():
                atomic.claim(
                    path, kept
                )  # an empty file keeps the number taken, or a late writer could reuse it
                with atomic.scratch(self.parts, parquet.encode([], self.schema, self.owner)) as empty:
                    empty.replace(path)
                self._take_in(path, verify=False)
            else:
                path.rename(kept)
        except FileNotFoundError:
            return
        log.warning(f"{path} {reason}. It is now {kept}; any missing work will be recomputed.")

    def commit(self, content: bytes | memoryview) -> None:
        """Add an encoded file's rows, leaving out those already stored."""
        while True:
            with atomic.scratch(self.parts, content) as written, self._committing:
                contents = parquet.inspect(written, self.owner, verify=False)
                if self._claim_next(written, contents):
                    return
                fresh = list(self._fresh_rows(written, contents))
            if not fresh:
                return
            content = parquet.encode(fresh, self.schema, self.owner)

    def _claim_next(self, written: Path, contents: Contents) -> bool:
        self.repair()
        while not self._overlaps(contents):
            path = self.folder / f"{int(max(self.files, default='0')[:8]) + 1:08d}.parquet"
            ours = atomic.claim(written, path)
            try:
                self._take_in(path, verify=False)  # by name, since a listing over NFS can lag
            except Unusable as reason:
                self._set_aside(path, str(reason))
            if ours:
                return True
        return False

    def _fresh_rows(self, path: Path, contents: Contents) -> Iterator[Batch]:
        file, entries, offset = pq.ParquetFile(path), iter(contents.entries), 0
        for number in range(file.num_row_groups):
            table, spans, slices, row = file.read_row_group(number), [], [], 0
            while row < len(table):  # an entry never crosses row groups
                group, entry = next(entries)
                for gap in self.ledger.missing(Span(group, entry.start, entry.stop)):
                    spans.append(gap)
                    slices.append(
                        table.slice(entry.row - offset + gap.start - entry.start, gap.stop - gap.start)
                    )
                row += entry.stop - entry.start
            offset += row
            if spans:
                yield Batch(spans, pa.concat_tables(slices))

    def checkpoints(self, prefix: str = "") -> list[Path]:
        return sorted(self.parts.glob(f"{prefix}*.part"))

    def adopt(self, prefix: str = "") -> None:
        """Commit the checkpoints that writers of this name left behind. A live writer loses nothing by it."""
        for path in self.checkpoints(prefix):
            try:
                content = path.read_bytes()
                parquet.inspect(path, self.owner, verify=True)
                self.commit(content)
                path.unlink()
            except Unusable as reason:
                self._set_aside(path, str(reason))
            except FileNotFoundError:
                continue
        for path in [*self.parts.glob(".*.tmp"), *self.run.glob(".*.tmp")]:
            if re.fullmatch(r"\.[0-9a-f]{32}\.tmp", path.name) and _age(path) > _ABANDONED_SECONDS:
                path.unlink(missing_ok=True)

    def reader(self, columns: Sequence[str]) -> Callable[[Sequence[Span]], pa.Table]:
        """Return a function that reads these columns of stored spans, in bounded memory."""
        names = list(columns)

        @lru_cache(maxsize=32)
        def row_group(file: str, number: int) -> pa.Table:
            with pq.ParquetFile(self.folder / file, metadata=self.files[file]) as opened:
                return opened.read_row_group(number, names, use_threads=False)

        @lru_cache(maxsize=4096)
        def first_rows(file: str) -> np.ndarray:
            metadata = self.files[file]
            return np.cumsum([0, *(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))])

        def read(spans: Sequence[Span]) -> pa.Table:
            slices = [self.schema.empty_table().select(names)]
            for file, start, stop in self._row_ranges(spans):
                firsts = first_rows(file)
                while start < stop:
                    number = int(firsts.searchsorted(start, "right")) - 1
                    slices.append(row_group(file, number).slice(start - firsts[number], stop - start))
                    start += len(slices[-1])
            return pa.concat_tables(slices)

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
