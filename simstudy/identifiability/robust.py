"""`robust`: tests that do not assume normality, and so need the observations.

Its p-value is the largest of three: the normal-theory test's, a score test's, and the score test's after
rows of extreme leverage are trimmed. Each of the three guards against data that fool the other two.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import special

from simstudy.jit import kernel, leaf

MIN_LEVERAGE = 0.2
_SINGULAR = 1e-9


@lru_cache(maxsize=4096)
def leverage_limit(n_obs: int, n: int) -> float:
    """A leverage that the most extreme of N normal rows exceeds once in 100 samples, and at least 0.2."""
    if n_obs <= n + 1:
        return np.inf
    return max(
        MIN_LEVERAGE, (n_obs - 1) / n_obs * special.betainccinv(n / 2, (n_obs - n - 1) / 2, 0.01 / n_obs)
    )


def trim(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the row of largest leverage while that is past the limit, up to a tenth of the rows.

    `rows` is (replicates, N, n), centred. Returns which rows stay, and in which replicates those are singular.
    """
    count, n_obs, n = rows.shape
    stays, singular, going = np.ones((count, n_obs), bool), np.zeros(count, bool), np.arange(count)
    white = rows @ np.linalg.inv(np.linalg.cholesky(rows.mT @ rows)).mT
    # An orthonormal basis of the columns and the constant. A row's squared length is its leverage plus 1/N.
    basis = np.concatenate([white, np.full((count, n_obs, 1), n_obs**-0.5)], axis=2)
    for left in range(n_obs, n_obs - n_obs // 10, -1):
        lengths = np.einsum("rti,rti->rt", basis, basis)
        worst, length = lengths.argmax(axis=1), lengths.max(axis=1)
        drops = length - 1 / left > leverage_limit(left, n)
        stays[going[drops], worst[drops]] = False
        singular[going[drops]] = length[drops] > 1 - _SINGULAR
        goes_on = drops & ~singular[going]
        if not goes_on.any():
            break
        going, basis, worst, length = going[goes_on], basis[goes_on], worst[goes_on], length[goes_on]
        dropped = basis[np.arange(len(going)), worst]
        basis[np.arange(len(going)), worst] = 0
        stretch = ((1 - length) ** -0.5 - 1) / length  # makes the basis orthonormal again
        basis += (basis @ dropped[:, :, None]) * (stretch[:, None] * dropped)[:, None, :]
    return stays, singular


@dataclass(frozen=True)
class Rows:
    """Centred observations (replicates, N, n), on which the score tests are run."""

    values: np.ndarray

    @cached_property
    def trimming(self) -> tuple[np.ndarray, np.ndarray]:
        return trim(self.values)

    @cached_property
    def trimmed(self) -> np.ndarray:
        """The rows that stay, centred again, with zeros for those dropped."""
        stays = self.trimming[0][:, :, None]
        mean = (self.values * stays).sum(axis=1, keepdims=True) / stays.sum(axis=1, keepdims=True)
        return (self.values - mean) * stays

    def p_values(self, members: np.ndarray, others: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The larger of the two score tests' p-values, (replicates, tests), and 1 where not `wanted`.

        Test t is of the variables `members[t]` against those marked in `others[t]`.
        """
        stays, singular = self.trimming
        wanted = wanted & ~singular[:, None]
        p = _score_test(self.values, np.full(len(stays), stays.shape[1]), members, others, wanted)
        if (again := ~stays.all(axis=1)).any():
            trimmed = _score_test(
                self.trimmed[again], stays[again].sum(axis=1), members, others, wanted[again]
            )
            p[again] = np.maximum(p[again], trimmed)
        return p


def _score_test(
    rows: np.ndarray, counts: np.ndarray, members: np.ndarray, others: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """T/N is referred to Beta(d/2, (N − d)/2), where d = q − k + 1."""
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

    With A the scatter matrix, u = a'X_I the k-th canonical variate and w = A_II a, the statistic
    (Σ m_t)'(Σ m_t m_t')⁻¹(Σ m_t) of m_t = u_t Z_t equals 1 / w'(A_IF Ω⁻¹ A_FI)⁻¹w, which needs no Z.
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
