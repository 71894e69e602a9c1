"""Principal components of a user's data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from simstudy.data import observations, sample
from simstudy.data.frames import is_array
from simstudy.errors import InputError, Problems, checked_keywords, listing
from simstudy.factor.components import Scatter
from simstudy.factor.imputation import completed
from simstudy.factor.new_rows import NewRows
from simstudy.factor.parallel_analysis import ParallelAnalysis, parallel_analysis
from simstudy.factor.plots import overview
from simstudy.result import Result, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COMPONENTS = 5000
MOST_ROWS, MOST_COLUMNS = 100, 12  # of a printed table
FURTHER_COMPONENTS = 10  # whose variances are printed, beyond those to keep


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Components(Result):
    """The m = min(n, N − 1) principal components of n variables, largest first.

    Attributes:
        eigenvectors: (n, m), in columns.
        standard_deviations: (n,), with the divisor N − 1.
        shown: How many components to print, or None for a few.
        labels: The rows' labels, or None if a matrix was given.
    """

    variables: tuple[str, ...]
    n_obs: int
    on: str
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    standard_deviations: np.ndarray
    notes: tuple[str, ...]
    shown: int | None
    scatter: Scatter
    labels: np.ndarray | None
    new_rows: NewRows

    @property
    def names(self) -> list[str]:
        return [f"PC{j + 1}" for j in range(len(self.eigenvalues))]

    @property
    def proportions(self) -> np.ndarray:
        return self.eigenvalues / self.eigenvalues.sum()

    @property
    def cumulative_proportions(self) -> np.ndarray:
        return self.proportions.cumsum()

    @property
    def loadings(self) -> np.ndarray:
        """Each eigenvector times the root of its eigenvalue."""
        return self.eigenvectors * np.sqrt(self.eigenvalues)

    @property
    def correlations(self) -> np.ndarray:
        """Of the variables with the components."""
        return self.loadings * (self._units / self.standard_deviations)[:, None]

    @property
    def means(self) -> np.ndarray:
        if self.scatter.means is None:
            raise InputError("scores and reconstructions need the observations, but a matrix was given")
        return self.scatter.means

    @cached_property
    def parallel(self) -> ParallelAnalysis:
        """How many components to keep, by parallel analysis. It uses the correlations, whatever `on` is."""
        eigenvalues = self.eigenvalues if self.on == "correlation" else self.scatter.axes("correlation")[0]
        return parallel_analysis(eigenvalues, len(self.variables), self.n_obs, noise=self.scatter.noise)

    def table(self) -> pd.DataFrame:
        """Each variable's loadings."""
        return pd.DataFrame(self.loadings, list(self.variables), self.names)

    def scores(self, keep: int | None = None) -> pd.DataFrame:
        """Scores on the leading components, or on all. Their variances are the eigenvalues."""
        means, rows = self.means, self.scatter.rows
        index = pd.Index(self.labels, name=None if "row" in self.variables else "row")
        return self._scores((rows - means) / self._units, index, keep)

    def predict(self, data: Any, keep: int | None = None) -> pd.DataFrame:
        """The scores of new rows. A gap counts as its regression on the values that its row has."""
        values, labels = self.new_rows.read(data)
        rows, correlations = (values - self.means) / self.standard_deviations, self.correlations
        patterns, which = np.unique(np.isnan(rows), axis=0, return_inverse=True)
        for place in np.flatnonzero(patterns.any(axis=1)):
            gaps, alike = patterns[place], which.ravel() == place
            components = np.linalg.lstsq(correlations[~gaps], rows[np.ix_(alike, ~gaps)].T)[0]
            rows[np.ix_(alike, gaps)] = np.nan if gaps.all() else (correlations[gaps] @ components).T
        return self._scores(rows * self.standard_deviations / self._units, labels, keep)

    def _scores(self, rows: np.ndarray, index: pd.Index, keep: int | None) -> pd.DataFrame:
        count = self.count(keep)
        return pd.DataFrame(rows @ self.eigenvectors[:, :count], index, self.names[:count])

    def reconstruction(self, keep: int) -> pd.DataFrame:
        """The data (N, n) rebuilt from the leading `keep` components, in the variables' own units."""
        scores = self.scores(keep)
        rebuilt = scores.to_numpy() @ self.eigenvectors[:, :keep].T * self._units + self.means
        return pd.DataFrame(rebuilt, scores.index, list(self.variables))

    def plot(self, keep: int | None = None) -> "Figure":
        """The scree plot, a heat map of correlations with the leading components, and a biplot."""
        shown = slice(max(self.count(keep) if keep else self.parallel.keep, 2))
        scores = None if self.labels is None else self.scores(len(self.names[:2])).to_numpy()
        return overview(self.parallel, self.correlations[:, shown], self.variables, self.names[shown], scores)

    def sections(self) -> Iterator[str | Table]:
        size = f"{len(self.variables):,} variables, N = {self.n_obs:,}"
        yield f"Principal components of the {self.on} matrix: {size}\nVariables: {listing(self.variables)}"
        yield f"Parallel analysis of the correlations suggests keeping {self.parallel.keep}."
        shown = self.shown or min(max(self.parallel.keep, 2), MOST_COLUMNS)
        shares = {
            "eigenvalue": self.eigenvalues,
            "proportion": self.proportions,
            "cumulative": self.cumulative_proportions,
        }
        title, digits = "Variance", ".4g"
        if self.on == "correlation":
            title, digits = "Variance, and the eigenvalue that chance exceeds 5% of the time", "z.3f"
            shares["chance"] = self.parallel.thresholds
        listed = max(shown, self.parallel.keep) + FURTHER_COMPONENTS
        yield Table(title, pd.DataFrame(shares, self.names).head(listed), digits)
        vectors = pd.DataFrame(self.eigenvectors, list(self.variables), self.names)
        yield Table("Eigenvectors", vectors.iloc[:MOST_ROWS, :shown], "z.3f")
        yield Table("Loadings", self.table().iloc[:MOST_ROWS, :shown], digits)
        lines = ["These are components. For common factors, use `fit factor` with a range such as -k 1-6."]
        if len(self.variables) > MOST_ROWS or len(self.names) > listed:
            lines.append("The tables are cut short; --json has all.")
        yield "\n".join([*lines, *self.notes])

    def contents(self) -> dict[str, Any]:
        names = ("variables", "n_obs", "on", "eigenvalues", "proportions", "cumulative_proportions")
        more = ("eigenvectors", "loadings", "standard_deviations", "notes")
        parallel = {"suggested": self.parallel.keep, "parallel_thresholds": self.parallel.thresholds}
        return {name: getattr(self, name) for name in names + more} | parallel

    def count(self, keep: int | None) -> int:
        """Check a number of components. None means all."""
        most = len(self.eigenvalues)
        if keep is not None and (not isinstance(keep, Integral) or not 1 <= keep <= most):
            raise InputError(f"cannot keep {keep!r} components: choose a whole number from 1 to {most}")
        return keep or most

    @property
    def _units(self) -> np.ndarray:
        return self.standard_deviations if self.on == "correlation" else np.ones(len(self.variables))


