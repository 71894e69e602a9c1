"""Cross-validation (Stone 1974), in which each training set is centred and scaled by itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simstudy.regression.problem import ReducedProblem, Rows, triangle

Path = Callable[[ReducedProblem, np.ndarray], np.ndarray]


class Fold(NamedTuple):
    """`held_out` is the R of [1, x − origin, y − origin] over the `size` rows not in `training`."""

    training: ReducedProblem
    held_out: np.ndarray
    size: int
    origin: np.ndarray


def split(data: Rows, order: np.ndarray, count: int) -> list[Fold]:
    """Split the rows into `count` folds: row i goes to fold `order[i] % count`.

    `order` (N,) shuffles the numbers of the rows, or of their clusters. Each fold is factorised once, and a
    training set is made from the other folds' factors.
    """
    dealt = order % count
    members = [np.flatnonzero(dealt == fold) for fold in range(dealt.max() + 1)]
    parts = [data.compressed(rows) for rows in members]
    folds = []
    for i, rows in enumerate(members):
        others = triangle(np.vstack(parts[:i] + parts[i + 1 :]))
        training = data.from_triangle(others, len(order) - len(rows))
        folds.append(Fold(training, parts[i], len(rows), data.origin))
    return folds


def prediction_errors(folds: list[Fold], path: Path, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean squared error (g,) over all held-out rows, and its standard error between folds."""
    errors = np.array([_squared_errors(fold, path, grid) for fold in folds])
    sizes = [fold.size for fold in folds]
    mean = np.average(errors, axis=0, weights=sizes)
    relative = errors / np.where(mean > 0, mean, 1) - 1  # fourth powers of the units could overflow
    return mean, mean * np.sqrt(np.average(relative**2, axis=0, weights=sizes) / (len(folds) - 1))


def _squared_errors(fold: Fold, path: Path, grid: np.ndarray) -> np.ndarray:
    intercepts, slopes = fold.training.in_units(path(fold.training, grid))
    at_origin = intercepts + slopes @ fold.origin[:-1] - fold.origin[-1]
    ones, x, y = fold.held_out[:, 0], fold.held_out[:, 1:-1], fold.held_out[:, -1]
    return np.sum((y - np.outer(at_origin, ones) - slopes @ x.T) ** 2, axis=1) / fold.size
