"""Choosing which vertices to test, when the minor graph is too large to test them all.

Bonferroni's rule covers every subset at once, so a proof found by searching is as valid as any other. The
search only proposes subsets: the usual tests and criteria then judge the graph that they induce.
"""

from functools import cached_property

import numpy as np

from simstudy.identifiability.certificate import certificate
from simstudy.identifiability.evidence import Evidence, Tester
from simstudy.identifiability.minor_graph import MinorGraph, induced
from simstudy.identifiability.vertex_tests import vertex_statistics

_ROUNDS = ((8, 2), (64, 8), (400, 30))  # triangles to draw, and how many of the best to test
_SWAPS = 8
_REPAIRS = 3


class Search:
    """`unjoined` says which pairs of variables are free of each other. The search is seeded."""

    def __init__(self, tester: Tester, unjoined: np.ndarray, k: int) -> None:
        self.tester, self.unjoined, self.k, self.n = tester, unjoined, k, len(unjoined)
        self.rng = np.random.default_rng(0)

    @cached_property
    def components(self) -> np.ndarray:
        """Principal-component loadings, the largest first."""
        values, vectors = np.linalg.eigh(self.tester.correlation)
        return (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]

    def for_certificate(self, criterion: str, alpha: float, family: int) -> Evidence:
        """Test ever more triangles, and vertices that join the variables they miss, until they certify."""
        pool = np.empty((0, self.k), np.int32)
        for drawn, tested in _ROUNDS:
            triangles = self._best(self._triangles(drawn, self.components[:, : self.k]), tested)
            if len(triangles):
                pool = np.concatenate([pool, *triangles, self._improved(triangles[0])])
            for _ in range(_REPAIRS):
                evidence = self.tester(induced(self.unjoined, pool), family)
                nearest = certificate(evidence, criterion, alpha, None)
                if nearest is None:
                    break
                if not nearest.unreached:
                    return evidence
                anchor = nearest.cycle[self.rng.integers(len(nearest.cycle))].source
                pool = np.concatenate([pool, self._repairs(anchor, nearest.unreached, criterion)])
        return evidence

    def for_negative_cycle(self) -> MinorGraph:
        """Vertices whose minors would betray an extra factor, or an omitted residual edge."""
        k, triangles = self.k, [self._triangles(20, self.components[:, : self.k])]
        wider = self.components[:, : k + 2]
        for _ in range(60):
            triangles.append(self._triangles(2, wider @ self.rng.standard_normal((wider.shape[1], k))))
        pool = [np.concatenate(triangles).reshape(-1, k)]
        for variable in self._ends_of_largest_residuals(6):
            for place in range(k):
                pool.append(pool[0][: 3 + 24 // k].copy())
                pool[-1][:, place] = variable
        return induced(self.unjoined, np.concatenate(pool))

    def _ends_of_largest_residuals(self, pairs: int) -> np.ndarray:
        common = self.components[:, : self.k]
        residuals = np.triu(abs(self.tester.correlation - common @ common.T) * self.unjoined)
        return np.unique(np.unravel_index(residuals.argsort(axis=None)[-pairs:], residuals.shape))

    def _pivot(self, loadings: np.ndarray, allowed: np.ndarray, first: int | None = None) -> list[int] | None:
        """Choose k allowed rows as pivoted QR does: each the longest, once the earlier are projected out."""
        if allowed.sum() < self.k:
            return None
        rest, allowed, chosen = loadings.copy(), allowed.copy(), []
        for _ in range(self.k):
            squares = np.einsum("ij,ij->i", rest, rest)
            best = int(np.where(allowed, squares, -1).argmax()) if first is None or chosen else first
            rest -= np.outer(rest @ rest[best], rest[best] / (squares[best] + 1e-300))
            allowed[best] = False
            chosen.append(best)
        return chosen

    def _triangles(self, tries: int, loadings: np.ndarray) -> np.ndarray:
        """Up to `tries` triples of mutually free subsets, (triples, 3, k). All but the first weight rows at random."""
        found = []
        for attempt in range(tries):
            weights = np.exp(self.rng.normal(0, self.rng.uniform(0.1, 1), (self.n, 1))) if attempt else 1
            allowed, triple = np.ones(self.n, bool), []
            while len(triple) < 3 and (subset := self._pivot(loadings * weights, allowed)):
                triple.append(sorted(subset))
                allowed &= self.unjoined[subset].all(axis=0)
            if len(triple) == 3:
                found.append(triple)
        return np.array(found, np.int32).reshape(-1, 3, self.k)

    def _strength(self, subsets: np.ndarray) -> np.ndarray:
        """Each subset's k-th canonical correlation with its free set, or 0 if it is no vertex."""
        graph = induced(self.unjoined, subsets)
        found = vertex_statistics(graph, self.tester.correlation, self.tester.n_obs)[0]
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
            allowed = np.flatnonzero(self.unjoined[np.delete(triangle, weakest, axis=0).ravel()].all(axis=0))
            swapped = np.tile(triangle[weakest], (self.k, len(allowed), 1))
            swapped[np.arange(self.k), :, np.arange(self.k)] = allowed
            gains = self._strength(swapped := swapped.reshape(-1, self.k))
            if gains.max() <= strength[weakest]:
                break
            triangle[weakest], strength[weakest] = swapped[gains.argmax()], gains.max()
        return triangle

    def _repairs(self, anchor: tuple[int, ...], unreached: tuple[int, ...], criterion: str) -> np.ndarray:
        """For each variable, a neighbour of the anchor that holds it (`cover`) or is free of it (`closure`)."""
        loadings, beside = self.components[:, : self.k], self.unjoined[list(anchor)].all(axis=0)
        found = []
        for variable in unreached:
            found.append(self._pivot(loadings, beside & self.unjoined[variable]))
            if criterion == "cover":  # if the anchor is not free of the variable, go by way of that subset
                via = beside if beside[variable] or not found[-1] else self.unjoined[found[-1]].all(axis=0)
                found.append(self._pivot(loadings, via, first=variable))
        return np.array([subset for subset in found if subset], np.int32).reshape(-1, self.k)
