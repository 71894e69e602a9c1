"""Finding a witness: a second set of parameters with the same Σ. Everything here is in floating point."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dposv

from simstudy.identifiability.generic.arithmetic import NONZERO, Floating
from simstudy.identifiability.generic.decision import Solution
from simstudy.identifiability.generic.jacobian import (
    Free,
    Point,
    cross_normal,
    gradient,
    motion,
    normal_matrix,
)

SOLVED = 1e-13  # the largest residual of a rival
DISTINCT = 1e-3  # a rival must differ by more than this in some parameter
STEPS = 80
STEP_LENGTHS = (0.5, 0.2, 0.1, 0.03, 1, 0.5, 0.2, 0.1, 0.03)


def solve(field: Floating, target: np.ndarray, known: np.ndarray, start: Point, free: Free) -> Point | None:
    """Solve ΛΦΛ' = `target` on the known entries by Levenberg-Marquardt. None unless it converges."""
    weights, damping, point = known.astype(float), 1.0, start
    residual = weights * (point.common - target)
    for _ in range(STEPS):
        if abs(residual).max() < SOLVED:
            return point
        size, matrix = np.linalg.norm(residual), normal_matrix(field, weights, point, free)
        matrix.flat[:: len(matrix) + 1] += damping * size + 1e-11
        step = dposv(matrix.T, gradient(field, point, free, residual), overwrite_a=True)[1]
        trial = free.moved(point, -step)
        left = weights * (trial.common - target)
        if np.linalg.norm(left) < size:
            point, residual, damping = trial, left, damping / 3
        else:
            damping *= 5
        if damping > 1e6 or abs(point.loadings).max() > 30:
            break
    return None


def kernel_starts(field: Floating, known: np.ndarray, point: Point, free: Free) -> Iterator[Point]:
    """Ever shorter steps from the point, along random directions in the Jacobian's kernel.

    Solving with J'J, shifted a little off zero, magnifies the part of a random vector that is in the kernel.
    """
    matrix = normal_matrix(field, known.astype(float), point, free)
    matrix.flat[:: len(matrix) + 1] += 1e-10
    directions = dposv(matrix.T, field.draw(free.size, len(STEP_LENGTHS)), overwrite_a=True)[1].T
    del matrix
    for length, direction in zip(STEP_LENGTHS, directions, strict=True):
        yield free.moved(point, direction * length / np.linalg.norm(direction))


def distant_starts(field: Floating, point: Point, free: Free, count: int) -> Iterator[Point]:
    """Random loadings, and in turn the point with the signs of random rows changed."""
    for attempt in range(count):
        signs = field.rng.choice([-1, 0, 1], (len(point.loadings), 1)) * (attempt % 2)
        drawn = point.loadings * signs + 0.3 * field.draw(*point.loadings.shape)
        yield Point(np.where(free.loadings, drawn, point.loadings), point.phi)


def spare_factor_starts(field: Floating, loadings: np.ndarray) -> Iterator[Point]:
    """If Λ has rank under k, a small loading on the unused factor takes up some of a residual variance."""
    for unused in field.null(loadings).T[:1]:
        for size in (0.3, 0.1, 0.04):
            yield Point.orthogonal(loadings + size * np.outer(np.arange(len(loadings)) == 0, unused))


def folds(field: Floating, known: np.ndarray, free: Free) -> Iterator[tuple[Point, Point]]:
    """Random loadings, each with a start close to a rival of them.

    If V is in the Jacobian's kernel at M, then M + V and M − V agree on the known entries. The Jacobian is
    linear in M, so such points on a random line t M₀ − M₁ are the eigenvalues t of (J₀'J₀)⁻¹ J₀'J₁.
    """
    shape, weights = free.loadings.shape, known.astype(float)
    if free.loadings.all():
        free = free._replace(loadings=np.tril(free.loadings))  # so that V is no rotation
    ends = [random_loadings(field, *shape) for _ in range(2)]
    first, second = (cross_normal(field, weights, ends[0], end, free.loadings) for end in ends)
    values, vectors = np.linalg.eig(np.linalg.solve(first, second))
    for i in field.rng.permutation(np.flatnonzero(values.imag == 0)):
        t, vector = values[i].real, vectors[:, i].real
        middle = (t * ends[0] - ends[1]) / np.hypot(1, t)
        change = free.change(vector / abs(vector).max() / 2).loadings
        moved = abs(motion(field, middle, change))
        if (moved * known).max() < 1e-7 and moved.max() > 10 * DISTINCT:
            # The pair is a special one unless it survives a nudge, and the Jacobian has full rank there.
            point = Point.orthogonal(middle + change + 1e-7 * field.draw(*shape))
            if np.linalg.eigvalsh(normal_matrix(field, weights, point, free))[0] > 1e-10:
                yield point, Point.orthogonal(point.loadings - 2 * change)


def random_loadings(field: Floating, n: int, k: int) -> np.ndarray:
    """Normal loadings with communalities of about one half."""
    return field.draw(n, k) / np.sqrt(2 * k)


def admissible(
    first: Point, second: Point, unjoined: np.ndarray, sigma: np.ndarray | None = None
) -> tuple[Solution, Solution] | None:
    """Complete two points that agree on the unjoined pairs with the Θ of each, unless Θ or Φ is not definite.

    Without `sigma`, the first Θ is a multiple of I that is large enough for both.
    """
    if sigma is None:
        excess = np.linalg.eigvalsh(second.common - first.common)[-1]
        sigma = first.common + (max(excess, 0) + 0.5) * np.eye(len(unjoined))
    one, other = (Solution(*point, np.where(unjoined, 0, sigma - point.common)) for point in (first, second))
    definite = all(np.linalg.eigvalsh(matrix)[0] > NONZERO for matrix in (other.phi, other.theta))
    return (one, other) if definite else None


def rescaled(
    witness: tuple[Solution, Solution], scale: np.ndarray | None = None
) -> tuple[Solution, Solution]:
    """The witness with each variable multiplied by its `scale`, or by default given unit variance."""
    if scale is None:
        loadings, phi, theta = witness[0]
        scale = (Point(loadings, phi).common + theta).diagonal() ** -0.5
    one, other = (
        Solution(loadings * scale[:, None], phi, theta * np.outer(scale, scale))
        for loadings, phi, theta in witness
    )
    return one, other
