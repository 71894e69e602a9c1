"""Factor scores: their weights, how well they determine the factors, and their values for any rows.

Each row is scored from the values that it has, as z = Pf + e with Cov(e) = Θ. With A = P'Θ⁻¹P:

    regression (Thomson 1939)    (A + Φ⁻¹)⁻¹ P'Θ⁻¹z
    bartlett (Bartlett 1937)     A⁻¹ P'Θ⁻¹z
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import ndtri

from simstudy.errors import InputError
from simstudy.factor.inference.fitted import observed_moments
from simstudy.moments import Moments, Patterns

ScoreMethod = Literal["regression", "bartlett"]
SCORES = get_args(ScoreMethod)


class Responses(NamedTuple):
    """An ordinal column as its latent response plus noise: each answer's value, and the noise's variance."""

    answers: np.ndarray
    values: np.ndarray
    noise: float

    @classmethod
    def of(cls, column: np.ndarray, weights: np.ndarray | None) -> "Responses":
        """The mean response y of an answer's category has variance ρ², and covariance ρ² with the response.

        So y/ρ² is the response plus uncorrelated noise of variance 1/ρ² − 1.
        """
        given = ~np.isnan(column)
        answers, category = np.unique(column[given], return_inverse=True)
        counts = np.bincount(category, None if weights is None else weights[given])
        shares = counts / counts.sum()
        cuts = ndtri(np.r_[0, shares.cumsum()[:-1], 1])
        means = -np.diff(np.exp(-(cuts**2) / 2)) / (np.sqrt(2 * np.pi) * shares)
        reliability = float(shares @ means**2)
        return cls(answers, means / reliability, 1 / reliability - 1)


@dataclass(frozen=True, eq=False)
class Scoring:
    """How a fitted model scores rows.

    Attributes:
        theta: Θ, with the noise of the ordinal columns added.
        centre, deviations: (n,), which standardise the continuous columns.
        responses: Those of each ordinal column, by its position.
        correlation: The sample's R, which the regression weights of complete, continuous data use in place
            of the model's Σ. Otherwise None.
    """

    names: tuple[str, ...]
    loadings: np.ndarray
    phi: np.ndarray
    theta: np.ndarray
    centre: np.ndarray
    deviations: np.ndarray
    responses: dict[int, Responses]
    correlation: np.ndarray | None

    @classmethod
    def of(
        cls,
        moments: Moments,
        loadings: np.ndarray,
        phi: np.ndarray,
        theta: np.ndarray,
        deviations: np.ndarray,
    ) -> "Scoring":
        """From a fit's standardised estimates, and the standard deviations that standardise them."""
        centre, responses, theta = np.full(len(theta), np.nan), {}, theta.copy()
        if moments.kind == "latent":
            assert moments.values is not None
            centre, deviations = observed_moments(moments)
            for i in np.flatnonzero(moments.ordinal).tolist():
                responses[i] = Responses.of(moments.values[:, i], moments.weights)
                theta[i, i] += responses[i].noise
        elif moments.values is not None:
            centre = moments.mean
        correlation = (
            moments.covariance / np.outer(deviations, deviations) if moments.kind == "pearson" else None
        )
        return cls(moments.names, loadings, phi, theta, centre, deviations, responses, correlation)

    @property
    def implied(self) -> np.ndarray:
        return self.loadings @ self.phi @ self.loadings.T + self.theta

    def weights(self, method: str) -> np.ndarray:
        """What complete, standardised rows are multiplied by (n, k)."""
        if method == "bartlett":
            return _bartlett_weights(self.loadings, self.implied)
        covariance = self.implied if self.correlation is None else self.correlation
        return np.linalg.solve(covariance, self.loadings @ self.phi)

    def determinacy(self, method: str) -> np.ndarray:
        """Each factor's correlation (k,) with its score, under the model (Guttman 1955).

        It is NaN where an improper solution gives no correlation.
        """
        structure = self.loadings @ self.phi
        weights = self.weights(method) if method == "bartlett" else np.linalg.solve(self.implied, structure)
        with np.errstate(invalid="ignore", divide="ignore"):
            found = (weights * structure).sum(axis=0) / np.sqrt(
                (weights * (self.implied @ weights)).sum(axis=0)
            )
        return np.where(found <= 1 + 1e-9, found, np.nan)

    def scores(self, values: np.ndarray, method: str) -> np.ndarray:
        """The scores (N, k) of rows (N, n) in their own units, with NaN for missing."""
        rows = self._standardised(values)
        if not np.isnan(rows).any():
            return rows @ self.weights(method)
        patterns = Patterns(rows)
        if method == "regression":  # the same as scoring each row with its gaps at their expected values
            completed = patterns.values.copy()
            patterns.complete(completed, np.linalg.inv(self.implied))
            return completed @ self.weights(method)
        scores, implied = np.empty((len(rows), len(self.phi))), self.implied
        for gaps, alike in zip(
            patterns.gaps, np.split(patterns.order, patterns.counts.cumsum()[:-1]), strict=True
        ):
            weights = _bartlett_weights(self.loadings[~gaps], implied[~gaps][:, ~gaps])
            scores[alike] = rows[alike][:, ~gaps] @ weights
        scores[np.isnan(rows).all(axis=1)] = np.nan
        return scores

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        rows = (values - self.centre) / self.deviations
        for i, (answers, responses, _) in self.responses.items():
            rows[:, i] = np.interp(values[:, i], answers, responses)
        return rows

    def require_known_answers(self, values: np.ndarray) -> None:
        """Refuse rows (N, n) with an ordinal answer outside the range that was fitted."""
        for i, (answers, _, _) in self.responses.items():
            outside = (values[:, i] < answers[0]) | (values[:, i] > answers[-1])
            if outside.any():
                raise InputError(
                    f"{self.names[i]!r} has the answer {values[outside, i][0]:g}, but the fit had only "
                    f"answers from {answers[0]:g} to {answers[-1]:g}"
                )


def _bartlett_weights(loadings: np.ndarray, implied: np.ndarray) -> np.ndarray:
    """Θ⁻¹P A⁻¹ (n, k). They are NaN for a factor that these variables do not determine.

    Σ gives the same weights as Θ, and also where a residual variance is zero.
    """
    weighted = np.linalg.solve(implied, loadings)
    precision = loadings.T @ weighted
    inverse = np.linalg.pinv(precision, rcond=1e-12, hermitian=True)
    return np.where((inverse @ precision).diagonal() > 1 - 1e-6, weighted @ inverse, np.nan)
