"""The tests of one sample, with their p-values, and the least α at which they certify."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from simstudy.identifiability.batch import bits
from simstudy.identifiability.batch.edge_tests import edge_statistics
from simstudy.identifiability.batch.graph_search import decide
from simstudy.identifiability.batch.procedure import EDGE_METHODS
from simstudy.identifiability.batch.vertex_tests import vertex_statistics
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests.robust import Rows


@dataclass(frozen=True)
class Evidence:
    """One test for each edge of `graph`, or each vertex.

    Attributes:
        family: The number of tests that Bonferroni's rule divides α by: those of the whole minor graph.
        p_values: Before that adjustment.
        correlations: The k-th canonical correlation of each test.
    """

    graph: MinorGraph
    by_edge: bool
    family: int
    p_values: np.ndarray
    correlations: np.ndarray

    @classmethod
    def perfect(cls, graph: MinorGraph) -> "Evidence":
        """What endless data from generic loadings would show: every vertex has full rank."""
        count = graph.vertex_count
        return cls(graph, False, max(count, 1), np.zeros(count), np.ones(count))

    @cached_property
    def adjusted(self) -> np.ndarray:
        return np.minimum(self.p_values * float(self.family), 1)

    @cached_property
    def ranks(self) -> np.ndarray:
        """0 for the strongest test. Correlations break ties, as among p-values too small for a float."""
        return np.lexsort((-self.correlations, self.p_values)).argsort()

    def kept(self, alpha: float) -> int:
        return int((self.adjusted < alpha).sum())

    def needed(self, criterion: str) -> int | None:
        """How many of the strongest tests it takes to meet the criterion, if any number does."""

        return fewest(self.ranks, lambda kept: self.meets(criterion, kept))

    def meets(self, criterion: str, kept: np.ndarray) -> np.ndarray:
        """Judge choices of tests to keep, given as bits."""
        return getattr(decide(self.graph, kept, np.zeros_like(kept) if self.by_edge else None), criterion)

    def p_value(self, criterion: str) -> float:
        """The least α that certifies, or 1."""
        needed = self.needed(criterion)
        return 1.0 if needed is None else float(self.adjusted[self.ranks == needed - 1][0])

    def strongest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The edges that the `count` strongest tests keep, and for each the weakest test that it needs."""
        edges = self.graph.edges
        if self.by_edge:
            tests = np.arange(len(edges))
        else:
            tests = np.where(self.ranks[edges[:, 0]] > self.ranks[edges[:, 1]], edges[:, 0], edges[:, 1])
        chosen = self.ranks[tests] < count
        return edges[chosen], tests[chosen]


def fewest(ranks: np.ndarray, meets: Callable[[np.ndarray], np.ndarray]) -> int | None:
    """The least m for which the tests of rank under m pass `meets`, which judges 64 candidates at once."""
    low, high = 0, len(ranks)
    while True:
        counts = low + (np.arange(1, bits.WORD + 1) * (high - low) + bits.WORD - 1) // bits.WORD
        first = counts.searchsorted(ranks, "right")  # the first candidate that keeps each test
        passed = meets(np.where(first < bits.WORD, np.int64(-1) << first, 0)[None])
        if not passed[-1]:
            return None
        best = passed.argmax()
        low, high = counts[best - 1] if best else low, counts[best]
        if high - low == 1:
            return int(high)


@dataclass(frozen=True)
class Tester:
    """Applies one method to one sample: its correlation matrix and, for `robust`, its standardised rows."""

    correlation: np.ndarray
    n_obs: int
    method: str
    rows: Rows | None = None
    _scores: dict[bytes, float] = field(default_factory=dict)

    @property
    def by_edge(self) -> bool:
        return self.method in EDGE_METHODS

    def __call__(self, graph: MinorGraph, family: int) -> Evidence:
        if self.by_edge:
            edges = edge_statistics(graph, self.correlation, self.n_obs)
            return Evidence(graph, True, family, edges.p_values(self.method), edges.correlations[:, -1])
        correlations, p_values = vertex_statistics(graph, self.correlation, self.n_obs)
        if self.rows:
            p_values = np.maximum(p_values, self._score_p_values(graph, self.rows))
        return Evidence(graph, False, family, p_values, correlations)

    def _score_p_values(self, graph: MinorGraph, rows: Rows) -> np.ndarray:
        """These are slow, and a search returns to the same vertices, so they are remembered."""
        names = [vertex.tobytes() for vertex in graph.members]
        new = np.array([name not in self._scores for name in names], bool)
        found = rows.p_values(graph.members, graph.free, new[None])[0]
        self._scores.update({names[v]: found[v] for v in np.flatnonzero(new)})
        return np.array([self._scores[name] for name in names])
