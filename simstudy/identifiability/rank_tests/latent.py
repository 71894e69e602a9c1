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
from typing import NamedTuple

import numpy as np
from scipy import special

from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import focused
from simstudy.identifiability.rank_tests.distance import distance, free_lists
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.kernels.jit import kernel
from simstudy.moments import latent, polychoric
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
        return special.chdtrc(df, distance(g, h @ h.mT + extra, others))


@lru_cache(maxsize=1)
def of(rows: Rows) -> "LatentTest":
    """The test on a single replicate. It is kept, because a search calls for it many times."""
    return LatentTest(rows.values[0])


class LatentTest:
    """The test on one sample (N, n), with NaN for missing.

    A column with over 12 values is cut at its octiles, so nothing is assumed of its own distribution.

    Attributes:
        correlation: (n, n), the penalised estimates, with 0 where `unknown`.
        unknown: (n, n), true for a pair that no row answers, or that has a constant column.
        weights: (n,), w.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.margins = m = margins(_coarsened(values), np.ones(values.shape[1], bool))
        self.tables, estimates = polychoric.joint_tables(m), latent.correlations(m, penalised=True)[0]
        self.unknown, self.correlation = np.isnan(estimates), np.nan_to_num(estimates)
        steps, shares = np.diff(np.exp(-(m.thresholds**2) / 2)), np.maximum(np.diff(m.below), 1e-300)
        carried = (steps**2 / shares).sum(axis=1) / (2 * np.pi) * m.answers / len(values)
        self.weights = np.sqrt(np.maximum(carried, 1e-12))

    def p_values(self, graph: MinorGraph, level: float | None = None) -> np.ndarray:
        """Each vertex's p-value. One that is below `level` may be given as an upper bound, also below it."""
        step = max(1, _VALUES_AT_ONCE // (int(graph.free_sizes.max(initial=1)) * self.margins.codes.shape[1]))
        p_values = np.ones(graph.vertex_count)
        known = np.flatnonzero(~(self.unknown[graph.members].any(axis=1) & graph.free).any(axis=1))
        for start in range(0, len(known), step):
            some = known[start : start + step]
            p_values[some] = self._p_values(graph.part(some), level or 0.0)
        return p_values

    def _p_values(self, graph: MinorGraph, level: float) -> np.ndarray:
        free, real = free_lists(graph)
        terms, (narrow, wide) = self._terms(graph, free, real), np.ones((2, graph.vertex_count))
        if (narrowed := graph.free_sizes > graph.k).any():
            weighted = self.correlation * np.outer(self.weights, self.weights)
            np.fill_diagonal(weighted, 1)
            directions = focused.directions(weighted, graph, np.arange(len(free))) * self.weights[:, None]
            narrow = terms.p_values(1, np.nan_to_num(np.take_along_axis(directions, free[..., None], axis=1)))
        if (waiting := ~narrowed | (narrow >= focused.NARROW_SHARE * level)).any():
            chosen = terms if waiting.all() else _Terms(*(each[waiting] for each in terms))
            wide[waiting] = chosen.p_values(graph.free_sizes[waiting] - graph.k + 1)
        return focused.combine(graph, narrow, wide)

    def _terms(self, graph: MinorGraph, free: np.ndarray, real: np.ndarray) -> _Terms:
        left, right = self.weights[graph.members], self.weights[free][:, None]
        block = self.correlation[graph.members[:, :, None], free[:, None]] * real[:, None]
        u, values, vt = np.linalg.svd(left[..., None] * block * right, full_matrices=False)
        null = (u[..., :-1] * values[:, None, :-1]) @ vt[:, :-1] / (left[..., None] * right)
        g, diagonal = np.zeros((2, *free.shape))
        h = np.zeros((*free.shape, self.margins.codes.shape[1]))
        tests = (
            graph.members,
            free,
            graph.free_sizes,
            np.clip(null, -_NULL_LIMIT, _NULL_LIMIT),
            u[..., -1] * left,
        )
        _step_four(self.margins, self.tables, *tests, polychoric.workspace(self.margins), g, h, diagonal)
        return _Terms(g, h, diagonal, vt[:, :-1] * real[:, None] / right)


def _coarsened(values: np.ndarray) -> np.ndarray:
    """Cut each column that has more than 12 values at its octiles."""
    values = values.copy()
    for i in np.flatnonzero(distinct(values) > FEW_VALUES):
        column, seen = values[:, i], ~np.isnan(values[:, i])
        cuts = np.quantile(column[seen], np.arange(1, 8) / 8)
        # Where most answers are the highest, ties go up, or else the column could become constant.
        column[seen] = np.searchsorted(
            cuts, column[seen], "right" if cuts[-1] == column[seen].max() else "left"
        )
    return values


@kernel
def _step_four(
    m: Margins,
    tables: np.ndarray,
    members: np.ndarray,
    free: np.ndarray,
    sizes: np.ndarray,
    null: np.ndarray,
    a: np.ndarray,
    work: Work,
    g: np.ndarray,
    h: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    for v in range(len(members)):
        for y in range(sizes[v]):
            for x in range(members.shape[1]):
                i, j = min(members[v, x], free[v, y]), max(members[v, x], free[v, y])
                rho, weight, table = null[v, x, y], a[v, x], tables[polychoric.place(i, j)]
                slope, information, squares = polychoric.score(m, i, j, rho, table, np.bool_(True), work)
                if information > LEAST_INFORMATION:
                    g[v, y] += weight * (rho + slope / information)
                    diagonal[v, y] += weight**2 * max(0.0, 1 - squares / information) / information
                    polychoric.influences(m, i, j, rho, weight / information, work, work.cdf)
                    polychoric.add_by_answers(m, i, j, work.cdf, h[v, y])
                else:
                    g[v, y] += weight * rho
                    diagonal[v, y] += weight**2 / LEAST_INFORMATION
