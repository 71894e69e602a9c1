"""Yes-or-no answers for 64 replicates in one word, which lets graph searches treat all 64 at once.

An array of bits is int64, with shape (..., words, tests). Bit b of word w belongs to replicate 64w + b, so
each quarter of a word belongs to one pack of 16.
"""

import numpy as np

from simstudy.kernels.jit import kernel
from simstudy.kernels.lanes import MASK, WIDTH

WORD = 64
PACKS = WORD // WIDTH


def blank(levels: int, packs: int, tests: int) -> np.ndarray:
    return np.zeros((levels, -(-packs // PACKS), tests), np.int64)


def by_pack(bits: np.ndarray) -> np.ndarray:
    """The same memory with one entry for each pack, (..., words, tests, 4)."""
    return bits.view(MASK).reshape(*bits.shape, PACKS)


def to_bits(answers: np.ndarray) -> np.ndarray:
    """From booleans (replicates, tests) to bits (words, tests)."""
    padded = np.zeros((answers.shape[1], -(-len(answers) // WORD) * WORD), bool)
    padded[:, : len(answers)] = answers.T
    return np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little").view(np.int64).T)


def from_bits(bits: np.ndarray) -> np.ndarray:
    """From bits (words, tests) to booleans (64 · words, tests)."""
    return np.unpackbits(np.ascontiguousarray(bits.T).view(np.uint8), axis=1, bitorder="little").view(bool).T


def tally(bits: np.ndarray, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each replicate, how many tests have their bit set: in all, and among the marked tests."""
    counts = np.zeros((2, len(bits), WORD), np.int64)
    _tally(bits, marked.view(np.uint8), counts)
    return (counts[0] + counts[1]).ravel(), counts[1].ravel()


@kernel
def _tally(bits: np.ndarray, marked: np.ndarray, counts: np.ndarray) -> None:
    for word in range(len(bits)):
        for test in range(len(marked)):
            answers, group = bits[word, test], marked[test]
            if answers:
                for replicate in range(WORD):
                    counts[group, word, replicate] += (answers >> replicate) & 1
