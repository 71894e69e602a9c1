"""Choosing which vertices to test, when the minor graph is too large to test them all.

Bonferroni's rule covers every subset at once, so a proof found by searching is as valid as any other. The
search only proposes subsets: the usual tests and criteria then judge the graph that they induce.
"""

from typing import Any

import numpy as np

from simstudy.identifiability.generic.proof import anchors
from simstudy.identifiability.minor_graph import MinorGraph, induced
from simstudy.identifiability.p_values import PValues, RankTest
from simstudy.identifiability.proving import cycle_certificate
from simstudy.identifiability.rank_tests import pooled

_ROUNDS = ((8, 2), (64, 8), (400, 30))  # triangles to draw, and how many of the best to test
_SWAPS = 8  # single variables to swap into the best triangle
_EXTENSIONS = 3  # times in each round to add vertices for the unreached variables
_CLEARLY = 1e-6  # the share of α at which a certificate is not worth improving
_ANCHORS = 400  # vertices with large free sets to test, in a dense residual graph
_DENSE = 0.9  # a residual graph is dense if fewer than this share of the pairs are unjoined


class SubsetSearch:
    """A seeded search on one sample. `unjoined` (n, n) marks the pairs that no residual edge joins."""

    def __init__(self, rank_test: RankTest, unjoined: np.ndarray, k: int) -> None:
        self.rank_test, self.unjoined, self.k, self.n = rank_test, unjoined, k, len(unjoined)
        self.components, self.rng = rank_test.components, np.random.default_rng(0)

    def for_certificate(self, criterion: str, alpha: float, family: int) -> PValues:
        """Test ever more odd cycles, and vertices that join the variables they miss, until they certify."""
        pool = np.empty((0, self.k), np.int32)
        for drawn, tested in _ROUNDS:
            triangles = self._best(self._triangles(drawn, self.components[:, : self.k]), tested)
            if len(triangles) and criterion == "fill" and not len(pool):  # improving them is often needless
                p_values = self.rank_test(induced(self.unjoined, np.concatenate(triangles)), family, alpha)
                if p_values.meets(criterion, p_values.kept(alpha * _CLEARLY)):
                    return p_values
            if len(triangles):
                pool = np.concatenate([pool, *triangles, self._improved(triangles[0])])
            else:
                pool = np.concatenate([pool, *(self._long_cycle() for _ in range(tested // 2))])
            for _ in range(_EXTENSIONS):
                p_values = self.rank_test(induced(self.unjoined, pool), family, alpha)
                if p_values.meets(criterion, p_values.kept(alpha)):
                    return p_values
                nearest = cycle_certificate(p_values, criterion, alpha)
                if nearest is None:
                    break
                anchor = nearest.cycle[self.rng.integers(len(nearest.cycle))].source
                pool = np.concatenate([pool, self._reaching(anchor, nearest.unreached, criterion)])
        if criterion != "fill" or self.unjoined.mean() >= _DENSE:
            return p_values
        pool = np.concatenate([pool, self._with_large_free_sets()])
        return self.rank_test(induced(self.unjoined, pool), family, alpha)

    def for_negative_cycle(self) -> list[MinorGraph]:
        """Two graphs, whose minors would betray an extra factor, and an omitted residual edge.

        Both have some strong vertices. Joining the two would double the edges, and add little.
        """
        k, wider = self.k, self.components[:, : self.k + 2]
        strong = self._triangles(20, self.components[:, :k]).reshape(-1, k)
        tilted = [
            self._triangles(2, wider @ self.rng.standard_normal((wider.shape[1], k))).reshape(-1, k)
            for _ in range(60)
        ]
        first, swapped = np.concatenate([strong, *tilted])[: 3 + 24 // k], []
        for variable in self._ends_of_largest_residuals(6):
            for place in range(k):
                swapped.append(first.copy())
                swapped[-1][:, place] = variable
        return [induced(self.unjoined, np.concatenate([strong, *more])) for more in (tilted, swapped)]

    def _with_large_free_sets(self) -> np.ndarray:
        """Strong vertices for a dense residual graph, where odd cycles are rare but `fill` needs none."""
        loadings, draws = self.components[:, : self.k], -(-_ANCHORS // (2 * self.n))
        found = np.concatenate([anchors(self.unjoined, self.k, self.rng, loadings) for _ in range(draws)])
        return found[np.argsort(-self._strength(found), kind="stable")[:_ANCHORS]]

    def _ends_of_largest_residuals(self, pairs: int) -> np.ndarray:
        common = self.components[:, : self.k]
        residuals = np.triu(abs(self.rank_test.correlation - common @ common.T) * self.unjoined)
        return np.unique(np.unravel_index(residuals.argsort(axis=None)[-pairs:], residuals.shape))

    def _free(self, variables: Any) -> np.ndarray:
        return np.logical_and.reduce(self.unjoined[list(variables)])

    def _pivot(self, loadings: np.ndarray, allowed: np.ndarray, first: int | None = None) -> list[int] | None:
        """Choose k allowed rows as pivoted QR does: each the longest, once the earlier are projected out."""
        if allowed.sum() < self.k:
            return None
        rest, allowed = loadings.copy(), allowed.copy()
        chosen: list[int] = []
        for _ in range(self.k):
            squares = np.einsum("ij,ij->i", rest, rest)
            best = int(np.where(allowed, squares, -1).argmax()) if first is None or chosen else first
            rest -= np.outer(rest @ rest[best], rest[best] / (squares[best] + 1e-300))
            allowed[best] = False
            chosen.append(best)
        return chosen

    def _triangles(self, tries: int, loadings: np.ndarray) -> np.ndarray:
        """Triples of mutually free subsets, (triples, 3, k). Later tries weight the rows at random."""
        found = []
        for attempt in range(tries):
            weights = self._weights() if attempt else 1
            allowed = np.ones(self.n, bool)
            triple: list[list[int]] = []
            while len(triple) < 3 and (subset := self._pivot(loadings * weights, allowed)):
                triple.append(sorted(subset))
                allowed &= self._free(subset)
            if len(triple) == 3:
                found.append(triple)
        return np.array(found, np.int32).reshape(-1, 3, self.k)

    def _weights(self) -> np.ndarray:
        return np.exp(self.rng.normal(0, self.rng.uniform(0.1, 1), (self.n, 1)))

    def _long_cycle(self) -> np.ndarray:
        """Where no triangle fits, walk away from a subset until an even step is free of it: an odd cycle.

        Odd steps take up the first subset's variables, which drives the even steps off them.
        """
        loadings = self.components[:, : self.k] * self._weights()
        walk = [self._pivot(loadings, np.ones(self.n, bool))]
        while walk[-1] and len(walk) <= 4 * self.k:
            away, even = self._free(walk[0]), len(walk) % 2 == 0
            favoured = np.where(away == even, 10, 1)[:, None]
            walk.append(self._pivot(loadings * favoured, self._free(walk[-1])))
            if even and walk[-1] and away[walk[-1]].all():
                break
        return np.array([subset for subset in walk if subset], np.int32).reshape(-1, self.k)

    def _strength(self, subsets: np.ndarray) -> np.ndarray:
        """Each subset's k-th canonical correlation with its free set, or 0 if it is no vertex."""
        graph = induced(self.unjoined, subsets)
        found = pooled.correlations(graph, self.rank_test.sample)
        strength = dict(zip(map(tuple, graph.members.tolist()), found, strict=True))
        return np.array([strength.get(tuple(sorted(subset)), 0.0) for subset in subsets.tolist()])

    def _best(self, triangles: np.ndarray, count: int) -> np.ndarray:
        weakest = self._strength(triangles.reshape(-1, self.k)).reshape(-1, 3).min(axis=1)
        return triangles[np.argsort(-weakest, kind="stable")[:count]]

    def _improved(self, triangle: np.ndarray) -> np.ndarray:
        """Swap single variables into the weakest vertex while that strengthens it."""
        triangle, strength = triangle.copy(), self._strength(triangle)
        for _ in range(_SWAPS):
            weakest = strength.argmin()
            allowed = np.flatnonzero(self._free(np.delete(triangle, weakest, axis=0).ravel()))
            swapped = np.tile(triangle[weakest], (self.k, len(allowed), 1))
            swapped[np.arange(self.k), :, np.arange(self.k)] = allowed
            gains = self._strength(swapped := swapped.reshape(-1, self.k))
            if gains.max() <= strength[weakest]:
                break
            triangle[weakest], strength[weakest] = swapped[gains.argmax()], gains.max()
        return triangle

    def _reaching(self, anchor: tuple[int, ...], unreached: tuple[int, ...], criterion: str) -> np.ndarray:
        """For each variable, a neighbour of the anchor that is free of it, and for `cover` one with it."""
        loadings, beside = self.components[:, : self.k], self._free(anchor)
        found = []
        for variable in unreached:
            found.append(self._pivot(loadings, beside & self.unjoined[variable]))
            if criterion == "cover":  # if the anchor is not free of the variable, go by way of that subset
                via = beside if beside[variable] or not found[-1] else self._free(found[-1])
                found.append(self._pivot(loadings, via, first=variable))
        return np.array([subset for subset in found if subset], np.int32).reshape(-1, self.k)
