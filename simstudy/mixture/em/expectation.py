"""The E-step that all families share: the log-likelihood, the posterior τ, and the sums S[·] of `Work`."""

import math

import numpy as np

from simstudy.kernels.jit import leaf, summing
from simstudy.kernels.linalg import dot
from simstudy.kernels.special import exp, log
from simstudy.mixture.em import densities
from simstudy.mixture.em.chain import filter_forward, smooth_backward
from simstudy.mixture.em.layout import (
    ANGLES,
    DISTANCE,
    ETA,
    FACTOR,
    FIRST,
    KAPPA,
    LOCATION,
    LOG,
    ROOTS,
    SCORE,
    SECOND,
    SECOND_SCORE,
    SLANT,
    SLOPE,
    TAU,
    THIRD,
    WIDTH,
    Problem,
    Work,
    nu_at_angle,
)
from simstudy.mixture.families import BETA, CONSTANT, GAMMA

LEAST_CHANCE = 1e-150  # stands in for a probability of zero, so that no sequence is impossible


@leaf
def clear(array: np.ndarray) -> None:
    entries = array.flat
    for i in range(array.size):
        entries[i] = 0.0


@leaf
def _centre(rows: np.ndarray, component: np.ndarray, lanes: np.ndarray) -> None:
    for r in range(len(rows)):
        location = component[LOCATION, r]
        for i in range(WIDTH):
            lanes[r, i] = rows[r, i] - location


@leaf
def _project(lanes: np.ndarray, component: np.ndarray, scratch: np.ndarray) -> None:
    """d = |L(y − μ)|² and A = a'(y − μ)."""
    for i in range(WIDTH):
        scratch[DISTANCE + i] = scratch[SLOPE + i] = 0.0
    for r in range(len(lanes) - 1):
        slant, diagonal = component[SLANT, r], component[FACTOR + r, r]
        for i in range(WIDTH):
            scratch[SLOPE + i] += slant * lanes[r, i]
            scratch[FIRST + i] = diagonal * lanes[r, i]
        for c in range(0, r - 3, 4):  # four columns at a time spare most of the loads and stores
            row = component[FACTOR + r]
            w, x, y, z = row[c], row[c + 1], row[c + 2], row[c + 3]
            for i in range(WIDTH):
                part = w * lanes[c, i] + x * lanes[c + 1, i] + y * lanes[c + 2, i] + z * lanes[c + 3, i]
                scratch[FIRST + i] += part
        for c in range(r - r % 4, r):
            entry = component[FACTOR + r, c]
            for i in range(WIDTH):
                scratch[FIRST + i] += entry * lanes[c, i]
        for i in range(WIDTH):
            scratch[DISTANCE + i] += scratch[FIRST + i] * scratch[FIRST + i]


@summing
def _weigh(tile: np.ndarray, weights: np.ndarray, present: np.ndarray, scratch: np.ndarray) -> float:
    """Bayes' rule for one tile of every component. Returns those rows' log-likelihood."""
    for i in range(WIDTH):
        scratch[FIRST + i], scratch[SECOND + i] = -math.inf, 0.0
    for j in range(len(tile)):
        for i in range(WIDTH):
            value = tile[j, LOG + i] = tile[j, LOG + i] * present[i]
            scratch[FIRST + i] = value if value > scratch[FIRST + i] else scratch[FIRST + i]
    for j in range(len(tile)):
        weight = weights[j]
        for i in range(WIDTH):
            value = tile[j, TAU + i] = weight * exp(tile[j, LOG + i] - scratch[FIRST + i])
            scratch[SECOND + i] += value
    loglik = 0.0
    for i in range(WIDTH):
        loglik += scratch[FIRST + i] + log(scratch[SECOND + i])
        scratch[SECOND + i] = 1 / scratch[SECOND + i]
    for j in range(len(tile)):
        for i in range(WIDTH):
            tile[j, TAU + i] *= scratch[SECOND + i]
    return loglik


