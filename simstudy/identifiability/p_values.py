"""The decision on one sample: keep each test whose p-value is under α / family, and apply the criterion.

A `RankTest` runs a method on a minor graph. It returns `PValues`, which give the least α that certifies.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property, partial

import networkx as nx
import numpy as np

from simstudy.identifiability.judge import judge
from simstudy.identifiability.minor_graph import MinorGraph, minor_graph
from simstudy.identifiability.rank_tests import METHODS, focused_robust
from simstudy.identifiability.rank_tests.samples import Rows, Samples
from simstudy.moments import Moments
from simstudy.scaling import standardised


@dataclass(frozen=True)
class PValues:
    """The p-values of one sample: one for each edge of `graph` if `by_edge`, and else for each vertex.

    Attributes:
        family: The number of tests that Bonferroni's rule divides α by: those of the whole minor graph.
        unadjusted: (tests,). The p-values before that adjustment.
        correlations: (tests,). The k-th canonical correlation of each test.
    """

    graph: MinorGraph
    by_edge: bool
    family: int
    unadjusted: np.ndarray
    correlations: np.ndarray

    @classmethod
    def perfect(cls, graph: MinorGraph) -> "PValues":
        """What endless data from generic loadings would show: every vertex has full rank."""
        count = graph.vertex_count
        return cls(graph, False, max(count, 1), np.zeros(count), np.ones(count))

    @cached_property
    def adjusted(self) -> np.ndarray:
        """(tests,). Bonferroni's p-values. A test is kept if this is under α."""
        return np.minimum(self.unadjusted * float(self.family), 1)

    @cached_property
    def ranks(self) -> np.ndarray:
        """0 for the strongest test. Correlations break ties, as among p-values too small for a float."""
        return np.lexsort((-self.correlations, self.unadjusted)).argsort()

    def kept(self, alpha: float) -> int:
        """How many tests are kept at this α. They are the strongest."""
        return int((self.adjusted < alpha).sum())

    def needed(self, criterion: str) -> int | None:
        """How many of the strongest tests it takes to meet the criterion. None if no α under 1 would."""
        most = self.kept(1.0)
        if not self.meets(criterion, most):
            return None
        return bisect_left(range(most), True, key=lambda count: self.meets(criterion, count))

    def meets(self, criterion: str, count: int) -> bool:
        """Whether the `count` strongest tests meet the criterion."""
        return bool(judge(self.graph, *self.strongest_bits(count), [criterion])[criterion][0])

    def strongest_bits(self, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The `count` strongest tests as `judge` takes them, for one replicate. Signs play no part here."""
        kept = (self.ranks < count).astype(np.int64)[None]
        return kept, np.zeros_like(kept) if self.by_edge else None

    def least_alpha(self, criterion: str) -> float:
        """The least α that certifies, or 1."""
        needed = self.needed(criterion)
        return 1.0 if needed is None else float(self.adjusted[self.ranks == needed - 1][0])

    def strongest_edges(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The edges that the `count` strongest tests keep, and for each the weakest test that it needs."""
        edges = self.graph.edges
        if self.by_edge:
            tests = np.arange(len(edges))
        else:
            tests = np.where(self.ranks[edges[:, 0]] > self.ranks[edges[:, 1]], edges[:, 0], edges[:, 1])
        chosen = self.ranks[tests] < count
        return edges[chosen], tests[chosen]


@dataclass(frozen=True)
class RankTest:
    """One method and one sample: its correlation matrix (n, n) and, if the method needs them, its rows."""

    correlation: np.ndarray
    n_obs: int
    method: str
    rows: Rows | None = None
    _remembered: dict[bytes, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, moments: Moments, method: str) -> "RankTest":
        """For a user's sample. Unless its rows are plain, the matrix only guides searches and sieves."""
        if moments.values is None or not METHODS[method].needs_rows:
            return cls(moments.correlation, moments.n_obs, method)
        rows = Rows.of(moments)
        correlation = moments.correlation if rows.plain else focused_robust.row_test(rows).correlation
        return cls(correlation, moments.n_obs, method, rows)

    @classmethod
    def at_population(cls, common: np.ndarray) -> "RankTest":
        """For a practically endless sample from Σ = C + I, where `common` is C (n, n)."""
        return cls(standardised(common + np.eye(len(common)))[0], 10**12, "pooled")

    @cached_property
    def components(self) -> np.ndarray:
        """Principal-component loadings (n, n), the largest first. They suggest which subsets to test."""
        values, vectors = np.linalg.eigh(self.correlation)
        return (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]

    @property
    def by_edge(self) -> bool:
        return METHODS[self.method].by_edge

    @cached_property
    def sample(self) -> Samples:
        return Samples.of(self.correlation, self.n_obs, self.rows)

    def __call__(self, graph: MinorGraph, family: int, alpha: float | None = None) -> PValues:
        """Run the graph's tests. Given `alpha`, a p-value may be a quicker bound that decides the same."""
        test = partial(METHODS[self.method].test, level=None if alpha is None else alpha / max(family, 1))
        if self.by_edge or graph.whole:
            return PValues(graph, self.by_edge, family, *test(graph, self.sample))
        # A search returns to the same vertices, so their results are remembered.
        names = [vertex.tobytes() for vertex in graph.members]
        new = graph.part(np.array([name not in self._remembered for name in names], bool))
        for vertex, *found in zip(new.members, *test(new, self.sample), strict=True):
            self._remembered[vertex.tobytes()] = found
        return PValues(
            graph, False, family, *np.reshape([self._remembered[name] for name in names], (-1, 2)).T
        )

    def pairs(self, pairs: np.ndarray) -> np.ndarray:
        """P-values of the hypotheses that single covariances are zero, for pairs of variables (pairs, 2).

        This is the edge test with k = 1 that `negative_cycle` uses with this method.
        """
        n, (low, high) = len(self.correlation), np.sort(pairs, axis=1).T
        graph = minor_graph(nx.empty_graph(n), 1)
        edge_method = METHODS[self.method if self.by_edge else "exact"]
        p_values = np.ones((n, n))
        p_values[tuple(graph.edges.T)] = edge_method.test(graph, self.sample).p_values
        if not self.rows:
            return p_values[low, high]
        ends = np.column_stack([low, high])[..., None]
        return np.maximum(p_values[low, high], focused_robust.edge_p_values(self.rows, ends))
