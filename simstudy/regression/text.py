"""A regression in words and tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from simstudy.data.display import p_value
from simstudy.errors import listing
from simstudy.result import Table

if TYPE_CHECKING:
    from simstudy.regression.result import Regression

MOST_ROWS = 100
MOST_CORRELATIONS = 12
_STATISTICS = {
    "r_squared": "R²",
    "adjusted_r_squared": "adjusted R²",
    "residual_se": "residual SE",
    "aic": "AIC",
    "bic": "BIC",
    "mallows_cp": "Cp",
}
_ERRORS = {
    "hc3": " from HC3 standard errors",
    "robust": " from robust standard errors",
    "jackknife": " from jackknife standard errors",
}


def sections(result: "Regression") -> Iterator[str | Table]:
    """What `fit regression` prints."""
    yield "\n".join(_heading(result))
    if result.steps is not None and len(result.steps):
        yield Table("Steps", result.steps.fillna({"variable": ""}).head(MOST_ROWS), ".6g", index=False)
    yield _coefficients(result)
    yield "\n".join(_fit(result))
    found, p = result.diagnostics, len(result.predictors)
    if 1 < p <= MOST_CORRELATIONS and result.has_intercept:
        yield Table("Correlations of the predictors", result.correlation.round(2) + 0.0)
    yield (
        f"All predictors: rank {found.rank:,} of {p:,}, condition number {found.condition_number:.4g}, "
        f"VIFs of 10 or more: {(found.vif >= 10).sum():,}"
    )
    yield "\n".join(result.notes)


def _heading(result: "Regression") -> Iterator[str]:
    count = f"{len(result.selected):,} of {len(result.predictors):,} predictors"
    yield f"Regression of {result.response} by {result.method}: {count}, {result.n_obs:,} rows"
    if not result.has_intercept:
        yield "There is no intercept, so R² and the VIFs are taken about zero, not about the means."
    if result.method != "ols":
        yield f"Candidates: {listing(result.predictors)}"
    how = "" if result.validation is None else ", chosen by cross-validation"
    if result.components:
        yield f"Components: {result.components}{how}"
    elif result.penalty is not None:
        yield f"Penalty: {result.penalty:.6g}{how}"


def _coefficients(result: "Regression") -> Table:
    table, title = result.table().rename_axis(None), "Coefficients"
    if "vif" not in table:
        table["vif"] = result.vif
    if result.se:
        title += f", with {100 * result.level:g}% intervals{_ERRORS.get(result.se, '')}"
        table["p_value"] = ["<1e-300" if p < 1e-300 else p for p in table["p_value"]]
    table = table.drop(list(set(result.predictors).difference(result.selected)))
    if len(result.selected) > MOST_ROWS:
        sizes = table["standardised"].abs().fillna(np.inf)
        table = table[sizes.rank(ascending=False, method="first") <= MOST_ROWS + result.has_intercept]
        title += f" (the {MOST_ROWS} largest; --json has all)"
    return Table(title, table, ".5g")


def _fit(result: "Regression") -> Iterator[str]:
    values = result.statistics
    yield ", ".join(f"{label} {values[key]:.6g}" for key, label in _STATISTICS.items() if key in values)
    if "f_statistic" in values:
        df = f"{len(result.predictors)}, {round(values['df_residual'], 1)}"
        yield f"F({df}) = {values['f_statistic']:.4g}, {p_value(values['f_p_value'])}"
