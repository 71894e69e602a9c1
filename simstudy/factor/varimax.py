"""Kaiser's varimax, by turning one pair of factors at a time through the best angle.

This file runs as it stands, and also through simstudy.jit: see `compiled.py`.
"""

import math

import numpy as np

MOST_SWEEPS = 2000


def maximise_varimax(factors: np.ndarray) -> None:
    """Rotate the loadings (k, n), one factor a row, in place."""
    for _ in range(MOST_SWEEPS):
        largest = 0.0
        for a in range(len(factors)):
            for b in range(a):
                angle = best_angle(factors[a], factors[b])
                turn(factors[a], factors[b], angle)
                largest = max(largest, abs(angle))
        if largest < 1e-10:
            return


def best_angle(x: np.ndarray, y: np.ndarray) -> float:
    """With w = (x + iy)², a quarter of the argument of Σw² − (Σw)²/n; or 0 if every angle does as well."""
    total, squares = 0j, 0j
    for i in range(len(x)):
        z = complex(x[i], y[i])
        total += z * z
        squares += (z * z) * (z * z)
    spread = squares - total * total * (1 / len(x))
    return math.atan2(spread.imag, spread.real) / 4 if abs(spread) > 1e-12 else 0.0


def turn(x: np.ndarray, y: np.ndarray, angle: float) -> None:
    cosine, sine = math.cos(angle), math.sin(angle)
    for i in range(len(x)):
        x[i], y[i] = cosine * x[i] + sine * y[i], cosine * y[i] - sine * x[i]
