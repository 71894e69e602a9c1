"""Performance measures of any table of estimates, whatever produced it."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.data.names import matches
from simstudy.data.totals import left_out, summary_rows
from simstudy.errors import InputError, Problems, unknown
from simstudy.results import measures
from simstudy.results.evaluate import WINDOW, Chunk, Columns, Reference, evaluate
from simstudy.results.view import labelled

log = logging.getLogger("simstudy")
_OUTPUT = ("measure", "estimate", "mcse", "lower", "upper", "replicates")


def summarize(
    data: pd.DataFrame,
    *,
    estimate: str,
    true: str | float,
    se: str | None = None,
    by: str | Sequence[str] = (),
    method: str | None = None,
    reference: Any = None,
    replicate: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Bias, MSE, coverage and the rest, with their Monte Carlo errors, laid out as in `summary.csv`.

    A row whose estimate or standard error is missing or infinite counts among the `failures`.

    Args:
        data: One row for each replicate of each group.
        estimate: The column of estimates.
        true: The true value, or its column.
        se: The column of standard errors, if there is one.
        by: The columns that define the groups.
        method: The column that names the methods. It defines groups too.
        reference: The method with which to compare the others, paired by `replicate`.
        replicate: The column that numbers the data sets.
        level: The confidence level of the intervals whose coverage is measured.
    """
    data = _without_totals(_with_labels(data))
    named = partial(_as_spelt, data)
    estimate, true, se, method, replicate = map(named, (estimate, true, se, method, replicate))
    keys = list(
        dict.fromkeys([*map(named, [by] if isinstance(by, str) else by), *([method] if method else [])])
    )
    sources = [name for name in (estimate, se, true) if isinstance(name, str)]
    _check(data, keys, sources, replicate, true)
    if reference is not None and not (method and replicate):
        raise InputError("to compare with a reference, name both the method column and the replicate column")
    values = {name: _numbers(data[name]) for name in sources}
    failed = ~np.all([np.isfinite(values[name]) for name in (estimate, se) if name], axis=0)
    if se and (values[se] < 0).any():
        raise InputError(f"column {se!r} has a negative standard error, {np.nanmin(values[se]):g}")
    if isinstance(true, str) and not np.isfinite(values[true][~failed]).all():
        raise InputError(f"column {true!r} lacks the true value of some estimates")

    group = _codes(data, keys)
    replicates = _replicates(data, keys, group, replicate) if replicate else None
    rows: dict[Reference, np.ndarray] = {(): np.arange(len(data))}
    against = None
    if reference is not None and method and replicates is not None:
        against = {method: reference}
        rows[tuple(against.items())] = _partners(data, keys, method, reference, replicates)
    chosen = measures.estimator(estimate, true, se, reference=against, level=level)
    chosen += [measures.wald_rejection_rate(estimate, se, level=level)] if se else []

    def chunk(taken: np.ndarray) -> Chunk:
        columns: dict[Reference, Columns] = {}
        for which, source in rows.items():
            at = source[taken]
            present = (at >= 0) & ~failed[at] if which else None
            columns[which] = {name: (column[at], present) for name, column in values.items()}
        starts = np.flatnonzero(np.diff(group[taken], prepend=-1))
        return Chunk(group[taken[starts]], np.diff(starts, append=len(taken)), failed[taken], columns)

    def chunks() -> Iterator[Callable[[], Chunk]]:
        return (partial(chunk, order[start : start + WINDOW]) for start in range(0, len(order), WINDOW))

    order = np.argsort(group.astype(np.min_scalar_type(group.max())), kind="stable")
    lines = evaluate(chosen, chunks, group.max() + 1)
    firsts = order[np.searchsorted(group[order], lines.pop("group"))]
    labels = data[keys].iloc[firsts].reset_index(drop=True)
    _warn_of_near_twins(labels)
    return pd.concat([labels, lines], axis=1)


