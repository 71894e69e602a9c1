"""Deciding whether a user's study may continue a stored run, so that rows of different code never mix.

The study must have the run's version (`studies/_version.py`), and must give some of the stored rows again
(`spot_check.py`). A run made by simstudy 0.1 has no such version, so the second test alone admits it.
"""

import logging
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from simstudy.api.preparing import prepare
from simstudy.api.revisions import rows_before_revisions
from simstudy.api.spot_check import UNREPEATABLE, spot_check
from simstudy.engine.design.axes import config_name
from simstudy.engine.design.cells import Design, Options
from simstudy.engine.design.grids import single_defaults
from simstudy.engine.store import provenance
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.manifest import package_versions
from simstudy.engine.store.provenance import Provenance
from simstudy.engine.store.replicates import Store
from simstudy.errors import InputError, listing
from simstudy.userstudy.version import PREFIX

log = logging.getLogger("simstudy")


@dataclass(frozen=True)
class Admission:
    """The design to run, whose study bears the version that the stored rows do, and what to record of it."""

    design: Design
    out: Path
    record: Provenance | None = None

    def save(self) -> None:
        """Call this once the run's folder has accepted the design."""
        if self.record:
            earlier = provenance.read(self.out)
            if self.record.unchecked != earlier.unchecked:  # their rows will not be compared again
                for path in provenance.other_processors(self.out):
                    path.unlink(missing_ok=True)
            if self.record.trusted != earlier.trusted:
                Folder.open(self.out).discard_summaries()  # so that the report names the edit
            provenance.write(self.out, self.record)
            provenance.note_processor(self.out)


def admit(design: Design, options: Options, *, dry: bool = False) -> Admission:
    """Raise `InputError` if the study has been edited since it wrote to `options.out`.

    A `dry` run writes nothing, and compares only the versions.
    """
    study, out = design.study, options.out
    folder, earlier = _stored_run(out), provenance.read(out)
    revisions = {each.name: [] for each in study.revisions} | earlier.revisions
    if study.revisions and folder and _is_of(folder, design):
        store = folder.store(design.timeout)
        revisions = rows_before_revisions(design, store)
    libraries = getattr(study, "libraries", None)
    if libraries is None:  # a built-in study, whose version is a number that the folder compares
        return Admission(design, out, Provenance(revisions=revisions) if revisions else None)
    defaults = {name: repr(level) for name, level in single_defaults({**study.axes, **study.methods}).items()}
    fresh = Provenance(study.version, study.version, defaults, _versions(libraries))
    if folder is None:  # a new run, or one whose manifest is lost and will be written again
        record = earlier if earlier.version == study.version else fresh
    elif _is_of(folder, design):
        _require_same_defaults(earlier, fresh, out)
        record = _continued(design, options, folder, earlier, fresh, dry)
    else:  # the folder will refuse it, and should name the study or the seed as the reason
        record = replace(fresh, stored_as=folder.manifest["study_version"])
    record = replace(record, revisions=revisions)
    return Admission(replace(design, study=replace(study, version=record.stored_as)), out, record)


def _is_of(folder: Folder, design: Design) -> bool:
    return (folder.manifest["study"], folder.manifest["seed"]) == (design.study.name, design.seed)


def version_last_run(folder: Folder) -> str | None:
    """The version of the study that last ran in this folder, or None if simstudy 0.1 computed it."""
    version = provenance.read(folder.path).version or folder.manifest["study_version"]
    return version if version.startswith(PREFIX) else None


def _stored_run(out: Path) -> Folder | None:
    with suppress(InputError):
        return Folder.open(out)
    return None


