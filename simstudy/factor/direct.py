"""Minimising a discrepancy over all the parameters at once, by Levenberg and Marquardt's method.

It serves confirmatory models and DWLS. The other exploratory fits are faster over Θ alone (`discrepancy.py`).
Each discrepancy F gives its value, and G, such that the derivative of F/2 by parameter a is ½ tr(Σ_a G).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from simstudy.factor.algebra import solve
from simstudy.factor.discrepancy import BOUND
from simstudy.factor.estimation import Estimate
from simstudy.factor.structure import Structure

MOST_STEPS = 300
NEAR = 3e-3  # the expected Hessian is the safer guide until a step promises less than this
LEAST_DAMPING = 1e-10


class Misfit(NamedTuple):
    value: float  # F
    slope: np.ndarray  # G
    inverse: np.ndarray | None = None  # Σ⁻¹, for the likelihood


class Likelihood:
    """F = ln|Σ| − ln|R| + tr(RΣ⁻¹) − n."""

    def __init__(self, target: np.ndarray) -> None:
        self.target, self.constant = target, np.linalg.slogdet(target)[1] + len(target)

    def __call__(self, fitted: np.ndarray) -> Misfit:
        root, failure = dpotrf(fitted)
        if failure:
            return Misfit(math.inf, fitted)
        whitener = dtrtri(root)[0]
        inverse = whitener @ whitener.T
        ratio = inverse @ self.target
        value = 2 * np.log(root.diagonal()).sum() + ratio.trace() - self.constant
        return Misfit(value, inverse - ratio @ inverse, inverse)

    def information(self, structure: Structure, frame: np.ndarray, at: Any, exact: bool) -> np.ndarray:
        return structure.information(frame, at.inverse, at.inverse - 2 * at.slope if exact else None)


class GeneralisedSquares:
    """F = ½ tr[(R⁻¹(Σ − R))²]."""

    def __init__(self, target: np.ndarray) -> None:
        self.target, self.inverse = target, np.linalg.inv(target)

    def __call__(self, fitted: np.ndarray) -> Misfit:
        residual = fitted - self.target
        slope = self.inverse @ residual @ self.inverse
        return Misfit(float(np.vdot(residual, slope)) / 2, slope)

    def information(self, structure: Structure, frame: np.ndarray, at: Any, exact: bool) -> np.ndarray:
        return structure.information(frame, self.inverse)


class WeightedSquares:
    """F = ½ Σ_ij w_ij (σ_ij − r_ij)², for symmetric weights (n, n)."""

    def __init__(self, target: np.ndarray, weights: np.ndarray) -> None:
        self.target, self.weights = target, weights

    def __call__(self, fitted: np.ndarray) -> Misfit:
        residual = fitted - self.target
        slope = self.weights * residual
        return Misfit(float(np.vdot(residual, slope)) / 2, slope)

    def information(self, structure: Structure, frame: np.ndarray, at: Any, exact: bool) -> np.ndarray:
        weighted = weighted_jacobian(structure, frame, self.weights)
        return (weighted.T @ weighted).toarray()


Discrepancy = Likelihood | GeneralisedSquares | WeightedSquares


def weighted_jacobian(structure: Structure, frame: np.ndarray, weights: np.ndarray) -> Any:
    """`Structure.jacobian` with its rows scaled, so that Δ'Δ = ½ Σ_ij w_ij (Σ_a)_ij (Σ_b)_ij."""
    rows = np.concatenate([weights[np.triu_indices(len(weights), 1)], 2 * weights.diagonal()])
    return structure.jacobian(frame).multiply(np.sqrt(rows)[:, None]).tocsr()


def minimise(
    discrepancy: Discrepancy, structure: Structure, start: np.ndarray, steps: int = MOST_STEPS
) -> Estimate:
    """Descend from the parameters `start` (q,), keeping each θ_ii at or above the bound."""

    def evaluate(vector: np.ndarray) -> tuple[Any, ...]:
        loadings, phi, theta = structure.loadings(vector), structure.phi(vector), structure.theta(vector)
        return vector, loadings, phi, theta, discrepancy(loadings @ phi @ loadings.T + theta)

    lowest = np.full(len(start), -np.inf)
    lowest[structure.variances] = BOUND / 2
    vector, loadings, phi, theta, misfit = evaluate(np.maximum(start, lowest))
    damping, promise, converged = LEAST_DAMPING, math.inf, False
    for _ in range(min(steps, MOST_STEPS) if misfit.value < math.inf else 0):
        frame, exact = structure.frame(loadings, phi), promise < NEAR
        slope = structure.slopes(frame, misfit.slope)
        curvature = discrepancy.information(structure, frame, misfit, exact)
        if exact:
            curvature += structure.bending(frame, phi, misfit.slope)
        if (held := (vector <= lowest) & (slope > 0)).any():
            curvature[held] = curvature[:, held] = slope[held] = 0.0
            curvature[held, held] = 1.0
        while damping < 1e10:
            damped = curvature.copy()
            damped.flat[:: len(slope) + 1] += damping
            step, definite = solve(damped, -slope)
            if definite:
                trial = evaluate(np.maximum(vector + step, lowest))
                if trial[-1].value <= misfit.value + 1e-13 * (1 + misfit.value):
                    break
            damping = max(8 * damping, 1e-4)
        else:
            break
        vector, loadings, phi, theta, misfit = trial
        promise = -float(slope @ step)
        # An undamped Newton step squares the error, so the last one need not be tiny.
        if converged := promise < (1e-9 if exact and damping < 1e-7 else 1e-15 if damping < 1e-2 else 0):
            break
        damping = max(damping / 10, LEAST_DAMPING)
    return Estimate(loadings, phi, theta, max(float(misfit.value), 0.0), converged, 1)
