"""The rank test on the polychoric correlations of ordinal answers, for `focused_robust`.

It is a score test: variances are taken at the nearest block of rank k − 1, not at the estimates.

1. B is the I × F block of correlations, each maximising its log-likelihood plus log(1 − ρ²).
2. Take the SVD of w_i B_ij w_j, where w_i² is the share of column i's latent variance that its answers carry.
3. R⁰ is the part of rank k − 1, divided by w_i w_j. With u the k-th left vector, a_i = w_i u_i. The rows of C
   are the first k − 1 right vectors, divided by w_j.
4. With U, J, Q and ψ of `moments.polychoric` at R⁰, `distance` is applied to

       g_j = Σ_i a_i (R⁰_ij + U_ij/J_ij)      h_jt = Σ_i a_i ψ_ijt
       Ω = hh' + diag_j Σ_i a_i² max(0, 1 − Q_ij/J_ij)/J_ij

The last term keeps the level when rare cells happen to be empty, which makes hh' too small.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import focused
from simstudy.identifiability.rank_tests.distance import distance, free_lists
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.kernels.jit import inline, leaf_kernel
from simstudy.moments import polychoric, roots
from simstudy.moments.margins import FEW_VALUES, Margins, distinct, margins
from simstudy.moments.polychoric import LEAST_INFORMATION, Work

_NULL_LIMIT = 0.99
_VALUES_AT_ONCE = 1 << 19


class _Terms(NamedTuple):
    """Step 4 for some vertices: g, h (with a last axis of rows), Ω's diagonal term, and C."""

    g: np.ndarray
    h: np.ndarray
    diagonal: np.ndarray
    others: np.ndarray

    def p_values(self, df: np.ndarray | int, directions: np.ndarray | None = None) -> np.ndarray:
        """Test against all of F, or against `directions` (V, q, k) of it."""
        g, h, diagonal, others = self
        extra = diagonal[..., None] * np.eye(g.shape[1])
        if directions is not None:
            g, h, others = (g[:, None] @ directions)[:, 0], directions.mT @ h, others @ directions
            extra = directions.mT @ extra @ directions
        return np.nan_to_num(special.chdtrc(df, distance(g, h @ h.mT + extra, others)), nan=1)


@lru_cache(maxsize=1)
def of(rows: Rows) -> "LatentTest":
    """The test on a single replicate. It is kept, because a search calls for it many times."""
    return LatentTest(rows.values)


