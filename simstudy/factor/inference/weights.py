"""The inner products that the methods' weights give to changes in the fitted matrix.

Each describes a change in two ways: `whole` are its coordinates in an orthonormal basis, and `slopes` its
products with the model's derivatives Σ_a. With L = `root` (q, rank), its projection on the changes that the
model can follow has the coordinates `followed` = `slopes` L, and the parameters change by L `followed`.
"""

import math

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtrs

from simstudy.factor.structure import Structure, information

NULL_PIVOT = 1e-10  # of an information matrix with a unit diagonal


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """L (q, rank), where LL' is the inverse of an information matrix or else a generalised inverse."""
    diagonal = matrix.diagonal()
    scale = np.maximum(diagonal, 1e-3 * diagonal.sum() / len(diagonal))[:, None] ** -0.5
    factor, order, rank, _ = dpstrf(matrix * scale * scale.T, tol=NULL_PIVOT)
    root = np.zeros((len(matrix), rank))
    if rank:
        root[order[:rank] - 1] = dtrtrs(factor[:rank, :rank], np.eye(rank))[0]
    return root * scale


class MatrixWeights:
    """The inner product ½ tr(VAVB) of ML, GLS and ULS, where V = W'W and W is the `whitener` (r, n)."""

    def __init__(
        self, whitener: np.ndarray, structure: Structure, frame: np.ndarray, root: np.ndarray | None = None
    ) -> None:
        self.whitener, self.structure, self.frame = whitener, structure, whitener @ frame
        self.size, products = math.comb(len(whitener) + 1, 2), self.frame.T @ self.frame
        self.root = inverse_root(information(structure, products, products)) if root is None else root

    def slopes(self, white: np.ndarray) -> np.ndarray:
        """⟨Σ_a, A⟩ (..., q), from WAW' (..., r, r)."""
        return (self.frame.T @ white @ self.frame)[..., self.structure.u, self.structure.v]

    def of_pairs(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`whole` and `slopes` for changes (pairs, rows) in the correlations."""
        half = np.zeros((changes.shape[1], self.structure.n, self.structure.n))
        half[:, *np.triu_indices(self.structure.n, 1)] = changes.T
        white = self.whitener @ (half + half.mT) @ self.whitener.T
        i, j = np.triu_indices(len(self.whitener))
        return white[:, i, j] * np.where(i == j, math.sqrt(0.5), 1.0), self.slopes(white)

    def residual_square(self, change: np.ndarray) -> float:
        """⟨e, e⟩ for the part e of a change (n, n) that the model cannot follow."""
        white = self.whitener @ change @ self.whitener.T
        followed = self.slopes(white) @ self.root
        return max(float(np.vdot(white, white) / 2 - followed @ followed), 0.0)


class PairWeights:
    """The inner product Σ_{i<j} w_ij a_ij b_ij of DWLS, for `weights` (n, n)."""

    def __init__(
        self, weights: np.ndarray, structure: Structure, frame: np.ndarray, root: np.ndarray
    ) -> None:
        from scipy import sparse

        n, pairs = len(weights), np.triu_indices(len(weights), 1)
        self.size, self.scale = len(pairs[0]), np.sqrt(weights[pairs])[:, None]
        self.root = root
        place = np.zeros((n, n), np.int64)
        place[pairs] = np.arange(self.size)
        place += place.T
        entries, columns = [], frame.T
        for a, (u, v) in enumerate(zip(columns[structure.u], columns[structure.v], strict=True)):
            i, j = u.nonzero()[0][:, None], v.nonzero()[0]
            values = (u[i] * v[j] * np.sqrt(weights[i, j]) * (i != j)).ravel()
            entries.append((values, np.full(len(values), a), place[i, j].ravel()))
        values, *where = map(np.concatenate, zip(*entries, strict=True))
        self.jacobian = sparse.csr_array((values, where), (len(entries), self.size))  # √w Σ_a in row a

    def of_pairs(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`whole` and `slopes` for changes (pairs, rows) in the correlations."""
        whole = self.scale * changes
        return whole.T, (self.jacobian @ whole).T
