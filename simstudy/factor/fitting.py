"""Fitting a factor model to a user's data."""

from collections.abc import Iterable, Sequence
from itertools import islice
from os import PathLike
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from simstudy.data import residual_graph, sample
from simstudy.data.frames import is_array
from simstudy.data.names import number_ranges
from simstudy.errors import Problems, checked_keywords, listing, option
from simstudy.factor.comparison import Comparison
from simstudy.factor.estimation.exploratory import edge_array
from simstudy.factor.estimation.solution import METHODS, Method, Solution, Specification, model_edges, solve
from simstudy.factor.inference import choices
from simstudy.factor.inference.choices import StandardErrors, Test
from simstudy.factor.inference.freedom import MAX_VARIABLES, check_model, counted_df
from simstudy.factor.model_fit import as_vouched_for, option_problems
from simstudy.factor.new_rows import NewRows
from simstudy.factor.result import FactorFit
from simstudy.factor.rotation import ROTATIONS, Rotation, rotate
from simstudy.moments import Correlation, Latent, Missing, choose
from simstudy.result import warn_unconverged
from simstudy.sem.confirmatory import factor_model
from simstudy.sem.model import Model
from simstudy.sem.reading import read_model


class FitOptions(TypedDict, total=False):
    """The keywords of `fit`, for the signatures that tell a single fit from a comparison."""

    edges: Any
    model: str | PathLike[str] | Model | None
    n_obs: int | None
    method: Method
    correlation: Correlation
    ordinal: Sequence[str] | None
    latent: Latent
    missing: Missing
    weights: str | None
    cluster: str | None
    test: Test
    se: StandardErrors
    rotation: Rotation | None
    power: float
    starts: int | None
    seed: int
    compiled: bool
    columns: Sequence[str] | None
    exclude: Sequence[str] | None
    na: Any
    matrix: Literal["correlation", "covariance"] | None


@overload
def fit(data: Any, k: int | None = None, **options: Unpack[FitOptions]) -> FactorFit: ...
@overload
def fit(data: Any, k: range | list[int] | tuple[int, ...], **options: Unpack[FitOptions]) -> Comparison: ...
@overload
def fit(data: Any, k: str | Iterable[int], **options: Unpack[FitOptions]) -> FactorFit | Comparison: ...
@checked_keywords
def fit(
    data: Any,
    k: int | str | Iterable[int] | None = None,
    *,
    edges: Any = None,
    model: str | PathLike[str] | Model | None = None,
    n_obs: int | None = None,
    method: Method = "auto",
    correlation: Correlation = "auto",
    ordinal: Sequence[str] | None = None,
    latent: Latent = "auto",
    missing: Missing = "auto",
    weights: str | None = None,
    cluster: str | None = None,
    test: Test = "auto",
    se: StandardErrors = "auto",
    rotation: Rotation | None = None,
    power: float = 4,
    starts: int | None = None,
    seed: int = 0,
    compiled: bool = True,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
    matrix: Literal["correlation", "covariance"] | None = None,
) -> FactorFit | Comparison:
    """Fit a factor model to observations or, if `n_obs` is given, to a covariance or correlation matrix.

    Returns a `FactorFit`, or a `Comparison` if `k` is a range.

    Args:
        k: The number of factors, or a range such as `range(1, 7)` or "1-6".
        edges: Correlated residuals: pairs by name or number, text such as "x1~~x2", or a graph.
        model: A confirmatory model in lavaan's syntax, as text or a file. It supplies k, columns and edges.
        method: `ml`, `dwls`, `uls`, `gls` or `principal_axis`. `auto` is `dwls` if a column is ordinal, and
            otherwise `ml`, which for incomplete rows is full-information ML.
        correlation, ordinal, latent, missing: Which correlations to fit, as in `simstudy.moments.choose`.
        weights, cluster: The columns that hold the sampling weights, and each row's cluster.
        test: `scaled`, which holds without normality, `normal` or `small_sample`. `auto` is `scaled`,
            except for a matrix and for rows that look normal.
        se: The standard errors: `robust` or `normal`. `auto` is `robust` unless the rows look normal.
        rotation: `varimax` (the default), `promax`, `oblimin`, `geomin`, `none`, `raw_varimax` or
            `normalised_promax`.
        power: The exponent of promax's target.
        starts: How many starts to try. By default, more where rival minima are likely.
        seed: Of the random starts.
        compiled: Whether to use machine code, which is faster for many fits but slower to load for one.
        columns, exclude, na, matrix: As in `simstudy.data.sample`.

    >>> matrix = np.full((4, 4), 0.49) + 0.51 * np.eye(4)
    >>> fit(matrix, 1, n_obs=200, compiled=False).loadings.round(2).ravel()
    array([0.7, 0.7, 0.7, 0.7])
    >>> fit(matrix, model="A =~ x1 + x2; B =~ x3 + x4", n_obs=200).df
    1
    """
    problems = option_problems(latent, missing, test, se, starts, seed)
    problems.choice("method", method, METHODS)
    problems.choice("rotation", rotation, (None, *ROTATIONS))
    problems.real("power", power, 1, 10)
    confirmatory = None if model is None else factor_model(read_model(model))
    if confirmatory:
        _check_beside_model(confirmatory, k, edges, rotation, columns, problems)
        counts, columns, rotation = [len(confirmatory.factors)], confirmatory.variables, "none"
    else:
        counts, rotation = _factor_counts(k, problems), rotation or "varimax"
    problems.raise_any()

    reading = {"columns": columns, "exclude": exclude, "na": na, "weights": weights, "cluster": cluster}
    seen = sample(
        data, n_obs=n_obs, matrix=matrix, missing="listwise" if missing == "listwise" else "keep", **reading
    )
    moments = choose(seen, correlation=correlation, ordinal=ordinal, latent=latent, missing=missing)
    moments = as_vouched_for(moments, test, se)
    confirmatory = confirmatory and factor_model(confirmatory.only(seen.names))
    graph = None if edges is None else residual_graph(edges, seen.names)
    n, pairs = len(seen.names), model_edges(confirmatory) if confirmatory else edge_array(graph)
    estimator = choices.default_method([moments]) if method == "auto" else method
    choices.check_options([moments], estimator, test, se)

    def fitted(count: int, test: str) -> FactorFit:
        check_model(n, count, len(pairs), estimator, confirmatory)
        specification = Specification(count, estimator, pairs, confirmatory, starts, seed, compiled=compiled)
        solution = solve(moments, specification)
        loadings, phi, theta = _reported(solution, rotation, power)
        return FactorFit(
            fitted=solution,
            asked_test=test,
            asked_se=se,
            sample=seen,
            new_rows=NewRows(seen.names, na, named=not is_array(data)),
            rotation=rotation,
            power=power,
            loadings=loadings,
            factor_correlations=phi,
            theta=theta,
            model=confirmatory,
            graph=graph,
        )

    first = fitted(counts[0], test)
    if confirmatory or not isinstance(k, Iterable) or (isinstance(k, str) and k.strip().isdecimal()):
        if not first.converged:
            warn_unconverged("the factor analysis did not converge, so its estimates and test are in doubt")
        return first
    skipped = tuple(count for count in counts[1:] if count >= n or counted_df(n, count, len(pairs)) < 0)
    shared = test if first.test == "scaled" else first.test  # only `auto` gives that test its second look
    fits = {counts[0]: first} | {count: fitted(count, shared) for count in counts[1:] if count not in skipped}
    if failed := [count for count, each in fits.items() if not each.converged]:
        warn_unconverged(f"the factor analysis did not converge for k = {listing(failed)}")
    return Comparison(fits, skipped)


