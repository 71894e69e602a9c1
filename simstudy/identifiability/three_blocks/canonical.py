"""The test of one block: d combinations of its variables against k combinations of its free set.

Each side's weights may depend on its own correlations, but on none between the two sides. The proof of the
level, in docs/method.md, needs that. `_kernels.block_tests` computes the statistic, and this is its law.
"""

import numpy as np

from simstudy.identifiability.rank_tests.beta import Beta


def null_law(d: int, k: int, n_obs: int) -> Beta:
    """If the block has rank under k, r² is stochastically at most Beta((d − k + 1)/2, (N − d − k)/2).

    r is the k-th canonical correlation of the two sets of combinations.
    """
    return Beta((d - k + 1) / 2, (n_obs - d - k) / 2)


def correlation_packs(packs: np.ndarray) -> np.ndarray:
    """Packs of covariance matrices (packs, n, n, 16), as correlations."""
    scales = np.einsum("piil->pil", packs) ** -0.5
    correlations = packs * scales[:, :, None]
    correlations *= scales[:, None]
    return correlations
