"""`replicates/`: numbered Parquet files that hold no row twice, however many processes write.

There is no lock. A process that commits a file first reads the footers that are new to it, leaves out the
rows that they hold, and then claims the next number with a hard link. If another process took that number,
it reads that footer too and tries the next. The workers of one command only write their files, as `Part`s.
Their parent makes the links, so they never compete.
"""

import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import atomic
from simstudy.engine.store import batches, parquet
from simstudy.engine.store.catalogue import Catalogue
from simstudy.engine.store.columns import (
    TypeConflict,
    Types,
    require_no_clash,
    result_schema,
    schema_of,
    widened,
)
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.ledger import Ledger
from simstudy.engine.store.parquet import Content, Unusable
from simstudy.engine.store.schema import Span
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
_NUMBERED = re.compile(r"[0-9]{8}\.parquet")
_SCRATCH = re.compile(r"\.[0-9a-f]{32}\.tmp")
_CHECKPOINT = re.compile(r"\.?(.+)-[0-9a-f]{12}\.part")
_ABANDONED_SECONDS = 3600


class Part(NamedTuple):
    """A finished file that is safe on disk, and waits for `Store.commit_part`."""

    path: Path
    footer: Footer


class Store:
    """The rows of a run. It knows of none until it has scanned.

    Attributes:
        owner: The run's study, study version and seed, which each of its files names.
        axes, methods: The types of the design columns of each kind.
        timeout: Timed-out rows count only if they were allowed at least so many seconds. None counts none.
    """

    def __init__(self, run: Path, owner: str, types: Mapping[str, Types], timeout: float | None) -> None:
        self.run, self.folder, self.parts = run, run / "replicates", run / "parts"
        self.owner, self.timeout = owner, timeout
        self.axes, self.methods, self._declared = types["axes"], types["methods"], types["results"]
        self._committing = threading.RLock()
        self._forget()

    def _forget(self) -> None:
        self.catalogue, self._last = Catalogue(self._declared), 0
        self._seen: set[str] = set()
        self._header_for: Types | None = None

    @property
    def ledger(self) -> Ledger:
        return self.catalogue.ledger

    @property
    def results(self) -> Types:
        """The type of each result, including those that appeared after the run began."""
        return self.catalogue.results

    @property
    def schema(self) -> pa.Schema:
        return self.schema_with({})

    def schema_with(self, results: Types) -> pa.Schema:
        """All the columns of a file that also holds results of these types."""
        labels = schema_of({"cell_id": "str", **self.axes, **self.methods, "replicate": "int"})
        require_no_clash(results, labels.names)
        return pa.schema([*labels, *result_schema(widened(self.results, results))])

    def reader(self, columns: Sequence[str]) -> Callable[[Sequence[Span]], pa.Table]:
        """Return a function that reads these columns of the stored rows of some spans."""
        schema = pa.schema(map(self.schema.field, columns))
        return lambda spans: self.catalogue.locate(spans).read(schema)

    def scan(self, *, verify: bool = False) -> dict[Path, str]:
        """Take in the files that are new since the last scan. Return those that are unusable, with why."""
        unusable = self._scan(verify, one_by_one=False)
        if self.catalogue.has_repeats():
            self._forget()
            unusable = self._scan(verify, one_by_one=True)
        return unusable

    def _scan(self, verify: bool, one_by_one: bool) -> dict[Path, str]:
        """With `one_by_one`, leave out each file that repeats rows. That is slow if there are many files."""
        unusable = {}
        for path in self._listing():
            try:
                if path.name not in self._seen:
                    self._take_in(path, verify=verify, check_repeats=one_by_one)
            except Unusable as reason:
                unusable[path] = str(reason)
            except FileNotFoundError:  # as when another process has just set it aside
                if path.is_symlink():
                    unusable[path] = "is a link to nothing"
        return unusable

    def _listing(self) -> list[Path]:
        """The visible files. The newest are looked up by name, since a listing over NFS can lag."""
        paths = atomic.visible(self.folder, "[!._]*")
        last = max((int(path.stem) for path in paths if _NUMBERED.fullmatch(path.name)), default=0)
        while (newer := self._numbered(last := last + 1)).exists():
            paths.append(newer)
        return paths + atomic.visible(self.run / "timeouts", "[!._]*.parquet")

    def _numbered(self, number: int) -> Path:
        return self.folder / f"{number:08d}.parquet"

    def _take_in(self, path: Path, *, verify: bool, check_repeats: bool) -> None:
        committed = path.parent == self.folder
        if committed and not _NUMBERED.fullmatch(path.name):
            raise Unusable("is not one that simstudy wrote")
        footer = parquet.read_footer(path, self.owner, verify=verify)
        if committed != (footer.timeout is None):
            raise Unusable("belongs in another folder")
        if committed and check_repeats and self.catalogue.repeats(footer):
            raise Unusable("repeats rows of another file")
        try:
            self._note(path, footer)
        except TypeConflict:
            raise Unusable("has results of other types than the other files") from None

    def _note(self, path: Path, footer: Footer) -> None:
        if footer.timeout is None or footer.timeout >= (self.timeout or float("inf")):
            self.catalogue.add(path, footer)
        if footer.timeout is None:
            self._last = max(self._last, int(path.stem))
        self._seen.add(path.name)

    def require_sound(self) -> None:
        """Scan, and refuse to go on if any file is unusable."""
        for path, reason in self.scan(verify=True).items():
            raise InputError(
                f"{path} {reason}. Run the design again: that sets it aside and recomputes any loss."
            )

    def repair(self, *, verify: bool = False) -> None:
        """Scan, and move unusable files to `set_aside/`. Their work then counts as missing."""
        if self.scan(verify=verify):
            self._forget()  # a new file may only seem to repeat an old one that has since been set aside
            for path, reason in self.scan(verify=verify).items():
                self._set_aside(path, reason)
        self._header_for = None  # another process may have replaced it
        self._update_header()

    def _set_aside(self, path: Path, reason: str) -> None:
        (self.run / "set_aside").mkdir(exist_ok=True)
        kept = self.run / "set_aside" / f"{uuid.uuid4().hex[:8]}-{path.name}"
        try:
            if path.parent == self.folder and _NUMBERED.fullmatch(path.name) and path.is_file():
                # A file of no rows keeps the number taken, or a late writer could use it again.
                atomic.replace(kept, path.read_bytes())
                self._note(path, self._write_empty(path))
            else:
                path.rename(kept)
        except FileNotFoundError:
            return
        log.warning(f"{path} {reason}. It is now {kept}; any missing work will be recomputed.")

    def _write_empty(self, path: Path) -> Footer:
        content, footer = parquet.encode([], self.schema, self.owner)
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

    def prove(self) -> None:
        """Write and link an empty file as a commit would, to fail now if commits are going to fail."""
        with atomic.scratch(self.folder, b"") as written, atomic.scratch(self.folder) as name:
            atomic.claim(written, name)

    def stage(self, content: Content, footer: Footer, writer: str) -> Part:
        """Put an encoded file safely on disk. If its process dies, `adopt` commits it."""
        if footer.timeout is None:
            path = self.folder / f".{self.new_checkpoint(writer).name}"  # a link must stay within one folder
        else:
            path = self.run / "timeouts" / f"{uuid.uuid4().hex}.parquet"
            path.parent.mkdir(exist_ok=True)
        atomic.replace(path, content)
        return Part(path, footer)

    def commit(self, content: Content) -> None:
        """Add an encoded file's rows, leaving out those already stored. Raises `Unusable`."""
        self.commit_part(self.stage(content, parquet.verified_footer(content, self.owner), "all"))

    def commit_part(self, part: Part) -> None:
        """Add a staged file's rows, leaving out those already stored. Raises `TypeConflict`."""
        with self._committing:
            if part.footer.timeout is not None:
                if part.path.name not in self._seen:
                    self._note(*part)
                return
            try:
                if not self._link(*part):
                    self._commit_new_rows(part)
            except FileNotFoundError:  # another command adopted it
                self.repair()
            except TypeConflict:
                atomic.remove(part.path)
                raise
            atomic.remove(part.path)
            self._update_header()

    def _link(self, written: Path, footer: Footer) -> bool:
        """Give the file the next number, unless some of its rows are already stored."""
        if not self._seen:
            self.repair()
        while not self.catalogue.repeats(footer):
            widened(self.results, footer.results)
            if atomic.claim(written, path := self._numbered(self._last + 1)):
                self._note(path, footer)
                return True
            try:
                self._take_in(path, verify=False, check_repeats=True)
            except (Unusable, FileNotFoundError):
                self.repair()
        return False

    def _commit_new_rows(self, part: Part) -> None:
        content, footer = bytearray(part.path.read_bytes()), part.footer
        while True:
            stored = parquet.decode(content, footer)
            new = [batches.filtered(batch, ~self.catalogue.committed(batch.spans)) for batch in stored]
            if not (new := [batch for batch in new if batch.spans]):
                return
            schema = self.schema_with(footer.results)
            content, footer = parquet.encode(new, schema, self.owner, footer.listed_seconds())
            with atomic.scratch(self.folder, content) as written:
                if self._link(written, footer):
                    return

    def new_checkpoint(self, writer: str) -> Path:
        return self.parts / f"{writer}-{uuid.uuid4().hex[:12]}.part"

    def checkpoints(self) -> dict[Path, str]:
        """The files of rows that are not yet committed, each with the name of its writer."""
        paths = [*sorted(self.folder.glob(".*.part")), *sorted(self.parts.glob("*.part"))]
        return {path: match[1] for path in paths if (match := _CHECKPOINT.fullmatch(path.name))}

    def adopt(self, wanted: Callable[[str], bool] = lambda writer: True) -> None:
        """Commit the checkpoints of the writers wanted. One that is still at work loses nothing by it."""
        for path, writer in self.checkpoints().items():
            try:
                if wanted(writer):
                    self.commit(path.read_bytes())
                    atomic.remove(path)
            except Unusable as reason:
                self._set_aside(path, str(reason))
            except TypeConflict:
                self._set_aside(path, "has results of other types than the other files")
            except FileNotFoundError:
                continue
        for path in [path for place in (self.run, self.folder, self.parts) for path in place.glob(".*.tmp")]:
            if _SCRATCH.fullmatch(path.name) and _age(path) > _ABANDONED_SECONDS:
                atomic.remove(path)

    def tally(self) -> Ledger:
        """The rows that are safe on disk, those in checkpoints included. Nothing is written."""
        spans = []
        for path in self.checkpoints():  # first, since rows move from there to the numbered files
            try:
                spans += parquet.read_footer(path, self.owner, verify=False).listed_spans()
            except (Unusable, OSError):
                continue  # its writer may be replacing it
        self.scan(verify=True)
        tally = self.ledger.tally()
        for span, failed in spans:
            tally.cover(span, failed)
        return tally


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0.0
