"""Print a run's power by sample size, and save its curves. Copy this file to start an analysis of your own.

python analysis/power.py RUN [FIGURE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import simstudy

if len(sys.argv) < 2:
    sys.exit(__doc__)
run = simstudy.Run(sys.argv[1])
path = sys.argv[2] if len(sys.argv) > 2 else run.path / "power.png"

# The summary has a line for each cell, arm and measure.
power = run.summary.query("measure == 'power'").dropna(subset="estimate")
if power.empty:
    sys.exit(f"{run.path} has no cell with a power.")
if "alpha" in power and (power["alpha"] == 0.05).any():
    power = power[power["alpha"] == 0.05]

# An arm is one way of analysing the data. A setting is a cell, apart from the axis that runs across.
names = [name for name in power if name in (*run.axes, "parameter")]
axes = power[names].T.drop_duplicates().T  # without an axis that repeats another, as true_k may repeat k
varying = [name for name in axes if axes[name].nunique(dropna=False) > 1]
across = "n_obs" if "n_obs" in power else (varying or names)[0]
methods = [name for name in run.methods if power[name].nunique() > 1] or run.methods
power["arm"] = [", ".join(map(str, levels)) for levels in power[methods].to_numpy()]
power["setting"] = [
    ", ".join(f"{name} = {line[name]}" for name in varying if name != across) for _, line in power.iterrows()
]
print(power.pivot_table("estimate", ["setting", "arm"], across, sort=False).round(3).to_string())

settings = power["setting"].unique()[:12]
columns = min(len(settings), 3)
rows = int(np.ceil(len(settings) / columns))
figure, panels = plt.subplots(
    rows, columns, figsize=(1 + 3 * columns, 1 + 2.4 * rows), sharey=True, squeeze=False, layout="constrained"
)
styles = {arm: f"C{i % 10}{['-', '--', '-.', ':'][i % 4]}" for i, arm in enumerate(power["arm"].unique())}
curves = {}
for setting, panel in zip(settings, panels.flat, strict=False):
    for arm, curve in power[power["setting"] == setting].sort_values(across).groupby("arm", sort=False):
        (curves[arm],) = panel.plot(curve[across], curve["estimate"], styles[arm])
        panel.fill_between(
            curve[across], curve["lower"], curve["upper"], color=styles[arm][:2], alpha=0.2, lw=0
        )
    panel.axhline(0.8, color="grey", linewidth=0.6)
    panel.set_title(setting, fontsize=8, wrap=True)
    panel.spines[["top", "right"]].set_visible(False)
figure.supxlabel("Observations" if across == "n_obs" else across, fontsize=10)
figure.supylabel("Power", fontsize=10)
figure.legend([curves[arm] for arm in curves], [*curves], loc="outside upper center", ncols=3, frameon=False)
figure.savefig(path, dpi=150)
print(f"\nSaved {path}, with {len(settings)} of {power['setting'].nunique()} settings.")
