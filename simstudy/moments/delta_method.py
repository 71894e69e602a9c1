"""A row's influence on the covariances of complete rows, and through covariances on the correlations."""

import numpy as np

from simstudy.moments.pair_estimates import entry_numbers, pairs_of


def covariance_influence(rows: np.ndarray, covariance: np.ndarray, n_obs: int) -> np.ndarray:
    """ψ_t = (x_i x_j − s_ij)/N, (pairs i ≤ j, rows), for some of N centred rows whose covariance is S."""
    n, columns = len(covariance), np.ascontiguousarray(rows.T) / np.sqrt(n_obs)
    psi, at = np.empty((n * (n + 1) // 2, len(rows))), entry_numbers(n)
    for i in range(n):
        part = np.multiply(columns[i], columns[i:], out=psi[at[i, i] : at[i, -1] + 1])
        part -= covariance[i, i:, None] / n_obs
    return psi


def correlation_influence(psi: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Turn the covariances' ψ (pairs i ≤ j, rows) into the correlations' (pairs i < j, rows)."""
    n, scale = len(covariance), np.sqrt(covariance.diagonal())
    (i, j), at = pairs_of(n), entry_numbers(n)
    relative = psi[at.diagonal()] / (2 * scale[:, None] ** 2)
    found = relative[i] + relative[j]
    found *= -covariance[i, j, None]
    found += psi[at[i, j]]
    found /= (scale[i] * scale[j])[:, None]
    return found
