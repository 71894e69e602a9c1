"""`robust`: a test of a vertex that does not assume normality, and so needs the observations.

Its p-value is the largest of three: `pooled`'s, the score test's (see `score`), and the score test's on the
trimmed rows (see `trimming`). Each of the three guards against data that fool the other two.
"""

from collections.abc import Sequence

import numpy as np

from simstudy.identifiability.batch import bits
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import pooled
from simstudy.identifiability.rank_tests.method import Tested, VertexMethod
from simstudy.identifiability.rank_tests.samples import Rows, Samples
from simstudy.identifiability.rank_tests.score import score_test


def test(graph: MinorGraph, sample: Samples) -> Tested:
    assert sample.rows
    normal = pooled.test(graph, sample)
    scores = score_p_values(sample.rows, graph.members, graph.free, np.ones((1, graph.vertex_count), bool))
    return Tested(np.maximum(normal.p_values, scores[0]), normal.correlations)


def score_p_values(rows: Rows, members: np.ndarray, others: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The larger of the two score tests' p-values, (replicates, tests), and 1 where not `wanted`.

    Test t is of the variables `members[t]` against those marked in `others[t]`.
    """
    stays, singular = rows.trimming
    wanted = wanted & ~singular[:, None]
    p = score_test(rows.centred, np.full(len(stays), stays.shape[1]), members, others, wanted)
    if (again := ~stays.all(axis=1)).any():
        trimmed = score_test(rows.trimmed[again], stays[again].sum(axis=1), members, others, wanted[again])
        p[again] = np.maximum(p[again], trimmed)
    return p


def keep(graph: MinorGraph, samples: Samples, levels: Sequence[float]) -> np.ndarray:
    """The score tests can only take vertices away from `pooled`, so they are run only on those it keeps."""
    assert samples.rows
    kept = np.array([bits.from_bits(each)[: samples.size] for each in pooled.keep(graph, samples, levels)])
    kept &= score_p_values(samples.rows, graph.members, graph.free, kept[0]) < np.array(levels)[:, None, None]
    return np.array([bits.to_bits(each) for each in kept])


def cost(graph: MinorGraph, n_obs: int) -> float:
    return pooled.cost(graph, n_obs) + graph.vertex_count * graph.n**2 * (10 + 0.1 * n_obs) * 1e-9


METHOD = VertexMethod(test=test, keep=keep, cost=cost, needs_rows=True)
