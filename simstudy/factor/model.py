"""A fitted factor model, and what follows from it."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.data import Sample
from simstudy.errors import InputError, unknown
from simstudy.factor.figures import overview
from simstudy.factor.principal import pca
from simstudy.scaling import standardised

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORES = ("regression", "bartlett")
_ESTIMATES = (
    *("loadings", "factor_correlations", "structure", "communalities", "uniquenesses", "theta"),
    *("contributions", "proportions", "cumulative_proportions", "residual_correlations"),
    *("common_covariance", "residual_covariance"),
)


@dataclass(frozen=True, kw_only=True)
class FactorFit:
    """R ≈ PΦP' + Θ, for the standardised variables. If the model is not `identified`, P, Φ and Θ are NaN.

    Attributes:
        loadings: The pattern P (n, k).
        factor_correlations: Φ (k, k).
        theta: The residual covariances Θ (n, n).
        edges: The pairs of variables whose residuals may correlate.
        df: n(n+1)/2 less the rank of the Jacobian.
        chi_square: With Bartlett's correction for `ml`; Browne's statistic for `uls` and `principal_axis`.
        chi_square_uncorrected: The same without the correction: for `ml`, (N − 1) times the discrepancy.
        starts: How many starts were tried.
        undetermined: The variables whose residuals could change without changing the fit.
        heywood: The variables at the bound of Θ.
    """

    sample: Sample = field(repr=False)
    method: str
    rotation: str
    loadings: np.ndarray
    factor_correlations: np.ndarray
    theta: np.ndarray
    edges: tuple[tuple[str, str], ...]
    discrepancy: float
    df: int
    chi_square: float
    p_value: float
    chi_square_uncorrected: float
    p_value_uncorrected: float
    rmsea: float
    loglik: float
    aic: float
    bic: float
    converged: bool
    starts: int
    identified: bool
    undetermined: tuple[str, ...]
    heywood: tuple[str, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return self.sample.names

    @property
    def n_obs(self) -> int:
        return self.sample.n_obs

    @property
    def factors(self) -> list[str]:
        return [f"F{j + 1}" for j in range(self.loadings.shape[1])]

    @property
    def structure(self) -> np.ndarray:
        """PΦ: the correlations of the variables with the factors."""
        return self.loadings @ self.factor_correlations

    @property
    def communalities(self) -> np.ndarray:
        return (self.loadings * self.structure).sum(axis=1)

    @property
    def uniquenesses(self) -> np.ndarray:
        return self.theta.diagonal()

    @property
    def contributions(self) -> np.ndarray:
        """diag(ΦP'P): the variance that each factor explains. They add up to the total communality."""
        return (self.loadings * self.structure).sum(axis=0)

    @property
    def proportions(self) -> np.ndarray:
        return self.contributions / len(self.variables)

    @property
    def cumulative_proportions(self) -> np.ndarray:
        return self.proportions.cumsum()

    @property
    def residual_correlations(self) -> np.ndarray:
        """One for each of `edges`."""
        correlations, place = standardised(self.theta)[0], self.variables.index
        return np.array([correlations[place(a), place(b)] for a, b in self.edges])

    @property
    def standard_deviations(self) -> np.ndarray:
        return np.sqrt(self.sample.covariance.diagonal())

    @property
    def common_covariance(self) -> np.ndarray:
        """ΛΛ' in the variables' own units."""
        return self.structure @ self.loadings.T * np.outer(self.standard_deviations, self.standard_deviations)

    @property
    def residual_covariance(self) -> np.ndarray:
        """Θ in the variables' own units."""
        return self.theta * np.outer(self.standard_deviations, self.standard_deviations)

    def table(self) -> pd.DataFrame:
        """Each variable's loadings, communality and uniqueness."""
        loadings = pd.DataFrame(self.loadings, list(self.variables), self.factors)
        return loadings.assign(communality=self.communalities, uniqueness=self.uniquenesses)

    def score_weights(self, method: str = "regression") -> np.ndarray:
        """What the standardised data are multiplied by: R⁻¹PΦ, or for `bartlett` Θ⁻¹P (P'Θ⁻¹P)⁻¹."""
        if method not in SCORES:
            raise unknown("kind of scores", method, SCORES)
        self._require_identified("factor scores")
        if method == "regression":
            return np.linalg.solve(standardised(self.sample.covariance)[0], self.structure)
        weighted = np.linalg.solve(self.theta, self.loadings)
        return np.linalg.solve(self.loadings.T @ weighted, weighted.T).T

    def scores(self, method: str = "regression") -> pd.DataFrame:
        """The factor scores of the complete rows, under their labels."""
        weights, values = self.score_weights(method), self.sample.values
        if values is None:
            raise InputError("scores need the observations, but a matrix was given")
        scores = (values - values.mean(axis=0)) @ (weights / self.standard_deviations[:, None])
        return pd.DataFrame(scores, pd.Index(self.sample.labels, name="row"), self.factors)

    def plot(self) -> "Figure":
        """The scree plot, a heat map of the loadings, and a biplot of the first two factors."""
        self._require_identified("loadings to plot")
        parallel = pca(self.sample.covariance, n_obs=self.n_obs).parallel
        scores = None if self.sample.values is None else self.scores().to_numpy()
        return overview(parallel, self.loadings, self.variables, self.factors, scores)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. Estimates that the data do not determine are None."""
        found = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "sample"}
        estimates = {name: getattr(self, name) if self.identified else None for name in _ESTIMATES}
        return {
            "variables": self.variables,
            "n_obs": self.n_obs,
            **found,
            **estimates,
            "notes": self.sample.notes,
        }

    def _require_identified(self, wanted: str) -> None:
        if not self.identified:
            raise InputError(f"the model is not identified, so it has no {wanted}")
