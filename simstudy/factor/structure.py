"""The free parameters of Σ = ΛΦΛ' + Θ, and the derivatives of Σ by them.

Each derivative has the form Σ_a = uv' + vu', where u and v are two columns of the *frame* B = [I, ΛΦ, Λ]:

    parameter    u      v
    λ_if         e_i    column f of ΛΦ
    θ_ii / 2     e_i    e_i
    θ_ij         e_i    e_j
    φ_fg         column f of Λ, and column g

So ½ tr(Σ_a G) is one entry of B'GB, and no matrix with a row and a column for each covariance is needed.
"""

from typing import Any

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dpstrf, dtrtri

from simstudy.factor.algebra import pair_trace
from simstudy.factor.estimation import NO_EDGES, Estimate

NULL_PIVOT = 1e-10  # of an information matrix with a unit diagonal


class Structure:
    """A vector of q parameters holds the free loadings, half of each θ_ii, the edges and the free φ_fg.

    Args:
        pattern: Whether each loading (n, k) is free.
        edges: The free residual covariances (e, 2).
        correlations: The free entries of Φ (c, 2).
    """

    def __init__(self, pattern: np.ndarray, edges: np.ndarray, correlations: np.ndarray = NO_EDGES) -> None:
        self.pattern, self.edges, self.correlations = pattern, edges, correlations
        self.n, self.k = n, k = pattern.shape
        (variables, factors), each = pattern.nonzero(), np.arange(n)
        self.u = np.concatenate([variables, each, edges[:, 0], correlations[:, 0] + (n + k)])
        self.v = np.concatenate([factors + n, each, edges[:, 1], correlations[:, 1] + (n + k)])
        self.variances = slice(len(variables), len(variables) + n)
        self.residuals = slice(len(variables), len(variables) + n + len(edges))

    def vector(self, loadings: np.ndarray, phi: np.ndarray, theta: np.ndarray) -> np.ndarray:
        parts = theta.diagonal() / 2, theta[tuple(self.edges.T)], phi[tuple(self.correlations.T)]
        return np.concatenate([loadings[self.pattern], *parts])

    def loadings(self, vector: np.ndarray) -> np.ndarray:
        """Λ (..., n, k) from parameters (..., q)."""
        loadings = np.zeros((*vector.shape[:-1], self.n, self.k))
        loadings[..., self.pattern] = vector[..., : self.variances.start]
        return loadings

    def phi(self, vector: np.ndarray) -> np.ndarray:
        """Φ (..., k, k) from parameters (..., q)."""
        half = np.zeros((*vector.shape[:-1], self.k, self.k))
        half[..., self.correlations[:, 0], self.correlations[:, 1]] = vector[..., self.residuals.stop :]
        return half + half.mT + np.eye(self.k)

    def theta(self, vector: np.ndarray) -> np.ndarray:
        """Θ (..., n, n) from parameters (..., q)."""
        half = np.zeros((*vector.shape[:-1], self.n, self.n))
        half[..., self.u[self.residuals], self.v[self.residuals]] = vector[..., self.residuals]
        return half + half.mT

    def frame(self, loadings: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """B (n, n + 2k)."""
        return np.concatenate([np.eye(self.n), loadings @ phi, loadings], axis=1)

    def slopes(self, frame: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """½ tr(Σ_a G) (..., q), for symmetric G (..., n, n)."""
        return (frame.T @ matrix @ frame)[..., self.u, self.v]

    def information(self, frame: np.ndarray, p: np.ndarray, q: np.ndarray | None = None) -> np.ndarray:
        """½ tr(Σ_a P Σ_b Q) (q, q), for symmetric P and Q (n, n). Q defaults to P."""
        left = frame.T @ p @ frame
        return self._traces(left, left if q is None else frame.T @ q @ frame) / 2

    def bending(self, frame: np.ndarray, phi: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """½ tr(Σ_ab G) (q, q): the part of a Hessian that comes from the second derivatives of Σ."""
        n, k = self.n, self.k
        coupling = np.zeros((n + 2 * k, n + 2 * k))  # two loadings meet in φ_fg, a loading and φ in 1
        coupling[n : n + k, n : n + k] = phi
        coupling[n : n + k, n + k :] = coupling[n + k :, n : n + k] = np.eye(k)
        return self._traces(frame.T @ matrix @ frame, coupling)

    def _traces(self, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        return pair_trace(p, q, self.u, self.v, self.u, self.v)

    def jacobian(self, frame: np.ndarray) -> Any:
        """A sparse matrix whose column a holds Σ_a: the pairs i < j row by row, then half the diagonal."""
        from scipy import sparse

        n, k, first = self.n, self.k, self.residuals.stop
        pairs = n * (n - 1) // 2
        place = np.zeros((n, n), np.int64)
        place[np.triu_indices(n, 1)] = np.arange(pairs)
        place += place.T + np.diag(pairs + np.arange(n))
        columns, j = np.nonzero(frame.T[self.v[:first]])
        entries = [(frame[j, self.v[columns]], place[self.u[columns], j], columns)]
        for a, (f, g) in enumerate(self.correlations + (n + k), first):
            i, j = (each.ravel() for each in np.meshgrid(frame[:, f].nonzero(), frame[:, g].nonzero()))
            entries.append((frame[i, f] * frame[j, g], place[i, j], np.full(len(i), a)))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, (rows, columns)), shape=(pairs + n, len(self.u)))


def echelon(found: Estimate, edges: np.ndarray) -> tuple[Structure, np.ndarray]:
    """An exploratory estimate's structure and its loadings, rotated so that k(k − 1)/2 of them are zero."""
    turn, _, anchors = qr(found.loadings.T, pivoting=True)
    pattern = np.ones(found.loadings.shape, bool)
    pattern[anchors[: len(turn)]] = np.tri(len(turn), dtype=bool)
    return Structure(pattern, edges), found.loadings @ turn * pattern


def inverse_root(information: np.ndarray) -> np.ndarray:
    """L (q, rank), where LL' is the inverse of the information or, if it has none, a generalised inverse."""
    diagonal = information.diagonal()
    scale = 1 / np.sqrt(np.maximum(diagonal, 1e-3 * diagonal.mean()))
    factor, order, rank, _ = dpstrf(information * scale * scale[:, None], tol=NULL_PIVOT)
    root = np.zeros((len(information), rank))
    if rank:
        root[order[:rank] - 1] = np.triu(dtrtri(factor[:rank, :rank])[0])
    return root * scale[:, None]
