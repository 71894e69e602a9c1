"""A run's folder: its manifest, and the record of the design that was last run in it."""

import json
import logging
import platform
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from types import EllipsisType
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import __version__, atomic
from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import key
from simstudy.engine.store import parquet
from simstudy.engine.store.columns import Types, UnequalColumns, in_words, per_parameter, wider
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import group_keys
from simstudy.errors import InputError, listing

log = logging.getLogger("simstudy")
FORMAT_VERSION = 2
_PACKAGES = ("numpy", "scipy", "numba", "pyarrow", "pandas", "networkx", "scikit-learn")
_REQUIRED = ("study", "study_version", "seed", "axes", "methods", "results")
_DERIVED = ("summary.csv", "report.html")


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
            whole = all(name in manifest for name in _REQUIRED)
        except (FileNotFoundError, NotADirectoryError):
            raise _NoManifest(f"{path} is not a run: it has no manifest.json") from None
        except (ValueError, KeyError, TypeError):
            newer = whole = False
        if newer:
            raise InputError(f"{path} has format {manifest['format_version']}; upgrade simstudy to open it")
        if not whole:
            raise _NoManifest(f"{path} is not a run: its manifest.json is damaged, or is not simstudy's")
        return cls(path, manifest)

    @classmethod
    def create(cls, path: Path, design: Design, columns: Callable[[Design], Types]) -> "Folder":
        """Start a run, or open the one that is there if this design may continue it.

        `columns` gives the type of each result of a design, and may run some replicates to find out.
        """
        if earlier := cls.existing(path, design):
            earlier._extend(design, columns)
            earlier._warn_of_other_versions()
        else:
            content = json.dumps(_manifest(design, columns(design)), indent=2).encode()
            path.mkdir(parents=True, exist_ok=True)
            if _has_rows_of(path, design):
                atomic.replace(path / "manifest.json", content)
            else:
                with atomic.scratch(path, content) as written:
                    atomic.claim(written, path / "manifest.json")
        folder = cls.open(path)
        folder._require_same(design)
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
            raise InputError(
                f"{path} is not a run, and holds {listing(others, 3)}. Choose another `out`."
            ) from None
        folder._require_same(design)
        return folder

    def _require_same(self, design: Design) -> None:
        changes = [
            f"{name.replace('_', ' ')} {self.manifest[name]}, not {value}"
            for name, value in _identity(design).items()
            if self.manifest[name] != value
        ]
        if not changes and not all(
            self.manifest[n].items() <= axes.items() for n, axes in _axes(design).items()
        ):
            changes = ["other axes than the study now has"]
        if changes:
            edited = " (the study's code has changed)" if changes[0].startswith("study version") else ""
            raise InputError(
                f"{self.path} holds a run with {' and '.join(changes)}{edited}. Their rows must not mix: "
                "give this run a folder of its own with out=FOLDER, or go back to the stored settings."
            )

    def _extend(self, design: Design, columns: Callable[[Design], Types]) -> None:
        """Add to the manifest the study's new axes and declared results, and the types that new methods show."""
        changes = _axes(design) | {"results": self._results_with(design, columns)}
        if any(self.manifest[name] != value for name, value in changes.items()):
            manifest = self.manifest | changes | {"format_version": FORMAT_VERSION}
            atomic.replace(self.path / "manifest.json", json.dumps(manifest, indent=2).encode())
            self.discard_summaries()

    def _results_with(self, design: Design, columns: Callable[[Design], Types]) -> Types:
        """The results' types, such that this design has no failure that it would not have in a new folder."""
        declared = design.study.columns is not None
        try:
            if not declared and not (design := self._unrecorded(design)).cells:
                return self.results
            found = columns(design)
        except UnequalColumns:
            raise
        except InputError:  # no design on record, or nothing works: the run itself will say so
            return self.results
        if not (found.keys() >= self.results.keys() if declared else found.keys() == self.results.keys()):
            raise UnequalColumns(
                f"{self.path} holds {listing(self.results)}, but the new methods return {listing(found)}"
            )
        return {name: self._type_with(name, dtype) for name, dtype in found.items()}

    def _type_with(self, name: str, seen: str) -> str:
        stored = self.results.get(name, "unknown")
        if stored == "float" and seen in ("bool", "str") and self._is_empty(name):
            return seen  # format 1 called a result float if it was None in the trial
        if wider(stored, seen) or not per_parameter(seen):
            return wider(stored, seen) or stored
        raise InputError(
            f"{self.path} holds {name} as {in_words(stored)}, but it now has a value for each parameter. "
            "Give this design a folder of its own with out=FOLDER."
        )

    def _is_empty(self, name: str) -> bool:
        """Whether no stored row has a value in this column."""
        store = self.store()
        for path in [*store.checkpoints(), *store.folder.glob("[0-9]*.parquet")]:
            with suppress(pa.ArrowException, OSError), pq.ParquetFile(path) as file:
                if any(column.null_count < len(column) for column in file.read([name]).columns):
                    return False
        return True

    def _unrecorded(self, design: Design) -> Design:
        """The design's cells with the arms that are not on record for them."""
        recorded = set(group_keys(self.groups()))
        new = {
            c: tuple(a for a in arms if (key(c), key(a)) not in recorded) for c, arms in design.cells.items()
        }
        return replace(design, cells={cell: arms for cell, arms in new.items() if arms})

    def _warn_of_other_versions(self) -> None:
        began, now = self.manifest.get("versions", {}), package_versions()
        if changed := [
            f"{name} {began[name]} (now {now[name]})"
            for name in now
            if began.get(name, now[name]) != now[name]
        ]:
            log.warning(
                f"{self.path} was begun with {listing(changed)}. New rows may differ from a run with those."
            )

    @property
    def results(self) -> Types:
        """Each result's type as the run began. A scanned store knows those that were `unknown` then."""
        return self.manifest["results"]

    def store(self, timeout: float | None | EllipsisType = ...) -> Store:
        """The store, not yet scanned, as a design with this `timeout` sees it: by default, the one on record."""
        if isinstance(timeout, EllipsisType):
            timeout = None
            with suppress(InputError):
                timeout = self.progress().get("timeout")
        return Store(self.path, _owner(self.manifest), self.manifest, timeout)

    def groups(self) -> pa.Table:
        """The current design: each group's keys, design columns and number of `replicates`."""
        try:
            content = (self.path / "design.parquet").read_bytes()
        except FileNotFoundError:
            content = b""
        try:
            table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
            if {b"simstudy", b"progress"} <= (table.schema.metadata or {}).keys():
                return table
        except (pa.ArrowException, OSError, ValueError):
            pass
        raise InputError(f"{self.path} has no readable design.parquet; run its design again")

    def notes(self) -> dict[str, Any]:
        """What was recorded beside the design, such as a description of its measures."""
        return json.loads(self.groups().schema.metadata[b"simstudy"])

    def progress(self) -> dict[str, Any]:
        """The design's `precision` and `timeout`, each cell's `first_rounds`, and the checksum of its `summary`."""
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
            (self.path / name).unlink(missing_ok=True)

    def record(self, design: Design, groups: pa.Table, notes: dict[str, Any], *, done: bool = False) -> None:
        """Make this the current design. With `done`, `summary.csv` has just been written for it."""
        progress = {
            "precision": design.precision,
            "timeout": design.timeout,
            "first_rounds": {key(cell): design.study.probe(cell) for cell in design.cells},
            "summary": self._summary_checksum() if done else None,
        }
        metadata = {"simstudy": json.dumps(notes), "progress": json.dumps(progress)}
        sink = pa.BufferOutputStream()
        pq.write_table(groups.replace_schema_metadata(metadata), sink, write_page_checksum=True)
        atomic.replace(self.path / "design.parquet", memoryview(sink.getvalue()))
        atomic.replace(self.path / "config.yaml", design.text.encode())

    def _summary_checksum(self) -> int:
        return zlib.crc32((self.path / "summary.csv").read_bytes())


def _identity(design: Design) -> dict[str, Any]:
    return {"study": design.study.name, "study_version": design.study.version, "seed": design.seed}


def _owner(identity: dict[str, Any]) -> str:
    return "/".join(str(identity[name]) for name in ("study", "study_version", "seed"))


def _has_rows_of(path: Path, design: Design) -> bool:
    for file in path.glob("replicates/*.parquet"):
        with suppress(parquet.Unusable, FileNotFoundError):
            parquet.read_footer(file, _owner(_identity(design)), verify=False)
            return True
    return False


def _axes(design: Design) -> dict[str, dict[str, str]]:
    declared = {"axes": design.study.axes, "methods": design.study.methods}
    return {
        kind: {name: axis.dtype.__name__ for name, axis in each.items()} for kind, each in declared.items()
    }


def package_versions() -> dict[str, str]:
    ours = {"simstudy": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _PACKAGES}


def _manifest(design: Design, results: dict[str, str]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        **_identity(design),
        "versions": package_versions(),
        **_axes(design),
        "results": results,
    }
