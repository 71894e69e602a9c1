"""Power, bias and coverage for each parameter of structural equation models, and how well they fit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from simstudy.engine.design.axes import Axis, choice, flag, real, whole
from simstudy.engine.design.config import Inherited
from simstudy.engine.design.study import Revision
from simstudy.errors import InputError, listing
from simstudy.factor.inference.assessment import Assessment
from simstudy.identifiability.generic.general import second_solution
from simstudy.moments import of_rows
from simstudy.sem import batch
from simstudy.sem.choices import suited
from simstudy.sem.estimation import is_improper
from simstudy.sem.population import Truth
from simstudy.sem.scales import has_tied_signs
from simstudy.sem.solution import solve_model
from simstudy.studies import _answers, _distributions, _estimators
from simstudy.studies import _sem_samples as samples
from simstudy.studies._sem_samples import Draws
from simstudy.summary.measures import bias, coverage, empirical_se, mean, model_se, rate, rejection_rate

MAX_VARIABLES = 200
MAX_VALUES = 50_000_000  # in the rows of one replicate
INDICES = ("rmsea", "cfi", "tli", "srmr")
STATISTICS = ("chi_square", "p_value", *INDICES)

version = 1
revisions = [
    Revision(
        "second-look",
        "a fit to rows tries other starts, and its scaled test takes a second look before it rejects a model",
        lambda cell, arm: not _needs_only_moments(cell, arm.method),
    ),
    Revision(
        "tied-signs",
        "factors that share parameters keep their true directions, and so does each group's factor",
        lambda cell, arm: has_tied_signs(samples.truth(cell, arm).model),
    ),
]
part_blocks = True
axes = {
    "population": samples.syntax_axis({"groups": whole(None, low=1, high=100)}),
    "n_obs": whole(200, low=3, high=10**9),
    "distribution": _distributions.AXIS,
    "items": _answers.ITEMS,
    "missing": _answers.MISSING,
}
methods = {
    "model": samples.syntax_axis(
        {
            **dict.fromkeys(("std_lv", "orthogonal", "growth"), flag(False)),
            "group_equal": Axis(samples.words, str, None),
        }
    ),
    "method": choice(["auto", "ml"], "auto"),
    "alpha": real(0.05, low=0, high=1, closed=False),
}
columns: dict[str, Any] = {
    **dict.fromkeys(("estimate", "true_value", "se"), list[float]),
    "significant": list[bool],
    **dict.fromkeys(STATISTICS, float),
    **dict.fromkeys(("improper", "nonconvergence", "model_holds"), bool),
}
measures = [
    rate("significant").named("power"),
    bias("estimate", "true_value"),
    coverage("estimate", "true_value", "se"),
    empirical_se("estimate"),
    model_se("se"),
    rejection_rate("p_value", "alpha"),
    rate("improper"),
    rate("nonconvergence"),
    *(each for name in INDICES for each in (mean(name), empirical_se(name).named(f"{name}_sd"))),
]
estimates = ("estimate", "se")
_OWN_NAMES = {*axes, *methods, *columns, "N", "parameter", "replicates"}


def more_axes(grids: Sequence[Mapping[str, Any]]) -> dict[str, Axis]:
    """The names in the grids that a population uses as values, or that a preset left from its own."""
    used: set[str] = set()
    for grid in grids:
        typed = grid.get("population")
        for level in typed if isinstance(typed, list) else [typed]:
            with suppress(InputError):  # it is reported when the grid is read
                used.update(samples.names_in(axes["population"].parse(level)))
    return {
        name: replace(real(None), if_ignored=f"the population has no {name}*")
        for grid in grids
        for name in grid
        if (name in used or isinstance(grid[name], Inherited)) and name not in _OWN_NAMES
    }


def resolve(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out the values that this cell's population does not use."""
    used = samples.names_in(settings["population"])
    if taken := [name for name in used if name in _OWN_NAMES]:
        raise InputError(f"the population uses {listing(taken)}, which the study needs; choose another name")
    return {name: level if name in axes or name in used else None for name, level in settings.items()}


