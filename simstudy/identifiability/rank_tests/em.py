"""The rank test on the EM covariance matrix S of incomplete rows, for `focused_robust`.

Let Z be X_F, or its k focused directions. With a the k-th canonical vector of X_I against Z, g = a'S_IZ, and
the rows of C are the other canonical variates' covariances with Z. `distance` gives T, with d degrees of
freedom, for two estimates of Ω, and the larger p-value counts:

- for normal data: the upper tail of Beta(d/2, (N − d)/2) at T/N;
- the sandwich: that of Beta(d/2, (M − d)/2) at T/(M + T), where each pair of the block shares M rows or more.

If trimming the completed rows drops any, both are repeated on the rest. Where EM fails, p is 1.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np

from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import focused
from simstudy.identifiability.rank_tests.beta import Beta
from simstudy.identifiability.rank_tests.distance import distance, free_lists
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.identifiability.rank_tests.trimming import trim
from simstudy.kernels.jit import leaf_kernel
from simstudy.moments.em import Em, NotConverged, em, pair_places
from simstudy.scaling import standardised

_VALUES_AT_ONCE = 1 << 19


@lru_cache(maxsize=1)
def of(rows: Rows) -> "EmTest":
    """The test on a single replicate. It is kept, because a search calls for it many times."""
    values = rows.values[0]
    sizes = np.nanmax(np.abs(values), axis=0)
    if sizes.max() > 1e50 or sizes.min() < 1e-50:  # fourth moments would overflow. The test ignores units
        return EmTest(values / sizes)
    return EmTest(values, rows.em)


def p_values(values: np.ndarray, graph: MinorGraph, level: float | None = None) -> np.ndarray:
    """`EmTest.p_values`, (replicates, V), for many samples (replicates, N, n) at once."""
    step = max(1, 4 * _VALUES_AT_ONCE // graph.n**4)  # each fit holds several matrices of side n²/2
    parts = (values[start : start + step] for start in range(0, len(values), step))
    return np.concatenate([_Fits([*map(EmTest, part)]).p_values(graph, level) for part in parts])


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
        return _Fits([self]).p_values(graph, level)[0]


class _Fits:
    """The fits of several samples, which are tested together. Fit f belongs to the sample `owners[f]`."""

    def __init__(self, samples: Sequence[EmTest]) -> None:
        counts = np.array([len(sample.fits) for sample in samples])
        self.fitted, self.owners = counts > 0, np.repeat(np.arange(len(samples)), counts)
        self.fits = [fit for sample in samples for fit in sample.fits]
        self.correlations = np.array([fit.correlation for fit in self.fits])
        self.joint_counts = np.array([fit.joint_counts for fit in self.fits])

    def p_values(self, graph: MinorGraph, level: float | None) -> np.ndarray:
        found = np.ones((len(self.fitted), graph.vertex_count))
        step = max(1, _VALUES_AT_ONCE // (len(found) * graph.n**2))
        for start in range(0, graph.vertex_count if self.fits else 0, step):
            some = np.arange(start, min(start + step, graph.vertex_count))
            found[:, some] = self._p_values(graph.part(some), level)
        return found

    def _p_values(self, graph: MinorGraph, level: float | None) -> np.ndarray:
        """The wide sandwich test is the slow one, so it is run last, and only where it could matter."""
        fitted, narrowed = self.fitted[:, None], graph.free_sizes > graph.k
        narrow = self._largest(graph, fitted & narrowed, _Block.both, narrow=True)
        at_worst = focused.combine(graph, narrow, np.ones_like(narrow))
        normal = self._largest(graph, fitted & (at_worst >= (level or 0)), _Block.normal)
        at_best = focused.combine(graph, narrow, normal)
        helps = at_best < np.where(narrowed, np.minimum(at_worst, level or 1), 1)
        wide = np.maximum(normal, self._largest(graph, helps, _Block.sandwich))
        return focused.combine(graph, narrow, wide)

    def _largest(
        self,
        graph: MinorGraph,
        wanted: np.ndarray,
        test: Callable[["_Block"], np.ndarray],
        narrow: bool = False,
    ) -> np.ndarray:
        """The largest p-value over each sample's fits, (samples, V), and 1 where it is not `wanted`."""
        found, (which, vertices) = 1.0 - wanted, np.nonzero(wanted[self.owners])
        if len(which):
            block = _Block(self, which, graph.part(vertices), narrow)
            np.maximum.at(found, (self.owners[which], vertices), test(block))
        return found


