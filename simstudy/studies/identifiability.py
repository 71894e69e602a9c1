"""The power and size of the identifiability check (docs/method.md)."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from math import comb, log2
from typing import Any

import numpy as np

from simstudy.engine.design.axes import Level, choice, real
from simstudy.engine.design.study import EachReplicate, Revision
from simstudy.errors import InputError
from simstudy.factor.populations import Population
from simstudy.identifiability import own_parts
from simstudy.identifiability._kernels import bits
from simstudy.identifiability.judge import CRITERIA, judge
from simstudy.identifiability.minor_graph import MinorGraph, minor_graph
from simstudy.identifiability.procedure import Rule, apply_rules, kept_tests, parts_for
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.three_blocks import blocks
from simstudy.identifiability.truth import Truth, is_identified
from simstudy.studies import _decisions, _populations
from simstudy.studies._draws import Draws, OneReplicate, Sample
from simstudy.studies._own import OwnFunction, Scoring
from simstudy.summary.measures import rate

DECISIONS = {
    "blocks": _decisions.blocks,
    "expected": _decisions.expected,
    "expected_robust": _decisions.expected_robust,
}

version = 1
part_blocks = True
axes = _populations.AXES
resolve = _populations.resolve
population_axes = _populations.POPULATION_AXES
own_population = _populations.own_population
estimates = ()
methods = {
    "method": choice((*METHODS, *DECISIONS), "wald"),
    "criterion": choice(tuple(CRITERIA), "cover"),
    "alpha": real(0.05, low=0, high=1, closed=False),
    "expected_loadings": _decisions.EXPECTED_LOADINGS,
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
revisions = [
    Revision(
        "contrast-test",
        "focused_robust tests ordinal and incomplete rows by one test, which allows for the respondents' "
        "scale and for gaps that depend on other answers",
        lambda cell, arm: arm.method == "focused_robust" and _is_questionnaire(cell),
    )
]


def generate(rng: np.random.Generator, cell: Any, size: int) -> Draws:
    return Draws(rng, cell, size)


def analyse(draws: Draws, cell: Any, arms: Sequence[Any]) -> list[Any]:
    scoring = Scoring(sample, score, estimates, columns)
    found = _by_rank_tests(draws, cell, [arm for arm in arms if takes_criterion(arm)])
    return [
        found.pop(0)
        if takes_criterion(arm)
        else scoring.results(_decision(arm.method), draws, cell, arm, None)
        for arm in arms
    ]


def takes_criterion(arm: Any) -> bool:
    """Whether the arm's method is a rank test. A whole decision ignores the axis `criterion`."""
    return arm.method not in DECISIONS


def _by_rank_tests(draws: Draws, cell: Any, arms: Sequence[Any]) -> list[dict[str, Any]]:
    if not arms:
        return []
    truth = _truth(cell.graph, cell.k, _populations.population(cell))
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


def sample(draws: Draws, cell: Any, place: int | None) -> Sample:
    return draws.sample(place)


def score(found: dict[str, Any], draws: Draws, cell: Any, place: int | None) -> dict[str, Any]:
    """A whole decision is judged against whether the population is identified."""
    model_holds, identified = _identified(cell.graph, cell.k, _populations.population(cell))
    return {"model_holds": model_holds, "condition_holds": identified}


def with_own_parts(
    draws: Draws, cell: Any, arm: Any, test: OwnFunction | None, criterion: OwnFunction | None
) -> EachReplicate:
    """The procedure with a user's rank test, a user's criterion, or both."""
    truth = _truth(cell.graph, cell.k, _populations.population(cell))
    graph, by_edge = truth.graph, not test and METHODS[arm.method].by_edge

    @cache
    def condition_holds() -> bool | None:
        if not criterion:
            return truth.condition_holds(arm.criterion)
        return own_parts.meets(
            criterion.bound(cell, arm), graph, truth.non_zero, by_edge=not truth.model_holds
        )

    def results(place: int, rng: np.random.Generator) -> dict[str, Any]:
        if test:
            bound = partial(test.bound(cell, arm, rng=rng), draws.sample(place))
            kept, negative = own_parts.kept_vertices(graph, bound, arm.alpha), None
        else:
            kept, negative = _kept_in_one(graph, OneReplicate(draws, place), cell.n_obs, arm)
        found = judge(graph, bits.to_bits(kept[None]), negative, [] if criterion else [arm.criterion])
        if criterion:
            certified = own_parts.meets(criterion.bound(cell, arm), graph, kept, by_edge=by_edge)
        else:
            certified = found[arm.criterion][0]
        return {
            "certified": certified,
            "model_holds": truth.model_holds,
            "condition_holds": condition_holds(),
            "tests": len(kept),
            "kept": kept.sum(),
            "falsely_kept": (kept & (truth.zero_edges if by_edge else truth.zero_vertices)).sum(),
            "sign_violation": found["sign_violation"][0] if by_edge else None,
        }

    return EachReplicate(results)


