"""`manifest.json`: whose rows a run holds, and the types of their columns."""

import logging
import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import __version__
from simstudy.engine.design.cells import Design
from simstudy.engine.store.columns import Types, UnequalColumns, in_words, per_parameter, wider
from simstudy.engine.store.replicates import Store
from simstudy.errors import InputError, listing

log = logging.getLogger("simstudy")
FORMAT_VERSION = 2
REQUIRED = ("study", "study_version", "seed", "axes", "methods", "results")
_PACKAGES = ("numpy", "scipy", "numba", "pyarrow", "pandas", "networkx", "scikit-learn")
Manifest = dict[str, Any]


def new(design: Design, results: Types) -> Manifest:
    versions = {"format_version": FORMAT_VERSION, **identity(design), "versions": package_versions()}
    return {**versions, **axis_types(design), "results": results}


def identity(design: Design) -> Manifest:
    """What must be the same for the rows of two designs to share a folder."""
    return {"study": design.study.name, "study_version": design.study.version, "seed": design.seed}


def owner(manifest: Mapping[str, Any]) -> str:
    """The identity as each file's footer gives it."""
    return "/".join(str(manifest[name]) for name in ("study", "study_version", "seed"))


def axis_types(design: Design) -> dict[str, Types]:
    kinds = {"axes": design.study.axes, "methods": design.study.methods}
    return {kind: {name: axis.dtype.__name__ for name, axis in each.items()} for kind, each in kinds.items()}


@cache
def package_versions() -> dict[str, str]:
    ours = {"simstudy": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _PACKAGES}


def require_same(manifest: Manifest, design: Design, run: Path) -> None:
    """Refuse a design of another identity, or whose study has dropped or retyped an axis. It may add some."""
    changes = [
        f"{name.replace('_', ' ')} {manifest[name]}, not {value}"
        for name, value in identity(design).items()
        if manifest[name] != value
    ]
    if not changes and any(manifest[kind].items() - now.items() for kind, now in axis_types(design).items()):
        changes = ["other axes than the study now has"]
    if changes:
        edited = " (the study's code has changed)" if changes[0].startswith("study version") else ""
        raise InputError(
            f"{run} holds a run with {' and '.join(changes)}{edited}. Their rows must not mix: "
            "give this run a folder of its own with out=FOLDER, or go back to the stored settings."
        )


def warn_of_other_versions(manifest: Manifest, run: Path) -> None:
    began, now = manifest.get("versions", {}), package_versions()
    if changed := [f"{n} {began[n]} (now {now[n]})" for n in now if began.get(n, now[n]) != now[n]]:
        log.warning(f"{run} was begun with {listing(changed)}. New rows may differ from a run with those.")


def migrated_results(manifest: Manifest, store: Store) -> Types:
    """The types of a study's undeclared results. Format 1 called one `float` if it had only been None."""
    if manifest["format_version"] > 1:
        return manifest["results"]
    empty = [name for name, dtype in manifest["results"].items() if dtype == "float"]
    for path in [*store.checkpoints(), *sorted(store.folder.glob("[0-9]*.parquet"))]:
        with suppress(pa.ArrowException, OSError):  # a damaged file is dealt with later
            if empty:
                table = pq.ParquetFile(path).read(empty)
                empty = [n for n in empty if n not in table.column_names or table[n].null_count == len(table)]
    return manifest["results"] | dict.fromkeys(empty, "unknown")


def extended_results(store: Store, found: Types, *, declared: bool) -> Types:
    """The store's types, widened to hold those `found` in new methods. `declared` results may be new too."""
    if not (found.keys() >= store.results.keys() if declared else found.keys() == store.results.keys()):
        raise UnequalColumns(
            f"{store.run} holds {listing(store.results)}, but the new methods return {listing(found)}"
        )
    if any(dtype.startswith("unknown") and found[name] != dtype for name, dtype in store.results.items()):
        store.scan()  # the stored rows may have settled the type since
    results = {}
    for name, dtype in found.items():
        before = store.results.get(name, "unknown")
        if per_parameter(dtype) and not wider(before, dtype):
            raise InputError(
                f"{store.run} holds {name} as {in_words(before)}, but it now has a value for each parameter. "
                "Give this design a folder of its own with out=FOLDER. An array or Series of length 1 counts "
                "as a number, unless the study's `columns` declare it as list[float]."
            )
        results[name] = wider(before, dtype) or before
    return results
