"""Applying the criterion `fill` to many replicates, one at a time.

A kept vertex I shows that I and its free set F(I) both have rank k. F(I) is needed only if I ends no kept
edge. Otherwise it contains a kept vertex, which has at least the same partners.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.identifiability import criteria
from simstudy.identifiability._kernels import variable_sets as sets
from simstudy.identifiability._kernels.bits import WORD
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.kernels.jit import inline, leaf_kernel
from simstudy.kernels.linalg import of_size


class _Given(NamedTuple):
    """Sets of variables: each vertex's members and free set, and each variable's unknown entries of C."""

    members: np.ndarray
    free: np.ndarray
    unknown: np.ndarray


class _Space(NamedTuple):
    """Working arrays for one replicate. `vertices` gives the vertex of each row of `full_rank`."""

    unknown: np.ndarray
    full_rank: np.ndarray
    vertices: np.ndarray
    partners: np.ndarray
    lacking: np.ndarray
    steps: np.ndarray


def filled(graph: MinorGraph, kept: np.ndarray, ends: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The masks (words,) of the `asked` replicates that meet `fill`.

    `kept` and `ends` are bits (words, vertices): the vertex is kept, and it ends a kept edge.
    """
    return _run(graph, kept, ends, asked)[0] if asked.any() else asked


def fill_steps(graph: MinorGraph, kept: np.ndarray, ends: np.ndarray) -> list[tuple[int, int, Any, Any]]:
    """The steps of `fill` for the first replicate, whether or not they fix all of C.

    Each is the two vertices whose tests it rests on, and its two sets S and T as booleans (n,).
    """
    space = _run(graph, kept, ends, np.ones(1, np.int64))[1]
    steps = space.steps[space.steps[:, 0] >= 0]
    members = np.unpackbits(space.full_rank[steps].view(np.uint8), axis=2, count=graph.n, bitorder="little")
    return [(*pair, *both) for pair, both in zip(space.vertices[steps], members.view(bool), strict=True)]


def _run(graph: MinorGraph, kept: np.ndarray, ends: np.ndarray, asked: np.ndarray) -> tuple[Any, _Space]:
    given, most = _given(graph), 2 * graph.vertex_count
    words = given.free.shape[1]
    space = _Space(
        unknown=np.empty_like(given.unknown),
        full_rank=np.empty((most, words), np.int64),
        vertices=np.empty(most, np.int64),
        partners=np.empty((most, words), np.int64),
        lacking=np.empty((1, words), np.int64),
        steps=np.full((np.count_nonzero(~graph.unjoined), 2), -1),  # each step fixes at least one entry
    )
    certified = np.zeros_like(asked)
    _fill_each(given, kept, ends, asked, space, certified, of_size(words))
    return certified, space


@lru_cache(maxsize=16)
def _given(graph: MinorGraph) -> _Given:
    members = np.zeros_like(graph.free)
    np.put_along_axis(members, graph.members, True, axis=1)
    return _Given(*map(sets.from_booleans, (members, graph.free, ~graph.unjoined)))


@inline
def _list_sets(
    given: _Given, kept: np.ndarray, ends: np.ndarray, replicate: int, space: _Space, words: Any
) -> tuple[int, int]:
    """List one replicate's sets of rank k. Return their number, and the mask of those that keep others."""
    count, keep_others = 0, 0
    for vertex in range(len(kept)):
        if not (kept[vertex] >> replicate) & 1:
            keep_others |= kept[vertex]
            continue
        sets.copy(space.full_rank, count, given.members, vertex, words)
        space.vertices[count], count = vertex, count + 1
        if not (ends[vertex] >> replicate) & 1:
            sets.copy(space.full_rank, count, given.free, vertex, words)
            space.vertices[count], count = vertex, count + 1
    return count, keep_others


@leaf_kernel
def _fill_each(
    given: _Given,
    kept: np.ndarray,
    ends: np.ndarray,
    asked: np.ndarray,
    space: _Space,
    certified: np.ndarray,
    words: Any,
) -> None:
    for word in range(len(asked)):
        waiting = asked[word]
        for replicate in range(WORD):
            if (waiting >> replicate) & 1:
                count, keep_others = _list_sets(given, kept[word], ends[word], replicate, space, words)
                for variable in range(len(given.unknown)):
                    sets.copy(space.unknown, variable, given.unknown, variable, words)
                if criteria.fill(space.unknown, space.full_rank[:count], space, words):
                    certified[word] |= 1 << replicate
                else:
                    waiting &= keep_others  # a replicate that keeps only some of these vertices fails too
