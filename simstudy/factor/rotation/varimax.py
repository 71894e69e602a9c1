"""Kaiser's (1958) varimax, by turning one pair of factors at a time through the best angle.

This file runs as it stands, and also through simstudy.kernels.jit: see `compiled.py`.
"""

import math

import numpy as np

from simstudy.factor.estimation.algebra import inner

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
    """The angle that maximises varimax for two factors' loadings (n,), or 0 if all angles tie.

    With u + iv = (x + iy)² centred, it is a quarter of the argument of Σ(u + iv)².
    """
    u, v = x * x - y * y, 2 * x * y
    sum_u, sum_v, n = u.sum(), v.sum(), len(x)
    real = inner(u, u) - inner(v, v) - (sum_u**2 - sum_v**2) / n
    imaginary = 2 * (inner(u, v) - sum_u * sum_v / n)
    return math.atan2(imaginary, real) / 4 if abs(real) + abs(imaginary) > 1e-12 else 0.0


def turn(x: np.ndarray, y: np.ndarray, angle: float) -> None:
    """Rotate the pair in place, as three shears."""
    shear, sine = math.tan(angle / 2), math.sin(angle)
    x += shear * y
    y -= sine * x
    x += shear * y
