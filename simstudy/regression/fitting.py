"""`fit`: from a user's table to a fitted regression."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, groupby
from typing import Any, Literal

import numpy as np
import pandas as pd

from simstudy.data import Observations, response_and_predictors
from simstudy.data.dependence import dependence
from simstudy.errors import InputError, checked_keywords, listing, option
from simstudy.regression import tables
from simstudy.regression.diagnostics import dependent, diagnose
from simstudy.regression.methods import Estimate, Method, Settings, estimate, require_rows
from simstudy.regression.options import checked
from simstudy.regression.problem import PERFECT, ReducedProblem, Rows
from simstudy.regression.result import Regression
from simstudy.regression.sandwich import Sandwich
from simstudy.regression.selection import most_selected
from simstudy.regression.validation import split

MOST_PREDICTORS = 50_000
MOST_RANK = 3_000  # the lesser of the rows and the predictors


@checked_keywords
def fit(
    data: Any,
    response: Any,
    *,
    method: Method = "ols",
    intercept: bool = True,
    penalty: float | None = None,
    components: int | None = None,
    on: Literal["correlation", "covariance"] | None = None,
    criterion: Literal["aic", "bic", "cp", "adjusted_r2"] | None = None,
    vif_limit: float | None = None,
    folds: int = 10,
    seed: int = 0,
    level: float = 0.95,
    se: Literal["classical", "hc3", "robust", "jackknife"] | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    categorical: Sequence[str] | None = None,
    continuous: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
) -> Regression:
    """Regress a response on predictors, using the complete rows.

    Args:
        data: A DataFrame, or an array whose columns are then called x1, x2, ...
        response: The name of a column, or a value for each row.
        intercept: If False, the regression passes through the origin.
        penalty: λ in RSS + λΣc² (ridge) or RSS/(2N) + λΣ|c| (lasso), where c are the coefficients of
            predictors scaled to a divisor-N variance of 1. By default, chosen by cross-validation.
        components: How many `pcr` keeps. By default, chosen by cross-validation.
        on: The matrix whose components `pcr` takes; by default `correlation`.
        criterion: For `forward` and `backward`; by default `aic`.
        vif_limit: What `vif` brings every VIF under; 10 by default.
        folds: The number of folds in cross-validation, into which `seed` shuffles the rows.
        level: The confidence of the intervals of `ols`.
        se: The standard errors of `ols`. By default `classical`. With weights or clusters it is `robust`,
            or `jackknife` where a few rows or clusters weigh too much for that. There is also `hc3`.
        weights: The column of sampling weights, or "none". By default, the one that an SPSS file declares.
        cluster: The column that names each row's cluster.
        categorical: Columns of numbers that stand for groups. They get dummies, as columns of text do.
        continuous: Columns that get one slope, whatever their file says of them.
        columns: The predictors; by default all other columns except labels and ids. This, `exclude` and `na`
            are as in `simstudy.data.observations`.

    >>> table = {"y": [1, 3, 6, 8], "dose": [0, 1, 0, 1], "arm": ["a", "a", "b", "b"]}
    >>> fit(table, "y").coefficients.round(6).to_dict()
    {'dose': 2.0, 'armb': 5.0}
    """
    tuning = {"penalty": penalty, "components": components, "on": on, "vif_limit": vif_limit}
    settings = checked(method, folds, seed, level, criterion=criterion, se=se, **tuning)
    if method == "ols" and se == "classical" and cluster is not None:
        raise InputError(f"{option('se', se)} cannot allow for {option('cluster')}; leave one of them out")
    seen = response_and_predictors(
        data,
        response,
        columns=columns,
        exclude=exclude,
        na=na,
        weights=weights,
        cluster=cluster,
        categorical=categorical,
        continuous=continuous,
        intercept=intercept,
    )
    rows = Rows(seen.values[:, :-1], seen.values[:, -1], seen.weights, bool(intercept))
    names, terms = seen.names[:-1], tuple(seen.coding.terms.values())
    _require_size(method, rows)
    problem = replace(rows.reduced(), groups=_groups(terms))
    collinearity = _collinearity(problem, names)
    if collinearity and method in ("ols", "backward"):
        raise InputError(
            f"{collinearity}. Leave one out with {option('exclude')}, or use the method vif, pcr or ridge."
        )

    found = estimate(problem, method, settings, lambda: split(rows, _shuffled(seen, seed), folds))
    inference = None
    if found.fit and method == "ols":
        inference = Sandwich(problem, found.fit, rows, seen.clusters).errors(se)
    estimates = tables.coefficients(problem, found, names, inference, level)
    return Regression(
        method=method,
        response=seen.names[-1],
        predictors=names,
        n_obs=problem.n_obs,
        estimates=estimates,
        selected=_selected(method, found, names),
        statistics=tables.statistics(problem, found, inference),
        diagnostics=diagnose(problem),
        level=level,
        se=inference.kind if inference else None,
        coding=seen.coding,
        dropped=seen.dropped,
        notes=(
            *seen.notes,
            *_cautions(problem, method, found, collinearity),
            *_sampling_cautions(seen, method, estimates),
        ),
        **_search(problem, method, settings, found, names, terms),
    )


def _shuffled(seen: Observations, seed: int) -> np.ndarray:
    """A random order of the rows, in which those of one cluster share a place and so a fold."""
    units = np.arange(len(seen.values)) if seen.clusters is None else seen.clusters
    return np.random.default_rng(seed).permutation(units.max() + 1)[units]


def _groups(terms: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    """The columns of each predictor that has several."""
    runs = (tuple(columns) for _, columns in groupby(range(len(terms)), terms.__getitem__))
    return tuple(run for run in runs if len(run) > 1)


def _selected(method: str, found: Estimate, names: tuple[str, ...]) -> tuple[str, ...]:
    if found.fit:
        return tuple(names[j] for j in found.fit.kept.tolist())
    return tuple(compress(names, found.scaled)) if method == "lasso" else names


def _search(
    problem: ReducedProblem,
    method: str,
    settings: Settings,
    found: Estimate,
    names: tables.Names,
    terms: tables.Names,
) -> dict[str, Any]:
    """The parts of the result that tell how the model was chosen."""
    if tuning := found.tuning:
        setting = "components" if method == "pcr" else "penalty"
        path = tables.tuning_path(problem, tuning, names, setting)
        return {setting: tuning.chosen, "path": path, "validation": tables.validation(tuning, setting)}
    if found.fit and method != "ols":
        steps = tables.steps(found, terms, "vif" if method == "vif" else settings.criterion)
        return {"steps": steps, "path": tables.step_path(problem, found.fit, found.steps, names)}
    return {}


def _require_size(method: str, rows: Rows) -> None:
    n_obs, p = rows.x.shape
    require_rows(method, n_obs, p, rows.intercept)
    if n_obs < 4 and method != "ols":
        raise InputError(f"{method} needs at least 4 rows, but there are {n_obs}")
    if p > MOST_PREDICTORS or min(n_obs, p) > MOST_RANK:
        raise InputError(
            f"{p:,} predictors in {n_obs:,} rows are too many. The limit is {MOST_RANK:,} predictors, "
            f"or {MOST_PREDICTORS:,} in at most {MOST_RANK:,} rows."
        )


def _collinearity(problem: ReducedProblem, names: Sequence[str]) -> str | None:
    """Name dependent predictors, unless there are too few rows for them to be otherwise."""
    if problem.rank == problem.p or problem.p >= problem.n_obs:
        return None
    involved = listing(map(repr, compress(names, dependent(problem.axes[1]))))
    return dependence(problem.root.T @ problem.root, names) or f"columns {involved} are exactly collinear"


def _cautions(
    problem: ReducedProblem, method: str, found: Estimate, collinearity: str | None
) -> Iterator[str]:
    if collinearity:
        yield f"The data cannot tell some effects apart, since {collinearity}."
    if found.fit and found.fit.rss <= 1e12 * PERFECT * problem.tss:
        yield "The predictors give the response exactly, so what is left over is only rounding."
    if found.fit and problem.saturated and len(found.fit.kept) == most_selected(problem):
        yield "Selection stopped at its limit, one predictor for every two rows. The lasso may do better."
    if method != "ols":
        yield "No tests or intervals are given: the usual ones do not hold after selection or shrinkage."


def _sampling_cautions(seen: Observations, method: str, estimates: pd.DataFrame) -> Iterator[str]:
    if method in ("forward", "backward") and (seen.weights is not None or seen.clusters is not None):
        yield "The criterion takes the rows for a simple random sample, and so may keep too many predictors."
    if "se" in estimates and (alone := estimates.index[estimates["se"].isna()].tolist()):
        unit = "row" if seen.clusters is None else "cluster"
        yield f"There is no test or interval of {listing(alone)}, since each rests on one {unit}."
