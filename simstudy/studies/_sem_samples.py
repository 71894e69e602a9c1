"""The populations and models that a design of the study `sem` names, and the samples drawn from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtr

from simstudy.data.lavaan.script import read_script
from simstudy.data.lavaan.syntax import modifier_names, without_comments
from simstudy.engine.design import axes
from simstudy.engine.design.axes import Axis, Level
from simstudy.errors import InputError
from simstudy.factor.wishart import draw_covariances, rows_with_covariance, scatters
from simstudy.kernels import lanes
from simstudy.sem.model import Model
from simstudy.sem.population import Population, Truth, read_population, truth_of
from simstudy.sem.reading import model_text, read_model
from simstudy.studies import _answers, _distributions

_LONGEST_LABEL = 40


def syntax_axis(options: Mapping[str, Axis]) -> Axis:
    """An axis of lavaan's syntax: as text, or as `{text: ...}` or `{file: ...}` with a name and options."""
    axis = axes.kinds({"syntax": {"text": axes.text(), **options}})

    def parse_level(typed: Any) -> Level:
        if not isinstance(typed, Mapping):
            typed = {"text" if "~" in str(typed)[1:] else "file": str(typed)}
        if "file" in typed:
            path, others = Path(str(typed["file"])), {key: typed[key] for key in typed if key != "file"}
            typed = {"name": path.name, "text": model_text(path), **others}
        level = axis.parse({"kind": "syntax", **typed})
        lines = without_comments(level.options["text"]).splitlines()
        short = "; ".join(filter(None, (" ".join(line.split()) for line in lines)))
        if len(short) > _LONGEST_LABEL or len(level.options) > 1:
            short = f"{short[: _LONGEST_LABEL - 10]}… ({level.digest})"
        return Level(level.kind, level.options, level.name or short)

    return Axis(parse_level, str)


def words(typed: Any) -> str:
    """A list of words, or text with commas, as the latter."""
    return ",".join(map(str, typed)) if isinstance(typed, list) else axes.text().parse(typed)


@lru_cache(maxsize=256)
def names_in(population: Level) -> tuple[str, ...]:
    """The names that a population has in place of numbers, such as the b of `y ~ b*x`."""
    return tuple(modifier_names(read_script(population.options["text"])[0]))


def population_of(cell: Any) -> Population:
    given = {name: getattr(cell, name, None) for name in names_in(cell.population)}
    return _population(cell.population, tuple(pair for pair in given.items() if pair[1] is not None))


@lru_cache(maxsize=256)
def _population(level: Level, constants: tuple[tuple[str, float], ...]) -> Population:
    return read_population(level.options["text"], level.options.get("groups"), dict(constants))


def truth(cell: Any, arm: Any) -> Truth:
    """The arm's model at the cell's population. The variables behind ordinal items have variance 1."""
    return _truth(arm.model, population_of(cell), cell.items.kind == "ordinal")


@lru_cache(maxsize=256)
def _truth(level: Level, population: Population, is_ordinal: bool) -> Truth:
    options = dict(level.options)
    model = read_model(options.pop("text"), groups=population.model.n_groups, **options)
    if not is_ordinal:
        return truth_of(model, population)
    if model.restricts_means or model.n_groups > 1:
        raise InputError("groups and models of the means need continuous items")
    units = np.where(is_item(population.model), np.sqrt(population.covariances[0].diagonal()), 1.0)
    return truth_of(model.without_means(), population, units)


def is_item(model: Model) -> np.ndarray:
    """(p,): the variables that `items` may make ordinal, which are all but the covariates."""
    return ~np.isin(np.arange(len(model.variables)), model.covariates)


def needs_rows(cell: Any) -> bool:
    return (
        cell.distribution.kind != "normal"
        or cell.items.kind == "ordinal"
        or bool(cell.missing.options["rate"])
    )


