"""Horn's parallel analysis: keep the components, or factors, that are larger than chance would give."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from simstudy.moments import Moments

LEVEL = 0.95
WORK = 1e10  # large matrices get fewer draws, and need fewer: their eigenvalues hardly vary


@dataclass(frozen=True)
class ParallelAnalysis:
    """`keep` leading `eigenvalues` exceed their `thresholds`, which are the 95th percentiles of chance.

    `counts` says what is counted: `component` or `factor`.
    """

    keep: int
    eigenvalues: np.ndarray
    thresholds: np.ndarray
    counts: str = "component"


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
    return _compared(eigenvalues, chance, "component")


def parallel_factors(moments: "Moments", *, seed: int = 0) -> ParallelAnalysis:
    """Count factors, from the eigenvalues of the correlations with estimated communalities on the diagonal.

    Each chance correlation is scaled by how much noisier the data's is than one from N normal rows, so that
    coarse answers, gaps and heavy tails do not pass for factors.
    """
    rng, correlation = np.random.default_rng(seed), moments.correlation
    n, noise = len(correlation), _relative_noise(moments)
    roots = (_chance_root(rng, n, n, moments.n_obs) for _ in range(_draws(n, n)))
    matrices = [correlation, *(noise * (root.T @ root) for root in roots)]
    try:
        communalities = [_multiple_correlations(each) for each in matrices]
    except np.linalg.LinAlgError:  # an indefinite matrix has no multiple correlations
        communalities = [abs(each - np.eye(n)).max(axis=1) for each in matrices]
    observed, *chance = (
        np.linalg.eigvalsh(each + np.diag(shared - 1))[::-1]
        for each, shared in zip(matrices, communalities, strict=True)
    )
    return _compared(observed, chance, "factor")


def _multiple_correlations(correlation: np.ndarray) -> np.ndarray:
    """Each variable's R² on all the others."""
    return 1 - 1 / (np.linalg.inv(np.linalg.cholesky(correlation)) ** 2).sum(axis=0)


def _relative_noise(moments: "Moments") -> np.ndarray:
    """Each correlation's standard error (n, n) over (1 − r²)/√N, which normal rows give. At least 1."""
    noise, pairs = np.ones(moments.correlation.shape), np.triu_indices(len(moments.names), 1)
    if moments.kind == "em":
        noise[pairs] = np.sqrt(moments.n_obs / moments.joint_counts[pairs])
    elif moments.values is not None:
        normal = np.maximum(1 - moments.correlation[pairs] ** 2, 0.2)
        noise[pairs] = np.sqrt(moments.n_obs * moments.variances) / normal
    return np.maximum(noise, noise.T)


def _draws(rank: int, n: int) -> int:
    return int(np.clip(WORK / (rank * n * (rank + 500)), 5, 500))


def _compared(eigenvalues: np.ndarray, chance: list[np.ndarray], counts: str) -> ParallelAnalysis:
    thresholds = np.quantile(chance, LEVEL, axis=0, method="weibull")  # exceeded 5% of the time
    keep = int(np.cumprod(eigenvalues > np.maximum(thresholds, 0) + 1e-12).sum())
    return ParallelAnalysis(keep, eigenvalues, thresholds, counts)


def _chance_root(rng: np.random.Generator, rank: int, n: int, n_obs: int) -> np.ndarray:
    """X (rank, n), where X'X holds the correlations of N rows of independent normal variables.

    It is drawn as the triangle of the rows' QR decomposition, whose cost does not grow with N.
    """
    root = np.triu(rng.standard_normal((rank, n)))
    np.fill_diagonal(root, np.sqrt(rng.chisquare(n_obs - 1 - np.arange(rank))))
    return root / np.sqrt((root**2).sum(axis=0))
