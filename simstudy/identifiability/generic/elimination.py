"""Proving that a general model has one solution, by elimination modulo the prime P.

Beside the parameters, the unknowns are C = cov(nodes), M = cov(residuals, nodes) and the means μ. Then

    (I − A)C = M        M(I − A)' = S        (I − A)μ = a

are sparse and quadratic. The observed moments of a random point are put in. Rows are reduced with each
monomial as an unknown, and every linear row is substituted. When none is linear, the rows are multiplied by
each unknown, as in the XL method of Courtois, Klimov, Patarin and Shamir (2000). Only consequences of the
equations are derived, so if no unknown is left, the solution is unique.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from scipy.linalg import null_space

from simstudy.identifiability.generic.arithmetic import Exact
from simstudy.identifiability.generic.limits import check_time
from simstudy.identifiability.generic.modular import P
from simstudy.identifiability.generic.rank import random_point, residues
from simstudy.sem.model import COVARIANCE, PATH, Model

WORK = 3_000_000  # the operations on coefficients that rows of a higher degree than 2 may take
MOST_DEGREE = 4

Polynomial = dict[tuple[int, ...], int]
"""The coefficient of each monomial, which is a sorted tuple of unknowns."""


@dataclass
class Budget:
    left: float


def has_one_solution(field: Exact, model: Model, work: int = WORK) -> bool:
    """Whether elimination shows it, up to the factors' signs. The Jacobian must have full rank."""
    system, unknowns = _equations(field, with_markers(model))
    budget, degree = Budget(work), 2
    while unknowns:
        system = _reduced(filter(None, system), Budget(math.inf) if degree == 2 else budget)
        solved: dict[int, Polynomial] = {}
        for row in system:  # they ascend, so the other unknowns of a linear row are solved before it
            if _degree(row) == 1:
                lead = max(row)
                rest = {monomial: P - value for monomial, value in row.items() if monomial != lead}
                solved[lead[0]] = _substituted(rest, solved)
        if solved:
            system = [_substituted(row, solved) for row in system if _degree(row) == 2]
            unknowns, degree = unknowns - len(solved), 2
            continue
        present = {x for row in system for monomial in row for x in monomial}
        budget.left -= len(present) * sum(map(len, system))
        if degree == MOST_DEGREE or budget.left <= 0:
            return False
        system += [_add_product({}, row, {(x,): 1}) for row in system for x in present]
        degree += 1
    return True


def with_markers(model: Model) -> Model:
    """Where only fixed variances keep some factors from being rescaled together, fix a loading instead.

    That leaves the factors no choice of sign. It misses only the rivals in which that loading is zero, whose
    moments fill a set of lower dimension.
    """
    p, m, entries = len(model.variables), len(model.nodes), np.arange(len(model.entries))
    first = model.group * m  # of each entry's group, among the nodes of all groups
    # Rescaling a factor by d multiplies each entry by d to this power.
    powers = np.zeros((len(entries), model.n_groups * m))
    powers[entries, first + model.row] = 1
    powers[entries, first + model.column] += np.choose(model.kind, [-1, 1, 0])
    powers = powers[:, np.arange(powers.shape[1]) % m >= p]
    is_path = model.kind == PATH
    parents = np.bincount((first + model.row)[is_path & model.nonzero], minlength=model.n_groups * m)
    offset, weights = model.offset, model.weights
    for factor in range(powers.shape[1]):
        scales = (model.kind == COVARIANCE) & (offset != 0) & ~weights.any(axis=1) & powers.any(axis=1)
        if not scales.any():
            break
        # A rescaling must keep every other fixed value, and change equal entries alike.
        entry, parameter = weights.nonzero()
        alike = powers[entry] - powers[(weights != 0).argmax(axis=0)[parameter]]
        rules = np.vstack([powers[(offset != 0) & ~scales], alike])
        kernel = null_space(rules.T @ rules, 1e-9)
        together = abs(kernel @ kernel[factor]) > 1e-9
        degrees = powers @ together
        scales &= degrees != 0
        paths = is_path & (degrees == -1) & (np.count_nonzero(weights, axis=1) == 1)
        if (rules @ together).any() or not (scales.any() and paths.any()) or (degrees[scales] != 2).any():
            continue
        purest = entries[paths][parents[(first + model.row)[paths]].argmin()]
        marker = weights[purest].nonzero()[0][0]
        offset, weights = (
            np.where(scales, 0, offset) + weights[:, marker],
            np.column_stack([np.delete(weights, marker, axis=1), np.where(scales, offset, 0)]),
        )
    return replace(model, offset=offset, weights=weights)


