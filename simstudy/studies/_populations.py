"""The axes that describe a factor population, shared by the studies that draw from one."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import networkx as nx
import numpy as np

from simstudy.engine.design.axes import Axis, Level, real, whole
from simstudy.errors import InputError
from simstudy.factor import populations
from simstudy.factor.populations import GRAPHS, LOADINGS, Population
from simstudy.studies import _answers, _distributions, _given
from simstudy.studies._own import checked_array

MAX_VARIABLES = 1000
MAX_FACTORS = 8
MAX_VALUES = 20_000_000
_RANDOM = {"seed": whole(0, low=0), "draws": whole(None, low=1, high=10_000)}


def _graph_axis(default: Any) -> Axis:
    options = {
        "band": {"width": whole(2, low=1)},
        "blocks": {"size": whole(3, low=1)},
        "random": {"density": real(0.2, low=0, high=1), **_RANDOM},
    }
    return _given.or_edges({kind: options.get(kind, {}) for kind in GRAPHS}, default)


_LOADINGS = {kind: _RANDOM if kind == "random" else {} for kind in LOADINGS}
AXES = {
    "n": whole(None, low=2, high=MAX_VARIABLES),
    "k": whole(low=1, high=MAX_FACTORS),
    "graph": _graph_axis("empty"),
    "loadings": _given.or_matrix(_LOADINGS, "simple"),
    "strength": replace(
        real(0.7, low=0), if_ignored="a loadings matrix is used as it is. To multiply it, vary `scale`"
    ),
    "scale": real(1.0, low=0),
    "factor_correlation": real(0.0, low=-1, high=1, closed=False),
    "residual_correlation": replace(
        real(0.25, low=-1, high=1, closed=False), if_ignored="`theta` already gives the residual covariances"
    ),
    "theta": _given.or_matrix({}, None),
    "true_k": whole(None, low=1, high=MAX_VARIABLES),
    "true_graph": _graph_axis(None),
    "distribution": _distributions.AXIS,
    "items": _answers.ITEMS,
    "missing": _answers.MISSING,
    "draw": whole(None, low=1),
    "n_obs": whole(low=3, high=10**9),
}
POPULATION_AXES = (  # those that a user's own population replaces
    *("loadings", "strength", "scale", "factor_correlation", "true_k"),
    *("residual_correlation", "theta", "true_graph"),
)


def resolve(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """The cells that one combination of levels stands for: one, or one for each `draw`.

    Settings left implicit are filled in, and those without effect are reset, so that equal cells merge.
    """
    cell = dict(settings)
    if cell["loadings"].kind == "matrix":
        matrix = cell["loadings"].options["matrix"]
        if len(matrix[0]) > len(matrix):
            raise InputError(
                f"the loadings {cell['loadings'].label} have more columns than rows; "
                "give a row for each variable, and a column for each factor"
            )
        for axis, size, what in (("n", len(matrix), "rows"), ("true_k", len(matrix[0]), "columns")):
            if cell[axis] not in (None, size):
                raise InputError(
                    f"the loadings {cell['loadings'].label} have {size} {what}, but {axis}={cell[axis]}"
                )
            cell[axis] = AXES[axis].parse(size)
        cell["strength"] = None
    if cell["n"] is None:
        raise InputError("grid.n needs at least one value, unless the loadings are a matrix")
    cell |= _given.by_position(cell)
    cell["true_k"] = cell["true_k"] or cell["k"]
    if cell["true_k"] == 1:
        cell["factor_correlation"] = 0.0
    if cell["theta"]:
        if cell["true_graph"]:
            raise InputError(
                "give theta or true_graph, not both: theta's non-zero entries are the true graph"
            )
        cell["residual_correlation"] = None
    else:
        cell["true_graph"] = cell["true_graph"] or cell["graph"]
    return _each_draw(cell)


def _each_draw(cell: dict[str, Any]) -> list[dict[str, Any]]:
    """Give every random level that has `draws` a new seed in each draw. Its label stays the same."""
    random = {
        axis: level for axis, level in cell.items() if isinstance(level, Level) and "draws" in level.options
    }
    if not random:
        if cell["draw"]:
            raise InputError("`draw` chooses among the draws of a level such as {kind: random, draws: 20}")
        return [cell]

    def drawn(level: Level, draw: int) -> Level:
        options = {name: value for name, value in level.options.items() if name != "draws"}
        seed = int(np.random.SeedSequence([options.get("seed", 0), draw]).generate_state(1)[0])
        return Level("random", options | {"seed": seed}, level.name or Level("random_draws", options).label)

    count = max(level.options["draws"] for level in random.values())
    return [
        cell | {"draw": draw} | {axis: drawn(level, draw) for axis, level in random.items()}
        for draw in ([cell["draw"]] if cell["draw"] else range(1, count + 1))
    ]


def check(cell: Any, *, singular: bool = False) -> None:
    """Raise `InputError` if the cell's population does not exist or cannot be sampled.

    `singular` allows no more observations than variables.
    """
    residual_graph(cell.graph, cell.n)
    population(cell)
    if cell.n_obs <= cell.n and not singular:
        raise InputError(f"N={cell.n_obs} must be greater than n={cell.n}")
    _answers.check_missing(cell.missing, cell.n)
    if needs_rows(cell):
        check_rows(cell)


def needs_rows(cell: Any) -> bool:
    """Whether samples must be drawn row by row, since they are not normal, continuous and complete."""
    return (
        cell.distribution.kind != "normal" or cell.items.kind == "ordinal" or cell.missing.options["rate"] > 0
    )


def check_rows(cell: Any) -> None:
    """Raise `InputError` if the cell's observations are too many to draw one by one."""
    if cell.n_obs * cell.n > MAX_VALUES:
        raise InputError(
            f"N={cell.n_obs:,} rows of n={cell.n} must be drawn; the limit is {MAX_VALUES:,} values"
        )


