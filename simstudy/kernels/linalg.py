"""Small-matrix algebra on 16 replicates at once (see `simstudy.kernels.lanes`).

The `inline` functions are meant for a kernel that knows k at compile time: their loops then unroll, and their
matrices stay in registers. The others are compiled once for all sizes.
"""

import math
from typing import Any

import numpy as np

from simstudy.kernels.jit import inline, leaf, summing
from simstudy.kernels.lanes import splat, sqrt, where


def of_size(k: int) -> tuple[int, ...]:
    """A tuple of length k. A kernel that is passed one is compiled for that length."""
    return (0,) * k


@summing
def dot(x: np.ndarray, y: np.ndarray, count: int) -> float:
    """The inner product of the first `count` entries of two plain vectors."""
    total = 0.0
    for i in range(count):
        total += x[i] * y[i]
    return total


@leaf
def invert_cholesky(matrix: np.ndarray, inverse: np.ndarray, size: int) -> None:
    """Turn the lower triangle of a plain matrix into its Cholesky factor C, and that of `inverse` into C⁻¹.

    They hold NaN if the matrix is not positive definite.
    """
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j] - dot(matrix[i], matrix[j], j)
            matrix[i, j] = math.sqrt(rest) if j == i else rest / matrix[j, j]
        for j in range(i + 1):
            rest = 1.0 if j == i else 0.0
            for m in range(j, i):
                rest -= matrix[i, m] * inverse[m, j]
            inverse[i, j] = rest / matrix[i, i]


@leaf
def factorise(matrix: Any, columns: int, rows: int) -> None:
    """Turn the lower triangle of A, which has `columns` rows, into its Cholesky factor L.

    Any further rows B, up to `rows`, become BL'⁻¹. L's diagonal is stored as reciprocals.
    """
    for j in range(columns):
        for i in range(j, rows, 2):  # two rows at a time hide each other's latency
            below = min(i + 1, rows - 1)
            one, two = matrix[i, j], matrix[below, j]
            for m in range(j):
                one, two = one - matrix[i, m] * matrix[j, m], two - matrix[below, m] * matrix[j, m]
            scale = 1.0 / sqrt(one) if i == j else matrix[j, j]
            matrix[below, j] = two * scale
            matrix[i, j] = scale if i == j else one * scale


@leaf
def back_substitute(root: Any, vectors: Any, row: int, length: int) -> None:
    """Replace the vector x in this row by L'⁻¹x, where `root` is an L from `factorise`."""
    for i in range(length - 1, -1, -1):
        solved = vectors[row, i] = vectors[row, i] * root[i, i]
        for j in range(i):
            vectors[row, j] = vectors[row, j] - root[i, j] * solved


@leaf
def diagonalise(matrix: Any, vectors: Any, k: int) -> None:
    """Jacobi's method, for a positive semidefinite matrix, held in both triangles.

    It leaves the eigenvalues on the diagonal, in no order, and the eigenvectors in the rows of `vectors`.
    """
    for i in range(k):
        for j in range(k):
            vectors[i, j] = 1.0 if i == j else 0.0
    for _ in range(30):
        rotated = False
        for i in range(k):
            for j in range(i):
                if abs(matrix[i, j]) > 1e-15 * (matrix[i, i] + matrix[j, j]):
                    _rotate(matrix, vectors, i, j, k)
                    rotated = True
        if not rotated:
            break


@inline
def _rotate(matrix: Any, vectors: Any, i: int, j: int, k: int) -> None:
    """Rotate the plane of coordinates i and j so that entry (i, j) vanishes."""
    link, gap = matrix[i, j], matrix[i, i] - matrix[j, j]
    root = sqrt(gap * gap + 4.0 * link * link + 1e-300)
    tangent = 2.0 * link / (gap + where(gap > 0.0, root, -root))
    cos = 1.0 / sqrt(1.0 + tangent * tangent)
    sin = cos * tangent
    matrix[i, i], matrix[j, j] = matrix[i, i] + tangent * link, matrix[j, j] - tangent * link
    matrix[i, j] = matrix[j, i] = 0.0
    for m in range(k):
        a, b = vectors[i, m], vectors[j, m]
        vectors[i, m], vectors[j, m] = cos * a + sin * b, cos * b - sin * a
        if m != i and m != j:
            a, b = matrix[i, m], matrix[j, m]
            matrix[i, m] = matrix[m, i] = cos * a + sin * b
            matrix[j, m] = matrix[m, j] = cos * b - sin * a


