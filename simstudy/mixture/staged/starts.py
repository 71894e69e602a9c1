"""Where the staged search begins: at a partition, at known classes, or at a fit with one class fewer."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from simstudy.mixture.coordinates import pulled_in
from simstudy.mixture.em.parameters import LOCATION, ROOTS, WHITENER, blank_theta
from simstudy.mixture.em.tiles import LOG, TiledRows
from simstudy.mixture.em.workspace import Workspace, lane

MOST_ROWS = 1000
MOST_ROUNDS = 12
BATCH = 32  # partitions that are improved together
WORST_ROWS = 30


class Partitions:
    """Makes starts by k-means, on standardised rows (N, p) whose gaps are filled and outliers pulled in."""

    def __init__(self, rows: np.ndarray, rounding: np.ndarray, rng: np.random.Generator) -> None:
        rows = np.nan_to_num(rows if len(rows) <= MOST_ROWS else rng.choice(rows, MOST_ROWS, replace=False))
        rows = pulled_in(rows)
        self.centre, self.spread = rows.mean(axis=0), np.sqrt(rows.var(axis=0) + rounding)
        self.rows = (rows - self.centre) / self.spread
        self.total = self.rows.T @ self.rows + len(rows) * np.diag(rounding / self.spread**2 + 1e-6)

    def start(self, g: int, tries: int, rng: np.random.Generator, *, pooled: bool) -> np.ndarray:
        """θ for the best of several partitions, judged by W, the scatter within the classes.

        Plain k-means minimises the trace of W. If `pooled`, distances are in the metric of W, which minimises
        its determinant and finds long, parallel classes (Friedman and Rubin, 1967).
        """
        n, p = self.rows.shape
        batches = [
            self._improved(g, min(BATCH, tries - done), rng, pooled) for done in range(0, tries, BATCH)
        ]
        centres, sizes, within = (np.concatenate(parts) for parts in zip(*batches, strict=True))
        traces = np.trace(within, axis1=1, axis2=2)
        best = np.argmin(np.linalg.slogdet(within)[1] if pooled else traces)
        covariance = within[best] / n if pooled else np.eye(p) * traces[best] / (n * p)
        covariances = [covariance * np.outer(self.spread, self.spread)] * g
        return _normal_theta(self.centre + self.spread * centres[best], covariances, sizes[best])

    def _improved(
        self, g: int, tries: int, rng: np.random.Generator, pooled: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The centres (tries, g, p), sizes (tries, g) and W (tries, p, p) of partitions from random rows."""
        n, p = self.rows.shape
        centres = self.rows[rng.integers(n, size=(tries, g))] + rng.normal(0, 1e-6, (tries, g, p))
        sizes, within = np.zeros((tries, g)), self.total
        for _ in range(MOST_ROUNDS):
            scaled = centres @ np.linalg.inv(within) if pooled else centres
            nearness = (scaled.reshape(-1, p) @ self.rows.T).reshape(tries, g, n)
            nearness -= (scaled * centres).sum(axis=2, keepdims=True) / 2
            members = (nearness == nearness.max(axis=1, keepdims=True)).reshape(-1, n).astype(float)
            previous, sizes = sizes, np.maximum(members @ np.ones(n), 1).reshape(tries, g)
            totals = (members @ self.rows).reshape(tries, g, p)
            centres = np.where(totals.any(axis=2, keepdims=True), totals / sizes[:, :, None], centres)
            within = self.total - totals.mT @ centres
            if (sizes == previous).all():
                break
        return centres, sizes, within


def from_classes(classes: Sequence[np.ndarray], rounding: np.ndarray) -> np.ndarray:
    """θ for classes whose rows (N_j, p) are known. A small class borrows from the scatter of all."""
    centres = np.array([np.ma.median(np.ma.masked_invalid(rows), axis=0).filled(0.0) for rows in classes])
    deviations = [pulled_in(np.nan_to_num(rows - centres[j])) for j, rows in enumerate(classes)]
    pooled = np.vstack(deviations).var(axis=0) + 1e-12
    covariances = [(own.T @ own + np.diag(pooled)) / len(own) + np.diag(rounding) for own in deviations]
    return _normal_theta(centres, covariances, np.array([len(rows) for rows in classes]))


def _normal_theta(centres: np.ndarray, covariances: list[np.ndarray], sizes: np.ndarray) -> np.ndarray:
    g, p = centres.shape
    theta = blank_theta(g, p)
    theta[:g, LOCATION, :p] = centres
    theta[:g, WHITENER:, :p] = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
    theta[:, ROOTS, :g] = np.sqrt(sizes / sizes.sum())
    return theta


def with_another_class(data: TiledRows, work: Workspace, theta: np.ndarray, size: float) -> np.ndarray:
    """θ with one more class, of about `size` rows, placed where the worst-fitted rows lie closest together.

    k-means and a sample both tend to miss a rare class. `work` holds the E-step of θ.
    """
    g, p = len(theta) - 1, data.p
    densities = lane(data, work, LOG)
    likeliest = np.where(data.present.ravel()[data.places], reduce(np.maximum, densities.T), np.inf)
    count = max(min(WORST_ROWS, int(data.n_obs) // 10), 4)
    worst = np.argpartition(likeliest, count)[:count]
    tiles, places = np.divmod(data.places[worst], data.rows.shape[2])
    rows = data.rows[tiles, :, places]
    chosen = np.sort(np.square(rows[:, None] - rows).sum(axis=2), axis=1)[:, 3].argmin()
    sources = [*range(g), densities[worst[chosen]].argmax(), g]
    grown = blank_theta(g + 1, p)
    grown[:, :, : theta.shape[2]] = theta[sources]
    grown[g, LOCATION, :p] = rows[chosen]
    grown[:, ROOTS, g] = np.sqrt(size / data.n_obs) * np.linalg.norm(grown[:, ROOTS], axis=1)
    return grown
