"""Oblimin and geomin, by Jennrich's (2002) gradient projection, from many starts at once.

A rotation T (k, k) has columns of length 1. It gives the pattern P = Λ T⁻ᵀ and the correlations Φ = T'T.
A criterion takes patterns (..., n, k), and returns its values (...) and its gradients (..., n, k).
"""

from collections.abc import Callable

import numpy as np

GEOMIN_EPSILON = 0.01
STARTS = 30
MOST_STEPS = 5000

Criterion = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def oblimin(pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """¼ Σ_i Σ_{f≠g} p_if² p_ig², which is oblimin with γ = 0, or quartimin (Carroll 1953)."""
    squares = pattern * pattern
    gradient = pattern * (squares @ (1 - np.eye(pattern.shape[-1])))
    return (pattern * gradient).sum(axis=(-2, -1)) / 4, gradient


def geomin(pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Σ_i of the geometric mean over f of p_if² + ε (Yates 1987; Browne 2001)."""
    k, squares = pattern.shape[-1], pattern * pattern + GEOMIN_EPSILON
    means = np.exp(np.log(squares) @ np.full((k, 1), 1 / k))
    return means.sum(axis=(-2, -1)), (2 / k) * means * pattern / squares


CRITERIA: dict[str, Criterion] = {"oblimin": oblimin, "geomin": geomin}


def minimise_oblique(loadings: np.ndarray, criterion: Criterion) -> tuple[np.ndarray, np.ndarray]:
    """The best P and Φ from the loadings (n, k) as they stand, and from seeded random rotations of them."""
    k = loadings.shape[1]
    turns = np.linalg.qr(np.random.default_rng(0).standard_normal((STARTS, k, k)))[0]
    turns[0] = np.eye(k)
    values = _descend(loadings, criterion, turns, 1e-3)
    best = turns[None, values.round(4).argmin()]
    _descend(loadings, criterion, best, 1e-7)
    return loadings @ np.linalg.inv(best[0]).T, best[0].T @ best[0]


def _descend(loadings: np.ndarray, criterion: Criterion, turns: np.ndarray, tolerance: float) -> np.ndarray:
    """Improve the rotations (starts, k, k) in place until their gradients are short. Return their values."""

    def evaluate(turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(turn).mT
        pattern = loadings @ inverse
        value, gradient = criterion(pattern)
        slope = -inverse @ (gradient.mT @ pattern)
        return value, slope - turn * (turn * slope).sum(axis=1, keepdims=True)

    (values, slopes), lengths = evaluate(turns), np.full(len(turns), 0.1)
    for _ in range(MOST_STEPS):
        squares = (slopes * slopes).sum(axis=(1, 2))
        going = np.flatnonzero((squares > tolerance**2) & (lengths > 1e-12))
        if not len(going):
            break
        trial = turns[going] - lengths[going, None, None] * slopes[going]
        trial /= np.sqrt((trial * trial).sum(axis=1, keepdims=True))
        value, slope = evaluate(trial)
        better = value < values[going] - 0.1 * lengths[going] * squares[going]
        lengths[going] *= np.where(better, 1.3, 0.5)
        moved = going[better]
        turns[moved], values[moved], slopes[moved] = trial[better], value[better], slope[better]
    return values
