"""Standard errors of the standardised, rotated estimates of a factor model, by the delta method.

The reported values are differentiated along the columns of L, where the parameters' covariance is LML'.
A rotation is followed through its first-order conditions (Jennrich 1973), so it is never run again.
"""

from typing import NamedTuple

import numpy as np

from simstudy.factor.estimation.solution import ConfirmatorySolution, ExploratorySolution, Solution
from simstudy.factor.inference.assessment import Assessment
from simstudy.factor.inference.covariance import Covariance
from simstudy.factor.inference.freedom import MAX_PARAMETERS
from simstudy.factor.rotation import by_size, promax, rotate, row_lengths
from simstudy.factor.rotation.oblique import CRITERIA
from simstudy.sem.confirmatory import factor_matrices
from simstudy.sem.standardised import standardised

STEP = 1e-5
BLOCK_VALUES = 2_000_000


class Errors(NamedTuple):
    """The standard errors of the reported estimates. A fixed entry has 0."""

    loadings: np.ndarray  # (n, k)
    factor_correlations: np.ndarray  # (k, k)
    residual_correlations: np.ndarray  # one for each edge


def standard_errors(assessment: Assessment, rotation: str, power: float, pattern: np.ndarray) -> Errors:
    """Those of the rotated `pattern` (n, k), of Φ and of the residual correlations.

    They are NaN if the parameters are not determined, or number more than `MAX_PARAMETERS`.
    """
    solution, (n, k) = assessment.fitted, pattern.shape
    assert isinstance(solution, Solution)
    known = solution.freedom.determined and solution.rank <= MAX_PARAMETERS
    if not known or not assessment.covariance_of_estimates.exists:
        shapes = (n, k), (k, k), len(solution.specification.edges)
        return Errors(*(np.full(shape, np.nan) for shape in shapes))
    if isinstance(solution, ConfirmatorySolution):
        return _confirmatory(solution, assessment.covariance_of_estimates)
    assert isinstance(solution, ExploratorySolution)
    return _exploratory(solution, assessment.covariance_of_estimates, rotation, power, pattern)


def _confirmatory(solution: ConfirmatorySolution, covariance: Covariance) -> Errors:
    slopes = standardised(solution.model, solution.parameters)[1] @ covariance.root
    loadings, phi, theta = factor_matrices(solution.model, covariance.errors(slopes))
    return Errors(loadings, phi, theta[tuple(solution.specification.edges.T)])


def _exploratory(
    solution: ExploratorySolution, covariance: Covariance, rotation: str, power: float, pattern: np.ndarray
) -> Errors:
    echelon, steps, (n, k) = solution.echelon, covariance.root.T, pattern.shape
    variances, (i, j), theta = solution.estimate.implied.diagonal(), echelon.edges.T, echelon.theta
    by_loadings, by_residuals = echelon.loading_changes(steps), echelon.variance_changes(steps)
    stretch = (np.vecdot(by_loadings, echelon.loadings) + by_residuals / 2) / variances  # of each deviation
    changes = (by_loadings - stretch[:, :, None] * echelon.loadings) / np.sqrt(variances)[:, None]
    if k == 1:
        errors = np.append(covariance.errors(changes[:, :, 0].T), 0.0)[:, None]
    else:
        rotated = _rotated(solution, changes, steps, rotation, power, pattern)
        errors = covariance.errors(rotated.T).reshape(-1, k)
        errors[errors < 1e-8] = 0.0
    stretch = by_residuals / theta.diagonal() / 2  # of the residuals' deviations
    by_edges = echelon.edge_changes(steps) - theta[i, j] * (stretch[:, i] + stretch[:, j])
    return Errors(errors[:n], errors[n:], covariance.errors(by_edges.T) / np.sqrt(theta[i, i] * theta[j, j]))