def _continued(
    design: Design, options: Options, folder: Folder, earlier: Provenance, fresh: Provenance, dry: bool
) -> Provenance:
    """The record of a run that this study may continue."""
    last_version, now = version_last_run(folder), package_versions() | fresh.libraries
    began = folder.manifest.get("versions", {})
    record = replace(
        earlier,
        version=fresh.version,
        stored_as=folder.manifest["study_version"],
        defaults=earlier.defaults | fresh.defaults,
        libraries={name: value for name, value in now.items() if began.get(name) != value},
    )
    edit = None
    if last_version not in (None, fresh.version):
        edit = "the study's version has changed: its code, its data or a file that it depends on was edited"
        _refuse_unless_trusted(edit, options)
    if dry:
        return record
    store = _with_checkpoints(folder.store(design.timeout), options)
    if not edit:
        difference = spot_check(_with_recorded_cells(design, store), store, earlier, strict=not last_version)
        if not difference:
            return record
        before = began | earlier.libraries
        changes = [
            f"{name} {before[name]} (now {now[name]})"
            for name in now
            if before.get(name, now[name]) != now[name]
        ]
        changes += [f"the processor {path.name}" for path in provenance.other_processors(folder.path)]
        if last_version and changes and difference != UNREPEATABLE:
            log.warning(
                f"The study is unchanged, but {difference}. The run has also used "
                f"{listing(changes)}, which may be why. Going on."
            )
            return replace(record, unchecked=_stored_so_far(store))
        changed = "the study, or something that it reads, has changed: "
        edit = difference if difference == UNREPEATABLE else changed + difference
        _refuse_unless_trusted(edit, options)
    log.warning(f"Going on with trust_edits, although {edit}.")
    sentence = f"On {date.today()} the run went on with trust_edits, although {edit}."
    return replace(record, trusted=[*record.trusted, sentence], unchecked=_stored_so_far(store))


def _refuse_unless_trusted(edit: str, options: Options) -> None:
    if not options.trust_edits:
        raise InputError(
            f"{options.out} holds a run, but {edit}. Old and new rows must not mix: give this run a folder "
            "of its own with out=FOLDER, or undo the edit. "
            "If the stored rows still stand, add trust_edits=true."
        )


def _require_same_defaults(earlier: Provenance, fresh: Provenance, out: Path) -> None:
    """Stored rows would be shown under the new level, so not even `trust_edits` allows this."""
    for name, level in fresh.defaults.items():
        if earlier.defaults.get(name, level) != level:
            raise InputError(
                f"{out} holds a version of the study in which {config_name(name)} is "
                f"{earlier.defaults[name]} by default, not {level}. "
                f"Write the new level as a list, [{level}], or give this run another `out`."
            )


def _with_checkpoints(store: Store, options: Options) -> Store:
    """The store, with the rows of a killed run committed. Shards at work keep theirs if there are others."""
    store.repair(verify=True)
    if not store.ledger.entries or not (options.shard or options.executor["name"] == "slurm"):
        store.adopt()
    return store


def _with_recorded_cells(design: Design, store: Store) -> Design:
    """Add the cells and arms of the design last run, since the new design may share none with it."""
    try:
        if (store.run / "config.yaml").read_bytes() == design.text.encode():
            return design
        recorded, _ = prepare(store.run / "config.yaml", (), {"study": design.study})
    except (InputError, FileNotFoundError):
        return design
    cells = dict(design.cells)
    for cell, arms in recorded.cells.items():
        cells[cell] = tuple(dict.fromkeys((*cells.get(cell, ()), *arms)))
    return replace(design, cells=cells)


def _stored_so_far(store: Store) -> dict[str, int]:
    return {"/".join(group): entries[-1].stop for group, entries in store.tally().entries.items() if entries}


def _versions(libraries: Collection[str]) -> dict[str, str]:
    """The versions of the study's loaded libraries, other than those that every manifest lists."""
    modules = {name: vars(sys.modules[name]) for name in sorted(sys.modules.keys() & libraries)}
    found = {name: str(module["__version__"]) for name, module in modules.items() if "__version__" in module}
    return {name: found[name] for name in sorted(found.keys() - package_versions().keys())}
