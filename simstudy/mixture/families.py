"""The six families. Each is the law of Y = μ + Σ^½ X / √U, with X skew-normal and U > 0 independent of it.

They differ in the law of U, and in whether the skewness λ is free or zero (Branco and Dey, 2001).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from simstudy.errors import InputError, unknown

CONSTANT, GAMMA, BETA, TWO_POINT = range(4)
Nu = Sequence[float]
FamilyName = Literal["normal", "t", "skew_normal", "skew_t", "skew_slash", "skew_cn"]


@dataclass(frozen=True)
class MixingLaw:
    """The law of U, with parameters ν that all components share.

    Attributes:
        code: How kernels know the law.
        names: One name for each entry of ν.
        draw: Takes a generator, ν and a count, and draws U.
        inverse_moment: Takes ν and k, and gives E[U^−k], which may be infinite.
        ceiling: Each entry of ν lies strictly between 0 and this.
        limits: The range within which a fit looks for each entry of ν.
        guesses: Values of ν to start a fit from.
    """

    code: int
    names: tuple[str, ...]
    draw: Callable[[np.random.Generator, Nu, int], np.ndarray]
    inverse_moment: Callable[[Nu, float], float]
    ceiling: float = 1e6
    limits: tuple[float, float] = (0.5, 100.0)
    guesses: tuple[tuple[float, ...], ...] = ((),)


def _gamma_inverse_moment(nu: Nu, k: float) -> float:
    half = nu[0] / 2
    return half**k * math.exp(math.lgamma(half - k) - math.lgamma(half)) if half > k else math.inf


_ONE = MixingLaw(CONSTANT, (), lambda rng, nu, size: np.ones(size), lambda nu, k: 1.0)
_GAMMA = MixingLaw(
    GAMMA,
    ("df",),
    lambda rng, nu, size: rng.gamma(nu[0] / 2, 2 / nu[0], size),
    _gamma_inverse_moment,
    guesses=((6.0,), (25.0,), (3.0,)),
)
_BETA = MixingLaw(
    BETA,
    ("nu",),
    lambda rng, nu, size: rng.power(nu[0], size),
    lambda nu, k: nu[0] / (nu[0] - k) if nu[0] > k else math.inf,
    limits=(0.25, 100.0),
    guesses=((2.0,), (6.0,), (1.0,)),
)
_TWO_POINT = MixingLaw(
    TWO_POINT,
    ("contamination", "precision"),
    lambda rng, nu, size: np.where(rng.random(size) < nu[0], nu[1], 1.0),
    lambda nu, k: 1 - nu[0] + nu[0] / nu[1] ** k,
    ceiling=1.0,
    limits=(0.01, 0.99),
    guesses=((0.15, 0.25), (0.5, 0.3), (0.9, 0.3), (0.03, 0.1)),
)


@dataclass(frozen=True)
class Family:
    """A family of components: a law of U, with or without skewness."""

    name: str
    law: MixingLaw
    skewed: bool

    def n_params(self, g: int, p: int, *, markov: bool = False) -> int:
        """The free parameters of g components in p dimensions, other than their scale matrices."""
        probabilities = (g - 1) * (g + 1 if markov else 1)
        return probabilities + g * p * (2 if self.skewed else 1) + len(self.law.names)

    def checked_nu(self, nu: float | Nu) -> tuple[float, ...]:
        values, law = tuple(np.ravel(nu).astype(float).tolist()), self.law
        if len(values) != len(law.names) or not all(0 < value < law.ceiling for value in values):
            wanted = f"({', '.join(law.names)}), above 0 and below {law.ceiling:g}" if law.names else "empty"
            raise InputError(f"nu of the {self.name} family must be {wanted}, not {nu!r}")
        return values

    def shift(self, nu: Nu) -> float:
        """b = E[|Z|/√U] for a standard normal Z."""
        return math.sqrt(2 / math.pi) * self.law.inverse_moment(nu, 0.5)

    def moments(self, nu: Nu) -> tuple[float, float]:
        """Return b and v such that a component has mean μ + bΔ and covariance vΣ − b²ΔΔ'."""
        spread = self.law.inverse_moment(nu, 1.0)
        if math.isinf(spread):
            least = 2 if self.law.code == GAMMA else 1
            raise InputError(
                f"{self.name} with {self.law.names[0]} = {nu[0]:g} has no finite covariance: "
                f"{self.law.names[0]} must be above {least}"
            )
        return self.shift(nu), spread

    def draw(self, rng: np.random.Generator, skewness: np.ndarray, nu: Nu, size: int) -> np.ndarray:
        """Draw rows (size, p) with μ = 0 and Σ = I.

        A normal X whose sign is changed unless an independent normal falls below λ'X is skew-normal.
        """
        rows = rng.standard_normal((size, len(skewness)))
        factor = 1 / np.sqrt(self.law.draw(rng, nu, size))
        if self.skewed:
            factor = np.copysign(factor, rows @ skewness - rng.standard_normal(size))
        rows *= factor[:, None]
        return rows


FAMILIES = {
    family.name: family
    for family in (
        Family("normal", _ONE, skewed=False),
        Family("t", _GAMMA, skewed=False),
        Family("skew_normal", _ONE, skewed=True),
        Family("skew_t", _GAMMA, skewed=True),
        Family("skew_slash", _BETA, skewed=True),
        Family("skew_cn", _TWO_POINT, skewed=True),
    )
}


def find_family(name: str) -> Family:
    """Look a family up, taking `skew-t` for `skew_t`."""
    key = str(name).lower().replace("-", "_")
    if key not in FAMILIES:
        raise unknown("family", name, FAMILIES)
    return FAMILIES[key]
