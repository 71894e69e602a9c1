"""The search among covariance structures and families, in stages from the simplest models to the richest.

Each model starts from the best of the simpler ones. That is quicker than many fresh starts, and it keeps away
from the spurious maxima that they would find. Large data are explored on a sample.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simstudy.mixture.em.parameters import Estimate
from simstudy.mixture.em.tiles import TAU, tile_rows
from simstudy.mixture.em.workspace import lane
from simstudy.mixture.families import FAMILIES, Family
from simstudy.mixture.searching import FINE, USUAL_COUNTS, Candidate, Request, subsample
from simstudy.mixture.staged.fits import Fits, KnownClass
from simstudy.mixture.staged.starts import Partitions, from_classes, with_another_class
from simstudy.mixture.structures import EQUAL, Structure, distinct_structures

NORMAL, T, SKEW_NORMAL, SKEW_T = (FAMILIES[name] for name in ("normal", "t", "skew_normal", "skew_t"))
SAMPLED_ROWS = 2500
TRIES = 24  # partitions for each start, by default
CLOSE = 20.0  # fits within this of the best BIC are refined before one is chosen
CLOSE_FITS, CLOSE_STEPS, CLOSE_TOLERANCE = 4, 90, 1e-6
FINAL_WORK = 100_000_000  # steps × rows × classes, unless the user gives `max_iter`
LEAST_FINAL_STEPS = 100
# Skewness can imitate unequal covariances, and BIC leaves its penalty out. So it must lead by this much.
SKEWED_LEAD = 2.0
KEPT_SHARES = (0.95, 0.85, 0.7, 0.0)  # of each known class's rows, in turn until some fit keeps that many


class StagedSearch:
    """Fits standardised rows (N, p). `opens` and `rounding` are as in `TiledRows`.

    Unless the request names structures, each family takes those that suit it.
    """

    def __init__(
        self, rows: np.ndarray, opens: np.ndarray | None, rounding: np.ndarray | None, request: Request
    ) -> None:
        self.families, self.structures, self.effort = request.families, request.structures, request.effort
        self.request, self.counts, self.opens = request, request.counts or USUAL_COUNTS, opens
        self.data = self.sample = tile_rows(rows, opens, rounding)
        rng, size = np.random.default_rng(self.effort.seed), max(SAMPLED_ROWS, self.data.p**2)
        if len(rows) > 2 * size:
            self.sample = tile_rows(*subsample(rows, opens, size, rng), rounding)
        self.partitions = Partitions(rows[~np.isnan(rows).all(axis=1)], self.data.rounding, rng)
        self.explored: dict[int, Fits] = {}  # on the sample
        self.fits: dict[int, Fits] = {}  # on all rows

    def candidates(self, g: int) -> list[Candidate]:
        """The models with g classes that could be fitted, best first."""
        if g not in self.fits:
            fewer = self.fits.get(g - 1) or (self._first_fits(g - 1) if g > 1 else None)
            self.fits[g] = self._first_fits(g)
            if fewer and self.fits[g].bar != -math.inf:
                self._grow(fewer, self.fits[g])
        fits = self.fits[g]
        return [replace(fit, starts=fits.made, dropped=fits.dropped) for fit in self._wanted(fits)]

    def leader(self, counts: Sequence[int]) -> Candidate | None:
        """The best model with these numbers of classes, fitted only well enough to be sure of its g."""
        close = self._close(counts)
        if len({fit.g for fit in close}) > 1:
            self._refine(close)
        return next(iter(self.ranked(counts)), None)

    def labels(self, fit: Candidate) -> np.ndarray:
        """Each row's most probable component (N,)."""
        return lane(self.data, self.fits[fit.g].e_step(fit), TAU).argmax(axis=1)

    def fit_classes(self, classes: Sequence[np.ndarray]) -> list[Candidate]:
        """Like `finish`, for new fits that keep apart the classes with these rows (N_j, p).

        The highest maximum might spend its components on shape, and merge the classes.
        """
        g, rounding = len(classes), self.data.rounding
        tiled = [tile_rows(rows[:: len(rows) // SAMPLED_ROWS + 1], None, rounding) for rows in classes]
        for share in KEPT_SHARES:
            known = [KnownClass(rows, share) for rows in tiled]
            explored = self._stages(g, [from_classes(classes, rounding)], known)
            self.fits[g] = self._on_all_rows(explored, math.inf)
            if found := self.finish([g]):
                break
        return found

    def finish(self, counts: Sequence[int]) -> list[Candidate]:
        """Run the leading models with these numbers of classes to convergence. Returns all, best first."""
        found = self.ranked(counts)
        if not found:
            return []
        if self.sample is not self.data:
            self._try_neighbours(self.fits[found[0].g], found[0])
        if len(close := self._close(counts)) > 1:
            self._refine(close)
        tolerance = self.effort.tolerance or (FINE if self.sample is self.data else CLOSE_TOLERANCE)
        finished = set()
        while (found := self.ranked(counts)) and _model(found[0]) not in finished:
            best = found[0]  # components that only imitate a shape can creep on for thousands of steps
            affordable = max(FINAL_WORK // int(self.data.n_obs * best.g), LEAST_FINAL_STEPS)
            self.fits[best.g].refine(best, self.effort.max_iter or affordable, tolerance)
            finished.add(_model(best))
        return found

    def _close(self, counts: Sequence[int]) -> list[Candidate]:
        found = self.ranked(counts)
        return [fit for fit in found[:CLOSE_FITS] if fit.bic < found[0].bic + CLOSE]

    def _refine(self, close: list[Candidate]) -> None:
        for fit in close:
            self.fits[fit.g].refine(fit, CLOSE_STEPS, CLOSE_TOLERANCE)

    def ranked(self, counts: Sequence[int]) -> list[Candidate]:
        """The models with these numbers of classes, best first."""
        found = (fit for g in counts for fit in self.candidates(g))
        return sorted(found, key=lambda fit: fit.bic + (SKEWED_LEAD if fit.family.skewed else 0.0))

    def _structures(self, g: int, family: Family = NORMAL) -> Sequence[Structure]:
        """The structures to fit with a family."""
        if self.structures is not None:
            return self.structures
        return [
            each for each in distinct_structures(g, self.data.p) if each.suits_skewness or not family.skewed
        ]

    def _wanted(self, fits: Fits) -> list[Candidate]:
        """The fits that were asked for, best first. Others served only as their starts."""
        return fits.among(self.families, self._structures(fits.g))

    def _explored(self, g: int) -> Fits:
        """The fits to the sample with g classes, from k-means."""
        if g not in self.explored:
            rng, tries = np.random.default_rng([self.effort.seed, g]), self.effort.starts or TRIES
            if g == 1:
                starts = [self.partitions.start(1, 1, rng, pooled=True)]
            else:
                starts = [self.partitions.start(g, tries, rng, pooled=pooled) for pooled in (False, True)]
            self.explored[g] = self._stages(g, starts, [])
        return self.explored[g]

    def _stages(self, g: int, starts: list[np.ndarray], classes: list[KnownClass]) -> Fits:
        fits = Fits(self.sample, g, self.request, classes)
        self._fit_normal(fits, starts)
        if any(family is not NORMAL for family in self.families):
            self._add_tails_and_skewness(fits, starts)
        wanted = self._wanted(fits)
        if wanted and wanted[0].family is not NORMAL:
            self._try_other_structures(fits, wanted[0])
        return fits

    def _fit_normal(self, fits: Fits, starts: list[np.ndarray]) -> None:
        """Fit every structure from every start, and again from the best of those fits."""
        structures = self._structures(fits.g)
        for structure in structures:
            for start in starts:
                fits.begin(start, NORMAL, structure)
        if fits.g > 1 and (best := fits.best([NORMAL], structures)):
            self._try_other_structures(fits, best)

    def _add_tails_and_skewness(self, fits: Fits, starts: list[np.ndarray]) -> None:
        """Enrich the `equal` structure, the best one that suits skewness, and the best one that does not."""
        structures, skewable = self._structures(fits.g), self._structures(fits.g, SKEW_T)
        steadiest = EQUAL if EQUAL in structures else skewable[-1]
        groups = [skewable]
        if T in self.families:
            groups.append([each for each in structures if each not in skewable])
        leaders = (fits.best([NORMAL], group) for group in groups)
        chosen = dict.fromkeys([steadiest, *(fit.structure for fit in leaders if fit)])
        for start in starts:  # an outlier may have spoilt every normal fit
            fits.begin(start, T, steadiest)
        for structure in chosen:
            if normal := fits.best([NORMAL], [structure]):
                fits.vary(normal, T, structure)
            if structure in skewable:
                self._add_skewness(fits, structure)
        for family in self.families:
            if family.skewed and not fits.best([family], skewable):
                source = fits.best([SKEW_NORMAL, SKEW_T], skewable) or fits.best([NORMAL, T], skewable)
                if source:
                    fits.vary(source, family, source.structure)

    def _add_skewness(self, fits: Fits, structure: Structure) -> None:
        """Skew the normal fit, and the t fit unless its tails gained nothing."""
        normal, t = fits.best([NORMAL], [structure]), fits.best([T], [structure])
        heavy_and_skewed = any(family.skewed and family.law.names for family in self.families)
        if normal and SKEW_NORMAL in self.families:
            fits.vary(normal, SKEW_NORMAL, structure)
            if t and t.bic > normal.bic:
                return
        if t and heavy_and_skewed:
            fits.vary(t, SKEW_T, structure)

    def _try_other_structures(self, fits: Fits, fit: Candidate) -> None:
        for structure in self._structures(fits.g, fit.family):
            if structure is not fit.structure:
                fits.vary(fit, fit.family, structure)

    def _try_neighbours(self, fits: Fits, fit: Candidate) -> None:
        """Start from a fit under each other structure, and from the best of those in each other family."""
        self._try_other_structures(fits, fit)
        best = self._wanted(fits)[0]
        for family in self.families:
            if family is not best.family and best.structure in self._structures(fits.g, family):
                fits.vary(best, family, best.structure)

    def _first_fits(self, g: int) -> Fits:
        """The fits to all rows. In large data a g without hope gets a bar of −∞, and so very few steps."""
        bar = min((fit.bic for fit in self.ranked(list(self.fits))), default=math.inf)
        if self.sample is not self.data and (g not in self.counts or self._sample_needs_more(g)):
            bar = -math.inf
        return self._on_all_rows(self._explored(g), bar)

    def _on_all_rows(self, explored: Fits, bar: float) -> Fits:
        """Refit the sample's best model. If it leads, refit the best by AIC too, which may be richer."""
        if self.sample is self.data:
            return explored
        fits = Fits(self.data, explored.g, self.request, explored.classes, bar)
        fits.made, fits.dropped = explored.made, explored.dropped
        if wanted := self._wanted(explored):
            best, richer = wanted[0], min(wanted, key=lambda fit: fit.n_params - fit.estimate.loglik)
            refitted = fits.improve(best.estimate, best.family, best.structure)
            if richer is not best and (refitted is None or refitted.bic < bar):
                fits.improve(richer.estimate, richer.family, richer.structure)
        return fits

    def _sample_needs_more(self, g: int) -> bool:
        """Whether even the sample clearly shows one more class, so that g deserves little time.

        The last of the usual counts is judged as the one before it.
        """
        if g + 1 not in self.counts:
            return self.request.counts is None and self._sample_needs_more(g - 1)
        these, more = self._wanted(self._explored(g)), self._wanted(self._explored(g + 1))
        return bool(these and more and more[0].bic < these[0].bic - CLOSE)

    def _grow(self, fewer: Fits, fits: Fits) -> None:
        """Start from the best fit with one class fewer, and follow that up if it gives the best fit."""
        if not (sources := self._wanted(fewer)):
            return
        source, rivals = sources[0], self._wanted(fits)
        size = 2 * source.structure.least_size(self.data.p)
        theta = with_another_class(self.data, fewer.e_step(source), source.estimate.theta, size)
        grown = fits.improve(Estimate(theta), source.family, source.structure)
        bars = [fit.bic for fit in rivals] + ([] if fits.bar is None else [fits.bar])
        if grown and grown.bic < min(bars, default=math.inf):
            self._try_neighbours(fits, grown)


def _model(fit: Candidate) -> tuple[int, str, str]:
    return fit.g, fit.family.name, fit.structure.name
