"""The three criteria that certify a model from its kept tests. Each contains the one before.

- `cover` (Stafeev, 2011): some component of the kept graph has an odd cycle, and holds all n variables.
- `closure`: the variables of such a component are known, and known vertices make all the others known.
- `fill`: blocks of C = ΛΛ' that have rank k fix further entries of C, until all are fixed.

These are the formulas. `_kernels.graph_search` and `_kernels.filling` apply them to many samples, and
`judge` is how the rest of the package asks for them.

A *mask* is an int64 with one bit for each of 64 replicates, so `&` and `|` are "and" and "or" for all 64.
"""

from typing import Any

import numpy as np

from simstudy.identifiability._kernels import variable_sets as sets
from simstudy.kernels.jit import inline, leaf


@inline
def cover(odd_cycle: int, held: np.ndarray) -> int:
    """The mask of replicates in which one component has an odd cycle and holds every variable.

    `held` (n,) has a mask for each variable: it is a member of one of the component's vertices.
    """
    return odd_cycle & all_of(held)


@leaf
def closure(odd_cycle: int, known: np.ndarray, graph: Any, ends: np.ndarray, used: np.ndarray) -> int:
    """The mask of replicates in which one component has an odd cycle, from which every variable is reached.

    A vertex J that ends a kept edge has an invertible Λ_J. So once its members are known, so is
    λ_v = Λ_J⁻¹ Σ_Jv for each v in F(J).

    `known` (n,) starts as the masks of the component's variables, and grows. `ends` (V,) has the masks in
    which each vertex ends a kept edge. `used` (V,) starts as zeros, and marks the vertices already applied.
    """
    unfinished, growing = odd_cycle & ~all_of(known), True
    while unfinished and growing:
        growing = False
        for vertex in range(len(ends)):
            usable = unfinished & ends[vertex] & ~used[vertex]
            for i in range(graph.members.shape[1]):
                usable &= known[graph.members[vertex, i]]
            if usable:
                used[vertex] |= usable
                reach_free_set(graph, vertex, usable, known)
                unfinished, growing = unfinished & ~all_of(known), True
    return odd_cycle & ~unfinished


@leaf
def fill(unknown: np.ndarray, full_rank: np.ndarray, space: Any, words: Any) -> int:
    """Fix entries of C in one replicate. Return the number of steps that fix them all, or 0 if none do.

    The *partners* of a set S are the variables v for which C_vS is known. If S and T both have rank k and
    C_ST is known, then C_QR = C_QS C_TS⁺ C_TR, where Q holds the partners of S and R those of T.

    All sets of variables are rows of `words` words (see `variable_sets`). Row v of `unknown` (n, words) has
    the w for which C_vw is not known, and shrinks. `full_rank` has the sets that were shown to have rank k.
    The rows (S, T) of each step are saved in `space.steps`.
    """
    partners, lacking, steps = space.partners, space.lacking, 0
    while True:
        steps_before = steps
        for s in range(len(full_rank)):
            _find_partners(unknown, full_rank, s, partners, lacking, words)
            if sets.is_empty(lacking, 0, words):
                continue
            for t in range(s + 1):
                block_is_known = sets.is_subset(full_rank, t, partners, s, words)
                if block_is_known & sets.overlap(partners, t, lacking, 0, words):
                    space.steps[steps, 0], space.steps[steps, 1], steps = s, t, steps + 1
                    if not _mark_known(unknown, partners, s, t, words):
                        return steps
                    _find_partners(unknown, full_rank, s, partners, lacking, words)
        if steps == steps_before:
            return 0


@inline
def _find_partners(
    unknown: np.ndarray, full_rank: np.ndarray, s: int, partners: np.ndarray, lacking: np.ndarray, words: Any
) -> None:
    """Set row s of `partners`, and set `lacking` to the variables that some partner is not known against."""
    sets.clear(partners, s, words)
    sets.clear(lacking, 0, words)
    for v in range(len(unknown)):
        if not sets.overlap(unknown, v, full_rank, s, words):
            sets.add(partners, s, v, words)
            sets.add_all(lacking, 0, unknown, v, words)


@inline
def _mark_known(unknown: np.ndarray, partners: np.ndarray, s: int, t: int, words: Any) -> bool:
    """Make the partners of s known against those of t. Return whether any entry is still unknown."""
    some_left = False
    for v in range(len(unknown)):
        if sets.contains(partners, s, v):
            sets.remove_all(unknown, v, partners, t, words)
        if sets.contains(partners, t, v):
            sets.remove_all(unknown, v, partners, s, words)
        some_left |= not sets.is_empty(unknown, v, words)
    return some_left


@leaf
def all_of(masks: np.ndarray) -> int:
    """The replicates that are in every one of these masks."""
    common = -1
    for i in range(len(masks)):
        common &= masks[i]
    return common


@leaf
def reach_free_set(graph: Any, vertex: int, mask: int, known: np.ndarray) -> None:
    """Make the vertex's free set known in the replicates of `mask`."""
    for variable in range(len(known)):
        known[variable] |= mask if graph.free[vertex, variable] else 0
