"""Rotating loadings: to simple structure, or onto a target."""

import numpy as np

from simstudy.factor.varimax import maximise_varimax

ROTATIONS = ("varimax", "promax", "none", "raw_varimax", "normalised_promax")


def rotate(
    loadings: np.ndarray, rotation: str = "varimax", *, power: float = 4, compiled: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The pattern P (n, k) and the factor correlations Φ (k, k), with PΦP' = ΛΛ'.

    Factors come in descending order of their squared loadings, and each one's loadings have a positive sum.
    """
    lengths = np.sqrt((loadings**2).sum(axis=1, keepdims=True))
    lengths[lengths < 1e-6] = 1  # a variable that loads on nothing has no direction to give weight to
    pattern, correlations = loadings, np.eye(loadings.shape[1])
    if rotation == "raw_varimax":
        pattern = varimax(loadings, compiled)
    elif rotation != "none":
        pattern = varimax(loadings / lengths, compiled) * lengths
    if rotation.endswith("promax"):
        transform = promax_transform(pattern / lengths if rotation == "normalised_promax" else pattern, power)
        pattern, correlations = pattern @ transform, np.linalg.inv(transform.T @ transform)
    order = np.argsort(-(pattern**2).sum(axis=0), kind="stable")
    arrangement = np.diag(np.where(pattern.sum(axis=0) < 0, -1.0, 1.0))[:, order]
    return pattern @ arrangement, arrangement.T @ correlations @ arrangement


def varimax(loadings: np.ndarray, compiled: bool) -> np.ndarray:
    if compiled:
        from simstudy.factor.compiled import maximise_varimax as maximise
    else:
        maximise = maximise_varimax
    factors = loadings.T.copy()
    maximise(factors)
    return factors.T


def promax_transform(loadings: np.ndarray, power: float) -> np.ndarray:
    """The least-squares map from Λ to Λ|Λ|^(power − 1), scaled to give factors of unit variance."""
    relative = loadings / abs(loadings).max(axis=0)
    transform = np.linalg.lstsq(loadings, relative * abs(relative) ** (power - 1))[0]
    return transform * np.sqrt((np.linalg.inv(transform) ** 2).sum(axis=1))


def procrustes(loadings: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The orthogonal rotation of loadings (..., n, k) that is nearest to the target (n, k)."""
    left, _, right = np.linalg.svd(loadings.mT @ target)
    return loadings @ left @ right


def congruence(loadings: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Tucker's coefficient (..., k) between matching columns. It is 0 for a column of zeros."""
    norms = np.linalg.norm(loadings, axis=-2) * np.linalg.norm(target, axis=-2)
    return (loadings * target).sum(axis=-2) / np.maximum(norms, 1e-12)
