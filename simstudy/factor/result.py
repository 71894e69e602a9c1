"""A fitted factor model, and what follows from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.data import Sample
from simstudy.errors import InputError, unknown
from simstudy.factor import text
from simstudy.factor.estimation.solution import Solution
from simstudy.factor.inference.assessment import STATISTICS
from simstudy.factor.inference.modification import COLUMNS
from simstudy.factor.inference.standard_errors import Errors, standard_errors
from simstudy.factor.model_fit import ModelFit
from simstudy.factor.new_rows import NewRows
from simstudy.factor.parallel_analysis import ParallelAnalysis, parallel_factors
from simstudy.factor.plots import overview
from simstudy.factor.scores import SCORES, ScoreMethod, Scoring
from simstudy.result import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FINDINGS = (
    *("headline", "identified", "generic", "identification", "undetermined", "improper", "heywood", "notes"),
    *("variables", "factors", "n_obs", "method", "correlation", "rotation", "test", "se", "edges", "starts"),
)
_ESTIMATES = (
    *("loadings", "loading_se", "factor_correlations", "factor_correlation_se", "structure"),
    *("communalities", "uniquenesses", "theta", "contributions", "proportions", "cumulative_proportions"),
    *("residual_correlations", "residual_correlation_se", "common_covariance", "residual_covariance"),
    "releases",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FactorFit(ModelFit):
    """R ≈ PΦP' + Θ, for the standardised variables. `print` shows what the command shows.

    The tests, indices, standard errors and `identified` are computed when they are first read.

    Attributes:
        loadings: The pattern P (n, k). Like Φ and Θ, it is NaN unless `has_estimates`.
        factor_correlations: Φ (k, k).
        theta: The residual covariances Θ (n, n).
        power: The exponent of promax.
    """

    fitted: Solution
    sample: Sample
    new_rows: NewRows
    rotation: str
    loadings: np.ndarray
    factor_correlations: np.ndarray
    theta: np.ndarray
    power: float

    @property
    def variables(self) -> tuple[str, ...]:
        return self.sample.names

    @property
    def factors(self) -> list[str]:
        if self.model:
            return list(self.model.factors)
        return [f"F{j + 1}" for j in range(self.loadings.shape[1])]

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """The pairs of variables whose residuals may correlate."""
        return tuple((self.variables[i], self.variables[j]) for i, j in self.fitted.specification.edges)

    @property
    def correlation(self) -> str:
        """Which correlations were fitted, in words."""
        return self.fitted.moments.description

    @property
    def has_estimates(self) -> bool:
        return self.fitted.freedom.determined

    @property
    def identification(self) -> str:
        """What is proved about identifiability, or what the data have not shown, in words."""
        if self.has_estimates:
            return self._shown.sentence
        return text.why_undetermined(self)

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The variables whose residuals could change a little without changing the fit."""
        return tuple(compress(self.variables, self.fitted.freedom.loose))

    @property
    def heywood(self) -> tuple[str, ...]:
        """The variables at the bound of Θ."""
        return tuple(compress(self.variables, self.fitted.at_bound)) if self.has_estimates else ()

    @property
    def improper(self) -> tuple[str, ...]:
        return tuple(text.improper(self)) if self.has_estimates else ()

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the data and the model, and what is assumed of the data."""
        moments, model = self.fitted.moments, self.model
        return (*self.sample.notes, *(model.notes if model else ()), *moments.notes, *moments.assumptions)

    @property
    def starts(self) -> int:
        """How many starts were tried."""
        return self.fitted.estimate.starts

    @cached_property
    def releases(self) -> pd.DataFrame:
        """After a rejection: the edges or loadings that would help most, and keep the model identified."""
        return super().releases[COLUMNS]

    @cached_property
    def _errors(self) -> Errors:
        return standard_errors(self, self.rotation, self.power, self.loadings)

    @property
    def loading_se(self) -> np.ndarray:
        """The standard errors (n, k) of `loadings`. A loading fixed at zero has 0."""
        return self._errors.loadings

    @property
    def factor_correlation_se(self) -> np.ndarray:
        return self._errors.factor_correlations

    @property
    def residual_correlation_se(self) -> np.ndarray:
        return self._errors.residual_correlations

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
        (i, j), theta = self.fitted.specification.edges.T, self.theta
        return theta[i, j] / np.sqrt(theta[i, i] * theta[j, j])

    @property
    def standard_deviations(self) -> np.ndarray:
        """What each variable was divided by. With latent correlations, each is taken as 1."""
        return np.sqrt(self.fitted.moments.covariance.diagonal()) * self.fitted.scale

    @property
    def common_covariance(self) -> np.ndarray:
        """PΦP' in the variables' own units."""
        return self.structure @ self.loadings.T * np.outer(self.standard_deviations, self.standard_deviations)

    @property
    def residual_covariance(self) -> np.ndarray:
        """Θ in the variables' own units."""
        return self.theta * np.outer(self.standard_deviations, self.standard_deviations)

    @cached_property
    def parallel(self) -> ParallelAnalysis:
        """How many factors parallel analysis finds in the correlations that were fitted."""
        return parallel_factors(self.fitted.moments)

    def table(self) -> pd.DataFrame:
        """Each variable's loadings, communality and uniqueness."""
        loadings = pd.DataFrame(self.loadings, list(self.variables), self.factors)
        return loadings.assign(communality=self.communalities, uniqueness=self.uniquenesses)

    def score_weights(self, method: ScoreMethod = "regression") -> np.ndarray:
        """What complete, standardised rows are multiplied by: R⁻¹PΦ, or for `bartlett` Θ⁻¹P (P'Θ⁻¹P)⁻¹."""
        return self._scoring(method).weights(method)

    def determinacy(self, method: ScoreMethod = "regression") -> np.ndarray:
        """Each factor's correlation (k,) with the scores of complete rows, under the model."""
        return self._scoring(method).determinacy(method)

    def scores(self, method: ScoreMethod = "regression") -> pd.DataFrame:
        """The factor scores of the rows, under their labels. A row with gaps is scored from what it has."""
        scores = self._scoring(method).scores(self._require_rows(), method)
        return pd.DataFrame(scores, pd.Index(self.sample.labels, name="row"), self.factors)

    def predict(self, data: Any, method: ScoreMethod = "regression") -> pd.DataFrame:
        """The factor scores of new rows, which are standardised as the fitted rows were."""
        self._require_rows()
        (values, labels), scoring = self.new_rows.read(data), self._scoring(method)
        scoring.require_known_answers(values)
        return pd.DataFrame(scoring.scores(values, method), labels, self.factors)

    def plot(self) -> "Figure":
        """The scree plot, a heat map of the loadings, and a biplot of the first two factors."""
        self._require_estimates("loadings to plot")
        scores = None if self.sample.values is None else self.scores().to_numpy()
        return overview(self.parallel, self.loadings, self.variables, self.factors, scores)

    def sections(self) -> Iterator[str | Table]:
        return text.sections(self)

    def contents(self) -> dict[str, Any]:
        """Estimates that the data do not determine are None."""
        found = {name: getattr(self, name) for name in _FINDINGS + STATISTICS}
        if not self.has_estimates:
            return found | dict.fromkeys([*_ESTIMATES, "score_weights", "determinacy"])
        scoring = {"score_weights": self.score_weights(), "determinacy": self.determinacy()}
        return found | {name: getattr(self, name) for name in _ESTIMATES} | scoring

    def _scoring(self, method: str) -> Scoring:
        if method not in SCORES:
            raise unknown("kind of scores", method, SCORES)
        self._require_estimates("factor scores")
        return self._scorer

    @cached_property
    def _scorer(self) -> Scoring:
        estimates = self.loadings, self.factor_correlations, self.theta
        return Scoring.of(self.fitted.moments, *estimates, self.standard_deviations)

    def _require_rows(self) -> np.ndarray:
        if self.sample.values is None:
            raise InputError("scores need the observations, but a matrix was given")
        return self.sample.values

    def _require_estimates(self, wanted: str) -> None:
        if not self.has_estimates:
            raise InputError(f"the model is not identified, so it has no {wanted}")
