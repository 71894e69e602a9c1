"""Searching the kept graphs of 64 replicates at once, for components, odd cycles and negative cycles.

Odd and negative cycles are one question. A breadth-first search gives each vertex a parity, which an edge
flips: always for odd cycles, and where its minor is negative for the sign check. Such a cycle exists exactly
when some edge disagrees with the parities of its ends.

A *mask* is an int64 with one bit for each of the 64 replicates (see `bits`).
"""

from typing import NamedTuple

import numpy as np

from simstudy.identifiability import criteria
from simstudy.identifiability.criteria import all_of, reach_free_set
from simstudy.identifiability.minor_graph import MinorGraph, find_skips, next_neighbour
from simstudy.kernels.jit import inline, leaf, plain_kernel

ALL = -1  # the mask of all 64 replicates


class KeptGraph(NamedTuple):
    """What the search found.

    Attributes:
        vertices: Bits (words, V). The vertex is kept: by its own test, or as the end of a kept edge.
        ends: Bits (words, V). The vertex ends a kept edge.
        cover, closure, sign_violation: Masks (words,).
    """

    graph: MinorGraph
    vertices: np.ndarray
    ends: np.ndarray
    cover: np.ndarray
    closure: np.ndarray
    sign_violation: np.ndarray


class _Graph(NamedTuple):
    """The arrays of a `MinorGraph`. Where vertices are tested, `edges` is not used."""

    members: np.ndarray
    free: np.ndarray
    edges: np.ndarray
    by_vertex: bool
    wants_closure: bool


class _Marks(NamedTuple):
    """The state of the search: a mask for each vertex, and in the last two for each variable."""

    seen: np.ndarray  # the search has reached it
    side: np.ndarray  # its parity over all edges
    sign: np.ndarray  # its parity over negative edges
    queued: np.ndarray  # its edges are yet to be followed
    used: np.ndarray  # `closure` has applied it
    held: np.ndarray  # the variable is in a vertex of the present component
    known: np.ndarray  # `closure` has reached the variable


class _Lists(NamedTuple):
    """The kept edges, and the search's circular queue of vertices.

    Each row of `links` is a neighbour and the test that keeps the edge to it. Where edges are tested, those
    of vertex v are rows `starts[v]` to `starts[v + 1]`. Where vertices are tested, edges are too many to
    store, so one vertex's are listed at a time. `live` lists the tests that any replicate keeps.
    Unsigned indices are quicker, since numba need not check them for a negative value.
    """

    links: np.ndarray
    starts: np.ndarray
    queue: np.ndarray
    live: np.ndarray
    live_members: np.ndarray
    skips: np.ndarray


def search(
    graph: MinorGraph, kept: np.ndarray, negative: np.ndarray | None = None, *, closure: bool = False
) -> KeptGraph:
    """Search kept edges with their signs, both as bits (words, edges), or kept vertices (words, V).

    The result's `closure` has a meaning only if it is asked for.
    """
    count, by_vertex = graph.vertex_count, negative is None
    edges = np.empty((0, 2), np.uint32) if by_vertex else graph.edges.view(np.uint32)
    marks = _Marks(*np.empty((5, count), np.int64), *np.empty((2, graph.n), np.int64))
    lists = _Lists(
        links=np.empty((max(2 * len(edges), count), 2), np.uint32),
        starts=np.empty(count + 2, np.uint32),
        queue=np.empty(count + 1, np.int32),
        live=np.empty(kept.shape[1], np.uint32),
        live_members=np.empty_like(graph.members),
        skips=np.empty_like(graph.members),
    )
    ends, verdicts = np.zeros((len(kept), count), np.int64), np.empty((3, len(kept)), np.int64)
    signs = np.zeros((1, count), np.int64) if negative is None else negative
    arrays = _Graph(graph.members, graph.free, edges, by_vertex, closure)
    _search_each_word(arrays, kept, signs, marks, lists, ends, verdicts)
    return KeptGraph(graph, kept if by_vertex else ends, ends, *verdicts)


