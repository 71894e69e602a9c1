"""Standard errors of the standardised, rotated loadings and of the factor correlations, by the delta method.

The parameters' covariance matrix is L M L', where LL' inverts the information. The middle M is I/(N − 1) for
an efficient estimator on normal data, and otherwise comes from the rows' influence. The reported values are
differentiated numerically along the columns of L. A rotation follows its own first-order conditions, so it is
never run again.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from simstudy.factor import fiml
from simstudy.factor.freedom import MAX_PARAMETERS
from simstudy.factor.influence import influence, matrix_weights, standard_rows
from simstudy.factor.oblique import CRITERIA
from simstudy.factor.rotation import by_size, promax, rotate, row_lengths
from simstudy.factor.solution import Solution
from simstudy.factor.structure import common_part, framed, information, residual_part
from simstudy.moments import Moments

KINDS = ("auto", "robust", "normal")
NORMALITY_LEVEL = 0.01  # of each of the two tests in `looks_normal`
STEP = 1e-5
BLOCK_VALUES = 2_000_000

Reported = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From parameters (directions, q) to P (directions, n, k) and Φ (directions, k, k)."""


def looks_normal(moments: Moments) -> bool:
    """Whether complete rows pass Mardia's test of kurtosis, and a test of skewness in every column."""
    rows, (n_obs, n) = standard_rows(moments), (moments.n_obs, len(moments.names))
    distances = np.einsum("ti,ti->t", rows @ np.linalg.inv(moments.correlation), rows) * n_obs / (n_obs - 1)
    excess = distances @ distances / n_obs - n * (n + 2) * (n_obs - 1) / (n_obs + 1)
    variance = 8 * n * (n + 2) * (n_obs - 3) * (n_obs - n - 1) * (n_obs - n + 1)
    variance /= (n_obs + 1) ** 2 * (n_obs + 3) * (n_obs + 5)  # type: ignore[assignment]
    skewness = abs(np.einsum("ti,ti,ti->i", rows, rows, rows)).max() / math.sqrt(6 * n_obs)
    limits = -ndtri([NORMALITY_LEVEL / 2, NORMALITY_LEVEL / (2 * n)])
    return bool(abs(excess) <= limits[0] * math.sqrt(variance) and skewness <= limits[1])


def standard_errors(
    solution: Solution, robust: bool, rotation: str, power: float, pattern: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the reported `pattern` (n, k) and of Φ (k, k). They are 0 for a fixed entry.

    They are NaN if the parameters are not determined, or number more than `MAX_PARAMETERS`.
    """
    (n, k), (structure, vector) = pattern.shape, solution.parameters
    unknown = np.full((n, k), np.nan), np.full((k, k), np.nan)
    if not solution.freedom.determined or len(vector) > MAX_PARAMETERS:
        return unknown
    root, middle = _covariance(solution, robust)
    if root.shape[1] < len(vector):
        return unknown

    def standardised(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loadings, phi = map(_last_first, common_part(structure, vectors.T))
        halves = vectors[:, structure.theta_at : structure.theta_at + n]
        variances = np.einsum("dif,dif->di", loadings @ phi, loadings) + 2 * halves
        return loadings / np.sqrt(variances)[..., None], phi

    model = solution.specification.model
    reported = standardised if model or k == 1 else _rotated(standardised, solution, rotation, power, pattern)
    lengths = np.sqrt((root * root).sum(axis=0))[:, None]
    moves, slopes = STEP * root.T / lengths, np.empty((len(vector), n * k + k * k))
    block = BLOCK_VALUES // (n * (n if rotation == "none" and not model else k)) + 1
    for first in range(0, len(moves), block):
        some = moves[first : first + block]
        values = np.concatenate(reported(vector + np.concatenate([some, -some])), axis=1).reshape(
            2, len(some), -1
        )
        slopes[first : first + block] = values[0] - values[1]
    slopes *= lengths / (2 * STEP)
    errors = np.sqrt(abs((np.dot(middle, slopes) * slopes).sum(axis=0))).reshape(n + k, k)
    errors[errors < 1e-9] = 0.0
    return errors[:n], errors[n:]


def _last_first(stack: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(stack.transpose(2, 0, 1))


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
    root = matrix_weights(solution, solution.inverse_weights, residuals_only=False).root
    if solution.is_efficient:
        return root, 1 / degrees
    fitted = framed(solution.frame, solution.estimate.fitted)
    return root, root.T @ information(structure, fitted, fitted) @ root / degrees


def _rotated(
    unrotated: Reported, solution: Solution, rotation: str, power: float, pattern: np.ndarray
) -> Reported:
    """Follow the rotation P = ΛU near the estimate, by one Newton step on its conditions for U (k, k)."""
    (structure, vector), k = solution.parameters, pattern.shape[1]
    centre, is_promax = unrotated(vector[None])[0], rotation.endswith("promax")
    if is_promax:  # promax is a plain function of the varimax loadings
        pattern = rotate(solution.estimate.loadings / solution.scale[:, None], "varimax", compiled=False)[0]
    turn = np.linalg.lstsq(common_part(structure, vector)[0] / solution.scale[:, None], pattern)[0]

    def conditions(vectors: np.ndarray, loadings: np.ndarray, turns: np.ndarray) -> np.ndarray:
        if rotation != "none":
            return _stationarity(rotation, loadings @ turns, turns.mT @ turns)
        if solution.method in ("ml", "fiml", "gls"):
            loadings = _last_first(common_part(structure, vectors.T)[0])
            weighted = np.linalg.solve(_last_first(residual_part(structure, vectors.T)), loadings)
        else:
            weighted = loadings
        above = np.triu(turns.mT @ loadings.mT @ weighted @ turns, 1)
        return turns.mT @ turns - np.eye(k) + above - above.mT

    units = STEP * np.eye(k * k).reshape(-1, k, k)
    changes = conditions(vector[None], centre, turn + units) - conditions(vector[None], centre, turn - units)
    newton = np.linalg.pinv(changes.reshape(k * k, -1) / (2 * STEP))
    at_centre = conditions(vector[None], centre, turn)
    order = by_size(promax(pattern, power, rotation == "normalised_promax")[0]) if is_promax else np.arange(k)

    def reported(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loadings = unrotated(vectors)[0]
        errors = (conditions(vectors, loadings, turn) - at_centre).reshape(len(vectors), -1)
        turns = turn - (errors @ newton).reshape(-1, k, k)
        if not is_promax:
            return loadings @ turns, np.linalg.inv(turns.mT @ turns)
        found, phi = promax(loadings @ turns, power, rotation == "normalised_promax")
        return found[..., order], phi[:, order][..., order]

    return reported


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
