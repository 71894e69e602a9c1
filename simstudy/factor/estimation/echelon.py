"""An exploratory model in echelon form: k(k − 1)/2 zero loadings fix its rotation (Jöreskog 1969)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import qr

from simstudy.data.names import default_names
from simstudy.factor.estimation.exploratory import Estimate
from simstudy.factor.inference.jacobian import Jacobian
from simstudy.sem.confirmatory import Confirmatory
from simstudy.sem.model import Model


@dataclass(frozen=True, eq=False)
class Echelon:
    """Its parameters are the `free` loadings, row by row, then half of each θ_ii, and then the `edges`."""

    loadings: np.ndarray
    free: np.ndarray
    theta: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, found: Estimate, edges: np.ndarray) -> "Echelon":
        turn, _, anchors = qr(found.loadings.T, pivoting=True)
        free = np.ones(found.loadings.shape, bool)
        free[anchors[: len(turn)]] = np.tri(len(turn), dtype=bool)
        return cls(np.where(free, found.loadings @ turn, 0.0), free, found.theta, edges)

    def jacobian(self) -> Jacobian:
        """Its frame is [I, Λ]."""
        (n, k), (variables, factors) = self.free.shape, self.free.nonzero()
        u = np.concatenate([variables, np.arange(n), self.edges[:, 0]])
        v = np.concatenate([factors + n, np.arange(n), self.edges[:, 1]])
        coupling = np.diag(np.repeat([0.0, 2.0], [n, k]))
        return Jacobian(np.hstack([np.eye(n), self.loadings]), u, v, None, coupling)

    def loading_changes(self, steps: np.ndarray) -> np.ndarray:
        """The changes (count, n, k) in Λ, for steps (count, q) in the parameters."""
        changes = np.zeros((len(steps), *self.free.shape))
        changes[:, self.free] = steps[:, : self.free.sum()]
        return changes

    def variance_changes(self, steps: np.ndarray) -> np.ndarray:
        """The changes (count, n) in Θ's diagonal."""
        first = self.free.sum()
        return 2 * steps[:, first : first + len(self.free)]

    def edge_changes(self, steps: np.ndarray) -> np.ndarray:
        """The changes (count, edges) in Θ's other entries."""
        return steps[:, self.free.sum() + len(self.free) :]

    def theta_changes(self, steps: np.ndarray) -> np.ndarray:
        """The changes (count, n, n) in Θ."""
        changes, (i, j) = np.zeros((len(steps), *self.theta.shape)), self.edges.T
        diagonal = np.arange(len(self.theta))
        changes[:, diagonal, diagonal] = self.variance_changes(steps)
        changes[:, i, j] = changes[:, j, i] = self.edge_changes(steps)
        return changes

    @property
    def model(self) -> Model:
        """As a confirmatory model, with uncorrelated factors."""
        loadings, edges = (tuple(map(tuple, each.tolist())) for each in (np.argwhere(self.free), self.edges))
        return _model(*self.free.shape, loadings, edges)


@lru_cache(maxsize=64)
def _model(
    n: int, k: int, loadings: tuple[tuple[int, int], ...], edges: tuple[tuple[int, int], ...]
) -> Model:
    return Confirmatory(
        tuple(default_names(n)), tuple(f"F{f + 1}" for f in range(k)), loadings, (), edges
    ).model
