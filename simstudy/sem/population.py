"""A population in lavaan's syntax, and the true values of a model that is fitted to it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simstudy.data.lavaan.script import read_script
from simstudy.data.lavaan.syntax import parse
from simstudy.errors import InputError, listing
from simstudy.sem.defaults import Options, parameter_table
from simstudy.sem.estimation import augmented, estimate, is_improper, minima, task_of
from simstudy.sem.local_rank import local_rank
from simstudy.sem.model import Model
from simstudy.sem.reading import count_groups, require_effects
from simstudy.sem.scales import reflected

EXACT_FIT = 1e-10  # a discrepancy
NEARLY_SINGULAR = 1e-8  # a fit only comes near a singular point, so its information is only nearly so


@dataclass(frozen=True, eq=False)
class Population:
    """A model without free parameters, and its variables' covariances (G, p, p) and means (G, p)."""

    model: Model
    covariances: np.ndarray
    means: np.ndarray

    def places(self, model: Model) -> np.ndarray:
        """Where each of a model's variables stands among the population's."""
        if absent := [name for name in model.variables if name not in self.model.variables]:
            raise InputError(
                f"the population has no {listing(absent)}; it has {listing(self.model.variables)}"
            )
        return np.array([self.model.variables.index(name) for name in model.variables])


def read_population(text: str, groups: int | None = None, constants: Mapping[str, float] = {}) -> Population:
    """Read values such as `y ~ 0.3*x`. A variance that has none is 1, as is a first loading. The rest are 0.

    >>> read_population("y ~ b*x; y ~~ (1 - b^2)*y", constants={"b": 0.5}).covariances.tolist()
    [[[1.0, 0.5], [0.5, 1.0]]]
    """
    terms, formulas = parse(read_script(text)[0], constants)
    if constraints := [formula for formula in formulas if formula.operator == "=="]:
        raise InputError(f"a population takes values, and no constraint such as '{constraints[0]}'")
    roles, rows = parameter_table(terms, Options(groups or count_groups(terms)))
    if not roles.variables:
        raise InputError("the population has no observed variable: write it as in 'y ~ 0.3*x'")
    by_label = {row.tie: row.written for row in rows if not math.isnan(row.written)}
    if unset := dict.fromkeys(row.tie for row in rows if row.entry.label and row.tie not in by_label):
        raise InputError(f"no value is given for {listing(unset)}: write a number, or add it to the grid")
    values = []
    for entry, _, written, tie in rows:
        is_one = (entry.op == "~~" and entry.lhs == entry.rhs) or (
            entry.op == "=~" and roles.markers.get(entry.lhs) == entry.rhs
        )
        values.append(by_label.get(tie, float(is_one)) if math.isnan(written) else written)
    entries, no_parameters = tuple(row.entry for row in rows), np.zeros((len(rows), 0))
    model = Model(
        tuple(roles.variables),
        tuple(roles.factors),
        entries,
        np.array(values),
        no_parameters,
        entries[-1].group + 1,
    )
    require_effects(model)
    if is_improper(model, np.zeros(0)):
        raise InputError(
            "no variables have the population's variances and covariances: one is negative, or too large"
        )
    p, (_, covariance, means) = len(model.variables), model.implied(np.zeros(0))
    covariances = covariance[:, :p, :p]
    deviations = np.sqrt(covariances.diagonal(0, 1, 2).clip(1e-300))[..., None]
    if not np.linalg.eigvalsh(covariances / deviations / deviations.mT).min() > 1e-10:
        raise InputError("in the population, some variable is constant or depends exactly on others")
    return Population(model, covariances, means[:, :p])


@dataclass(frozen=True, eq=False)
class Truth:
    """A model at its ML fit to a population.

    Attributes:
        places: Where the model's variables stand among the population's.
        holds: Whether the fit is exact.
    """

    model: Model
    places: np.ndarray
    parameters: np.ndarray
    holds: bool


def truth_of(model: Model, population: Population, units: np.ndarray | None = None) -> Truth:
    """Fit the model to the population, whose variables are first divided by their `units` (p,).

    Raises `InputError` if it is not locally identified there.
    """
    places = population.places(model)
    scale = np.ones(len(places)) if units is None else units[places]
    covariances = population.covariances[:, places[:, None], places] / scale / scale[:, None]
    means = population.means[:, places] / scale
    own = population.model.matrices(population.model.offset)
    node = {name: place for place, name in enumerate(population.model.nodes)}
    written = np.zeros(len(model.entries))
    for entry, (i, j) in enumerate(zip(model.row, model.column, strict=True)):
        if model.nodes[i] in node and model.nodes[j] in node:
            matrix = own[model.kind[entry]][model.group[entry], node[model.nodes[i]]]
            written[entry] = matrix[node[model.nodes[j]]] if matrix.ndim else matrix
    start = written[model.leaders]

    # The population's own values are often the answer, and then come out exactly.
    task = task_of(model)._replace(tolerance=1e-18, steps=100)
    samples = augmented(model, covariances[None], means[None])
    found = minima(task._replace(steps=0), *samples, start[None], compiled=False)
    if not abs(found.discrepancy[0]) < 1e-13:
        best = estimate(model, covariances, means)
        found = minima(task, *samples, reflected(model, best.parameters, start)[None], compiled=False)
        if not best.converged and not local_rank(model, found.parameters[0], NEARLY_SINGULAR).undetermined:
            raise InputError("the model has no best fit to the population; a fixed loading may be 0 there")
    parameters = found.parameters[0]
    if undetermined := local_rank(model, parameters, NEARLY_SINGULAR).undetermined:
        raise InputError(
            f"the model is not identified at the population: other values of {listing(undetermined, 40)} fit "
            "as well"
        )
    return Truth(model, places, parameters, bool(found.discrepancy[0] < EXACT_FIT))
