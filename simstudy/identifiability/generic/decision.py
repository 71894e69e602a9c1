"""What a decision returns. Variables and factors are positions, counted from 0."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.identifiability.generic.arithmetic import NONZERO


class Parameter(NamedTuple):
    """One entry of a matrix of a `Solution` or a `GeneralSolution`."""

    matrix: str
    row: int
    column: int


class Point(NamedTuple):
    """Λ (n, k) and Φ (k, k)."""

    loadings: np.ndarray
    phi: np.ndarray

    @property
    def common(self) -> np.ndarray:
        """The common covariance C = ΛΦΛ'."""
        return self.loadings @ self.phi @ self.loadings.T


class Solution(NamedTuple):
    """Λ (n, k), Φ (k, k) and Θ (n, n), which give Σ = ΛΦΛ' + Θ. In an unrestricted model Φ = I."""

    loadings: np.ndarray
    phi: np.ndarray
    theta: np.ndarray


class GeneralSolution(NamedTuple):
    """A and S (m, m), and a (m, 1), of a model that is no factor model. Groups are diagonal blocks."""

    paths: np.ndarray
    covariances: np.ndarray
    intercepts: np.ndarray


class Repair(NamedTuple):
    """A change that makes the model identified. It is sufficient, but a smaller one may exist.

    Attributes:
        drop: The residual edges to drop.
        add: The number of variables to add, with no residual edges.
        add_to: In a confirmatory model, the factor of each. Otherwise they load on every factor.
    """

    drop: tuple[tuple[int, int], ...] = ()
    add: int = 0
    add_to: tuple[int, ...] = ()


@dataclass(frozen=True)
class Decision:
    """Whether Σ fixes the parameters.

    Attributes:
        answer: For generic loadings `identified`, `several` or `infinite`, and at given ones `identified` or
            `not_identified`. Where neither a proof nor a witness is found, `locally_identified` if no other
            solution lies nearby, and else `undecided`.
        undetermined: The parameters shown to differ between solutions.
        witness: Two solutions with the same moments. The covariance matrices in each are positive definite.
    """

    answer: str
    undetermined: tuple[Parameter, ...] = ()
    witness: tuple[Solution | GeneralSolution, ...] | None = None
    repair: Repair | None = None

    def with_witness(self, answer: str, witness: tuple[Solution, Solution], *matrices: str) -> "Decision":
        """The decision with this answer and witness, whose differences in these matrices are undetermined."""
        gaps = {name: abs(one - other) for name, one, other in zip(Solution._fields, *witness, strict=True)}
        differing = {each for name in matrices for each in parameters(name, gaps[name] > NONZERO)}
        return Decision(answer, tuple(sorted(differing.union(self.undetermined))), witness)


def parameters(matrix: str, chosen: np.ndarray) -> tuple[Parameter, ...]:
    """The entries of the named matrix where `chosen` is true. A symmetric matrix gives its upper triangle."""
    places = np.argwhere(chosen if matrix == "loadings" else np.triu(chosen))
    return tuple(Parameter(matrix, row, column) for row, column in places.tolist())
