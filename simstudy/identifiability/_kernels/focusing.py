"""Choosing the k directions W of X_F that `focused` tests against, for 16 vertices at once (see `groups`).

W's columns are the rows of `bases[0]`, with an entry for each of the n variables, zero outside F.
"""

from typing import Any, NamedTuple

import numpy as np

from simstudy.identifiability._kernels.groups import (
    MASK,
    OF_OTHERS,
    OF_Z,
    SPARE,
    Space,
    gather_own,
    list_variables,
    next_group,
    score_one_direction,
    space_for,
    store,
    two_products,
    weakest_pair,
)
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.kernels import lanes
from simstudy.kernels.jit import inline, leaf, plain_kernel
from simstudy.kernels.lanes import WIDTH, lane, set_lane, splat, sqrt, view, where

TIE = 1e-9  # squared lengths that differ by less than this share are taken as equal


@leaf
def choose_columns(m: np.ndarray, m_squared: np.ndarray, variables: Any, vectors: Any, bases: Any) -> None:
    """Start W as k columns of M, chosen by pivoted Gram-Schmidt. `bases[1]` is left holding MW."""
    w, product, k = view(bases[0]), view(bases[1]), bases.shape[1]
    _multiply(m_squared, vectors, MASK, variables, vectors, vectors, SPARE)  # the columns' squared lengths
    for c in range(k):
        _take_longest_column(m, variables, vectors, w, c)
        orthonormalise(w, c, variables)
        _multiply(m, w, c, variables, vectors, product, c)
        for j in variables:  # what is left of each column, once w_c is projected out
            vectors[SPARE, j] = vectors[SPARE, j] - product[c, j] * product[c, j]


@leaf
def _multiply_six_times(m: np.ndarray, variables: Any, vectors: Any, bases: Any) -> None:
    """Only W's span matters. Making it orthonormal after every second product keeps that accurate."""
    w, product = view(bases[0]), view(bases[1])
    for pair in range(3):
        for c in range(bases.shape[1]):
            if pair:  # `choose_columns` has made the first product
                _multiply(m, w, c, variables, vectors, product, c)
            _multiply(m, product, c, variables, vectors, w, c)
            orthonormalise(w, c, variables)


class Focused(NamedTuple):
    """For each replicate and vertex, or 0 where not wanted.

    Attributes:
        squares: r², where r is the k-th canonical correlation of X_I and Z = X_F W.
        scores: T = (Σ u_t z_t)² / Σ (u_t z_t)², for their k-th canonical variates. 0 without observations.
    """

    squares: np.ndarray
    scores: np.ndarray


def focus(
    graph: MinorGraph,
    correlations: np.ndarray,
    wanted: np.ndarray,
    values: np.ndarray | None = None,
    least: float = 0.0,
) -> Focused:
    """Test the wanted vertices (replicates, V) in correlation matrices, or in `Columns` and their values.

    T may be left at 0 where r² is at most `least`.
    """
    found = np.zeros((2, *wanted.shape))
    if wanted.any():
        _walk(*walk_arguments(graph, correlations, wanted), found, values, float(least), None)
    return Focused(*found)


def directions(correlation: np.ndarray, graph: MinorGraph) -> np.ndarray:
    """Each vertex's W, (V, n, k), from a matrix that is symmetric with a unit diagonal."""
    found, wanted = np.zeros((graph.vertex_count, graph.n, graph.k)), np.ones((1, graph.vertex_count), bool)
    _walk(*walk_arguments(graph, correlation[None], wanted), None, None, 0.0, found)
    return found


def walk_arguments(graph: MinorGraph, correlations: np.ndarray, wanted: np.ndarray) -> tuple[Any, ...]:
    """The samples, the tests, and room for a group, for M with its entries' squares, and for W and MW."""
    n, k = graph.n, graph.k
    samples = np.require(correlations, float, ["C", "W"]), np.ascontiguousarray(wanted)
    tests = graph.members, graph.free, graph.unjoined + np.eye(n)
    return samples, tests, space_for(n, k, k), np.empty((2, n, n)), lanes.empty(2, k, n)


@inline
def set_m(correlation: np.ndarray, pattern: np.ndarray, m: np.ndarray) -> None:
    """`pattern` is 0 on the residual edges, and 1 elsewhere."""
    for i in range(len(pattern)):
        for j in range(len(pattern)):
            entry = correlation[i, j] * pattern[i, j]
            m[0, i, j], m[1, i, j] = entry, entry * entry


