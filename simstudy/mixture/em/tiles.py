"""How the rows are laid out for the kernels.

Rows are taken `WIDTH` at a time. A *tile* is a flat array of several *lanes* of that width, so that
`tile[KAPPA + i]` is κ for the i-th row. Fixed offsets let every loop over i use vector instructions.
"""

from typing import NamedTuple

import numpy as np

WIDTH = 128
# The lanes of a component's tile: log density, τ, κ = E[U|y], η = ∂ log f/∂A, and ∂ log f/∂ν.
LOG, TAU, KAPPA, ETA, SCORE, SECOND_SCORE = range(0, 6 * WIDTH, WIDTH)
# The lanes of the scratch tile: d, A, and three for passing use.
DISTANCE, SLOPE, FIRST, SECOND, THIRD = range(0, 5 * WIDTH, WIDTH)


class Gaps(NamedTuple):
    """Which values are missing. All the rows of a tile lack the same number of them, at most m.

    Attributes:
        counts: (T,): that number.
        columns: (T, WIDTH, m): the columns that each row lacks, in rising order.
        firsts: (T, WIDTH): the first row of the tile that lacks the same columns.
        laws: (WIDTH, m + 2, m + 1): room for the law of those rows' missing values; see `gaps.py`.
        blocks: (2, m, m): room for a matrix and its factor.
    """

    counts: np.ndarray
    columns: np.ndarray
    firsts: np.ndarray
    laws: np.ndarray
    blocks: np.ndarray


class TiledRows(NamedTuple):
    """N rows of p variables, in T tiles.

    Attributes:
        n_obs: How many of the rows hold a value.
        rows: (T, p, WIDTH), with 0 for a missing value.
        present: (T, WIDTH): 1, or 0 for padding and for a step of a chain at which nothing was observed.
        places: (N,): where each row lies, counting through the tiles.
        opens: (N,): whether each row begins a sequence. Empty if the labels are independent.
        rounding: (p,): the diagonal of H, the variance allowed for the rounding of each column.
        gaps: None if no row is incomplete.
    """

    n_obs: float
    rows: np.ndarray
    present: np.ndarray
    places: np.ndarray
    opens: np.ndarray
    rounding: np.ndarray
    gaps: Gaps | None

    @property
    def p(self) -> int:
        return len(self.rounding)

    @property
    def markov(self) -> bool:
        return len(self.opens) > 0

    def columns(self) -> np.ndarray:
        """The values as (p, T·WIDTH), padding included."""
        return self.rows.transpose(1, 0, 2).reshape(self.p, -1)


def tile_rows(
    rows: np.ndarray, opens: np.ndarray | None = None, rounding: np.ndarray | None = None
) -> TiledRows:
    """Lay out rows (N, p), in which NaN marks a missing value."""
    n, p = rows.shape
    missing = np.isnan(rows)
    observed, places, gaps = np.ones(n, bool), np.arange(n), None
    if missing.any():
        observed = ~missing.all(axis=1)
        rows, missing = np.where(missing, 0.0, rows), missing & observed[:, None]
        if missing.any():
            places, gaps = _group_by_gaps(missing)
    size = (places.max() // WIDTH + 1) * WIDTH
    padded, present = np.zeros((size, p)), np.zeros(size)
    where = places if gaps else slice(n)
    padded[where], present[where] = rows, observed
    return TiledRows(
        n_obs=float(observed.sum()),
        rows=padded.reshape(-1, WIDTH, p).transpose(0, 2, 1).copy(),
        present=present.reshape(-1, WIDTH),
        places=places,
        opens=np.zeros(0, bool) if opens is None else np.array(opens, bool),
        rounding=np.zeros(p) if rounding is None else np.array(rounding, float),
        gaps=gaps,
    )


def _group_by_gaps(missing: np.ndarray) -> tuple[np.ndarray, Gaps]:
    """Give each count of missing values tiles of its own, in which rows with the same gaps are adjacent."""
    counts = missing.sum(axis=1)
    order = np.lexsort((*np.packbits(missing, axis=1).T, counts))
    places, sources = np.empty(len(missing), np.intp), np.zeros(0, np.intp)
    for count in np.unique(counts):
        group = order[counts[order] == count]
        places[group] = len(sources) + np.arange(len(group))
        sources = np.append(sources, np.pad(group, (0, -len(group) % WIDTH), "edge"))
    most = int(counts.max())
    columns = np.argsort(~missing[sources], axis=1, kind="stable")[:, :most].reshape(-1, WIDTH, most)
    changes = np.diff(columns, axis=1, prepend=-1).any(axis=2)
    firsts = np.maximum.accumulate(changes * np.arange(WIDTH), axis=1)
    laws, blocks = np.zeros((WIDTH, most + 2, most + 1)), np.zeros((2, most, most))
    return places, Gaps(counts[sources[::WIDTH]], np.ascontiguousarray(columns), firsts, laws, blocks)
