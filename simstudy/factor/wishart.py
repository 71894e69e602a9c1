"""Sample covariance matrices of normal data, by Bartlett's decomposition: the cost does not depend on N."""

from typing import Any

import numpy as np

from simstudy.kernels import lanes
from simstudy.kernels.jit import kernel
from simstudy.kernels.lanes import WIDTH, splat, view


def draw_covariances(rng: np.random.Generator, root: np.ndarray, n_obs: int, size: int) -> np.ndarray:
    """Draw `size` matrices S with (N − 1) S ~ Wishart(N − 1, Σ), where `root` is Σ's Cholesky factor.

    They come in packs (see `kernels.lanes`). A smaller `size` gives the first matrices of a larger one.
    """
    n, dof = len(root), n_obs - 1
    packs = lanes.empty(-(-size // WIDTH), n, n)
    _bartlett(rng, np.ascontiguousarray(root / np.sqrt(dof)), dof, packs, lanes.empty(n, n))
    return packs


@kernel
def _bartlett(rng: Any, root: np.ndarray, dof: int, packs: np.ndarray, scratch: np.ndarray) -> None:
    """S = (LA)(LA)', where A is lower triangular with χ(ν − i) on its diagonal and normals below."""
    n, factor = len(root), view(scratch)
    for p in range(len(packs)):
        for lane in range(WIDTH):
            for i in range(n):
                for j in range(i):
                    scratch[i, j, lane] = rng.standard_normal()
                scratch[i, i, lane] = np.sqrt(2 * rng.standard_gamma((dof - i) / 2))
        for i in range(n - 1, -1, -1):  # from the bottom, so that LA can overwrite A
            for j in range(i + 1):
                total = splat(0.0)
                for m in range(j, i + 1):
                    total += root[i, m] * factor[m, j]
                factor[i, j] = total
        covariance = view(packs[p])
        for i in range(n):
            for j in range(i + 1):
                total = splat(0.0)
                for m in range(j + 1):
                    total += factor[i, m] * factor[j, m]
                covariance[i, j] = covariance[j, i] = total


def rows_with_covariance(rng: np.random.Generator, covariances: np.ndarray, n_obs: int) -> np.ndarray:
    """Normal observations (replicates, N, n) whose sample covariances are exactly these.

    X = Q chol(νS)', where Q holds centred normals made orthonormal by Gram and Schmidt's process.
    """
    normals = rng.standard_normal((len(covariances), n_obs, covariances.shape[-1]))
    normals -= normals.mean(axis=1, keepdims=True)
    have, want = np.linalg.cholesky(normals.mT @ normals), np.linalg.cholesky((n_obs - 1) * covariances)
    return normals @ np.linalg.solve(have.mT, want.mT)
