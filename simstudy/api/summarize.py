"""Performance measures of any table of estimates, whatever produced it."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.data.codes import blanked
from simstudy.data.names import matches
from simstudy.data.totals import left_out, summary_rows
from simstudy.engine.store.schema import offsets
from simstudy.errors import InputError, Problems, checked_keywords, option, unknown
from simstudy.reporting.labels import labelled
from simstudy.summary import measures
from simstudy.summary.evaluate import FAILURES, NUMBERS, Chunk, chunked, evaluate, taken
from simstudy.summary.measure import Measure, Source

log = logging.getLogger("simstudy")
_OUTPUT = ("measure", *NUMBERS)


@checked_keywords
def summarize(
    data: pd.DataFrame,
    *,
    estimate: str,
    true: str | float,
    se: str | None = None,
    df: str | float | None = None,
    lower: str | None = None,
    upper: str | None = None,
    by: str | Sequence[str] = (),
    parameter: str | None = None,
    method: str | None = None,
    reference: str | float | None = None,
    replicate: str | None = None,
    complete_cases: bool = False,
    level: float = 0.95,
    na: float | str | Sequence[float | str] | None = None,
) -> pd.DataFrame:
    """Bias, MSE, coverage and the rest, with their Monte Carlo errors, laid out as in `summary.csv`.

    A row counts among the `failures` if its estimate or standard error is missing or infinite, or if it
    lacks a limit or its degrees of freedom. But a method that never has a standard error, or an interval,
    only goes without the measures that need one.

    Args:
        data: One row for each replicate of each group.
        estimate: The column of estimates.
        true: The true value, or its column.
        se: The column of standard errors, if there is one.
        df: The degrees of freedom of t intervals, or their column. Without them, intervals are normal.
        lower: The column of the intervals' lower limits, if the table has its own.
        upper: The column of their upper limits.
        by: The columns that define the groups.
        parameter: The column that names the parameters. It defines groups too, and is called `parameter`.
        method: The column that names the methods. It defines groups too.
        reference: The method with which to compare the others, paired by `replicate`.
        replicate: The column that numbers the data sets.
        complete_cases: Whether to use only the replicates in which every method succeeded.
        level: The confidence level of the intervals whose coverage is measured.
        na: Codes that stand for a missing value, such as -99, in any column but those of the groups.

    >>> data = pd.DataFrame({"method": ["a", "a", "b", "b"], "b": [0.5, 1.5, 1.0, 2.0]})
    >>> summarize(data, estimate="b", true=1, by="method").query("measure == 'bias'")["estimate"].tolist()
    [0.0, 0.5]
    """
    data = _without_totals(_with_labels(data))
    named = partial(_as_spelt, data)
    estimate, true, se, df, lower, upper = map(named, (estimate, true, se, df, lower, upper))
    parameter, method, replicate = map(named, (parameter, method, replicate))
    keys = [*map(named, [by] if isinstance(by, str) else by), method, parameter]
    keys = [name for name in dict.fromkeys(keys) if name is not None]
    sources = [name for name in (estimate, true, se, df, lower, upper) if isinstance(name, str)]
    _check(data, keys, sources, replicate, true, df)
    data = _without_units(data, keys, sources)
    if (reference is not None or complete_cases) and not (method and replicate):
        purpose = "keep the complete cases" if reference is None else "compare with a reference"
        raise InputError(f"to {purpose}, name both {option('method')} and {option('replicate')}")
    against = {method: reference} if method and reference is not None else None
    chosen = _measures(estimate, true, se, df, lower, upper, against, level)

    numbers = data if na is None else blanked(data, na)
    values = {name: _numbers(numbers[name]) for name in sources}
    failed = ~np.isfinite(values[estimate])
    of_method = _codes(data, [method] if method else keys)
    for name in [name for name in (se, df, lower, upper) if isinstance(name, str)]:
        lacking = ~np.isfinite(values[name]) if name == se else np.isnan(values[name])
        failed |= lacking & (np.bincount(of_method, ~np.isnan(values[name])) > 0)[of_method]
    _check_values(values, failed, true, se, df, lower, upper)
    absent = {name: np.isnan(column) for name, column in values.items()}
    columns = {name: (values[name], ~gaps if gaps.any() else None) for name, gaps in absent.items()}

    group, partners, complete = _codes(data, keys), {}, None
    replicates = _replicates(data, keys, group, replicate) if replicate else None
    if method and replicates is not None and (against or complete_cases):
        setting = _codes(data, [name for name in keys if name != method])
        data_set = pd.factorize(setting * len(data) + replicates)[0]
        if against:
            partners[tuple(against.items())] = _partners(data[method], reference, data_set, failed)
        if complete_cases:
            methods = np.bincount(setting[np.unique(group, return_index=True)[1]])
            complete = np.bincount(data_set, ~failed)[data_set] == methods[setting]
            chosen = [replace(measure, complete=True) for measure in chosen]

    parts = list(chunked(group))
    chunks = []
    for groups, lengths, rows in parts:
        paired = {which: taken(columns, at[rows], at[rows] >= 0) for which, at in partners.items()}
        kept = None if complete is None else complete[rows]
        both = {(): taken(columns, rows), **paired}
        chunks.append(Chunk(np.arange(groups.start, groups.stop), lengths, failed[rows], both, complete=kept))

    firsts = np.concatenate([rows[offsets(lengths)] for _, lengths, rows in parts])
    lines = pd.DataFrame(evaluate([*chosen, FAILURES], [lambda: chunks]))
    labels = data[keys].iloc[firsts[lines["group"]]].reset_index(drop=True)
    _warn_of_near_twins(labels)
    if parameter and "parameter" not in keys:
        labels = labels.rename(columns={parameter: "parameter"})
    return pd.concat([labels, lines[list(_OUTPUT)]], axis=1)


def _measures(
    estimate: str, true: Source, se: Any, df: Any, lower: Any, upper: Any, against: Any, level: float
) -> list[Measure]:
    """An estimator's measures, then its median bias, and the width and power of its intervals."""
    problems = Problems()
    problems.real("level", level, 0, 1, closed=False)
    problems.raise_any()
    chosen = measures.estimator(
        estimate, true, se, df=df, lower=lower, upper=upper, reference=against, level=level
    )
    if lower:
        chosen += [measures.interval_rejection_rate(lower, upper)]
    elif se:
        chosen += [measures.wald_rejection_rate(estimate, se, level=level, df=df)]
        chosen += [measures.wald_interval_width(se, level=level, df=df)]
    return [*chosen, measures.median_bias(estimate, true)]


