"""Whether columns are plainly not normal, which decides whether EM may be trusted with their gaps."""

import math

import numpy as np
from scipy import special

_LEVEL = 0.01
_MEAN_SIZE = math.sqrt(2 / math.pi)  # E|z|
_VARIANCES = np.array([[3 - 8 / math.pi], [1 - 3 / math.pi]])  # of the two scores, for normal z


def departs_from_normal(values: np.ndarray, weights: np.ndarray) -> bool:
    """Whether some column of `values` (N, n) is skewed or has the wrong tails, at a joint level of 0.01.

    `weights` (n, N) sum to 1 in each column, and are 0 at its gaps. The scores are z|z| for skewness and |z|
    for the tails (Geary 1935), less what the mean and variance explain. Unlike the third and fourth powers,
    these are nearly normal in small samples.

    >>> normal, even = np.random.default_rng(0).normal(size=(200, 1)), np.full((1, 200), 1 / 200)
    >>> departs_from_normal(normal, even), departs_from_normal(np.exp(normal), even)
    (False, True)
    """
    z = np.where(weights > 0, values.T, 0)
    z -= np.vecdot(weights, z)[:, None]
    z /= np.sqrt(np.vecdot(weights, z * z))[:, None]
    size = abs(z)
    scores = weights * np.array([z * (size - 2 * _MEAN_SIZE), size - _MEAN_SIZE * (1 + z * z) / 2])
    means = scores.sum(axis=2)
    variances = np.maximum(_VARIANCES * np.vecdot(weights, weights), np.vecdot(scores, scores))
    return bool((means**2 / variances).max() > special.chdtri(1, _LEVEL / means.size))
