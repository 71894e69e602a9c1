"""Sample covariance matrices of normal data by Bartlett's (1933) decomposition, at a cost free of N."""

from typing import Any

import numpy as np

from simstudy.kernels import lanes
from simstudy.kernels.jit import plain_kernel
from simstudy.kernels.lanes import WIDTH, set_lane, splat, sqrt, view
from simstudy.kernels.linalg import factorise
from simstudy.kernels.variates import gamma, normal, normals


def draw_covariances(rng: np.random.Generator, root: np.ndarray, n_obs: int, size: int) -> np.ndarray:
    """Draw `size` matrices S with (N − 1) S ~ Wishart(N − 1, Σ), where `root` is Σ's Cholesky factor.

    They come in packs (see `kernels.lanes`). A smaller `size` gives the first matrices of a larger one.

    >>> packs = draw_covariances(np.random.default_rng(0), np.eye(2), n_obs=100, size=20)
    >>> lanes.unpack(packs, 20).shape
    (20, 2, 2)
    """
    n, dof = len(root), n_obs - 1
    packs = lanes.empty(-(-size // WIDTH), n, n)
    fallback = rng if dof - n < 2 else None  # it is slow to compile, and few samples are so small
    _bartlett(
        rng.bit_generator, fallback, np.ascontiguousarray(root / np.sqrt(dof)), dof, packs, lanes.empty(n, n)
    )
    return packs


@plain_kernel
def _bartlett(
    source: Any, fallback: Any, root: np.ndarray, dof: int, packs: np.ndarray, scratch: np.ndarray
) -> None:
    """S = (LA)(LA)', where A is lower triangular with χ(ν − i) on its diagonal and normals below.

    `source` is a bit generator, and `fallback` its `Generator` if any χ has under three degrees of freedom.
    """
    n, factor = len(root), view(scratch)
    for p in range(len(packs)):
        for lane in range(WIDTH):
            for i in range(n):
                for j in range(i):
                    set_lane(factor, i, j, lane, normal(source))
                shape = (dof - i) / 2
                if fallback is not None and shape <= 1:
                    set_lane(factor, i, i, lane, fallback.standard_gamma(shape))
                else:
                    set_lane(factor, i, i, lane, gamma(source, shape))
        for i in range(n):
            factor[i, i] = sqrt(2 * factor[i, i])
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


def scatters(rows: np.ndarray) -> np.ndarray:
    """The sums of products about the mean, (replicates, n, n), of rows (replicates, N, n) near zero."""
    sums = np.ones((1, rows.shape[1])) @ rows
    return rows.mT @ rows - sums.mT @ (sums / rows.shape[1])


def rows_with_covariance(rng: np.random.Generator, covariances: np.ndarray, n_obs: int) -> np.ndarray:
    """Normal observations (replicates, N, n), not centred, whose sample covariances are exactly these.

    X = Z A'⁻¹ B', where Z holds standard normals whose scatter matrix is AA', and (N − 1) S = BB'.
    """
    white = normals(rng, (len(covariances), n_obs, covariances.shape[-1]))
    have, want = lanes.pack(scatters(white)), lanes.pack((n_obs - 1) * covariances)
    _divide_roots(have, want)
    return white @ lanes.unpack(want, len(covariances))


@plain_kernel
def _divide_roots(have: np.ndarray, want: np.ndarray) -> None:
    """Given packs of AA' and BB', with A and B lower triangular, overwrite the second with A'⁻¹B'."""
    n = have.shape[1]
    for p in range(len(have)):
        a, b = view(have[p]), view(want[p])
        factorise(a, n, n)
        factorise(b, n, n)
        for i in range(n - 1, -1, -1):
            b[i, i] = a[i, i] / b[i, i]  # both hold reciprocals there
            for j in range(i + 1, n):
                rest = b[j, i]
                for m in range(i + 1, j + 1):
                    rest -= a[m, i] * b[m, j]
                b[i, j], b[j, i] = rest * a[i, i], splat(0.0)