def _factor_counts(k: Any, problems: Problems) -> list[int]:
    """The values of k, ascending, from a number, several numbers, or text such as "1-3,5"."""
    counts = []
    if k is None:
        problems.add(f"give the number of factors with {option('k')}, or a model with {option('model')}")
    elif isinstance(k, str):
        with problems.noted():
            counts = number_ranges("k", k)
    else:
        counts = list(islice(k, MAX_VARIABLES)) if isinstance(k, Iterable) else [k]
        if not counts:
            problems.add(f"{option('k')} is empty; give a number of factors, or a range such as 1-6")
    for count in counts:
        problems.whole("k", count, 1)
    return [] if problems.messages else sorted({int(count) for count in counts})


def _check_beside_model(
    model: Model, k: Any, edges: Any, rotation: Any, columns: Any, problems: Problems
) -> None:
    if k is not None and str(k).strip() != str(len(model.factors)):
        problems.add(f"{option('k')} is {k}, but the model has {len(model.factors)}; leave it out")
    if edges is not None:
        problems.add(f"{option('edges')} cannot be used with a model; write each in it, as 'x1 ~~ x2'")
    if columns is not None:
        problems.add(f"{option('columns')} cannot be used with a model, which names its own variables")
    if rotation not in (None, "none"):
        problems.add(f"{option('rotation')} cannot be used with a model, whose zeros fix the factors")


def _reported(solution: Solution, rotation: str, power: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """P, Φ and Θ, standardised and rotated. They are NaN if they are not determined."""
    found, scale, specification = solution.estimate, solution.scale, solution.specification
    loadings, phi, theta = found.loadings / scale[:, None], found.phi, found.theta / scale / scale[:, None]
    if not solution.freedom.determined:
        return loadings * np.nan, phi * np.nan, theta * np.nan
    if not specification.model:
        loadings, phi = rotate(loadings, rotation, power=power, compiled=specification.compiled)
    return loadings, phi, theta