@summing
def _add_products(scratch: np.ndarray, lanes: np.ndarray, count: int, out: np.ndarray) -> None:
    """Add to `out` the inner products of the lane THIRD with the first `count` lanes, four at a time."""
    for c in range(0, count - 3, 4):
        w = x = y = z = 0.0
        for i in range(WIDTH):
            value = scratch[THIRD + i]
            w, x = w + value * lanes[c, i], x + value * lanes[c + 1, i]
            y, z = y + value * lanes[c + 2, i], z + value * lanes[c + 3, i]
        out[c], out[c + 1], out[c + 2], out[c + 3] = (
            out[c] + w,
            out[c + 1] + x,
            out[c + 2] + y,
            out[c + 3] + z,
        )
    for c in range(count - count % 4, count):
        w = 0.0
        for i in range(WIDTH):
            w += scratch[THIRD + i] * lanes[c, i]
        out[c] += w


@summing
def _accumulate(
    tile: np.ndarray,
    present: np.ndarray,
    lanes: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add one tile of one component to the sums."""
    p = len(lanes) - 1
    size = squares = score = second_score = 0.0
    for i in range(WIDTH):
        tau = tile[TAU + i] * present[i]
        scratch[FIRST + i], scratch[SECOND + i] = tau * tile[KAPPA + i], tau * tile[ETA + i]
        size, squares = size + tau, squares + tau * tile[ETA + i] * tile[ETA + i]
        score, second_score = score + tau * tile[SCORE + i], second_score + tau * tile[SECOND_SCORE + i]
    sums[p + 2, 0] += size
    sums[p + 2, 1] += squares
    scores[0] += score
    scores[1] += second_score
    for r in range(p + 1):
        total = 0.0
        for i in range(WIDTH):
            total += scratch[SECOND + i] * lanes[r, i]
            scratch[THIRD + i] = scratch[FIRST + i] * lanes[r, i]
        sums[p + 1, r] += total
        _add_products(scratch, lanes, r + 1, sums[r])


@leaf
def _read_chances(theta: np.ndarray, chances: np.ndarray) -> None:
    g = chances.shape[1]
    for j in range(g + 1):
        roots = theta[j, ROOTS]
        for k in range(g):
            chances[j, k] = roots[k] * roots[k] / dot(roots, roots, g) + LEAST_CHANCE


@leaf
def _log_constant(component: np.ndarray, p: int) -> float:
    """log((2π)^(−p/2) |Σ|^-½), or NaN if L's diagonal is negative."""
    total = -p / 2 * math.log(2 * math.pi)
    for r in range(p):
        total += math.log(component[FACTOR + r, r])
    return total


@leaf
def expect(problem: Problem, theta: np.ndarray, work: Work) -> float:
    """Fill `work` for the parameters θ, and return their log-likelihood; NaN if θ is no mixture."""
    law, skewed, _, limits, rows, present, opens = problem
    tiles, sums, counts, chances, scores, scratch, lanes, series, small = work
    g, p, markov = len(sums), rows.shape[1], len(opens) > 0
    nu = nu_at_angle(limits[0], theta[g, ANGLES, 0])[0]
    second_nu = nu_at_angle(limits[1], theta[g, ANGLES, 1])[0]
    prepared = densities.prepare_gamma(nu, p, series) if law == GAMMA else (0, 0.0, 0.0, 0.0)
    _read_chances(theta, chances)
    bases, weights, loglik = small[0], small[1], 0.0
    for j in range(g):
        bases[j], weights[j] = _log_constant(theta[j], p), 1 / g if markov else chances[g, j]
        if not math.isfinite(bases[j]):
            return math.nan
    for t in range(len(rows)):
        for j in range(g):
            _centre(rows[t], theta[j], lanes)
            _project(lanes, theta[j], scratch)
            if law == CONSTANT:
                densities.constant(skewed, bases[j], scratch, tiles[t, j])
            elif law == GAMMA:
                densities.gamma(skewed, nu, p, prepared, series, bases[j], scratch, tiles[t, j])
            elif law == BETA:
                densities.beta(nu, p, bases[j], scratch, tiles[t, j])
            else:
                densities.two_point(nu, second_nu, p, bases[j], scratch, tiles[t, j])
        loglik += _weigh(tiles[t], weights, present[t], scratch)
    clear(sums)
    clear(counts)
    scores[0] = scores[1] = 0.0
    if markov:
        loglik += filter_forward(opens, chances, tiles, small)
        smooth_backward(opens, chances, tiles, counts, small)
    for t in range(len(rows)):
        for j in range(g):
            _centre(rows[t], theta[j], lanes)
            _accumulate(tiles[t, j], present[t], lanes, scratch, sums[j], scores)
    for j in range(0 if markov else g):
        counts[g, j] = sums[j, p + 2, 0]
    return loglik
