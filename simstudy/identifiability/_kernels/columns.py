"""Observations laid out for the score tests, whose lanes are 16 consecutive observations."""

from typing import Any, NamedTuple

import numpy as np

from simstudy.kernels import lanes
from simstudy.kernels.jit import leaf, plain_kernel
from simstudy.kernels.lanes import WIDTH, set_lane, splat, total, view

TILE = 15  # blocks of observations held in the cache at once; odd, so that its rows share no cache sets


class Columns(NamedTuple):
    """Samples whose variables are centred, and scaled to a sum of squares of 1.

    Attributes:
        values: (replicates, blocks, n, 16). Observation t is lane t % 16 of block t // 16. Spare lanes, and
            observations that are left out, are zero.
        correlations: (replicates, n, n).
        counts: (replicates,). N, without the observations left out.
    """

    values: np.ndarray
    correlations: np.ndarray
    counts: np.ndarray


def standardise(rows: np.ndarray, stays: np.ndarray | None = None) -> Columns:
    """Lay out rows (replicates, N, n), or only those marked in `stays` (replicates, N)."""
    size, n_obs, n = rows.shape
    stays, blocks = np.ones((size, n_obs), bool) if stays is None else stays, -(-n_obs // WIDTH)
    columns = Columns(lanes.empty(size, blocks, n), np.empty((size, n, n)), stays.sum(axis=1))
    scratch = np.empty(n), np.arange(n, dtype=np.uint32), lanes.empty(1, blocks), lanes.empty(n, TILE)
    _standardise(np.require(rows, float, ["C", "W"]), stays, *columns, scratch)
    return columns


@leaf
def weighted_scatter(
    values: np.ndarray, u: Any, variables: np.ndarray, tile: Any, scatter: np.ndarray
) -> None:
    """Set the lower triangle of `scatter` to Σ_t u_t² x_t x_t', where x holds the listed variables.

    `values` is one sample, (blocks, n, 16), and `u` is (1, blocks).
    """
    x = view(values)
    for start in range(0, len(values), TILE):
        width = min(TILE, len(values) - start)
        for i in range(len(variables)):
            for b in range(width):
                tile[i, b] = u[0, start + b] * x[start + b, variables[i]]
            for j in range(0, i + 1, 2):  # two entries at a time share the loads of row i
                other, one, two = min(j + 1, i), splat(0.0), splat(0.0)
                for b in range(width):
                    one, two = one + tile[i, b] * tile[j, b], two + tile[i, b] * tile[other, b]
                at, left, right = np.uint64(i), np.uint64(j), np.uint64(other)
                before = (scatter[at, left], scatter[at, right]) if start else (0.0, 0.0)
                scatter[at, left], scatter[at, right] = before[0] + total(one), before[1] + total(two)


@leaf
def _centre(rows: np.ndarray, stays: np.ndarray, count: int, values: np.ndarray, present: Any) -> None:
    """Copy the rows into `values`, less their means. `present` (1, blocks) gets 1 for each row that stays."""
    x, (n_obs, n), blocks = view(values), rows.shape, len(values)
    for b in range(blocks):
        for which in range(WIDTH):
            t = b * WIDTH + which
            row = rows[min(t, n_obs - 1)]
            set_lane(present, 0, b, which, np.float64(t < n_obs and stays[t]))
            for j in range(n):
                set_lane(x, b, j, which, row[j])
    for j in range(n):
        sums = splat(0.0)
        for b in range(blocks):
            sums += x[b, j] * present[0, b]
        mean = total(sums) / count
        for b in range(blocks):
            x[b, j] = (x[b, j] - mean) * present[0, b]


@leaf
def _scale(values: np.ndarray, scatter: np.ndarray, scales: np.ndarray) -> None:
    x = view(values)
    for i in range(len(scatter)):
        scales[i] = 1 / np.sqrt(scatter[i, i])
        for j in range(i + 1):
            scatter[i, j] = scatter[j, i] = scatter[i, j] * scales[i] * scales[j]
    for b in range(len(values)):
        for i in range(len(scatter)):
            x[b, i] = x[b, i] * scales[i]


@plain_kernel
def _standardise(
    rows: np.ndarray,
    stays: np.ndarray,
    values: np.ndarray,
    correlations: np.ndarray,
    counts: np.ndarray,
    scratch: Any,
) -> None:
    scales, variables, present, tile = scratch
    for r in range(len(rows)):
        _centre(rows[r], stays[r], counts[r], values[r], view(present))
        weighted_scatter(values[r], view(present), variables, view(tile), correlations[r])
        _scale(values[r], correlations[r], scales)
