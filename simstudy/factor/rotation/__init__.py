"""Rotating loadings: to simple structure, or onto a target."""

from typing import Literal, get_args

import numpy as np

from simstudy.factor.rotation.oblique import CRITERIA, minimise_oblique
from simstudy.factor.rotation.varimax import maximise_varimax

Rotation = Literal["varimax", "promax", "oblimin", "geomin", "none", "raw_varimax", "normalised_promax"]
ROTATIONS = get_args(Rotation)


def rotate(
    loadings: np.ndarray, rotation: str = "varimax", *, power: float = 4, compiled: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The pattern P (n, k) and the factor correlations Φ (k, k), with PΦP' = ΛΛ'.

    Factors come in descending order of their squared loadings, and each one's loadings have a positive sum.

    >>> rotate(np.array([[0.5, 0.5], [0.5, 0.5], [0.3, -0.3]]), compiled=False)[0].round(2) + 0
    array([[0.71, 0.  ],
           [0.71, 0.  ],
           [0.  , 0.42]])
    """
    pattern, phi = loadings, np.eye(loadings.shape[1])
    if rotation != "none" and len(phi) > 1:
        lengths = 1.0 if rotation == "raw_varimax" else row_lengths(loadings)
        factors = (loadings / lengths).T.copy()
        maximise_varimax(factors, compiled=compiled)
        pattern = factors.T * lengths
        if rotation in CRITERIA:
            pattern, phi = minimise_oblique(pattern, CRITERIA[rotation])
        elif rotation.endswith("promax"):
            pattern, phi = promax(pattern, power, rotation == "normalised_promax")
    arrangement = np.diag(np.where(pattern.sum(axis=0) < 0, -1.0, 1.0))[:, by_size(pattern)]
    return pattern @ arrangement, arrangement.T @ phi @ arrangement


def by_size(pattern: np.ndarray) -> np.ndarray:
    """The factors in descending order of their squared loadings."""
    return np.argsort(-(pattern**2).sum(axis=0), kind="stable")


def row_lengths(loadings: np.ndarray) -> np.ndarray:
    """What Kaiser's (1958) normalisation divides loadings (..., n, k) by. A row of zeros is left alone."""
    lengths = np.sqrt((loadings**2).sum(axis=-1, keepdims=True))
    return np.where(lengths < 1e-6, 1.0, lengths)


def promax(loadings: np.ndarray, power: float, normalised: bool) -> tuple[np.ndarray, np.ndarray]:
    """P and Φ from varimax loadings Λ (..., n, k), by the least-squares map from Λ to Λ|Λ|^(power − 1).

    The method is Hendrickson and White's (1964).
    """
    source = loadings / row_lengths(loadings) if normalised else loadings
    relative = source / abs(source).max(axis=-2, keepdims=True)
    transform = np.linalg.solve(source.mT @ source, source.mT @ (relative * abs(relative) ** (power - 1)))
    transform *= np.sqrt((np.linalg.inv(transform) ** 2).sum(axis=-1))[..., None, :]  # unit variances
    return loadings @ transform, np.linalg.inv(transform.mT @ transform)


def procrustes(loadings: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The orthogonal rotation of loadings (..., n, k) nearest to the target (n, k) (Schönemann 1966)."""
    left, _, right = np.linalg.svd(loadings.mT @ target)
    return loadings @ left @ right


def congruence(loadings: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Tucker's (1951) coefficient (..., k) between matching columns. It is 0 for a column of zeros."""
    norms = np.linalg.norm(loadings, axis=-2) * np.linalg.norm(target, axis=-2)
    return (loadings * target).sum(axis=-2) / np.maximum(norms, 1e-12)
