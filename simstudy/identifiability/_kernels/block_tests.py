"""Principal components and canonical correlations of blocks of variables, for 16 replicates at once.

Weights are packs (packs, combinations, variables, 16). A single pack of weights serves all replicates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.identifiability._kernels.focusing import TIE, dot, orthonormalise
from simstudy.identifiability._kernels.groups import least_whitened_square
from simstudy.kernels import lanes
from simstudy.kernels.jit import leaf, plain_kernel
from simstudy.kernels.lanes import WIDTH, splat, view, where
from simstudy.kernels.linalg import factorise


def leading_components(
    packs: np.ndarray, variables: Sequence[int], unjoined: np.ndarray, k: int, products: int
) -> np.ndarray:
    """Weights W that approach the span of the variables' first k principal components.

    M is their correlation matrix, with zeros on the residual edges. W is k columns of M, chosen by pivoted
    Gram-Schmidt, and multiplied by M an even number of times. `focusing` does the same for 16 sets of
    variables in one replicate.
    """
    size, chosen = len(variables), np.array(variables)
    pattern, weights = unjoined[chosen][:, chosen] + np.eye(size), lanes.empty(len(packs), k, size)
    scratch = lanes.empty(size, size), lanes.empty(2, size), np.arange(size, dtype=np.uint32)
    _leading_components(packs, chosen, pattern, products, scratch, weights)
    return weights


@leaf
def _multiply(m: Any, every: np.ndarray, source: Any, row: int, target: Any, to: int) -> None:
    """Set a row of `target` to M times a row of `source`."""
    for i in range(len(every)):
        target[to, i] = dot(m, i, source, row, every)


@plain_kernel
def _leading_components(
    packs: np.ndarray, variables: Any, pattern: np.ndarray, products: int, scratch: Any, weights: np.ndarray
) -> None:
    m, spare, every = view(scratch[0]), view(scratch[1]), scratch[2]
    product, lengths = np.int64(0), np.int64(1)  # the rows of `spare`
    for p in range(len(packs)):
        correlation, w = view(packs[p]), view(weights[p])
        for i in range(len(every)):
            for j in range(len(every)):
                m[i, j] = correlation[variables[i], variables[j]] * pattern[i, j]
            spare[lengths, i] = dot(m, i, m, i, every)
        for c in range(weights.shape[1]):
            longest = splat(-1.0)
            for i in range(len(every)):
                longer = (1 - TIE) * spare[lengths, i] > longest
                longest = where(longer, spare[lengths, i], longest)
                for j in range(len(every)):
                    w[c, j] = where(longer, m[i, j], w[c, j])
            orthonormalise(w, c, every)
            _multiply(m, every, w, c, spare, product)
            for i in range(len(every)):  # what is left of each column, once w_c is projected out
                spare[lengths, i] = spare[lengths, i] - spare[product, i] * spare[product, i]
        for _ in range(products // 2):
            for c in range(weights.shape[1]):
                _multiply(m, every, w, c, spare, product)
                _multiply(m, every, spare, product, w, c)
                orthonormalise(w, c, every)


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
