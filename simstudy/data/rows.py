"""Observations: the rows of a table's variables, as floats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from simstudy.data.codebook import codebook
from simstudy.data.codes import blanked, require_no_codes
from simstudy.data.frames import as_floats, as_frame, has_labels, is_array, row_labels
from simstudy.data.ids import counters, named_ids
from simstudy.data.matrices import looks_like_matrix
from simstudy.data.names import matches, positions, without
from simstudy.data.sampling import Sampling, sampling_of
from simstudy.data.totals import left_out, require_no_unlabelled_total, summary_rows
from simstudy.errors import InputError, counted, listing, option, unknown


@dataclass(frozen=True)
class Observations:
    """`values` (N, n) are finite, or NaN where incomplete rows were kept. No column is constant.

    `labels` (N,) name the rows kept: by the table's labels, or by their numbers counted from 1. `rows` (N,)
    are their positions in the table, counted from 0. `dropped` counts the rows that were dropped for missing
    values, and `notes` are sentences that tell the user what was left out.

    `weights` (N,) are positive sampling weights with the mean 1, and `clusters` (N,) number the rows'
    clusters from 0. Each is None if the data have none. The file declares `ordinal` to be so.
    """

    names: tuple[str, ...]
    values: np.ndarray
    labels: np.ndarray
    dropped: int
    notes: tuple[str, ...]
    rows: np.ndarray
    weights: np.ndarray | None
    clusters: np.ndarray | None
    ordinal: tuple[str, ...]

    def require_unweighted(self, analysis: str) -> None:
        """Refuse a file that declares weights, in an analysis that cannot use them."""
        if self.weights is not None:
            raise InputError(
                f"the file declares a column of weights, which {analysis} cannot use. To analyse the rows "
                f"unweighted, leave that column out with {option('exclude')}."
            )


class Selection(TypedDict, total=False):
    """The keywords that choose a table's variables and name its codes for missing values."""

    columns: Sequence[str] | None
    exclude: Sequence[str] | None
    na: Any


def observations(
    data: Any,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
    missing: str = "listwise",
    weights: str | None = None,
    cluster: str | None = None,
) -> Observations:
    """Check a DataFrame or array. Columns may be collinear, and may outnumber the rows.

    Args:
        columns: The names, or ranges such as "A1:A5", to analyse. By default, all but row labels and ids.
        exclude: Names or ranges to leave out.
        na: Codes for a missing value, such as `[-99, 999]` or `{"A1:A5": 9}`; or "none".
        missing: "listwise" drops each incomplete row. "keep" drops only the rows without any value.
        weights: The column of sampling weights, or "none". By default, the one that an SPSS file declares.
        cluster: The column that names each row's cluster.

    >>> table = {"id": [1, 2, 3], "a": [2, 4, -99], "b": [1, 5, 3], "age": [31, 27, 40]}
    >>> seen = observations(table, exclude=["age"], na=[-99])
    >>> seen.names, seen.values.tolist()
    (('a', 'b'), [[2.0, 1.0], [4.0, 5.0]])
    """
    if missing not in ("listwise", "keep"):
        raise unknown("missing", missing, ["listwise", "keep"])
    table, notes = table_of_rows(data, na)
    sampling = sampling_of(table, weights, cluster, exclude)
    chosen, unused = variables(table, columns, exclude, sampling.columns)
    unnamed = chosen.shape[1] if columns is None and not is_array(data) else 0
    notes = unused + notes + codebook(table).nominal_notes(chosen, named=columns is not None)
    return checked_rows(chosen, table, notes, na, unnamed, sampling, keep_incomplete=missing == "keep")


def table_of_rows(data: Any, na: Any) -> tuple[pd.DataFrame, list[str]]:
    """The data as a DataFrame without the codes in `na` or a last row of totals, and notes on such rows."""
    frame = as_frame(data)
    if looks_like_matrix(frame):
        raise InputError(
            "the data look like a covariance or correlation matrix, not observations. Give the observations, "
            f"or the sample size with {option('n_obs')} where a matrix is taken."
        )
    if totals := summary_rows(frame):
        frame = frame.iloc[: -len(totals)]
    return frame if na is None else blanked(frame, na), left_out(totals)


def variables(
    frame: pd.DataFrame,
    columns: Sequence[str] | None,
    exclude: Sequence[str] | None,
    reserved: Sequence[str] = (),
) -> tuple[pd.DataFrame, list[str]]:
    """The columns to analyse, and notes on those that were left out without the user's asking.

    The `reserved` columns hold weights or clusters, and are never variables.
    """
    label, names = frame.index.name, frame.columns.tolist()
    label = None if label is None or str(label) in names else str(label)
    known = names if label is None else [label, *names]
    allowed = set(without(known, exclude)).difference(reserved)
    if columns is None:
        ids = [name for name in named_ids(frame) if name in allowed]
        chosen = [name for name in names if name in allowed and name not in ids]
        notes = [f"Left out {name!r} as an id; name it in {option('columns')} to use it." for name in ids]
        if label in allowed:
            notes.insert(0, f"Column {label!r} labels the rows, and is not analysed.")
        elif label is None and has_labels(frame) and frame.index.dtype.kind not in "iu":
            notes.insert(0, "The row labels are not analysed.")
    else:
        chosen, notes = [known[at] for at in positions(columns, known) if known[at] in allowed], []
        if label and matches(label, chosen):
            frame = frame.assign(**{label: frame.index})
    if not chosen:
        raise InputError(f"no column is left to analyse; name the variables in {option('columns')}")
    place = {name: at for at, name in enumerate(frame.columns.tolist())}  # quicker than pandas' own look-up
    return frame if chosen == list(place) else frame.take([place[name] for name in chosen], axis=1), notes


