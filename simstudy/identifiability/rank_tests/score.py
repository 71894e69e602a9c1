"""The score test of whether the block between I and a set F has full rank. It assumes no law for the data.

Let u be the k-th canonical variate of X_I, and Z the d = q − k + 1 directions of X_F that are uncorrelated
with its first k − 1 canonical variates. With m_t = u_t Z_t, the statistic is (Σ m_t)'(Σ m_t m_t')⁻¹(Σ m_t).
"""

from typing import Any

import numpy as np
from scipy import special

from simstudy.kernels.jit import kernel, leaf


def score_test(
    rows: np.ndarray, counts: np.ndarray, members: np.ndarray, others: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """P-values (replicates, tests), from T/N against Beta(d/2, (N − d)/2); 1 where not `wanted`.

    `rows` is (replicates, ·, n), centred, with `counts` rows that are not padding of zeros.
    """
    statistics, n = np.zeros(wanted.shape), rows.shape[2]
    scratch = np.empty((3, n, n)), np.empty((2, rows.shape[1])), np.empty(n, np.int64)
    columns = np.ascontiguousarray(rows.mT)
    _scores(columns, rows.mT @ rows, members, others, np.ascontiguousarray(wanted), *scratch, statistics)
    p, (replicate, test) = np.ones(wanted.shape), np.nonzero(statistics > 0)
    d, n_obs = others.sum(axis=1)[test] - members.shape[1] + 1, counts[replicate]
    p[replicate, test] = special.betainc(
        (n_obs - d) / 2, d / 2, np.maximum(1 - statistics[replicate, test] / n_obs, 0)
    )
    return p


@leaf
def _eliminate(matrix: np.ndarray, size: int, count: int) -> None:
    """Turn the lower triangle [[A, ·], [B, 0]], with A `count` × `count`, so that its corner is −BA⁻¹B'."""
    for p in range(count):
        for i in range(p + 1, size):
            matrix[p, i] = matrix[i, p]  # a row is quicker to read than a column
        for i in range(p + 1, size):
            factor = matrix[i, p] / matrix[p, p]
            for j in range(np.uint64(p + 1), np.uint64(i + 1)):
                matrix[i, j] -= factor * matrix[p, j]


@leaf
def _weakest_direction(explained: np.ndarray, total: np.ndarray, vectors: np.ndarray, k: int) -> int:
    """Solve E a = r² A a, with a'Aa = 1. Fill the rows of `vectors`, and return that of the least r².

    Each step makes two vectors orthogonal under A, by Gram and Schmidt, or under E, by Jacobi's rotation.
    """
    for i in range(k):
        for j in range(k):
            vectors[i, j] = i == j
        for j in range(i + 1):
            overlap = _form(total, vectors, i, j, k)
            for m in range(k):
                vectors[i, m] = (
                    vectors[i, m] - overlap * vectors[j, m] if j < i else vectors[i, m] / np.sqrt(overlap)
                )
    for _ in range(30):
        rotated = False
        for i in range(k):
            for j in range(i):
                link = _form(explained, vectors, i, j, k)
                if abs(link) > 1e-14:
                    gap = _form(explained, vectors, i, i, k) - _form(explained, vectors, j, j, k)
                    tangent = 2 * link / (gap + np.copysign(np.sqrt(gap * gap + 4 * link * link), gap))
                    cos, rotated = 1 / np.sqrt(1 + tangent * tangent), True
                    for m in range(k):
                        a, b = vectors[i, m], vectors[j, m]
                        vectors[i, m], vectors[j, m] = cos * (a + tangent * b), cos * (b - tangent * a)
        if not rotated:
            break
    least = 0
    for i in range(1, k):
        if _form(explained, vectors, i, i, k) < _form(explained, vectors, least, least, k):
            least = i
    return least


@leaf
def _form(matrix: np.ndarray, vectors: np.ndarray, a: int, b: int, k: int) -> float:
    """The bilinear form of a lower triangle, between two rows of `vectors`."""
    total = 0.0
    for i in range(k):
        for j in range(k):
            total += vectors[a, i] * matrix[max(i, j), min(i, j)] * vectors[b, j]
    return total


def _weighted_scatter(
    columns: np.ndarray, order: np.ndarray, q: int, series: np.ndarray, out: np.ndarray
) -> None:
    """Ω = Σ_t u_t² x_t x_t' over the first q variables in `order`, where u is the first row of `series`."""
    for i in range(q):
        left, weighted = columns[order[i]], series[1]
        for t in range(len(weighted)):
            weighted[t] = series[0, t] * series[0, t] * left[t]
        for j in range(i + 1):
            total, right = 0.0, columns[order[j]]
            for t in range(len(weighted)):
                total += weighted[t] * right[t]
            out[i, j] = total


_weighted_scatter = leaf(_weighted_scatter, fastmath={"contract", "reassoc"})


@leaf
def _score(
    columns: np.ndarray, scatter: np.ndarray, order: np.ndarray, q: int, k: int, space: Any, series: Any
) -> float:
    """The score statistic, where `order` lists the q variables of F and then the k of I.

    With A the scatter matrix, u = a'X_I the k-th canonical variate and w = A_II a, the statistic equals
    1 / w'(A_IF Ω⁻¹ A_FI)⁻¹w, which needs no Z.
    """
    work, own, vectors = space[0], space[1], space[2]
    for weighted in (False, True):
        for i in range(q + k):
            for j in range(i + 1):
                work[i, j] = scatter[order[i], order[j]] if j < q else 0.0
        if weighted:
            _weighted_scatter(columns, order, q, series, work)
        _eliminate(work, q + k, q)
        for i in range(k):
            for j in range(i + 1):
                work[i, j], own[i, j] = -work[q + i, q + j], scatter[order[q + i], order[q + j]]
        if not weighted:
            a = vectors[_weakest_direction(work, own, vectors, k)]
            for i in range(k):
                for t in range(series.shape[1]):
                    series[0, t] = (series[0, t] if i else 0.0) + a[i] * columns[order[q + i], t]
    for i in range(k + 1):
        work[k, i] = 0.0
    for i in range(k):
        for j in range(k):
            work[k, i] += scatter[order[q + i], order[q + j]] * a[j]
    _eliminate(work, k + 1, k)
    return -1 / work[k, k]


@kernel
def _scores(
    columns: np.ndarray,
    scatters: np.ndarray,
    members: np.ndarray,
    others: np.ndarray,
    wanted: np.ndarray,
    space: np.ndarray,
    series: np.ndarray,
    order: np.ndarray,
    statistics: np.ndarray,
) -> None:
    k = members.shape[1]
    for r in range(len(columns)):
        for test in range(len(members)):
            if wanted[r, test]:
                q = 0
                for variable in range(others.shape[1]):
                    order[q] = variable
                    q += others[test, variable]
                for i in range(k):
                    order[q + i] = members[test, i]
                statistics[r, test] = _score(columns[r], scatters[r], order, q, k, space, series)
