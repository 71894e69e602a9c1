"""What a regression returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.data.predictors import Coding
from simstudy.regression import text
from simstudy.regression.diagnostics import Diagnostics
from simstudy.result import Result, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CORRELATIONS = 1000  # predictors whose correlation matrix `to_dict` includes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Regression(Result):
    """A fitted model, in the data's units.

    Attributes:
        estimates: A row for any intercept, then one for each predictor: `estimate` and `standardised`.
            Least squares adds the `vif` among the selected predictors. Only `ols` adds `se`, `t`, `p_value`,
            `lower` and `upper`, which do not hold after selection or shrinkage.
        selected: The predictors that are in the model. The others have the coefficient zero.
        statistics: `rss` and `r_squared`; after least squares also `adjusted_r_squared`, `aic`, `bic`,
            `mallows_cp`, `log_likelihood`, `residual_se` and `df_residual`; for `ols` the F test.
        diagnostics: Of all the predictors, before any is dropped.
        se: For `ols`, the kind of standard errors: `classical`, `hc3`, `robust` or `jackknife`.
        coding: How the table's columns became the predictors.
        steps: For selection, each step's `action`, `variable` and the value that decided it.
        path: The standardised coefficients at each step, penalty or number of components.
        validation: The cross-validated `mse` and its `se`, at each penalty or number of components.
    """

    method: str
    response: str
    predictors: tuple[str, ...]
    n_obs: int
    estimates: pd.DataFrame
    selected: tuple[str, ...]
    statistics: dict[str, float]
    diagnostics: Diagnostics
    level: float
    se: str | None
    coding: Coding
    penalty: float | None = None
    components: int | None = None
    steps: pd.DataFrame | None = None
    path: pd.DataFrame | None = None
    validation: pd.DataFrame | None = None
    dropped: int
    notes: tuple[str, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        """The predictors, and then the response."""
        return (*self.predictors, self.response)

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """The levels of each categorical predictor."""
        return self.coding.levels

    @property
    def loglik(self) -> float | None:
        """The normal log-likelihood, unless the coefficients were shrunk."""
        return self.statistics.get("log_likelihood")

    @property
    def has_intercept(self) -> bool:
        return len(self.estimates) > len(self.predictors)

    @property
    def intercept(self) -> float:
        return float(self.estimates["estimate"].iloc[0]) if self.has_intercept else 0.0

    @property
    def coefficients(self) -> pd.Series:
        return self.estimates["estimate"].iloc[-len(self.predictors) :]

    @property
    def vif(self) -> pd.Series:
        return pd.Series(self.diagnostics.vif, self.predictors, name="vif")

    @property
    def correlation(self) -> pd.DataFrame:
        return pd.DataFrame(self.diagnostics.correlation, self.predictors, self.predictors)

    def predict(self, data: Any) -> np.ndarray:
        """Fitted values for new rows, which are NaN where a predictor is missing.

        `data` is a DataFrame or dict with the selected predictors, or an array with all of them.
        """
        used = list(self.selected)
        return self.intercept + self.coding.encode(data, used) @ self.coefficients[used].to_numpy()

    def table(self) -> pd.DataFrame:
        """The table of coefficients."""
        return self.estimates.copy()

    def plot(self) -> "Figure":
        """Draw the coefficient path and the cross-validation curve, or what the method has in their place."""
        from simstudy.regression.plots import draw

        title = f"{self.response}: {self.method}, N = {self.n_obs:,}"
        search = {"path": self.path, "steps": self.steps, "validation": self.validation}
        chosen = self.penalty or self.components
        slopes = self.estimates.iloc[-len(self.predictors) :]
        return draw(title, slopes, self.vif, self.selected, level=self.level, chosen=chosen, **search)

    def sections(self) -> Iterator[str | Table]:
        return text.sections(self)

    def contents(self) -> dict[str, Any]:
        model = ("method", "response", "predictors", "variables", "n_obs", "dropped", "intercept", "selected")
        settings = ("penalty", "components", "level", "se", "levels")
        small = len(self.predictors) <= MOST_CORRELATIONS
        return {
            **{name: getattr(self, name) for name in (*model, *settings)},
            "coefficients": self.coefficients.to_dict(),
            "table": self.estimates.reset_index(),
            **self.statistics,
            "loglik": self.loglik,
            "vif": self.vif.to_dict(),
            "rank": self.diagnostics.rank,
            "condition_number": self.diagnostics.condition_number,
            "correlation": self.diagnostics.correlation if small else None,
            "steps": self.steps,
            "validation": None if self.validation is None else self.validation.reset_index(),
            "notes": self.notes,
        }