def checked_rows(
    chosen: pd.DataFrame,
    table: pd.DataFrame,
    notes: list[str],
    na: Any,
    unnamed: int,
    sampling: Sampling,
    *,
    keep_incomplete: bool = False,
) -> Observations:
    """The `chosen` columns of `table` as observations. The user did not name the first `unnamed` of them."""
    labels, names = _labels(table), chosen.columns.tolist()
    values = as_floats(chosen, labels)
    _require_no_counter(values[:, :unnamed], names)
    book = codebook(table)
    values, not_answers = book.without_nonresponse(values, names, na)
    notes = [*notes, *not_answers, *sampling.notes]
    low, high = _extremes(values, names, labels)
    require_no_unlabelled_total(values)
    require_no_codes(values, low, high, names, na)
    rows = _usable_rows(values, names, keep_incomplete)
    if dropped := len(values) - len(rows):
        lost = counted(dropped, "empty row" if keep_incomplete else "incomplete row")
        notes = [*notes, f"Dropped {lost} of {len(values):,}: {listing(labels.delete(rows), 8)}."]
        values = values[rows]
    if not (sampled := sampling.includes(rows)).all():
        notes.append(f"Dropped rows without a weight or cluster: {listing(labels[rows[~sampled]], 8)}.")
        values, rows = values[sampled], rows[sampled]
        _require_rows(len(rows))
    if len(rows) < len(labels):
        low, high = _extremes(values, names, labels)
    _require_variation(low, high, np.array(names, object))
    return Observations(
        names=tuple(names),
        values=values,
        labels=labels.to_numpy()[rows],
        dropped=len(labels) - len(rows),
        notes=tuple(notes),
        rows=rows,
        weights=sampling.weights_of(rows),
        clusters=sampling.clusters_of(rows),
        ordinal=tuple(name for name in names if book.measures.get(name) == "ordinal"),
    )


def _labels(frame: pd.DataFrame) -> pd.Index:
    """The table's own labels, or else an id column that tells all its rows apart, or else row numbers."""
    if not has_labels(frame):
        for name in named_ids(frame):
            if frame[name].is_unique and not frame[name].hasnans:
                return pd.Index(frame[name])
    return row_labels(frame)


def _require_no_counter(values: np.ndarray, names: list[str]) -> None:
    if values.size and (found := counters(values, names)):
        raise InputError(
            f"column {listing(map(repr, found))} counts the rows, so it could be an id or a variable. "
            f"Leave it out with {option('exclude', found[0])}, or name the variables in {option('columns')}, "
            f"where {names[0]}:{names[values.shape[1] - 1]} takes them all."
        )


def _extremes(values: np.ndarray, names: list[str], labels: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value (n,), which must exist and be finite."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isfinite(low).all() and np.isfinite(high).all():
        return low, high
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise InputError(f"column {names[column]!r} has an infinite value in row {labels[row]}")
    empty = listing(repr(names[place]) for place in np.flatnonzero(np.isnan(low)))
    raise InputError(f"no values in {empty}; leave such columns out with {option('exclude')}")


def _require_rows(count: int) -> None:
    if count < 2:
        raise InputError(f"at least 2 rows are needed, but the data have {count}")


def _usable_rows(values: np.ndarray, names: list[str], keep_incomplete: bool) -> np.ndarray:
    _require_rows(len(values))
    if not np.isnan(values.min()):
        return np.arange(len(values))
    absent = np.isnan(values)
    rows = np.flatnonzero(~(absent.all(axis=1) if keep_incomplete else absent.any(axis=1)))
    if len(rows) < 2:
        lacking = absent.sum(axis=0)
        raise InputError(
            f"only {len(rows)} of {len(values):,} rows are complete. Column {names[lacking.argmax()]!r} "
            f"lacks the most values ({lacking.max():,}); leave it out with {option('exclude')}."
        )
    return rows


def _require_variation(low: np.ndarray, high: np.ndarray, names: np.ndarray) -> None:
    size = np.maximum(np.abs(low), np.abs(high))
    if (extreme := (size > 1e100) | ((size < 1e-100) & (size > 0))).any():
        raise InputError(f"rescale {listing(map(repr, names[extreme]))}: sizes must be from 1e-100 to 1e100")
    if (constant := high - low <= 4 * np.finfo(float).eps * size).any():
        named = listing(map(repr, names[constant]))
        subject = f"column {named} is" if constant.sum() == 1 else f"columns {named} are"
        raise InputError(f"{subject} constant; leave such columns out with {option('exclude')}")
