"""k-means (Lloyd, 1982), seeded at random or by k-means++ (Arthur and Vassilvitskii, 2007).

A fit runs it many times on few rows, where a library's set-up would dominate.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import leaf, leaf_kernel


class Partition(NamedTuple):
    """Centres (g, p), each row's nearest centre (N,), and its squared distance from it (N,)."""

    centres: np.ndarray
    labels: np.ndarray
    distances: np.ndarray


def k_means(
    columns: np.ndarray, g: int, rng: np.random.Generator, *, rounds: int = 100, spread_out: bool = True
) -> Partition:
    """Partition the data (p, N), from centres that are random rows: by k-means++ if `spread_out`."""
    p, n = columns.shape
    found = Partition(np.zeros((g, p)), np.zeros(n, np.intp), np.ones(n))
    _lloyd(columns, rng.random(g), spread_out, rounds, *found, np.zeros(n), np.zeros((g, p + 1)))
    return found


@leaf
def _claim(
    columns: np.ndarray, centres: np.ndarray, j: int, labels: np.ndarray, nearest: np.ndarray, own: np.ndarray
) -> None:
    """Give centre j the rows that are nearer to it than to the centres before it."""
    for r in range(len(columns)):
        centre = centres[j, r]
        for i in range(len(own)):
            own[i] = (own[i] if r else 0.0) + (columns[r, i] - centre) ** 2
    for i in range(len(own)):
        nearer = (j == 0) | (own[i] < nearest[i])
        labels[i], nearest[i] = (j if nearer else labels[i]), (own[i] if nearer else nearest[i])


@leaf
def _pick(weights: np.ndarray, uniform: float) -> int:
    """Draw an index with probability proportional to its weight."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    left = uniform * total
    for i in range(len(weights)):
        left -= weights[i]
        if left < 0:
            return i
    return 0


@leaf_kernel
def _lloyd(
    columns: np.ndarray,
    uniforms: np.ndarray,
    spread_out: bool,
    rounds: int,
    centres: np.ndarray,
    labels: np.ndarray,
    nearest: np.ndarray,
    own: np.ndarray,
    totals: np.ndarray,
) -> None:
    (p, n), g = columns.shape, len(centres)
    for j in range(g):
        row = _pick(nearest, uniforms[j]) if spread_out else math.floor(uniforms[j] * n)
        for r in range(p):
            centres[j, r] = columns[r, row]
        _claim(columns, centres, j, labels, nearest, own)
    for _ in range(rounds):
        for i in range(n):
            totals[labels[i], p] += 1
            for r in range(p):
                totals[labels[i], r] += columns[r, i]
        moved = False
        for j in range(g):
            for r in range(p):
                mean = totals[j, r] / totals[j, p] if totals[j, p] else centres[j, r]
                moved |= mean != centres[j, r]
                centres[j, r], totals[j, r] = mean, 0.0
            totals[j, p] = 0.0
            _claim(columns, centres, j, labels, nearest, own)
        if not moved:
            break
