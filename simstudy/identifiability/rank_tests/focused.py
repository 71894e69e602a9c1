"""`focused`: `pooled` with its q free variables narrowed to k directions, chosen from X_F alone.

1. M is the correlation matrix of X_F, with zeros on the residual edges.
2. W is k columns of M, multiplied by M six times. `_kernels.focusing` computes it.
3. r is the k-th canonical correlation of X_I and Z = X_F W.
4. The test of r gets nine tenths of the level, and `pooled` a tenth, in case W misses a factor.

W must never depend on X_I: the proof of the level, in docs/method.md, conditions on it.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from simstudy.identifiability._kernels import bits
from simstudy.identifiability._kernels.focus_bound import bound_squares
from simstudy.identifiability._kernels.focusing import focus
from simstudy.identifiability._kernels.vertex_tests import keep_vertices
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import pooled
from simstudy.identifiability.rank_tests.beta import Beta
from simstudy.identifiability.rank_tests.method import Tested, VertexMethod
from simstudy.identifiability.rank_tests.samples import Samples
from simstudy.kernels import lanes

NARROW_SHARE, WIDE_SHARE = 0.9, 0.1
_LEAST_N_FOR_BOUND = 16  # with fewer variables the bound takes nearly as long as the test that it spares


def null_law(k: int, n_obs: int) -> Beta:
    """Under the hypothesis, r² is stochastically at most Beta(1/2, (ν − 2k + 1)/2), where ν = N − 1."""
    return Beta(1 / 2, (n_obs - 2 * k) / 2)


def combine(graph: MinorGraph, narrow: np.ndarray, wide: np.ndarray) -> np.ndarray:
    """Step 4, for each vertex's p-values against Z and against all of X_F. If q = k, nothing is narrowed."""
    either = np.minimum(np.minimum(narrow / NARROW_SHARE, wide / WIDE_SHARE), 1)
    return np.where(graph.free_sizes > graph.k, either, wide)


def test(graph: MinorGraph, sample: Samples, level: float | None = None) -> Tested:
    """The correlation reported is that with all of X_F."""
    wide, wanted = pooled.test(graph, sample), graph.free_sizes[None] > graph.k
    squares = focus(graph, sample.correlations, wanted).squares[0]
    narrow = null_law(graph.k, sample.n_obs).upper_tail(squares)
    return Tested(combine(graph, narrow, wide.p_values), wide.correlations)


def keep(graph: MinorGraph, samples: Samples, levels: Sequence[float]) -> np.ndarray:
    wide, possible = screen(graph, samples, levels)
    squares = focus(graph, samples.correlations, _undecided(wide, possible, samples.size)).squares
    return wide | bits.to_bits(squares > critical_squares(graph.k, samples.n_obs, tuple(levels)))


def screen(graph: MinorGraph, samples: Samples, levels: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Bits (levels, words, V): the vertices that `pooled` keeps at its share, and those that Z might keep.

    Z is made of X_F, so X_I's correlation with Z is at most that with X_F. `bound_squares` clears more. It
    costs half as much as the test, so it is used if it clears over half in the first two replicates.
    """
    k, n, n_obs, narrowed = graph.k, graph.n, samples.n_obs, np.arange(graph.n) > graph.k
    shared = [pooled.critical_squares(k, n, n_obs, WIDE_SHARE * level) for level in levels]
    whole = [pooled.critical_squares(k, n, n_obs, level) for level in levels]
    narrow = critical_squares(k, n_obs, tuple(levels))[:, 0]
    by_free_size = np.concatenate([np.where(narrowed, shared, whole), np.where(narrowed, narrow, np.nan)])
    wide, possible = np.split(keep_vertices(graph, samples.packs, by_free_size), 2)
    if n >= _LEAST_N_FOR_BOUND:
        undecided, least = _undecided(wide, possible, samples.size), 0.99 * narrow.min()  # 1% for rounding
        trial = undecided[:2]
        if trial.sum() > 2 * lanes.WIDTH and _cleared(graph, samples, trial, least).sum() > trial.sum() / 2:
            possible &= ~bits.to_bits(_cleared(graph, samples, undecided, least))
    return wide, possible


def _cleared(graph: MinorGraph, samples: Samples, wanted: np.ndarray, least: float) -> np.ndarray:
    """Which of the wanted vertices of the first replicates, (replicates, V), surely have r² under `least`."""
    return wanted & (bound_squares(graph, samples.correlations[: len(wanted)], wanted) < least)


def _undecided(wide: np.ndarray, possible: np.ndarray, size: int) -> np.ndarray:
    """Booleans (replicates, V): at some level, `pooled` does not keep the vertex and Z might."""
    return bits.from_bits(np.bitwise_or.reduce(possible & ~wide), size)


@lru_cache(maxsize=256)
def critical_squares(k: int, n_obs: int, levels: tuple[float, ...]) -> np.ndarray:
    """The r² above which the test against Z keeps a vertex, (levels, 1, 1)."""
    return null_law(k, n_obs).upper_point(NARROW_SHARE * np.array(levels))[:, None, None]


def cost(graph: MinorGraph, n_obs: int) -> float:
    return pooled.cost(graph, n_obs) + 0.1 * graph.vertex_count * graph.k * graph.n**2 * 1e-9


METHOD = VertexMethod(test=test, keep=keep, cost=cost)
