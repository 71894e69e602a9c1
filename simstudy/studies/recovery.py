"""How well each estimator recovers a factor model, and what ignoring correlated residuals costs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from simstudy.data.names import default_names
from simstudy.engine.design.axes import choice, real
from simstudy.factor.components import principal_axes
from simstudy.factor.estimation import at_bound, edge_array
from simstudy.factor.freedom import check_model
from simstudy.factor.goodness import statistic
from simstudy.factor.populations import Population
from simstudy.factor.rotation import congruence, procrustes
from simstudy.factor.solution import Specification, solve
from simstudy.identifiability import closed_form
from simstudy.moments import Moments
from simstudy.results.measures import bias, mean, rate, rejection_rate, rmse
from simstudy.scaling import standardised
from simstudy.studies import _populations
from simstudy.studies._draws import Draws

ESTIMATORS = {"ml": "ml", "ml_no_edges": "ml", "uls": "uls", "gls": "gls", "principal_axis": "principal_axis"}
USE_GRAPH = ("ml", "closed_form")

version = 1
part_blocks = True
block_size = 16
axes = _populations.AXES
resolve = _populations.resolve
methods = {
    "method": choice([*ESTIMATORS, "closed_form", "pca"], "ml"),
    "alpha": real(0.05, low=0, high=1, closed=False),
}
columns = {
    **dict.fromkeys(("common_error", "theta_error", "edge_error", "communality_error"), float),
    **dict.fromkeys(("tucker", "p_value"), float),
    **dict.fromkeys(("estimated", "nonconvergence", "heywood", "model_holds"), bool),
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
]

Row = dict[str, Any]


def generate(rng: np.random.Generator, cell: Any, size: int) -> Draws:
    return Draws(rng, cell, size)


def analyse(draws: Draws, cell: Any, arms: Sequence[Any]) -> list[dict[str, Any]]:
    truth, asked = _populations.population(cell), {arm.method for arm in arms}
    correlations, scales = zip(*map(standardised, draws.covariances), strict=True)
    graph = _graph(cell, "ml")
    needed = "closed_form" in asked or ("ml" in asked and graph.number_of_edges())
    closed = [closed_form(each, cell.k, graph, cell.n_obs) if needed else None for each in correlations]

    def results(method: str) -> dict[str, Any]:
        if method == "closed_form":
            rows = [{"loadings": each.loadings, "theta": each.theta} if each else {} for each in closed]
        elif method == "pca":
            rows = [_components(each, cell.k) for each in correlations]
        else:
            edges = edge_array(_graph(cell, method))
            rows = [
                _fitted(r, cell, method, edges, start) for r, start in zip(correlations, closed, strict=True)
            ]
        found = {name: _column(rows, name) for name in ("p_value", "heywood", "nonconvergence")}
        holds = truth.follows(cell.k, _graph(cell, method))
        return found | _errors(rows, np.array(scales), truth, cell.k) | {"model_holds": holds}

    by_method = {method: results(method) for method in asked}
    return [by_method[arm.method] for arm in arms]


def check(cell: Any, arms: Sequence[Any]) -> None:
    _populations.check(cell)
    for method in {arm.method for arm in arms} - {"closed_form", "pca"}:
        check_model(cell.n, cell.k, _graph(cell, method).number_of_edges())
    if cell.k >= cell.n:
        check_model(cell.n, cell.k, 0)


def cost(cell: Any, arms: Sequence[Any]) -> float:
    """Roughly the seconds for one replicate."""
    return len({arm.method for arm in arms}) * (5e-4 + 4e-6 * cell.n**2 + 1e-8 * cell.n**3)


def _graph(cell: Any, method: str) -> nx.Graph:
    """The residual graph that the method assumes."""
    return _populations.residual_graph(cell.graph, cell.n) if method in USE_GRAPH else nx.empty_graph(cell.n)


def _fitted(correlation: np.ndarray, cell: Any, method: str, edges: np.ndarray, closed: Any) -> Row:
    first = closed.theta if closed and len(edges) else None
    moments = Moments(tuple(default_names(cell.n)), cell.n_obs, None, np.zeros(cell.n, bool), correlation)
    solution = solve(moments, Specification(cell.k, ESTIMATORS[method], edges), first)
    found, free = solution.estimate, solution.freedom
    row: Row = {"nonconvergence": not found.converged}
    if free.df:
        row["p_value"] = statistic(solution, "normal").p_value
    if free.determined:
        row |= {"loadings": found.loadings, "theta": found.theta, "heywood": at_bound(found.theta).any()}
    return row


def _components(correlation: np.ndarray, k: int) -> Row:
    """The leading components, read as factors."""
    values, vectors = principal_axes(correlation)
    loadings = vectors[:, :k] * np.sqrt(values[:k])
    return {"loadings": loadings, "theta": np.diag(1 - (loadings**2).sum(axis=1))}


def _column(rows: list[Row], name: str) -> np.ndarray:
    return np.ma.array(
        [row.get(name, 0) for row in rows], columns[name], mask=[name not in row for row in rows]
    )


def _errors(rows: list[Row], scales: np.ndarray, truth: Population, k: int) -> dict[str, Any]:
    """Compare the estimates with the truth, in units of the population's standard deviations."""
    (n, true_k), deviations = truth.loadings.shape, standardised(truth.covariance)[1]
    target = np.pad(truth.loadings / deviations[:, None], ((0, 0), (0, max(k - true_k, 0))))
    units = (scales / deviations)[..., None]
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
