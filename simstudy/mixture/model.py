"""A mixture with known parameters: its sampler, moments and density."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.mixture.families import FAMILIES, find_family


@dataclass(frozen=True, eq=False, init=False)
class Mixture:
    """g components of one family, in p dimensions.

    Component j has density 2 E[N(y; μ, Σ/U) Φ(√U λ'Σ^-½ (y − μ))], where Σ^½ is the symmetric root.

    Attributes:
        locations: μ, (g, p).
        scales: Σ, (g, p, p). Only in the normal family is it the covariance.
        skewness: λ, (g, p). Zero if left out.
        nu: The parameters of the law of U.
        weights: (g,), equal if left out. With a chain, the law of each sequence's first label.
        transition: (g, g), from the row's label to the column's; None if labels are independent.

    >>> mixture = Mixture("skew_t", [[0], [5]], [[[1]], [[1]]], skewness=[[3], [0]], nu=[6])
    >>> mixture.means.round(2).ravel().tolist()
    [0.87, 5.0]
    >>> rows, labels = mixture.sample(100, rng=1)
    >>> rows.shape, mixture.log_density(rows).shape
    ((100, 1), (100,))
    """

    family: str
    locations: np.ndarray
    scales: np.ndarray
    skewness: np.ndarray
    nu: tuple[float, ...]
    weights: np.ndarray
    transition: np.ndarray | None

    def __init__(
        self,
        family: str,
        locations: Any,
        scales: Any,
        skewness: Any = None,
        nu: Any = (),
        weights: Any = None,
        transition: Any = None,
    ) -> None:
        kind = find_family(family)
        if np.ndim(locations) != 2 or not np.size(locations):
            raise InputError("locations must have one row for each component")
        g, p = np.shape(locations)
        vars(self).update(
            family=kind.name,
            locations=_array("locations", locations, (g, p)),
            scales=_positive_definite(_array("scales", scales, (g, p, p))),
            skewness=_array("skewness", np.zeros((g, p)) if skewness is None else skewness, (g, p)),
            nu=kind.checked_nu(nu),
            weights=_probabilities("weights", np.full(g, 1 / g) if weights is None else weights, (g,)),
            transition=None if transition is None else _probabilities("transition", transition, (g, g)),
        )
        if self.skewness.any() and not kind.skewed:
            raise InputError(f"the {kind.name} family has no skewness; use skew_{kind.name}")

    @property
    def g(self) -> int:
        return len(self.weights)

    @property
    def p(self) -> int:
        return self.locations.shape[1]

    @property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Cholesky factors C of the scales, and the skewness s of C⁻¹(y − μ), which has the length of λ."""
        lower = np.linalg.cholesky(self.scales)
        if not self.skewness.any():
            return lower, self.skewness
        return lower, np.einsum("jab,ja->jb", polar_rotation(lower), self.skewness)

    @property
    def delta(self) -> np.ndarray:
        """Δ = Σ^½ λ / √(1 + λ'λ), (g, p): the direction of skewness, in the data's units."""
        lower, slant = self.factors
        return np.einsum("jab,jb->ja", lower, slant) / np.sqrt(1 + (slant**2).sum(1, keepdims=True))

    @property
    def means(self) -> np.ndarray:
        """Each component's mean, (g, p). NaN if the tails are too heavy for one."""
        shift = FAMILIES[self.family].shift(self.nu)
        return self.locations + (shift if np.isfinite(shift) else np.nan) * self.delta

    @property
    def covariances(self) -> np.ndarray:
        """Each component's covariance, (g, p, p). Refused if it is not finite."""
        shift, spread = FAMILIES[self.family].moments(self.nu)
        offset = shift * self.delta
        return spread * self.scales - offset[:, :, None] * offset[:, None, :]

    def sample(
        self, n_obs: int, rng: np.random.Generator | int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows (n_obs, p) and their labels (n_obs,). With a chain they are one sequence."""
        rng = np.random.default_rng(rng)
        labels = self._labels(rng.random(n_obs))
        rows = np.empty((n_obs, self.p))
        for j, (lower, slant) in enumerate(zip(*self.factors, strict=True)):
            own = np.flatnonzero(labels == j)
            rows[own] = (
                self.locations[j] + FAMILIES[self.family].draw(rng, slant, self.nu, len(own)) @ lower.T
            )
        return rows, labels

    def log_density(self, rows: Any) -> np.ndarray:
        """log Σ w_j f_j(y) for each of the rows (N, p). It takes no account of a chain."""
        from simstudy.mixture.evaluation import log_density  # here, since sampling needs no compiler

        return log_density(self, rows)

    def _labels(self, uniforms: np.ndarray) -> np.ndarray:
        if self.transition is None:
            return np.searchsorted(self.weights.cumsum()[:-1], uniforms, side="right")
        cuts = np.vstack([self.transition, self.weights]).cumsum(axis=1)[:, :-1].tolist()
        label = self.g
        return np.array([label := bisect_right(cuts[label], u) for u in uniforms.tolist()], dtype=np.intp)


def polar_rotation(lower: np.ndarray) -> np.ndarray:
    """The orthogonal Q in C = Σ^½ Q, for factors C (g, p, p) of Σ = CC'.

    Going through Q keeps the skewness exact when columns differ vastly in scale; Σ's eigenvalues would not.
    """
    order = np.argsort(-np.abs(lower).max(axis=2), axis=1)[:, :, None]  # the SVD is accurate on graded rows
    left, _, right = np.linalg.svd(np.take_along_axis(lower, order, axis=1))
    return np.take_along_axis(left @ right, np.argsort(order, axis=1), axis=1)


def _array(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(value, dtype=float)
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite")
    array.flags.writeable = False
    return array


def _probabilities(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = _array(name, value, shape)
    if array.min() < 0 or np.abs(array.sum(axis=-1) - 1).max() > 1e-8:
        where = " in each row" if len(shape) > 1 else ""
        raise InputError(f"{name} must hold probabilities that sum to 1{where}")
    return array


def _positive_definite(scales: np.ndarray) -> np.ndarray:
    try:
        size = np.linalg.norm(np.linalg.cholesky(scales), axis=2)
    except np.linalg.LinAlgError:
        raise InputError("scales must be positive definite") from None
    if (np.abs(scales - scales.mT) > 1e-8 * size[:, :, None] * size[:, None, :]).any():
        raise InputError("scales must be symmetric")
    return scales
