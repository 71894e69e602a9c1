"""Finding the highest maximum of the likelihood at which no component has collapsed.

Many starts climb a little, and only the best go on: a *tournament*. Variations on its winner then hold
another. Large data, and the slow slash family, are first explored through a cheaper problem.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from simstudy.mixture.em.layout import (
    ANGLES,
    FACTOR,
    LOG,
    SLANT,
    Problem,
    angles,
    lane,
    lay_out,
    read_nu,
    workspace,
)
from simstudy.mixture.families import BETA, FAMILIES, Family
from simstudy.mixture.multistart.quasi_newton import COLLAPSED, CONVERGED, UNFINISHED, Point, climb
from simstudy.mixture.multistart.starts import Starter

SAMPLED_ROWS = 4000  # larger data are explored on a sample, and only the best few points see every row
STRETCH = 100  # the sample takes runs of this many steps from a chain
FINALISTS = 3
ROUGH = 1e-6  # the tolerance for each row until the final climb
Rows = tuple[np.ndarray, np.ndarray | None]  # rows (N, p), and whether each begins a sequence


@dataclass(frozen=True)
class Effort:
    """The user's limits on the search. `starts` is None for a number that suits the problem."""

    starts: int | None
    tolerance: float
    max_iter: int


class Outcome(NamedTuple):
    """The maxima found, best first, with the problem that they solve and the starts made and dropped."""

    maxima: list[Point]
    problem: Problem
    starts: int
    dropped: int


