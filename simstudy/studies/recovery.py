"""How well each estimator recovers a factor model, and what ignoring correlated residuals costs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np

from simstudy.data.names import default_names
from simstudy.engine.design.axes import choice, real
from simstudy.engine.design.study import Revision
from simstudy.errors import InputError
from simstudy.factor.estimation.exploratory import edge_array
from simstudy.factor.estimation.solution import Specification, solve
from simstudy.factor.inference.freedom import check_model
from simstudy.factor.populations import Population, with_correlated_factors
from simstudy.factor.rotation import congruence, procrustes
from simstudy.identifiability import closed_form
from simstudy.moments import Moments, of_rows
from simstudy.moments.em import EXACT_VARIABLES
from simstudy.scaling import standardised
from simstudy.sem.confirmatory import Confirmatory
from simstudy.studies import _estimators, _populations
from simstudy.studies._draws import Draws, Sample
from simstudy.studies._estimators import Row
from simstudy.studies._own import checked_array
from simstudy.summary.measures import bias, coverage, mean, rate, rejection_rate, rmse

ESTIMATORS = {"ml": "ml", "ml_no_edges": "ml", "uls": "uls", "gls": "gls", "principal_axis": "principal_axis"}
LATENT = ("dwls", "cfa")  # these read ordinal answers as ordinal, and the others as numbers
USE_GRAPH = ("ml", "closed_form", *LATENT)

version = 1
revisions = [
    Revision(
        "weighted-pairs",
        "dwls and cfa allow for the respondents' scale, and for gaps that depend on other answers",
        lambda cell, arm: (
            arm.method in LATENT and (cell.items.kind == "ordinal" or cell.missing.options["rate"] > 0)
        ),
    ),
    Revision(
        "cfa-starts",
        "cfa tries other starts, so a sample with several minima may end at another",
        lambda cell, arm: arm.method == "cfa",
    ),
    Revision(
        "second-look",
        "cfa tries more starts, and the scaled test takes a second look before it rejects a model",
        lambda cell, arm: arm.method in LATENT,
    ),
]
part_blocks = True
block_size = 16
axes = _populations.AXES
resolve = _populations.resolve
own_population, population_axes = _populations.own_population, _populations.POPULATION_AXES
estimates = ("loadings", "theta")
methods = {
    "method": choice([*ESTIMATORS, "closed_form", "pca", *LATENT], "ml"),
    "alpha": real(0.05, low=0, high=1, closed=False),
}
columns: dict[str, Any] = {
    **dict.fromkeys(("common_error", "theta_error", "edge_error", "communality_error"), float),
    **dict.fromkeys(("tucker", "p_value"), float),
    **dict.fromkeys(("estimated", "nonconvergence", "heywood", "model_holds"), bool),
    **dict.fromkeys(("loading", "true_loading", "loading_se"), list[float]),
}
_REJECTED = rejection_rate("p_value", "alpha")
measures = [
    rmse("common_error", 0.0).named("common_rmse"),
    bias("edge_error", 0.0).named("edge_bias"),
    bias("communality_error", 0.0).named("communality_bias"),
    rmse("theta_error", 0.0).named("theta_rmse"),
    mean("tucker").named("congruence"),
    replace(_REJECTED, nominal="alpha").named("size").when(model_holds=True),
    _REJECTED.named("power").when(model_holds=False),
    rate("heywood"),
    rate("nonconvergence"),
    rate("estimated"),
    bias("loading", "true_loading").named("loading_bias"),
    coverage("loading", "true_loading", "loading_se").named("loading_coverage"),
]


def generate(rng: np.random.Generator, cell: Any, size: int) -> Draws:
    return Draws(rng, cell, size)


def analyse(draws: Draws, cell: Any, arms: Sequence[Any]) -> list[dict[str, Any]]:
    asked, truth, graph = {arm.method for arm in arms}, _populations.population(cell), _graph(cell, "ml")
    same = {"ml_no_edges": "ml"} if "ml" in asked and not graph.number_of_edges() else {}
    asked -= same.keys()
    rows: dict[str, list[Row]] = {method: [] for method in asked}
    true_loadings, model = _true_model(cell) if "cfa" in asked else (np.empty(0), None)
    edges = {method: edge_array(_graph(cell, method)) for method in asked}
    at_once: list[Row | None] = [None] * draws.size
    if model and not _populations.needs_rows(cell):
        at_once = _estimators.plain_confirmatory(
            draws.covariances, _cfa_of_population(cell), model, true_loadings
        )
    for quick, (as_numbers, as_answered) in zip(at_once, _samples(draws, asked), strict=True):
        needed = as_numbers and ("closed_form" in asked or ("ml" in asked and len(edges["ml"])))
        closed = closed_form(as_numbers.correlation, cell.k, graph, cell.n_obs) if needed else None
        for method in asked:
            needs_rows = method == "dwls" or (method == "cfa" and _populations.needs_rows(cell))
            moments = as_answered if needs_rows else as_numbers
            if moments is None:
                row = {}
            elif method == "closed_form":
                row = {"loadings": closed.loadings, "theta": closed.theta} if closed else {}
            elif method == "pca":
                row = _estimators.components(moments.correlation, cell.k)
            elif model and method == "cfa":
                row = quick or _estimators.confirmatory(moments, model, true_loadings)
            else:
                first = closed.theta if closed and method == "ml" and len(edges[method]) else None
                row = _estimators.exploratory(
                    moments, Specification(cell.k, ESTIMATORS.get(method, method), edges[method]), first
                )
            if "loadings" in row and draws.ordinal is None:  # ordinal answers have no scale to recover
                row["scale"] = np.sqrt(moments.covariance.diagonal())
            rows[method].append(row)

    def results(method: str) -> dict[str, Any]:
        confirmatory = model if method == "cfa" else None
        k = confirmatory.k if confirmatory else cell.k
        found: dict[str, Any] = {
            name: _column(rows[method], name) for name in ("p_value", "heywood", "nonconvergence")
        }
        found |= _errors(rows[method], truth, k) | {"model_holds": truth.follows(k, _graph(cell, method))}
        return found | _each_loading(rows[method], confirmatory, true_loadings)

    by_method = {method: results(method) for method in asked}
    return [by_method[same.get(arm.method, arm.method)] for arm in arms]


def sample(draws: Draws, cell: Any, place: int) -> Sample:
    return draws.sample(place)


def score(found: dict[str, Any], draws: Draws, cell: Any, place: int) -> dict[str, Any]:
    """Judge an added method's `loadings` (n, any k) of uncorrelated factors, and its `theta` (n, n) or (n,).

    Both are in the variables' own units. For ordinal items those are the latent responses, with variance 1.
    """
    truth, row = _populations.population(cell), {}
    n, theta = len(truth.loadings), found.pop("theta", None)
    if "loadings" not in found:
        return {"estimated": False, "model_holds": truth.follows(cell.k, _graph(cell, "ml"))}
    row["loadings"] = checked_array("loadings", found.pop("loadings"))
    if row["loadings"].ndim != 2 or len(row["loadings"]) != n:
        raise InputError(
            f"`loadings` must have a row for each of {n} variables, and a column for each factor"
        )
    if theta is not None:
        row["theta"] = checked_array("theta", np.diag(theta) if np.ndim(theta) == 1 else theta, (n, n))
    if draws.ordinal is None:
        row["scale"] = np.ones(n)
    k = row["loadings"].shape[1]
    results = {name: None if value is None else value[0] for name, value in _errors([row], truth, k).items()}
    if theta is None:
        results["theta_error"] = None
    return results | {"model_holds": truth.follows(k, _graph(cell, "ml"))}


def check(cell: Any, arms: Sequence[Any]) -> None:
    _populations.check(cell)
    asked = {arm.method for arm in arms}
    for method in asked - {"closed_form", "pca", "cfa"}:
        check_model(cell.n, cell.k, _graph(cell, method).number_of_edges(), method)
    if cell.k >= cell.n:
        check_model(cell.n, cell.k, 0)
    if "dwls" in asked:
        _populations.check_rows(cell)
        if cell.missing.options["rate"] and cell.items.kind != "ordinal" and cell.n > EXACT_VARIABLES:
            raise InputError(f"dwls takes at most {EXACT_VARIABLES} incomplete continuous variables")
    if "cfa" in asked:
        model = _true_model(cell)[1]
        check_model(cell.n, model.k, len(model.edges), model=model.model)


def cost(cell: Any, arms: Sequence[Any]) -> float:
    """Roughly the seconds for one replicate."""
    return len({arm.method for arm in arms}) * (5e-4 + 4e-6 * cell.n**2 + 1e-8 * cell.n**3)


def _graph(cell: Any, method: str) -> nx.Graph:
    """The residual graph that the method assumes."""
    return _populations.residual_graph(cell.graph, cell.n) if method in USE_GRAPH else nx.empty_graph(cell.n)


def _samples(draws: Draws, asked: set[str]) -> Iterator[tuple[Any, Any]]:
    """Each replicate's `Moments`, with its answers as numbers and as what they are. None where they fail."""
    cell, names = draws.cell, tuple(default_names(draws.cell.n))
    if draws.complete and draws.ordinal is None:
        matrices = [
            Moments(names, cell.n_obs, None, np.zeros(cell.n, bool), each) for each in draws.covariances
        ]
        if "dwls" in asked or ("cfa" in asked and _populations.needs_rows(cell)):
            yield from zip(
                matrices, (of_rows(rows, False) for some in draws.rows() for rows in some), strict=True
            )
        else:
            yield from zip(matrices, matrices, strict=True)
        return
    for rows in (rows for some in draws.rows() for rows in some):
        as_numbers = as_answered = None  # each is estimated only if a method asks for it
        if asked - {*LATENT}:
            as_numbers = _estimators.usable(of_rows(rows, False, missing="em"))
        if asked & {*LATENT}:
            as_answered = _estimators.usable(of_rows(rows, draws.ordinal is not None))
        yield as_numbers, as_answered


