"""Λ and Θ in closed form, from a certificate."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from simstudy.identifiability.certificate import Certificate, FillStep, Link, Subset
from simstudy.scaling import standardised


@dataclass(frozen=True)
class Recovery:
    """`loadings` is Λ (n, k), turned to its principal axes, and `theta` is Σ − ΛΛ'.

    At a population's Σ they are exact. At a sample's they are consistent but noisy, as few entries are used.
    """

    loadings: np.ndarray
    theta: np.ndarray


def recover(covariance: np.ndarray, proof: Certificate, k: int) -> Recovery | None:
    """Λ and Θ from a complete proof. None if what should be ΛΛ' lacks k positive eigenvalues."""
    correlation, scale = standardised(covariance)
    if proof.splits:
        loadings = _from_split(correlation, proof.splits[0], k)
    elif proof.blocks:
        loadings = _from_fill_steps(correlation, proof.blocks, k)
    else:
        loadings = _from_cycle(correlation, proof)
    if loadings is None:
        return None
    loadings = loadings @ np.linalg.eigh(loadings.T @ loadings)[1][:, ::-1]
    loadings *= np.where(loadings.sum(axis=0) < 0, -1, 1) * scale[:, None]
    return Recovery(loadings, covariance - loadings @ loadings.T)


def _cycle_product(sigma: np.ndarray, cycle: list[Subset]) -> np.ndarray:
    """Λ_I1 Λ_I1' = Σ_I1,I2 Σ_I3,I2⁻¹ Σ_I3,I4 Σ_I5,I4⁻¹ … Σ_It,I1, symmetrised."""

    def block(i: int, j: int) -> np.ndarray:
        return sigma[list(cycle[i])][:, list(cycle[j % len(cycle)])]

    product = block(0, 1)
    for i in range(2, len(cycle), 2):
        product = product @ np.linalg.solve(block(i, i - 1), block(i, i + 1))
    return (product + product.T) / 2


def _from_cycle(sigma: np.ndarray, proof: Certificate) -> np.ndarray | None:
    """Λ_I1 is a square root of the product round the cycle. Each edge then gives Λ_J' = Λ_I⁻¹ Σ_IJ."""
    ring = [link.source for link in proof.cycle]
    for start in range(len(ring)):
        turned = ring[start:] + ring[:start]
        first = _square_root(_cycle_product(sigma, turned), len(turned[0]))
        if first is not None:
            break
    else:
        return None

    loadings = np.full((len(sigma), len(first)), np.nan)
    loadings[list(turned[0])] = first
    for source, reached in [*pairwise(turned), *((step.link.source, step.reaches) for step in proof.steps)]:
        new = [variable for variable in reached if np.isnan(loadings[variable, 0])]
        loadings[new] = np.linalg.solve(loadings[list(source)], sigma[list(source)][:, new]).T
    return loadings


def _from_fill_steps(sigma: np.ndarray, blocks: tuple[FillStep, ...], k: int) -> np.ndarray | None:
    """Start from C = Σ, set C_vw = C_vS C_TS⁺ C_Tw for each entry that a block fixes, and take a root."""
    common = sigma.copy()
    for block in blocks:
        inverse = _pseudo_inverse(common[np.ix_(block.t, block.s)], k)
        v, w = np.transpose(block.fixes)
        entries = (common[np.ix_(v, block.s)] @ inverse * common[np.ix_(w, block.t)]).sum(axis=1)
        common[v, w] = common[w, v] = entries
    return _square_root(common, k)


def _from_split(sigma: np.ndarray, split: tuple[Link, ...], k: int) -> np.ndarray | None:
    """Λ_A is a root of C_AA = Σ_AB Σ_CB⁺ Σ_CA. Regression on each block then gives its free set."""
    a, b, c = (link.source for link in split)
    common = sigma[np.ix_(a, b)] @ _pseudo_inverse(sigma[np.ix_(c, b)], k) @ sigma[np.ix_(c, a)]
    first = _square_root((common + common.T) / 2, k)
    if first is None:
        return None
    loadings = np.full((len(sigma), k), np.nan)
    loadings[list(a)] = first
    for members, free, _ in split:
        new = [variable for variable in free if np.isnan(loadings[variable, 0])]
        loadings[new] = (np.linalg.pinv(loadings[list(members)]) @ sigma[list(members)][:, new]).T
    return loadings


def _pseudo_inverse(block: np.ndarray, k: int) -> np.ndarray:
    """The inverse of the block's nearest matrix of rank k, which leaves out what noise adds."""
    left, singular, right = np.linalg.svd(block, full_matrices=False)
    return right[:k].T / singular[:k] @ left[:, :k].T


def _square_root(common: np.ndarray, k: int) -> np.ndarray | None:
    """The k columns L for which LL' is nearest to a symmetric matrix, if k eigenvalues are positive."""
    values, vectors = np.linalg.eigh(common)
    return vectors[:, -k:] * np.sqrt(values[-k:]) if values[-k] > 0 else None
