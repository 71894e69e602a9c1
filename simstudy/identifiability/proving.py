"""Drawing a short certificate from the strongest tests of one sample's minor graph.

For `cover` and `closure` it is an odd cycle, then steps that reach the other variables. Where only `fill`
certifies, it is a list of blocks of rank k, each of which fixes further entries of C = ΛΛ'.
"""

import numpy as np
from scipy.sparse import csgraph

from simstudy.identifiability import cycles
from simstudy.identifiability._kernels.filling import fill_steps
from simstudy.identifiability._kernels.graph_search import search
from simstudy.identifiability.certificate import Certificate, FillStep, Link, Step, Subset
from simstudy.identifiability.p_values import PValues

_SPARE_TESTS = 200


def find_certificate(p_values: PValues, criterion: str, alpha: float) -> Certificate | None:
    """The proof, or else the attempt that comes nearest. None if no step of any proof can be taken.

    `fill` gives the simpler proof of `closure` where that is enough.
    """
    by_cycle = cycle_certificate(p_values, criterion, alpha)
    if criterion != "fill" or (by_cycle and not by_cycle.unreached):
        return by_cycle
    attempts = filter(None, [by_cycle, _fill_certificate(p_values, alpha)])
    return min(attempts, key=lambda attempt: len(attempt.unreached), default=None)


def cycle_certificate(p_values: PValues, criterion: str, alpha: float) -> Certificate | None:
    """The proof from an odd cycle, or the nearest attempt. None if the kept graph has no odd cycle.

    A proof is drawn from the strongest tests, so its blocks are well conditioned. A few more than it
    needs are allowed, since those alone may close only a long cycle.
    """
    kept, criterion = p_values.kept(alpha), "cover" if criterion == "cover" else "closure"
    needed = p_values.needed(criterion) if kept > _SPARE_TESTS else None
    graph = _StrongestEdges(p_values, kept if needed is None else min(kept, needed + _SPARE_TESTS))
    nearest = None
    for cycle in cycles.flipping_cycles(
        graph.edges, np.ones(len(graph.edges), bool), graph.ranks, graph.size
    ):
        known = np.zeros(p_values.graph.n, bool)
        known[p_values.graph.members[cycle]] = True
        steps = graph.cover_steps(cycle, known) if criterion == "cover" else graph.closure_steps(known)
        links = [graph.link(v, w) for v, w in zip(cycle, [*cycle[1:], cycle[0]], strict=True)]
        found = Certificate(cycle=tuple(links), steps=tuple(steps), unreached=_subset(~known))
        if not found.unreached:
            return found
        if nearest is None or len(found.unreached) < len(nearest.unreached):
            nearest = found
    return nearest


def _fill_certificate(p_values: PValues, alpha: float) -> Certificate | None:
    """Follow `fill` on the fewest strong tests that meet it, or on all that are kept if they do not."""
    kept = p_values.kept(alpha)
    count, graph = min(kept, p_values.needed("fill") or kept), p_values.graph
    found = search(graph, *p_values.strongest_bits(count))
    known, blocks = graph.unjoined.copy(), []
    for first, second, s, t in fill_steps(graph, found.vertices, found.ends):
        new = np.outer(known[s].all(axis=0), known[t].all(axis=0)) & ~known
        known |= new | new.T
        if fixes := np.argwhere(new & ~np.tril(new.T, -1)).tolist():  # each entry once, not also its mirror
            links = _rank_test(p_values, first), _rank_test(p_values, second)
            blocks.append(FillStep(_subset(s), _subset(t), links, tuple((v, w) for v, w in fixes)))
    return Certificate(blocks=tuple(blocks), unreached=_subset(~known.all(axis=0))) if blocks else None


def _rank_test(p_values: PValues, vertex: int) -> Link:
    """The vertex's own test against its free set or, with an edge method, its strongest edge."""
    graph, test = p_values.graph, vertex
    target = _subset(graph.free[vertex])
    if p_values.by_edge:
        tests = np.flatnonzero((graph.edges == vertex).any(axis=1))
        test = tests[p_values.ranks[tests].argmin()]
        target = tuple(graph.members[graph.edges[test].sum() - vertex].tolist())
    return Link(tuple(graph.members[vertex].tolist()), target, float(p_values.adjusted[test]))


def _subset(chosen: np.ndarray | np.bool) -> Subset:
    return tuple(np.flatnonzero(chosen).tolist())


class _StrongestEdges:
    """The graph of the `count` strongest tests."""

    def __init__(self, p_values: PValues, count: int) -> None:
        self.p_values, self.members, self.free = p_values, p_values.graph.members, p_values.graph.free
        self.edges, self.tests = p_values.strongest_edges(count)
        self.ranks, self.size = p_values.ranks[self.tests], p_values.graph.vertex_count
        self._codes = self.edges[:, 0].astype(np.int64) * self.size + self.edges[:, 1]

    def link(self, v: int, w: int) -> Link:
        """The kept edge between two vertices, with the p-value of the weakest test that it needs."""
        test = self.tests[self._codes.searchsorted(int(min(v, w)) * self.size + int(max(v, w)))]
        return Link(
            tuple(self.members[v].tolist()),
            tuple(self.members[w].tolist()),
            float(self.p_values.adjusted[test]),
        )

    def _step(self, v: int, w: int, variables: np.ndarray, known: np.ndarray) -> Step:
        """Make `variables` known through the edge from vertex v to vertex w."""
        new = variables[~known[variables]]
        known[new] = True
        return Step(self.link(v, w), tuple(new.tolist()))

    def closure_steps(self, known: np.ndarray) -> list[Step]:
        """Take each step from the usable vertex with the strongest edge. `known` (n,) grows."""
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

    def cover_steps(self, cycle: list[int], known: np.ndarray) -> list[Step]:
        """Take the shortest paths from the cycle to a vertex with each variable. `known` (n,) grows."""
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
