"""Sixteen tests of one sample at a time, each in a lane of its own. `focusing` and `scoring` walk this way.

Test t sets the k variables `members[t]`, called I, against those marked in `free[t]`, called F. A *group* is
up to 16 wanted tests. Its *variables* are those in the F of any of them, and a mask of ones and zeros says
which belong to each lane. So all lanes multiply by the same matrix, and unwanted tests cost nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from simstudy.kernels import lanes
from simstudy.kernels.jit import inline, leaf
from simstudy.kernels.lanes import WIDTH, lane, set_lane, splat, total, view, where
from simstudy.kernels.linalg import back_substitute, diagonalise, factorise

# Rows of `Space.vectors`. Both sets of coefficients have an entry for each of their own variables; the mask
# and the coefficients of z have one for each of the n.
MASK, OF_MEMBERS, OF_OTHERS, OF_Z, SPARE = range(5)
_CACHED_VALUES = 3500  # what the fastest cache holds


class Space(NamedTuple):
    """Working memory for one group.

    Attributes:
        tests, variables: The group's tests and its variables.
        vectors: The rows named above.
        block, small: A large matrix, and three of size k. See `weakest_pair`.
        lanes_with: For each of the n variables, a bit for each lane whose F has it.
        terms, coefficients: For each lane, the variables of u and then of z, and their coefficients.
    """

    tests: np.ndarray
    variables: np.ndarray
    vectors: np.ndarray
    block: np.ndarray
    small: np.ndarray
    lanes_with: np.ndarray
    terms: np.ndarray
    coefficients: np.ndarray


def space_for(n: int, k: int, others: int) -> Space:
    """Room for testing k variables against at most `others` variables or directions."""
    vectors, block = lanes.empty(5, max(n, WIDTH)), lanes.empty(others + k, others)
    indices = np.empty(WIDTH, np.uint32), np.empty(n + 1, np.uint32)
    by_lane = np.empty(n, lanes.MASK), np.empty((WIDTH, n + 2), np.uint32), np.empty((WIDTH, n + 1))
    return Space(*indices, vectors, block, lanes.empty(3, k + 1, k), *by_lane)


@leaf
def next_group(wanted: np.ndarray, start: int, tests: np.ndarray) -> int:
    """List the next 16 wanted tests from `start` on, and count them. The last fills any spare lanes."""
    count = 0
    while start < len(wanted) and count < WIDTH:
        tests[count] = start
        count, start = count + wanted[start], start + 1
    for spare in range(count, WIDTH):
        tests[spare] = tests[count - 1]
    return count


@leaf
def list_variables(free: np.ndarray, space: Space) -> int:
    """Set the mask, list the group's variables, and count them."""
    vectors, lanes_with, count = view(space.vectors), space.lanes_with, 0
    for j in range(len(lanes_with)):
        lanes_with[j] = 0
    for which in range(WIDTH):
        row = free[space.tests[which]]
        for j in range(len(lanes_with)):
            lanes_with[j] |= np.uint16(row[j]) << which
    for j in range(len(lanes_with)):
        vectors[MASK, j], space.variables[count] = where(lanes_with[j], 1.0, 0.0), j
        count += lanes_with[j] != 0
    return count


@inline
def two_products(matrix: np.ndarray, a: int, b: int, vectors: Any, row: int, variables: np.ndarray) -> Any:
    """Rows a and b of a plain matrix times a row of `vectors`, summed over the variables."""
    one, two, upper, lower = splat(0.0), splat(0.0), matrix[np.uint64(a)], matrix[np.uint64(b)]
    for at in range(len(variables)):
        j = variables[at]
        one, two = one + upper[j] * vectors[row, j], two + lower[j] * vectors[row, j]
    return one, two


@leaf
def gather_own(correlation: np.ndarray, members: np.ndarray, tests: np.ndarray, own: Any) -> None:
    """Set `own` to S_II."""
    for i in range(members.shape[1]):
        for j in range(i + 1):
            for which in range(WIDTH):
                set_lane(own, i, j, which, correlation[members[tests[which], i], members[tests[which], j]])
            own[j, i] = own[i, j]


@leaf
def gather_cross(
    correlation: np.ndarray, members: np.ndarray, q: int, space: Space, out: Any, start: int
) -> None:
    """Set k rows of `out`, from `start` on, to S_IF, with a column for each of the group's q variables."""
    vectors, variables = view(space.vectors), space.variables
    for i in range(members.shape[1]):
        for which in range(WIDTH):
            row = correlation[members[space.tests[which], i]]
            for j in range(q):
                set_lane(out, start + i, j, which, row[variables[j]])
        for j in range(q):
            out[start + i, j] = out[start + i, j] * vectors[MASK, variables[j]]


@leaf
def gram_of_rows(block: Any, start: int, k: int, length: int, gram: Any) -> None:
    """Set `gram` to GG', where G is k rows of `block` from `start` on."""
    for i in range(k):
        for j in range(i + 1):
            product = splat(0.0)
            for m in range(length):
                product += block[start + i, m] * block[start + j, m]
            gram[i, j] = gram[j, i] = product


