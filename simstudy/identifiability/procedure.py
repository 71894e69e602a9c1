"""The checking procedure on a block of simulated samples: test at the Bonferroni level, then decide."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from simstudy.identifiability._kernels import bits
from simstudy.identifiability._kernels.edge_tests import keep_edges
from simstudy.identifiability.judge import judge
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.rank_tests.method import EdgeMethod, VertexMethod
from simstudy.identifiability.rank_tests.samples import Rows, Samples
from simstudy.identifiability.truth import Truth
from simstudy.kernels import lanes

Rule = tuple[str, float]
"""A method's name and its α."""
_Part = tuple[slice | np.ndarray, Samples, list[Rule]]
"""Some replicates of a block, their samples, and the rules to run on them."""
_SINGULAR = 1e-10
_WORDS_AT_ONCE = 1 << 16

# Once glibc has freed an array this large, it reuses the memory of smaller ones, and does not ask the system
# for fresh pages each time. That saves up to a fifth of a simulation's time.
np.empty(30 << 20, np.uint8)


class Block(Protocol):
    """`size` samples, as `studies._draws.Draws` gives them."""

    size: int
    complete: bool
    ordinal: np.ndarray | None

    @property
    def packs(self) -> np.ndarray: ...

    def rows(self) -> Iterator[np.ndarray]: ...


def apply_rules(
    truth: Truth, block: Block, n_obs: int, rules: Mapping[Rule, Collection[str]]
) -> dict[Rule, dict[str, np.ndarray]]:
    """Run each rule on each sample, and judge its kept tests by the criteria that `rules` lists for it.

    `truth` gives the graph, and marks the hypotheses that are truly zero. For each rule the result has an
    array (size,) under each criterion's name, and under `sign_violation`, `kept` and `falsely_kept`.
    """
    results = {
        rule: {name: np.zeros(block.size, bool) for name in (*criteria, "sign_violation")}
        | {name: np.zeros(block.size, int) for name in ("kept", "falsely_kept")}
        for rule, criteria in rules.items()
    }
    tests = max(METHODS[name].count_tests(truth.graph) for name, _ in rules)
    for replicates, samples, its_rules in _parts(block, n_obs, list(rules), tests):
        for rule, kept, negative in kept_tests(truth.graph, samples, its_rules):
            found = judge(truth.graph, kept, negative, rules[rule])
            zero = truth.zero_vertices if negative is None else truth.zero_edges
            found["kept"], found["falsely_kept"] = bits.tally(kept, zero)
            for name, values in found.items():
                results[rule][name][replicates] = values[: samples.size]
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
            edge_rules += [method.rule(graph.k, samples.n_obs, level) for level in levels]
            edge_names += asked
        if asked and isinstance(method, VertexMethod):
            for rule, kept in zip(asked, method.keep(graph, samples, levels), strict=True):
                yield rule, kept, None
    if edge_rules:
        all_kept, negative = keep_edges(graph, samples.packs, edge_rules)
        for rule, kept in zip(edge_names, all_kept, strict=True):
            yield rule, kept, negative


def parts_for(method: str, block: Block, n_obs: int, tests: int) -> Iterator[tuple[Any, Samples]]:
    """The samples that the method gets, some replicates at a time. Those that it cannot test are left out."""
    for replicates, samples, _ in _parts(block, n_obs, [(method, 1.0)], tests):
        yield replicates, samples


def _parts(block: Block, n_obs: int, rules: list[Rule], tests: int) -> Iterator[_Part]:
    """Split the block into parts whose `tests` fit the cache. Rows are drawn once, and only if needed."""
    continuous = block.complete and block.ordinal is None
    on_rows = [rule for rule in rules if METHODS[rule[0]].needs_rows or not continuous]
    if on_matrices := [rule for rule in rules if rule not in on_rows]:
        step = bits.WORD * max(1, _WORDS_AT_ONCE // max(tests, 1))
        for start in range(0, block.size, step):
            packs = block.packs[start // lanes.WIDTH : (start + step) // lanes.WIDTH]
            samples = Samples(packs, n_obs, min(step, block.size - start))
            yield slice(start, start + step), samples, on_matrices
    if not on_rows:
        return
    stop = 0
    for values in block.rows():
        replicates = stop + np.arange(len(values))
        stop += len(values)
        if continuous:
            yield replicates, Samples.of_rows(Rows(values)), on_rows
        else:
            yield from _questionnaires(replicates, values, block.ordinal, rules)


def _questionnaires(
    replicates: np.ndarray, values: np.ndarray, ordinal: np.ndarray | None, rules: list[Rule]
) -> Iterator[_Part]:
    """Parts of samples that may have gaps, or be singular.

    A method that cannot take gaps gets each sample's complete rows, and keeps nothing if those are singular.
    """
    (_, n_obs, n), is_complete = values.shape, ~np.isnan(values).any(axis=2)
    counts, with_gaps = is_complete.sum(axis=1), [rule for rule in rules if METHODS[rule[0]].takes_gaps]
    if with_gaps and len(some := np.flatnonzero(counts < n_obs)):
        unknown = np.full((len(some), n, n), np.nan)
        yield replicates[some], Samples.of(unknown, n_obs, Rows(values[some], ordinal)), with_gaps
    for count in np.unique(counts[counts > n]).tolist():
        some = np.flatnonzero(counts == count)
        its_rules = [rule for rule in rules if count == n_obs or rule not in with_gaps]
        rows = values[some][is_complete[some]].reshape(len(some), count, n)
        varied = np.ptp(rows, axis=1).all(axis=1)
        some, rows = some[varied], rows[varied]
        regular = np.linalg.eigvalsh(Rows(rows).columns.correlations)[:, 0] > _SINGULAR
        if its_rules and regular.any():
            yield replicates[some[regular]], Samples.of_rows(Rows(rows[regular], ordinal)), its_rules
