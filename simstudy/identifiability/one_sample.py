"""One question about one sample: enumerate the minor graph while that is quick, and beyond that search."""

from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any

import numpy as np

from simstudy.identifiability.certificate import Certificate, certificate
from simstudy.identifiability.minor_graph import MinorGraph, TooLarge, apart, minor_graph
from simstudy.identifiability.p_values import Evidence, Tester
from simstudy.identifiability.recovery import Recovery, recover
from simstudy.identifiability.search import Search
from simstudy.identifiability.signs import SignedMinor, negative_cycle
from simstudy.scaling import standardised

# Each bound is a second or two of work. They count operations, so the same data always take the same path.
_VERTICES = 100_000
_EDGE_P_VALUES = 500_000
_EDGE_STEPS = 300_000_000
_SCORE_STEPS = 4_000_000_000


@dataclass(frozen=True)
class Inquiry:
    """`graph` is the residual graph. A smaller `effort` turns to the search sooner."""

    tester: Tester
    graph: Any
    k: int
    criterion: str
    alpha: float
    effort: float = 1.0

    @cached_property
    def whole(self) -> MinorGraph | None:
        try:
            return minor_graph(self.graph, self.k, int(_VERTICES * self.effort))
        except TooLarge:
            return None

    @cached_property
    def _search(self) -> Search:
        return Search(self.tester, apart(self.graph), self.k)

    def family(self, *, edges: bool) -> int:
        """The number of tests, or an upper bound on it, which keeps the level just as well."""
        if self.whole:
            return self.whole.edge_count if edges else self.whole.vertex_count
        n, k = len(self.graph), self.k
        return comb(n, k) * comb(max(n - k, 0), k) // 2 if edges else comb(n, k)

    def _listable(self, steps_per_edge: float) -> bool:
        whole = self.whole
        return bool(
            whole and whole.listable and whole.edge_count * steps_per_edge <= _EDGE_STEPS * self.effort
        )

    @property
    def _score_steps(self) -> float:
        """Roughly the operations on the rows that one vertex takes. Ordinal columns add the latent test's."""
        rows, n, n_obs = self.tester.rows, len(self.graph), self.tester.n_obs
        if not rows:
            return 0
        return n_obs * n**2 / 2 + (0 if rows.ordinal is None else 5 * self.k * n * (n_obs + 2000))

    @cached_property
    def evidence(self) -> Evidence:
        tester, family = self.tester, self.family(edges=self.tester.by_edge)
        quick = self._listable(_EDGE_STEPS / _EDGE_P_VALUES if tester.by_edge else 50)
        if self.whole and quick and family * self._score_steps <= _SCORE_STEPS:
            return tester(self.whole, family)
        return self._search.for_certificate(self.criterion, self.alpha, family)

    @cached_property
    def p_value(self) -> float:
        return self.evidence.p_value(self.criterion)

    @cached_property
    def certificate(self) -> Certificate | None:
        """The proof, or the attempt that comes nearest."""
        return certificate(self.evidence, self.criterion, self.alpha)

    @property
    def signs_enumerated(self) -> bool:
        scoring = self.k * (self.tester.n_obs + 1000) / 7 if self.tester.rows else 0
        return self._listable(self.k**3 + 25 + scoring)

    @cached_property
    def negative_cycle(self) -> tuple[SignedMinor, ...] | None:
        graph = self.whole if self.whole and self.signs_enumerated else self._search.for_negative_cycle()
        return negative_cycle(graph, self.tester, self.alpha / max(self.family(edges=True), 1))

    def best_case(self) -> tuple[bool | None, Certificate | None]:
        """Whether endless data from generic loadings would certify (None if unknown), and the certificate."""
        n, k = len(self.graph), self.k
        generic = np.random.default_rng(0).standard_normal((n, k))
        covariance = generic @ generic.T + np.eye(n)
        ideal = Inquiry(
            Tester(standardised(covariance)[0], 10**12, "pooled"), self.graph, k, self.criterion, 0.05
        )
        if self.whole and self.whole.edge_count <= _EDGE_STEPS:
            perfect = Evidence.perfect(self.whole)
            possible = perfect.meets(self.criterion, self.whole.vertex_count)
            if self._listable(50) and not possible:
                return False, certificate(perfect, self.criterion, 1.0)
            return possible, ideal.certificate if possible else None
        if ideal.p_value < ideal.alpha:
            return True, ideal.certificate
        hopeless = n <= 2 * k or apart(self.graph).sum(axis=1).min() < k
        return False if hopeless else None, ideal.certificate


def closed_form(
    covariance: np.ndarray, k: int, graph: Any, n_obs: int, *, alpha: float = 0.05
) -> Recovery | None:
    """Λ and Θ from the certificate of `pooled` and `closure`, for a residual graph on 0 to n − 1.

    None if there is no certificate at level `alpha`, or its cycle's product is not positive definite.
    """
    inquiry = Inquiry(Tester(standardised(covariance)[0], n_obs, "pooled"), graph, k, "closure", alpha, 0.02)
    proof = inquiry.certificate
    return recover(covariance, proof) if proof and not proof.unreached else None
