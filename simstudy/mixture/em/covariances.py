"""The M-step for the matrices Γ_j, from each class's scatter W_j and size n_j.

A class with a matrix of its own has Γ_j = W_j/n_j. Otherwise Γ_j = D_j R D_j, and the step improves the
diagonal D_j and the shared R = Σ D_j⁻¹W_jD_j⁻¹/N in turn (Celeux and Govaert, 1995). The `factor` structure
keeps R's leading eigenvalues and averages the rest (Tipping and Bishop, 1999).
"""

import math

import numpy as np

from simstudy.kernels.jit import leaf
from simstudy.kernels.linalg import dot
from simstudy.mixture.em.parameters import AXES, N_FACTORS, SLANT, SPREAD
from simstudy.mixture.em.workspace import LOG_CONSTANT, SQUARED_SKEWNESS
from simstudy.mixture.structures import MATRIX, MOST_FACTORS, SPREADS, VOLUME


def forget_structure(theta: np.ndarray, p: int) -> None:
    """Make θ a start for any structure. The axes begin as cosines, which favour no variable."""
    theta[:, SPREAD] = 0.0
    theta[-1, AXES:, :p] = np.cos(np.outer(np.arange(p), np.arange(0.5, p) * (math.pi / p)))


@leaf
def _volume(component: np.ndarray, scatter: np.ndarray, log_determinant: float, size: float) -> float:
    """The best v for Γ = vS, where S is the component's present Γ scaled to a fixed determinant."""
    p, trace = len(scatter), 0.0
    for k in range(SLANT, len(component)):
        for r in range(p):
            trace += component[k, r] * dot(scatter[r], component[k], p)
    return trace / size * math.exp(log_determinant / p)


@leaf
def _improve_axes(
    shared: np.ndarray, axes: np.ndarray, count: int, values: np.ndarray, new: np.ndarray
) -> None:
    """Move the first `count` axes towards R's leading eigenvectors, by orthogonal iteration.

    Each M-step goes on from the axes of the last, so that they converge as EM does.
    """
    p = len(shared)
    for _ in range(3):
        for k in range(count):
            for r in range(p):
                new[r] = dot(shared[r], axes[k], p)
            values[k] = dot(new, axes[k], p)
            for earlier in range(k):
                overlap = dot(new, axes[earlier], p)
                for r in range(p):
                    new[r] -= overlap * axes[earlier, r]
            length = math.sqrt(dot(new, new, p))
            for r in range(p):
                axes[k, r] = new[r] / length


@leaf
def _restrict_to_factors(
    n_obs: float, common: np.ndarray, shared: np.ndarray, inverse: np.ndarray, vectors: np.ndarray
) -> None:
    """Replace R by the nearest ΛΛ' + cI, with the number of factors that BIC prefers, and set its inverse."""
    p, axes, values = len(shared), common[AXES:], vectors[-1]
    most = p // 3 if p // 3 < MOST_FACTORS else MOST_FACTORS
    _improve_axes(shared, axes, most, values, vectors[-2])
    rest = 0.0
    for r in range(p):
        rest += shared[r, r]
    count, noise, least, log_leading = 0, math.nan, math.inf, 0.0
    for q in range(1, most + 1):
        rest -= values[q - 1]
        log_leading += math.log(values[q - 1])
        log_determinant = log_leading + (p - q) * math.log(rest / (p - q))
        bic = n_obs * log_determinant + q * (p - (q - 1) / 2) * math.log(n_obs)
        if bic < least:
            count, noise, least = q, rest / (p - q), bic
    common[N_FACTORS, 0] = count
    for r in range(p):
        for c in range(p):
            entry = noise if r == c else 0.0
            inverse_entry = entry / (noise * noise)
            for k in range(count):
                part = (values[k] - noise) * axes[k, r] * axes[k, c]
                entry += part
                inverse_entry -= part / (values[k] * noise)
            shared[r, c], inverse[r, c] = entry, inverse_entry


@leaf
def _improve_spreads(inverse: np.ndarray, scatter: np.ndarray, size: float, spreads: np.ndarray) -> None:
    """Given R⁻¹ and the other entries, each entry x of D solves n x² − b x − a = 0."""
    p = len(scatter)
    for r in range(p):
        a = inverse[r, r] * scatter[r, r]
        b = -a / spreads[r]
        for c in range(p):
            b += inverse[r, c] * scatter[r, c] / spreads[c]
        spreads[r] = (b + math.sqrt(b * b + 4 * a * size)) / (2 * size)


@leaf
def constrain(
    own: int,
    diagonal: bool,
    theta: np.ndarray,
    sums: np.ndarray,
    classes: np.ndarray,
    matrices: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Turn the scatter W_j in `matrices[j]` into Γ_j, for every class."""
    g, p, n_obs = len(sums), matrices.shape[1], 0.0
    for j in range(g):
        size, volume = sums[j, p + 2, 0], 1.0
        n_obs += size
        if own == VOLUME:
            log_determinant = -2 * classes[LOG_CONSTANT, j] - math.log(1 + classes[SQUARED_SKEWNESS, j])
            volume = _volume(theta[j], matrices[j], log_determinant, size)
        for r in range(p):
            if own != SPREADS:
                theta[j, SPREAD, r] = math.sqrt(volume)
            elif theta[j, SPREAD, r] == 0:
                theta[j, SPREAD, r] = math.sqrt(matrices[j, r, r] / size)
    for r in range(p):
        for c in range(p):
            total = 0.0
            for j in range(g):
                total += matrices[j, r, c] / (theta[j, SPREAD, r] * theta[j, SPREAD, c])
            matrices[g, r, c] = total / n_obs
    if own == SPREADS:
        _restrict_to_factors(n_obs, theta[g], matrices[g], matrices[g + 1], vectors)
    for j in range(g):
        size, spreads = sums[j, p + 2, 0], theta[j, SPREAD]
        if own == SPREADS:
            _improve_spreads(matrices[g + 1], matrices[j], size, spreads)
        for r in range(p):
            for c in range(r + 1):
                entry = (
                    matrices[j, r, c] / size if own == MATRIX else matrices[g, r, c] * spreads[r] * spreads[c]
                )
                matrices[j, r, c] = 0.0 if diagonal and c < r else entry
