"""Small-matrix algebra in lanes, against LAPACK."""

import numba
import numpy as np
import pytest

from simstudy.kernels import lanes, linalg
from simstudy.kernels.lanes import view

K = 4


@pytest.fixture
def matrices():
    """Sixteen positive definite matrices, with one diagonal and one whose eigenvalues tie."""
    roots = np.random.default_rng(0).normal(size=(16, K, K + 2))
    stack = roots @ roots.mT
    stack[0], stack[1] = np.diag([3.0, 1, 4, 2]), np.eye(K) + 1
    return stack


def packed(stack):
    return lanes.pack(stack)[0]


def unpacked(pack):
    return np.moveaxis(pack, -1, 0)


def test_factorise_and_back_substitute_solve_a_system(matrices):
    @numba.njit
    def solve(pack):
        linalg.factorise(view(pack), K, K + 1)
        linalg.back_substitute(view(pack), view(pack), K, K)

    right = np.random.default_rng(1).normal(size=(16, 1, K))
    solve(pack := packed(np.concatenate([matrices, right], axis=1)))
    np.testing.assert_allclose(unpacked(pack)[:, K:], np.linalg.solve(matrices, right.mT).mT)


def test_diagonalise_gives_orthonormal_eigenvectors(matrices):
    pack, vectors = packed(matrices), lanes.empty(K, K)
    numba.njit(lambda a, b: linalg.diagonalise(view(a), view(b), K))(pack, vectors)
    turn = unpacked(vectors)
    np.testing.assert_allclose(turn @ turn.mT - np.eye(K), 0, atol=1e-14)
    np.testing.assert_allclose(turn @ matrices @ turn.mT, unpacked(pack) * np.eye(K), atol=1e-12)


def test_the_inverse_and_the_determinant(matrices):
    @numba.njit
    def run(pack, square):
        linalg.invert(view(pack), K)
        view(square)[0, 0] = linalg.determinant(view(square), K)

    squares = np.random.default_rng(1).normal(size=(16, K, K))
    squares[0, 0, 0] = 0  # needs a pivot
    pack, square = packed(matrices), packed(squares)
    run(pack, square)
    np.testing.assert_allclose(unpacked(pack), np.linalg.inv(matrices), atol=1e-14)
    np.testing.assert_allclose(square[0, 0], np.linalg.det(squares))


def test_positive_definite_agrees_with_the_eigenvalues(matrices):
    run = numba.njit(lambda pack: linalg.positive_definite(view(pack), K))
    positive, shifted = np.linalg.eigvalsh(matrices)[:, 0] > 0.7, matrices - 0.7 * np.eye(K)
    assert 0 < run(packed(shifted)) == positive @ 2 ** np.arange(16) < 2**16 - 1


def test_the_tridiagonal_form_answers_for_the_eigenvalues(matrices):
    @numba.njit
    def run(pack, sums):
        linalg.tridiagonalise(view(pack), K)
        linalg.symmetric_sums(view(pack), view(sums), K)
        return linalg.eigenvalues_exceed(view(pack), 0.7, K)

    sums = lanes.empty(K + 1, K + 1)
    values, above = np.linalg.eigvalsh(matrices), run(packed(matrices), sums)
    assert 0 < above == (values[:, 0] > 0.7) @ 2 ** np.arange(16) < 2**16 - 1
    np.testing.assert_allclose(sums[K].T, [np.poly(-each) for each in values])
