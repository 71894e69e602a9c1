"""A block of samples from a cell's factor population."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.factor.wishart import draw_covariances, rows_with_covariance, scatters
from simstudy.kernels import lanes
from simstudy.studies import _answers, _distributions
from simstudy.studies._populations import needs_rows, population

_VALUES_AT_ONCE = 1 << 18


class Draws:
    """`size` samples. A smaller `size` gives the first samples of a larger one.

    For complete normal data the covariances are drawn first, by Bartlett's decomposition, and rows are made
    to match them. So the covariances are the same whether or not a method asks for rows.

    Attributes:
        ordinal: (n,), true for the ordinal variables. None if there are none.
        complete: False if the cell has missing values.
    """

    def __init__(self, rng: np.random.Generator, cell: Any, size: int) -> None:
        self.cell, self.size, self._rng = cell, size, rng
        self.ordinal = np.ones(cell.n, bool) if cell.items.kind == "ordinal" else None
        self.complete = not cell.missing.options["rate"]
        if not needs_rows(cell):
            self.packs = draw_covariances(rng, population(cell).root, cell.n_obs, size)

    @cached_property
    def packs(self) -> np.ndarray:
        """The `covariances`, 16 to a pack (see `kernels.lanes`)."""
        cell, packs, stop = self.cell, lanes.empty(-(-self.size // lanes.WIDTH), self.cell.n, self.cell.n), 0
        # For continuous values it is quicker to transform the scatter matrices than the rows.
        root = population(cell).root if self.ordinal is None else np.eye(cell.n)
        for rows in self._white() if self.ordinal is None else self.rows():
            pack, lane = np.divmod(np.arange(stop, stop := stop + len(rows)), lanes.WIDTH)
            packs[pack, :, :, lane] = root @ scatters(rows) @ np.ascontiguousarray(root.T / (cell.n_obs - 1))
        packs[-1, :, :, lane[-1] + 1 :] = packs[-1, :, :, lane[-1], None]
        return packs

    @cached_property
    def covariances(self) -> np.ndarray:
        """The sample covariance matrices, (size, n, n), if the samples are `complete`."""
        return lanes.unpack(self.packs, self.size)

    def rows(self) -> Iterator[np.ndarray]:
        """The observations, some replicates at a time: (replicates, N, n), not centred, with NaN for gaps."""
        cell, (for_values, for_gaps), latent = self.cell, deepcopy(self._streams), population(self.cell)
        if not needs_rows(cell):
            for part in self._parts():
                yield rows_with_covariance(for_values, self.covariances[part], cell.n_obs)
            return
        for white in self._white():
            rows = white @ np.ascontiguousarray(latent.root.T)
            if self.ordinal is not None:
                cuts = _answers.thresholds(cell.items, cell.n, cell.true_k)
                rows = _answers.categorised(rows, np.sqrt(latent.covariance.diagonal())[:, None] * cuts)
            yield (
                rows if self.complete else np.where(_answers.gaps(cell.missing, for_gaps, rows), np.nan, rows)
            )

    @cached_property
    def _streams(self) -> list[np.random.Generator]:
        """For the values and for the gaps. Each pass draws from copies, so that all passes agree."""
        return self._rng.spawn(2)

    def _parts(self) -> list[slice]:
        """Runs of replicates whose rows fit the cache: whole packs, unless the samples are large."""
        step = max(1, _VALUES_AT_ONCE // (self.cell.n_obs * self.cell.n))
        if 4 * step >= lanes.WIDTH:
            step = -(-step // lanes.WIDTH) * lanes.WIDTH
        return [slice(start, min(start + step, self.size)) for start in range(0, self.size, step)]

    def _white(self) -> Iterator[np.ndarray]:
        """Rows from the cell's distribution with covariance I, in parts."""
        cell, rng = self.cell, deepcopy(self._streams[0])
        for part in self._parts():
            yield _distributions.standardised(
                cell.distribution, rng, (part.stop - part.start, cell.n_obs, cell.n)
            )

    def __repr__(self) -> str:
        if self.complete:
            return f"Draws(covariances={self.covariances!r})"
        return f"Draws(rows={np.concatenate(list(self.rows()))!r})"
