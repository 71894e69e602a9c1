"""Finding the correlation ρ at which a likelihood's score U is zero, one compiled step at a time."""

import math
from typing import NamedTuple

from simstudy.kernels.jit import leaf

LIMIT = 0.999
"""No estimate is further from 0."""


class Bracket(NamedTuple):
    """`rho` is the next place to evaluate or, once `done`, the root. It lies between `low` and `high`."""

    rho: float
    done: bool
    low: float
    high: float
    last_rho: float
    last_slope: float
    steps: int


@leaf
def start(rho: float) -> Bracket:
    return Bracket(rho, False, -LIMIT, LIMIT, 0.0, 0.0, 0)


@leaf
def step(search: Bracket, slope: float, information: float, observed: bool) -> Bracket:
    """Go on from U and J at `search.rho`. If J is zero from the start, the answer is NaN.

    If J is `observed`, that is −∂U/∂ρ, every step is Newton's U/J. Otherwise the secant takes over near the
    root. If a step leaves the bracket, that is halved.
    """
    rho, _, low, high, last_rho, last_slope, steps = search
    if steps == 0 and not information > 0:
        return Bracket(math.nan, True, low, high, rho, slope, 1)
    secant = not observed and steps > 0 and abs(rho - last_rho) < 0.1 * (1 - rho * rho)
    new = rho + slope / ((last_slope - slope) / (rho - last_rho) if secant else information)
    # Both kinds of step leave an error far below their length, so the last need not be tiny.
    tolerance = 2e-4 * (1 - new * new) if observed else 2e-6 * (1 - new * new) if secant else 1e-9
    low, high = (rho, high) if slope > 0 or (slope == 0 and rho > 0) else (low, rho)
    if not low <= new <= high or steps >= 30:
        new, tolerance = (low + high) / 2, 1e-9
    return Bracket(new, abs(new - rho) < tolerance, low, high, rho, slope, steps + 1)
