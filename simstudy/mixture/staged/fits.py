"""The fits with g classes to one set of rows: the best so far of each family and structure."""

from collections.abc import Collection
from operator import attrgetter

import numpy as np

from simstudy.mixture.em.covariances import forget_structure
from simstudy.mixture.em.iteration import converge, run_em
from simstudy.mixture.em.parameters import (
    COLLAPSED,
    CONVERGED,
    N_FACTORS,
    UNFINISHED,
    Estimate,
    Specification,
    specify,
    write_nu,
)
from simstudy.mixture.em.tiles import TiledRows
from simstudy.mixture.em.workspace import Workspace, workspace
from simstudy.mixture.families import BETA, GAMMA, Family
from simstudy.mixture.reshaping import add_skewness, remove_skewness, t_to_slash, third_moments
from simstudy.mixture.searching import Candidate
from simstudy.mixture.structures import FACTOR, Structure

# Models are compared after this many EM steps at most, or at these tolerances for each row.
ROUGH_STEPS = 100
ROUGH, ROUGH_SKEWED = 1e-4, 3e-5
# Each step is dear on large data, and BIC needs a likelihood to within a few units, whatever their size.
LARGE_STEPS, LARGE_TOLERANCE = 21, 3.0
HOPE = 10  # a fit to large data is given up if this many times its last gain would not make it the best
# A uniqueness may creep towards zero for ever (a Heywood case), so the `factor` structure is stopped sooner.
FACTOR_TOLERANCE = 1e-6


class Fits:
    """Runs EM for g classes, and keeps the best result for each family and structure.

    For large data, `bar` is the best BIC with other numbers of classes. It is None for small data.
    """

    def __init__(self, data: TiledRows, g: int, max_iter: int, *, penalised: bool, bar: float | None) -> None:
        self.data, self.g, self.max_iter, self.penalised, self.bar = data, g, max_iter, penalised, bar
        self.work = workspace(data, g, keep_rows=False)
        self.kept: dict[tuple[str, str], Candidate] = {}
        self.made = self.dropped = 0

    def among(self, families: Collection[Family], structures: Collection[Structure]) -> list[Candidate]:
        """The fits of these families and structures, best first."""
        found = (self.kept.get((family.name, each.name)) for family in families for each in structures)
        return sorted(filter(None, found), key=attrgetter("bic"))

    def best(self, families: Collection[Family], structures: Collection[Structure]) -> Candidate | None:
        return next(iter(self.among(families, structures)), None)

    def begin(self, theta: np.ndarray, family: Family, structure: Structure) -> Candidate | None:
        """Fit a symmetric family from the parameters of a normal mixture. None if it collapses."""
        theta = theta.copy()
        forget_structure(theta, self.data.p)
        write_nu(family, theta, family.law.guesses[0])
        return self.improve(Estimate(theta), family, structure)

    def vary(self, fit: Candidate, family: Family, structure: Structure) -> Candidate | None:
        """Fit another family or structure, starting from a fit."""
        theta = fit.estimate.theta.copy()
        components = theta[:-1, :, : self.data.p]
        if family.skewed and not fit.family.skewed:
            add_skewness(components, third_moments(self.data, self.e_step(fit), components))
        elif fit.family.skewed and not family.skewed:
            remove_skewness(components)
        if (fit.family.law.code, family.law.code) == (GAMMA, BETA):
            t_to_slash(theta)
        elif family.law is not fit.family.law:
            write_nu(family, theta, family.law.guesses[0])
        if structure is not fit.structure:
            forget_structure(theta, self.data.p)
        return self.improve(Estimate(theta, steps=fit.estimate.steps), family, structure)

    def improve(self, start: Estimate, family: Family, structure: Structure) -> Candidate | None:
        """Run EM until the fit is good enough to compare."""
        data, model, work = self.data, self._specify(family, structure), self.work
        self.made += 1
        if self.bar is None:
            steps, tolerance = min(ROUGH_STEPS, self.max_iter), ROUGH_SKEWED if family.skewed else ROUGH
            return self._keep(run_em(data, model, work, start, steps, tolerance), family, structure)
        before = run_em(data, model, work, start, 2)
        after = run_em(data, model, work, before, 1, resume=True)
        gain = HOPE * abs(after.loglik - before.loglik)
        if after.status == UNFINISHED and gain < LARGE_TOLERANCE:
            after = after._replace(status=CONVERGED)
        bar = min([self.bar, *(fit.bic for fit in self.kept.values())])
        fit = self._keep(after, family, structure)
        if fit is None or after.status == CONVERGED or fit.bic - 2 * gain > bar:
            return fit
        steps, tolerance = min(LARGE_STEPS, self.max_iter), LARGE_TOLERANCE / data.n_obs
        return self._keep(converge(data, model, work, after, steps, tolerance), family, structure)

    def refine(self, fit: Candidate, steps: int, tolerance: float) -> None:
        """Replace a fit by the end of a longer run of EM, or drop it if that collapses."""
        model, steps = self._specify(fit.family, fit.structure), min(steps, self.max_iter)
        if fit.structure is FACTOR:
            tolerance = max(tolerance, FACTOR_TOLERANCE)
        estimate = converge(self.data, model, self.work, fit.estimate, steps, tolerance)
        del self.kept[fit.family.name, fit.structure.name]
        self._keep(estimate, fit.family, fit.structure)

    def e_step(self, fit: Candidate) -> Workspace:
        """A fit's E-step, with its results for every row."""
        work = workspace(self.data, self.g)
        run_em(self.data, self._specify(fit.family, fit.structure), work, fit.estimate)
        return work

    def _specify(self, family: Family, structure: Structure) -> Specification:
        least_size = structure.least_size(self.data.p) - 1e-6
        return specify(family, structure, penalised=self.penalised, least_size=least_size)

    def _keep(self, estimate: Estimate, family: Family, structure: Structure) -> Candidate | None:
        if estimate.status == COLLAPSED:
            self.dropped += 1
            return None
        g, p, n_factors = self.g, self.data.p, round(estimate.theta[-1, N_FACTORS, 0])
        n_params = family.n_params(g, p, markov=self.data.markov) + structure.n_params(g, p, n_factors)
        fit = Candidate(family, structure, estimate, n_params, self.data.n_obs)
        rival = self.kept.get((family.name, structure.name))
        if rival is None or fit.bic < rival.bic:
            self.kept[family.name, structure.name] = fit
        return fit