class LatentTest:
    """The test on some samples (replicates, N, n), with NaN for missing.

    A column with over 12 values is cut at its octiles, so nothing is assumed of its own distribution.

    Attributes:
        margins: Of all the samples side by side: variable i of replicate r is column rn + i.
        correlations: (replicates, n, n), the penalised estimates, with 0 where `unknown`.
        unknown: (replicates, n, n), true for a pair that no row answers, or that has a constant column.
        weights: (replicates, n), w.
    """

    def __init__(self, values: np.ndarray) -> None:
        size, n_obs, n = values.shape
        columns = _coarsened(values.mT.reshape(size * n, n_obs).T)
        self.margins = m = margins(columns, np.ones(size * n, bool))
        side, estimates = m.below.shape[1], np.ones((size, n, n))
        self._tables = np.empty((size, n * (n - 1) // 2, side, side))
        _step_one(m, polychoric.workspace(m), self._tables, estimates)
        self.unknown, self.correlations = np.isnan(estimates), np.nan_to_num(estimates)
        steps, shares = np.diff(np.exp(-(m.thresholds**2) / 2)), np.maximum(np.diff(m.below), 1e-300)
        carried = (steps**2 / shares).sum(axis=1) / (2 * np.pi) * m.answers / n_obs
        self.weights = w = np.sqrt(np.maximum(carried, 1e-12)).reshape(size, n)
        self._for_focusing = np.where(np.eye(n, dtype=bool), 1, self.correlations * w[..., None] * w[:, None])

    def p_values(self, graph: MinorGraph, wanted: np.ndarray, level: float | None = None) -> np.ndarray:
        """P-values (replicates, V), and 1 where not `wanted`. One below `level` may be an upper bound."""
        step = max(1, _VALUES_AT_ONCE // (int(graph.free_sizes.max(initial=1)) * self.margins.codes.shape[1]))
        p_values, (replicates, vertices) = np.ones(wanted.shape), np.nonzero(wanted)
        for start in range(0, len(vertices), step):
            r, v = replicates[start : start + step], vertices[start : start + step]
            known = ~(self.unknown[r[:, None], graph.members[v]] & graph.free[v, None]).any(axis=(1, 2))
            p_values[r, v] = np.where(known, self._p_values(r, graph.part(v), level or 0.0), 1)
        return p_values

    def _p_values(self, replicates: np.ndarray, tests: MinorGraph, level: float) -> np.ndarray:
        """Test each vertex of `tests` on its own replicate."""
        free, real = free_lists(tests)
        terms, (narrow, wide) = self._terms(replicates, tests, free, real), np.ones((2, len(free)))
        if (narrowed := tests.free_sizes > tests.k).any():
            directions = (
                focused.directions(self._for_focusing, tests, replicates) * self.weights[replicates, :, None]
            )
            narrow = terms.p_values(1, directions[np.arange(len(free))[:, None], free])
        if (waiting := ~narrowed | (narrow >= focused.NARROW_SHARE * level)).any():
            chosen = terms if waiting.all() else _Terms(*(each[waiting] for each in terms))
            wide[waiting] = chosen.p_values(tests.free_sizes[waiting] - tests.k + 1)
        return focused.combine(tests, narrow, wide)

    def _terms(self, replicates: np.ndarray, tests: MinorGraph, free: np.ndarray, real: np.ndarray) -> _Terms:
        """Steps 2 to 4."""
        at = replicates[:, None, None], tests.members[:, :, None], free[:, None]
        left, right, real = self.weights[at[0], at[1]], self.weights[at[0], at[2]], real[:, None]
        u, values, vt = np.linalg.svd(left * self.correlations[at] * real * right, full_matrices=False)
        null = np.clip(
            (u[..., :-1] * values[:, None, :-1]) @ vt[:, :-1] / (left * right), -_NULL_LIMIT, _NULL_LIMIT
        )
        (g, diagonal), h = np.zeros((2, *free.shape)), np.zeros((*free.shape, self.margins.codes.shape[1]))
        blocks = np.array(replicates), tests.members, free, tests.free_sizes, null, u[..., -1] * left[..., 0]
        _step_four(self.margins, self._tables, blocks, polychoric.workspace(self.margins), g, h, diagonal)
        return _Terms(g, h, diagonal, vt[:, :-1] * real / right)


def _coarsened(values: np.ndarray) -> np.ndarray:
    """Cut each column that has more than 12 values at its octiles."""
    values = values.copy(order="K")
    for i in np.flatnonzero(distinct(values) > FEW_VALUES):
        column, seen = values[:, i], ~np.isnan(values[:, i])
        cuts = np.quantile(column[seen], np.arange(1, 8) / 8)
        # Where most answers are the highest, ties go up, or else the column could become constant.
        column[seen] = np.searchsorted(
            cuts, column[seen], "right" if cuts[-1] == column[seen].max() else "left"
        )
    return values


@inline
def _place(i: int, j: int) -> int:
    """Where the table of the variables i < j is kept."""
    return j * (j - 1) // 2 + i


@leaf_kernel
def _step_one(m: Margins, work: Work, tables: np.ndarray, estimates: np.ndarray) -> None:
    size, n, _ = estimates.shape
    for r in range(size):
        for second in range(n):
            for first in range(second):
                i, j, table = r * n + first, r * n + second, tables[r, _place(first, second)]
                search = roots.start(0.0)
                polychoric.count(m, i, j, table)
                while not search.done:
                    rho, rest = search.rho, 1 - search.rho**2
                    slope, information, _ = polychoric.score(m, i, j, rho, table, True, work)
                    curvature = 2 * (1 + rho * rho) / rest**2 if information > 0 else 0.0
                    slope, information = slope - 2 * rho / rest, information + curvature
                    search = roots.step(search, slope, information, False)
                estimates[r, first, second] = estimates[r, second, first] = search.rho


@leaf_kernel
def _step_four(
    m: Margins,
    tables: np.ndarray,
    blocks: Any,
    work: Work,
    g: np.ndarray,
    h: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    (replicates, members, free, sizes, null, a), n = blocks, len(m.codes) // len(tables)
    for v, r in enumerate(replicates):
        for y in range(sizes[v]):
            for x in range(members.shape[1]):
                first, second = min(members[v, x], free[v, y]), max(members[v, x], free[v, y])
                i, j, table = r * n + first, r * n + second, tables[r, _place(first, second)]
                rho, weight = null[v, x, y], a[v, x]
                slope, information, squares = polychoric.score(m, i, j, rho, table, True, work)
                if information > LEAST_INFORMATION:
                    g[v, y] += weight * (rho + slope / information)
                    diagonal[v, y] += weight**2 * max(0.0, 1 - squares / information) / information
                    polychoric.influences(m, i, j, rho, weight / information, work, work.corners.cdf)
                    polychoric.add_by_answers(m, i, j, work.corners.cdf, h[v, y])
                else:
                    g[v, y] += weight * rho
                    diagonal[v, y] += weight**2 / LEAST_INFORMATION
