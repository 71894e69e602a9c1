"""Standard errors of the standardised, rotated loadings and of the factor correlations, by the delta method.

The parameters' covariance matrix is L M L', where LL' inverts the information. The middle M is I/(N − 1) for
an efficient estimator on normal data, and otherwise comes from the rows' influence. The reported values are
differentiated along the columns of L. A rotation is followed through its first-order conditions, so it is
never run again.
"""

import math

import numpy as np
from scipy.special import ndtri

from simstudy.factor.estimation import fiml
from simstudy.factor.estimation.algebra import invert
from simstudy.factor.estimation.solution import Solution
from simstudy.factor.inference.freedom import MAX_PARAMETERS
from simstudy.factor.inference.influence import influence, standard_rows
from simstudy.factor.rotation import by_size, promax, rotate, row_lengths
from simstudy.factor.rotation.oblique import CRITERIA
from simstudy.factor.structure import common_part, framed, information, residual_part
from simstudy.moments import Moments

KINDS = ("auto", "robust", "normal")
NORMALITY_LEVEL = 0.01  # of each of the two tests in `looks_normal`
STEP = 1e-5
BLOCK_VALUES = 2_000_000


def looks_normal(moments: Moments) -> bool:
    """Whether complete rows pass Mardia's test of kurtosis, and a test of skewness in every column."""
    (n_obs, n), rows = (moments.n_obs, len(moments.names)), standard_rows(moments)
    distances = np.vecdot(rows @ invert(moments.correlation)[0], rows) * (n_obs / (n_obs - 1))
    excess = distances @ distances / n_obs - n * (n + 2) * (n_obs - 1) / (n_obs + 1)
    variance = 8.0 * n * (n + 2) * (n_obs - 3) * (n_obs - n - 1) * (n_obs - n + 1)
    variance /= (n_obs + 1) ** 2 * (n_obs + 3) * (n_obs + 5)
    if abs(excess) >= -ndtri(NORMALITY_LEVEL / 2) * math.sqrt(max(variance, 0)):
        return False
    skewness = abs(np.vecdot((rows * rows).T, rows.T)).max() / math.sqrt(6 * n_obs)
    return bool(skewness < -ndtri(NORMALITY_LEVEL / (2 * n)))


