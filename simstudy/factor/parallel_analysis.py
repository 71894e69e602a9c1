"""Parallel analysis (Horn 1965): count the eigenvalues of the correlations that exceed those of chance.

The thresholds are 95th percentiles (Glorfeld 1995). Factors are counted from the same eigenvalues as
components. Those of the reduced correlations would also count minor factors, which real data always have, and
ever more of them as N grows.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from simstudy.moments import Moments

LEVEL = 0.95
WORK = 1e10  # large matrices get fewer draws, and need fewer: their eigenvalues hardly vary


@dataclass(frozen=True)
class ParallelAnalysis:
    """`keep` leading `eigenvalues` exceed their `thresholds`, which are the 95th percentiles of chance."""

    keep: int
    eigenvalues: np.ndarray
    thresholds: np.ndarray


def parallel_analysis(
    eigenvalues: np.ndarray, n: int, n_obs: int, *, noise: np.ndarray | float = 1.0, seed: int = 0
) -> ParallelAnalysis:
    """Count components, from the min(n, N − 1) eigenvalues, descending, of n variables' correlations.

    `noise` says how many times noisier the correlations are than those of N normal rows: all, or each (n, n).

    >>> parallel_analysis(np.array([2.5, 0.5, 0.5, 0.5]), 4, 200).keep
    1
    """
    rng, rank = np.random.default_rng(seed), len(eigenvalues)
    roots = (_chance_root(rng, rank, n, n_obs) for _ in range(_draws(rank, n)))
    if np.ndim(noise):
        chance = [np.linalg.eigvalsh(noise * (root.T @ root - np.eye(n)))[::-1] + 1 for root in roots]
    else:
        chance = [noise * (np.linalg.eigvalsh(root @ root.T)[::-1] - 1) + 1 for root in roots]
    thresholds = np.quantile(chance, LEVEL, axis=0, method="weibull")  # exceeded 5% of the time
    return ParallelAnalysis(int(np.cumprod(eigenvalues > thresholds + 1e-12).sum()), eigenvalues, thresholds)


def parallel_factors(moments: "Moments", *, seed: int = 0) -> ParallelAnalysis:
    """Count the major factors of any kind of correlations.

    Each chance correlation is made as noisy as the data's, so that coarse answers, gaps, heavy tails and
    clusters do not pass for factors.
    """
    eigenvalues = np.linalg.eigvalsh(moments.correlation)[::-1]
    return parallel_analysis(
        eigenvalues, len(eigenvalues), moments.n_obs, noise=_relative_noise(moments), seed=seed
    )


def _relative_noise(moments: "Moments") -> np.ndarray:
    """Each correlation's standard error (n, n) over (1 − r²)/√N, which normal rows give. At least 1."""
    noise, pairs = np.ones(moments.correlation.shape), np.triu_indices(len(moments.names), 1)
    if moments.kind == "em" and (moments.is_simple or not moments.em.exact):
        noise[pairs] = np.sqrt(moments.n_obs / moments.joint_counts[pairs])
    elif moments.values is not None:
        normal = np.maximum(1 - moments.correlation[pairs] ** 2, 0.2)
        noise[pairs] = np.sqrt(moments.n_obs * moments.variances) / normal
    return np.maximum(noise, noise.T)


def _draws(rank: int, n: int) -> int:
    return int(np.clip(WORK / (rank * n * (rank + 500)), 5, 500))


def _chance_root(rng: np.random.Generator, rank: int, n: int, n_obs: int) -> np.ndarray:
    """X (rank, n), where X'X holds the correlations of N rows of independent normal variables.

    It is drawn as the triangle of the rows' QR decomposition, whose cost does not grow with N.
    """
    root = np.triu(rng.standard_normal((rank, n)))
    np.fill_diagonal(root, np.sqrt(rng.chisquare(n_obs - 1 - np.arange(rank))))
    return root / np.sqrt((root**2).sum(axis=0))
