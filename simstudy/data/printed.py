"""Finding the matrix in a table as journals, SPSS and SAS print it: among labels, means and SDs."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.data.cells import is_text
from simstudy.data.frames import as_floats, has_labels, is_numeric, row_labels
from simstudy.data.ids import has_row_numbers
from simstudy.data.names import default_names

ROW_TYPES = ("ROWTYPE_", "_TYPE_")  # the column in which SPSS and SAS say what each row holds
_SPSS_COEFFICIENTS = ["Pearson Correlation", "Correlation Coefficient"]
_SD = re.compile(r"(?i)s\.?\s?d\.?s?|st(an)?d(ard)?\.? ?(dev(iations?)?\.?)?|stdev")
_SUMMARY = re.compile(
    rf"{_SD.pattern}|(m|means?)(\s?[(±]\s?s\.?d\.?\)?)?|mdn|median|n|min(imum)?|max(imum)?|range|skew(ness)?|kurtosis|variance"
    r"|(cronbach['’]s |mcdonald['’]s )?(α|alpha|ω|omega)|reliability|cr|ave"
)
# What programs print around a table of loadings. H2 in capitals may well name a factor.
BESIDE_LOADINGS = re.compile(r"h2|u2|com|(?i:h²|communalit(y|ies)|uniqueness(es)?|complexity|totals?|sum)")
BELOW_LOADINGS = re.compile(
    r"(?i)totals?|sum|ss loadings|eigenvalues?|variance explained"
    r"|(proportion|cumulative|%)( of)? (var\w*|explained|proportion)"
)
_NUMBERED = re.compile(r"\(?(\d+)(?:[.):]\s*|\s+|$)(.*)")
_STARS = r"(?<=\d)\s*[*†‡]+$"
_BRACKETED = r"[(\[]\s*\d*[.,]?\d+\s*[)\]]"


class Printed(NamedTuple):
    """`entries` are the table's cells, with the variables as its columns. `sds` (n,) may be None."""

    entries: pd.DataFrame
    sds: pd.Series | None


def matrix_part(frame: pd.DataFrame) -> Printed:
    """Set aside labels and summaries, and put the rows in the order of the columns.

    The entries are square if the table holds a matrix. They keep any row labels as their index.
    """
    bare = is_numeric(frame) and not has_labels(frame)
    if len(frame) == frame.shape[1] and (bare or frame.index.tolist() == frame.columns.tolist()):
        return Printed(frame, None)
    frame = labelled(_without_tests(frame))
    if not has_labels(frame):
        return Printed(frame, None)
    frame = frame.set_axis(frame.index.map(lambda label: str(label).strip())) if _worded(frame) else frame
    labels = set(frame.index)
    beside = [name for name in frame if _SUMMARY.fullmatch(name) and name not in labels]
    # Labels and names that differ throughout may still be a matrix, with a variable called N or M.
    beside = beside if frame.shape[1] > len(frame) or _numbers(frame.columns.drop(beside)) else []
    sds = next((frame[name] for name in beside if _SD.fullmatch(name)), None)
    frame = frame.drop(columns=beside)
    below = np.array([bool(_SUMMARY.fullmatch(str(label))) and label not in frame for label in frame.index])
    if len(frame) - below.sum() >= frame.shape[1] and below.any():
        sds = next((row for label, row in frame[below].iterrows() if _SD.fullmatch(label)), sds)
        frame = frame[~below]
    entries = _aligned(frame)
    if sds is not None and sds.index.isin(entries.columns).all():
        sds = sds.reindex(entries.columns)
    return Printed(entries, sds if sds is not None and len(sds) == len(entries) else None)


