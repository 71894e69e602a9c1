"""The statistic in which the latent and EM tests end.

The block between I and F has rank under k if some combination of its rows is zero. Let g be the combination
that comes nearest, with sampling covariance Ω, and let the rows of C be k − 1 others. Then

    T = min over c of (g − C'c)' Ω⁻¹ (g − C'c)

is asymptotically χ² with q − k + 1 degrees of freedom. The *wide* test uses all q columns of F. The *narrow*
test uses k combinations W of them (see `focused`), and so has one degree of freedom.
"""

import math

import numpy as np

from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.kernels.jit import leaf_kernel
from simstudy.kernels.linalg import dot

_RIDGE, _TINY = 1e-9, 1e-200


def distance(g: np.ndarray, omega: np.ndarray, others: np.ndarray) -> np.ndarray:
    """T, (tests,), from g (tests, q), Ω (tests, q, q) and C (tests, k − 1, q). Zeros may pad q."""
    rows, found = np.concatenate([others, g[:, None]], axis=1), np.empty(len(g))
    _distances(np.array(omega, order="C"), np.ascontiguousarray(rows), found)
    return found


@leaf_kernel
def _distances(omegas: np.ndarray, all_rows: np.ndarray, found: np.ndarray) -> None:
    """Whiten the rows of C and g by Ω's Cholesky factor. T is then g's squared distance from C's span."""
    for test in range(len(found)):
        root, rows = omegas[test], all_rows[test]
        for i in range(len(root)):
            root[i, i] = root[i, i] * (1 + _RIDGE) + _TINY
            for j in range(i + 1):
                rest = root[i, j] - dot(root[i], root[j], j)
                root[i, j] = rest / root[j, j] if j < i else math.sqrt(rest)
            for row in rows:
                row[i] = (row[i] - dot(root[i], row, i)) / root[i, i]
        for i in range(len(rows)):
            found[test] = dot(rows[i], rows[i], len(root))
            for later in range(i + 1, len(rows)):
                share = dot(rows[later], rows[i], len(root)) / (found[test] + _TINY)
                for j in range(len(root)):
                    rows[later, j] -= share * rows[i, j]


def free_lists(graph: MinorGraph) -> tuple[np.ndarray, np.ndarray]:
    """The variables of each free set, (V, largest q), and a mask of the places that are not padding."""
    most = graph.free_sizes.max(initial=graph.k)
    places = np.argsort(~graph.free, axis=1, kind="stable")[:, :most]
    return np.ascontiguousarray(places), np.arange(most) < graph.free_sizes[:, None]