@inline
def invert(matrix: Any, rows: int) -> None:
    """Invert a positive definite matrix in place, by sweeping its lower triangle on each pivot in turn."""
    for p in range(rows):
        scale = 1.0 / matrix[p, p]
        for i in range(p + 1, rows):
            matrix[p, i] = matrix[i, p]  # row p now holds the whole pivot row
        for i in range(rows):
            if i != p:
                factor = matrix[p, i] * scale
                for j in range(i + 1):
                    matrix[i, j] = matrix[i, j] - factor * matrix[p, j]
        for i in range(rows):
            matrix[max(i, p), min(i, p)] = matrix[p, i] * scale
        matrix[p, p] = -scale
    for i in range(rows):
        for j in range(i + 1):
            matrix[i, j] = matrix[j, i] = -matrix[i, j]


@inline
def positive_definite(matrix: Any, k: int) -> Any:
    """Whether all pivots of a symmetric matrix are positive. It reads and overwrites the lower triangle."""
    positive = matrix[0, 0] > 0.0
    for p in range(k - 1):
        scale = 1.0 / matrix[p, p]
        for i in range(p + 1, k):
            factor = matrix[i, p] * scale
            for j in range(p + 1, i + 1):
                matrix[i, j] = matrix[i, j] - factor * matrix[j, p]
        positive &= matrix[p + 1, p + 1] > 0.0
    return positive


@inline
def determinant(matrix: Any, k: int) -> Any:
    """Gaussian elimination with partial pivoting, down to the last 2 × 2 block. It overwrites the matrix."""
    product = splat(1.0)
    if k == 1:
        return matrix[0, 0]
    for p in range(k - 2):
        for i in range(p + 1, k):
            swap = abs(matrix[i, p]) > abs(matrix[p, p])
            for j in range(p, k):  # negating one row of the pair leaves the determinant as it was
                upper, lower = matrix[p, j], matrix[i, j]
                matrix[p, j], matrix[i, j] = where(swap, lower, upper), where(swap, -upper, lower)
        product *= matrix[p, p]
        scale = 1.0 / (matrix[p, p] + 1e-300)
        for i in range(p + 1, k):
            factor = matrix[i, p] * scale
            for j in range(p + 1, k):
                matrix[i, j] = matrix[i, j] - factor * matrix[p, j]
    return product * (
        matrix[k - 2, k - 2] * matrix[k - 1, k - 1] - matrix[k - 1, k - 2] * matrix[k - 2, k - 1]
    )


@inline
def tridiagonalise(matrix: Any, k: int) -> None:
    """Rotate a symmetric matrix, held in its lower triangle, to tridiagonal form. Its eigenvalues stay.

    The subdiagonal is left *squared*, which is all that they depend on, and spares a root when k = 3.
    """
    for column in range(k - 1):
        p = column + 1
        x = matrix[p, column] + 1e-150 if p + 1 < k else matrix[p, column]
        matrix[p, column] = x * x
        for i in range(p + 1, k):
            y = matrix[i, column]
            matrix[p, column] = x * x + y * y
            scale = 1.0 / matrix[p, column]
            a, b, d = matrix[p, p], matrix[i, p], matrix[i, i]
            first_row, second_row = x * a + y * b, x * b + y * d
            matrix[p, p] = (x * first_row + y * second_row) * scale
            matrix[i, p] = (x * second_row - y * first_row) * scale
            matrix[i, i] = a + d - matrix[p, p]
            cos, sin, x = x * sqrt(scale), y * sqrt(scale), matrix[p, column] * sqrt(scale)
            for m in range(p + 1, k):
                if m != i:
                    u, v = matrix[m, p], matrix[max(m, i), min(m, i)]
                    matrix[m, p], matrix[max(m, i), min(m, i)] = cos * u + sin * v, cos * v - sin * u


@inline
def eigenvalues_exceed(tridiagonal: Any, bound: float, k: int) -> Any:
    """Whether every eigenvalue is above the bound: whether all leading minors of T − bound·I are positive."""
    before, minor = splat(1.0), tridiagonal[0, 0] - bound
    above = minor > 0.0
    for i in range(1, k):
        before, minor = minor, (tridiagonal[i, i] - bound) * minor - tridiagonal[i, i - 1] * before
        above &= minor > 0.0
    return above


@inline
def symmetric_sums(tridiagonal: Any, sums: Any, k: int) -> None:
    """Set entry (k, j) of `sums` to e_j, the sum of all products of j eigenvalues.

    Row i holds the coefficients of det(I + tT_i), for the leading i × i block T_i.
    """
    sums[0, 0] = 1.0
    for i in range(k):
        sums[i + 1, 0] = 1.0
        for j in range(1, k + 1):
            if j <= i + 1:
                total = tridiagonal[i, i] * sums[i, j - 1]
                if j <= i:
                    total += sums[i, j]
                if j >= 2:
                    total -= tridiagonal[i, i - 1] * sums[i - 1, j - 2]
                sums[i + 1, j] = total
