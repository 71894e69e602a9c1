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
from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Study
from simstudy.engine.store.columns import (
    Types,
    UnequalColumns,
    in_words,
    per_parameter,
    require_no_clash,
    result_schema,
    schema_of,
    widened,
    wider,
)
from simstudy.errors import InputError, listing

log = logging.getLogger("simstudy")
FORMAT_VERSION = 2
REQUIRED = ("study", "study_version", "seed", "axes", "methods", "results")
_PACKAGES = ("numpy", "scipy", "numba", "pyarrow", "pandas", "networkx", "scikit-learn")
Manifest = dict[str, Any]


def new(design: Design, columns: Types) -> Manifest:
    versions = {"format_version": FORMAT_VERSION, **identity(design), "versions": package_versions()}
    return {**versions, **axis_types(design), "results": columns}


def identity(design: Design) -> Manifest:
    """What must be the same for the rows of two designs to share a folder."""
    return {"study": design.study.name, "study_version": design.study.version, "seed": design.seed}


def owner(manifest: Mapping[str, Any]) -> str:
    """The identity as each file's footer gives it."""
    return "/".join(str(manifest[name]) for name in ("study", "study_version", "seed"))


def results(manifest: Manifest, seen: Types) -> Types:
    """The results' types, wide enough for those `seen`. Late ones come by name, not as they turned up."""
    return widened(manifest["results"], dict(sorted(seen.items())))


def schema(manifest: Manifest, seen: Types) -> pa.Schema:
    """All the columns of a file of rows, wide enough for results of these types too."""
    labels = schema_of({"cell_id": "str", **manifest["axes"], **manifest["methods"], "replicate": "int"})
    require_no_clash(seen, labels.names)
    return pa.schema([*labels, *result_schema(results(manifest, seen))])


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


def migrated_results(manifest: Manifest, run: Path) -> Types:
    """The types of a study's undeclared results. Format 1 called one `float` if it had only been None."""
    if manifest["format_version"] > 1:
        return manifest["results"]
    empty = [name for name, dtype in manifest["results"].items() if dtype == "float"]
    for path in [*run.glob("*/*.part"), *run.glob("replicates/[0-9]*.parquet")]:
        with suppress(pa.ArrowException, OSError):  # a damaged file is dealt with later
            if empty:
                table = pq.ParquetFile(path).read(empty)
                empty = [n for n in empty if n not in table.column_names or table[n].null_count == len(table)]
    return manifest["results"] | dict.fromkeys(empty, "unknown")


def extended_results(stored: Types, found: Types, run: Path, study: Study) -> Types:
    """The `stored` types, widened to hold those `found` in new methods. Declared results may be new too."""
    if study.ragged:
        found = stored | found
    elif found.keys() != stored.keys() and not (study.columns is not None and found.keys() > stored.keys()):
        raise UnequalColumns(f"{run} holds {listing(stored)}, but the new methods return {listing(found)}")
    extended = {}
    for name, dtype in found.items():
        before = stored.get(name, "unknown")
        if per_parameter(dtype) and not wider(before, dtype):
            raise InputError(
                f"{run} holds {name} as {in_words(before)}, but it now has a value for each parameter. "
                "Give this design a folder of its own with out=FOLDER. An array or Series of length 1 counts "
                "as a number, unless the study's `columns` declare it as list[float]."
            )
        extended[name] = wider(before, dtype) or before
    return extended