@leaf
def least_eigenvalue(k: int, small: np.ndarray, vectors: Any) -> Any:
    """That of `small[1]`. Its eigenvector goes to the row `OF_MEMBERS`."""
    matrix, turns = view(small[1]), view(small[2])
    diagonalise(matrix, turns, k)
    least = matrix[0, 0]
    for i in range(k):
        smaller = least > matrix[i, i]
        least = where(smaller, matrix[i, i], least)
        for j in range(k):
            vectors[OF_MEMBERS, j] = where(smaller, turns[i, j], vectors[OF_MEMBERS, j]) if i else turns[0, j]
    return least


@leaf
def least_whitened_square(block: Any, start: int, q: int, k: int, small: np.ndarray, vectors: Any) -> Any:
    """Replace G, the k × q rows from `start` on, by L⁻¹G, and return its least squared singular value.

    `small[0]` holds S_II, and is left holding its Cholesky factor L.
    """
    own = view(small[0])
    factorise(own, k, k)
    for i in range(k):
        for j in range(q):
            rest = block[start + i, j]
            for m in range(i):
                rest -= own[i, m] * block[start + m, j]
            block[start + i, j] = rest * own[i, i]
    gram_of_rows(block, start, k, q, view(small[1]))
    return least_eigenvalue(k, small, vectors)


@leaf
def weakest_pair(block: Any, q: int, k: int, small: np.ndarray, vectors: Any) -> Any:
    """Return r², for the k-th canonical correlation of X_I and q other variables Z, and set its coefficients.

    `block` holds the lower triangle of S_ZZ, and below it the k rows of S_IZ. `small[0]` holds S_II. Both are
    overwritten. The variate u of X_I gets a variance of 1, and z is its regression on Z.
    """
    factorise(block, q, q + k)
    least = least_whitened_square(block, q, q, k, small, vectors)
    for j in range(q):
        covariance = splat(0.0)
        for i in range(k):
            covariance += vectors[OF_MEMBERS, i] * block[q + i, j]
        vectors[OF_OTHERS, j] = covariance
    back_substitute(view(small[0]), vectors, OF_MEMBERS, k)
    back_substitute(block, vectors, OF_OTHERS, q)
    return least


@inline
def _two_blocks(x: Any, b: int, c: int, terms: np.ndarray, weights: np.ndarray, start: int, stop: int) -> Any:
    """A linear combination of variables, in blocks b and c of the observations."""
    one, two = splat(0.0), splat(0.0)
    for at in range(np.uint64(start), np.uint64(stop)):
        one, two = one + weights[at] * x[b, terms[at]], two + weights[at] * x[c, terms[at]]
    return one, two


@leaf
def score_one_direction(
    values: np.ndarray, members: np.ndarray, count: int, q: int, space: Space, squares: Any, out: np.ndarray
) -> None:
    """Set each test's entry of `out` to T = (Σ m_t)² / Σ m_t², where m_t = u_t z_t, and so Σ m_t = r²."""
    x, vectors, k, blocks = view(values), view(space.vectors), members.shape[1], len(values)
    for which in range(count):
        terms, weights, size = space.terms[which], space.coefficients[which], np.uint64(k)
        for i in range(k):
            terms[i], weights[i] = members[space.tests[which], i], lane(vectors, OF_MEMBERS, i, which)
        for j in space.variables[:q]:
            terms[size], weights[size] = j, lane(vectors, OF_Z, j, which)
            size += np.uint64((space.lanes_with[j] >> which) & 1)
        terms[-1], vectors[SPARE, which] = size, 0.0
    step = 2 * max(1, _CACHED_VALUES // (2 * WIDTH * (q + k)))
    for start in range(0, blocks, step):
        for which in range(count):
            terms, weights, sums = space.terms[which], space.coefficients[which], vectors[SPARE, which]
            for b in range(start, min(start + step, blocks), 2):
                c = min(b + 1, blocks - 1)
                u, next_u = _two_blocks(x, b, c, terms, weights, 0, k)
                z, next_z = _two_blocks(x, b, c, terms, weights, k, np.int64(terms[-1]))
                sums += (u * z) * (u * z)
                if c > b:
                    sums += (next_u * next_z) * (next_u * next_z)
            vectors[SPARE, which] = sums
    vectors[OF_OTHERS, 0] = squares * squares
    for which in range(count):
        out[space.tests[which]] = lane(vectors, OF_OTHERS, 0, which) / total(vectors[SPARE, which])


@inline
def store(value: Any, count: int, tests: np.ndarray, vectors: Any, out: np.ndarray) -> None:
    """Write each lane of `value` to its test's entry of `out`."""
    vectors[SPARE, 0] = value
    for which in range(count):
        out[tests[which]] = lane(vectors, SPARE, 0, which)
