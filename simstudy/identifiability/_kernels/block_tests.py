"""Principal components and canonical correlations of blocks of variables, for 16 replicates at once.

Weights are packs (packs, combinations, variables, 16). A single pack of weights serves all replicates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.identifiability._kernels.groups import least_whitened_square
from simstudy.kernels import lanes
from simstudy.kernels.jit import leaf, plain_kernel
from simstudy.kernels.lanes import WIDTH, splat, view, where
from simstudy.kernels.linalg import diagonalise, factorise

_TIE = 1e-10
_LARGEST_FOR_JACOBI = 28  # for more variables, LAPACK is quicker


def leading_components(
    packs: np.ndarray, count: int, variables: Sequence[int], unjoined: np.ndarray, k: int
) -> np.ndarray:
    """The first k eigenvectors of the variables' correlations, with zeros on the residual edges.

    The packs hold `count` replicates. The diagonal is raised, which changes no eigenvector, so that the
    matrices are positive definite. Where eigenvalues tie, earlier variables come first.
    """
    size, (rows, columns) = len(variables), np.ix_(variables, variables)
    pattern = unjoined[rows, columns] + np.diag(size + _TIE * np.linspace(1, 0, size))
    matrices = np.ascontiguousarray(packs[:, rows, columns] * pattern[..., None])
    if size > _LARGEST_FOR_JACOBI or count == 1:
        return lanes.pack(np.linalg.eigh(lanes.unpack(matrices, count))[1][..., -k:].mT)
    weights = lanes.empty(len(packs), k, size)
    _leading_components(matrices, lanes.empty(size, size), weights)
    return weights


@plain_kernel
def _leading_components(matrices: np.ndarray, scratch: np.ndarray, weights: np.ndarray) -> None:
    vectors, size = view(scratch), len(scratch)
    for p in range(len(matrices)):
        matrix, leading = view(matrices[p]), view(weights[p])
        diagonalise(matrix, vectors, size)
        for c in range(weights.shape[1]):
            largest, place = splat(-1.0), splat(0.0)
            for i in range(size):
                larger = matrix[i, i] > largest
                largest, place = where(larger, matrix[i, i], largest), where(larger, i, place)
                for j in range(size):
                    leading[c, j] = where(larger, vectors[i, j], leading[c, j])
            for i in range(size):  # strike out the eigenvalue that was taken
                matrix[i, i] = where(abs(place - i) > 0.5, matrix[i, i], -1.0)


def canonical_squares(
    packs: np.ndarray, members: Sequence[int], free: Sequence[int], inside: np.ndarray, outside: np.ndarray
) -> np.ndarray:
    """The least squared canonical correlation of d combinations of `members` and k ≤ d of `free`.

    `inside` and `outside` are their weights. The result has an entry for each lane of each pack.
    """
    d, k, found = inside.shape[1], outside.shape[1], lanes.empty(len(packs), 1)
    scratch = lanes.empty(d + k, d), lanes.empty(3, k + 1, k), lanes.empty(2, packs.shape[1])
    _canonical_squares(packs, np.array(members), np.array(free), inside, outside, scratch, found)
    return np.maximum(found.reshape(len(packs) * WIDTH), 0)


@leaf
def _covariances(
    matrix: Any,
    rows: Any,
    left: np.ndarray,
    columns: Any,
    right: np.ndarray,
    spare: Any,
    out: Any,
    start: int,
) -> None:
    """Set rows of `out`, from `start` on, to U S V', for weights U on the `rows` and V on the `columns`."""
    u, v = view(left), view(right)
    for a in range(len(left)):
        for j in range(len(columns)):
            total = splat(0.0)
            for i in range(len(rows)):
                total += u[a, i] * matrix[columns[j], rows[i]]
            spare[0, j] = total
        for b in range(len(right)):
            total = splat(0.0)
            for j in range(len(columns)):
                total += spare[0, j] * v[b, j]
            out[start + a, b] = total


@plain_kernel
def _canonical_squares(
    packs: np.ndarray, members: Any, free: Any, inside: Any, outside: Any, scratch: Any, found: np.ndarray
) -> None:
    block, small, spare, squares = view(scratch[0]), scratch[1], view(scratch[2]), view(found)
    d, k = inside.shape[1], outside.shape[1]
    for p in range(len(packs)):
        matrix, u, v = view(packs[p]), inside[p % len(inside)], outside[p % len(outside)]
        _covariances(matrix, members, u, members, u, spare, block, np.int64(0))
        _covariances(matrix, free, v, members, u, spare, block, d)
        _covariances(matrix, free, v, free, v, spare, view(small[0]), np.int64(0))
        factorise(block, d, d + k)
        squares[p, 0] = least_whitened_square(block, d, d, k, small, spare)
