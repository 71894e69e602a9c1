"""Print each method's size at its worst, and plot the size in every cell against α.

python analysis/size.py RUN [FIGURE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import simstudy

if len(sys.argv) < 2:
    sys.exit(__doc__)
run = simstudy.Run(sys.argv[1])
path = sys.argv[2] if len(sys.argv) > 2 else run.path / "size.png"

# The summary has a line for each cell, arm and measure. A size exists only where the hypothesis is true.
size = run.summary.query("measure == 'size'").dropna(subset="estimate")
if size.empty:
    sys.exit(f"{run.path} has no cell with a size.")
nominal = next(measure["nominal"] for measure in run.measures if measure["name"] == "size") or 0.05
size["nominal"] = size[nominal] if isinstance(nominal, str) else nominal
size["arm"] = [", ".join(map(str, levels)) for levels in size[run.methods].to_numpy()]

# An exact binomial test in each cell, with Bonferroni's correction over all cells and arms.
rejections = (size["estimate"] * size["replicates"]).round()
size["too_large"] = stats.binom.sf(rejections - 1, size["replicates"], size["nominal"]) < 0.05 / len(size)

by_arm = size.groupby("arm", sort=False)
worst = size.loc[by_arm["estimate"].idxmax()].set_index("arm")[["nominal", "estimate", "mcse"]]
print(worst.assign(cells=by_arm.size(), too_large=by_arm["too_large"].sum()).round(3).to_string())

figure, panel = plt.subplots(figsize=(7, 1.2 + 0.35 * by_arm.ngroups), layout="constrained")
for row, (_, cells) in enumerate(by_arm):
    heights = row + np.linspace(-0.3, 0.3, len(cells) + 2)[1:-1]
    panel.scatter(cells["estimate"], heights, s=10, c=np.where(cells["too_large"], "C3", "C0"))
    panel.vlines(cells["nominal"].unique(), row - 0.45, row + 0.45, color="black", linewidth=1)
panel.set_yticks(range(by_arm.ngroups), size["arm"].unique())
panel.invert_yaxis()
panel.set_xlabel("Size in each cell. The line is α, and red points exceed it beyond chance.")
figure.savefig(path, dpi=150)
print(f"\nSaved {path}")
