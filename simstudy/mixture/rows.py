"""The user's table as a fit needs it: its rows and, for a chain, the sequences that they form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data import Selection, observations, position
from simstudy.data.codes import blanked, require_no_codes
from simstudy.data.frames import as_floats, as_frame, is_array, row_labels
from simstudy.data.names import matches
from simstudy.errors import InputError, counted, listing, option, unknown
from simstudy.mixture.coordinates import Coordinates


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows to fit or to classify. The first five attributes are as in `Observations`.

    Attributes:
        na: The codes for a missing value, which hold for new rows too.
        listwise: Whether incomplete rows are dropped, which holds for new rows too.
        others: The columns that are not analysed, such as each row's sequence and time, by name.
        steps: Each row's place once the sequences are laid end to end. A dropped row keeps its place.
        opens: For each such place, whether a sequence begins there. None without a chain.
    """

    names: tuple[str, ...]
    values: np.ndarray
    labels: np.ndarray
    rows: np.ndarray
    notes: tuple[str, ...]
    na: Any = None
    listwise: bool = False
    label_name: str = "row"
    others: Mapping[str, np.ndarray] = field(default_factory=dict)
    steps: np.ndarray | slice = field(default_factory=lambda: slice(None))
    opens: np.ndarray | None = None

    @property
    def markov(self) -> bool:
        return self.opens is not None

    @cached_property
    def sphering(self) -> Coordinates:
        return Coordinates.sphering(self.values, self.names)

    def in_sequence(self, values: np.ndarray) -> np.ndarray:
        """Put values (N, p) in their places, with NaN where nothing was observed."""
        if self.opens is None:
            return values
        placed = np.full((len(self.opens), values.shape[1]), np.nan)
        placed[self.steps] = values
        return placed

    def to_frame(self, added: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """The table with more columns. A name that is taken gains an underscore, so that nothing is lost."""
        columns = {**self.others, **dict(zip(self.names, self.values.T, strict=True))}

        def free(name: str) -> str:
            return free(f"{name}_") if name in columns else name

        if self.label_name == "row" or self.label_name not in columns:
            columns = {free(self.label_name): self.labels} | columns
        return pd.DataFrame(columns | {free(name): column for name, column in added.items()})


def for_fitting(
    data: Any, selection: Selection, missing: str, markov: bool, sequence: Any, time: Any
) -> Rows:
    """The rows to fit. The columns that give each row's sequence and time are not analysed."""
    if missing not in ("auto", "listwise"):
        raise unknown("missing", missing, ["auto", "listwise"])
    frame, columns = as_frame(data), selection.get("columns")
    keys = _keys(frame, sequence, time)
    order, opens = _sequences(len(frame), keys)
    named = [str(key.name) for key in keys.values()]
    for name in named:
        if columns is not None and matches(name, [columns] if isinstance(columns, str) else columns):
            raise InputError(f"column {name!r} arranges the rows, so it cannot be analysed as well")
    excluded = selection.get("exclude")
    exclude = [excluded] if isinstance(excluded, str) else [] if excluded is None else list(excluded)
    clocks = []
    if markov and columns is None and not is_array(data):
        clocks = _counters(frame, named, order, opens)
    notes = [
        f"Left out {name!r}, which counts time; name it in {option('columns')} to use it."
        for name in clocks
        if not matches(name, exclude)
    ]
    exclude += [name for name in (*named, *clocks) if name in frame]
    listwise, na = missing == "listwise", selection.get("na")
    found = observations(
        data, columns=columns, exclude=exclude, na=na, missing="listwise" if listwise else "keep"
    )
    found.require_unweighted("a mixture")
    notes += found.notes
    if incomplete := int(np.isnan(found.values).any(axis=1).sum()):
        notes.append(f"Used {counted(incomplete, 'incomplete row')}, taking values to be missing at random.")
    table = Rows(found.names, found.values, found.labels, found.rows, tuple(notes), na, listwise)
    return _arranged(table, frame, keys, order, opens if markov else None)


def for_classifying(data: Any, fitted: Rows, sequence: Any, time: Any) -> Rows:
    """New rows: a DataFrame's columns are found by name, an array's by position. One row is enough."""
    names, na, markov = fitted.names, fitted.na, fitted.markov
    if not isinstance(data, pd.DataFrame | dict):
        if np.shape(data) == (len(names),):
            data = data.to_frame().T.infer_objects() if isinstance(data, pd.Series) else [data]
        if not isinstance(data, pd.DataFrame) and (data := as_frame(data)).shape[1] == len(names):
            data.columns = list(names)
    frame = blanked(as_frame(data), na)
    labels, keys = row_labels(frame), _keys(frame, sequence, time)
    values = as_floats(pd.concat([_column(frame, name) for name in names], axis=1), labels)
    require_no_codes(values, np.fmin.reduce(values), np.fmax.reduce(values), names, na)
    finite = np.isfinite(values)
    keep = finite.all(axis=1) if fitted.listwise else finite.any(axis=1) & ~np.isinf(values).any(axis=1)
    if not keep.any():
        raise InputError(f"none of the new rows {'is complete' if fitted.listwise else 'has finite values'}")
    notes: tuple[str, ...] = ()
    if not keep.all():
        notes = (f"Left out new rows that lack a finite value: {listing(labels[~keep], 8)}.",)
    table = Rows(names, values[keep], labels.to_numpy()[keep], np.flatnonzero(keep), notes)
    order, opens = _sequences(len(frame), keys)
    return _arranged(table, frame, keys, order, opens if markov else None)


def _arranged(
    table: Rows, frame: pd.DataFrame, keys: dict[str, pd.Series], order: np.ndarray, opens: np.ndarray | None
) -> Rows:
    unused = [column for name, column in frame.items() if not matches(name, table.names)]
    others = {str(column.name): column.to_numpy()[table.rows] for column in (*keys.values(), *unused)}
    steps = table.steps if opens is None else np.argsort(order)[table.rows]
    return replace(table, label_name=str(frame.index.name or "row"), others=others, steps=steps, opens=opens)


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column, or a level of the index, by name."""
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    place = position(name, [*frame.columns, *map(str, levels)]) - frame.shape[1]
    if place < 0:
        return frame.iloc[:, place]
    return frame.index.get_level_values(levels[place]).to_series(index=frame.index)


def _keys(frame: pd.DataFrame, sequence: Any, time: Any) -> dict[str, pd.Series]:
    """Each of the two is None, a column's name, or one value for each row."""
    keys = {}
    for role, given in (("sequence", sequence), ("time", time)):
        if given is None:
            continue
        if not isinstance(given, str) and np.shape(given) != (len(frame),):
            raise InputError(
                f"{role} must be a column's name, or have one value for each of {len(frame):,} rows"
            )
        key = _column(frame, given) if isinstance(given, str) else pd.Series(given)
        keys[role] = key = key if isinstance(key.name, str) else key.rename(role)
        if (absent := key.isna().to_numpy()).any():
            raise InputError(f"{key.name!r} has no value in row {listing(row_labels(frame)[absent], 8)}")
    return keys


def _sequences(n: int, keys: dict[str, pd.Series]) -> tuple[np.ndarray, np.ndarray]:
    """The order that lays the sequences end to end, each in time order, and where in it each one opens."""
    if not keys:
        return np.arange(n), np.arange(n) == 0
    groups = pd.factorize(keys["sequence"])[0] if "sequence" in keys else np.zeros(n, int)
    times = _ranks(keys["time"]) if "time" in keys else np.arange(n)
    order = np.lexsort((times, groups))
    opens = np.diff(groups[order], prepend=-1) != 0
    repeats = order[~opens & (np.diff(times[order], prepend=-1) == 0)]
    if len(repeats):
        advice = "" if "sequence" in keys else f" For a panel, name its units with {option('sequence')}."
        time = keys["time"]
        raise InputError(f"{time.name!r} is {time.iloc[repeats[0]]} twice within one sequence.{advice}")
    return order, opens


def _ranks(times: pd.Series) -> np.ndarray:
    """Text is put in order only where that of the alphabet is that of time, as in 2024-03-31 or 2024Q1."""
    ranks, distinct = pd.factorize(times, sort=True)
    if pd.api.types.infer_dtype(distinct) in ("string", "mixed", "mixed-integer"):
        text = pd.Series(distinct.astype(str))
        if not text.str.match(r"\d{4}").all() or text.str.replace(r"\d", "0", regex=True).nunique() > 1:
            raise InputError(
                f"cannot tell the order of the times in {times.name!r}, such as {text.iloc[-1]!r}. "
                "Write them as numbers, or alike with the year first (2024-03-31, 2024Q1); "
                f"or sort the rows and omit {option('time')}."
            )
    return ranks


def _counters(frame: pd.DataFrame, named: list[str], order: np.ndarray, opens: np.ndarray) -> list[str]:
    """The columns that rise by one at nearly every step of every sequence, as years and quarters do."""
    found = []
    for name, column in frame.items():
        if name not in named and column.dtype.kind in "iuf" and (~opens).sum() >= 10:
            rises = np.diff(column.to_numpy(dtype=float, na_value=np.nan)[order])[~opens[1:]]
            if (rises == 1).mean() >= 0.7:
                found.append(str(name))
    return found if len(found) + len(named) < frame.shape[1] else []
