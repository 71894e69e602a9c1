"""The Jacobian J of the common covariance C = ΛΛ', in either arithmetic.

J has a row for each pair of variables, so it is never formed. J'WJ has the same kernel, for a symmetric
(n, n) matrix W of weights that is zero on the entries of C left out. Its columns are the loadings in a mask
`free` (n, k), row by row.
"""

import numpy as np

from simstudy.identifiability.generic.arithmetic import Arithmetic, Exact
from simstudy.identifiability.generic.limits import check_size

STRESSES = 3


def whole_rows(variables: np.ndarray, k: int) -> np.ndarray:
    """The mask (n, k) of every loading of the variables in a mask (n,)."""
    return variables[:, None].repeat(k, axis=1)


def scattered(vector: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The change (n, k) of Λ that has this vector at the free loadings."""
    change = np.zeros(free.shape, vector.dtype)
    change[free] = vector
    return change


def motion(field: Arithmetic, loadings: np.ndarray, change: np.ndarray) -> np.ndarray:
    """ΛV' + VΛ': how ΛΛ' changes, to first order, when Λ changes by V."""
    half = field.product(loadings, change.T)
    return field.reduce(half + half.T)


def cross_normal(
    field: Arithmetic, weights: np.ndarray, left: np.ndarray, right: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """J(A)'WJ(B): the matrix of V ↦ (W ∘ (BV' + VB')) A, on the entries of V in the mask `free`.

    A is `left` and B is `right`. Entry (is, jt) is W_ij A_js B_it, plus Σ_u W_iu A_us B_ut where i = j.
    """
    (n, k), (variable, factor) = left.shape, np.nonzero(free)
    matrix = field.reduce(weights[variable].take(variable, axis=1) * left[variable].T[factor])
    matrix *= right[variable].take(factor, axis=1)
    outer = field.reduce(left[:, :, None] * right[:, None, :]).reshape(n, k * k)
    sums = field.product(weights, outer).reshape(n, k, k)
    rows, columns = np.nonzero(variable[:, None] == variable)
    matrix[rows, columns] += sums[variable[rows], factor[rows], factor[columns]]
    return field.reduce(matrix)


def normal_matrix(
    field: Arithmetic, weights: np.ndarray, loadings: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """J'WJ, the matrix of the normal equations."""
    check_size(int(free.sum()))
    return cross_normal(field, weights, loadings, loadings, free)


def random_weights(field: Exact, known: np.ndarray) -> np.ndarray:
    """A random symmetric matrix that is zero off the mask `known` (n, n)."""
    upper = np.triu(field.draw(*known.shape))
    return field.reduce(upper + upper.T) * known


def flexes_and_stresses(
    field: Exact, loadings: np.ndarray, known: np.ndarray, loose: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A basis (f, n, k) of the flexes, and the `loose` rows of a few random stresses, stacked in one matrix.

    A flex is a change V of the loose rows of Λ whose motion is zero on the known entries. A stress is a
    symmetric Ω, zero off the known entries, with ΩΛ = 0. For random W and Y on the known entries,
    Ω = Y + W ∘ (ΛV' + VΛ') is a stress when J'WJ V = −YΛ, so one elimination gives both. The terms
    are those of rigidity theory (Connelly, 2005), as applied by Singer and Cucuringu (2010).
    """
    free = whole_rows(loose, loadings.shape[1])
    weights, *seeds = (random_weights(field, known) for _ in range(STRESSES + 1))
    sides = [field.product(seed, loadings)[free] for seed in seeds]
    kernel = field.null(np.column_stack([normal_matrix(field, weights, loadings, free), *sides])).T
    changes = np.zeros((len(kernel), *loadings.shape), np.int64)
    changes[:, free], amounts = kernel[:, :-STRESSES], kernel[:, -STRESSES:]
    is_flex = ~amounts.any(axis=1)
    mixed = field.product(amounts[~is_flex], np.reshape(seeds, (STRESSES, -1))).reshape(-1, *known.shape)
    stresses = [
        field.reduce(seed + weights * motion(field, loadings, change))[loose]
        for seed, change in zip(mixed, changes[~is_flex], strict=True)
    ]
    return changes[is_flex], np.reshape(stresses, (-1, len(known)))