def _rotated(
    solution: ExploratorySolution,
    changes: np.ndarray,
    steps: np.ndarray,
    rotation: str,
    power: float,
    pattern: np.ndarray,
) -> np.ndarray:
    """The changes (q, nk + k²) in P and Φ along the `steps` (q, q), which give `changes` (q, n, k) in Λ.

    They are central differences. At each nearby Λ, the U in P = ΛU takes one Newton step on its conditions.
    """
    (n, k), echelon, is_promax = pattern.shape, solution.echelon, rotation.endswith("promax")
    centre = echelon.loadings / np.sqrt(solution.estimate.implied.diagonal())[:, None]
    if is_promax:  # promax is a plain function of the varimax loadings
        pattern = rotate(solution.estimate.loadings / solution.scale[:, None], "varimax", compiled=False)[0]
    turn = np.linalg.lstsq(echelon.loadings / solution.scale[:, None], pattern)[0]
    order = by_size(promax(pattern, power, rotation == "normalised_promax")[0]) if is_promax else np.arange(k)
    by_theta = rotation == "none" and solution.estimator in ("ml", "gls")

    def conditions(loadings: np.ndarray, turns: np.ndarray, moved: np.ndarray) -> np.ndarray:
        if rotation != "none":
            return _stationarity(rotation, loadings @ turns, turns.mT @ turns)
        weighted = loadings  # unrotated loadings make Λ'Λ diagonal, or else Λ'Θ⁻¹Λ
        if by_theta:
            loadings = echelon.loadings + echelon.loading_changes(moved)
            weighted = np.linalg.solve(echelon.theta + echelon.theta_changes(moved), loadings)
        above = np.triu(turns.mT @ loadings.mT @ weighted @ turns, 1)
        return turns.mT @ turns - np.eye(k) + above - above.mT

    here, units = np.zeros_like(steps[:1]), STEP * np.eye(k * k).reshape(-1, k, k)
    by_turn = conditions(centre, turn + units, here) - conditions(centre, turn - units, here)
    newton = np.linalg.pinv(by_turn.reshape(k * k, -1) / (2 * STEP))
    at_centre = conditions(centre, turn, here)

    def reported(some: slice, lengths: np.ndarray) -> np.ndarray:
        loadings = centre + lengths[:, None, None] * changes[some]
        missed = conditions(loadings, turn, lengths[:, None] * steps[some]) - at_centre
        turns = turn - (missed.reshape(len(lengths), -1) @ newton).reshape(-1, k, k)
        found, phi = loadings @ turns, np.linalg.inv(turns.mT @ turns)
        if is_promax:
            found, phi = promax(found, power, rotation == "normalised_promax")
        return np.concatenate([found, phi[:, order]], axis=1)[..., order].reshape(len(lengths), -1)

    slopes, block = np.empty((len(changes), (n + k) * k)), BLOCK_VALUES // (n * (n if by_theta else k)) + 1
    for first in range(0, len(slopes), block):
        some = slice(first, first + block)
        lengths = STEP / np.linalg.norm(steps[some], axis=1)
        slopes[some] = (reported(some, lengths) - reported(some, -lengths)) / (2 * lengths[:, None])
    return slopes


def _stationarity(rotation: str, pattern: np.ndarray, inverse_phi: np.ndarray) -> np.ndarray:
    """k² numbers that are zero at a rotation's optimum, where G is its criterion's gradient.

    An oblique rotation has diag Φ = 1, and P'GΦ⁻¹ diagonal. Varimax has Φ = I, and P'G symmetric.
    """
    identity = np.eye(pattern.shape[-1])
    if rotation in CRITERIA:
        products = pattern.mT @ CRITERIA[rotation](pattern)[1] @ inverse_phi
        return np.where(identity, np.linalg.inv(inverse_phi) - 1, products)
    if rotation != "raw_varimax":
        pattern = pattern / row_lengths(pattern)
    squares = pattern * pattern
    products = pattern.mT @ (pattern * (squares - squares.mean(axis=-2, keepdims=True)))
    return inverse_phi - identity + products - products.mT
