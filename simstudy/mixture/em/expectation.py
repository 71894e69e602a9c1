"""The E-step that all families share: the log-likelihood, the posterior τ, and the sums of `Workspace`.

A value that was rounded stands for an interval. Adding tr(Γ⁻¹H) to each squared distance d, where H is the
variance of the rounding error, bounds the log of the interval's mean density from below (by Jensen's
inequality).

numba compiles nothing that is guarded by an argument being other than None. So `gaps`, and `rare_parts` for
the chain and the slash and contaminated laws, spare most users the wait for code that they do not need.
"""

import math

import numpy as np

from simstudy.kernels.jit import leaf, summing
from simstudy.kernels.linalg import dot
from simstudy.kernels.special import exp, log
from simstudy.mixture.em import densities
from simstudy.mixture.em.chain import filter_forward, smooth_backward
from simstudy.mixture.em.gaps import add_hidden_terms, correct_densities, fill, set_precision, shrink_slopes
from simstudy.mixture.em.parameters import (
    ANGLES,
    LOCATION,
    ROOTS,
    SLANT,
    WHITENER,
    Specification,
    nu_at_angle,
)
from simstudy.mixture.em.tiles import (
    DISTANCE,
    ETA,
    FIRST,
    KAPPA,
    LOG,
    SCORE,
    SECOND,
    SLOPE,
    TAU,
    THIRD,
    WIDTH,
    Gaps,
    TiledRows,
)
from simstudy.mixture.em.workspace import ALLOWANCE, LOG_CONSTANT, SQUARED_SKEWNESS, WEIGHT, Workspace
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
def _project(lanes: np.ndarray, component: np.ndarray, allowance: float, scratch: np.ndarray) -> None:
    """d = |L(y − μ)|² plus the allowance for rounding, and A = a'(y − μ)."""
    for i in range(WIDTH):
        scratch[DISTANCE + i], scratch[SLOPE + i] = allowance, 0.0
    for r in range(len(lanes) - 1):
        slant, diagonal = component[SLANT, r], component[WHITENER + r, r]
        for i in range(WIDTH):
            scratch[SLOPE + i] += slant * lanes[r, i]
            scratch[FIRST + i] = diagonal * lanes[r, i]
        for c in range(0, r - 3, 4):  # four columns at a time spare most of the loads and stores
            row = component[WHITENER + r]
            w, x, y, z = row[c], row[c + 1], row[c + 2], row[c + 3]
            if w == 0 and x == 0 and y == 0 and z == 0:
                continue
            for i in range(WIDTH):
                part = w * lanes[c, i] + x * lanes[c + 1, i] + y * lanes[c + 2, i] + z * lanes[c + 3, i]
                scratch[FIRST + i] += part
        for c in range(r - r % 4, r):
            entry = component[WHITENER + r, c]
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
def _add_products(scratch: np.ndarray, lanes: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Add to `out` the inner products of the lane THIRD with a range of lanes, four at a time."""
    for c in range(start, stop - 3, 4):
        w = x = y = z = 0.0
        for i in range(WIDTH):
            value = scratch[THIRD + i]
            w, x = w + value * lanes[c, i], x + value * lanes[c + 1, i]
            y, z = y + value * lanes[c + 2, i], z + value * lanes[c + 3, i]
        out[c] += w
        out[c + 1] += x
        out[c + 2] += y
        out[c + 3] += z
    for c in range(stop - (stop - start) % 4, stop):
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
    diagonal: bool,
) -> None:
    """Add one tile of one component to the sums. If `diagonal`, no product of two variables is needed."""
    p = len(lanes) - 1
    size = squares = 0.0
    for i in range(WIDTH):
        tau, eta = tile[TAU + i] * present[i], tile[ETA + i]
        scratch[FIRST + i], scratch[SECOND + i] = tau * tile[KAPPA + i], tau * eta
        size, squares = size + tau, squares + tau * eta * eta
    sums[p + 2, 0] += size
    sums[p + 2, 1] += squares
    for r in range(p + 1):
        total = 0.0
        for i in range(WIDTH):
            total += scratch[SECOND + i] * lanes[r, i]
            scratch[THIRD + i] = scratch[FIRST + i] * lanes[r, i]
        sums[p + 1, r] += total
        _add_products(scratch, lanes, r if diagonal and r < p else 0, r + 1, sums[r])


@summing
def _add_scores(tile: np.ndarray, present: np.ndarray, k: int, nu: float, scores: np.ndarray) -> None:
    """Add one tile to the gradient in the logarithm of entry k of ν, and to its information.

    A row's information is its squared score s² (Berndt, Hall, Hall and Hausman, 1974), but at most 2|s|,
    since the curvature at an outlier is only about |s|.
    """
    gradient = information = 0.0
    values = tile[SCORE + k * WIDTH :]
    for i in range(WIDTH):
        tau, score = tile[TAU + i] * present[i], nu * values[i]
        size = abs(score)
        gradient += tau * score
        information += tau * size * (size if size < 2.0 else 2.0)
    scores[k, 0] += gradient
    scores[k, 1] += information


@leaf
def solve_transposed(component: np.ndarray, x: np.ndarray, out: np.ndarray, p: int) -> None:
    """out = L'⁻¹x."""
    for c in range(p - 1, -1, -1):
        rest = x[c]
        for r in range(c + 1, p):
            rest -= component[WHITENER + r, c] * out[r]
        out[c] = rest / component[WHITENER + c, c]


@leaf
def _read_parameters(
    theta: np.ndarray, rounding: np.ndarray, chances: np.ndarray, classes: np.ndarray, spare: np.ndarray
) -> bool:
    """Fill `chances` and `classes`. Returns whether every L has a positive diagonal, as it must."""
    g, p, valid = len(theta) - 1, len(rounding), True
    for j in range(g + 1):
        roots = theta[j, ROOTS]
        for k in range(g):
            chances[j, k] = roots[k] * roots[k] / dot(roots, roots, g) + LEAST_CHANCE
    for j in range(g):
        component, log_constant, allowance = theta[j], -p / 2 * math.log(2 * math.pi), 0.0
        for c in range(p):
            log_constant += math.log(component[WHITENER + c, c])
            for r in range(SLANT, WHITENER + p):
                allowance += rounding[c] * component[r, c] * component[r, c]
        solve_transposed(component, component[SLANT], spare, p)
        classes[LOG_CONSTANT, j], classes[WEIGHT, j] = log_constant, chances[g, j]
        classes[ALLOWANCE, j], classes[SQUARED_SKEWNESS, j] = allowance, dot(spare, spare, p)
        valid &= math.isfinite(log_constant)
    return valid


@leaf
def expect(
    data: TiledRows,
    model: Specification,
    theta: np.ndarray,
    work: Workspace,
    gaps: Gaps | None,
    rare_parts: bool | None,
) -> float:
    """Fill `work` for the parameters θ, and return their log-likelihood; NaN if θ is no mixture."""
    tiles, sums, counts, chances, scores, classes, scratch, lanes, series, precisions, vectors = work
    law, skewed, rows, present = model.law, model.skewed, data.rows, data.present
    g, p, markov = len(sums), rows.shape[1], len(data.opens) > 0
    if not _read_parameters(theta, data.rounding, chances, classes, vectors[0]):
        return math.nan
    nu = nu_at_angle(model.limits, 0, theta[g, ANGLES, 0])[0]
    second_nu = nu_at_angle(model.limits, 1, theta[g, ANGLES, 1])[0]
    for j in range(g):
        if markov:
            classes[WEIGHT, j] = 1 / g
        if gaps is not None:
            set_precision(theta[j], precisions[j])
    clear(sums)
    clear(counts)
    clear(scores)
    loglik, prepared, prepared_for = 0.0, (0, 0.0, 0.0, 0.0), 0
    # Independent rows are summed while their tile is at hand. A chain must first be smoothed as a whole.
    for batch in range(1 if markov else len(rows)):
        tile_numbers = range(0, len(rows)) if markov else range(batch, batch + 1)
        for t in tile_numbers:
            observed, results = p, tiles[t % len(tiles)]
            if gaps is not None:
                observed -= gaps.counts[t]
            if law == GAMMA and observed != prepared_for:
                prepared, prepared_for = densities.prepare_gamma(nu, observed, series), observed
            for j in range(g):
                component, tile, base = theta[j], results[j], classes[LOG_CONSTANT, j]
                _centre(rows[t], component, lanes)
                if gaps is not None and observed < p:
                    fill(gaps, t, precisions[j], component, lanes)
                _project(lanes, component, classes[ALLOWANCE, j], scratch)
                if gaps is not None and observed < p:
                    shrink_slopes(gaps, t, scratch)
                if law == CONSTANT:
                    densities.constant(skewed, base, scratch, tile)
                elif law == GAMMA:
                    densities.gamma(skewed, nu, observed, prepared, series, base, scratch, tile)
                elif rare_parts is not None:
                    if law == BETA:
                        densities.beta(nu, observed, base, scratch, tile)
                    else:
                        densities.two_point(nu, second_nu, observed, base, scratch, tile)
                if gaps is not None and observed < p:
                    correct_densities(gaps, t, tile)
            loglik += _weigh(results, classes[WEIGHT], present[t], scratch)
        if rare_parts is not None and markov:
            loglik += filter_forward(data.opens, data.places, chances, tiles, vectors)
            smooth_backward(data.opens, data.places, chances, tiles, counts, vectors)
        for t in tile_numbers:
            for j in range(g):
                component, tile, weights = theta[j], tiles[t % len(tiles), j], present[t]
                _centre(rows[t], component, lanes)
                if gaps is not None and gaps.counts[t]:
                    fill(gaps, t, precisions[j], component, lanes)
                    add_hidden_terms(gaps, t, skewed, component, weights, lanes, tile, sums[j])
                _accumulate(tile, weights, lanes, scratch, sums[j], model.diagonal and not skewed)
                for k in range(model.n_nu):
                    _add_scores(tile, weights, k, second_nu if k else nu, scores)
    if not markov:
        for j in range(g):
            counts[g, j] = sums[j, p + 2, 0]
    return loglik