@lru_cache(maxsize=64)
def _cfa_of_population(cell: Any) -> Any:
    """The fit of the method `cfa` to the population's matrix, as if that came from the cell's N rows."""
    model, matrix = _true_model(cell)[1], _populations.population(cell).covariance
    moments = Moments(model.variables, cell.n_obs, None, np.zeros(cell.n, bool), matrix)
    return solve(moments, Specification(model.k, "ml", edge_array(model.edges), model.model))


@lru_cache(maxsize=64)
def _true_model(cell: Any) -> tuple[np.ndarray, Confirmatory]:
    """The true standardised loadings, and the model with their zeros, free Φ and the edges of `graph`."""
    truth = _populations.population(cell)
    mixing = with_correlated_factors(np.eye(truth.loadings.shape[1]), cell.factor_correlation)
    loadings = truth.loadings @ np.linalg.inv(mixing) / standardised(truth.covariance)[1][:, None]
    pattern = abs(loadings) > 1e-12
    used = np.flatnonzero(pattern.any(axis=0))
    if not len(used):
        raise InputError("the method cfa needs a true loading that is not zero")
    free = tuple((i, f) for i, f in np.argwhere(pattern[:, used]).tolist())
    edges = tuple((i, j) for i, j in edge_array(_graph(cell, "cfa")).tolist())
    factors, pairs = tuple(f"F{f + 1}" for f in used), tuple(combinations(range(len(used)), 2))
    return loadings[:, used], Confirmatory(tuple(default_names(cell.n)), factors, free, pairs, edges)


