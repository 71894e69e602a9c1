"""The sign check on one sample. Under the model, the minors round any cycle have a positive product."""

from typing import NamedTuple

import numpy as np

from simstudy.identifiability._kernels.edge_tests import keep_edges
from simstudy.identifiability.certificate import Subset
from simstudy.identifiability.cycles import flipping_cycles
from simstudy.identifiability.judge import judge
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.p_values import RankTest
from simstudy.identifiability.rank_tests import METHODS, em, exact, focused_robust, latent
from simstudy.identifiability.rank_tests.method import EdgeMethod
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.kernels import lanes

_FIRST_BATCH, _LARGEST_BATCH = 1 << 9, 1 << 16


class SignedMinor(NamedTuple):
    source: Subset
    target: Subset
    sign: int


def negative_cycle(graph: MinorGraph, rank_test: RankTest, level: float) -> tuple[SignedMinor, ...] | None:
    """A cycle of edges kept at this level per test, with an odd number of negative minors.

    Vertex methods give no signs, so they use the edge test of their kind: `exact`, or `robust` with F = J.
    With ordinal columns, an edge must also be kept, with the same sign, on the latent correlations.
    """
    method = METHODS[rank_test.method]
    rule = (method if isinstance(method, EdgeMethod) else exact.METHOD).rule(graph.k, rank_test.n_obs, level)
    kept, negative = keep_edges(graph, rank_test.sample.packs, [[rule]])
    kept, rows = kept[0] & 1, rank_test.rows
    if rows and rows.ordinal is not None and _violated(graph, kept, negative):
        # The normal-theory rule is too lenient for latent correlations, but it is a quick first sieve.
        packs = lanes.pack(latent.of(rows).correlations)
        also, its_negative = keep_edges(graph, packs, [[rule]])
        kept &= also[0] & ~(negative ^ its_negative)
    if rows and _violated(graph, kept, negative):
        kept = _confirmed(graph, kept, negative, rows, level)
    if not _violated(graph, kept, negative):
        return None
    chosen = np.flatnonzero(kept[0])
    flips = (negative[0, chosen] & 1).astype(bool)
    cycle = next(flipping_cycles(graph.edges[chosen], flips, np.where(flips, 0, 1), graph.vertex_count))
    ends = graph.members[np.column_stack([cycle, np.roll(cycle, -1)])]
    signs = _signs(rank_test.correlation, ends)
    return tuple(
        SignedMinor(tuple(a), tuple(b), int(s)) for (a, b), s in zip(ends.tolist(), signs, strict=True)
    )


def _violated(graph: MinorGraph, kept: np.ndarray, negative: np.ndarray) -> bool:
    return bool(judge(graph, kept, negative)["sign_violation"][0])


def _signs(scatter: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.linalg.slogdet(scatter[ends[:, 0, :, None], ends[:, 1, None, :]]).sign


def _confirmed(
    graph: MinorGraph, kept: np.ndarray, negative: np.ndarray, rows: Rows, level: float
) -> np.ndarray:
    """The kept edges that also pass the tests on the rows, and keep their sign on the trimmed rows.

    They are tried in growing batches, until those confirmed hold a negative cycle or the rest cannot.
    """
    confirmed, possible, trimmed = np.zeros_like(kept), kept.copy(), _trimmed_correlation(rows)
    waiting, size = np.flatnonzero(kept[0]), _FIRST_BATCH
    if trimmed is None:
        return confirmed
    while _violated(graph, possible, negative) and not _violated(graph, confirmed, negative):
        batch, waiting, size = waiting[:size], waiting[size:], min(4 * size, _LARGEST_BATCH)
        ends = graph.members[graph.edges[batch]]
        passed = _signs(trimmed, ends) == 1 - 2 * (negative[0, batch] & 1)
        passed[passed] = focused_robust.edge_p_values(rows, ends[passed]) < level
        if rows.ordinal is not None:
            tests = focused_robust.as_vertices(ends, graph.n)
            passed = latent.of(rows).p_values(tests, passed[None])[0] < level
        confirmed[0, batch] = possible[0, batch] = passed
    return confirmed


def _trimmed_correlation(rows: Rows) -> np.ndarray | None:
    """The correlations (n, n) of the rows that trimming keeps. None if those are singular."""
    if rows.incomplete:
        fits = em.of(rows).fits
        return fits[-1].correlation if fits else None
    return None if rows.singular[0] else rows.all_and_trimmed[-1][1].correlations[0]
