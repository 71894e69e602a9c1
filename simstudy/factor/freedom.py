"""Degrees of freedom, by counting parameters and by the rank of the Jacobian."""

from dataclasses import dataclass

import numpy as np

from simstudy.errors import InputError
from simstudy.factor.algebra import add_traces, solve

MAX_VARIABLES = 1000
MAX_FREE_ENTRIES = 4000  # of Θ: variables and edges together
EMPTY_FACTOR = 1e-6  # a sum of squared standardised loadings
NULL_ROOT = 1e-10  # a squared singular value of the Jacobian, whose largest is at most 2


@dataclass(frozen=True)
class Freedom:
    """`df` is n(n+1)/2 less the Jacobian's rank. `loose` marks variables whose residuals are not fixed."""

    df: int
    identified: bool
    loose: np.ndarray


def counted_df(n: int, k: int, edges: int = 0) -> int:
    return ((n - k) ** 2 - n - k) // 2 - edges


def check_model(n: int, k: int, edges: int, method: str = "ml") -> None:
    """Refuse a model that has more parameters than there are covariances, or that we do not fit."""
    if edges and method != "ml":
        raise InputError(f"only the method ml fits correlated residuals, not {method}")
    if n > MAX_VARIABLES or n + edges > MAX_FREE_ENTRIES:
        raise InputError(
            f"{n:,} variables with {edges:,} residual edges are too many: the limits are {MAX_VARIABLES:,} "
            f"variables, and {MAX_FREE_ENTRIES:,} variables and edges together"
        )
    if k >= n or counted_df(n, k, edges) < 0:
        largest = sum(counted_df(n, fewer, edges) >= 0 for fewer in range(1, n))
        model = f"{n} variable{'s' * (n != 1)}" + f" and {edges} residual edge{'s' * (edges != 1)}" * (
            edges > 0
        )
        remedy = "Drop some edges or add variables" if edges else "One factor needs at least 3 variables"
        raise InputError(
            f"k = {k} is too many for {model}: the degrees of freedom would be negative. "
            + (f"The largest k that would do is {largest}." if largest else f"No k would do. {remedy}.")
        )


def complement(loadings: np.ndarray) -> np.ndarray:
    """An orthonormal basis (n, n − rank Λ) of the directions that no factor loads on."""
    basis, singular, _ = np.linalg.svd(loadings)
    return basis[:, np.count_nonzero(singular**2 > EMPTY_FACTOR) :]


def information(weight: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """tr(E_a M E_b M), over the free entries of Θ."""
    total = np.zeros((len(weight) + len(edges),) * 2)
    add_traces(total, weight, weight, edges)
    return total


def freedom(loadings: np.ndarray, edges: np.ndarray) -> Freedom:
    """The rank of the Jacobian of Σ at these loadings.

    Changes in Λ reach every symmetric matrix D with MDM = 0, where M projects off Λ's columns. So the model
    is locally identified, up to rotation, when Λ has full rank and the matrices M E_a M are independent.
    """
    (n, k), basis = loadings.shape, complement(loadings)
    products = information(basis @ basis.T, edges)
    products.flat[:: len(products) + 1] -= NULL_ROOT
    rank, loose = n - basis.shape[1], np.zeros(n, bool)
    df = counted_df(n, rank, len(edges))
    if solve(products, products[0])[1]:
        return Freedom(df, rank == k, loose)
    roots, vectors = np.linalg.eigh(products)
    moves = (vectors[:, roots <= 0] ** 2).sum(axis=1) > 1e-6
    loose[:] = moves[:n]
    loose[edges[moves[n:]]] = True
    return Freedom(df + int((roots <= 0).sum()), False, loose)
