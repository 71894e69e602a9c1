"""What `fit sem` prints."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.errors import listing
from simstudy.factor import report
from simstudy.result import Table
from simstudy.sem.estimation import is_improper
from simstudy.sem.model import COVARIANCE, Model

if TYPE_CHECKING:
    from simstudy.sem.result import SemFit

_TITLES = {
    "=~": "Loadings",
    "~": "Regressions",
    "~~": "Covariances, and their correlations",
    "variances": "Variances",
    "~1": "Intercepts",
    ":=": "Defined parameters",
}


def identification(fit: "SemFit", proved: str, *, has_test: bool) -> str:
    """The sentence on what is `proved` of the model, and where that is not all, of its estimates."""
    if not fit.has_estimates:
        others = f"Other values of {listing(fit.undetermined) or 'some parameters'} fit as well."
        if fit.generic == "identified":
            return f"The model is identified for almost all values, but not at these estimates. {others}"
        return f"{others} `check` with the same model says more."
    if has_test:
        return proved
    near = " No other solution lies near the estimates." if fit.converged else ""
    return f"We have no test of that from data.{near}"


def improper(model: Model, parameters: np.ndarray, groups: Sequence[str]) -> Iterator[str]:
    """Each way in which no real variables could have these estimates."""
    if not is_improper(model, parameters):
        return
    values = model.values(parameters)
    variances = model.matrices(values)[1].diagonal(0, 1, 2)
    bounds = np.sqrt(abs(variances[model.group, model.row] * variances[model.group, model.column]))
    where = [f" in group {name}" for name in groups] or [""]
    negative = [model.entries[entry] for entry in np.flatnonzero(model.is_variance & (values < 0))]
    beyond = np.flatnonzero((model.kind == COVARIANCE) & (abs(values) > bounds * (1 + 1e-8)) & (bounds > 0))
    if negative:
        names = listing((each.lhs + where[each.group] for each in negative), 5)
        yield f"the variance is negative for {names}"
    for entry in beyond[:3]:
        lhs, _, rhs, group, _ = model.entries[entry]
        yield f"{lhs} and {rhs} have a correlation of {values[entry] / bounds[entry]:.3f}{where[group]}"
    if not negative and not len(beyond):
        yield "the covariances of the factors or residuals are not positive definite"


def notes(fit: "SemFit") -> Iterator[str]:
    yield from (*fit.group_notes, *fit.model.notes)
    for name, sample, group in zip(fit.groups or [""], fit.samples, fit.fitted.groups, strict=True):
        for note in (*sample.notes, *group.moments.notes):
            is_shared = all(note in other.notes for other in fit.samples)
            yield note if is_shared or not name else f"Group {name}: {note}"
        yield from group.moments.assumptions
    if fit.samples[0].matrix == "correlation":
        yield "Only the standardised estimates' errors allow for the matrix being one of correlations."
    if fit.groups and fit.samples[0].clusters is not None:
        yield "The groups are taken as independent, even where they share a cluster."


def sections(fit: "SemFit") -> Iterator[str | Table]:
    opening = report.opening(
        f"Structural equation model by {fit.method}: ", fit.variables, fit.n_obs, fit.correlation
    )
    if fit.groups:
        sizes = (f"{name} (N = {size:,})" for name, size in zip(fit.groups, fit.group_sizes, strict=True))
        opening += f"\nGroups: {listing(sizes)}"
    yield opening
    yield f"{fit.headline}\n{fit.identification}"
    if fit.has_estimates:
        yield from _estimates(fit)
        yield report.releases_table(fit.releases)
    lines = [report.search_sentence(fit.converged, fit.starts)]
    if fit.has_estimates:
        lines.append(
            f"The standard errors are {'robust' if fit.se == 'robust' else 'those of normal theory'}."
        )
    yield "\n".join([*report.statistics(fit), *lines, *fit.notes])


def _estimates(fit: "SemFit") -> Iterator[Table]:
    """A table for each kind of parameter in each group. Entries that are fixed at zero are left out."""
    table = fit.parameters[fit.parameters["free"] | (fit.parameters["estimate"] != 0)]
    kinds = table["op"].mask((table["op"] == "~~") & (table["lhs"] == table["rhs"]), "variances")
    shown, positions = _shown(table), table.groupby(["group", kinds]).indices
    for group in [*range(1, fit.model.n_groups + 1), 0]:
        where = f", group {fit.groups[group - 1]}" if fit.groups and group else ""
        for kind, title in _TITLES.items():
            if (group, kind) in positions:
                yield Table(title + where, shown.take(positions[group, kind]))


def _shown(rows: pd.DataFrame) -> pd.DataFrame:
    def numbers(name: str, *, blank_zero: bool = False) -> list[str]:
        return ["" if np.isnan(x) or (blank_zero and x == 0) else _number(x) for x in rows[name]]

    names = []
    for lhs, op, rhs, label in rows[["lhs", "op", "rhs", "label"]].itertuples(index=False):
        name = f"{lhs} ~ 1" if op == "~1" else f"{lhs} {op} {rhs}"
        names.append(f"{name} ({label})" if label and op != ":=" else name)
    columns = {
        "estimate": numbers("estimate"),
        "se": numbers("se", blank_zero=True),
        "p": ["" if np.isnan(p) else f"{p:.3f}" if p >= 0.001 else "<0.001" for p in rows["p_value"]],
        "standardised": numbers("std_estimate"),
        "its se": numbers("std_se", blank_zero=True),
    }
    return pd.DataFrame(columns, names)


def _number(value: float) -> str:
    """Three decimals, unless the units are so small or large that those would not serve."""
    return f"{value:z.3f}" if abs(value) < 1e-12 or 5e-4 <= abs(value) < 1e7 else f"{value:.2e}"
