"""The implied matrix Σ and its derivatives, in the form that the minimiser takes.

Each group is taken by itself. Means enter as paths from a constant of variance 1, which is a further observed
variable (McDonald, 1978). The likelihood of that augmented matrix is that of the means and covariances.

With B = (I − A)⁻¹ and C = BSB', the *frame* is the observed rows of [B, C]. Each derivative of Σ is uv' + vu'
for two of its columns:

    entry                u                v
    path from j to i     column i of B    column j of C
    s_ij                 column i of B    column j of B
    s_ii / 2             column i of B    column i of B

So ½ tr(Σ_a G) is one entry of the frame's product with G, and no matrix has a row for each covariance. Only
the *sources*, the nodes that paths leave, need their column of C. A *term* is an entry's dependence on one
parameter.

This file runs as Python and also as machine code: see `algebra.Compilable`.
"""

from typing import NamedTuple

import numpy as np

from simstudy.factor.estimation.algebra import along, product, transposed
from simstudy.sem.layout import Layout


class State(NamedTuple):
    """One group's model at one θ."""

    fitted: np.ndarray  # Σ, (p, p)
    frame: np.ndarray  # its transpose, (m + r, p)
    residuals: np.ndarray  # S, (m, m)
    into_sources: np.ndarray  # the sources' rows of B, (r, m)


def entries_at(layout: Layout, parameters: np.ndarray) -> np.ndarray:
    """The entries (G, m + r, m) at θ: half of S, and below it the sources' rows of A'."""
    entries = layout.fixed.copy()
    flat = entries.ravel()
    for a in along(0, len(parameters)):
        term = layout.firsts[a]
        flat[layout.place[term]] += layout.weight[term] * parameters[a]
    for term in layout.others:
        flat[layout.place[term]] += layout.weight[term] * parameters[layout.parameter[term]]
    return entries


def state_at(layout: Layout, entries: np.ndarray, centre: np.ndarray) -> State:
    """Σ and its frame, from a group's `entries_at`. With means, the variables are measured from `centre`."""
    p, sources, m = layout.p, layout.sources, entries.shape[1]
    residuals, half = np.empty((m, m)), entries[:m]
    for i in along(0, m):
        for j in along(0, m):
            residuals[i, j] = half[i, j] + half.T[i, j]

    from_sources = total_effects(entries[m:], sources)
    frame, into_sources = np.zeros((len(entries), p)), np.zeros((len(sources), m))
    for i in range(p):
        frame[i, i] = 1.0
    for k in range(len(sources)):
        into_sources[k, sources[k]] = 1.0
        for i in along(0, p):
            frame[sources[k], i] += from_sources[k, i]
        for other in along(0, len(sources)):
            into_sources[other, sources[k]] += from_sources[k, sources[other]]
    if layout.has_means:
        for i in along(0, p):
            frame[p - 1, i] -= centre[i]
    spread = product(residuals, frame[:m])
    of_sources, lower = product(into_sources, spread), frame[m:]
    for k in along(0, len(sources)):
        for i in along(0, p):
            lower[k, i] = of_sources[k, i]
    return State(product(transposed(frame[:m]), spread), frame, residuals, into_sources)


