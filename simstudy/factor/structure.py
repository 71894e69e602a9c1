"""The free parameters of Σ = ΛΦΛ' + Θ, and the derivatives of Σ by them.

Each derivative has the form Σ_a = uv' + vu', where u and v are two columns of the *frame* B = [I, ΛΦ, Λ]:

    parameter    u                v
    λ_if         e_i              column f of ΛΦ
    θ_ii / 2     e_i              e_i
    θ_ij         e_i              e_j
    φ_fg         column f of Λ    column g of Λ

So ½ tr(Σ_a G) is one entry of B'GB, and no matrix with a row and a column for each covariance is needed.
This file runs as it stands, and also through simstudy.kernels.jit: see `compiled.py`.
"""

from typing import NamedTuple

import numpy as np

from simstudy.factor.estimation.algebra import along, pair_trace, product, transposed


class Structure(NamedTuple):
    """A vector of q parameters holds the free loadings, half of each θ_ii, the edges and the free φ_fg."""

    n: int
    k: int
    u: np.ndarray  # (q,), each parameter's two columns of the frame
    v: np.ndarray
    theta_at: int  # where the entries of Θ begin in the vector
    phi_at: int  # where those of Φ begin


def structure_of(pattern: np.ndarray, edges: np.ndarray, correlations: np.ndarray | None = None) -> Structure:
    """From whether each loading (n, k) is free, and the free pairs of Θ (e, 2) and of Φ (c, 2)."""
    (n, k), (variables, factors) = pattern.shape, pattern.nonzero()
    among_factors = edges[:0] if correlations is None else correlations + (n + k)
    u = np.concatenate([variables, np.arange(n), edges[:, 0], among_factors[:, 0]])
    v = np.concatenate([factors + n, np.arange(n), edges[:, 1], among_factors[:, 1]])
    return Structure(n, k, u, v, len(variables), len(u) - len(among_factors))


def vector_of(structure: Structure, loadings: np.ndarray, phi: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """The parameters (q,) that Λ, Φ and Θ hold."""
    n, k, u, v, theta_at, phi_at = structure
    vector = np.empty(len(u))
    for a in along(0, theta_at):
        vector[a] = loadings[u[a], v[a] - n]
    for a in along(theta_at, phi_at):
        vector[a] = theta[u[a], v[a]] / (1 + (u[a] == v[a]))
    for a in along(phi_at, len(u)):
        vector[a] = phi[u[a] - n - k, v[a] - n - k]
    return vector


def common_part(structure: Structure, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Λ (n, k, ...) and Φ (k, k, ...) from parameters (q, ...)."""
    n, k, u, v, theta_at, phi_at = structure
    loadings, phi = np.zeros((n, k, *vector.shape[1:])), np.zeros((k, k, *vector.shape[1:]))
    for a in along(0, theta_at):
        loadings[u[a], v[a] - n] = vector[a]
    for a in along(phi_at, len(u)):
        f, g = u[a] - n - k, v[a] - n - k
        phi[f, g] = phi[g, f] = vector[a]
    for f in range(k):
        phi[f, f] = 1.0
    return loadings, phi


def residual_part(structure: Structure, vector: np.ndarray) -> np.ndarray:
    """Θ (n, n, ...) from parameters (q, ...)."""
    n, _, u, v, theta_at, phi_at = structure
    theta = np.zeros((n, n, *vector.shape[1:]))
    for a in along(theta_at, phi_at):
        theta[u[a], v[a]] = vector[a]
        theta[v[a], u[a]] += vector[a]
    return theta


def frame_of(loadings: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """B (n, n + 2k)."""
    n, k = loadings.shape
    frame, correlations = np.zeros((n, n + 2 * k)), product(loadings, phi)
    for i in range(n):
        frame[i, i] = 1.0
    middle, last = frame[:, n:], frame[:, n + k :]
    for i in along(0, n):
        for f in along(0, k):
            middle[i, f], last[i, f] = correlations[i, f], loadings[i, f]
    return frame


def framed(frame: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """B'GB."""
    return product(transposed(frame), product(matrix, frame))


def slopes(structure: Structure, in_frame: np.ndarray) -> np.ndarray:
    """½ tr(Σ_a G) (q,), from B'GB."""
    found = np.empty(len(structure.u))
    for a in along(0, len(found)):
        found[a] = in_frame[structure.u[a], structure.v[a]]
    return found


def information(structure: Structure, p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """½ tr(Σ_a P Σ_b Q) (q, q), from B'PB and B'QB."""
    u, v = structure.u, structure.v
    found = np.empty((len(u), len(u)))
    for a in along(0, len(u)):
        for b in along(0, len(u)):
            found[a, b] = pair_trace(p, q, u[a], v[a], u[b], v[b]) / 2
    return found


def second_derivatives(structure: Structure, phi: np.ndarray, in_frame: np.ndarray) -> np.ndarray:
    """½ tr(Σ_ab G) (q, q), from B'GB: the part of a Hessian that comes from Σ's second derivatives."""
    n, k = structure.n, structure.k
    coupling = np.zeros((n + 2 * k, n + 2 * k))  # two loadings meet in φ_fg, and a loading and a φ in 1
    for f in range(k):
        coupling[n + f, n + k + f] = coupling[n + k + f, n + f] = 2.0
        for g in range(k):
            coupling[n + f, n + g] = 2 * phi[f, g]
    return information(structure, in_frame, coupling)


def weighted_information(structure: Structure, frame: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """½ Σ_ij w_ij (Σ_a)_ij (Σ_b)_ij (q, q), for symmetric weights (n, n)."""
    n, _, u, v, _, phi_at = structure
    columns, found, images = transposed(frame), np.empty((len(u), len(u))), np.empty((phi_at, n))
    for a in along(0, phi_at):  # here u = e_i, so the weighted Σ_a is uy' + yu', where y is w_i times v
        for j in along(0, n):
            images[a, j] = weights[u[a], j] * columns[v[a], j]
    images = product(images, frame)
    for a in along(0, phi_at):
        own, image = frame[u[a]].T, images[a].T
        for b in along(0, len(u)):
            found[b, a] = own[u[b]] * image[v[b]] + own[v[b]] * image[u[b]]
    for a in range(phi_at, len(u)):
        half = product(columns[u[a]].reshape(n, 1), columns[v[a]].reshape(1, n))
        weighted = np.empty((n, n))
        for i in along(0, n):
            for j in along(0, n):
                weighted[i, j] = weights[i, j] * (half[i, j] + half.T[i, j])
        column = slopes(structure, framed(frame, weighted))
        for b in along(0, len(u)):
            found[b, a] = column[b]
    return found
