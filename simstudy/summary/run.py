"""A stored run, as Python sees it."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.store import provenance
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.schema import with_counts
from simstudy.engine.store.store import Store
from simstudy.errors import InputError
from simstudy.summary.loading import matching, rows_of
from simstudy.summary.summarise import so_far, stored_defaults
from simstudy.summary.summary_file import read_summary
from simstudy.summary.troubles import troubles

log = logging.getLogger("simstudy")


@dataclass(frozen=True)
class Run:
    """The run in a folder. `computed` counts the rows that the call which returned it had to simulate."""

    path: Path
    computed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str | None:
        """The findings and figures, for a notebook. An unfinished run has none."""
        from simstudy.reporting.notebook import as_html

        return as_html(self) if self.finished else None

    @cached_property
    def folder(self) -> Folder:
        return Folder.open(self.path)

    @property
    def axes(self) -> list[str]:
        """The design columns on which the data depend."""
        return list(self.folder.manifest["axes"])

    @property
    def methods(self) -> list[str]:
        """The design columns on which only the analysis depends."""
        return list(self.folder.manifest["methods"])

    @cached_property
    def design(self) -> pd.DataFrame:
        """One row for each cell and arm, with the number of `replicates` that it is to have."""
        return self.folder.groups().to_pandas()

    @cached_property
    def measures(self) -> list[dict[str, Any]]:
        """A description of each measure, the main one first."""
        if declared := self.folder.notes()["measures"]:
            return declared
        return [measure.describe() for measure in stored_defaults(self.folder.store())]

    @property
    def trusted_edits(self) -> list[str]:
        """A sentence for each edit of the study after which `trust_edits` let the run go on."""
        return provenance.read(self.path).trusted

    @property
    def finished(self) -> bool:
        """Whether the current design has its summary and all its rows, as `status` would say."""
        return (self.path / "summary.csv").exists() and self.folder.finished()

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The contents of `summary.csv`."""
        manifest = self.folder.manifest
        if not (self.path / "summary.csv").exists():
            raise InputError(f"{self.path} is not finished. Finish it with: simstudy run {self.path}")
        return read_summary(self.path / "summary.csv", manifest["axes"] | manifest["methods"])

    def rows(
        self,
        columns: Sequence[str] | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        cells: Sequence[str] | None = None,
        first: int | None = None,
    ) -> pd.DataFrame:
        """The stored rows of the current design, in its order, as `load` describes them.

        Limit them to some `columns`, the levels in `where`, some `cells` by `cell_id`, or the `first` so many
        replicates.
        """
        design = self.folder.groups().to_pandas().drop(columns=["arm_id", "replicates"])
        chosen = matching(design, where or {}) & (cells is None or design["cell_id"].isin(cells).to_numpy())
        store = self._store()
        if self.folder.summarised() and not store.holds(self.folder.groups()):
            log.warning(f"{self.path} has lost some rows. To compute them again: simstudy run {self.path}")
        return rows_of(store, self._groups(chosen, first), columns)

    def troubles(self, groups: Iterable[int] | None = None) -> pd.DataFrame:
        """The commonest errors and warnings, of the whole design or of these rows of `design`.

        Each has its `kind`, `message`, number of `rows`, and the `group` and `replicate` of its first.
        """
        store = self._store()
        return troubles(store, so_far(store, self._groups(slice(None) if groups is None else list(groups))))

    def _store(self) -> Store:
        store = self.folder.store()
        store.require_sound()
        return store

    def _groups(self, chosen: Any, first: int | None = None) -> pa.Table:
        """The design, with no replicates outside the `chosen` rows, and at most `first` in them."""
        table = self.folder.groups()
        counts = np.zeros(len(table), np.int64)
        counts[chosen] = table["replicates"].to_numpy()[chosen].clip(0, first)
        return with_counts(table.drop_columns("replicates"), counts)


def load(
    run: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Read a run's rows: one for each cell, arm and replicate of its current design.

    If results have parameters, a replicate has one row for each `parameter`, and its other results repeat.
    With over a million rows, labels, `error` and `warning` are categoricals. Rows that cannot fit in memory
    are refused.

    Args:
        run: The run's folder.
        columns: The columns to read. The default is all.
        where: A level, or a list of levels, for any axes.
        settings: The same as keywords, such as `N=100, method=["wald", "exact"]`.

    >>> import tempfile, types, simstudy
    >>> study = types.SimpleNamespace(generate=lambda rng: rng.random(2), analyse=lambda x: {"x": x})
    >>> with tempfile.TemporaryDirectory() as out:
    ...     simstudy.load(simstudy.run(study, out=out, replicates=5, report=False), ["replicate", "x"]).shape
    (10, 3)
    """
    return Run(Path(run)).rows(columns, where={**(where or {}), **settings})
