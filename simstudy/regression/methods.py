"""The seven methods behind one call, which both `fit` and the simulation study make."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, get_args

import numpy as np

from simstudy.errors import InputError, option
from simstudy.regression import selection, shrinkage
from simstudy.regression.lasso import lasso, lasso_penalties
from simstudy.regression.least_squares import LeastSquares, least_squares
from simstudy.regression.problem import ReducedProblem
from simstudy.regression.validation import Fold, Path, prediction_errors

Method = Literal["ols", "vif", "pcr", "ridge", "lasso", "forward", "backward"]
METHODS: tuple[Method, ...] = get_args(Method)
WIDE = ("pcr", "ridge", "lasso", "forward")  # these allow more predictors than rows


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`fixed` is the penalty or the number of components, or None to choose it by cross-validation."""

    criterion: str = "aic"
    vif_limit: float = 10.0
    on: str = "correlation"
    fixed: float | None = None


@dataclass(frozen=True)
class Tuning:
    """The settings tried (g,), the coefficients (g, p) of Z at each, and the cross-validated errors (g,)."""

    grid: np.ndarray
    path: np.ndarray
    chosen: float
    error: np.ndarray | None = None
    se: np.ndarray | None = None


@dataclass(frozen=True)
class Estimate:
    """Coefficients (p,) of Z. Methods that end in least squares have `fit`, and the others `tuning`."""

    scaled: np.ndarray
    fit: LeastSquares | None = None
    steps: list[selection.Step] = field(default_factory=list)
    tuning: Tuning | None = None


def require_rows(method: str, n_obs: int, p: int, intercept: bool = True) -> None:
    """Refuse a method that needs more rows than predictors, if there are too few."""
    needed = p + intercept + 1
    if method not in WIDE and n_obs < needed:
        raise InputError(
            f"{method} needs at least {needed:,} rows for {p:,} predictors, but there are {n_obs:,}. "
            f"These methods allow more predictors than rows: {', '.join(WIDE)}."
        )


def estimate(
    problem: ReducedProblem, method: str, settings: Settings, folds: Callable[[], list[Fold]]
) -> Estimate:
    """Apply a method. `folds` is called only if cross-validation is needed."""
    if method in ("pcr", "ridge", "lasso"):
        return _tuned(problem, *_path_and_grid(problem, method, settings), settings.fixed, folds)
    kept, steps = _selected(problem, method, settings)
    fit = least_squares(problem, kept)
    return Estimate(fit.scaled, fit, steps)


def _selected(problem: ReducedProblem, method: str, settings: Settings) -> selection.Selection:
    if method == "ols":
        return np.arange(problem.p), []
    if method == "vif":
        return selection.by_vif(problem, settings.vif_limit)
    return (selection.forward if method == "forward" else selection.backward)(problem, settings.criterion)


def _path_and_grid(problem: ReducedProblem, method: str, settings: Settings) -> tuple[Path, np.ndarray]:
    """Each grid runs from the simplest model to the fullest, so that a tie goes to the simpler."""
    if method == "ridge":
        return shrinkage.ridge, shrinkage.ridge_penalties(problem)
    if method == "lasso":
        return lasso, lasso_penalties(problem)
    most = len(shrinkage.component_axes(problem, settings.on)[0])
    if settings.fixed is not None and settings.fixed > most:
        raise InputError(
            f"{option('components')} is {settings.fixed:g}, but only {most:,} components have any variance"
        )
    return partial(shrinkage.pcr, on=settings.on), np.arange(1, most + 1)


def _tuned(
    problem: ReducedProblem,
    path: Path,
    grid: np.ndarray,
    fixed: float | None,
    folds: Callable[[], list[Fold]],
) -> Estimate:
    if fixed is not None:
        solved = path(problem, np.append(grid, fixed))
        return Estimate(solved[-1], tuning=Tuning(grid, solved[:-1], fixed))
    error, se = prediction_errors(folds(), path, grid)
    best = int(np.argmax(error <= error.min() * (1 + selection.TIE)))
    solved = path(problem, grid)
    return Estimate(solved[best], tuning=Tuning(grid, solved, grid[best].item(), error, se))
