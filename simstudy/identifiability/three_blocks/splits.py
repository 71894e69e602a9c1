"""Splits of the variables into three blocks. They depend on the residual graph, and never on the data."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from simstudy.identifiability.certificate import Subset

_TRIES_PER_SPLIT = 10
_GUIDED_TRIES = 32


class Block(NamedTuple):
    """Some variables, and their free set: all others that have no residual edge into them."""

    members: Subset
    free: Subset


Split = tuple[Block, ...]
"""Three blocks of at least k variables. Each is free of the others, and every variable is free of one."""
_Choose = Callable[[list[int], list[int]], int]
"""Given a block's members so far and the candidates, returns the candidate to add."""


def random_splits(unjoined: np.ndarray, k: int, count: int) -> tuple[Split, ...]:
    """Up to `count` different splits, the same at every call. `unjoined` (n, n) marks pairs without an edge.

    >>> [block.members for block in random_splits(~np.eye(3, dtype=bool), 1, 64)[0]]
    [(0,), (1,), (2,)]
    """
    return _random_splits(unjoined.tobytes(), len(unjoined), k, count)


@lru_cache(maxsize=32)
def _random_splits(packed: bytes, n: int, k: int, count: int) -> tuple[Split, ...]:
    neighbours, rng = _neighbours(np.frombuffer(packed, bool).reshape(n, n)), np.random.default_rng(0)
    found: dict[Split, None] = {}

    def choose(members: list[int], candidates: list[int]) -> int:
        return candidates[int(rng.random() * len(candidates))]

    for _ in range(_TRIES_PER_SPLIT * count):
        if split := _grow(neighbours, k, rng, choose):
            found[split] = None
        if len(found) == count:
            break
    return tuple(found)


def guided_splits(unjoined: np.ndarray, loadings: np.ndarray) -> list[Split]:
    """Splits that share out each factor's indicators. With many factors, random splits seldom do."""
    neighbours, rng = _neighbours(unjoined), np.random.default_rng(0)
    choose = partial(_most_informative, loadings / abs(loadings).max(), rng)
    grown = (_grow(neighbours, loadings.shape[1], rng, choose) for _ in range(_GUIDED_TRIES))
    return [split for split in grown if split]


def _most_informative(
    loadings: np.ndarray, rng: np.random.Generator, members: list[int], candidates: list[int]
) -> int:
    """The candidate that adds most to det Λ'Λ of the block, with a little noise to break ties."""
    information = loadings[members].T @ loadings[members] + 0.01 * np.eye(loadings.shape[1])
    gains = (loadings[candidates] * np.linalg.solve(information, loadings[candidates].T).T).sum(axis=1)
    return candidates[int((gains * rng.uniform(0.9, 1, len(candidates))).argmax())]


def _neighbours(unjoined: np.ndarray) -> list[set[int]]:
    """For each variable, itself and those joined to it."""
    return [set(np.flatnonzero(~row).tolist()) for row in unjoined]


def _grow(neighbours: list[set[int]], k: int, rng: np.random.Generator, choose: _Choose) -> Split | None:
    """Give the smallest block that can grow one more variable, until none can. None if that is no split.

    Taking a neighbour of the block wastes few variables as separators. Jumping elsewhere mixes the
    variables, in case neighbours share a factor. Each split draws its own chance of a jump.
    """
    everything, jump = set(range(len(neighbours))), rng.random() ** 2
    members: list[list[int]] = [[], [], []]
    touched: list[set[int]] = [set(), set(), set()]  # each block's members and their neighbours
    allowed = [everything.copy() for _ in members]
    while growing := [block for block in range(3) if allowed[block]]:
        block = min(growing, key=lambda block: len(members[block]))
        beside = allowed[block] & touched[block]
        variable = choose(
            members[block], sorted(beside if beside and rng.random() >= jump else allowed[block])
        )
        members[block].append(variable)
        touched[block] |= neighbours[variable]
        for other in range(3):
            allowed[other] -= {variable} if other == block else neighbours[variable]
    if min(map(len, members)) < k or set.intersection(*touched):
        return None
    blocks = zip(map(sorted, members), (sorted(everything - each) for each in touched), strict=True)
    return tuple(sorted(Block(tuple(inside), tuple(free)) for inside, free in blocks))
