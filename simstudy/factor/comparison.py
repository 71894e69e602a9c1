"""Several numbers of factors, fitted to the same data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy.data.display import aligned
from simstudy.factor import report
from simstudy.factor.parallel_analysis import ParallelAnalysis
from simstudy.factor.plots import scree_figure
from simstudy.factor.result import FactorFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = ("chi_square", "df", "p_value", "rmsea", "cfi", "tli", "srmr", "aic", "bic")


@dataclass(frozen=True)
class Comparison:
    """`fits` holds the fit for each k. `skipped` has each k that leaves negative degrees of freedom."""

    fits: dict[int, FactorFit]
    skipped: tuple[int, ...] = ()

    @property
    def parallel(self) -> ParallelAnalysis:
        """Parallel analysis for factors, on the correlations that were fitted."""
        return self._first.parallel

    @property
    def headline(self) -> str:
        kept = self.parallel.keep
        advice = f"Parallel analysis suggests {kept} factor{'s' * (kept != 1)}."
        if fitting := [k for k, fit in self.fits.items() if fit.p_value >= report.ALPHA]:
            return f"{advice} The smallest k that the test of fit does not reject is {fitting[0]}."
        rejected = all(fit.p_value < report.ALPHA for fit in self.fits.values())
        return advice + " The test of fit rejects every k here." * rejected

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

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        shared = ("variables", "n_obs", "method", "correlation", "test")
        return {
            "headline": self.headline,
            **{name: getattr(self._first, name) for name in shared},
            "fits": self.table().reset_index().to_dict("records"),
            "suggested": self.parallel.keep,
            "eigenvalues": self.parallel.eigenvalues,
            "parallel_thresholds": self.parallel.thresholds,
            "notes": self.notes,
        }

    def __str__(self) -> str:
        table = self.table().dropna(axis="columns", how="all")
        parts = [
            report.opening(f"Factor analyses by {self._first.method}: ", self.to_dict()),
            self.headline,
            aligned(table, ".3f"),
            "\n".join([f"Each χ² is {self._first.fit_test.description}.", *self.notes]),
        ]
        return "\n\n".join(parts)

    @property
    def _first(self) -> FactorFit:
        return next(iter(self.fits.values()))


def _problems(fit: FactorFit) -> str:
    found = {
        "not converged": not fit.converged,
        "not identified": not fit.has_estimates,
        "Heywood": fit.heywood,
    }
    return ", ".join(name for name, present in found.items() if present)
