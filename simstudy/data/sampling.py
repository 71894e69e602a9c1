"""How the rows were sampled: the columns that give their weights and their clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from simstudy.data.cells import is_missing, numbers, shown
from simstudy.data.codebook import codebook
from simstudy.data.frames import row_labels
from simstudy.data.names import matches, position, without
from simstudy.errors import InputError, option


@dataclass(frozen=True)
class Sampling:
    """A weight and a cluster for each row of a table, or None. A cluster is a number, or −1 where missing."""

    columns: tuple[str, ...]
    weights: np.ndarray | None
    clusters: np.ndarray | None
    notes: tuple[str, ...]

    def includes(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows have a positive weight and a cluster, as far as the data give those."""
        included = np.ones(len(rows), bool)
        if self.weights is not None:
            included &= self.weights[rows] > 0
        if self.clusters is not None:
            included &= self.clusters[rows] >= 0
        return included

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """The weights of these rows, scaled to the mean 1."""
        return None if self.weights is None else self.weights[rows] / self.weights[rows].mean()

    def clusters_of(self, rows: np.ndarray) -> np.ndarray | None:
        """The clusters of these rows, numbered from 0 without gaps."""
        if self.clusters is None:
            return None
        clusters = pd.factorize(self.clusters[rows])[0]
        if clusters.max() < 1:
            raise InputError(f"{option('cluster')} needs at least 2 clusters, but all rows are in one")
        return clusters


def sampling_of(
    table: pd.DataFrame, weights: str | None, cluster: str | None, exclude: Sequence[str] | None
) -> Sampling:
    """Read the named columns. Without `weights`, those that the file declares count, unless excluded."""
    columns, notes, by_row, clusters = [], [], None, None
    declared = codebook(table).weights
    if weights is None and declared in table and declared in without(list(table.reset_index()), exclude):
        weights = declared
        notes.append(f"The file declares its weights; give {option('weights', 'none')} to ignore them.")
    if weights is not None and (str(weights).lower() != "none" or matches(weights, list(table))):
        column = _column(table, weights, "weights")
        by_row = _checked_weights(column, row_labels(table))
        columns.append(str(column.name))
        notes.insert(0, f"Rows are weighted by {column.name!r}, as sampling weights.")
    elif declared:
        columns.append(declared)
    if cluster is not None:
        column = _column(table, cluster, "cluster")
        clusters = _numbered(column)
        columns.append(str(column.name))
        notes.append(f"Rows are clustered by {column.name!r}, in {clusters.max() + 1:,} clusters.")
    return Sampling(tuple(columns), by_row, clusters, tuple(notes))


def _column(table: pd.DataFrame, name: object, keyword: str) -> pd.Series:
    if not isinstance(name, str):
        raise InputError(f"{option(keyword)} must be the name of a column, not a {type(name).__name__}")
    if table.index.name is not None and matches(name, [str(table.index.name)]):
        return table.index.to_series()
    return table.iloc[:, position(name, list(table))]


def _checked_weights(column: pd.Series, labels: pd.Index) -> np.ndarray:
    weights = numbers(column, labels)
    if (wrong := (weights < 0) | np.isinf(weights)).any():
        row = wrong.argmax()
        raise InputError(
            f"column {column.name!r} has the weight {weights[row]:g} in row {labels[row]}. "
            "Weights must be finite and not negative."
        )
    if not (weights > 0).any():
        raise InputError(f"column {column.name!r} cannot be the weights, since none of its values is above 0")
    return weights


def _numbered(column: pd.Series) -> np.ndarray:
    """A number for each row's cluster, or −1 where it is missing."""
    codes, values = pd.factorize(column)
    names = [shown(value).strip() for value in values]
    merged = pd.factorize(pd.Series([None if is_missing(name) else name for name in names], dtype=object))[0]
    return np.append(merged, -1)[codes]
