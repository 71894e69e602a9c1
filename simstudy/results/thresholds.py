"""Where a run's power curves reach 80%, by interpolation between the levels that were run."""

import numpy as np
import pandas as pd
from scipy import special

from simstudy.data.cells import shown
from simstudy.results.labels import codes
from simstudy.results.view import View

TARGET = 0.8


def has_thresholds(view: View) -> bool:
    """Whether the measure is a power that rises along the main axis."""
    if not view.is_power or view.along is None or view.lines[view.along].dtype.kind not in "if":
        return False
    means = view.lines.groupby(view.along)["estimate"].mean()
    return view.along == "n_obs" or bool((means.diff().dropna() > -0.02).all() and np.ptp(means) > 0.02)


def thresholds(view: View) -> pd.DataFrame:
    """A row for each setting and arm: the first of its lines, with the `arm`, `setting` and `threshold`.

    The threshold is −inf where the least level already reaches the target, and inf where the greatest does
    not. A curve that stops short of the design's least or greatest level may cross unseen, and is left out.
    """
    lines = view.lines.assign(arm=view.arm, setting=codes(view.lines, view.other_axes)).sort_values(
        view.along
    )
    curve = codes(lines, ["setting", "arm"])
    order = curve.argsort(kind="stable")
    values = lines[[view.along, "estimate", "replicates"]].to_numpy(float)[order]
    ends = lines[view.along].min(), lines[view.along].max()
    parts = np.split(values, np.bincount(curve).cumsum()[:-1])
    found = [_crossing(part, ends, view.along == "n_obs") for part in parts]
    return lines.groupby(curve).head(1).assign(threshold=found).dropna(subset="threshold").sort_index()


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
    return f"{threshold:,.0f}" if view.along == "n_obs" else f"{threshold:.3g}"


def median(values: pd.Series) -> float:
    """Of two middle values the higher, which is the cautious one and is defined beside an infinity."""
    return float(np.sort(values)[len(values) // 2])