class _Fit:
    """EM's estimates, and the sampling covariance matrices Ω (V, d, d) of a'SB, for a (V, k) and B (V, n, d).

    Beyond 50 variables, Ω is bounded by that of the equivalent complete rows, divided by their efficiency.
    Raises `NotConverged` if the rows do not determine Ω.
    """

    def __init__(self, fit: Em) -> None:
        seen = 1.0 - fit.patterns.missing
        self.em, self.n_obs, self.joint_counts = fit, len(seen), seen.T @ seen
        self.correlation, self.deviations = standardised(fit.covariance)
        _ = fit.normal_errors if fit.exact else fit.efficiency  # so that it fails here, if at all

    def normal(self, members: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.em.exact:
            return self._contracted(self.em.normal_errors, members, a, b)
        v = self.em.equivalent_covariance
        cross = a[:, None] @ v[members] @ b
        own = a[:, None] @ v[members[..., None], members[:, None]] @ a[..., None]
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


@leaf_kernel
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
    """The covariances of X_I with Z = XB, for each vertex v of `graph` in the fit `which[v]`."""

    def __init__(self, fits: _Fits, which: np.ndarray, graph: MinorGraph, narrow: bool) -> None:
        members, correlation = graph.members, fits.correlations
        correlation = correlation[which] if len(correlation) > 1 else correlation
        if narrow:
            b = np.nan_to_num(focused.directions(fits.correlations, graph, which))
        else:
            free, real = free_lists(graph)
            b = np.ascontiguousarray((np.eye(graph.n)[free] * real[..., None]).mT)
        tests, image = np.arange(len(which))[:, None], correlation @ b
        own = fits.correlations[which[:, None, None], members[..., None], members[:, None]]
        left = np.linalg.inv(np.linalg.cholesky(own))
        cross, within = left @ image[tests, members], b.mT @ image + 1e-12 * np.eye(b.shape[2])
        vectors = np.linalg.eigh(cross @ np.linalg.solve(within, cross.mT))[1].mT  # the weakest first
        self.rows, a = vectors @ cross, (vectors[:, :1] @ left)[:, 0]
        self.df = 1 if narrow else graph.free_sizes - graph.k + 1
        self.n_obs = np.array([fit.n_obs for fit in fits.fits])[which]
        counts = fits.joint_counts[which[:, None], members].min(axis=1)
        self.joint = np.where(graph.free, counts, np.inf).min(axis=1)
        ends = np.searchsorted(which, np.arange(len(fits.fits) + 1)).tolist()
        self.forms = [
            (fit, members[at], a[at] / fit.deviations[members[at]], b[at] / fit.deviations[:, None])
            for fit, at in zip(fits.fits, map(slice, ends, ends[1:]), strict=True)
            if at.start < at.stop
        ]

    def normal(self) -> np.ndarray:
        statistic = self._statistic(_Fit.normal)
        return Beta(self.df / 2, (self.n_obs - self.df) / 2).upper_tail(statistic / self.n_obs)

    def sandwich(self) -> np.ndarray:
        statistic, law = self._statistic(_Fit.sandwich), Beta(self.df / 2, (self.joint - self.df) / 2)
        return np.where(self.joint > self.df, law.upper_tail(statistic / (self.joint + statistic)), 1)

    def both(self) -> np.ndarray:
        return np.maximum(self.normal(), self.sandwich())

    def _statistic(self, omega: Callable[..., np.ndarray]) -> np.ndarray:
        omegas = np.concatenate([omega(*form) for form in self.forms])
        return distance(self.rows[:, 0], omegas, self.rows[:, 1:])
