"""The rank test on the EM covariance matrix S of incomplete rows, for `focused_robust`.

Let Z be X_F, or its k focused directions. With a the k-th canonical vector of X_I against Z, g = a'S_IZ, and
the rows of C are the other canonical variates' covariances with Z. `distance` gives T, with d degrees of
freedom, for two estimates of Ω, and the larger p-value counts:

- for normal data: the upper tail of Beta(d/2, (N − d)/2) at T/N;
- the sandwich: that of Beta(d/2, (M − d)/2) at T/(M + T), where each pair of the block shares M rows or more.

If trimming the completed rows drops any, both are repeated on the rest. Where EM fails, p is 1.
"""

from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np

from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import focused
from simstudy.identifiability.rank_tests.beta import Beta
from simstudy.identifiability.rank_tests.distance import distance, free_lists
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.identifiability.rank_tests.trimming import trim
from simstudy.kernels.jit import kernel
from simstudy.moments.em import Em, NotConverged, em, pair_places
from simstudy.scaling import standardised

_VALUES_AT_ONCE = 1 << 20


@lru_cache(maxsize=1)
def of(rows: Rows) -> "EmTest":
    """The test on a single replicate. It is kept, because a search calls for it many times."""
    return EmTest(rows.values[0], rows.em)


class EmTest:
    """The test on one sample (N, n), with NaN for missing. `fit` saves time if EM has been run already.

    Attributes:
        stays: (N,), the rows that trimming keeps.
        fits: EM on all rows and, if they differ, on the trimmed rows. Empty if either fails.
    """

    def __init__(self, values: np.ndarray, fit: Em | None = None) -> None:
        values = values[~np.isnan(values).all(axis=1)]
        self.stays = np.ones(len(values), bool)
        self.fits: list[_Fit] = []
        with suppress(NotConverged):
            fit = fit or em(values)
            (self.stays,), (singular,) = trim(fit.completed[None])
            if not singular:
                self.fits = [_Fit(fit)] if self.stays.all() else [_Fit(fit), _Fit(em(values[self.stays]))]

    def p_values(self, graph: MinorGraph, level: float | None = None) -> np.ndarray:
        """Each vertex's p-value. With a `level`, it may be an upper bound on the same side of the level."""
        p_values, step = np.ones(graph.vertex_count), max(1, _VALUES_AT_ONCE // graph.n**2)
        with suppress(NotConverged):
            for start in range(0, graph.vertex_count if self.fits else 0, step):
                some = np.arange(start, min(start + step, graph.vertex_count))
                p_values[some] = self._p_values(graph.part(some), level)
        return p_values

    def _p_values(self, graph: MinorGraph, level: float | None) -> np.ndarray:
        """The wide sandwich test is the slow one, so it is run last, and only where it could matter."""
        (narrow, wide), narrowed = np.ones((2, graph.vertex_count)), graph.free_sizes > graph.k
        if narrowed.any():
            blocks = [_Block(fit, graph.part(narrowed), narrow=True) for fit in self.fits]
            narrow[narrowed] = np.max([np.maximum(each.normal(), each.sandwich()) for each in blocks], axis=0)
        at_worst = focused.combine(graph, narrow, wide)
        if (waiting := at_worst >= (level or 0)).any():
            wide[waiting] = np.max([_Block(fit, graph.part(waiting)).normal() for fit in self.fits], axis=0)
        at_best = focused.combine(graph, narrow, wide)
        if (helps := at_best < np.where(narrowed, np.minimum(at_worst, level or 1), 1)).any():
            sandwiches = [_Block(fit, graph.part(helps)).sandwich() for fit in self.fits]
            wide[helps] = np.max([wide[helps], *sandwiches], axis=0)
        return focused.combine(graph, narrow, np.where(helps, wide, 1))


class _Fit:
    """EM's estimates, and the sampling covariance matrices Ω (V, d, d) of a'SB, for a (V, k) and B (V, n, d).

    Beyond 50 variables, Ω is bounded by that of the equivalent complete rows, divided by their efficiency.
    """

    def __init__(self, fit: Em) -> None:
        seen = 1.0 - fit.patterns.missing
        self.em, self.n_obs, self.joint_counts = fit, len(seen), seen.T @ seen
        self.correlation, self.deviations = standardised(fit.covariance)

    def normal(self, members: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.em.exact:
            return self._contracted(self.em.normal_errors, members, a, b)
        v = self.em.equivalent_covariance
        cross, own = (
            a[:, None] @ v[members] @ b,
            a[:, None] @ v[members[..., None], members[:, None]] @ a[..., None],
        )
        return (own * (b.mT @ v @ b) + cross.mT @ cross) / (self.n_obs * self.em.efficiency)

    def sandwich(self, members: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.em.exact:
            return self._contracted(self.em.sandwich_errors, members, a, b)
        columns, found = self._columns, []
        for own, weights, others in zip(members, a, b, strict=True):
            products = others.T @ columns * (weights @ columns[own])
            products -= products.mean(axis=1, keepdims=True)
            found.append(products @ products.T)
        return np.array(found) / (self.n_obs**2 * self.em.efficiency)

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.ascontiguousarray(self.em.equivalent_rows.T)

    def _contracted(
        self, errors: np.ndarray, members: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> np.ndarray:
        n = len(self.deviations)
        combined = np.zeros((len(a), n, n))
        _combine(errors, pair_places(n), np.ascontiguousarray(members), np.ascontiguousarray(a), combined)
        return b.mT @ combined @ b


@kernel
def _combine(errors: np.ndarray, at: np.ndarray, members: np.ndarray, a: np.ndarray, out: np.ndarray) -> None:
    """Set `out[v]` to the covariance matrix of a'S_I·, from that of the covariances at the places `at`."""
    for v in range(len(out)):
        for x in range(a.shape[1]):
            for y in range(a.shape[1]):
                weight, left, right = a[v, x] * a[v, y], at[members[v, x]], at[members[v, y]]
                for i in range(len(at)):
                    row = errors[left[i]]
                    for j in range(len(at)):
                        out[v, i, j] += weight * row[np.uint64(right[j])]


class _Block:
    """The covariances of X_I with Z = XB, for each vertex of `graph`."""

    def __init__(self, fit: _Fit, graph: MinorGraph, *, narrow: bool = False) -> None:
        members, correlation = graph.members, fit.correlation
        if narrow:
            b = np.nan_to_num(focused.directions(correlation[None], graph, np.zeros(len(members), int)))
        else:
            free, real = free_lists(graph)
            b = (np.eye(graph.n)[free] * real[..., None]).mT
        left = np.linalg.inv(np.linalg.cholesky(correlation[members[..., None], members[:, None]]))
        cross = left @ correlation[members] @ b
        within = b.mT @ correlation @ b + 1e-12 * np.eye(b.shape[2])
        vectors = np.linalg.eigh(cross @ np.linalg.solve(within, cross.mT))[1].mT  # the weakest first
        self.fit, self.rows = fit, vectors @ cross
        a = (vectors[:, :1] @ left)[:, 0]
        self.form = members, a / fit.deviations[members], b / fit.deviations[:, None]
        self.df = 1 if narrow else graph.free_sizes - graph.k + 1
        self.joint = np.where(graph.free, fit.joint_counts[members].min(axis=1), np.inf).min(axis=1)

    def normal(self) -> np.ndarray:
        statistic, n_obs = (
            distance(self.rows[:, 0], self.fit.normal(*self.form), self.rows[:, 1:]),
            self.fit.n_obs,
        )
        return Beta(self.df / 2, (n_obs - self.df) / 2).upper_tail(statistic / n_obs)

    def sandwich(self) -> np.ndarray:
        statistic = distance(self.rows[:, 0], self.fit.sandwich(*self.form), self.rows[:, 1:])
        p_values = Beta(self.df / 2, (self.joint - self.df) / 2).upper_tail(
            statistic / (self.joint + statistic)
        )
        return np.where(self.joint > self.df, p_values, 1)
