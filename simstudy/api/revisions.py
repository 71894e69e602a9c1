"""Keeping a run's rows from mixing with those of a later `Revision` of its study.

When a run first meets a revision, it records which groups of rows it already holds. Rows that it stores
later are of the revised study. A design is refused if it needs a recorded group that the revision changed.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Revision, Settings, Study, key, place
from simstudy.engine.spans import Group
from simstudy.engine.store import provenance
from simstudy.engine.store.index import keys
from simstudy.engine.store.provenance import Provenance
from simstudy.engine.store.store import Store
from simstudy.errors import InputError

_ROWS_AT_ONCE = 20_000


def rows_before_revisions(design: Design, store: Store) -> dict[str, list[str]]:
    """The run's new `Provenance.revisions`. Raises `InputError` if the design needs changed rows."""
    revisions, record = design.study.revisions, provenance.read(store.run).revisions
    if any(revision.name not in record for revision in revisions):
        groups = store.saved().stored()
        record = provenance.read(store.run).revisions  # a shard that has just begun writes this before rows
        for revision in revisions:
            if revision.name not in record:
                record[revision.name] = [
                    "/".join(g) for g, spans in groups.items() if _may_show(revision, g, spans[-1][1], store)
                ]
    return record | {each.name: _not_needed(record[each.name], each, design, store) for each in revisions}


def revisions_since(study: Study, record: Provenance, cell: Settings, arm: Settings) -> list[Revision]:
    """The revisions that have changed this cell and arm since a run stored its rows."""
    group = f"{key(cell)}/{key(arm)}"
    return [
        each
        for each in study.revisions
        if group in record.revisions.get(each.name, [group]) and each.applies(cell, arm)
    ]


def _not_needed(earlier: list[str], revision: Revision, design: Design, store: Store) -> list[str]:
    """Those of the `earlier` groups that are not in the design. Raises if one that is in it has changed."""
    left = set(earlier)
    for cell, arms in design.cells.items() if left else ():
        for arm in arms:
            group = f"{key(cell)}/{key(arm)}"
            if group in left and revision.applies(cell, arm):
                raise InputError(
                    f"{store.run} holds rows{place(cell, arm)} from an earlier release of simstudy. Since "
                    f"then, {revision.reason}. Old and new rows must not mix: give this run a folder of its "
                    "own with out=FOLDER, or start afresh with overwrite=true. The stored run still opens."
                )
            left.discard(group)
    return sorted(left)


def _may_show(revision: Revision, group: Group, stop: int, store: Store) -> bool:
    return revision.shows_in is None or any(map(revision.shows_in, _troubled_rows(group, stop, store)))


def _troubled_rows(group: Group, stop: int, store: Store) -> Iterator[pa.Table]:
    """The group's rows before `stop` that have an error or a warning, some at a time."""
    for start in range(0, stop, _ROWS_AT_ONCE):
        wanted = keys(store.index.numbers([group]), start, start + _ROWS_AT_ONCE)
        notes = store.read(wanted, ["error", "warning"])
        troubled = pc.or_(notes["error"].is_valid(), notes["warning"].is_valid())
        if pc.any(troubled).as_py():
            yield store.read(wanted).filter(troubled)
