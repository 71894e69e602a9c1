"""The paper's procedure on one sample: test the minor graph, certify, and check the signs.

The whole minor graph is tested while that is quick. Beyond that, `search` chooses a part of it.
"""

from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any

import numpy as np

from simstudy.identifiability.certificate import Certificate
from simstudy.identifiability.minor_graph import MinorGraph, TooLarge, apart, minor_graph
from simstudy.identifiability.p_values import PValues, RankTest
from simstudy.identifiability.proving import find_certificate
from simstudy.identifiability.recovery import Recovery, recover
from simstudy.identifiability.search import SubsetSearch
from simstudy.identifiability.signs import SignedMinor, negative_cycle
from simstudy.scaling import standardised

# Each bound is a second or two of work. They count operations, so the same data always take the same path.
_VERTICES = 100_000
_EDGE_P_VALUES = 500_000
_EDGE_STEPS = 300_000_000
_SCORE_STEPS = 4_000_000_000


@dataclass(frozen=True)
class MinorTests:
    """The tests of an unrestricted k-factor model on one sample. Each is run when it is first needed.

    Attributes:
        graph: The residual graph, in networkx, on 0 to n − 1.
        effort: The share of the usual work to spend on the whole minor graph before searching instead.
        share: The part of α, such as 1/2, that the certificate may use. The adjusted p-values allow for it.
    """

    rank_test: RankTest
    graph: Any
    k: int
    criterion: str
    alpha: float
    effort: float = 1.0
    share: float = 1.0

    @cached_property
    def whole(self) -> MinorGraph | None:
        """The whole minor graph, or None if it has too many vertices."""
        try:
            return minor_graph(self.graph, self.k, int(_VERTICES * self.effort))
        except TooLarge:
            return None

    @cached_property
    def _search(self) -> SubsetSearch:
        return SubsetSearch(self.rank_test, apart(self.graph), self.k)

    def family(self, *, edges: bool) -> int:
        """The number of tests, or an upper bound on it, which keeps the level just as well."""
        if self.whole:
            return self.whole.edge_count if edges else self.whole.vertex_count
        n, k = len(self.graph), self.k
        return comb(n, k) * comb(max(n - k, 0), k) // 2 if edges else comb(n, k)

    def _listable(self, steps_per_edge: float) -> bool:
        """Whether it is quick to list every edge and spend this many operations on each."""
        whole = self.whole
        return bool(
            whole and whole.listable and whole.edge_count * steps_per_edge <= _EDGE_STEPS * self.effort
        )

    @property
    def _score_steps(self) -> float:
        """Roughly the operations on the rows that one vertex takes, with more for ordinal columns."""
        rows, n, n_obs = self.rank_test.rows, len(self.graph), self.rank_test.n_obs
        if not rows:
            return 0
        return n_obs * n**2 / 2 + (0 if rows.ordinal is None else 5 * self.k * n * (n_obs + 2000))

    @cached_property
    def p_values(self) -> PValues:
        """The results for the whole minor graph, or for the part that the search chose."""
        rank_test, family = self.rank_test, self.family(edges=self.rank_test.by_edge)
        quick = self._listable(_EDGE_STEPS / _EDGE_P_VALUES if rank_test.by_edge else 50)
        divisor = family * round(1 / self.share)
        if self.whole and quick and family * self._score_steps <= _SCORE_STEPS:
            return rank_test(self.whole, divisor)
        return self._search.for_certificate(self.criterion, self.alpha, divisor)

    @cached_property
    def p_value(self) -> float:
        """The least α that certifies, or 1."""
        return self.p_values.least_alpha(self.criterion)

    @cached_property
    def certificate(self) -> Certificate | None:
        """The proof, or the attempt that comes nearest."""
        return find_certificate(self.p_values, self.criterion, self.alpha)

    @property
    def signs_enumerated(self) -> bool:
        """Whether the sign check tests every edge."""
        scoring = self.k * (self.rank_test.n_obs + 1000) / 7 if self.rank_test.rows else 0
        return self._listable(self.k**3 + 25 + scoring)

    @cached_property
    def negative_cycle(self) -> tuple[SignedMinor, ...] | None:
        """The cycle of minors that refutes the model, or None if the sign check passes."""
        graphs = [self.whole] if self.whole and self.signs_enumerated else self._search.for_negative_cycle()
        level = self.alpha / max(self.family(edges=True), 1)
        return next(filter(None, (negative_cycle(graph, self.rank_test, level) for graph in graphs)), None)

    def best_case(self) -> tuple[bool | None, Certificate | None]:
        """Whether endless data from generic loadings would certify (None if unknown), and the certificate."""
        n, k = len(self.graph), self.k
        generic = np.random.default_rng(0).standard_normal((n, k))
        ideal = MinorTests(RankTest.at_population(generic @ generic.T), self.graph, k, self.criterion, 0.05)
        if self.whole and self.whole.edge_count <= _EDGE_STEPS:
            perfect = PValues.perfect(self.whole)
            possible = perfect.meets(self.criterion, self.whole.vertex_count)
            if self._listable(50) and not possible:
                return False, find_certificate(perfect, self.criterion, 1.0)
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

    >>> import networkx as nx
    >>> closed_form(0.64 + 0.36 * np.eye(3), 1, nx.empty_graph(3), 100).loadings.ravel().round(6)
    array([0.8, 0.8, 0.8])
    """
    tests = MinorTests(
        RankTest(standardised(covariance)[0], n_obs, "pooled"), graph, k, "closure", alpha, 0.02
    )
    proof = tests.certificate
    return recover(covariance, proof, k) if proof and not proof.unreached else None
