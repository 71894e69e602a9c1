"""What a factor analysis prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.errors import listing
from simstudy.factor import report
from simstudy.factor.estimation.profile import BOUND
from simstudy.factor.inference.freedom import MAX_PARAMETERS
from simstudy.result import Table

if TYPE_CHECKING:
    from simstudy.factor.result import FactorFit


def improper(fit: "FactorFit") -> Iterator[str]:
    """Each way in which no real factors and residuals could have the estimates."""
    phi, factors = fit.factor_correlations, fit.factors
    if negative := [factors[f] for f in np.flatnonzero(phi.diagonal() < 0)]:
        yield f"the variance of {listing(negative)} is negative"
    elif len(beyond := np.argwhere(np.triu(abs(phi), 1) > 1)):
        yield listing(
            (f"{factors[f]} and {factors[g]} have a correlation of {phi[f, g]:.3f}" for f, g in beyond), 3
        )
    elif np.linalg.eigvalsh(phi)[0] <= 0:
        yield "the factor correlations are not positive definite"
    if fit.heywood:
        yield f"the residuals of {listing(fit.heywood)} are at their bound (a Heywood case)"


def why_undetermined(fit: "FactorFit") -> str:
    """Why a fit has no estimates, and what to change."""
    variables = fit.undetermined
    if fit.model:
        what = f"residuals for {listing(variables)}" if variables else "loadings or factor correlations"
        return f"Other {what} would fit as well. `check` with the same model says what to change."
    if not variables:
        return "Fewer factors fit as well: lower k."
    remedy = ", add variables or drop correlated residuals" if fit.edges else " or add variables"
    return f"Other residuals for {listing(variables)} would fit as well: lower k{remedy}."


def sections(fit: "FactorFit") -> Iterator[str | Table]:
    kind = "Confirmatory factor analysis" if fit.model else "Factor analysis"
    title = f"{kind} by {fit.method}: k = {len(fit.factors)}, "
    yield report.opening(title, fit.variables, fit.n_obs, fit.correlation)
    yield f"{fit.headline}\n{fit.identification}"
    if fit.has_estimates:
        yield from _estimates(fit)
        yield report.releases_table(fit.releases)
    yield "\n".join([*report.statistics(fit), *_cautions(fit), *fit.notes])


def _estimates(fit: "FactorFit") -> Iterator[Table]:
    variables, factors, phi = list(fit.variables), fit.factors, fit.factor_correlations
    confirmatory = fit.model is not None

    def table(title: str, values: Any, rows: Any = None) -> Table:
        return Table(title, pd.DataFrame(values, rows, None if rows is None else factors), "z.3f")

    loadings = _with_errors(fit.loadings, fit.loading_se, variables, factors)
    if confirmatory:
        loadings = loadings.where((fit.loadings != 0) | (fit.loading_se > 0), "")
    rotation = fit.rotation if fit.rotation != "none" and len(factors) > 1 else "unrotated"
    errors = f", with {fit.se} standard errors" if np.isfinite(fit.loading_se).all() else ""
    loadings = loadings.assign(communality=fit.communalities, uniqueness=fit.uniquenesses)
    yield table(f"Standardised loadings, {rotation}{errors}", loadings)
    shares = [fit.contributions, fit.proportions, fit.cumulative_proportions]
    yield table("Variance explained", shares, ["contribution", "proportion", "cumulative"])
    if not np.allclose(phi, np.eye(len(phi))):
        yield table("Factor correlations", _with_errors(phi, fit.factor_correlation_se, factors, factors))
        if not confirmatory:
            yield table("Structure: correlations with the factors", fit.structure, variables)
    if fit.edges:
        pairs = [" ~~ ".join(each) for each in fit.edges]
        shown = _with_errors(fit.residual_correlations, fit.residual_correlation_se, pairs, ["correlation"])
        yield table("Correlated residuals", shown)
    yield table(
        "Weights of the regression scores, and their determinacy: each score's correlation with its factor",
        np.vstack([fit.score_weights(), fit.determinacy()]),
        [*variables, "determinacy"],
    )


def _with_errors(values: np.ndarray, errors: np.ndarray, rows: list[str], columns: list[str]) -> pd.DataFrame:
    brackets = pd.DataFrame(errors, rows, columns).map(lambda se: f" ({se:.3f})" if se > 0 else "")
    return pd.DataFrame(values, rows, columns).map("{: z.3f}".format) + brackets


def _cautions(fit: "FactorFit") -> Iterator[str]:
    yield report.search_sentence(fit.converged, fit.starts)
    if fit.heywood:
        yield f"The standard errors do not allow for the bound of {BOUND} on the residuals."
    if len(fit.improper) > bool(fit.heywood):
        yield "No real factors have these correlations. Two of them may be one, or the pattern may be wrong."
    if fit.has_estimates and np.isnan(fit.loading_se).any():
        yield (
            f"No standard errors: they need an invertible information matrix, and at most {MAX_PARAMETERS:,} "
            "parameters."
        )
