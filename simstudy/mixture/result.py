"""A fitted mixture."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, counted, listing
from simstudy.mixture.classification import Classification, classify
from simstudy.mixture.diagnosis import cautions, diverging, outliers
from simstudy.mixture.families import FAMILIES
from simstudy.mixture.model import Mixture
from simstudy.mixture.rows import for_classifying
from simstudy.mixture.searching import Tried
from simstudy.mixture.structures import FREE, NOTHING, STRUCTURES
from simstudy.result import Result, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RUNNERS_UP = 4  # printed besides the best model of each family and of each g
MOST_PRINTED_VARIABLES = 12  # a larger scale matrix is left to the JSON


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MixtureFit(Classification, Result):
    """The parameters, in `model`, and the classification of the data that follows from them.

    Attributes:
        covariance: The name of the covariance structure.
        penalty: Whether the skewness was penalised, and rounding allowed for.
        rounding: The variance (p,) allowed for each column's rounding, or None. `loglik` includes its cost.
        iterations: The E-steps that led to this fit.
        starts: How many starts were made for this g.
        dropped_starts: How many of them ended with an empty or collapsed component.
        tried: The rows of `candidates`.
        search_notes: Those of the `notes` that tell how the model was chosen.

    >>> from simstudy.mixture import fit
    >>> rows = np.random.default_rng(0).normal(size=(200, 1)) + np.repeat([[0], [6]], 100, axis=0)
    >>> fit(rows, 2, "normal").predict([[-1], [7]]).tolist()
    [0, 1]
    """

    model: Mixture
    covariance: str
    penalty: bool
    rounding: np.ndarray | None
    n_params: int
    converged: bool
    iterations: int
    starts: int
    dropped_starts: int
    tried: tuple[Tried, ...]
    search_notes: tuple[str, ...]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the user: what was left out, and what calls for care. Most simulations read none."""
        return (*self.data.notes, *outliers(self.data), *self.search_notes, *cautions(self))

    @property
    def variables(self) -> tuple[str, ...]:
        return self.data.names

    @property
    def family(self) -> str:
        return self.model.family

    @property
    def g(self) -> int:
        return self.model.g

    @property
    def markov(self) -> bool:
        return self.model.transition is not None

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Lower is better."""
        return self.n_params * math.log(self.n_obs) - 2 * self.loglik

    @property
    def tail(self) -> dict[str, float]:
        """ν, by name."""
        return dict(zip(FAMILIES[self.family].law.names, self.model.nu, strict=True))

    @property
    def skewness_diverges(self) -> bool:
        return bool(diverging(self.model).any())

    @property
    def candidates(self) -> pd.DataFrame:
        """Every model that was tried, best first, with the reason for any that failed."""
        return pd.DataFrame(self.tried).astype({"n_params": "Int64"})

    def classify(self, data: Any, *, sequence: Any = None, time: Any = None) -> Classification:
        """Classify new rows. With a chain they form new sequences, and gaps are treated as in the fit."""
        rows = for_classifying(data, self.data, sequence, time)
        model = self.model
        if self.data.opens is not None:
            # Fitted to one sequence, the initial law is certain of its first label, and would force that
            # label on every new one. So count one more sequence, which starts as an average row does.
            seen = self.data.opens.sum()
            model = replace(model, weights=(seen * model.weights + self.shares) / (seen + 1))
        return classify(model, rows, self.rounding)

    def predict(self, data: Any, *, sequence: Any = None, time: Any = None) -> np.ndarray:
        """The most probable class of every new row. None may be left out, so that labels and rows line up."""
        found = self.classify(data, sequence=sequence, time=time)
        if found.notes:
            raise InputError("some rows lack a finite value; drop them, or call `classify`, which does")
        return found.labels

    def table(self) -> pd.DataFrame:
        """Each class's expected share, the rows assigned to it, and their mean probability of belonging."""
        columns = {"share": self.shares, "rows": self.sizes, "certainty": self.certainty}
        if self.markov:
            columns["initial"] = self.model.weights
        return pd.DataFrame(columns, self._class_names)

    def plot(self) -> "Figure":
        """The data by class, with each component's contours."""
        from simstudy.mixture.plots import draw

        return draw(self.model, self)

    def sections(self) -> Iterator[str | Table]:
        yield self._headline()
        yield Table("Classes", self.table())
        fitted = self.candidates.dropna(subset="bic")
        if len(fitted) > 1:
            yield Table(f"The leading models of {len(fitted):,}, best first", _leading(fitted), ".2f", False)
        failed = self.candidates.dropna(subset="failure")
        yield "\n".join(
            f"No fit for {each.family}, g = {each.g}: {each.failure}" for each in failed.itertuples()
        )
        yield from self._parameter_tables()
        yield "\n".join(self.notes)

    def contents(self) -> dict[str, Any]:
        """Here, as in all files, classes and rows count from 1."""
        summary = ["family", "covariance", "g", "markov", "penalty", "variables", "n_obs", "n_params"]
        summary += ["loglik", "aic", "bic", "converged", "skewness_diverges"]
        summary += ["iterations", "starts", "dropped_starts", "shares", "certainty", "rounding"]
        parameters = ["weights", "transition", "locations", "scales", "skewness", "nu", "means"]
        return {
            **{name: getattr(self, name) for name in summary},
            **{name: getattr(self.model, name) for name in parameters},
            **self.classes(),
            "candidates": self.candidates,
            "notes": self.notes,
        }

    @property
    def _class_names(self) -> list[str]:
        return [f"class {j + 1}" for j in range(self.g)]

    def _headline(self) -> str:
        chain = ", Markov labels" if self.markov else ""
        structure = STRUCTURES[self.covariance]
        caveat = ", apart from the skewness" if FAMILIES[self.family].skewed and structure is not FREE else ""
        meaning = f" ({structure.meaning}{caveat})" if self.g > 1 else ""
        lines = [
            f"{self.family} mixture{chain}: g = {self.g}, N = {self.n_obs:,}",
            f"Covariance: {structure.name}{meaning}",
            f"Variables: {listing(self.variables)}",
            f"log-likelihood {self.loglik:.3f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}, "
            f"{counted(self.n_params, 'parameter')}",
        ]
        if self.tail:
            lines.append("Tails: " + ", ".join(f"{name} = {value:.4g}" for name, value in self.tail.items()))
        if not self.converged:
            lines.append("DID NOT CONVERGE")
        return "\n".join(lines)

    def _parameter_tables(self) -> Iterator[Table]:
        model, names, classes = self.model, list(self.variables), self._class_names
        skewed, structure = FAMILIES[self.family].skewed, STRUCTURES[self.covariance]
        if self.markov:
            yield Table(
                "Transitions, from the row to the column", pd.DataFrame(model.transition, classes, classes)
            )
        yield Table("Location μ", pd.DataFrame(model.locations.T, names, classes))
        if skewed:
            yield Table("Skewness λ", pd.DataFrame(model.skewness.T, names, classes))
        if skewed and np.isfinite(model.means).all():
            yield Table("Mean", pd.DataFrame(model.means.T, names, classes))
        if structure.diagonal or len(names) > MOST_PRINTED_VARIABLES:
            diagonals = np.diagonal(model.scales, axis1=1, axis2=2)
            yield Table("Diagonal of the scale Σ", pd.DataFrame(diagonals.T, names, classes))
        elif structure.own == NOTHING and not skewed:
            yield Table("Scale Σ of every class", pd.DataFrame(model.scales[0], names, names))
        else:
            for name, scale in zip(classes, model.scales, strict=True):
                yield Table(f"Scale Σ of {name}", pd.DataFrame(scale, names, names))


def _leading(fitted: pd.DataFrame) -> pd.DataFrame:
    """The first few models, and the best for each g and for each family, with how far each is behind."""
    first = np.arange(len(fitted)) <= RUNNERS_UP
    shown = fitted[first | ~fitted.g.duplicated() | ~fitted.family.duplicated()]
    table = shown[["g", "family", "covariance", "n_params", "loglik", "bic"]]
    table = table.assign(behind=shown.bic - shown.bic.iloc[0])
    if not shown.converged.all():
        table["remark"] = np.where(shown.converged, "", "stopped early")
    return table
