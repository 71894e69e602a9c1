"""Deciding from the kept graph: the criteria `cover` and `closure`, and the sign check.

- `cover`, the paper's: some component has an odd cycle, and its vertices hold all n variables.
- `closure`: starting from the variables of a component with an odd cycle, each vertex that ends a kept edge
  and whose variables are known makes its free set known, until all n are.
- The sign check fails if some cycle has an odd number of negative minors.

Odd and negative cycles are one question. A search gives each vertex a parity, which an edge flips (always,
or when negative), and such a cycle exists exactly when some edge disagrees with its ends. Every variable
called a mask here is a word of `bits`, so one search serves 64 replicates.
"""

from typing import Any, NamedTuple

import numpy as np

from simstudy.identifiability.batch import bits
from simstudy.identifiability.minor_graph import MinorGraph, find_skips, next_neighbour
from simstudy.kernels.jit import inline, kernel, leaf

CRITERIA = ("cover", "closure")


class Verdicts(NamedTuple):
    """One boolean for each replicate."""

    cover: np.ndarray
    closure: np.ndarray
    sign_violation: np.ndarray


def decide(graph: MinorGraph, kept: np.ndarray, negative: np.ndarray | None = None) -> Verdicts:
    """Judge kept edges and their signs, both as bits (words, edges).

    Without `negative`, `kept` is (words, vertices), and an edge is kept when both its ends are.
    """
    count, verdicts = graph.vertex_count, np.zeros((len(kept), 3), np.int64)
    marks, known = np.empty((_MARKS, count), np.int64), np.empty((2, graph.n), np.int64)
    edges = np.empty((0, 2), np.int32) if negative is None else graph.edges
    signs = np.zeros((1, count), np.int64) if negative is None else negative
    links, starts = np.empty((max(2 * len(edges), count), 2), np.int32), np.empty(count + 2, np.int64)
    shortlist = np.empty(count, np.int32), np.empty_like(graph.members), np.empty_like(graph.members)
    lists = links, starts, np.empty(count + 1, np.int32), *shortlist
    _decide(graph.members, graph.free, edges, negative is None, kept, signs, marks, known, lists, verdicts)
    return Verdicts(*bits.from_bits(verdicts).T)


# Rows of `marks`, each a mask per vertex: it ends a kept edge; the search has reached it; its two parities;
# its edges are yet to be followed; closure has used it.
_ACTIVE, _SEEN, _SIDE, _SIGN, _PENDING, _USED, _MARKS = range(7)
# Rows of `known`, each a mask per variable: it is in a vertex of the component; closure has reached it.
_HELD, _REACHED = range(2)


@leaf
def _link_edges(
    edges: np.ndarray, kept: np.ndarray, marks: np.ndarray, links: np.ndarray, starts: np.ndarray
) -> None:
    """List each vertex's (neighbour, edge) from links[starts[v]] on, if any replicate keeps the edge."""
    for v in range(len(starts)):
        starts[v] = 0
    for e in range(len(edges)):
        if kept[e]:
            for end in range(2):
                starts[edges[e, end] + 2] += 1
                marks[_ACTIVE, edges[e, end]] |= kept[e]
    for v in range(1, len(starts)):
        starts[v] += starts[v - 1]
    for e in range(len(edges)):
        if kept[e]:
            for end in range(2):
                slot = starts[edges[e, end] + 1]
                links[slot, 0], links[slot, 1] = edges[e, 1 - end], e
                starts[edges[e, end] + 1] = slot + 1


@leaf
def _shortlist(members: np.ndarray, free: np.ndarray, kept: np.ndarray, marks: np.ndarray, lists: Any) -> int:
    """List the vertices that any replicate keeps, and count them. Their edges are walked, not stored."""
    live, live_members, skips = lists[3], lists[4], lists[5]
    count = 0
    for v in range(len(members)):
        if kept[v]:
            live[count] = v
            for i in range(members.shape[1]):
                live_members[count, i] = members[v, i]
            count += 1
    find_skips(live_members, count, skips)
    for i in range(count):
        v = live[i]
        w = next_neighbour(live_members, count, skips, free, v, 0)
        while w < count and marks[_ACTIVE, v] != kept[v]:
            marks[_ACTIVE, v] |= kept[v] & kept[live[w]]
            w = next_neighbour(live_members, count, skips, free, v, w + 1)
    return count


@inline
def _link_vertex(free: np.ndarray, v: int, count: int, lists: Any) -> int:
    """List v's shortlisted neighbours at the start of `links`, each with its test, and count them."""
    links, live, live_members, skips = lists[0], lists[3], lists[4], lists[5]
    listed, w = 0, next_neighbour(live_members, count, skips, free, v, 0)
    while w < count:
        links[listed, 0] = links[listed, 1] = live[w]
        listed, w = listed + 1, next_neighbour(live_members, count, skips, free, v, w + 1)
    return listed


@leaf
def _all_known(known: np.ndarray, row: int) -> int:
    mask = -1
    for variable in range(known.shape[1]):
        mask &= known[row, variable]
    return mask


@inline
def _hold(members: np.ndarray, v: int, mask: int, known: np.ndarray) -> None:
    for i in range(members.shape[1]):
        known[_HELD, members[v, i]] |= mask
        known[_REACHED, members[v, i]] |= mask


@leaf
def _reach(free: np.ndarray, v: int, mask: int, known: np.ndarray) -> None:
    for variable in range(free.shape[1]):
        known[_REACHED, variable] |= mask & -np.int64(free[v, variable])


@leaf
def _clear(masks: np.ndarray, first_row: int, last_row: int) -> None:
    for row in range(first_row, last_row + 1):
        for i in range(masks.shape[1]):
            masks[row, i] = 0


