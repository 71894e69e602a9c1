"""Several numbers of factors, fitted to the same data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy.errors import counted
from simstudy.factor import report
from simstudy.factor.parallel_analysis import ParallelAnalysis
from simstudy.factor.plots import scree_figure
from simstudy.factor.result import FactorFit
from simstudy.result import Result, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = ("chi_square", "df", "p_value", "rmsea", "cfi", "tli", "srmr", "loglik", "aic", "bic")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """`fits` holds the fit for each k. `skipped` has each k that leaves negative degrees of freedom."""

    fits: dict[int, FactorFit]
    skipped: tuple[int, ...] = ()

    @property
    def variables(self) -> tuple[str, ...]:
        return self._first.variables

    @property
    def n_obs(self) -> int:
        return self._first.n_obs

    @property
    def converged(self) -> bool:
        """Whether every fit did."""
        return all(fit.converged for fit in self.fits.values())

    @property
    def parallel(self) -> ParallelAnalysis:
        """Parallel analysis of the correlations that were fitted."""
        return self._first.parallel

    @property
    def headline(self) -> str:
        sentences = [f"Parallel analysis suggests {counted(self.parallel.keep, 'factor')}."]
        if fitting := [k for k, fit in self.fits.items() if fit.p_value >= report.ALPHA]:
            sentences.append(f"The smallest k that the test of fit does not reject is {fitting[0]}.")
        elif all(fit.p_value < report.ALPHA for fit in self.fits.values()):
            sentences.append("The test of fit rejects every k here.")
        return " ".join([*sentences, *report.data_sentences([self._first.fitted.moments])])

    @property
    def notes(self) -> tuple[str, ...]:
        skipped = [f"From k = {k} on, the degrees of freedom would be negative." for k in self.skipped[:1]]
        return (*skipped, *self._first.notes)

    def table(self) -> pd.DataFrame:
        """A row for each k. `problems` names what is amiss with its fit."""
        rows = [
            {"k": k} | {name: getattr(fit, name) for name in _COLUMNS} | {"problems": _problems(fit)}
            for k, fit in self.fits.items()
        ]
        return pd.DataFrame(rows).set_index("k")

    def plot(self) -> "Figure":
        """The scree plot of the parallel analysis."""
        return scree_figure(self.parallel)

    def contents(self) -> dict[str, Any]:
        shared = ("variables", "n_obs", "method", "correlation", "test")
        return {
            "headline": self.headline,
            **{name: getattr(self._first, name) for name in shared},
            "fits": self.table().reset_index(),
            "suggested": self.parallel.keep,
            "eigenvalues": self.parallel.eigenvalues,
            "parallel_thresholds": self.parallel.thresholds,
            "notes": self.notes,
        }

    def sections(self) -> Iterator[str | Table]:
        first = self._first
        yield report.opening(
            f"Factor analyses by {first.method}: ", self.variables, self.n_obs, first.correlation
        )
        yield self.headline
        yield Table(
            "", _printed(self.table().drop(columns="loglik").dropna(axis="columns", how="all")), ".3f"
        )
        lines = [f"Each χ² is {replace(first.fit_test, caution='').description}."]
        for k, fit in self.fits.items():
            if caution := fit.fit_test.caution:
                lines.append(f"That of k = {k} is a second look, {caution}.")
        yield "\n".join([*lines, *self.notes])

    @property
    def _first(self) -> FactorFit:
        return next(iter(self.fits.values()))


def _printed(table: pd.DataFrame) -> pd.DataFrame:
    """Write a p-value too small for three decimals as a bound."""
    if "p_value" not in table:
        return table
    written = table["p_value"].map(lambda p: "<0.001" if p < 0.001 else f"{p: .3f}", na_action="ignore")
    return table.assign(p_value=written)


def _problems(fit: FactorFit) -> str:
    found = {
        "not converged": not fit.converged,
        "not identified": not fit.has_estimates,
        "Heywood": fit.heywood,
        "second look": fit.fit_test.caution,
    }
    return ", ".join(name for name, present in found.items() if present)
