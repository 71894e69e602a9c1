"""Deciding a confirmatory model Σ = ΛΦΛ' + Θ, whose zeros are imposed. A factor's sign does not count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import numpy as np

from simstudy.identifiability.generic import witness
from simstudy.identifiability.generic.arithmetic import Exact, Floating, rank
from simstudy.identifiability.generic.decision import Decision, Repair, Solution, parameters
from simstudy.identifiability.generic.jacobian import Free, Point, motion, normal_matrix, random_weights
from simstudy.identifiability.generic.limits import SECONDS, check_time, time_limit
from simstudy.identifiability.generic.products import Products
from simstudy.identifiability.generic.proof import Proof
from simstudy.sem.syntax import Model

Item = TypeVar("Item")


@dataclass(frozen=True)
class Pattern:
    """The free entries of Λ and Φ, and the mask (n, n) of the pairs that no residual edge joins."""

    free: Free
    unjoined: np.ndarray

    @classmethod
    def of(cls, model: Model) -> "Pattern":
        unjoined = ~np.eye(len(model.variables), dtype=bool)
        for i, j in model.edges:
            unjoined[i, j] = unjoined[j, i] = False
        return cls(Free(model.pattern, np.triu(model.correlated)), unjoined)

    @property
    def pure(self) -> np.ndarray:
        """The mask (n,) of the variables that load on one factor."""
        return self.free.loadings.sum(axis=1) == 1

    def products(self) -> Products:
        """The system of the pure variables alone."""
        pure = self.pure
        factor, phi = self.free.loadings[pure].argmax(axis=1), self.free.phi
        related = (phi | phi.T | np.eye(len(phi), dtype=bool))[factor][:, factor]
        return Products(factor, phi, np.argwhere(np.triu(self.unjoined[pure][:, pure] & related)))

    def random_point(self, field: Floating) -> Point:
        """Moderate loadings, and correlations so small that Φ is definite whatever their signs."""
        loadings, phi = self.free
        sizes = field.rng.uniform(0.4, 0.8, loadings.shape) / np.sqrt(loadings.sum(axis=1, keepdims=True))
        upper = phi * field.rng.uniform(0.25, 0.5, phi.shape) / max(len(phi) - 1, 1)
        return Point(loadings * sizes, np.eye(len(phi)) + upper + upper.T)


def decide_model(model: Model, *, details: bool = True, seconds: float = SECONDS) -> Decision:
    """Decide a confirmatory model for almost all values of its free parameters.

    Without `details` there is no repair. After `seconds`, the decision holds what has been shown by then.

    >>> from simstudy.sem.syntax import read_model
    >>> [decide_model(read_model(f"A =~ a + b; B =~ c + d; A ~~ {fixed}B")).answer for fixed in ("", "0*")]
    ['identified', 'infinite']
    """
    pattern, decision = Pattern.of(model), Decision("undecided")
    with time_limit(seconds, pattern.free.loadings.size):
        if is_proved(pattern):
            return Decision("identified")
        if pattern.pure.all():
            decision = _by_products(pattern)
        else:
            decision = _by_jacobian(pattern)
            decision = _with_witness(pattern, decision)
        if details:
            decision = replace(decision, repair=_repair(model))
    return decision


def is_proved(pattern: Pattern) -> bool:
    """Whether either proof of identifiability applies."""
    check_time()
    return follows_from_pure_variables(pattern) or (
        not pattern.pure.all() and follows_from_unrestricted_model(pattern)
    )


def follows_from_pure_variables(pattern: Pattern) -> bool:
    """The pure variables fix Φ and their loadings. The others are regressions on variables already fixed."""
    loadings, fixed = pattern.free.loadings, pattern.pure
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
    """The unrestricted model fixes ΛΦΛ', and zero rows of rank k − 1 in a column of Λ fix its axis."""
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
    zeros, phi = ~pattern.free.loadings.T, pattern.free.phi
    uncorrelated = np.flatnonzero(~(phi | phi.T).any(axis=1))
    return np.delete(zeros, uncorrelated[np.argsort(zeros[uncorrelated].sum(axis=1))[:1]], axis=0)


def _by_products(pattern: Pattern) -> Decision:
    """The decision for pure variables that are not identified. A kernel vector of A gives the witness."""
    field, products, free = Floating(np.random.default_rng(0)), pattern.products(), pattern.free
    point, kernel = pattern.random_point(field), products.magnitude_kernel
    if kernel.size:
        logarithms = kernel @ field.draw(kernel.shape[1])
        answer, ratios = "infinite", np.exp(0.2 * logarithms / abs(logarithms).max())
    else:
        answer, ratios = "several", np.where(products.sign_change, -1.0, 1.0)
    values = np.concatenate([point.loadings[free.loadings], point.phi[free.phi]])
    found = _completed(pattern, point, free.moved(point, values * (ratios - 1)))
    return Decision(answer).with_witness(answer, found, *Solution._fields) if found else Decision(answer)


def _by_jacobian(pattern: Pattern) -> Decision:
    """Finitely or infinitely many solutions, by the Jacobian's rank at a random point modulo P."""
    field, free = Exact(np.random.default_rng(0)), pattern.free
    loadings, phi = free.change(field.draw(free.size))
    point = Point(loadings, phi + np.eye(len(phi), dtype=np.int64))
    kernel = field.null(normal_matrix(field, random_weights(field, pattern.unjoined), point, free))
    if not kernel.size:
        return Decision("locally_identified")
    change = free.change(field.product(kernel, field.draw(kernel.shape[1], 1))[:, 0])
    by_loadings = motion(field, field.product(*point), change.loadings)
    moved = field.reduce(by_loadings + field.product(field.product(loadings, change.phi), loadings.T))
    moving = zip(Solution._fields, (*change, moved), strict=True)
    return Decision(
        "infinite", tuple(each for name, values in moving for each in parameters(name, values != 0))
    )


def _with_witness(pattern: Pattern, decision: Decision) -> Decision:
    """Search for a rival of random points. Finding one turns `locally_identified` into `several`."""
    field, free, infinite = Floating(np.random.default_rng(0)), pattern.free, decision.answer == "infinite"
    for _ in range(8):
        point = pattern.random_point(field)
        nearby = witness.kernel_starts(field, pattern.unjoined, point, free) if infinite else ()
        for start in chain(nearby, witness.distant_starts(field, point, free, 4)):
            rival = witness.solve(field, point.common, pattern.unjoined, start, free)
            if rival and (found := _completed(pattern, point, rival)):
                return decision.with_witness("infinite" if infinite else "several", found, *Solution._fields)
    return decision


def _completed(pattern: Pattern, point: Point, rival: Point) -> tuple[Solution, Solution] | None:
    """The standardised witness, unless the rival is inadmissible, or is the point with factors reflected."""
    signs = np.where((point.loadings * rival.loadings).sum(axis=0) < 0, -1, 1)
    rival = Point(rival.loadings * signs + 0.0, rival.phi * np.outer(signs, signs) + 0.0)
    if max(abs(one - other).max() for one, other in zip(point, rival, strict=True)) <= witness.DISTINCT:
        return None
    found = witness.admissible(point, rival, pattern.unjoined)
    return found and witness.rescaled(found)


def _repair(model: Model) -> Repair:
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
    """Those of `items` that are needed beside `kept`, given that all together work. It halves the list."""
    if works(kept):
        return []
    if len(items) <= 1:
        return items
    first, second = items[: len(items) // 2], items[len(items) // 2 :]
    second = _minimal(works, kept + first, second)
    return _minimal(works, kept + second, first) + second
