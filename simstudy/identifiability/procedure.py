"""The checking procedure on a block of simulated samples: test at the Bonferroni level, then decide."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from simstudy.identifiability.batch import bits
from simstudy.identifiability.batch.edge_tests import keep_edges
from simstudy.identifiability.batch.graph_search import decide
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.rank_tests.method import EdgeMethod, VertexMethod
from simstudy.identifiability.rank_tests.samples import Rows, Samples
from simstudy.identifiability.truth import Truth
from simstudy.kernels import lanes

Rule = tuple[str, float]
"""A method's name and its α."""
_WORDS_AT_ONCE = 1 << 16


class Block(Protocol):
    """`size` samples: their covariance matrices in packs, and their rows in arrays (some replicates, N, n)."""

    size: int
    packs: np.ndarray

    def rows(self) -> Iterator[np.ndarray]: ...


class Decisions(NamedTuple):
    """One entry for each replicate. Vertex methods have no signs to check."""

    cover: np.ndarray
    closure: np.ndarray
    sign_violation: np.ndarray
    kept: np.ndarray
    falsely_kept: np.ndarray


def apply_rules(truth: Truth, block: Block, n_obs: int, rules: Sequence[Rule]) -> dict[Rule, Decisions]:
    """Run each rule on each sample. `truth` gives the graph, and marks the hypotheses that are truly zero."""
    ordered = sorted(set(rules), reverse=True)
    on_rows = [rule for rule in ordered if METHODS[rule[0]].needs_rows]
    on_matrices = [rule for rule in ordered if rule not in on_rows]
    parts: dict[Rule, list[Decisions]] = {rule: [] for rule in ordered}
    for some, each_part in ((on_matrices, _matrices), (on_rows, _observations)):
        for samples in each_part(truth.graph, block, n_obs, some) if some else ():
            for rule, kept, negative in kept_tests(truth.graph, samples, some):
                zero = truth.zero_vertices if negative is None else truth.zero_edges
                found = (*decide(truth.graph, kept, negative), *bits.tally(kept, zero))
                parts[rule].append(Decisions(*(column[: samples.size] for column in found)))
    return {rule: Decisions(*map(np.concatenate, zip(*each, strict=True))) for rule, each in parts.items()}


def kept_tests(
    graph: MinorGraph, samples: Samples, rules: Sequence[Rule]
) -> Iterator[tuple[Rule, np.ndarray, np.ndarray | None]]:
    """Yield each rule, the tests that it keeps as bits (words, tests), and for edges the negative minors."""
    edge_rules, edge_names = [], []
    for name, method in METHODS.items():
        asked = sorted((rule for rule in rules if rule[0] == name), reverse=True)
        levels = [alpha / max(method.count_tests(graph), 1) for _, alpha in asked]
        if asked and isinstance(method, EdgeMethod):
            edge_rules.append([method.rule(graph.k, samples.n_obs, level) for level in levels])
            edge_names += asked
        if asked and isinstance(method, VertexMethod):
            for rule, kept in zip(asked, method.keep(graph, samples, levels), strict=True):
                yield rule, kept, None
    if edge_rules:
        all_kept, negative = keep_edges(graph, samples.packs, samples.n_obs, edge_rules)
        for rule, kept in zip(edge_names, all_kept, strict=True):
            yield rule, kept, negative


def _matrices(graph: MinorGraph, block: Block, n_obs: int, rules: Sequence[Rule]) -> Iterator[Samples]:
    """The covariance matrices, in parts whose bits fit the cache."""
    tests = max(METHODS[name].count_tests(graph) for name, _ in rules)
    step = bits.WORD * max(1, _WORDS_AT_ONCE // max(tests, 1))
    for start in range(0, block.size, step):
        packs = block.packs[start // lanes.WIDTH : (start + step) // lanes.WIDTH]
        yield Samples(packs, n_obs, min(step, block.size - start))


def _observations(graph: MinorGraph, block: Block, n_obs: int, rules: Sequence[Rule]) -> Iterator[Samples]:
    covariances, stop = lanes.unpack(block.packs, block.size), 0
    for values in block.rows():
        yield Samples.of(covariances[stop : (stop := stop + len(values))], n_obs, Rows(values))
