"""Print the sample size at which each method reaches a power, by interpolating a run's power curves.

python analysis/sample_size.py RUN [POWER]

`simstudy plan` searches for the same number by further simulation, and gives its interval.
"""

import sys

import numpy as np
from scipy.stats import norm

import simstudy

if len(sys.argv) < 2:
    sys.exit(__doc__)
run = simstudy.Run(sys.argv[1])
target = float(sys.argv[2]) if len(sys.argv) > 2 else 0.8

power = run.summary.query("measure == 'power'").dropna(subset="estimate")
if power.empty or "n_obs" not in power:
    sys.exit(f"{run.path} has no power along an axis N.")


def sample_size(curve):
    """The probit of a power is nearly linear in √N, so interpolate on those scales."""
    curve = curve.sort_values("n_obs")
    below = np.flatnonzero(curve["estimate"] < target)
    if len(below) == 0:
        return f"≤{curve['n_obs'].min()}"
    if below[-1] == len(curve) - 1:
        return f">{curve['n_obs'].max()}"
    pair = curve.iloc[below[-1] : below[-1] + 2]
    margin = 0.5 / pair["replicates"]  # a power of 0 or 1 has no probit
    probits = norm.ppf(pair["estimate"].clip(margin, 1 - margin))
    return str(int(np.ceil(np.interp(norm.ppf(target), probits, np.sqrt(pair["n_obs"])) ** 2)))


axes = [name for name in power if name in (*run.axes, "parameter")]
varying = [name for name in axes if name != "n_obs" and power[name].nunique(dropna=False) > 1]
methods = [name for name in run.methods if power[name].nunique() > 1] or run.methods
power["arm"] = [", ".join(map(str, levels)) for levels in power[methods].to_numpy()]
curves = power.groupby([*varying, "arm"], sort=False, dropna=False)[["n_obs", "estimate", "replicates"]]
needed = curves.apply(sample_size)

print(f"The N for a power of {target:g}")
print((needed.unstack("arm", fill_value="") if varying else needed).to_string())
