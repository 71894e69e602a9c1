"""The store: `replicates/`, numbered Parquet files that hold no row twice, however many processes write."""

import logging
import re
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import atomic
from simstudy.engine.spans import Span
from simstudy.engine.store import journal, parquet
from simstudy.engine.store import manifest as manifests
from simstudy.engine.store.columns import TypeConflict, Types, result_schema, widened
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.index import Index, Keys
from simstudy.engine.store.manifest import Manifest
from simstudy.engine.store.parquet import Unusable
from simstudy.engine.store.reading import Selection
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
_NUMBERED = re.compile(r"[0-9]{8}\.parquet")
_SCRATCH = re.compile(r"\.[0-9a-f]{32}\.tmp")
_UNCOMMITTED = re.compile(r"\.?(.+)-[0-9a-f]{12}\.(part|journal)")
_ABANDONED_SECONDS = 3600
_OTHER_TYPES = "has results of other types than the other files"


class Store:
    """The rows of a run. Open one with `Folder.store`. Its contract:

    - Opening reads each file's footer, and no rows. The `index` then shows the files of that moment and this
      store's own commits. `scan` takes in those of other processes.
    - No row is read from a file before its checksum has been checked. `verify` checks all files at once, as
      a command does before it counts their rows as done.
    - A file that is damaged or foreign, or repeats rows, is left out of the index and listed in `unusable`.
    - A store opened without `repair` changes nothing on disk. With it, unusable files move to `set_aside/`,
      and the store may `commit` and `adopt`.
    - Any number of processes may commit at once, with no lock. Each leaves out the rows that it knows to be
      stored, and claims the next file number with a hard link. If another took that number, it reads that
      footer and tries again. Committed files never change. One thread at a time may use a `Store`.

    Attributes:
        timeout: Timed-out rows count only if they were allowed at least so many seconds. None counts none.
        axes, methods: The types of the design columns of each kind.
        results: The type of each result, including what the files have settled since the run began.
    """

    def __init__(self, run: Path, manifest: Manifest, timeout: float | None, repair: bool) -> None:
        self.run, self.manifest, self.timeout = run, manifest, timeout
        self.axes, self.methods = manifest["axes"], manifest["methods"]
        self._root = run.absolute()  # its files' paths go to workers, where a study may change the folder
        self._folder = self._root / "replicates"
        self._owner, self._repairs = manifests.owner(manifest), repair
        self.unusable: dict[Path, str] = {}
        self._forget()
        self.scan()

    def _forget(self) -> None:
        self.results: Types = self.manifest["results"]
        self._committed, self._last = Index(), 0
        self._index: Index | None = None
        self._footers: dict[Path, Footer] = {}
        self._verified: set[Path] = set()
        self._header_for: Types | None = None

    # Reading

    @property
    def index(self) -> Index:
        """The committed rows, and as failures the timed-out rows that were never committed."""
        if self._index is None:
            files = [(path, footer) for path, footer in self._footers.items() if self._counts(footer.timeout)]
            files.sort(key=lambda file: -(file[1].timeout or 0))  # the longest allowance takes precedence
            self._index = self._committed
            for _, alike in groupby(files, lambda file: file[1].timeout):
                self._index = self._index.plus(alike)
        return self._index

    def _counts(self, allowed: float | None) -> bool:
        return allowed is not None and self.timeout is not None and allowed >= self.timeout

    @property
    def schema(self) -> pa.Schema:
        return manifests.schema(self.manifest, self.results)

    def saved(self) -> Index:
        """Scan, and return an index of all rows that are safe on disk, the uncommitted ones included."""
        footers = []
        for path in self.uncommitted():  # first, since rows move from there to the numbered files
            read = journal.read_footer if path.suffix == journal.SUFFIX else parquet.read_footer
            with suppress(Unusable, OSError):  # its writer may be replacing it
                footers.append((None, read(path, self._owner)))
        self.scan()
        return self.index.plus(footers)

    def locate(
        self, wanted: Keys, *, failures_only: bool = False
    ) -> tuple[Selection, np.ndarray, np.ndarray]:
        """As `Index.locate`, once the files that hold these rows have been verified."""
        selection, which, first = self.index.locate(wanted, failures_only=failures_only)
        _refuse_any(self._damaged(Path(selection.paths[i]) for i in np.unique(selection.file).tolist()))
        return selection, which, first

    def read(self, wanted: Span | Keys, columns: Sequence[str] | None = None) -> pa.Table:
        """The stored rows of a span, arm by arm, or of ranges of keys. By default, all their results."""
        selection, _, _ = self.locate(self.index.keys_of([wanted]) if isinstance(wanted, Span) else wanted)
        columns = columns or result_schema(self.results).names
        return selection.read(pa.schema(map(self.schema.field, columns)))

    def seconds(self, groups: pa.Table) -> list[np.ndarray]:
        """The three sums of `Seconds`, for each group of a design table."""
        numbers, footers = self.index.numbers(groups), self._footers.values()
        timed = self.index.numbers(group for footer in footers for group in footer.groups(footer.seconds))
        sums = np.concatenate([np.empty((0, 5)), *(footer.seconds for footer in footers)])[:, 2:]
        return [np.bincount(timed, each, numbers.max(initial=0) + 1)[numbers] for each in sums.T]

    def holds(self, groups: pa.Table) -> bool:
        """Whether all the `replicates` of each group of a design table are stored."""
        return bool((self.index.counts(groups)[0] >= groups["replicates"].to_numpy()).all())

    def require_sound(self) -> None:
        """Refuse to go on if a file is unusable, since its rows would be left out silently."""
        _refuse_any(self.unusable)

    # Finding and checking files

    def scan(self) -> None:
        """Take in the files that are new since the store was opened or last scanned."""
        self.unusable = self._take_in_all(carefully=False)
        if self._committed.has_repeats() or (self.unusable and self._repairs):
            self._scan_afresh()
        if self._repairs:
            self._header_for = None  # another process may have replaced it
            self._update_header()

    def verify(self) -> None:
        """Check every file's checksum. The rows of a file that fails then count as missing."""
        if self._damaged(self._footers):
            self._scan_afresh()

    def _scan_afresh(self) -> None:
        """Check each file against those before it. A new one may only seem to repeat one that is gone."""
        self._forget()
        self.unusable = self._take_in_all(carefully=True)
        while self._repairs and self.unusable:
            self._set_aside(*self.unusable.popitem())

    def _damaged(self, paths: Iterable[Path]) -> dict[Path, str]:
        damaged = {}
        for path in set(paths) - self._verified:
            try:
                parquet.verify(path)
                self._verified.add(path)
            except Unusable as reason:
                damaged[path] = str(reason)
            except FileNotFoundError:
                damaged[path] = "is gone"
        return damaged

    def _take_in_all(self, *, carefully: bool) -> dict[Path, str]:
        """Take in the new files, and return those that are unusable, each with the reason."""
        unusable = {}
        for path in self._listing():
            try:
                if path not in self._footers:
                    self._take_in(path, carefully=carefully or path in self.unusable)
            except Unusable as reason:
                unusable[path] = str(reason)
            except FileNotFoundError:  # as when another process has just set it aside
                if path.is_symlink():
                    unusable[path] = "is a link to nothing"
        return unusable

    def _listing(self) -> list[Path]:
        """The visible files. The newest are looked up by name, since a listing over NFS can lag."""
        paths = atomic.visible(self._folder, "[!._]*")
        last = max((int(path.stem) for path in paths if _NUMBERED.fullmatch(path.name)), default=0)
        while (newer := self._numbered(last := last + 1)).exists():
            paths.append(newer)
        return paths + atomic.visible(self._root / "timeouts", "[!._]*.parquet")

    def _numbered(self, number: int) -> Path:
        return self._folder / f"{number:08d}.parquet"

    def _take_in(self, path: Path, *, carefully: bool) -> None:
        """`carefully` also verifies the file and looks for repeats, which is slow if done for many files."""
        committed = path.parent == self._folder
        if committed and not _NUMBERED.fullmatch(path.name):
            raise Unusable("is not one that simstudy wrote")
        footer = parquet.read_footer(path, self._owner)
        if committed != (footer.timeout is None):
            raise Unusable("belongs in another folder")
        if carefully:
            parquet.verify(path)
            if committed and self._committed.repeats(footer):
                raise Unusable("repeats rows of another file")
        try:
            self._note(path, footer)
        except TypeConflict:
            raise Unusable(_OTHER_TYPES) from None

    def _note(self, path: Path, footer: Footer) -> None:
        if footer.timeout is None:
            if not footer.results.items() <= self.results.items():
                self.results = manifests.results(self.manifest, widened(self.results, footer.results))
            self._committed.add(path, footer)
            self._last = max(self._last, int(path.stem))
        self._footers[path], self._index = footer, None

    def _set_aside(self, path: Path, reason: str) -> None:
        (self.run / "set_aside").mkdir(exist_ok=True)
        kept = self.run / "set_aside" / f"{uuid.uuid4().hex[:8]}-{path.name}"
        try:
            if path.parent == self._folder and _NUMBERED.fullmatch(path.name) and path.is_file():
                # A file of no rows keeps the number taken, or a late writer could use it again.
                atomic.replace(kept, path.read_bytes())
                self._note(path, self._write_empty(path))
            else:
                path.rename(kept)
        except FileNotFoundError:
            return
        log.warning(f"{path} {reason}. It is now {kept}; any missing work will be recomputed.")

    # Writing

    def prove(self) -> None:
        """Write and link an empty file as a commit would, to fail now if commits are going to fail."""
        with atomic.scratch(self._folder, b"") as written, atomic.scratch(self._folder) as name:
            atomic.claim(written, name)

    def journal_of(self, writer: str) -> journal.Journal:
        """A new journal that bears the name of this command, shard or Slurm task."""
        return journal.Journal(self._root, self.manifest, self.timeout, writer)

    def commit(self, staged: Iterable[journal.Staged]) -> None:
        """Add the rows of files that were just staged, less those already stored. Raises `TypeConflict`."""
        for path, footer in staged:
            if footer.timeout is not None:
                self._note(path, footer)
                continue
            try:
                if not self._link(path, footer):
                    self._commit_new_rows(path, footer)
            except FileNotFoundError:  # another command adopted it
                self.scan()
            except TypeConflict:
                atomic.remove(path)
                raise
            atomic.remove(path)
            self._update_header()

    def uncommitted(self) -> dict[Path, str]:
        """The journals, staged files and checkpoints of earlier releases, each with its writer's name."""
        paths = [*sorted(self._root.glob("parts/[!.]*")), *sorted(self._folder.glob(".*.part"))]
        return {path: match[1] for path in paths if (match := _UNCOMMITTED.fullmatch(path.name))}

    def adopt(self, wanted: Callable[[str], bool] = lambda writer: True) -> None:
        """Commit what the writers wanted have left uncommitted. One that is still at work is not harmed."""
        for path, writer in self.uncommitted().items():
            try:
                if wanted(writer):
                    self._adopt(path, writer)
            except Unusable as reason:
                self._set_aside(path, str(reason))
            except TypeConflict:
                self._set_aside(path, _OTHER_TYPES)
            except FileNotFoundError:
                continue
        for pattern in (".*.tmp", "replicates/.*.tmp", "parts/.*.tmp"):
            for path in self._root.glob(pattern):
                with suppress(FileNotFoundError):
                    if (
                        _SCRATCH.fullmatch(path.name)
                        and time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
                    ):
                        atomic.remove(path)

    def _adopt(self, path: Path, writer: str) -> None:
        its = self.journal_of(writer)
        if path.suffix == journal.SUFFIX:
            self.commit(its.convert(path))
        else:
            content = path.read_bytes()
            self.commit([its.stage(content, parquet.checked(content, self._owner))])
            atomic.remove(path)

    def _link(self, written: Path, footer: Footer) -> bool:
        """Give the file the next number, unless some of its rows are already stored."""
        while not self._committed.repeats(footer):
            widened(self.results, footer.results)
            if atomic.claim(written, path := self._numbered(self._last + 1)):
                self._note(path, footer)
                self._verified.add(path)
                return True
            try:
                self._take_in(path, carefully=False)
            except (Unusable, FileNotFoundError):
                self._scan_afresh()
            if self._committed.has_repeats():
                self._scan_afresh()
        return False

    def _commit_new_rows(self, path: Path, footer: Footer) -> None:
        rows = parquet.decode(path.read_bytes(), footer)
        while len((rows := rows.only(*self._committed.gaps(self._committed.keys_in(rows.footer)))).labels):
            schema = manifests.schema(self.manifest, widened(self.results, footer.results))
            content, rest = parquet.encode(rows, schema, self._owner)
            with atomic.scratch(self._folder, content) as written:
                if self._link(written, rest):
                    return

    def _write_empty(self, path: Path) -> Footer:
        content, footer = parquet.encode(None, self.schema, self._owner)
        atomic.replace(path, content)
        return footer

    def _update_header(self) -> None:
        """Parquet readers take the columns from the first file. If it lacks any, put an empty file first."""
        if self._last and self._header_for != self.results:
            first = next(filter(Path.exists, map(self._numbered, range(self._last + 1))), None)
            with suppress(pa.ArrowInvalid):  # it was damaged since the scan, which the next run will find
                if first and pq.read_schema(first) != self.schema:
                    self._write_empty(self._numbered(0))
            self._header_for = self.results


def _refuse_any(unusable: dict[Path, str]) -> None:
    if unusable:
        path = min(unusable)
        raise InputError(
            f"{path} {unusable[path]}. Run the design again: that sets it aside and recomputes any loss."
        )
