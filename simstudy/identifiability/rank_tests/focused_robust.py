"""`focused_robust`: `focused` without the assumption of normality. It needs the observations.

Against Z = X_F W it takes the largest of three p-values: that of r, the score test's with d = 1, and the
score test's on the trimmed rows, from which W is then chosen too. `robust` takes the place of `pooled`.

That is for plain rows. For ordinal, incomplete, weighted or clustered ones, the test in `contrast` replaces
all of it.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from simstudy.identifiability._kernels import bits
from simstudy.identifiability._kernels.focusing import focus
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import focused, pooled, robust, score
from simstudy.identifiability.rank_tests.contrast import ContrastTest
from simstudy.identifiability.rank_tests.focused import NARROW_SHARE, WIDE_SHARE
from simstudy.identifiability.rank_tests.method import Tested, VertexMethod
from simstudy.identifiability.rank_tests.samples import Rows, Samples


@lru_cache(maxsize=1)
def row_test(rows: Rows) -> ContrastTest:
    """The test on one sample whose rows are not plain. It is kept, because a search calls it many times."""
    return ContrastTest(rows.moments_of(0))


def _narrow_p_values(graph: MinorGraph, rows: Rows) -> np.ndarray:
    """The largest of the three p-values against Z, for each vertex of one sample."""
    wanted, p_values = (graph.free_sizes > graph.k) & ~rows.singular[:, None], []
    for _, columns in rows.all_and_trimmed:
        found = focus(graph, columns.correlations, wanted, columns.values)
        p_values.append(score.p_values(found.scores, 1, columns.counts))
        if columns is rows.columns:
            p_values.append(focused.null_law(graph.k, columns.counts[0]).upper_tail(found.squares))
    return np.max(p_values, axis=0)[0]


def test(graph: MinorGraph, sample: Samples, level: float | None = None) -> Tested:
    rows, normal = sample.rows, pooled.test(graph, sample)
    assert rows
    if rows.plain:
        return Tested(_plain_p_values(graph, sample, normal, level), normal.correlations)
    return Tested(row_test(rows).p_values(graph, level), normal.correlations)


def _plain_p_values(graph: MinorGraph, sample: Samples, normal: Tested, level: float | None) -> np.ndarray:
    """Each vertex's p-value on plain rows.

    `robust` is slow, and its p-value is at least `pooled`'s, so it is run only where that would help.
    """
    assert sample.rows
    narrow = _narrow_p_values(graph, sample.rows)
    wide = np.ones(graph.vertex_count)
    at_worst, at_best = (focused.combine(graph, narrow, each) for each in (wide, normal.p_values))
    helps = at_best < at_worst
    if level is not None:
        helps &= (at_best < level) & (at_worst >= level) | (graph.free_sizes == graph.k)
    wide_level = None if level is None else WIDE_SHARE * level
    wide[helps] = robust.test(graph.part(helps), sample, wide_level).p_values
    return focused.combine(graph, narrow, wide)


def keep(graph: MinorGraph, samples: Samples, levels: Sequence[float]) -> np.ndarray:
    rows = samples.rows
    assert rows
    if rows.plain:
        return bits.to_bits(_keep_plain(graph, samples, levels))
    tests = (ContrastTest(rows.moments_of(replicate)) for replicate in range(samples.size))
    p_values = np.array([each.p_values(graph, levels[0]) for each in tests])
    return bits.to_bits(p_values < np.array(levels)[:, None, None])


def _keep_plain(graph: MinorGraph, samples: Samples, levels: Sequence[float]) -> np.ndarray:
    """Which vertices pass on plain rows, (levels, replicates, V)."""
    assert samples.rows
    wide, possible = (bits.from_bits(each, samples.size) for each in focused.screen(graph, samples, levels))
    kept, narrowed = _keep_narrow(graph, samples.rows, possible, levels), graph.free_sizes > graph.k
    for vertices, share in ((narrowed, WIDE_SHARE), (~narrowed, 1)):
        if (waiting := wide & ~kept & vertices).any():
            kept |= robust.pass_score_tests(graph, samples.rows, waiting, [share * level for level in levels])
    return kept


def _keep_narrow(graph: MinorGraph, rows: Rows, possible: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Which of the possible vertices, (levels, replicates, V), pass all three tests against Z."""
    kept, shares = possible & ~rows.singular[:, None], [NARROW_SHARE * level for level in levels]
    critical = focused.critical_squares(graph.k, rows.values.shape[1], tuple(levels))
    for replicates, columns in rows.all_and_trimmed:
        least = critical if columns is rows.columns else np.zeros(1)  # r is tested on all rows only
        found = focus(
            graph, columns.correlations, kept[:, replicates].any(axis=0), columns.values, least.min()
        )
        kept[:, replicates] &= found.squares > least
        kept[:, replicates] &= found.scores > score.critical_values(np.array([1]), columns.counts, shares)
    return kept


def edge_p_values(rows: Rows, ends: np.ndarray) -> np.ndarray:
    """The p-values of minors (E, 2, k) in one sample. Each is tested as a vertex I whose free set is J."""
    n = rows.values.shape[2]
    members, free = np.ascontiguousarray(ends[:, 0], np.int32), np.zeros((len(ends), n), bool)
    np.put_along_axis(free, ends[:, 1], True, axis=1)
    if rows.plain:
        return _square_block_p_values(rows, members, free)[0]
    return row_test(rows).p_values(MinorGraph(members, free, ~np.eye(n, dtype=bool), whole=False))


def p_values_between(rows: Rows, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """P-values (replicates, tests) that left' R right has rank under k, for fixed weights (tests, n, k).

    The weights are on the standardised variables, and no variable has any on both sides. Plain rows get the
    score tests, on the 2k combinations.
    """
    size, k = len(rows.values), left.shape[2]
    if not rows.plain:
        tests = (ContrastTest(rows.moments_of(replicate)) for replicate in range(size))
        return np.array([each.p_values_between(left, right) for each in tests])
    weights = np.concatenate([left, right], axis=2)[:, None] / rows.values.std(axis=1)[..., None]
    members, others = np.arange(k)[None], np.arange(2 * k)[None] >= k
    return np.hstack([_square_block_p_values(Rows(rows.values @ each), members, others) for each in weights])


def _square_block_p_values(rows: Rows, members: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The score tests of k variables against k. There d = 1, so the quick bound is the statistic itself."""
    wanted = np.ones((len(rows.values), len(members)), bool)
    return robust.score_p_values(rows, members, others, wanted, bound=True)


def cost(graph: MinorGraph, n_obs: int) -> float:
    return focused.cost(graph, n_obs) + 0.05 * graph.vertex_count * graph.n * n_obs * 1e-9


METHOD = VertexMethod(test=test, keep=keep, cost=cost, needs_rows=True, takes_gaps=True)
