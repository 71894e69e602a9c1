"""How a model and its parameters are laid out for the kernels.

The parameters θ are one array (g + 1, p + 4, max(p, g, 2)), padded with zeros. For component j,

    θ[j, LOCATION]       μ
    θ[j, ROOTS]          numbers whose squares are proportional to row j of the transition matrix
    θ[j, SPREAD]         the diagonal of D_j, where the structure has Γ_j = D_j R D_j
    θ[j, SLANT]          a = Σ^-½ λ, so that A = a'(y − μ)
    θ[j, WHITENER + r]   row r of the lower triangular L with L'L = Σ⁻¹, so that d = |L(y − μ)|²

Γ = Σ − ΔΔ' is the scale without the skewness, and Γ⁻¹ = aa' + L'L. What the components share is in θ[g]:

    θ[g, ANGLES]         ν, whose logarithm moves between its limits as the angle's sine
    θ[g, ROOTS]          the weights, in the same way as a row of the transition matrix
    θ[g, N_FACTORS, 0]   the number of factors in the `factor` structure
    θ[g, AXES + k]       the k-th eigenvector of its R

No entry is constrained, so a maximum at a limit of ν or of a probability is an ordinary one in θ.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import leaf
from simstudy.mixture.families import Family
from simstudy.mixture.structures import FREE, Structure

LOCATION, ROOTS, SPREAD, SLANT, WHITENER = range(5)
ANGLES, N_FACTORS, AXES = LOCATION, SPREAD, WHITENER
UNFINISHED, CONVERGED, COLLAPSED, GIVEN_UP = range(4)


class Specification(NamedTuple):
    """The model that a kernel fits: a `Family` and a `Structure`, as plain numbers.

    Attributes:
        n_nu: How many entries ν has.
        moves_nu: Whether an M-step moves them.
        limits: (2, 2): the logarithms of the least and the greatest value of each entry of ν.
        penalised: Whether the skewness is penalised.
        least_size: A component with fewer expected rows has collapsed.
    """

    law: int
    skewed: bool
    n_nu: int
    moves_nu: bool
    limits: np.ndarray
    own: int
    diagonal: bool
    penalised: bool
    least_size: float


class Estimate(NamedTuple):
    """Parameters θ, and how the search for them ended, after how many E-steps in all."""

    theta: np.ndarray
    loglik: float = -math.inf
    status: int = UNFINISHED
    steps: int = 0
    penalty: float = 0.0

    @property
    def objective(self) -> float:
        return self.loglik - self.penalty


def specify(
    family: Family, structure: Structure = FREE, *, penalised: bool = False, least_size: float = 0.0
) -> Specification:
    law = family.law
    return Specification(
        law=law.code,
        skewed=family.skewed,
        n_nu=len(law.names),
        moves_nu=True,
        limits=np.log([law.limits] * 2),
        own=structure.own,
        diagonal=structure.diagonal,
        penalised=bool(penalised),
        least_size=float(least_size),
    )


def blank_theta(g: int, p: int) -> np.ndarray:
    return np.zeros((g + 1, WHITENER + p, max(p, g, 2)))


@leaf
def nu_at_angle(limits: np.ndarray, k: int, angle: float) -> tuple[float, float]:
    """Entry k of ν, and its derivative in its angle."""
    half = (limits[k, 1] - limits[k, 0]) / 2
    value = math.exp(limits[k, 0] + half * (1 + math.sin(angle)))
    return value, value * half * math.cos(angle)


def read_nu(family: Family, theta: np.ndarray) -> list[float]:
    limits, angles = specify(family).limits, theta[-1, ANGLES]
    return [nu_at_angle.py_func(limits, k, angles[k])[0] for k in range(len(family.law.names))]


def write_nu(family: Family, theta: np.ndarray, nu: tuple[float, ...]) -> None:
    """Set the angles in θ that give ν, or the nearest value within its limits."""
    low, high = map(math.log, family.law.limits)
    theta[-1, ANGLES] = 0.0
    for k, value in enumerate(nu):
        theta[-1, ANGLES, k] = math.asin(min(max(2 * (math.log(value) - low) / (high - low) - 1, -1), 1))
