"""A response and its predictors, with text coded as R codes it: a dummy for each level but the first."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import is_missing, is_text
from simstudy.data.frames import as_frame, is_array, is_numeric
from simstudy.data.names import require_distinct
from simstudy.data.rows import Observations, checked_rows, table_of_rows, variables
from simstudy.errors import InputError, option, unknown

MOST_LEVELS = 1_000


@dataclass(frozen=True)
class Design(Observations):
    """Observations whose last column is the response.

    `terms` (p,) gives for each other column the name of the table's column that it comes from. `levels` has
    the levels of each text predictor. The first is the reference, and has no dummy.
    """

    terms: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]


def response_and_predictors(
    data: Any,
    response: Any,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
) -> Design:
    """The complete rows of a regression. `response` is a column's name, or a value for each row.

    >>> response_and_predictors({"y": [1, 2, 4, 3], "arm": ["b", "a", "b", "a"]}, "y").names
    ('armb', 'y')
    """
    table, notes = table_of_rows(data, na)
    if isinstance(response, str) or not np.ndim(response):
        outcome = variables(table, [response], None)[0]
        if outcome.shape[1] > 1:
            raise InputError(f"the response must be one column, not the range {response!r}")
    else:
        outcome = (
            _own_column(as_frame(data) if notes else table, response).iloc[: len(table)].set_axis(table.index)
        )
    name = outcome.columns[0]
    predictors, unused = variables(table, columns, exclude)
    predictors = predictors.drop(columns=name, errors="ignore")
    if predictors.columns.empty:
        raise InputError(f"there are no predictors besides the response {name!r}")
    texts = [] if is_array(data) or is_numeric(predictors) else predictors.columns
    factors = {term: _factor(predictors[term]) for term in texts if is_text(predictors[term])}
    # Until the incomplete rows are gone, a text predictor is its level's number plus ½, which is no code.
    numbered = {term: np.where(each.codes < 0, np.nan, each.codes + 0.5) for term, each in factors.items()}
    both = pd.concat([predictors.assign(**numbered), outcome], axis=1)
    unnamed = predictors.shape[1] if columns is None and not is_array(data) else 0
    notes = [note for note in unused if repr(name) not in note] + notes
    seen = checked_rows(both, table, notes, na, unnamed)
    kept = {term: each[seen.rows].remove_unused_categories() for term, each in factors.items()}
    return _with_dummies(seen, kept)


def dummies(column: pd.Series, levels: Sequence[str]) -> pd.DataFrame:
    """New rows of a text predictor, coded with the `levels` of a fit. A missing value gives NaN."""
    names = _level_names(column)
    for level in names[names.notna() & ~names.isin(levels)].iloc[:1]:
        raise unknown(f"level of {column.name!r}:", level, levels)
    return pd.DataFrame({f"{column.name}{each}": (names == each).where(names.notna()) for each in levels[1:]})


def _level_names(column: pd.Series) -> pd.Series:
    """A text predictor's values as text, or NaN where missing. `none` is a level here, as of a treatment."""

    def name(value: Any) -> Any:
        text = unicodedata.normalize("NFC", str(value).strip())
        return np.nan if pd.isna(value) or (is_missing(text) and text.lower() != "none") else text

    return column.astype(object).map({value: name(value) for value in column.unique()})


def _factor(column: pd.Series) -> pd.Categorical:
    """Levels come in a categorical column's own order, or else in that of the alphabet, as in R."""
    names = _level_names(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = _level_names(column.cat.categories.to_series()).dropna().unique().tolist()
    else:
        levels = sorted(names.dropna().unique(), key=lambda level: (_letters(level), level.swapcase()))
    if names.nunique() > min(MOST_LEVELS, max(0.9 * names.count(), 2)):
        raise InputError(
            f"column {column.name!r} has {names.nunique():,} different texts, such as {levels[0]!r}: "
            f"too many for the levels of a predictor. Leave it out with {option('exclude')}."
        )
    spellings: dict[str, str] = {}
    for level in levels:
        # Short codes such as the genotypes Aa and AA do differ in their case alone.
        if len(level) > 2 and (other := spellings.setdefault(_letters(level).rstrip("."), level)) != level:
            raise InputError(
                f"column {column.name!r} has both {other!r} and {level!r}. Spell them alike if they are one "
                "level, or further apart if they are two."
            )
    return pd.Categorical(names, levels)


def _letters(level: str) -> str:
    """A level without its letter case, and with each accent after its letter."""
    return unicodedata.normalize("NFKD", level).casefold()


def _with_dummies(seen: Observations, factors: dict[str, pd.Categorical]) -> Design:
    levels = {term: tuple(each.categories) for term, each in factors.items()}
    terms, names, blocks = [], [], []
    for place, term in enumerate(seen.names):
        own = [term + level for level in levels[term][1:]] if term in levels else [term]
        terms += [term] * len(own)
        names += own
        if term in levels:
            blocks.append(factors[term].codes[:, None] == np.arange(1, len(own) + 1))
        else:
            blocks.append(seen.values[:, place : place + 1])
    if factors:
        require_distinct(names)
        coded = [f"{term!r} is coded against its level {each[0]!r}." for term, each in levels.items()]
        seen = replace(seen, names=tuple(names), values=np.hstack(blocks), notes=(*seen.notes, *coded))
    return Design(**vars(seen), terms=tuple(terms[:-1]), levels=levels)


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
