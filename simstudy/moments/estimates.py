"""One sample's moments, by whichever estimator suits it, and their sampling errors."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpstrf

from simstudy.data import require_independent
from simstudy.errors import InputError, listing, option
from simstudy.moments import gaps, two_step, wording
from simstudy.moments.delta_method import correlation_influence, covariance_influence
from simstudy.moments.em import Em, NotConverged, em
from simstudy.moments.em_estimates import EmEstimates
from simstudy.moments.margins import FEW_VALUES, Margins, coarse_margins, margins
from simstudy.moments.normality import departs_from_normal
from simstudy.moments.pair_estimates import VALUES_AT_ONCE, PairEstimates, pairs_of, symmetric
from simstudy.moments.units import Units
from simstudy.moments.weighted_pearson import WeightedPearson
from simstudy.moments.weighted_polychoric import WeightedPolychoric
from simstudy.scaling import standardised

_MOST_UNASKED, _SURELY_UNASKED = 0.1, 100
"""The estimates count as biased if this share of the rows were never asked a column, or half as large a share
and this many rows. Fewer may have left it blank by chance."""
_CONDENSING_WORK = 2e10  # the most multiplications that `condensed_influence` may take
_UNASKED_BIAS = 0.5  # of a correlation, for each share of the rows that is unasked. It is tuned


@dataclass(frozen=True, eq=False)
class Moments:
    """A sample's means, covariances and correlations.

    Estimates are made on first use, and raise `InputError` if the data do not allow them. The correlations'
    covariance matrix is ψψ', for the `influence` ψ. Standard errors add the `doubt` to that, and the test of
    fit what is `lacking`.

    Attributes:
        values: The rows (N, n), with NaN for missing. None if a matrix was given.
        ordinal: (n,), true for the columns that are treated as ordinal.
        matrix: Pearson's covariance or correlation matrix, if it is at hand and is the one to use.
        remarks: What the user should know about the choice of `ordinal`, and the rows left out.
        weights: The rows' sampling weights (N,), or None. They are rescaled to a mean of 1.
        clusters: Each row's cluster (N,), or None.
        latent, missing: As in `choose`.
        coarse: Whether every column with many values must be cut, as when a heaped one is ordinal.
    """

    names: tuple[str, ...]
    n_obs: int
    values: np.ndarray | None
    ordinal: np.ndarray
    matrix: np.ndarray | None = None
    remarks: tuple[str, ...] = ()
    _: KW_ONLY
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None
    latent: str = "auto"
    missing: str = "auto"
    coarse: bool = False

    def __post_init__(self) -> None:
        if self.weights is not None:
            equal = self.weights.min() == self.weights.max()
            object.__setattr__(self, "weights", None if equal else self.weights / self.weights.mean())

    def part(self, rows: np.ndarray) -> "Moments":
        """The moments of some rows, which are given by number or by a mask."""
        values = self.rows[rows]
        weights, clusters = (None if each is None else each[rows] for each in (self.weights, self.clusters))
        return replace(
            self, n_obs=len(values), values=values, matrix=None, weights=weights, clusters=clusters
        )

    # Which estimator

    @cached_property
    def incomplete(self) -> bool:
        return self.values is not None and bool(np.isnan(self.values).any())

    @property
    def is_simple(self) -> bool:
        """Whether the rows are independent and count alike, as normal theory assumes."""
        return self.weights is None and self.clusters is None

    @cached_property
    def kind(self) -> str:
        """`latent` if a column is ordinal, `pearson` for complete rows, and otherwise `em` or `pairwise`."""
        if self.ordinal.any():
            return "latent"
        if not self.incomplete:
            return "pearson"
        if self.missing == "pairwise" or self.weights is not None:
            return "pairwise"
        return "pairwise" if self.missing != "em" and self.em_misleads else "em"

    @cached_property
    def em_misleads(self) -> bool:
        """Whether the gaps depend on the answers, and these are not normal, so that EM would be biased.

        Such gaps bend the columns' own distributions, so those are judged again once they are weighted.
        """
        with np.errstate(all="ignore"):
            if not departs_from_normal(self.rows, gaps.pairwise_weights(self.rows, self.weights).single):
                return False
        weights = self.row_weights
        if not weights.dependent.any():
            return False
        asked = weights.unasked < 0.01
        return departs_from_normal(self.rows[:, asked], weights.single[asked])

    @cached_property
    def row_weights(self) -> gaps.RowWeights:
        """Each row's weight in each pair, for its sampling weight and for its gaps."""
        self.require_answers()
        if not self.incomplete or self.missing == "pairwise":
            return gaps.pairwise_weights(self.rows, self.weights)
        return gaps.gap_weights(self.rows, self._coarse_margins, self.weights)

    @cached_property
    def pair_estimates(self) -> PairEstimates:
        """The estimates that the rank tests use. Ordinal ones allow for the scale unless `latent` says no."""
        if self.kind == "em" and self.em.exact:
            return self._em_estimates
        return self._estimate_pairs(scaled=self.latent != "normal")

    @cached_property
    def weighted(self) -> PairEstimates | None:
        """The estimates from weighted pairs that these moments are, or None if they are lavaan's."""
        if self.kind != "latent":
            return self.pair_estimates if self.kind == "pairwise" else None
        if self.latent == "scaled" or (self.latent == "auto" and self.pair_estimates.shows_scale):
            return self.pair_estimates
        dependent = self.incomplete and self.missing != "pairwise" and self.row_weights.dependent.any()
        if dependent or self.coarse or self.weights is not None:
            return self.pair_estimates if self.latent == "normal" else self._estimate_pairs(scaled=False)
        return None

    @property
    def is_polyserial(self) -> bool:
        """Whether some correlations are of an ordinal column with an uncut continuous one."""
        return self.kind == "latent" and not self.ordinal.all() and not self.weighted

    def _estimate_pairs(self, *, scaled: bool) -> PairEstimates:
        weights = self.row_weights
        found: PairEstimates
        with np.errstate(all="ignore"):
            if self.ordinal.any():
                found = WeightedPolychoric(self._coarse_margins, weights, self.units, scaled=scaled)
            else:
                found = WeightedPearson(self.rows, weights, self.units)
        unknown = symmetric(~(found.rows > 0), len(self.names), False) | ~np.isfinite(found.correlation)
        if unknown.any():
            apart = wording.pairs(self, unknown)
            raise InputError(
                f"too few rows have values for both {apart} to allow for their gaps. Leave one of each pair "
                f"out with {option('exclude')}, or use {option('missing', 'pairwise')}."
            )
        return found

    # The estimates

    @cached_property
    def mean(self) -> np.ndarray:
        """(n,). Latent variables have mean 0."""
        if isinstance(self.weighted, WeightedPearson):
            return self.weighted.mean
        if self.kind == "latent":
            return np.zeros(len(self.names))
        return self.em.mean if self.incomplete else np.average(self.rows, axis=0, weights=self.weights)

    @cached_property
    def covariance(self) -> np.ndarray:
        """(n, n). Its divisor is N − 1 for `pearson`, and otherwise N. Latent variables have variance 1."""
        if self.matrix is not None:
            return self.matrix
        if isinstance(self.weighted, WeightedPearson):
            return self.weighted.correlation * np.outer(self.weighted.deviations, self.weighted.deviations)
        if self.kind == "latent":
            return self.weighted.correlation if self.weighted else self.two_step[0]
        if self.incomplete:
            return self.em.covariance
        rows = self._centred if self.weights is None else self._centred * np.sqrt(self.weights)[:, None]
        return rows.T @ rows / (self.n_obs - 1)

    @cached_property
    def correlation(self) -> np.ndarray:
        """(n, n). It may be indefinite if the kind is `latent` or `pairwise`."""
        return standardised(self.covariance)[0]

    @property
    def gamma(self) -> float | None:
        """γ, which measures how much respondents differ in their scale. None if that is not allowed for."""
        return self.weighted.gamma if self.weighted else None

    @property
    def thresholds(self) -> dict[str, np.ndarray]:
        """Where each ordinal column's categories meet, on the standard normal scale."""
        if not self.ordinal.any():
            return {}
        m = self.weighted.margins if isinstance(self.weighted, WeightedPolychoric) else self._margins
        return {self.names[i]: m.thresholds[i, 1 : m.categories[i]] for i in np.flatnonzero(self.ordinal)}

    @cached_property
    def two_step(self) -> tuple[np.ndarray, np.ndarray]:
        """lavaan's latent correlations, and the pairs whose 2 × 2 table had an empty cell."""
        with np.errstate(all="ignore"):
            correlation, filled = two_step.correlations(self._margins)
        if (unknown := np.isnan(correlation)).any():
            self.require_answers()
            raise InputError(
                f"the rows that have both {wording.pairs(self, unknown)} say nothing of their correlation"
            )
        return correlation, filled

    @cached_property
    def joint_counts(self) -> np.ndarray:
        """(n, n), the number of rows that have both values."""
        seen = 1.0 - np.isnan(self.rows)
        return seen.T @ seen

    @property
    def em(self) -> Em:
        """The saturated normal model, with every column taken as numbers."""
        if isinstance(self._em_or_failure, str):
            raise NotConverged(self._em_or_failure)
        return self._em_or_failure

    @property
    def em_failure(self) -> str | None:
        """If the estimates are EM's, and it finds no maximum: why, and what to do."""
        return self._em_or_failure if self.kind == "em" and isinstance(self._em_or_failure, str) else None

    @property
    def has_correlations(self) -> bool:
        """False if they would come from EM, and that fails."""
        return not self.em_failure

    @cached_property
    def _em_or_failure(self) -> Em | str:
        self.require_answers()
        try:
            return em(self.rows)
        except NotConverged as error:
            seen = ~np.isnan(self.rows)
            answers, complete = seen.sum(axis=0), seen.all(axis=1).sum()
            advice = f"Leave out sparse or redundant columns with {option('exclude')}"
            advice += f", or estimate each pair on its own with {option('missing', 'pairwise')}"
            if complete > 2 * len(self.names):
                advice += f", or use the {complete:,} complete rows with {option('missing', 'listwise')}"
            sparsest = f"{self.names[answers.argmin()]!r} has the fewest values, {answers.min():,}"
            return f"{error}. {sparsest} of {self.n_obs:,}. {advice}."

    # Their sampling errors

    @cached_property
    def units(self) -> Units:
        found = Units(self.n_obs, self.clusters, self.weights)
        if found.count < 2:
            raise InputError(f"all rows are in one cluster, but {option('cluster')} needs many")
        return found

    def influence(self, units: np.ndarray | None = None) -> np.ndarray:
        """ψ (pairs i < j, units), for all the independent units, or for those with these numbers.

        The pairs are in the order of `np.triu_indices(n, 1)`. If EM has too many variables for its own
        influence, that of the pairwise estimates stands for it.
        """
        if self.weighted:
            return self.weighted.influence(units)
        if self.kind == "latent":
            return self.units.sums(self._two_step_influence, units)
        if self.incomplete:
            return self.pair_estimates.influence(units)
        psi = self.units.sums(self._covariance_influence, units)
        return correlation_influence(psi, self.covariance * (1 - 1 / self.n_obs))

    @cached_property
    def condensed_influence(self) -> np.ndarray | None:
        """At most as many columns as there are pairs, with the same ψψ' as the rows.

        The test, the errors and the indices depend only on ψψ', so they share these. None if they would
        save no work.
        """
        pairs = math.comb(len(self.names), 2)
        if self.clusters is not None or not 2 * pairs <= self.n_obs <= 2 * _CONDENSING_WORK / pairs**2:
            return None
        blocks = self.units.blocks(VALUES_AT_ONCE // pairs)
        factor, order, rank, _ = dpstrf(sum(psi @ psi.T for psi in map(self.influence, blocks)))
        return np.triu(factor[:rank]).T[np.argsort(order)]

    def moment_influence(self, units: np.ndarray | None = None) -> np.ndarray:
        """The influence on the n means, and then on the covariances i ≤ j, of continuous columns."""
        if isinstance(self.weighted, WeightedPearson):
            return self.units.sums(self.weighted.moment_influence, units)
        if self.incomplete:
            return self.units.sums(self._em_estimates.moment_influence, units)
        of_means = self.units.sums(lambda rows: self._weigh(self._centred[rows].T, rows) / self.n_obs, units)
        return np.vstack([of_means, self.units.sums(self._covariance_influence, units)])

    @property
    def doubt(self) -> np.ndarray:
        """(pairs,), a further column of ψ for what is not known of the respondents' scale, or zeros."""
        return self.weighted.doubt if self.weighted else np.zeros(pairs_of(len(self.names)).shape[1])

    def lacking(self, fitted: np.ndarray) -> np.ndarray:
        """What the variances (pairs,) lack of those that the `fitted` correlations (n, n) imply, or zeros.

        To that is added the square of the bias that gaps may leave, where no row can stand for another.
        """
        if not self.weighted:
            return np.zeros_like(self.doubt)
        lacking = self.weighted.floor(fitted) - self.weighted.sampling_variances
        bias = _UNASKED_BIAS * self.row_weights.unasked
        if self.kind == "pairwise":
            bias = np.maximum(bias, self.weighted.misfit * self.row_weights.dependent)
        return np.maximum(lacking, 0) + bias[pairs_of(len(self.names))].max(axis=0) ** 2

    @cached_property
    def variances(self) -> np.ndarray:
        """The sampling variances of the correlations i < j, Σ ψ².

        Where gaps leave a pair only M < 20 rows, it is at least 1/M. The estimate can be near ±1 by chance,
        and would then seem very precise. From weighted pairs, it is at least what the model gives.
        """
        if self.weighted:
            return np.maximum(self.weighted.sampling_variances, self.weighted.floor(self.correlation))
        condensed = self.condensed_influence
        parts = map(self.influence, self.units.blocks(256)) if condensed is None else [condensed]
        found = np.sum([np.vecdot(psi, psi) for psi in parts], axis=0)
        if self.kind != "latent" or not self.incomplete:
            return found
        counts = self.joint_counts[*pairs_of(len(self.names))]
        return np.maximum(found, (counts < wording.FEW_ROWS) / counts)

    # In words

    @property
    def description(self) -> str:
        """What was estimated, as a phrase."""
        return wording.description(self)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the estimates take for granted, as sentences."""
        return wording.assumptions(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was unusual, as sentences."""
        return (*self.remarks, *wording.notes(self))

    @property
    def bias(self) -> str | None:
        """Why the estimates are biased, as a sentence, if too many rows were never asked some column."""
        if self.kind not in ("latent", "pairwise"):
            return None
        most = min(max(_SURELY_UNASKED / self.n_obs, _MOST_UNASKED / 2), _MOST_UNASKED)
        columns = self.row_weights.unasked > most
        return wording.unasked(self, columns) if columns.any() else None

    def require_answers(self) -> None:
        """Raise `InputError` if a column has under two different values, or a pair is never seen together."""
        columns = np.ascontiguousarray(self.rows.T)
        varies = np.fmin.reduce(columns, axis=1) < np.fmax.reduce(columns, axis=1)
        if constant := [repr(self.names[i]) for i in np.flatnonzero(~varies)]:
            raise InputError(
                f"these columns have only one value or none, so they cannot correlate: {listing(constant)}. "
                f"Leave them out with {option('exclude')}."
            )
        if self.incomplete and (apart := self.joint_counts == 0).any():
            raise InputError(
                f"no row has values for both {wording.pairs(self, apart)}, so their correlation cannot be "
                f"estimated. Leave one of each pair out with {option('exclude')}."
            )

    def require_usable(self) -> None:
        """Raise `InputError` for rows that a fit would refuse, such as those with a constant column."""
        self.require_answers()
        covariance = self.covariance
        if self.kind in ("pearson", "em"):
            require_independent(covariance, self.names)

    @property
    def rows(self) -> np.ndarray:
        """The `values`. Raises `InputError` if a matrix was given."""
        if self.values is None:
            raise InputError("this needs the observations, not a matrix")
        return self.values

    @cached_property
    def _centred(self) -> np.ndarray:
        return self.rows - self.mean

    def _weigh(self, psi: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return psi if self.weights is None else psi * self.weights[rows]

    def _covariance_influence(self, rows: np.ndarray) -> np.ndarray:
        covariance = self.covariance * (1 - 1 / self.n_obs)
        return self._weigh(covariance_influence(self._centred[rows], covariance, self.n_obs), rows)

    @cached_property
    def _em_estimates(self) -> EmEstimates:
        return EmEstimates(self.em, self.units)

    @cached_property
    def _two_step_influence(self) -> Callable[[np.ndarray], np.ndarray]:
        return two_step.Influence(self._margins, self.covariance)

    @cached_property
    def _margins(self) -> Margins:
        return margins(self.rows, self.ordinal)

    @cached_property
    def _coarse_margins(self) -> Margins:
        if self.ordinal.all() and not self.coarse and self._margins.categories.max() <= FEW_VALUES:
            return self._margins
        return coarse_margins(self.rows)
