"""Polychoric correlations of weighted rows, allowing for the scale on which each respondent answers.

Someone whose latent values are S times as large passes a threshold τ when Z − τ/S > 0. So 1/S acts as a
further factor, with loadings −τ. One parameter γ, common to all pairs, takes it out (see `bivariate`).

With the drift D of `pairwise_likelihood`, a row's influence is ψ_ρ − Dψ_γ. Both terms include its effect on
the thresholds. Then

    doubt  = D √(the penalty's part of var γ + (0.25 γ)² + 0.25 (Q − χ²₀.₉)₊ / I_γ)
    misfit = √((Σ X² − χ²₀.₉)₊ / Σ I_ρρ)

where Q sums the pairs' score statistics for γ, I_γ is the information on γ with each ρ profiled out, and X²
is Pearson's statistic of a two-way table. The constants are tuned by simulation.
"""

import numpy as np
from scipy import special

from simstudy.moments import pairwise_likelihood
from simstudy.moments.gaps import RowWeights, of_some_rows
from simstudy.moments.margins import Margins
from simstudy.moments.pair_estimates import PairEstimates, symmetric
from simstudy.moments.units import Units

_GAMMA_SPREAD = 0.1  # the doubt about γ before seeing data. Binary items never reduce it
_GAMMA_DOUBT = 0.25  # the relative error of γ that remains if the scale does not follow a t law
_DISAGREEMENT = 0.25  # the share of γ's variance between pairs that counts as doubt about it
_MISFIT_LEVEL = 0.1  # misfit counts only beyond this upper point of χ²
_LEAST_TREND = 0.1  # a smaller spread of ρ² leaves less room for a trend of γ with it
_SHOWN = 2.0  # the data show that the scale varies if γ is this many standard errors above 0


