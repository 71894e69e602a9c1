"""Random streams derived from names, so that no draw depends on who makes it, or when."""

from hashlib import shake_128
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence


class _NamedSeed(ISpawnableSeedSequence):
    """Seeds a generator with the hash of a name, in a fifth of the time that `SeedSequence` takes."""

    def __init__(self, name: str) -> None:
        self.name, self.children = name, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(shake_128(self.name.encode()).digest(8 * n_words), dtype, n_words)

    def spawn(self, n_children: int) -> list[Any]:
        first, self.children = self.children, self.children + n_children
        return [_NamedSeed(f"{self.name}/{child}") for child in range(first, self.children)]


def stream(seed: int, cell_id: str, block: int, purpose: str = "generate") -> np.random.Generator:
    """The generator for one block of a cell's replicates."""
    name: Any = _NamedSeed(f"{seed}/{cell_id}/{block}/{purpose}")
    return np.random.Generator(np.random.SFC64(name))