def _warn_of_near_twins(labels: pd.DataFrame) -> None:
    """`mean` and `Mean` may be a slip or two methods, so they stay apart and are pointed out."""
    for name, column in labels.items():
        seen: dict[str, str] = {}
        for label in [each for each in column.unique() if isinstance(each, str)]:
            twin = seen.setdefault(normalize("NFKC", label).casefold().strip(". "), label)
            if twin != label:
                log.warning(f"Column {name!r} has both {twin!r} and {label!r}, which count as two groups.")


def _with_labels(data: Any) -> pd.DataFrame:
    """The table, with a named index as a column like the rest."""
    table = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    return (table.reset_index(named) if named else table).reset_index(drop=True)


def _without_totals(data: pd.DataFrame) -> pd.DataFrame:
    totals = summary_rows(data)
    for note in left_out(totals):
        log.warning(note)
    return data.iloc[: len(data) - len(totals)]


def _as_spelt(data: pd.DataFrame, name: Any) -> Any:
    """A column's name as the table spells it, if it was typed in another letter case."""
    found = matches(name, [str(column) for column in data.columns]) if isinstance(name, str) else []
    return data.columns[found[0]] if len(found) == 1 else name


def _check(data: pd.DataFrame, keys: list[str], sources: list[str], replicate: str | None, true: Any) -> None:
    problems = Problems()
    for name in [*sources, *keys, *([replicate] if replicate else [])]:
        if name not in data.columns:
            problems.add(unknown("column", name, data.columns))
        elif list(data.columns).count(name) > 1:
            problems.add(f"there are several columns named {name!r}")
    for name in set(keys).intersection(_OUTPUT):
        problems.add(f"cannot group by {name!r}, since the result has a column of that name; rename it")
    if replicate in keys:
        problems.add(f"cannot group by {replicate!r}, which numbers the replicates")
    if not isinstance(true, str) and not math.isfinite(true):
        problems.add(f"the true value must be finite, not {true}")
    if data.empty:
        problems.add("the table has no rows")
    problems.raise_any()


def _numbers(column: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce")
    if (text := column[numbers.isna() & column.notna()]).size:
        raise InputError(
            f"column {column.name!r} holds {text.iloc[0]!r} in row {text.index[0] + 1}, not a number"
        )
    if numbers.isna().all():
        raise InputError(f"column {column.name!r} is empty")
    return numbers.to_numpy(float, na_value=np.nan)


def _codes(data: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Number the distinct rows of these columns in sorted order, which no shuffle of the table changes."""
    if not names:
        return np.zeros(len(data), np.int64)
    return data.groupby(names, dropna=False, observed=True).ngroup().to_numpy()


def _replicates(data: pd.DataFrame, keys: list[str], group: np.ndarray, replicate: str) -> np.ndarray:
    """Each row's replicate as a number from 0, which no other row of its group has."""
    codes = pd.factorize(data[replicate])[0]
    if (codes < 0).any():
        raise InputError(f"column {replicate!r} is empty in row {codes.argmin() + 1}")
    repeated = pd.Index(group * len(data) + codes).duplicated()
    if repeated.any():
        which = labelled(data.iloc[[repeated.argmax()]], [replicate, *keys]).iloc[0]
        raise InputError(f"{which} occurs twice. Group by every column that tells its rows apart.")
    return codes


def _partners(
    data: pd.DataFrame, keys: list[str], method: str, reference: Any, replicates: np.ndarray
) -> np.ndarray:
    """For each row, the reference method's row of the same replicate, or -1."""
    levels = {shown(level): level for level in data[method].dropna().unique()}
    if shown(reference) not in levels:
        raise unknown("reference method", reference, levels)
    rows = np.flatnonzero((data[method] == levels[shown(reference)]).to_numpy(bool, na_value=False))
    data_set = _codes(data, [name for name in keys if name != method]) * len(data) + replicates
    found = pd.Index(data_set[rows]).get_indexer(data_set)
    return np.where(found < 0, -1, rows[found])