@lru_cache(maxsize=1024)
def residual_graph(level: Level, n: int) -> nx.Graph:
    """The graph that a level of `graph` or `true_graph` names, on the variables 0 to n − 1."""
    if level.kind != "edges":
        return GRAPHS[level.kind](n, **level.options)
    graph = nx.empty_graph(n)
    graph.add_edges_from((i - 1, j - 1) for i, j in level.options["edges"])
    return graph


def population(cell: Any) -> Population:
    """The true model of the cell. For ordinal items it is that of their latent variables."""
    if own := getattr(cell, "own_population", None):
        return own
    return _population(
        cell.n,
        cell.true_k,
        cell.loadings,
        cell.strength,
        cell.scale,
        cell.factor_correlation,
        cell.true_graph,
        cell.residual_correlation,
        cell.theta,
    )


def own_population(cell: Any, *, loadings: Any, theta: Any = None) -> Population:
    """A user's Λ, on uncorrelated factors, and Θ or its diagonal. Without Θ, every variance is 1."""
    loadings = checked_array("loadings", loadings)
    loadings = loadings[:, None] if loadings.ndim == 1 else loadings
    if loadings.ndim != 2 or len(loadings) != cell.n or not loadings.size:
        raise InputError(f"the loadings must have n={cell.n} rows, but their shape is {loadings.shape}")
    if theta is None:
        return populations.with_unit_variances(loadings, np.eye(cell.n))
    theta = checked_array("theta", theta)
    return populations.with_theta(loadings, np.diag(theta) if theta.ndim == 1 else np.atleast_2d(theta))


@lru_cache(maxsize=64)
def _population(
    n: int,
    k: int,
    kind: Level,
    strength: float,
    scale: float,
    factor_correlation: float,
    graph: Level,
    correlation: float,
    theta: Level | None,
) -> Population:
    if kind.kind == "matrix":
        loadings = np.array(kind.options["matrix"])
    else:
        loadings = strength * LOADINGS[kind.kind](n, k, **kind.options)
    loadings = populations.with_correlated_factors(scale * loadings, factor_correlation)
    if theta:
        return populations.with_theta(loadings, np.array(theta.options["matrix"]))
    return populations.with_unit_variances(loadings, _correlations(graph, n, correlation))


@lru_cache(maxsize=64)
def _correlations(level: Level, n: int, correlation: float) -> np.ndarray:
    graph = residual_graph(level, n)
    try:
        return populations.residual_correlations(graph, correlation)
    except InputError as error:
        raise InputError(f"graph {level.label} with n={n}: {error}") from None
