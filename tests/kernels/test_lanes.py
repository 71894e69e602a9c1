"""The 16-wide number type, against NumPy."""

import numba
import numpy as np
import pytest

from simstudy.kernels import lanes
from simstudy.kernels.lanes import lane, local, set_lane, splat, sqrt, total, view, where


@numba.njit
def exercise(given, out):
    x, y, spare = view(given), view(out), local((0, 0))
    a, b = x[0, 0], x[1, 2]
    spare[1, 0] = (a + b) * 2 - a / b
    y[0, 0] = spare[1, 0]
    y[0, 1] = sqrt(abs(-a))
    y[1, 0] = where(a > b, a, 7)
    y[1, 1] = splat(1.5)
    set_lane(y, 1, 1, 3, lane(x, 1, 1, 15))
    return a > b, total(b)


def test_each_operation_acts_on_all_16_lanes():
    x, out = np.random.default_rng(0).normal(size=(2, 3, 16)), lanes.empty(2, 2)
    x[0, 0, 5] = np.nan
    a, b = x[0, 0], x[1, 2]
    greater, total_b = exercise(x, out)
    one_set = np.where(np.arange(16) == 3, x[1, 1, 15], 1.5)
    np.testing.assert_allclose(out, [[(a + b) * 2 - a / b, abs(a) ** 0.5], [np.where(a > b, a, 7), one_set]])
    assert (greater, total_b) == ((a > b) @ 2 ** np.arange(16), pytest.approx(b.sum()))


@pytest.mark.parametrize("size", [1, 16, 37])
def test_packing_is_undone_by_unpacking(size):
    matrices = np.random.default_rng(size).normal(size=(size, 3, 3))
    packs = lanes.pack(matrices)
    np.testing.assert_array_equal(lanes.unpack(packs, size), matrices)
    np.testing.assert_array_equal(packs[-1, ..., -1], matrices[-1])
    assert packs.ctypes.data % 64 == 0


def test_the_functions_say_that_they_work_only_in_kernels():
    with pytest.raises(TypeError, match="only inside a kernel"):
        splat(1.0)
