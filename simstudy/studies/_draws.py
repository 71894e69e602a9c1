"""A block of samples from a cell's factor population."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.factor.wishart import draw_covariances, rows_with_covariance
from simstudy.kernels import lanes
from simstudy.studies import _distributions
from simstudy.studies._populations import population

_VALUES_AT_ONCE = 1 << 18


class Draws:
    """`size` samples. A smaller `size` gives the first samples of a larger one.

    Normal covariances always come from Bartlett's decomposition, so asking for rows changes none of them.
    """

    def __init__(self, rng: np.random.Generator, cell: Any, size: int) -> None:
        self.cell, self.size, self.root = cell, size, population(cell).root
        self._normal, self._rng = cell.distribution.kind == "normal", rng
        if self._normal:
            self.packs = draw_covariances(rng, self.root, cell.n_obs, size)
        else:
            self.packs = lanes.pack(np.concatenate([x.mT @ x / (cell.n_obs - 1) for x in self.rows()]))

    @cached_property
    def covariances(self) -> np.ndarray:
        """The sample covariance matrices, (size, n, n)."""
        return lanes.unpack(self.packs, self.size)

    @cached_property
    def _second_stream(self) -> np.random.Generator:
        return self._rng.spawn(1)[0]

    def rows(self) -> Iterator[np.ndarray]:
        """The centred observations, a few replicates at a time, as (replicates, N, n)."""
        cell, rng = self.cell, deepcopy(self._second_stream)
        step = max(1, _VALUES_AT_ONCE // (cell.n_obs * cell.n))
        for start in range(0, self.size, step):
            if self._normal:
                yield rows_with_covariance(rng, self.covariances[start : start + step], cell.n_obs)
            else:
                count = min(step, self.size - start)
                white = [
                    _distributions.standardised(cell.distribution, rng, cell.n_obs, cell.n)
                    for _ in range(count)
                ]
                rows = np.array(white) @ self.root.T
                yield rows - rows.mean(axis=1, keepdims=True)

    def __repr__(self) -> str:
        return f"Draws(covariances={self.covariances!r})"
