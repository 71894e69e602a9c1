"""The score statistic of `rank_tests.score`, for 16 tests of one sample at once (see `groups`).

With S the correlations, u = a'X_I the k-th canonical variate and Ω = Σ_t u_t² x_t x_t' over F, it equals

    T = 1 / w'(S_IF Ω⁻¹ S_FI)⁻¹ w,  where w = S_II a.

That costs N q² / 2 steps. T is also the greatest (Σ u_t z_t)² / Σ (u_t z_t)² among the variates z that Z
spans, so the k-th canonical variate of X_F gives a lower bound, in N q steps.
"""

from typing import Any, NamedTuple

import numpy as np

from simstudy.identifiability._kernels.columns import TILE, Columns, weighted_scatter
from simstudy.identifiability._kernels.groups import (
    MASK,
    OF_MEMBERS,
    OF_OTHERS,
    OF_Z,
    Space,
    gather_cross,
    gather_own,
    gram_of_rows,
    list_variables,
    next_group,
    score_one_direction,
    space_for,
    store,
    weakest_pair,
)
from simstudy.kernels import lanes
from simstudy.kernels.jit import leaf, plain_kernel
from simstudy.kernels.lanes import WIDTH, lane, set_lane, splat, view
from simstudy.kernels.linalg import factorise


class _Scratch(NamedTuple):
    """Room for one test's Ω. `free` lists its F, and `places` their places among the group's variables."""

    u: np.ndarray
    tile: np.ndarray
    omega: np.ndarray
    free: np.ndarray
    places: np.ndarray


def score_statistics(
    columns: Columns, members: np.ndarray, free: np.ndarray, wanted: np.ndarray, *, bound: bool = False
) -> np.ndarray:
    """T, or with `bound` its lower bound, for the wanted (replicates, tests), and 0 for the others."""
    found, (_, blocks, n, _) = np.zeros(wanted.shape), columns.values.shape
    if wanted.any():
        sample = columns.correlations, columns.values, np.ascontiguousarray(wanted)
        indices = np.empty((2, n), np.uint32)
        scratch = _Scratch(lanes.empty(1, blocks), lanes.empty(n, TILE), np.empty((n, n)), *indices)
        tests = np.require(members, np.int32, ["C", "W"]), np.require(free, bool, ["C", "W"])
        _walk(sample, tests, bound, found, space_for(n, members.shape[1], n), scratch)
    return found


@leaf
def _fill_block(correlation: np.ndarray, members: np.ndarray, q: int, space: Space) -> None:
    """Set S_FF, S_IF below it, and S_II. A variable outside a lane's F is uncorrelated with all others."""
    block, vectors, variables = view(space.block), view(space.vectors), space.variables
    for i in range(q):
        inside = vectors[MASK, variables[i]]
        for j in range(i):
            block[i, j] = correlation[variables[i], variables[j]] * inside * vectors[MASK, variables[j]]
        block[i, i] = 1.0
    gather_cross(correlation, members, q, space, block, q)
    gather_own(correlation, members, space.tests, view(space.small[0]))


@leaf
def _set_omega(
    values: np.ndarray, members: np.ndarray, q: int, which: int, space: Space, scratch: _Scratch
) -> None:
    """Put Ω in the place of S_FF, in one lane."""
    x, block, vectors, u = view(values), view(space.block), view(space.vectors), view(scratch.u)
    omega, free, places, size = scratch.omega, scratch.free, scratch.places, 0
    for b in range(len(values)):
        variate = splat(0.0)
        for i in range(members.shape[1]):
            variate += lane(vectors, OF_MEMBERS, i, which) * x[b, members[space.tests[which], i]]
        u[0, b] = variate
    for at in range(q):
        free[size], places[size] = space.variables[at], at
        size += lane(vectors, MASK, space.variables[at], which) > 0
    weighted_scatter(values, u, free[:size], view(scratch.tile), omega)
    for i in range(size):
        for j in range(i + 1):
            set_lane(block, places[i], places[j], which, omega[i, j])


@leaf
def _statistic(q: int, k: int, space: Space) -> Any:
    """T, from a block of Ω and S_IF."""
    block, vectors = view(space.block), view(space.vectors)
    own, inner = view(space.small[0]), view(space.small[1])
    factorise(block, q, q + k)
    gram_of_rows(block, q, k, q, inner)  # S_IF Ω⁻¹ S_FI
    for i in range(k):
        w = splat(0.0)
        for j in range(k):
            w += own[i, j] * vectors[OF_MEMBERS, j]
        inner[k, i] = w
    factorise(inner, k, k + 1)
    gram_of_rows(inner, k, 1, k, own)
    return 1.0 / own[0, 0]


@plain_kernel
def _walk(sample: Any, tests: Any, bound: bool, found: np.ndarray, space: Space, scratch: _Scratch) -> None:
    (correlations, values, wanted), (members, free), vectors = sample, tests, view(space.vectors)
    for r in range(len(wanted)):
        count = next_group(wanted[r], 0, space.tests)
        while count:
            q, k = list_variables(free, space), members.shape[1]
            _fill_block(correlations[r], members, q, space)
            squares = weakest_pair(view(space.block), q, k, space.small, vectors)
            if bound:
                for at in range(q):
                    vectors[OF_Z, space.variables[at]] = vectors[OF_OTHERS, at]
                score_one_direction(values[r], members, count, q, space, squares, found[r])
            else:
                _fill_block(correlations[r], members, q, space)
                for which in range(count):
                    _set_omega(values[r], members, q, which, space, scratch)
                store(_statistic(q, k, space), count, space.tests, vectors, found[r])
            count = next_group(wanted[r], space.tests[WIDTH - 1] + 1, space.tests)
