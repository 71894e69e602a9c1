"""A response and its predictors. As in R, a categorical one gets a dummy for each level but the first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.categorical import as_factor, coded_groups, level_names, with_labels
from simstudy.data.cells import is_text, numbers
from simstudy.data.codebook import Labels, codebook
from simstudy.data.codes import all_are_real, blanked, declared
from simstudy.data.frames import as_frame, is_array, is_numeric, row_labels
from simstudy.data.names import matches, position, positions, require_distinct
from simstudy.data.rows import Observations, checked_rows, table_of_rows, variables
from simstudy.data.sampling import sampling_of
from simstudy.errors import InputError, listing, unknown


@dataclass(frozen=True)
class Coding:
    """How a table's columns became a regression's predictors, so that new rows can be coded alike.

    Attributes:
        table_columns: All the columns of the table that was fitted.
        terms: For each predictor, the column that it comes from.
        levels: The levels of each categorical column. The first is the reference.
        labels: The level of each code, in the categorical columns that hold numbers.
        missing: The codes for a missing value in each column.
    """

    table_columns: tuple[str, ...]
    terms: dict[str, str]
    levels: dict[str, tuple[str, ...]]
    labels: dict[str, Labels]
    missing: dict[str, list[Any]]

    def encode(self, data: Any, predictors: Sequence[str]) -> np.ndarray:
        """The values (N, len(predictors)) of these predictors in new rows, with NaN where missing."""
        frame = self._named(data)
        values = np.empty((len(frame), len(predictors)), order="F")
        read: dict[str, np.ndarray] = {}
        for place, name in enumerate(predictors):
            term = name if name in frame else self.terms[name]
            if term not in read:
                read[term] = self._read(frame, term)
            column = read[term]
            if term in self.levels:
                level = self.levels[term].index(name.removeprefix(term))
                column = np.where(np.isnan(column), np.nan, column == level)
            values[:, place] = column
        return values

    def _named(self, data: Any) -> pd.DataFrame:
        """An array has either all the predictors, or all the columns of the table that was fitted."""
        if isinstance(data, pd.Series) and data.index.isin(self.terms.values()).any():
            data = data.to_dict()  # a row of a table
        one_row = isinstance(data, dict) and not any(map(np.ndim, data.values()))
        try:
            frame = pd.DataFrame([data] if one_row else data)
        except ValueError as error:
            raise InputError(f"the new rows must form a table: {error}") from None
        if not is_array(frame):
            return frame.rename(columns=lambda name: str(name).strip())
        for names in (list(self.terms), self.table_columns):
            if frame.shape[1] == len(names):
                return frame.set_axis(list(names), axis=1)
        raise InputError(
            f"the new rows have {frame.shape[1]} columns, but the predictors are {listing(self.terms)}"
        )

    def _read(self, frame: pd.DataFrame, term: str) -> np.ndarray:
        """A column's numbers (N,) or, if it is categorical, the numbers of its levels. NaN is missing."""
        column = frame.iloc[:, position(term, list(frame))].rename(term)
        column = blanked(column.to_frame(), self.missing.get(term, []))[term]
        if term not in self.levels:
            return numbers(column, row_labels(frame))
        if term in self.labels and column.dtype.kind in "iuf":
            column = with_labels(column, self.labels[term])
        names = level_names(column)
        places = pd.Index(self.levels[term]).get_indexer(names)
        if (new := names.notna() & (places < 0)).any():
            raise unknown(f"level of {term!r}:", names[new].iloc[0], self.levels[term])
        return np.where(places < 0, np.nan, places)


@dataclass(frozen=True)
class RegressionData(Observations):
    """Observations whose last column is the response."""

    coding: Coding