@leaf
def _multiply(
    matrix: np.ndarray, source: Any, row: int, variables: np.ndarray, vectors: Any, target: Any, to: int
) -> None:
    """Set a row of `target` to the matrix's block on F, times a row of `source`."""
    for at in range(0, len(variables), 2):
        i, j = np.int64(variables[at]), np.int64(variables[min(at + 1, len(variables) - 1)])
        one, two = two_products(matrix, i, j, source, row, variables)
        target[to, i], target[to, j] = one * vectors[MASK, i], two * vectors[MASK, j]


@inline
def dot(left: Any, a: int, right: Any, b: int, variables: np.ndarray) -> Any:
    product = splat(0.0)
    for j in variables:
        product += left[a, j] * right[b, j]
    return product


@leaf
def orthonormalise(w: Any, c: int, variables: np.ndarray) -> None:
    """Make direction c orthogonal to those before it, and of length 1."""
    for before in range(c):
        overlap = dot(w, c, w, before, variables)
        for j in variables:
            w[c, j] = w[c, j] - overlap * w[before, j]
    scale = 1.0 / sqrt(dot(w, c, w, c, variables))
    for j in variables:
        w[c, j] = w[c, j] * scale


@inline
def _take_longest_column(m: np.ndarray, variables: np.ndarray, vectors: Any, w: Any, c: int) -> None:
    """Set direction c to the column of M of greatest squared length (in `SPARE`): the first, if tied."""
    longest, pivot = splat(0.0), splat(variables[0])
    for j in variables:
        longest = where(vectors[SPARE, j] > longest, vectors[SPARE, j], longest)
    for at in range(len(variables) - 1, -1, -1):
        pivot = where(vectors[SPARE, variables[at]] > (1 - TIE) * longest, variables[at], pivot)
    vectors[OF_Z, 0] = pivot
    for which in range(WIDTH):
        column = m[np.uint64(lane(vectors, OF_Z, 0, which))]
        for j in variables:
            set_lane(w, c, j, which, column[j])
    for j in variables:
        w[c, j] = w[c, j] * vectors[MASK, j]


@leaf
def _correlate(correlation: np.ndarray, members: np.ndarray, q: int, space: Space, bases: np.ndarray) -> Any:
    """Return r² for X_I and Z = X_F W, and set the coefficients of u and z."""
    w, covariances, block, vectors = view(bases[0]), view(bases[1]), view(space.block), view(space.vectors)
    n, k, variables = len(correlation), members.shape[1], space.variables[:q]
    for c in range(k):
        for i in range(0, n, 2):
            j = min(i + 1, n - 1)
            covariances[c, i], covariances[c, j] = two_products(correlation, i, j, w, c, variables)
        for before in range(c + 1):
            block[c, before] = dot(covariances, c, w, before, variables)
        for which in range(WIDTH):
            for i in range(k):
                set_lane(block, k + i, c, which, lane(covariances, c, members[space.tests[which], i], which))
    gather_own(correlation, members, space.tests, view(space.small[0]))
    squares = weakest_pair(block, k, k, space.small, vectors)
    for j in variables:
        coefficient = splat(0.0)
        for c in range(k):
            coefficient += vectors[OF_OTHERS, c] * w[c, j]
        vectors[OF_Z, j] = coefficient
    return squares


@plain_kernel
def _walk(
    samples: Any,
    tests: Any,
    space: Space,
    m: np.ndarray,
    bases: np.ndarray,
    found: np.ndarray | None,
    values: np.ndarray | None,
    least: float,
    saved: np.ndarray | None,
) -> None:
    """Fill `found` with r² and T, and `saved` with W. The code for an argument of None is not compiled."""
    (correlations, wanted), (members, free, pattern), vectors = samples, tests, view(space.vectors)
    for r in range(len(wanted)):
        count = next_group(wanted[r], 0, space.tests)
        if count:
            set_m(correlations[r], pattern, m)
        while count:
            q = list_variables(free, space)
            variables = space.variables[:q]
            choose_columns(m[0], m[1], variables, vectors, bases)
            _multiply_six_times(m[0], variables, vectors, bases)
            if found is not None:
                squares = _correlate(correlations[r], members, q, space, bases)
                store(squares, count, space.tests, vectors, found[0, r])
                if values is not None and squares > least:
                    score_one_direction(values[r], members, count, q, space, squares, found[1, r])
            if saved is not None:
                for which in range(count):
                    for j in variables:
                        for c in range(members.shape[1]):
                            saved[space.tests[which], j, c] = bases[0, c, j, which]
            count = next_group(wanted[r], space.tests[WIDTH - 1] + 1, space.tests)
