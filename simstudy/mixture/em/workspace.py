"""The arrays in which the kernels work, since none of them allocates."""

import math
from typing import NamedTuple

import numpy as np

from simstudy.mixture.em.tiles import WIDTH, TiledRows
from simstudy.mixture.structures import MOST_FACTORS

# The rows of `Workspace.classes`: log((2π)^(−p/2) |Σ|^-½), the weight, tr(Γ⁻¹H), and λ'λ.
LOG_CONSTANT, WEIGHT, ALLOWANCE, SQUARED_SKEWNESS = range(4)


class Workspace(NamedTuple):
    """The results of an E-step, and working arrays. S[·] sums over the rows with weights τ.

    Attributes:
        tiles: (T, g, 6 WIDTH), or just one tile for each component if the rows' results are not kept.
        sums: (g, p + 3, p + 1). With x = (y − μ, 1): the lower triangle of S[κxx'] in rows 0 to p, S[ηx] in
            the next, and S[1] and S[η²] in the last.
        counts: (g + 1, g): expected transitions, and in the last row expected (first) labels.
        chances: (g + 1, g): the transition matrix, and in the last row the weights.
        scores: (2, 2): for each entry of ν, the log-likelihood's gradient and about its information.
        classes: (4, g): constants of each component.
        scratch: The scratch tile.
        lanes: (p + 1, WIDTH): x for one tile.
        series: (terms, 2): the coefficients of Student's tail and of its derivative.
        matrices: (g + 2, p, p): room for a matrix for each component, and two more.
        vectors: Room for a vector for each component, and two more.
    """

    tiles: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    chances: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    scratch: np.ndarray
    lanes: np.ndarray
    series: np.ndarray
    matrices: np.ndarray
    vectors: np.ndarray


def workspace(data: TiledRows, g: int, *, keep_rows: bool = True, most_df: float = 100.0) -> Workspace:
    """Allocate for g components. Without `keep_rows` an E-step leaves only its sums, and is quicker."""
    count, p, _ = data.rows.shape
    return Workspace(
        tiles=_aligned(count if keep_rows or data.markov else 1, g, 6 * WIDTH),
        sums=np.zeros((g, p + 3, p + 1)),
        counts=np.zeros((g + 1, g)),
        chances=np.zeros((g + 1, g)),
        scores=np.zeros((2, 2)),
        classes=np.zeros((4, g)),
        scratch=_aligned(5 * WIDTH),
        lanes=_aligned(p + 1, WIDTH, fill=1.0),
        series=np.zeros((80 + int(14 * math.sqrt(p + most_df)), 2)),
        matrices=np.zeros((g + 2, p, p)),
        vectors=np.zeros((g + 2, max(p, g, MOST_FACTORS))),
    )


def _aligned(*shape: int, fill: float = 0.0) -> np.ndarray:
    """An array that begins on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    room = np.full(size + 8, fill) if fill else np.zeros(size + 8)
    skip = -room.ctypes.data % 64 // 8
    return room[skip : skip + size].reshape(shape)


def lane(data: TiledRows, work: Workspace, offset: int) -> np.ndarray:
    """One result of the E-step for every row and component, as an array (N, g)."""
    values = work.tiles[:, :, offset : offset + WIDTH].transpose(0, 2, 1).reshape(-1, len(work.sums))
    return values[data.places] if data.gaps else values[: len(data.places)]