def check(cell: Any, arms: Sequence[Any]) -> None:
    try:
        groups, p = samples.population_of(cell).means.shape
    except InputError as error:
        raise InputError(f"population={cell.population.label}: {error}") from None
    if p > MAX_VARIABLES:
        raise InputError(f"a population may have at most {MAX_VARIABLES} variables, not {p:,}")
    if cell.n_obs <= p:
        raise InputError(f"N={cell.n_obs} is too few for {p} variables")
    if samples.needs_rows(cell) and groups * cell.n_obs * p > MAX_VALUES:
        raise InputError(
            f"N={cell.n_obs:,} rows of {p} variables must be drawn; the limit is {MAX_VALUES:,} values"
        )
    _answers.check_missing(cell.missing, p)
    for arm in arms:
        try:
            truth = samples.truth(cell, arm)
            if differing := second_solution(truth.model, tuple(truth.parameters)):
                raise InputError(
                    f"the model is not identified at the population: a second solution, with other values of "
                    f"{listing(differing, 40)}, fits as well"
                )
        except InputError as error:
            raise InputError(f"model={arm.model.label}: {error}") from None


def block_size(cell: Any) -> int:
    groups, p = samples.population_of(cell).means.shape
    if samples.needs_rows(cell):
        return int(np.clip(2**18 // (groups * cell.n_obs * p), 1, 16))
    return 256 if groups * p <= 16 else 64 if groups * p <= 48 else 16


def cost(cell: Any, arms: Sequence[Any]) -> float:
    """Roughly the seconds for one replicate."""
    size = samples.population_of(cell).means.size
    by_rows = 2e-3 + 2e-8 * cell.n_obs * size**2 if samples.needs_rows(cell) else 0
    return len({(arm.model, arm.method) for arm in arms}) * (2e-5 + 3e-7 * size**2 + 3e-9 * size**3 + by_rows)


def parameter_labels(cell: Any, arm: Any) -> dict[str, str]:
    return {entry.name: entry.label for entry in samples.truth(cell, arm).model.entries if entry.label}


def generate(rng: np.random.Generator, cell: Any, size: int) -> Draws:
    return Draws(rng, cell, size)


def analyse(draws: Draws, cell: Any, arms: Sequence[Any]) -> list[dict[str, Any]]:
    fits: dict[Any, batch.Fits] = {}
    for arm in arms:
        if (arm.model, arm.method) not in fits:
            fits[arm.model, arm.method] = _fits(draws, samples.truth(cell, arm), arm.method)
    return [_results(fits[arm.model, arm.method], samples.truth(cell, arm), arm.alpha) for arm in arms]


def _needs_only_moments(cell: Any, method: str) -> bool:
    """Whether this is normal theory on complete data, which fits a whole block at once."""
    return not samples.needs_rows(cell) or (method == "ml" and not cell.missing.options["rate"])


def _fits(draws: Draws, truth: Truth, method: str) -> batch.Fits:
    if _needs_only_moments(draws.cell, method):
        (covariances, means), own = draws.moments, truth.places
        if not np.array_equal(own, np.arange(means.shape[-1])):
            covariances, means = covariances[..., own[:, None], own], means[..., own]
        return batch.fit_each(truth.model, covariances, means, draws.cell.n_obs, truth.parameters)
    assert draws.rows is not None
    q = truth.model.n_parameters
    parameters, covariance = np.tile(truth.parameters, (draws.size, 1)), np.full((draws.size, q, q), np.nan)
    converged, statistics = np.zeros(draws.size, bool), np.full((len(STATISTICS), draws.size), np.nan)
    for r, rows in enumerate(draws.rows):
        if found := _fit_rows(rows[..., truth.places], draws.ordinal[truth.places], truth, method):
            converged[r], parameters[r], covariance[r] = True, found[0], found[1].parameter_covariance
            statistics[:, r] = [getattr(found[1], name) for name in STATISTICS]
    values, errors = batch.reported(truth.model, parameters, covariance)
    improper = is_improper(truth.model, parameters)
    return batch.Fits(values, errors, converged, improper, dict(zip(STATISTICS, statistics, strict=True)))


def _fit_rows(
    rows: np.ndarray, ordinal: np.ndarray, truth: Truth, method: str
) -> tuple[np.ndarray, Assessment] | None:
    """The fit of `fit sem` to each group's rows (G, N, p). None if it would refuse them, or not converge."""
    is_normal = method == "ml"
    missing = "em" if is_normal or truth.model.has_means else "auto"
    groups = [
        of_rows(each, ordinal & (not is_normal), truth.model.variables, missing=missing) for each in rows
    ]
    if not all(map(_estimators.usable, groups)):
        return None
    estimator, start = suited(truth.model, groups)[1], truth.parameters
    for starts in (1, 1 + batch.RETRIES):
        minimum, fitted = solve_model(
            truth.model, groups, estimator, start=start, starts=starts, compiled=True
        )
        if fitted.converged and not fitted.deficit:
            asked = "normal" if is_normal else "auto"
            return minimum.parameters, Assessment(fitted=fitted, asked_test=asked, asked_se=asked)
    return None


@lru_cache(maxsize=256)
def _true_values(truth: Truth) -> np.ndarray:
    """Those of the reported parameters, without the rounding error of the fit to the population."""
    q = truth.model.n_parameters
    values = batch.reported(truth.model, truth.parameters[None], np.zeros((1, q, q)))[0][0]
    return np.array([float(f"{value:.10g}") if abs(value) > 1e-11 else 0.0 for value in values])


def _results(fits: batch.Fits, truth: Truth, alpha: float) -> dict[str, Any]:
    failed, true_values = ~fits.converged, _true_values(truth)
    absent = failed[:, None] | ~np.isfinite(fits.estimates + fits.errors + true_values)
    significant = abs(fits.estimates) > -ndtri(alpha / 2) * fits.errors

    def masked(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.ma.array(values, mask=mask) if mask.any() else values  # plain arrays are much quicker

    estimate, untested = masked(fits.estimates, absent), failed | (truth.model.df <= 0)
    return {
        "estimate": dict(zip(batch.reported_names(truth.model), estimate.T, strict=True)),
        "true_value": masked(true_values[None], ~np.isfinite(true_values[None])),
        "se": masked(fits.errors, absent),
        "significant": masked(significant, absent),
        **{name: masked(values, untested | ~np.isfinite(values)) for name, values in fits.statistics.items()},
        "improper": masked(fits.improper, failed),
        "nonconvergence": failed,
        "model_holds": truth.holds,
    }


def sample(draws: Draws, cell: Any, place: int) -> samples.Sample:
    return samples.Sample(draws, place)


def score(found: dict[str, Any], draws: Draws, cell: Any, place: int, arm: Any) -> dict[str, Any]:
    """Judge an added method's `estimate` and `se`, which are dicts by the names of the arm's parameters."""
    truth, given = samples.truth(cell, arm), {name: found.pop(name) for name in estimates if name in found}
    true_values = dict(zip(batch.reported_names(truth.model), _true_values(truth), strict=True))
    scored: dict[str, Any] = {"model_holds": truth.holds}
    for name, values in given.items():
        if not hasattr(values, "items") or not set(dict(values)) <= set(true_values):
            raise ValueError(f"`{name}` must be a dict with some of these names: {listing(true_values, 40)}")
        scored[name] = dict(values)
    values, errors = scored.get("estimate", {}), scored.get("se", {})
    if values:
        scored["true_value"] = {name: true_values[name] for name in values}
    if tested := [name for name in values if name in errors]:
        scored["significant"] = {
            name: abs(values[name]) > -ndtri(arm.alpha / 2) * errors[name] for name in tested
        }
    return scored
