"""The E-step and the density of a mixture with given parameters."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from simstudy.errors import InputError
from simstudy.mixture.em.layout import (
    FACTOR,
    LOCATION,
    LOG,
    ROOTS,
    SLANT,
    Work,
    blank_theta,
    lane,
    lay_out,
    workspace,
)
from simstudy.mixture.families import FAMILIES
from simstudy.mixture.multistart.quasi_newton import Point, climb

if TYPE_CHECKING:
    from simstudy.mixture.model import Mixture


def as_theta(mixture: "Mixture") -> np.ndarray:
    """A mixture as θ, for a problem in the data's own units that holds ν fixed."""
    g, p = mixture.g, mixture.p
    theta, (lower, slant) = blank_theta(g, p), mixture.factors
    diagonal = np.diagonal(lower, axis1=1, axis2=2)
    inverse = np.tril(np.linalg.inv(lower / diagonal[:, :, None])) / diagonal[:, None, :]
    theta[:g, LOCATION, :p], theta[:g, FACTOR:, :p] = mixture.locations, inverse
    theta[:g, SLANT, :p] = np.einsum("jab,ja->jb", inverse, slant)
    theta[:, ROOTS, :g] = np.sqrt(mixture.weights)
    if mixture.transition is not None:
        theta[:g, ROOTS, :g] = np.sqrt(mixture.transition)
    return theta


def e_step(mixture: "Mixture", rows: np.ndarray, opens: np.ndarray | None = None) -> tuple[float, Work]:
    """The log-likelihood of rows (N, p), and all else that the E-step finds. `opens` is as in `Problem`."""
    problem = lay_out(FAMILIES[mixture.family], rows, opens, mixture.nu)
    work = workspace(problem, mixture.g)
    loglik = climb(problem, work, Point(as_theta(mixture))).loglik
    if not np.isfinite(loglik):
        raise InputError("a row lies too far from every component for its density to be computed")
    return loglik, work


def log_density(mixture: "Mixture", rows: Any) -> np.ndarray:
    values = np.asarray(rows, dtype=float)
    if values.ndim < 2 and mixture.p in (1, values.size):
        values = values.reshape(-1, mixture.p)
    if values.shape[1:] != (mixture.p,) or not np.isfinite(values).all():
        raise InputError(f"the rows must be finite numbers in {mixture.p} columns")
    return logsumexp(lane(e_step(mixture, values)[1], LOG, len(values)), b=mixture.weights, axis=1)
