"""What a mixture with given parameters says about the classes of rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.mixture.em.chain import viterbi
from simstudy.mixture.em.tiles import LOG, TAU
from simstudy.mixture.evaluation import e_step
from simstudy.mixture.model import Mixture
from simstudy.mixture.rows import Rows

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Classification:
    """The classes of a table's rows, in the table's order. Classes count from 0.

    Attributes:
        posterior: (N, g): each class's probability, given the row or, with a chain, its whole sequence.
        labels: (N,): the most probable class of each row.
        path: (N,): with a chain, the most probable sequence of classes (Viterbi's); otherwise None.
    """

    data: Rows
    loglik: float
    posterior: np.ndarray
    labels: np.ndarray
    path: np.ndarray | None

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the user on what was left out."""
        return self.data.notes

    @property
    def rows(self) -> np.ndarray:
        """The positions in the table of the rows classified, counted from 0."""
        return self.data.rows

    @property
    def n_obs(self) -> int:
        return len(self.labels)

    @property
    def shares(self) -> np.ndarray:
        """The expected share of the rows in each class, (g,)."""
        return self.posterior.mean(axis=0)

    @property
    def sizes(self) -> np.ndarray:
        """How many rows have each class as their most probable, (g,)."""
        return np.bincount(self.labels, minlength=self.posterior.shape[1])

    @property
    def certainty(self) -> np.ndarray:
        """The mean probability of each class among those rows, (g,). NaN where there are none."""
        own = self.posterior[np.arange(self.n_obs), self.labels]
        sizes = self.sizes
        return np.bincount(self.labels, own, len(sizes)) / np.where(sizes, sizes, np.nan)

    def classes(self) -> dict[str, Any]:
        """The classification as JSON gives it, with classes and rows counted from 1."""
        path = None if self.path is None else self.path + 1
        return {"rows": self.rows + 1, "labels": self.labels + 1, "path": path, "posterior": self.posterior}

    def to_frame(self) -> "pd.DataFrame":
        """The rows with their classes and probabilities. Here, as in all files, classes count from 1."""
        added = {"class": self.labels + 1} | ({} if self.path is None else {"viterbi": self.path + 1})
        added |= {f"probability_{j + 1}": column for j, column in enumerate(self.posterior.T)}
        return self.data.to_frame(added)


def classify(mixture: Mixture, rows: Rows, rounding: np.ndarray | None) -> Classification:
    """Classify rows by Bayes' rule. `rounding` is as in `TiledRows`."""
    found = e_step(mixture, rows.in_sequence(rows.values), rows.opens, rounding)
    posterior, path = found.lane(TAU)[rows.steps], None
    if rows.opens is not None:
        path = viterbi(found.lane(LOG), found.work.chances, rows.opens)[rows.steps]
    labels = posterior.argmax(axis=1)
    return Classification(data=rows, loglik=found.loglik, posterior=posterior, labels=labels, path=path)
