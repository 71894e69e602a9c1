"""How far a run has got, from its folder alone."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.design.axes import config_name
from simstudy.engine.execute import slurm
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.index import Keys, keys
from simstudy.engine.store.schema import offsets
from simstudy.engine.store.store import Store
from simstudy.summary.evaluate import packed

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
        queued_tasks, queued_rows: The tasks waiting or running on Slurm, and the missing rows that they have.
    """

    path: Path
    groups: pd.DataFrame
    unusable: dict[Path, str]
    summarised: bool
    precision: float | None
    queued_tasks: int = 0
    queued_rows: int = 0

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
    folder, queued = Folder.open(Path(run)), slurm.Queued()
    with suppress(slurm.QueueUnknown):
        queued = slurm.queued_tasks(folder.path)  # before the store: a task stores its rows, then leaves
    return take_stock(folder, folder.store(), queued)


def take_stock(folder: Folder, store: Store, queued: slurm.Queued | None = None) -> Status:
    """The status of an open run. This verifies every file."""
    store.verify()
    table, progress, saved = folder.groups(), folder.progress(), store.saved()
    numbers, targets = saved.numbers(table), table["replicates"].to_numpy()
    first_rounds = np.array([progress["first_rounds"][cell_id] for cell_id in table["cell_id"].to_pylist()])
    stopped = saved.all_failed(keys(numbers, 0, first_rounds))
    targets = np.where(stopped, np.minimum(targets, first_rounds), targets)
    wanted = keys(numbers, 0, targets)
    missing = saved.count_missing(wanted)
    failed, first_failed, errors = _failures(store, wanted)
    uncommitted_failures = saved.counts(table)[1] - store.index.counts(table)[1]
    counts: dict[str, Any] = {
        "replicates": targets,
        "done": targets - missing,
        "missing": missing,
        "failed": failed + uncommitted_failures,
        "given_up": stopped,
        "first_failed": pd.array(first_failed, "Int64"),
        "error": errors,
    }
    groups = table.to_pandas().assign(**counts)
    state = Status(folder.path, groups, store.unusable, folder.summarised(), progress["precision"])
    if not queued:
        return state
    unclaimed = slurm.queued_index(queued, saved).count_missing(wanted)
    return replace(state, queued_tasks=len(queued), queued_rows=int((missing - unclaimed).sum()))


def _failures(store: Store, wanted: Keys) -> tuple[np.ndarray, list[int | None], list[str | None]]:
    """For each range, its number of failures, and the replicate and error of the first."""
    selection, group, first = store.locate(wanted, failures_only=True)
    counts = np.zeros(len(wanted[0]), np.int64)
    replicates: list[int | None] = [None] * len(counts)
    errors: list[str | None] = [None] * len(counts)
    for start, stop in packed(np.arange(len(group)), selection.length, _READ_ROWS):
        column = selection.part(start, stop).read(pa.schema({"error": pa.string()}))["error"]
        rows, begins = np.flatnonzero(column.is_valid().to_numpy()), offsets(selection.length[start:stop])
        part = begins.searchsorted(rows, "right") - 1
        for its, at, count in zip(
            *np.unique(group[start + part], return_index=True, return_counts=True), strict=True
        ):
            if not counts[its]:
                replicates[its] = int(first[start + part[at]] + rows[at] - begins[part[at]])
                errors[its] = column[rows[at]].as_py()
            counts[its] += count
    return counts, replicates, errors


def never_succeeded(state: Status) -> str:
    """Say which arms were given up or have failed in all their replicates, and why. Empty if none has."""
    groups, messages = state.groups, []
    given_up = groups["given_up"]
    all_failed = ~given_up & (groups["failed"] == groups["replicates"])
    for title, chosen in (
        ("Gave up on {} combinations of cell and method, whose first replicates all failed:", given_up),
        ("Every replicate failed in {} combinations of cell and method:", all_failed),
    ):
        if chosen.any():
            count = f"{chosen.sum():,} of {len(groups):,}"
            messages.append(by_error(state, groups[chosen], title.format(count)))
    return "\n\n".join(messages)


def by_error(state: Status, failing: pd.DataFrame, title: str) -> str:
    """List some groups under their first errors, the commonest first."""
    lines, errors = [title], failing["error"].fillna("(not yet in the store)")
    for error, count in errors.value_counts().head(_MOST_SHOWN).items():
        shown = failing[errors == error].head(3)
        lines.append(f"  {error}")
        for name, failed, done in zip(state.describe(shown), shown["failed"], shown["done"], strict=True):
            _, _, settings = name.partition(" ")
            lines.append(f"    {failed:,} of {done:,} failed" + (f" at {settings}" if settings else ""))
        if count > len(shown):
            lines.append(f"    and {count - len(shown):,} more")
    if (others := errors.nunique() - _MOST_SHOWN) > 0:
        lines.append(f"  and {others:,} other errors")
    command = f"simstudy replay {shlex.quote(str(state.path))} {failing['cell_id'].iloc[0]}"
    return "\n".join([*lines, f"For a traceback: {command}"])
