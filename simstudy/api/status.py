"""How far a run has got, from its folder alone."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from simstudy.engine.design.axes import config_name
from simstudy.engine.store import batches
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.ledger import Ledger
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Batch, Group, Span, group_keys

_COUNTS = ["replicates", "done", "missing", "failed", "given_up", "first_failed", "error"]
_READ_ROWS = 500_000
_MOST_SHOWN = 5


@dataclass(frozen=True)
class Status:
    """The state of a run's current design. Failed rows count as done.

    Attributes:
        groups: For each cell and arm, its design columns, then `replicates`, `done`, `missing`, `failed`,
            whether it was `given_up`, and the replicate that `first_failed` with its `error`.
        unusable: Files that the next run will set aside, each with the reason.
        precision: If set, then until the run is finished `replicates` and `missing` are upper bounds.
    """

    path: Path
    groups: pd.DataFrame
    unusable: dict[Path, str]
    summarised: bool
    precision: float | None

    @property
    def rows(self) -> int:
        return int(self.groups["replicates"].sum())

    @property
    def done(self) -> int:
        return int(self.groups["done"].sum())

    @property
    def missing(self) -> int:
        return int(self.groups["missing"].sum())

    @property
    def failed(self) -> int:
        return int(self.groups["failed"].sum())

    @property
    def finished(self) -> bool:
        return self.summarised and not self.missing

    def describe(self, chosen: pd.DataFrame) -> list[str]:
        """Name each of some groups by its `cell_id` and the settings that vary in the design."""
        settings = self.groups.columns.drop(["cell_id", "arm_id", *_COUNTS])
        varying = [name for name in settings if self.groups[name].nunique(dropna=False) > 1]
        return [
            " ".join([row["cell_id"], *(f"{config_name(n)}={row[n]}" for n in varying if pd.notna(row[n]))])
            for row in chosen.to_dict("records")
        ]


def status(run: str | os.PathLike[str]) -> Status:
    """Count the done, missing and failed rows of a run, which may be under way. Nothing is written.

    >>> import simstudy, tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     state = status(simstudy.run("quick", replicates=10, out=out, report=False, progress=False))
    >>> state.finished, state.done, state.missing, state.failed
    (True, 360, 0, 0)
    """
    folder = Folder.open(Path(run))
    return take_stock(folder, folder.store())


def take_stock(folder: Folder, store: Store) -> Status:
    """The status of an open run. This scans the store."""
    table, progress, tally = folder.groups(), folder.progress(), store.tally()
    unusable = store.scan(verify=True)
    keys, targets = group_keys(table), table["replicates"].to_numpy()
    first_rounds = np.array([progress["first_rounds"][cell_id] for cell_id, _ in keys])
    stopped = np.array([tally.all_failed(Span(g, 0, n)) for g, n in zip(keys, first_rounds, strict=True)])
    targets = np.where(stopped, np.minimum(targets, first_rounds), targets)
    spans = [Span(group, 0, target) for group, target in zip(keys, targets.tolist(), strict=True)]
    missing = np.array([sum(gap.stop - gap.start for gap in tally.missing(span)) for span in spans])
    failed, firsts = _failures(store, tally, spans)
    counts: dict[str, Any] = {
        "replicates": targets,
        "done": targets - missing,
        "missing": missing,
        "failed": [failed[group] for group in keys],
        "given_up": stopped,
        "first_failed": pd.array([firsts[g][0] if g in firsts else None for g in keys], "Int64"),
        "error": [firsts[g][1] if g in firsts else None for g in keys],
    }
    groups = table.to_pandas().assign(**counts)
    return Status(folder.path, groups, unusable, folder.summarised(), progress["precision"])


def _failures(
    store: Store, tally: Ledger, spans: list[Span]
) -> tuple[dict[Group, int], dict[Group, tuple[int, str]]]:
    """Each group's count of failures, and its first stored one. Checkpoints add to the count alone."""
    counts, firsts = {}, {}
    for span in spans:
        saved, stored = (
            sum(e.failed for e in each.entries.get(span.group, ())) for each in (tally, store.ledger)
        )
        counts[span.group] = max(saved - stored, 0)
    for batch in _errors(store, spans):
        errors, row = batch.table["error"].combine_chunks(), 0
        for span, count in zip(batch.spans, batches.failures(batch), strict=True):
            counts[span.group] += count
            if count and span.group not in firsts:
                offset = pc.index(errors.slice(row, span.stop - span.start).is_valid(), True).as_py()
                firsts[span.group] = span.start + offset, errors[row + offset].as_py()
            row += span.stop - span.start
    return counts, firsts


def _errors(store: Store, spans: list[Span]) -> Iterator[Batch]:
    """The `error` column of the entries that have any, a bounded number of rows at a time."""
    read, chunk, rows = store.reader(["error"]), [], 0
    for span in spans:
        for entry in store.ledger.within(span):
            if entry.failed:
                chunk.append(Span(span.group, entry.start, min(entry.stop, span.stop)))
                rows += entry.stop - entry.start
            if rows > _READ_ROWS:
                yield Batch(chunk, read(chunk))
                chunk, rows = [], 0
    if chunk:
        yield Batch(chunk, read(chunk))


def never_succeeded(state: Status) -> str:
    """Say which arms were given up or have failed in all their replicates, and why. Empty if none has."""
    groups, messages = state.groups, []
    too_few_to_give_up = ~groups["given_up"] & (groups["failed"] == groups["replicates"])
    titles = {
        "Gave up on {} combinations of cell and method, whose first replicates all failed:": groups[
            "given_up"
        ],
        "Every replicate failed in {} combinations of cell and method:": too_few_to_give_up,
    }
    for title, chosen in titles.items():
        if chosen.any():
            messages.append(
                by_error(state, groups[chosen], title.format(f"{chosen.sum():,} of {len(groups):,}"))
            )
    return "\n\n".join(messages)


def by_error(state: Status, failing: pd.DataFrame, title: str) -> str:
    """List some groups under their first errors, the commonest first."""
    lines, errors = [title], failing["error"].fillna("(not yet in the store)")
    for error, count in errors.value_counts().head(_MOST_SHOWN).items():
        shown = failing[errors == error].head(3)
        lines.append(f"  {error}")
        for name, failed, done in zip(state.describe(shown), shown["failed"], shown["done"], strict=True):
            lines.append(f"    {name}: {failed:,} of {done:,} failed")
        lines += [f"    and {count - len(shown):,} more"] * (count > len(shown))
    if (others := errors.nunique() - _MOST_SHOWN) > 0:
        lines.append(f"  and {others:,} other errors")
    command = f"simstudy replay {shlex.quote(str(state.path))} {failing['cell_id'].iloc[0]}"
    return "\n".join([*lines, f"For a traceback: {command}"])
