"""The derivatives of a model's covariance matrix by its parameters.

In a path model, Σ = FBSB'F' with B = (I − A)⁻¹ (McArdle and McDonald 1984). Its derivative by an entry of A
or S has the form Σ_a = uv' + vu', where u and v are two columns of one small matrix, the *frame*:

    entry              u                 v
    the path j → i     column i of FB    column j of FC, where C = BSB'
    the covariance     column i of FB    column j of FB

So ½ tr(Σ_a G) is one entry of frame' G frame, and no matrix with a row for each covariance is needed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.factor.estimation.algebra import pair_trace
from simstudy.sem.model import COVARIANCE, MEAN


@dataclass(frozen=True, eq=False)
class Jacobian:
    """The derivatives of Σ (n, n) by e entries of the model, which are linear in its q parameters.

    Attributes:
        frame: (n, m). Its first n columns are the identity matrix.
        u, v: (e,), each entry's two columns of the frame.
        chain: The derivatives (e, q) of the entries by the parameters, or their diagonal (q,) if each entry
            is one parameter. None stands for the identity.
        coupling: (m, m), which gives `second_derivatives`. None if Σ is linear in the entries.
    """

    frame: np.ndarray
    u: np.ndarray
    v: np.ndarray
    chain: np.ndarray | None = None
    coupling: np.ndarray | None = None

    def by_parameters(self, by_entries: Any) -> np.ndarray:
        """Turn derivatives (..., e) by the entries into derivatives (..., q) by the parameters."""
        if self.chain is None:
            return by_entries
        return by_entries * self.chain if self.chain.ndim == 1 else by_entries @ self.chain

    def information(self, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        """½ tr(Σ_a P Σ_b Q) (q, q), from frame' P frame and frame' Q frame."""
        by_entries = pair_trace(p, q, self.u, self.v, self.u, self.v) / 2
        return self.by_parameters(self.by_parameters(by_entries).T)

    def second_derivatives(self, in_frame: np.ndarray) -> np.ndarray:
        """½ tr(Σ_ab G) (q, q), from frame' G frame."""
        return self.information(in_frame, np.zeros_like(in_frame) if self.coupling is None else self.coupling)


def of_entries(n: int, first: np.ndarray, second: np.ndarray) -> Jacobian:
    """The Jacobian by these entries of Σ itself. A variance's parameter is half of it."""
    return Jacobian(np.eye(n), first, second)


@dataclass(frozen=True, eq=False)
class Paths:
    """A path model at its estimates. Its m nodes have been divided by `units` (m,).

    A model with means has one more node, the last, which is the constant 1. An intercept is a path from it.

    Attributes:
        observed: F (n, m), which takes the nodes to the observed variables.
        effects: B (m, m).
        moments: C (m, m), the mean products of the nodes.
    """

    observed: np.ndarray
    effects: np.ndarray
    moments: np.ndarray
    units: np.ndarray

    @property
    def implied(self) -> np.ndarray:
        """Σ (n, n)."""
        return self.observed @ self.moments @ self.observed.T

    def jacobian(
        self, kind: np.ndarray, row: np.ndarray, column: np.ndarray, chain: np.ndarray | None = None
    ) -> Jacobian:
        """The Jacobian by entries (e,) of A, of S and of the intercepts, in the nodes' own units."""
        (n, m), is_covariance = self.observed.shape, kind == COVARIANCE
        column = np.where(kind == MEAN, m - 1, column)
        scale = np.where(is_covariance, 1 / self.units[column], self.units[column]) / self.units[row]
        scale[is_covariance & (row == column)] /= 2

        reach = self.observed @ self.effects
        columns = np.hstack([reach, self.observed @ self.moments])
        u, v = row, np.where(is_covariance, column, m + column)
        coupling = np.zeros((2 * m, 2 * m))
        coupling[m:, :m], coupling[:m, m:], coupling[m:, m:] = self.effects, self.effects.T, self.moments

        # The frame keeps the columns in use. A variable that affects only itself has one of the identity's.
        is_own = np.append((reach[:, :n] == np.eye(n)).all(axis=0), np.zeros(2 * m - n, bool))
        used = np.zeros(2 * m, bool)
        used[u] = used[v] = True
        others = np.flatnonzero(used & ~is_own)
        place, kept = np.arange(2 * m), np.append(np.arange(n), others)
        place[others] = np.arange(n, len(kept))
        coupling = 2 * coupling[kept][:, kept]
        coupling[:n][~is_own[:n]] = coupling[:, :n][:, ~is_own[:n]] = 0.0
        frame = np.hstack([np.eye(n), columns[:, others]])
        return Jacobian(
            frame, place[u], place[v], scale if chain is None else scale[:, None] * chain, coupling
        )
