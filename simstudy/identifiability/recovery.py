"""Λ and Θ in closed form, from a certificate."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from simstudy.identifiability.certificate import Certificate, Subset
from simstudy.scaling import standardised


@dataclass(frozen=True)
class Recovery:
    """`loadings` is Λ (n, k), turned to its principal axes, and `theta` is Σ − ΛΛ'.

    At a population's Σ they are exact. At a sample's they are consistent but noisy, as few entries are used.
    """

    loadings: np.ndarray
    theta: np.ndarray


def recover(covariance: np.ndarray, proof: Certificate) -> Recovery | None:
    """None if the product round the cycle is not positive definite, as can happen in a sample."""
    correlation, scale = standardised(covariance)
    ring = [link.source for link in proof.cycle]
    for start in range(len(ring)):
        turned = ring[start:] + ring[:start]
        values, vectors = np.linalg.eigh(_common_covariance(correlation, turned))
        if values[0] > 0:
            break
    else:
        return None

    loadings = np.full((len(covariance), len(values)), np.nan)
    loadings[list(turned[0])] = vectors * np.sqrt(values)
    moves = [
        *pairwise(turned),
        *((step.link.source, step.reaches) for step in proof.steps),
    ]
    for source, reached in moves:
        new = [variable for variable in reached if np.isnan(loadings[variable, 0])]
        loadings[new] = np.linalg.solve(loadings[list(source)], correlation[list(source)][:, new]).T
    loadings = loadings @ np.linalg.eigh(loadings.T @ loadings)[1][:, ::-1]
    loadings *= np.where(loadings.sum(axis=0) < 0, -1, 1) * scale[:, None]
    return Recovery(loadings, covariance - loadings @ loadings.T)


def _common_covariance(sigma: np.ndarray, cycle: list[Subset]) -> np.ndarray:
    """Λ_I1 Λ_I1' = Σ_I1,I2 Σ_I3,I2⁻¹ Σ_I3,I4 Σ_I5,I4⁻¹ … Σ_It,I1, symmetrised."""

    def block(i: int, j: int) -> np.ndarray:
        return sigma[list(cycle[i])][:, list(cycle[j % len(cycle)])]

    product = block(0, 1)
    for i in range(2, len(cycle), 2):
        product = product @ np.linalg.solve(block(i, i - 1), block(i, i + 1))
    return (product + product.T) / 2
