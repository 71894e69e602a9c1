"""The checking procedure on a block of simulated samples: test at the Bonferroni level, then decide."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from simstudy.identifiability.batch import bits
from simstudy.identifiability.batch.edge_tests import keep_edges
from simstudy.identifiability.judge import judge
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.rank_tests.method import EdgeMethod, VertexMethod
from simstudy.identifiability.rank_tests.samples import Rows, Samples
from simstudy.identifiability.truth import Truth
from simstudy.kernels import lanes

Rule = tuple[str, float]
"""A method's name and its α."""
_Part = tuple[slice | np.ndarray, Samples]
"""Which replicates of a block, and their samples."""
_WORDS_AT_ONCE = 1 << 16


class Block(Protocol):
    """`size` samples: their covariance matrices in packs, and their rows as (some replicates, N, n)."""

    size: int
    packs: np.ndarray

    def rows(self) -> Iterator[np.ndarray]: ...


def apply_rules(
    truth: Truth, block: Block, n_obs: int, rules: Mapping[Rule, Collection[str]]
) -> dict[Rule, dict[str, np.ndarray]]:
    """Run each rule on each sample, and judge its kept tests by the criteria that `rules` lists for it.

    `truth` gives the graph, and marks the hypotheses that are truly zero. For each rule the result has an
    array (size,) under each criterion's name, and under `sign_violation`, `kept` and `falsely_kept`.
    """
    on_rows = [rule for rule in rules if METHODS[rule[0]].needs_rows]
    on_matrices = [rule for rule in rules if rule not in on_rows]
    results: dict[Rule, dict[str, np.ndarray]] = {rule: {} for rule in rules}
    for some, parts in ((on_matrices, _matrices), (on_rows, _observations)):
        for replicates, samples in parts(truth.graph, block, n_obs, some) if some else ():
            for rule, kept, negative in kept_tests(truth.graph, samples, some):
                found = judge(truth.graph, kept, negative, rules[rule])
                zero = truth.zero_vertices if negative is None else truth.zero_edges
                found["kept"], found["falsely_kept"] = bits.tally(kept, zero)
                for name, values in found.items():
                    column = results[rule].setdefault(name, np.zeros(block.size, values.dtype))
                    column[replicates] = values[: samples.size]
    return results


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


def _matrices(graph: MinorGraph, block: Block, n_obs: int, rules: Sequence[Rule]) -> Iterator[_Part]:
    """The covariance matrices, in parts whose bits fit the cache."""
    tests = max(METHODS[name].count_tests(graph) for name, _ in rules)
    step = bits.WORD * max(1, _WORDS_AT_ONCE // max(tests, 1))
    for start in range(0, block.size, step):
        packs = block.packs[start // lanes.WIDTH : (start + step) // lanes.WIDTH]
        yield slice(start, start + step), Samples(packs, n_obs, min(step, block.size - start))


def _observations(graph: MinorGraph, block: Block, n_obs: int, rules: Sequence[Rule]) -> Iterator[_Part]:
    covariances, stop = lanes.unpack(block.packs, block.size), 0
    for values in block.rows():
        replicates = slice(stop, stop := stop + len(values))
        yield replicates, Samples.of(covariances[replicates], n_obs, Rows(values))
