"""A small proof, drawn from the kept graph: an odd cycle, then a step that reaches each other variable."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from simstudy.identifiability import cycles
from simstudy.identifiability.p_values import Evidence

Subset = tuple[int, ...]
_SPARE_TESTS = 200


class Link(NamedTuple):
    """A kept edge, and the adjusted p-value of the weakest test that keeps it."""

    source: Subset
    target: Subset
    p_value: float


class Step(NamedTuple):
    """The link shows that Λ_source, already known, is invertible. Then λ_v = Λ_source⁻¹ Σ_source,v."""

    link: Link
    reaches: Subset


@dataclass(frozen=True)
class Certificate:
    """It is a proof when nothing is left `unreached`."""

    cycle: tuple[Link, ...]
    steps: tuple[Step, ...]
    unreached: Subset


def certificate(evidence: Evidence, criterion: str, alpha: float) -> Certificate | None:
    """The proof, or else the attempt that comes nearest. None if the kept graph has no odd cycle.

    A proof is drawn from the strongest tests, so its blocks are well conditioned. A few more than it
    needs are allowed, since those alone may close only a long cycle.
    """
    kept = evidence.kept(alpha)
    needed = evidence.needed(criterion) if kept > _SPARE_TESTS else None
    graph = _Kept(evidence, kept if needed is None else min(kept, needed + _SPARE_TESTS))
    nearest = None
    for cycle in cycles.flipping_cycles(
        graph.edges, np.ones(len(graph.edges), bool), graph.ranks, graph.size
    ):
        known = np.zeros(evidence.graph.n, bool)
        known[evidence.graph.members[cycle]] = True
        steps = graph.walk(cycle, known) if criterion == "cover" else graph.close(known)
        links = [graph.link(v, w) for v, w in zip(cycle, [*cycle[1:], cycle[0]], strict=True)]
        found = Certificate(tuple(links), tuple(steps), tuple(np.flatnonzero(~known).tolist()))
        if not found.unreached:
            return found
        if nearest is None or len(found.unreached) < len(nearest.unreached):
            nearest = found
    return nearest


class _Kept:
    """The graph of the `count` strongest tests."""

    def __init__(self, evidence: Evidence, count: int) -> None:
        self.evidence, self.members, self.free = evidence, evidence.graph.members, evidence.graph.free
        self.edges, self.tests = evidence.strongest(count)
        self.ranks, self.size = evidence.ranks[self.tests], evidence.graph.vertex_count
        self._codes = self.edges[:, 0].astype(np.int64) * self.size + self.edges[:, 1]

    def link(self, v: int, w: int) -> Link:
        test = self.tests[self._codes.searchsorted(int(min(v, w)) * self.size + int(max(v, w)))]
        return Link(
            tuple(self.members[v].tolist()),
            tuple(self.members[w].tolist()),
            float(self.evidence.adjusted[test]),
        )

    def _step(self, v: int, w: int, variables: np.ndarray, known: np.ndarray) -> Step:
        new = variables[~known[variables]]
        known[new] = True
        return Step(self.link(v, w), tuple(new.tolist()))

    def close(self, known: np.ndarray) -> list[Step]:
        """Closure's steps, each from the usable vertex with the strongest edge. Updates `known`."""
        ends = self.edges[self.ranks.argsort(kind="stable")].ravel()
        places = np.sort(np.unique(ends, return_index=True)[1])
        sources, partners, steps = ends[places], ends[places ^ 1], []
        while (
            usable := known[self.members[sources]].all(axis=1) & self.free[sources][:, ~known].any(axis=1)
        ).any():
            best = usable.argmax()
            steps.append(
                self._step(sources[best], partners[best], np.flatnonzero(self.free[sources[best]]), known)
            )
        return steps

    def walk(self, cycle: list[int], known: np.ndarray) -> list[Step]:
        """Cover's steps: shortest paths from the cycle to a vertex with each variable. Updates `known`."""
        matrix = cycles.adjacency(self.edges, cycles.lengths(self.ranks), self.size)
        distances, previous, _ = csgraph.dijkstra(
            matrix, indices=cycle, return_predecessors=True, min_only=True
        )
        visited, steps = set(cycle), []
        for v in distances.argsort(kind="stable")[: np.isfinite(distances).sum()]:
            if known[self.members[v]].all():
                continue
            path = []
            while v not in visited:
                path.append(v)
                v = previous[v]
            visited.update(path)
            steps += [self._step(previous[w], w, self.members[w], known) for w in reversed(path)]
            if known.all():
                break
        return steps
