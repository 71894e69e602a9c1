"""How often the default check gives a false verdict on awkward data.

Usage: python -m benchmarks.false_verdicts [DRAWS]

A false certificate is counted on a model whose last factor has two indicators, and a false rejection on that
and on a well-loaded model. Discrete items depend linearly on the factors, so the model is exactly true.
"""

import sys
from itertools import product

import numpy as np

from benchmarks.timing import table
from simstudy import InputError
from simstudy.factor.populations import simple, two_indicators
from simstudy.identifiability import check


def continuous(rng, pattern, n_obs, draw=None):
    draw = draw or rng.standard_normal
    noise = np.sqrt(1 - 0.49 * pattern.sum(axis=1)) * draw((n_obs, len(pattern)))
    return 0.7 * draw((n_obs, pattern.shape[1])) @ pattern.T + noise


def inflated(rng, pattern, n_obs, rows, factor):
    data = continuous(rng, pattern, n_obs)
    data[:rows] *= factor
    return data


def items(rng, pattern, n_obs, shares):
    """Each item copies its factor's category with probability 0.7, and otherwise draws its own."""
    own, factors = (rng.choice(len(shares), (n_obs, size), p=shares) for size in pattern.shape)
    return np.where(rng.random(own.shape) < 0.7 * pattern.sum(axis=1), factors @ pattern.T, own)


LAWS = {
    "normal": continuous,
    "t(5)": lambda rng, p, n_obs: continuous(rng, p, n_obs) / np.sqrt(rng.chisquare(5, (n_obs, 1))),
    "skewed": lambda rng, p, n_obs: continuous(rng, p, n_obs, lambda shape: rng.chisquare(1, shape) / 2**0.5),
    "2% of rows times 10": lambda rng, p, n_obs: inflated(rng, p, n_obs, round(0.02 * n_obs), 10),
    "one row times 30": lambda rng, p, n_obs: inflated(rng, p, n_obs, 1, 30),
    "0/1 items, 5% ones": lambda rng, p, n_obs: items(rng, p, n_obs, [0.95, 0.05]),
    "five-point items, 90% lowest": lambda rng, p, n_obs: items(rng, p, n_obs, [0.9, 0.04, 0.03, 0.02, 0.01]),
}


def share(law, pattern, n_obs, draws):
    """The shares of `identified` and `model_rejected`. Refused samples are redrawn."""
    rng, verdicts = np.random.default_rng([n_obs, *pattern.shape]), []
    while len(verdicts) < draws:
        try:
            verdicts.append(check(law(rng, pattern, n_obs), pattern.shape[1]).verdict)
        except InputError:
            continue
    return verdicts.count("identified") / draws, verdicts.count("model_rejected") / draws


if __name__ == "__main__":
    draws, rows = int(sys.argv[1]) if sys.argv[1:] else 500, []
    for name, law in LAWS.items():
        cells = list(product([(6, 1), (8, 2), (10, 3)], [80, 200, 1000]))
        null = np.array([share(law, two_indicators(*shape), n_obs, draws) for shape, n_obs in cells])
        true = np.array([share(law, simple(*shape), n_obs, draws) for shape, n_obs in cells])
        rows.append([name, f"{null[:, 0].max():.3f}", f"{max(null[:, 1].max(), true[:, 1].max()):.3f}"])
    header = ["data", "false certificates", "false rejections"]
    table(f"Worst of k = 1, 2, 3 and N = 80, 200, 1,000, in {draws} draws each", header, rows)
