"""One replicate at a time, with failures: `flaky` fails now and then, and `broken` always."""

import os
import time

import numpy as np

from simstudy.engine.design.axes import choice
from simstudy.summary.measures import bias, rate

axes = {"N": [5, 9], "shift": 0.0}
methods = {"method": choice(["mean", "median", "flaky", "broken"], ["mean", "flaky"])}
measures = [rate("positive"), bias("estimate", "shift")]


def generate(rng, N, shift):
    time.sleep(float(os.environ.get("TOY_PAUSE", 0)))
    return rng.normal(shift, 1, N)


def analyse(data, method):
    if method == "broken" or (method == "flaky" and data[0] > 1):
        raise ArithmeticError(f"{method} gave way")
    data.sort()
    estimate = np.median(data) if method == "median" else data.mean()
    return {"estimate": estimate, "positive": estimate > 0}
