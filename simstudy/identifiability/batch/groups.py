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


class Space(NamedTuple):
    """Working memory for one group."""

    tests: np.ndarray
    variables: np.ndarray
    vectors: np.ndarray
    block: np.ndarray
    small: np.ndarray
    by_test: np.ndarray


def space_for(n: int, k: int, others: int) -> Space:
    """Room for testing k variables against at most `others` variables or directions."""
    vectors, block = lanes.empty(5, max(n, WIDTH)), lanes.empty(others + k, others)
    indices = np.empty(WIDTH, np.uint32), np.empty(n + 1, np.uint32)
    return Space(*indices, vectors, block, lanes.empty(3, k + 1, k), np.empty((WIDTH, n)))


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
def list_variables(free: np.ndarray, tests: np.ndarray, vectors: Any, variables: np.ndarray) -> int:
    """Set the mask, list the group's variables, and count them."""
    for which in range(WIDTH):
        for j in range(free.shape[1]):
            set_lane(vectors, MASK, j, which, np.float64(free[tests[which], j]))
    count = 0
    for j in range(free.shape[1]):
        variables[count] = j
        count += (vectors[MASK, j] > 0.0) != 0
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
def gram_of_rows(block: Any, start: int, k: int, length: int, gram: Any) -> None:
    """Set `gram` to GG', where G is k rows of `block` from `start` on."""
    for i in range(k):
        for j in range(i + 1):
            product = splat(0.0)
            for m in range(length):
                product += block[start + i, m] * block[start + j, m]
            gram[i, j] = gram[j, i] = product


@leaf
def weakest_pair(block: Any, q: int, k: int, small: np.ndarray, vectors: Any) -> Any:
    """Return r², for the k-th canonical correlation of X_I and q other variables Z, and set its coefficients.

    `block` holds the lower triangle of S_ZZ, and below it the k rows of S_IZ. `small[0]` holds S_II. Both are
    overwritten. The variate u of X_I gets a variance of 1, and z is its regression on Z.
    """
    own, gram, turns = view(small[0]), view(small[1]), view(small[2])
    factorise(block, q, q + k)
    factorise(own, k, k)
    for i in range(k):  # whiten X_I too: the singular values of these rows are then the r_i
        for j in range(q):
            rest = block[q + i, j]
            for m in range(i):
                rest -= own[i, m] * block[q + m, j]
            block[q + i, j] = rest * own[i, i]
    gram_of_rows(block, q, k, q, gram)
    diagonalise(gram, turns, k)
    least = gram[0, 0]
    for i in range(k):
        smaller = least > gram[i, i]
        least = where(smaller, gram[i, i], least)
        for j in range(k):
            vectors[OF_MEMBERS, j] = where(smaller, turns[i, j], vectors[OF_MEMBERS, j]) if i else turns[0, j]
    for j in range(q):
        covariance = splat(0.0)
        for i in range(k):
            covariance += vectors[OF_MEMBERS, i] * block[q + i, j]
        vectors[OF_OTHERS, j] = covariance
    back_substitute(own, vectors, OF_MEMBERS, k)
    back_substitute(block, vectors, OF_OTHERS, q)
    return least


@inline
def member_variate(x: Any, b: int, members: np.ndarray, test: int, vectors: Any, which: int) -> Any:
    """u for block b of the observations, in the test that has lane `which`."""
    u = splat(0.0)
    for i in range(members.shape[1]):
        u += lane(vectors, OF_MEMBERS, i, which) * x[b, members[test, i]]
    return u


@leaf
def score_one_direction(
    values: np.ndarray, members: np.ndarray, count: int, q: int, space: Space, squares: Any, out: np.ndarray
) -> None:
    """Set each test's entry of `out` to T = (Σ m_t)² / Σ m_t², where m_t = u_t z_t, and so Σ m_t = r²."""
    x, vectors, tests, variables = view(values), view(space.vectors), space.tests, space.variables[:q]
    for which in range(WIDTH):
        vectors[SPARE, which] = 0.0
        for j in variables:
            space.by_test[which, j] = lane(vectors, OF_Z, j, which)
    for b in range(len(values)):
        for which in range(0, count, 2):
            one, two = two_products(space.by_test, which, which + 1, x, b, variables)
            one *= member_variate(x, b, members, tests[which], vectors, which)
            two *= member_variate(x, b, members, tests[which + 1], vectors, which + 1)
            vectors[SPARE, which] = vectors[SPARE, which] + one * one
            vectors[SPARE, which + 1] = vectors[SPARE, which + 1] + two * two
    vectors[OF_OTHERS, 0] = squares * squares
    for which in range(count):
        out[tests[which]] = lane(vectors, OF_OTHERS, 0, which) / total(vectors[SPARE, which])


@inline
def store(value: Any, count: int, tests: np.ndarray, vectors: Any, out: np.ndarray) -> None:
    """Write each lane of `value` to its test's entry of `out`."""
    vectors[SPARE, 0] = value
    for which in range(count):
        out[tests[which]] = lane(vectors, SPARE, 0, which)
