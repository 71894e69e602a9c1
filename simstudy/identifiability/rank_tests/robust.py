"""`robust`: a test of a vertex that does not assume normality, and so needs the observations.

Its p-value is the largest of three: `pooled`'s, the score test's (see `score`), and the score test's on the
trimmed rows (see `trimming`). Each of the three guards against data that fool the other two.
"""

from collections.abc import Sequence

import numpy as np

from simstudy.identifiability._kernels import bits
from simstudy.identifiability._kernels.scoring import score_statistics
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import pooled, score
from simstudy.identifiability.rank_tests.method import Tested, VertexMethod
from simstudy.identifiability.rank_tests.samples import Rows, Samples


def test(graph: MinorGraph, sample: Samples, level: float | None = None) -> Tested:
    assert sample.rows
    normal, wanted = pooled.test(graph, sample), np.ones((1, graph.vertex_count), bool)
    scores = np.ones(wanted.shape)
    if level is not None:  # the quick upper bound settles most vertices
        scores = score_p_values(sample.rows, graph.members, graph.free, wanted, bound=True)
        wanted = (normal.p_values < level) & (scores >= level)
    scores = np.minimum(scores, score_p_values(sample.rows, graph.members, graph.free, wanted))
    return Tested(np.maximum(normal.p_values, scores[0]), normal.correlations)


def score_p_values(
    rows: Rows, members: np.ndarray, others: np.ndarray, wanted: np.ndarray, *, bound: bool = False
) -> np.ndarray:
    """The larger of the two score tests' p-values, (replicates, tests), and 1 where not `wanted`.

    Test t is of the variables `members[t]` against those marked in `others[t]`. With `bound`, the result is
    an upper bound that takes far less time.
    """
    wanted, d = wanted & ~rows.singular[:, None], others.sum(axis=1) - members.shape[1] + 1
    p = np.zeros(wanted.shape)
    for replicates, columns in rows.all_and_trimmed:
        statistics = score_statistics(columns, members, others, wanted[replicates], bound=bound)
        p[replicates] = np.maximum(p[replicates], score.p_values(statistics, d, columns.counts))
    return p


def keep(graph: MinorGraph, samples: Samples, levels: Sequence[float]) -> np.ndarray:
    assert samples.rows
    normal = bits.from_bits(pooled.keep(graph, samples, levels), samples.size)
    return bits.to_bits(pass_score_tests(graph, samples.rows, normal, levels))


def pass_score_tests(graph: MinorGraph, rows: Rows, kept: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Which of the vertices kept so far, (levels, replicates, V), pass both score tests too."""
    if not kept.any():
        return kept
    kept, d = kept & ~rows.singular[:, None], graph.free_sizes - graph.k + 1
    for replicates, columns in rows.all_and_trimmed:
        asked, critical = kept[:, replicates], score.critical_values(d, columns.counts, levels)
        passed = score_statistics(columns, graph.members, graph.free, asked.any(0), bound=True) > critical
        passed |= score_statistics(columns, graph.members, graph.free, (asked & ~passed).any(0)) > critical
        kept[:, replicates] &= passed
    return kept


def cost(graph: MinorGraph, n_obs: int) -> float:
    return pooled.cost(graph, n_obs) + graph.vertex_count * graph.n * (graph.n + 0.2 * n_obs) * 1e-9


METHOD = VertexMethod(test=test, keep=keep, cost=cost, needs_rows=True)
