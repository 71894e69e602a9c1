"""Where a rising power curve crosses a target, by a bisection whose steps are significance tests.

Each size tried is `BELOW` the target, `ABOVE` it, or `CLOSE`: too near to tell with the replicates allowed.
The interval runs from the last size below to the first above, so it assumes only that power rises with N.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

BELOW, CLOSE, ABOVE = -1, 0, 1
_START = 64
# One-sided levels. Only the few sizes nearest the crossing can be misjudged, which leaves over 95% in all.
_EARLY_LEVEL, _LAST_LEVEL = 0.001, 0.01


class Trial(NamedTuple):
    successes: int
    replicates: int
    side: int


class Crossing(NamedTuple):
    """The smallest size that reaches the target, with its interval. None is beyond the limit."""

    size: int | None
    lower: int
    upper: int | None


def side(successes: int, replicates: int, target: float, *, last: bool) -> int:
    """Test the power against the target, exactly. Before the `last` look it takes more to decide."""
    level = _LAST_LEVEL if last else _EARLY_LEVEL
    if not replicates or special.bdtr(successes, replicates, target) < level:
        return BELOW
    return ABOVE if special.bdtrc(successes - 1, replicates, target) < level else CLOSE


def next_size(trials: Mapping[int, Trial], limit: int) -> int | None:
    """The size to try next, or None when the interval is as narrow as these replicates can make it."""
    below, close, above = _bracket(trials)
    if above is None and limit not in trials:
        return min(limit, 2 * max(trials, default=_START // 2))
    gaps = [(below, close[0]), (close[-1], above)] if close else [(below, above)]
    tolerance = max(1, 0.75 * (close[-1] - close[0])) if close else 1
    wide = [(high - low, low) for low, high in gaps if high is not None and high - low > tolerance]
    return max(wide)[1] + max(wide)[0] // 2 if wide else None


def crossing(trials: Mapping[int, Trial], target: float) -> Crossing:
    """Within the interval, the estimate comes from a weighted line through probit(power) against √N."""
    below, close, above = _bracket(trials)
    if above is None and all(trials[n].successes < target * trials[n].replicates for n in close):
        return Crossing(None, below + 1, None)
    sizes = [n for n in (below, *close, above) if n and trials[n].replicates]
    root = float(np.median(close or sizes))
    if len(sizes) > 1:
        successes, replicates, _ = np.array([trials[n] for n in sizes]).T
        power = (successes + 0.5) / (replicates + 1)
        probit = special.ndtri(power)
        weights = np.exp(-(probit**2) / 2) * np.sqrt(replicates / (power * (1 - power)))
        slope, intercept = np.polyfit(np.sqrt(sizes), probit, 1, w=weights)
        if slope > 0:
            root = max((special.ndtri(target) - intercept) / slope, 0) ** 2
    return Crossing(min(max(math.ceil(root), below + 1), sizes[-1]), below + 1, above)


def _bracket(trials: Mapping[int, Trial]) -> tuple[int, list[int], int | None]:
    below = max((n for n, trial in trials.items() if trial.side == BELOW), default=0)
    above = min((n for n, trial in trials.items() if trial.side == ABOVE), default=None)
    return below, sorted(n for n in trials if below < n < (above or math.inf)), above