@leaf
def _close(members: np.ndarray, free: np.ndarray, asked: int, marks: np.ndarray, known: np.ndarray) -> int:
    """Apply closure's steps in the asked replicates. Return those in which it reaches every variable."""
    _clear(marks, _USED, _USED)
    unfinished, growing = asked & ~_all_known(known, _REACHED), True
    while unfinished and growing:
        growing = False
        for v in range(len(members)):
            usable = unfinished & marks[_ACTIVE, v] & ~marks[_USED, v]
            for i in range(members.shape[1]):
                usable &= known[_REACHED, members[v, i]]
            if usable:
                marks[_USED, v] |= usable
                _reach(free, v, usable, known)
                unfinished, growing = unfinished & ~_all_known(known, _REACHED), True
    return asked & ~unfinished


@leaf
def _plant_roots(wanted: int, marks: np.ndarray, queue: np.ndarray) -> int:
    """Queue, for each wanted replicate, the first vertex of a component not yet seen. Return how many."""
    queued = 0
    for v in range(marks.shape[1]):
        root = wanted & marks[_ACTIVE, v] & ~marks[_SEEN, v]
        if root:
            marks[_SEEN, v] |= root
            marks[_PENDING, v], queue[queued] = root, v
            queued, wanted = queued + 1, wanted & ~root
    return queued


@inline
def _follow(
    v: int,
    mask: int,
    start: int,
    stop: int,
    kept: np.ndarray,
    negative: np.ndarray,
    marks: np.ndarray,
    lists: Any,
    tail: int,
) -> tuple[int, int, int]:
    """Follow v's links. Return the masks of odd and negative cycles found, and the queue's new tail."""
    links, queue = lists[0], lists[2]
    odd, unbalanced, side, own_sign = 0, 0, ~marks[_SIDE, v], marks[_SIGN, v]
    for slot in range(np.uint64(start), np.uint64(stop)):
        w, test = np.uint32(links[slot, 0]), np.uint32(links[slot, 1])
        joined, sign = mask & kept[test], own_sign ^ negative[test]
        new = joined & ~marks[_SEEN, w]
        if new:
            if not marks[_PENDING, w]:
                queue[tail], tail = w, tail + 1 if tail + 1 < len(queue) else 0
            marks[_PENDING, w] |= new
            marks[_SEEN, w] |= new
            marks[_SIDE, w] |= new & side
            marks[_SIGN, w] |= new & sign
        odd |= joined & (marks[_SIDE, w] ^ side)
        unbalanced |= joined & (marks[_SIGN, w] ^ sign)
    return odd, unbalanced, tail


@leaf
def _search(
    members: np.ndarray,
    free: np.ndarray,
    shortlisted: int,
    kept: np.ndarray,
    negative: np.ndarray,
    marks: np.ndarray,
    known: np.ndarray,
    lists: Any,
) -> tuple[int, int, int]:
    """Go through the components, one of each replicate at a time. Return the masks of the three verdicts.

    With a shortlist there are no signs to check, so a replicate is dropped as soon as its verdicts are sure.
    """
    starts, queue, by_vertex = lists[1], lists[2], shortlisted >= 0
    cover, closure, violated, may_cover, may_close, wanted = 0, 0, 0, -1, -1, -1
    if by_vertex:
        _clear(known, _HELD, _REACHED)
        for v in range(len(members)):
            if marks[_ACTIVE, v]:
                _hold(members, v, marks[_ACTIVE, v], known)
                _reach(free, v, marks[_ACTIVE, v], known)
        may_cover, may_close = _all_known(known, _HELD), _all_known(known, _REACHED)
        wanted = may_close
    while True:
        tail = _plant_roots(wanted, marks, queue)
        if not tail:
            return cover, closure, violated
        _clear(known, _HELD, _REACHED)
        head, odd = 0, 0
        while head != tail:
            v, head = queue[head], head + 1 if head + 1 < len(queue) else 0
            mask, marks[_PENDING, v] = marks[_PENDING, v] & wanted, 0
            if not mask:
                continue
            start, stop = (
                (0, _link_vertex(free, v, shortlisted, lists)) if by_vertex else (starts[v], starts[v + 1])
            )
            found, unbalanced, tail = _follow(v, mask, start, stop, kept, negative, marks, lists, tail)
            odd, violated = odd | found, violated | unbalanced
            _hold(members, v, mask, known)
            if by_vertex:
                for slot in range(stop):
                    _hold(members, lists[0][slot, 0], mask & kept[lists[0][slot, 0]], known)
                _reach(free, v, mask, known)
                cover, closure = (
                    cover | odd & _all_known(known, _HELD),
                    closure | odd & _all_known(known, _REACHED),
                )
                wanted &= may_cover & ~cover | ~closure
        cover |= odd & _all_known(known, _HELD)
        if odd & ~closure:
            closure |= _close(members, free, odd & ~closure, marks, known)


@kernel
def _decide(
    members: np.ndarray,
    free: np.ndarray,
    edges: np.ndarray,
    by_vertex: bool,
    kept: np.ndarray,
    negative: np.ndarray,
    marks: np.ndarray,
    known: np.ndarray,
    lists: Any,
    verdicts: np.ndarray,
) -> None:
    for word in range(len(kept)):
        _clear(marks, _ACTIVE, _PENDING)
        shortlisted = -1
        if by_vertex:
            shortlisted = _shortlist(members, free, kept[word], marks, lists)
        else:
            _link_edges(edges, kept[word], marks, lists[0], lists[1])
        signs = negative[word % len(negative)]
        found = _search(members, free, shortlisted, kept[word], signs, marks, known, lists)
        verdicts[word, 0], verdicts[word, 1], verdicts[word, 2] = found