@plain_kernel
def _search_each_word(
    graph: _Graph,
    kept: np.ndarray,
    negative: np.ndarray,
    marks: _Marks,
    lists: _Lists,
    ends: np.ndarray,
    verdicts: np.ndarray,
) -> None:
    for word in range(len(kept)):
        live = 0
        if graph.by_vertex:
            live = _list_live_vertices(graph, kept[word], lists, ends[word])
        else:
            _list_kept_edges(graph.edges, kept[word], lists, ends[word])
        signs = negative[0 if graph.by_vertex else word]
        found = _search(graph, kept[word], signs, ends[word], live, marks, lists)
        verdicts[0, word], verdicts[1, word], verdicts[2, word] = found


@leaf
def _search(
    graph: _Graph,
    kept: np.ndarray,
    negative: np.ndarray,
    ends: np.ndarray,
    live: int,
    marks: _Marks,
    lists: _Lists,
) -> tuple[int, int, int]:
    """Go through the components, one of each replicate at a time. Return the masks of the three verdicts.

    The sign check needs every kept edge. Vertex tests give no signs, so there a replicate is left as soon
    as both its criteria are settled.
    """
    cover, closure, sign_violation = 0, 0 if graph.wants_closure else ALL, 0
    could_cover, unsettled = ALL, ALL
    if graph.by_vertex:
        could_cover, unsettled = _if_all_were_one_component(graph, ends, marks)
    for masks in (marks.seen, marks.side, marks.sign, marks.queued):
        _clear(masks)
    while True:
        tail = _queue_new_components(unsettled, ends, marks, lists.queue)
        if not tail:
            return cover, closure, sign_violation
        _clear(marks.held)
        _clear(marks.known)
        head, odd_cycle = 0, 0
        while head != tail:
            vertex, head = np.int64(lists.queue[head]), _next_place(lists.queue, head)
            mask, marks.queued[vertex] = marks.queued[vertex] & unsettled, 0
            if not mask:
                continue
            start, stop = _find_links(graph, vertex, live, lists)
            links = lists.links[start:stop]
            odd, unbalanced, tail = _follow(vertex, mask, links, kept, negative, marks, lists.queue, tail)
            odd_cycle, sign_violation = odd_cycle | odd, sign_violation | unbalanced
            _hold_members(graph, vertex, mask, marks)
            if graph.by_vertex:
                for link in range(len(links)):
                    _hold_members(graph, np.int64(links[link, 0]), mask & kept[links[link, 0]], marks)
                reach_free_set(graph, vertex, mask, marks.known)
                cover |= criteria.cover(odd_cycle, marks.held)
                closure |= odd_cycle & all_of(marks.known)
                cover_is_settled = cover | ~could_cover
                unsettled &= ~(cover_is_settled & closure)
        cover |= criteria.cover(odd_cycle, marks.held)
        if odd_cycle & ~closure:
            _clear(marks.used)
            closure |= criteria.closure(odd_cycle & ~closure, marks.known, graph, ends, marks.used)


@inline
def _follow(
    vertex: int,
    mask: int,
    links: np.ndarray,
    kept: np.ndarray,
    negative: np.ndarray,
    marks: _Marks,
    queue: np.ndarray,
    tail: int,
) -> tuple[int, int, int]:
    """Give a vertex's new neighbours their parities, and queue them, in the replicates of `mask`.

    Returns the masks in which a neighbour disagrees on its side and on its sign, and the queue's new tail.
    """
    odd, unbalanced, side, own_sign = 0, 0, ~marks.side[vertex], marks.sign[vertex]
    for link in range(len(links)):
        neighbour, test = links[link, 0], links[link, 1]
        joined, sign = mask & kept[test], own_sign ^ negative[test]
        new = joined & ~marks.seen[neighbour]
        if new:
            if not marks.queued[neighbour]:
                queue[tail], tail = neighbour, _next_place(queue, tail)
            marks.queued[neighbour] |= new
            marks.seen[neighbour] |= new
            marks.side[neighbour] |= new & side
            marks.sign[neighbour] |= new & sign
        odd |= joined & (marks.side[neighbour] ^ side)
        unbalanced |= joined & (marks.sign[neighbour] ^ sign)
    return odd, unbalanced, tail


