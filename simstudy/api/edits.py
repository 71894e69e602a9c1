"""Deciding whether a user's study may continue a stored run, so that rows of different code never mix.

The study must have the run's version (`userstudy/version.py`), and must give some of the stored rows again
(`spot_check.py`). An earlier release made its versions otherwise, so the second test alone admits its runs.
"""

import logging
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from simstudy.api.preparing import prepare
from simstudy.api.revisions import revisions_since, rows_before_revisions
from simstudy.api.spot_check import spot_check
from simstudy.engine.design.axes import config_name
from simstudy.engine.design.design import Design, Options
from simstudy.engine.design.grid import single_defaults
from simstudy.engine.design.study import Study
from simstudy.engine.store import provenance
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.manifest import package_versions
from simstudy.engine.store.provenance import Provenance
from simstudy.engine.store.store import Store
from simstudy.errors import InputError, listing
from simstudy.userstudy.load import Portable
from simstudy.userstudy.version import PREFIX

log = logging.getLogger("simstudy")


def admit(design: Design, options: Options, *, dry: bool = False) -> tuple[Design, Provenance | None]:
    """Raise `InputError` if the study has been edited or revised since it wrote to `options.out`.

    Return the design, whose study now bears the version of the stored rows, and any record for `save_record`.
    A `dry` run writes nothing, and computes no stored row again.
    """
    study, out = design.study, options.out
    folder, earlier = None, provenance.read(out)
    with suppress(InputError):
        folder = Folder.open(out)
    continues = folder and (folder.manifest["study"], folder.manifest["seed"]) == (study.name, design.seed)
    revisions: dict[str, list[str]] = {each.name: [] for each in study.revisions}
    revisions |= earlier.revisions
    if folder and continues and study.revisions:
        is_new = not dry and revisions.keys() != earlier.revisions.keys()
        store = _recovered_store(folder, design, options) if is_new else folder.store(design.timeout)
        revisions = rows_before_revisions(design, store)
    if not isinstance(study, Portable) or study.libraries is None:  # the folder compares its version
        return design, Provenance(revisions=revisions) if revisions else None

    defaults = {name: repr(level) for name, level in single_defaults({**study.axes, **study.methods}).items()}
    fresh = Provenance(
        study.version, study.version, defaults, _versions(study.libraries), objects=dict(study.objects)
    )
    if folder is None:  # a new run, or one whose manifest is lost and will be written again
        record = earlier if earlier.version == study.version else fresh
        if (edit := _edit(study, record.version, record)) is not None:
            _refuse_unless_trusted(edit, options)
        record = replace(record, objects=record.objects | fresh.objects)
    elif continues:
        _require_same_defaults(earlier, fresh, out)
        record = _continued(design, options, folder, replace(earlier, revisions=revisions), fresh, dry)
    else:  # the folder will refuse it, and should name the study or the seed as the reason
        record = replace(fresh, stored_as=folder.manifest["study_version"])
    admitted = replace(design, study=replace(study, version=record.stored_as))
    return admitted, replace(record, revisions=revisions)


def save_record(out: Path, record: Provenance) -> None:
    """Call this once the run's folder has accepted the design."""
    earlier = provenance.read(out)
    if record.unchecked != earlier.unchecked:  # their rows will not be compared again
        for path in provenance.other_processors(out):
            path.unlink(missing_ok=True)
    if record.trusted != earlier.trusted:
        Folder.open(out).discard_summaries()  # so that the report names the edit
    provenance.write(out, record)
    provenance.note_processor(out)


def edit_since_run(study: Study, folder: Folder) -> str | None:
    """Describe how a user's study differs from the one that last ran in the folder, if its hashes show it."""
    return _edit(study, _version_last_run(folder), provenance.read(folder.path))


def _edit(study: Any, last_version: str | None, earlier: Provenance) -> str | None:
    if last_version is None:
        return None
    if last_version != study.version:
        return "the study's version has changed: its code, its data or a file that it depends on was edited"
    changed = {words for words, now in study.objects.items() if earlier.objects.get(words, now) != now}
    if changed and (changed := changed - study.unsteady()):
        return f"the study's version has changed: {listing(sorted(changed))} is not what it was"
    return None