def _kept_in_one(graph: MinorGraph, block: OneReplicate, n_obs: int, arm: Any) -> tuple[np.ndarray, Any]:
    """The tests that a built-in method keeps in one replicate, and for edges the bits of their signs."""
    method = METHODS[arm.method]
    part = next(parts_for(arm.method, block, n_obs, 1), None)
    if part is None:  # its complete rows are singular
        kept = np.zeros((1, method.count_tests(graph)), np.int64)
        negative = kept if method.by_edge else None
    else:
        _, kept, negative = next(kept_tests(graph, part[1], [(arm.method, arm.alpha)]))
    return bits.from_bits(kept, 1)[0], negative


def check(cell: Any, arms: Sequence[Any]) -> None:
    asked = {arm.method for arm in arms}
    singular = bool(asked) and asked <= {"blocks", "expected"}
    _populations.check(cell, singular=singular)
    if singular and cell.n_obs <= cell.n and (cell.n_obs <= 2 * cell.k or _is_questionnaire(cell)):
        least = f"n={cell.n}" if _is_questionnaire(cell) else f"2k = {2 * cell.k}"
        raise InputError(f"N={cell.n_obs} must be greater than {least}")
    for arm in arms:
        if arm.method.startswith("expected"):
            _decisions.expected_test(cell, arm.expected_loadings)
        else:
            graph = _graph(cell.graph, cell.n, cell.k)
        if arm.method in METHODS and METHODS[arm.method].by_edge:
            graph.require_listable()
    if _need_rows(asked):
        _populations.check_rows(cell)


def block_size(cell: Any) -> int:
    """As many replicates as fit the cache, and take a few seconds with the slowest method.

    Each block has a random stream of its own, so changing this for a cell changes its rows.
    """
    subsets = comb(cell.n, cell.k)
    edges = min(subsets * comb(max(cell.n - cell.k, 0), cell.k) // 2, 10**7)
    work = edges * cell.k**3 + subsets * cell.n_obs * cell.n**2 // 4
    most = 128 if _is_questionnaire(cell) else 4096
    return 2 ** int(log2(max(16, min(most, 300_000 / cell.n**2, 10**10 / max(work, 1)))))


def cost(cell: Any, arms: Sequence[Any]) -> float:
    """Roughly the seconds for one replicate."""
    asked = {arm.method for arm in arms}
    rank_tests = [METHODS[name] for name in asked & METHODS.keys()]
    draws_rows = _populations.needs_rows(cell) or _need_rows(asked)
    nanoseconds = 200 * len(arms) + 6 * cell.n**2 + (20 * cell.n_obs * cell.n if draws_rows else 0)
    contrast_tests = asked & {"focused_robust", "expected_robust"} if _is_questionnaire(cell) else set()
    nanoseconds += len(contrast_tests) * (1e6 + 2 * cell.n**2 * cell.n_obs)
    if not rank_tests and "blocks" not in asked:
        return nanoseconds * 1e-9
    graph = _graph(cell.graph, cell.n, cell.k)
    if "focused_robust" in contrast_tests:
        nanoseconds += graph.vertex_count * (cell.k * cell.n) ** 2
    seconds = nanoseconds * 1e-9 + sum(method.cost(graph, cell.n_obs) for method in rank_tests)
    return seconds + (blocks.cost(graph, cell.n_obs) if "blocks" in asked else 0)


def _is_questionnaire(cell: Any) -> bool:
    """Whether the cell's data are ordinal or incomplete."""
    return cell.items.kind == "ordinal" or cell.missing.options["rate"] > 0


def _need_rows(names: set[str]) -> bool:
    """Whether any of these methods needs the observations."""
    return "expected_robust" in names or any(METHODS[name].needs_rows for name in names & METHODS.keys())


@lru_cache(maxsize=32)
def _graph(level: Level, n: int, k: int) -> MinorGraph:
    return minor_graph(_populations.residual_graph(level, n), k)


@cache
def _decision(name: str) -> OwnFunction:
    return OwnFunction.of(f"the method {name}", DECISIONS[name], ("sample",), [*axes, *methods, "size"])


@lru_cache(maxsize=64)
def _truth(level: Level, k: int, population: Population) -> Truth:
    n = len(population.loadings)
    holds = population.follows(k, _populations.residual_graph(level, n))
    return Truth(_graph(level, n, k), population.covariance, holds)


@lru_cache(maxsize=64)
def _identified(level: Level, k: int, population: Population) -> tuple[bool, bool | None]:
    """Whether the model holds in the population, and whether it is identified there."""
    graph = _populations.residual_graph(level, len(population.loadings))
    return population.follows(k, graph), is_identified(graph, k, population)
