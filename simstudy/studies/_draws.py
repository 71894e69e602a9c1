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
        return lanes.pack(np.concatenate([scatters(rows) for rows in self.rows()]) / (self.cell.n_obs - 1))

    @cached_property
    def covariances(self) -> np.ndarray:
        """The sample covariance matrices, (size, n, n), if the samples are `complete`."""
        return lanes.unpack(self.packs, self.size)

    def rows(self) -> Iterator[np.ndarray]:
        """The observations, some replicates at a time: (replicates, N, n), not centred, with NaN for gaps."""
        cell, (for_values, for_gaps) = self.cell, deepcopy(self._streams)
        step = max(1, _VALUES_AT_ONCE // (cell.n_obs * cell.n))
        if 4 * step >= lanes.WIDTH:
            step = -(-step // lanes.WIDTH) * lanes.WIDTH
        for start in range(0, self.size, step):
            if needs_rows(cell):
                yield self._answers(for_values, for_gaps, min(step, self.size - start))
            else:
                yield rows_with_covariance(for_values, self.covariances[start : start + step], cell.n_obs)

    @cached_property
    def _streams(self) -> list[np.random.Generator]:
        return self._rng.spawn(2)

    def _answers(
        self, for_values: np.random.Generator, for_gaps: np.random.Generator, count: int
    ) -> np.ndarray:
        cell, latent = self.cell, population(self.cell)
        white = _distributions.standardised(cell.distribution, for_values, (count, cell.n_obs, cell.n))
        rows = white @ np.ascontiguousarray(latent.root.T)
        if self.ordinal is not None:
            deviations = np.sqrt(latent.covariance.diagonal())[:, None]
            rows = _answers.categorised(
                rows, deviations * _answers.thresholds(cell.items, cell.n, cell.true_k)
            )
        return rows if self.complete else np.where(_answers.gaps(cell.missing, for_gaps, rows), np.nan, rows)

    def __repr__(self) -> str:
        if self.complete:
            return f"Draws(covariances={self.covariances!r})"
        return f"Draws(rows={np.concatenate(list(self.rows()))!r})"
