"""Degrees of freedom, by counting parameters and by the rank of the Jacobian."""

import math
from dataclasses import dataclass

import numpy as np

from simstudy.errors import InputError, counted
from simstudy.factor.estimation.algebra import add_traces, solve
from simstudy.sem.local_rank import local_rank
from simstudy.sem.model import COVARIANCE, Model

MAX_VARIABLES = 1000
MAX_FREE_ENTRIES = 4000  # of Θ: variables and edges together
MAX_PARAMETERS = 5000  # wherever a matrix has a row and a column for each parameter
EMPTY_FACTOR = 1e-6  # a sum of squared standardised loadings
NULL_ROOT = 1e-10  # a squared singular value of the Jacobian


@dataclass(frozen=True)
class Freedom:
    """What the Jacobian of Σ says at one point.

    Attributes:
        df: n(n + 1)/2 less its rank.
        determined: Whether no small change in the parameters, other than a rotation, leaves Σ the same.
        loose: Marks the variables (n,) whose residuals such a change would move.
        beyond: For an exploratory model, the `complement` of its loadings.
    """

    df: int
    determined: bool
    loose: np.ndarray
    beyond: np.ndarray | None = None


def counted_df(n: int, k: int, edges: int = 0) -> int:
    """The covariances less the parameters of an exploratory model."""
    return ((n - k) ** 2 - n - k) // 2 - edges


def parameter_count(n: int, k: int, edges: int, model: Model | None = None) -> int:
    if model:
        return model.n_parameters
    return math.comb(n + 1, 2) - counted_df(n, k, edges)


def check_model(n: int, k: int, edges: int, method: str = "ml", model: Model | None = None) -> None:
    """Refuse a model that has more parameters than there are covariances, or that is too large."""
    if edges and method == "principal_axis" and not model:
        raise InputError("the method principal_axis fits no correlated residuals; use uls")
    if n > MAX_VARIABLES or n + edges > MAX_FREE_ENTRIES:
        raise InputError(
            f"{n:,} variables with {edges:,} correlated residuals are too many: the limits are "
            f"{MAX_VARIABLES:,} variables, and {MAX_FREE_ENTRIES:,} of both together"
        )
    count, covariances = parameter_count(n, k, edges, model), math.comb(n + 1, 2)
    if model and count > covariances:
        raise InputError(
            f"the model is not identified: it has {count:,} parameters, but {n} variables have only "
            f"{covariances:,} variances and covariances"
        )
    if not model and (k >= n or count > covariances):
        largest = sum(counted_df(n, fewer, edges) >= 0 for fewer in range(1, n))
        size = counted(n, "variable")
        if edges:
            size += f" and {counted(edges, 'correlated residual')}"
        remedy = "Drop some of those or add variables" if edges else "One factor needs at least 3 variables"
        raise InputError(
            f"k = {k} is too many for {size}: the degrees of freedom would be negative. "
            + (f"The largest k that would do is {largest}." if largest else f"No k would do. {remedy}.")
        )
    if (model or method == "dwls") and count > MAX_PARAMETERS:
        raise InputError(
            f"the model has {count:,} parameters, but {'a confirmatory fit' if model else 'dwls'} takes at "
            f"most {MAX_PARAMETERS:,}" + ("" if model else "; use uls")
        )


def complement(loadings: np.ndarray) -> np.ndarray:
    """An orthonormal basis (n, n − rank Λ) of the directions that no factor loads on."""
    basis, singular, _ = np.linalg.svd(loadings)
    return basis[:, np.count_nonzero(singular**2 > EMPTY_FACTOR) :]


def freedom(loadings: np.ndarray, edges: np.ndarray) -> Freedom:
    """The Jacobian of an exploratory model at these loadings (n, k).

    Changes in Λ reach every symmetric matrix D with MDM = 0, where M projects off Λ's columns. So the model
    is locally identified, up to rotation, when Λ has full rank and the matrices M E_a M are independent.
    """
    (n, k), basis = loadings.shape, complement(loadings)
    products, projector = np.zeros((n + len(edges),) * 2), basis @ basis.T
    add_traces(products, projector, projector, edges)
    rank, (lost, moves) = n - basis.shape[1], _null_space(products)
    loose = moves[:n] | _loose(n, moves[n:], *edges.T) if lost else moves[:n]
    return Freedom(counted_df(n, rank, len(edges)) + lost, rank == k and not lost, loose, basis)


def confirmatory_freedom(model: Model, parameters: np.ndarray, rank: int) -> Freedom:
    """The Jacobian of a confirmatory model, which has this rank at the parameters."""
    n = len(model.variables)
    df, loose = math.comb(n + 1, 2) - rank, np.zeros(n, bool)
    if rank < len(parameters):
        moves = np.isin(model.names, local_rank(model, parameters).undetermined)
        loose = _loose(n, moves & (model.kind == COVARIANCE) & (model.row < n), model.row, model.column)
    return Freedom(df, rank == len(parameters), loose)


def _null_space(products: np.ndarray) -> tuple[int, np.ndarray]:
    """From J'J, which is overwritten: the dimension of J's null space, and which parameters it moves."""
    products.flat[:: len(products) + 1] -= NULL_ROOT
    if solve(products, products[0])[1]:
        return 0, np.zeros(len(products), bool)
    roots, vectors = np.linalg.eigh(products)
    return int((roots <= 0).sum()), (vectors[:, roots <= 0] ** 2).sum(axis=1) > 1e-6


def _loose(n: int, moves: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Mark the variables at either end of each entry of Θ that moves."""
    loose = np.zeros(n, bool)
    loose[first[moves]] = loose[second[moves]] = True
    return loose
