"""The sign check on one sample. Under the model, the minors round any cycle have a positive product."""

from typing import NamedTuple

import numpy as np

from simstudy.identifiability._kernels.edge_tests import keep_edges
from simstudy.identifiability.certificate import Subset
from simstudy.identifiability.cycles import flipping_cycles
from simstudy.identifiability.judge import judge
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.p_values import RankTest
from simstudy.identifiability.rank_tests import METHODS, exact, focused_robust
from simstudy.identifiability.rank_tests.method import EdgeMethod
from simstudy.identifiability.rank_tests.samples import Rows

_FEW_EDGES = 10_000  # their p-values take hundredths of a second, and compiling the edge walk takes one
_FIRST_BATCH, _LARGEST_BATCH = 1 << 9, 1 << 16


class SignedMinor(NamedTuple):
    source: Subset
    target: Subset
    sign: int


def negative_cycle(graph: MinorGraph, rank_test: RankTest, level: float) -> tuple[SignedMinor, ...] | None:
    """A cycle of edges kept at this level per test, with an odd number of negative minors.

    On observations an edge must also pass `robust` with F = J.
    """
    (kept, negative), rows = _test_edges(graph, rank_test, level), rank_test.rows
    if rows and _violated(graph, kept, negative):
        kept = _confirmed(graph, kept, negative, rows, level)
    if not _violated(graph, kept, negative):
        return None
    chosen = np.flatnonzero(kept[0])
    flips = negative[0, chosen].astype(bool)
    cycle = next(flipping_cycles(graph.edges[chosen], flips, np.where(flips, 0, 1), graph.vertex_count))
    ends = graph.members[np.column_stack([cycle, np.roll(cycle, -1)])]
    signs = _signs(rank_test.correlation, ends)
    return tuple(
        SignedMinor(tuple(a), tuple(b), int(s)) for (a, b), s in zip(ends.tolist(), signs, strict=True)
    )


def _test_edges(graph: MinorGraph, rank_test: RankTest, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Bits (1, edges): which edges are kept, and which minors are negative. Vertex methods use `exact`."""
    method = METHODS[rank_test.method]
    if not isinstance(method, EdgeMethod):
        method = exact.METHOD
    if graph.edge_count > _FEW_EDGES:
        rule = method.rule(graph.k, rank_test.n_obs, level)
        kept, negative = keep_edges(graph, rank_test.sample.packs, [rule])
        return kept[0] & 1, negative & 1
    passed = method.test(graph, rank_test.sample).p_values < level
    signs = _signs(rank_test.correlation, graph.members[graph.edges])
    return passed[None].astype(np.int64), (signs[None] < 0).astype(np.int64)


def _violated(graph: MinorGraph, kept: np.ndarray, negative: np.ndarray) -> bool:
    return bool(judge(graph, kept, negative)["sign_violation"][0])


def _signs(scatter: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.linalg.slogdet(scatter[ends[:, 0, :, None], ends[:, 1, None, :]]).sign


def _confirmed(
    graph: MinorGraph, kept: np.ndarray, negative: np.ndarray, rows: Rows, level: float
) -> np.ndarray:
    """The kept edges that also pass the tests on the rows, and have the same sign in each test's matrix.

    They are tried in growing batches, until those confirmed hold a negative cycle or the rest cannot.
    """
    confirmed, possible, matrices = np.zeros_like(kept), kept.copy(), _signed_matrices(rows)
    waiting, size = np.flatnonzero(kept[0]), _FIRST_BATCH
    if not matrices:
        return confirmed
    while _violated(graph, possible, negative) and not _violated(graph, confirmed, negative):
        batch, waiting, size = waiting[:size], waiting[size:], min(4 * size, _LARGEST_BATCH)
        ends = graph.members[graph.edges[batch]]
        passed = np.all([_signs(each, ends) == 1 - 2 * negative[0, batch] for each in matrices], axis=0)
        passed[passed] = focused_robust.edge_p_values(rows, ends[passed]) < level
        confirmed[0, batch] = possible[0, batch] = passed
    return confirmed


def _signed_matrices(rows: Rows) -> list[np.ndarray]:
    """The correlations (n, n) that the tests on the rows use. There are none if those can keep nothing."""
    if not rows.plain:
        return focused_robust.row_test(rows).signed
    return [] if rows.singular[0] else [rows.all_and_trimmed[-1][1].correlations[0]]