@dataclass
class Climber:
    """Climbs from many starts on one problem. It counts the starts that collapse, and drops them."""

    family: Family
    problem: Problem
    g: int
    max_iter: int
    dropped: int = 0

    def __post_init__(self) -> None:
        self.work = workspace(self.problem, self.g)

    def tournament(self, starts: Iterable[Point]) -> list[Point]:
        """Climb a little from all starts, further from the best third, and to the top from the best few."""
        waiting = self.round(starts, None, em=2, steps=10)
        third, reserves = max(FINALISTS, len(waiting) // 3), iter(waiting)
        leaders = self.round(reserves, third, steps=20)
        return self.round(chain(leaders, reserves), FINALISTS, steps=200)

    def round(
        self, points: Iterable[Point], most: int | None, *, steps: int, em: int = 0, tolerance: float = ROUGH
    ) -> list[Point]:
        """Climb from each point in turn, until `most` have survived. Returns distinct results, best first."""
        survivors: list[Point] = []
        for start in points:
            point = start
            if start.status == UNFINISHED or (start.status == CONVERGED and tolerance < ROUGH):
                budget = min(steps, self.max_iter)
                point = climb(self.problem, self.work, start, em=em, accelerated=budget, tolerance=tolerance)
                point = point._replace(penalty=self._spurious_penalty(point))
            if point.status == COLLAPSED:
                self.dropped += 1
            else:
                survivors.append(point)
                if len(survivors) == most:
                    break
        return self.ranked(survivors)

    def ranked(self, points: Iterable[Point]) -> list[Point]:
        """Best first, without those that have reached the same height as a better one."""
        kept: list[Point] = []
        for point in sorted(points, key=lambda point: -point.penalised):
            if not kept or kept[-1].penalised - point.penalised > 3 * ROUGH * max(self.problem.n_obs, 1000):
                kept.append(point)
        return kept

    def _spurious_penalty(self, point: Point) -> float:
        """The log-likelihood to subtract when ranking: BIC's penalty for each small, flat component.

        A few rows that happen to lie near a hyperplane give a spurious maximum in almost any sample.
        """
        p = self.problem.rows.shape[1]
        sizes, own = self.work.sums[:, p + 2, 0], self.family.n_params(1, p) + 1
        few = sizes < min(4 * (p + 2), sizes.max())
        if point.status == COLLAPSED or not few.any():
            return 0.0
        factors = point.theta[:-1, FACTOR:, :p]
        narrowing = np.linalg.norm(factors[few] @ np.linalg.inv(factors[sizes.argmax()]), 2, axis=(1, 2))
        return float((narrowing > 10).sum() * own * math.log(self.problem.n_obs) / 2)


def default_starts(family: Family, g: int, n_obs: float) -> int:
    """The number of starts. It grows with g and with skewness, and for few rows, which have many maxima."""
    if g == 1:
        return 6 if family.skewed else 1
    return round((32 if family.skewed else 16) * math.sqrt(g - 1) * min(max(1000 / n_obs, 0.75), 4))


class Search:
    """Maximises the likelihood of sphered rows (N, p). See `Problem` for `opens`, `Starter` for `factor`."""

    def __init__(
        self,
        family: Family,
        g: int,
        rows: np.ndarray,
        opens: np.ndarray | None,
        factor: np.ndarray,
        effort: Effort,
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.opens, self.factor, self.effort, self.rng = rows, opens, factor, effort, rng
        self.final = Climber(family, lay_out(family, rows, opens, None), g, effort.max_iter)
        # The slash density costs twenty times the t's, and their maxima lie close together.
        self.cheap_family = FAMILIES["skew_t"] if family.law.code == BETA else family
        self.size = max(SAMPLED_ROWS, len(rows) // 50, 20 * family.n_params(g, rows.shape[1]))
        self.made = 0

    def run(self) -> Outcome:
        final = self.final
        starts = self.effort.starts or default_starts(final.family, final.g, final.problem.n_obs)
        if 2 * self.size < len(self.rows):
            maxima = self._finish(*self._explore_cheaply(self._sample(), starts))
            if not maxima or (starts > 1 and final.g > 1):
                maxima = self._look_for_rare_class(maxima, max(1, starts // 2))
        elif self.cheap_family is not final.family:
            maxima = self._finish(*self._explore_cheaply((self.rows, self.opens), starts))
        else:
            points = self._explore(final, starts)
            maxima = self._finish(points, _contenders(points, margin=1.0))
        return Outcome(maxima, final.problem, self.made, final.dropped)

    def _finish(self, points: list[Point], count: int) -> list[Point]:
        return self.final.round(points, count, steps=self.effort.max_iter, tolerance=self.effort.tolerance)

    def _explore(self, climber: Climber, starts: int) -> list[Point]:
        """Hold a tournament of fresh starts, then vary the winner for as long as that finds a better one."""
        starter = Starter(climber.family, climber.problem, climber.work, self.factor, self.rng)
        points = climber.tournament(map(starter.fresh, range(starts)))
        self.made += starts
        for _ in range(2 * climber.g if points and starts > 1 else 0):
            best = points[0]
            variations = list(islice(starter.variations(best), starts // 2 if climber.g < 4 else starts))
            self.made += len(variations)
            points = climber.ranked([*points, *climber.tournament(variations)])
            if points[0].penalised < best.penalised + 0.05:
                break
        return points

    def _explore_cheaply(self, data: Rows, starts: int) -> tuple[list[Point], int]:
        """Explore a cheaper problem. Returns starts for the real one, and how many of them might win."""
        climber = Climber(
            self.cheap_family, lay_out(self.cheap_family, *data, None), self.final.g, self.effort.max_iter
        )
        points = self._explore(climber, starts)
        self.final.dropped += climber.dropped
        return [_as_start(point, climber, self.final) for point in points], _contenders(points, margin=10.0)

    def _look_for_rare_class(self, maxima: list[Point], starts: int) -> list[Point]:
        """A sample can miss a rare class, so explore another that also holds the worst-fitted rows."""
        misfit = np.nan_to_num(np.einsum("ia,ia->i", self.rows, self.rows))
        if maxima:
            climb(self.final.problem, self.final.work, maxima[0])
            misfit = np.where(misfit > 0, -reduce(np.maximum, lane(self.final.work, LOG, len(misfit)).T), 0)
        challengers = self.final.round(
            self._explore_cheaply(self._sample(misfit), starts)[0], 2, em=2, steps=5
        )
        ahead = [point for point in challengers if not maxima or point.penalised > maxima[0].penalised]
        return self.final.ranked([*maxima, *self._finish(ahead, 1)])

    def _sample(self, misfit: np.ndarray | None = None) -> Rows:
        """Draw random rows, or stretches of a chain. Given each row's `misfit` (N,), add the worst."""
        length = 1 if self.opens is None else STRETCH
        count, wanted = len(self.rows) // length, self.size // length
        chosen = self.rng.choice(count, wanted, replace=False)
        if misfit is not None:
            worst, extra = misfit[: count * length].reshape(count, length).max(axis=1), max(wanted // 40, 10)
            chosen = np.union1d(chosen, np.argpartition(worst, -extra)[-extra:])
        taken = (length * chosen[:, None] + np.arange(length)).ravel()
        return self.rows[taken], None if self.opens is None else self.opens[taken] | (taken % length == 0)


def _contenders(points: list[Point], margin: float) -> int:
    """How many of the leading points are near enough to the best to overtake it in the final climb."""
    return sum(point.penalised > points[0].penalised - margin for point in points[:FINALISTS])


def _as_start(point: Point, source: Climber, target: Climber) -> Point:
    """Turn a result of the cheaper problem into a start for the real one."""
    theta = point.theta.copy()
    if source.family is not target.family:  # a t with df degrees of freedom is near a slash with ν ≈ df/3
        df = read_nu(source.problem, theta[-1, ANGLES])[0]
        nu = 0.2 + df / 4
        theta[-1, ANGLES, :2] = angles(target.problem, (nu,))
        theta[:-1, [SLANT, *range(FACTOR, theta.shape[1])]] *= math.sqrt(1 + 1 / nu)
    return Point(theta, steps=point.steps)