def _without_tests(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the unlabelled rows of intervals, p-values or N printed under each variable's row."""
    if frame.shape[1] < 3 or frame.iloc[:, 0].dtype.kind != "O":
        return frame
    used = frame.iloc[:, 1].isin(_SPSS_COEFFICIENTS)
    if used.any():
        return frame[used].drop(columns=frame.columns[1]).set_index(frame.columns[0])
    unlabelled = frame.iloc[:, 0].isna()
    cells = (cell for cell in frame[unlabelled].to_numpy().flat if pd.notna(cell))
    if unlabelled.any() and all(re.fullmatch(r"[(\[].*[)\]]", str(cell)) for cell in cells):
        return frame[~unlabelled].set_index(frame.columns[0])
    return frame


def _worded(frame: pd.DataFrame) -> bool:
    return frame.index.dtype.kind == "O"


def labelled(frame: pd.DataFrame) -> pd.DataFrame:
    """Make the column of labels, or else of row numbers, the index."""
    for kinds in (frame[name].astype(str).str.strip().str.upper() for name in ROW_TYPES if name in frame):
        used = kinds.isin(["COV" if (kinds == "COV").any() else "CORR", "STD", "STDDEV"]).to_numpy()
        names = next((frame[name] for name in ("VARNAME_", "_NAME_") if name in frame), frame.index)
        labels = np.where(kinds.str.startswith("STD"), "SD", names)
        return frame.drop(columns=[*ROW_TYPES, "VARNAME_", "_NAME_"], errors="ignore").set_axis(labels)[used]
    if _worded(frame):
        return frame
    if frame.shape[1] > len(frame) and has_row_numbers(frame):
        frame = frame.set_index(frame.columns[0])
    if is_numeric(frame):
        return frame
    texts = [name for name, kind in frame.dtypes.items() if kind.kind == "O" and is_text(frame[name])]
    return frame.set_index(texts[0]) if len(texts) == 1 and frame.shape[1] > 1 else frame


def _numbers(labels: pd.Index) -> list[str]:
    """If the labels are numbered 1, 2, 3, ..., what follows each number; else an empty list."""
    found = [_NUMBERED.fullmatch(str(label)) for label in labels]
    counted = [int(each[1]) for each in found if each] == list(range(1, len(labels) + 1))
    return [each[2] for each in found if each] if counted else []


def _aligned(frame: pd.DataFrame) -> pd.DataFrame:
    """Name rows and columns alike. A triangle without its diagonal lacks a row, a column, or both."""
    if not _worded(frame) or not frame.index.is_unique:
        return frame
    labels, names = frame.index.tolist(), frame.columns.tolist()
    if labels == names:
        return frame
    if all(bare := _numbers(frame.index)) and len(set(bare)) == len(labels):
        labels = bare
    nameless = names == default_names(len(names)) or all(name.strip("().").isdigit() for name in names)
    # Headings 2, 3, ... are those of an upper triangle without its empty first column.
    start = int(names[0].strip("().") == "2")
    if nameless and not set(labels) & set(names) and start <= len(labels) - len(names) <= 1:
        names = labels[start : start + len(names)]
    elif all(bare := _numbers(frame.columns)) and len(set(bare)) == len(names):
        names = bare
    rows_first = names[0] in labels and set(labels) != set(names)
    order = list(dict.fromkeys(labels + names if rows_first else names + labels))
    lacking = len(order) - min(len(labels), len(names))
    if lacking > 1 or (lacking and not frame.isna().any(axis=None)):
        return frame
    return frame.set_axis(labels).set_axis(names, axis=1).reindex(index=order, columns=order)


def plain(entries: pd.DataFrame) -> tuple[np.ndarray, bool]:
    """The entries (n, n) as floats, and whether any had stars. Brackets on the diagonal give NaN."""
    if is_numeric(entries):
        return entries.to_numpy(dtype=float), False
    entries, starred = entries.copy(deep=False), False
    for place, kind in enumerate(entries.dtypes):
        if kind.kind == "O":
            cells = entries.iloc[:, place].astype(object).fillna("").astype(str).str.strip()
            starred |= bool(cells.str.contains(_STARS).any())
            cells = cells.mask(cells.str.fullmatch(_BRACKETED) & (np.arange(len(cells)) == place), "")
            cells = cells.str.replace(_STARS, "", regex=True).str.replace(
                r"^[−–-]\s?(?=[\d.,])", "-", regex=True
            )
            entries.isetitem(place, cells.str.replace(r"^(-?0?|\d+(?=,(\d\d?|000)$)),", r"\1.", regex=True))
    return as_floats(entries, row_labels(entries)), starred
