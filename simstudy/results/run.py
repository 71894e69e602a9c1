"""A stored run, as Python sees it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.store.folder import Folder
from simstudy.engine.store.schema import Labeller, Span, group_keys
from simstudy.errors import InputError, unknown
from simstudy.results.declared import stored_defaults
from simstudy.results.summary import read_summary
from simstudy.results.troubles import troubles


@dataclass(frozen=True)
class Run:
    """The run in a folder. `computed` counts the rows that the call which returned it had to simulate."""

    path: Path
    computed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def folder(self) -> Folder:
        return Folder.open(self.path)

    @cached_property
    def design(self) -> pd.DataFrame:
        """One row for each cell and arm, with the number of `replicates` that it is to have."""
        return self.folder.groups().to_pandas()

    @cached_property
    def measures(self) -> list[dict[str, Any]]:
        """A description of each measure, the main one first."""
        declared = self.folder.notes()["measures"]
        return declared or [measure.describe() for measure in stored_defaults(self.folder.store().schema)]

    @property
    def finished(self) -> bool:
        return (self.path / "summary.csv").exists()

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The contents of `summary.csv`."""
        manifest = self.folder.manifest
        if not self.finished:
            raise InputError(f"{self.path} is not finished. Finish it with: simstudy run {self.path}")
        return read_summary(self.path / "summary.csv", manifest["axes"] | manifest["methods"])

    def rows(
        self,
        columns: Sequence[str] | None = None,
        *,
        cells: Sequence[str] | None = None,
        first: int | None = None,
    ) -> pd.DataFrame:
        """The stored rows of the current design, in its order.

        Limit them to some `columns`, some `cells` by `cell_id`, or the `first` so many replicates.
        """
        store, groups = self.folder.store(), self.folder.groups()
        store.require_sound()
        for name in set(columns or ()) - set(store.schema.names):
            raise unknown("column", name, store.schema.names)
        chosen = None if cells is None else set(cells)
        spans = [
            part
            for group, count in zip(group_keys(groups), groups["replicates"].to_pylist(), strict=True)
            if chosen is None or group[0] in chosen
            for part in store.ledger.present(Span(group, 0, min(count, first or count)))
        ]
        results = [
            name for name in (*self.folder.results, "error", "warning") if not columns or name in columns
        ]
        table = Labeller(groups.drop_columns("replicates"))(spans, store.reader(results)(spans))
        schema = pa.schema([store.schema.field(name) for name in columns or store.schema.names])
        return table.select(schema.names).cast(schema).to_pandas()

    def troubles(self, groups: Iterable[int] | None = None) -> pd.DataFrame:
        """The commonest errors and warnings, of the whole design or of these rows of `design`.

        Each has its `kind`, `message`, number of `rows`, and the `group` and `replicate` of its first.
        """
        store, table = self.folder.store(), self.folder.groups()
        store.require_sound()
        counts = np.zeros(len(table), int)
        chosen = slice(None) if groups is None else list(groups)
        counts[chosen] = table["replicates"].to_numpy()[chosen]
        return troubles(store, group_keys(table), counts.tolist())


def load(run: str | os.PathLike[str], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Read a run's rows: one for each cell, arm and replicate of its current design."""
    return Run(Path(run)).rows(columns)
