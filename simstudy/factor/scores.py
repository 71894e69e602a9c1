"""Factor scores of rows that have gaps or ordinal answers.

Each row is scored from the values that it has, as z = Pf + e with Cov(e) = Θ. There, with A = P'Θ⁻¹P:

    regression    (A + Φ⁻¹)⁻¹ P'Θ⁻¹z
    bartlett      A⁻¹ P'Θ⁻¹z
"""

import numpy as np
from scipy.special import ndtri

from simstudy.moments import Patterns

SCORES = ("regression", "bartlett")


def model_weights(method: str, loadings: np.ndarray, phi: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """What z (n,) is multiplied by, as (n, k). Bartlett's are NaN for a factor that z does not determine."""
    weighted = np.linalg.solve(theta, loadings)
    precision = loadings.T @ weighted
    if method == "regression":
        return weighted @ np.linalg.solve(phi @ precision + np.eye(len(phi)), phi)
    inverse = np.linalg.pinv(precision, rcond=1e-12, hermitian=True)
    return np.where((inverse @ precision).diagonal() > 1 - 1e-6, weighted @ inverse, np.nan)


def score_rows(
    method: str, rows: np.ndarray, loadings: np.ndarray, phi: np.ndarray, theta: np.ndarray
) -> np.ndarray:
    """The scores (N, k) of standardised rows (N, n), which have NaN for missing."""
    patterns, scores = Patterns(rows), np.empty((len(rows), len(phi)))
    if method == "regression":  # the same as scoring each row with its gaps at their expected values
        precision, completed = np.linalg.inv(loadings @ phi @ loadings.T + theta), patterns.values.copy()
        patterns.complete(completed, precision)
        return completed @ (precision @ loadings @ phi)
    groups = np.split(patterns.order, patterns.counts.cumsum()[:-1])
    for gaps, alike in zip(patterns.gaps, groups, strict=True):
        weights = model_weights(method, loadings[~gaps], phi, theta[~gaps][:, ~gaps])
        scores[alike] = rows[alike][:, ~gaps] @ weights
    return scores


def latent_responses(answers: np.ndarray) -> tuple[np.ndarray, float]:
    """Read an ordinal column (N,) as its latent response plus noise. Return it, and the noise's variance.

    The mean response y of an answer's category has variance ρ² and covariance ρ² with the response itself.
    So y/ρ² is the response plus uncorrelated noise of variance 1/ρ² − 1.
    """
    given = ~np.isnan(answers)
    _, category, counts = np.unique(answers[given], return_inverse=True, return_counts=True)
    cuts = ndtri(np.r_[0, counts.cumsum()] / counts.sum())
    shares = counts / counts.sum()
    means = -np.diff(np.exp(-(cuts**2) / 2)) / (np.sqrt(2 * np.pi) * shares)
    reliability, responses = float(shares @ means**2), np.full(len(answers), np.nan)
    responses[given] = means[category] / reliability
    return responses, 1 / reliability - 1
