"""Labels that follow a Markov chain: smoothing, and the most probable path (Rabiner, 1989).

`opens` and `places` are those of `TiledRows`, and the other arrays those of `Workspace`.
"""

import math

import numpy as np

from simstudy.kernels.jit import leaf, leaf_kernel
from simstudy.mixture.em.tiles import TAU, WIDTH


@leaf
def filter_forward(
    opens: np.ndarray, places: np.ndarray, chances: np.ndarray, tiles: np.ndarray, vectors: np.ndarray
) -> float:
    """Turn the lane τ from P(label | this row), under equal weights, into P(label | rows so far).

    Returns what the chain adds to the log-likelihood of the equally weighted mixture.
    """
    g = chances.shape[1]
    gain, product = 0.0, 1.0
    for i in range(len(opens)):
        tile, at, total = tiles[places[i] // WIDTH], TAU + places[i] % WIDTH, 0.0
        for k in range(g):
            predicted = 0.0
            for j in range(g):
                predicted += vectors[0, j] * chances[j, k]
            tile[k, at] *= chances[g, k] if opens[i] else predicted
            total += tile[k, at]
        for k in range(g):
            vectors[0, k] = tile[k, at] = tile[k, at] / total
        product *= g * total
        if not 1e-100 < product < 1e100:
            gain, product = gain + math.log(product), 1.0
    return gain + math.log(product)


@leaf
def smooth_backward(
    opens: np.ndarray,
    places: np.ndarray,
    chances: np.ndarray,
    tiles: np.ndarray,
    counts: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Turn the lane τ into P(label | all rows), and add up the expected transitions and first labels.

    The chance of j then k is ξ = filtered_j P_jk smoothed_k / predicted_k, and smoothed_j = Σ_k ξ.
    """
    g = chances.shape[1]
    for i in range(len(opens) - 1, -1, -1):
        tile, at = tiles[places[i] // WIDTH], TAU + places[i] % WIDTH
        if i + 1 < len(opens) and not opens[i + 1]:
            for k in range(g):
                predicted = 0.0
                for j in range(g):
                    predicted += tile[j, at] * chances[j, k]
                vectors[1, k] = vectors[0, k] / predicted
            for j in range(g):
                total = 0.0
                for k in range(g):
                    both = tile[j, at] * chances[j, k] * vectors[1, k]
                    counts[j, k] += both
                    total += both
                tile[j, at] = total
        for j in range(g):
            vectors[0, j] = tile[j, at]
            counts[g, j] += tile[j, at] if opens[i] else 0.0


@leaf_kernel
def _viterbi(logs: np.ndarray, log_chances: np.ndarray, opens: np.ndarray, path: np.ndarray) -> None:
    n, g = logs.shape
    for i in range(n):  # logs becomes the log probability of the best path to each label
        for k in range(g):
            best = -math.inf
            for j in range(g):
                best = max(best, log_chances[g, k] if opens[i] else logs[i - 1, j] + log_chances[j, k])
            logs[i, k] += best
    for i in range(n - 1, -1, -1):
        best, last = -math.inf, i + 1 == n or opens[i + 1]
        for j in range(g):
            score = logs[i, j] + (0.0 if last else log_chances[j, path[i + 1]])
            if score > best:
                best, path[i] = score, j


def viterbi(logs: np.ndarray, chances: np.ndarray, opens: np.ndarray) -> np.ndarray:
    """The most probable labels (N,), from log densities (N, g) and `chances` as in `Workspace`."""
    path = np.zeros(len(logs), np.intp)
    _viterbi(np.array(logs, order="C"), np.log(chances), opens, path)
    return path
