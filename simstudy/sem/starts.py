"""Starting values for any model.

Each factor is taken as the first principal axis of its own indicators, which gives rough covariances of all
nodes. Paths and residuals follow from those by regression, and intercepts from the means by least squares.
"""

from collections.abc import Iterator

import numpy as np

from simstudy.sem.model import COVARIANCE, MEAN, PATH, Model

LEAST_RESIDUAL = 0.1  # as a share of a node's variance
LEAST_MARKER = 0.03  # the standardised size of a fixed loading


def starting_values(
    model: Model, covariances: np.ndarray, means: np.ndarray | None, seed: int
) -> Iterator[np.ndarray]:
    """The start θ (q,) for covariances (G, p, p) and means (G, p), and then random ones without end."""
    values, deviations = np.zeros(len(model.entries)), np.empty((model.n_groups, len(model.nodes)))
    for g, covariance in enumerate(covariances):
        own = model.group == g
        values[own], deviations[g] = _of_group(model, own, covariance)
    yield _completed(model, values, deviations, means)
    rng = np.random.default_rng(seed)
    of_row, of_column = deviations[model.group, model.row], deviations[model.group, model.column]
    paths = (values * of_column / of_row).clip(-0.8, 0.8)
    while True:
        drawn = paths * rng.uniform(0, 1.5, len(paths)) + rng.normal(0, 0.3, len(paths))
        exogenous = ~np.isin(model.row, model.row[(model.kind == PATH) & model.nonzero])
        variances = model.is_variance * of_row**2 * np.where(exogenous, 1, 0.5)
        values = np.where(model.kind == PATH, drawn * of_row / of_column, variances)
        yield _completed(model, values, deviations, means)


def _of_group(model: Model, own: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values of one group's entries, and its nodes' standard deviations (m,)."""
    p, m = len(covariance), len(model.nodes)
    paths = own & (model.kind == PATH) & model.nonzero
    measures = paths & np.array([entry.op == "=~" for entry in model.entries])
    deviations, correlation, weights = np.ones(m), np.eye(m), np.zeros((m, m))  # A, for standardised nodes
    deviations[:p] = np.sqrt(covariance.diagonal())
    correlation[:p, :p] = covariance / np.outer(deviations[:p], deviations[:p])
    overlap = np.bincount(model.row[measures], minlength=m).clip(1)
    for factor in _upwards(model, measures):
        entries = np.flatnonzero(measures & (model.column == factor))
        rows = model.row[entries]
        axis = _principal_axis(correlation[np.ix_(rows, rows)])
        loadings = axis / np.sqrt(overlap[rows])
        scale = _scale(model, own, factor, entries, loadings, deviations[rows])
        deviations[factor], weights[rows, factor] = abs(scale), loadings * np.sign(scale)
        with_others = np.sign(scale) * axis @ correlation[rows] / max(axis @ axis, 0.1)
        correlation[factor] = correlation[:, factor] = with_others.clip(-0.9, 0.9) / overlap[rows].mean() ** 2
        correlation[factor, factor] = 1

    for outcome in np.unique(model.row[paths & ~measures]):
        causes = model.column[paths & ~measures & (model.row == outcome)]
        ridged = correlation[np.ix_(causes, causes)] + 0.05 * np.eye(len(causes))
        weights[outcome, causes] = np.linalg.lstsq(ridged, correlation[causes, outcome])[0].clip(-0.9, 0.9)
    unmeasured = paths & (model.column >= p) & ~np.isin(model.column, model.column[measures])
    weights[model.row[unmeasured], model.column[unmeasured]] = 0.4  # at 0 they would have no slope
    endogenous = np.asarray(weights.any(axis=1))
    residuals = np.where(endogenous | endogenous[:, None], 0, correlation)
    np.fill_diagonal(residuals, np.maximum(1 - np.vecdot(weights @ correlation, weights), LEAST_RESIDUAL))
    row, column = model.row[own], model.column[own]
    as_paths = weights[row, column] / deviations[column]
    as_covariances = residuals[row, column] * deviations[column]
    return np.where(model.kind[own] == PATH, as_paths, as_covariances) * deviations[row], deviations


def _upwards(model: Model, measures: np.ndarray) -> Iterator[int]:
    """The factors that have indicators, each after the factors among those."""
    waiting = set(model.column[measures].tolist())
    while waiting:
        blocked = set(model.column[measures & np.isin(model.row, [*waiting])].tolist())
        ready = sorted(waiting - blocked or waiting)
        yield from ready
        waiting.difference_update(ready)


def _principal_axis(correlation: np.ndarray) -> np.ndarray:
    """The loadings of one factor, after a few rounds of the principal axis method."""
    reduced = correlation.copy()
    np.fill_diagonal(reduced, 0.5)
    values, vectors = np.linalg.eigh(reduced)
    axis = vectors[:, -1] * np.sqrt(values[-1])
    for _ in range(3):
        np.fill_diagonal(reduced, (axis**2).clip(0.01, 1 - LEAST_RESIDUAL))
        axis = reduced @ axis / np.sqrt(axis @ reduced @ axis)
    return axis * np.copysign(1, axis[0])


def _scale(
    model: Model,
    own: np.ndarray,
    factor: int,
    entries: np.ndarray,
    loadings: np.ndarray,
    deviations: np.ndarray,
) -> float:
    """The factor's signed standard deviation, as its fixed values set it.

    `loadings` are standardised, and `deviations` are those of the indicators.
    """
    fixed = np.where(model.free[entries], 0, model.offset[entries])
    if fixed.any():
        scale = fixed @ (loadings * deviations) / (fixed @ fixed)
        least = LEAST_MARKER * abs(fixed) @ deviations / (fixed @ fixed)
        return float(np.copysign(max(abs(scale), least), scale))
    variance = model.offset[own & model.is_variance & ~model.free & (model.row == factor)].sum()
    return float(np.sqrt(variance)) if variance > 0 else 1.0


def _completed(
    model: Model, values: np.ndarray, deviations: np.ndarray, means: np.ndarray | None
) -> np.ndarray:
    """The parameters nearest these entries, changed until Σ is positive definite, with fitted intercepts."""
    p, leaders = len(model.variables), model.leaders
    parameters, kind, is_variance = values[leaders], model.kind[leaders], model.is_variance[leaders]
    units = deviations[:, :, None] * deviations[:, None]
    for attempt in range(30):
        residuals = model.matrices(model.values(parameters))[1] / units
        if _is_definite(residuals + 1e-9 * np.eye(len(model.nodes))):
            break
        if not parameters[(kind == COVARIANCE) & ~is_variance].any():
            parameters[is_variance] *= 1.5  # a fixed covariance is too large for the variances
        parameters[(kind == COVARIANCE) & ~is_variance] *= 0.7 if attempt < 12 else 0
    if means is None or not (kind == MEAN).any():
        return parameters
    parameters[kind == MEAN] = 0
    implied, own = model.implied(parameters), model.kind == MEAN
    slopes = np.zeros((model.n_groups, p, len(model.entries)))
    slopes[model.group[own], :, np.flatnonzero(own)] = implied.effects[model.group[own], :p, model.row[own]]
    by_entries = (slopes / deviations[:, :p, None]).reshape(-1, len(model.entries))
    design = by_entries @ model.weights[:, kind == MEAN]
    lengths = np.linalg.norm(design, axis=0).clip(1e-300)
    missed = ((means - implied.means[:, :p]) / deviations[:, :p]).ravel()
    parameters[kind == MEAN] = np.linalg.lstsq(design / lengths, missed)[0] / lengths
    return parameters


def _is_definite(matrices: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True
