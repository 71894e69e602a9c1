"""A run's folder: opening or starting it, and the record of the design that was last run in it."""

import json
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from types import EllipsisType
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import atomic
from simstudy.engine.design.design import Design
from simstudy.engine.design.study import key
from simstudy.engine.store import manifest as manifests
from simstudy.engine.store import parquet
from simstudy.engine.store.columns import Types
from simstudy.engine.store.lock import exclusively
from simstudy.engine.store.manifest import FORMAT_VERSION
from simstudy.engine.store.schema import group_keys
from simstudy.engine.store.store import Store
from simstudy.errors import InputError, listing

_DERIVED = ("summary.csv", "report.html")
_CONTENTS = (
    *(*_DERIVED, "export", "replicates", "parts", "timeouts", "slurm", "processors"),
    *("design.parquet", "config.yaml", "study.json", "manifest.json"),
)


class _NoManifest(InputError):
    """The manifest is missing or unreadable."""


@dataclass(frozen=True)
class Folder:
    """An existing run. Reading one needs neither its study's code nor its input files."""

    path: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> "Folder":
        try:
            manifest = json.loads((path / "manifest.json").read_bytes())
            newer = manifest["format_version"] > FORMAT_VERSION
            whole = all(name in manifest for name in manifests.REQUIRED)
        except (FileNotFoundError, NotADirectoryError):
            usual = Path("runs", path.name)
            hint = f". Did you mean {usual}?" if (usual / "manifest.json").exists() else ""
            raise _NoManifest(f"{path} is not a run: it has no manifest.json{hint}") from None
        except (ValueError, KeyError, TypeError):
            newer = whole = False
        if newer:
            raise InputError(f"{path} has format {manifest['format_version']}; upgrade simstudy to open it")
        if not whole:
            raise _NoManifest(f"{path} is not a run: its manifest.json is damaged, or is not simstudy's")
        return cls(path, manifest)

    @classmethod
    def create(cls, path: Path, design: Design, columns: Types | None) -> "Folder":
        """Start a run, or open the one that is there if this design may continue it.

        `columns` gives the type of each result. A run that exists needs them only for its `unrecorded` part.
        """
        if earlier := cls.existing(path, design):
            earlier._extend(design, columns)
            manifests.warn_of_other_versions(earlier.manifest, path)
        else:
            assert columns is not None
            content = json.dumps(manifests.new(design, columns), indent=2).encode()
            path.mkdir(parents=True, exist_ok=True)
            if _has_rows_of(path, design):
                atomic.replace(path / "manifest.json", content)
            else:
                with atomic.scratch(path, content) as written:
                    atomic.claim(written, path / "manifest.json")
        folder = cls.open(path)
        manifests.require_same(folder.manifest, design, path)
        for name in ("replicates", "parts"):
            (path / name).mkdir(exist_ok=True)
        return folder

    @classmethod
    def existing(cls, path: Path, design: Design) -> "Folder | None":
        """The run that this design would continue, if any. A folder that holds anything else is refused."""
        for place in (path, *path.parents):
            if place.exists() and not place.is_dir():
                raise InputError(f"out={path} cannot be a folder, since {place} is a file")
        others = [entry.name for entry in atomic.visible(path)]
        try:
            folder = cls.open(path)
        except _NoManifest:
            if not others or _has_rows_of(path, design):  # a lost manifest can be written again
                return None
            if "manifest.json" in others:
                raise
            if "replicates" not in others and any(path.glob("set_aside/run-*")):  # it was overwritten
                return None
            raise InputError(
                f"{path} is not a run, and holds {listing(others, 3)}. Choose another `out`."
            ) from None
        manifests.require_same(folder.manifest, design, path)
        return folder

    def _extend(self, design: Design, columns: Types | None) -> None:
        """Update the manifest, so that this design has no failure that it would not have in a new folder."""
        declared = design.study.columns is not None
        results = self.results if declared else manifests.migrated_results(self.manifest, self.path)
        found = columns or results
        if any(dtype.startswith("unknown") and found.get(name) != dtype for name, dtype in results.items()):
            unsettled = replace(self, manifest=self.manifest | {"results": results})
            results = unsettled.store().results  # the stored rows may have settled the type since
        results = manifests.extended_results(results, found, self.path, design.study)
        manifest = self.manifest | manifests.axis_types(design) | {"results": results}
        if manifest != self.manifest:
            self.discard_summaries()
        manifest["format_version"] = FORMAT_VERSION  # an earlier release could not read the files to come
        if manifest != self.manifest:
            atomic.replace(self.path / "manifest.json", json.dumps(manifest, indent=2).encode())

    def unrecorded(self, design: Design) -> Design:
        """The design's cells with the arms that are not on record for them."""
        recorded = set()
        with suppress(InputError):
            recorded = set(group_keys(self.groups()))
        new = {
            c: tuple(a for a in arms if (key(c), key(a)) not in recorded) for c, arms in design.cells.items()
        }
        return replace(design, cells={cell: arms for cell, arms in new.items() if arms})

    @property
    def results(self) -> Types:
        """Each result's type. The store may know more of those that are `unknown` here."""
        return self.manifest["results"]

    def store(self, timeout: float | EllipsisType | None = ..., *, repair: bool = False) -> Store:
        """Open the run's store, whose docstring says what that promises.

        Args:
            timeout: That of the design, which decides what timed-out rows count. The default is on record.
            repair: Whether to set unusable files aside, as a command that adds rows must.
        """
        if isinstance(timeout, EllipsisType):
            timeout = None
            with suppress(InputError):
                timeout = self.progress().get("timeout")
        return Store(self.path, self.manifest, timeout, repair)

    def finished(self) -> bool:
        """Whether the design on record has its summary, and all the rows behind it."""
        return self.summarised() and self.store().holds(self.groups())

    def groups(self) -> pa.Table:
        """The current design: each group's keys, design columns and number of `replicates`."""
        try:
            table = _parsed((self.path / "design.parquet").read_bytes())
        except FileNotFoundError:
            table = None
        if table is None:
            raise InputError(f"{self.path} has no readable design.parquet; run its design again")
        return table

    def notes(self) -> dict[str, Any]:
        """What was recorded beside the design, such as a description of its measures."""
        return json.loads(self.groups().schema.metadata[b"simstudy"])

    def progress(self) -> dict[str, Any]:
        """The design's `precision` and `timeout`, each cell's `first_rounds`, and its `summary` checksum."""
        return json.loads(self.groups().schema.metadata[b"progress"])

    def holds(self, design: Design, groups: pa.Table, notes: dict[str, Any]) -> bool:
        """Whether this design, with these design columns and notes, is the one on record."""
        try:
            return (
                (self.path / "config.yaml").read_bytes() == design.text.encode()
                and self.groups().drop_columns("replicates").equals(groups)
                and self.progress().get("timeout") == design.timeout
                and self.notes() == json.loads(json.dumps(notes))
            )
        except (FileNotFoundError, ValueError):
            return False

    def summarised(self) -> bool:
        """Whether `summary.csv` is intact, and is that of the design on record."""
        try:
            return self.progress()["summary"] == self._summary_checksum()
        except (FileNotFoundError, ValueError):
            return False

    def discard_summaries(self) -> None:
        for name in _DERIVED:
            atomic.remove(self.path / name)

    def record(self, design: Design, groups: pa.Table, notes: dict[str, Any], *, done: bool = False) -> None:
        """Make this the current design. With `done`, `summary.csv` has just been written for it."""
        progress = {
            "precision": design.precision,
            "timeout": design.timeout,
            "first_rounds": {key(cell): design.study.probe(cell) for cell in design.cells},
            "summary": self._summary_checksum() if done else None,
        }
        metadata = {"simstudy": json.dumps(notes), "progress": json.dumps(progress)}
        atomic.replace(self.path / "design.parquet", _encoded(groups, metadata))
        atomic.replace(self.path / "config.yaml", design.text.encode())

    def _summary_checksum(self) -> int:
        return zlib.crc32((self.path / "summary.csv").read_bytes())


