"""Principal components of a user's data."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from simstudy.data import Observations, Selection, observations, sample
from simstudy.errors import InputError, unknown
from simstudy.factor.components import principal_axes, signed
from simstudy.factor.parallel_analysis import ParallelAnalysis, parallel_analysis
from simstudy.factor.plots import overview

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MATRICES = ("correlation", "covariance")
MAX_COMPONENTS = 5000


@dataclass(frozen=True, kw_only=True)
class Components:
    """The m = min(n, N − 1) principal components of n variables, largest first.

    `eigenvectors` (n, m) are in columns. `standard_deviations` (n,) have the divisor N − 1.
    `data` holds the observations, or else the covariance matrix that was given.
    """

    variables: tuple[str, ...]
    n_obs: int
    on: str
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    standard_deviations: np.ndarray
    notes: tuple[str, ...]
    data: Observations | np.ndarray = field(repr=False)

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
        return self._rows.values.mean(axis=0)

    @cached_property
    def parallel(self) -> ParallelAnalysis:
        """How many components to keep, by parallel analysis. It uses the correlations, whatever `on` is."""
        if self.on == "correlation":
            return parallel_analysis(self.eigenvalues, len(self.variables), self.n_obs)
        roots = _axes(self.data, "correlation")[0]
        return parallel_analysis(roots, len(self.variables), self.n_obs)

    def table(self) -> pd.DataFrame:
        """Each variable's loadings."""
        return pd.DataFrame(self.loadings, list(self.variables), self.names)

    def scores(self, keep: int | None = None) -> pd.DataFrame:
        """Scores on the leading components, or on all. Their variances are the eigenvalues."""
        vectors = self.eigenvectors[:, : self.count(keep)]
        scores = (self._rows.values - self.means) @ (vectors / self._units[:, None])
        return pd.DataFrame(scores, self._index, self.names[: vectors.shape[1]])

    def reconstruction(self, keep: int) -> pd.DataFrame:
        """The data (N, n) rebuilt from the leading `keep` components, in the variables' own units."""
        rebuilt = self.scores(keep).to_numpy() @ self.eigenvectors[:, :keep].T * self._units + self.means
        return pd.DataFrame(rebuilt, self._index, list(self.variables))

    def plot(self, keep: int | None = None) -> "Figure":
        """The scree plot, a heat map of correlations with the leading components, and a biplot."""
        shown = slice(max(self.count(keep) if keep else self.parallel.keep, 2))
        scores = None if isinstance(self.data, np.ndarray) else self.scores(len(self.names[:2])).to_numpy()
        return overview(self.parallel, self.correlations[:, shown], self.variables, self.names[shown], scores)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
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
        return _units(self.standard_deviations, self.on)

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self._rows.labels, name=None if "row" in self.variables else "row")

    @property
    def _rows(self) -> Observations:
        if isinstance(self.data, np.ndarray):
            raise InputError("scores and reconstructions need the observations, but a matrix was given")
        return self.data


def pca(
    data: Any,
    *,
    on: str = "correlation",
    n_obs: int | None = None,
    matrix: str | None = None,
    **selection: Unpack[Selection],
) -> Components:
    """The components of observations or, if `n_obs` is given, of a covariance or correlation matrix.

    Observed variables may be collinear, and may outnumber the rows. Incomplete rows are dropped.
    `matrix`, `columns`, `exclude` and `na` are as in `simstudy.data.sample`.

    >>> pca(np.full((3, 3), 0.5) + np.eye(3) / 2, n_obs=100).eigenvalues.round(2)
    array([2. , 0.5, 0.5])
    """
    if on not in MATRICES:
        raise unknown("matrix", on, MATRICES)
    source: Observations | np.ndarray
    if n_obs is None and matrix is None:
        source = observations(data, **selection)
        names, notes, n_obs = source.names, source.notes, len(source.values)
    else:
        given = sample(data, n_obs=n_obs, matrix=matrix, **selection)
        names, notes, n_obs, source = given.names, given.notes, given.n_obs, given.covariance
    if min(len(names), n_obs - 1) > MAX_COMPONENTS:
        raise InputError(
            f"the data have over {MAX_COMPONENTS:,} of both rows and columns, which is the limit"
        )
    values, vectors, deviations = _axes(source, on)
    return Components(
        variables=names,
        n_obs=n_obs,
        on=on,
        eigenvalues=values,
        eigenvectors=vectors,
        standard_deviations=deviations,
        notes=notes,
        data=source,
    )


def _units(deviations: np.ndarray, on: str) -> np.ndarray:
    return deviations if on == "correlation" else np.ones_like(deviations)


def _axes(source: Observations | np.ndarray, on: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigenvalues, eigenvectors and standard deviations, from a root X with X'X = degrees · S.

    The smaller of X'X and XX' is quick, but loses eigenvalues far below the largest. The SVD keeps them.
    """
    if isinstance(source, np.ndarray):
        root, degrees, rank = np.linalg.cholesky(source).T, 1, len(source)
    else:
        root, degrees = source.values - source.values.mean(axis=0), len(source.values) - 1
        rank = min(degrees, len(source.names))
    deviations = np.sqrt(np.einsum("ij,ij->j", root, root) / degrees)
    scale, tall = _units(deviations, on) * np.sqrt(degrees), rank == len(deviations)
    if tall:
        values, vectors = principal_axes(root.T @ root / np.outer(scale, scale))
    else:
        root /= scale
        values, vectors = principal_axes(root @ root.T)
    if values[rank - 1] < 1e-7 * values[0]:
        small = np.linalg.qr(root, mode="r") / scale if tall else root
        vectors, singular, _ = np.linalg.svd(small.T, full_matrices=False)
        return singular[:rank] ** 2, signed(vectors[:, :rank]), deviations
    if not tall:
        vectors = signed(((vectors[:, :rank] / np.sqrt(values[:rank])).T @ root).T)
    return values[:rank], vectors, deviations
