"""A fitted factor model, and what follows from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.data import Sample
from simstudy.errors import InputError, unknown
from simstudy.factor import report
from simstudy.factor.estimation.exploratory import at_bound
from simstudy.factor.inference.assessment import STATISTICS, Assessment
from simstudy.factor.inference.standard_errors import standard_errors
from simstudy.factor.parallel_analysis import ParallelAnalysis, parallel_factors
from simstudy.factor.plots import overview
from simstudy.factor.scores import SCORES, latent_responses, model_weights, score_rows
from simstudy.scaling import standardised

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SETTINGS = ("variables", "factors", "n_obs", "method", "correlation", "rotation", "test", "se", "edges")
_FINDINGS = ("headline", "identified", "generic", "identification", "undetermined", "heywood", "notes")
_ESTIMATES = (
    *("loadings", "loading_se", "factor_correlations", "factor_correlation_se", "structure"),
    *("communalities", "uniquenesses", "theta", "contributions", "proportions", "cumulative_proportions"),
    *("residual_correlations", "common_covariance", "residual_covariance"),
)


@dataclass(frozen=True, kw_only=True)
class FactorFit(Assessment):
    """R ≈ PΦP' + Θ, for the standardised variables. `print` shows what the command shows.

    The tests, indices, standard errors and `identified` are computed when they are first read.

    Attributes:
        loadings: The pattern P (n, k). Like Φ and Θ, it is NaN unless `has_estimates`.
        factor_correlations: Φ (k, k).
        theta: The residual covariances Θ (n, n).
        power: The exponent of promax.
        identify: Returns `simstudy.identifiability.identification` for these data and this model.
    """

    sample: Sample = field(repr=False)
    rotation: str
    loadings: np.ndarray
    factor_correlations: np.ndarray
    theta: np.ndarray
    power: float = field(repr=False)
    identify: Callable[[], Any] = field(repr=False)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.sample.names

    @property
    def factors(self) -> list[str]:
        model = self.solution.specification.model
        return list(model.factors) if model else [f"F{j + 1}" for j in range(self.loadings.shape[1])]

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """The pairs of variables whose residuals may correlate."""
        return tuple((self.variables[i], self.variables[j]) for i, j in self.solution.specification.edges)

    @property
    def correlation(self) -> str:
        """Which correlations were fitted, in words."""
        return self.solution.moments.description

    @property
    def has_estimates(self) -> bool:
        """False if other estimates, as near to these as one likes, fit exactly as well."""
        return self.solution.freedom.determined

    @cached_property
    def _shown(self) -> Any:
        return self.identify()

    @property
    def generic(self) -> str:
        """What holds for almost all loadings, as in `check`: `identified`, `several` and so on."""
        return self._shown.generic

    @property
    def identified(self) -> bool | None:
        """True if the data certify the model, False if it has rival solutions, and otherwise None."""
        if not self.has_estimates or self.generic in ("several", "infinite"):
            return False
        return self._shown.identified or None

    @property
    def identification(self) -> str:
        """What is proved about identifiability, or what the data have not shown, in words."""
        if self.has_estimates:
            return self._shown.sentence
        return report.why_undetermined(
            self.undetermined, bool(self.edges), bool(self.solution.specification.model)
        )

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The variables whose residuals could change a little without changing the fit."""
        return tuple(compress(self.variables, self.solution.freedom.loose))

    @property
    def heywood(self) -> tuple[str, ...]:
        """The variables at the bound of Θ."""
        return tuple(compress(self.variables, at_bound(self.solution.estimate.theta) & self.has_estimates))

    @property
    def headline(self) -> str:
        """Whether the model fits, and whether its estimates are the only solution."""
        return report.headline(self.fit_test, self.identified, self.has_estimates)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the data, what is assumed of them, and what is amiss in the estimates."""
        moments, found = self.solution.moments, self.solution.estimate
        improper = self.has_estimates and np.linalg.eigvalsh(found.phi)[0] <= 0
        return (*self.sample.notes, *moments.notes, *moments.assumptions, *[report.IMPROPER] * bool(improper))

    @cached_property
    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        return standard_errors(self.solution, self.se == "robust", self.rotation, self.power, self.loadings)

    @property
    def loading_se(self) -> np.ndarray:
        """The standard errors (n, k) of `loadings`. A loading fixed at zero has 0."""
        return self._errors[0]

    @property
    def factor_correlation_se(self) -> np.ndarray:
        return self._errors[1]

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
        return standardised(self.theta)[0][tuple(self.solution.specification.edges.T)]

    @property
    def standard_deviations(self) -> np.ndarray:
        """What each variable was divided by. With latent correlations, each is taken as 1."""
        return np.sqrt(self.solution.moments.covariance.diagonal()) * self.solution.scale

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
        return parallel_factors(self.solution.moments)

    def table(self) -> pd.DataFrame:
        """Each variable's loadings, communality and uniqueness."""
        loadings = pd.DataFrame(self.loadings, list(self.variables), self.factors)
        return loadings.assign(communality=self.communalities, uniqueness=self.uniquenesses)

    def score_weights(self, method: str = "regression") -> np.ndarray:
        """What complete, standardised rows are multiplied by: R⁻¹PΦ, or for `bartlett` Θ⁻¹P (P'Θ⁻¹P)⁻¹."""
        self._require_scores(method)
        moments, deviations = self.solution.moments, self.standard_deviations
        if method == "regression" and moments.kind == "pearson":
            return np.linalg.solve(moments.covariance / np.outer(deviations, deviations), self.structure)
        return model_weights(method, self.loadings, self.factor_correlations, self.theta)

    def scores(self, method: str = "regression") -> pd.DataFrame:
        """The factor scores of the rows, under their labels. A row with gaps is scored from what it has."""
        self._require_scores(method)
        moments, values = self.solution.moments, self.solution.moments.values
        if values is None:
            raise InputError("scores need the observations, but a matrix was given")
        if moments.kind == "pearson":
            scores = (values - values.mean(axis=0)) / self.standard_deviations @ self.score_weights(method)
        else:
            theta = self.theta.copy()
            if moments.kind == "em":
                rows = (values - moments.em.mean) / self.standard_deviations
            else:
                rows = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)
            for i in np.flatnonzero(moments.ordinal):
                rows[:, i], noise = latent_responses(values[:, i])
                theta[i, i] += noise
            scores = score_rows(method, rows, self.loadings, self.factor_correlations, theta)
        return pd.DataFrame(scores, pd.Index(self.sample.labels, name="row"), self.factors)

    def plot(self) -> "Figure":
        """The scree plot, a heat map of the loadings, and a biplot of the first two factors."""
        self._require_estimates("loadings to plot")
        scores = None if self.sample.values is None else self.scores().to_numpy()
        return overview(self.parallel, self.loadings, self.variables, self.factors, scores)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. Estimates that the data do not determine are None."""
        found = {name: getattr(self, name) for name in _FINDINGS + _SETTINGS + STATISTICS}
        return found | {name: getattr(self, name) if self.has_estimates else None for name in _ESTIMATES}

    def __str__(self) -> str:
        model = self.solution.specification.model
        return report.of_fit(self.to_dict(), self.fit_test, model.pattern if model else None)

    def _require_scores(self, method: str) -> None:
        if method not in SCORES:
            raise unknown("kind of scores", method, SCORES)
        self._require_estimates("factor scores")

    def _require_estimates(self, wanted: str) -> None:
        if not self.has_estimates:
            raise InputError(f"the model is not identified, so it has no {wanted}")
