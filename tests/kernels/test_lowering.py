"""Each construct that we lower ourselves means what it does in Python."""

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
    out[6] = len(values[3:1]) + len(values[:99]) + values[-99:2, 1:].size + values[1:, 2:][at // 2, -1]


def walk_unsigned(bounds, values):
    """Bounds and indices of each width, which must not wrap round."""
    code = 0
    for i in range(bounds[0], bounds[1]):
        code = 3 * code + values[i]
    return code + values[bounds[0]] + len(range(bounds[0], bounds[1]))


def assign(count, pair, absent):
    """Variables that are set on one branch, in a loop or after they are read, and that change their type."""
    a, b, total = 1, 2, 0
    for i in range(count):
        if i % 3 == 0:
            latest = i * pair[0]
        elif i == 7:
            continue
        a, b = b, (a + latest) % 11
        total += pair[1] * b / 2
    while count > 4 and absent is None:
        count, before = count - 3, count
        total -= before**2 // 3 - (a << 1)
    return a, b, total, count


def test_ranges():
    compiled = jit.leaf_kernel(walk_ranges)
    for arguments in product((-3, 0, 5), (-4, 0, 6), (-2, -1, 1, 3)):
        assert compiled(*arguments) == walk_ranges(*arguments)


@pytest.mark.parametrize("kind", [np.uint8, np.int32, np.uint64])
def test_unsigned_and_narrow_bounds(kind):
    compiled, values = jit.leaf_kernel(walk_unsigned), np.arange(300) ** 2
    for bounds in ([0, 0], [2, 6], [6, 2], [250, 255]):
        assert compiled(np.array(bounds, kind), values) == walk_unsigned(bounds, values)


def test_assignments():
    compiled = jit.leaf_kernel(assign)
    for count, absent in product((0, 1, 5, 12), (None, 1)):
        assert compiled(count, (3, 0.5), absent) == assign(count, (3, 0.5), absent)


@pytest.mark.parametrize("arrange", [np.ascontiguousarray, lambda values: values.T[::2]])
def test_indexing(arrange):
    values, compiled = arrange(np.random.default_rng(0).integers(9, size=(5, 7))), jit.leaf_kernel(index)
    for at in (-2, 0, 3):
        ours, pythons = np.zeros((2, 7))
        compiled(values, at, ours)
        index(values, at, pythons)
        assert ours.tolist() == pythons.tolist()