def standard_errors(
    solution: Solution, robust: bool, rotation: str, power: float, pattern: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the reported `pattern` (n, k) and of Φ (k, k). They are 0 for a fixed entry.

    They are NaN if the parameters are not determined, or number more than `MAX_PARAMETERS`.
    """
    n, k, u, v, theta_at, phi_at = solution.parameters[0]
    errors = np.zeros((n + k, k))
    known = solution.freedom.determined and len(u) <= MAX_PARAMETERS
    root, middle = _covariance(solution, robust) if known else (np.zeros((len(u), 0)), 1.0)
    if root.shape[1] < len(u):
        return errors[:n] + np.nan, errors[n:] + np.nan

    frame, variances = solution.frame, solution.estimate.fitted.diagonal()[:, None]
    rows, columns = u[:theta_at], v[:theta_at] - n
    stretch = (frame[:, u] * frame[:, v] / variances) @ root  # the relative change in each deviation
    slopes = (root[:theta_at] - frame[rows, n + k + columns, None] * stretch[rows]) / np.sqrt(variances[rows])
    if solution.specification.model or k == 1:
        found = _deviations(np.concatenate([slopes, root[phi_at:]]), middle)
        f, g = u[phi_at:] - n - k, v[phi_at:] - n - k
        errors[rows, columns] = found[:theta_at]
        errors[n + f, g] = errors[n + g, f] = found[theta_at:]
    else:
        changes = np.zeros((len(u), n, k))
        changes[:, rows, columns] = slopes.T
        rotated = _rotated(solution, changes, root, rotation, power, pattern)
        errors = _deviations(rotated.T, middle).reshape(-1, k)
        errors[errors < 1e-8] = 0.0
    return errors[:n], errors[n:]


def _deviations(slopes: np.ndarray, middle: np.ndarray | float) -> np.ndarray:
    """The standard errors of values whose changes along the columns of L are `slopes` (values, q)."""
    return np.sqrt(abs(np.vecdot(np.dot(slopes, middle), slopes)))


def _covariance(solution: Solution, robust: bool) -> tuple[np.ndarray, np.ndarray | float]:
    """L and M."""
    structure, degrees = solution.parameters[0], solution.moments.n_obs - 1
    if solution.full:
        root, middle = fiml.sandwich(
            solution.full.expectation, structure, solution.frame, solution.estimate.phi
        )
        return root, middle if robust else 1.0
    if robust:
        rows = influence(solution)
        return rows.root, rows.spread()
    root = solution.root
    if solution.is_efficient:
        return root, 1 / degrees
    fitted = framed(solution.frame, solution.estimate.fitted)
    return root, root.T @ information(structure, fitted, fitted) @ root / degrees


def _rotated(
    solution: Solution,
    changes: np.ndarray,
    root: np.ndarray,
    rotation: str,
    power: float,
    pattern: np.ndarray,
) -> np.ndarray:
    """The changes (q, nk + k²) in P and Φ that follow from `changes` (q, n, k) in the standardised Λ.

    They are central differences. At each nearby Λ, the U in P = ΛU takes one Newton step on its conditions.
    """
    (n, k), (structure, vector) = pattern.shape, solution.parameters
    plain, is_promax = solution.frame[:, -k:], rotation.endswith("promax")
    centre = plain / np.sqrt(solution.estimate.fitted.diagonal())[:, None]
    if is_promax:  # promax is a plain function of the varimax loadings
        pattern = rotate(solution.estimate.loadings / solution.scale[:, None], "varimax", compiled=False)[0]
    turn = np.linalg.lstsq(plain / solution.scale[:, None], pattern)[0]
    order = by_size(promax(pattern, power, rotation == "normalised_promax")[0]) if is_promax else np.arange(k)
    by_theta = rotation == "none" and solution.method in ("ml", "fiml", "gls")

    def conditions(loadings: np.ndarray, turns: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        if rotation != "none":
            return _stationarity(rotation, loadings @ turns, turns.mT @ turns)
        weighted = loadings  # unrotated loadings make Λ'Λ diagonal, or else Λ'Θ⁻¹Λ
        if by_theta:
            loadings = common_part(structure, vectors)[0].transpose(2, 0, 1)
            weighted = np.linalg.solve(residual_part(structure, vectors).T, loadings)
        above = np.triu(turns.mT @ loadings.mT @ weighted @ turns, 1)
        return turns.mT @ turns - np.eye(k) + above - above.mT

    here, units = vector[:, None], STEP * np.eye(k * k).reshape(-1, k, k)
    by_turn = conditions(centre, turn + units, here) - conditions(centre, turn - units, here)
    newton = np.linalg.pinv(by_turn.reshape(k * k, -1) / (2 * STEP))
    at_centre = conditions(centre, turn, here)

    def reported(some: slice, steps: np.ndarray) -> np.ndarray:
        loadings = centre + steps[:, None, None] * changes[some]
        missed = conditions(loadings, turn, here + steps * root[:, some]) - at_centre
        turns = turn - (missed.reshape(len(steps), -1) @ newton).reshape(-1, k, k)
        found, phi = loadings @ turns, np.linalg.inv(turns.mT @ turns)
        if is_promax:
            found, phi = promax(found, power, rotation == "normalised_promax")
        return np.concatenate([found, phi[:, order]], axis=1)[..., order].reshape(len(steps), -1)

    slopes, block = np.empty((len(changes), (n + k) * k)), BLOCK_VALUES // (n * (n if by_theta else k)) + 1
    for first in range(0, len(slopes), block):
        some = slice(first, first + block)
        steps = STEP / np.linalg.norm(root[:, some], axis=0)
        slopes[some] = (reported(some, steps) - reported(some, -steps)) / (2 * steps[:, None])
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
