"""A fitted structural equation model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy import style
from simstudy.data import Sample
from simstudy.errors import InputError, unknown
from simstudy.factor.inference.assessment import STATISTICS
from simstudy.factor.model_fit import ModelFit
from simstudy.factor.scores import SCORES, ScoreMethod, Scoring
from simstudy.result import Table
from simstudy.sem import text
from simstudy.sem.estimation import Minimum
from simstudy.sem.local_rank import local_rank
from simstudy.sem.model import Model
from simstudy.sem.parameters import Z_95, parameter_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DRAWN = 80  # parameters in a figure
_FINDINGS = (
    *("headline", "identified", "generic", "identification", "undetermined", "improper", "notes"),
    *("variables", "factors", "groups", "group_sizes", "n_obs", "method", "correlation", "test", "se"),
    *("starts", "n_parameters", "rank", "parameters", "releases"),
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SemFit(ModelFit):
    """What `fit` found. `print` shows what the command shows.

    The table, test, indices and identification are computed when they are first read.

    Attributes:
        samples: Each group's data.
        groups: The groups' names, if there are several.
    """

    model: Model
    minimum: Minimum
    samples: tuple[Sample, ...]
    groups: tuple[str, ...]
    group_notes: tuple[str, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return self.model.variables

    @property
    def factors(self) -> tuple[str, ...]:
        return self.model.factors

    @property
    def group_sizes(self) -> tuple[int, ...]:
        return tuple(group.moments.n_obs for group in self.fitted.groups)

    @property
    def correlation(self) -> str:
        """Which moments were fitted, in words."""
        each = [group.moments.description for group in self.fitted.groups]
        described = max(each, key=len)
        if len(set(each)) > 1:
            described += f" (the figures are those of group {self.groups[each.index(described)]})"
        if self.fitted.moments.ordinal.any():
            return described
        moments = "means and covariances" if self.model.has_means else "covariances"
        return described.replace("Pearson correlations", moments)

    @property
    def starts(self) -> int:
        """How many starts were tried."""
        return self.minimum.starts

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters

    @property
    def rank(self) -> int:
        """The Jacobian's rank at the estimates."""
        return self.fitted.rank

    @property
    def has_estimates(self) -> bool:
        return not (self.converged and self.fitted.deficit)

    @property
    def identification(self) -> str:
        """What is proved about identifiability, and what the estimates add, in words."""
        return text.identification(self, self._shown.sentence, has_test=self._shown.has_test)

    @cached_property
    def undetermined(self) -> tuple[str, ...]:
        """The parameters that differ between solutions which fit equally well."""
        if self.has_estimates:
            return self._shown.undetermined
        return local_rank(self.model, self.minimum.parameters).undetermined or self._shown.undetermined

    @property
    def improper(self) -> tuple[str, ...]:
        found = text.improper(self.model, self.minimum.parameters, self.groups)
        return tuple(found) if self.has_estimates else ()

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the data and the model, and what is assumed of the data."""
        return tuple(dict.fromkeys(text.notes(self)))

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Every parameter, raw and standardised, with its standard error. NaN unless `has_estimates`."""
        values = self.minimum.parameters
        table = parameter_table(self.model, values, self.covariance_of_estimates)
        if not self.has_estimates:
            table.loc[table["free"], "estimate"] = table["std_estimate"] = np.nan
        return table

    def table(self) -> pd.DataFrame:
        """The `parameters`, under names such as `y~x`."""
        return self.parameters.copy()

    def scores(self, method: ScoreMethod = "regression") -> pd.DataFrame:
        """The factor scores of the rows, in the factors' own units. Groups follow each other."""
        if method not in SCORES:
            raise unknown("kind of scores", method, SCORES)
        if not (self.factors and self.has_estimates and self.fitted.has_rows):
            raise InputError("scores need observations, and an identified model with factors")
        try:
            parts = [self._scores(group, method) for group in range(len(self.samples))]
        except np.linalg.LinAlgError:
            raise InputError(f"these estimates give no {method} scores: a variance is not positive") from None
        return pd.concat(parts)

    def _scores(self, group: int, method: str) -> pd.DataFrame:
        """Any model is a factor model for the variables' regression on the factors, with a full Θ."""
        _, covariance, means = (each[group] for each in self.model.implied(self.minimum.parameters))
        p, moments = len(self.variables), self.fitted.groups[group].moments
        if covariance.diagonal().min() <= 0:
            raise np.linalg.LinAlgError
        deviations = np.sqrt(covariance.diagonal())
        correlation = covariance / deviations / deviations[:, None]
        phi = correlation[p:, p:]
        loadings = correlation[:p, p:] @ np.linalg.pinv(phi, hermitian=True)
        theta = correlation[:p, :p] - loadings @ correlation[p:, :p] + 1e-10 * np.eye(p)
        scoring = replace(Scoring.of(moments, loadings, phi, theta, deviations[:p]), correlation=None)
        if self.model.has_means:
            scoring = replace(scoring, centre=means[:p])
        sample = self.samples[group]
        assert sample.values is not None
        scores = means[p:] + scoring.scores(sample.values, method) * deviations[p:]
        table = pd.DataFrame(scores, pd.Index(sample.labels, name="row"), list(self.factors))
        if self.groups:
            table.insert(0, "group", self.groups[group], allow_duplicates=True)
        return table

    def plot(self) -> "Figure":
        """The standardised paths and correlations, with their 95% intervals."""
        if not self.has_estimates:
            raise InputError("the model is not identified, so it has no estimates to plot")
        table = self.parameters
        drawn = table[(table["std_se"] != 0) & (table["op"] != "~1") & (table["lhs"] != table["rhs"])]
        drawn = drawn.iloc[np.argsort(drawn["op"] == "=~", stable=True)[:MOST_DRAWN]]
        figure, ((axes,),) = style.panels(size=(6.0, 1.2 + 0.22 * len(drawn)))
        places = np.arange(len(drawn))
        axes.axvline(0, color=style.COLOURS[-1], linewidth=0.8)
        axes.errorbar(
            drawn["std_estimate"], places, xerr=Z_95 * drawn["std_se"], fmt="o", color=style.COLOURS[0]
        )
        axes.set_yticks(places, [style.literal(name) for name in drawn.index])
        axes.invert_yaxis()
        axes.set_xlabel("Standardised estimate, with its 95% interval")
        return figure

    def sections(self) -> Iterator[str | Table]:
        return text.sections(self)

    def contents(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FINDINGS + STATISTICS}
