"""The score test of whether the block between I and a set F has full rank. It assumes no law for the data.

Let u be the k-th canonical variate of X_I, and Z the d = q − k + 1 directions of X_F that are uncorrelated
with its first k − 1 canonical variates. With m_t = u_t Z_t, the statistic is

    T = (Σ m_t)' (Σ m_t m_t')⁻¹ (Σ m_t),

which `_kernels.scoring` computes. It is Rao's (1948) score test with the empirical variance of White (1980).
"""

from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.identifiability.rank_tests.beta import Beta


def null_law(d: Any, n_obs: Any) -> Beta:
    """T/N is referred to Beta(d/2, (N − d)/2)."""
    return Beta(d / 2, (n_obs - d) / 2)


def p_values(statistics: np.ndarray, d: Any, counts: np.ndarray) -> np.ndarray:
    """From T (replicates, tests), each test's d, and each replicate's N."""
    return null_law(d, counts[:, None]).upper_tail(statistics / counts[:, None])


def critical_values(d: np.ndarray, counts: np.ndarray, levels: Any) -> np.ndarray:
    """The T above which a test is kept. It broadcasts to (levels, replicates, tests)."""
    sizes, place = np.unique(counts, return_inverse=True)
    table = np.array([[_critical(int(d.max()), int(size), level) for size in sizes] for level in levels])
    return table[:, :, d] if len(sizes) == 1 else table[:, :, d][:, place]


@lru_cache(maxsize=4096)
def _critical(greatest_d: int, n_obs: int, level: float) -> np.ndarray:
    return n_obs * null_law(np.arange(greatest_d + 1), n_obs).upper_point(level)
