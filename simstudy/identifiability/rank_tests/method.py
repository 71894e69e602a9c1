"""What a method provides. A *level* is that of one test: α divided by the number of tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from simstudy.identifiability._kernels.edge_tests import EdgeRule
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests.samples import Samples


class Tested(NamedTuple):
    """One sample's results, (tests,) each: the unadjusted p-values and the k-th canonical correlations."""

    p_values: np.ndarray
    correlations: np.ndarray


class Test(Protocol):
    def __call__(self, graph: MinorGraph, sample: Samples, level: float | None = None) -> Tested:
        """With a `level`, a p-value may be a quicker upper bound that lies on the same side of it."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """What edge and vertex methods have in common.

    Attributes:
        test: Runs every test of a minor graph, whole or induced, on one sample.
        cost: Roughly the seconds that one replicate of a simulation takes, given the graph and N.
        needs_rows: Whether it needs the observations, and not only their covariance matrix.
        takes_gaps: Whether it uses incomplete rows. Other methods are given the complete rows alone.
    """

    by_edge: ClassVar[bool]
    test: Test
    cost: Callable[[MinorGraph, int], float]
    needs_rows: bool = False
    takes_gaps: bool = False

    def count_tests(self, graph: MinorGraph) -> int:
        return graph.edge_count if self.by_edge else graph.vertex_count


@dataclass(frozen=True, kw_only=True)
class EdgeMethod(Method):
    """One test for each edge. `rule(k, N, level)` says which edges to keep; one walk applies all rules."""

    by_edge = True
    rule: Callable[[int, int, float], EdgeRule]


@dataclass(frozen=True, kw_only=True)
class VertexMethod(Method):
    """One test for each vertex. `keep(graph, samples, levels)` gives bits (levels, words, vertices).

    The levels come largest first.
    """

    by_edge = False
    keep: Callable[[MinorGraph, Samples, Sequence[float]], np.ndarray]
