"""The score statistic of `rank_tests.score`, for 16 tests of one sample at once (see `groups`).

With S the correlations, u = a'X_I the k-th canonical variate and Ω = Σ_t u_t² x_t x_t' over F, it equals

    T = 1 / w'(S_IF Ω⁻¹ S_FI)⁻¹ w,  where w = S_II a.

That costs N q² / 2 steps. T is also the greatest (Σ u_t z_t)² / Σ (u_t z_t)² among the variates z that Z
spans, so the k-th canonical variate of X_F gives a lower bound, in N q steps.
"""

from typing import Any

import numpy as np

from simstudy.identifiability.batch.columns import Columns
from simstudy.identifiability.batch.groups import (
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
    two_products,
    weakest_pair,
)
from simstudy.kernels import lanes
from simstudy.kernels.jit import kernel, leaf
from simstudy.kernels.lanes import WIDTH, lane, set_lane, splat, view, where
from simstudy.kernels.linalg import factorise

_TILE = 7  # blocks of observations held in the cache at once


def score_statistics(
    columns: Columns, members: np.ndarray, free: np.ndarray, wanted: np.ndarray, *, bound: bool = False
) -> np.ndarray:
    """T, or with `bound` its lower bound, for the wanted (replicates, tests), and 0 for the others."""
    found, n = np.zeros(wanted.shape), free.shape[1]
    if wanted.any():
        sample = columns.correlations, columns.values, np.ascontiguousarray(wanted)
        times = np.arange(_TILE * WIDTH, dtype=np.uint32)
        scratch = lanes.empty(2, len(times)), np.empty((n, len(times))), times, np.empty(n + 1, np.uint32)
        tests = np.require(members, np.int32, "CW"), np.require(free, bool, "CW")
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
def _square_u(values: np.ndarray, members: np.ndarray, space: Space, weights: Any) -> None:
    """Set entry t of row 0 of `weights` to u_t², for some blocks of observations. Row 1 is overwritten."""
    x, vectors = view(values), view(space.vectors)
    for b in range(len(values)):
        for which in range(WIDTH):
            u = splat(0.0)
            for i in range(members.shape[1]):
                u += lane(vectors, OF_MEMBERS, i, which) * x[b, members[space.tests[which], i]]
            weights[1, which] = u * u
        for t in range(WIDTH):  # transpose, from lanes of observations to lanes of tests
            for which in range(WIDTH):
                set_lane(weights, 0, b * WIDTH + t, which, lane(weights, 1, which, t))


@leaf
def _add_to_omega(
    x: np.ndarray, times: np.ndarray, i: int, space: Space, weights: Any, places: np.ndarray
) -> None:
    """Add some observations, x (n, times), to row i of Ω, in the columns that share a lane's F with it."""
    block, variables, count = view(space.block), space.variables, 0
    for j in range(i + 1):
        places[count] = j
        count += (space.lanes_with[variables[i]] & space.lanes_with[variables[j]]) != 0
    for t in times:
        weights[1, t] = weights[0, t] * x[variables[i], t]
    for at in range(0, count, 2):
        a, b = places[at], places[min(at + 1, count - 1)]
        one, two = two_products(x, variables[a], variables[b], weights, 1, times)
        block[i, a], block[i, b] = block[i, a] + one, block[i, b] + two


@leaf
def _set_omega(values: np.ndarray, members: np.ndarray, q: int, space: Space, scratch: Any) -> None:
    """Put Ω in the place of S_FF."""
    weights, tile, times, places = view(scratch[0]), scratch[1], scratch[2], scratch[3]
    block, variables = view(space.block), space.variables
    for i in range(q):
        for j in range(i + 1):
            block[i, j] = 0.0
    for start in range(0, len(values), _TILE):
        some = values[start : start + _TILE]
        _square_u(some, members, space, weights)
        for i in range(q):
            for b in range(len(some)):
                for t in range(WIDTH):
                    tile[variables[i], np.uint64(b * WIDTH + t)] = some[b, variables[i], t]
            _add_to_omega(tile, times[: len(some) * WIDTH], i, space, weights, places)
    for i in range(q):
        for j in range(i + 1):
            inside = np.uint16(space.lanes_with[variables[i]] & space.lanes_with[variables[j]])
            block[i, j] = where(inside, block[i, j], 1.0 if i == j else 0.0)


@leaf
def _statistic(q: int, k: int, space: Space) -> Any:
    """T, from a block of Ω and S_IF."""
    block, vectors, own, inner = (
        view(space.block),
        view(space.vectors),
        view(space.small[0]),
        view(space.small[1]),
    )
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


@kernel
def _walk(sample: Any, tests: Any, bound: bool, found: np.ndarray, space: Space, scratch: Any) -> None:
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
                _set_omega(values[r], members, q, space, scratch)
                store(_statistic(q, k, space), count, space.tests, vectors, found[r])
            count = next_group(wanted[r], space.tests[WIDTH - 1] + 1, space.tests)
