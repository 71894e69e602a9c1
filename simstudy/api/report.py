"""Reporting a run as the user asks, whether it is finished or not."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from simstudy.errors import InputError, checked_keywords, unknown
from simstudy.reporting.page import FORMATS, write_report
from simstudy.reporting.selection import Choices
from simstudy.summary.run import Run
from simstudy.summary.summarise import so_far, summarise

Names = str | Sequence[str]
Format = Literal["pdf", "svg", "png", "csv", "tsv", "parquet", "xlsx", "md", "tex"]


@checked_keywords
def report(
    run: str | os.PathLike[str],
    *,
    formats: Format | Sequence[Format] = (),
    where: Mapping[str, Any] | None = None,
    measures: Names = (),
    average_over: Names = (),
    rows: Names = (),
    columns: Names = (),
    x: str | None = None,
    facet: Names = (),
    to: str | os.PathLike[str] | None = None,
) -> Path:
    """Write a run's report, and return the page's path. An unfinished run's is marked as such.

    Args:
        run: The run, or its folder.
        formats: Also save each figure as `pdf`, `svg` or `png`, and each table as `csv`, `md` or `tex`.
        where: Keep only these levels, such as `{"n": 12, "method": ["wald", "pooled"]}`.
        measures: Keep only these measures, and set them side by side in one table.
        average_over: Average every measure over these axes.
        rows, columns: The axes down and across that table. `measure` counts as an axis.
        x: The axis to draw curves along. By default it is the numeric one with most levels.
        facet: The axes that make the panels. The other axes then tell the curves apart.
        to: The folder for what is saved: `RUN/export` by default, or a folder in it named after `where`.

    >>> import simstudy
    >>> run = simstudy.run("quick", replicates=20, report=False, progress=False)
    >>> page = report(run, measures="power", rows="N", formats="md", to="paper")
    >>> sorted(path.name for path in page.parent.iterdir())
    ['captions.md', 'power-table.md', 'report.html', 'table.md']
    """
    formats = [formats] if isinstance(formats, str) else formats
    asked = {"measures": measures, "average_over": average_over, "rows": rows, "columns": columns}
    opened, choices = checked(run, formats, where=where or {}, x=x, facet=facet, **asked)
    return write_report(opened, choices, formats, Path(to) if to else None)


def checked(run: str | os.PathLike[str], formats: Sequence[str], **asked: Any) -> tuple[Run, Choices]:
    """Open the run, and check the options of `report` against it."""
    for name in formats:
        if name not in FORMATS:
            raise unknown("format", name, FORMATS)
    opened = run if isinstance(run, Run) else Run(Path(run))
    opened = opened if opened.finished else _Unfinished(opened.path)
    return opened, Choices.checked(opened, **asked)


class _Unfinished(Run):
    """A run whose summary is worked out from the rows stored so far. That needs its study's measures."""

    @property
    def finished(self) -> bool:
        return False

    @cached_property
    def summary(self) -> pd.DataFrame:
        from simstudy.api.preparing import prepare  # a finished run's report need not wait for it

        folder = self.folder
        try:
            design, _ = prepare(self.path, (), {})
        except InputError as error:
            raise InputError(f"{self.path} is unfinished, so its report needs its study: {error}") from None
        store = folder.store()
        store.require_sound()
        groups = so_far(store, folder.groups())
        if not groups["replicates"].to_numpy().any():
            raise InputError(f"{self.path} has no rows yet. Run it with: simstudy run {self.path}")
        return summarise(store, groups, design.study.measures)
