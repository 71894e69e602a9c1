"""The power and size of the identifiability check."""

from collections.abc import Sequence
from functools import lru_cache
from math import comb, log2
from typing import Any

import numpy as np

from simstudy.engine.design.axes import Level, choice, real
from simstudy.identifiability.batch.graph_search import CRITERIA
from simstudy.identifiability.batch.procedure import EDGE_METHODS, METHODS, apply_rules, count_tests
from simstudy.identifiability.minor_graph import MinorGraph, minor_graph
from simstudy.identifiability.truth import Truth
from simstudy.results.measures import rate
from simstudy.studies import _populations
from simstudy.studies._draws import Draws

version = 1
threads = True
part_blocks = True
axes = _populations.AXES
resolve = _populations.resolve
methods = {
    "method": choice(METHODS, "wald"),
    "criterion": choice(CRITERIA, "cover"),
    "alpha": real(0.05, low=0, high=1, closed=False),
}
columns = {
    "certified": bool,
    "model_holds": bool,
    "condition_holds": bool,
    "tests": int,
    "kept": int,
    "falsely_kept": int,
    "sign_violation": bool,
}
measures = [
    rate("certified").named("power").when(model_holds=True, condition_holds=True),
    rate("certified", nominal="alpha").named("size").when(model_holds=True, condition_holds=False),
    rate("certified").when(model_holds=False),
    rate("falsely_kept", nominal="alpha").named("familywise_error"),
    rate("sign_violation"),
]


def generate(rng: np.random.Generator, cell: Any, size: int) -> Draws:
    return Draws(rng, cell, size)


def analyse(draws: Draws, cell: Any, arms: Sequence[Any]) -> list[dict[str, Any]]:
    truth, size = _truth(cell.graph, cell.k, _populations.population_key(cell)), draws.size
    decisions = apply_rules(truth, draws.packs, cell.n_obs, [(a.method, a.alpha) for a in arms], draws.rows())

    def results(arm: Any) -> dict[str, Any]:
        found = decisions[arm.method, arm.alpha]
        return {
            "certified": getattr(found, arm.criterion)[:size],
            "model_holds": truth.model_holds,
            "condition_holds": truth.condition_holds(arm.criterion),
            "tests": count_tests(truth.graph, arm.method),
            "kept": found.kept[:size],
            "falsely_kept": found.falsely_kept[:size],
            "sign_violation": found.sign_violation[:size] if arm.method in EDGE_METHODS else None,
        }

    return [results(arm) for arm in arms]


def check(cell: Any, arms: Sequence[Any]) -> None:
    _populations.check(cell)
    graph = _graph(cell.graph, cell.n, cell.k)
    if any(arm.method in EDGE_METHODS for arm in arms):
        graph.require_listable()
    if any(arm.method == "robust" for arm in arms):
        _populations.check_rows(cell)


def block_size(cell: Any) -> int:
    """As many replicates as fit the cache, and take a few seconds with the slowest method."""
    subsets = comb(cell.n, cell.k)
    edges = min(subsets * comb(max(cell.n - cell.k, 0), cell.k) // 2, 10**7)
    work = edges * cell.k**3 + subsets * cell.n_obs * cell.n**2 // 4
    return 2 ** int(log2(max(16, min(4096, 300_000 / cell.n**2, 10**10 / max(work, 1)))))


def cost(cell: Any, arms: Sequence[Any]) -> float:
    """Roughly the seconds for one replicate."""
    graph, n, k = _graph(cell.graph, cell.n, cell.k), cell.n, cell.k
    asked = {arm.method for arm in arms}
    nanoseconds = 200.0 * len(arms) + 6 * n**2
    if asked & {*EDGE_METHODS}:
        nanoseconds += graph.edge_count * (0.12 * k**3 + 0.3 * len({(arm.method, arm.alpha) for arm in arms}))
    if asked & {"pooled", "robust"}:
        nanoseconds += 0.1 * n**3 + graph.vertex_count * 2 * k**3
    if "robust" in asked or cell.distribution.kind != "normal":
        nanoseconds += 60 * cell.n_obs * n
    if "robust" in asked:
        nanoseconds += graph.vertex_count * n**2 * (10 + 0.1 * cell.n_obs)
    return nanoseconds * 1e-9


@lru_cache(maxsize=32)
def _graph(level: Level, n: int, k: int) -> MinorGraph:
    return minor_graph(_populations.residual_graph(level, n), k)


@lru_cache(maxsize=64)
def _truth(level: Level, k: int, population_key: tuple[Any, ...]) -> Truth:
    population = _populations.population_of(*population_key)
    n = len(population.loadings)
    holds = population.follows(k, _populations.residual_graph(level, n))
    return Truth(_graph(level, n, k), population.covariance, holds)
