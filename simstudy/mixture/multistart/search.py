"""Finding the highest maximum of the likelihood at which no component has collapsed.

Many starts take a few steps, and only the best go on (Biernacki, Celeux and Govaert, 2003): a *tournament*.
Variations on its winner then hold another. Large data, and the slow slash family, are first explored through
a sample and through the skew-t family.
"""

import math
from collections.abc import Iterable
from functools import reduce
from itertools import chain, islice

import numpy as np

from simstudy.mixture.em.iteration import run_em
from simstudy.mixture.em.parameters import COLLAPSED, CONVERGED, UNFINISHED, WHITENER, Estimate, specify
from simstudy.mixture.em.tiles import LOG, TiledRows, tile_rows
from simstudy.mixture.em.workspace import lane, workspace
from simstudy.mixture.families import BETA, FAMILIES, Family
from simstudy.mixture.multistart.quasi_newton import run_lbfgs
from simstudy.mixture.multistart.starts import Starts
from simstudy.mixture.reshaping import t_to_slash
from simstudy.mixture.searching import FINE, Candidate, Effort, subsample
from simstudy.mixture.structures import FREE

SAMPLED_ROWS = 4000  # larger data are explored on a sample, and only the best few estimates see every row
FINALISTS = 3
ROUGH = 1e-6  # the tolerance for each row until the final round


