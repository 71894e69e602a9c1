"""A quick upper bound on the r² of `focused`, which spares most null vertices the six products by M."""

from typing import Any

import numpy as np

from simstudy.identifiability._kernels.focusing import choose_columns, dot, set_m, walk_arguments
from simstudy.identifiability._kernels.groups import (
    Space,
    gather_cross,
    gather_own,
    least_eigenvalue,
    least_whitened_square,
    list_variables,
    next_group,
    store,
)
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.kernels.jit import leaf, plain_kernel
from simstudy.kernels.lanes import WIDTH, sqrt, view, where


def bound_squares(graph: MinorGraph, correlations: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The bound, for the wanted (replicates, V), or else 0. It is close if all k factors are strong."""
    found = np.zeros(wanted.shape)
    _walk(*walk_arguments(graph, correlations, wanted), found)
    return found


@leaf
def _norms(correlation: np.ndarray, pattern: np.ndarray) -> tuple[float, float]:
    """The greatest absolute row sums of S and of S − M, which bound the eigenvalues of all their blocks."""
    whole, edges = 0.0, 0.0
    for i in range(len(pattern)):
        row, off_pattern = 0.0, 0.0
        for j in range(len(pattern)):
            row += abs(correlation[i, j])
            off_pattern += abs(correlation[i, j]) * (1 - pattern[i, j])
        whole, edges = max(whole, row), max(edges, off_pattern)
    return whole, edges


@leaf
def _bound(correlation: np.ndarray, members: np.ndarray, q: int, space: Space, bases: Any, norms: Any) -> Any:
    """An upper bound on r², from the starting columns alone.

    Let s be the least singular value of MW. Multiplying by M never lowers it, so each unit vector w of the
    final span has |S_FF w| ≥ s − |S − M|, and w'S_FF w ≥ (s − |S − M|)² / |S|. Call that v. Then r² is at
    most the least eigenvalue of S_II⁻¹ S_IF S_FI, divided by v.
    """
    k, rows, gram = members.shape[1], view(bases[1]), view(space.small[1])
    for c in range(k):
        for before in range(c + 1):
            gram[c, before] = gram[before, c] = dot(rows, c, rows, before, space.variables[:q])
    excess = sqrt(least_eigenvalue(k, space.small, view(space.vectors))) - norms[1]
    gather_cross(correlation, members, q, space, rows, 0)
    gather_own(correlation, members, space.tests, view(space.small[0]))
    least = least_whitened_square(rows, 0, q, k, space.small, view(space.vectors))
    return where(excess > 0.0, least * norms[0] / (excess * excess), 1.0)


@plain_kernel
def _walk(samples: Any, tests: Any, space: Space, m: np.ndarray, bases: Any, found: np.ndarray) -> None:
    (correlations, wanted), (members, free, pattern), vectors = samples, tests, view(space.vectors)
    for r in range(len(wanted)):
        set_m(correlations[r], pattern, m)
        count, norms = next_group(wanted[r], 0, space.tests), _norms(correlations[r], pattern)
        while count:
            q = list_variables(free, space)
            choose_columns(m[0], m[1], space.variables[:q], vectors, bases)
            bound = _bound(correlations[r], members, q, space, bases, norms)
            store(bound, count, space.tests, vectors, found[r])
            count = next_group(wanted[r], space.tests[WIDTH - 1] + 1, space.tests)
