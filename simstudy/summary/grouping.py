"""Telling apart the rows of a table by some of its columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def codes(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Number the distinct rows of these columns, as they first appear."""
    number = np.zeros(len(table), np.int64)
    for name in names:  # several times quicker than `groupby` on a report's many small tables
        level, levels = pd.factorize(table[name])
        number = pd.factorize(number * (len(levels) + 1) + level)[0]
    return number
