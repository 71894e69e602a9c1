"""`study.json`: what a run records of its study, so that it can notice changes when it resumes.

Beside it, `processors/` has an empty file for each kind of processor that has worked on the run.
"""

import json
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from simstudy import atomic
from simstudy.errors import InputError


@dataclass(frozen=True)
class Provenance:
    """A run without the file has these defaults.

    Attributes:
        version: The study's version when it last ran here. Empty means the manifest's.
        stored_as: The version that the manifest and the files of rows name, which never changes.
        defaults: The default of each axis that has had a single one. The ids of cells and arms omit it.
        objects: The hash of each object that the study has used, such as a table or a named level.
        libraries: The version of each library when the study last ran, where the manifest does not give it.
        trusted: A sentence for each edit that `trust_edits` let through.
        unchecked: For "CELL_ID/ARM_ID", the replicate below which rows may come from earlier code or
            libraries. The spot check leaves those alone.
        revisions: For each of the study's revisions that the run has met, the "CELL_ID/ARM_ID" of the rows
            that were stored before it, and that it may have changed.
    """

    version: str = ""
    stored_as: str = ""
    defaults: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    trusted: list[str] = field(default_factory=list)
    unchecked: dict[str, int] = field(default_factory=dict)
    objects: dict[str, str] = field(default_factory=dict)
    revisions: dict[str, list[str]] = field(default_factory=dict)


def read(run: Path) -> Provenance:
    try:
        return Provenance(**json.loads((run / "study.json").read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return Provenance()
    except (ValueError, TypeError):
        raise InputError(f"{run / 'study.json'} is damaged. Delete it, and run the design again.") from None


def write(run: Path, provenance: Provenance) -> None:
    if provenance != read(run):
        atomic.replace(run / "study.json", json.dumps(asdict(provenance), indent=2).encode())


def processor() -> str:
    """This machine's architecture and newest vector instructions, which decide how sums are rounded."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    return "-".join([platform.machine(), *extensions[-1:]])


def other_processors(run: Path) -> list[Path]:
    return sorted(path for path in run.glob("processors/[!.]*") if path.name != processor())


def note_processor(run: Path) -> None:
    if not (path := run / "processors" / processor()).exists():
        path.parent.mkdir(exist_ok=True)
        path.touch()
