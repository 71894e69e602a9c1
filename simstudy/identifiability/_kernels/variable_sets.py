"""Sets of variables as bits, for kernels. An int64 array (sets, words) has one set in each row.

Variable v is bit v % 64 of word v // 64. `words` is a tuple with one entry for each word, so that the loops
over words have a length that is known at compile time.
"""

from typing import Any

import numpy as np

from simstudy.kernels.jit import inline


def from_booleans(members: np.ndarray) -> np.ndarray:
    """From booleans (sets, n) to (sets, words). The words are a power of two, so that few sizes compile."""
    packed = np.packbits(members, axis=1, bitorder="little")
    width = max(8, 1 << (packed.shape[1] - 1).bit_length())
    return np.pad(packed, ((0, 0), (0, width - packed.shape[1]))).view(np.int64)


@inline
def contains(a: np.ndarray, i: int, variable: int) -> bool:
    return (a[i, variable >> 6] >> (variable & 63)) & 1 == 1


@inline
def is_empty(a: np.ndarray, i: int, words: Any) -> bool:
    return not overlap(a, i, a, i, words)


@inline
def overlap(a: np.ndarray, i: int, b: np.ndarray, j: int, words: Any) -> bool:
    common = 0
    for word in range(len(words)):
        common |= a[i, word] & b[j, word]
    return common != 0


@inline
def is_subset(a: np.ndarray, i: int, b: np.ndarray, j: int, words: Any) -> bool:
    outside = 0
    for word in range(len(words)):
        outside |= a[i, word] & ~b[j, word]
    return outside == 0


@inline
def clear(a: np.ndarray, i: int, words: Any) -> None:
    for word in range(len(words)):
        a[i, word] = 0


@inline
def add(a: np.ndarray, i: int, variable: int, words: Any) -> None:
    a[i, variable >> 6 if len(words) > 1 else 0] |= 1 << (variable & 63)


@inline
def add_all(a: np.ndarray, i: int, b: np.ndarray, j: int, words: Any) -> None:
    for word in range(len(words)):
        a[i, word] |= b[j, word]


@inline
def remove_all(a: np.ndarray, i: int, b: np.ndarray, j: int, words: Any) -> None:
    for word in range(len(words)):
        a[i, word] &= ~b[j, word]


@inline
def copy(a: np.ndarray, i: int, b: np.ndarray, j: int, words: Any) -> None:
    for word in range(len(words)):
        a[i, word] = b[j, word]
