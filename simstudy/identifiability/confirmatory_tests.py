"""Certifying a confirmatory model from one sample. docs/decision.md gives the conditions and their level."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb, prod
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from simstudy.identifiability.generic.confirmatory import Pattern, follows_from_unrestricted_model, zero_rows
from simstudy.identifiability.generic.products import Products
from simstudy.identifiability.minor_graph import MAX_K, induced
from simstudy.identifiability.p_values import RankTest

_CANDIDATES = 8  # subsets to test for each rank condition


class BlockTest(NamedTuple):
    """One test that the block of Σ with these rows and columns has full row rank, after Bonferroni's rule."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    correlation: float
    p_value: float
    p_adjusted: float


def route(pattern: Pattern) -> str | None:
    """How data could certify the model: by its `pure` variables, the `unrestricted` model, or not at all."""
    loadings, pure = pattern.loadings, pattern.pure
    has_marker = pattern.unjoined[~pure][:, pure] @ loadings[pure]
    if has_marker[loadings[~pure]].all() and pattern.products().identified:
        return "pure" if loadings.sum(axis=1).max() <= MAX_K else None
    return "unrestricted" if loadings.shape[1] <= MAX_K and follows_from_unrestricted_model(pattern) else None


@dataclass(frozen=True)
class PairTests:
    """The tests that the covariances of pure variables are not zero, and what the kept ones fix."""

    rank_test: RankTest
    pattern: Pattern

    @cached_property
    def _sorted(self) -> tuple[Products, list[BlockTest]]:
        products = self.pattern.products()
        pairs = np.flatnonzero(self.pattern.pure)[products.pairs]
        p_values, correlations = self.rank_test.pairs(pairs), abs(self.rank_test.correlation[tuple(pairs.T)])
        order, adjusted = np.lexsort((-correlations, p_values)), np.minimum(p_values * len(pairs), 1)
        columns = (each[order].tolist() for each in (pairs, correlations, p_values, adjusted))
        tests = [BlockTest((i,), (j,), *rest) for (i, j), *rest in zip(*columns, strict=True)]
        return replace(products, pairs=products.pairs[order]), tests

    @property
    def tests(self) -> list[BlockTest]:
        """One for each row of A, the strongest first."""
        return self._sorted[1]

    @cached_property
    def _needed(self) -> int:
        """How many of the strongest pairs fix every parameter. All of them do, since the route is `pure`."""
        low, high = 0, int(self.pattern.pure.sum())
        while high < len(self.tests) and not self._suffice(high):  # few pairs are quicker to judge
            low, high = high + 1, 2 * high
        return bisect_left(range(len(self.tests)), True, low, min(high, len(self.tests)), key=self._suffice)

    @property
    def p_value(self) -> float:
        """The least α at which the kept pairs fix every parameter."""
        return self.tests[self._needed - 1].p_adjusted

    def certificate(self) -> list[BlockTest]:
        """A few strong pairs that fix every parameter."""
        return [self.tests[place] for place in self._sorted[0].first(self._needed).needed()]

    def unfixed(self, alpha: float) -> tuple[int, ...]:
        """The variables whose loadings the pairs kept at this level do not fix."""
        _, fixed = self._fixed(sum(test.p_adjusted < alpha for test in self.tests))
        return tuple(np.flatnonzero(self.pattern.pure)[~fixed].tolist())

    def _fixed(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Two masks of the pure variables: the *core*, and all whose loadings the strongest pairs fix.

        The core's own pairs fix its loadings, and show that none is zero. Any other loading, even a zero one,
        is then σ_ij / (λ_j φ), for an unjoined core variable j whose φ is shown not to be zero.
        """
        kept, pure = self._sorted[0].first(count), self.pattern.pure
        core = np.asarray(~(abs(kept.magnitude_kernel[: len(kept.factor)]) > 1e-6).any(axis=1))
        own = kept if core.all() else kept.among(core)
        if not core.any() or not own.identified:
            return np.zeros_like(core), np.zeros_like(core)
        related = own.correlated | own.correlated.T | np.eye(len(own.correlated), dtype=bool)
        partners = self.pattern.unjoined[pure][:, pure] & related[kept.factor][:, kept.factor]
        return core, core | partners[:, core].any(axis=1)

    def _suffice(self, count: int) -> bool:
        """Whether so many pairs fix the pure loadings, with a core that also gives Φ and the others."""
        (core, fixed), pattern = self._fixed(count), self.pattern
        places = np.flatnonzero(pattern.pure)[core]
        markers = pattern.unjoined[:, places] @ pattern.loadings[places]  # by variable and factor
        has_pair = pattern.loadings[places].T @ markers[places]
        crossed = pattern.loadings & ~pattern.pure[:, None]
        return bool(core.any() and fixed.all() and has_pair[pattern.phi].all() and markers[crossed].all())


def marker_tests(rank_test: RankTest, pattern: Pattern) -> list[BlockTest]:
    """For each set of factors that a variable loads on, a test that their pure indicators have full rank."""
    loadings, rng, tests = pattern.loadings, np.random.default_rng(0), []
    strength = (rank_test.correlation**2 * pattern.unjoined).sum(axis=1)
    for factors in np.unique(loadings[~pattern.pure], axis=0):
        choices = [np.flatnonzero(column & pattern.pure) for column in loadings.T[factors]]
        subsets = np.column_stack([rng.choice(each, _CANDIDATES) for each in choices])
        subsets[0] = [each[strength[each].argmax()] for each in choices]
        tests.append(_best(rank_test, pattern, subsets, prod(map(len, choices))))
    return tests


def axis_tests(rank_test: RankTest, pattern: Pattern) -> list[BlockTest]:
    """For each factor, a test that the variables which do not load on it have rank k − 1."""
    k, tests = pattern.loadings.shape[1], []
    components, rng = rank_test.components[:, :k], np.random.default_rng(0)
    for zeros in map(np.flatnonzero, zero_rows(pattern)):
        weights = [rng.lognormal(0, spread, len(zeros)) for spread in np.linspace(0, 1, _CANDIDATES)]
        pivots = [qr(components[zeros].T * each, mode="r", pivoting=True)[1][: k - 1] for each in weights]
        tests.append(_best(rank_test, pattern, zeros[np.array(pivots)], comb(len(zeros), k - 1)))
    return tests


def _best(rank_test: RankTest, pattern: Pattern, subsets: np.ndarray, family: int) -> BlockTest:
    """The strongest vertex test among these subsets, which were chosen from `family` possible ones."""
    graph = induced(pattern.unjoined, subsets)
    if not graph.vertex_count:
        return BlockTest(tuple(sorted(subsets[0].tolist())), (), np.nan, 1.0, 1.0)
    if rank_test.by_edge:
        rank_test = RankTest(rank_test.correlation, rank_test.n_obs, "pooled")
    p_values = rank_test(graph, family)
    best = p_values.ranks.argmin()
    found = (float(each[best]) for each in (p_values.correlations, p_values.unadjusted, p_values.adjusted))
    rows, columns = graph.members[best].tolist(), np.flatnonzero(graph.free[best]).tolist()
    return BlockTest(tuple(rows), tuple(columns), *found)
