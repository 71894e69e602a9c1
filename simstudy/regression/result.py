"""What a regression returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.data.predictors import dummies
from simstudy.regression.diagnostics import Diagnostics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CORRELATIONS = 1000  # predictors whose correlation matrix `to_dict` includes


@dataclass(frozen=True, kw_only=True)
class Regression:
    """A fitted model, in the data's units.

    Attributes:
        table: A row for the intercept, then one for each predictor: `estimate` and `standardised`. Least
            squares adds the `vif` among the selected predictors. Only `ols` adds `se`, `t`, `p_value`,
            `lower` and `upper`, which do not hold after selection or shrinkage.
        selected: The predictors that are in the model. The others have the coefficient zero.
        statistics: `rss` and `r_squared`; after least squares also `adjusted_r_squared`, `aic`, `bic`,
            `mallows_cp`, `log_likelihood`, `residual_se` and `df_residual`; for `ols` the F test.
        diagnostics: Of all the predictors, before any is dropped.
        se: For `ols`, the kind of standard errors: `classical` or `hc3`.
        levels: The levels of each text predictor. Its dummies stand for all but the first.
        steps: For selection, each step's `action`, `variable` and the value that decided it.
        path: The standardised coefficients at each step, penalty or number of components.
        validation: The cross-validated `mse` and its `se`, at each penalty or number of components.
    """

    method: str
    response: str
    predictors: tuple[str, ...]
    n_obs: int
    table: pd.DataFrame
    selected: tuple[str, ...]
    statistics: dict[str, float]
    diagnostics: Diagnostics
    level: float
    se: str | None
    levels: dict[str, tuple[str, ...]]
    penalty: float | None = None
    components: int | None = None
    steps: pd.DataFrame | None = field(default=None, repr=False)
    path: pd.DataFrame | None = field(default=None, repr=False)
    validation: pd.DataFrame | None = field(default=None, repr=False)
    dropped: int
    notes: tuple[str, ...]

    @property
    def intercept(self) -> float:
        return float(self.table["estimate"].iloc[0])

    @property
    def coefficients(self) -> pd.Series:
        return self.table["estimate"].iloc[1:]

    @property
    def vif(self) -> pd.Series:
        return pd.Series(self.diagnostics.vif, self.predictors, name="vif")

    @property
    def correlation(self) -> pd.DataFrame:
        return pd.DataFrame(self.diagnostics.correlation, self.predictors, self.predictors)

    def predict(self, data: Any) -> np.ndarray:
        """Fitted values for a DataFrame with the selected predictors, or an array with all of them."""
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data, columns=self.predictors)
        used = list(self.selected)
        frame = frame.rename(columns=str)
        coded = [dummies(frame[name], levels) for name, levels in self.levels.items() if name in frame]
        values = pd.concat([frame, *coded], axis=1)[used].to_numpy(dtype=float)
        return self.intercept + values @ self.coefficients[used].to_numpy()

    def plot(self) -> "Figure":
        """Draw the coefficient path and the cross-validation curve, or what the method has in their place."""
        from simstudy.regression.plots import draw

        title = f"{self.response}: {self.method}, N = {self.n_obs:,}"
        search = {"path": self.path, "steps": self.steps, "validation": self.validation}
        chosen = self.penalty or self.components
        return draw(title, self.table, self.vif, self.selected, level=self.level, chosen=chosen, **search)

    def to_dict(self) -> dict[str, Any]:
        """The result as `--json` prints it."""
        plain = ("method", "response", "predictors", "n_obs", "dropped", "intercept", "selected")
        small = len(self.predictors) <= MOST_CORRELATIONS
        return {
            **{
                name: getattr(self, name)
                for name in (*plain, "penalty", "components", "level", "se", "levels")
            },
            "coefficients": self.coefficients.to_dict(),
            "table": self.table.reset_index().to_dict("records"),
            **self.statistics,
            "vif": self.vif.to_dict(),
            "rank": self.diagnostics.rank,
            "condition_number": self.diagnostics.condition_number,
            "correlation": self.diagnostics.correlation if small else None,
            "steps": None if self.steps is None else self.steps.to_dict("records"),
            "validation": None
            if self.validation is None
            else self.validation.reset_index().to_dict("records"),
            "notes": self.notes,
        }
