"""The rank of a general model's Jacobian, exactly, at a random point modulo the prime P.

A deficit there means that almost every solution lies on a curve of others (Rothenberg, 1971).
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from simstudy.identifiability.generic.arithmetic import Exact
from simstudy.identifiability.generic.limits import check_size
from simstudy.identifiability.generic.modular import P, product
from simstudy.sem.model import Model


class ExactPoint(NamedTuple):
    """One group's moments modulo P."""

    effects: np.ndarray  # B = (I − A)⁻¹, (m, m)
    with_residuals: np.ndarray  # M = SB', the covariances of the residuals with the nodes
    covariance: np.ndarray  # C = BM
    means: np.ndarray  # μ = Ba, (m,)


def residues(numbers: np.ndarray) -> np.ndarray:
    """Fixed values modulo P. A decimal is taken as written, unless it is a simple fraction rounded."""
    found, nonzero = np.zeros(numbers.shape, np.int64), numbers != 0
    distinct, places = np.unique(numbers[nonzero], return_inverse=True)
    ratios = map(_fraction, distinct.tolist())
    found[nonzero] = np.array([x.numerator * pow(x.denominator, -1, P) % P for x in ratios], np.int64)[places]
    return found


def _fraction(number: float) -> Fraction:
    simple = Fraction(number).limit_denominator(10**6)
    is_long = float(f"{number:.9g}") != number
    return simple if is_long and abs(simple - number) < 1e-9 * abs(number) else Fraction(repr(number))


def random_point(field: Exact, model: Model) -> list[ExactPoint]:
    """Each group's moments at random parameters."""
    values = (
        residues(model.offset) + product(residues(model.weights), field.draw(model.n_parameters, 1))[:, 0]
    )
    identity, found = np.eye(len(model.nodes), dtype=np.int64), []
    for paths, residuals, intercepts in zip(*model.matrices(values % P), strict=True):
        effects = field.null(np.hstack([identity - paths, -identity]) % P)[: len(paths)]
        with_residuals = product(residuals, effects.T)
        means = product(effects, intercepts[:, None])[:, 0]
        found.append(ExactPoint(effects, with_residuals, product(effects, with_residuals), means))
    return found


def free_to_move(field: Exact, model: Model) -> np.ndarray:
    """The entries that change along a random direction in the Jacobian's kernel. None if its rank is full.

    In place of a row for each moment, the Jacobian has q random combinations of those: the derivatives of
    x'Σx/2 + y'μ, for random x and y.
    """
    q, p = model.n_parameters, len(model.variables)
    check_size(q)
    slopes = np.zeros((len(model.entries), q), np.int64)
    for group, point in enumerate(random_point(field, model)):
        own, (x, y) = model.group == group, field.draw(2, p, q)
        i, j = model.row[own], model.column[own]
        xb, yb = product(point.effects[:p].T, x), product(point.effects[:p].T, y)
        xc = product(point.covariance[:, :p], x)
        by_path = xb[i] * xc[j] % P + yb[i] * point.means[j, None] % P
        by_covariance = xb[i] * xb[j] % P * np.where(i == j, (P + 1) // 2, 1)[:, None]
        slopes[own] = np.choose(model.kind[own, None], [by_path, by_covariance, yb[i]]) % P
    weights = residues(model.weights)
    kernel = field.null(product(weights.T, slopes).T)
    return np.flatnonzero(product(weights, product(kernel, field.draw(kernel.shape[1], 1))))
