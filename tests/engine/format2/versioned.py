"""Release 0.3.0 ran this study. Its version covers its code and these data, so leave them as they are."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

WEIGHTS = np.array([0.5, 0.25])
LABELS = ["low", "high", 3, None, 0.1]
TABLE = pd.DataFrame({"shift": [0.0, 1.5], "on": [True, False]})
RULE = SimpleNamespace(cut=0.5, names={"a": (1, 2)})
axes = {"N": [2, 3]}


def generate(rng, N):
    return rng.random(2) * WEIGHTS * N + TABLE["shift"].to_numpy()


def analyse(x):
    return {"est": {"a": x[0], "b": x[1]}, "label": LABELS[int(x[0] > RULE.cut)]}
