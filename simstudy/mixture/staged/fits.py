"""The fits with g classes to one set of rows: the best so far of each family and structure."""

import math
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from simstudy.mixture.em.acceleration import converge
from simstudy.mixture.em.covariances import forget_structure
from simstudy.mixture.em.iteration import run_em
from simstudy.mixture.em.parameters import (
    COLLAPSED,
    N_FACTORS,
    UNFINISHED,
    Estimate,
    Specification,
    specify,
    write_nu,
)
from simstudy.mixture.em.tiles import LOG, TiledRows
from simstudy.mixture.em.workspace import Workspace, lane, workspace
from simstudy.mixture.families import BETA, GAMMA, Family
from simstudy.mixture.reshaping import add_skewness, remove_skewness, t_to_slash, third_moments
from simstudy.mixture.searching import Candidate, Request
from simstudy.mixture.structures import FACTOR, Structure

# Models are compared after this many EM steps at most, or at these tolerances for each row.
ROUGH_STEPS = 100
ROUGH, ROUGH_SKEWED = 1e-4, 3e-5
# Each step is dear on large data, and BIC needs a likelihood to within a few units, whatever their size.
LARGE_PLAIN_STEPS, LARGE_STEPS, LARGE_TOLERANCE = 10, 15, 3.0
FAR_BEHIND = 100.0  # a fit is given up if it cannot come this near to the best BIC
# A uniqueness may creep towards zero for ever (a Heywood case), so the `factor` structure is stopped sooner.
FACTOR_TOLERANCE = 1e-6


class KnownClass(NamedTuple):
    """A class's rows, and the share of them that must be likeliest under its own component."""

    rows: TiledRows
    kept_share: float


class Fits:
    """Runs EM for g classes, and keeps the best result for each family and structure.

    For large data, `bar` is the best BIC with other numbers of classes. It is None for small data.
    If the rows of the `classes` are known, a fit counts only while it still tells them apart.
    """

    def __init__(
        self,
        data: TiledRows,
        g: int,
        request: Request,
        classes: Sequence[KnownClass],
        bar: float | None = None,
    ) -> None:
        self.data, self.g, self.request, self.classes, self.bar = data, g, request, classes, bar
        self.max_iter = request.effort.steps
        # A long chain's workspace is too large to keep for every g.
        self._work = workspace(data, g, keep_rows=False) if bar is None else None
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
        data, model, work = self.data, self._specify(family, structure), self._workspace()
        self.made += 1
        rivals = [
            fit.bic
            for fit in self.kept.values()
            if fit.family is family or fit.family in self.request.families
        ]
        bar = min([math.inf if self.bar is None else self.bar, *rivals])
        goal = (self._n_params(family, structure, 1) * math.log(data.n_obs) - bar - FAR_BEHIND) / 2
        steps, tolerance = ROUGH_STEPS, ROUGH_SKEWED if family.skewed else ROUGH
        if self.bar is not None:
            steps, tolerance = LARGE_PLAIN_STEPS, LARGE_TOLERANCE / data.n_obs
        estimate = run_em(data, model, work, start, min(steps, self.max_iter), tolerance, goal=goal)
        if self.bar is not None and estimate.status == UNFINISHED:
            estimate = converge(data, model, work, estimate, min(LARGE_STEPS, self.max_iter), tolerance)
        return self._keep(estimate, family, structure)

    def refine(self, fit: Candidate, steps: int, tolerance: float) -> None:
        """Replace a fit by the end of a longer run of EM, or drop it if that collapses."""
        model, steps = self._specify(fit.family, fit.structure), min(steps, self.max_iter)
        if fit.structure is FACTOR:
            tolerance = max(tolerance, FACTOR_TOLERANCE)
        estimate = converge(self.data, model, self._workspace(), fit.estimate, steps, tolerance)
        del self.kept[fit.family.name, fit.structure.name]
        self._keep(estimate, fit.family, fit.structure)

    def e_step(self, fit: Candidate) -> Workspace:
        """A fit's E-step, with its results for every row."""
        work = workspace(self.data, self.g)
        run_em(self.data, self._specify(fit.family, fit.structure), work, fit.estimate)
        return work

    def _workspace(self) -> Workspace:
        return self._work or workspace(self.data, self.g, keep_rows=False)

    def _specify(self, family: Family, structure: Structure) -> Specification:
        least_size = structure.least_size(self.data.p) - 1e-6
        return specify(family, structure, penalised=self.request.penalty, least_size=least_size)

    def _n_params(self, family: Family, structure: Structure, n_factors: int) -> int:
        g, p = self.g, self.data.p
        return family.n_params(g, p, markov=self.data.markov) + structure.n_params(g, p, n_factors)

    def _loses_a_class(self, estimate: Estimate, family: Family) -> bool:
        for j, (rows, kept_share) in enumerate(self.classes):
            work = workspace(rows, self.g)
            run_em(rows, specify(family), work, estimate)
            if (lane(rows, work, LOG).argmax(axis=1) == j).mean() < kept_share:
                return True
        return False

    def _keep(self, estimate: Estimate, family: Family, structure: Structure) -> Candidate | None:
        if estimate.status == COLLAPSED or self._loses_a_class(estimate, family):
            self.dropped += 1
            return None
        n_params = self._n_params(family, structure, round(estimate.theta[-1, N_FACTORS, 0]))
        fit = Candidate(family, structure, estimate, n_params, self.data.n_obs)
        rival = self.kept.get((family.name, structure.name))
        if rival is None or fit.bic < rival.bic:
            self.kept[family.name, structure.name] = fit
        return fit
