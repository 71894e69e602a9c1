"""How data and parameters are laid out for the kernels, none of which allocates.

Rows are taken `WIDTH` at a time. A *tile* is a flat array of several lanes of that width, so that
`tile[KAPPA + i]` is κ for the i-th row. Fixed offsets let every loop over i use vector instructions.

The parameters θ are one array (g + 1, p + 3, max(p, g, 2)), padded with zeros. For component j,

    θ[j, LOCATION]     μ
    θ[j, SLANT]        a = Σ^-½ λ, so that A = a'(y − μ)
    θ[j, FACTOR + r]   row r of the lower triangular L with L'L = Σ⁻¹, so that d = |L(y − μ)|²
    θ[j, ROOTS]        numbers whose squares are proportional to row j of the transition matrix

θ[g, ROOTS] gives the weights in the same way, and θ[g, ANGLES] gives ν, whose logarithm moves between its
limits as the angle's sine. No entry is constrained, and a maximum at a limit is an ordinary one in θ.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import leaf
from simstudy.mixture.families import GAMMA, Family

WIDTH = 128
# The lanes of a component's tile: log density, τ, κ = E[U|y], η = ∂ log f/∂A, and ∂ log f/∂ν.
LOG, TAU, KAPPA, ETA, SCORE, SECOND_SCORE = range(0, 6 * WIDTH, WIDTH)
# The lanes of the scratch tile: d, A, and three for passing use.
DISTANCE, SLOPE, FIRST, SECOND, THIRD = range(0, 5 * WIDTH, WIDTH)
LOCATION, SLANT, ROOTS, FACTOR = range(4)
ANGLES = 0


class Problem(NamedTuple):
    """A family and its data, in T tiles.

    Attributes:
        limits: (2, 2): the logarithms of the least and the greatest value of each entry of ν.
        rows: (T, p, WIDTH).
        present: (T, WIDTH): 1, or 0 for padding and for a step of a chain at which nothing was observed.
        opens: (N,): whether each row begins a sequence. Empty if the labels are independent.
    """

    law: int
    skewed: bool
    n_obs: float
    limits: np.ndarray
    rows: np.ndarray
    present: np.ndarray
    opens: np.ndarray


class Work(NamedTuple):
    """The results of an E-step, and its working arrays. S[·] sums over rows with weights τ.

    Attributes:
        tiles: (T, g, 6 WIDTH).
        sums: (g, p + 3, p + 1). With x = (y − μ, 1): the lower triangle of S[κxx'] in rows 0 to p, S[ηx] in
            the next, and S[1] and S[η²] in the last.
        counts: (g + 1, g): expected transitions, and in the last row expected (first) labels.
        chances: (g + 1, g): the transition matrix, and in the last row the weights.
        scores: (2,): the log-likelihood's gradient in ν.
        lanes: (p + 1, WIDTH): x for one tile.
        series: (terms, 2): the coefficients of Student's tail and of its derivative.
        small: Room for a few vectors and a square matrix.
    """

    tiles: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    chances: np.ndarray
    scores: np.ndarray
    scratch: np.ndarray
    lanes: np.ndarray
    series: np.ndarray
    small: np.ndarray


def lay_out(
    family: Family, rows: np.ndarray, opens: np.ndarray | None, nu: tuple[float, ...] | None
) -> Problem:
    """Lay out rows (N, p), in which NaN marks a step without an observation. A given ν is held fixed."""
    n, p = rows.shape
    padded = np.full((-(-n // WIDTH) * WIDTH, p), np.nan)
    padded[:n] = rows
    absent = np.isnan(padded[:, 0])
    padded[absent] = 0.0
    limits = np.log([family.law.limits] * 2)
    if nu:
        limits[: len(nu)] = np.log(nu)[:, None]
    return Problem(
        family.law.code,
        family.skewed,
        float(len(absent) - absent.sum()),
        limits,
        padded.reshape(-1, WIDTH, p).transpose(0, 2, 1).copy(),
        1.0 - absent.reshape(-1, WIDTH),
        np.zeros(0, bool) if opens is None else np.array(opens, bool),
    )


def workspace(problem: Problem, g: int) -> Work:
    count, p, _ = problem.rows.shape
    freedom = p + (math.exp(problem.limits[0, 1]) if problem.law == GAMMA else 0)
    return Work(
        tiles=_aligned(count, g, 6 * WIDTH),
        sums=np.zeros((g, p + 3, p + 1)),
        counts=np.zeros((g + 1, g)),
        chances=np.zeros((g + 1, g)),
        scores=np.zeros(2),
        scratch=_aligned(5 * WIDTH),
        lanes=_aligned(p + 1, WIDTH, fill=1.0),
        series=np.zeros((80 + int(14 * math.sqrt(freedom)), 2)),
        small=np.zeros((p + 4, max(p, g))),
    )


def _aligned(*shape: int, fill: float = 0.0) -> np.ndarray:
    """An array that begins on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    room = np.full(size + 8, fill) if fill else np.zeros(size + 8)
    skip = -room.ctypes.data % 64 // 8
    return room[skip : skip + size].reshape(shape)


def lane(work: Work, offset: int, n: int) -> np.ndarray:
    """One lane of every tile, as an array (n, g)."""
    return work.tiles[:, :, offset : offset + WIDTH].transpose(0, 2, 1).reshape(-1, work.tiles.shape[1])[:n]


def blank_theta(g: int, p: int) -> np.ndarray:
    return np.zeros((g + 1, p + 3, max(p, g, 2)))


@leaf
def nu_at_angle(limits: np.ndarray, angle: float) -> tuple[float, float]:
    """One entry of ν, and its derivative in its angle."""
    half = (limits[1] - limits[0]) / 2
    value = math.exp(limits[0] + half * (1 + math.sin(angle)))
    return value, value * half * math.cos(angle)


def read_nu(problem: Problem, both: np.ndarray) -> list[float]:
    """The two entries of ν that these angles give."""
    return [nu_at_angle.py_func(problem.limits[k], both[k])[0] for k in range(2)]


def angles(problem: Problem, nu: tuple[float, ...]) -> np.ndarray:
    """The two angles that give ν, or the nearest value within its limits."""
    found = np.zeros(2)
    for k, (value, (low, high)) in enumerate(zip(nu, problem.limits.tolist(), strict=False)):
        if high > low:
            found[k] = math.asin(min(max(2 * (math.log(value) - low) / (high - low) - 1, -1), 1))
    return found