class WeightedPolychoric(PairEstimates):
    """The estimates from ordinal columns. Unless `scaled`, γ is held at 0.

    Attributes:
        margins: The columns, with the thresholds of the weighted rows.
    """

    def __init__(self, coarse: Margins, weights: RowWeights, units: Units, *, scaled: bool) -> None:
        self.margins, self.units, self._weights = _weighted(coarse, weights.single), units, weights
        tables, precision = pairwise_likelihood.tabulate(coarse, weights), _GAMMA_SPREAD**-2
        gamma, found = pairwise_likelihood.maximise(
            self.margins, tables, weights, precision if scaled else np.inf
        )
        self._found, self._pairs, self.rows = found, tables.pairs, tables.rows
        self.correlation = symmetric(found.rho, len(coarse.codes))
        self.log_floor = -np.log(np.maximum(found.grid_information, 1e-3))
        self._on_gamma, self.doubt = np.zeros(units.n_obs), np.zeros(len(self.rows))
        if scaled:
            self._allow_for_scale(gamma, precision)
        own = np.vecdot(weights.single, weights.single)
        self.carried = _carried(self.margins, own * units.n_obs)
        self._test_tables(own)

    def row_influence(self, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        psi = self._found.drift[pairs, None] * -self._on_gamma[rows]
        columns = self.margins.codes.take(rows, 1), of_some_rows(self._weights, rows)
        tables = self._pairs, pairs, self._found.terms
        pairwise_likelihood.add_influence(*columns, *tables, np.empty(len(rows)), psi)
        return psi

    @property
    def locations(self) -> np.ndarray:
        """(n,), the mean of each item's thresholds, weighted by the normal density at each."""
        thresholds = self.margins.thresholds.clip(-40, 40)
        densities = np.exp(-(thresholds**2) / 2)
        return np.vecdot(densities, thresholds) / densities.sum(axis=1)

    def possible_bias(self, *, scale_removed: bool) -> np.ndarray:
        """(pairs,), as large a bias as the two-way tables leave possible, if the variables are not normal.

        It is the drift times the error of each pair's own γ. That has three parts: the error of the common γ,
        which is all of it unless the correlations in question have the `scale_removed`; a trend of the pairs'
        γ with ρ², as the factors' kurtosis gives; and the tables' other misfit, counted as such an error.
        """
        found, gamma = self._found, abs(self.gamma or 0)
        common = 2 * np.sqrt(self._gamma_variance) + (_GAMMA_DOUBT if scale_removed else 1) * gamma
        trend = (found.rho**2 - np.mean(found.rho**2)) / max(np.std(found.rho**2), _LEAST_TREND)
        information = found.gamma_information @ trend**2 + _GAMMA_SPREAD**-2
        slope = abs(found.gamma_score @ trend) / information + information**-0.5
        excess = max(found.chi_square.sum() - self._table_df + np.sqrt(2 * self._table_df), 0)
        other = excess / (found.gamma_information.sum() + _GAMMA_SPREAD**-2)
        return found.drift * np.sqrt(common**2 + (slope * trend) ** 2 + other)

    def _allow_for_scale(self, gamma: float, precision: float) -> None:
        """Set γ, each row's influence on it, and the doubt. `precision` is that of its penalty."""
        found = self._found
        information = found.gamma_information.sum() + precision
        self._on_gamma = found.gamma_terms / information
        by_unit, of_penalty = self.units.totals(self._on_gamma[:, None]), precision / information**2
        variance = np.vdot(by_unit, by_unit) + of_penalty
        disagreement = (found.gamma_score**2 / (found.gamma_information + 1e-3)).sum()
        disagreement = max(disagreement - special.chdtri(len(self.rows), _MISFIT_LEVEL), 0)
        beyond = (_GAMMA_DOUBT * gamma) ** 2 + _DISAGREEMENT * disagreement / information
        self.gamma, self.shows_scale = gamma, bool(gamma > _SHOWN * np.sqrt(variance))
        self._gamma_variance = variance
        self.hides_scale = bool(information < 2 * precision)
        self.doubt = found.drift * np.sqrt(of_penalty + beyond)
        self.heavier = symmetric(
            found.rho - 2 * np.sqrt(variance + beyond) * found.drift, len(self.correlation)
        )

    def _test_tables(self, own: np.ndarray) -> None:
        """Set the misfit. `own` (n,) is 1 over each column's effective rows.

        A pair with fewer rows than its columns has free margins too, which adds degrees of freedom.
        """
        cuts = self.margins.categories[self._pairs] - 1
        df = (cuts[0] * cuts[1] - 1).sum() + np.vdot(cuts, np.maximum(1 - self.rows * own[self._pairs], 0))
        df, chi_square = max(df, 1), self._found.chi_square.sum()
        self._table_df, self.misfit_p_value = df, float(special.chdtrc(df, chi_square))
        excess = max(chi_square - special.chdtri(df, _MISFIT_LEVEL), 0)
        self.misfit = float(np.sqrt(excess / self._found.information.sum()))


def _weighted(m: Margins, single: np.ndarray) -> Margins:
    """The margins of weighted rows. Each column's weights sum to 1, which takes the place of its count."""
    n, side = m.below.shape
    places = m.codes + side * np.arange(n)[:, None]
    shares = np.bincount(places.ravel(), single.ravel(), n * side).reshape(n, side)
    below = np.where(m.below % 1 > 0, (shares.cumsum(axis=1) - shares).clip(1e-12, 1 - 1e-12), m.below)
    return m._replace(answers=np.ones(n, int), below=below, thresholds=special.ndtri(below))


def _carried(m: Margins, loss: np.ndarray) -> np.ndarray:
    """The root of the share of each latent variance that the answers carry. `loss` is N over their count."""
    heights = np.exp(-(m.thresholds**2) / 2)
    steps, shares = heights[:, 1:] - heights[:, :-1], m.below[:, 1:] - m.below[:, :-1]
    return np.sqrt(np.maximum((steps**2 / np.maximum(shares, 1e-9)).sum(axis=1) / (2 * np.pi * loss), 1e-12))
