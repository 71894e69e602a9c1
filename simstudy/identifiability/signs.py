"""The sign check on one sample. Under the model, the minors round any cycle have a positive product."""

from typing import NamedTuple

import numpy as np

from simstudy.identifiability.batch.edge_tests import keep_edges
from simstudy.identifiability.certificate import Subset
from simstudy.identifiability.cycles import flipping_cycles
from simstudy.identifiability.judge import judge
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.p_values import Tester
from simstudy.identifiability.rank_tests import METHODS, exact, robust
from simstudy.identifiability.rank_tests.method import EdgeMethod
from simstudy.identifiability.rank_tests.samples import Rows

_FIRST_BATCH, _LARGEST_BATCH = 1 << 9, 1 << 16


class SignedMinor(NamedTuple):
    source: Subset
    target: Subset
    sign: int


def negative_cycle(graph: MinorGraph, tester: Tester, level: float) -> tuple[SignedMinor, ...] | None:
    """A cycle of edges kept at this level per test, with an odd number of negative minors.

    Vertex methods give no signs, so they use the edge test of their kind: `exact`, or `robust` with F = J.
    """
    method = METHODS[tester.method]
    rule = (method if isinstance(method, EdgeMethod) else exact.METHOD).rule(graph.k, tester.n_obs, level)
    kept, negative = keep_edges(graph, tester.sample.packs, tester.n_obs, [[rule]])
    kept = kept[0] & 1
    if tester.rows and _violated(graph, kept, negative):
        kept = _confirmed(graph, kept, negative, tester.rows, level)
    if not _violated(graph, kept, negative):
        return None
    chosen = np.flatnonzero(kept[0])
    flips = (negative[0, chosen] & 1).astype(bool)
    cycle = next(flipping_cycles(graph.edges[chosen], flips, np.where(flips, 0, 1), graph.vertex_count))
    ends = graph.members[np.column_stack([cycle, np.roll(cycle, -1)])]
    signs = _signs(tester.correlation, ends)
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
    """The kept edges that pass the score tests too, and keep their sign on the trimmed rows.

    They are tried in growing batches, and no further once those confirmed hold a negative cycle.
    """
    confirmed, waiting, size = np.zeros_like(kept), np.flatnonzero(kept[0]), _FIRST_BATCH
    trimmed = rows.trimmed[0].T @ rows.trimmed[0]
    while len(waiting) and not _violated(graph, confirmed, negative):
        batch, waiting, size = waiting[:size], waiting[size:], min(4 * size, _LARGEST_BATCH)
        ends, others = graph.members[graph.edges[batch]], np.zeros((len(batch), graph.n), bool)
        np.put_along_axis(others, ends[:, 1], True, axis=1)
        steady = _signs(trimmed, ends) == 1 - 2 * (negative[0, batch] & 1)
        p_values = robust.score_p_values(rows, np.ascontiguousarray(ends[:, 0]), others, steady[None])
        confirmed[0, batch] = p_values[0] < level
    return confirmed
