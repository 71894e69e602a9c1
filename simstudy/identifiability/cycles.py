"""Finding a short cycle that shows a reader why a kept graph is not bipartite, or not balanced."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

_STARTS = 6


def adjacency(edges: np.ndarray, weights: np.ndarray, size: int) -> Any:
    """A symmetric sparse matrix of edge weights."""
    tails, heads = np.concatenate([edges, edges[:, ::-1]]).T.astype(np.int32)
    order = tails.argsort(kind="stable")
    starts = tails[order].searchsorted(np.arange(size + 1)).astype(np.int32)
    return sparse.csr_array((np.tile(weights, 2)[order], heads[order], starts), shape=(size, size))


def lengths(ranks: np.ndarray) -> np.ndarray:
    """Edge lengths that favour few edges above all, and then strong ones."""
    return 1 + ranks / (64 * (ranks.max(initial=0) + 1))


def flipping_cycles(
    edges: np.ndarray, flips: np.ndarray, ranks: np.ndarray, size: int
) -> Iterator[list[int]]:
    """For each component that has a cycle with an odd number of flipping edges, yield a short one.

    Take two copies of the graph, and let flipping edges cross between them. Such a cycle is a path from a
    vertex to its own copy.
    """
    crossed = edges + np.outer(flips, [0, size])
    double = adjacency(
        np.concatenate([crossed, (crossed + size) % (2 * size)]), np.tile(lengths(ranks), 2), 2 * size
    )
    labels = csgraph.connected_components(double, connection="strong")[1]
    strength = np.full(size, np.inf)
    np.minimum.at(strength, edges.ravel(), np.repeat(ranks, 2).astype(float))
    candidates = strength.argsort(kind="stable")
    candidates = candidates[labels[candidates] == labels[candidates + size]]
    while len(candidates):
        together = labels[candidates] == labels[candidates[0]]
        starts = candidates[together][:_STARTS]
        distances, previous = csgraph.dijkstra(double, indices=starts, return_predecessors=True)
        best = distances[np.arange(len(starts)), starts + size].argmin()
        yield _first_loop(starts[best] + size, previous[best], size)
        candidates = candidates[~together]


def _first_loop(end: int, previous: np.ndarray, size: int) -> list[int]:
    """Walk back until a vertex comes round again, which it can only do in its other copy."""
    walk: list[int] = []
    while end % size not in walk:
        walk.append(int(end % size))
        end = previous[end]
    return walk[walk.index(end % size) :]
