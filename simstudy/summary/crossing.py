"""Where a monotone measure crosses a target, by a bisection whose steps are significance tests.

Points are whole numbers from 1: sample sizes, or steps along a real-valued axis. The measure at each point
tried is `BELOW` the target, `ABOVE` it, or `CLOSE`: too near to tell with the replicates allowed. For a
rising measure the interval runs from the last point below to the first above. A falling one is `mirrored`.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

BELOW, CLOSE, ABOVE = -1, 0, 1
# One-sided levels. Only the few points nearest the crossing can be misjudged, which leaves over 95% in all.
_EARLY_LEVEL, _LAST_LEVEL = 0.001, 0.01


class Trial(NamedTuple):
    """The measure at one point.

    Attributes:
        side: `BELOW`, `CLOSE` or `ABOVE`.
        excess: The estimate less the target, on the probit scale for a rate. NaN if there is no estimate.
        error: The Monte Carlo error of `excess`.
    """

    side: int
    excess: float = math.nan
    error: float = math.nan

    def mirrored(self) -> "Trial":
        return Trial(-self.side, -self.excess, self.error)


class Crossing(NamedTuple):
    """The first point that reaches the target, with its interval. None is beyond the limit."""

    point: int | None
    lower: int
    upper: int | None


def rate_trial(successes: int, replicates: int, target: float, *, last: bool) -> Trial:
    """Test a rate against the target, exactly. Before the `last` look it takes more to decide.

    >>> [rate_trial(successes, 50, 0.8, last=False).side for successes in (20, 40, 50)]
    [-1, 0, 1]
    """
    rate = (successes + 0.5) / (replicates + 1)
    probit = special.ndtri(rate)
    error = math.sqrt(2 * math.pi * rate * (1 - rate) / replicates) * math.exp(probit**2 / 2)
    tails = special.bdtr(successes, replicates, target), special.bdtrc(successes - 1, replicates, target)
    return Trial(_side(*tails, last), probit - special.ndtri(target), error)


def estimate_trial(estimate: float, error: float, target: float, *, last: bool) -> Trial:
    """Test any other measure against the target, taking its estimate to be normal."""
    excess = estimate - target
    z = excess / error if error else np.sign(excess) * 10
    return Trial(_side(special.ndtr(z), special.ndtr(-z), last), excess, error)


def direction(trials: Mapping[int, Trial]) -> int | None:
    """1 if the measure clearly rises from the first point to the last, -1 if it falls, and else None."""
    known = [trials[point] for point in sorted(trials) if not math.isnan(trials[point].excess)]
    if not known:
        return None
    rise = known[-1].excess - known[0].excess
    clear = abs(rise) > 4 * math.hypot(known[0].error, known[-1].error) or known[0].side * known[-1].side < 0
    return int(np.sign(rise)) if clear else None


def next_point(trials: Mapping[int, Trial], limit: int) -> int | None:
    """The point to try next for a rising measure, or None when these replicates can narrow it no more."""
    below, close, above = bracket(trials)
    if above is None and limit not in trials:
        return min(limit, 2 * max(trials))
    gaps = [(below, close[0]), (close[-1], above)] if close else [(below, above)]
    tolerance = max(1, 0.75 * (close[-1] - close[0])) if close else 1
    wide = [(high - low, low) for low, high in gaps if high is not None and high - low > tolerance]
    return max(wide)[1] + max(wide)[0] // 2 if wide else None


def crossing(trials: Mapping[int, Trial]) -> Crossing:
    """Within the interval, the estimate comes from a weighted line through the excess against √point."""
    below, close, above = bracket(trials)
    if above is None and all(trials[point].excess < 0 for point in close):
        return Crossing(None, below + 1, None)
    points = [point for point in (below, *close, above) if point and math.isfinite(trials[point].excess)]
    root = float(np.median(close or points or [above or 0]))
    if len(points) > 1:
        _, excess, error = np.array([trials[point] for point in points]).T
        slope, intercept = np.polyfit(np.sqrt(points), excess, 1, w=1 / error if (error > 0).all() else None)
        if slope > 0:
            root = max(-intercept / slope, 0) ** 2
    return Crossing(max(math.ceil(min(round(root, 6), above or close[-1])), below + 1), below + 1, above)


def _side(lower_tail: float, upper_tail: float, last: bool) -> int:
    level = _LAST_LEVEL if last else _EARLY_LEVEL
    return BELOW if lower_tail < level else ABOVE if upper_tail < level else CLOSE


def bracket(trials: Mapping[int, Trial]) -> tuple[int, list[int], int | None]:
    """The last point below the target (or 0), the close points after it, and the first above (or None)."""
    above = min((point for point, trial in trials.items() if trial.side == ABOVE), default=None)
    under = [point for point in sorted(trials) if point < (above or math.inf)]
    below = max((point for point in under if trials[point].side == BELOW), default=0)
    return below, [point for point in under if point > below], above
