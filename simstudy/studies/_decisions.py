"""The flagship's whole decisions, which need no criterion. They are written as a user's methods would be."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.engine.design.axes import Level, whole
from simstudy.errors import InputError
from simstudy.factor.populations import LOADINGS, Population
from simstudy.identifiability.minor_graph import apart, minor_graph
from simstudy.identifiability.procedure import parts_for
from simstudy.identifiability.rank_tests.samples import Samples
from simstudy.identifiability.three_blocks import blocks as blocks_test
from simstudy.identifiability.three_blocks.expected import Expected
from simstudy.studies import _given, _populations
from simstudy.studies._draws import Sample

_KINDS = {kind: {"seed": whole(0, low=0)} if kind == "random" else {} for kind in [*LOADINGS, "population"]}
EXPECTED_LOADINGS = _given.or_matrix(_KINDS, "simple")


def blocks(sample: Sample, size: int, k: int, alpha: float) -> dict[str, Any]:
    graph = minor_graph(sample.graph, k)
    return _certified(
        sample, "focused", graph.vertex_count, lambda part: blocks_test.certify(graph, part, alpha)
    )


def expected(sample: Sample, size: int, expected_loadings: Level, alpha: float) -> dict[str, Any]:
    test = expected_test(sample.draws.cell, expected_loadings)
    return _certified(sample, "focused", 3, lambda part: test.certify(part, alpha))


def expected_robust(sample: Sample, size: int, expected_loadings: Level, alpha: float) -> dict[str, Any]:
    """`expected` as `check` runs it on observations."""
    test = expected_test(sample.draws.cell, expected_loadings)
    return _certified(sample, "focused_robust", 3, lambda part: test.certify(part, alpha))


def _certified(
    sample: Sample, like: str, tests: int, certify: Callable[[Samples], np.ndarray]
) -> dict[str, Any]:
    """Decide a block of samples. Incomplete rows are used or dropped as by the method that it is `like`."""
    certified = np.zeros(sample.draws.size, bool)
    for replicates, part in parts_for(like, sample.draws, sample.n_obs, tests):
        certified[replicates] = certify(part)
    return {"certified": certified}


def expected_test(cell: Any, guess: Level) -> Expected:
    """The test for a level of `expected_loadings`. Raises `InputError` if the guess allows none."""
    population = _populations.population(cell) if guess.kind == "population" else None
    return _expected_test(cell.graph, cell.n, cell.k, guess, population)


@lru_cache(maxsize=64)
def _expected_test(graph: Level, n: int, k: int, guess: Level, population: Population | None) -> Expected:
    if population:
        loadings = population.loadings / np.sqrt(population.covariance.diagonal())[:, None]
    elif guess.kind == "matrix":
        loadings = np.array(guess.options["matrix"])
    else:
        loadings = LOADINGS[guess.kind](n, k, **guess.options)
    try:
        if loadings.shape != (n, k):
            raise InputError(f"they have {len(loadings)} rows and {loadings.shape[1]} columns")
        return Expected.of(apart(_populations.residual_graph(graph, n)), loadings)
    except InputError as error:
        where = f"expected_loadings={guess.label} with n={n}, k={k} and graph={graph.label}"
        raise InputError(f"{where}: {error}") from None
