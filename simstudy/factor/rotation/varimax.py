"""Kaiser's (1958) varimax, by turning one pair of factors at a time through the best angle.

This file runs as Python and also as machine code: see `algebra.Compilable`.
"""

import math

import numpy as np

from simstudy.factor.estimation.algebra import along, compilable_in_place, summed

MOST_SWEEPS = 2000


@compilable_in_place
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
    sum_u = sum_v = real = imaginary = 0.0
    for i in along(0, len(x)):
        u, v = x[i] * x[i] - y[i] * y[i], 2 * x[i] * y[i]
        sum_u, sum_v = sum_u + summed(u), sum_v + summed(v)
        real, imaginary = real + summed(u * u - v * v), imaginary + 2 * summed(u * v)
    real, imaginary = real - (sum_u * sum_u - sum_v * sum_v) / len(x), imaginary - 2 * sum_u * sum_v / len(x)
    return math.atan2(imaginary, real) / 4 if abs(real) + abs(imaginary) > 1e-12 else 0.0


def turn(x: np.ndarray, y: np.ndarray, angle: float) -> None:
    """Rotate the pair in place."""
    cosine, sine = math.cos(angle), math.sin(angle)
    for i in along(0, len(x)):
        x[i], y[i] = cosine * x[i] + sine * y[i], cosine * y[i] - sine * x[i]
