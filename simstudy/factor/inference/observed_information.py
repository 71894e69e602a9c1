"""The observed information and the rows' scores of full-information ML.

The rows are extended by the constant 1, so that their means are part of Σ. With K_t the padded inverse of the
part of Σ that row t has, and r_t = K_t x_t, the row's score for parameter a is ½ tr(Σ_a (r_t r_t' − K_t)).
Gaps that depend on other values make the expected information wrong (Kenward and Molenberghs 1998).
"""

from dataclasses import replace

import numpy as np

from simstudy.factor.inference.fitted import Group, with_constant
from simstudy.factor.inference.jacobian import Jacobian
from simstudy.kernels import lanes
from simstudy.kernels.jit import leaf, leaf_kernel
from simstudy.kernels.lanes import WIDTH, total, view
from simstudy.moments import Patterns

BLOCK_VALUES = 300_000  # of the patterns' K at once, so that they stay in the cache


def observed_information(group: Group) -> tuple[np.ndarray, np.ndarray]:
    """The information (q, q) and the scores (N, q). Means that the model leaves free are profiled out."""
    assert group.full is not None
    last, jacobian = group.full.expectation, group.jacobian
    rows, by_entries = last.patterns.values, replace(jacobian, chain=None)
    if group.has_means:
        information, scores = _of_products(rows, group.implied, by_entries)
    else:
        implied, e = with_constant(group.implied, np.zeros(len(group.implied))), len(jacobian.u)
        information, scores = _of_products(rows - last.centre, implied, _with_free_means(by_entries))
        on_means = np.linalg.solve(information[e:, e:], information[e:, :e])
        information = information[:e, :e] - information[:e, e:] @ on_means
        scores = scores[:, :e] - scores[:, e:] @ on_means
    return jacobian.by_parameters(jacobian.by_parameters(information).T), jacobian.by_parameters(scores)


def _with_free_means(jacobian: Jacobian) -> Jacobian:
    """Add the constant as variable n, and then the n means as further entries, each at zero."""
    n, m = jacobian.frame.shape
    place = np.arange(m) + (np.arange(m) >= n)
    frame, coupling = np.zeros((n + 1, m + 1)), np.zeros((m + 1, m + 1))
    frame[:n, place], frame[n, n], coupling[n, n] = jacobian.frame, 1.0, 2.0
    if jacobian.coupling is not None:
        coupling[place[:, None], place] = jacobian.coupling
    u, v = np.append(place[jacobian.u], np.arange(n)), np.append(place[jacobian.v], np.full(n, n))
    return Jacobian(frame, u, v, None, coupling)


def _of_products(rows: np.ndarray, implied: np.ndarray, jacobian: Jacobian) -> tuple[np.ndarray, np.ndarray]:
    """The information and the scores, for rows (N, n) and the mean products `implied` (n + 1, n + 1)."""
    patterns = Patterns(np.column_stack([rows, np.ones(len(rows))]))
    expectation = patterns.expect(np.zeros(len(implied)), implied)
    frame, u, v, residuals = jacobian.frame, jacobian.u, jacobian.v, expectation.residuals
    size, starts = frame.shape[1], np.append(0, patterns.counts.cumsum())
    in_frame, scores = residuals[patterns.order] @ frame, np.empty((len(rows), len(u)))
    lower, space = np.zeros((len(u), len(u))), lanes.empty(2, size, size)
    step = WIDTH * max(1, BLOCK_VALUES // (WIDTH * size**2))
    for first in range(0, len(patterns.gaps), step):
        precisions = expectation.precisions(slice(first, first + step), frame)
        _add_patterns(precisions, starts[first:], in_frame, u, v, space, scores, lower)
    slope = frame.T @ (expectation.total_precision - residuals.T @ residuals) @ frame
    information = lower + np.tril(lower, -1).T + jacobian.second_derivatives(slope)
    return information, scores[np.argsort(patterns.order)]


@leaf_kernel
def _add_patterns(
    precisions: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    space: np.ndarray,
    scores: np.ndarray,
    lower: np.ndarray,
) -> None:
    """Set the `scores` of some patterns' rows, and add ½ tr(Σ_a K Σ_b Q) to `lower`, where Q = 2rr' − K.

    Everything is in the frame. Pattern p has K = `precisions[p]`, and its r_t are the `rows` from
    `starts[p]` to `starts[p + 1]`.
    """
    for p in range(len(precisions)):
        for t in range(starts[p], starts[p + 1]):
            for a in range(len(u)):
                scores[t, a] = rows[t, u[a]] * rows[t, v[a]] - precisions[p, u[a], v[a]]
    k, q = view(space[0]), view(space[1])
    for first in range(0, len(precisions), WIDTH):
        _pack(precisions[first : first + WIDTH], starts[first:], rows, space)
        for a in range(len(u)):
            i, j = u[a], v[a]
            for b in range(a + 1):
                x, y = u[b], v[b]
                trace = k[i, x] * q[j, y] + k[i, y] * q[j, x] + k[j, x] * q[i, y] + k[j, y] * q[i, x]
                lower[a, b] += total(trace) / 2


@leaf
def _pack(precisions: np.ndarray, starts: np.ndarray, rows: np.ndarray, space: np.ndarray) -> None:
    """Give each of up to 16 patterns a lane of `space`: its K, and its rows' sum of Q."""
    size = rows.shape[1]
    k, q = view(space[0]), view(space[1])
    for i in range(size):
        for j in range(size):
            k[i, j] = q[i, j] = 0.0
        for p in range(len(precisions)):
            count = starts[p + 1] - starts[p]
            for j in range(size):
                space[0, i, j, p], space[1, i, j, p] = precisions[p, i, j], -count * precisions[p, i, j]
            for t in range(starts[p], starts[p + 1]):
                for j in range(size):
                    space[1, i, j, p] += 2 * rows[t, i] * rows[t, j]
