"""The power and size of the identifiability check."""

from collections.abc import Sequence
from functools import lru_cache
from math import comb, log2
from typing import Any

import numpy as np

from simstudy.engine.design.axes import Level, choice, real
from simstudy.identifiability.judge import CRITERIA
from simstudy.identifiability.minor_graph import MinorGraph, minor_graph
from simstudy.identifiability.procedure import Rule, apply_rules
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.truth import Truth
from simstudy.studies import _populations
from simstudy.studies._draws import Draws
from simstudy.summary.measures import rate

version = 1
threads = True
part_blocks = True
axes = _populations.AXES
resolve = _populations.resolve
methods = {
    "method": choice(tuple(METHODS), "wald"),
    "criterion": choice(tuple(CRITERIA), "cover"),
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
why_not = {"model_holds": "the model does not hold", "condition_holds": "the condition fails"}


def generate(rng: np.random.Generator, cell: Any, size: int) -> Draws:
    return Draws(rng, cell, size)


def analyse(draws: Draws, cell: Any, arms: Sequence[Any]) -> list[dict[str, Any]]:
    truth = _truth(cell.graph, cell.k, _populations.population_key(cell))
    rules: dict[Rule, list[str]] = {}
    for arm in arms:
        rules.setdefault((arm.method, arm.alpha), []).append(arm.criterion)
    decisions = apply_rules(truth, draws, cell.n_obs, rules)

    def results(arm: Any) -> dict[str, Any]:
        found, method = decisions[arm.method, arm.alpha], METHODS[arm.method]
        return {
            "certified": found[arm.criterion],
            "model_holds": truth.model_holds,
            "condition_holds": truth.condition_holds(arm.criterion),
            "tests": method.count_tests(truth.graph),
            "kept": found["kept"],
            "falsely_kept": found["falsely_kept"],
            "sign_violation": found["sign_violation"] if method.by_edge else None,
        }

    return [results(arm) for arm in arms]


def check(cell: Any, arms: Sequence[Any]) -> None:
    _populations.check(cell)
    graph = _graph(cell.graph, cell.n, cell.k)
    if any(METHODS[arm.method].by_edge for arm in arms):
        graph.require_listable()
    if any(METHODS[arm.method].needs_rows for arm in arms):
        _populations.check_rows(cell)


def block_size(cell: Any) -> int:
    """As many replicates as fit the cache, and take a few seconds with the slowest method.

    Each block has a random stream of its own, so changing this for a cell changes its rows.
    """
    subsets = comb(cell.n, cell.k)
    edges = min(subsets * comb(max(cell.n - cell.k, 0), cell.k) // 2, 10**7)
    work = edges * cell.k**3 + subsets * cell.n_obs * cell.n**2 // 4
    most = 128 if _questionnaire_tests(cell) else 4096
    return 2 ** int(log2(max(16, min(most, 300_000 / cell.n**2, 10**10 / max(work, 1)))))


def cost(cell: Any, arms: Sequence[Any]) -> float:
    """Roughly the seconds for one replicate."""
    graph, asked = _graph(cell.graph, cell.n, cell.k), [METHODS[name] for name in {a.method for a in arms}]
    draws_rows = _populations.needs_rows(cell) or any(method.needs_rows for method in asked)
    nanoseconds = 200 * len(arms) + 6 * cell.n**2 + 20 * cell.n_obs * cell.n * draws_rows
    if any(method.takes_gaps for method in asked):
        each = 1e6 + graph.vertex_count * cell.k * cell.n * (1500 + 0.7 * cell.n_obs)
        nanoseconds += each * _questionnaire_tests(cell)
    return nanoseconds * 1e-9 + sum(method.cost(graph, cell.n_obs) for method in asked)


def _questionnaire_tests(cell: Any) -> int:
    """How many of the two slow tests, the latent and EM's, the cell's data call for."""
    return (cell.items.kind == "ordinal") + bool(cell.missing.options["rate"])


@lru_cache(maxsize=32)
def _graph(level: Level, n: int, k: int) -> MinorGraph:
    return minor_graph(_populations.residual_graph(level, n), k)


@lru_cache(maxsize=64)
def _truth(level: Level, k: int, population_key: tuple[Any, ...]) -> Truth:
    population = _populations.population_of(*population_key)
    n = len(population.loadings)
    holds = population.follows(k, _populations.residual_graph(level, n))
    return Truth(_graph(level, n, k), population.covariance, holds)
