"""Random streams derived from names, so that no draw depends on who makes it, or when."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import shake_128
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

GLOBAL_GENERATORS = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]
"""The objects behind `np.random.normal` and `random.gauss`. A copy of one would no longer be seeded."""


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


class GlobalSeeding:
    """Seeds the global generators of NumPy and Python before each call of a study, if it draws from them.

    Seeding takes longer than a quick replicate does. So a process seeds only the first block of some arms,
    and goes on seeding if that block drew. If a later block draws unseeded, its batch must be computed again.

    Attributes:
        active: Whether calls are being seeded.
        needed: Whether the study is known to draw from a global generator.
    """

    def __init__(self, *, active: bool = True, needed: bool = True) -> None:
        self.active, self.needed = active, needed
        self._state: tuple[bytes, Any] | None = None

    def seed(self, seed: int, cell_id: str, block: int, purpose: str) -> None:
        self._notice_draws()
        words = _NamedSeed(f"{seed}/{cell_id}/{block}/{purpose}/global").generate_state(8)
        np.random.seed(words[:4])  # noqa: NPY002
        random.seed(int.from_bytes(words[4:].tobytes()))
        if not self.needed:
            self._state = global_state()

    def only_watch(self) -> None:
        """Seed nothing, unless that is known to be needed."""
        if self.active and not self.needed:
            self.active, self._state = False, global_state()

    def stop_unless_needed(self) -> None:
        if self.active:
            self._notice_draws()
            self.active = self.needed

    def missed_a_draw(self) -> bool:
        self._notice_draws()
        return self.needed and not self.active

    def _notice_draws(self) -> None:
        if not self.needed and self._state is not None:
            self.needed = global_state() != self._state


def global_state() -> tuple[bytes, Any]:
    """The states of NumPy's and Python's generators, in a form that can be compared."""
    return pickle.dumps(np.random.get_state(legacy=False)), random.getstate()  # noqa: NPY002


@contextmanager
def global_state_restored() -> Iterator[None]:
    """Leave the global generators as they were."""
    numpys, pythons = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)
