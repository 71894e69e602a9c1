"""How often the default check gives a false verdict on awkward data.

Usage: python -m benchmarks.false_verdicts [SAMPLES]

A false certificate is counted on a model whose last factor has two indicators. A false rejection is counted
on that, and on a well-loaded model with a quarter as many samples. Every kind of data follows its model
exactly, as it is or in its latent variables. Those in `BEYOND` break an assumption of the tests.
"""

import sys
from functools import partial
from itertools import product

import numpy as np

from benchmarks.timing import table
from simstudy import InputError
from simstudy.factor.populations import simple, two_indicators
from simstudy.identifiability import check

SHAPES, SIZES = [(6, 1), (8, 2), (10, 3)], [100, 500, 2500]


def normal(rng, pattern, n_obs, draw=None):
    draw = draw or rng.standard_normal
    noise = np.sqrt(1 - 0.49 * pattern.sum(axis=1)) * draw((n_obs, len(pattern)))
    return 0.7 * draw((n_obs, pattern.shape[1])) @ pattern.T + noise


def heavy(rng, pattern, n_obs):
    return normal(rng, pattern, n_obs) / np.sqrt(rng.chisquare(5, (n_obs, 1)) / 3)


def skewed(rng, pattern, n_obs):
    return normal(rng, pattern, n_obs, lambda shape: (rng.chisquare(1, shape) - 1) / 2**0.5)


def inflated(rng, pattern, n_obs, share, factor):
    data = normal(rng, pattern, n_obs)
    data[: max(1, round(share * n_obs))] *= factor
    return data


def linear_items(rng, pattern, n_obs, shares):
    """Each item copies its factor's category with probability 0.7, and otherwise draws its own."""
    own, factors = (rng.choice(len(shares), (n_obs, size), p=shares) for size in pattern.shape)
    return np.where(rng.random(own.shape) < 0.7 * pattern.sum(axis=1), factors @ pattern.T, own)


def binary(rng, pattern, n_obs):
    """From 5% to 95% ones."""
    return 1.0 * (normal(rng, pattern, n_obs) > np.linspace(-1.645, 1.645, len(pattern)))


def five_point(rng, pattern, n_obs, latent=normal):
    """Each factor has items that are skewed to the left, and items that are skewed to the right."""
    directions = np.resize([1, 1, -1, -1], len(pattern))
    return directions * np.digitize(directions * latent(rng, pattern, n_obs), [0.4, 0.8, 1.2, 1.6]) * 1.0


def with_gaps(law, at_random=False):
    """30% missing: by pure chance or, `at_random`, more often the larger the last variable is."""

    def draw(rng, pattern, n_obs):
        data, chance = law(rng, pattern, n_obs), np.full((n_obs, len(pattern)), 0.3)
        if at_random:
            chance[:, :-1], chance[:, -1] = (
                np.where(data[:, -1:] > np.quantile(data[:, -1], 0.5), 0.55, 0.05),
                0,
            )
        return np.where(rng.random(data.shape) < chance, np.nan, data)

    return draw


COVERED = {
    "normal": normal,
    "t(5)": heavy,
    "skewed": skewed,
    "2% of rows times 10": partial(inflated, share=0.02, factor=10),
    "one row times 30": partial(inflated, share=0, factor=30),
    "linear 0/1 items, 5% ones": partial(linear_items, shares=[0.95, 0.05]),
    "linear five-point items, 90% lowest": partial(linear_items, shares=[0.9, 0.04, 0.03, 0.02, 0.01]),
    "binary items, 5% to 95% ones": binary,
    "five-point items, skewed both ways": five_point,
    "five-point items, 30% missing completely at random": with_gaps(five_point),
    "t(5), 30% missing completely at random": with_gaps(heavy),
    "normal, 30% missing at random": with_gaps(normal, at_random=True),
}
BEYOND = {
    "five-point items with t(5) latent variables": partial(five_point, latent=heavy),
    "five-point items, 30% missing at random": with_gaps(five_point, at_random=True),
    "skewed, 30% missing at random": with_gaps(skewed, at_random=True),
}


def shares(law, pattern, n_obs, samples):
    """The shares of the samples that are certified, that are rejected, and that are refused as input."""
    rng, outcomes = np.random.default_rng([n_obs, *pattern.shape]), []
    for _ in range(samples):
        try:
            result = check(law(rng, pattern, n_obs), pattern.shape[1])
            outcomes.append((result.certified, result.verdict == "model_rejected", False))
        except InputError:
            outcomes.append((False, False, True))
    return np.mean(outcomes, axis=0)


def worst(law, samples):
    """The worst shares: of false certificates at each N, then of false rejections, and of refusals."""
    cells = list(product(SIZES, SHAPES))
    null = np.array([shares(law, two_indicators(*shape), n_obs, samples) for n_obs, shape in cells])
    true = np.array([shares(law, simple(*shape), n_obs, -(-samples // 4)) for n_obs, shape in cells])
    return [*null[:, 0].reshape(len(SIZES), -1).max(axis=1), *np.vstack([null, true])[:, 1:].max(axis=0)]


if __name__ == "__main__":
    samples = int(sys.argv[1]) if sys.argv[1:] else 160
    header = ["data", *(f"certified, N = {size:,}" for size in SIZES), "rejected", "refused"]
    for title, laws in (("Within the assumptions", COVERED), ("Beyond them", BEYOND)):
        rows = [[name, *(f"{share:.3f}" for share in worst(law, samples))] for name, law in laws.items()]
        table(f"{title}: the worst of k = 1, 2, 3, in {samples} samples each", header, rows)
