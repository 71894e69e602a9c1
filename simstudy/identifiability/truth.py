"""What is true of a population: which hypotheses are really zero, and whether it is identified."""

from dataclasses import dataclass, field
from functools import cached_property

import networkx as nx
import numpy as np

from simstudy.factor.populations import Population
from simstudy.identifiability._kernels import bits
from simstudy.identifiability.generic import decide_at_loadings
from simstudy.identifiability.judge import judge
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.scaling import standardised

ZERO = 1e-10
_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Truth:
    """`covariance` is the population's Σ, and `model_holds` says whether the tested model is true of it."""

    graph: MinorGraph
    covariance: np.ndarray
    model_holds: bool
    _conditions: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def zero_vertices(self) -> np.ndarray:
        """Whether Σ_I,F(I) has rank under k."""
        members, free = self.graph.members, self.graph.free
        parts = _parts(len(members), self.graph.n * self.graph.k)
        return np.concatenate([_deficient(self._correlation[members[at]] * free[at, None]) for at in parts])

    @cached_property
    def zero_edges(self) -> np.ndarray:
        """Whether det Σ_IJ is zero. Under the model it is det Λ_I · det Λ_J, so the ends decide."""
        zero = self.zero_vertices[self.graph.edges].any(axis=1)
        if not self.model_holds:
            doubtful = np.flatnonzero(~zero)
            for at in _parts(len(doubtful), self.graph.k**2):
                ends = self.graph.edges[doubtful[at]].T
                zero[doubtful[at]] = _deficient(self.graph.blocks(self._correlation, *ends))
        return zero

    @property
    def non_zero(self) -> np.ndarray:
        """What endless data would keep: vertices if the model holds, and otherwise edges."""
        return ~(self.zero_vertices if self.model_holds else self.zero_edges)

    def condition_holds(self, criterion: str) -> bool | None:
        """The criterion applied to Σ. None if the model is false and its edges are too many to list."""
        if criterion not in self._conditions and (self.model_holds or self.graph.listable):
            kept = bits.to_bits(self.non_zero[None])
            negative = None if self.model_holds else np.zeros_like(kept)
            self._conditions[criterion] = bool(judge(self.graph, kept, negative, [criterion])[criterion][0])
        return self._conditions.get(criterion)

    @cached_property
    def _correlation(self) -> np.ndarray:
        return standardised(self.covariance)[0]


def is_identified(graph: nx.Graph, k: int, population: Population) -> bool | None:
    """Whether the k-factor model with this residual graph is identified at the population.

    None if the model is false, or if neither a proof nor a second solution is found.
    """
    if not population.follows(k, graph):
        return None
    loadings = population.loadings
    if loadings.shape[1] > k:  # their rank is at most k
        loadings = loadings @ np.linalg.svd(loadings, full_matrices=False).Vh[:k].T
    loadings = np.pad(loadings, ((0, 0), (0, k - loadings.shape[1])))
    answer = decide_at_loadings(graph, loadings, population.theta).answer
    return {"identified": True, "not_identified": False}.get(answer)


def _parts(count: int, values_each: int) -> list[slice]:
    """Slices of `count` items, each of about a million values."""
    step = max(1, _VALUES_AT_ONCE // values_each)
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]


def _deficient(blocks: np.ndarray) -> np.ndarray:
    """Whether each block has rank under k. It uses singular values, since squaring loses half the digits."""
    return np.linalg.svdvals(blocks)[:, -1] <= ZERO
