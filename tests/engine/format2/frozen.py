"""The study of the frozen runs beside this file. Leave it as it is."""

import os
import time

from simstudy.measures import estimator

axes = {"N": [5, 9]}
methods = {"method": ["mean", "first"]}
measures = estimator("estimate", "true")


def generate(rng, N):
    time.sleep(float(os.environ.get("TOY_PAUSE", 0)))
    return rng.normal(size=(N, 2))


def analyse(data, method):
    if method == "first" and data[0, 0] > 1:
        raise ArithmeticError("too large")
    if method == "mean" and data[0, 1] > 1 and "TOY_FAULT" in os.environ:
        time.sleep(100)
    a, b = data.mean(axis=0) if method == "mean" else data[0]
    return {"estimate": {"a": a, "b": b}, "true": {"a": 0.0, "b": 0.0}, "sign": "+" if a > 0 else None}