@inline
def _queue_new_components(wanted: int, ends: np.ndarray, marks: _Marks, queue: np.ndarray) -> int:
    """Queue, for each wanted replicate, the first vertex of a component not yet seen. Return how many."""
    count = 0
    for vertex in range(len(ends)):
        first = wanted & ends[vertex] & ~marks.seen[vertex]
        if first:
            marks.seen[vertex] |= first
            marks.queued[vertex], queue[count] = first, vertex
            count, wanted = count + 1, wanted & ~first
    return count


@inline
def _if_all_were_one_component(graph: _Graph, ends: np.ndarray, marks: _Marks) -> tuple[int, int]:
    """The masks in which the kept edges hold every variable, and reach every one. The criteria need these."""
    _clear(marks.held)
    _clear(marks.known)
    for vertex in range(len(ends)):
        if ends[vertex]:
            _hold_members(graph, vertex, ends[vertex], marks)
            reach_free_set(graph, vertex, ends[vertex], marks.known)
    return all_of(marks.held), all_of(marks.known)


@inline
def _hold_members(graph: _Graph, vertex: int, mask: int, marks: _Marks) -> None:
    for i in range(graph.members.shape[1]):
        marks.held[graph.members[vertex, i]] |= mask
        marks.known[graph.members[vertex, i]] |= mask


@inline
def _find_links(graph: _Graph, vertex: int, live: int, lists: _Lists) -> tuple[int, int]:
    """Where the vertex's rows of `links` start and stop."""
    if not graph.by_vertex:
        return lists.starts[vertex], lists.starts[vertex + 1]
    count, place = 0, next_neighbour(lists.live_members, live, lists.skips, graph.free, vertex, 0)
    while place < live:
        lists.links[count, 0] = lists.links[count, 1] = lists.live[place]
        count += 1
        place = next_neighbour(lists.live_members, live, lists.skips, graph.free, vertex, place + 1)
    return 0, count


@leaf
def _list_live_vertices(graph: _Graph, kept: np.ndarray, lists: _Lists, ends: np.ndarray) -> int:
    """List the vertices that any replicate keeps, and set `ends`. Return how many there are."""
    live = 0
    for vertex in range(len(kept)):
        if kept[vertex]:
            lists.live[live] = vertex
            for i in range(graph.members.shape[1]):
                lists.live_members[live, i] = graph.members[vertex, i]
            live += 1
    find_skips(lists.live_members, live, lists.skips)
    for i in range(live):
        v, place = np.int64(lists.live[i]), -1
        while ends[v] != kept[v]:
            place = next_neighbour(lists.live_members, live, lists.skips, graph.free, v, place + 1)
            if place == live:
                break
            ends[v] |= kept[v] & kept[lists.live[place]]
    return live


@leaf
def _list_kept_edges(edges: np.ndarray, kept: np.ndarray, lists: _Lists, ends: np.ndarray) -> None:
    """Sort the edges that any replicate keeps by each of their ends, with a counting sort, and set `ends`."""
    links, starts, live = lists.links, lists.starts, 0
    for edge in range(len(edges)):  # without a branch, which would often be guessed wrong
        lists.live[np.uint64(live)] = edge
        live += kept[edge] != 0
    _clear(starts)
    counts, next_row = starts[2:], starts[1:]  # shifted, so that filling `links` leaves `starts` right
    for edge in lists.live[:live]:
        for end in range(2):
            counts[edges[edge, end]] += 1
            ends[edges[edge, end]] |= kept[edge]
    for vertex in range(1, len(starts)):
        starts[vertex] += starts[vertex - 1]
    for edge in lists.live[:live]:
        v, w = edges[edge, 0], edges[edge, 1]
        links[next_row[v], 0], links[next_row[v], 1] = w, edge
        links[next_row[w], 0], links[next_row[w], 1] = v, edge
        next_row[v] += 1
        next_row[w] += 1


@inline
def _next_place(queue: np.ndarray, place: int) -> int:
    return place + 1 if place + 1 < len(queue) else 0


@leaf
def _clear(masks: np.ndarray) -> None:
    for i in range(len(masks)):
        masks[i] = 0