def _each_loading(rows: list[Row], model: Confirmatory | None, truth: np.ndarray) -> dict[str, Any]:
    """The results that have a value for each free loading, under names such as `F1=~x3`."""
    if model is None:
        return dict.fromkeys(("loading", "true_loading", "loading_se"))
    names = [f"{model.factors[f]}=~{model.variables[i]}" for i, f in model.loadings]
    absent = np.full(len(names), np.nan)
    values, errors = (
        np.ma.masked_invalid([row.get(name, absent) for row in rows]) for name in ("loading", "loading_se")
    )
    return {
        "loading": dict(zip(names, values.T, strict=True)),
        "true_loading": truth[model.pattern],
        "loading_se": errors,
    }


def _column(rows: list[Row], name: str) -> np.ndarray:
    return np.ma.array(
        [row.get(name, 0) for row in rows], columns[name], mask=[name not in row for row in rows]
    )


def _errors(rows: list[Row], truth: Population, k: int) -> dict[str, Any]:
    """Compare the estimates with the truth, in units of the population's standard deviations."""
    (n, true_k), deviations = truth.loadings.shape, standardised(truth.covariance)[1]
    target = np.pad(truth.loadings / deviations[:, None], ((0, 0), (0, max(k - true_k, 0))))
    units = (np.array([row.get("scale", deviations) for row in rows]) / deviations)[..., None]
    loadings = units * np.array([row.get("loadings", np.zeros((n, k))) for row in rows])
    theta = units * units.mT * np.array([row.get("theta", np.zeros((n, n))) for row in rows])

    common = loadings @ loadings.mT - target @ target.T
    residual = theta - truth.theta / np.outer(deviations, deviations)
    errors = {
        "common_error": np.sqrt((common**2).mean(axis=(1, 2))),
        "theta_error": np.sqrt((residual**2).mean(axis=(1, 2))),
        "communality_error": np.trace(common, axis1=1, axis2=2) / n,
    }
    if (signs := np.sign(np.triu(truth.theta, 1))).any():
        errors["edge_error"] = (common * signs).sum(axis=(1, 2)) / abs(signs).sum()
    if (real_factors := target.any(axis=0)).any():
        aligned = procrustes(np.pad(loadings, ((0, 0), (0, 0), (0, max(true_k - k, 0)))), target)
        errors["tucker"] = congruence(aligned, target)[:, real_factors].mean(axis=1)
    absent = np.array(["loadings" not in row for row in rows])
    found = {name: np.ma.array(values, mask=absent) for name, values in errors.items()}
    return {"edge_error": None, "tucker": None, **found, "estimated": ~absent}