class Draws:
    """`size` samples, each of N rows in every group. A smaller `size` gives the first of a larger one.

    Attributes:
        ordinal: (p,), true for the ordinal variables.
        rows: (size, G, N, p), with NaN for gaps. None for complete normal data, whose moments are drawn.
    """

    def __init__(self, rng: np.random.Generator, cell: Any, size: int) -> None:
        self.cell, self.size, self.population = cell, size, population_of(cell)
        self.ordinal = is_item(self.population.model) & (cell.items.kind == "ordinal")
        self._roots = np.linalg.cholesky(self.population.covariances)
        self._streams = rng.spawn(2 + len(self._roots))
        self.rows = self._draw_rows() if needs_rows(cell) else None

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Complete samples' covariances (size, G, p, p), with the divisor N, and means (size, G, p)."""
        n_obs, (groups, p) = self.cell.n_obs, self.population.means.shape
        if self.rows is not None:
            means = self.rows.mean(axis=2)
            centred = (self.rows - means[:, :, None]).reshape(-1, n_obs, p)
            return scatters(centred).reshape(self.size, groups, p, p) / n_obs, means
        covariances = np.empty((self.size, groups, p, p))
        for g, (root, rng) in enumerate(zip(self._roots, self._streams[2:], strict=True)):
            shrunk = root * np.sqrt(1 - 1 / n_obs)
            covariances[:, g] = lanes.unpack(draw_covariances(rng, shrunk, n_obs, self.size), self.size)
        white = self._streams[0].standard_normal((self.size, groups, 1, p))
        return covariances, self.population.means + np.vecdot(self._roots, white) / np.sqrt(n_obs)

    def rows_at(self, place: int) -> np.ndarray:
        """One replicate's rows (G, N, p). For complete normal data they are made to match its moments."""
        if self.rows is not None:
            return self.rows[place].copy()
        n_obs, (covariances, means) = self.cell.n_obs, self.moments
        rng = np.random.default_rng([self._seed, place])
        rows = rows_with_covariance(rng, covariances[place] * n_obs / (n_obs - 1), n_obs)
        return rows - rows.mean(axis=1, keepdims=True) + means[place, :, None]

    @cached_property
    def _seed(self) -> int:
        return int(self._streams[1].integers(2**63))

    def _draw_rows(self) -> np.ndarray:
        cell, model, (groups, p) = self.cell, self.population.model, self.population.means.shape
        shape = self.size * groups, cell.n_obs, p
        white = _distributions.standardised(cell.distribution, self._streams[0], shape)
        rows = white.reshape(self.size, groups, -1, p) @ self._roots.mT
        if self.ordinal.any():
            cuts = _answers.thresholds(cell.items, p, max(len(model.factors), 1))
            deviations = np.sqrt(self.population.covariances[0].diagonal())
            answers = _answers.categorised(rows.reshape(shape), deviations[:, None] * cuts)
            rows = np.where(self.ordinal, answers.reshape(rows.shape) / _deviations_of_answers(cuts), rows)
        rows += self.population.means[:, None] * ~self.ordinal
        if cell.missing.options["rate"]:
            gaps = _answers.gaps(cell.missing, self._streams[1], rows.reshape(shape))
            rows[gaps.reshape(rows.shape)] = np.nan
        return rows

    def __repr__(self) -> str:
        if self.rows is None:
            return f"Draws(covariances={self.moments[0]!r})"
        return f"Draws(rows={self.rows!r})"


def _deviations_of_answers(cuts: np.ndarray) -> np.ndarray:
    """The standard deviations (p,) of the categories 1, 2, ... of normal variables with these cuts."""
    above = ndtr(-cuts)  # an answer less 1 counts the cuts that it lies above
    return np.sqrt(np.minimum(above[:, :, None], above[:, None]).sum(axis=(1, 2)) - above.sum(axis=1) ** 2)


@dataclass(frozen=True, eq=False)
class Sample:
    """What an added method gets. With several groups, each array has a leading axis for them."""

    draws: Draws
    place: int

    @property
    def n_obs(self) -> int:
        return self.draws.cell.n_obs

    @property
    def variables(self) -> tuple[str, ...]:
        return self.draws.population.model.variables

    @cached_property
    def covariance(self) -> np.ndarray:
        """The sample covariance matrix (p, p), with the divisor N − 1."""
        if self.draws.cell.missing.options["rate"]:
            raise ValueError("a sample with missing values has no `covariance`; use its `rows`")
        found = self.draws.moments[0][self.place] * self.n_obs / (self.n_obs - 1)
        return found if len(found) > 1 else found[0]

    @cached_property
    def rows(self) -> np.ndarray:
        """The observations (N, p), with NaN for a missing value."""
        found = self.draws.rows_at(self.place)
        return found if len(found) > 1 else found[0]
