"""The levels of a design's columns: which vary, their order, and their wording."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name
from simstudy.errors import listing
from simstudy.summary.grouping import codes

_ABBREVIATIONS = ("SE", "SD", "MSE", "RMSE", "AIC", "BIC", "FDR", "RMSEA", "CFI", "TLI", "SRMR")
_SPELLINGS = {word.lower(): word for word in (*_ABBREVIATIONS, "Rand")}


def measure_label(name: str, kind: str = "", reference: Mapping[str, Any] | None = None) -> str:
    """A measure's name in words, with its unit or the arm that it is compared with.

    >>> measure_label("bias_eliminated_coverage"), measure_label("rmse_ratio", reference={"method": "ols"})
    ('bias eliminated coverage', 'RMSE ratio against ols')
    """
    if kind == "frequencies":
        return f"share with {name}"
    label = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    if kind == "seconds":
        label += " on this machine"
    if reference:
        label += f" against {', '.join(map(shown, reference.values()))}"
    return f"{label} (%)" if kind in ("model_se_error", "relative_precision") else label


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "if"


def levels_of(column: pd.Series) -> Any:
    """Numbers in rising order, and labels in the design's."""
    return np.unique(column) if is_numeric(column) else column.unique()


def varying(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The columns that vary, less any that only repeats an earlier one."""
    found: list[str] = []
    for name in names:
        if table[name].nunique(dropna=False) > 1 and not any(table[name].equals(table[n]) for n in found):
            found.append(name)
    return found


def labelled(table: pd.DataFrame, names: Sequence[str], *, bare: bool = False) -> pd.Series:
    """Each row's settings in words, such as `n=8, graph=path`. With `bare`, labels go without their axis."""
    if not names:
        return pd.Series("", table.index, dtype=object)
    number = codes(table, names)
    firsts = table[list(names)].iloc[np.unique(number, return_index=True)[1]]
    parts = zip(*(_settings(firsts, name, bare) for name in names), strict=True)
    labels = [", ".join(filter(None, row)) for row in parts]
    return pd.Series(np.array(labels, object)[number], table.index)


def _settings(table: pd.DataFrame, name: str, bare: bool) -> np.ndarray:
    """One axis's part of each row's label. It is empty for no level, and for a `true_k` equal to `k`."""
    is_truth, model = name.startswith("true_"), name.removeprefix("true_")
    number, levels = pd.factorize(table[name])
    words = [
        level if bare and isinstance(level, str) and not is_truth else f"{config_name(name)}={shown(level)}"
        for level in levels.tolist()
    ]
    texts = np.array([*words, ""], object)[number]  # a missing level has the number −1
    if is_truth and model in table:
        texts[[shown(a) == shown(b) for a, b in zip(table[name], table[model], strict=True)]] = ""
    return texts


def quoted(arms: Iterable[str]) -> str:
    """Some arms' names, each in quotation marks, since a name may hold commas."""
    return listing([f"“{arm}”" for arm in arms], 6)
