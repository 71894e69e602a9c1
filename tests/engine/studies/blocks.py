"""A block of replicates at a time."""

import os
import time

from simstudy.summary.measures import bias, rate

axes = {"N": [5, 9], "shift": 0.0}
methods = {"trim": [0, 1]}
measures = [rate("positive"), bias("estimate", "shift")]
columns = {"estimate": float, "positive": bool, "above": int}
part_blocks, block_size = True, 32


def generate(rng, size, N, shift):
    time.sleep(float(os.environ.get("TOY_PAUSE", 0)))
    return rng.normal(shift, 1, (size, N))


def analyse(data, trim):
    estimate = data[:, trim:].mean(axis=1)
    return {"estimate": estimate, "positive": estimate > 0, "above": (data > 0).sum(axis=1)}


def cost(cell, arms):
    return 1e-6 * cell.n_obs
