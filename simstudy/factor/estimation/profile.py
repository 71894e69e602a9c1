"""The discrepancy as a function of Θ alone, with its first two derivatives.

Given Θ, the best Λ comes from the eigenvalues μ_1 ≤ … ≤ μ_n of A = WΘW' + C. Those of the first k that lie
below 1 are *kept* as factors, and the discrepancy is the sum of f(μ) over the rest (Jöreskog 1967):

    method   W            C        f(μ)
    ml       chol(R)⁻¹    0        ln μ + 1/μ − 1
    gls      chol(R)⁻¹    0        (μ − 1)² / 2
    uls      I            I − R    (μ − 1)² / 2

With u_j the eigenvectors, the *axes* are v_j = W'u_j. The vector θ holds Θ's n variances and then its edges.
This file runs as Python and also as machine code: see `algebra.Compilable`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from simstudy.factor.estimation.algebra import (
    add_traces,
    along,
    diagonal,
    eigen,
    gram,
    plus,
    product,
    solve,
    summed,
)

BOUND = 0.005  # no eigenvalue of Θ, and so no uniqueness, goes below this


class ProfileProblem(NamedTuple):
    whitener: np.ndarray  # W
    transposed: np.ndarray  # W'
    offset: np.ndarray  # C
    curvatures: np.ndarray  # about that of the discrepancy in each entry of θ, for damping
    edges: np.ndarray  # (e, 2)
    linked: np.ndarray  # for each variable, whether it has an edge
    k: int
    likelihood: bool  # which f


class ProfilePoint(NamedTuple):
    theta: np.ndarray
    value: float
    roots: np.ndarray  # μ
    axes: np.ndarray  # v_j in rows
    kept: int


def residual_matrix(theta: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Θ (n, n) from θ."""
    n = len(theta) - len(edges)
    matrix = np.zeros((n, n))
    variances, on_edges = diagonal(matrix), theta[n:]
    for i in along(0, n):
        variances[i] = theta[i]
    for a in along(0, len(edges)):
        matrix[edges[a, 0], edges[a, 1]] = matrix[edges[a, 1], edges[a, 0]] = on_edges[a]
    return matrix


def traces(matrix: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """tr(E_a M) for each free entry a: the derivative of tr(ΘM)."""
    found = np.empty(len(matrix) + len(edges))
    variances, on_edges = diagonal(matrix), found[len(matrix) :]
    for i in along(0, len(matrix)):
        found[i] = variances[i]
    for a in along(0, len(edges)):
        on_edges[a] = 2 * matrix[edges[a, 0], edges[a, 1]]
    return found


def cost(root: Any, likelihood: bool) -> Any:
    """f(μ), for one root or several."""
    if not likelihood:
        return (root - 1) ** 2 / 2
    positive = np.maximum(root, 1e-300)
    return np.log(positive) + (1 - positive) / positive


def evaluate(problem: ProfileProblem, theta: np.ndarray) -> ProfilePoint:
    """The discrepancy at θ, with the eigenvalues and axes that its derivatives need."""
    whitened = product(product(problem.whitener, residual_matrix(theta, problem.edges)), problem.transposed)
    roots, vectors = eigen(plus(whitened, 1.0, problem.offset))
    kept, value = 0, 0.0
    while kept < problem.k and roots[kept] < 1:
        kept += 1
    for j in along(kept, len(roots)):
        value += summed(cost(roots[j], problem.likelihood))
    return ProfilePoint(theta, value, roots, product(vectors, problem.whitener), kept)


def slopes(problem: ProfileProblem, point: ProfilePoint) -> np.ndarray:
    """f'(μ_j), and zero for the kept roots."""
    found = np.zeros(len(point.roots))
    for j in along(point.kept, len(found)):
        found[j] = (point.roots[j] - 1) / (point.roots[j] ** 2 if problem.likelihood else 1.0)
    return found


def gradient(problem: ProfileProblem, point: ProfilePoint) -> np.ndarray:
    """Σ_j f'(μ_j) v_j'E_a v_j."""
    return traces(gram(point.axes, slopes(problem, point)), problem.edges)


def hessian(problem: ProfileProblem, point: ProfilePoint, exact: bool) -> np.ndarray:
    """Σ_ij Γ_ij (v_i'E_a v_j)(v_i'E_b v_j), where Γ_ij = (f'(μ_i) − f'(μ_j)) / (μ_i − μ_j).

    Among the roots not kept, Γ_ij may be replaced by a_i b_j, which has the same symmetric part. Each kept
    root adds one more such product. Unless `exact`, b = a and kept roots add nothing: the expected Hessian.
    """
    n, size = len(point.roots), len(point.theta)
    total, a, b = np.zeros((size, size)), np.zeros(n), np.zeros(n)
    for j in along(point.kept, n):
        a[j] = 1 / point.roots[j] if problem.likelihood else 1.0
        b[j] = a[j] * (2 * a[j] - 1) if exact else a[j]
    add_traces(total, gram(point.axes, a), gram(point.axes, b), problem.edges)
    slope = slopes(problem, point)
    for i in range(point.kept if exact else 0):
        for j in along(point.kept, n):
            b[j] = slope[j] / (point.roots[j] - point.roots[i] + 1e-12)
        add_traces(total, gram(point.axes[i : i + 1], np.full(1, 2.0)), gram(point.axes, b), problem.edges)
    return total


def slack(problem: ProfileProblem, theta: np.ndarray) -> np.ndarray:
    """Θ − 0.005 I among the linked variables, and I among the others, whose bounds are simple."""
    matrix = residual_matrix(theta, problem.edges)
    for i in range(len(matrix)):
        matrix[i, i] = theta[i] - BOUND if problem.linked[i] else 1.0
    return matrix


def feasible(problem: ProfileProblem, theta: np.ndarray) -> bool:
    """Whether Θ is within the bound among the linked variables."""
    return len(problem.edges) == 0 or solve(slack(problem, theta), np.zeros(len(problem.linked)))[1]


def barrier(problem: ProfileProblem, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """−ln det of the slack, and the slack's inverse among the linked variables."""
    roots, vectors = eigen(slack(problem, theta))
    value = 0.0
    for j in range(len(roots)):
        value -= math.log(roots[j]) if roots[j] > 0 else -math.inf
        roots[j] = 1 / roots[j]
    inverse = gram(vectors, roots)
    for i in range(len(roots)):
        if not problem.linked[i]:
            inverse[i, i] = 0.0
    return value, inverse