def set_run_aside(path: Path) -> Path | None:
    """Move a run's files into a new folder under `set_aside/`, which opens as that run, and return it.

    Other files stay where they are. Nothing is moved, and None is returned, if `path` holds no run.
    """
    if not any(path.glob("replicates/[0-9]*.parquet")):  # or it is a run, whatever became of its manifest
        try:
            Folder.open(path)
        except _NoManifest:
            return None
    with exclusively(path):
        kept = path / "set_aside" / f"run-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        kept.mkdir(parents=True)
        for name in _CONTENTS:  # the manifest goes last, so that an interrupted move can be repeated
            with suppress(FileNotFoundError):
                (path / name).rename(kept / name)
    return kept


def _encoded(groups: pa.Table, metadata: dict[str, str]) -> bytes:
    sink = pa.BufferOutputStream()
    options = {"write_page_checksum": True, "write_statistics": False, "store_schema": False}
    with pq.ParquetWriter(sink, groups.schema.remove_metadata(), **options) as writer:
        writer.write_table(groups)
        writer.add_key_value_metadata(metadata)
    return sink.getvalue().to_pybytes()


@lru_cache(maxsize=1)
def _parsed(content: bytes) -> pa.Table | None:
    """The table in a `design.parquet`, or None if the file is damaged."""
    try:
        # Without threads: one that lets go of Python's bytes while Python exits aborts the process.
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True, pre_buffer=False)
        table = file.read(use_threads=False).replace_schema_metadata(file.metadata.metadata)
    except (pa.ArrowException, OSError, ValueError):
        return None
    return table if {b"simstudy", b"progress"} <= (table.schema.metadata or {}).keys() else None


def _has_rows_of(path: Path, design: Design) -> bool:
    for file in path.glob("replicates/*.parquet"):
        with suppress(parquet.Unusable, FileNotFoundError):
            parquet.read_footer(file, manifests.owner(manifests.identity(design)))
            return True
    return False
