"""`fit`: from a user's table to a fitted regression."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, groupby
from typing import Any, Unpack

import numpy as np

from simstudy.data import Selection, response_and_predictors
from simstudy.data.dependence import dependence
from simstudy.errors import InputError, listing, option
from simstudy.regression import tables
from simstudy.regression.diagnostics import dependent, diagnose
from simstudy.regression.least_squares import hc3_covariance
from simstudy.regression.methods import Estimate, Settings, estimate, require_rows
from simstudy.regression.options import checked
from simstudy.regression.problem import PERFECT, Problem, reduced
from simstudy.regression.result import Regression
from simstudy.regression.selection import most_selected
from simstudy.regression.validation import split

MOST_PREDICTORS = 50_000
MOST_RANK = 3_000  # the lesser of the rows and the predictors


def fit(
    data: Any,
    response: Any,
    *,
    method: str = "ols",
    penalty: float | None = None,
    components: int | None = None,
    on: str | None = None,
    criterion: str | None = None,
    vif_limit: float | None = None,
    folds: int = 10,
    seed: int = 0,
    level: float = 0.95,
    se: str = "classical",
    **selection: Unpack[Selection],
) -> Regression:
    """Regress a response on predictors and an intercept, using the complete rows.

    Args:
        data: A DataFrame, or an array whose columns are then called x1, x2, ...
        response: The name of a column, or a value for each row.
        method: `ols`, `vif`, `pcr`, `ridge`, `lasso`, `forward` or `backward`.
        penalty: λ in RSS + λΣc² (ridge) or RSS/(2N) + λΣ|c| (lasso), where c are the coefficients of
            predictors scaled to a divisor-N variance of 1. By default, chosen by cross-validation.
        components: How many `pcr` keeps. By default, chosen by cross-validation.
        on: Whether components are of the `correlation` matrix (the default) or the `covariance` matrix.
        criterion: For `forward` and `backward`: `aic` (the default), `bic`, `cp` or `adjusted_r2`.
        vif_limit: What `vif` brings every VIF under; 10 by default.
        folds: The number of folds in cross-validation, into which `seed` shuffles the rows.
        level: The confidence of the intervals of `ols`.
        se: The standard errors of `ols`: `classical`, or `hc3` for errors of unequal variance.
        selection: `columns`, `exclude` and `na`, as in `simstudy.data.observations`. By default the
            predictors are all other columns except labels and ids. One of text is coded as dummies.

    >>> table = {"y": [1, 3, 6, 8], "dose": [0, 1, 0, 1], "arm": ["a", "a", "b", "b"]}
    >>> fit(table, "y").coefficients.round(6).to_dict()
    {'dose': 2.0, 'armb': 5.0}
    """
    tuning = {"penalty": penalty, "components": components, "on": on, "vif_limit": vif_limit}
    settings = checked(method, folds, seed, level, criterion=criterion, se=se, **tuning)
    seen = response_and_predictors(data, response, **selection)
    x, y, names = seen.values[:, :-1], seen.values[:, -1], seen.names[:-1]
    _require_size(method, *x.shape)
    problem = replace(reduced(x, y), groups=_groups(seen.terms))
    collinearity = _collinearity(problem, names)
    if collinearity and method in ("ols", "backward"):
        raise InputError(
            f"{collinearity}. Leave one out with {option('exclude')}, or use the method vif, pcr or ridge."
        )

    found = estimate(
        problem, method, settings, lambda: split(x, y, np.random.default_rng(seed).permutation(len(y)), folds)
    )
    robust = hc3_covariance(problem, found.fit, x, y) if found.fit and se == "hc3" else None
    return Regression(
        method=method,
        response=seen.names[-1],
        predictors=names,
        n_obs=problem.n_obs,
        table=tables.coefficients(problem, found, names, level if method == "ols" else None, robust),
        selected=_selected(method, found, names),
        statistics=tables.statistics(problem, found, robust, tested=method == "ols"),
        diagnostics=diagnose(problem),
        level=level,
        se=se if method == "ols" else None,
        levels=seen.levels,
        dropped=seen.dropped,
        notes=(*seen.notes, *_cautions(problem, method, found, collinearity)),
        **_search(problem, method, settings, found, names, seen.terms),
    )


def _groups(terms: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    """The columns of each predictor that has several."""
    runs = (tuple(columns) for _, columns in groupby(range(len(terms)), terms.__getitem__))
    return tuple(run for run in runs if len(run) > 1)


def _selected(method: str, found: Estimate, names: tuple[str, ...]) -> tuple[str, ...]:
    if found.fit:
        return tuple(names[j] for j in found.fit.kept.tolist())
    return tuple(compress(names, found.scaled)) if method == "lasso" else names


def _search(
    problem: Problem,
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


def _require_size(method: str, n_obs: int, p: int) -> None:
    require_rows(method, n_obs, p)
    if n_obs < 4 and method != "ols":
        raise InputError(f"{method} needs at least 4 rows, but there are {n_obs}")
    if p > MOST_PREDICTORS or min(n_obs, p) > MOST_RANK:
        raise InputError(
            f"{p:,} predictors in {n_obs:,} rows are too many. The limit is {MOST_RANK:,} predictors, "
            f"or {MOST_PREDICTORS:,} in at most {MOST_RANK:,} rows."
        )


def _collinearity(problem: Problem, names: Sequence[str]) -> str | None:
    """Name dependent predictors, unless there are too few rows for them to be otherwise."""
    if problem.rank == problem.p or problem.p >= problem.n_obs:
        return None
    involved = listing(map(repr, compress(names, dependent(problem.axes[1]))))
    return dependence(problem.root.T @ problem.root, names) or f"columns {involved} are exactly collinear"


def _cautions(problem: Problem, method: str, found: Estimate, collinearity: str | None) -> Iterator[str]:
    if collinearity:
        yield f"The data cannot tell some effects apart, since {collinearity}."
    if found.fit and found.fit.rss <= 1e12 * PERFECT * problem.tss:
        yield "The predictors give the response exactly, so what is left over is only rounding."
    if found.fit and problem.saturated and len(found.fit.kept) == most_selected(problem):
        yield "Selection stopped at its limit, one predictor for every two rows. The lasso may do better."
    if method != "ols":
        yield "No tests or intervals are given: the usual ones do not hold after selection or shrinkage."