class Tournament:
    """Improves many starts for one model. It counts those that collapse, and drops them."""

    def __init__(self, family: Family, data: TiledRows, g: int, max_iter: int, *, keep_rows: bool) -> None:
        self.family, self.data, self.g, self.max_iter = family, data, g, max_iter
        self.model = specify(family, least_size=data.p + 0.5)
        self.work = workspace(data, g, keep_rows=keep_rows)
        self.made = self.dropped = 0

    def admit(self, heat: "Tournament", estimates: list[Estimate]) -> list[Estimate]:
        """Take over the results and the counts of a tournament, perhaps on other rows or another family."""
        self.made, self.dropped = self.made + heat.made, self.dropped + heat.dropped
        if heat.data is self.data and heat.family is self.family:
            return estimates
        starts = [Estimate(each.theta.copy(), steps=each.steps) for each in estimates]
        if heat.family is not self.family:
            for start in starts:
                t_to_slash(start.theta)
        return starts

    def hold(self, starts: Iterable[Estimate]) -> list[Estimate]:
        """Improve all starts a little, the best third further, and the best few to a maximum."""
        waiting = self.round(starts, None, em=2, steps=10)
        third, reserves = max(FINALISTS, len(waiting) // 3), iter(waiting)
        leaders = self.round(reserves, third, steps=20)
        return self.round(chain(leaders, reserves), FINALISTS, steps=200)

    def round(
        self,
        starts: Iterable[Estimate],
        most: int | None,
        *,
        steps: int,
        em: int = 0,
        tolerance: float = ROUGH,
    ) -> list[Estimate]:
        """Improve each start in turn, until `most` have survived. Returns distinct results, best first."""
        survivors: list[Estimate] = []
        for start in starts:
            estimate = start
            if start.status == UNFINISHED or (start.status == CONVERGED and tolerance < ROUGH):
                estimate = self._improved(start, em, min(steps, self.max_iter), tolerance)
            if estimate.status == COLLAPSED:
                self.dropped += 1
            else:
                survivors.append(estimate)
                if len(survivors) == most:
                    break
        return self.ranked(survivors)

    def ranked(self, estimates: Iterable[Estimate]) -> list[Estimate]:
        """Best first, without those that have reached the same likelihood as a better one."""
        kept: list[Estimate] = []
        for estimate in sorted(estimates, key=lambda each: -each.objective):
            if not kept or kept[-1].objective - estimate.objective > 3 * ROUGH * max(self.data.n_obs, 1000):
                kept.append(estimate)
        return kept

    def _improved(self, estimate: Estimate, em: int, steps: int, tolerance: float) -> Estimate:
        """Take `em` EM steps, which leave ν alone, and then up to `steps` of L-BFGS."""
        if em:
            estimate = run_em(self.data, self.model._replace(moves_nu=False), self.work, estimate, em)
            if estimate.status == COLLAPSED:
                return estimate
        estimate = run_lbfgs(self.data, self.model, self.work, estimate, steps, tolerance, resume=em > 0)
        return estimate._replace(penalty=self._spurious_penalty(estimate))

    def _spurious_penalty(self, estimate: Estimate) -> float:
        """The log-likelihood to subtract when ranking: BIC's penalty for each small, flat component.

        A few rows that happen to lie near a hyperplane give a spurious maximum in almost any sample.
        """
        p = self.data.p
        sizes = self.work.sums[:, p + 2, 0]
        few = sizes < min(4 * (p + 2), sizes.max())
        if estimate.status == COLLAPSED or not few.any():
            return 0.0
        whiteners = estimate.theta[:-1, WHITENER:, :p]
        narrowing = np.linalg.norm(whiteners[few] @ np.linalg.inv(whiteners[sizes.argmax()]), 2, axis=(1, 2))
        own_params = _n_params(self.family, 1, p) + 1
        return float((narrowing > 10).sum() * own_params * math.log(self.data.n_obs) / 2)


def _n_params(family: Family, g: int, p: int, *, markov: bool = False) -> int:
    return family.n_params(g, p, markov=markov) + FREE.n_params(g, p)


def default_starts(family: Family, g: int, n_obs: float) -> int:
    """The number of starts. It grows with g and with skewness, and for few rows, which have many maxima."""
    if g == 1:
        return 6 if family.skewed else 1
    return round((32 if family.skewed else 16) * math.sqrt(g - 1) * min(max(1000 / n_obs, 0.75), 4))


class MultistartSearch:
    """Maximises the likelihood of sphered rows (N, p). See `TiledRows` for `opens`, `Starts` for `factor`."""

    def __init__(
        self, rows: np.ndarray, opens: np.ndarray | None, factor: np.ndarray, effort: Effort
    ) -> None:
        self.rows, self.opens, self.factor, self.effort = rows, opens, factor, effort
        self.data = tile_rows(rows, opens)
        self._explored: dict[tuple[str, int], tuple[Tournament, list[Estimate]]] = {}

    def maxima(self, family: Family, g: int) -> list[Candidate]:
        """The maxima found, best first."""
        data, rng = self.data, np.random.default_rng(self.effort.seed)
        final = Tournament(family, data, g, self.effort.steps, keep_rows=False)
        starts = self.effort.starts or default_starts(family, g, data.n_obs)
        size = max(SAMPLED_ROWS, len(self.rows) // 50, 20 * _n_params(family, g, data.p))
        if 2 * size < len(self.rows):
            sample = tile_rows(*subsample(self.rows, self.opens, size, rng))
            maxima = self._finish(final, *self._explore(final, sample, starts, rng))
            if not maxima or (starts > 1 and g > 1):
                maxima = self._look_for_rare_class(final, maxima, size, max(1, starts // 2), rng)
        else:
            key = _cheap(family).name, g  # so that skew-t and skew-slash share a heat
            self._explored[key] = self._explored.get(key) or self._explore(final, data, starts, rng)
            maxima = self._finish(final, *self._explored[key])
        n_params = _n_params(family, g, data.p, markov=data.markov)
        return [
            Candidate(family, FREE, each, n_params, data.n_obs, final.made, final.dropped) for each in maxima
        ]

    def _explore(
        self, final: Tournament, data: TiledRows, count: int, rng: np.random.Generator
    ) -> tuple[Tournament, list[Estimate]]:
        """Hold a tournament of fresh starts, then vary the winner for as long as that finds a better one."""
        heat = Tournament(
            _cheap(final.family), data, final.g, self.effort.steps, keep_rows=final.family.skewed
        )
        starts = Starts(heat.family, data, heat.model, heat.work, self.factor, rng)
        estimates = heat.hold(map(starts.fresh, range(count)))
        heat.made += count
        if not estimates or count == 1:
            return heat, estimates
        for _ in range(2 * heat.g):
            best = estimates[0]
            variations = list(islice(starts.variations(best), count // 2 if heat.g < 4 else count))
            heat.made += len(variations)
            estimates = heat.ranked([*estimates, *heat.hold(variations)])
            if estimates[0].objective < best.objective + 0.05:
                break
        return heat, estimates

    def _finish(self, final: Tournament, heat: Tournament, estimates: list[Estimate]) -> list[Estimate]:
        """Take to a maximum those of a heat's leaders that might win. A heat on other terms is less sure."""
        margin = 1.0 if heat.data is final.data and heat.family is final.family else 10.0
        count = sum(each.objective > estimates[0].objective - margin for each in estimates[:FINALISTS])
        return self._converged(final, final.admit(heat, estimates), count)

    def _converged(self, final: Tournament, estimates: list[Estimate], count: int) -> list[Estimate]:
        return final.round(estimates, count, steps=self.effort.steps, tolerance=self.effort.tolerance or FINE)

    def _look_for_rare_class(
        self, final: Tournament, maxima: list[Estimate], size: int, count: int, rng: np.random.Generator
    ) -> list[Estimate]:
        """A sample can miss a rare class, so explore another that also holds the worst-fitted rows."""
        misfit = np.nansum(self.rows**2, axis=1)
        if maxima:
            work = workspace(self.data, final.g)
            run_em(self.data, final.model, work, maxima[0])
            misfit = np.where(misfit > 0, -reduce(np.maximum, lane(self.data, work, LOG).T), 0)
        sample = tile_rows(*subsample(self.rows, self.opens, size, rng, misfit))
        challengers = final.round(final.admit(*self._explore(final, sample, count, rng)), 2, em=2, steps=5)
        ahead = [each for each in challengers if not maxima or each.objective > maxima[0].objective]
        return final.ranked([*maxima, *self._converged(final, ahead, 1)])


def _cheap(family: Family) -> Family:
    """The family to explore with. The slash costs twenty times the t, and their maxima lie close."""
    return FAMILIES["skew_t"] if family.law.code == BETA else family
