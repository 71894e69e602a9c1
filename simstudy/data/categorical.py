"""Categorical predictors: which columns are, and the order of their levels, which is R's."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import is_missing, shown
from simstudy.data.codebook import Codebook, Labels
from simstudy.data.codes import all_are_real
from simstudy.data.names import positions
from simstudy.errors import InputError, listing, option

MOST_LEVELS = 1_000


def coded_groups(
    predictors: pd.DataFrame,
    book: Codebook,
    categorical: Sequence[str] | None,
    continuous: Sequence[str] | None,
    na: Any,
) -> dict[str, Labels]:
    """The columns whose numbers stand for groups, each with the name of each code.

    They are those that the user names, and those that the file both labels and declares nominal. Where the
    file says only one of the two, and there are three groups or more, the user is asked.
    """
    names = list(predictors)
    chosen, refused = (set(positions(each, names)) if each else set() for each in (categorical, continuous))
    if chosen & refused:
        both = listing(repr(names[place]) for place in chosen & refused)
        raise InputError(f"{both} cannot be in both {option('categorical')} and {option('continuous')}")
    coded, doubtful = {}, []
    for place, name in enumerate(names):
        described = name in book.labels or book.measures.get(name) == "nominal"
        if place in refused or not (place in chosen or described) or predictors[name].dtype.kind not in "iuf":
            continue
        codes, labels = sorted(predictors[name].dropna().unique().tolist()), book.labels_of(name)
        answers = set(codes).difference(() if all_are_real(na) else book.nonresponse(name))
        measure, all_labelled = book.measures.get(name), answers <= labels.keys()
        if place in chosen or (len(answers) > 2 and measure == "nominal" and all_labelled):
            coded[name] = _code_names(codes, labels)
        elif len(answers) > 2 and (measure == "nominal" or (measure is None and all_labelled)):
            doubtful.append(name)
    if doubtful:
        typed = ",".join(doubtful)
        raise InputError(
            f"the file suggests that the numbers in {listing(map(repr, doubtful))} stand for groups. Give "
            f"{option('categorical', typed)} for a dummy for each group, or "
            f"{option('continuous', typed)} for one slope."
        )
    return coded


def _code_names(codes: list[float], labels: Labels) -> Labels:
    """Each code's label, or the codes themselves unless the labels tell them all apart."""
    names = {code: labels.get(code, shown(code)).strip() for code in codes}
    distinct = len({_letters(name).rstrip(".") for name in names.values()}) == len(codes)
    return names if distinct else {code: shown(code) for code in codes}


def with_labels(column: pd.Series, names: Labels) -> pd.Series:
    """A column of codes as categories, in the order of the codes. A code without a name stands for itself."""
    named = {code: names.get(code, shown(code)) for code in column.dropna().unique()}
    order = list(dict.fromkeys([*names.values(), *named.values()]))
    return column.map(named).astype(pd.CategoricalDtype(order))


def level_names(column: pd.Series) -> pd.Series:
    """A text predictor's values as text, or NaN where missing. `none` is a level here, as of a treatment."""

    def name(value: Any) -> Any:
        text = unicodedata.normalize("NFC", str(value).strip())
        return np.nan if pd.isna(value) or (is_missing(text) and text.lower() != "none") else text

    return column.astype(object).map({value: name(value) for value in column.unique()})


def as_factor(column: pd.Series) -> pd.Categorical:
    """Levels come in a categorical column's own order, or else in that of the alphabet, as in R."""
    names = level_names(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = level_names(column.cat.categories.to_series()).dropna().unique().tolist()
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
