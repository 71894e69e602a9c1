"""A fit in words and tables. Everything here takes plain values, such as those of `FactorFit.to_dict`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.display import aligned
from simstudy.errors import listing
from simstudy.factor.inference.freedom import MAX_PARAMETERS
from simstudy.factor.inference.goodness import FitTest

ALPHA = 0.05
IMPROPER = (
    "The factor correlations are not positive definite, so no real factors have them. "
    "Two of the factors may be one, or the pattern may be wrong."
)


def headline(test: FitTest, identified: bool | None, has_estimates: bool) -> str:
    """One sentence on the fit, and one on whether the estimates are the only solution."""
    figures = f"χ² = {test.chi_square:.1f} on {test.df:,} df, p = {test.p_value:.2g}"
    if not test.converged:
        fit = "The fit DID NOT CONVERGE, so its estimates and its test are in doubt."
    elif test.df <= 0:
        fit = "The model has no degrees of freedom, so its fit cannot be tested."
    elif math.isnan(test.p_value):
        fit = "The fit was not tested, since only the scaled test holds here."
    elif test.p_value < ALPHA:
        fit = f"The model DOES NOT FIT ({figures})."
    else:
        fit = f"The test of fit does not reject the model ({figures})."
    if not has_estimates:
        return f"{fit} It is not identified, so no estimates are given."
    if identified:
        return f"{fit} If the model holds, it is identified."
    shown = "is not shown to be" if identified is None else "is not"
    return f"{fit} It {shown} identified: the estimates are one solution among possibly several."


def why_undetermined(variables: Sequence[str], has_edges: bool, confirmatory: bool) -> str:
    """Why a fit has no estimates, and what to change."""
    if confirmatory:
        what = f"residuals for {listing(variables)}" if variables else "loadings or factor correlations"
        return f"Other {what} would fit as well. `check` with the same model says what to change."
    if not variables:
        return "Fewer factors fit as well: lower k."
    remedy = "lower k, add variables or drop edges" if has_edges else "lower k or add variables"
    return f"Other residuals for {listing(variables)} would fit as well: {remedy}."


def of_fit(fit: dict[str, Any], test: FitTest, pattern: np.ndarray | None) -> str:
    """What `fit factor` prints. `pattern` marks the free loadings of a confirmatory model."""
    kind = "Factor analysis" if pattern is None else "Confirmatory factor analysis"
    parts = [opening(f"{kind} by {fit['method']}: k = {len(fit['factors'])}, ", fit)]
    parts.append(f"{fit['headline']}\n{fit['identification']}")
    if fit["loadings"] is not None:
        parts += _estimates(fit, pattern)
    return "\n\n".join([*parts, "\n".join([*_statistics(fit, test), *fit["notes"]])])


def opening(title: str, fit: dict[str, Any]) -> str:
    """A title, and the data that were fitted."""
    variables = fit["variables"]
    return (
        f"{title}{len(variables):,} variables, N = {fit['n_obs']:,}\n"
        f"Variables: {listing(variables, 200)}\nFitted to {fit['correlation']}."
    )


def _estimates(fit: dict[str, Any], pattern: np.ndarray | None) -> list[str]:
    def table(title: str, values: Any, rows: Any = None, columns: Any = None) -> str:
        return f"{title}\n{aligned(pd.DataFrame(values, rows, columns), 'z.3f')}"

    def with_errors(values: np.ndarray, errors: np.ndarray, rows: Any) -> pd.DataFrame:
        brackets = pd.DataFrame(errors, rows, factors).map(lambda se: f" ({se:.3f})" if se > 0 else "")
        return pd.DataFrame(values, rows, factors).map("{: z.3f}".format) + brackets

    variables, factors, phi = fit["variables"], fit["factors"], fit["factor_correlations"]
    loadings = with_errors(fit["loadings"], fit["loading_se"], variables)
    rotation = fit["rotation"] if fit["rotation"] != "none" and len(factors) > 1 else "unrotated"
    errors = f", with {fit['se']} standard errors" * bool(np.isfinite(fit["loading_se"]).all())
    shares = [fit["contributions"], fit["proportions"], fit["cumulative_proportions"]]
    shown = loadings if pattern is None else loadings.where(pattern, "")
    parts = [
        table(
            f"Standardised loadings, {rotation}{errors}",
            shown.assign(communality=fit["communalities"], uniqueness=fit["uniquenesses"]),
        ),
        table("Variance explained", shares, ["contribution", "proportion", "cumulative"], factors),
    ]
    if not np.allclose(phi, np.eye(len(phi))):
        parts.append(table("Factor correlations", with_errors(phi, fit["factor_correlation_se"], factors)))
        if pattern is None:
            parts.append(
                table("Structure: correlations with the factors", fit["structure"], variables, factors)
            )
    if fit["edges"]:
        pairs = [f"{a} ~~ {b}" for a, b in fit["edges"]]
        parts.append(table("Residual edges", fit["residual_correlations"], pairs, ["correlation"]))
    return parts


def _statistics(fit: dict[str, Any], test: FitTest) -> list[str]:
    def figures(*names: str, digits: int) -> list[str]:
        return [f"{name.upper()} {fit[name]:.{digits}f}" for name in names if not math.isnan(fit[name])]

    line, indices = f"χ² = {test.chi_square:.2f} on {test.df:,} df", figures("cfi", "tli", "srmr", digits=3)
    if not math.isnan(test.p_value):
        line += f", p = {test.p_value:.3g}"
        low, high = fit["rmsea_interval"]
        indices.insert(0, f"RMSEA {test.rmsea:.3f} (90% interval {low:.3f} to {high:.3f})")
    starts = f"the best of {fit['starts']} starts" if fit["starts"] > 1 else "one start"
    lines = [
        f"{line}, {test.description if test.df > 0 else 'so there is no test'}",
        ", ".join(indices),
        ", ".join([f"Discrepancy {fit['discrepancy']:.6g}", *figures("aic", "bic", digits=2)]),
        f"{'Converged' if test.converged else 'DID NOT CONVERGE'}, from {starts}.",
    ]
    if fit["heywood"]:
        lines.append(
            f"Heywood case: the residuals of {listing(fit['heywood'])} reached the bound 0.005. "
            "The standard errors do not allow for that."
        )
    if fit["loadings"] is not None and np.isnan(fit["loading_se"]).any():
        lines.append(
            f"No standard errors: they need an invertible information matrix, and at most {MAX_PARAMETERS:,} "
            "parameters."
        )
    return lines
