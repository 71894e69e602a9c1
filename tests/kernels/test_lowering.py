"""Compiled loops and indexing mean what they do in Python."""

from itertools import product

import numpy as np
import pytest

from simstudy.kernels import jit


def walk_ranges(start, stop, step):
    code = 0
    for i in range(start, stop, step):
        code = (31 * code + i) % 1009
    for i in range(start, stop):
        if i == step:
            break
        for j in range(i):
            code = (31 * code + j) % 1009
    for place, i in enumerate(range(stop, start, -2)):
        code += place * i
    return code


def index(values, at, out):
    row, part = values[at], values[at, 1:-1]
    out[0], out[1], out[-1] = values[at, -at], row[-1] + len(row), part[0] * part.size
    out[2:4] = len(values[::-2]) + values[:, at][1]
    for each in values[at, ::-1]:
        last = each
        out[4] = 2 * out[4] + each**2
    out[5] = last + values.shape[1]


def test_ranges():
    compiled = jit.leaf_kernel(walk_ranges)
    for arguments in product((-3, 0, 5), (-4, 0, 6), (-2, -1, 1, 3)):
        assert compiled(*arguments) == walk_ranges(*arguments)


@pytest.mark.parametrize("arrange", [np.ascontiguousarray, lambda values: values.T[::2]])
def test_indexing(arrange):
    values, compiled = arrange(np.random.default_rng(0).integers(9, size=(5, 7))), jit.leaf_kernel(index)
    for at in (-2, 0, 3):
        ours, pythons = np.zeros((2, 7))
        compiled(values, at, ours)
        index(values, at, pythons)
        assert ours.tolist() == pythons.tolist()
