"""The E-step and the density of a mixture with given parameters."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from simstudy.errors import InputError
from simstudy.mixture.em.iteration import run_em
from simstudy.mixture.em.parameters import LOCATION, ROOTS, SLANT, WHITENER, Estimate, blank_theta, specify
from simstudy.mixture.em.tiles import LOG, TiledRows, tile_rows
from simstudy.mixture.em.workspace import Workspace, lane, workspace
from simstudy.mixture.families import FAMILIES

if TYPE_CHECKING:
    from simstudy.mixture.model import Mixture


class EStep(NamedTuple):
    """The log-likelihood of some rows, and all else that the E-step found."""

    loglik: float
    data: TiledRows
    work: Workspace

    def lane(self, offset: int) -> np.ndarray:
        """A result for every row and component, (N, g)."""
        return lane(self.data, self.work, offset)


def as_theta(mixture: "Mixture") -> np.ndarray:
    """A mixture as θ, in the data's own units and without ν."""
    g, p = mixture.g, mixture.p
    theta, (lower, slant) = blank_theta(g, p), mixture.factors
    diagonal = np.diagonal(lower, axis1=1, axis2=2)
    inverse = np.tril(np.linalg.inv(lower / diagonal[:, :, None])) / diagonal[:, None, :]
    theta[:g, LOCATION, :p], theta[:g, WHITENER:, :p] = mixture.locations, inverse
    theta[:g, SLANT, :p] = np.einsum("jab,ja->jb", inverse, slant)
    theta[:, ROOTS, :g] = np.sqrt(mixture.weights)
    if mixture.transition is not None:
        theta[:g, ROOTS, :g] = np.sqrt(mixture.transition)
    return theta


def e_step(
    mixture: "Mixture", rows: np.ndarray, opens: np.ndarray | None = None, rounding: np.ndarray | None = None
) -> EStep:
    """Evaluate a mixture on rows (N, p). `opens` and `rounding` are as in `TiledRows`."""
    data, model = tile_rows(rows, opens, rounding), specify(FAMILIES[mixture.family])
    model.limits[: len(mixture.nu)] = np.log(mixture.nu)[:, None]  # so that any angle gives this ν
    work = workspace(data, mixture.g, most_df=max(mixture.nu, default=0.0))
    loglik = run_em(data, model, work, Estimate(as_theta(mixture))).loglik
    if not np.isfinite(loglik):
        raise InputError("a row lies too far from every component for its density to be computed")
    return EStep(loglik, data, work)


def log_density(mixture: "Mixture", rows: Any) -> np.ndarray:
    values = np.asarray(rows, dtype=float)
    if values.ndim < 2 and mixture.p in (1, values.size):
        values = values.reshape(-1, mixture.p)
    if values.shape[1:] != (mixture.p,) or not np.isfinite(values).all():
        raise InputError(f"the rows must be finite numbers in {mixture.p} columns")
    if not len(values):
        return np.zeros(0)
    return logsumexp(e_step(mixture, values).lane(LOG), b=mixture.weights, axis=1)
