"""Horn's parallel analysis: keep the components that are larger than independent variables would give."""

from dataclasses import dataclass

import numpy as np

LEVEL = 0.95
WORK = 1e10  # large matrices get fewer draws, and need fewer: their eigenvalues hardly vary


@dataclass(frozen=True)
class ParallelAnalysis:
    """`keep` leading `eigenvalues` exceed their `thresholds`, which are the 95th percentiles of chance."""

    keep: int
    eigenvalues: np.ndarray
    thresholds: np.ndarray


def parallel_analysis(eigenvalues: np.ndarray, n: int, n_obs: int, *, seed: int = 0) -> ParallelAnalysis:
    """Judge the min(n, N − 1) eigenvalues, descending, of a correlation matrix of n variables."""
    rng, rank = np.random.default_rng(seed), len(eigenvalues)
    draws = int(np.clip(WORK / (rank * n * (rank + 500)), 5, 500))
    chance = np.array([_chance_eigenvalues(rng, rank, n, n_obs) for _ in range(draws)])
    thresholds = np.quantile(chance, LEVEL, axis=0, method="weibull")  # exceeded 5% of the time
    return ParallelAnalysis(int(np.cumprod(eigenvalues > thresholds + 1e-12).sum()), eigenvalues, thresholds)


def _chance_eigenvalues(rng: np.random.Generator, rank: int, n: int, n_obs: int) -> np.ndarray:
    """Draw the triangle of the QR decomposition of centred normal data, whose cost does not grow with N."""
    root = np.triu(rng.standard_normal((rank, n)))
    np.fill_diagonal(root, np.sqrt(rng.chisquare(n_obs - 1 - np.arange(rank))))
    root /= np.sqrt((root**2).sum(axis=0))
    return np.linalg.eigvalsh(root @ root.T)[::-1]
