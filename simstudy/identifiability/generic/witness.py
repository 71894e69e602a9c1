"""Finding a witness for an unrestricted model: a rival X whose XX' equals ΛΛ' on the known entries only.

Everything here is in floating point. A mask `free` (n, k) marks the loadings in which a rival may differ.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dposv

from simstudy.identifiability.generic.arithmetic import NONZERO, Floating
from simstudy.identifiability.generic.decision import Point, Solution
from simstudy.identifiability.generic.jacobian import cross_normal, motion, normal_matrix, scattered

SOLVED = 1e-13  # the largest residual of a rival
DISTINCT = 1e-3  # a rival must differ by more than this in some parameter
STEPS = 80
STEP_LENGTHS = (0.5, 0.2, 0.1, 0.03, 1, 0.5, 0.2, 0.1, 0.03)


def solve(
    field: Floating, target: np.ndarray, known: np.ndarray, start: np.ndarray, free: np.ndarray
) -> np.ndarray | None:
    """Solve XX' = `target` on the known entries by Marquardt's (1963) method. None unless it converges."""
    weights, damping, rival = known.astype(float), 1.0, start
    residual = weights * (rival @ rival.T - target)
    for _ in range(STEPS):
        if abs(residual).max() < SOLVED:
            return rival
        size, matrix = np.linalg.norm(residual), normal_matrix(field, weights, rival, free)
        matrix.flat[:: len(matrix) + 1] += damping * size + 1e-11
        trial = rival - scattered(dposv(matrix.T, (residual @ rival)[free], overwrite_a=True)[1], free)
        left = weights * (trial @ trial.T - target)
        if np.linalg.norm(left) < size:
            rival, residual, damping = trial, left, damping / 3
        else:
            damping *= 5
        if damping > 1e6 or abs(rival).max() > 30:
            break
    return None


def kernel_starts(
    field: Floating, known: np.ndarray, loadings: np.ndarray, free: np.ndarray
) -> Iterator[np.ndarray]:
    """Ever shorter steps from the loadings, along random directions in the Jacobian's kernel.

    Solving with J'J, shifted a little off zero, magnifies the part of a random vector that is in the kernel.
    """
    matrix = normal_matrix(field, known.astype(float), loadings, free)
    matrix.flat[:: len(matrix) + 1] += 1e-10
    directions = dposv(matrix.T, field.draw(len(matrix), len(STEP_LENGTHS)), overwrite_a=True)[1].T
    del matrix
    for length, direction in zip(STEP_LENGTHS, directions, strict=True):
        yield loadings + scattered(direction * length / np.linalg.norm(direction), free)


def distant_starts(
    field: Floating, loadings: np.ndarray, free: np.ndarray, count: int
) -> Iterator[np.ndarray]:
    """Random loadings, and in turn these loadings with the signs of random rows changed."""
    for attempt in range(count):
        signs = field.rng.choice([-1, 0, 1], (len(loadings), 1))
        noise = 0.3 * field.draw(*loadings.shape)
        yield np.where(free, loadings * signs + noise if attempt % 2 else noise, loadings)


def spare_factor_starts(field: Floating, loadings: np.ndarray) -> Iterator[np.ndarray]:
    """If Λ has rank under k, a small loading on the unused factor takes up some of a residual variance."""
    unused = field.null(loadings)
    if unused.size:
        for size in (0.3, 0.1, 0.04):
            yield loadings + size * np.outer(np.arange(len(loadings)) == 0, unused[:, 0])


def folds(field: Floating, known: np.ndarray, free: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Random loadings, each with a start close to a rival of them.

    If V is in the Jacobian's kernel at M, then M + V and M − V agree on the known entries. The Jacobian is
    linear in M, so such points on a random line t M₀ − M₁ are the eigenvalues t of (J₀'J₀)⁻¹ J₀'J₁.
    """
    weights = known.astype(float)
    if free.all():
        free = np.tril(free)  # so that V is no rotation
    ends = [random_loadings(field, *free.shape) for _ in range(2)]
    first, second = (cross_normal(field, weights, ends[0], end, free) for end in ends)
    values, vectors = np.linalg.eig(np.linalg.solve(first, second))
    for i in field.rng.permutation(np.flatnonzero(values.imag == 0)):
        t, vector = values[i].real, vectors[:, i].real
        middle = (t * ends[0] - ends[1]) / np.hypot(1, t)
        change = scattered(vector / abs(vector).max() / 2, free)
        moved = abs(motion(field, middle, change))
        if (moved * known).max() < 1e-7 and moved.max() > 10 * DISTINCT:
            # The pair is a special one unless it survives a nudge, and the Jacobian has full rank there.
            loadings = middle + change + 1e-7 * field.draw(*free.shape)
            if np.linalg.eigvalsh(normal_matrix(field, weights, loadings, free))[0] > 1e-10:
                yield loadings, loadings - 2 * change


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
