"""The scales and signs of a model's factors, which the data leave open."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from simstudy.sem.model import PATH, Model


@lru_cache(maxsize=32)
def without_markers(model: Model) -> tuple[Model, np.ndarray]:
    """The model with a last parameter for each *marker*, a factor's one fixed loading, and those entries."""
    fixed = (model.kind == PATH) & model.nonzero & ~model.free & (model.column >= len(model.variables))
    factor = model.group * len(model.nodes) + model.column
    is_marker = fixed & (np.bincount(factor, fixed)[factor] == 1)
    markers = np.flatnonzero(is_marker)
    weights = np.hstack([model.weights, np.arange(len(fixed))[:, None] == markers])
    return replace(model, offset=np.where(is_marker, 0, model.offset), weights=weights), markers


def marked(model: Model, markers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The parameters (q,) once the factors are rescaled so that their markers have the model's values."""
    scales = np.ones((model.n_groups, len(model.nodes)))
    for _ in range(3):  # once for each order of factors
        scales[model.group[markers], model.column[markers]] = values[markers] / model.offset[markers]
        with np.errstate(all="ignore"):
            values = model.rescaled(values, scales)
    return values[model.leaders]


def randomly_reflected(model: Model, starts: Iterator[np.ndarray], seed: int) -> Iterator[np.ndarray]:
    """The starts with some unmarked factors reflected. Under equalities, each choice may have its minimum."""
    rng, markers = np.random.default_rng(seed), without_markers(model)[1]
    for start in starts:
        signs = np.tile(rng.choice([-1.0, 1.0], len(model.nodes)), (model.n_groups, 1))
        signs[:, : len(model.variables)] = signs[:, model.column[markers]] = 1
        yield model.rescaled(model.values(start), signs)[model.leaders]


def reflected(model: Model, parameters: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """θ (..., q) with factors reflected, where the model allows, to have positive first loadings.

    With the parameters `like`, each factor is given the direction that it has there instead.
    """
    if not _reflections(model):
        return parameters
    values, wanted = model.values(parameters), None if like is None else model.values(like)
    for loadings, signs in _reflections(model):
        direction = values[..., loadings[0]] if wanted is None else values[..., loadings] @ wanted[loadings]
        values[direction < 0] *= signs
    return values[..., model.leaders] + 0.0


def has_tied_signs(model: Model) -> bool:
    """Whether some factor may be reflected, in a model with several groups or with equalities."""
    return bool(_reflections(model)) and (model.n_groups > 1 or not model.unconstrained[model.free].all())


@lru_cache(maxsize=32)
def _reflections(model: Model) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each reflection that keeps the constraints: its factor's loadings, and the entries' signs (e,)."""
    found, probe = [], model.values(np.random.default_rng(0).normal(size=model.n_parameters))
    sets, paths = _tied_factors(model), (model.kind == PATH) & model.nonzero
    for label in dict.fromkeys(sets[:, len(model.variables) :].T.ravel().tolist()):
        signs = model.rescaled(np.ones(len(probe)), np.where(sets == label, -1.0, 1.0))
        loadings = np.flatnonzero(paths & (sets[model.group, model.column] == label) & (signs < 0))
        if len(loadings) and np.allclose(model.values((probe * signs)[model.leaders]), probe * signs):
            found.append((loadings, signs))
    return found


def _tied_factors(model: Model) -> np.ndarray:
    """A label (G, m) for each node, shared by the factors that equalities let change sign only together."""
    labels = np.arange(model.n_groups * len(model.nodes)).reshape(model.n_groups, -1)
    entries, parameters = (model.weights * ~(model.unconstrained | model.is_variance)[:, None]).nonzero()
    for entry, leader in zip(entries, model.leaders[parameters], strict=True):
        for ends in (model.row, model.column):
            if min(ends[entry], ends[leader]) >= len(model.variables):
                one, other = (labels[model.group[each], ends[each]] for each in (entry, leader))
                labels[labels == one] = other
    return labels