def _check_values(
    values: dict[str, np.ndarray], failed: np.ndarray, true: Any, se: Any, df: Any, lower: Any, upper: Any
) -> None:
    if se and (values[se] < 0).any():
        raise InputError(f"column {se!r} has a negative standard error, {np.nanmin(values[se]):g}")
    if isinstance(true, str) and not np.isfinite(values[true][~failed]).all():
        raise InputError(f"column {true!r} lacks the true value of some estimates")
    if isinstance(df, str) and (values[df][~failed] <= 0).any():
        raise InputError(
            f"column {df!r} has {np.nanmin(values[df]):g} degrees of freedom; they must be above 0"
        )
    if lower and (crossed := values[lower] > values[upper]).any():
        raise InputError(f"column {lower!r} is above column {upper!r} in row {crossed.argmax() + 1}")


def _warn_of_near_twins(labels: pd.DataFrame) -> None:
    """Point out labels such as `mean` and `Mean`, or `1` and `1.0`, which may be a slip or two groups."""
    for name, column in labels.items():
        seen: dict[str, str] = {}
        for label in [each for each in column.unique() if isinstance(each, str)]:
            twin = seen.setdefault(
                re.sub(r"\.0*$", "", normalize("NFKC", label).casefold().strip(". ")), label
            )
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


def _without_units(data: pd.DataFrame, keys: list[str], sources: list[str]) -> pd.DataFrame:
    """Leave out a row of units under the header.

    That is a first row with no number to summarise, and no label of a group that any other row has. A
    replicate that failed has such a label.
    """
    first, rest = data.iloc[0], data.iloc[1:]
    has_number = pd.to_numeric(first[sources], errors="coerce").notna().any()
    if has_number or not keys or rest.empty or any(rest[name].isin([first[name]]).any() for name in keys):
        return data
    log.warning("Left out the first row, which has no estimate and belongs to no group: it may hold units.")
    return rest


def _as_spelt(data: pd.DataFrame, name: Any) -> Any:
    """A column's name as the table spells it, if it was typed in another letter case."""
    found = matches(name, [str(column) for column in data.columns]) if isinstance(name, str) else []
    return data.columns[found[0]] if len(found) == 1 else name


def _check(
    data: pd.DataFrame, keys: list[str], sources: list[str], replicate: str | None, true: Any, df: Any
) -> None:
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
    if not isinstance(df, str | None):
        problems.real("df", df, 0, closed=False)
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
        raise InputError(f"column {replicate!r} is empty in row {data.index[codes.argmin()] + 1}")
    pairs = group * len(data) + codes
    if not np.diff(np.sort(pairs)).all():
        repeated = pd.Index(pairs).duplicated()
        which = labelled(data.iloc[[repeated.argmax()]], [replicate, *keys]).iloc[0]
        raise InputError(f"{which} occurs twice. Group by every column that tells its rows apart.")
    return codes


def _partners(methods: pd.Series, reference: Any, data_set: np.ndarray, failed: np.ndarray) -> np.ndarray:
    """For each row, the reference method's row of the same data set, or -1 if it is absent or failed."""
    levels = {shown(level): level for level in methods.dropna().unique()}
    if shown(reference) not in levels:
        raise unknown("reference method", reference, levels)
    rows = np.flatnonzero((methods == levels[shown(reference)]).to_numpy(bool, na_value=False) & ~failed)
    found = np.full(data_set.max() + 1, -1)
    found[data_set[rows]] = rows
    return found[data_set]
