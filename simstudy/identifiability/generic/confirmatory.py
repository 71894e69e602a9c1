"""Quick proofs for a confirmatory model Σ = ΛΦΛ' + Θ whose only restrictions are zeros, and its repair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from simstudy.identifiability.generic import witness
from simstudy.identifiability.generic.arithmetic import Floating, rank
from simstudy.identifiability.generic.decision import Decision, Point, Repair, Solution
from simstudy.identifiability.generic.limits import check_time
from simstudy.identifiability.generic.products import Products
from simstudy.identifiability.generic.proof import Proof
from simstudy.sem.confirmatory import Confirmatory

Item = TypeVar("Item")


@dataclass(frozen=True)
class Pattern:
    """A confirmatory model as masks.

    Attributes:
        loadings: (n, k), the free entries of Λ.
        phi: (k, k), the free entries of Φ above its diagonal.
        unjoined: (n, n), the pairs that no residual edge joins.
    """

    loadings: np.ndarray
    phi: np.ndarray
    unjoined: np.ndarray

    @classmethod
    def of(cls, model: Confirmatory) -> "Pattern":
        unjoined = ~np.eye(len(model.variables), dtype=bool)
        for i, j in model.edges:
            unjoined[i, j] = unjoined[j, i] = False
        return cls(model.pattern, np.triu(model.correlated), unjoined)

    @property
    def pure(self) -> np.ndarray:
        """The mask (n,) of the variables that load on one factor."""
        return self.loadings.sum(axis=1) == 1

    def products(self) -> Products:
        """The system of the pure variables alone."""
        pure = self.pure
        factor, phi = self.loadings[pure].argmax(axis=1), self.phi
        related = (phi | phi.T | np.eye(len(phi), dtype=bool))[factor][:, factor]
        return Products(factor, phi, np.argwhere(np.triu(self.unjoined[pure][:, pure] & related)))

    def random_point(self, field: Floating) -> Point:
        """Moderate loadings, and correlations so small that Φ is definite whatever their signs."""
        loadings, phi = self.loadings, self.phi
        sizes = field.rng.uniform(0.4, 0.8, loadings.shape) / np.sqrt(loadings.sum(axis=1, keepdims=True))
        upper = phi * field.rng.uniform(0.25, 0.5, phi.shape) / max(len(phi) - 1, 1)
        return Point(loadings * sizes, np.eye(len(phi)) + upper + upper.T)


def is_proved(pattern: Pattern) -> bool:
    """Whether either proof of identifiability applies."""
    check_time()
    return follows_from_pure_variables(pattern) or (
        not pattern.pure.all() and follows_from_unrestricted_model(pattern)
    )


def follows_from_pure_variables(pattern: Pattern) -> bool:
    """The pure variables fix Φ and their loadings. The others are regressions on variables already fixed."""
    loadings, fixed = pattern.loadings, pattern.pure
    if not (loadings[fixed].any(axis=0).all() and pattern.products().identified):
        return False
    field = Floating(np.random.default_rng(0))
    structure = np.matmul(*pattern.random_point(field))
    while new := [
        v
        for v in np.flatnonzero(~fixed)
        if rank(field, structure[fixed & pattern.unjoined[v]][:, loadings[v]]) == loadings[v].sum()
    ]:
        fixed[new] = True
    return bool(fixed.all())


def follows_from_unrestricted_model(pattern: Pattern) -> bool:
    """The unrestricted model fixes ΛΦΛ', and zero rows of rank k − 1 in a column of Λ fix its axis.

    The second condition is that of Anderson and Rubin (1956) and Jöreskog (1969).
    """
    field = Floating(np.random.default_rng(0))
    loadings = pattern.random_point(field).loadings
    k = loadings.shape[1]
    axes = all(rank(field, loadings[zeros]) == k - 1 for zeros in zero_rows(pattern))
    return axes and Proof(field, loadings, pattern.unjoined).complete


def zero_rows(pattern: Pattern) -> np.ndarray:
    """Masks (factors, n) of the variables that do not load on each factor whose axis its zeros must fix.

    One factor that is uncorrelated with all others is left out, since their axes fix its own. It is the one
    with the fewest zeros, such as the general factor of a bifactor model.
    """
    zeros, phi = ~pattern.loadings.T, pattern.phi
    uncorrelated = np.flatnonzero(~(phi | phi.T).any(axis=1))
    if not len(uncorrelated):
        return zeros
    return np.delete(zeros, uncorrelated[zeros[uncorrelated].sum(axis=1).argmin()], axis=0)


def decide_pure(pattern: Pattern) -> Decision:
    """The decision for pure variables that are not identified. A kernel vector of A gives the witness."""
    field, products = Floating(np.random.default_rng(0)), pattern.products()
    point, kernel, n = pattern.random_point(field), products.magnitude_kernel, len(pattern.loadings)
    if kernel.size:
        logarithms = kernel @ field.draw(kernel.shape[1])
        answer, ratios = "infinite", np.exp(0.2 * logarithms / abs(logarithms).max())
    else:
        answer, ratios = "several", np.where(products.sign_change, -1.0, 1.0)
    of_phi = np.ones(pattern.phi.shape)
    of_phi[pattern.phi] = ratios[n:]
    loadings, phi = point.loadings * ratios[:n, None], point.phi * of_phi * of_phi.T
    signs = np.where((point.loadings * loadings).sum(axis=0) < 0, -1, 1)
    rival = Point(loadings * signs + 0.0, phi * np.outer(signs, signs) + 0.0)
    if found := witness.admissible(point, rival, pattern.unjoined):
        return Decision(answer).with_witness(answer, witness.rescaled(found), *Solution._fields)
    return Decision(answer)


def repair(model: Confirmatory) -> Repair:
    """Edges to drop or, if dropping all would not do, further indicators. Three a factor always do."""

    def works_without(dropped: Sequence[tuple[int, int]]) -> bool:
        return is_proved(Pattern.of(replace(model, edges=tuple(set(model.edges) - set(dropped)))))

    def works_with(factors: Sequence[int]) -> bool:
        added = tuple(enumerate(factors, len(model.variables)))
        names = model.variables + ("",) * len(added)
        return is_proved(Pattern.of(replace(model, variables=names, loadings=model.loadings + added)))

    if works_without(model.edges):
        return Repair(drop=tuple(sorted(_minimal(works_without, [], list(model.edges)))))
    factors = sorted(_minimal(works_with, [], list(range(model.k)) * 3))
    return Repair(add=len(factors), add_to=tuple(factors))


def _minimal(works: Callable[[list[Item]], bool], kept: list[Item], items: list[Item]) -> list[Item]:
    """Those of `items` that are needed beside `kept`, given that all together work (Junker, 2004)."""
    if works(kept):
        return []
    if len(items) <= 1:
        return items
    first, second = items[: len(items) // 2], items[len(items) // 2 :]
    second = _minimal(works, kept + first, second)
    return _minimal(works, kept + second, first) + second
