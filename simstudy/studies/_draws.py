"""A block of samples from a cell's factor population."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from simstudy.factor.wishart import draw_covariances, rows_with_covariance, scatters
from simstudy.kernels import lanes
from simstudy.studies import _answers, _distributions
from simstudy.studies._populations import check_rows, needs_rows, population, residual_graph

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
        self._by_rows = needs_rows(cell) or cell.n_obs <= cell.n
        self._reading: tuple[Iterator[np.ndarray], range, np.ndarray] | None = None
        if not self._by_rows:
            self.packs = draw_covariances(rng, population(cell).root, cell.n_obs, size)

    @cached_property
    def packs(self) -> np.ndarray:
        """The `covariances`, 16 to a pack (see `kernels.lanes`)."""
        cell, packs, stop = self.cell, lanes.empty(-(-self.size // lanes.WIDTH), self.cell.n, self.cell.n), 0
        # For continuous values it is quicker to transform the scatter matrices than the rows.
        root = population(cell).root if self.ordinal is None else np.eye(cell.n)
        for rows in self._white() if self.ordinal is None else self.rows():
            pack, lane = np.divmod(stop + np.arange(len(rows)), lanes.WIDTH)
            stop += len(rows)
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
        if not self._by_rows:
            for part in self._parts():
                yield rows_with_covariance(for_values, self.covariances[part], cell.n_obs)
            return
        for white in self._white():
            rows = white @ np.ascontiguousarray(latent.root.T)
            if self.ordinal is not None:
                cuts = _answers.thresholds(cell.items, *latent.loadings.shape)
                rows = _answers.categorised(rows, np.sqrt(latent.covariance.diagonal())[:, None] * cuts)
            yield (
                rows if self.complete else np.where(_answers.gaps(cell.missing, for_gaps, rows), np.nan, rows)
            )

    def sample(self, place: int | None) -> "Sample":
        """The replicate at this place in the block as an added method sees it, or with None all of them."""
        return Sample(self, place)

    def rows_at(self, place: int) -> np.ndarray:
        """One replicate's observations (N, n). Asking for the replicates in order draws each part once."""
        if self._reading is None or place < self._reading[1].start:
            check_rows(self.cell)
            self._reading = self.rows(), range(0), np.empty(0)
        parts, held, rows = self._reading
        while place not in held:
            rows = next(parts)
            held = range(held.stop, held.stop + len(rows))
            self._reading = parts, held, rows
        return rows[place - held.start]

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


@dataclass(frozen=True, eq=False)
class Sample:
    """What an added method gets: one replicate, or with no `place` a block, whose arrays have a leading axis.

    The arrays are copies, which the method may change.
    """

    draws: Draws
    place: int | None

    @property
    def n_obs(self) -> int:
        return self.draws.cell.n_obs

    @cached_property
    def graph(self) -> nx.Graph:
        """The residual graph that the methods assume, on the variables 0 to n − 1."""
        return residual_graph(self.draws.cell.graph, self.draws.cell.n).copy()

    @cached_property
    def covariance(self) -> np.ndarray:
        """The sample covariance matrix (n, n), with the divisor N − 1."""
        if not self.draws.complete:
            raise ValueError("a sample with missing values has no `covariance`; use its `rows`")
        return self.draws.covariances[slice(None) if self.place is None else self.place].copy()

    @cached_property
    def rows(self) -> np.ndarray:
        """The observations (N, n), with NaN for a missing value. They are drawn only if they are used."""
        if self.place is None:
            return np.concatenate(list(self.draws.rows()))
        return self.draws.rows_at(self.place).copy()


class OneReplicate:
    """One replicate of some `Draws`, as a block of its own for the built-in rank tests."""

    size = 1

    def __init__(self, draws: Draws, place: int) -> None:
        self._draws, self._place = draws, place
        self.complete, self.ordinal = draws.complete, draws.ordinal

    @property
    def packs(self) -> np.ndarray:
        return lanes.pack(self._draws.covariances[self._place, None])

    def rows(self) -> Iterator[np.ndarray]:
        yield self._draws.rows_at(self._place)[None]
