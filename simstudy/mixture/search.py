"""Finding the highest proper maximum: a tournament among starts, then among variations on its winner."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from simstudy.mixture.ascent import COLLAPSED, CONVERGED, UNFINISHED, Point, climb
from simstudy.mixture.families import BETA, FAMILIES, Family
from simstudy.mixture.layout import ANGLES, FACTOR, SLANT, Problem, angles, pose, read_nu, workspace
from simstudy.mixture.starts import Starter

SCOUTED_ROWS = 4000  # larger data are explored on a sample, and only the best few points see every row
STRETCH = 100  # the sample takes runs of this many steps from a chain
FINALISTS = 3
ROUGH = 1e-6  # the tolerance for each row until the final climb


@dataclass(frozen=True)
class Effort:
    """How hard to look. `starts` is None for a number that suits the problem."""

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
class Arena:
    """Runs tournaments on one problem. It counts the starts that collapse, and drops them."""

    family: Family
    problem: Problem
    g: int
    max_iter: int
    dropped: int = 0

    def __post_init__(self) -> None:
        self.work = workspace(self.problem, self.g)

    def tournament(self, starts: Iterable[Point]) -> list[Point]:
        """Climb a little from all starts, further from the best third, and to the top from the best few."""
        points = self.round(starts, None, em=2, steps=10)
        points = self.round(points, max(FINALISTS, len(points) // 3), steps=20)
        return self.round(points, FINALISTS, steps=200)

    def round(
        self, points: Iterable[Point], most: int | None, *, steps: int, em: int = 0, tolerance: float = ROUGH
    ) -> list[Point]:
        """Climb from each point in turn, until `most` have survived. Returns distinct results, best first."""
        survivors: list[Point] = []
        for start in points:
            point = start
            if start.status == UNFINISHED or (start.status == CONVERGED and tolerance != ROUGH):
                budget = min(steps, self.max_iter)
                point = climb(self.problem, self.work, start, em=em, accelerated=budget, tolerance=tolerance)
                point = point._replace(handicap=self._handicap(point))
            if point.status == COLLAPSED:
                self.dropped += 1
            else:
                survivors.append(point)
                if len(survivors) == most:
                    break
        return ranked(survivors)

    def _handicap(self, point: Point) -> float:
        """What a spurious-looking maximum must win by: BIC's price for each component that is small and flat.

        A few rows that happen to lie near a hyperplane give such a maximum in almost any sample.
        """
        p = self.problem.rows.shape[1]
        sizes, own = self.work.sums[:, p + 2, 0], self.family.n_params(1, p) + 1
        few = sizes < min(4 * (p + 2), sizes.max())
        if point.status == COLLAPSED or not few.any():
            return 0.0
        factors = point.theta[:-1, FACTOR:, :p]
        narrowing = np.linalg.norm(factors[few] @ np.linalg.inv(factors[sizes.argmax()]), 2, axis=(1, 2))
        return float((narrowing > 10).sum() * own * math.log(self.problem.n_obs) / 2)


def ranked(points: Iterable[Point]) -> list[Point]:
    """Best first, without those that have reached the same height as a better one."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda point: -point.merit):
        if not kept or kept[-1].merit - point.merit > 2e-3:
            kept.append(point)
    return kept


def default_starts(family: Family, g: int, n_obs: float) -> int:
    """More for more components, for skewness, and for few rows, where maxima are many and climbs cheap."""
    if g == 1:
        return 6 if family.skewed else 1
    return round((32 if family.skewed else 16) * math.sqrt(g - 1) * min(max(1000 / n_obs, 0.75), 4))


def search(
    family: Family,
    g: int,
    rows: np.ndarray,
    opens: np.ndarray | None,
    factor: np.ndarray,
    effort: Effort,
    rng: np.random.Generator,
) -> Outcome:
    """Maximise the likelihood of sphered rows (N, p). `opens` is as in `Problem`, `factor` as in `Starter`."""
    final = Arena(family, pose(family, rows, opens, None), g, effort.max_iter)
    # The slash density costs twenty times the t's, and their maxima lie close together.
    scout = FAMILIES["skew_t"] if family.law.code == BETA else family
    size = max(SCOUTED_ROWS, len(rows) // 50, 20 * family.n_params(g, rows.shape[1]))
    arena = final
    if 2 * size < len(rows):
        arena = Arena(scout, pose(scout, *_sample(rows, opens, size, rng), None), g, effort.max_iter)
    elif scout is not family:
        arena = Arena(scout, pose(scout, rows, opens, None), g, effort.max_iter)
    starts = effort.starts or default_starts(family, g, final.problem.n_obs)
    points, made = _explore(arena, Starter(scout, arena.problem, arena.work, factor, rng), starts)
    if arena is not final:
        final.dropped = arena.dropped
        rivals = sum(point.merit > points[0].merit - 10 for point in points[:FINALISTS])
        carried = [_carried(point, arena, final) for point in points]
        points = final.round(carried, rivals, em=2, steps=200, tolerance=max(ROUGH, effort.tolerance))
    rivals = sum(point.merit > points[0].merit - 1 - 100 * ROUGH * len(rows) for point in points[:FINALISTS])
    maxima = final.round(points, rivals, steps=effort.max_iter, tolerance=effort.tolerance)
    return Outcome(maxima, final.problem, made, final.dropped)


def _explore(arena: Arena, starter: Starter, starts: int) -> tuple[list[Point], int]:
    """Vary the winner for as long as that finds a better one."""
    points, made = arena.tournament(map(starter.fresh, range(starts))), starts
    for _ in range(2 * arena.g if points and starts > 1 else 0):
        variations = list(islice(starter.variations(points[0]), starts // 2))
        best, made = points[0], made + len(variations)
        points = ranked([*points, *arena.tournament(variations)])
        if points[0].merit < best.merit + 0.05:
            break
    return points, made


def _sample(
    rows: np.ndarray, opens: np.ndarray | None, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    if opens is None:
        return rows[rng.choice(len(rows), size, replace=False)], None
    firsts = STRETCH * rng.choice(len(rows) // STRETCH, size // STRETCH, replace=False)
    taken = (firsts[:, None] + np.arange(STRETCH)).ravel()
    return rows[taken], opens[taken] | (taken % STRETCH == 0)


def _carried(point: Point, source: Arena, target: Arena) -> Point:
    """Restate a scout's result as a start for the real problem."""
    theta = point.theta.copy()
    if source.family is not target.family:  # a t with df degrees of freedom is near a slash with ν ≈ df/3
        df = read_nu(source.problem, theta[-1, ANGLES])[0]
        nu = 0.2 + df / 4
        theta[-1, ANGLES, :2] = angles(target.problem, (nu,))
        theta[:-1, [SLANT, *range(FACTOR, theta.shape[1])]] *= math.sqrt(1 + 1 / nu)
    return Point(theta, steps=point.steps)