def total_effects(paths: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Turn each source's row of direct effects (r, m) into its total effects, in place.

    Each round of this Gauss-Jordan elimination adds the routes through one more source.
    """
    for k in range(len(sources)):
        node = sources[k]
        loop = 1 / (1 - paths[k, node])
        for i in along(0, paths.shape[1]):
            paths[k, i] *= loop
        for other in range(len(sources)):
            reach = paths[other, node]
            if other != k and reach != 0:
                for i in along(0, paths.shape[1]):
                    paths[other, i] += reach * paths[k, i]
    return paths


def framed(frame: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The products x'Gy (m + r, m + r) of a matrix G with any two columns of the frame."""
    return product(product(frame, matrix), transposed(frame))


def slopes(in_frame: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """½ tr(Σ_a G) for each term (t,), from the `framed` G."""
    found = np.empty(len(u))
    for a in along(0, len(found)):
        found[a] = in_frame[u[a], v[a]]
    return found


def by_term(in_frame: np.ndarray, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A `framed` matrix's columns (m + r, t) for each term's u, and those for its v."""
    at_u, at_v = np.empty((len(in_frame), len(u))), np.empty((len(in_frame), len(u)))
    for i in along(0, len(in_frame)):
        for b in along(0, len(u)):
            at_u[i, b], at_v[i, b] = in_frame[i, u[b]], in_frame[i, v[b]]
    return at_u, at_v


def add_traces(
    total: np.ndarray, first: np.ndarray, second: np.ndarray, u: np.ndarray, v: np.ndarray
) -> None:
    """Add ½ tr(Σ_a P Σ_b Q) for each two terms to `total` (t, t), from the `framed` P and Q."""
    p_u, p_v = by_term(first, u, v)
    q_u, q_v = (p_u, p_v) if second is first else by_term(second, u, v)
    for a in along(0, len(total)):
        i, j = u[a], v[a]
        for b in along(0, len(total)):
            total[a, b] += (
                p_u[i, b] * q_v[j, b] + p_v[i, b] * q_u[j, b] + p_u[j, b] * q_v[i, b] + p_v[j, b] * q_u[i, b]
            ) / 2


def coupling(state: State) -> np.ndarray:
    """The Q for which `add_traces` of the `framed` G gives ½ tr(Σ_ab G), from Σ's second derivatives."""
    rows = state.into_sources
    r, m = rows.shape
    found, among_sources = np.zeros((m + r, m + r)), product(product(rows, state.residuals), transposed(rows))
    below, beside, corner = found[m:], found.T[m:], found[m:, m:]
    for k in along(0, r):
        for i in along(0, m):
            below[k, i] = beside[k, i] = 2 * rows[k, i]
        for other in along(0, r):
            corner[k, other] = 2 * among_sources[k, other]
    return found


def add_weighted_products(
    total: np.ndarray, frame: np.ndarray, weights: np.ndarray, u: np.ndarray, v: np.ndarray, simple: int
) -> None:
    """Add ½ Σ_ij w_ij (Σ_a)_ij (Σ_b)_ij for each two terms to `total` (t, t), for symmetric w (p, p)."""
    p, columns = len(weights), transposed(frame)
    images = np.empty((simple, p))
    for a in along(0, simple):  # here u = e_i, so the weighted Σ_a is uy' + yu' with y = w_i ∘ v
        for j in along(0, p):
            images[a, j] = weights[u[a], j] * frame[v[a], j]
    images = product(images, columns)
    for a in along(0, simple):
        own, image = columns[u[a]].T, images[a].T
        for b in along(0, len(u)):
            total[b, a] += own[u[b]] * image[v[b]] + own[v[b]] * image[u[b]]
    for a in range(simple, len(u)):
        half, weighted = product(frame[u[a]].reshape(p, 1), frame[v[a]].reshape(1, p)), np.empty((p, p))
        for i in along(0, p):
            for j in along(0, p):
                weighted[i, j] = weights[i, j] * (half[i, j] + half.T[i, j])
        column = slopes(framed(frame, weighted), u, v)
        for b in along(0, len(u)):
            total[b, a] += column[b]


def by_parameter(layout: Layout, of_terms: np.ndarray) -> np.ndarray:
    """Sum the rows of a matrix (t, c) by the chain rule, to a row for each parameter (q, c)."""
    found = np.empty((len(layout.firsts), of_terms.shape[1]))
    for a in along(0, len(found)):
        term = layout.firsts[a]
        for j in along(0, found.shape[1]):
            found[a, j] = of_terms[term, j]
            found.T[j, a] *= layout.weight[term]
    for term in layout.others:
        for j in along(0, found.shape[1]):
            found[layout.parameter[term], j] += layout.weight[term] * of_terms[term, j]
    return found
