"""Local identification at given values: the rank of the information matrix there (Rothenberg, 1971)."""

from typing import NamedTuple

import numpy as np

from simstudy.sem import newton
from simstudy.sem.estimation import augmented, task_of
from simstudy.sem.model import PATH, Model

NULL_ROOT = 1e-10  # an eigenvalue of the information, once each parameter's own is at most 1


class LocalRank(NamedTuple):
    """The Jacobian's rank, and the names of the entries that can change without changing the moments."""

    rank: int
    undetermined: tuple[str, ...]


def local_rank(model: Model, parameters: np.ndarray, null_root: float = NULL_ROOT) -> LocalRank:
    """The rank at θ (q,). An eigenvalue below `null_root` counts as zero.

    >>> from simstudy.sem.reading import read_model
    >>> model = read_model("x ~ z; y ~ x; x ~~ y")  # z is no instrument if x does not depend on it
    >>> local_rank(model, np.array([0, 0.5, 0.2, 1, 1, 1]))
    LocalRank(rank=5, undetermined=('y~x', 'x~~y', 'y~~y'))
    """
    p, implied = len(model.variables), model.implied(parameters)
    deviations = np.sqrt(abs(implied.covariance.diagonal(0, 1, 2)))
    variances = np.where(deviations[:, :p] > 0, deviations[:, :p] ** 2, 1.0)
    matrices, centres = augmented(model, (variances[..., None] * np.eye(p))[None], implied.means[None, :, :p])
    task = task_of(model, None, newton.GENERALISED)
    at = newton.evaluate(task, newton.target_of(task, matrices[0], centres[0]), parameters.copy())
    information = newton.derivatives(task, at, False)[1]

    scale = np.maximum(information.diagonal(), 1e-3 / _units(model, deviations)[model.leaders] ** 2) ** -0.5
    roots, vectors = np.linalg.eigh(information * scale * scale[:, None])
    kernel = vectors[:, roots < null_root]
    moving = (model.weights != 0) @ (np.vecdot(kernel, kernel) > 1e-6)
    return LocalRank(len(roots) - kernel.shape[1], tuple(np.array(model.names)[moving].tolist()))


def _units(model: Model, deviations: np.ndarray) -> np.ndarray:
    """Each entry's natural size (e,), from the nodes' standard deviations (G, m).

    A factor that has little variance takes its unit from a node that it has a fixed path to.
    """
    units, group, row, column = deviations.copy(), model.group, model.row, model.column
    fixed = (model.kind == PATH) & model.nonzero & ~model.free & (column >= len(model.variables))
    for _ in range(2):  # once for each order of factors
        by_path = np.full(units.shape, np.inf)
        np.minimum.at(
            by_path, (group[fixed], column[fixed]), (units[group, row] / abs(model.offset + ~fixed))[fixed]
        )
        units = np.maximum(units, np.where(np.isfinite(by_path), by_path, 1e-50))
    return model.rescaled(np.ones(len(row)), units)
