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
_EARLY_LEVEL, _LAST_LEVEL, _LINE_LEVEL = 0.001, 0.02, 0.005
# Distances from the target, in Monte Carlo errors of the most precise trial.
_LINEAR = 12  # within which the measure is taken for a line
_DECISIVE = 2.9  # at which a trial is likely to be decided
_WORTH_A_TRIAL = 1.3  # the least by which another trial should move an end of the interval

_ROUNDING = 1e-12  # an error below this share of its estimate is no noise
_CLEAR_RISE = 3  # standard errors. A line with a less certain slope may cross the target anywhere


class Trial(NamedTuple):
    """The measure at one point.

    Attributes:
        side: `BELOW`, `CLOSE` or `ABOVE`.
        excess: The estimate less the target, on the probit scale for a rate. NaN if there is no estimate.
        error: The Monte Carlo error of `excess`.
        varies: Whether the replicates differed at all.
    """

    side: int
    excess: float = math.nan
    error: float = math.nan
    varies: bool = False

    def mirrored(self) -> "Trial":
        return self._replace(side=-self.side, excess=-self.excess)


class Crossing(NamedTuple):
    """The first point that reaches the target, with its interval. None is beyond the limit."""

    point: int | None
    lower: int
    upper: int | None


class Line(NamedTuple):
    """The excess as a line in √point.

    Attributes:
        trial_error: The Monte Carlo error of the most precise trial.
        crossing_error: That of the line's height where it crosses the target.
    """

    slope: float
    intercept: float
    trial_error: float
    crossing_error: float

    def point_at(self, excess: float) -> float:
        return max((excess - self.intercept) / self.slope, 0) ** 2

    def errors_at(self, point: int) -> float:
        """The excess at a point, as a multiple of `trial_error`."""
        return (self.intercept + self.slope * math.sqrt(point)) / self.trial_error


def rate_trial(successes: int, replicates: int, target: float, *, last: bool) -> Trial:
    """Test a rate against the target, exactly. Before the `last` look it takes more to decide.

    >>> [rate_trial(successes, 50, 0.8, last=False).side for successes in (20, 40, 50)]
    [-1, 0, 1]
    """
    rate = (successes + 0.5) / (replicates + 1)
    probit = special.ndtri(rate)
    error = math.sqrt(2 * math.pi * rate * (1 - rate) / replicates) * math.exp(probit**2 / 2)
    tails = special.bdtr(successes, replicates, target), special.bdtrc(successes - 1, replicates, target)
    return Trial(_side(*tails, last), probit - special.ndtri(target), error, 0 < successes < replicates)


def estimate_trial(estimate: float, error: float, target: float, *, last: bool) -> Trial:
    """Test any other measure against the target, taking its estimate to be normal."""
    excess = estimate - target
    z = excess / error if error else np.sign(excess) * 10
    return Trial(
        _side(special.ndtr(z), special.ndtr(-z), last), excess, error, error > _ROUNDING * abs(estimate)
    )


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
    below, close, above = _bracket(trials)
    if above is None and limit not in trials:
        return min(limit, 2 * max(trials))
    if not close:
        return None if above is None else _halfway(below, above)
    line = _line(trials)
    return _nearer_end(below, close[0], line) or (above and _nearer_end(above, close[-1], line))


def _halfway(first: int, second: int) -> int | None:
    return (first + second) // 2 if abs(first - second) > 1 else None


def _nearer_end(end: int, close: int, line: Line | None) -> int | None:
    """The point between an end of the interval and the next close point that is likely to be the new end."""
    if line is None or abs(end - close) == 1:
        return _halfway(end, close)
    side = ABOVE if end > close else BELOW
    distance = max(_DECISIVE, side * line.errors_at(close) + _WORTH_A_TRIAL)
    if side * line.errors_at(end) < distance + _WORTH_A_TRIAL:
        return None
    point = round(line.point_at(side * distance * line.trial_error))
    return min(max(point, min(end, close) + 1), max(end, close) - 1)


def crossing(trials: Mapping[int, Trial]) -> Crossing:
    """The interval between the points below and above, and the estimate from a line through the trials.

    One lucky trial would close the interval round a wrong point, so it is widened to hold the line's own.
    """
    below, close, above = _bracket(trials)
    if above is None and all(trials[point].excess < 0 for point in close):
        return Crossing(None, below + 1, None)
    lower, upper, point = below + 1, above, math.ceil(np.median(close or [above or 0]))
    if line := _line(trials):
        margin = special.ndtri(1 - _LINE_LEVEL) * line.crossing_error
        least, point, most = (math.ceil(line.point_at(excess)) for excess in (-margin, 0, margin))
        if below and not math.isnan(trials[below].excess):  # otherwise the least valid point is enough
            lower = min(lower, max(least, below // 2 + 1))
            upper = above and max(above, min(most, 2 * above))
    return Crossing(min(max(point, lower), upper or close[-1]), lower, upper)


def _line(trials: Mapping[int, Trial]) -> Line | None:
    """The line through the trials near the target or, if those leave its slope in doubt, through all."""
    below, close, above = _bracket(trials)
    known = {point: trial for point, trial in trials.items() if trial.varies}
    least_error = min((known[point].error for point in (below, *close, above) if point in known), default=0)
    near = {
        point: trial
        for point, trial in known.items()
        if point in (below, *close, above) or abs(trial.excess) < _LINEAR * least_error
    }
    if len(near) < 2 or not least_error:
        return None
    return _weighted_line(near, least_error) or _weighted_line(known, least_error)


def _weighted_line(trials: Mapping[int, Trial], least_error: float) -> Line | None:
    """None if the trials show no clear rise."""
    _, excess, error, _ = np.array([*trials.values()]).T
    (slope, intercept), covariance = np.polyfit(np.sqrt([*trials]), excess, 1, w=1 / error, cov="unscaled")
    if slope <= _CLEAR_RISE * math.sqrt(covariance[0, 0]):
        return None
    at_crossing = np.array([-intercept / slope, 1])
    return Line(slope, intercept, least_error, math.sqrt(at_crossing @ covariance @ at_crossing))


def _side(lower_tail: float, upper_tail: float, last: bool) -> int:
    level = _LAST_LEVEL if last else _EARLY_LEVEL
    return BELOW if lower_tail < level else ABOVE if upper_tail < level else CLOSE


def _bracket(trials: Mapping[int, Trial]) -> tuple[int, list[int], int | None]:
    """The last point below the target (or 0), the close points after it, and the first above (or None)."""
    above = min((point for point, trial in trials.items() if trial.side == ABOVE), default=None)
    under = [point for point in sorted(trials) if point < (above or math.inf)]
    below = max((point for point in under if trials[point].side == BELOW), default=0)
    return below, [point for point in under if point > below], above
