"""The checking procedure on a batch of samples: test at the Bonferroni level, prune the graph, decide."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.identifiability.batch import bits
from simstudy.identifiability.batch.edge_tests import keep_edges
from simstudy.identifiability.batch.graph_search import decide
from simstudy.identifiability.batch.vertex_tests import keep_vertices
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests.robust import Rows
from simstudy.identifiability.truth import Truth

EDGE_METHODS = ("wald", "exact")
METHODS = (*EDGE_METHODS, "pooled", "robust")
Rule = tuple[str, float]
"""A method and its α."""
_WORDS_AT_ONCE = 1 << 16


class Decisions(NamedTuple):
    """One entry for each replicate. Vertex methods have no signs to check."""

    cover: np.ndarray
    closure: np.ndarray
    sign_violation: np.ndarray
    kept: np.ndarray
    falsely_kept: np.ndarray


def count_tests(graph: MinorGraph, method: str) -> int:
    return graph.edge_count if method in EDGE_METHODS else graph.vertex_count


def apply_rules(
    truth: Truth, packs: np.ndarray, n_obs: int, rules: Sequence[Rule], rows: Iterable[np.ndarray] = ()
) -> dict[Rule, Decisions]:
    """Run each rule on packs of covariance matrices. Results are padded to a multiple of 64 replicates.

    `truth` gives the graph and marks the true zeros. `robust` needs `rows`: the centred observations of the
    same replicates, in consecutive arrays (some replicates, N, n).
    """
    parts: dict[Rule, list[Decisions]] = {rule: [] for rule in rules}
    for rule, kept, negative in _kept(truth.graph, packs, n_obs, list(parts), rows):
        zero = truth.zero_vertices if negative is None else truth.zero_edges
        parts[rule].append(Decisions(*decide(truth.graph, kept, negative), *bits.tally(kept, zero)))
    return {rule: Decisions(*map(np.concatenate, zip(*each, strict=True))) for rule, each in parts.items()}


def _kept(
    graph: MinorGraph, packs: np.ndarray, n_obs: int, rules: list[Rule], rows: Iterable[np.ndarray]
) -> Iterator[tuple[Rule, np.ndarray, np.ndarray | None]]:
    """Yield each rule's kept tests and, for edges, their signs: some replicates at a time."""
    asked = {
        method: sorted((rule for rule in rules if rule[0] == method), reverse=True) for method in METHODS
    }
    levels = {
        m: [alpha / max(count_tests(graph, m), 1) for _, alpha in asked[m]] for m in METHODS if asked[m]
    }
    if by_edge := asked["wald"] + asked["exact"]:
        for some in _some_packs(packs, graph.edge_count):
            kept, negative = keep_edges(
                graph, some, n_obs, wald=levels.get("wald", ()), exact=levels.get("exact", ())
            )
            yield from ((rule, its_kept, negative) for rule, its_kept in zip(by_edge, kept, strict=True))
    if asked["pooled"]:
        for some in _some_packs(packs, graph.vertex_count):
            kept = keep_vertices(graph, some, n_obs, levels["pooled"])
            yield from ((rule, its_kept, None) for rule, its_kept in zip(asked["pooled"], kept, strict=True))
    if asked["robust"]:
        kept = _keep_robustly(graph, packs, n_obs, levels["robust"], rows)
        yield from ((rule, its_kept, None) for rule, its_kept in zip(asked["robust"], kept, strict=True))


def _some_packs(packs: np.ndarray, tests: int) -> list[np.ndarray]:
    step = bits.PACKS * max(1, _WORDS_AT_ONCE // max(tests, 1))
    return [packs[start : start + step] for start in range(0, len(packs), step)]


def _keep_robustly(
    graph: MinorGraph, packs: np.ndarray, n_obs: int, levels: list[float], rows: Iterable[np.ndarray]
) -> np.ndarray:
    """The score tests can only take vertices away from `pooled`, so they are run only on those it keeps.

    The first level is the largest.
    """
    kept = np.array([bits.from_bits(each) for each in keep_vertices(graph, packs, n_obs, levels)])
    stop = 0
    for values in rows:
        some = kept[:, stop : (stop := stop + len(values))]
        some &= Rows(values).p_values(graph.members, graph.free, some[0]) < np.array(levels)[:, None, None]
    return np.array([bits.to_bits(each) for each in kept])