def response_and_predictors(
    data: Any,
    response: Any,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    categorical: Sequence[str] | None = None,
    continuous: Sequence[str] | None = None,
    intercept: bool = True,
) -> RegressionData:
    """The complete rows of a regression. `response` is a column's name, or a value for each row.

    `categorical` and `continuous` name the columns of numbers that are, or are not, to be coded as dummies.
    Without an `intercept`, the first categorical predictor has a dummy for every level, as in R.

    >>> response_and_predictors({"y": [1, 2, 4, 3], "arm": ["b", "a", "b", "a"]}, "y").names
    ('armb', 'y')
    """
    table, notes = table_of_rows(data, na)
    outcome = _outcome(data, table, response)
    name, book = outcome.columns[0], codebook(table)
    sampling = sampling_of(table, weights, cluster, exclude)
    reserved = [each for each in sampling.columns if not _is_named(each, columns)]
    predictors, unused = variables(table, columns, exclude, reserved)
    predictors = predictors.drop(columns=name, errors="ignore")
    if predictors.columns.empty:
        raise InputError(f"there are no predictors besides the response {name!r}")

    labels = coded_groups(predictors, book, categorical, continuous, na)
    texts = [] if is_array(data) or is_numeric(predictors) else predictors.columns
    factors = {term: as_factor(predictors[term]) for term in texts if is_text(predictors[term])}
    factors |= {term: as_factor(with_labels(predictors[term], names)) for term, names in labels.items()}
    # Until the incomplete rows are gone, a level stands as its number plus ½, which is no missing code.
    numbered = {term: np.where(each.codes < 0, np.nan, each.codes + 0.5) for term, each in factors.items()}
    both = pd.concat([predictors.assign(**numbered), outcome], axis=1)
    unnamed = predictors.shape[1] if columns is None and not is_array(data) else 0
    notes = [note for note in unused if repr(name) not in note] + notes
    seen = checked_rows(both, table, notes + book.nominal_notes(outcome, named=True), na, unnamed, sampling)

    kept = {term: each[seen.rows].remove_unused_categories() for term, each in factors.items()}
    levels = {term: tuple(each.categories) for term, each in kept.items()}
    seen, terms = _with_dummies(seen, kept, intercept)
    coding = Coding(tuple(table), terms, levels, labels, _missing_codes(table, na, labels))
    return RegressionData(**vars(seen), coding=coding)


def _is_named(name: str, columns: Sequence[str] | None) -> bool:
    """Whether `columns` names a column by itself, and not only within a range."""
    if columns is None:
        return False
    return bool(matches(name, columns.split(",") if isinstance(columns, str) else [*map(str, columns)]))


def _outcome(data: Any, table: pd.DataFrame, response: Any) -> pd.DataFrame:
    """The response as a table of one column. `table` is the data without any last rows of totals."""
    if not isinstance(response, str) and np.ndim(response):
        return _own_column(as_frame(data), response).iloc[: len(table)].set_axis(table.index)
    outcome = variables(table, [response], None)[0]
    if outcome.shape[1] > 1:
        raise InputError(f"the response must be one column, not the range {response!r}")
    return outcome


def _with_dummies(
    seen: Observations, factors: dict[str, pd.Categorical], intercept: bool
) -> tuple[Observations, dict[str, str]]:
    """Put dummies in the place of each factor. Also return the column that each predictor comes from."""
    if not factors:
        return seen, {name: name for name in seen.names[:-1]}
    names, terms, blocks, notes = [], [], [], []
    first = 1 if intercept else 0  # the first level that gets a dummy
    for place, term in enumerate(seen.names):
        if term in factors:
            levels = factors[term].categories
            own = [term + level for level in levels[first:]]
            blocks.append(factors[term].codes[:, None] == np.arange(first, len(levels)))
            if first:
                notes.append(f"{term!r} is coded against its level {levels[0]!r}.")
            first = 1
        else:
            own = [term]
            blocks.append(seen.values[:, place : place + 1])
        names += own
        terms += [term] * len(own)
    require_distinct(names)
    coded = replace(seen, names=tuple(names), values=np.hstack(blocks), notes=(*seen.notes, *notes))
    return coded, dict(zip(names[:-1], terms[:-1], strict=True))


def _missing_codes(table: pd.DataFrame, na: Any, groups: dict[str, Labels]) -> dict[str, list[Any]]:
    """Each column's codes for a missing value: those in `na`, and those that its labels call so."""
    book, names = codebook(table), list(table)
    labelled = [] if all_are_real(na) else [name for name in book.labels if name not in groups]
    missing: dict[str, list[Any]] = {name: list(book.nonresponse(name)) for name in labelled}
    for columns, code in declared(na):
        for place in positions(columns, names) if columns else range(len(names)):
            missing.setdefault(names[place], []).append(code)
    return missing


def _own_column(frame: pd.DataFrame, values: Any) -> pd.DataFrame:
    """A response that was given apart from the table, under its own name or else `y`."""
    if np.shape(values) not in ((len(frame),), (len(frame), 1)):
        raise InputError(f"the response has shape {np.shape(values)}, but the data have {len(frame):,} rows")
    if isinstance(values, pd.Series) and values.index.is_unique and frame.index.isin(values.index).all():
        values = values.loc[frame.index]
    name = getattr(values, "name", None)
    if name is None:
        name = next(name for size in count() if (name := "y" + "_" * size) not in frame)
    return pd.DataFrame({str(name): np.ravel(values)})
