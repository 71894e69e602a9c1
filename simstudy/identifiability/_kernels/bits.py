"""Yes-or-no answers for 64 replicates in one word, which lets graph searches treat all 64 at once.

An array of bits is int64, with shape (..., words, tests). Bit b of word w belongs to replicate 64w + b, so
each quarter of a word belongs to one pack of 16.
"""

from math import prod

import numpy as np

from simstudy.kernels.jit import leaf_kernel
from simstudy.kernels.lanes import MASK, WIDTH

WORD = 64
PACKS = WORD // WIDTH


def blank(levels: int, packs: int, tests: int) -> np.ndarray:
    """Clear bits (levels, words, tests), with room for this many packs."""
    return np.zeros((levels, -(-packs // PACKS), tests), np.int64)


def by_pack(bits: np.ndarray) -> np.ndarray:
    """The same memory with one entry for each pack, (..., words, tests, 4)."""
    return bits.view(MASK).reshape(*bits.shape, PACKS)


def by_replicate(masks: np.ndarray) -> np.ndarray:
    """From one test's bits (words,) to booleans (64 · words,)."""
    return np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool)


def to_bits(answers: np.ndarray) -> np.ndarray:
    """From booleans (..., replicates, tests) to bits (..., words, tests).

    >>> to_bits(np.array([[True, False], [True, True]]))
    array([[3, 2]])
    """
    *leading, size, tests = answers.shape
    packed = np.zeros((prod(leading), -(-size // WORD), tests), np.int64)
    _pack(np.require(answers, bool, ["C", "W"]).reshape(len(packed), size, tests).view(np.uint8), packed)
    return packed.reshape(*leading, *packed.shape[1:])


def from_bits(bits: np.ndarray, size: int | None = None) -> np.ndarray:
    """From bits (..., words, tests) to booleans (..., size, tests). By default `size` is 64 · words."""
    *leading, words, tests = bits.shape
    answers = np.empty((prod(leading), WORD * words if size is None else size, tests), np.uint8)
    _unpack(np.require(bits, np.int64, ["C", "W"]).reshape(len(answers), words, tests), answers)
    return answers.view(bool).reshape(*leading, *answers.shape[1:])


@leaf_kernel
def _pack(answers: np.ndarray, bits: np.ndarray) -> None:
    for level in range(len(answers)):
        for replicate in range(answers.shape[1]):
            row, word = answers[level, replicate], bits[level, replicate // WORD]
            for test in range(len(row)):
                word[test] |= np.int64(row[test]) << (replicate % WORD)


@leaf_kernel
def _unpack(bits: np.ndarray, answers: np.ndarray) -> None:
    for level in range(len(answers)):
        for replicate in range(answers.shape[1]):
            row, word = answers[level, replicate], bits[level, replicate // WORD]
            for test in range(len(row)):
                row[test] = (word[test] >> (replicate % WORD)) & 1


def tally(bits: np.ndarray, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each replicate, how many tests have their bit set: in all, and among the marked tests."""
    counts = np.zeros((2, len(bits), WORD), np.int64)
    _tally(bits, marked.view(np.uint8), counts)
    return (counts[0] + counts[1]).ravel(), counts[1].ravel()


@leaf_kernel
def _tally(bits: np.ndarray, marked: np.ndarray, counts: np.ndarray) -> None:
    for word in range(len(bits)):
        for test in range(len(marked)):
            answers, group = bits[word, test], marked[test]
            if answers:
                for replicate in range(WORD):
                    counts[group, word, replicate] += (answers >> replicate) & 1