@checked_keywords
def pca(
    data: Any,
    *,
    on: Literal["correlation", "covariance"] = "correlation",
    components: int | None = None,
    missing: Literal["auto", "listwise"] = "auto",
    weights: str | None = None,
    n_obs: int | None = None,
    matrix: Literal["correlation", "covariance"] | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
) -> Components:
    """The principal components (Hotelling 1933) of observations or, if `n_obs` is given, of a matrix.

    Observed variables may be collinear, and may outnumber the rows.

    Args:
        on: The matrix whose eigenvectors are taken.
        components: How many to print. The result has them all.
        missing: `auto` uses incomplete rows too, and `listwise` drops them.
        weights: The column of sampling weights.
        n_obs, matrix, columns, exclude, na: As in `simstudy.data.sample`.

    >>> pca(np.full((3, 3), 0.5) + np.eye(3) / 2, n_obs=100).eigenvalues.round(2)
    array([2. , 0.5, 0.5])
    """
    problems = Problems()
    problems.choice("matrix", on, ("correlation", "covariance"))
    problems.choice("missing", missing, ("auto", "listwise"))
    problems.raise_any()
    reading = {"columns": columns, "exclude": exclude, "na": na, "weights": weights}
    if n_obs is None and matrix is None:
        seen = observations(data, missing="keep" if missing == "auto" else missing, **reading)
        names, n_obs, labels = seen.names, len(seen.values), seen.labels
        if min(len(names), n_obs - 1) > MAX_COMPONENTS:
            raise InputError(
                f"the data have over {MAX_COMPONENTS:,} of both rows and columns, which is the limit"
            )
        scatter, remarks = completed(seen.values, seen.weights, names)
        notes = (*seen.notes, *remarks)
    else:
        given = sample(data, n_obs=n_obs, matrix=matrix, **reading)
        names, n_obs, labels, notes = given.names, given.n_obs, None, given.notes
        scatter = Scatter.of_matrix(given.covariance)
    values, vectors, deviations = scatter.axes(on)
    found = Components(
        variables=names,
        n_obs=n_obs,
        on=on,
        eigenvalues=values,
        eigenvectors=vectors,
        standard_deviations=deviations,
        notes=notes,
        shown=components,
        scatter=scatter,
        labels=labels,
        new_rows=NewRows(names, na, named=not is_array(data)),
    )
    found.count(components)
    return found