def _equations(field: Exact, model: Model) -> tuple[list[Polynomial], int]:
    """The polynomials that every rival of a random point makes zero, and the number of their unknowns."""
    entries: list[Polynomial] = [{(): int(value)} if value else {} for value in residues(model.offset)]
    weights = residues(model.weights)
    for entry, parameter in np.argwhere(weights).tolist():
        entries[entry][parameter,] = int(weights[entry, parameter])
    numbers = count(model.n_parameters)
    system: list[Polynomial] = []
    points = zip(random_point(field, model), random_point(field, model), strict=True)
    for group, (point, other) in enumerate(points):
        # A moment that is the same at two random points is a constant.
        known = [mine == theirs for mine, theirs in zip(point[1:], other[1:], strict=True)]
        observed = slice(len(model.variables))
        known[1][observed, observed] = known[2][observed] = True
        with_residuals = _unknowns(point.with_residuals, known[0], numbers)
        covariance = _unknowns(point.covariance, known[1], numbers, symmetric=True)
        means = _unknowns(point.means[:, None], known[2][:, None], numbers)
        own = {
            entry: entries[entry] for entry in np.flatnonzero((model.group == group) & model.nonzero).tolist()
        }
        system += _group_equations(model, own, with_residuals, covariance, [row[0] for row in means])
    return system, next(numbers)


def _unknowns(
    values: np.ndarray, known: np.ndarray, numbers: Iterator[int], *, symmetric: bool = False
) -> list[list[Polynomial]]:
    """A matrix with its value where that is known, and a new unknown elsewhere."""
    found: list[list[Polynomial]] = [[{(): x} if x else {} for x in row] for row in values.tolist()]
    for i, j in np.argwhere(np.tril(~known) if symmetric else ~known).tolist():
        found[i][j] = {(next(numbers),): 1}
        if symmetric:
            found[j][i] = found[i][j]
    return found


def _group_equations(
    model: Model,
    entries: dict[int, Polynomial],
    with_residuals: list[list[Polynomial]],
    covariance: list[list[Polynomial]],
    means: list[Polynomial],
) -> Iterator[Polynomial]:
    """M + (A − I)C, S + M(A − I)' and a + (A − I)μ, entry by entry."""
    m = len(means)
    paths: list[dict[int, Polynomial]] = [{i: {(): P - 1}} for i in range(m)]  # the rows of A − I
    residuals: dict[tuple[int, int], Polynomial] = defaultdict(dict)
    intercepts: dict[int, Polynomial] = defaultdict(dict)
    for entry, value in entries.items():
        i, j = int(model.row[entry]), int(model.column[entry])
        if model.kind[entry] == PATH:
            paths[i][j] = value
        elif model.kind[entry] == COVARIANCE:
            residuals[i, j] = residuals[j, i] = value
        else:
            intercepts[i] = value

    def plus_row_times(start: Polynomial, i: int, vector: list[Polynomial]) -> Polynomial:
        total = dict(start)
        for j, path in paths[i].items():
            _add_product(total, path, vector[j])
        return total

    for i in range(m):
        check_time()
        yield plus_row_times(intercepts[i], i, means)
        for j, row in enumerate(with_residuals):
            yield plus_row_times(with_residuals[i][j], i, covariance[j])
            if (j, i) in residuals or any(map(row.__getitem__, paths[i])):  # most are 0 = 0
                yield plus_row_times(residuals.get((j, i), {}), i, row)


def _degree(polynomial: Polynomial) -> int:
    return max(map(len, polynomial))


def _add_product(total: Polynomial, left: Polynomial, right: Polynomial) -> Polynomial:
    """Add left × right to `total`, and return that."""
    for first, a in left.items():
        for second, b in right.items():
            monomial = tuple(sorted(first + second)) if first and second else first + second
            if value := (total.pop(monomial, 0) + a * b) % P:
                total[monomial] = value
    return total


def _substituted(polynomial: Polynomial, solved: dict[int, Polynomial]) -> Polynomial:
    total: Polynomial = {}
    for monomial, value in polynomial.items():
        term: Polynomial = {(): value}
        for x in monomial[1:]:
            term = _add_product({}, term, solved.get(x, {(x,): 1}))
        _add_product(total, term, solved.get(monomial[0], {monomial[:1]: 1}) if monomial else {(): 1})
    return total


def _reduced(system: Iterable[Polynomial], budget: Budget) -> list[Polynomial]:
    """Gaussian elimination, highest degree first, as far as the budget allows. The rows' leads ascend."""
    pivots: dict[tuple[int, tuple[int, ...]], dict[tuple[int, tuple[int, ...]], int]] = {}
    for polynomial in sorted(system, key=len):
        check_time()
        row = {(len(monomial), monomial): value for monomial, value in polynomial.items()}
        while row and (lead := max(row)) in pivots and budget.left > 0:
            factor = row[lead]
            budget.left -= len(pivots[lead]) + len(row) // 4
            for key, value in pivots[lead].items():
                if rest := (row.pop(key, 0) - factor * value) % P:
                    row[key] = rest
        if row and lead not in pivots:
            inverse = pow(row[lead], -1, P)
            pivots[lead] = {key: value * inverse % P for key, value in row.items()}
    return [{monomial: value for (_, monomial), value in pivots[lead].items()} for lead in sorted(pivots)]