def _version_last_run(folder: Folder) -> str | None:
    """The version of the study that last ran here, or None if an earlier release computed it otherwise."""
    version = provenance.read(folder.path).version or folder.manifest["study_version"]
    return version if version.startswith(PREFIX) else None


def _continued(
    design: Design, options: Options, folder: Folder, earlier: Provenance, fresh: Provenance, dry: bool
) -> Provenance:
    """The record of a run that this study may continue."""
    last_version, now = _version_last_run(folder), package_versions() | fresh.libraries
    began = folder.manifest.get("versions", {})
    record = replace(
        earlier,
        version=fresh.version,
        stored_as=folder.manifest["study_version"],
        defaults=earlier.defaults | fresh.defaults,
        objects=earlier.objects | fresh.objects,
        libraries={name: value for name, value in now.items() if began.get(name) != value},
    )
    if edit := _edit(design.study, last_version, earlier):
        _refuse_unless_trusted(edit, options)
    if dry:
        return record
    store = _recovered_store(folder, design, options)
    if not edit:
        difference = spot_check(
            _with_recorded_cells(design, store, earlier), store, earlier, strict=not last_version
        )
        if not difference:
            return record
        others = _other_surroundings(began | earlier.libraries, now, folder.path)
        if last_version and others and not difference.advice:
            log.warning(
                f"The study is unchanged, but {difference.description}. The run has also used "
                f"{listing(others)}, which may be why. Going on."
            )
            return replace(record, unchecked=_stored_so_far(store))
        cause = "is not repeatable" if difference.advice else "has changed, or something that it reads has"
        edit = f"the study {cause}: {difference.description}"
        _refuse_unless_trusted(edit, options, difference.advice)
    log.warning(f"Going on with trust_edits, although {edit}.")
    sentence = f"On {date.today()} the run went on with trust_edits, although {edit}."
    return replace(record, trusted=[*record.trusted, sentence], unchecked=_stored_so_far(store))


def _other_surroundings(before: Mapping[str, str], now: Mapping[str, str], run: Path) -> list[str]:
    """The libraries and processors that the run has used, other than the present ones."""
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    processors = [f"the processor {path.name}" for path in provenance.other_processors(run)]
    return [f"{name} {before[name]} (now {now[name]})" for name in changed] + processors


def _refuse_unless_trusted(edit: str, options: Options, advice: str | None = None) -> None:
    if not options.trust_edits:
        raise InputError(
            f"{options.out} holds a run, but {edit}. {advice or 'Old and new rows must not mix.'} "
            "Give this run a folder of its own with out=FOLDER, or start afresh with overwrite=true. "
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


def _recovered_store(folder: Folder, design: Design, options: Options) -> Store:
    """The store, with the rows of a killed run committed. Shards at work keep theirs if there are others."""
    store = folder.store(design.timeout, repair=True)
    store.verify()
    if not store.index or not (options.shard or options.executor["name"] == "slurm"):
        store.adopt()
    return store


def _with_recorded_cells(design: Design, store: Store, record: Provenance) -> Design:
    """Add the cells and arms of the design last run, since the new design may share none with it."""
    try:
        if (store.run / "config.yaml").read_bytes() == design.text.encode():
            return design
        recorded, _ = prepare(store.run / "config.yaml", (), {"study": design.study})
    except (InputError, FileNotFoundError):
        return design
    cells = dict(design.cells)
    for cell, arms in recorded.cells.items():
        unrevised = [arm for arm in arms if not revisions_since(design.study, record, cell, arm)]
        cells[cell] = tuple(dict.fromkeys((*cells.get(cell, ()), *unrevised)))
    return replace(design, cells=cells)


def _stored_so_far(store: Store) -> dict[str, int]:
    return {"/".join(group): spans[-1][1] for group, spans in store.saved().stored().items()}


def _versions(libraries: Collection[str]) -> dict[str, str]:
    """The versions of the study's loaded libraries, other than those that every manifest lists."""
    modules = {name: vars(sys.modules[name]) for name in sorted(sys.modules.keys() & libraries)}
    found = {name: str(module["__version__"]) for name, module in modules.items() if "__version__" in module}
    return {name: found[name] for name in sorted(found.keys() - package_versions().keys())}
