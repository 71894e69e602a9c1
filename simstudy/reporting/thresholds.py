"""Where a run's power curves reach 80%, by interpolation between the levels that were run."""

import numpy as np
import pandas as pd
from scipy import special

from simstudy.data.cells import shown
from simstudy.reporting.view import View
from simstudy.summary.grouping import codes

TARGET = 0.8
_FLAT = 0.02  # a change in power that counts as neither a rise nor a fall


def has_thresholds(view: View) -> bool:
    """Whether the measure is a power that rises along the main axis."""
    if "parameter" in view.other_axes:  # a median over different parameters is nobody's sample size
        return False
    if not view.is_power or not view.has_curves or view.lines[view.along].dtype.kind not in "if":
        return False
    lines, curve = _curves(view)
    # Steps are taken within curves, since some settings may lack some levels.
    steps = lines["estimate"].groupby(curve).diff().groupby(lines[view.along]).mean().dropna()
    if view.along == "n_obs":
        return bool(len(steps) and steps.sum() > -_FLAT)
    return bool((steps > -_FLAT).all() and steps.sum() > _FLAT)


def thresholds(view: View) -> pd.Series:
    """Each curve's threshold, under the index of the first of its lines. A curve is one arm in one setting.

    The threshold is −inf where the least level already reaches the target, and inf where the greatest does
    not. A curve that stops short of the design's least or greatest level may cross unseen, and is left out.
    """
    lines, curve = _curves(view)
    starts = np.flatnonzero(np.diff(curve, prepend=-1))
    parts = np.split(lines[[view.along, "estimate", "replicates"]].to_numpy(float), starts[1:])
    ends = lines[view.along].min(), lines[view.along].max()
    found = [_crossing(part, ends, view.along == "n_obs") for part in parts]
    return pd.Series(found, lines.index[starts]).dropna()


def _curves(view: View) -> tuple[pd.DataFrame, np.ndarray]:
    """The lines, curve by curve and in order along each, and the number of each line's curve."""
    curve = codes(view.lines, [*view.other_axes, *view.methods])
    order = np.lexsort([view.lines[view.along], curve])
    return view.lines.iloc[order], curve[order]


def _crossing(curve: np.ndarray, ends: tuple[float, float], sizes: bool) -> float:
    """Interpolate after the last level below the target. A power's probit is about linear in √N.

    `curve` has a row for each level: the level, the power, and the number of replicates.
    """
    x, power, count = curve.T
    below = np.flatnonzero(power < TARGET)
    if not len(below):
        return -np.inf if x[0] == ends[0] else np.nan
    if below[-1] == len(x) - 1:
        return np.inf if x[-1] == ends[1] else np.nan
    pair = slice(below[-1], below[-1] + 2)
    probits = special.ndtri(np.clip(power[pair], 0.5 / count[pair], 1 - 0.5 / count[pair]))
    found = np.interp(special.ndtri(TARGET), probits, np.sqrt(x[pair]) if sizes else x[pair])
    return float(np.ceil(found**2 - 1e-9) if sizes else found)


def in_words(view: View, threshold: float) -> str:
    """Such as `68`, or `≤25` and `>800` beyond the levels that were run."""
    levels = view.lines[view.along]
    if np.isinf(threshold):
        return f">{shown(levels.max())}" if threshold > 0 else f"≤{shown(levels.min())}"
    return f"{np.ceil(threshold):,.0f}" if view.along == "n_obs" else f"{threshold:.3g}"


def median(values: pd.Series) -> float:
    """The median. Where one of two middle values is infinite, the higher of them, which is cautious."""
    low, high = np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]]
    return float((low + high) / 2 if np.isfinite([low, high]).all() else high)
